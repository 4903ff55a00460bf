/* From the lab's settings to a run that processes share. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "base/settings.h"
#include "cli/findings.h"
#include "cli/results.h"
#include "cli/run_lab.h"
#include "lab/capture/capture.h"
#include "lab/faults/faults.h"

void vb_announce_seed(uint64_t seed)
{
	vb_complain(0, "seed %" PRIu64 " (--seed %" PRIu64 " makes the same choices again)", seed,
		    seed);
}

static bool choose_seed(struct vb_plan *plan)
{
	char text[24];

	if (vb_setting_amount(VB_SET_SEED, &plan->seed) || (!plan->rules.count && !plan->chaos))
		return true;
	plan->seed = vb_random32();
	snprintf(text, sizeof(text), "%" PRIu64, plan->seed);
	vb_announce_seed(plan->seed);
	return !setenv(vb_settings[VB_SET_SEED].variable, text, true);
}

static bool needs_no_keeper(const struct vb_rules *rules, struct vb_text *complaint)
{
	for (uint32_t i = 0; i < rules->count && !complaint->length; i++)
		if (rules->at[i].is_keepers)
			vb_text_add(complaint, "'%s' " VB_NEEDS_HOSTS, rules->at[i].text);
	return !complaint->length;
}

struct vb_plan *vb_plan_read(bool for_hosts)
{
	static struct vb_plan plan;
	struct vb_text complaint = { 0 };

	plan.check = vb_setting_on(VB_SET_CHECK);
	plan.is_strict = vb_setting_choice(VB_SET_CHECK) >= 0;
	plan.chaos = vb_setting_on(VB_SET_CHAOS);
	plan.reports = *vb_setting_text(VB_SET_REPORT);
	if ((*vb_setting_text(VB_SET_SUPPRESS) &&
	     !vb_suppressions_read(&plan, vb_setting_text(VB_SET_SUPPRESS))) ||
	    (plan.reports && !vb_results_open(vb_setting_text(VB_SET_REPORT))))
		return NULL;
	snprintf(plan.capture, sizeof(plan.capture), "%s", vb_setting_text(VB_SET_PCAP));
	if (vb_rules_from_settings(&plan.rules, vb_setting_has_only(VB_DEVICE_IWARP), &complaint) &&
	    (for_hosts || needs_no_keeper(&plan.rules, &complaint)) &&
	    vb_limits_apply(NULL, &complaint) &&
	    (!*plan.capture || vb_capture_create(plan.capture, &complaint)) && choose_seed(&plan))
		return &plan;
	vb_complain(0, "%s", complaint.length ? complaint.chars : strerror(errno));
	return NULL;
}

bool vb_plan_needs_launcher(const struct vb_plan *plan)
{
	return plan->rules.count || plan->check || plan->chaos || plan->reports || *plan->capture;
}

/* With the variables gone, a `verbatim run` inside the run joins it instead of starting over. */
struct vb_run *vb_plan_share(const struct vb_plan *plan, int *fd)
{
	static const enum vb_setting_id shared[] = { VB_SET_FAULT, VB_SET_FAULTS,   VB_SET_CHECK,
						     VB_SET_CHAOS, VB_SET_SUPPRESS, VB_SET_REPORT,
						     VB_SET_PCAP };
	struct vb_run *run = vb_run_create(fd);

	if (!run) {
		vb_complain(0, "cannot create the run's shared memory: %s", strerror(errno));
		return NULL;
	}
	run->rules = plan->rules;
	run->seed = plan->seed;
	run->check = plan->check;
	run->chaos = plan->chaos;
	run->capture_link_type = vb_capture_link_type();
	memcpy(run->capture, plan->capture, sizeof(run->capture));
	for (size_t i = 0; i < VB_COUNT(shared); i++)
		unsetenv(vb_settings[shared[i]].variable);
	return run;
}
