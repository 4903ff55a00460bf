/* /dev/infiniband/issm0: whoever holds it open is the port's subnet manager. */
#include "adapter/subnet_client.h"
#include "base/lock.h"
#include "device_file/device_file.h"
#include "verbs/device.h"

#include <fcntl.h>

#define ASK_AGAIN_AFTER (50 * VB_MILLISECOND)

struct issm {
	struct vb_file file;
	struct vb_device *device;
};

/* As on Linux, a second opener waits its turn, or with O_NONBLOCK fails. */
static int issm_open(struct vb_file *file, struct vb_device *device, int flags)
{
	struct vb_condition never = { 0 };
	int err;

	if (device->port.attr.link_layer != IBV_LINK_LAYER_INFINIBAND)
		return -ENODEV;
	vb_container_of(file, struct issm, file)->device = device;
	while ((err = vb_ib_device_set_manager(device, true)) == -EBUSY) {
		if (flags & O_NONBLOCK)
			return -EAGAIN;
		if (vb_wait(&never, vb_now() + ASK_AGAIN_AFTER) == -EINTR)
			return -EINTR;
	}
	return err;
}

static void issm_release(struct vb_file *file)
{
	vb_ib_device_set_manager(vb_container_of(file, struct issm, file)->device, false);
}

const struct vb_file_ops vb_issm_file = {
	.size = sizeof(struct issm),
	.polls_writable = true,
	.open = issm_open,
	.release = issm_release,
};
