/* A QP's multicast attachments. */
#include <string.h>

#include "base/alloc.h"
#include "observe/observe.h"
#include "verbs/limit.h"
#include "verbs/queue.h"
#include "verbs/transport.h"

#define FIRST_MULTICAST_LID 0xc000
#define PERMISSIVE_LID 0xffff

struct group {
	union ibv_gid gid;
	uint16_t lid;
	struct vb_list node;
};

static struct group *find(const struct vb_qp *qp, const union ibv_gid *gid)
{
	vb_list_for_each(group, &qp->groups, struct group, node)
		if (memcmp(group->gid.raw, gid->raw, VB_GID_LEN) == 0)
			return group;
	return NULL;
}

static bool is_group(const struct vb_port *port, const union ibv_gid *gid, uint16_t lid)
{
	union vb_address address;

	vb_address_from_gid(&address, gid->raw);
	if (port->attr.link_layer == IBV_LINK_LAYER_ETHERNET)
		return vb_address_is_multicast(&address);
	return gid->raw[0] == 0xff && lid >= FIRST_MULTICAST_LID && lid != PERMISSIVE_LID;
}

int vb_qp_attach(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct vb_device *device = qp->device;
	struct group *group;
	int err;

	if (!device->transport->attach)
		return -EOPNOTSUPP;
	if (qp->ibv.qp_type != IBV_QPT_UD || vb_qp_inherited(qp) ||
	    !is_group(&device->port, gid, lid))
		return vb_refuse(
			-EINVAL,
			"attaching takes a UD QP of this process, and a multicast GID and LID");
	if (find(qp, gid))
		return 0;
	if (VB_LIMIT_COUNT(device, max_total_mcast_qp_attach, device->in_use.attachments))
		return -ENOMEM;
	vb_qp_go_home(qp);
	group = vb_alloc(sizeof(*group));
	err = group ? device->transport->attach(qp, gid, lid) : -ENOMEM;
	if (err) {
		vb_free(group);
		return err;
	}
	group->gid = *gid;
	group->lid = lid;
	vb_list_append(&qp->groups, &group->node);
	device->in_use.attachments++;
	return 0;
}

static void leave(struct vb_qp *qp, struct group *group)
{
	if (!vb_qp_inherited(qp))
		qp->device->transport->detach(qp, &group->gid, group->lid);
	qp->device->in_use.attachments--;
	vb_list_remove(&group->node);
	vb_free(group);
}

int vb_qp_detach(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct group *group = find(qp, gid);

	if (!group ||
	    (qp->device->port.attr.link_layer != IBV_LINK_LAYER_ETHERNET && group->lid != lid))
		return vb_refuse(-EINVAL, "QP %#x is not attached to that GID and LID",
				 qp->ibv.qp_num);
	leave(qp, group);
	return 0;
}

void vb_qp_detach_all(struct vb_qp *qp)
{
	vb_list_for_each_safe(group, &qp->groups, struct group, node)
		leave(qp, group);
}
