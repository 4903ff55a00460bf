/* The rules that act when their time has come: each gets one chance at each target. */
#include "base/loop.h"
#include "base/timer.h"
#include "lab/faults/faults.h"

static void inject_due(struct vb_timer *expired);

static uint64_t due_time(const struct vb_fault_target *target, uint32_t index)
{
	const struct vb_active_rule *fault = vb_faults.rules[index];

	if (target->offered & VB_BIT(index) ||
	    !(target->type->actions & VB_BIT(fault->rule.action)))
		return VB_NEVER;
	return VB_MAX(target->since, fault->since) + fault->rule.after;
}

static void schedule(const struct vb_fault_target *target)
{
	struct vb_timer *timer = &vb_faults.timed.timer;

	timer->expired = inject_due;
	for (uint32_t i = 0; i < vb_faults.count; i++) {
		uint64_t due = due_time(target, i);

		if (due != VB_NEVER && (!vb_timer_armed(timer) || due < timer->deadline) &&
		    !vb_loop_start())
			vb_timer_at(timer, due);
	}
}

/* At most one rule fires, since the target may be gone then. */
static void offer(struct vb_fault_target *target, uint64_t now)
{
	for (uint32_t i = 0; i < vb_faults.count; i++) {
		struct vb_match match = { 0 };

		if (due_time(target, i) > now)
			continue;
		target->offered |= VB_BIT(i);
		target->type->identify(target, &match);
		if (vb_fault_fires(vb_faults.rules[i], &match, true)) {
			target->type->inject(target, &vb_faults.rules[i]->rule);
			return;
		}
	}
}

/* One at a time, since a fault in one may remove others. */
static void inject_due(struct vb_timer *expired)
{
	struct vb_list pending = VB_LIST_INIT(pending);
	uint64_t now = vb_now();
	struct vb_list *node;

	vb_list_splice(&pending, &vb_faults.timed.targets);
	while ((node = vb_list_pop(&pending))) {
		vb_list_append(&vb_faults.timed.targets, node);
		offer(vb_container_of(node, struct vb_fault_target, node), now);
	}
	vb_list_for_each(target, &vb_faults.timed.targets, struct vb_fault_target, node)
		schedule(target);
}

void vb_fault_target_add(struct vb_fault_target *target, const struct vb_fault_target_type *type)
{
	if (vb_list_linked(&target->node))
		return;
	*target = (struct vb_fault_target){ type, .since = vb_lab.verbs ? vb_now() : 0 };
	vb_list_append(&vb_faults.timed.targets, &target->node);
	schedule(target);
}

void vb_fault_target_remove(struct vb_fault_target *target)
{
	vb_list_remove(&target->node);
}

void vb_fault_targets_review(uint32_t first)
{
	vb_list_for_each(target, &vb_faults.timed.targets, struct vb_fault_target, node) {
		target->offered &= VB_BIT(first) - 1;
		schedule(target);
	}
}
