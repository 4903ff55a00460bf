/* Fixtures for tests of the verbs core: qp_pair.h's two QPs, connected on any kind of device. */
#ifndef VB_TESTS_JOINED_H
#define VB_TESTS_JOINED_H

#include <errno.h>

#include "programs/support/qp_pair.h"

bool is_iwarp(const struct qp_end *end);
/* By hand where that is possible, and through rdma_cm on iWARP. */
void join_ends(struct qp_end *active, struct qp_end *passive);
/* Destroys what join_ends created. */
void part_ends(void);
/* Gives the end a new QP in Init. The type and any CQ that `init` lacks are filled in. */
void replace_qp(struct qp_end *end, struct ibv_qp_init_attr_ex init);
/* Waits for the next asynchronous event, and leaves it to the caller to acknowledge. */
struct ibv_async_event await_event(const struct qp_end *end, enum ibv_event_type type);
bool becomes_readable(int fd, int milliseconds);

int open_joined_pair(void **state);
int close_joined_pair(void **state);

#define joined_test(name) cmocka_unit_test_setup_teardown(name, open_joined_pair, close_joined_pair)
#define unjoined_test(name) cmocka_unit_test_setup_teardown(name, open_rc_pair, close_joined_pair)

#define assert_not_created(call, error)                                                            \
	do {                                                                                       \
		errno = 0;                                                                         \
		assert_null(call);                                                                 \
		assert_int_equal(errno, error);                                                    \
	} while (0)

#define LONG_WAIT_MS 60000

#endif
