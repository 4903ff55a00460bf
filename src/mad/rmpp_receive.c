/* RMPP's receiver: it takes segments in order, and acknowledges each window and each gap. */
#include "mad/internal.h"

#include "base/alloc.h"

#include <errno.h>
#include <string.h>

#define WINDOW 32
#define MAX_ASSEMBLIES 1024
#define MAX_ASSEMBLY_BYTES (2 * (size_t)VB_RMPP_MAX_LEN)
#define SHARE_OF(all) ((all) / 4 * 3) /* what one sender may take */
/* Outlasts the sender's retries, both while a message is unfinished and after its last ACK. */
#define IDLE_LIMIT (VB_RMPP_ACK_TIMEOUT * VB_RMPP_MAX_STALLS + VB_SECOND)

struct assembly {
	struct vb_mad_agent *agent;
	struct vb_mad_addr from;
	struct vb_mad_header header;
	struct vb_hash_node by_tid;
	struct vb_list link;
	struct vb_list finished; /* linked once whole: it stays only to repeat the last ACK */
	struct vb_timer idle;
	uint8_t *data;
	size_t len;
	size_t capacity;
	uint32_t received;
	uint32_t window_last;
	bool gap_reported;
};

static void answer(struct vb_mad_agent *agent, const struct vb_mad_received *cause,
		   struct vb_rmpp_header rmpp)
{
	size_t len = vb_mad_data_offset(cause->header.mgmt_class);
	struct vb_mad_header header = cause->header;
	uint8_t mad[VB_MAD_LEN];

	memcpy(mad, cause->data, len);
	header.method ^= VB_MAD_RESPONSE;
	rmpp.version = VB_RMPP_VERSION;
	rmpp.flags = VB_RMPP_ACTIVE;
	vb_mad_header_encode(&header, mad);
	vb_rmpp_header_encode(&rmpp, mad);
	vb_mad_transmit(agent, cause->from, mad, len);
}

void vb_rmpp_abort(struct vb_mad_agent *agent, const struct vb_mad_received *cause,
		   enum vb_rmpp_status status)
{
	uint8_t type = status == VB_RMPP_NO_RESOURCES ? VB_RMPP_STOP : VB_RMPP_ABORT;

	agent->port->dropped++;
	answer(agent, cause, (struct vb_rmpp_header){ .type = type, .status = status });
}

static void acknowledge(struct assembly *assembly, const struct vb_mad_received *cause)
{
	assembly->window_last = assembly->received + WINDOW;
	answer(assembly->agent, cause,
	       (struct vb_rmpp_header){ .type = VB_RMPP_ACK,
					.segment = assembly->received,
					.window_last = assembly->window_last });
}

static uint8_t *take_data(struct assembly *assembly)
{
	uint8_t *data = assembly->data;

	assembly->agent->port->assembly_bytes -= assembly->capacity;
	assembly->data = NULL;
	assembly->capacity = 0;
	return data;
}

static void drop(struct assembly *assembly)
{
	vb_free(take_data(assembly));
	vb_timer_cancel(&assembly->idle);
	vb_hash_remove(&assembly->agent->port->assemblies, &assembly->by_tid);
	vb_list_remove(&assembly->link);
	vb_list_remove(&assembly->finished);
	vb_free(assembly);
}

static void idle_too_long(struct vb_timer *timer)
{
	drop(vb_container_of(timer, struct assembly, idle));
}

void vb_rmpp_drop_assemblies(struct vb_mad_agent *agent)
{
	vb_list_for_each_safe(assembly, &agent->assemblies, struct assembly, link)
		drop(assembly);
}

static struct assembly *find(struct vb_mad_agent *agent, const struct vb_mad_received *mad)
{
	struct vb_hash_node *node = vb_hash_find(&agent->port->assemblies, mad->header.tid);

	for (; node; node = vb_hash_find_next(node)) {
		struct assembly *assembly = vb_container_of(node, struct assembly, by_tid);

		if (assembly->agent == agent && assembly->header.method == mad->header.method &&
		    assembly->header.mgmt_class == mad->header.mgmt_class &&
		    vb_mad_same_peer(&assembly->from, mad->from))
			return assembly;
	}
	return NULL;
}

struct usage {
	size_t count;
	size_t bytes;
};

/* The unfinished messages of one process at one address. */
static struct usage usage_of(const struct vb_mad_port *port, const struct vb_mad_addr *from,
			     uint64_t tid)
{
	struct usage usage = { 0 };

	for (struct vb_hash_node *node = NULL; (node = vb_hash_next(&port->assemblies, node));) {
		const struct assembly *assembly = vb_container_of(node, struct assembly, by_tid);

		if (!assembly->data || vb_mad_tid_owner(node->key) != vb_mad_tid_owner(tid) ||
		    !vb_mad_same_peer(&assembly->from, from))
			continue;
		usage.count++;
		usage.bytes += assembly->capacity;
	}
	return usage;
}

