/* cli/ is the verbatim command: main.c holds the table of commands, and each has a file. */
#ifndef VB_CLI_CLI_H
#define VB_CLI_CLI_H

#include <limits.h>
#include <stdio.h>

#include "base/settings.h"
#include "base/text.h"

enum {
	VB_EXIT_FAILURE = 1,
	VB_EXIT_USAGE = 2,
	VB_EXIT_CANNOT_RUN = 126,
	VB_EXIT_NOT_FOUND = 127,
	VB_EXIT_SIGNAL_BASE = 128, /* as a shell reports a signal */
};

/*
 * A command gets the words that are not options, ending with NULL, and returns the exit status.
 * The options are in the environment by then, where base/settings.h finds them.
 */
int vb_command_run(int count, char **words);
int vb_command_env(int count, char **words);
int vb_command_hosts(int count, char **words);
int vb_command_on(int count, char **words);
int vb_command_wait(int count, char **words);
int vb_command_status(int count, char **words);
int vb_command_fault(int count, char **words);
int vb_command_explore(int count, char **words);
int vb_command_trace(int count, char **words);
int vb_command_link(int count, char **words);
int vb_command_doctor(int count, char **words);
int vb_command_demo(int count, char **words);

/* Tells the user how to repeat choices that were left to chance. */
void vb_announce_seed(uint64_t seed);

/* Prints "verbatim: " and a line on standard error, and returns `status`. */
int vb_complain(int status, const char *format, ...) VB_PRINTF(2, 3);

/* An option of one command, which is not a setting. A list of them ends with a zeroed one. */
struct vb_own_option {
	const char *flag;
	const char *argument; /* NULL for one that takes no value */
	const char *help;
	const char *value; /* as given */
};

/* The value given to one of the running command's own options, or else `fallback`. */
const char *vb_own_option(const char *flag, const char *fallback);

/*
 * Takes the option at words[0]: into `own`, which may be NULL, or into a setting's variable.
 * Returns how many words it took, or 0 after complaining.
 */
int vb_option_apply(char **words, struct vb_own_option *own);
/* Complains about a bad one. */
bool vb_parse_timeout(const char *text, uint64_t *nanoseconds);
/* Names each flag that was given, but has no effect with the other settings. */
void vb_warn_of_idle_options(void);
void vb_own_options_help(FILE *out, const struct vb_own_option *own);
/* `settings` has one bit for each enum vb_setting_id. */
void vb_settings_help(FILE *out, uint64_t settings);

/* Whether it was given on the command line. */
bool vb_option_is_given(enum vb_setting_id id);

/* Turns --like into the variables that the library reads. Complains if it cannot. */
bool vb_like_apply(void);

/* Up to `most` bytes of it, from malloc; or NULL, with errno set. */
char *vb_read_file(const char *path, size_t most, size_t *size);
/* The whole of it as plain text, from vb_alloc; or NULL, with the reason in `why`. */
char *vb_read_text(const char *path, unsigned most_mib, struct vb_text *why);

/* As setenv. Complains if it cannot. */
bool vb_set_variable(const char *variable, const char *value, bool overwrite);
/* Sets the variables that put our libibverbs underneath programs. Complains if it cannot. */
bool vb_prepare_environment(void);
/* Prints them, and the settings, as commands for a shell. */
void vb_print_environment(void);
/* Writes a space and the word, quoted if a shell needs that. */
void vb_put_shell_word(FILE *out, const char *word);

/* Prepares the environment, and keeps a subnet up while we live. Returns an exit status. */
int vb_prepare_run(void);
/* Replaces this process by the program; returns the exit status for failing to. */
int vb_become(char **words);

/* These find the command itself, or a file installed with it. They complain if they cannot. */
bool vb_find_command(char path[PATH_MAX]);
bool vb_find_part(const char *name, char path[PATH_MAX]);

#endif
