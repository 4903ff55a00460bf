/* Reading a user's file, which may be a pipe. */
#include <stdlib.h>

#include "cli/cli.h"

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
