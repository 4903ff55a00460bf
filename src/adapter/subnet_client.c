#include "adapter/subnet_client.h"

#include "adapter/own_topology.h"
#include "base/descriptor.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/storage.h"
#include "base/sys.h"
#include "fabric/fabric.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

union answer {
	struct vb_subnet_port_info info;
	struct vb_topology_error error;
};

static int copy_bytes(int to, int from)
{
	char buffer[16384];

	/* A little past the limit is enough for the parser to refuse it. */
	for (size_t total = 0; total <= VB_TOPOLOGY_MAX_BYTES;) {
		long len = vb_sys(SYS_read, from, buffer, sizeof(buffer));

		if (len == -EINTR)
			continue;
		if (len <= 0)
			return (int)len;
		for (long done = 0, part; done < len; done += part) {
			part = vb_write(to, buffer + done, (size_t)(len - done));
			if (part < 0)
				return (int)part;
		}
		total += (size_t)len;
	}
	return 0;
}

/* Returns the file, or closes it after an error. */
static int seal(int copy, int err)
{
	if (!err)
		err = (int)vb_sys(SYS_fcntl, copy, F_ADD_SEALS,
				  F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW);
	if (err)
		vb_close(&copy);
	return err ? err : copy;
}

static int seal_copy_of(int file)
{
	int copy = vb_memory_file("verbatim-topology", 0);

	return seal(copy, copy < 0 ? copy : copy_bytes(copy, file));
}

/* -ENOENT if the default one will do. */
static int make_up_topology(void)
{
	int file = vb_own_topology_is_needed() ? vb_memory_file("verbatim-topology", 0) : -ENOENT;

	return seal(file, file < 0 ? file : vb_own_topology_write(file, 1));
}

/* A pipe gives its contents once, and that was to the launcher. */
static int copy_topology(const char *path, bool launching)
{
	int file = (int)vb_sys(SYS_openat, AT_FDCWD, path,
			       O_RDONLY | O_CLOEXEC | O_NOCTTY | (launching ? 0 : O_NONBLOCK));

	if (file < 0)
		return file;
	int copy = launching || vb_sys(SYS_lseek, file, 0, SEEK_END) > 0 ? 0 : -ESPIPE;

	vb_sys(SYS_lseek, file, 0, SEEK_SET);
	if (!copy)
		copy = seal_copy_of(file);
	vb_close(&file);
	return copy;
}

/* A longer name is cut to a length that no node's has either. */
static void copy_name(char to[VB_SUBNET_NAME_SIZE], const char *name)
{
	memcpy(to, name, strnlen(name, VB_SUBNET_NAME_SIZE - 1));
}

static bool is_on_named_fabric(void)
{
	return strcmp(vb_setting_text(VB_SET_FABRIC), vb_settings[VB_SET_FABRIC].fallback) != 0;
}

/* Returns the failure to read the file, which the hub may be able to do without. */
static int read_settings(struct vb_subnet_attachment *attachment, bool launching)
{
	const char *path = vb_setting_text(VB_SET_TOPOLOGY);
	int fd = *path ? copy_topology(path, launching) : make_up_topology();

	vb_close(&attachment->file_fd);
	attachment->file_fd = VB_MAX(fd, -1);
	attachment->request = (struct vb_subnet_request){
		.adapter = (uint16_t)attachment->adapter,
		.port = (uint8_t)attachment->port,
		.has_file = fd >= 0,
		.must_exist = fd < 0 && (*path || fd != -ENOENT),
		.unmanaged = vb_setting_choice(VB_SET_SM) == VB_SM_NONE,
		.keep = fd >= 0 && *path && is_on_named_fabric(),
	};
	copy_name(attachment->request.node, vb_setting_text(VB_SET_NODE));
	return attachment->request.must_exist ? fd : 0;
}

/* `path` is the file that a refusal is about, or "". */
static int report(int err, const struct vb_fabric_reply *reply, const char *path)
{
	const struct vb_topology_error *error = reply->body;
	char line[32] = "";

	if (err >= 0)
		return err;
	if (err == -ETIMEDOUT && *path) {
		vb_warn("%s: the hub did not build this subnet in time; it is stopped, or the "
			"machine is too busy for so large a topology",
			path);
		return err;
	}
	if (reply->len != sizeof(*error)) {
		vb_warn("cannot reach the InfiniBand subnet: %s", strerror(-err));
		return err;
	}
	if (error->line)
		(void)snprintf(line, sizeof(line), "line %u: ", error->line);
	vb_warn("%s%s%s%.*s", path, *path ? ": " : "", line, (int)sizeof(error->cause),
		error->cause);
	return err;
}

/* For the command, which is a member only for the one call. */
static int join_and_call(const struct vb_message *request, struct vb_fabric_reply *reply,
			 const char *path)
{
	struct vb_member member;

	vb_lock();
	vb_member_init(&member);
	int err = report(vb_member_call(&member, request, reply), reply, path);

	vb_member_fini(&member);
	vb_unlock();
	return err;
}

static struct vb_message request_for(const struct vb_subnet_attachment *attachment,
				     enum vb_subnet_message type)
{
	return (struct vb_message){
		.service = VB_SERVICE_SUBNET,
		.type = type,
		.body = &attachment->request,
		.len = sizeof(attachment->request),
		.fd_count = attachment->request.has_file,
		.fds = { attachment->file_fd },
	};
}

