/*
 * Which descriptor numbers are the library's. It shares the table with a program that knows nothing
 * of its sockets, and may close any number, or dup2 over it. So a descriptor that we hold moves to
 * another number first, and one that we handed out (notifier.h) is given up.
 */
#ifndef VB_BASE_DESCRIPTOR_H
#define VB_BASE_DESCRIPTOR_H

#include "base/base.h"

struct vb_notifier;

/*
 * For any descriptor that stays open while the lock is released; watches do it themselves. Until
 * vb_close, `*fd` must stay in place and must not be copied, since its value may change.
 */
int vb_fd_hold(int *fd);
/* After this has succeeded, holding that number cannot fail. */
int vb_fd_reserve(int fd);
/* For vb_close. False if the number has become the program's where no hook could see it. */
bool vb_fd_drop(const int *fd);

/* For notifier.c: the notifier that the program reaches through `fd`. Setting NULL cannot fail. */
int vb_fd_set_notifier(int fd, struct vb_notifier *notifier);

/* These four need no lock, and are safe in a signal handler. */
struct vb_notifier *vb_fd_notifier(int fd);
/* Whether `fd` is held, or leads to a notifier. */
bool vb_fd_is_known(int fd);
/* One more than the highest number that has ever been known. */
int vb_fd_limit(void);
/* False in a child of vfork, which shares our memory but has descriptors of its own. */
bool vb_fds_are_current(void);

/* Whether half of the numbers that the program may have are in use. */
bool vb_fds_are_scarce(void);

/* Tells files apart; 0 if `fd` is not open. */
uint64_t vb_fd_identity(int fd);

/* The calls below act on the program's behalf, and may release the lock for a while. */

/* Frees the number if we hold it. Returns 1 if so, 0 if we do not, or a negative errno. */
int vb_fd_vacate(int fd);
/* Closes all of the program's from `first` to `last`, which is below vb_fd_limit(). */
void vb_fds_close(int first, int last);

#endif
