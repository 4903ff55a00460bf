#include "lab/run.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/build_id.h"
#include "base/log.h"
#include "base/quantity.h"
#include "base/random.h"
#include "base/storage.h"
#include "base/sys.h"

/* Out of the way of the descriptors that scripts name. */
#define LOWEST_FD 200

static struct vb_run *map(int fd)
{
	void *block = mmap(NULL, sizeof(struct vb_run), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	return block == MAP_FAILED ? NULL : block;
}

/* Returns a descriptor that programs inherit, or a negative errno. */
static int create_file(void)
{
	int fd = vb_memory_file("verbatim-run", sizeof(struct vb_run));
	int high = fd < 0 ? fd : fcntl(fd, F_DUPFD, LOWEST_FD);

	if (high < 0) {
		fcntl(fd, F_SETFD, 0);
		return fd;
	}
	vb_close(&fd);
	return high;
}

struct vb_run *vb_run_create(int *fd)
{
	struct vb_run *run;
	char name[64];

	*fd = create_file();
	if (*fd < 0) {
		errno = -*fd;
		return NULL;
	}
	run = map(*fd);
	if (!run) {
		vb_close(fd);
		return NULL;
	}
	run->token = vb_random64();
	snprintf(name, sizeof(name), "%s:%d:%d:%" PRIu64, vb_build_id, getpid(), *fd, run->token);
	if (!setenv(VB_RUN_VARIABLE, name, true))
		return run;
	vb_run_release(run, *fd);
	return NULL;
}

void vb_run_release(struct vb_run *run, int fd)
{
	munmap(run, sizeof(*run));
	vb_close(&fd);
}

static struct vb_run *map_if_ours(int fd, uint64_t token)
{
	uint64_t found = 0;

	vb_sys(SYS_pread64, fd, &found, sizeof(found), 0);
	return found == token ? map(fd) : NULL;
}

/*
 * The descriptor is inherited across users and namespaces, but mpirun and Python close it. The
 * launcher's own copy serves those.
 */
static struct vb_run *find(uint64_t launcher, uint64_t number, uint64_t token)
{
	struct vb_run *run = map_if_ours((int)number, token);
	char path[64];
	int fd;

	if (run)
		return run;
	snprintf(path, sizeof(path), "/proc/%" PRIu64 "/fd/%" PRIu64, launcher, number);
	fd = (int)vb_sys(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	run = map_if_ours(fd, token);
	vb_close(&fd);
	return run;
}

struct vb_run *vb_run_join(void)
{
	const char *name = secure_getenv(VB_RUN_VARIABLE);
	char copy[64], *rest = copy;
	struct vb_run *run = NULL;
	uint64_t parts[3];
	size_t count = 0;

	if (!name || !*name)
		return NULL;
	snprintf(copy, sizeof(copy), "%s", name);
	if (strcmp(strsep(&rest, ":"), vb_build_id) != 0) {
		vb_warn("%s was started by another build of verbatim, so it gets none of that "
			"run's faults, checks or capture",
			program_invocation_short_name);
		return NULL;
	}
	while (rest && count < VB_COUNT(parts) &&
	       vb_parse_number(strsep(&rest, ":"), &parts[count]))
		count++;
	if (count == VB_COUNT(parts))
		run = find(parts[0], parts[1], parts[2]);
	if (!run)
		vb_warn("%s is out of reach of the `verbatim run` that started it, so it gets none "
			"of that run's faults, checks or capture",
			program_invocation_short_name);
	return run;
}
