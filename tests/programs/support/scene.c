#include "programs/support/scene.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int scene_play(const struct scene *scenes, char **argv)
{
	/* Outside a test, cmocka would otherwise exit without saying why. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (; argv[1] && scenes->name; scenes++) {
		if (!strcmp(scenes->name, argv[1])) {
			scenes->play(argv + 2);
			return 0;
		}
	}
	fprintf(stderr, "%s: no such scene\n", argv[0]);
	return 2;
}

long scene_number(const char *word)
{
	return word ? strtol(word, NULL, 0) : 0;
}
