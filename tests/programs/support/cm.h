/* Both ends of an rdma_cm connection in one process, through the stock librdmacm. */
#ifndef TESTS_PROGRAMS_SUPPORT_CM_H
#define TESTS_PROGRAMS_SUPPORT_CM_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <rdma/rdma_cma.h>

#define CM_PATIENCE_MS 60000
#define CM_BUFFER_SIZE 256
#define CM_RECEIVES 4
#define CM_REJECT_NO_SERVICE 8
#define CM_REJECT_CONSUMER 28

#define assert_done(call) assert_int_equal((call) ? errno : 0, 0)
#define assert_refused(call, error) assert_int_equal((call) == -1 ? errno : 0, error)

/* An ID, with a QP and posted receives once cm_add_qp has been called. */
struct cm_side {
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	char buffer[CM_BUFFER_SIZE];
};

/* The server has a channel of its own only if the test migrates it. */
struct cm_pair {
	struct cm_side listener, client, server;
};

/* A copy that outlives the acknowledgement. */
struct cm_event {
	struct rdma_cm_event event;
	uint8_t data[UINT8_MAX];
};

bool cm_on_iwarp(void);
struct sockaddr_storage cm_address(const char *host, uint16_t port);
uint16_t cm_port(struct rdma_cm_id *id);

void cm_open(struct cm_side *side, enum rdma_port_space space);
void cm_add_qp(struct cm_side *side);
void cm_close(struct cm_side *side);

void cm_listen(struct cm_side *side, enum rdma_port_space space, const char *host, int backlog);
/* Resolves an open side's address and route. `source` may be NULL. */
void cm_resolve(struct cm_side *side, struct sockaddr_storage *source, const char *host,
		uint16_t port);
/* Opens a side and resolves its route. */
void cm_route(struct cm_side *side, enum rdma_port_space space, const char *host, uint16_t port);
/* Also gives it a QP and connects. `param` may be NULL. */
void cm_dial(struct cm_side *side, uint16_t port, struct rdma_conn_param *param);
/* Fetches the next connection request as the server. */
struct cm_event cm_take(struct cm_pair *pair);
/* Gives the server a QP, accepts, and sees both sides established. */
void cm_establish(struct cm_pair *pair);

/* cmocka fixtures, whose state is a struct cm_pair: empty, listening on loopback, or connected. */
int cm_setup_empty(void **state);
int cm_setup_listening(void **state);
int cm_setup_connected(void **state);
int cm_teardown(void **state);

#define EMPTY(test) cmocka_unit_test_setup_teardown(test, cm_setup_empty, cm_teardown)
#define LISTENING(test) cmocka_unit_test_setup_teardown(test, cm_setup_listening, cm_teardown)
#define CONNECTED(test) cmocka_unit_test_setup_teardown(test, cm_setup_connected, cm_teardown)

bool cm_readable(struct rdma_event_channel *channel, int timeout_ms);
struct cm_event cm_fetch(struct rdma_event_channel *channel);
/* These pass over TIMEWAIT_EXIT, which comes when it will, unless it is what is expected. */
struct cm_event cm_next(struct rdma_event_channel *channel);
struct cm_event cm_expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type);
void cm_expect_silence(struct rdma_event_channel *channel);

struct ibv_wc cm_completion(struct cm_side *side);
/* Sends `text` and checks that it arrives. */
void cm_exchange(struct cm_side *from, struct cm_side *to, const char *text);
void cm_expect_flushed(struct cm_side *side, int receives);

#endif
