/* /dev/infiniband/umadN, as Linux's user_mad module serves it, on the agents of mad/. */
#include "base/alloc.h"
#include "base/bytes.h"
#include "cm/cm.h"
#include "device_file/device_file.h"
#include "mad/mad.h"

#include <rdma/ib_user_mad.h>

#define MAX_AGENTS 32	      /* of one file, as on Linux */
#define MAX_UNREAD (32 << 20) /* bytes; beyond that, requests from others are dropped */

struct umad;

struct agent {
	struct vb_mad_agent mad;
	struct umad *file;
	uint32_t id;
};

/* A message that is on its way, or waits to be read. */
struct packet {
	struct vb_list link;
	struct vb_mad_send send;
	struct agent *agent;
	struct ib_user_mad_hdr header;

	size_t len;
	uint8_t data[];
};

struct umad {
	struct vb_file file;
	struct vb_mad_port *port;
	struct agent *agents[MAX_AGENTS];
	struct vb_list unread;
	size_t unread_bytes;
	bool has_pkey_index; /* in its headers */
	struct vb_turn controlling;
	bool has_registered;
};

static struct umad *umad_of(struct vb_file *file)
{
	return vb_container_of(file, struct umad, file);
}

static size_t header_size(const struct umad *umad)
{
	return umad->has_pkey_index ? sizeof(struct ib_user_mad_hdr)
				    : sizeof(struct ib_user_mad_hdr_old);
}

static void queue(struct umad *umad, struct packet *packet)
{
	vb_list_append(&umad->unread, &packet->link);
	umad->unread_bytes += packet->len;
	vb_notifier_set(&umad->file.notifier);
}

static bool queue_received(struct agent *agent, const struct vb_mad_received *mad)
{
	const struct vb_mad_addr *from = mad->from;
	struct packet *packet = vb_alloc(sizeof(*packet) + mad->len);

	if (!packet)
		return false;
	packet->header = (struct ib_user_mad_hdr){
		.id = agent->id,
		.length = (uint32_t)(header_size(agent->file) + mad->len),
		.qpn = htobe32(from->qpn),
		.lid = htobe16(from->lid),
		.sl = from->sl,
		.path_bits = from->path_bits,
		.grh_present = from->has_grh,
		.gid_index = from->gid_index,
		.hop_limit = from->hop_limit,
		.traffic_class = from->traffic_class,
		.flow_label = htobe32(from->flow_label),
		.pkey_index = from->pkey_index,
	};
	memcpy(packet->header.gid, from->gid, sizeof(from->gid));
	packet->len = mad->len;
	memcpy(packet->data, mad->data, mad->len);
	queue(agent->file, packet);
	return true;
}

static void take_request(struct vb_mad_agent *mad_agent, const struct vb_mad_received *mad)
{
	struct agent *agent = vb_container_of(mad_agent, struct agent, mad);

	if (agent->file->unread_bytes >= MAX_UNREAD || !queue_received(agent, mad))
		mad_agent->port->dropped++;
}

/* A request that got no response comes back to be read, cut down to its common header. */
static void sent(struct vb_mad_send *send, int status, const struct vb_mad_received *response)
{
	struct packet *packet = vb_container_of(send, struct packet, send);

	if (response && !queue_received(packet->agent, response))
		status = -ETIMEDOUT;
	if (status != -ETIMEDOUT) {
		vb_free(packet);
		return;
	}
	packet->header.status = ETIMEDOUT;
	packet->len = VB_MAD_HEADER_LEN;

	queue(packet->agent->file, packet);
}

static ssize_t umad_read(struct vb_file *file, void *buffer, size_t size)
{
	struct umad *umad = umad_of(file);
	struct packet *packet = vb_list_first(&umad->unread, struct packet, link);
	size_t header = header_size(umad);

	if (size < header)
		return -EINVAL;
	if (!packet)
		return -EAGAIN;
	size_t first_segment = VB_MIN(packet->len, VB_MAD_LEN);
	bool fits = size - header >= packet->len;

	if (size - header < first_segment)
		return -EINVAL;
	memcpy(buffer, &packet->header, header);
	memcpy((uint8_t *)buffer + header, packet->data, fits ? packet->len : first_segment);
	if (!fits)
		return -ENOSPC; /* the header tells how much room it takes */

	ssize_t len = (ssize_t)(header + packet->len);

	vb_list_remove(&packet->link);
	umad->unread_bytes -= packet->len;
	vb_free(packet);
	if (vb_list_empty(&umad->unread))
		vb_notifier_clear(&file->notifier);
	return len;
}

static struct vb_mad_addr address_in(const struct ib_user_mad_hdr *header)
{
	struct vb_mad_addr to = {
		.qpn = be32toh(header->qpn),
		.qkey = be32toh(header->qkey),
		.flow_label = be32toh(header->flow_label),
		.lid = be16toh(header->lid),
		.pkey_index = header->pkey_index,
		.sl = header->sl,
		.path_bits = header->path_bits,
		.has_grh = header->grh_present != 0,
		.gid_index = header->gid_index,
		.hop_limit = header->hop_limit,
		.traffic_class = header->traffic_class,
	};

	memcpy(to.gid, header->gid, sizeof(to.gid));
	return to;
}

