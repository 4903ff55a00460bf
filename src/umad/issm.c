/* /dev/infiniband/issmN: whoever holds it open is the port's subnet manager. */
#include "adapter/subnet_client.h"
#include "base/lock.h"
#include "device_file/device_file.h"

#include <fcntl.h>

#define ASK_AGAIN_AFTER (50 * VB_MILLISECOND)

/* As on Linux, a second opener waits its turn, or with O_NONBLOCK fails. */
static int issm_open(struct vb_file *file, int flags)
{
	struct vb_device *device = file->devices.at[0];
	struct vb_condition never = { 0 };
	int err;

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
	vb_ib_device_set_manager(file->devices.at[0], false);
}

const struct vb_file_ops vb_issm_file = {
	.size = sizeof(struct vb_file),
	.polls_writable = true,
	.open = issm_open,
	.release = issm_release,
};
