/*
 * The files under /dev/infiniband, served inside the process.
 *
 * The program holds a real descriptor, so poll, epoll and O_NONBLOCK need no help. The libc hooks
 * turn its open, read, write, ioctl and last close into the operations below, which run under the
 * process lock and return a negative errno on failure.
 */
#ifndef VB_DEVICE_FILE_DEVICE_FILE_H
#define VB_DEVICE_FILE_DEVICE_FILE_H

#include <sys/types.h>

#include "base/descriptor.h"
#include "base/notifier.h"
#include "verbs/devices.h"

struct vb_file;

/*
 * Any but `release` may release the lock for a while, but none waits for input. When read or write
 * returns -EAGAIN on a blocking descriptor, the caller waits without the lock until the file is
 * readable, and then repeats the call. An operation left NULL fails as on a kernel file that lacks
 * it.
 */
struct vb_file_ops {
	size_t size; /* of the zeroed structure to allocate, which starts with a struct vb_file */
	bool polls_writable;
	int (*open)(struct vb_file *file, int flags);
	ssize_t (*read)(struct vb_file *file, void *buffer, size_t size);
	ssize_t (*write)(struct vb_file *file, const void *buffer, size_t size);
	int (*ioctl)(struct vb_file *file, unsigned long request, void *argument);
	/* Optional. Whether these bytes are the command that waits for an event. */
	bool (*asks_for_event)(const void *buffer, size_t size);
	/* Not called in a forked child, where an inherited file only answers EACCES. */
	void (*release)(struct vb_file *file);
};

/* For a read or write that fails with EAGAIN, which waiting for the file would not cure. */
#define VB_FILE_TRY_LATER (-4097)

/* Its operations set and clear `notifier`; the rest is private to device_file.c. */
struct vb_file {
	const struct vb_file_ops *ops;
	struct vb_devices devices; /* which it keeps open */
	struct vb_notifier notifier;
	dev_t number;
	uint32_t generation;
	uint32_t calls; /* under way; as on Linux, the last of them releases a closed file */
};

/* The file behind one of the program's descriptors, or NULL. */
struct vb_file *vb_file_find(int fd);

extern const struct vb_file_ops vb_rdma_cm_file;
extern const struct vb_file_ops vb_umad_file;
extern const struct vb_file_ops vb_issm_file;

/*
 * For the hooks, which call these without the lock. vb_file_suspected() is all that an unrelated
 * descriptor costs, and is safe in a signal handler. The others answer VB_FILE_FOREIGN when the
 * descriptor turns out not to be ours.
 */
#define VB_FILE_FOREIGN (-4096)

static inline bool vb_file_suspected(int fd)
{
	return vb_fd_notifier(fd) != NULL;
}

int vb_file_open(const struct vb_file_ops *ops, struct vb_devices devices, dev_t number, int flags);
ssize_t vb_file_read(int fd, void *buffer, size_t size);
ssize_t vb_file_write(int fd, const void *buffer, size_t size);
int vb_file_ioctl(int fd, unsigned long request, void *argument);
int vb_file_number(int fd, dev_t *number);
/* The error to report for a write that got EBADF, perhaps on a closed file of ours. */
ssize_t vb_file_after_bad_write(const void *buffer, size_t size);

#endif
