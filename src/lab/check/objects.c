/* --check: queues that are stuck or overrun, messages with no receive, and objects left behind. */
#include <string.h>

#include "base/alloc.h"
#include "lab/check/check.h"

static void report_about(struct vb_finding *finding, const char *label,
			 const struct vb_object *object)
{
	vb_finding_add_site(finding, label, object->origin);
	vb_finding_report(finding);
}

void vb_check_full_send_queue(const struct vb_qp *qp, uint32_t end)
{
	struct vb_finding finding;

	for (uint32_t i = qp->sq.reaped; i != end; i++)
		if (vb_send_at(qp, i)->flags & IBV_SEND_SIGNALED)
			return;
	if (!qp->sq.capacity || end - qp->sq.reaped < qp->sq.capacity)
		return;
	vb_finding_begin(&finding, VB_ERROR,
			 "the send queue of QP %#x can never drain: it is full, and none of its %u "
			 "requests is signalled",
			 qp->ibv.qp_num, qp->sq.capacity);
	vb_finding_add_here(&finding, "posted");
	report_about(&finding, "QP created", &qp->object);
}

void vb_check_overrun(const struct vb_cq *cq)
{
	struct vb_finding finding;

	vb_finding_begin(&finding, VB_ERROR,
			 "CQ %u overran: a completion came while all %d entries were waiting to be "
			 "polled",
			 cq->ibv.handle, cq->ibv.cqe);
	report_about(&finding, "CQ created", &cq->object);
}

void vb_check_missing_receive(struct vb_qp *qp, bool delivered)
{
	bool may_lose = qp->ibv.qp_type == IBV_QPT_UD || qp->ibv.qp_type == IBV_QPT_UC;
	bool had_none = qp->lab.checks.no_receive;
	struct vb_finding finding;

	qp->lab.checks.no_receive = false;
	if (!had_none)
		return;
	if (delivered)
		vb_finding_begin(&finding, VB_WARNING,
				 "a send found no receive on QP %#x, and got through on a retry; "
				 "an iWARP adapter would have ended the connection",
				 qp->ibv.qp_num);
	else if (may_lose)
		vb_finding_begin(
			&finding, VB_WARNING,
			"a send found no receive on the unreliable QP %#x, and was dropped",
			qp->ibv.qp_num);
	else
		vb_finding_begin(&finding, VB_ERROR,
				 "a send found no receive on QP %#x, and was never delivered",
				 qp->ibv.qp_num);
	report_about(&finding, "QP created", &qp->object);
}

void vb_check_rnr(struct vb_qp *qp, bool delivered)
{
	bool was_refused = qp->lab.checks.got_rnr;
	struct vb_finding finding;

	qp->lab.checks.got_rnr = false;
	if (!was_refused)
		return;
	if (delivered)
		vb_finding_begin(
			&finding, VB_WARNING,
			"a send on QP %#x found no receive, and got through on an RNR retry; "
			"an iWARP adapter would have ended the connection",
			qp->ibv.qp_num);
	else
		vb_finding_begin(&finding, VB_ERROR,
				 "a send on QP %#x found no receive, and was never delivered",
				 qp->ibv.qp_num);
	vb_finding_add_site(&finding, "posted",
			    vb_request_site(&qp->sq, qp->lab.checks.rnr_request));
	vb_finding_report(&finding);
}

void vb_check_acknowledgements(struct vb_object *object)
{
	uint64_t deadline = vb_now() + VB_ACKNOWLEDGEMENT_PATIENCE;
	struct vb_finding finding;
	struct vb_hash_node *mark;

	while (object->unacknowledged && vb_wait(&object->acknowledged, deadline) != -ETIMEDOUT)
		continue;
	if (!object->unacknowledged)
		return;
	vb_finding_begin(&finding, VB_ERROR,
			 "destroying a %s is stuck on %u event%s that the program never "
			 "acknowledged; without --check the call would not return",
			 object->type->name, object->unacknowledged,
			 vb_plural(object->unacknowledged));
	vb_finding_add_here(&finding, "destroyed");
	report_about(&finding, "created", object);
	mark = vb_alloc(sizeof(*mark));
	if (!mark)
		return;
	vb_hash_insert(&vb_checks.abandoned, mark, (uintptr_t)object);
	object->unacknowledged = 0;
}

bool vb_object_was_abandoned(const struct vb_object *object)
{
	return vb_hash_find(&vb_checks.abandoned, (uintptr_t)object);
}

void vb_check_note_origin(struct vb_object *object)
{
	struct vb_hash_node *mark = vb_hash_find(&vb_checks.abandoned, (uintptr_t)object);

	if (mark)
		vb_hash_remove(&vb_checks.abandoned, mark);
	vb_free(mark);
	object->generation = vb_fork_generation;
	if (object->origin)
		return;
	object->origin = vb_alloc(sizeof(*object->origin));
	if (object->origin)
		vb_site_take(object->origin);
}

/* librdmacm's own PD lasts as long as it has IDs on the device. */
static bool is_leak(const struct vb_object *object)
{
	return object->origin && object->generation == vb_fork_generation &&
	       !(object->type->resource == VB_RESOURCE_PD &&
		 vb_site_is_in_librdmacm(object->origin));
}

/* Takes the origins of the objects that were made at the same place, and counts them. */
static uint32_t gather_alike(struct vb_context *context, struct vb_object *first)
{
	uint32_t count = 1;

	vb_list_for_each(object, &context->objects, struct vb_object, node) {
		if (object == first || !is_leak(object) || object->type != first->type ||
		    memcmp(object->origin->frames, first->origin->frames,
			   sizeof(first->origin->frames)) != 0)
			continue;
		vb_free(object->origin);
		object->origin = NULL;
		count++;
	}
	return count;
}

void vb_check_leaks(struct vb_context *context, const char *when)
{
	struct vb_finding finding;

	vb_list_for_each(object, &context->objects, struct vb_object, node) {
		if (!is_leak(object))
			continue;

		uint32_t count = gather_alike(context, object);

		vb_finding_begin(&finding, VB_WARNING, "leak: %u %s%s not destroyed when %s", count,
				 object->type->name, count == 1 ? " was" : "s were", when);
		report_about(&finding, "created", object);
	}
}

void vb_check_what_is_left(struct vb_device *device)
{
	for (struct vb_qp *qp = NULL; (qp = vb_qp_next(device, qp));)
		vb_check_qp_end(qp);
	vb_list_for_each(context, &device->contexts, struct vb_context, node)
		vb_check_leaks(context, "the program exited");
}
