#include "fabric/rendezvous.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/build_id.h"
#include "base/settings.h"
#include "base/sys.h"

#define SOCKET_FILE "verbatim-hub.socket"
#define HUB_ID 0

struct unix_name {
	struct sockaddr_un address;
	socklen_t len;
};

int vb_rendezvous_init(struct vb_rendezvous *rendezvous)
{
	const char *name = vb_setting_text(VB_SET_FABRIC);

	rendezvous->is_folder = strchr(name, '/') != NULL;
	rendezvous->uid = geteuid();
	size_t len = (size_t)snprintf(rendezvous->name, sizeof(rendezvous->name), "%s", name);
	return len > (rendezvous->is_folder ? PATH_MAX - 1 : VB_MAX_FABRIC_NAME) ? -ENAMETOOLONG
										 : 0;
}

static struct unix_name abstract_name(const struct vb_rendezvous *rendezvous, uint32_t id)
{
	struct unix_name name = { .address.sun_family = AF_UNIX };
	int len = snprintf(name.address.sun_path + 1, sizeof(name.address.sun_path) - 1,
			   "verbatim/%s/%u/%.*s/%u", vb_build_id, rendezvous->uid,
			   VB_MAX_FABRIC_NAME, rendezvous->name, id);

	name.len = offsetof(struct sockaddr_un, sun_path) + 1 + len;
	return name;
}

/* Returns false if the path does not fit. */
static bool file_name(struct unix_name *name, const char *folder)
{
	*name = (struct unix_name){ .address.sun_family = AF_UNIX, .len = sizeof(name->address) };
	return (size_t)snprintf(name->address.sun_path, sizeof(name->address.sun_path), "%s/%s",
				folder, SOCKET_FILE) < sizeof(name->address.sun_path);
}

/* Passes on `fd`, unless what was just done with it failed. */
static int unless_failed(int fd, long result)
{
	if (result >= 0)
		return fd;
	vb_close(&fd);
	return (int)result;
}

/* `action` is SYS_bind or SYS_connect. */
static int unix_socket(int type, long action, const struct unix_name *name)
{
	int fd = (int)vb_sys(SYS_socket, AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	return fd < 0 ? fd : unless_failed(fd, vb_sys(action, fd, &name->address, name->len));
}

static int listening_socket(const struct unix_name *name)
{
	int fd = unix_socket(SOCK_SEQPACKET, SYS_bind, name);

	return fd < 0 ? fd : unless_failed(fd, vb_sys(SYS_listen, fd, SOMAXCONN));
}

int vb_rendezvous_open_folder(const struct vb_rendezvous *rendezvous)
{
	return (int)vb_sys(SYS_openat, AT_FDCWD, rendezvous->name,
			   O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static int connect_in_folder(const struct vb_rendezvous *rendezvous)
{
	struct unix_name name;
	int folder = vb_rendezvous_open_folder(rendezvous);

	if (folder < 0)
		return folder;
	if (!file_name(&name, rendezvous->name)) {
		char alias[32];

		(void)snprintf(alias, sizeof(alias), "/proc/self/fd/%d", folder);
		file_name(&name, alias);
	}
	int fd = unix_socket(SOCK_SEQPACKET, SYS_connect, &name);
	vb_close(&folder);
	return fd == -ENOENT ? -ECONNREFUSED : fd;
}

int vb_rendezvous_connect(const struct vb_rendezvous *rendezvous)
{
	if (rendezvous->is_folder)
		return connect_in_folder(rendezvous);

	struct unix_name name = abstract_name(rendezvous, HUB_ID);
	struct ucred hub = { .uid = (uid_t)-1 };
	socklen_t size = sizeof(hub);
	int fd = unix_socket(SOCK_SEQPACKET, SYS_connect, &name);

	if (fd < 0)
		return fd;
	vb_sys(SYS_getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &hub, &size);
	return unless_failed(fd, hub.uid == rendezvous->uid ? 0 : -EPERM);
}

/* Whatever could keep the hub from binding is tried here, where a failure can be reported. */
static long prepare_folder(int folder)
{
	long err = vb_sys(SYS_flock, folder, LOCK_EX | LOCK_NB);

	if (err)
		return err == -EWOULDBLOCK ? -EADDRINUSE : err;
	err = vb_sys(SYS_unlinkat, folder, SOCKET_FILE, 0);
	if (err && err != -ENOENT)
		return err == -EPERM ? -EACCES : err;
	return vb_sys(SYS_faccessat, folder, ".", W_OK);
}

int vb_rendezvous_take_hub_lock(const struct vb_rendezvous *rendezvous)
{
	if (rendezvous->is_folder) {
		int folder = vb_rendezvous_open_folder(rendezvous);

		return folder < 0 ? folder : unless_failed(folder, prepare_folder(folder));
	}
	struct unix_name name = abstract_name(rendezvous, HUB_ID);
	return listening_socket(&name);
}

int vb_rendezvous_claim(const struct vb_rendezvous *rendezvous, uint32_t id)
{
	if (rendezvous->is_folder) {
		struct flock lock = { .l_type = F_RDLCK, .l_start = id, .l_len = 1 };
		int fd = vb_rendezvous_open_folder(rendezvous);

		return fd < 0 ? fd : unless_failed(fd, vb_sys(SYS_fcntl, fd, F_OFD_SETLK, &lock));
	}
	struct unix_name name = abstract_name(rendezvous, id);
	return unix_socket(SOCK_DGRAM, SYS_bind, &name);
}

bool vb_rendezvous_is_claimed(const struct vb_rendezvous *rendezvous, int hub_lock, uint32_t id)
{
	if (rendezvous->is_folder) {
		struct flock lock = { .l_type = F_WRLCK, .l_start = id, .l_len = 1 };

		return vb_sys(SYS_fcntl, hub_lock, F_OFD_GETLK, &lock) == 0 &&
		       lock.l_type != F_UNLCK;
	}
	struct unix_name name = abstract_name(rendezvous, id);
	int fd = unix_socket(SOCK_DGRAM, SYS_connect, &name);
	bool claimed = fd >= 0;

	vb_close(&fd);
	return claimed;
}

/* Reaching the socket takes only the right to enter the folder, and so does O_PATH. */
bool vb_rendezvous_is_opened_by(int hub_lock, int fd)
{
	long flags = vb_sys(SYS_fcntl, fd, F_GETFL);
	struct stat ours = { 0 }, theirs = { 0 };

	return flags >= 0 && !(flags & O_PATH) && !vb_sys(SYS_fstat, hub_lock, &ours) &&
	       !vb_sys(SYS_fstat, fd, &theirs) && ours.st_dev == theirs.st_dev &&
	       ours.st_ino == theirs.st_ino;
}

int vb_rendezvous_listen(const struct vb_rendezvous *rendezvous, int hub_lock)
{
	struct unix_name name;

	if (!rendezvous->is_folder)
		return hub_lock;
	long err = vb_sys(SYS_fchdir, hub_lock);
	if (err)
		return (int)err;
	/* The folder's permissions decide who may join, not the socket's. */
	vb_sys(SYS_umask, 0);
	file_name(&name, ".");
	return listening_socket(&name);
}

void vb_rendezvous_vacate(const struct vb_rendezvous *rendezvous)
{
	if (rendezvous->is_folder)
		vb_sys(SYS_unlinkat, AT_FDCWD, SOCKET_FILE, 0);
}
