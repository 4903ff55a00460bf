/* Polling a CQ, which is also how the program drives the links. */
#include <time.h>

#include "base/log.h"
#include "libibverbs/calls.h"
#include "verbs/cq.h"

/*
 * Takes the lock. Returns false without it when the CQ is empty and another thread holds it: that
 * thread is making the progress.
 */
static bool lock_without_bias(struct vb_cq *cq)
{
	if (vb_placement_trylock_without_bias(&cq->placement))
		return true;
	if (!vb_cq_count(cq))
		return false;
	vb_placement_lock(&cq->placement);
	return true;
}

/*
 * A poll yields the core, if it must, before it looks. Yielding afterwards would make its "empty" a
 * time slice old, and the program would hear of a disconnect before the last completion.
 */
VB_INLINE bool begin_poll(struct vb_cq *cq)
{
	vb_loop_pace();
	return vb_lock_by_bias(vb_placement_loop(&cq->placement)) || lock_without_bias(cq);
}

/* Returns how many completions it then has. */
VB_INLINE uint32_t make_progress(struct vb_cq *cq)
{
	vb_affinity_count(&cq->affinity);
	if (vb_cq_count(cq) || vb_loop_progress(vb_thread.held))
		vb_loop_note_busy_poll();
	return vb_cq_count(cq);
}

/* Only polls that find something count for a fault, since the number of the others is chance. */
VB_INLINE int poll_refusal(const struct vb_cq *cq)
{
	if (cq->closed)
		return -EBADF;
	return vb_cq_count(cq) ? VB_UNLESS(VB_FAULT(ibv_poll_cq, cq->object.context->device), 0)
			       : 0;
}

VB_INLINE bool is_plain(const struct vb_cq *cq)
{
	return vb_likely(!cq->closed && !cq->purged && !vb_lab.verbs);
}

VB_OUT_OF_LINE static int end_poll_in_full(struct vb_cq *cq, int capacity, struct ibv_wc *wc)
{
	int err = poll_refusal(cq), taken = 0;

	if (!err && !vb_cq_count(cq)) {
		VB_OBSERVE(polled_in_vain, cq);
		return vb_unlock_with(0);
	}
	while (!err && taken < capacity && vb_cq_count(cq)) {
		const struct vb_completion *completion = vb_cq_take(cq, vb_cq_count(cq));

		VB_OBSERVE(polled, cq, (struct vb_completion *)completion);
		wc[taken++] = completion->wc;
	}
	vb_unlock();
	return vb_failed(err) ? err : taken;
}

int vb_poll_cq(struct ibv_cq *ibv, int capacity, struct ibv_wc *wc)
{
	struct vb_cq *cq = vb_cq_of(ibv);

	if (!begin_poll(cq))
		return 0;

	uint32_t count = make_progress(cq), first = cq->first;
	int taken = VB_MIN((int)count, capacity);

	if (!is_plain(cq) || vb_unlikely(first + count > (uint32_t)cq->ibv.cqe))
		return end_poll_in_full(cq, capacity, wc);
	if (taken <= 0)
		return vb_unlock_with(0);

	const struct vb_completion *completion = vb_cq_entry(cq, first);
	int left = taken;

	vb_cq_drop(cq, (uint32_t)taken, count);
	do {
		vb_completion_reap(completion);
		*wc++ = completion++->wc;
	} while (--left);
	return vb_unlock_with(taken);
}

static struct vb_cq *cq_of(struct ibv_cq_ex *ex)
{
	return vb_container_of(ex, struct vb_cq, ex);
}

VB_INLINE void make_current(struct vb_cq *cq, const struct vb_completion *completion)
{
	cq->current.wc = completion->wc;
	cq->current.timestamp = completion->timestamp;
	cq->ex.wr_id = completion->wc.wr_id;
	cq->ex.status = completion->wc.status;
}

VB_INLINE int poll_one(struct vb_cq *cq)
{
	uint32_t count = make_progress(cq);
	int err = is_plain(cq) ? 0 : poll_refusal(cq);

	if (!err && !count)
		VB_OBSERVE(polled_in_vain, cq);
	if (err || !count)
		return vb_unlock_with(err ? -err : ENOENT);

	const struct vb_completion *completion = vb_cq_take(cq, vb_cq_count(cq));

	VB_OBSERVE(polled, cq, (struct vb_completion *)completion);
	make_current(cq, completion);
	return vb_unlock_with(0);
}

VB_OUT_OF_LINE static int next_poll_in_full(struct vb_cq *cq, bool has_lock)
{
	return has_lock || lock_without_bias(cq) ? poll_one(cq) : ENOENT;
}

