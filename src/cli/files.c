/* Reading a user's file, which may be a pipe. */
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "wire/plain_text.h"

char *vb_read_file(const char *path, size_t most, size_t *size)
{
	FILE *file = fopen(path, "re");
	char *bytes = file ? malloc(most) : NULL;
	int error;

	*size = bytes ? fread(bytes, 1, most, file) : 0;
	error = errno;
	if (bytes && ferror(file)) {
		free(bytes);
		bytes = NULL;
	}
	if (file)
		fclose(file);
	errno = error;
	return bytes;
}

char *vb_read_text(const char *path, unsigned most_mib, struct vb_text *why)
{
	size_t most = (size_t)most_mib << 20, size;
	char *bytes = vb_read_file(path, most + 1, &size), *text = NULL;
	int err;

	if (!bytes)
		vb_text_add(why, "%s", strerror(errno));
	else if (size > most)
		vb_text_add(why, "it is larger than %u MiB", most_mib);
	else if ((err = vb_plain_text_decode(&text, bytes, size)))
		vb_text_add(why, "%s", vb_plain_text_error(err));
	free(bytes);
	return text;
}
