/* Joining and leaving multicast groups. */
#include "base/alloc.h"
#include "native/native.h"
#include "verbs/transport.h"

struct group {
	struct vb_list node;
	struct verbatim_endpoint *endpoint;
	union vb_address address;
	uint32_t qpn;
	bool attached;

	struct vb_request *joining;
	struct verbatim_destination *result;
	struct vb_work finish_joining;
	struct vb_fence attachment;
	int status;
	struct verbatim_destination destination;
};

static void group_destroy(struct group *group, int status)
{
	const struct ibv_ah_attr *address = &group->destination.address;
	struct vb_qp *qp = vb_native_find_qp(group->endpoint, group->qpn);

	if (group->attached && qp)
		vb_qp_detach(qp, &address->grh.dgid, address->dlid);
	vb_endpoint_leave(group->endpoint->core, group);
	if (group->joining)
		vb_request_finish(group->joining, status);
	vb_work_cancel(&group->finish_joining);
	vb_fence_cancel(&group->attachment);
	vb_list_remove(&group->node);
	vb_free(group);
}

static int attach(struct group *group)
{
	const struct ibv_ah_attr *address = &group->destination.address;
	struct vb_qp *qp = vb_native_find_qp(group->endpoint, group->qpn);
	int error = qp ? vb_qp_attach(qp, &address->grh.dgid, address->dlid) : VERBATIM_UNKNOWN_QP;

	group->attached = !error;
	return error;
}

static void conclude(struct group *group, int status)
{
	if (status) {
		group_destroy(group, status);
		return;
	}
	if (group->result)
		*group->result = group->destination;
	vb_native_finish(&group->joining, 0);
}

static void attached(struct vb_work *work)
{
	struct group *group = vb_container_of(work, struct group, attachment.passed);

	conclude(group, group->attachment.status);
}

static void finish_joining(struct vb_work *work)
{
	struct group *group = vb_container_of(work, struct group, finish_joining);
	struct vb_device *device = group->endpoint->core->device;
	int status = group->status;

	vb_fence_cancel(&group->attachment);
	group->attachment.passed.run = attached;
	if (!status && group->qpn != VERBATIM_NO_QP)
		status = attach(group);
	if (status || !group->attached || !device->transport->fence_attachments ||
	    !device->transport->fence_attachments(device, &group->attachment))
		conclude(group, status);
}

void vb_native_joined(const struct vb_conn_event *event)
{
	struct group *group = event->group;

	if (!group->joining)
		return;
	group->status = event->status;
	group->destination =
		(struct verbatim_destination){ event->address, event->peer.qpn, event->peer.qkey };
	vb_work_defer(&group->finish_joining);
}

static struct group *find(struct verbatim_endpoint *endpoint, const union vb_address *address)
{
	vb_list_for_each(group, &endpoint->groups, struct group, node)
		if (vb_address_same_host(&group->address, address))
			return group;
	return NULL;
}

static void cancel_joining(struct vb_request *request)
{
	group_destroy(request->object, VERBATIM_CANCELLED);
}

/* `wanted` has its endpoint, address, QP and request filled in. */
static int start_joining(const struct group *wanted)
{
	struct verbatim_endpoint *endpoint = wanted->endpoint;
	bool send_only = wanted->qpn == VERBATIM_NO_QP;
	struct group *group;
	int error;

	if (vb_native_state(endpoint) != VERBATIM_STATE_BOUND)
		return VERBATIM_WRONG_STATE;
	if (find(endpoint, &wanted->address))
		return -EADDRINUSE;
	error = send_only ? 0 : vb_native_prepare_qp(endpoint, wanted->qpn);
	if (error)
		return error;
	group = vb_alloc(sizeof(*group));
	error = group ? vb_endpoint_join(endpoint->core, &wanted->address, send_only, group)
		      : -ENOMEM;
	if (error) {
		vb_free(group);
		return error;
	}
	*group = *wanted;
	group->finish_joining.run = finish_joining;
	group->joining->cancel = cancel_joining;
	group->joining->object = group;
	vb_list_append(&endpoint->groups, &group->node);
	return 0;
}

VB_EXPORT int verbatim_join(struct verbatim_endpoint *endpoint, const struct sockaddr *group,
			    uint32_t qp_num, struct verbatim_destination *destination,
			    struct verbatim_request *request)
{
	struct group wanted = { .endpoint = endpoint, .qpn = qp_num, .result = destination };
	struct vb_call call;
	int error = vb_call_begin(&call, request);

	wanted.joining = call.request;
	if (!error)
		error = vb_address_set(&wanted.address, group);
	vb_turn_take(&endpoint->call);
	if (!error)
		error = start_joining(&wanted);
	vb_turn_end(&endpoint->call);
	return vb_call_end(&call, error);
}

VB_EXPORT int verbatim_leave(struct verbatim_endpoint *endpoint, const struct sockaddr *group)
{
	union vb_address address;
	struct group *member;
	int error = vb_address_set(&address, group);

	if (error)
		return error;
	vb_lock();
	member = find(endpoint, &address);
	error = member ? 0 : -EADDRNOTAVAIL;
	if (member)
		group_destroy(member, VERBATIM_CANCELLED);
	vb_unlock();
	return error;
}

void vb_native_cancel_joins(struct verbatim_endpoint *endpoint)
{
	vb_list_for_each_safe(group, &endpoint->groups, struct group, node)
		if (group->joining)
			group_destroy(group, VERBATIM_CANCELLED);
}

void vb_native_leave_all(struct verbatim_endpoint *endpoint)
{
	vb_list_for_each_safe(group, &endpoint->groups, struct group, node)
		group_destroy(group, VERBATIM_CANCELLED);
}
