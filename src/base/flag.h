/* A descriptor for the program to poll: readable exactly while the flag is raised. */
#ifndef VB_BASE_FLAG_H
#define VB_BASE_FLAG_H

#include "base/list.h"

/*
 * The program gets one end of a Unix socket pair, which blocks unless it sets O_NONBLOCK, and which
 * it may duplicate and close at will. A forked child gets a pair of its own under the same numbers.
 * Set the first two members if need be, and zero the rest.
 */
struct vb_flag {
	/* The program has closed its last descriptor. May free the flag, and release the lock. */
	void (*closed)(struct vb_flag *flag);
	bool writable; /* to poll; the kernel's event files never are */

	int fd; /* any one of the program's descriptors for it, or -1 */
	uint32_t fd_count;
	int raising_fd;
	uint64_t identity; /* of `fd`; a new one in a forked child, before the fork hooks run */
	uint8_t tokens;	   /* bytes in the socket */
	struct vb_list node;
};

int vb_flag_open(struct vb_flag *flag);
/* Also closes `fd`, if that is still one of the program's descriptors for it. */
void vb_flag_close(struct vb_flag *flag, int fd);

/* Call for each event: an edge-triggered epoll gets an edge even if it was raised already. */
void vb_flag_raise(struct vb_flag *flag);
void vb_flag_lower(struct vb_flag *flag);

static inline bool vb_flag_is_raised(const struct vb_flag *flag)
{
	return flag->tokens;
}

/* The flag behind one of the program's descriptors, or NULL. */
struct vb_flag *vb_flag_find(int fd);
/* NULL once it is closed. */
struct vb_flag *vb_flag_with_identity(uint64_t identity);

/* The program closes `fd`. Returns false, having done nothing, if there is no flag behind it. */
bool vb_flag_close_descriptor(int fd);
/*
 * The program has made `copy` a duplicate of `original`; either may be or have been a flag's. On
 * failure `copy` is closed.
 */
int vb_flag_note_duplicate(int original, int copy);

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
