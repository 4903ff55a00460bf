/* `verbatim trace`: sorts a capture's packets into connections, and draws each as a ladder. */
#ifndef VB_LAB_TRACE_LADDER_H
#define VB_LAB_TRACE_LADDER_H

#include <stdio.h>

#include "base/hash.h"
#include "base/list.h"
#include "lab/trace/frames.h"

/*
 * Unless `whole`, the middle of a long connection is left out. Returns the number of ladders,
 * -EPROTO if it is no capture, or -ENOMEM. `cut_short` says that the file's end could not be read.
 */
int vb_trace(FILE *out, const uint8_t *file, size_t size, bool whole, bool *cut_short);

/* The rest is for ladder_ib.c and ladder_iwarp.c. */

#define VB_ARROW_LEN 52
#define VB_PAIRING_SLOTS 65536

struct vb_arrow {
	double time;
	uint32_t repeats;
	bool from_right;
	char label[VB_ARROW_LEN];
};

struct vb_ladder_side {
	char host[VB_ADDRESS_TEXT_LEN];
	uint32_t qpn;
	uint16_t port;
	bool has_psn;
	uint32_t last_psn;
	uint32_t messages_sent; /* one bit for each kind of connection message */
	struct vb_stream_reader *stream;
};

struct vb_ladder {
	struct vb_list node;
	const char *title;
	struct vb_ladder_side sides[2]; /* left and right */
	struct vb_arrow *arrows;
	size_t count, capacity, left_out;
};

/* What a key stands for. */
struct vb_ladder_entry {
	struct vb_hash_node node;
	struct vb_ladder *ladder;
	bool right;
	uint32_t peer_qpn; /* for a pairing, which has no ladder */
};

struct vb_tracer {
	struct vb_list ladders;
	struct vb_hash entries;
	bool whole, out_of_memory;
	struct {
		uint64_t key;
		uint32_t dest_qpn;
	} requests[VB_PAIRING_SLOTS]; /* recent ones, by their hosts and PSN */
};

uint64_t vb_trace_key(const union vb_address *address, uint64_t number);
struct vb_ladder_entry *vb_trace_find(const struct vb_tracer *tracer, uint64_t key);
/* These two return NULL when memory is short. Entering a key again gives it a new meaning. */
struct vb_ladder_entry *vb_trace_enter(struct vb_tracer *tracer, uint64_t key,
				       struct vb_ladder *ladder, bool right);
/* The frame's sender is on the left. */
struct vb_ladder *vb_ladder_create(struct vb_tracer *tracer, const char *title,
				   const struct vb_frame *frame);
void vb_ladder_add(struct vb_tracer *tracer, struct vb_ladder *ladder, double time, bool from_right,
		   const char *format, ...) VB_PRINTF(5, 6);

/* A first pass, which learns from their PSNs which QPs were connected by hand. */
void vb_trace_pair_qps(struct vb_tracer *tracer, const struct vb_frame *frame);
void vb_trace_packet(struct vb_tracer *tracer, const struct vb_frame *frame);
void vb_trace_segment(struct vb_tracer *tracer, const struct vb_frame *frame);

#endif
