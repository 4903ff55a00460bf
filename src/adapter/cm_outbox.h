/*
 * An adapter's connection table, and its way of sending the CM's messages to the hub. The
 * connection table shows a message as sent at once, so one that finds the socket full must not
 * depend on the process running on. It goes at the end of the connection table's file, which the
 * hub reads.
 */
#ifndef VB_ADAPTER_CM_OUTBOX_H
#define VB_ADAPTER_CM_OUTBOX_H

#include "cm/protocol.h"
#include "fabric/fabric.h"

/* Set `member`, and `fd` to -1. */
struct vb_cm_outbox {
	struct vb_member *member;
	struct vb_cm_table *table;
	int fd;
	uint64_t batch_offset;
	uint32_t batch_count; /* 0 while datagrams go through the socket */
};

int vb_cm_outbox_open(struct vb_cm_outbox *outbox);
/* Leaves the file as it is, for the hub or the parent process. */
void vb_cm_outbox_close(struct vb_cm_outbox *outbox);

void vb_cm_outbox_send(struct vb_cm_outbox *outbox, const struct vb_cm_datagram *datagram);
/* Goes back to the socket, if that has room. */
void vb_cm_outbox_end_batch(struct vb_cm_outbox *outbox);
/* After the hello to a new hub. */
void vb_cm_outbox_rejoined(struct vb_cm_outbox *outbox);

#endif
