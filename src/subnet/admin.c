/* The subnet administrator: takes queries, and sends their answers. */
#include "subnet/admin.h"

#include "base/alloc.h"
#include "base/bytes.h"
#include "wire/path_record.h"
#include "wire/performance.h"
#include "wire/sa_records.h"

static int query_class(struct vb_query *query)
{
	uint8_t info[VB_CLASS_PORT_INFO_LEN] = { 0 };

	vb_field_set(info, VB_CPI_BASE_VERSION, VB_MAD_BASE_VERSION);
	vb_field_set(info, VB_CPI_CLASS_VERSION, VB_SA_CLASS_VERSION);
	vb_field_set(info, VB_CPI_CAPABILITIES,
		     VB_SA_CAP_MULTICAST | VB_SA_CAP_MATCHES_CAPABILITIES);
	vb_field_set(info, VB_CPI_CAPABILITIES2,
		     VB_SA_CAP2_EXTENDED_SPEEDS | VB_SA_CAP2_SEND_ONLY_FULL);
	vb_field_set(info, VB_CPI_RESPONSE_TIME, VB_SUBNET_LIFETIME);
	vb_query_add(query, info);
	return 0;
}

#define READS (1U << VB_MAD_GET | 1U << VB_MAD_GET_TABLE)
#define WRITES (1U << VB_MAD_SET | 1U << VB_MAD_DELETE)

static const struct {
	uint16_t attribute;
	uint16_t len;
	uint32_t methods;
	int (*answer)(struct vb_query *query);
} kinds[] = {
	{ VB_SA_PATH_RECORD, VB_PATH_RECORD_LEN, READS, vb_query_paths },
	{ VB_SA_MCMEMBER_RECORD, VB_MCMEMBER_LEN, READS | WRITES, vb_query_groups },
	{ VB_SA_NODE_RECORD, VB_NODE_RECORD_LEN, READS, vb_query_nodes },
	{ VB_SA_PORT_INFO_RECORD, VB_PORT_INFO_RECORD_LEN, READS, vb_query_ports },
	{ VB_SA_LINK_RECORD, VB_LINK_RECORD_LEN, READS, vb_query_links },
	{ VB_CLASS_PORT_INFO, VB_CLASS_PORT_INFO_LEN, 1U << VB_MAD_GET, query_class },
};

void vb_query_add(struct vb_query *query, const uint8_t *record)
{
	if (!query->overflowed && query->len + query->record_len > query->capacity) {
		size_t capacity = 2 * query->capacity;
		uint8_t *grown =
			capacity <= VB_RMPP_MAX_LEN ? vb_resize(query->response, capacity) : NULL;

		query->overflowed = !grown;
		if (grown) {
			query->response = grown;
			query->capacity = capacity;
		}
	}
	if (query->overflowed)
		return;
	memcpy(query->response + query->len, record, query->record_len);
	query->len += query->record_len;
}

bool vb_query_sees(const struct vb_query *query, struct vb_subnet_port *port)
{
	return port && vb_end_port(port)->manager == query->requester->manager;
}

struct vb_subnet_port *vb_query_find_lid(const struct vb_query *query, uint16_t lid)
{
	struct vb_subnet_port *port = lid < VB_LID_MULTICAST ? query->manager->by_lid[lid] : NULL;

	return vb_query_sees(query, port) ? port : NULL;
}

struct vb_subnet_port *vb_query_find_gid(const struct vb_query *query, const uint8_t gid[16])
{
	struct vb_subnet_port *port = vb_subnet_find_guid(query->manager->subnet, vb_be64(gid + 8));

	if (!vb_query_sees(query, port) || (vb_be64(gid) != vb_port_get(port, VB_PI_GID_PREFIX) &&
					    vb_be64(gid) != VB_GID_PREFIX_DEFAULT))
		return NULL;
	return port;
}

static int answer(struct vb_query *query, uint16_t attribute)
{
	size_t kind = 0;

	while (kinds[kind].attribute != attribute)
		if (++kind == VB_COUNT(kinds))
			return VB_MAD_STATUS_BAD_ATTRIBUTE;
	if (!(kinds[kind].methods >> query->method & 1))
		return VB_MAD_STATUS_BAD_ATTRIBUTE;
	query->record_len = kinds[kind].len;

	int status = kinds[kind].answer(query);
	size_t count = (query->len - VB_SA_HEADER_END) / query->record_len;

	if (query->overflowed)
		return VB_SA_STATUS_NO_RESOURCES;
	if (status || query->method == VB_MAD_GET_TABLE || count == 1)
		return status;
	return count ? VB_SA_STATUS_TOO_MANY_RECORDS : VB_SA_STATUS_NO_RECORDS;
}

