/* Both ends of a native connection in one process, on the device that the environment names. */
#ifndef TESTS_NATIVE_SUPPORT_PEER_H
#define TESTS_NATIVE_SUPPORT_PEER_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <netinet/in.h>
#include <verbatim/verbatim.h>

#define PEER_PATIENCE_MS 60000
#define PEER_SILENCE_MS 30
#define PEER_RECEIVES 4

#define assert_status(call, status)                                                                \
	assert_string_equal(verbatim_strerror(call), verbatim_strerror(status))
#define assert_ok(call) assert_status(call, VERBATIM_OK)
#define assert_finishes(request, status)                                                           \
	assert_status(verbatim_request_wait(request, PEER_PATIENCE_MS), status)
#define assert_stays_pending(request)                                                              \
	assert_status(verbatim_request_wait(request, PEER_SILENCE_MS), VERBATIM_PENDING)
#define assert_state(endpoint, expected)                                                           \
	assert_string_equal(verbatim_state_name(peer_info(endpoint).state),                        \
			    verbatim_state_name(expected))

/* An endpoint, with a QP whose receives are posted. */
struct peer {
	struct verbatim_endpoint *endpoint;
	struct verbatim_params params;
	struct verbatim_request request;
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	char buffer[256];
};

struct peers {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct verbatim_endpoint *listener;
	struct sockaddr_in address; /* the listener's */
	struct peer client, server;
};

bool peer_on_iwarp(void);
struct sockaddr_in peer_address(const char *host, uint16_t port);
struct verbatim_info peer_info(struct verbatim_endpoint *endpoint);

void peer_create(struct peers *peers, struct peer *peer, enum ibv_qp_type type);
void peer_destroy(struct peer *peer);

/* Replaces the listener, the client and the server with new ones of this type. */
void peers_renew(struct peers *peers, enum ibv_qp_type type);
/* Starts the client's connect, and waits until the server holds the request. */
void peers_request(struct peers *peers);
void peers_connect(struct peers *peers);

/* cmocka fixtures, whose state is a struct peers with RC QPs. */
int peers_setup_listening(void **state);
int peers_setup_connected(void **state);
int peers_teardown(void **state);

#define LISTENING(test) cmocka_unit_test_setup_teardown(test, peers_setup_listening, peers_teardown)
#define CONNECTED(test) cmocka_unit_test_setup_teardown(test, peers_setup_connected, peers_teardown)

struct ibv_qp_attr peer_qp_attr(struct peer *peer);
struct ibv_wc peer_completion(struct peer *peer);
/* Sends `text` and checks that it arrives. */
void peer_exchange(struct peer *from, struct peer *to, const char *text);
/* Without waiting: the QP is in Error, and the CQ holds just this many flushed receives. */
void peer_assert_flushed(struct peer *peer, int receives);

#endif
