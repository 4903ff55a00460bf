#include "base/notifier.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "base/descriptor.h"
#include "base/lock.h"
#include "base/sys.h"

/* Even the smallest socket buffer has room for this many sends. */
#define MOST_TOKENS 4

static struct vb_list notifiers = VB_LIST_INIT(notifiers);
static uint64_t closures;

/* A socket is writable until a quarter of its buffer is in use. */
static void make_unwritable(int fd)
{
	static const char filling[2048];

	vb_set_socket_option(fd, SOL_SOCKET, SO_SNDBUF, 1);
	vb_sys(SYS_sendto, fd, filling, sizeof(filling), MSG_DONTWAIT | MSG_NOSIGNAL);
}

static int open_pair(int pair[2])
{
	return (int)vb_sys(SYS_socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair);
}

static int use_pair(struct vb_notifier *notifier, int fd, int raising_fd)
{
	if (!notifier->writable)
		make_unwritable(fd);
	notifier->identity = vb_fd_identity(fd);
	notifier->raising_fd = raising_fd;
	return vb_fd_hold(&notifier->raising_fd);
}

/* The lowest of the program's descriptors for it from `fd` on, or -1. */
static int next_descriptor(const struct vb_notifier *notifier, int fd)
{
	for (; fd < vb_fd_limit(); fd++)
		if (vb_fd_notifier(fd) == notifier)
			return fd;
	return -1;
}

static void forget_descriptor(struct vb_notifier *notifier, int fd)
{
	vb_fd_set_notifier(fd, NULL);
	if (!--notifier->fd_count) {
		notifier->fd = -1;
		vb_close(&notifier->raising_fd);
	} else if (notifier->fd == fd) {
		notifier->fd = next_descriptor(notifier, 0);
	}
}

static void report_if_closed(struct vb_notifier *notifier)
{
	if (notifier && !notifier->fd_count && notifier->closed)
		notifier->closed(notifier);
}

/* Gives `fd` to `notifier`, or with NULL to none, in place of whichever notifier had that number.
 */
static int assign_descriptor(int fd, struct vb_notifier *notifier)
{
	struct vb_notifier *previous = vb_fd_notifier(fd);
	int err = 0;

	if (previous == notifier)
		return 0;
	if (previous)
		forget_descriptor(previous, fd);
	if (notifier)
		err = vb_fd_set_notifier(fd, notifier);
	if (notifier && !err && !notifier->fd_count++)
		notifier->fd = fd;
	report_if_closed(previous);
	return err;
}

int vb_notifier_open(struct vb_notifier *notifier)
{
	int pair[2] = { -1, -1 };
	int err = open_pair(pair);

	if (err)
		return err;
	err = use_pair(notifier, pair[0], pair[1]);
	if (!err)
		err = assign_descriptor(pair[0], notifier);
	if (err) {
		vb_close(&pair[0]);
		vb_close(&notifier->raising_fd);
		return err;
	}
	vb_list_append(&notifiers, &notifier->node);
	return 0;
}

/* Asks the kernel, since fclose and raw system calls close a descriptor where no hook sees it. */
static bool is_behind(const struct vb_notifier *notifier, int fd)
{
	return vb_fd_notifier(fd) == notifier && vb_fd_identity(fd) == notifier->identity;
}

void vb_notifier_close(struct vb_notifier *notifier, int fd)
{
	closures++;
	vb_list_remove(&notifier->node);
	if (is_behind(notifier, fd))
		vb_sys(SYS_close, fd);
	while (notifier->fd_count)
		forget_descriptor(notifier, notifier->fd);
}

static void take_tokens(struct vb_notifier *notifier, uint8_t count)
{
	char tokens[MOST_TOKENS];

	vb_sys(SYS_recvfrom, notifier->fd, tokens, count, MSG_DONTWAIT);
	notifier->tokens -= count;
}

