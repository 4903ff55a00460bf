#include "lab/control/protocol.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/build_id.h"
#include "base/random.h"
#include "base/settings.h"
#include "base/sys.h"

union ancillary {
	struct cmsghdr aligned;
	char room[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(sizeof(int))];
};

void vb_control_prefix(char prefix[32])
{
	uint64_t hash = strtoull(vb_build_id, NULL, 16);

	for (const char *letter = vb_setting_text(VB_SET_FABRIC); *letter; letter++)
		hash = vb_random_step(&hash) ^ (uint8_t)*letter;
	snprintf(prefix, 32, "verbatim-lab/%016" PRIx64 "/", hash);
}

socklen_t vb_control_address(struct sockaddr_un *address, const char *name)
{
	size_t length = strnlen(name, sizeof(address->sun_path) - 1);

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	memcpy(address->sun_path + 1, name, length);
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

int vb_control_socket(void)
{
	int fd = (int)vb_sys(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	/* This also gives the socket a name of its own when it first sends. */
	if (fd >= 0)
		vb_set_socket_option(fd, SOL_SOCKET, SO_PASSCRED, true);
	return fd;
}

int vb_control_send(int socket, const struct vb_control_message *message)
{
	struct iovec body = { message->body, message->len };
	struct msghdr header = { (void *)&message->peer, message->peer_len, &body, 1 };
	union ancillary ancillary = { .room = { 0 } };
	long sent;

	if (message->fd >= 0) {
		ancillary.aligned = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(int)),
						      .cmsg_level = SOL_SOCKET,
						      .cmsg_type = SCM_RIGHTS };
		memcpy(ancillary.room + CMSG_LEN(0), &message->fd, sizeof(int));
		header.msg_control = &ancillary;
		header.msg_controllen = CMSG_SPACE(sizeof(int));
	}
	sent = vb_sys(SYS_sendmsg, socket, &header, MSG_NOSIGNAL);
	return sent < 0 ? (int)sent : 0;
}

/* Padding leaves room for a second descriptor, which must not stay open. */
static void take_descriptors(struct vb_control_message *message, const struct cmsghdr *part)
{
	for (size_t at = CMSG_LEN(0); at + sizeof(int) <= part->cmsg_len; at += sizeof(int)) {
		vb_close(&message->fd);
		memcpy(&message->fd, (const char *)part + at, sizeof(int));
	}
}

int vb_control_receive(int socket, struct vb_control_message *message)
{
	union ancillary ancillary = { .room = { 0 } };
	struct iovec body = { message->body, message->len };
	struct msghdr header = { &message->peer, sizeof(message->peer), &body, 1,
				 &ancillary,	 sizeof(ancillary) };
	long got = vb_sys(SYS_recvmsg, socket, &header, MSG_CMSG_CLOEXEC | MSG_TRUNC);

	message->fd = -1;
	message->sender.uid = (uid_t)-1;
	if (got < 0)
		return (int)got;
	message->peer_len = header.msg_namelen;
	for (struct cmsghdr *part = CMSG_FIRSTHDR(&header); part; part = CMSG_NXTHDR(&header, part))
		if (part->cmsg_type == SCM_RIGHTS)
			take_descriptors(message, part);
		else if (part->cmsg_type == SCM_CREDENTIALS)
			memcpy(&message->sender, CMSG_DATA(part), sizeof(message->sender));
	if ((size_t)got == message->len)
		return 0;
	vb_close(&message->fd);
	return -EBADMSG;
}
