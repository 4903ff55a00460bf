/* verbatim explore: runs a test with each of its calls failing, and each message lost, in turn. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/quantity.h"
#include "base/settings.h"
#include "base/timer.h"
#include "cli/trial.h"

#define DEFAULT_EACH "3"
#define SLOWDOWN 3
#define CALL_PATIENCE (10 * VB_SECOND)
#define MESSAGE_PATIENCE (30 * VB_SECOND) /* it is sent again only after a long timeout */

struct exploration {
	char **words;
	struct vb_plan *plan;
	char *options; /* the user's, as a shell would take them */
	uint64_t each, timeout;
	bool stream, counting;
	struct vb_trial first, trial;
	uint64_t total, done;
	unsigned int crashes, hangs, misuses, unreached;
};

static char *describe_options(void)
{
	char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	for (size_t i = 0; out && i < VB_SETTING_COUNT; i++) {
		const char *value = getenv(vb_settings[i].variable);

		if (!value || !*value)
			continue;
		if (vb_settings[i].kind == VB_SETTING_SWITCH) {
			fprintf(out, " --%s%s", vb_setting_on(i) ? "" : "no-", vb_settings[i].flag);
		} else {
			fprintf(out, " --%s", vb_settings[i].flag);
			vb_put_shell_word(out, value);
		}
	}
	if (out)
		fclose(out);
	return text;
}

static void print_command(const struct exploration *exploration, const char *rule)
{
	printf("    verbatim run%s --fault", exploration->options);
	vb_put_shell_word(stdout, rule);
	fputs(" --", stdout);
	for (char **word = exploration->words; *word; word++)
		vb_put_shell_word(stdout, *word);
	putchar('\n');
}

/* Returns whether it is a finding. */
static bool judge(struct exploration *exploration)
{
	const struct vb_trial *trial = &exploration->trial;

	if (trial->crash_signal) {
		printf("CRASH: %s\n", strsignal(trial->crash_signal));
		return ++exploration->crashes;
	}
	if (trial->hung) {
		printf("HANG: still running after %.0f s\n", (double)trial->duration / VB_SECOND);
		return ++exploration->hangs;
	}
	if (trial->misuses) {
		printf("MISUSE: --check found %u error%s\n", trial->misuses,
		       vb_plural(trial->misuses));
		return ++exploration->misuses;
	}
	exploration->unreached += !trial->last_rule_fired;
	if (!trial->last_rule_fired)
		puts("not reached");
	else if (WIFSIGNALED(trial->status))
		printf("ok, ended by %s\n", strsignal(WTERMSIG(trial->status)));
	else
		printf("ok, exit %d\n", WEXITSTATUS(trial->status));
	return false;
}

static bool try(struct exploration *exploration, const char *rule, const char *program,
		uint64_t patience)
{
	struct vb_rules *rules = &exploration->plan->rules;
	struct vb_text complaint = { 0 };
	bool ran;

	exploration->total += exploration->counting;
	if (exploration->counting)
		return true;
	if (!vb_rules_parse(rules, rule, strlen(rule), NULL, exploration->stream, &complaint))
		return vb_complain(false, "%s", complaint.chars);
	printf("[%" PRIu64 "/%" PRIu64 "] %.31s: %s ... ", ++exploration->done, exploration->total,
	       program, rule);
	fflush(stdout);
	ran = vb_trial_run(&exploration->trial, exploration->plan, exploration->words,
			   exploration->timeout ? exploration->timeout
						: patience + SLOWDOWN * exploration->first.duration,
			   true);
	rules->count--;
	if (ran && judge(exploration))
		print_command(exploration, rule);
	return ran;
}

/* The first few of `count` events, and the last. */
static bool try_each(struct exploration *exploration, const char *start, uint32_t process,
		     uint64_t count, uint64_t patience)
{
	for (uint64_t nth = 1; nth <= count; nth++) {
		struct vb_text rule = { 0 };

		if (nth > exploration->each)
			nth = count;
		vb_text_add(&rule, "%s nth=%" PRIu64, start, nth);
		if (exploration->first.processes > 1)
			vb_text_add(&rule, " process=%u", process + 1);
		if (!try(exploration, rule.chars, exploration->first.profiles[process].program,
			 patience))
			return false;
	}
	return true;
}

