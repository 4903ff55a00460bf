#include "lab/faults.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/fork.h"
#include "base/random.h"
#include "base/settings.h"
#include "base/timer.h"

static struct vb_injector *faults[VB_MAX_RULES];
static uint32_t fault_count;
static uint32_t own_count; /* of the first rules, which came from this process's own settings */

struct vb_injector *vb_fault_at(uint32_t index)
{
	return index < fault_count ? faults[index] : NULL;
}

uint64_t vb_faults_actions(void)
{
	uint64_t actions = 0;

	for (uint32_t i = 0; i < fault_count; i++)
		actions |= VB_BIT(faults[i]->rule.action);
	return actions;
}

static bool has_variable(const char *assignment)
{
	char name[VB_RULE_LEN], *value = name;
	const char *actual;

	memcpy(name, assignment, sizeof(name));
	actual = secure_getenv(strsep(&value, "="));
	return actual && value && !strcmp(actual, value);
}

static bool is_meant_for_us(const struct vb_rule *rule)
{
	return (!*rule->variable || has_variable(rule->variable)) &&
	       (!*rule->program || !strcmp(rule->program, program_invocation_short_name));
}

/* A forked child is a process of its own, and counts from the start. */
static void count_anew(struct vb_fork_hook *hook)
{
	for (uint32_t i = 0; i < fault_count; i++)
		faults[i]->seen = faults[i]->fired = 0;
	own_count = 0;
}

static int add(const struct vb_rule *rule, uint64_t seed, _Atomic uint64_t *run_total)
{
	static struct vb_fork_hook fork_hook = { count_anew };
	struct vb_injector *fault;

	if (!is_meant_for_us(rule))
		return 0;
	if (fault_count == VB_MAX_RULES)
		return -ENOSPC;
	fault = vb_alloc(sizeof(*fault));
	if (!fault)
		return -ENOMEM;
	*fault = (struct vb_injector){ *rule, vb_now(), .random = seed, .run_total = run_total };
	faults[fault_count++] = fault;
	vb_fork_hook_add(&fork_hook);
	vb_subjects_review(fault_count - 1);
	vb_lab_refresh();
	return 1;
}

int vb_faults_add(const struct vb_rule *rule, uint64_t seed)
{
	return add(rule, seed, NULL);
}

uint32_t vb_faults_clear(void)
{
	uint32_t count = fault_count;

	while (fault_count)
		vb_free(faults[--fault_count]);
	own_count = 0;
	vb_lab_refresh();
	return count;
}

/* Each rule has a sequence of its own, so that one rule's events do not shift another's choices. */
static int add_all(const struct vb_rules *rules, uint64_t seed, _Atomic uint64_t *totals,
		   struct vb_text *complaint)
{
	int err = 0;

	for (uint32_t i = 0; err >= 0 && i < VB_MIN(rules->count, VB_MAX_RULES); i++)
		err = add(&rules->at[i], vb_random_step(&seed), totals ? &totals[i] : NULL);
	if (err < 0)
		vb_text_add(complaint, "cannot keep the fault rules: %s", strerror(-err));
	return VB_MIN(err, 0);
}

static uint64_t own_seed(void)
{
	uint64_t seed;

	if (vb_setting_amount(VB_SET_SEED, &seed))
		return seed;
	seed = vb_random32();
	vb_lab_say("seed %" PRIu64 " (VERBATIM_SEED repeats it)", seed);
	return seed;
}

static int add_own(struct vb_text *complaint)
{
	struct vb_rules *rules = vb_alloc(sizeof(*rules));
	int err = -EINVAL;

	if (!rules) {
		vb_text_add(complaint, "no memory for the fault rules");
		return -ENOMEM;
	}
	if (vb_rules_from_settings(rules, vb_setting_has_only(VB_DEVICE_IWARP), complaint))
		err = add_all(rules, own_seed(), NULL, complaint);
	vb_free(rules);
	own_count = fault_count;
	return err;
}

int vb_faults_start(struct vb_text *complaint)
{
	struct vb_run *run = vb_lab.run;
	bool has_own = *vb_setting_text(VB_SET_FAULT) || *vb_setting_text(VB_SET_FAULTS);
	int err = has_own ? add_own(complaint) : 0;

	return err || !run ? err : add_all(&run->rules, run->seed, run->fired, complaint);
}

void vb_fault_describe_count(struct vb_text *text, const struct vb_rule *rule, uint64_t fired)
{
	if (fired)
		vb_text_add(text, "fired %" PRIu64 " time%s: %s", fired, vb_plural(fired),
			    rule->text);
	else
		vb_text_add(text, "never fired: %s", rule->text);
}

