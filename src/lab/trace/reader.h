/* Reads a capture, as pcap or pcapng, frame by frame. */
#ifndef VB_LAB_TRACE_READER_H
#define VB_LAB_TRACE_READER_H

#include "lab/trace/frames.h"

#define VB_CAPTURE_INTERFACES 64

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
