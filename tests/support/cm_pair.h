/* A client and a server on the simulator, taken step by step to each stage of a connection. */
#ifndef VB_TESTS_CM_PAIR_H
#define VB_TESTS_CM_PAIR_H

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>

#include "support/cm_sim.h"

#include <cmocka.h>

#define CLIENT_QPN 0x111
#define SERVER_QPN 0x222
#define ONE_RETRY (5 * VB_SECOND)

#define PAIR_TEST(name) cmocka_unit_test_setup_teardown(name, pair_start, pair_stop)

extern struct cm_node *const client_node, *const server_node;
/* The listener's first request goes to `server`, and its next to `second_server`. */
extern struct cm_party listener, client, server, second_client, second_server;
extern const struct vb_conn_params offer, answer;

int pair_start(void **state);
/* Fails unless both connection managers come to rest. */
int pair_stop(void **state);

/* Connects from the client's node, with `offer`. */
void pair_ask(struct cm_party *party, enum ibv_qp_type type);
/* Each of these starts from nothing, and ends when its last message has arrived. */
void pair_request(void);
void pair_reply(void);
void pair_establish(void);
void pair_disconnect(struct cm_party *party);

/* The party's last event was its only one of that type. */
void expect_last(const struct cm_party *party, enum vb_conn_event_type type, int status);
void expect_data(const struct cm_party *party, const char *text, size_t padded_len);
void expect_rejection(const struct cm_party *party, enum vb_reject_kind kind, int reason);

#endif
