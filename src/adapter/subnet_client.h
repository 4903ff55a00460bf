/* Requests to the hub's InfiniBand subnet. Each prints the cause of its own failure. */
#ifndef VB_ADAPTER_SUBNET_CLIENT_H
#define VB_ADAPTER_SUBNET_CLIENT_H

#include "fabric/fabric.h"
#include "subnet/protocol.h"

#include <sys/types.h>

struct vb_device;

/*
 * For the command, which calls these two without the lock. The first loads or joins the subnet that
 * the settings describe, and keeps it for as long as process `holder` lives.
 */
int vb_subnet_prepare(pid_t holder);
int vb_subnet_move_cable(const char *node, uint32_t port, bool plugged);

/* What a process keeps, to tell a new hub of the subnet. Zero it, and set `file_fd` to -1. */
struct vb_subnet_attachment {
	struct vb_subnet_request request;
	int file_fd;
	unsigned int adapter, port; /* as in the request */
};

/* Waits. Attaches to the subnet. Returns the memfd of a vb_subnet_shared, or a negative errno. */
int vb_subnet_attach(struct vb_member *member, struct vb_subnet_attachment *attachment,
		     struct vb_subnet_port_info *info);

/* The same in two halves, for a new hub: the request, and what to make of its reply. */
struct vb_message vb_subnet_reattach_request(const struct vb_subnet_attachment *attachment);
int vb_subnet_take_reattach_reply(struct vb_subnet_attachment *attachment, struct vb_message *reply,
				  struct vb_subnet_port_info *info);

/* Declares this process the subnet manager of vb_ib0's port. -EBUSY if the port has one. Waits, if
 * `running`. */
int vb_ib_device_set_manager(struct vb_device *device, bool running);

#endif
