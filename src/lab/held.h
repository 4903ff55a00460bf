/* Completions that reach their CQ late, for a rule or for chaos. A work queue's stay in order. */
#ifndef VB_LAB_HELD_H
#define VB_LAB_HELD_H

#include "verbs/cq.h"

struct vb_holding {
	uint64_t lasting;
	bool is_ruled; /* nothing cuts it short but clearing the rules */
	void (*released)(struct vb_qp *qp, const struct ibv_sge *buffer); /* or NULL */
	struct ibv_sge buffer;
};

/* Answers the `completing` point. One that is to last no time waits only behind earlier ones. */
struct vb_completion *vb_completion_hold(struct vb_qp *qp, bool receive, bool solicited,
					 struct vb_holding holding);
void vb_held_completions_release(struct vb_qp *qp, bool ruled_too);
/* Those of every QP that are for this CQ, but for the rules'. Returns one such QP, or NULL. */
struct vb_qp *vb_held_completions_release_to(const struct vb_cq *cq);
void vb_held_completions_drop(struct vb_qp *qp);

#endif
