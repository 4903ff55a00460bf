/* The ways into the sysfs tree that libc takes by itself, and files that are read again. */
/* devices: roce */
#include <dirent.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "programs/support/cm.h"

#define DEVICE "/sys/class/infiniband/vb_roce0"
#define HOME "/sys/devices/pci7662:01/7662:01:00.0"

ssize_t __readlink_chk(const char *name, char *buffer, size_t size, size_t room);

static void a_real_directory_leads_in(void **state)
{
	int classes = open("/sys/class", O_RDONLY | O_DIRECTORY);
	int fd = openat(classes, "infiniband/vb_roce0/node_type", O_RDONLY);
	struct dirent **list;
	char text[16] = "";

	assert_true(read(fd, text, sizeof(text)) > 0);
	assert_string_equal(text, "1: CA\n");
	assert_int_equal(scandirat(classes, "infiniband", &list, NULL, alphasort), 3);
	assert_string_equal(list[2]->d_name, "vb_roce0");
	for (int i = 0; i < 3; i++)
		free(list[i]);
	free(list);
	close(fd);
	close(classes);
}

static void links_resolve(void **state)
{
	char *path = canonicalize_file_name(DEVICE "/device/infiniband/vb_roce0/..");
	char target[PATH_MAX] = "";
	struct statfs system;
	glob_t found;

	assert_string_equal(path, HOME "/infiniband");
	free(path);
	assert_true(__readlink_chk(DEVICE "/device", target, sizeof(target), sizeof(target)) > 0);
	assert_string_equal(target, "../../../7662:01:00.0");
	assert_refused(open(DEVICE, O_RDONLY | O_NOFOLLOW), ELOOP);
	assert_done(statfs(DEVICE, &system));
	assert_int_equal(system.f_type, SYSFS_MAGIC);
	assert_int_equal(glob("/sys/*/infini*/vb_*/fw_ver", 0, NULL, &found), 0);
	assert_string_equal(found.gl_pathv[0], DEVICE "/fw_ver");
	globfree(&found);
}

static void raw_entries_come_one_by_one(void **state)
{
	int fd = open(DEVICE "/ports", O_RDONLY | O_DIRECTORY);
	struct dirent64 entry;

	for (int i = 0; i < 3; i++)
		assert_int_equal(getdents64(fd, &entry, 24), 24);
	assert_string_equal(entry.d_name, "1");
	assert_int_equal(getdents64(fd, &entry, sizeof(entry)), 0);
	close(fd);
}

static void a_shared_directory_keeps_its_place(void **state)
{
	DIR *directory = opendir("/dev");
	struct dirent *entry;
	long before = 0, start = telldir(directory);

	while ((entry = readdir(directory)) && strcmp(entry->d_name, "infiniband") != 0)
		before = telldir(directory);
	assert_non_null(entry);
	seekdir(directory, start);
	assert_non_null(readdir(directory));
	seekdir(directory, before);
	assert_string_equal(readdir(directory)->d_name, "infiniband");
	assert_null(readdir(directory));
	closedir(directory);
}

static int states, links, directories;

static int count_entry(const char *path, const struct stat *status, int type, struct FTW *where)
{
	states += !strcmp(path + where->base, "state") && !strcmp(path, DEVICE "/ports/1/state");
	links += type == FTW_SL;
	directories += type == FTW_D;
	return strcmp(path + where->base, "gid_attrs") ? FTW_CONTINUE : FTW_SKIP_SUBTREE;
}

static void walks_see_the_same(void **state)
{
	FTS *walk = fts_open((char *[]){ DEVICE, NULL }, FTS_PHYSICAL | FTS_COMFOLLOW, NULL);
	int entered = 0, left = 0;

	assert_done(nftw(DEVICE "/", count_entry, 4, FTW_PHYS | FTW_ACTIONRETVAL));
	assert_int_equal(states, 1);
	assert_int_equal(links, 2);
	for (FTSENT *entry; (entry = fts_read(walk));) {
		if (entry->fts_info == FTS_D && !strcmp(entry->fts_name, "gid_attrs"))
			fts_set(walk, entry, FTS_SKIP);
		entered += entry->fts_info == FTS_D;
		left += entry->fts_info == FTS_DP;
		states -= !strcmp(entry->fts_path, DEVICE "/ports/1/state");
	}
	assert_done(fts_close(walk));
	assert_int_equal(states, 0);
	assert_int_equal(entered, directories);
	assert_int_equal(left, directories);
}

static long number_in(int fd)
{
	char text[32] = "";

	assert_true(pread(fd, text, sizeof(text) - 1, 0) > 0);
	return strtol(text, NULL, 10);
}

static long number_on(FILE *stream)
{
	char text[32];

	rewind(stream);
	assert_non_null(fgets(text, sizeof(text), stream));
	return strtol(text, NULL, 10);
}

static void a_counter_moves_when_read_again(void **state)
{
	const char *path = DEVICE "/ports/1/counters/port_rcv_packets";
	struct cm_pair *pair = *state;
	FILE *stream = freopen(path, "r", fopen("/dev/null", "r"));
	int fd = open(path, O_RDONLY);
	long before = number_in(fd);

	setvbuf(stream, NULL, _IONBF, 0);
	assert_int_equal(number_on(stream), before);
	cm_exchange(&pair->client, &pair->server, "count me");
	assert_true(number_in(fd) > before);
	assert_true(number_on(stream) > before);
	fclose(stream);
	close(fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_real_directory_leads_in),
		cmocka_unit_test(links_resolve),
		cmocka_unit_test(raw_entries_come_one_by_one),
		cmocka_unit_test(a_shared_directory_keeps_its_place),
		cmocka_unit_test(walks_see_the_same),
		CONNECTED(a_counter_moves_when_read_again),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
