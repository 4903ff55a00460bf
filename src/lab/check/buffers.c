/*
 * --check: a request's memory is the adapter's until the program can know that the request
 * is done. Meanwhile it must stay registered and mapped, a send's unchanged and a receive's apart.
 */
#include <inttypes.h>

#include "base/alloc.h"
#include "lab/check/check.h"
#include "memory/intervals.h"
#include "memory/nofault.h"
#include "wire/ib_path.h"
#include "wire/mpa.h"

/* One element of a request, where it lies in this process. */
struct piece {
	struct request *request;
	uint8_t *start;
	uint32_t length, key;
	bool in_tree;
	struct vb_interval range;
};

struct request {
	struct vb_tracked_queue *tracked;
	struct vb_site site;
	uint64_t wr_id;
	uint32_t index;
	bool summed, signalled;
	uint32_t sum;
	uint32_t count, room;
	struct piece pieces[];
};

/* Those of one queue, by slot. */
struct vb_tracked_queue {
	struct vb_list node;
	struct vb_queue *queue;
	struct vb_qp *qp; /* or else */
	struct vb_srq *srq;
	struct request *slots[];
};

static void leave_tree(struct piece *piece)
{
	if (piece->in_tree)
		vb_intervals_remove(&vb_checks.receives, &piece->range);
	piece->in_tree = false;
}

static void empty(struct request *request)
{
	for (; request && request->count; request->count--)
		leave_tree(&request->pieces[request->count - 1]);
}

void vb_buffers_forget(struct vb_queue *queue)
{
	if (!queue->tracked)
		return;
	for (uint32_t i = 0; i <= queue->mask; i++) {
		empty(queue->tracked->slots[i]);
		vb_free(queue->tracked->slots[i]);
	}
	vb_list_remove(&queue->tracked->node);
	vb_free(queue->tracked);
	queue->tracked = NULL;
}

static struct request *request_at(const struct vb_queue *queue, uint32_t index)
{
	struct request *request =
		queue->tracked ? queue->tracked->slots[index & queue->mask] : NULL;

	return request && request->index == index ? request : NULL;
}

const struct vb_site *vb_request_site(const struct vb_queue *queue, uint32_t index)
{
	const struct request *request = request_at(queue, index);

	return request ? &request->site : NULL;
}

static bool is_send_queue(const struct vb_tracked_queue *tracked)
{
	return tracked->qp && tracked->queue == &tracked->qp->sq;
}

/* Nobody waits for a send that was not signalled, once it is done. */
static bool is_running(const struct request *request)
{
	const struct vb_tracked_queue *tracked = request->tracked;
	uint32_t oldest =
		request->signalled ? tracked->qp->lab.checks.returned : tracked->queue->done;

	return request->index - oldest < tracked->queue->posted - oldest;
}

static void begin_finding(struct vb_finding *finding, const struct request *request,
			  const char *misuse)
{
	const struct vb_tracked_queue *tracked = request->tracked;

	vb_finding_begin(finding, VB_ERROR, "%s", misuse);
	finding->identity = (uintptr_t)misuse;
	vb_text_add(&finding->text, ": the %s with wr_id %#" PRIx64 " on ",
		    is_send_queue(tracked) ? "request" : "receive", request->wr_id);
	if (tracked->qp)
		vb_text_add(&finding->text, "QP %#x", tracked->qp->ibv.qp_num);
	else
		vb_text_add(&finding->text, "SRQ %u", tracked->srq->ibv.handle);
	vb_finding_add_site(finding, "posted", &request->site);
}

static void add_piece(struct vb_finding *finding, const struct piece *piece)
{
	vb_text_add(&finding->text, " uses %p+%u of region %#x", (void *)piece->start,
		    piece->length, piece->key);
}

static struct vb_tracked_queue *tracking_of(struct vb_queue *queue, struct vb_qp *qp,
					    struct vb_srq *srq)
{
	struct vb_tracked_queue *tracked = queue->tracked;

	if (tracked)
		return tracked;
	tracked = queue->tracked = vb_alloc(sizeof(*tracked) + (queue->mask + 1) * sizeof(void *));
	if (!tracked)
		return NULL;
	tracked->queue = queue;
	tracked->qp = qp;
	tracked->srq = srq;
	vb_list_append(&vb_checks.queues, &tracked->node);
	return tracked;
}

static const struct vb_device *device_of(const struct vb_tracked_queue *tracked)
{
	return tracked->qp ? tracked->qp->device : tracked->srq->object.context->device;
}

/* A slot keeps its record for the next request. */
static struct request *record_with_room(struct request **slot, uint32_t count)
{
	empty(*slot);
	if (*slot && (*slot)->room >= count)
		return *slot;
	vb_free(*slot);
	*slot = vb_alloc(sizeof(**slot) + count * sizeof(struct piece));
	if (*slot)
		(*slot)->room = count;
	return *slot;
}

