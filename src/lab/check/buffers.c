/*
 * --check: a request's memory is lent to the adapter until the program can know that the request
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
	struct loan *loan;
	uint8_t *start;
	uint32_t length, key;
	bool in_tree;
	struct vb_interval range;
};

struct loan {
	struct vb_loans *loans;
	struct vb_site site;
	uint64_t wr_id;
	uint32_t index;
	bool summed, signalled;
	uint32_t sum;
	uint32_t count;
	struct piece pieces[];
};

/* Those of one queue, by slot. */
struct vb_loans {
	struct vb_list node;
	struct vb_queue *queue;
	struct vb_qp *qp; /* or else */
	struct vb_srq *srq;
	struct loan *slots[];
};

static struct vb_list all_loans = VB_LIST_INIT(all_loans);
static struct vb_intervals receive_tree; /* pieces that do not overlap; some may be done with */

static void leave_tree(struct piece *piece)
{
	if (piece->in_tree)
		vb_intervals_remove(&receive_tree, &piece->range);
	piece->in_tree = false;
}

static void loan_free(struct loan *loan)
{
	for (uint32_t i = 0; loan && i < loan->count; i++)
		leave_tree(&loan->pieces[i]);
	vb_free(loan);
}

void vb_buffers_forget(struct vb_queue *queue)
{
	if (!queue->loans)
		return;
	for (uint32_t i = 0; i <= queue->mask; i++)
		loan_free(queue->loans->slots[i]);
	vb_list_remove(&queue->loans->node);
	vb_free(queue->loans);
	queue->loans = NULL;
}

static struct loan *loan_at(const struct vb_queue *queue, uint32_t index)
{
	struct loan *loan = queue->loans ? queue->loans->slots[index & queue->mask] : NULL;

	return loan && loan->index == index ? loan : NULL;
}

const struct vb_site *vb_request_site(const struct vb_queue *queue, uint32_t index)
{
	const struct loan *loan = loan_at(queue, index);

	return loan ? &loan->site : NULL;
}

static bool is_send_queue(const struct vb_loans *loans)
{
	return loans->qp && loans->queue == &loans->qp->sq;
}

/* Nobody waits for a send that was not signalled, once it is done. */
static bool is_running(const struct loan *loan)
{
	const struct vb_loans *loans = loan->loans;
	uint32_t oldest = loan->signalled ? loans->qp->lab.checks.returned : loans->queue->done;

	return loan->index - oldest < loans->queue->posted - oldest;
}

static void begin_finding(struct vb_finding *finding, const struct loan *loan, const char *misuse)
{
	const struct vb_loans *loans = loan->loans;

	vb_finding_begin(finding, VB_ERROR, "%s", misuse);
	finding->identity = (uintptr_t)misuse;
	vb_text_add(&finding->text, ": the %s with wr_id %#" PRIx64 " on ",
		    is_send_queue(loans) ? "request" : "receive", loan->wr_id);
	if (loans->qp)
		vb_text_add(&finding->text, "QP %#x", loans->qp->ibv.qp_num);
	else
		vb_text_add(&finding->text, "SRQ %u", loans->srq->ibv.handle);
	vb_finding_add_site(finding, "posted", &loan->site);
}

static void add_piece(struct vb_finding *finding, const struct piece *piece)
{
	vb_text_add(&finding->text, " uses %p+%u of region %#x", (void *)piece->start,
		    piece->length, piece->key);
}

static struct vb_loans *loans_of(struct vb_queue *queue, struct vb_qp *qp, struct vb_srq *srq)
{
	struct vb_loans *loans = queue->loans;

	if (loans)
		return loans;
	loans = queue->loans = vb_alloc(sizeof(*loans) + (queue->mask + 1) * sizeof(void *));
	if (!loans)
		return NULL;
	loans->queue = queue;
	loans->qp = qp;
	loans->srq = srq;
	vb_list_append(&all_loans, &loans->node);
	return loans;
}

static const struct vb_device *device_of(const struct vb_loans *loans)
{
	return loans->qp ? loans->qp->device : loans->srq->object.context->device;
}