void vb_faults_report(void)
{
	for (uint32_t i = 0; i < own_count; i++) {
		struct vb_text line = { 0 };

		vb_fault_describe_count(&line, &faults[i]->rule, faults[i]->fired);
		vb_lab_say("%s", line.chars);
	}
}

static bool concerns(const struct vb_rule *rule, const struct vb_party *party)
{
	return (!*rule->device || (party->device && !strcmp(rule->device, party->device->name))) &&
	       (!rule->qpn || rule->qpn == party->qpn) &&
	       (!rule->nth_qp || rule->nth_qp == party->nth_qp) &&
	       (!rule->peer_lid || rule->peer_lid == party->peer_lid) &&
	       (!rule->has_peer_gid || !memcmp(rule->peer_gid, party->peer_gid, VB_GID_LEN)) &&
	       (!rule->process || rule->process == vb_lab_process());
}

static bool is_chosen(struct vb_injector *fault)
{
	const struct vb_rule *rule = &fault->rule;
	uint64_t seen = ++fault->seen;
	double draw = (double)(vb_random_step(&fault->random) >> 11) * 0x1p-53;

	return seen >= rule->nth && (!rule->every || (seen - rule->nth) % rule->every == 0) &&
	       (rule->rate <= 0 || draw < rule->rate) &&
	       (!rule->count || fault->fired < rule->count);
}

bool vb_fault_fires(struct vb_injector *fault, const struct vb_party *party, bool may_fire)
{
	if (!concerns(&fault->rule, party) || !is_chosen(fault) || !may_fire)
		return false;
	if (!fault->fired++)
		vb_lab_explain("injecting a fault: %s", fault->rule.text);
	if (fault->run_total)
		atomic_fetch_add(fault->run_total, 1);
	return true;
}

static bool is_in_force(const struct vb_injector *fault)
{
	const struct vb_rule *rule = &fault->rule;
	uint64_t lasting = rule->action == VB_ACTION_HOLD ? 0 : rule->lasting;
	uint64_t age = rule->after || lasting ? vb_now() - fault->since : 0;

	return age >= rule->after && (!lasting || age - rule->after < lasting);
}

const struct vb_rule *vb_fault_for(uint64_t actions, unsigned int target,
				   const struct vb_party *party)
{
	const struct vb_rule *obeyed = NULL;

	for (uint32_t i = 0; i < fault_count; i++) {
		struct vb_injector *fault = faults[i];

		if (VB_BIT(fault->rule.action) & actions && fault->rule.targets & VB_BIT(target) &&
		    is_in_force(fault) && vb_fault_fires(fault, party, !obeyed))
			obeyed = &fault->rule;
	}
	return obeyed;
}

/* As with a kernel that has let go of the device, the program can still clean up and poll. */
static bool works_after_removal(enum vb_call_id call)
{
	return vb_call_is_teardown(call) || call == VB_CALL_ibv_get_device_list ||
	       call == VB_CALL_ibv_poll_cq || call == VB_CALL_ibv_get_cq_event ||
	       call == VB_CALL_ibv_req_notify_cq || call == VB_CALL_ibv_post_send ||
	       call == VB_CALL_ibv_post_recv || call == VB_CALL_rdma_get_cm_event ||
	       call == VB_CALL_rdma_create_event_channel;
}

/* A call that concerns no device in particular works while any is left. */
static bool is_removed(const struct vb_device_lab *device)
{
	if (device)
		return device->removed;
	vb_list_for_each(other, &vb_lab.devices, struct vb_device_lab, node)
		if (!other->removed)
			return false;
	return !vb_list_empty(&vb_lab.devices);
}

int vb_fault_for_call(enum vb_call_id call, const struct vb_party *party)
{
	struct vb_census *census = vb_lab_census();
	const struct vb_rule *rule;

	vb_lab_process();
	if (is_removed(party ? party->device : NULL) && !works_after_removal(call))
		return call >= VB_CALL_rdma_create_event_channel ? -ENODEV : -EIO;
	if (census)
		census->calls[call]++;
	rule = vb_fault_for(VB_BIT(VB_ACTION_FAIL), call, party ? party : &(struct vb_party){ 0 });
	if (!rule)
		return 0;
	return rule->outcome ? -(int)rule->outcome : -vb_call_errno(call);
}

int vb_fault_for_device_call(enum vb_call_id call, struct vb_device_lab *device)
{
	return vb_fault_for_call(call, &(struct vb_party){ device });
}
