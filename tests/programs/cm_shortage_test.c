/*
 * Memory or descriptors run out at each step of a connection's life, in a new process each time.
 * The step fails with the cause, nothing leaks, and the next connection works.
 */
/* devices: iwarp roce wire ib */
#include <dlfcn.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "programs/support/cm.h"
#include "programs/support/remote.h"
#include "support/folder.h"

enum {
	DESCRIPTOR_LIMIT = 256,
	/* A listener that is short says nothing, and its caller tries again much later. */
	SHORT_PATIENCE_MS = 50,
	PLENTY = -1,
};

/* What the victim says to its partner, besides the port that it wants to be called on. */
enum word {
	HAD_ENOUGH = UINT16_MAX + 1,
	WAS_SHORT,
};

static struct trial {
	void (*restrict_to)(long allowance); /* PLENTY ends the shortage */
	int error;
	bool victim_serves;
	long allowance;
	int descriptors; /* that a victim is left with when nothing failed */
} trial;

static struct cm_pair *partner;
static struct remote *partners_ear;
static Dl_info library;
static atomic_long allocations_left = PLENTY;

#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined")))

/* Only verbatim's own allocations fail: what librdmacm does without memory is not our subject. */
UNCHECKED __attribute__((visibility("default"))) void *calloc(size_t count, size_t size)
{
	Dl_info caller;
	void *block = NULL;

	if (allocations_left != PLENTY && dladdr(__builtin_return_address(0), &caller) &&
	    caller.dli_fbase == library.dli_fbase) {
		if (!allocations_left)
			return NULL;
		allocations_left--;
	}
	if (!__builtin_mul_overflow(count, size, &size))
		block = malloc(size);
	if (block)
		explicit_bzero(block, size); /* a compiler turns malloc and memset into calloc */
	return block;
}

static void restrict_memory(long allowance)
{
	allocations_left = allowance;
}

static void restrict_descriptors(long allowance)
{
	static int hoard[DESCRIPTOR_LIMIT], count;
	const struct rlimit limit = { DESCRIPTOR_LIMIT, DESCRIPTOR_LIMIT };

	assert_done(setrlimit(RLIMIT_NOFILE, &limit));
	while (allowance != PLENTY && (hoard[count] = dup(STDERR_FILENO)) >= 0)
		count++;
	while (count && allowance--)
		close(hoard[--count]);
}

static bool went_well(bool success)
{
	if (!success)
		assert_string_equal(strerror(errno), strerror(trial.error));
	return success;
}

static bool hears(struct cm_side *side, enum rdma_cm_event_type type, int patience_ms,
		  struct rdma_cm_id **id)
{
	struct rdma_cm_event *event;
	bool expected;

	if (!cm_readable(side->channel, patience_ms) ||
	    !went_well(!rdma_get_cm_event(side->channel, &event)))
		return false;
	expected = event->event == type;
	/* A CONNECT_ERROR is librdmacm's own, for a QP that it could not move: its status is -1. */
	if (!expected && event->event != RDMA_CM_EVENT_CONNECT_ERROR)
		assert_int_equal(event->status, -trial.error);
	if (id)
		*id = event->id;
	rdma_ack_cm_event(event);
	return expected;
}

static bool opens(struct cm_side *side)
{
	return went_well((side->channel = rdma_create_event_channel())) &&
	       went_well(!rdma_create_id(side->channel, &side->id, NULL, RDMA_PS_TCP));
}

static bool adds_qp(struct cm_side *side)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1 } };

	init.send_cq = init.recv_cq = side->cq = ibv_create_cq(side->id->verbs, 2, NULL, NULL, 0);
	return went_well(side->cq) && went_well(!rdma_create_qp(side->id, NULL, &init));
}

/* Once a connection is up, no shortage may lose its end. */
static bool closes(struct cm_side *side)
{
	assert_done(rdma_disconnect(side->id));
	cm_expect(side->id->channel, RDMA_CM_EVENT_DISCONNECTED);
	return true;
}

static bool calls(struct cm_side *client, int patience_ms)
{
	struct sockaddr_storage address = cm_address("127.0.0.1", cm_port(partner->listener.id));

	return opens(client) &&
	       went_well(!rdma_resolve_addr(client->id, NULL, (struct sockaddr *)&address,
					    CM_PATIENCE_MS)) &&
	       hears(client, RDMA_CM_EVENT_ADDR_RESOLVED, CM_PATIENCE_MS, NULL) &&
	       went_well(!rdma_resolve_route(client->id, CM_PATIENCE_MS)) &&
	       hears(client, RDMA_CM_EVENT_ROUTE_RESOLVED, patience_ms, NULL) && adds_qp(client) &&
	       went_well(!rdma_connect(client->id, NULL)) &&
	       hears(client, RDMA_CM_EVENT_ESTABLISHED, patience_ms, NULL) && closes(client);
}

static bool serves(struct cm_side *listener, struct cm_side *server, int patience_ms)
{
	struct sockaddr_storage address = cm_address("127.0.0.1", 0);

	if (!opens(listener) ||
	    !went_well(!rdma_bind_addr(listener->id, (struct sockaddr *)&address)) ||
	    !went_well(!rdma_listen(listener->id, 0)))
		return false;
	remote_tell(partners_ear, cm_port(listener->id));
	return hears(listener, RDMA_CM_EVENT_CONNECT_REQUEST, patience_ms, &server->id) &&
	       adds_qp(server) && went_well(!rdma_accept(server->id, NULL)) &&
	       hears(listener, RDMA_CM_EVENT_ESTABLISHED, patience_ms, NULL) && closes(server);
}

