#include "verbs/await.h"

#include "base/lock.h"
#include "base/timer.h"
#include "verbs/transport.h"

static bool is_alive(const struct vb_device *device, uint32_t qpn, const struct vb_qp *qp)
{
	return vb_qp_find(device, qpn) == qp && !qp->object.destroyed;
}

int vb_qp_modify_and_wait(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	const struct vb_qp *target = qp->target ? qp->target : qp;
	const struct vb_device *device = qp->device;
	uint32_t qpn = target->ibv.qp_num;
	int waited = device->transport->qp_await_link && !vb_qp_inherited(target)
			     ? device->transport->qp_await_link(target, attr, mask)
			     : 0;

	if (waited < 0)
		return waited;
	if (waited && (vb_qp_find(device, qpn) != target || qp->object.destroyed))
		return -EINVAL;
	return vb_qp_modify(qp, attr, mask);
}

void vb_device_await_sends(struct vb_device *device, const struct vb_context *context)
{
	if (device->transport->await_sends)
		device->transport->await_sends(device, context);
}

int vb_qp_wait_and_destroy(struct vb_qp *qp)
{
	struct vb_device *device = qp->device;
	uint32_t qpn = qp->ibv.qp_num;

	vb_placement_claim(&qp->placement);
	if (qp->ibv.qp_type == IBV_QPT_UD && qp->sq.done != qp->sq.posted && !vb_qp_inherited(qp)) {
		vb_device_await_sends(device, qp->object.context);
		if (!is_alive(device, qpn, qp))
			return -EINVAL;
	}
	return vb_qp_destroy(qp);
}

struct awaited_fence {
	struct vb_fence fence;
	struct vb_condition condition;
	bool passed;
};

static void wake(struct vb_work *work)
{
	struct awaited_fence *awaited = vb_container_of(work, struct awaited_fence, fence.passed);

	awaited->passed = true;
	vb_wake_all(&awaited->condition);
}

int vb_qp_attach_and_wait(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct awaited_fence awaited = { .fence.passed.run = wake };
	struct vb_device *device = qp->device;
	uint32_t qpn = qp->ibv.qp_num;
	int err = vb_qp_attach(qp, gid, lid);

	if (err || !device->transport->fence_attachments ||
	    !device->transport->fence_attachments(qp->port_device, &awaited.fence))
		return err;
	while (!awaited.passed)
		vb_wait_uninterruptibly(&awaited.condition, VB_NEVER);
	if (!is_alive(device, qpn, qp))
		return -EINVAL;
	if (awaited.fence.status)
		vb_qp_detach(qp, gid, lid);
	return awaited.fence.status;
}
