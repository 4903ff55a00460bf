/* An RDMAP stream: one QP's traffic, from the first FPDU on. It is handed bytes and gives bytes. */
#ifndef VB_IWARP_STREAM_H
#define VB_IWARP_STREAM_H

#include "iwarp/deframer.h"
#include "iwarp/framer.h"
#include "wire/terminate.h"

/* What the MPA request and reply have settled. */
struct vb_stream_params {
	bool initiator;
	bool crc;
	bool send_markers, receive_markers;
	uint8_t rtr; /* one enum vb_mpa_rtr, or 0 for none */
	uint8_t ird, ord;
	bool version_0; /* of DDP and RDMAP: the RDMA Consortium's, before the RFCs */
};

/* An incoming DDP segment. */
struct vb_segment {
	struct vb_ddp_header header;
	uint32_t len;		/* of the payload */
	const uint8_t *payload; /* NULL while it is received straight into place */
};

/* A peer's read or atomic, until it has been answered. */
struct vb_answer {
	struct vb_ddp_header request;
	union {
		struct vb_rdmap_read read;
		struct vb_rdmap_atomic atomic;
	};
	bool executed;
	uint64_t original;
};

struct vb_stream_out {
	struct vb_framer framer;
	uint32_t mulpdu;
	bool was_cut; /* a message has needed several segments */
	bool held;    /* a responder does not speak first */
	bool ended;   /* by our half-close */
	uint32_t msn[VB_RDMAP_QUEUE_COUNT];

	/* In the send queue: done <= sent <= next <= posted. */
	uint32_t sent, next;
	bool answering;	 /* the message in progress is an answer, not request `next` */
	uint32_t offset; /* within that message */

	/* What fault rules have asked of the batch that is being framed. */
	uint64_t delay;
	uint32_t damage_at;

	uint32_t first_answer, answer_count;
	struct vb_answer answers[VB_MAX_RD_ATOMIC];
};

struct vb_stream_in {
	struct vb_deframer deframer;
	uint8_t rtr_due;     /* the kind of ready-to-receive message still expected */
	bool rtr_answer_due; /* we sent ours as a Read */
	bool starved;	     /* the Send at the front has no receive yet */
	bool ended;	     /* by the peer's half-close */
	bool bulky;	     /* the last segment was large, so the next one probably is */
	bool continues;	     /* the last segment did not end its message */
	uint32_t msn[VB_RDMAP_QUEUE_COUNT];

	uint32_t send_offset, response_offset;
	uint32_t write_len; /* of the latest Write, for the immediate data that may follow */
	bool write_ended;
	struct vb_tail send_tail, response_tail, write_tail;

	/* Our reads and atomics that await their responses, as places in the send queue. */
	uint32_t first_awaited, awaited_count;
	uint32_t awaited[VB_MAX_RD_ATOMIC];

	struct vb_segment segment;
	struct {
		bool active;
		bool by_copy; /* the kernel cannot reach the memory, so the rest passes our buffer
			       */
		uint32_t placed;
		struct vb_span target; /* of the read in progress; empty if that has none */
	} direct;
};

struct vb_stream {
	struct vb_qp *qp;   /* not to be touched once `stopped` */
	bool stopped;	    /* nothing more is placed or framed; what was framed still goes out */
	bool failed;	    /* it has stopped itself; the connection clears this when it notices */
	bool needs_control; /* it has paused, in a shard, before something that changes a key */
	bool version_0;
	struct vb_stream_in in;
	struct vb_stream_out out;
};

/* Positions in vb_send.scratch. */
enum {
	VB_SEND_MSN,
	VB_SEND_UNANSWERED,
};

/* Everything that the stream will ever need is allocated here. */
struct vb_stream *vb_stream_create(void);
void vb_stream_destroy(struct vb_stream *stream);
/* Puts the QP in RTS. An initiator's ready-to-receive message is then waiting to be sent. */
void vb_stream_start(struct vb_stream *stream, struct vb_qp *qp,
		     const struct vb_stream_params *params);

/*
 * Input. Each pair of calls is made under one hold of the lock, and not while the stream is
 * stopped or starved. vb_stream_space returns the number of elements, or 0 if the stream failed.
 */
int vb_stream_space(struct vb_stream *stream, struct iovec iov[2]);
void vb_stream_received(struct vb_stream *stream, size_t len);
/* Whether the space may be filled: ask, and fill it, within one access (memory/pin.h). */
bool vb_stream_space_in_place(const struct vb_stream *stream);
/* In place of vb_stream_received, if it is not or the kernel could not write to it. */
void vb_stream_space_refused(struct vb_stream *stream);
/* Tries a starved stream again; with `last_chance` it fails if there is still no receive. */
void vb_stream_resume(struct vb_stream *stream, bool last_chance);
/* Whether the input could properly end here. */
bool vb_stream_between_fpdus(const struct vb_stream *stream);

/* Output, likewise in pairs. vb_stream_output returns the number of elements, or 0 for none. */
int vb_stream_output(struct vb_stream *stream, struct iovec iov[VB_FRAMER_IOVS]);
void vb_stream_sent(struct vb_stream *stream, size_t len);
/* Whether everything that can ever be sent has been. */
bool vb_stream_drained(const struct vb_stream *stream);

/* Stops the stream and queues a Terminate. The QP is left to the caller. */
void vb_stream_terminate(struct vb_stream *stream, const struct vb_terminate *terminate);

/* The rest is for the stream's own files. */

/* Terminates because of what the peer sent, and fails the QP with an event. */
void vb_stream_refuse(struct vb_stream *stream, const struct vb_terminate *terminate);
/* The peer has sent a Terminate. */
void vb_stream_terminated(struct vb_stream *stream, const uint8_t *message, size_t len);
enum vb_term_cause vb_term_for_request(enum vb_denial denial);
enum vb_term_cause vb_term_for_write(enum vb_denial denial);

/* Begins a message's segment in the framer, filling in what follows from the opcode. */
uint8_t *vb_stream_begin(struct vb_stream *stream, struct vb_ddp_header header, uint32_t len);
void vb_stream_end(struct vb_stream *stream);
/* The payload length of the next segment of a message that has `left` bytes to go. */
uint32_t vb_stream_cut(struct vb_stream *stream, bool tagged, uint32_t left);
void vb_stream_send_rtr(struct vb_stream *stream, enum vb_mpa_rtr kind);
/* Completes the requests that have been sent and need no more from the peer. */
void vb_stream_complete(struct vb_stream *stream);

void vb_stream_lab_begin(struct vb_stream *stream, uint8_t opcode);

/* Queues the answer to the read or atomic in `segment`; the caller has checked for room. */
void vb_stream_take_request(struct vb_stream *stream, const struct vb_segment *segment);
/* Frames one segment of the oldest answer. */
void vb_stream_answer(struct vb_stream *stream);

/* Where a response to `send` is addressed: its first element, continued by the others. */
static inline struct ibv_sge vb_read_sink(const struct vb_send *send)
{
	return send->num_sge ? send->sge[0] : (struct ibv_sge){ 0 };
}

#endif
