/* late_loader LIBRARY: finds verbs at run time, as NCCL does, and names the first device. */
#define _GNU_SOURCE 1
#include <dlfcn.h>
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>

static void *library;

static void *find(const char *name)
{
	void *symbol = dlvsym(library, name, "IBVERBS_1.1");

	if (!symbol)
		errx(1, "%s", dlerror());
	return symbol;
}

#define CALL(function) ((__typeof__(function) *)find(#function))

int main(int argc, char **argv)
{
	struct ibv_context *context;
	struct ibv_device **devices;

	if (argc != 2 || !(library = dlopen(argv[1], RTLD_NOW)))
		errx(1, "cannot load the library: %s", dlerror());
	devices = CALL(ibv_get_device_list)(NULL);
	if (!devices || !devices[0] || !(context = CALL(ibv_open_device)(devices[0])))
		err(1, "no device");
	puts(CALL(ibv_get_device_name)(devices[0]));
	CALL(ibv_free_device_list)(devices);
	return CALL(ibv_close_device)(context) || dlclose(library);
}