/* A stream cannot lose a message, so there it comes late. */
static bool try_process(struct exploration *exploration, uint32_t process)
{
	const struct vb_profile *profile = &exploration->first.profiles[process];
	char start[80];
	bool going = true;

	for (int call = VB_CALL_NONE + 1; going && call < VB_CALL_COUNT; call++) {
		snprintf(start, sizeof(start), "fail call=%s",
			 vb_word_name(vb_call_words, VB_BIT(call)));
		going = try_each(exploration, start, process, profile->calls[call], CALL_PATIENCE);
	}
	for (int kind = 0; going && kind < VB_CM_PACKET_COUNT; kind++) {
		snprintf(start, sizeof(start),
			 exploration->stream ? "delay packet=%s by=500ms" : "drop packet=%s",
			 vb_word_name(vb_packet_words, VB_BIT(kind)));
		going = try_each(exploration, start, process, profile->messages[kind],
				 MESSAGE_PATIENCE);
	}
	return going;
}

static bool try_all(struct exploration *exploration, bool counting)
{
	exploration->counting = counting;
	for (uint32_t process = 0; process < exploration->first.processes; process++)
		if (!try_process(exploration, process))
			return false;
	return true;
}

static bool learn(struct exploration *exploration)
{
	const struct vb_trial *first = &exploration->first;

	puts("Running the command once, to learn what it does.");
	fflush(stdout);
	if (!vb_trial_run(&exploration->first, exploration->plan, exploration->words,
			  exploration->timeout ? exploration->timeout : VB_NEVER, false))
		return false;
	if (first->hung || first->status || first->crash_signal || first->misuses)
		return vb_complain(false, "the command must pass with no fault, but it %s",
				   first->hung		 ? "hangs"
				   : first->crash_signal ? "crashes"
				   : first->misuses	 ? "fails --check"
							 : "fails");
	try_all(exploration, true);
	return exploration->total || vb_complain(false, "the command makes no RDMA call");
}

static bool read_options(struct exploration *exploration)
{
	const char *each = vb_own_option("each", DEFAULT_EACH);
	const char *timeout = vb_own_option("timeout", NULL);

	exploration->each = UINT64_MAX;
	if (strcmp(each, "all") != 0 && !vb_parse_number(each, &exploration->each))
		return vb_complain(false, "--each cannot be '%s': it takes a number, or all", each);
	if (timeout && !vb_parse_timeout(timeout, &exploration->timeout))
		return false;
	if (timeout && !exploration->timeout)
		return vb_complain(false, "--timeout cannot be '%s': no run is that quick",
				   timeout);
	exploration->stream = vb_setting_has_only(VB_DEVICE_IWARP);
	exploration->plan = vb_plan_read(false);
	return exploration->plan;
}

int vb_command_explore(int count, char **words)
{
	static struct exploration exploration;
	int status;

	if (!count)
		return vb_complain(
			VB_EXIT_USAGE,
			"explore needs a command: verbatim explore [OPTIONS] -- COMMAND");
	exploration.words = words;
	status = read_options(&exploration) ? vb_prepare_run() : VB_EXIT_USAGE;
	if (status)
		return status;
	exploration.options = describe_options();
	if (!exploration.options || !learn(&exploration) || !try_all(&exploration, false))
		return VB_EXIT_USAGE;
	printf("%" PRIu64 " runs: %u crashed, %u hung", exploration.total, exploration.crashes,
	       exploration.hangs);
	if (exploration.plan->check)
		printf(", %u failed --check", exploration.misuses);
	printf(exploration.unreached ? ", %u with a fault that was not reached\n" : "\n",
	       exploration.unreached);
	return exploration.crashes || exploration.hangs || exploration.misuses ? VB_EXIT_FAILURE
									       : 0;
}
