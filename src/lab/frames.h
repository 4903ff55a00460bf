/* Reads a capture, as pcap or pcapng, down to its InfiniBand packets and TCP segments. */
#ifndef VB_LAB_FRAMES_H
#define VB_LAB_FRAMES_H

#include "base/address.h"

#define VB_CAPTURE_INTERFACES 64

enum vb_frame_kind {
	VB_FRAME_OTHER,
	VB_FRAME_ROCE,
	VB_FRAME_INFINIBAND,
	VB_FRAME_TCP,
};

struct vb_frame {
	enum vb_frame_kind kind;
	double time; /* in seconds */
	/* IP addresses; on InfiniBand, the LIDs in place of the ports. */
	union vb_address from, to;
	/* From the base transport header to the padding, or the TCP payload. */
	const uint8_t *data;
	size_t captured, len;
	uint32_t sequence;
	uint8_t tcp_flags;
};

struct vb_capture_reader {
	const uint8_t *at, *end;
	bool next_generation, swapped;
	uint32_t interface_count;
	struct {
		uint32_t link_type;
		double tick;
	} interfaces[VB_CAPTURE_INTERFACES];
};

/* False if it is not a capture. */
bool vb_capture_open(struct vb_capture_reader *reader, const uint8_t *file, size_t size);
/* Returns 1, 0 at the end, or -EMSGSIZE where the file is cut short or damaged. */
int vb_capture_next(struct vb_capture_reader *reader, struct vb_frame *frame);

#endif
