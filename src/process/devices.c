#include "process/devices.h"

#include "adapter/adapter.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/settings.h"
#include "iwarp/iwarp.h"
#include "lab/capture_file.h"
#include "process/lab.h"

static int (*const creators[])(struct vb_device **device) = {
	[VB_DEVICE_ROCE] = vb_roce_device_create,
	[VB_DEVICE_IWARP] = vb_iwarp_device_create,
	[VB_DEVICE_IB] = vb_ib_device_create,
};

int vb_process_device(struct vb_device **device)
{
	static struct vb_device *existing;
	char complaint[256];
	int err;

	if (existing) {
		*device = existing;
		return 0;
	}
	if (!vb_settings_check_environment(complaint, sizeof(complaint))) {
		vb_warn("%s", complaint);
		return -EINVAL;
	}
	err = vb_lab_prepare();
	if (!err)
		err = creators[vb_setting_choice(VB_SET_DEVICE)](device);
	if (err) {
		vb_capture_file_close();
		vb_loop_stop();
		return err;
	}
	existing = *device;
	vb_lab_attach(existing);
	/* Creating it may have taken descriptors, and it is not open yet. */
	vb_device_hold(existing);
	vb_device_release(existing);
	return 0;
}
