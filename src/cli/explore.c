/*
 * verbatim explore: runs a test with each of its calls failing, and each message lost, in turn; or
 * under one seed of chaos after another.
 */
#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/quantity.h"
#include "base/settings.h"
#include "base/timer.h"
#include "cli/cli.h"
#include "cli/results.h"
#include "cli/trial.h"
#include "lab/faults/words.h"

#define DEFAULT_EACH "3"
#define MOST_JOBS 64
#define MOST_SEEDS 1000000
#define SLOWDOWN 3
#define CALL_PATIENCE (10 * VB_SECOND)
#define MESSAGE_PATIENCE (90 * VB_SECOND) /* the CM gives up after 77 s */

/* What makes one trial differ from the first run. */
struct variation {
	char rule[96]; /* or else */
	uint64_t seed;
	const char *program;
	uint64_t patience;
};

struct exploration {
	char **words;
	struct vb_plan *plan;
	char *options; /* the user's, as a shell would take them */
	uint64_t each, timeout, seeds, jobs, seed;
	bool stream;
	struct vb_trial first;
	struct vb_profile profiles[VB_RUN_PROCESSES];
	struct variation *variations;
	struct vb_trial *trials;
	size_t total;
	unsigned int crashes, hangs, misuses, failures, unreached, places;
};

static char *describe_options(const struct exploration *exploration)
{
	char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	for (size_t i = 0; out && i < VB_SETTING_COUNT; i++) {
		const struct vb_setting *setting = &vb_settings[i];
		const char *value = getenv(setting->variable);

		if (!value || !*value || i == VB_SET_REPORT ||
		    (i == VB_SET_SEED && exploration->seeds))
			continue;
		if (setting->kind != VB_SETTING_SWITCH) {
			fprintf(out, " --%s", setting->flag);
			vb_put_shell_word(out, value);
		} else if (setting->choices && vb_setting_choice(i) >= 0) {
			fprintf(out, " --%s=%s", setting->flag,
				setting->choices[vb_setting_choice(i)]);
		} else {
			fprintf(out, " --%s%s", vb_setting_on(i) ? "" : "no-", setting->flag);
		}
	}
	if (out)
		fclose(out);
	return text;
}

static void print_command(FILE *out, const struct exploration *exploration,
			  const struct variation *variation)
{
	fprintf(out, "    verbatim run%s", exploration->options);
	if (exploration->seeds) {
		fprintf(out, " --chaos --seed %" PRIu64, variation->seed);
	} else {
		fputs(" --fault", out);
		vb_put_shell_word(out, variation->rule);
	}
	fputs(" --", out);
	for (char **word = exploration->words; *word; word++)
		vb_put_shell_word(out, *word);
	fputc('\n', out);
}

/* With a fault, a test may fail as long as it ends in order. Under chaos it must pass. */
static enum vb_verdict judge(FILE *out, struct exploration *exploration,
			     const struct vb_trial *trial)
{
	if (trial->crash_signal) {
		fprintf(out, "CRASH: %s\n", strsignal(trial->crash_signal));
		exploration->crashes++;
	} else if (trial->hung) {
		fprintf(out, "HANG: still running after %.0f s\n",
			(double)trial->duration / VB_SECOND);
		exploration->hangs++;
	} else if (trial->misuses) {
		fprintf(out, "MISUSE: --check found %u error%s\n", trial->misuses,
			vb_plural(trial->misuses));
		exploration->misuses++;
	} else if (!exploration->seeds && !trial->last_rule_fired) {
		fputs("not reached\n", out);
		exploration->unreached++;
		return VB_SKIPPED;
	} else {
		bool failed = exploration->seeds && trial->status;

		fputs(failed ? "FAIL: " : "ok, ", out);
		if (WIFSIGNALED(trial->status))
			fprintf(out, "ended by %s\n", strsignal(WTERMSIG(trial->status)));
		else
			fprintf(out, "exit %d\n", WEXITSTATUS(trial->status));
		exploration->failures += failed;
		return failed ? VB_FAILED : VB_PASSED;
	}
	return VB_FAILED;
}

static const char *backtrace_of(const struct vb_trial *trial)
{
	return trial->evidence ? strchr(trial->evidence, '\n') : NULL;
}

/* A backtrace is shown once, for the first trial that has it. */
static void print_evidence(FILE *out, struct exploration *exploration, const struct vb_trial *trial)
{
	const char *backtrace = backtrace_of(trial);

	for (const struct vb_trial *earlier = exploration->trials; backtrace && earlier != trial;
	     earlier++) {
		if (backtrace_of(earlier) && !strcmp(backtrace_of(earlier), backtrace)) {
			fprintf(out, "    %.*s\n    with the backtrace of run %td\n",
				(int)(backtrace - trial->evidence), trial->evidence,
				earlier - exploration->trials + 1);
			return;
		}
	}
	exploration->places += backtrace != NULL;
	if (trial->evidence)
		fprintf(out, "    %s\n", trial->evidence);
}