static void begin_response(uint8_t *response, const struct vb_mad_received *request, int status,
			   size_t record_len)
{
	struct vb_mad_header header = request->header;
	struct vb_sa_header asked;

	vb_sa_header_decode(&asked, request->data);
	header.method = vb_mad_response_method(header.method);
	header.status = (uint16_t)status;
	vb_mad_header_encode(&header, response);
	vb_sa_header_encode(&(struct vb_sa_header){ .record_words = (uint16_t)(record_len / 8),
						    .components = asked.components },
			    response);
}

void vb_admin_refuse(struct vb_manager *manager, const struct vb_mad_received *request, int status)
{
	uint8_t response[VB_SA_HEADER_END] = { 0 };

	begin_response(response, request, status, 0);
	vb_mad_post(&manager->administrator, request->from, response, sizeof(response));
}

static int respond(struct vb_query *query, const struct vb_mad_received *request)
{
	begin_response(query->response, request, 0, query->record_len);
	if (query->method == VB_MAD_GET_TABLE)
		vb_rmpp_header_encode(&(struct vb_rmpp_header){ .flags = VB_RMPP_ACTIVE },
				      query->response);

	/* The other failure is that the answer to an earlier try is still on its way. */
	int err = vb_mad_post(&query->manager->administrator, request->from, query->response,
			      query->len);

	return err == -ENOMEM ? VB_SA_STATUS_NO_RESOURCES : 0;
}

/* The port at a LID, if a manager can talk to it. */
static struct vb_subnet_port *client_at(const struct vb_manager *manager, uint16_t lid)
{
	struct vb_subnet_port *port = lid < VB_LID_MULTICAST ? manager->by_lid[lid] : NULL;

	return port && port->manager ? port : NULL;
}

void vb_admin_answer(struct vb_manager *manager, const struct vb_mad_received *request)
{
	uint8_t mad[VB_MAD_LEN] = { 0 };
	struct vb_sa_header sa;

	memcpy(mad, request->data, VB_MIN(request->len, sizeof(mad)));
	vb_sa_header_decode(&sa, mad);

	struct vb_query query = {
		.manager = manager,
		.requester = client_at(manager, request->from->lid),
		.asker = vb_asker(request->from, &request->header),
		.method = request->header.method,
		.modifier = request->header.modifier,
		.components = sa.components,
		.wanted = mad + VB_SA_HEADER_END,
		.response = vb_alloc(VB_MAD_LEN),
		.len = VB_SA_HEADER_END,
		.capacity = VB_MAD_LEN,
	};
	int status = query.requester && query.response ? answer(&query, request->header.attribute)
						       : VB_SA_STATUS_NO_RESOURCES;

	if (!status)
		status = respond(&query, request);
	if (status)
		vb_admin_refuse(manager, request, status);
	vb_free(query.response);
}

static void take_query(struct vb_mad_agent *agent, const struct vb_mad_received *request)
{
	struct vb_manager *manager = vb_container_of(agent, struct vb_manager, administrator);

	if (request->header.method == VB_MAD_GET_TABLE)
		vb_turns_take(manager, request);
	else
		vb_admin_answer(manager, request);
}

static void transmit(struct vb_mad_port *port, uint32_t qpn, const struct vb_mad_addr *to,
		     const uint8_t mad[VB_MAD_LEN])
{
	const struct vb_subnet_port *client =
		client_at(vb_container_of(port, struct vb_manager, mad_port), to->lid);

	if (client)
		vb_subnet_send(client->manager, qpn, to, mad);
}

int vb_admin_start(struct vb_manager *manager)
{
	static const struct vb_mad_port_ops ops = { .transmit = transmit };

	manager->administrator = (struct vb_mad_agent){
		.filter = { .methods = { READS | WRITES },
			    .qpn = VB_QPN_GSI,
			    .mgmt_class = VB_MAD_CLASS_SA,
			    .class_version = VB_SA_CLASS_VERSION },
		.rmpp = true,
		.receive = take_query,
	};
	int err = vb_groups_init(manager);

	if (err)
		return err;
	vb_turns_init(manager);
	vb_mad_port_init(&manager->mad_port, NULL, &ops, 0, false);
	err = vb_mad_register(&manager->mad_port, &manager->administrator);
	if (err)
		vb_groups_fini(manager);
	return err;
}

void vb_admin_stop(struct vb_manager *manager)
{
	vb_turns_fini(manager);
	vb_mad_unregister(&manager->administrator);
	vb_mad_port_fini(&manager->mad_port);
	vb_groups_fini(manager);
}

void vb_admin_receive(struct vb_manager *manager, const struct vb_mad_addr *from,
		      const uint8_t mad[VB_MAD_LEN])
{
	vb_mad_port_receive(&manager->mad_port, VB_QPN_GSI, from, mad, VB_MAD_LEN);
}
