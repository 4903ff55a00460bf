/* Completion queues and channels. Polling is also how the program drives the links. */
#include <time.h>

#include "base/loop.h"
#include "base/timer.h"
#include "libibverbs/calls.h"
#include "verbs/cq.h"

VB_EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct vb_channel *channel = NULL;

	return VB_CREATED(VB_CALL(ibv_create_comp_channel, context,
				  vb_channel_create(vb_context_of(context), &channel)),
			  channel);
}

VB_EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return vb_errno_value(
		VB_DESTROY(ibv_destroy_comp_channel, vb_channel_of(channel), vb_channel_destroy));
}

VB_EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				       struct ibv_comp_channel *channel, int comp_vector)
{
	const struct ibv_cq_init_attr_ex init = { (uint32_t)cqe, cq_context, channel,
						  (uint32_t)comp_vector };
	struct vb_cq *cq = NULL;

	return VB_CREATED(
		VB_CALL(ibv_create_cq, context, vb_cq_create(vb_context_of(context), &init, &cq)),
		cq);
}

VB_EXPORT int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	return vb_errno_value(
		VB_CALL_ON(ibv_resize_cq, vb_cq_of(cq), vb_cq_resize(vb_cq_of(cq), cqe)));
}

VB_EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
	return vb_errno_value(VB_DESTROY(ibv_destroy_cq, vb_cq_of(cq), vb_cq_destroy));
}

static int arm(struct vb_cq *cq, bool solicited_only)
{
	vb_cq_arm(cq, solicited_only);
	vb_loop_hand_over();
	return 0;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	return vb_errno_value(VB_IN_SHARD(
		vb_cq_of(cq), VB_FAULT(ibv_req_notify_cq, vb_context_of(cq->context)->device),
		arm(vb_cq_of(cq), solicited_only)));
}

static int await_event(struct vb_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	int err = 0;

	while (!err && vb_list_empty(&channel->announced)) {
		vb_loop_hand_over();
		if (vb_list_empty(&channel->announced))
			err = vb_notifier_await(&channel->notifier);
	}
	if (!err)
		err = VB_UNLESS(VB_FAULT(ibv_get_cq_event, channel->object.context->device), 0);
	if (err)
		return err;
	*cq = &vb_channel_fetch(channel)->ibv;
	*cq_context = (*cq)->cq_context;
	return 0;
}

VB_EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq,
			       void **cq_context)
{
	return vb_minus_one(
		VB_ON(channel->context, await_event(vb_channel_of(channel), cq, cq_context)));
}

VB_EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	vb_lock();
	vb_object_acknowledge(&vb_cq_of(cq)->object, nevents);
	vb_unlock();
}

/*
 * A poll yields the core, if it must, before it looks. Yielding afterwards would make its "empty" a
 * time slice old, and the program would hear of a disconnect before the last completion.
 */
static VB_THREAD_LOCAL bool last_moved;

/*
 * Takes the lock and, if the CQ is empty, makes progress. Returns false, without the lock, when
 * the CQ is empty and another thread holds it: that thread is making the progress.
 */
static inline bool begin_poll(struct vb_cq *cq, bool *moved)
{
	vb_loop_pace(!last_moved);
	last_moved = false;
	if (vb_unlikely(!vb_placement_trylock(&cq->placement))) {
		if (!vb_cq_count(cq))
			return false;
		vb_placement_lock(&cq->placement);
	}
	*moved = vb_cq_count(cq) || vb_loop_progress();
	return true;
}

static inline void end_poll(struct vb_cq *cq, bool moved)
{
	if (vb_likely(!cq->object.destroyed))
		vb_affinity_count(&cq->affinity);
	vb_unlock();
	last_moved = moved;
}

/* Only polls that find something count, since the number of the others is chance. */
static int poll_fault(const struct vb_cq *cq)
{
	return vb_cq_count(cq) ? VB_FAULT(ibv_poll_cq, cq->object.context->device) : 0;
}

