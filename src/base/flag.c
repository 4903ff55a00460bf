#include "base/flag.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/sys.h"

static struct vb_list flags = VB_LIST_INIT(flags);

static uint64_t inode_of(int fd)
{
	struct stat status = { 0 };

	return vb_sys(SYS_fstat, fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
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

void vb_flag_close(struct vb_flag *flag)
{
	vb_list_remove(&flag->node);
	if (inode_of(flag->fd) == flag->inode)
		vb_close(&flag->fd);
	if (inode_of(flag->raising_fd) == flag->raising_inode)
		vb_close(&flag->raising_fd);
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

static void replace(int fd, int with)
{
	long status_flags = vb_sys(SYS_fcntl, fd, F_GETFL);

	vb_sys(SYS_fcntl, with, F_SETFL, status_flags);
	vb_sys(SYS_dup3, with, fd, O_CLOEXEC);
	vb_close(&with);
}

static void renew(struct vb_flag *flag)
{
	bool raised = flag->raised;
	int pair[2] = { -1, -1 };

	if (inode_of(flag->fd) != flag->inode) {
		flag->fd = -1;
	} else if (open_pair(pair) != 0) {
		/* Better no descriptor than one that steals the parent's events. */
		vb_close(&flag->fd);
		vb_close(&flag->raising_fd);
	} else {
		replace(flag->fd, pair[0]);
		replace(flag->raising_fd, pair[1]);
		flag->inode = inode_of(flag->fd);
		flag->raising_inode = inode_of(flag->raising_fd);
		flag->raised = false;
		vb_flag_set(flag, raised);
	}
}

void vb_flags_renew(void)
{
	vb_list_for_each(flag, &flags, struct vb_flag, node)
		renew(flag);
}
