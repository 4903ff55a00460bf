/* Finds the InfiniBand packet or the TCP segment in a captured frame. */
#ifndef VB_LAB_TRACE_FRAMES_H
#define VB_LAB_TRACE_FRAMES_H

#include "base/address.h"

enum vb_frame_kind {
	VB_FRAME_OTHER,
	VB_FRAME_ROCE,
	VB_FRAME_INFINIBAND,
	VB_FRAME_TCP,
};

struct vb_frame {
	enum vb_frame_kind kind;
	double time; /* in seconds */
	/* IP addresses or GIDs; on InfiniBand, the LIDs in place of the ports. */
	union vb_address from, to;
	/* From the base transport header to the padding, or the TCP payload. */
	const uint8_t *data;
	size_t captured, len;
	uint32_t sequence;
	uint8_t tcp_flags;
};

/* Given `data` and both lengths of a frame, strips its lower headers and fills in the rest. */
void vb_frame_dissect(struct vb_frame *frame, uint32_t link_type);

#endif
