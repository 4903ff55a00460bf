/*
 * The lab's half of the verbs core: lab.c takes the core's hooks, and shares them out among
 * lab_faults.c, lab_explain.c, lab_buffers.c, lab_stale.c and lab_checks.c. lab_limits.c is
 * --limit.
 */
#ifndef VB_VERBS_LAB_H
#define VB_VERBS_LAB_H

#include "base/timer.h"
#include "lab/finding.h"
#include "verbs/cq.h"
#include "verbs/memory.h"
#include "verbs/srq.h"

#define VB_ACKNOWLEDGEMENT_PATIENCE (2 * VB_SECOND)

/* Runs a hook only when something is switched on. */
#define VB_LAB_HOOK(call)                                                                          \
	do {                                                                                       \
		if (vb_unlikely(vb_lab.verbs))                                                     \
			(call);                                                                    \
	} while (0)

/* The requests from `first` up to `end` are about to reach the transport. */
void vb_lab_sends_posted(struct vb_qp *qp, uint32_t first, uint32_t end, int refusal);
/* From `first` on, to the QP's queue or to the SRQ's. The other is NULL. */
void vb_lab_receives_posted(struct vb_qp *qp, struct vb_srq *srq, uint32_t first);
/* A message wanted a receive, and qp->receiving shows whether there was one. */
void vb_lab_receive_wanted(struct vb_qp *qp);
/* The peer had no receive for the oldest request. */
void vb_lab_peer_not_ready(struct vb_qp *qp);
void vb_lab_access(const struct vb_qp *qp, const struct vb_access *access, enum vb_denial denial);
void vb_lab_polled(const struct vb_cq *cq, const struct vb_completion *completion);
/* Before the flush. `request` is the one at fault, or NULL. */
void vb_lab_flushing(struct vb_qp *qp, const void *request, enum ibv_wc_status status);

/* Reports what was still in doubt, since the QP's traffic is at an end. */
void vb_lab_close_accounts(struct vb_qp *qp);

/* These three are called whatever is switched on, since a rule may be added at any time. */
void vb_lab_qp_created(struct vb_qp *qp);
void vb_lab_state_changed(struct vb_qp *qp);
/* The QP is being reset or destroyed, which has cost its CQs `unpolled` successful completions. */
void vb_lab_qp_discarded(struct vb_qp *qp, uint32_t unpolled);

/* lab_faults.c */
void vb_qp_identify(struct vb_qp *qp, struct vb_party *party);
int vb_qp_call_fault(enum vb_call_id call, struct vb_qp *qp);
void vb_inject_send_errors(struct vb_qp *qp, uint32_t first, uint32_t end);
void vb_inject_receive_errors(struct vb_qp *qp, struct vb_srq *srq, uint32_t first);
/* A completion for the caller to fill in, which reaches the CQ later; NULL if it is not held. */
struct vb_completion *vb_hold_completion(struct vb_qp *qp, bool receive, bool solicited);
void vb_drop_held_completions(struct vb_qp *qp);

/* lab_explain.c */
const char *vb_right_name(uint32_t right);
/* As "write to 0x1000+64". */
void vb_describe_access(struct vb_text *text, const struct vb_access *access);
void vb_explain_denial(const struct vb_qp *qp, const struct vb_access *access,
		       enum vb_denial denial);
void vb_explain_flush(const struct vb_qp *qp, const void *request, enum ibv_wc_status status);

/* lab_buffers.c: who owns the memory of a request, and until when. */
void vb_buffers_lend_sends(struct vb_qp *qp, uint32_t first, uint32_t end);
void vb_buffers_lend_receives(struct vb_qp *qp, struct vb_srq *srq, uint32_t first);
/* The program may now know that the requests before `end` are done. */
void vb_buffers_return_sends(struct vb_qp *qp, uint32_t end);
/* The peer has spoken, which a program may take as the answer to all that it has sent. */
void vb_buffers_peer_answers(struct vb_qp *qp);
void vb_buffers_check_mapped(struct vb_qp *qp);
void vb_buffers_check_region(const struct vb_region *region);
void vb_buffers_forget(struct vb_queue *queue);
/* NULL if it is not known. */
const struct vb_site *vb_request_site(const struct vb_queue *queue, uint32_t index);

/* lab_stale.c */
struct vb_staleness vb_span_staleness(struct vb_span span);
/* Continues a sentence about the region with what took its pages, and adds the two places. */
void vb_finding_add_unmapping(struct vb_finding *finding, const struct vb_region *region,
			      struct vb_staleness staleness);
/* For an access that was granted. Names it if its region is stale. */
bool vb_lab_access_is_lost(const struct vb_qp *qp, const struct vb_access *access);

/* lab_checks.c */
void vb_check_full_send_queue(const struct vb_qp *qp, uint32_t end);
void vb_check_overrun(const struct vb_cq *cq);
/* A message that found no receive has now either been delivered, or lost for good. */
void vb_check_starved_receiver(struct vb_qp *qp, bool delivered);
void vb_check_refused_sender(struct vb_qp *qp, bool delivered);
/* Waits a while for the program to acknowledge the object's events, and then reports and stops. */
void vb_check_acknowledgements(struct vb_object *object);
/* Whether the object was freed without them, so that a late one must not touch it. */
bool vb_object_was_abandoned(const struct vb_object *object);
void vb_check_note_origin(struct vb_object *object);
void vb_check_leaks(struct vb_context *context, const char *when);
/* For a process that exits. */
void vb_check_what_is_left(struct vb_device *device);

/* lab_limits.c */
/* Applies --limit. With no device, it only checks it. */
bool vb_limits_apply(struct vb_device *device, struct vb_text *complaint);

#endif
