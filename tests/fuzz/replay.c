/* Stands in for libFuzzer: feeds a target each file of a corpus folder, whole and cut short. */
#include <dirent.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fuzz/fuzz.h"

enum {
	LARGEST_INPUT = 1 << 20,
	CUTS = 16
};

/* From a buffer of the exact size, so that AddressSanitizer sees any read past the end. */
static void feed(const uint8_t *input, size_t size)
{
	uint8_t *copy = malloc(size ? size : 1);

	if (!copy)
		err(1, "malloc");
	memcpy(copy, input, size);
	LLVMFuzzerTestOneInput(copy, size);
	free(copy);
}

static void replay(const char *path)
{
	static uint8_t input[LARGEST_INPUT];
	FILE *file = fopen(path, "rb");
	size_t size;

	if (!file)
		err(1, "%s", path);
	size = fread(input, 1, sizeof(input), file);
	fclose(file);
	fprintf(stderr, "%s\n", path);
	for (size_t cut = 0; cut <= CUTS; cut++)
		feed(input, size * cut / CUTS);
}

int main(int argc, char **argv)
{
	const struct dirent *entry;
	int files = 0;
	DIR *corpus;

	if (argc != 2)
		errx(2, "give one corpus folder");
	corpus = opendir(argv[1]);
	if (!corpus || chdir(argv[1]) != 0)
		err(1, "%s", argv[1]);
	while ((entry = readdir(corpus))) {
		if (entry->d_name[0] == '.')
			continue;
		replay(entry->d_name);
		files++;
	}
	closedir(corpus);
	if (files == 0)
		errx(1, "%s is empty", argv[1]);
	return 0;
}