static ssize_t umad_write(struct vb_file *file, const void *buffer, size_t size)
{
	struct umad *umad = umad_of(file);
	struct ib_user_mad_hdr header = { 0 };

	if (size < header_size(umad) + VB_RMPP_HEADER_END ||
	    size - header_size(umad) > VB_RMPP_MAX_LEN)
		return -EINVAL;
	memcpy(&header, buffer, header_size(umad));
	if (header.id >= MAX_AGENTS)
		return -EINVAL;
	if (!umad->agents[header.id])
		return -EIO;

	size_t len = size - header_size(umad);
	struct packet *packet = vb_alloc(sizeof(*packet) + len);

	if (!packet)
		return -ENOMEM;
	packet->agent = umad->agents[header.id];
	packet->header = header;
	memcpy(packet->data, (const uint8_t *)buffer + header_size(umad), len);

	packet->send = (struct vb_mad_send){
		.to = address_in(&header),
		.data = packet->data,
		.len = len,
		.timeout_ms = header.timeout_ms,
		.retries = header.retries,
		.done = sent,
	};
	int err = vb_mad_send(&packet->agent->mad, &packet->send);

	if (!err)
		return (ssize_t)size;
	vb_free(packet);
	return err == -ENOMEM ? err : -EINVAL;
}

static int add_agent(struct umad *umad, struct ib_user_mad_reg_req2 *request)
{
	uint32_t id = 0;

	if (request->qpn > VB_QPN_GSI || request->oui >> 24 ||
	    request->rmpp_version > VB_RMPP_VERSION)
		return -EINVAL;
	while (umad->agents[id])
		if (++id == MAX_AGENTS)
			return -ENOMEM;
	struct agent *agent = vb_alloc(sizeof(*agent));

	if (!agent)
		return -ENOMEM;
	agent->file = umad;
	agent->id = id;
	agent->mad = (struct vb_mad_agent){
		.filter = { .qpn = (uint8_t)request->qpn,
			    .mgmt_class = request->mgmt_class,
			    .class_version = request->mgmt_class_version,
			    .oui = vb_mad_class_has_oui(request->mgmt_class) ? request->oui : 0 },
		.rmpp = request->rmpp_version && !(request->flags & IB_USER_MAD_USER_RMPP),
		.own_rmpp = request->flags & IB_USER_MAD_USER_RMPP,
		.receive = take_request,
	};
	if (request->mgmt_class)
		memcpy(agent->mad.filter.methods, request->method_mask,
		       sizeof(request->method_mask));

	int err = vb_mad_register(umad->port, &agent->mad);

	if (err) {
		vb_free(agent);
		return err == -EADDRINUSE ? -EINVAL : err;
	}
	umad->agents[id] = agent;
	umad->has_registered = true;
	request->id = id;
	return 0;
}

static int register_old(struct umad *umad, struct ib_user_mad_reg_req *old)
{
	struct ib_user_mad_reg_req2 request = {
		.qpn = old->qpn,
		.mgmt_class = old->mgmt_class,
		.mgmt_class_version = old->mgmt_class_version,
		.oui = vb_be24(old->oui),
		.rmpp_version = old->rmpp_version,
	};

	memcpy(request.method_mask, old->method_mask, sizeof(request.method_mask));

	int err = add_agent(umad, &request);

	if (!err)
		old->id = request.id;
	return err;
}

static int register_new(struct umad *umad, struct ib_user_mad_reg_req2 *request)
{
	bool first = !umad->has_registered;

	if (request->flags & ~IB_USER_MAD_REG_FLAGS_CAP) {
		request->flags = IB_USER_MAD_REG_FLAGS_CAP;
		return -EINVAL;
	}
	int err = add_agent(umad, request);

	if (!err && first)
		umad->has_pkey_index = true;
	return err;
}

static int remove_agent(struct umad *umad, uint32_t id)
{
	if (id >= MAX_AGENTS || !umad->agents[id])
		return -EINVAL;
	vb_mad_unregister(&umad->agents[id]->mad);
	vb_free(umad->agents[id]);
	umad->agents[id] = NULL;
	return 0;
}

static int control(struct umad *umad, unsigned long request, void *argument)
{
	switch (request) {
	case IB_USER_MAD_REGISTER_AGENT:
		return argument ? register_old(umad, argument) : -EFAULT;
	case IB_USER_MAD_REGISTER_AGENT2:
		return argument ? register_new(umad, argument) : -EFAULT;
	case IB_USER_MAD_UNREGISTER_AGENT:
		return argument ? remove_agent(umad, *(uint32_t *)argument) : -EFAULT;
	case IB_USER_MAD_ENABLE_PKEY:
		if (umad->has_registered)
			return -EINVAL;
		umad->has_pkey_index = true;
		return 0;
	default:
		return -ENOTTY;
	}
}

/* One at a time, since registering an agent waits for the hub. */
static int umad_ioctl(struct vb_file *file, unsigned long request, void *argument)
{
	struct umad *umad = umad_of(file);

	vb_turn_take(&umad->controlling);
	int err = control(umad, request, argument);

	vb_turn_end(&umad->controlling);
	return err;
}

static int umad_open(struct vb_file *file, int flags)
{
	struct umad *umad = umad_of(file);

	vb_list_init(&umad->unread);
	return vb_cm_mad_port(file->devices.at[0], &umad->port);
}

static void umad_release(struct vb_file *file)
{
	struct umad *umad = umad_of(file);

	for (uint32_t id = 0; id < MAX_AGENTS; id++)
		remove_agent(umad, id);
	vb_list_for_each_safe(packet, &umad->unread, struct packet, link)
		vb_free(packet);
}

const struct vb_file_ops vb_umad_file = {
	.size = sizeof(struct umad),
	.polls_writable = true,
	.open = umad_open,
	.read = umad_read,
	.write = umad_write,
	.ioctl = umad_ioctl,
	.release = umad_release,
};