static struct assembly *create(struct vb_mad_agent *agent, const struct vb_mad_received *mad)
{
	struct vb_mad_port *port = agent->port;
	struct assembly *assembly;

	if (port->assemblies.count >= SHARE_OF(MAX_ASSEMBLIES) &&
	    usage_of(port, mad->from, mad->header.tid).count >= SHARE_OF(MAX_ASSEMBLIES))
		return NULL;
	if (port->assemblies.count >= MAX_ASSEMBLIES) {
		assembly = vb_list_first(&port->finished_assemblies, struct assembly, finished);
		if (!assembly)
			return NULL;
		drop(assembly);
	}
	assembly = vb_alloc(sizeof(*assembly));
	if (!assembly)
		return NULL;
	*assembly = (struct assembly){ .agent = agent,
				       .from = *mad->from,
				       .header = mad->header,
				       .idle.expired = idle_too_long,
				       .window_last = 1 };
	vb_hash_insert(&port->assemblies, &assembly->by_tid, mad->header.tid);
	vb_list_append(&agent->assemblies, &assembly->link);
	return assembly;
}

static bool may_grow(const struct assembly *assembly, size_t growth)
{
	const struct vb_mad_port *port = assembly->agent->port;
	size_t total = port->assembly_bytes + growth;

	if (assembly->capacity + growth > VB_RMPP_MAX_LEN || total > MAX_ASSEMBLY_BYTES)
		return false;
	return total <= SHARE_OF(MAX_ASSEMBLY_BYTES) ||
	       usage_of(port, &assembly->from, assembly->header.tid).bytes + growth <=
		       SHARE_OF(MAX_ASSEMBLY_BYTES);
}

/* Room follows what has arrived, not the length that the first segment claims. */
static bool append(struct assembly *assembly, const uint8_t *bytes, size_t len)
{
	struct vb_mad_port *port = assembly->agent->port;

	if (assembly->len + len > assembly->capacity) {
		size_t growth = assembly->capacity ? assembly->capacity : VB_MAD_LEN;
		uint8_t *data;

		if (!may_grow(assembly, growth))
			return false;
		data = vb_resize(assembly->data, assembly->capacity + growth);
		if (!data)
			return false;
		assembly->data = data;
		assembly->capacity += growth;
		port->assembly_bytes += growth;
	}
	memcpy(assembly->data + assembly->len, bytes, len);
	assembly->len += len;
	return true;
}

/* The whole length, if the first segment gives it. That counts the class's header in each. */
static size_t announced_len(const struct vb_rmpp_header *first, size_t data_offset)
{
	size_t later_segments =
		first->payload_len ? (first->payload_len - 1) / VB_RMPP_PAYLOAD_LEN : 0;

	return VB_RMPP_HEADER_END + (size_t)first->payload_len -
	       later_segments * (data_offset - VB_RMPP_HEADER_END);
}

static enum vb_rmpp_status store(struct assembly *assembly, const struct vb_mad_received *mad,
				 const struct vb_rmpp_header *rmpp)
{
	size_t offset = vb_mad_data_offset(mad->header.mgmt_class);
	size_t start = rmpp->segment == 1 ? 0 : offset;
	size_t end = VB_MAD_LEN;

	if (rmpp->flags & VB_RMPP_LAST)
		end = VB_RMPP_HEADER_END + (size_t)rmpp->payload_len;
	if (end < offset || end > VB_MAD_LEN)
		return VB_RMPP_BAD_LENGTH;
	if (rmpp->segment == 1 && announced_len(rmpp, offset) > VB_RMPP_MAX_LEN)
		return VB_RMPP_NO_RESOURCES;
	return append(assembly, mad->data + start, end - start) ? 0 : VB_RMPP_NO_RESOURCES;
}

static void deliver(struct assembly *assembly)
{
	struct vb_mad_addr from = assembly->from;
	uint8_t *data = take_data(assembly);
	const struct vb_mad_received whole = {
		.from = &from, .header = assembly->header, .data = data, .len = assembly->len
	};

	vb_list_append(&assembly->agent->port->finished_assemblies, &assembly->finished);
	vb_mad_deliver(assembly->agent, &whole);
	vb_free(data);
}

