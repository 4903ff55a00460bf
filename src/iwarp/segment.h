/* What DDP and RDMAP do with the incoming segment, stream->in.segment. */
#ifndef VB_IWARP_SEGMENT_H
#define VB_IWARP_SEGMENT_H

#include "iwarp/stream.h"

/* A verdict is one of these, or the enum vb_term_cause for which the segment is refused. */
enum {
	VB_SEGMENT_GOOD = -1,
	VB_SEGMENT_STARVED = -2, /* good, but no receive is posted */
};

/* Judges the header. It can be asked again. */
int vb_segment_check(struct vb_stream *stream);
/* Whether the payload, which may be empty, is the program's data: what the next two calls are for.
 */
bool vb_segment_carries_data(const struct vb_segment *segment);
/* Finds the memory for the start of this part of the payload; it may be shorter than `len`. */
int vb_segment_map(struct vb_stream *stream, uint32_t offset, uint32_t len, struct vb_span *memory);
int vb_segment_place(struct vb_stream *stream, uint32_t offset, const uint8_t *from, uint32_t len);
/* Acts on a good segment whose data is in place and whose CRC is right. */
int vb_segment_deliver(struct vb_stream *stream);
/* Ends the stream and fails the QP. */
void vb_segment_refuse(struct vb_stream *stream, enum vb_term_cause cause);

#endif
