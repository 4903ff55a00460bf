#include "observe/observe.h"

#include "wire/smp.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name to declare. */
#define FOR_EACH(observer)                                                                         \
	for (const struct vb_observer *const *observer = vb_lab.observers; *observer; observer++)
/* NOLINTEND(bugprone-macro-parentheses) */
#define TELL_ALL(point, ...)                                                                       \
	FOR_EACH(observer)                                                                         \
		if ((*observer)->point)                                                            \
	(*observer)->point(__VA_ARGS__)

struct vb_lab vb_lab = { .lockable = UINT64_MAX };

void vb_lab_hide_port(struct vb_device_lab *device, struct ibv_port_attr *attr)
{
	device->hidden_state = attr->state;
	device->hidden_physical_state = attr->phys_state;
	attr->state = IBV_PORT_DOWN;
	attr->phys_state = VB_PHYSICAL_POLLING;
}

static int all_call(const struct vb_observed_call *call)
{
	int err;

	FOR_EACH(observer)
		if ((*observer)->call && (err = (*observer)->call(call)))
			return vb_refusal_is_told(err);
	return 0;
}

int vb_observe_call(enum vb_call_id id, const void *return_address, struct vb_device *device,
		    struct vb_qp *qp, const struct vb_endpoint *endpoint)
{
	return all_call(&(struct vb_observed_call){ id, return_address, device, qp, endpoint });
}

static struct vb_completion *all_completing(struct vb_qp *qp, bool receive, bool solicited)
{
	struct vb_completion *held;

	FOR_EACH(observer)
		if ((*observer)->completing &&
		    (held = (*observer)->completing(qp, receive, solicited)))
			return held;
	return NULL;
}

bool vb_observe_released(const struct vb_observer *holder, struct vb_observed_packet *packet)
{
	FOR_EACH(observer) {
		if (!holder && (*observer)->packet_leaves && !(*observer)->packet_leaves(packet))
			return false;
		if (*observer == holder)
			holder = NULL;
	}
	return true;
}

static bool all_packet_leaves(struct vb_observed_packet *packet)
{
	return vb_observe_released(NULL, packet);
}

static bool all_packet_arrives(struct vb_observed_packet *packet)
{
	FOR_EACH(observer)
		if ((*observer)->packet_arrives && !(*observer)->packet_arrives(packet))
			return false;
	return true;
}

static bool all_object_abandoned(const struct vb_object *object)
{
	FOR_EACH(observer)
		if ((*observer)->object_abandoned && (*observer)->object_abandoned(object))
			return true;
	return false;
}

static void all_sends_posted(struct vb_qp *qp, uint32_t first, uint32_t end, int refusal)
{
	TELL_ALL(sends_posted, qp, first, end, refusal);
}

static void all_receives_posted(struct vb_qp *qp, struct vb_srq *srq, uint32_t first)
{
	TELL_ALL(receives_posted, qp, srq, first);
}

static void all_receive_wanted(struct vb_qp *qp)
{
	TELL_ALL(receive_wanted, qp);
}

static void all_peer_not_ready(struct vb_qp *qp)
{
	TELL_ALL(peer_not_ready, qp);
}

static void all_polled(const struct vb_cq *cq, struct vb_completion *completion)
{
	TELL_ALL(polled, cq, completion);
}

static void all_access(const struct vb_qp *qp, const struct vb_access *access, int denial)
{
	TELL_ALL(access, qp, access, denial);
}

static void all_message_leaves(struct vb_observed_message *message)
{
	TELL_ALL(message_leaves, message);
}

static void all_stream_bytes(struct vb_stream_capture *stream, const struct iovec *iov, size_t skip,
			     size_t len, bool sent)
{
	TELL_ALL(stream_bytes, stream, iov, skip, len, sent);
}

static void all_stream_ended(struct vb_stream_capture *stream, uint8_t flag, bool sent)
{
	TELL_ALL(stream_ended, stream, flag, sent);
}

static void all_qp_changed(struct vb_qp *qp, const void *request, enum ibv_wc_status status)
{
	TELL_ALL(qp_changed, qp, request, status);
}

static void all_qp_discarded(struct vb_qp *qp, uint32_t unpolled)
{
	TELL_ALL(qp_discarded, qp, unpolled);
}

static void all_cq_overran(const struct vb_cq *cq)
{
	TELL_ALL(cq_overran, cq);
}

static void all_endpoint_changed(struct vb_endpoint *endpoint, const struct vb_conn_event *event)
{
	TELL_ALL(endpoint_changed, endpoint, event);
}

static void all_object_created(struct vb_object *object)
{
	TELL_ALL(object_created, object);
}

static void all_object_destroyed(struct vb_object *object)
{
	TELL_ALL(object_destroyed, object);
}

static void all_queue_destroyed(struct vb_queue *queue)
{
	TELL_ALL(queue_destroyed, queue);
}

static void all_region_deregistered(const struct vb_region *region)
{
	TELL_ALL(region_deregistered, region);
}

static void all_context_closed(struct vb_context *context)
{
	TELL_ALL(context_closed, context);
}

static void all_cm_id_destroyed(uint64_t address, uint32_t events)
{
	TELL_ALL(cm_id_destroyed, address, events);
}

static void all_polled_in_vain(struct vb_cq *cq)
{
	TELL_ALL(polled_in_vain, cq);
}

static void all_arming(struct vb_cq *cq, bool is_armed)
{
	TELL_ALL(arming, cq, is_armed);
}

static void all_answering(struct vb_qp *qp, uint64_t *delay)
{
	TELL_ALL(answering, qp, delay);
}

static void all_write_lands(const struct vb_qp *qp, const struct vb_span *span, const void *from,
			    bool *placed)
{
	TELL_ALL(write_lands, qp, span, from, placed);
}

static void all_cm_event(const struct vb_endpoint *endpoint, uint32_t type, uint64_t *delay)
{
	TELL_ALL(cm_event, endpoint, type, delay);
}

static void all_allowed(const char *what)
{
	TELL_ALL(allowed, what);
}

static void all_misused(const char *what)
{
	TELL_ALL(misused, what);
}

const struct vb_observer vb_observers = {
	.call = all_call,
	.completing = all_completing,
	.packet_leaves = all_packet_leaves,
	.packet_arrives = all_packet_arrives,
	.object_abandoned = all_object_abandoned,
	.sends_posted = all_sends_posted,
	.receives_posted = all_receives_posted,
	.receive_wanted = all_receive_wanted,
	.peer_not_ready = all_peer_not_ready,
	.polled = all_polled,
	.access = all_access,
	.message_leaves = all_message_leaves,
	.stream_bytes = all_stream_bytes,
	.stream_ended = all_stream_ended,
	.qp_changed = all_qp_changed,
	.qp_discarded = all_qp_discarded,
	.cq_overran = all_cq_overran,
	.endpoint_changed = all_endpoint_changed,
	.object_created = all_object_created,
	.object_destroyed = all_object_destroyed,
	.queue_destroyed = all_queue_destroyed,
	.region_deregistered = all_region_deregistered,
	.context_closed = all_context_closed,
	.cm_id_destroyed = all_cm_id_destroyed,
	.polled_in_vain = all_polled_in_vain,
	.arming = all_arming,
	.answering = all_answering,
	.write_lands = all_write_lands,
	.cm_event = all_cm_event,
	.allowed = all_allowed,
	.misused = all_misused,
};
