#include "cli/image.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/log.h"

#define DEFAULT_PATH "/bin:/usr/bin"

static bool is_program(const char *path)
{
	struct stat status;

	return !stat(path, &status) && S_ISREG(status.st_mode) && !access(path, X_OK);
}

bool vb_find_program(const char *name, char path[PATH_MAX])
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

bool vb_image_is_elf(const struct vb_image *image)
{
	return !memcmp(image->start.text, ELFMAG, SELFMAG);
}

/* The type and the owner of the note that holds a Go program's build ID. */
static bool has_go_note(int fd, const ElfW(Phdr) * segment)
{
	static const struct {
		uint32_t type;
		char owner[4];
	} mark = { 4, "Go" };
	char notes[1024];
	ssize_t size = pread(fd, notes, VB_MIN(segment->p_filesz, sizeof(notes)),
			     (off_t)segment->p_offset);

	return size > 0 && memmem(notes, (size_t)size, &mark, sizeof(mark));
}

static void read_segments(int fd, struct vb_image *image)
{
	const ElfW(Ehdr) *elf = &image->start.elf;
	ElfW(Phdr) segment;

	for (unsigned i = 0; i < elf->e_phnum; i++) {
		off_t at = (off_t)(elf->e_phoff + i * sizeof(segment));

		if (pread(fd, &segment, sizeof(segment), at) != sizeof(segment))
			return;
		if (segment.p_type == PT_NOTE)
			image->is_go |= has_go_note(fd, &segment);
		if (segment.p_type == PT_INTERP &&
		    pread(fd, image->loader, VB_MIN(segment.p_filesz, PATH_MAX - 1),
			  (off_t)segment.p_offset) <= 0)
			return;
	}
}

bool vb_image_read(const char *path, struct vb_image *image)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	memset(image, 0, sizeof(*image));
	if (fd < 0)
		return false;
	if (read(fd, &image->start, sizeof(image->start) - 1) > 0 && vb_image_is_elf(image))
		read_segments(fd, image);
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

static bool runs_other_programs(const char *path)
{
	static const char *const names[] = { "sudo", "su", "doas", "pkexec" };

	for (size_t i = 0; i < VB_COUNT(names); i++)
		if (!strcmp(basename(path), names[i]))
			return true;
	return false;
}

bool vb_program_is_privileged(const char *path, struct vb_text *why)
{
	const char *privilege = privilege_of(path);

	if (privilege)
		vb_text_add(
			why, "%s %s, so the loader ignores LD_PRELOAD. %s", path, privilege,
			runs_other_programs(path)
				? "Put verbatim run after it, as in sudo verbatim run -- PROGRAM"
				: "Run a plain copy: verbatim needs no privilege");
	return privilege;
}

bool vb_image_is_foreign(const char *path, const struct vb_image *image,
			 const struct vb_image *ours, struct vb_text *why)
{
	if (image->start.elf.e_ident[EI_CLASS] != ours->start.elf.e_ident[EI_CLASS] ||
	    image->start.elf.e_machine != ours->start.elf.e_machine)
		vb_text_add(why, "%s is built for another architecture than verbatim", path);
	else if (!*image->loader)
		vb_text_add(why,
			    "%s is linked statically, so nothing can be preloaded into it. Link it "
			    "against the shared libibverbs",
			    path);
	else if (strstr(image->loader, "ld-musl"))
		vb_text_add(why, "%s is built for musl, and verbatim for glibc", path);
	else
		return false;
	return true;
}

/* A stripped program still has libibverbs' paths. */
static bool mentions_verbs(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
	void *bytes =
		size > 0 ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
	bool found = false;

	if (bytes != MAP_FAILED) {
		found = memmem(bytes, (size_t)size, "ibv_", strlen("ibv_")) ||
			memmem(bytes, (size_t)size, "uverbs", strlen("uverbs"));
		munmap(bytes, (size_t)size);
	}
	if (fd >= 0)
		close(fd);
	return found;
}

/* A foreign program that uses no verbs, such as a static shell, still passes the variables on. */
void vb_warn_if_out_of_reach(const char *name)
{
	struct vb_text why = { 0 };
	struct vb_image image, ours;
	char path[PATH_MAX];

	if (!vb_find_program(name, path) || !vb_image_read(path, &image) ||
	    !vb_image_is_elf(&image))
		return;
	if (vb_program_is_privileged(path, &why) ||
	    (vb_image_read("/proc/self/exe", &ours) &&
	     vb_image_is_foreign(path, &image, &ours, &why) && mentions_verbs(path)))
		vb_warn("%s", why.chars);
}
