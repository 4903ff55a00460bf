/* The fail rule, and rdma_cm's calls on a device that was removed. */
#include "lab/faults/faults.h"

/* As with a kernel that has let go of the device, the program can still clean up. */
static bool works_after_removal(enum vb_call_id call)
{
	return call == VB_CALL_rdma_disconnect || call == VB_CALL_rdma_get_cm_event ||
	       call == VB_CALL_rdma_create_event_channel;
}

/* A call that concerns no device in particular works while any is left. */
static bool is_removed(const struct vb_device *device)
{
	if (device)
		return device->is_removed;
	vb_lab_for_each_device(other)
		if (!other->is_removed)
			return false;
	return vb_lab_process.has_devices;
}

int vb_faults_call(const struct vb_observed_call *call)
{
	struct vb_profile *profile = vb_lab_profile();
	const struct vb_rule *rule;

	vb_lab_process_number();
	if (call->id >= VB_CALL_rdma_create_event_channel && is_removed(call->device) &&
	    !works_after_removal(call->id))
		return -ENODEV;
	if (profile)
		profile->calls[call->id]++;
	if (!(vb_faults.actions & VB_BIT(VB_ACTION_FAIL)))
		return 0;

	struct vb_match match = { call->device };

	if (call->qp)
		vb_qp_identify(call->qp, &match);
	else if (call->endpoint)
		vb_endpoint_identify(call->endpoint, &match);
	rule = vb_fault_for(VB_BIT(VB_ACTION_FAIL), call->id, &match);
	if (!rule)
		return 0;
	return rule->outcome ? -(int)rule->outcome : -vb_call_errno(call->id);
}
