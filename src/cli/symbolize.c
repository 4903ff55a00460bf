/* Turns the addresses in a finding into functions, files and lines, with binutils' addr2line. */
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/run_lab.h"

#define BEFORE_FILE " at "
#define BEFORE_OFFSET "+0x"

/* Its output, or NULL. It needs nothing of our environment, least of all the preloading. */
static FILE *ask(char *file, char *offset, pid_t *child)
{
	char *words[] = { "addr2line", "-Cfi", "-e", file, offset, NULL };
	posix_spawn_file_actions_t actions;
	int ends[2];

	*child = 0;
	if (pipe2(ends, O_CLOEXEC))
		return NULL;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
	if (posix_spawnp(child, words[0], &actions, NULL, words, (char *[]){ NULL }))
		*child = 0;
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	return fdopen(ends[0], "r");
}

/* Inlined calls come innermost first; rdma-core's headers are not the program. */
static bool add_source(struct vb_text *text, FILE *answer, const char *file, const char *offset)
{
	char function[256], source[PATH_MAX];

	while (fgets(function, sizeof(function), answer) && fgets(source, sizeof(source), answer)) {
		function[strcspn(function, "\n")] = '\0';
		source[strcspn(source, "(\n")] = '\0';
		if (strlen(source) && source[strlen(source) - 1] == ' ')
			source[strlen(source) - 1] = '\0';
		if (*function == '?' || strstr(source, "/infiniband/verbs.h:") ||
		    strstr(source, "/rdma/rdma_"))
			continue;
		if (strchr(source, '?') || strstr(source, ":0"))
			vb_text_add(text, " in %s (%s+%s)", function, file, offset);
		else
			vb_text_add(text, " in %s (%s)", function, source);
		return true;
	}
	return false;
}

static void add_location(struct vb_text *text, char *line)
{
	char *at = strstr(line, BEFORE_FILE), *plus = strrchr(line, '+');
	FILE *answer;
	pid_t child;

	if (!at || !plus || plus < at || strncmp(plus, BEFORE_OFFSET, strlen(BEFORE_OFFSET)) != 0) {
		vb_text_add(text, "\n%s", line);
		return;
	}

	char *file = at + strlen(BEFORE_FILE), *offset = plus + 1;

	*at = *plus = '\0';
	vb_text_add(text, "\n%s", line);
	answer = ask(file, offset, &child);
	if (!answer || !add_source(text, answer, file, offset))
		vb_text_add(text, BEFORE_FILE "%s+%s", file, offset);
	if (answer)
		fclose(answer);
	if (child)
		waitpid(child, NULL, 0);
}

void vb_print_finding(const struct vb_text *finding)
{
	struct vb_text copy = *finding, text = { 0 };
	char *rest = copy.chars;

	copy.chars[sizeof(copy.chars) - 1] = '\0';
	vb_text_add(&text, "%s", strsep(&rest, "\n"));
	while (rest)
		add_location(&text, strsep(&rest, "\n"));
	fprintf(stderr, "verbatim: %s\n", text.chars);
}
