#include "fabric/mailbox.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/descriptor.h"
#include "base/sys.h"

#define MAX_BACKLOG (8u << 20)
/* So that a member that does not read holds a bounded number of the hub's descriptors. */
#define COST_OF_FD 4096

struct frame {
	uint8_t service;
	uint8_t type;
	uint8_t is_reply;
	uint8_t reserved;
	uint32_t call;
	int32_t status;
};

union rights {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(VB_HUB_MAX_FDS * sizeof(int))];
};

int vb_message_write(int fd, const struct vb_message *message)
{
	struct frame frame = { .service = message->service,
			       .type = message->type,
			       .is_reply = message->is_reply,
			       .call = message->call,
			       .status = message->status };
	struct iovec parts[] = { { &frame, sizeof(frame) },
				 { (void *)message->body, message->len } };
	struct msghdr header = { .msg_iov = parts, .msg_iovlen = VB_COUNT(parts) };
	size_t fd_bytes = message->fd_count * sizeof(int);
	union rights rights = { .bytes = { 0 } };

	if (fd_bytes) {
		rights.header.cmsg_len = CMSG_LEN(fd_bytes);
		rights.header.cmsg_level = SOL_SOCKET;
		rights.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&rights.header), message->fds, fd_bytes);
		header.msg_control = &rights;
		header.msg_controllen = CMSG_SPACE(fd_bytes);
	}
	long sent = vb_sys(SYS_sendmsg, fd, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
	if (sent == -EPIPE || sent == -ENOTCONN)
		return -ECONNRESET;
	/* Descriptors on their way count against the limit too. */
	if (sent == -ETOOMANYREFS)
		return -EMFILE;
	return sent < 0 ? (int)sent : 0;
}

static void collect_fds(struct vb_message *message, struct msghdr *header)
{
	struct cmsghdr *part = CMSG_FIRSTHDR(header);

	if (!part || part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
		return;
	message->fd_count = (part->cmsg_len - CMSG_LEN(0)) / sizeof(int);
	memcpy(message->fds, CMSG_DATA(part), message->fd_count * sizeof(int));
}

/* Out of descriptors, a message comes without them: a reply fails, and a handler checks. */
static int receive(int fd, struct vb_message *message, struct iovec body, int flags)
{
	struct frame frame = { 0 };
	struct iovec parts[] = { { &frame, sizeof(frame) }, body };
	union rights rights = { .bytes = { 0 } };
	struct msghdr header = { .msg_iov = parts,
				 .msg_iovlen = VB_COUNT(parts),
				 .msg_control = &rights,
				 .msg_controllen = sizeof(rights) };
	long len = vb_sys(SYS_recvmsg, fd, &header, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	/* A peer that left with our mail unread shows first as a reset; its own mail follows. */
	if (len == -ECONNRESET)
		len = vb_sys(SYS_recvmsg, fd, &header, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	if (len < 0)
		return (int)len;
	*message = (struct vb_message){ .service = frame.service,
					.type = frame.type,
					.is_reply = frame.is_reply,
					.call = frame.call,
					.status = frame.status,
					.body = body.iov_base };
	collect_fds(message, &header);
	if ((size_t)len < sizeof(frame) || (header.msg_flags & MSG_TRUNC) ||
	    frame.service >= VB_SERVICE_COUNT) {
		vb_message_close_fds(message);
		return len ? -EPROTO : -ECONNRESET;
	}
	if (message->is_reply && header.msg_flags & MSG_CTRUNC) {
		vb_message_close_fds(message);
		message->status = -EMFILE;
	}
	message->len = (size_t)len - sizeof(frame);
	return 0;
}

int vb_message_read(int fd, struct vb_message *message, struct vb_message_buffer *buffer)
{
	return receive(fd, message, (struct iovec){ buffer->bytes, sizeof(buffer->bytes) }, 0);
}

int vb_message_peek(int fd, struct vb_message *message)
{
	return receive(fd, message, (struct iovec){ NULL, 0 }, MSG_PEEK);
}

void vb_message_close_fds(struct vb_message *message)
{
	for (unsigned int i = 0; i < message->fd_count; i++)
		vb_close(&message->fds[i]);
	message->fd_count = 0;
}

struct vb_queued_message *vb_queued_message_new(const struct vb_message *message)
{
	struct vb_queued_message *queued = vb_alloc(sizeof(*queued) + message->len);

	if (!queued)
		return NULL;
	queued->message = *message;
	queued->message.body = queued->body;
	queued->message.fd_count = 0;
	if (message->len)
		memcpy(queued->body, message->body, message->len);
	for (unsigned int i = 0; i < message->fd_count; i++) {
		int fd = (int)vb_sys(SYS_fcntl, message->fds[i], F_DUPFD_CLOEXEC, 0);

		if (fd < 0) {
			vb_queued_message_free(queued);
			return NULL;
		}
		queued->message.fds[i] = fd;
		queued->message.fd_count++;
		vb_fd_hold(&queued->message.fds[i]);
	}
	return queued;
}

void vb_queued_message_free(struct vb_queued_message *queued)
{
	vb_list_remove(&queued->link);
	vb_message_close_fds(&queued->message);
	vb_free(queued);
}

void vb_message_queue_free(struct vb_list *queue)
{
	vb_list_for_each_safe(queued, queue, struct vb_queued_message, link)
		vb_queued_message_free(queued);
}

int vb_mailbox_open(struct vb_mailbox *mailbox, int fd)
{
	vb_list_init(&mailbox->backlog);
	mailbox->backlog_cost = 0;
	int err = vb_watch_add(&mailbox->watch, fd, EPOLLIN, VB_WATCH_CONTROL);
	if (err)
		vb_close(&fd);
	return err;
}

void vb_mailbox_close(struct vb_mailbox *mailbox)
{
	vb_watch_close(&mailbox->watch);
	vb_message_queue_free(&mailbox->backlog);
}

static size_t cost_of(const struct vb_message *message)
{
	return sizeof(struct vb_queued_message) + message->len +
	       (size_t)message->fd_count * COST_OF_FD;
}

int vb_mailbox_send(struct vb_mailbox *mailbox, const struct vb_message *message)
{
	if (message->len > VB_HUB_MAX_BODY || message->fd_count > VB_HUB_MAX_FDS)
		return -EMSGSIZE;
	if (vb_list_empty(&mailbox->backlog)) {
		int err = vb_message_write(mailbox->watch.fd, message);

		if (err != -EAGAIN)
			return err;
	}
	/* A reply is awaited, and each call has only one, so it may go a little over. */
	if (mailbox->backlog_cost > (message->is_reply ? 2 * MAX_BACKLOG : MAX_BACKLOG))
		return -ENOBUFS;
	struct vb_queued_message *queued = vb_queued_message_new(message);
	if (!queued)
		return -ENOMEM;
	vb_list_append(&mailbox->backlog, &queued->link);
	mailbox->backlog_cost += cost_of(message);
	vb_watch_set(&mailbox->watch, EPOLLIN | EPOLLOUT);
	return 0;
}

void vb_mailbox_flush(struct vb_mailbox *mailbox)
{
	vb_list_for_each_safe(queued, &mailbox->backlog, struct vb_queued_message, link) {
		if (vb_message_write(mailbox->watch.fd, &queued->message) == -EAGAIN)
			return;
		mailbox->backlog_cost -= cost_of(&queued->message);
		vb_queued_message_free(queued);
	}
	vb_watch_set(&mailbox->watch, EPOLLIN);
}