static bool tell(struct exploration *exploration, size_t index)
{
	const struct variation *variation = &exploration->variations[index];
	struct vb_text name = { 0 };
	char *details = NULL;
	size_t size;
	FILE *out = open_memstream(&details, &size);

	if (!out)
		return vb_complain(false, "out of memory");
	if (exploration->seeds)
		vb_text_add(&name, "seed %" PRIu64, variation->seed);
	else
		vb_text_add(&name, "%.31s: %s", variation->program, variation->rule);

	enum vb_verdict verdict = judge(out, exploration, &exploration->trials[index]);

	if (verdict == VB_FAILED) {
		print_evidence(out, exploration, &exploration->trials[index]);
		print_command(out, exploration, variation);
	}
	fclose(out);
	printf("[%zu/%zu] %s ... %s", index + 1, exploration->total, name.chars, details);
	fflush(stdout);
	vb_results_add("trial", name.chars, verdict, details);
	free(details);
	return true;
}

static uint64_t timeout_with(const struct exploration *exploration, uint64_t patience)
{
	return exploration->timeout ? exploration->timeout
				    : patience + SLOWDOWN * exploration->first.duration;
}

static bool start(struct exploration *exploration, size_t index)
{
	const struct variation *variation = &exploration->variations[index];
	struct vb_trial *trial = &exploration->trials[index];
	struct vb_plan *plan = exploration->plan;
	uint32_t own_rules = plan->rules.count;
	struct vb_text text = { 0 };
	bool started;

	if (exploration->seeds) {
		plan->chaos = true;
		plan->seed = variation->seed;
		vb_text_add(&text, "%" PRIu64, plan->seed);
		if (!vb_set_variable(vb_settings[VB_SET_SEED].variable, text.chars, true))
			return false;
	} else if (!vb_rules_parse(&plan->rules, variation->rule, strlen(variation->rule), NULL,
				   exploration->stream, &text)) {
		return vb_complain(false, "%s", text.chars);
	}
	*trial = (struct vb_trial){ plan, timeout_with(exploration, variation->patience),
				    .has_own_fabric = exploration->jobs > 1 };
	started = vb_trial_start(trial, exploration->words);
	plan->rules.count = own_rules;
	return started;
}

/* They are told in order. After a failure of our own, those that run are seen to their end. */
static bool try_all(struct exploration *exploration)
{
	size_t started = 0, running = 0, told = 0;
	bool going = true;

	do {
		while (going && started < exploration->total && running < exploration->jobs) {
			going = start(exploration, started++);
			running += going;
		}
		if (running) {
			vb_trials_await(exploration->trials + told, started - told);
			running--;
		}
		while (going && told < started && exploration->trials[told].has_ended)
			going = tell(exploration, told++);
	} while (running || (going && started < exploration->total));
	return going;
}

static void add(struct exploration *exploration, struct variation variation)
{
	if (exploration->variations)
		exploration->variations[exploration->total] = variation;
	exploration->total++;
}

/* The first few of `count` events, and the last. */
static void add_each(struct exploration *exploration, const char *start, uint32_t process,
		     uint64_t count, uint64_t patience)
{
	for (uint64_t nth = 1; nth <= count; nth++) {
		struct variation variation = { .program = exploration->profiles[process].program,
					       .patience = patience };

		if (nth > exploration->each)
			nth = count;
		snprintf(variation.rule, sizeof(variation.rule),
			 exploration->first.processes > 1 ? "%s nth=%" PRIu64 " process=%u"
							  : "%s nth=%" PRIu64,
			 start, nth, process + 1);
		add(exploration, variation);
	}
}

/* A stream cannot lose a message, so there it comes late. */
static void add_process(struct exploration *exploration, uint32_t process)
{
	const struct vb_profile *profile = &exploration->profiles[process];
	char start[48];

	for (int call = VB_CALL_NONE + 1; call < VB_CALL_COUNT; call++) {
		snprintf(start, sizeof(start), "fail call=%s",
			 vb_word_name(vb_call_words, VB_BIT(call)));
		add_each(exploration, start, process, profile->calls[call], CALL_PATIENCE);
	}
	for (int kind = 0; kind < VB_CM_PACKET_COUNT; kind++) {
		snprintf(start, sizeof(start),
			 exploration->stream ? "delay packet=%s by=500ms" : "drop packet=%s",
			 vb_word_name(vb_packet_words, VB_BIT(kind)));
		add_each(exploration, start, process, profile->messages[kind], MESSAGE_PATIENCE);
	}
}

/* With no room yet, it only counts them. */
static void list_variations(struct exploration *exploration)
{
	exploration->total = 0;
	for (uint64_t i = 0; i < exploration->seeds; i++)
		add(exploration,
		    (struct variation){ .seed = exploration->seed + i, .patience = CALL_PATIENCE });
	for (uint32_t process = 0; !exploration->seeds && process < exploration->first.processes;
	     process++)
		add_process(exploration, process);
}

