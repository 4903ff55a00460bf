/* A descriptor for the program to poll: readable exactly while the notifier is set. */
#ifndef VB_BASE_NOTIFIER_H
#define VB_BASE_NOTIFIER_H

#include "base/list.h"

/*
 * The program gets one end of a Unix socket pair, which blocks unless it sets O_NONBLOCK, and which
 * it may duplicate and close at will. A forked child gets a pair of its own under the same numbers.
 * Set the first two members if need be, and zero the rest.
 */
struct vb_notifier {
	/* The program has closed its last descriptor. May free the notifier, and release the lock.
	 */
	void (*closed)(struct vb_notifier *notifier);
	bool writable; /* to poll; the kernel's event files never are */

	int fd; /* any one of the program's descriptors for it, or -1 */
	uint32_t fd_count;
	int raising_fd;
	uint64_t identity; /* of `fd`; a new one in a forked child, before the fork hooks run */
	uint8_t tokens;	   /* bytes in the socket */
	struct vb_list node;
};

int vb_notifier_open(struct vb_notifier *notifier);
/* Also closes `fd`, if that is still one of the program's descriptors for it. */
void vb_notifier_close(struct vb_notifier *notifier, int fd);

/* Call for each event: an edge-triggered epoll gets an edge even if it was set already. */
void vb_notifier_set(struct vb_notifier *notifier);
void vb_notifier_clear(struct vb_notifier *notifier);

static inline bool vb_notifier_is_set(const struct vb_notifier *notifier)
{
	return notifier->tokens;
}

/* The notifier behind one of the program's descriptors, or NULL. */
struct vb_notifier *vb_notifier_find(int fd);
/* NULL once it is closed. */
struct vb_notifier *vb_notifier_with_identity(uint64_t identity);

/* The program closes `fd`. Returns false, having done nothing, if there is no notifier behind it.
 */
bool vb_notifier_close_descriptor(int fd);
/*
 * The program has made `copy` a duplicate of `original`; either may be or have been a notifier's.
 * On failure `copy` is closed.
 */
int vb_notifier_note_duplicate(int original, int copy);

/* Gives every notifier a new pair. For fork.c. */
void vb_notifiers_renew(void);

/*
 * Waits, without the lock, until the notifier behind `fd` is set. Like a read of a device file,
 * it is a cancellation point, honours O_NONBLOCK (-EAGAIN) and SA_RESTART (-EINTR). Returns -EBADF
 * when the notifier is closed meanwhile. Call vb_loop_hand_over before releasing the lock.
 */
int vb_notifier_wait(int fd);
/* The same for a caller that holds the lock. After -EBADF, the notifier's owner may have been
 * freed. */
int vb_notifier_await(const struct vb_notifier *notifier);

#endif
