/* The table of commands, and the way from the command line to one of them. */
#include <stdarg.h>
#include <string.h>

#include "base/settings.h"
#include "cli/image.h"

#define SETTING(name) (UINT64_C(1) << VB_SET_##name)
#define ALL_SETTINGS UINT64_MAX

static struct vb_own_option wait_options[] = {
	{ "port", "N", "the rdma_cm port to wait for" },
	{ "timeout", "TIME",
	  "give up and exit 1 after this long, as 5, 0.5s or 200ms (default 30)" },
	{ 0 },
};

static struct vb_own_option status_options[] = {
	{ "watch", NULL, "show it again every second, with rates" },
	{ "json", NULL, "print JSON, one line each time" },
	{ "pid", "PID", "only this process" },
	{ 0 },
};

static struct vb_own_option fault_options[] = {
	{ "pid", "PID", "only this process" },
	{ 0 },
};

static struct vb_own_option explore_options[] = {
	{ "chaos", "N", "inject no fault, but try N seeds of chaos, from --seed or 1 on" },
	{ "jobs", "N",
	  "run N at a time, each in its own fabric (default: one for each processor, if the "
	  "command allows)" },
	{ "each", "N|all", "try the first N of each call or message, and the last (default 3)" },
	{ "timeout", "TIME",
	  "call a run hung after this long (default 10s, or 90s after a lost "
	  "message, plus three times the first run)" },
	{ 0 },
};

static struct vb_own_option trace_options[] = {
	{ "all", NULL, "do not leave out the middle of a long connection" },
	{ 0 },
};

static const struct command {
	const char *name;
	const char *arguments;
	const char *help;
	int (*run)(int count, char **words);
	uint64_t settings; /* those that matter to it, for its help */
	struct vb_own_option *options;
	int program_at; /* from this plain word on, counted from 1, everything is the program's */
} commands[] = {
	{ "run", "[OPTIONS] -- PROGRAM [ARGS...]", "run a program with an RDMA device",
	  vb_command_run, ALL_SETTINGS, .program_at = 1 },
	{ "env", "[OPTIONS]", "the same for this shell: eval \"$(verbatim env)\"", vb_command_env,
	  ALL_SETTINGS },
	{ "hosts", "N [OPTIONS] -- COMMAND [ARGS...]",
	  "run a command on the first of N hosts, each with its own name, network and devices",
	  vb_command_hosts, ALL_SETTINGS & ~(SETTING(FABRIC) | SETTING(WIRE) | SETTING(NETDEV)),
	  .program_at = 2 },
	{ "on", "HOST [OPTIONS] -- PROGRAM [ARGS...]", "run a program on one of those hosts",
	  vb_command_on, ALL_SETTINGS & ~(SETTING(FABRIC) | SETTING(WIRE) | SETTING(NETDEV)),
	  .program_at = 2 },
	{ "wait", "--port N [OPTIONS]", "return when something listens on a port", vb_command_wait,
	  SETTING(DEVICE) | SETTING(FABRIC), wait_options },
	{ "status", "[--watch] [--json] [OPTIONS]",
	  "list the running processes with their QPs, regions and counters", vb_command_status,
	  SETTING(FABRIC), status_options },
	{ "fault", "add RULE | list | clear [OPTIONS]", "change the faults of running programs",
	  vb_command_fault, SETTING(FABRIC) | SETTING(SEED), fault_options },
	{ "explore", "[OPTIONS] -- COMMAND [ARGS...]",
	  "run a test with each RDMA call failing and each connection message lost, in turn",
	  vb_command_explore, ALL_SETTINGS & ~SETTING(CHAOS), explore_options, .program_at = 1 },
	{ "trace", "[--all] FILE", "draw a capture's connections as ladder diagrams",
	  vb_command_trace, .options = trace_options },
	{ "link", "down|up NODE PORT [--fabric NAME]",
	  "unplug or plug a cable of a running InfiniBand subnet", vb_command_link,
	  SETTING(FABRIC) },
	{ "doctor", "[OPTIONS] [PROGRAM]",
	  "explain what will get in the way, on this host or with a program", vb_command_doctor,
	  ALL_SETTINGS },
	{ "demo", "", "have stock programs exchange data on each device", vb_command_demo },
};

