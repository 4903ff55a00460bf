/* A descriptor for the program to poll: readable exactly while the flag is raised. */
#ifndef VB_BASE_FLAG_H
#define VB_BASE_FLAG_H

#include "base/list.h"

/*
 * `fd` is one end of a Unix socket pair, so it has an inode of its own. It blocks unless the
 * program sets O_NONBLOCK. A forked child gets a pair of its own under the same numbers.
 */
struct vb_flag {
	int fd;
	int raising_fd;
	uint64_t inode; /* of `fd`; a new one in a forked child, before the fork hooks run */
	uint64_t raising_inode;
	bool raised;
	struct vb_list node;
};

int vb_flag_open(struct vb_flag *flag);
/* Leaves an end alone if the program has closed it already, as closefrom closes both. */
void vb_flag_close(struct vb_flag *flag);
void vb_flag_set(struct vb_flag *flag, bool raised);
/* Asks the kernel, since the program can close or replace a descriptor where no hook sees it. */
bool vb_flag_is_behind(const struct vb_flag *flag, int fd);

/* Gives every flag a new pair. For fork.c. */
void vb_flags_renew(void);

/*
 * Waits, without the lock, until the flag behind `fd` is raised. Like a read of a device file, it
 * is a cancellation point, honours O_NONBLOCK (-EAGAIN) and SA_RESTART (-EINTR). Returns -EBADF
 * when the flag is closed meanwhile. Call vb_loop_hand_over before releasing the lock.
 */
int vb_flag_wait(int fd);
/* The same for a caller that holds the lock. After -EBADF, the flag's owner may have been freed. */
int vb_flag_await(const struct vb_flag *flag);

#endif
