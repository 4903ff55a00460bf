/* An endpoint's events as Linux would report them, and the channel's queue. */
#include <fcntl.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/sys.h"
#include "libibverbs/marshal.h"
#include "observe/observe.h"
#include "rdma_cm/rdma_cm.h"

static void lower_if_empty(struct vb_ucm_channel *channel)
{
	if (vb_list_empty(&channel->events))
		vb_notifier_clear(&channel->file.notifier);
}

int vb_ucm_reserve_events(struct vb_ucm_id *id, uint32_t count)
{
	for (; id->reserve_count < count; id->reserve_count++) {
		struct vb_ucm_event *event = vb_alloc(sizeof(*event));

		if (!event)
			return -ENOMEM;
		vb_list_append(&id->reserve, &event->in_id);
	}
	return 0;
}

static struct vb_ucm_event *take_reserved(struct vb_ucm_id *id)
{
	id->reserve_count--;
	return vb_container_of(vb_list_pop(&id->reserve), struct vb_ucm_event, in_id);
}

void vb_ucm_free_reserve(struct vb_ucm_id *id)
{
	while (id->reserve_count)
		vb_free(take_reserved(id));
}

static void publish_late_events(struct vb_timer *timer)
{
	struct vb_ucm_channel *channel = vb_container_of(timer, struct vb_ucm_channel, lateness);

	vb_list_splice(&channel->events, &channel->late_events);
	if (!vb_list_empty(&channel->events))
		vb_notifier_set(&channel->file.notifier);
}

static void publish(struct vb_ucm_channel *channel, struct vb_ucm_event *event)
{
	uint64_t delay = 0;

	vb_list_append(&channel->late_events, &event->in_channel);
	if (vb_timer_armed(&channel->lateness))
		return;
	VB_OBSERVE(cm_event, event->id->endpoint, event->body.event, &delay);
	channel->lateness.expired = publish_late_events;
	if (delay)
		vb_timer_after(&channel->lateness, delay);
	else
		publish_late_events(&channel->lateness);
}

static struct vb_ucm_event *queue_event(struct vb_ucm_id *id, enum vb_ucm_event_type type,
					int status)
{
	struct vb_ucm_event *event;

	/* No command leads to a removal of the device, or to the loss of a membership. */
	if (vb_ucm_reserve_events(id, 1)) {
		vb_warn("out of memory: an rdma_cm event is lost");
		return NULL;
	}
	event = take_reserved(id);
	event->id = id;
	event->body.uid = id->uid;
	event->body.id = id->by_handle.key;
	event->body.event = type;
	event->body.status = status;
	vb_list_append(&id->events, &event->in_id);
	publish(id->channel, event);
	return event;
}

/* A request that fails before it is accepted has no name to report under: the accept fails. */
struct vb_ucm_event *vb_ucm_raise(struct vb_ucm_id *id, enum vb_ucm_event_type type, int status)
{
	return id->uid ? queue_event(id, type, status) : NULL;
}

static void event_free(struct vb_ucm_event *event)
{
	vb_list_remove(&event->in_channel);
	vb_list_remove(&event->in_id);
	vb_free(event);
}

void vb_ucm_drop_events(struct vb_ucm_id *id, const struct vb_ucm_group *group)
{
	vb_list_for_each_safe(event, &id->events, struct vb_ucm_event, in_id)
		if (!group || event->group == group)
			event_free(event);
	lower_if_empty(id->channel);
}

void vb_ucm_drop_requests(struct vb_ucm_id *listener, const struct vb_device *device)
{
	vb_list_for_each_safe(event, &listener->events, struct vb_ucm_event, in_id) {
		if (!event->request || event->request->device != device)
			continue;
		vb_endpoint_destroy(event->request);
		event_free(event);
	}
	lower_if_empty(listener->channel);
}

void vb_ucm_move_events(struct vb_ucm_id *id, struct vb_ucm_channel *to)
{
	vb_list_for_each(event, &id->events, struct vb_ucm_event, in_id) {
		vb_list_remove(&event->in_channel);
		vb_list_append(&to->events, &event->in_channel);
	}
	lower_if_empty(id->channel);
	if (!vb_list_empty(&id->events))
		vb_notifier_set(&to->file.notifier);
}