static const struct command *running;

const char *vb_own_option(const char *flag, const char *fallback)
{
	for (struct vb_own_option *option = running->options; option && option->flag; option++)
		if (!strcmp(option->flag, flag) && option->value)
			return option->value;
	return fallback;
}

int vb_complain(int status, const char *format, ...)
{
	va_list arguments;

	fputs("verbatim: ", stderr);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	return status;
}

static void print_usage(FILE *out, const struct command *command)
{
	fprintf(out, "  verbatim %s%s%s\n      %s\n", command->name, *command->arguments ? " " : "",
		command->arguments, command->help);
}

static void command_help(const struct command *command)
{
	puts("Usage:");
	print_usage(stdout, command);
	if (command->options || command->settings)
		puts("\nOptions:");
	vb_own_options_help(stdout, command->options);
	vb_settings_help(stdout, command->settings);
}

static void help(FILE *out)
{
	fputs("verbatim gives unmodified programs an RDMA device, with no hardware, module or "
	      "root.\n\nCommands:\n",
	      out);
	for (size_t i = 0; i < VB_COUNT(commands); i++)
		print_usage(out, &commands[i]);
	fputs("  verbatim --help | --version\n\nOptions, each with the variable that sets it "
	      "too:\n",
	      out);
	vb_settings_help(out, ALL_SETTINGS);
}

static bool asks_for_help(const char *word)
{
	return !strcmp(word, "--help") || !strcmp(word, "-h");
}

static int unknown_command(const char *name)
{
	char path[PATH_MAX];

	fprintf(stderr, "verbatim: '%s' is not a command: the commands are", name);
	for (size_t i = 0; i < VB_COUNT(commands); i++)
		fprintf(stderr, "%s %s", i ? "," : "", commands[i].name);
	if (name[0] == '-')
		fputs("; options follow the command", stderr);
	else if (vb_find_program(name, path))
		fprintf(stderr, ". To run that program: verbatim run -- %s", name);
	fputc('\n', stderr);
	return VB_EXIT_USAGE;
}

/* Applies the options, and moves the other words to the front for the command. */
static int start(const struct command *command, char **words)
{
	bool options_ended = false;
	char complaint[256];
	int count = 0;

	for (char **word = words; *word;) {
		if (options_ended || (*word)[0] != '-') {
			words[count++] = *word++;
			options_ended = options_ended || count == command->program_at;
		} else if (!strcmp(*word, "--")) {
			options_ended = true;
			word++;
		} else if (asks_for_help(*word)) {
			command_help(command);
			return 0;
		} else {
			int taken = vb_option_apply(word, command->options);

			if (!taken)
				return VB_EXIT_USAGE;
			word += taken;
		}
	}
	words[count] = NULL;
	if (!vb_like_apply())
		return VB_EXIT_USAGE;
	if (!vb_settings_check_environment(complaint, sizeof(complaint)))
		return vb_complain(VB_EXIT_USAGE, "%s", complaint);
	running = command;
	return command->run(count, words);
}

static int dispatch(char **words)
{
	if (!*words) {
		help(stderr);
		return VB_EXIT_USAGE;
	}
	if (asks_for_help(*words) || !strcmp(*words, "help")) {
		help(stdout);
		return 0;
	}
	if (!strcmp(*words, "--version")) {
		puts("verbatim " VB_VERSION);
		return 0;
	}
	for (size_t i = 0; i < VB_COUNT(commands); i++)
		if (!strcmp(*words, commands[i].name))
			return start(&commands[i], words + 1);
	return unknown_command(*words);
}

int main(int argc, char **argv)
{
	int status = dispatch(argv + (argc > 0));

	if ((fflush(stdout) || ferror(stdout)) && !status)
		return vb_complain(VB_EXIT_FAILURE, "cannot write the output: %s", strerror(errno));
	return status;
}
