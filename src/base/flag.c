#include "base/flag.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "base/descriptor.h"
#include "base/lock.h"
#include "base/sys.h"

/* Even the smallest socket buffer has room for this many sends. */
#define MOST_TOKENS 4

static struct vb_list flags = VB_LIST_INIT(flags);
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

static int use_pair(struct vb_flag *flag, int fd, int raising_fd)
{
	if (!flag->writable)
		make_unwritable(fd);
	flag->identity = vb_fd_identity(fd);
	flag->raising_fd = raising_fd;
	return vb_fd_hold(&flag->raising_fd);
}

/* The lowest of the program's descriptors for it from `fd` on, or -1. */
static int next_descriptor(const struct vb_flag *flag, int fd)
{
	for (; fd < vb_fd_limit(); fd++)
		if (vb_fd_flag(fd) == flag)
			return fd;
	return -1;
}

static void forget_descriptor(struct vb_flag *flag, int fd)
{
	vb_fd_set_flag(fd, NULL);
	if (!--flag->fd_count) {
		flag->fd = -1;
		vb_close(&flag->raising_fd);
	} else if (flag->fd == fd) {
		flag->fd = next_descriptor(flag, 0);
	}
}

static void report_if_closed(struct vb_flag *flag)
{
	if (flag && !flag->fd_count && flag->closed)
		flag->closed(flag);
}

/* Gives `fd` to `flag`, or with NULL to none, in place of whichever flag had that number. */
static int assign_descriptor(int fd, struct vb_flag *flag)
{
	struct vb_flag *previous = vb_fd_flag(fd);
	int err = 0;

	if (previous == flag)
		return 0;
	if (previous)
		forget_descriptor(previous, fd);
	if (flag)
		err = vb_fd_set_flag(fd, flag);
	if (flag && !err && !flag->fd_count++)
		flag->fd = fd;
	report_if_closed(previous);
	return err;
}

int vb_flag_open(struct vb_flag *flag)
{
	int pair[2] = { -1, -1 };
	int err = open_pair(pair);

	if (err)
		return err;
	err = use_pair(flag, pair[0], pair[1]);
	if (!err)
		err = assign_descriptor(pair[0], flag);
	if (err) {
		vb_close(&pair[0]);
		vb_close(&flag->raising_fd);
		return err;
	}
	vb_list_append(&flags, &flag->node);
	return 0;
}

/* Asks the kernel, since fclose and raw system calls close a descriptor where no hook sees it. */
static bool is_behind(const struct vb_flag *flag, int fd)
{
	return vb_fd_flag(fd) == flag && vb_fd_identity(fd) == flag->identity;
}

void vb_flag_close(struct vb_flag *flag, int fd)
{
	closures++;
	vb_list_remove(&flag->node);
	if (is_behind(flag, fd))
		vb_sys(SYS_close, fd);
	while (flag->fd_count)
		forget_descriptor(flag, flag->fd);
}

static void take_tokens(struct vb_flag *flag, uint8_t count)
{
	char tokens[MOST_TOKENS];

	vb_sys(SYS_recvfrom, flag->fd, tokens, count, MSG_DONTWAIT);
	flag->tokens -= count;
}

void vb_flag_raise(struct vb_flag *flag)
{
	if (flag->tokens == MOST_TOKENS)
		take_tokens(flag, MOST_TOKENS - 1);
	vb_sys(SYS_sendto, flag->raising_fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
	flag->tokens++;
}

void vb_flag_lower(struct vb_flag *flag)
{
	if (flag->tokens)
		take_tokens(flag, flag->tokens);
}

struct vb_flag *vb_flag_find(int fd)
{
	struct vb_flag *flag = vb_fd_flag(fd);

	if (!flag || is_behind(flag, fd))
		return flag;
	if (vb_fds_are_current())
		assign_descriptor(fd, NULL);
	return NULL;
}

struct vb_flag *vb_flag_with_identity(uint64_t identity)
{
	vb_list_for_each(flag, &flags, struct vb_flag, node)
		if (flag->identity == identity)
			return flag;
	return NULL;
}

bool vb_flag_close_descriptor(int fd)
{
	if (!vb_flag_find(fd))
		return false;
	/* First, or another thread's command would slip past the hook into the bare socket. */
	vb_sys(SYS_close, fd);
	assign_descriptor(fd, NULL);
	return true;
}

int vb_flag_note_duplicate(int original, int copy)
{
	struct vb_flag *flag = vb_fd_flag(original);
	int err = assign_descriptor(copy, flag && is_behind(flag, original) ? flag : NULL);

	if (err)
		vb_close(&copy);
	return err;
}

int vb_flag_wait(int fd)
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

int vb_flag_await(const struct vb_flag *flag)
{
	uint64_t identity = flag->identity, closures_before = closures;
	int fd = flag->fd, err;

	vb_unlock();
	err = vb_flag_wait(fd);
	vb_lock();
	return closures == closures_before || vb_flag_with_identity(identity) ? err : -EBADF;
}

static int close_on_exec_flag(int fd)
{
	return vb_sys(SYS_fcntl, fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0;
}

/* The parent's pair is closed first, so that a process with no descriptor to spare has room. */
static int replace_pair(struct vb_flag *flag)
{
	long status_flags = vb_sys(SYS_fcntl, flag->fd, F_GETFL);
	long descriptor_flags = vb_sys(SYS_fcntl, flag->fd, F_GETFD);
	int pair[2] = { -1, -1 }, err;
	bool crossed;

	vb_close(&flag->raising_fd);
	vb_sys(SYS_close, flag->fd);
	err = open_pair(pair);
	if (err)
		return err;
	crossed = pair[1] == flag->fd;
	if (pair[crossed] != flag->fd) {
		vb_sys(SYS_dup3, pair[crossed], flag->fd, 0);
		vb_close(&pair[crossed]);
	}
	vb_sys(SYS_fcntl, flag->fd, F_SETFL, status_flags);
	vb_sys(SYS_fcntl, flag->fd, F_SETFD, descriptor_flags);
	return use_pair(flag, flag->fd, pair[!crossed]);
}

/* If there is no new pair, no descriptor is better than one that steals the parent's events. */
static void renew(struct vb_flag *flag)
{
	uint64_t parents = flag->identity;
	bool raised = vb_flag_is_raised(flag);

	while (flag->fd_count && (!is_behind(flag, flag->fd) || replace_pair(flag)))
		forget_descriptor(flag, flag->fd);
	for (int fd = -1; flag->fd_count > 1 && (fd = next_descriptor(flag, fd + 1)) >= 0;)
		if (vb_fd_identity(fd) == parents)
			vb_sys(SYS_dup3, flag->fd, fd, close_on_exec_flag(fd));
	flag->tokens = 0;
	if (raised)
		vb_flag_raise(flag);
}

void vb_flags_renew(void)
{
	vb_list_for_each(flag, &flags, struct vb_flag, node)
		renew(flag);
}