/* MPA carries up to 512 bytes, of which this interface can hand up 255. */
static uint8_t copy_private_data(uint8_t *to, const struct vb_conn_params *peer)
{
	uint8_t length = VB_MIN(peer->private_data_len, UINT8_MAX);

	if (length)
		memcpy(to, peer->private_data, length);
	return length;
}

static void describe_datagram_peer(struct rdma_ucm_ud_param *to, const struct vb_conn_event *from)
{
	to->qp_num = from->peer.qpn;
	to->qkey = from->peer.qkey;
	to->private_data_len = copy_private_data(to->private_data, &from->peer);
	vb_ah_attr_to_kernel(&to->ah_attr, &from->address);
}

static void describe_peer(struct rdma_ucm_conn_param *to, const struct vb_conn_params *peer)
{
	to->qp_num = peer->qpn;
	to->private_data_len = copy_private_data(to->private_data, peer);
	to->srq = peer->srq;
	to->responder_resources = peer->responder_resources;
	to->initiator_depth = peer->initiator_depth;
	to->flow_control = peer->flow_control;
	to->retry_count = peer->retry_count;
	to->rnr_retry_count = peer->rnr_retry_count;
}

static struct vb_ucm_event *report(struct vb_ucm_id *id, enum vb_ucm_event_type type, int status,
				   const struct vb_conn_event *from)
{
	struct vb_ucm_event *event = vb_ucm_raise(id, type, status);

	if (!event)
		return NULL;
	if (vb_endpoint_is_datagram(id->endpoint))
		describe_datagram_peer(&event->body.param.ud, from);
	else
		describe_peer(&event->body.param.conn, &from->peer);
	event->body.ece.vendor_id = from->peer.ece.vendor_id;
	event->body.ece.attr_mod = from->peer.ece.options;
	return event;
}

static void report_request(struct vb_ucm_id *listener, const struct vb_conn_event *from)
{
	struct vb_endpoint *request = from->request->owner;
	struct vb_ucm_event *event = NULL;

	if (!vb_ucm_reserve_events(listener, 1))
		event = report(listener, VB_EVENT_CONNECT_REQUEST, 0, from);
	if (event)
		event->request = request;
	else
		vb_endpoint_destroy(request);
}

/* On iWARP there is no third message, so Linux goes straight to ESTABLISHED. */
static void report_reply(struct vb_ucm_id *id, const struct vb_conn_event *from)
{
	int error;

	if (!vb_endpoint_is_iwarp(id->endpoint)) {
		report(id, VB_EVENT_CONNECT_RESPONSE, 0, from);
		return;
	}
	error = vb_endpoint_confirm(id->endpoint, NULL, 0);
	report(id, error ? VB_EVENT_CONNECT_ERROR : VB_EVENT_ESTABLISHED, error, from);
}

/* An RTU's private data is not handed up. */
static void report_established(struct vb_ucm_id *id, const struct vb_conn_event *from)
{
	if (vb_endpoint_is_datagram(id->endpoint) || vb_endpoint_is_iwarp(id->endpoint))
		report(id, VB_EVENT_ESTABLISHED, 0, from);
	else
		vb_ucm_raise(id, VB_EVENT_ESTABLISHED, 0);
}

static void report_failure(struct vb_ucm_id *id, const struct vb_conn_event *from)
{
	int status = from->reason ? from->reason : from->status;
	bool refused = from->status == -ECONNREFUSED || from->status == -ECONNRESET;

	if (vb_endpoint_is_datagram(id->endpoint) || from->status == -ETIMEDOUT)
		report(id, VB_EVENT_UNREACHABLE, status, from);
	else
		report(id, refused ? VB_EVENT_REJECTED : VB_EVENT_CONNECT_ERROR, status, from);
}

static void report_disconnect(struct vb_ucm_id *id, int status)
{
	if (!id->disconnect_reported)
		vb_ucm_raise(id, VB_EVENT_DISCONNECTED, status);
	id->disconnect_reported = true;
}