static bool attempt(int patience_ms)
{
	struct cm_side first = { 0 }, second = { 0 };
	bool done = trial.victim_serves ? serves(&first, &second, patience_ms)
					: calls(&first, patience_ms);

	cm_close(&second);
	cm_close(&first);
	return done;
}

static void be_victim(struct remote *parent)
{
	bool enough = true;

	partners_ear = parent;
	if (trial.allowance != PLENTY) {
		trial.restrict_to(trial.allowance);
		enough = attempt(SHORT_PATIENCE_MS);
		trial.restrict_to(PLENTY);
	}
	assert_true(attempt(CM_PATIENCE_MS));
	for (int waited = 0; trial.descriptors && open_descriptors() > trial.descriptors;
	     waited++) {
		assert_in_range(waited, 0, CM_PATIENCE_MS);
		poll(NULL, 0, 1);
	}
	remote_tell(parent, enough ? HAD_ENOUGH : WAS_SHORT);
	remote_tell(parent, open_descriptors());
	exit(0); /* where a sanitizer looks for leaks */
}

/* The victim may go away at any moment, so the partner's calls may fail. */
static void answer_caller(void)
{
	struct rdma_cm_event event = cm_next(partner->listener.channel).event;

	if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		cm_close(&partner->server);
		partner->server.id = event.id;
		cm_add_qp(&partner->server);
		rdma_accept(event.id, NULL);
	} else if (event.event != RDMA_CM_EVENT_ESTABLISHED) {
		cm_close(&partner->server);
	}
}

static void follow_own_call(void)
{
	if (cm_next(partner->client.channel).event.event != RDMA_CM_EVENT_ESTABLISHED)
		cm_close(&partner->client);
}

static enum word be_partner(const struct remote *victim)
{
	for (;;) {
		struct pollfd inputs[] = {
			{ partner->listener.channel->fd, POLLIN },
			{ partner->client.channel ? partner->client.channel->fd : -1, POLLIN },
			{ victim->socket, POLLIN },
		};
		uint64_t word;

		assert_true(poll(inputs, 3, 2 * CM_PATIENCE_MS) > 0);
		if (inputs[0].revents)
			answer_caller();
		if (inputs[1].revents)
			follow_own_call();
		if (!inputs[2].revents)
			continue;
		word = remote_hear(victim);
		cm_close(&partner->client);
		if (word > UINT16_MAX)
			return word;
		cm_dial(&partner->client, (uint16_t)word, NULL);
	}
}

static enum word try_with(long allowance)
{
	struct remote victim;
	enum word outcome;
	int descriptors;

	trial.allowance = allowance;
	remote_start(&victim, be_victim);
	outcome = be_partner(&victim);
	descriptors = (int)remote_hear(&victim);
	remote_finish(&victim);
	if (allowance == PLENTY)
		trial.descriptors = descriptors;
	return outcome;
}

static void exhaust(void (*restrict_to)(long allowance), int error)
{
	for (int serves = 0; serves < 2; serves++) {
		long allowance = 0;

		trial = (struct trial){ restrict_to, error, serves };
		try_with(PLENTY);
		while (try_with(allowance) == WAS_SHORT)
			allowance++;
		assert_true(allowance > 3);
	}
}

static void memory_may_run_out_at_any_step(void **state)
{
	partner = *state;
	assert_true(dladdr(dlsym(RTLD_DEFAULT, "ibv_open_device"), &library));
	exhaust(restrict_memory, ENOMEM);
}

static void descriptors_may_run_out_at_any_step(void **state)
{
	partner = *state;
	exhaust(restrict_descriptors, EMFILE);
}

/* With no QP behind its number, so that nothing but the handshake asks for a link. */
static void accept_with_no_descriptor_left(struct remote *parent)
{
	struct cm_pair pair = { 0 };

	cm_listen(&pair.listener, RDMA_PS_TCP, "127.0.0.1", 0);
	remote_tell(parent, cm_port(pair.listener.id));
	cm_take(&pair);
	restrict_descriptors(0);
	assert_done(rdma_accept(pair.server.id, &(struct rdma_conn_param){ .qp_num = 1 }));
	cm_expect(pair.listener.channel, RDMA_CM_EVENT_ESTABLISHED);
}

static void a_handshake_ends_although_one_side_cannot_open_a_link(void **state)
{
	struct cm_side *client = &((struct cm_pair *)*state)->client;
	struct remote server;

	remote_start(&server, accept_with_no_descriptor_left);
	cm_route(client, RDMA_PS_TCP, "127.0.0.1", (uint16_t)remote_hear(&server));
	assert_done(rdma_connect(client->id, &(struct rdma_conn_param){ .qp_num = 2 }));
	cm_expect(client->channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	assert_done(rdma_establish(client->id));
	remote_finish(&server);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		LISTENING(memory_may_run_out_at_any_step),
		LISTENING(descriptors_may_run_out_at_any_step),
	};
	const struct CMUnitTest without_qps[] = {
		EMPTY(a_handshake_ends_although_one_side_cannot_open_a_link),
	};

	setenv("VERBATIM_HEAP", "malloc", 1);
	return cmocka_run_group_tests(tests, NULL, NULL) ||
	       (!cm_on_iwarp() && cmocka_run_group_tests(without_qps, NULL, NULL));
}
