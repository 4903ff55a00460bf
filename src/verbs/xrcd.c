#include <fcntl.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/sys.h"
#include "observe/observe.h"
#include "verbs/srq.h"

#define REQUIRED_FIELDS (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)

static void reclaim_xrcd(struct vb_object *object)
{
	vb_xrcd_close(vb_container_of(object, struct vb_xrcd, object));
}

static const struct vb_object_type xrcd_type = { "XRC domain", reclaim_xrcd };

static int open_domain(struct vb_device *device, const struct ibv_xrcd_init_attr *init,
		       struct vb_xrc_domain **domain)
{
	struct stat file = { 0 };

	if (init->fd != -1 && vb_sys(SYS_fstat, init->fd, &file) != 0)
		return -EBADF;
	vb_list_for_each(known, &device->xrc_domains, struct vb_xrc_domain, node) {
		if (!file.st_ino || known->file_inode != file.st_ino ||
		    known->file_device != file.st_dev)
			continue;
		*domain = known;
		return init->oflags & O_EXCL ? vb_refuse(-EINVAL, "the file has an XRC domain "
								  "already, and oflags has O_EXCL")
					     : 0;
	}
	if (!(init->oflags & O_CREAT))
		return init->fd == -1
			       ? vb_refuse(-EINVAL, "an XRC domain with no file needs O_CREAT")
			       : -EAGAIN;
	*domain = vb_alloc(sizeof(**domain));
	if (!*domain)
		return -ENOMEM;
	(*domain)->file_device = file.st_dev;
	(*domain)->file_inode = file.st_ino;
	vb_list_append(&device->xrc_domains, &(*domain)->node);
	return 0;
}

int vb_xrcd_open(struct vb_context *context, const struct ibv_xrcd_init_attr *init,
		 struct vb_xrcd **xrcd)
{
	struct vb_xrcd *opened;
	int err;

	if (!(context->device->attr.device_cap_flags & IBV_DEVICE_XRC))
		return -EOPNOTSUPP;
	if (init->comp_mask != REQUIRED_FIELDS)
		return vb_refuse(-EINVAL, "the XRC domain's comp_mask must name fd and oflags");
	opened = vb_alloc(sizeof(*opened));
	err = opened ? open_domain(context->device, init, &opened->domain) : -ENOMEM;
	if (err) {
		vb_free(opened);
		return err;
	}
	opened->domain->opens++;
	opened->ibv.context = &context->verbs.context;
	vb_object_add(&opened->object, context, &xrcd_type);
	*xrcd = opened;
	return 0;
}

int vb_xrcd_close(struct vb_xrcd *xrcd)
{
	if (xrcd->object.users)
		return vb_object_is_busy(&xrcd->object);
	if (--xrcd->domain->opens == 0) {
		vb_list_remove(&xrcd->domain->node);
		vb_free(xrcd->domain);
	}
	vb_object_remove(&xrcd->object);
	vb_object_free(&xrcd->object, xrcd);
	return 0;
}
