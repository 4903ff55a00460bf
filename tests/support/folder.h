/* Counting what /proc lists, to find leaks. It is all here, so that any suite may include it. */
#ifndef VB_TESTS_FOLDER_H
#define VB_TESTS_FOLDER_H

#include <dirent.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

static inline int entries_in(const char *path)
{
	DIR *folder = opendir(path);
	int count = 0;

	while (folder && readdir(folder))
		count++;
	assert_int_equal(folder ? closedir(folder) : -1, 0);
	return count;
}

static inline int open_descriptors(void)
{
	return entries_in("/proc/self/fd");
}

#endif
