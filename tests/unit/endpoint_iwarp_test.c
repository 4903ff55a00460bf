/* Native endpoints on iWARP over loopback, with an allocator that fails. */
#include <stdlib.h>

#include "base/alloc.h"
#include "native/support/peer.h"

#define SHORTAGE_MS 500

static void disconnecting_needs_no_memory(void **state)
{
	struct peers *peers = *state;
	struct peer *client = &peers->client, *server = &peers->server;

	vb_alloc_fail_after(0);
	assert_ok(verbatim_disconnect(client->endpoint, client->qp->qp_num, &client->request));
	assert_ok(verbatim_notify_disconnect(server->endpoint, NULL));
	assert_ok(verbatim_disconnect(server->endpoint, server->qp->qp_num, NULL));
	assert_finishes(&client->request, VERBATIM_OK);
	vb_alloc_fail_after(-1);
	peer_assert_flushed(client, PEER_RECEIVES);
	peer_assert_flushed(server, PEER_RECEIVES);
}

/* Whether it connected in the shortage. A server then turns a call away, or leaves it waiting. */
static bool try_to_connect(struct peers *peers)
{
	struct peer *client = &peers->client, *server = &peers->server;
	int status = VERBATIM_PENDING, waited;

	if (verbatim_connect(client->endpoint, (struct sockaddr *)&peers->address, &client->params,
			     &client->request))
		return false;
	assert_ok(verbatim_get_request(peers->listener, server->endpoint, &server->request));
	for (waited = 0; status == VERBATIM_PENDING && waited < PEER_PATIENCE_MS; waited++) {
		if (waited == SHORTAGE_MS)
			vb_alloc_fail_after(-1);
		if (peer_info(server->endpoint).state == VERBATIM_STATE_REQUESTED)
			verbatim_accept(server->endpoint, &server->params, NULL);
		status = verbatim_request_wait(&client->request, 1);
	}
	assert_int_not_equal(status, VERBATIM_PENDING);
	return !status && waited <= SHORTAGE_MS &&
	       peer_info(server->endpoint).state == VERBATIM_STATE_CONNECTED;
}

static void each_allocation_of_a_connect_may_fail(void **state)
{
	struct peers *peers = *state;
	long allowed = 0;

	for (bool done = false; !done; allowed++) {
		peers_renew(peers, IBV_QPT_RC);
		vb_alloc_fail_after(allowed);
		done = try_to_connect(peers);
		vb_alloc_fail_after(-1);
	}
	assert_true(allowed > 2);
	peer_exchange(&peers->client, &peers->server, "at last");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CONNECTED(disconnecting_needs_no_memory),
		LISTENING(each_allocation_of_a_connect_may_fail),
	};

	setenv("VERBATIM_DEVICE", "iwarp", true);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
