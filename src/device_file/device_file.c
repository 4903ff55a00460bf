#include "device_file/device_file.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fork.h"
#include "base/lock.h"
#include "base/loop.h"
#include "base/sys.h"
#include "base/timer.h"
#include "observe/observe.h"
#include "verbs/device.h"

#define BRIEF_POLL (100 * VB_MICROSECOND)
#define CROWDED_PAUSE (200 * VB_MILLISECOND)
#define LATE_ERROR_S 2

/* The file on which this thread last asked for an event, unless the thread has closed it itself. */
static VB_THREAD_LOCAL struct {
	const struct vb_file_ops *ops;
	uint64_t identity;
	bool blocked; /* it has had to wait for one there */
} last_wait;

static bool inherited(const struct vb_file *file)
{
	return file->generation != vb_fork_generation;
}

static void release_devices(struct vb_devices devices)
{
	for (unsigned i = 0; i < devices.count; i++)
		vb_device_release(devices.at[i]);
}

static void release(struct vb_notifier *notifier)
{
	struct vb_file *file = vb_container_of(notifier, struct vb_file, notifier);
	struct vb_devices devices = file->devices;

	if (last_wait.identity == notifier->identity)
		last_wait.ops = NULL;
	vb_notifier_close(notifier, -1);
	if (file->calls && !inherited(file))
		return;
	/* What an inherited file held is the parent's to end, and may still point to it. */
	if (!inherited(file)) {
		file->ops->release(file);
		vb_free(file);
	}
	release_devices(devices);
}

static ssize_t end_call(struct vb_file *file, ssize_t result)
{
	if (!--file->calls && !file->notifier.fd_count)
		release(&file->notifier);
	return result;
}

static struct vb_file *file_of(struct vb_notifier *notifier)
{
	return notifier && notifier->closed == release
		       ? vb_container_of(notifier, struct vb_file, notifier)
		       : NULL;
}

struct vb_file *vb_file_find(int fd)
{
	return file_of(vb_notifier_find(fd));
}

/* The program may have closed its descriptor, and kept the file open through a duplicate. */
static struct vb_file *find_again(struct vb_notifier *notifier, uint64_t identity)
{
	return file_of(notifier && notifier->identity == identity
			       ? notifier
			       : vb_notifier_with_identity(identity));
}

static int open_locked(struct vb_file *file, int flags)
{
	int error = file->ops->open(file, flags);

	if (error)
		return error;
	file->generation = vb_fork_generation;
	error = vb_notifier_open(&file->notifier);
	if (error) {
		file->ops->release(file);
		return error;
	}
	if (flags & O_NONBLOCK)
		vb_sys(SYS_fcntl, file->notifier.fd, F_SETFL, O_NONBLOCK);
	return file->notifier.fd;
}

int vb_file_open(const struct vb_file_ops *ops, struct vb_devices devices, dev_t number, int flags)
{
	struct vb_file *file;
	int result;

	if (!ops)
		return -ENXIO;
	file = vb_alloc(ops->size);
	if (!file)
		return -ENOMEM;
	*file = (struct vb_file){ .ops = ops,
				  .devices = devices,
				  .notifier = { .closed = release,
						.writable = ops->polls_writable },
				  .number = number };
	vb_lock();
	for (unsigned i = 0; i < devices.count; i++)
		vb_device_hold(devices.at[i]);
	result = open_locked(file, flags);
	if (result < 0)
		release_devices(devices);
	vb_unlock();
	if (result < 0)
		vb_free(file);
	return result;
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
	if (transfer->writing ? !ops->write : !ops->read)
		return -EINVAL;
	file->calls++;
	return end_call(file, transfer->writing ? ops->write(file, transfer->from, transfer->size)
						: ops->read(file, transfer->to, transfer->size));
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
 * close here follows the thread's last acknowledgement far sooner than on hardware. If it has
 * blocked there before, it is taken to have arrived in time. One that never had to block may rely
 * on the error, which then only waits for the program to exit first. The descriptor may be any
 * number, since librdmacm has read it from the channel that it just freed.
 */
ssize_t vb_file_after_bad_write(const void *buffer, size_t size)
{
	const struct vb_file_ops *ops = last_wait.ops;
	bool is_open;

	if (!ops || vb_lab.chaos || !ops->asks_for_event(buffer, size))
		return -EBADF;
	vb_lock();
	is_open = vb_notifier_with_identity(last_wait.identity);
	if (!is_open)
		VB_OBSERVE(allowed, "rdma_get_cm_event on a channel that another thread has "
				    "destroyed was made to wait; on Linux it fails at once");
	vb_unlock();
	if (is_open)
		return -EBADF;
	last_wait.ops = NULL;
	if (last_wait.blocked)
		return stay_blocked();
	sleep(LATE_ERROR_S);
	return -EBADF;
}

static void note_wait(const struct vb_file *file, const struct transfer *transfer)
{
	const struct vb_file_ops *ops = file->ops;

	if (!ops->asks_for_event || !ops->asks_for_event(transfer->from, transfer->size))
		return;
	last_wait.blocked &= last_wait.identity == file->notifier.identity;
	last_wait.ops = ops;
	last_wait.identity = file->notifier.identity;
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
		struct vb_notifier *notifier;

		vb_sys(SYS_sched_yield);
		vb_lock();
		vb_loop_progress(vb_thread.held);
		notifier = vb_fd_notifier(fd);
		waiting = notifier && !vb_notifier_is_set(notifier);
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

/* Repeats a transfer that could not be done at once, on the file with this identity. */
static ssize_t block(int fd, uint64_t identity, const struct transfer *transfer)
{
	last_wait.blocked |= last_wait.identity == identity;
	poll_briefly(fd);
	for (bool slept = false;; slept = true) {
		ssize_t result = VB_FILE_FOREIGN;
		struct vb_file *file;

		vb_lock();
		file = find_again(slept ? vb_notifier_find(fd) : vb_fd_notifier(fd), identity);
		if (file) {
			fd = file->notifier.fd;
			result = attempt(file, transfer);
		}
		if (result == -EAGAIN)
			vb_loop_hand_over();
		vb_unlock();
		if (result == VB_FILE_FOREIGN)
			return stay_blocked();
		if (result != -EAGAIN)
			return result;
		result = vb_notifier_wait(fd);
		if (result == -EINTR || result == -EAGAIN)
			return result;
	}
}

static ssize_t carry_out(int fd, const struct transfer *transfer)
{
	ssize_t result = VB_FILE_FOREIGN;
	struct vb_file *file;
	uint64_t identity = 0;
	bool blocks;

	vb_lock();
	file = vb_file_find(fd);
	if (file) {
		identity = file->notifier.identity;
		if (transfer->writing)
			note_wait(file, transfer);
		result = attempt(file, transfer);
	}
	blocks = result == -EAGAIN && !is_non_blocking(fd);
	if (result == -EAGAIN && !blocks) {
		last_wait.ops = NULL;
		vb_loop_hand_over();
	}
	vb_unlock();
	if (blocks)
		result = block(fd, identity, transfer);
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

static int control(struct vb_file *file, unsigned long request, void *argument)
{
	if (!file->ops->ioctl)
		return -ENOTTY;
	file->calls++;
	return (int)end_call(file, file->ops->ioctl(file, request, argument));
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
		result = control(file, request, argument);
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
