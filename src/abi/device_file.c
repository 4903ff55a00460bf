#include "abi/device_file.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fork.h"
#include "base/lock.h"
#include "base/loop.h"
#include "base/sys.h"
#include "base/timer.h"

#define PAGE_FILES 1024
#define PAGES 1024
#define BRIEF_POLL (100 * VB_MICROSECOND)
#define CROWDED_PAUSE (200 * VB_MILLISECOND)

/* Open files by descriptor. Pages are never freed, so that they can be read without the lock. */
struct page {
	struct vb_file *_Atomic files[PAGE_FILES];
};

static struct page *_Atomic pages[PAGES];

/* The file that this thread last used, unless the thread has closed it itself. */
static VB_THREAD_LOCAL struct {
	const struct vb_file *file;
	int fd;
	const void *blocked_command; /* where the last write that blocked had its bytes */
} last_use;

static struct vb_file *recorded(int fd)
{
	struct page *page = (unsigned)fd < PAGES * PAGE_FILES ? pages[fd / PAGE_FILES] : NULL;

	return page ? page->files[fd % PAGE_FILES] : NULL;
}

bool vb_file_suspected(int fd)
{
	return recorded(fd) != NULL;
}

static bool inherited(const struct vb_file *file)
{
	return file->generation != vb_fork_generation;
}

/* A child of vfork shares our memory, but the descriptors that it closes are its own. */
static bool in_vfork_child(const struct vb_file *file)
{
	return !inherited(file) && file->owner != getpid();
}

static void release(struct vb_file *file, int fd)
{
	if (last_use.file == file)
		last_use.file = NULL;
	if (!inherited(file))
		file->ops->release(file);
	vb_flag_close(&file->flag);
	/* Only now, or another thread's command would slip past the hook into the bare socket. */
	pages[fd / PAGE_FILES]->files[fd % PAGE_FILES] = NULL;
	/* What an inherited file held is the parent's to end, and may still point to it. */
	if (!inherited(file))
		vb_free(file);
}

/* close_range, dup2 and raw system calls close a descriptor where no hook sees it. */
static void release_stale(int fd)
{
	struct vb_file *file = recorded(fd);

	if (!file || in_vfork_child(file))
		return;
	file->flag.fd = -1;
	release(file, fd);
}

struct vb_file *vb_file_find(int fd)
{
	struct vb_file *file = recorded(fd);

	if (!file || vb_flag_is_behind(&file->flag, fd))
		return file;
	release_stale(fd);
	return NULL;
}

static int make_room(int fd)
{
	if (fd >= PAGES * PAGE_FILES)
		return -EMFILE;
	if (!pages[fd / PAGE_FILES])
		pages[fd / PAGE_FILES] = vb_alloc(sizeof(struct page));
	release_stale(fd);
	return pages[fd / PAGE_FILES] ? 0 : -ENOMEM;
}

static int open_locked(struct vb_file *file, struct vb_device *device, int flags)
{
	int error = vb_flag_open(&file->flag);
	int fd = file->flag.fd;

	if (error)
		return error;
	error = make_room(fd);
	if (!error)
		error = file->ops->open(file, device, flags);
	if (error) {
		vb_flag_close(&file->flag);
		return error;
	}
	if (flags & O_NONBLOCK)
		vb_sys(SYS_fcntl, fd, F_SETFL, O_NONBLOCK);
	file->owner = getpid();
	file->generation = vb_fork_generation;
	pages[fd / PAGE_FILES]->files[fd % PAGE_FILES] = file;
	return fd;
}

int vb_file_open(const struct vb_file_ops *ops, struct vb_device *device, dev_t number, int flags)
{
	struct vb_file *file;
	int result;

	if (!ops)
		return -ENXIO;
	file = vb_alloc(ops->size);
	if (!file)
		return -ENOMEM;
	file->ops = ops;
	file->number = number;
	vb_lock();
	result = open_locked(file, device, flags);
	vb_unlock();
	if (result < 0)
		vb_free(file);
	return result;
}

int vb_file_close(int fd)
{
	struct vb_file *file;
	bool ours;

	vb_lock();
	file = vb_file_find(fd);
	ours = file && !in_vfork_child(file);
	if (ours)
		release(file, fd);
	vb_unlock();
	return ours ? 0 : VB_FILE_FOREIGN;
}

struct transfer {
	bool writing;
	const void *from;
	void *to;
	size_t size;
};

static ssize_t attempt(struct vb_file *file, const struct transfer *transfer)
{
	const struct vb_file_ops *ops = file->ops;

	if (inherited(file))
		return -EACCES;
	if (transfer->writing)
		return ops->write ? ops->write(file, transfer->from, transfer->size) : -EINVAL;
	return ops->read ? ops->read(file, transfer->to, transfer->size) : -EINVAL;
}

