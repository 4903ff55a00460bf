/* What the rules do to the InfiniBand packets that this process sends, on any link. */
#ifndef VB_LAB_PACKETS_H
#define VB_LAB_PACKETS_H

#include "lab/faults.h"
#include "wire/ib_path.h"

struct vb_lab_packet {
	enum vb_packet_kind kind;
	struct vb_party party;
	struct vb_ib_path path;
	uint8_t *data; /* from the base transport header to the padding */
	size_t len;
	size_t private_len; /* of what follows the headers only on our own links */
	size_t version_at;  /* a byte whose low bits the receiver checks */
	/* Sends a packet that was held back. False if the link is full: it is tried again. */
	bool (*resend)(const struct vb_lab_packet *packet);
	uint8_t route[80]; /* for `resend` */
};

/* Returns whether the caller is to send it now. It may have been damaged. */
bool vb_lab_packet_leaves(struct vb_lab_packet *packet);
/* Returns whether the caller is to take it. It needs the device, the path, the data and its two
 * lengths. */
bool vb_lab_packet_arrives(const struct vb_lab_packet *packet);
/* Counts a packet, of any device, and returns the rule with one of `actions` to obey, or NULL. */
const struct vb_rule *vb_lab_packet_rule(uint64_t actions, enum vb_packet_kind kind,
					 const struct vb_party *party);

/* A packet on its way outlives its sender, so an exiting process waits while this is not 0. */
extern uint32_t vb_lab_delayed_packets;
/* The device closes: what rules hold back leaves now, or is lost. */
void vb_lab_send_delayed_packets(const struct vb_device_lab *device);

#endif