/* An element that the adapter will refuse anyway is left out. */
static struct request *track(struct vb_tracked_queue *tracked, uint32_t index,
			     const struct ibv_sge *sge, uint32_t count, const struct vb_site *site)
{
	struct request *request =
		record_with_room(&tracked->slots[index & tracked->queue->mask], count);

	if (!request)
		return NULL;
	*request = (struct request){ tracked, *site, .index = index, .room = request->room };
	for (; count; count--, sge++) {
		const struct vb_key *entry = vb_key_entry(&device_of(tracked)->keys, sge->lkey);
		const struct vb_access access = { sge->lkey, entry->pd, .iova = sge->addr,
						  .length = sge->length };

		if (sge->length && entry->kind == VB_KEY_REGION && !vb_key_check(entry, &access))
			request->pieces[request->count++] =
				(struct piece){ request,
						vb_key_span(entry, sge->addr, sge->length).at,
						sge->length, sge->lkey };
	}
	return request;
}

static void sum_pieces(void *argument)
{
	struct request *request = argument;

	request->sum = VB_MPA_CRC_START;
	for (uint32_t i = 0; i < request->count; i++)
		request->sum = vb_mpa_crc(request->sum, request->pieces[i].start,
					  request->pieces[i].length);
}

/* False if the request's pages are not all at their addresses. */
static bool sum(struct request *request)
{
	for (uint32_t i = 0; i < request->count; i++) {
		const struct vb_region *region =
			vb_region_find(device_of(request->tracked), request->pieces[i].key);

		if (region && !vb_pin_in_place(region->entry->pin))
			return false;
	}
	return vb_nofault_call(sum_pieces, request);
}

/* A write of one word publishes a counter or a flag, and a later value does as well. */
static bool must_not_change(const struct vb_send *send)
{
	enum vb_operation operation = vb_operation_of(send->opcode);

	return operation == VB_WORK_SEND ||
	       (operation == VB_WORK_WRITE && send->length > sizeof(uint64_t));
}

static bool overlap(const struct request *a, const struct request *b)
{
	for (const struct piece *p = a->pieces; p < a->pieces + a->count; p++)
		for (const struct piece *q = b->pieces; q < b->pieces + b->count; q++)
			if ((uintptr_t)p->start < (uintptr_t)q->start + q->length &&
			    (uintptr_t)q->start < (uintptr_t)p->start + p->length)
				return true;
	return false;
}

/* Behind a fence, a request may send on what an earlier read or atomic has yet to bring. */
static bool awaits_its_data(const struct vb_qp *qp, const struct request *request)
{
	uint32_t fence = qp->lab.checks.fence;

	if (fence - qp->sq.done > request->index - qp->sq.done)
		return false;
	for (uint32_t i = qp->sq.done; i != fence; i++) {
		enum vb_operation operation = vb_operation_of(vb_send_at(qp, i)->opcode);
		const struct request *earlier = request_at(&qp->sq, i);

		if ((operation == VB_WORK_READ || operation == VB_WORK_ATOMIC) && earlier &&
		    overlap(earlier, request))
			return true;
	}
	return false;
}

void vb_buffers_track_sends(struct vb_qp *qp, uint32_t first, uint32_t end)
{
	struct vb_tracked_queue *tracked = first != end ? tracking_of(&qp->sq, qp, NULL) : NULL;
	struct vb_site site;

	vb_site_of_call(&site);
	for (uint32_t i = first; tracked && i != end; i++) {
		const struct vb_send *send = vb_send_at(qp, i);
		struct request *request = track(tracked, i, send->sge, send->num_sge, &site);

		if (send->flags & IBV_SEND_FENCE)
			qp->lab.checks.fence = i;
		if (!request)
			continue;
		request->wr_id = send->wr_id;
		request->signalled = send->flags & IBV_SEND_SIGNALED;
		request->summed = request->count && must_not_change(send) &&
				  !awaits_its_data(qp, request) && sum(request);
	}
}

static void check_mapped(const struct request *request)
{
	struct vb_finding finding;

	for (uint32_t i = 0; i < request->count; i++) {
		const struct piece *piece = &request->pieces[i];
		const struct vb_region *region =
			vb_region_find(device_of(request->tracked), piece->key);

		if (!region || !region->pin)
			continue;

		struct vb_staleness staleness = vb_span_staleness(
			(struct vb_span){ region->pin, piece->start, piece->length });

		if (!staleness.call)
			continue;
		begin_finding(&finding, request, "memory was unmapped while work refers to it");
		add_piece(&finding, piece);
		vb_finding_add_unmapping(&finding, region, staleness);
		vb_finding_report(&finding);
	}
}

static void check_unchanged(struct request *request)
{
	uint32_t posted_sum = request->sum;
	struct vb_finding finding;

	if (!sum(request)) {
		check_mapped(request);
	} else if (request->sum != posted_sum) {
		begin_finding(&finding, request, "a send buffer changed before its completion");
		add_piece(&finding, request->pieces);
		vb_finding_report(&finding);
	}
}

static bool lies_ahead(const struct vb_qp *qp, uint32_t from, uint32_t end)
{
	return from != end && end - from <= qp->sq.posted - from;
}

