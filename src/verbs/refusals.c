/* Names the object that keeps another from being destroyed. */
#include <errno.h>

#include "base/text.h"
#include "observe/observe.h"
#include "verbs/cq.h"
#include "verbs/memory.h"
#include "verbs/qp.h"
#include "verbs/srq.h"

#define OWNER(type) vb_container_of(user, struct type, object)
#define IS(owner) ((owner) && &(owner)->object == used)

static bool is_pd(struct ibv_pd *pd, const struct vb_object *used)
{
	return pd && &vb_pd_of(pd)->object == used;
}

static bool qp_uses(const struct vb_qp *qp, const struct vb_object *used)
{
	if (qp->xrcd)
		return IS(qp->xrcd);
	return is_pd(qp->ibv.pd, used) || IS(qp->send_cq) || IS(qp->recv_cq) || IS(qp->srq);
}

static bool uses(struct vb_object *user, const struct vb_object *used)
{
	if (user->type == &vb_ah_type)
		return is_pd(OWNER(vb_ah)->ibv.pd, used);
	if (user->type == &vb_window_type)
		return is_pd(OWNER(vb_window)->ibv.pd, used) || IS(OWNER(vb_window)->region);
	switch (user->type->resource) {
	case VB_RESOURCE_QP:
		return qp_uses(OWNER(vb_qp), used);
	case VB_RESOURCE_REGION:
		return is_pd(OWNER(vb_region)->ibv.pd, used) || IS(OWNER(vb_region)->dm);
	case VB_RESOURCE_SRQ:
		return is_pd(OWNER(vb_srq)->ibv.pd, used) || IS(OWNER(vb_srq)->cq) ||
		       IS(OWNER(vb_srq)->xrcd);
	case VB_RESOURCE_CQ:
		return IS(OWNER(vb_cq)->parent_domain) ||
		       (OWNER(vb_cq)->ibv.channel &&
			&vb_channel_of(OWNER(vb_cq)->ibv.channel)->object == used);
	case VB_RESOURCE_PD:
		return is_pd(OWNER(vb_pd)->parent.pd, used) ||
		       (OWNER(vb_pd)->parent.td &&
			&vb_td_of(OWNER(vb_pd)->parent.td)->object == used);
	default:
		return false;
	}
}

static void add_name(struct vb_text *text, struct vb_object *user)
{
	if (user->type->resource == VB_RESOURCE_QP)
		vb_text_add(text, "QP %#x", OWNER(vb_qp)->ibv.qp_num);
	else if (user->type->resource == VB_RESOURCE_REGION)
		vb_text_add(text, "region %#x", OWNER(vb_region)->ibv.lkey);
	else
		vb_text_add(text, "%s %u", user->type->name, user->handle);
}

int vb_object_is_busy(const struct vb_object *object)
{
	if (!vb_lab.explain)
		return -EBUSY;

	struct vb_text text = { 0 };
	uint32_t found = 0;

	add_name(&text, (struct vb_object *)object);
	vb_text_add(&text, " is still used by ");
	vb_list_for_each(user, &object->context->objects, struct vb_object, node)
		if (uses(user, object) && !found++)
			add_name(&text, user);
	if (found != 1)
		vb_text_add(&text, found ? " and %u more" : "a call of another thread", found - 1);
	return vb_refuse(-EBUSY, "%s", text.chars);
}

int vb_object_is_gone(const struct vb_object *object)
{
	return vb_refuse(-EINVAL, "another thread is destroying the %s", object->type->name);
}
