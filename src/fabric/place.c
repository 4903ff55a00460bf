#include "fabric/place.h"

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

int vb_place_init(struct vb_place *place)
{
	const char *name = vb_setting_text(VB_SET_FABRIC);

	place->is_folder = strchr(name, '/') != NULL;
	place->uid = geteuid();
	size_t len = (size_t)snprintf(place->name, sizeof(place->name), "%s", name);
	return len > (place->is_folder ? PATH_MAX - 1 : VB_MAX_FABRIC_NAME) ? -ENAMETOOLONG : 0;
}

static struct unix_name abstract_name(const struct vb_place *place, uint32_t id)
{
	struct unix_name name = { .address.sun_family = AF_UNIX };
	int len = snprintf(name.address.sun_path + 1, sizeof(name.address.sun_path) - 1,
			   "verbatim/%s/%u/%.*s/%u", vb_build_id, place->uid, VB_MAX_FABRIC_NAME,
			   place->name, id);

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

int vb_place_open_folder(const struct vb_place *place)
{
	return (int)vb_sys(SYS_openat, AT_FDCWD, place->name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static int connect_in_folder(const struct vb_place *place)
{
	struct unix_name name;
	int folder = vb_place_open_folder(place);

	if (folder < 0)
		return folder;
	if (!file_name(&name, place->name)) {
		char alias[32];

		(void)snprintf(alias, sizeof(alias), "/proc/self/fd/%d", folder);
		file_name(&name, alias);
	}
	int fd = unix_socket(SOCK_SEQPACKET, SYS_connect, &name);
	vb_close(&folder);
	return fd == -ENOENT ? -ECONNREFUSED : fd;
}

int vb_place_connect(const struct vb_place *place)
{
	if (place->is_folder)
		return connect_in_folder(place);

	struct unix_name name = abstract_name(place, HUB_ID);
	struct ucred hub = { .uid = (uid_t)-1 };
	socklen_t size = sizeof(hub);
	int fd = unix_socket(SOCK_SEQPACKET, SYS_connect, &name);

	if (fd < 0)
		return fd;
	vb_sys(SYS_getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &hub, &size);
	return unless_failed(fd, hub.uid == place->uid ? 0 : -EPERM);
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

int vb_place_take_seat(const struct vb_place *place)
{
	if (place->is_folder) {
		int folder = vb_place_open_folder(place);

		return folder < 0 ? folder : unless_failed(folder, prepare_folder(folder));
	}
	struct unix_name name = abstract_name(place, HUB_ID);
	return listening_socket(&name);
}

int vb_place_claim(const struct vb_place *place, uint32_t id)
{
	if (place->is_folder) {
		struct flock lock = { .l_type = F_RDLCK, .l_start = id, .l_len = 1 };
		int fd = vb_place_open_folder(place);

		return fd < 0 ? fd : unless_failed(fd, vb_sys(SYS_fcntl, fd, F_OFD_SETLK, &lock));
	}
	struct unix_name name = abstract_name(place, id);
	return unix_socket(SOCK_DGRAM, SYS_bind, &name);
}

bool vb_place_is_claimed(const struct vb_place *place, int seat, uint32_t id)
{
	if (place->is_folder) {
		struct flock lock = { .l_type = F_WRLCK, .l_start = id, .l_len = 1 };

		return vb_sys(SYS_fcntl, seat, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
	}
	struct unix_name name = abstract_name(place, id);
	int fd = unix_socket(SOCK_DGRAM, SYS_connect, &name);
	bool claimed = fd >= 0;

	vb_close(&fd);
	return claimed;
}

/* Reaching the socket takes only the right to enter the folder, and so does O_PATH. */
bool vb_place_is_opened_by(int seat, int fd)
{
	long flags = vb_sys(SYS_fcntl, fd, F_GETFL);
	struct stat ours = { 0 }, theirs = { 0 };

	return flags >= 0 && !(flags & O_PATH) && !vb_sys(SYS_fstat, seat, &ours) &&
	       !vb_sys(SYS_fstat, fd, &theirs) && ours.st_dev == theirs.st_dev &&
	       ours.st_ino == theirs.st_ino;
}

int vb_place_listen(const struct vb_place *place, int seat)
{
	struct unix_name name;

	if (!place->is_folder)
		return seat;
	long err = vb_sys(SYS_fchdir, seat);
	if (err)
		return (int)err;
	/* The folder's permissions decide who may join, not the socket's. */
	vb_sys(SYS_umask, 0);
	file_name(&name, ".");
	return listening_socket(&name);
}

void vb_place_vacate(const struct vb_place *place)
{
	if (place->is_folder)
		vb_sys(SYS_unlinkat, AT_FDCWD, SOCKET_FILE, 0);
}