static void take_next_segment(struct assembly *assembly, const struct vb_mad_received *mad,
			      const struct vb_rmpp_header *rmpp)
{
	enum vb_rmpp_status fault = store(assembly, mad, rmpp);
	bool last = rmpp->flags & VB_RMPP_LAST;

	if (fault) {
		vb_rmpp_abort(assembly->agent, mad, fault);
		drop(assembly);
		return;
	}
	assembly->received++;
	assembly->gap_reported = false;
	vb_timer_after(&assembly->idle, IDLE_LIMIT);
	if (last || assembly->received == assembly->window_last)
		acknowledge(assembly, mad);
	if (last)
		deliver(assembly);
}

static void take_segment(struct assembly *assembly, const struct vb_mad_received *mad,
			 const struct vb_rmpp_header *rmpp)
{
	bool gap = rmpp->segment > assembly->received + 1;

	if (rmpp->segment == assembly->received + 1 && !vb_list_linked(&assembly->finished)) {
		take_next_segment(assembly, mad, rmpp);
		return;
	}
	/* One ACK for a repeated burst, or for a gap, is enough to put the sender right. */
	if (rmpp->segment == assembly->received || rmpp->segment == 1 ||
	    (gap && !assembly->gap_reported))
		acknowledge(assembly, mad);
	assembly->gap_reported |= gap;
}

static void take_data_segment(struct vb_mad_agent *agent, const struct vb_mad_received *mad,
			      const struct vb_rmpp_header *rmpp)
{
	bool response = vb_mad_is_response(&mad->header);
	struct vb_mad_send *request = response ? vb_mad_answered_send(agent, mad) : NULL;
	struct assembly *assembly = find(agent, mad);
	/* A request that comes again has lost its response, so the agent must see it again. */
	bool wanted_again = response ? request != NULL : mad->header.method != VB_MAD_SEND;

	if (assembly && vb_list_linked(&assembly->finished) && rmpp->segment == 1 && wanted_again) {
		drop(assembly);
		assembly = NULL;
	}
	if (!assembly && (rmpp->segment != 1 || (response && !request))) {
		agent->port->dropped++;
		return;
	}
	if (!assembly)
		assembly = create(agent, mad);
	if (!assembly) {
		vb_rmpp_abort(agent, mad, VB_RMPP_NO_RESOURCES);
		return;
	}
	/* A response that makes progress has not timed out, and proves that the request came. */
	if (request && request->timeout_ms && rmpp->segment == assembly->received + 1) {
		request->segments.acknowledged = request->segments.count;
		vb_timer_after(&request->timer,
			       request->timeout_ms * VB_MILLISECOND + 4 * VB_RMPP_ACK_TIMEOUT);
	}
	take_segment(assembly, mad, rmpp);
}

static enum vb_rmpp_status fault_in(const struct vb_rmpp_header *rmpp)
{
	if (rmpp->version != VB_RMPP_VERSION)
		return VB_RMPP_BAD_VERSION;
	if (rmpp->type < VB_RMPP_DATA || rmpp->type > VB_RMPP_ABORT)
		return VB_RMPP_BAD_TYPE;
	if (rmpp->type != VB_RMPP_DATA)
		return 0;
	if (rmpp->status)
		return VB_RMPP_BAD_STATUS;
	if (!rmpp->segment || (rmpp->segment == 1) != !!(rmpp->flags & VB_RMPP_FIRST))
		return VB_RMPP_BAD_FIRST_SEGMENT;
	return 0;
}

/* Either end may break a transfer off. */
static void take_abort(struct vb_mad_agent *agent, const struct vb_mad_received *mad)
{
	struct vb_mad_send *send = vb_mad_answered_send(agent, mad);
	struct assembly *assembly = find(agent, mad);

	if (assembly)
		drop(assembly);
	if (send)
		vb_mad_finish(send, -ECONNABORTED, NULL);
}

void vb_rmpp_receive(struct vb_mad_agent *agent, const struct vb_mad_received *mad)
{
	struct vb_rmpp_header rmpp;
	enum vb_rmpp_status fault;
	struct vb_mad_send *send;

	vb_rmpp_header_decode(&rmpp, mad->data);
	fault = fault_in(&rmpp);
	if (rmpp.type == VB_RMPP_STOP || rmpp.type == VB_RMPP_ABORT) {
		take_abort(agent, mad);
	} else if (fault) {
		vb_rmpp_abort(agent, mad, fault);
		take_abort(agent, mad);
	} else if (rmpp.type == VB_RMPP_DATA) {
		take_data_segment(agent, mad, &rmpp);
	} else {
		send = vb_mad_answered_send(agent, mad);
		if (send && send->segments.count)
			vb_rmpp_take_ack(send, mad, &rmpp);
	}
}