static void compare_sends(struct vb_qp *qp, uint32_t end)
{
	for (; lies_ahead(qp, qp->lab.checks.compared, end); qp->lab.checks.compared++) {
		struct request *request = request_at(&qp->sq, qp->lab.checks.compared);

		if (request && request->summed)
			check_unchanged(request);
	}
}

void vb_buffers_return_sends(struct vb_qp *qp, uint32_t end)
{
	compare_sends(qp, end);
	for (; lies_ahead(qp, qp->lab.checks.returned, end); qp->lab.checks.returned++)
		if (qp->lab.checks.returned == qp->lab.checks.rnr_request)
			vb_check_rnr(qp, true);
}

void vb_buffers_peer_answers(struct vb_qp *qp)
{
	compare_sends(qp, qp->sq.posted);
	vb_buffers_return_sends(qp, qp->sq.done);
}

/*
 * Benchmarks post one buffer over and over, and cannot tell the completions apart; and datagram
 * receives often share the bytes that take the GRH. Neither cares what is left there.
 */
static bool is_shared_on_purpose(const struct piece *old, const struct piece *new)
{
	bool takes_grh =
		new->request->count > 1 && new == new->request->pieces &&new->length <= VB_GRH_LEN;

	return old->start == new->start && old->length == new->length &&
	       (old->request->wr_id == new->request->wr_id || takes_grh);
}

static void report_overlap(const struct piece *old, const struct piece *new)
{
	struct vb_finding finding;

	begin_finding(&finding, new->request, "posted receives overlap");
	add_piece(&finding, new);
	vb_text_add(&finding.text, ", and that with wr_id %#" PRIx64 " still has %p+%u",
		    old->request->wr_id, (void *)old->start, old->length);
	vb_finding_add_site(&finding, "the other posted", &old->request->site);
	vb_finding_report(&finding);
}

static void enter_tree(struct piece *piece)
{
	struct vb_interval_walk walk = { (uintptr_t)piece->start,
					 (uintptr_t)piece->start + piece->length };

	for (struct vb_interval *found; (found = vb_intervals_next(&vb_checks.receives, &walk));) {
		struct piece *old = vb_container_of(found, struct piece, range);

		if (is_running(old->request) && !is_shared_on_purpose(old, piece))
			report_overlap(old, piece);
		leave_tree(old);
	}
	piece->range = (struct vb_interval){ walk.start, walk.end };
	vb_intervals_add(&vb_checks.receives, &piece->range);
	piece->in_tree = true;
}

void vb_buffers_track_receives(struct vb_qp *qp, struct vb_srq *srq, uint32_t first)
{
	struct vb_queue *queue = qp ? &qp->rq : &srq->queue;
	struct vb_tracked_queue *tracked =
		first != queue->posted ? tracking_of(queue, qp, srq) : NULL;
	struct vb_site site;

	vb_site_of_call(&site);
	for (uint32_t i = first; tracked && i != queue->posted; i++) {
		const struct vb_recv *recv = vb_queue_at(queue, i);
		struct request *request = track(tracked, i, recv->sge, recv->num_sge, &site);

		if (!request)
			continue;
		request->wr_id = recv->wr_id;
		for (uint32_t k = 0; k < request->count; k++)
			enter_tree(&request->pieces[k]);
	}
}

void vb_buffers_check_mapped(struct vb_qp *qp)
{
	for (uint32_t i = qp->rq.done; i != qp->rq.posted; i++)
		if (request_at(&qp->rq, i))
			check_mapped(request_at(&qp->rq, i));
}

/* An iWARP QP in SQD is being closed, and an SRQ with no QP is never reached. */
static bool can_still_run(const struct vb_tracked_queue *tracked)
{
	const struct vb_qp *qp = tracked->qp;

	if (!qp)
		return tracked->srq->object.users;
	return qp->state != IBV_QPS_ERR &&
	       !(qp->state == IBV_QPS_SQD && vb_device_is_iwarp(qp->device));
}

static const struct piece *find_user(const struct vb_tracked_queue *tracked, uint32_t key)
{
	const struct vb_queue *queue = tracked->queue;

	for (uint32_t i = is_send_queue(tracked) ? tracked->qp->lab.checks.returned : queue->done;
	     i != queue->posted; i++) {
		const struct request *request = request_at(queue, i);

		for (uint32_t k = 0; request && is_running(request) && k < request->count; k++)
			if (request->pieces[k].key == key)
				return &request->pieces[k];
	}
	return NULL;
}

void vb_buffers_check_region(const struct vb_region *region)
{
	struct vb_finding finding;

	vb_list_for_each(tracked, &vb_checks.queues, struct vb_tracked_queue, node) {
		bool concerned = device_of(tracked) == region->object.context->device &&
				 can_still_run(tracked);
		const struct piece *piece = concerned ? find_user(tracked, region->ibv.lkey) : NULL;

		if (!piece)
			continue;
		begin_finding(&finding, piece->request,
			      "a region was deregistered while work refers to it");
		add_piece(&finding, piece);
		vb_finding_add_site(&finding, "region registered", region->object.origin);
		vb_finding_add_here(&finding, "deregistered");
		vb_finding_report(&finding);
	}
}
