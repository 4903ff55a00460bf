/* The rules that strike when their time has come: each gets one chance at each subject. */
#include "base/fork.h"
#include "base/loop.h"
#include "base/timer.h"
#include "lab/faults.h"

static void strike_due(struct vb_timer *expired);

static struct vb_list subjects = VB_LIST_INIT(subjects);
static struct vb_timer timer = { .expired = strike_due };

static uint64_t due_time(const struct vb_subject *subject, uint32_t index)
{
	const struct vb_injector *fault = vb_fault_at(index);

	if (subject->offered & VB_BIT(index) ||
	    !(subject->type->actions & VB_BIT(fault->rule.action)))
		return VB_NEVER;
	return VB_MAX(subject->since, fault->since) + fault->rule.after;
}

static void schedule(const struct vb_subject *subject)
{
	for (uint32_t i = 0; vb_fault_at(i); i++) {
		uint64_t due = due_time(subject, i);

		if (due != VB_NEVER && (!vb_timer_armed(&timer) || due < timer.deadline) &&
		    !vb_loop_start())
			vb_timer_at(&timer, due);
	}
}

/* At most one rule strikes, since the subject may be gone then. */
static void offer(struct vb_subject *subject, uint64_t now)
{
	for (uint32_t i = 0; vb_fault_at(i); i++) {
		struct vb_party party = { 0 };

		if (due_time(subject, i) > now)
			continue;
		subject->offered |= VB_BIT(i);
		if (subject->type->identify)
			subject->type->identify(subject, &party);
		if (vb_fault_fires(vb_fault_at(i), &party, true)) {
			subject->type->strike(subject, &vb_fault_at(i)->rule);
			return;
		}
	}
}

/* One at a time, since striking one may remove others. */
static void strike_due(struct vb_timer *expired)
{
	struct vb_list pending = VB_LIST_INIT(pending);
	uint64_t now = vb_now();
	struct vb_list *node;

	vb_list_splice(&pending, &subjects);
	while ((node = vb_list_pop(&pending))) {
		vb_list_append(&subjects, node);
		offer(vb_container_of(node, struct vb_subject, node), now);
	}
	vb_list_for_each(subject, &subjects, struct vb_subject, node)
		schedule(subject);
}

static void forget_all(struct vb_fork_hook *hook)
{
	while (vb_list_pop(&subjects))
		continue;
}

void vb_subject_add(struct vb_subject *subject, const struct vb_subject_type *type)
{
	static struct vb_fork_hook fork_hook = { forget_all };

	if (vb_list_linked(&subject->node))
		return;
	*subject = (struct vb_subject){ type, .since = vb_lab.verbs ? vb_now() : 0 };
	vb_list_append(&subjects, &subject->node);
	vb_fork_hook_add(&fork_hook);
	schedule(subject);
}

void vb_subject_remove(struct vb_subject *subject)
{
	vb_list_remove(&subject->node);
}

void vb_subjects_review(uint32_t first)
{
	vb_list_for_each(subject, &subjects, struct vb_subject, node) {
		subject->offered &= VB_BIT(first) - 1;
		schedule(subject);
	}
}
