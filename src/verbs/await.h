/*
 * For entry points: calls that return only once the fabric has done its part. They release the lock
 * meanwhile, and fail with -EINVAL if another thread has destroyed the QP by then.
 */
#ifndef VB_VERBS_AWAIT_H
#define VB_VERBS_AWAIT_H

#include "verbs/qp.h"

int vb_qp_modify_and_wait(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask);
int vb_qp_attach_and_wait(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid);
/* This waits first, for sends that the QP has been unable to start. */
int vb_qp_wait_and_destroy(struct vb_qp *qp);
/* Before a context's QPs end all at once; or with NULL, the device's. */
void vb_device_await_sends(struct vb_device *device, const struct vb_context *context);

#endif