static void report_join(struct vb_ucm_id *id, const struct vb_conn_event *from)
{
	enum vb_ucm_event_type type =
		from->status ? VB_EVENT_MULTICAST_ERROR : VB_EVENT_MULTICAST_JOIN;
	struct vb_ucm_event *event = report(id, type, from->status, from);

	if (!event)
		return;
	event->group = from->group;
	event->body.uid = event->group->uid;
	event->body.id = event->group->by_handle.key;
}

void vb_ucm_on_event(struct vb_endpoint *endpoint, const struct vb_conn_event *event)
{
	struct vb_ucm_id *id = endpoint->owner;

	switch (event->type) {
	case VB_CONN_RESOLVED:
		vb_ucm_raise(id, event->status ? VB_EVENT_ROUTE_ERROR : VB_EVENT_ROUTE_RESOLVED,
			     event->status);
		break;
	case VB_CONN_REQUEST:
		report_request(id, event);
		break;
	case VB_CONN_REPLY:
		report_reply(id, event);
		break;
	case VB_CONN_ESTABLISHED:
		report_established(id, event);
		break;
	case VB_CONN_FAILED:
		report_failure(id, event);
		break;
	case VB_CONN_PEER_CLOSING:
		/* An iWARP adapter answers a half-close itself, and reports only the end. */
		if (!vb_endpoint_is_iwarp(endpoint) || vb_endpoint_disconnect(endpoint, NULL, 0))
			report_disconnect(id, 0);
		break;
	case VB_CONN_CLOSED:
		if (event->reason)
			report(id, VB_EVENT_REJECTED, event->reason, event);
		else
			report_disconnect(id, vb_endpoint_is_iwarp(endpoint) ? 0 : event->status);
		break;
	case VB_CONN_TIMEWAIT_EXIT:
		vb_ucm_raise(id, VB_EVENT_TIMEWAIT_EXIT, 0);
		break;
	case VB_CONN_JOINED:
		report_join(id, event);
		break;
	}
}

/* A request gets its ID, and leaves the backlog, only when the program hears of it. */
static int introduce_request(struct vb_ucm_event *event)
{
	struct vb_ucm_id *id = vb_ucm_id_create(event->id->channel, event->request);

	if (!id)
		return -ENOMEM;
	id->own_service_id = event->id->own_service_id;
	vb_endpoint_take(event->request);
	event->request = NULL;
	event->body.id = id->by_handle.key;
	return 0;
}

bool vb_ucm_reader_expects(const struct vb_ucm_id *id)
{
	const struct vb_ucm_channel *channel = id->channel;

	if (!channel->has_event_thread || pthread_equal(channel->last_reader, pthread_self()) ||
	    vb_list_empty(&id->events))
		return false;
	vb_list_for_each(event, &channel->events, struct vb_ucm_event, in_channel)
		if (event->id != id)
			return false;
	return !(vb_sys(SYS_fcntl, channel->file.notifier.fd, F_GETFL) & O_NONBLOCK);
}

int vb_ucm_get_event(struct vb_ucm_command *command)
{
	struct vb_ucm_channel *channel = command->channel;
	struct vb_ucm_event *event =
		vb_list_first(&channel->events, struct vb_ucm_event, in_channel);
	int error;

	if (!event)
		return -EAGAIN;
	error = event->request ? introduce_request(event) : 0;
	if (!error)
		error = vb_ucm_reply(command, command->get_event.response, &event->body,
				     sizeof(event->body));
	if (error)
		return error;
	event->id->events_reported++;
	if (event->group)
		event->group->events_reported++;
	event_free(event);
	lower_if_empty(channel);
	channel->last_reader = pthread_self();
	channel->has_event_thread = !pthread_equal(channel->last_reader, channel->opener);
	vb_wake_all(&vb_process.cm.fetched);
	return 0;
}

int vb_ucm_write_event(struct vb_ucm_command *command)
{
	const struct vb_ucm_write_event *written = &command->write_event;
	struct vb_ucm_event *event;

	if (written->event != VB_EVENT_USER && written->event != VB_EVENT_INTERNAL)
		return -EINVAL;
	if (vb_ucm_reserve_events(command->id, command->id->reserve_count + 1))
		return -ENOMEM;
	event = queue_event(command->id, written->event, (int)written->status);
	memcpy(&event->body.param, &written->argument, sizeof(written->argument));
	return 0;
}
