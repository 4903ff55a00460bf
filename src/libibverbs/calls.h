/*
 * This folder has libibverbs' entry points. Each takes the lock, calls the verbs core, and
 * gives the answer in the convention that its manual page states.
 */
#ifndef VB_LIBIBVERBS_CALLS_H
#define VB_LIBIBVERBS_CALLS_H

#include "base/lock.h"
#include "lab/lab.h"
#include "verbs/object.h"

/* Evaluates a call into the core, under the lock, to its negative errno. */
#define VB_LOCKED(call)                                                                            \
	({                                                                                         \
		vb_lock();                                                                         \
		int locked_result = (call);                                                        \
		vb_unlock();                                                                       \
		locked_result;                                                                     \
	})

/* The error that a fault rule asks for, or else the call's own result. */
#define VB_UNLESS(fault, call)                                                                     \
	({                                                                                         \
		int injected = vb_unlikely(vb_lab.verbs) ? (fault) : 0;                            \
		vb_unlikely(injected) ? injected : (call);                                         \
	})
#define VB_FAULT(name, device) VB_OBSERVE_CALL(VB_CALL_##name, device, NULL, NULL)

/* VB_LOCKED for a call on a context, or on a handle that has outlived the closing of its own. */
#define VB_ON(context, call)                                                                       \
	VB_LOCKED(vb_unlikely(vb_context_of(context)->closed) ? -EBADF : (call))
/* The same for a call that creates, changes or queries, and that `fail call=` cannot name. */
#define VB_ON_DEVICE(context, call) VB_ON(context, VB_IF_PRESENT(context, call))
#define VB_IF_PRESENT(context, call) (vb_context_of(context)->is_removed ? -EIO : (call))
/* Refuses a call on `owner` while its destroyer waits for acknowledgements. */
#define VB_IF_ALIVE(owner, call)                                                                   \
	(vb_unlikely((owner)->object.destroyed) ? vb_object_is_gone(&(owner)->object) : (call))
/* VB_LOCKED for a call that destroys `owner`, which has a struct vb_object. */
#define VB_ENDING(owner, call)                                                                     \
	VB_LOCKED((owner)->object.reclaimed ? vb_object_free_handle(&(owner)->object)              \
					    : VB_IF_ALIVE(owner, call))

/* The same for the calls that `fail call=` can name. */
#define VB_CALL(name, context, call)                                                               \
	VB_ON_DEVICE(context, VB_UNLESS(VB_FAULT(name, vb_context_of(context)->device), call))
#define VB_CLAIMED(owner, call) (vb_placement_claim(&(owner)->placement), VB_IF_ALIVE(owner, call))
#define VB_CALL_ON(name, owner, call) VB_CALL(name, (owner)->ibv.context, VB_CLAIMED(owner, call))
#define VB_DESTROY(name, owner, destroy)                                                           \
	VB_ENDING(owner, VB_UNLESS(VB_FAULT(name, (owner)->object.context->device), destroy(owner)))
#define VB_QP_FAULT(name, qp)                                                                      \
	VB_OBSERVE_CALL(VB_CALL_##name, vb_qp_of(qp)->device, vb_qp_of(qp), NULL)
#define VB_QP_CALL(name, qp, call) VB_QP_TEARDOWN(name, qp, VB_IF_PRESENT((qp)->context, call))
#define VB_QP_TEARDOWN(name, qp, call)                                                             \
	VB_ON((qp)->context, VB_CLAIMED(vb_qp_of(qp), VB_UNLESS(VB_QP_FAULT(name, qp), call)))

/*
 * The data path takes only the lock of the shard that `owner` is in. Each of its calls first tries
 * VB_PLAINLY, and if that is false goes on with VB_IN_SHARD in a function of its own: a function
 * that calls others only as its last act saves no registers.
 */
#define VB_PLAINLY(owner, has_lock, call)                                                          \
	vb_likely(((has_lock) = vb_lock_by_bias(vb_placement_loop(&(owner)->placement))) &&        \
		  !(owner)->object.destroyed && !vb_lab.verbs && (call))

/* A call that is refused, for a fault rule or a destroyed owner, gives `on_refusal` its turn. */
#define VB_IN_SHARD(owner, has_lock, fault, call, on_refusal)                                      \
	({                                                                                         \
		if (!(has_lock))                                                                   \
			vb_placement_lock_without_bias(&(owner)->placement);                       \
		int shard_result = (owner)->object.destroyed ? vb_gone((owner)->ibv.context)       \
							     : VB_UNLESS(fault, 0);                \
		if (shard_result)                                                                  \
			(on_refusal);                                                              \
		else                                                                               \
			shard_result = (call);                                                     \
		vb_errno_value(vb_unlock_with(shard_result));                                      \
	})

#define VB_POST(owner, has_lock, fault, post, wr, bad_wr)                                          \
	VB_IN_SHARD(owner, has_lock, fault, post(owner, wr, bad_wr),                               \
		    (bad_wr) ? (void)(*(bad_wr) = (wr)) : (void)0)

/* For an object that is destroyed, and so at home. */
static inline int vb_gone(struct ibv_context *context)
{
	return vb_context_of(context)->closed
		       ? -EBADF
		       : vb_refuse(-EINVAL, "another thread is destroying the queue");
}

static inline bool vb_failed(int err)
{
	if (vb_likely(!err))
		return false;
	vb_call_failed(err);
	errno = -err;
	return true;
}

/* "0, or the value of errno". Programs report it with perror, so errno is set as well. */
static inline int vb_errno_value(int err)
{
	return vb_failed(err) ? -err : 0;
}

/* "-1 on error". */
static inline int vb_minus_one(int err)
{
	return vb_failed(err) ? -1 : 0;
}

/* "A pointer, or NULL if the request fails". */
#define VB_CREATED(err, object) (vb_failed(err) ? NULL : &(object)->ibv)

/* The calls that the header's inline functions make through the context. */
void vb_install_cq_calls(struct verbs_context *verbs);
int vb_poll_cq(struct ibv_cq *ibv, int capacity, struct ibv_wc *wc);
void vb_install_extended_polls(struct ibv_cq_ex *ex, uint64_t wc_flags);
void vb_install_memory_calls(struct verbs_context *verbs);
void vb_install_qp_calls(struct verbs_context *verbs);
void vb_install_query_calls(struct verbs_context *verbs);
void vb_install_srq_calls(struct verbs_context *verbs);

#endif