/* An element that the adapter will refuse anyway is left out. */
static struct loan *lend(struct vb_loans *loans, uint32_t index, const struct ibv_sge *sge,
			 uint32_t count, const struct vb_site *site)
{
	struct loan **slot = &loans->slots[index & loans->queue->mask];
	struct loan *loan = vb_alloc(sizeof(*loan) + count * sizeof(*loan->pieces));

	loan_free(*slot);
	*slot = loan;
	if (!loan)
		return NULL;
	*loan = (struct loan){ loans, *site, .index = index };
	for (; count; count--, sge++) {
		const struct vb_key *entry = vb_key_entry(&device_of(loans)->keys, sge->lkey);
		const struct vb_access access = { sge->lkey, entry->pd, .iova = sge->addr,
						  .length = sge->length };

		if (sge->length && entry->kind == VB_KEY_REGION && !vb_key_check(entry, &access))
			loan->pieces[loan->count++] =
				(struct piece){ loan, vb_key_span(entry, sge->addr, sge->length).at,
						sge->length, sge->lkey };
	}
	return loan;
}

static void sum_pieces(void *argument)
{
	struct loan *loan = argument;

	loan->sum = VB_MPA_CRC_START;
	for (uint32_t i = 0; i < loan->count; i++)
		loan->sum = vb_mpa_crc(loan->sum, loan->pieces[i].start, loan->pieces[i].length);
}

/* False if the request's pages are not all at their addresses. */
static bool sum(struct loan *loan)
{
	for (uint32_t i = 0; i < loan->count; i++) {
		const struct vb_region *region =
			vb_region_find(device_of(loan->loans), loan->pieces[i].key);

		if (region && !vb_pin_in_place(region->entry->pin))
			return false;
	}
	return vb_nofault_call(sum_pieces, loan);
}

/* A write of one word publishes a counter or a flag, and a later value does as well. */
static bool must_not_change(const struct vb_send *send)
{
	enum vb_operation operation = vb_operation_of(send->opcode);

	return operation == VB_WORK_SEND ||
	       (operation == VB_WORK_WRITE && send->length > sizeof(uint64_t));
}

void vb_buffers_track_sends(struct vb_qp *qp, uint32_t first, uint32_t end)
{
	struct vb_loans *loans = first != end ? loans_of(&qp->sq, qp, NULL) : NULL;
	struct vb_site site;

	vb_site_take(&site);
	for (uint32_t i = first; loans && i != end; i++) {
		const struct vb_send *send = vb_send_at(qp, i);
		struct loan *loan = lend(loans, i, send->sge, send->num_sge, &site);

		if (!loan)
			continue;
		loan->wr_id = send->wr_id;
		loan->signalled = send->flags & IBV_SEND_SIGNALED;
		loan->summed = loan->count && must_not_change(send) && sum(loan);
	}
}

static void check_mapped(const struct loan *loan)
{
	struct vb_finding finding;

	for (uint32_t i = 0; i < loan->count; i++) {
		const struct piece *piece = &loan->pieces[i];
		const struct vb_region *region = vb_region_find(device_of(loan->loans), piece->key);

		if (!region || !region->pin)
			continue;

		struct vb_staleness staleness = vb_span_staleness(
			(struct vb_span){ region->pin, piece->start, piece->length });

		if (!staleness.call)
			continue;
		begin_finding(&finding, loan, "memory was unmapped while work refers to it");
		add_piece(&finding, piece);
		vb_finding_add_unmapping(&finding, region, staleness);
		vb_finding_report(&finding);
	}
}

