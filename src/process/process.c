#include "process/process.h"

#include <stdio.h>

#include "adapter/adapter.h"
#include "base/descriptor.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/settings.h"
#include "iwarp/iwarp.h"
#include "lab/control/ledger.h"
#include "lab/faults/faults.h"
#include "lab/lab.h"
#include "verbs/await.h"
#include "verbs/likeness.h"

struct vb_process vb_process;

static int (*const creators[])(const struct vb_device_config *config, struct vb_device **device) = {
	[VB_DEVICE_ROCE] = vb_roce_device_create,
	[VB_DEVICE_IWARP] = vb_iwarp_device_create,
	[VB_DEVICE_IB] = vb_ib_device_create,
};

static int read_settings(struct vb_process *process)
{
	char complaint[256];

	if (!vb_settings_check_environment(complaint, sizeof(complaint))) {
		vb_warn("%s", complaint);
		return -EINVAL;
	}
	vb_setting_devices(&process->configs);
	return vb_lab_start();
}

static void number_head(struct vb_device *device, unsigned number)
{
	struct ibv_device *ibv = &device->ibv;

	device->listing->index = number;
	snprintf(ibv->dev_name, sizeof(ibv->dev_name), "uverbs%u", number);
	snprintf(ibv->dev_path, sizeof(ibv->dev_path), "/sys/class/infiniband_verbs/uverbs%u",
		 number);
}

static void add_rest_of_host(struct vb_process *process, struct vb_device *device)
{
	unsigned ports, adapters;

	vb_ib_device_host(device, &ports, &adapters);
	if (!vb_device_configs_grow(&process->configs, process->device_count, ports, adapters))
		vb_warn("--node %s: only the first %d of its ports are there",
			vb_setting_text(VB_SET_NODE), VB_MAX_DEVICES);
}

static int create_next(struct vb_process *process)
{
	const struct vb_device_config *config = &process->configs.at[process->device_count];
	struct vb_device *device;
	int err = creators[config->kind](config, &device);

	if (err)
		return err;
	if (config->port > 1)
		vb_device_add_port(process->devices[process->device_count - 1]->head, device);
	else
		number_head(device, process->head_count++);
	if (config->kind == VB_DEVICE_IB)
		add_rest_of_host(process, device);
	process->devices[process->device_count++] = device;
	vb_device_imitate(device);
	vb_lab_attach(device);
	/* Creating it may have taken descriptors, and it is not open yet. */
	vb_device_hold(device);
	vb_device_release(device);
	return 0;
}

/* After a failure, such as a shortage, the next call goes on from the device that failed. */
static int create_missing(struct vb_process *process)
{
	int err = process->device_count ? 0 : read_settings(process);

	while (!err && process->device_count < process->configs.count)
		err = create_next(process);
	if (err) {
		vb_lab_rest();
		vb_loop_stop();
	}
	return err;
}

int vb_process_devices(struct vb_devices *devices)
{
	int err;

	vb_turn_take(&vb_process.creation);
	err = create_missing(&vb_process);
	vb_absences_review();
	vb_turn_end(&vb_process.creation);
	*devices = (struct vb_devices){ vb_process.devices, err ? 0 : vb_process.device_count };
	return err;
}

__attribute__((destructor)) void vb_process_finish(void)
{
	if (vb_fds_are_current() && vb_lock_for_exit()) {
		for (unsigned i = 0; i < vb_process.device_count; i++)
			if (vb_device_is_head(vb_process.devices[i]))
				vb_device_await_sends(vb_process.devices[i], NULL);
		vb_ledger_deposit();
		vb_unlock();
	}
	vb_work_finish();
}
