/* verbatim doctor PROGRAM: whether the loader will put our library underneath it. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/doctor.h"
#include "cli/image.h"

#define MAX_INTERPRETERS 4 /* as many as Linux follows */

/* Asks our own loader, as ldd does, so that none of the program's code runs. */
static FILE *list_libraries(const char *loader, const char *path)
{
	FILE *listing = tmpfile();
	pid_t child = listing ? fork() : -1;

	if (!child) {
		dup2(fileno(listing), STDOUT_FILENO);
		dup2(fileno(listing), STDERR_FILENO);
		setenv("LD_TRACE_LOADED_OBJECTS", "1", true);
		execl(loader, loader, path, NULL);
		_exit(VB_EXIT_CANNOT_RUN);
	}
	if (child > 0 && waitpid(child, NULL, 0) == child && !fseek(listing, 0, SEEK_SET))
		return listing;
	if (listing)
		fclose(listing);
	return NULL;
}

static void check_libraries(const char *loader, const char *path)
{
	FILE *listing = list_libraries(loader, path);
	char line[PATH_MAX];
	bool complete = true;

	if (!listing) {
		vb_report(VB_NOTE, "cannot list the libraries of %s: %s", path, strerror(errno));
		return;
	}
	while (fgets(line, sizeof(line), listing)) {
		if (!strstr(line, "not found") && !strstr(line, "error while loading"))
			continue;
		line[strcspn(line, "\n")] = '\0';
		vb_report(VB_PROBLEM, "%s will not start: %s", path, line + strspn(line, "\t"));
		complete = false;
	}
	fclose(listing);
	if (complete)
		vb_report(VB_FINE, "%s is linked dynamically, and finds its libraries", path);
}

static void examine_binary(const char *path, const struct vb_image *image)
{
	struct vb_text obstacle = { 0 };
	struct vb_image ours;

	if (!vb_image_read("/proc/self/exe", &ours))
		vb_report(VB_NOTE, "cannot read /proc/self/exe: %s", strerror(errno));
	else if (vb_image_is_foreign(path, image, &ours, &obstacle) ||
		 vb_program_is_privileged(path, &obstacle))
		vb_report(VB_PROBLEM, "%s", obstacle.chars);
	else
		check_libraries(ours.loader, path);
	if (image->is_go)
		vb_report(
			VB_NOTE,
			"%s is written in Go, whose own system calls bypass libc. It will miss the "
			"devices in /sys, /dev/infiniband and netlink, and see only what C "
			"libraries "
			"such as libibverbs tell it",
			path);
}

/* Replaces a script's path by that of the program on its first line, seeing through env. */
static bool find_interpreter(char path[PATH_MAX], char *first_line)
{
	char *rest, *name;

	first_line[strcspn(first_line, "\n")] = '\0';
	name = strtok_r(first_line + 2, " \t", &rest);
	if (name && !strcmp(basename(name), "env"))
		do
			name = strtok_r(NULL, " \t", &rest);
		while (name && (name[0] == '-' || strchr(name, '=')));
	if (!name)
		name = "";
	vb_report(VB_FINE, "%s is a script for '%s'", path, name);
	if (vb_find_program(name, path))
		return true;
	vb_report(VB_PROBLEM, "there is no program '%s'", name);
	return false;
}

void vb_examine_program(const char *name)
{
	char path[PATH_MAX];
	struct vb_image image;

	if (!vb_find_program(name, path)) {
		vb_report(VB_PROBLEM, "there is no program '%s'", name);
		return;
	}
	for (int depth = 0; depth <= MAX_INTERPRETERS; depth++) {
		if (!vb_image_read(path, &image)) {
			vb_report(VB_NOTE, "cannot read %s: %s", path, strerror(errno));
			return;
		}
		if (vb_image_is_elf(&image)) {
			examine_binary(path, &image);
			return;
		}
		if (strncmp(image.start.text, "#!", 2) != 0) {
			vb_report(VB_NOTE,
				  "%s is not a binary and has no #! line, so it goes to /bin/sh",
				  path);
			return;
		}
		if (!find_interpreter(path, image.start.text))
			return;
	}
	vb_report(VB_PROBLEM, "%s names scripts as interpreters, too many deep", name);
}