static void check_unchanged(struct loan *loan)
{
	uint32_t posted_sum = loan->sum;
	struct vb_finding finding;

	if (!sum(loan)) {
		check_mapped(loan);
	} else if (loan->sum != posted_sum) {
		begin_finding(&finding, loan, "a send buffer changed before its completion");
		add_piece(&finding, loan->pieces);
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
		struct loan *loan = loan_at(&qp->sq, qp->lab.checks.compared);

		if (loan && loan->summed)
			check_unchanged(loan);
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
		new->loan->count > 1 && new == new->loan->pieces &&new->length <= VB_GRH_LEN;

	return old->start == new->start && old->length == new->length &&
	       (old->loan->wr_id == new->loan->wr_id || takes_grh);
}

static void report_overlap(const struct piece *old, const struct piece *new)
{
	struct vb_finding finding;

	begin_finding(&finding, new->loan, "posted receives overlap");
	add_piece(&finding, new);
	vb_text_add(&finding.text, ", and that with wr_id %#" PRIx64 " still has %p+%u",
		    old->loan->wr_id, (void *)old->start, old->length);
	vb_finding_add_site(&finding, "the other posted", &old->loan->site);
	vb_finding_report(&finding);
}

static void enter_tree(struct piece *piece)
{
	struct vb_interval_walk walk = { (uintptr_t)piece->start,
					 (uintptr_t)piece->start + piece->length };

	for (struct vb_interval *found; (found = vb_intervals_next(&receive_tree, &walk));) {
		struct piece *old = vb_container_of(found, struct piece, range);

		if (is_running(old->loan) && !is_shared_on_purpose(old, piece))
			report_overlap(old, piece);
		leave_tree(old);
	}
	piece->range = (struct vb_interval){ walk.start, walk.end };
	vb_intervals_add(&receive_tree, &piece->range);
	piece->in_tree = true;
}

void vb_buffers_track_receives(struct vb_qp *qp, struct vb_srq *srq, uint32_t first)
{
	struct vb_queue *queue = qp ? &qp->rq : &srq->queue;
	struct vb_loans *loans = first != queue->posted ? loans_of(queue, qp, srq) : NULL;
	struct vb_site site;

	vb_site_take(&site);
	for (uint32_t i = first; loans && i != queue->posted; i++) {
		const struct vb_recv *recv = vb_queue_at(queue, i);
		struct loan *loan = lend(loans, i, recv->sge, recv->num_sge, &site);

		if (!loan)
			continue;
		loan->wr_id = recv->wr_id;
		for (uint32_t k = 0; k < loan->count; k++)
			enter_tree(&loan->pieces[k]);
	}
}

void vb_buffers_check_mapped(struct vb_qp *qp)
{
	for (uint32_t i = qp->rq.done; i != qp->rq.posted; i++)
		if (loan_at(&qp->rq, i))
			check_mapped(loan_at(&qp->rq, i));
}

/* An iWARP QP in SQD is being closed, and an SRQ with no QP is never reached. */
static bool can_still_run(const struct vb_loans *loans)
{
	const struct vb_qp *qp = loans->qp;

	if (!qp)
		return loans->srq->object.users;
	return qp->state != IBV_QPS_ERR &&
	       !(qp->state == IBV_QPS_SQD && vb_device_is_iwarp(qp->device));
}

static const struct piece *find_user(const struct vb_loans *loans, uint32_t key)
{
	const struct vb_queue *queue = loans->queue;

	for (uint32_t i = is_send_queue(loans) ? loans->qp->lab.checks.returned : queue->done;
	     i != queue->posted; i++) {
		const struct loan *loan = loan_at(queue, i);

		for (uint32_t k = 0; loan && is_running(loan) && k < loan->count; k++)
			if (loan->pieces[k].key == key)
				return &loan->pieces[k];
	}
	return NULL;
}

void vb_buffers_check_region(const struct vb_region *region)
{
	struct vb_finding finding;

	vb_list_for_each(loans, &all_loans, struct vb_loans, node) {
		bool concerned =
			device_of(loans) == region->object.context->device && can_still_run(loans);
		const struct piece *piece = concerned ? find_user(loans, region->ibv.lkey) : NULL;

		if (!piece)
			continue;
		begin_finding(&finding, piece->loan,
			      "a region was deregistered while work refers to it");
		add_piece(&finding, piece);
		vb_finding_add_site(&finding, "region registered", region->object.origin);
		vb_finding_add_here(&finding, "deregistered");
		vb_finding_report(&finding);
	}
}