int vb_subnet_prepare(pid_t holder)
{
	const char *path = vb_setting_text(VB_SET_TOPOLOGY);
	struct vb_subnet_attachment attachment = { .file_fd = -1 };
	union answer answer;
	struct vb_fabric_reply reply = { .body = &answer, .capacity = sizeof(answer) };
	int err = read_settings(&attachment, true);

	if (err) {
		vb_warn("cannot read the topology %s: %s", path, strerror(-err));
		return err;
	}
	/* Without pidfds, the subnet lasts only while a program has the device open. */
	int pidfd = (int)vb_sys(SYS_pidfd_open, holder, 0);
	struct vb_message request = request_for(&attachment, VB_SUBNET_HOLD);

	if (pidfd >= 0)
		request.fds[request.fd_count++] = pidfd;
	err = join_and_call(&request, &reply, path);
	vb_close(&pidfd);
	vb_close(&attachment.file_fd);
	/* Someone who types commands is slower than a kept topology lasts. */
	if (err > 0 && is_on_named_fabric() && isatty(STDERR_FILENO))
		vb_warn("fabric %s has no topology loaded, and so one switch and one "
			"adapter; " VB_SUBNET_LOAD_ADVICE,
			vb_setting_text(VB_SET_FABRIC));
	return VB_MIN(err, 0);
}

int vb_subnet_move_cable(const char *node, uint32_t port, bool plugged)
{
	struct vb_subnet_cable cable = { .port = port, .plugged = plugged };
	struct vb_message request = { .service = VB_SERVICE_SUBNET,
				      .type = VB_SUBNET_CABLE,
				      .body = &cable,
				      .len = sizeof(cable) };
	union answer answer;
	struct vb_fabric_reply reply = { .body = &answer, .capacity = sizeof(answer) };

	copy_name(cable.node, node);
	return join_and_call(&request, &reply, "");
}

/* No refusal: the program may be the manager that the subnet waits for, or have come to look. */
static void warn_of(uint32_t obstacle)
{
	static const char *const causes[VB_OBSTACLE_COUNT] = {
		[VB_OBSTACLE_BUILT_UNMANAGED] = "another run built its subnet with --sm none, so "
						"ports stay in Init until opensm runs",
		[VB_OBSTACLE_MANAGER_LEFT] =
			"another run's subnet manager took over and has exited, so nothing "
			"activates ports or answers path lookups",
		[VB_OBSTACLE_LINK_DOWN] =
			"this port is down, by another run's topology or `verbatim link`",
	};

	if (obstacle && obstacle < VB_COUNT(causes))
		vb_warn("on fabric %s, %s. For a subnet of your own, choose another --fabric",
			vb_setting_text(VB_SET_FABRIC), causes[obstacle]);
}

static int take_port_info(struct vb_subnet_attachment *attachment, int status,
			  struct vb_fabric_reply *reply, struct vb_subnet_port_info *info)
{
	int err = VB_MIN(report(status, reply, vb_setting_text(VB_SET_TOPOLOGY)), 0);

	if (!err && reply->len != sizeof(*info))
		err = -EPROTO;
	if (!err)
		memcpy(info, reply->body, sizeof(*info));
	if (!err && (reply->fds[0] < 0 || (info->has_file && reply->fds[1] < 0)))
		err = -EMFILE;
	if (err) {
		vb_close(&reply->fds[0]);
		vb_close(&reply->fds[1]);
		return err;
	}
	vb_close(&attachment->file_fd);
	attachment->file_fd = reply->fds[1];
	vb_fd_hold(&attachment->file_fd);
	warn_of(info->obstacle);
	attachment->request.has_file = attachment->file_fd >= 0;
	attachment->request.must_exist = false;
	attachment->request.unmanaged = info->unmanaged;
	attachment->request.port_guid = info->status.guid;
	attachment->request.rejoining = true;
	return reply->fds[0];
}

int vb_subnet_attach(struct vb_member *member, struct vb_subnet_attachment *attachment,
		     struct vb_subnet_port_info *info)
{
	union answer answer;
	struct vb_fabric_reply reply = { .body = &answer, .capacity = sizeof(answer) };
	int unread = attachment->request.rejoining ? 0 : read_settings(attachment, false);

	/* The hub would not know that the file might describe another subnet than its own. */
	if (unread == -EMFILE || unread == -ENFILE || unread == -ENOMEM)
		return unread;
	vb_fd_hold(&attachment->file_fd);

	struct vb_message request = request_for(attachment, VB_SUBNET_ATTACH);

	return take_port_info(attachment, vb_member_call(member, &request, &reply), &reply, info);
}

struct vb_message vb_subnet_reattach_request(const struct vb_subnet_attachment *attachment)
{
	return request_for(attachment, VB_SUBNET_ATTACH);
}

int vb_subnet_take_reattach_reply(struct vb_subnet_attachment *attachment, struct vb_message *reply,
				  struct vb_subnet_port_info *info)
{
	struct vb_fabric_reply parts = {
		.body = (void *)reply->body,
		.len = reply->len,
		.fds = { vb_message_take_fd(reply, 0), vb_message_take_fd(reply, 1) },
	};

	return take_port_info(attachment, reply->status, &parts, info);
}
