/* The ibv_wr_* calls, which build a chain of requests and post it whole or not at all. */
#ifndef VB_VERBS_BATCH_H
#define VB_VERBS_BATCH_H

#include "verbs/qp.h"

/*
 * Sets qp->batch, a single allocation, and all of qp->ex's calls but wr_complete. `data_size`
 * holds one request's elements or inline data. The calls run without the lock.
 */
int vb_batch_create(struct vb_qp *qp, size_t data_size);
/* Posts what was built. Hold the lock, and call wr_abort afterwards, which ends the batch. */
int vb_batch_post(struct vb_qp *qp);

#endif
