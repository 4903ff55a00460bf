/* verbatim doctor PROGRAM: whether the loader will put our library underneath it. */
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cli/doctor.h"

#define MAX_INTERPRETERS 4 /* as many as Linux follows */
#define DEFAULT_PATH "/bin:/usr/bin"

struct image {
	union {
		ElfW(Ehdr) elf;
		char text[256];
	} start;
	char loader[PATH_MAX]; /* empty if it is linked statically */
};

static bool is_program(const char *path)
{
	struct stat status;

	return !stat(path, &status) && S_ISREG(status.st_mode) && !access(path, X_OK);
}

static bool find_program(const char *name, char path[PATH_MAX])
{
	const char *folders = getenv("PATH");

	if (strchr(name, '/'))
		return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX && is_program(path);
	for (folders = folders ? folders : DEFAULT_PATH;; folders++) {
		int length = (int)strcspn(folders, ":");

		if (snprintf(path, PATH_MAX, "%.*s/%s", length ? length : 1, length ? folders : ".",
			     name) < PATH_MAX &&
		    is_program(path))
			return true;
		folders += length;
		if (!*folders)
			return false;
	}
}

static bool is_elf(const struct image *image)
{
	return !memcmp(image->start.text, ELFMAG, SELFMAG);
}

static void read_loader(int fd, struct image *image)
{
	const ElfW(Ehdr) *elf = &image->start.elf;
	ElfW(Phdr) segment;

	for (unsigned i = 0; i < elf->e_phnum; i++) {
		off_t at = (off_t)(elf->e_phoff + i * sizeof(segment));

		if (pread(fd, &segment, sizeof(segment), at) != sizeof(segment))
			return;
		if (segment.p_type == PT_INTERP &&
		    pread(fd, image->loader, VB_MIN(segment.p_filesz, PATH_MAX - 1),
			  (off_t)segment.p_offset) > 0)
			return;
	}
}

static bool read_image(const char *path, struct image *image)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	memset(image, 0, sizeof(*image));
	if (fd < 0)
		return false;
	if (read(fd, &image->start, sizeof(image->start) - 1) > 0 && is_elf(image))
		read_loader(fd, image);
	close(fd);
	return true;
}

/* What makes the loader ignore LD_PRELOAD, or NULL. */
static const char *privilege_of(const char *path)
{
	struct stat status;

	if (stat(path, &status))
		return NULL;
	if (status.st_mode & S_ISUID && status.st_uid != getuid())
		return "is setuid";
	if (status.st_mode & S_ISGID && status.st_gid != getgid())
		return "is setgid";
	if (getuid() && getxattr(path, "security.capability", NULL, 0) > 0)
		return "has file capabilities";
	return NULL;
}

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

static void examine_binary(const char *path, const struct image *image)
{
	const char *privilege = privilege_of(path);
	struct image ours;

	if (!read_image("/proc/self/exe", &ours))
		vb_report(VB_NOTE, "cannot read /proc/self/exe: %s", strerror(errno));
	else if (image->start.elf.e_ident[EI_CLASS] != ours.start.elf.e_ident[EI_CLASS] ||
		 image->start.elf.e_machine != ours.start.elf.e_machine)
		vb_report(VB_PROBLEM, "%s is built for another architecture than verbatim", path);
	else if (!*image->loader)
		vb_report(VB_PROBLEM,
			  "%s is linked statically, so nothing can be preloaded into it. Link it "
			  "against the shared libibverbs",
			  path);
	else if (privilege)
		vb_report(VB_PROBLEM,
			  "%s %s, so the loader ignores LD_PRELOAD. Run a plain copy: verbatim "
			  "needs no privilege",
			  path, privilege);
	else if (strstr(image->loader, "ld-musl"))
		vb_report(VB_PROBLEM, "%s is built for musl, and verbatim for glibc", path);
	else
		check_libraries(ours.loader, path);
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
	if (find_program(name, path))
		return true;
	vb_report(VB_PROBLEM, "there is no program '%s'", name);
	return false;
}

void vb_examine_program(const char *name)
{
	char path[PATH_MAX];
	struct image image;

	if (!find_program(name, path)) {
		vb_report(VB_PROBLEM, "there is no program '%s'", name);
		return;
	}
	for (int depth = 0; depth <= MAX_INTERPRETERS; depth++) {
		if (!read_image(path, &image)) {
			vb_report(VB_NOTE, "cannot read %s: %s", path, strerror(errno));
			return;
		}
		if (is_elf(&image)) {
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
