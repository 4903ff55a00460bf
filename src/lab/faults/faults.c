#include "lab/faults/faults.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/alloc.h"
#include "base/random.h"
#include "base/settings.h"
#include "base/timer.h"

struct vb_faults vb_faults = {
	.timed.targets = VB_LIST_INIT(vb_faults.timed.targets),
	.held.by_time = VB_LIST_INIT(vb_faults.held.by_time),
	.held.until_next = VB_LIST_INIT(vb_faults.held.until_next),
};

bool vb_faults_disturb_qps(void)
{
	for (uint32_t i = 0; i < vb_faults.count; i++) {
		const struct vb_rule *rule = &vb_faults.rules[i]->rule;

		if (VB_BIT(rule->action) & VB_PACKET_ACTIONS &&
		    rule->events >= VB_BIT(VB_PACKET_SEND))
			return true;
	}
	return vb_faults.actions & VB_BIT(VB_ACTION_PORT_DOWN) ||
	       (vb_lab.lossy && !vb_list_empty(&vb_faults.held.by_time));
}

static bool has_variable(const char *assignment)
{
	char name[VB_RULE_LEN], *value = name;
	const char *actual;

	memcpy(name, assignment, sizeof(name));
	actual = secure_getenv(strsep(&value, "="));
	return actual && value && !strcmp(actual, value);
}

static bool is_on_host(const char *name)
{
	struct utsname host;

	return !uname(&host) && vb_word_is(host.nodename, name);
}

/* Before the devices are there, a subnet may yet add some. */
static bool may_have_device(const char *name)
{
	vb_lab_for_each_device(device)
		if (vb_word_is(device->ibv.name, name))
			return true;
	return !vb_lab_process.has_devices;
}

static bool is_meant_for_us(const struct vb_rule *rule)
{
	return !rule->is_keepers && (!*rule->host || is_on_host(rule->host)) &&
	       (!*rule->device || may_have_device(rule->device)) &&
	       (!*rule->variable || has_variable(rule->variable)) &&
	       (!*rule->program || !strcmp(rule->program, program_invocation_short_name));
}

/* A forked child is a process of its own, and counts from the start. */
void vb_faults_forked(void)
{
	for (uint32_t i = 0; i < vb_faults.count; i++)
		vb_faults.rules[i]->seen = vb_faults.rules[i]->fired = 0;
	vb_faults.own_count = 0;
	while (vb_list_pop(&vb_faults.timed.targets))
		continue;
	vb_held_packets_forget();
	vb_outages_forget();
}

static int add(const struct vb_rule *rule, uint64_t seed, _Atomic uint64_t *run_total)
{
	struct vb_active_rule *fault;

	if (!is_meant_for_us(rule))
		return 0;
	if (vb_faults.count == VB_MAX_RULES)
		return -ENOSPC;
	fault = vb_alloc(sizeof(*fault));
	if (!fault)
		return -ENOMEM;
	*fault = (struct vb_active_rule){ *rule, vb_now(), .random = seed, .run_total = run_total };
	vb_faults.rules[vb_faults.count++] = fault;
	vb_faults.actions |= VB_BIT(rule->action);
	vb_lab_refresh();
	if (vb_faults.count == 1)
		vb_faults_follow_qps();
	vb_fault_targets_review(vb_faults.count - 1);
	return 1;
}

int vb_faults_add(const struct vb_rule *rule, uint64_t seed)
{
	return add(rule, seed, NULL);
}

uint32_t vb_faults_clear(void)
{
	uint32_t count = vb_faults.count;

	while (vb_faults.count)
		vb_free(vb_faults.rules[--vb_faults.count]);
	vb_faults.own_count = 0;
	vb_faults.actions = 0;
	vb_faults_leave_qps();
	vb_outages_end();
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
	vb_faults.own_count = vb_faults.count;
	return err;
}

int vb_faults_start(struct vb_text *complaint)
{
	struct vb_run *run = vb_lab_process.run;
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
	for (uint32_t i = 0; i < vb_faults.own_count; i++) {
		struct vb_text line = { 0 };

		vb_fault_describe_count(&line, &vb_faults.rules[i]->rule,
					vb_faults.rules[i]->fired);
		vb_lab_say("%s", line.chars);
	}
}

static bool concerns(const struct vb_rule *rule, const struct vb_match *match)
{
	return (!*rule->device ||
		(match->device && vb_word_is(match->device->ibv.name, rule->device))) &&
	       (!rule->port || rule->port == match->port) &&
	       (!rule->qpn || rule->qpn == match->qpn) &&
	       (!rule->nth_qp || rule->nth_qp == match->nth_qp) &&
	       (!rule->peer_lid || rule->peer_lid == match->peer_lid) &&
	       (!rule->has_peer_gid || !memcmp(rule->peer_gid, match->peer_gid, VB_GID_LEN)) &&
	       (!rule->process || rule->process == vb_lab_process_number());
}

static bool is_chosen(struct vb_active_rule *fault)
{
	const struct vb_rule *rule = &fault->rule;
	uint64_t seen = ++fault->seen;
	double draw = (double)(vb_random_step(&fault->random) >> 11) * 0x1p-53;

	return seen >= rule->nth && (!rule->every || (seen - rule->nth) % rule->every == 0) &&
	       (rule->rate <= 0 || draw < rule->rate) &&
	       (!rule->count || fault->fired < rule->count);
}

bool vb_fault_fires(struct vb_active_rule *fault, const struct vb_match *match, bool may_fire)
{
	if (!concerns(&fault->rule, match) || !is_chosen(fault) || !may_fire)
		return false;
	if (!fault->fired++)
		vb_lab_explain("injecting a fault: %s", fault->rule.text);
	if (fault->run_total)
		atomic_fetch_add(fault->run_total, 1);
	return true;
}

static bool is_in_force(const struct vb_active_rule *fault)
{
	const struct vb_rule *rule = &fault->rule;
	uint64_t lasting = rule->action == VB_ACTION_HOLD ? 0 : rule->lasting;
	uint64_t age = rule->after || lasting ? vb_now() - fault->since : 0;

	return age >= rule->after && (!lasting || age - rule->after < lasting);
}

const struct vb_rule *vb_fault_for(uint64_t actions, unsigned int event,
				   const struct vb_match *match)
{
	const struct vb_rule *obeyed = NULL;

	for (uint32_t i = 0; i < vb_faults.count; i++) {
		struct vb_active_rule *fault = vb_faults.rules[i];

		if (VB_BIT(fault->rule.action) & actions && fault->rule.events & VB_BIT(event) &&
		    is_in_force(fault) && vb_fault_fires(fault, match, !obeyed))
			obeyed = &fault->rule;
	}
	return obeyed;
}

const struct vb_observer vb_fault_observer = {
	.call = vb_faults_call,
	.sends_posted = vb_faults_sends_posted,
	.receives_posted = vb_faults_receives_posted,
	.completing = vb_faults_completing,
	.packet_leaves = vb_faults_packet_leaves,
	.packet_arrives = vb_faults_packet_arrives,
	.message_leaves = vb_faults_message_leaves,
	.qp_changed = vb_faults_qp_changed,
	.qp_discarded = vb_faults_qp_discarded,
	.endpoint_changed = vb_faults_endpoint_changed,
};