static const char *flaw_of(const struct vb_trial *trial)
{
	if (trial->hung || trial->crash_signal)
		return trial->hung ? "hangs" : "crashes";
	if (trial->misuses)
		return "fails --check";
	return trial->status ? "fails" : NULL;
}

static bool learn(struct exploration *exploration)
{
	struct vb_trial *first = &exploration->first;

	puts("Running the command once, to learn what it does.");
	*first = (struct vb_trial){ exploration->plan,
				    exploration->timeout ? exploration->timeout : VB_NEVER,
				    .is_loud = true, .profiles = exploration->profiles };
	if (!vb_trial_start(first, exploration->words))
		return false;
	vb_trials_await(first, 1);
	if (flaw_of(first))
		return vb_complain(false, "the command must pass with no fault, but it %s",
				   flaw_of(first));
	list_variations(exploration);
	if (!exploration->total || !first->processes)
		return vb_complain(false, "the command makes no RDMA call");
	exploration->variations = calloc(exploration->total, sizeof(*exploration->variations));
	exploration->trials = calloc(exploration->total, sizeof(*exploration->trials));
	if (!exploration->variations || !exploration->trials)
		return vb_complain(false, "out of memory");
	list_variations(exploration);
	return true;
}

/* A fabric keeps rdma_cm's ports apart, but not a test's files and TCP ports. */
static bool passes_beside_itself(struct exploration *exploration)
{
	struct vb_trial copies[2];
	size_t started = 0;

	for (; started < VB_COUNT(copies); started++) {
		copies[started] = (struct vb_trial){ exploration->plan,
						     timeout_with(exploration, CALL_PATIENCE),
						     .has_own_fabric = true };
		if (!vb_trial_start(&copies[started], exploration->words))
			break;
	}

	bool passes = started == VB_COUNT(copies);

	for (size_t i = 0; i < started; i++)
		vb_trials_await(copies, started);
	for (size_t i = 0; i < started; i++) {
		passes = passes && !flaw_of(&copies[i]);
		free(copies[i].evidence);
	}
	return passes;
}

static void choose_jobs(struct exploration *exploration)
{
	cpu_set_t processors;

	if (exploration->jobs)
		return;
	exploration->jobs = 1;
	if (vb_setting_has_device(VB_DEVICE_IWARP) || vb_setting_uses_network() ||
	    *exploration->plan->capture || sched_getaffinity(0, sizeof(processors), &processors) ||
	    CPU_COUNT(&processors) == 1)
		return;
	if (passes_beside_itself(exploration))
		exploration->jobs = VB_MIN((uint64_t)CPU_COUNT(&processors), MOST_JOBS);
	else
		puts("It does not pass beside a copy of itself, so the runs take turns.");
}

static bool read_count(const char *flag, uint64_t most, uint64_t *count)
{
	const char *text = vb_own_option(flag, NULL);

	return !text || (vb_parse_number(text, count) && *count && *count <= most) ||
	       vb_complain(false, "--%s cannot be '%s': it takes 1 to %" PRIu64, flag, text, most);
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
	if (!read_count("chaos", MOST_SEEDS, &exploration->seeds) ||
	    !read_count("jobs", MOST_JOBS, &exploration->jobs))
		return false;
	exploration->seed = 1;
	vb_setting_amount(VB_SET_SEED, &exploration->seed);
	exploration->stream = vb_setting_has_only(VB_DEVICE_IWARP);
	exploration->plan = vb_plan_read(false);
	return exploration->plan;
}

static int sum_up(const struct exploration *exploration)
{
	printf("%zu runs: %u crashed, %u hung", exploration->total, exploration->crashes,
	       exploration->hangs);
	if (exploration->seeds)
		printf(", %u failed", exploration->failures);
	if (exploration->plan->check)
		printf(", %u failed --check", exploration->misuses);
	printf(exploration->unreached ? ", %u with a fault that was not reached\n" : "\n",
	       exploration->unreached);
	if (exploration->places)
		printf("They have %u different backtrace%s.\n", exploration->places,
		       vb_plural(exploration->places));
	return exploration->crashes || exploration->hangs || exploration->misuses ||
			       exploration->failures
		       ? VB_EXIT_FAILURE
		       : 0;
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

	uint64_t seed = exploration.seeds ? exploration.seed : exploration.plan->seed;

	exploration.options = describe_options(&exploration);
	if (!exploration.options || !learn(&exploration)) {
		vb_results_add("program", words[0], VB_FAILED, "it must pass with no fault");
		return vb_results_write(words, seed, VB_EXIT_USAGE);
	}
	choose_jobs(&exploration);
	return vb_results_write(words, seed,
				try_all(&exploration) ? sum_up(&exploration) : VB_EXIT_USAGE);
}
