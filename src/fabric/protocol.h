/*
 * What a hub and its members say to each other, over a Unix SOCK_SEQPACKET connection.
 *
 * A message belongs to a service, which numbers its own types and defines its own bodies. Both
 * ends are on one host, so bodies are plain structs; they must have no implicit padding.
 *
 * Both are also of one build. Only the frame of a hello, and its refusal with -EPROTONOSUPPORT,
 * must stay as they are, for builds that meet in a folder.
 */
#ifndef VB_FABRIC_PROTOCOL_H
#define VB_FABRIC_PROTOCOL_H

#include <stddef.h>
#include <stdint.h>

#define VB_HUB_MAX_BODY 16384
#define VB_HUB_MAX_FDS 4

/* A member's ID is also its range: the top bits of the numbers of its QPs. */
#define VB_RANGE_SHIFT 14
#define VB_RANGE_SIZE (1u << VB_RANGE_SHIFT)
#define VB_RANGE_FIRST 1
#define VB_RANGE_LAST 1022    /* the next one would hold the multicast QP number */
#define VB_MEMBER_LAST 0xfffe /* members above VB_RANGE_LAST cannot have QPs */

#define VB_MAX_ADDRESSES 64 /* GIDs of one member */

enum vb_service_id {
	VB_SERVICE_CORE,
	VB_SERVICE_MULTICAST,
	VB_SERVICE_CM,
	VB_SERVICE_SUBNET,
	VB_SERVICE_COUNT,
};

struct vb_message {
	uint8_t service;
	uint8_t type;
	uint8_t is_reply;
	uint8_t fd_count;
	uint32_t call;	  /* not 0 if the sender waits; a reply with 0 turns a newcomer away */
	int32_t status;	  /* of a reply: a value of the service's choice, or a negative errno */
	const void *body; /* aligned for any type when received */
	size_t len;
	/*
	 * Sending duplicates them. Received ones are closed when the handler returns, unless it
	 * takes them with vb_message_take_fd().
	 */
	int fds[VB_HUB_MAX_FDS];
};

/* The body, if it is exactly `len` bytes long; otherwise NULL. */
static inline const void *vb_message_body(const struct vb_message *message, size_t len)
{
	return message->len == len ? message->body : NULL;
}

/* Returns -1 if the message has no such descriptor. */
static inline int vb_message_take_fd(struct vb_message *message, unsigned int index)
{
	if (index >= message->fd_count)
		return -1;
	int fd = message->fds[index];
	message->fds[index] = -1;
	return fd;
}

static inline uint32_t vb_range_of(uint32_t qpn)
{
	return qpn >> VB_RANGE_SHIFT;
}

#endif
