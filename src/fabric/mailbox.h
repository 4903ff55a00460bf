/* One end of a connection between a hub and a member: framing, and a queue for what must wait. */
#ifndef VB_FABRIC_MAILBOX_H
#define VB_FABRIC_MAILBOX_H

#include <stdalign.h>

#include "base/loop.h"
#include "fabric/protocol.h"

struct vb_message_buffer {
	alignas(max_align_t) uint8_t bytes[VB_HUB_MAX_BODY];
};

/* Neither blocks (-EAGAIN). Reading gives -ECONNRESET at the end, and -EPROTO for nonsense. */
int vb_message_write(int fd, const struct vb_message *message);
int vb_message_read(int fd, struct vb_message *message, struct vb_message_buffer *buffer);
/* Reads a message that has no body, and leaves it in the socket. */
int vb_message_peek(int fd, struct vb_message *message);
void vb_message_close_fds(struct vb_message *message);

/* A message that owns its body and descriptors. */
struct vb_queued_message {
	struct vb_list link;
	struct vb_message message;
	alignas(max_align_t) uint8_t body[];
};

/* Copies the body and duplicates the descriptors. NULL if either is in short supply. */
struct vb_queued_message *vb_queued_message_new(const struct vb_message *message);
void vb_queued_message_free(struct vb_queued_message *queued);
void vb_message_queue_free(struct vb_list *queue);

/* Set `watch.ready`, which calls vb_mailbox_flush() on EPOLLOUT. */
struct vb_mailbox {
	struct vb_watch watch;
	struct vb_list backlog;
	size_t backlog_cost;
};

/* Takes over `fd`, also on failure. */
int vb_mailbox_open(struct vb_mailbox *mailbox, int fd);
void vb_mailbox_close(struct vb_mailbox *mailbox);
/* Fails with -ENOBUFS when the backlog is full, and -ECONNRESET when the other end is gone. */
int vb_mailbox_send(struct vb_mailbox *mailbox, const struct vb_message *message);
void vb_mailbox_flush(struct vb_mailbox *mailbox);

#endif