static int next_poll(struct ibv_cq_ex *ex)
{
	struct vb_cq *cq = cq_of(ex);
	uint32_t count;
	bool has_lock;

	if (!VB_PLAINLY(cq, has_lock, !cq->purged && (count = vb_cq_count(cq))))
		return next_poll_in_full(cq, has_lock);

	const struct vb_completion *completion = vb_cq_entry(cq, cq->first);

	vb_cq_drop(cq, 1, count);
	vb_completion_reap(completion);
	make_current(cq, completion);
	return vb_unlock_with(0);
}

static void end_batch(struct ibv_cq_ex *ex)
{
	vb_batch_unlock(&cq_of(ex)->batch_lock);
}

/* The batch lock keeps the current completion to one thread. */
static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	struct vb_cq *cq = cq_of(ex);
	int err;

	if (attr && attr->comp_mask)
		return -vb_refuse(-EINVAL, "ibv_start_poll's comp_mask is not 0");
	vb_batch_lock(&cq->batch_lock);
	err = begin_poll(cq) ? poll_one(cq) : ENOENT;
	if (err)
		vb_batch_unlock(&cq->batch_lock);
	return err;
}

#define READER(type, name, field)                                                                  \
	static type read_##name(struct ibv_cq_ex *ex)                                              \
	{                                                                                          \
		return cq_of(ex)->current.field;                                                   \
	}

READER(enum ibv_wc_opcode, opcode, wc.opcode)
READER(uint32_t, vendor_err, wc.vendor_err)
READER(uint32_t, byte_len, wc.byte_len)
READER(__be32, imm_data, wc.imm_data)
READER(uint32_t, qp_num, wc.qp_num)
READER(uint32_t, src_qp, wc.src_qp)
READER(unsigned int, wc_flags, wc.wc_flags)
READER(uint32_t, slid, wc.slid)
READER(uint8_t, sl, wc.sl)
READER(uint8_t, dlid_path_bits, wc.dlid_path_bits)
READER(uint64_t, completion_ts, timestamp)

static uint64_t read_completion_wallclock_ns(struct ibv_cq_ex *ex)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * VB_SECOND + (uint64_t)now.tv_nsec -
	       (vb_now() - read_completion_ts(ex));
}

/* Providers leave these calls NULL, so on hardware the program crashes. */
static uint64_t misread(struct ibv_cq_ex *ex, const char *name)
{
	struct vb_text text = { 0 };

	vb_text_add(&text, "ibv_wc_read_%s is called on a CQ whose wc_flags did not ask for that",
		    name);
	vb_lock();
	if (!cq_of(ex)->was_misread && !vb_lab.check)
		vb_warn("%s", text.chars);
	cq_of(ex)->was_misread = true;
	VB_OBSERVE(misused, text.chars);
	vb_unlock();
	return UINT64_MAX;
}

#define MISREADER(type, name)                                                                      \
	static type misread_##name(struct ibv_cq_ex *ex)                                           \
	{                                                                                          \
		return (type)misread(ex, #name);                                                   \
	}

MISREADER(uint32_t, byte_len)
MISREADER(__be32, imm_data)
MISREADER(uint32_t, qp_num)
MISREADER(uint32_t, src_qp)
MISREADER(uint32_t, slid)
MISREADER(uint8_t, sl)
MISREADER(uint8_t, dlid_path_bits)
MISREADER(uint64_t, completion_ts)
MISREADER(uint64_t, completion_wallclock_ns)

#define INSTALL(name, flag)                                                                        \
	(ex->read_##name = wc_flags & IBV_WC_EX_WITH_##flag ? read_##name : misread_##name)

void vb_install_extended_polls(struct ibv_cq_ex *ex, uint64_t wc_flags)
{
	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	ex->end_poll = end_batch;
	ex->read_opcode = read_opcode;
	ex->read_vendor_err = read_vendor_err;
	ex->read_wc_flags = read_wc_flags;
	INSTALL(byte_len, BYTE_LEN);
	INSTALL(imm_data, IMM);
	INSTALL(qp_num, QP_NUM);
	INSTALL(src_qp, SRC_QP);
	INSTALL(slid, SLID);
	INSTALL(sl, SL);
	INSTALL(dlid_path_bits, DLID_PATH_BITS);
	INSTALL(completion_ts, COMPLETION_TIMESTAMP);
	INSTALL(completion_wallclock_ns, COMPLETION_TIMESTAMP_WALLCLOCK);
}
