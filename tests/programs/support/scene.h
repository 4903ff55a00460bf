/* For programs that the lab's shell tests run: the first argument names a scene to play. */
#ifndef VB_TESTS_SCENE_H
#define VB_TESTS_SCENE_H

struct scene {
	const char *name;
	/* Gets the arguments that follow the name. */
	void (*play)(char **words);
};

#define SCENE(function)                                                                            \
	{                                                                                          \
#function, function                                                                \
	}

/* `scenes` ends with a zeroed one. A failed assertion aborts. Returns the exit status. */
int scene_play(const struct scene *scenes, char **argv);
long scene_number(const char *word);

#endif
