/* --check: misuse that hardware punishes only sometimes. check.c shares the points out. */
#ifndef VB_LAB_CHECK_CHECK_H
#define VB_LAB_CHECK_CHECK_H

#include "lab/check/finding.h"
#include "memory/intervals.h"
#include "verbs/cq.h"
#include "verbs/memory.h"
#include "verbs/srq.h"

#define VB_ACKNOWLEDGEMENT_PATIENCE (2 * VB_SECOND)

/* The latest rdma_destroy_id of a thread. */
struct vb_destroy_watchdog {
	struct vb_timer timer;
	long thread;
	uint64_t id;
	void *beginning[3]; /* of the ID, which freeing it would overwrite */
	struct vb_site site;
};

extern struct vb_checks {
	const void *caller;	       /* of the post that is running */
	const void *known_callers[64]; /* found to be the program's own code */
	uint32_t posts_unwound;
	struct vb_list queues;	      /* struct vb_tracked_queue */
	struct vb_intervals receives; /* pieces that do not overlap; some may be done with */
	/* Objects by address, which an acknowledgement may yet name although they are freed. */
	struct vb_hash abandoned;
	struct vb_destroy_watchdog watchdogs[16];
	uint64_t reported[1024]; /* the identities of the latest findings */
	size_t reported_count;
} vb_checks;

extern const struct vb_observer vb_check_observer;

/* Reports what was still in doubt, since the QP's traffic is at an end. */
void vb_check_qp_end(struct vb_qp *qp);

/* buffers.c: who owns the memory of a request, and until when. */
void vb_buffers_track_sends(struct vb_qp *qp, uint32_t first, uint32_t end);
void vb_buffers_track_receives(struct vb_qp *qp, struct vb_srq *srq, uint32_t first);
/* The program may now know that the requests before `end` are done. */
void vb_buffers_return_sends(struct vb_qp *qp, uint32_t end);
/* The peer has spoken, which a program may take as the answer to all that it has sent. */
void vb_buffers_peer_answers(struct vb_qp *qp);
void vb_buffers_check_mapped(struct vb_qp *qp);
void vb_buffers_check_region(const struct vb_region *region);
void vb_buffers_forget(struct vb_queue *queue);
/* NULL if it is not known. */
const struct vb_site *vb_request_site(const struct vb_queue *queue, uint32_t index);

/* stale.c */
struct vb_staleness vb_span_staleness(struct vb_span span);
/* Continues a sentence about the region with what took its pages, and adds the two places. */
void vb_finding_add_unmapping(struct vb_finding *finding, const struct vb_region *region,
			      struct vb_staleness staleness);
/* For an access that was granted. Names it if its region is stale. */
bool vb_access_is_lost(const struct vb_qp *qp, const struct vb_access *access);

/* objects.c */
void vb_check_full_send_queue(const struct vb_qp *qp, uint32_t end);
void vb_check_overrun(const struct vb_cq *cq);
/* A message that found no receive has now either been delivered, or lost for good. */
void vb_check_missing_receive(struct vb_qp *qp, bool delivered);
void vb_check_rnr(struct vb_qp *qp, bool delivered);
/* Waits a while for the program to acknowledge the object's events, and then reports and stops. */
void vb_check_acknowledgements(struct vb_object *object);
/* Whether the object was freed without them, so that a late one must not touch it. */
bool vb_object_was_abandoned(const struct vb_object *object);
void vb_check_note_origin(struct vb_object *object);
void vb_check_leaks(struct vb_context *context, const char *when);
/* For a process that exits. */
void vb_check_what_is_left(struct vb_device *device);

/* cm_ids.c */
void vb_check_cm_id_destroyed(uint64_t address, uint32_t events);

#endif
