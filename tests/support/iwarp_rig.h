/*
 * An iWARP device for unit tests: real loopback sockets, but no thread and a clock that moves only
 * when told, so every race can be staged and every timeout reached at once.
 */
#ifndef VB_TESTS_IWARP_RIG_H
#define VB_TESTS_IWARP_RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/lock.h"
#include "base/timer.h"
#include "support/folder.h"
#include "verbs/connector.h"

enum {
	SIDE_MEMORY = 16 << 20,
	SIDE_QUEUE = 512,
	SIDE_DEPTH = 4,
	SIDE_ACCESS = IBV_ACCESS_LOCAL_WRITE | VB_REMOTE_RIGHTS | IBV_ACCESS_MW_BIND,
};

/* One side of a connection, or a listener. */
struct side {
	struct vb_conn *conn;
	struct ibv_qp *qp;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_mr *mr;
	uint8_t *memory;
	struct vb_conn_event events[8];
	int events_heard, events_taken;
	uint8_t private_data[VB_MAX_PRIVATE_DATA];
};

struct rig {
	struct vb_device *device;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_srq *srq; /* for the QPs created while it is set */
	struct side listener, client, server;
};

extern struct rig rig;

#define LOCKED(call)                                                                               \
	__extension__({                                                                            \
		vb_lock();                                                                         \
		int locked_result = (call);                                                        \
		vb_unlock();                                                                       \
		locked_result;                                                                     \
	})
/* Calls one of the connector's operations on a side's connection. */
#define CALL(side, operation, ...)                                                                 \
	LOCKED(rig.device->connector->ops->operation((side)->conn, ##__VA_ARGS__))
/* Makes progress until the condition holds; only a hang fails it. */
#define AWAIT(condition)                                                                           \
	for (unsigned await_turn = 0; !(condition); await_turn++)                                  \
	rig_turn(await_turn, #condition)
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

/* The teardown fails if a descriptor or a timer is left behind. */
int rig_setup(void **state);
int rig_teardown(void **state);
/* Starts afresh, with one setting changed unless `variable` is NULL. Needed to guard faults. */
void rig_restart(const char *variable, const char *value);
void rig_turn(unsigned turn, const char *awaited);
/* Makes progress until nothing moves. */
void rig_settle(void);
void rig_wait(uint64_t delay);
/* Connects the client to the server. */
void rig_connect(void);
void rig_expect_async(enum ibv_event_type type);
void rig_expect_no_async(void);

/* A connection bound to a free loopback port. */
void side_open(struct side *side);
void side_create_qp(struct side *side);
/* Destroys the connection alone. */
void side_destroy(struct side *side);
struct vb_conn_params side_params(const struct side *side);
void side_dial(struct side *side, const union vb_address *to, const struct vb_conn_params *params);
/* Gives the listener's next request to `side`. */
struct vb_conn_event side_take_request(struct side *side);
void side_accept(struct side *side);
void side_modify(struct side *side, enum ibv_qp_state state);
enum ibv_qp_state side_state(const struct side *side);

struct vb_conn_event side_expect(struct side *side, enum vb_conn_event_type type, int status);
void side_expect_no_event(struct side *side);

struct ibv_sge side_sge(const struct side *side, size_t offset, uint32_t length);
void side_fill(struct side *side, size_t offset, size_t length);
/* Puts an empty file there behind libc's back, so that any touch faults. */
void side_lose_pages(struct side *side, size_t offset, size_t length);
void side_post_recv(struct side *side, struct ibv_sge sge);
/* Posts `wr`, signalled, with this one element unless it brings its own. */
void side_post(struct side *side, struct ibv_send_wr wr, struct ibv_sge sge);
struct ibv_send_wr wr_send(void);
/* A write, read or atomic aimed at `target`'s memory. */
struct ibv_send_wr wr_remote(enum ibv_wr_opcode opcode, const struct side *target, size_t offset);
struct ibv_wc cq_expect(struct ibv_cq *cq, enum ibv_wc_status status);
void cq_expect_empty(struct ibv_cq *cq);

#endif
