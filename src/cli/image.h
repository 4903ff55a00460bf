/* Looking at a program's file, to tell whether the loader will put our library underneath it. */
#ifndef VB_CLI_IMAGE_H
#define VB_CLI_IMAGE_H

#include <link.h>

#include "base/text.h"
#include "cli/cli.h"

struct vb_image {
	union {
		ElfW(Ehdr) elf;
		char text[256];
	} start;
	char loader[PATH_MAX]; /* empty if it is linked statically */
	bool is_go;
};

/* As execvp would. */
bool vb_find_program(const char *name, char path[PATH_MAX]);
bool vb_image_read(const char *path, struct vb_image *image);
bool vb_image_is_elf(const struct vb_image *image);

/* Each adds a sentence to `why` if it returns true. A foreign one cannot load what `ours` does. */
bool vb_image_is_foreign(const char *path, const struct vb_image *image,
			 const struct vb_image *ours, struct vb_text *why);
bool vb_program_is_privileged(const char *path, struct vb_text *why);

/* For a program that is about to run, and would otherwise just find no device. */
void vb_warn_if_out_of_reach(const char *name);

#endif
