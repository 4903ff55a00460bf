/* One end of a hand-made connection, through ordinary verbs. Any failure fails the test. */
#ifndef VB_TESTS_QP_END_H
#define VB_TESTS_QP_END_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <infiniband/verbs.h>

#define END_QKEY 0x1234abcd
#define END_DEPTH 128
#define END_IMMEDIATE 0x11223344
#define END_ALL_ACCESS                                                                             \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |               \
	 IBV_ACCESS_REMOTE_ATOMIC)

struct qp_end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct ibv_xrcd *xrcd;
	struct ibv_srq *srq; /* an XRC end receives through this */
	uint32_t srqn;
	uint8_t *memory;
	size_t size;
	struct ibv_qp_attr attr; /* what end_connect will set; change it before that */
	/* Lets a simulation move on; false if nothing more can happen. NULL on a real device. */
	bool (*step)(void *argument);
	void *argument;
};

/* What end_open puts in `attr`. */
extern const struct ibv_qp_attr end_usual_attr;

/* A QP in Init, with `size` zeroed bytes registered for every access. */
void end_open(struct qp_end *end, struct ibv_context *context, enum ibv_qp_type type, size_t size);
/* The same with an XRC target QP and an SRQ, in the domain of the file `domain_fd`. */
void end_open_xrc(struct qp_end *end, struct ibv_context *context, int domain_fd, size_t size);
void end_close(struct qp_end *end);
/* The address of `peer`'s port, with a GRH where the link layer needs one. */
struct ibv_ah_attr end_address_of(const struct qp_end *peer);
/* These take the QP to RTR, to RTS, and both QPs through both. */
void end_ready_to_receive(struct qp_end *end, const struct qp_end *peer);
void end_ready_to_send(struct qp_end *end);
void end_connect(struct qp_end *a, struct qp_end *b);
void end_move(struct qp_end *end, enum ibv_qp_state state);
enum ibv_qp_state end_state(const struct qp_end *end);

/* A request with its one element. */
struct end_request {
	struct ibv_send_wr wr;
	struct ibv_sge sge;
};

/* Signalled, on `len` bytes at `offset` in the memory of both ends; its wr_id is the offset. */
struct end_request end_request(const struct qp_end *end, const struct qp_end *peer,
			       enum ibv_wr_opcode opcode, size_t offset, uint32_t len);
void end_post(struct qp_end *end, struct end_request request);
void end_post_recv(struct qp_end *end, size_t offset, uint32_t len);

/* These wait for the next completion, which must have this status. */
struct ibv_wc end_sent(struct qp_end *end, enum ibv_wc_status status);
struct ibv_wc end_received(struct qp_end *end, enum ibv_wc_status status);
void end_expect_no_completion(struct qp_end *end);
/* Waits for the context's next asynchronous event, which must be this one on this QP. */
void end_expect_event(struct qp_end *end, enum ibv_event_type type);
void end_expect_no_event(struct qp_end *end);

/* Bytes that are never zero, and differ with the seed and the position. */
void fill_pattern(uint8_t *bytes, size_t len, uint32_t seed);
bool all_zero(const uint8_t *bytes, size_t len);

#endif