/*
 * On Linux, closing a file does not wake a thread that is blocked on it. Programs count on that:
 * they leave an event thread behind, which would take any error for a reason to exit.
 */
static ssize_t stay_blocked(void)
{
	pause();
	return -EINTR;
}

/*
 * The same event thread may instead be just on its way back when the file is closed, since the
 * close here follows the thread's last acknowledgement far sooner than on hardware. If it repeats a
 * command that it has blocked in, it is taken to have arrived in time. One that never had to block
 * may rely on the error, which then only waits for the program to exit first.
 */
ssize_t vb_file_after_bad_write(const void *buffer)
{
	static const struct timespec long_enough = { .tv_sec = 2 };

	if (!last_use.file || recorded(last_use.fd) == last_use.file)
		return -EBADF;
	last_use.file = NULL;
	if (buffer && buffer == last_use.blocked_command)
		return stay_blocked();
	vb_sys(SYS_nanosleep, &long_enough, NULL);
	return -EBADF;
}

/*
 * A peer that is running answers sooner than the thread could be woken, and wake us in turn. So a
 * blocking call first serves the links itself for a moment, giving way to whoever else can run.
 */
static void poll_briefly(int fd)
{
	static VB_THREAD_LOCAL uint64_t crowded_until;
	uint64_t give_up = vb_now() + BRIEF_POLL;
	bool waiting = give_up > crowded_until;

	while (waiting && vb_now() < give_up) {
		struct vb_file *file;

		vb_sys(SYS_sched_yield);
		vb_lock();
		vb_loop_progress();
		file = recorded(fd);
		waiting = file && !file->flag.raised;
		vb_unlock();
	}
	/* Giving way to a busy neighbour costs a whole time slice, and sleeping does not. */
	if (vb_now() > give_up + VB_MILLISECOND)
		crowded_until = vb_now() + CROWDED_PAUSE;
}

static bool is_non_blocking(int fd)
{
	long flags = vb_sys(SYS_fcntl, fd, F_GETFL);

	return flags > 0 && flags & O_NONBLOCK;
}

/* Repeats a transfer that could not be done at once, on the file with this inode. */
static ssize_t block(int fd, uint64_t inode, const struct transfer *transfer)
{
	last_use.blocked_command = transfer->from;
	poll_briefly(fd);
	for (bool slept = false;; slept = true) {
		ssize_t result = VB_FILE_FOREIGN;
		struct vb_file *file;

		vb_lock();
		file = slept ? vb_file_find(fd) : recorded(fd);
		if (file && file->flag.inode == inode)
			result = attempt(file, transfer);
		if (result == -EAGAIN)
			vb_loop_hand_over();
		vb_unlock();
		if (result == VB_FILE_FOREIGN)
			return stay_blocked();
		if (result != -EAGAIN)
			return result;
		result = vb_flag_wait(fd);
		if (result == -EINTR || result == -EAGAIN)
			return result;
	}
}

static ssize_t carry_out(int fd, const struct transfer *transfer)
{
	ssize_t result = VB_FILE_FOREIGN;
	struct vb_file *file;
	uint64_t inode = 0;
	bool blocks;

	vb_lock();
	file = vb_file_find(fd);
	if (file) {
		inode = file->flag.inode;
		last_use.file = file;
		last_use.fd = fd;
		result = attempt(file, transfer);
	}
	blocks = result == -EAGAIN && !is_non_blocking(fd);
	if (result == -EAGAIN && !blocks)
		vb_loop_hand_over();
	vb_unlock();
	if (blocks)
		result = block(fd, inode, transfer);
	return result == VB_FILE_TRY_LATER ? -EAGAIN : result;
}

ssize_t vb_file_read(int fd, void *buffer, size_t size)
{
	return carry_out(fd, &(struct transfer){ .to = buffer, .size = size });
}

ssize_t vb_file_write(int fd, const void *buffer, size_t size)
{
	return carry_out(fd, &(struct transfer){ .writing = true, .from = buffer, .size = size });
}

int vb_file_ioctl(int fd, unsigned long request, void *argument)
{
	struct vb_file *file;
	int result;

	vb_lock();
	file = vb_file_find(fd);
	if (!file)
		result = VB_FILE_FOREIGN;
	else if (inherited(file))
		result = -EACCES;
	else
		result = file->ops->ioctl ? file->ops->ioctl(file, request, argument) : -ENOTTY;
	vb_unlock();
	return result;
}

int vb_file_number(int fd, dev_t *number)
{
	struct vb_file *file;

	vb_lock();
	file = vb_file_find(fd);
	if (file)
		*number = file->number;
	vb_unlock();
	return file ? 0 : VB_FILE_FOREIGN;
}