static inline int take_many(struct vb_cq *cq, int capacity, struct ibv_wc *wc, bool in_lab)
{
	const struct vb_completion *completion;
	int count = 0;

	while (count < capacity && (completion = vb_cq_take(cq))) {
		if (in_lab)
			vb_observers.polled(cq, completion);
		wc[count++] = completion->wc;
	}
	return count;
}

__attribute__((cold, noinline)) static int take_in_lab(struct vb_cq *cq, int capacity,
						       struct ibv_wc *wc)
{
	int err = poll_fault(cq);

	return vb_errno_value(err) ? err : take_many(cq, capacity, wc, true);
}

static int poll_cq(struct ibv_cq *ibv, int capacity, struct ibv_wc *wc)
{
	struct vb_cq *cq = vb_cq_of(ibv);
	bool moved;
	int count;

	if (!begin_poll(cq, &moved))
		return 0;
	count = vb_unlikely(vb_lab.verbs) ? take_in_lab(cq, capacity, wc)
					  : take_many(cq, capacity, wc, false);
	if (vb_unlikely(cq->closed))
		count = -vb_errno_value(-EBADF);
	end_poll(cq, moved);
	return count;
}

static struct vb_cq *cq_of(struct ibv_cq_ex *ex)
{
	return vb_container_of(ex, struct vb_cq, ex);
}

static int next_poll(struct ibv_cq_ex *ex)
{
	struct vb_cq *cq = cq_of(ex);
	const struct vb_completion *completion;
	bool moved;
	int err;

	if (!begin_poll(cq, &moved))
		return ENOENT;
	err = vb_unlikely(cq->closed) ? -EBADF : VB_UNLESS(poll_fault(cq), 0);
	completion = err ? NULL : vb_cq_take(cq);
	if (completion) {
		VB_OBSERVE(polled, cq, completion);
		cq->current = *completion;
		ex->wr_id = completion->wc.wr_id;
		ex->status = completion->wc.status;
	}
	end_poll(cq, moved);
	return completion || err ? -err : ENOENT;
}

static void end_batch(struct ibv_cq_ex *ex)
{
	if (!cq_of(ex)->single_threaded)
		pthread_mutex_unlock(&ex->mutex);
}

/* The CQ's own mutex keeps the current completion to one thread until it ends the batch. */
static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	int err;

	if (attr && attr->comp_mask)
		return EINVAL;
	if (!cq_of(ex)->single_threaded)
		pthread_mutex_lock(&ex->mutex);
	err = next_poll(ex);
	if (err)
		end_batch(ex);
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

static uint64_t read_wallclock(struct ibv_cq_ex *ex)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * VB_SECOND + (uint64_t)now.tv_nsec -
	       (vb_now() - read_completion_ts(ex));
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *init)
{
	struct vb_cq *cq = NULL;
	struct ibv_cq_ex *ex;

	if (vb_failed(VB_CALL(ibv_create_cq, context,
			      vb_cq_create(vb_context_of(context), init, &cq))))
		return NULL;
	ex = &cq->ex;
	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	ex->end_poll = end_batch;
	ex->read_opcode = read_opcode;
	ex->read_vendor_err = read_vendor_err;
	ex->read_byte_len = read_byte_len;
	ex->read_imm_data = read_imm_data;
	ex->read_qp_num = read_qp_num;
	ex->read_src_qp = read_src_qp;
	ex->read_wc_flags = read_wc_flags;
	ex->read_slid = read_slid;
	ex->read_sl = read_sl;
	ex->read_dlid_path_bits = read_dlid_path_bits;
	ex->read_completion_ts = read_completion_ts;
	ex->read_completion_wallclock_ns = read_wallclock;
	return ex;
}

void vb_install_cq_calls(struct verbs_context *verbs)
{
	verbs->create_cq_ex = create_cq_ex;
	verbs->context.ops.poll_cq = poll_cq;
	verbs->context.ops.req_notify_cq = req_notify_cq;
}
