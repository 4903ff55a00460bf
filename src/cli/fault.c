/* verbatim fault: changes the rules of programs that are running. */
#include <inttypes.h>
#include <string.h>

#include "base/random.h"
#include "base/settings.h"
#include "cli/hosts/hosts.h"
#include "cli/processes.h"

#define USAGE "verbatim fault add RULE, verbatim fault list, or verbatim fault clear"

static void print_rules(const struct vb_process *process)
{
	for (uint32_t i = 0; i < process->status->rule_count; i++)
		printf("%s[%d]: fired %" PRIu64 " time%s: %s\n", process->status->program,
		       process->pid, process->rules[i].fired, vb_plural(process->rules[i].fired),
		       process->rules[i].text);
}

/* Returns the exit status that this process's answer calls for. */
static int report(const struct vb_process *process, const struct vb_control_request *request)
{
	const struct vb_process_status *status = process->status;

	if (!status)
		return vb_complain(VB_EXIT_FAILURE, "process %d does not answer: is it stopped?",
				   process->pid);
	if (*status->refusal)
		return vb_complain(VB_EXIT_USAGE, "%s[%d] refuses '%s': %s", status->program,
				   process->pid, request->rule, status->refusal);
	if (request->type == VB_CONTROL_LIST)
		print_rules(process);
	else if (status->rules_changed && request->type == VB_CONTROL_ADD)
		printf("%s[%d]: added: %s\n", status->program, process->pid, request->rule);
	else if (status->rules_changed)
		printf("%s[%d]: cleared %" PRIu64 " rule%s\n", status->program, process->pid,
		       status->rules_changed, vb_plural(status->rules_changed));
	return 0;
}

static int send_to_all(struct vb_control_request *request)
{
	struct vb_processes processes;
	int worst = vb_processes_ask(&processes, request);
	bool changed = false, found_any = processes.count;
	struct vb_text text = { 0 };

	for (size_t i = 0; i < processes.count; i++) {
		int status = report(&processes.at[i], request);

		worst = VB_MAX(worst, status);
		changed = changed ||
			  (processes.at[i].status && processes.at[i].status->rules_changed);
	}
	vb_processes_free(&processes);
	if (worst || changed || request->type != VB_CONTROL_ADD)
		return worst;
	if (found_any)
		return vb_complain(VB_EXIT_FAILURE,
				   "the rule selects none of the running programs");
	vb_describe_nobody(&text);
	return vb_complain(VB_EXIT_FAILURE, "%s", text.chars);
}

static int add_one(struct vb_rule *rule, uint64_t seed)
{
	struct vb_control_request request = { .type = VB_CONTROL_ADD, .seed = seed };
	const struct vb_cluster *cluster = vb_cluster();

	memcpy(request.rule, rule->text, sizeof(request.rule));
	if (cluster && !vb_failures_claim(cluster, rule))
		return VB_EXIT_USAGE;
	if (!rule->is_keepers ||
	    (rule->action == VB_ACTION_PORT_DOWN && vb_own_option("pid", NULL)))
		return send_to_all(&request);
	return cluster ? vb_keeper_ask(&request)
		       : vb_complain(VB_EXIT_USAGE, "'%s' " VB_NEEDS_HOSTS, rule->text);
}

/* The rule may come as one word or as several. Each process judges it again, for its device. */
static int add(char **words)
{
	static struct vb_rules rules;
	struct vb_text text = { 0 }, complaint = { 0 };
	uint64_t seed = vb_random32();
	bool seeded = vb_setting_amount(VB_SET_SEED, &seed);
	int status = 0;

	for (; *words; words++)
		vb_text_add(&text, "%s ", *words);
	if (!vb_rules_parse(&rules, text.chars, text.length, NULL, false, &complaint))
		return vb_complain(VB_EXIT_USAGE, "%s", complaint.chars);
	if (!rules.count)
		return vb_complain(VB_EXIT_USAGE,
				   "fault add needs a rule, such as 'drop packet=data rate=2%%'");
	for (uint32_t i = 0; !status && i < rules.count; i++) {
		if (!seeded && rules.at[i].rate > 0)
			vb_announce_seed(seed);
		seeded = seeded || rules.at[i].rate > 0;
		status = add_one(&rules.at[i], seed + i);
	}
	return status;
}

int vb_command_fault(int count, char **words)
{
	bool list = count && !strcmp(words[0], "list");
	struct vb_control_request request = { .type = list ? VB_CONTROL_LIST : VB_CONTROL_CLEAR };
	int status = 0;

	if (!count)
		return vb_complain(VB_EXIT_USAGE, "fault needs a verb: " USAGE);
	if (!strcmp(words[0], "add"))
		return add(words + 1);
	if (count > 1 || (!list && strcmp(words[0], "clear") != 0))
		return vb_complain(VB_EXIT_USAGE, "fault does not take '%s': use " USAGE,
				   words[list || !strcmp(words[0], "clear")]);
	if (vb_cluster() && !vb_own_option("pid", NULL))
		status = vb_keeper_ask(&request);
	return status ? status : send_to_all(&request);
}
