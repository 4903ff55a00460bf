/* The inside of <verbatim/mad.h>. */
#ifndef VB_NATIVE_MAD_NATIVE_MAD_H
#define VB_NATIVE_MAD_NATIVE_MAD_H

#include <verbatim/mad.h>

#include "base/turn.h"
#include "mad/mad.h"
#include "request/request.h"
#include "verbs/device.h"

struct verbatim_mad {
	struct vb_turn registering; /* which waits for the hub */
	struct vb_device *device;
	struct vb_list agents;
	struct vb_list receives; /* pending requests, whose `object` is their agent or NULL */
	struct vb_list unread;
	size_t unread_count;
	size_t unread_bytes;
};

struct vb_native_agent {
	struct vb_mad_agent core;
	struct verbatim_mad *mad;
	const struct vb_port *port;
	struct vb_list link;
	struct vb_list sends; /* pending requests */
	uint32_t last_tid;
};

static inline bool vb_all_zero(const uint32_t *words, size_t count)
{
	while (count && !words[count - 1])
		count--;
	return !count;
}

/* NULL if there is none. */
struct vb_native_agent *vb_native_find_agent(struct verbatim_mad *mad, uint32_t id);

/* Copies a message out, or fails with -ENOSPC after saying how long it is. */
int vb_native_copy_mad(struct verbatim_mad_incoming *to, const struct vb_native_agent *agent,
		       const struct vb_mad_received *message);
/* Hands a message to a waiting receive, or queues it. Fails with -ENOBUFS or -ENOMEM. */
int vb_native_queue_mad(struct vb_native_agent *agent, const struct vb_mad_received *message);
/* `agent` may be NULL for all. */
void vb_native_cancel_receives(struct verbatim_mad *mad, const struct vb_native_agent *agent);
void vb_native_drop_unread(struct vb_native_agent *agent);

#endif
