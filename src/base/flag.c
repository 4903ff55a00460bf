#include "base/flag.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/lock.h"
#include "base/sys.h"

static struct vb_list flags = VB_LIST_INIT(flags);
static uint64_t closures;

static uint64_t inode_of(int fd)
{
	struct stat status = { 0 };

	return vb_sys(SYS_fstat, fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

bool vb_flag_is_behind(const struct vb_flag *flag, int fd)
{
	return inode_of(fd) == flag->inode;
}

static int open_pair(int pair[2])
{
	return (int)vb_sys(SYS_socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair);
}

int vb_flag_open(struct vb_flag *flag)
{
	int pair[2] = { -1, -1 };
	int err = open_pair(pair);

	if (err)
		return err;
	*flag = (struct vb_flag){ .fd = pair[0],
				  .raising_fd = pair[1],
				  .inode = inode_of(pair[0]),
				  .raising_inode = inode_of(pair[1]) };
	vb_list_append(&flags, &flag->node);
	return 0;
}

static void close_ends(struct vb_flag *flag)
{
	if (vb_flag_is_behind(flag, flag->fd))
		vb_close(&flag->fd);
	if (inode_of(flag->raising_fd) == flag->raising_inode)
		vb_close(&flag->raising_fd);
	flag->fd = flag->raising_fd = -1;
}

void vb_flag_close(struct vb_flag *flag)
{
	closures++;
	vb_list_remove(&flag->node);
	close_ends(flag);
}

void vb_flag_set(struct vb_flag *flag, bool raised)
{
	char token = 0;

	if (flag->raised == raised)
		return;
	flag->raised = raised;
	if (raised)
		vb_sys(SYS_sendto, flag->raising_fd, &token, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
	else
		vb_sys(SYS_recvfrom, flag->fd, &token, 1, MSG_DONTWAIT);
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

/* `sought` may have been freed, and its memory used again. */
static bool is_open(const struct vb_flag *sought, uint64_t inode)
{
	vb_list_for_each(flag, &flags, struct vb_flag, node)
		if (flag == sought)
			return flag->inode == inode;
	return false;
}

int vb_flag_await(const struct vb_flag *flag)
{
	uint64_t inode = flag->inode, closures_before = closures;
	int fd = flag->fd, err;

	vb_unlock();
	err = vb_flag_wait(fd);
	vb_lock();
	return closures == closures_before || is_open(flag, inode) ? err : -EBADF;
}

static void renumber(int from, int to)
{
	if (from == to)
		return;
	vb_sys(SYS_dup3, from, to, O_CLOEXEC);
	vb_close(&from);
}

/*
 * The parent's pair is closed first, so that a process with no descriptor to spare has room. If
 * there is no new one, no descriptor is better than one that steals the parent's events.
 */
static void renew(struct vb_flag *flag)
{
	int fd = flag->fd, raising_fd = flag->raising_fd, pair[2] = { -1, -1 };
	bool intact = vb_flag_is_behind(flag, fd) && inode_of(raising_fd) == flag->raising_inode;
	long status_flags = vb_sys(SYS_fcntl, fd, F_GETFL);
	bool raised = flag->raised, crossed;

	close_ends(flag);
	if (!intact || open_pair(pair) != 0)
		return;
	crossed = pair[0] == raising_fd || pair[1] == fd;
	renumber(pair[crossed], fd);
	renumber(pair[!crossed], raising_fd);
	vb_sys(SYS_fcntl, fd, F_SETFL, status_flags);
	flag->fd = fd;
	flag->raising_fd = raising_fd;
	flag->inode = inode_of(fd);
	flag->raising_inode = inode_of(raising_fd);
	flag->raised = false;
	vb_flag_set(flag, raised);
}

void vb_flags_renew(void)
{
	vb_list_for_each(flag, &flags, struct vb_flag, node)
		renew(flag);
}
