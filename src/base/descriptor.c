#include "base/descriptor.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/loop_private.h"
#include "base/notifier.h"
#include "base/sys.h"

#define PAGE_ENTRIES 1024
#define PAGES 1024
/* Above the numbers that programs choose by hand, or expect to get after closing everything. */
#define OUT_OF_THE_WAY 512

struct entry {
	int *_Atomic holder;
	uint64_t identity; /* of the held file */
	struct vb_notifier *_Atomic notifier;
};

/* Pages are never freed, so that they can be read without the lock. */
static struct {
	struct entry *_Atomic pages[PAGES];
	atomic_int limit;
	atomic_long process;
} table;

static struct entry *find(int fd)
{
	struct entry *page =
		(unsigned)fd < PAGES * PAGE_ENTRIES ? table.pages[fd / PAGE_ENTRIES] : NULL;

	return page ? &page[fd % PAGE_ENTRIES] : NULL;
}

int vb_fd_reserve(int fd)
{
	if (fd >= PAGES * PAGE_ENTRIES)
		return -EMFILE;
	if (!find(fd))
		table.pages[fd / PAGE_ENTRIES] = vb_alloc_array(PAGE_ENTRIES, sizeof(struct entry));
	if (!find(fd))
		return -ENOMEM;
	if (!table.process)
		vb_fds_adopt();
	if (fd >= table.limit)
		table.limit = fd + 1;
	return 0;
}

uint64_t vb_fd_identity(int fd)
{
	struct stat status = { 0 };

	vb_sys(SYS_fstat, fd, &status);
	return status.st_ino ^ (uint64_t)status.st_dev << 40;
}

int vb_fd_hold(int *fd)
{
	int err = *fd < 0 ? 0 : vb_fd_reserve(*fd);
	struct entry *entry = find(*fd);

	if (!entry)
		return err;
	entry->identity = vb_fd_identity(*fd);
	entry->holder = fd;
	return 0;
}

bool vb_fd_drop(const int *fd)
{
	struct entry *entry = find(*fd);

	if (!entry || !entry->holder)
		return true;
	return atomic_exchange(&entry->holder, NULL) != fd ||
	       entry->identity == vb_fd_identity(*fd);
}

int vb_fd_set_notifier(int fd, struct vb_notifier *notifier)
{
	int err = vb_fd_reserve(fd);
	struct entry *entry = find(fd);

	if (entry)
		entry->notifier = notifier;
	return err;
}

struct vb_notifier *vb_fd_notifier(int fd)
{
	struct entry *entry = find(fd);

	return entry ? entry->notifier : NULL;
}

bool vb_fd_is_known(int fd)
{
	struct entry *entry = find(fd);

	return entry && (entry->holder || entry->notifier);
}

int vb_fd_limit(void)
{
	return table.limit;
}

void vb_fds_adopt(void)
{
	table.process = vb_sys(SYS_getpid);
}

bool vb_fds_are_current(void)
{
	return table.process == vb_sys(SYS_getpid);
}

static int *holder_of(int fd)
{
	struct entry *entry = find(fd);

	return entry && entry->holder && entry->identity == vb_fd_identity(fd) ? entry->holder
									       : NULL;
}

static uint64_t half_the_limit(void)
{
	struct rlimit64 files = { .rlim_cur = RLIM64_INFINITY };

	vb_sys(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &files);
	return files.rlim_cur / 2;
}

bool vb_fds_are_scarce(void)
{
	long lowest_free = vb_sys(SYS_eventfd2, 0, O_CLOEXEC);

	if (lowest_free < 0)
		return true;
	vb_sys(SYS_close, lowest_free);
	return (uint64_t)lowest_free >= half_the_limit();
}

static int first_number_out_of_the_way(void)
{
	return (int)VB_MIN(half_the_limit(), OUT_OF_THE_WAY);
}

static int move(int *holder, int lowest)
{
	int from = *holder, to = (int)vb_sys(SYS_fcntl, from, F_DUPFD_CLOEXEC, lowest);
	int err = to < 0 ? to : vb_fd_reserve(to);

	vb_claim_all();
	if (!err)
		err = vb_watches_renumber(from, to);
	if (err) {
		vb_close(&to);
		return err;
	}
	vb_fd_drop(holder);
	*holder = to;
	vb_fd_hold(holder);
	vb_loop_release_number(from);
	vb_close(&from);
	return 0;
}

int vb_fd_vacate(int fd)
{
	int *holder = holder_of(fd), err;

	if (!holder)
		return 0;
	err = move(holder, first_number_out_of_the_way());
	if (err == -EMFILE)
		err = move(holder, STDERR_FILENO + 1);
	return err ? err : 1;
}

void vb_fds_close(int first, int last)
{
	int high = first_number_out_of_the_way();

	/* The program's own go first: that makes room, and may be the end of some of ours. */
	for (int fd = first; fd <= last; fd++)
		if (!vb_notifier_close_descriptor(fd) && !holder_of(fd))
			vb_sys(SYS_close, fd);
	for (int fd = first; fd <= last && fd < high; fd++)
		if (holder_of(fd))
			move(holder_of(fd), high);
}