void vb_notifier_set(struct vb_notifier *notifier)
{
	if (notifier->tokens == MOST_TOKENS)
		take_tokens(notifier, MOST_TOKENS - 1);
	vb_sys(SYS_sendto, notifier->raising_fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
	notifier->tokens++;
}

void vb_notifier_clear(struct vb_notifier *notifier)
{
	if (notifier->tokens)
		take_tokens(notifier, notifier->tokens);
}

struct vb_notifier *vb_notifier_find(int fd)
{
	struct vb_notifier *notifier = vb_fd_notifier(fd);

	if (!notifier || is_behind(notifier, fd))
		return notifier;
	if (vb_fds_are_current())
		assign_descriptor(fd, NULL);
	return NULL;
}

struct vb_notifier *vb_notifier_with_identity(uint64_t identity)
{
	vb_list_for_each(notifier, &notifiers, struct vb_notifier, node)
		if (notifier->identity == identity)
			return notifier;
	return NULL;
}

bool vb_notifier_close_descriptor(int fd)
{
	if (!vb_notifier_find(fd))
		return false;
	/* First, or another thread's command would slip past the hook into the bare socket. */
	vb_sys(SYS_close, fd);
	assign_descriptor(fd, NULL);
	return true;
}

int vb_notifier_note_duplicate(int original, int copy)
{
	struct vb_notifier *notifier = vb_fd_notifier(original);
	int err = assign_descriptor(copy,
				    notifier && is_behind(notifier, original) ? notifier : NULL);

	if (err)
		vb_close(&copy);
	return err;
}

int vb_notifier_wait(int fd)
{
	int saved = errno, result;
	char token;
	ssize_t got = recv(fd, &token, 1, MSG_PEEK);

	if (got >= 0)
		return got ? 0 : -EBADF;
	result = errno == ECONNRESET ? -EBADF : -errno;
	errno = saved;
	return result;
}

int vb_notifier_await(const struct vb_notifier *notifier)
{
	uint64_t identity = notifier->identity, closures_before = closures;
	int fd = notifier->fd, err;

	vb_unlock();
	err = vb_notifier_wait(fd);
	vb_lock();
	return closures == closures_before || vb_notifier_with_identity(identity) ? err : -EBADF;
}

static int close_on_exec_flag(int fd)
{
	return vb_sys(SYS_fcntl, fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0;
}

/* The parent's pair is closed first, so that a process with no descriptor to spare has room. */
static int replace_pair(struct vb_notifier *notifier)
{
	long status_flags = vb_sys(SYS_fcntl, notifier->fd, F_GETFL);
	long descriptor_flags = vb_sys(SYS_fcntl, notifier->fd, F_GETFD);
	int pair[2] = { -1, -1 }, err;
	bool crossed;

	vb_close(&notifier->raising_fd);
	vb_sys(SYS_close, notifier->fd);
	err = open_pair(pair);
	if (err)
		return err;
	crossed = pair[1] == notifier->fd;
	if (pair[crossed] != notifier->fd) {
		vb_sys(SYS_dup3, pair[crossed], notifier->fd, 0);
		vb_close(&pair[crossed]);
	}
	vb_sys(SYS_fcntl, notifier->fd, F_SETFL, status_flags);
	vb_sys(SYS_fcntl, notifier->fd, F_SETFD, descriptor_flags);
	return use_pair(notifier, notifier->fd, pair[!crossed]);
}

/* If there is no new pair, no descriptor is better than one that steals the parent's events. */
static void renew(struct vb_notifier *notifier)
{
	uint64_t parents = notifier->identity;
	bool was_set = vb_notifier_is_set(notifier);

	while (notifier->fd_count && (!is_behind(notifier, notifier->fd) || replace_pair(notifier)))
		forget_descriptor(notifier, notifier->fd);
	for (int fd = -1; notifier->fd_count > 1 && (fd = next_descriptor(notifier, fd + 1)) >= 0;)
		if (vb_fd_identity(fd) == parents)
			vb_sys(SYS_dup3, notifier->fd, fd, close_on_exec_flag(fd));
	notifier->tokens = 0;
	if (was_set)
		vb_notifier_set(notifier);
}

void vb_notifiers_renew(void)
{
	vb_list_for_each(notifier, &notifiers, struct vb_notifier, node)
		renew(notifier);
}
