/* For a program of one file: cuda.h's calls, as pointers into a driver that it names. */
#ifndef VB_TESTS_CUDA_LOAD_H
#define VB_TESTS_CUDA_LOAD_H

#include <dlfcn.h>

#include "gpu/cuda.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a variable */
#define POINTER_TO(name, parameters) static int(*name) parameters;
CUDA_CALLS(POINTER_TO)

/* Makes the first GPU's primary context current. Returns NULL, or why it could not. */
static inline const char *cuda_load(const char *driver_name, void **context)
{
	void *driver = dlopen(driver_name, RTLD_NOW);

	if (!driver)
		return dlerror();
#define LOOK_UP(name, parameters)                                                                  \
	if (!(*(void **)&(name) = dlsym(driver, #name)))                                           \
		return "the driver lacks " #name;
	CUDA_CALLS(LOOK_UP)
	if (cuInit(0) || cuDevicePrimaryCtxRetain(context, 0) || cuCtxSetCurrent(*context))
		return "the driver gave no context";
	return NULL;
}

#endif
