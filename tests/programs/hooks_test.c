/* The libc hooks: the calls that shell tools do not make, and the program's own signal handlers. */
/* devices: iwarp roce wire ib */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "programs/support/cm.h"

#include <rdma/rdma_cma_abi.h>

#define CLASS "/sys/class/infiniband"

int ibv_read_sysfs_file(const char *directory, const char *file, char *buffer, size_t size);

static void sysfs_agrees_with_the_verbs(void **state)
{
	struct ibv_context *context = ((struct cm_pair *)*state)->listener.id->verbs;
	const char *home = context->device->ibdev_path;
	char text[64], pattern[PATH_MAX];
	struct ibv_port_attr port;
	union ibv_gid gid;
	glob_t found;

	assert_int_equal(ibv_query_port(context, 1, &port), 0);
	assert_int_equal(ibv_query_gid(context, 1, 0, &gid), 0);
	assert_int_equal(ibv_read_sysfs_file(home, "ports/1/gids/0", text, sizeof(text)), 39);
	for (int i = 0; i < 8; i++)
		assert_int_equal(strtol(text + 5 * i, NULL, 16),
				 gid.raw[2 * i] << 8 | gid.raw[2 * i + 1]);
	assert_true(ibv_read_sysfs_file(home, "ports/1/lid", text, sizeof(text)) > 0);
	assert_int_equal(strtol(text, NULL, 0), port.lid);
	assert_int_equal(ibv_read_sysfs_file(home, "node_guid", text, 4), -1);

	snprintf(pattern, sizeof(pattern), "%s/ports/*/gids/*", home);
	assert_int_equal(glob(pattern, 0, NULL, &found), 0);
	assert_int_equal(found.gl_pathc, port.gid_tbl_len);
	globfree(&found);
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static void directories_behave(void **state)
{
	DIR *directory = opendir(CLASS);
	struct dirent **list;
	struct stat status;
	char path[PATH_MAX];
	long position;

	assert_int_equal(scandir(CLASS, &list, is_visible, alphasort), 1);
	assert_string_equal(list[0]->d_name, getenv("DEVICE"));
	assert_non_null(directory);
	assert_string_equal(readdir(directory)->d_name, ".");
	position = telldir(directory);
	while (readdir(directory))
		;
	seekdir(directory, position);
	assert_string_equal(readdir(directory)->d_name, "..");

	assert_done(fstatat(dirfd(directory), list[0]->d_name, &status, AT_SYMLINK_NOFOLLOW));
	assert_true(S_ISLNK(status.st_mode));
	assert_int_equal(status.st_ino, list[0]->d_ino);
	assert_done(faccessat(dirfd(directory), "../net", R_OK, 0));
	assert_non_null(realpath(CLASS "/.//", path));
	assert_string_equal(path, CLASS);
	assert_refused(open(CLASS, O_WRONLY), EISDIR);
	assert_done(closedir(directory));
	free(list[0]);
	free(list);
}

static void other_paths_are_left_alone(void **state)
{
	struct stat status;
	int fd;

	assert_done(mkdir("infiniband", 0700));
	errno = 0;
	fd = open("infiniband/rdma_cm", O_CREAT | O_WRONLY, 0640);
	assert_int_equal(errno, 0);
	assert_done(fstat(fd, &status));
	assert_int_equal(status.st_mode, S_IFREG | 0640);
	assert_done(close(fd));
	assert_refused(stat("/sys/class/misc/rdma_cm_other", &status), ENOENT);
}

static void a_hooks_first_call_leaves_dlerror_alone(void **state)
{
	char text[8];

	assert_null(dlopen("libnot-there.so", RTLD_NOW));
	assert_refused(readlinkat(AT_FDCWD, "not-there", text, sizeof(text)), ENOENT);
	assert_non_null(dlerror());
}

static void the_hosts_devices_are_out_of_reach(void **state)
{
	assert_refused(open("/dev/infiniband/uverbs1", O_RDWR), ENOENT);
	assert_refused(access("/sys/class/infiniband_cm", F_OK), ENOENT);
}

static sigjmp_buf landing;
static volatile sig_atomic_t faults;

static void on_fault(int number)
{
	faults++;
	siglongjmp(landing, 1);
}

/* A reply to unmapped memory is a fault of ours, and a store there one of the program's. */
static void the_program_gets_its_own_faults_and_no_others(void **state)
{
	volatile char *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ucma_abi_create_id command = { UCMA_CMD_CREATE_ID, sizeof(command) - 8, 4,
					      .response = (uintptr_t)page, .ps = RDMA_PS_TCP };
	int fd = ((struct cm_pair *)*state)->listener.channel->fd;
	struct sigaction before, now;

	assert_done(sigaction(SIGSEGV, NULL, &before));
	assert_ptr_equal(signal(SIGSEGV, on_fault), before.sa_handler);
	assert_done(sigaction(SIGSEGV, NULL, &now));
	assert_ptr_equal(now.sa_handler, on_fault);

	if (!sigsetjmp(landing, 1))
		assert_refused(write(fd, &command, sizeof(command)), EFAULT);
	assert_int_equal(faults, 0);
	if (!sigsetjmp(landing, 1))
		*page = 1;
	assert_int_equal(faults, 1);
	assert_done(sigaction(SIGSEGV, &before, NULL));
	munmap((void *)page, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		LISTENING(sysfs_agrees_with_the_verbs),
		cmocka_unit_test(directories_behave),
		cmocka_unit_test(other_paths_are_left_alone),
		cmocka_unit_test(a_hooks_first_call_leaves_dlerror_alone),
		cmocka_unit_test(the_hosts_devices_are_out_of_reach),
		LISTENING(the_program_gets_its_own_faults_and_no_others),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
