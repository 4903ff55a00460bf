/* The port space that processes share, and the limits on what one process may hold. */
/* devices: roce ib */
#include <sys/resource.h>

#include "programs/support/cm.h"
#include "programs/support/remote.h"

enum {
	PORT = 7600,
	MORE_THAN_ALL_SOURCE_PORTS = 29000,
	MOST_BINDINGS = 65536,
	SMALL_FILE = 1024, /* bytes: it lists 8 connections */
	LISTED = 8,
};

static struct rdma_event_channel *channel;

static struct rdma_cm_id *new_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	assert_done(rdma_create_id(channel, &id, NULL, space));
	return id;
}

static int bind_to(struct rdma_cm_id *id, const char *host, uint16_t port)
{
	struct sockaddr_storage address = cm_address(host, port);

	return rdma_bind_addr(id, (struct sockaddr *)&address) ? errno : 0;
}

static int bind_error(enum rdma_port_space space, const char *host)
{
	struct rdma_cm_id *id = new_id(space);
	int error = bind_to(id, host, PORT);

	assert_done(rdma_destroy_id(id));
	return error;
}

static struct rdma_cm_id *aim(void)
{
	struct sockaddr_storage address = cm_address("127.0.0.1", PORT);
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	assert_done(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, CM_PATIENCE_MS));
	cm_expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	return id;
}

static void run_in_child(void (*part)(struct remote *parent))
{
	struct remote child;

	remote_start(&child, part);
	remote_finish(&child);
}

static void listen_until_killed(struct remote *parent)
{
	struct cm_side side = { 0 };

	cm_open(&side, RDMA_PS_TCP);
	assert_int_equal(bind_to(side.id, "127.0.0.1", PORT), 0);
	assert_done(rdma_listen(side.id, 0));
	remote_sync(parent);
	remote_hear(parent);
}

static void processes_share_one_port_space(void **state)
{
	struct cm_pair *pair = *state;
	struct remote child;

	remote_start(&child, listen_until_killed);
	remote_sync(&child);
	channel = pair->listener.channel;
	assert_int_equal(bind_error(RDMA_PS_TCP, "127.0.0.1"), EADDRINUSE);
	assert_int_equal(bind_error(RDMA_PS_TCP, "0.0.0.0"), EADDRNOTAVAIL);
	assert_int_equal(bind_error(RDMA_PS_TCP, "127.0.0.2"), 0);
	assert_int_equal(bind_error(RDMA_PS_UDP, "127.0.0.1"), 0);
	remote_kill(&child);
	cm_dial(&pair->client, PORT, NULL);
	assert_int_equal(cm_expect(pair->client.channel, RDMA_CM_EVENT_REJECTED).event.status,
			 CM_REJECT_NO_SERVICE);
	assert_int_equal(bind_error(RDMA_PS_TCP, "127.0.0.1"), 0);
}

static void avoid_port(struct remote *parent)
{
	uint64_t taken = remote_hear(parent);

	channel = rdma_create_event_channel();
	for (int i = 0; i < MORE_THAN_ALL_SOURCE_PORTS; i++) {
		struct rdma_cm_id *id = aim();

		assert_int_not_equal(cm_port(id), taken);
		assert_done(rdma_destroy_id(id));
	}
}

static void a_source_port_in_use_is_not_lent_again(void **state)
{
	struct cm_pair *pair = *state;
	struct remote child;

	cm_route(&pair->client, RDMA_PS_TCP, "127.0.0.1", PORT);
	remote_start(&child, avoid_port);
	remote_tell(&child, cm_port(pair->client.id));
	remote_finish(&child);
}

static void bind_everything(struct remote *parent)
{
	struct rdma_cm_id *id = NULL;

	channel = rdma_create_event_channel();
	for (int i = 0; i < MOST_BINDINGS; i++) {
		id = new_id(i % 2 ? RDMA_PS_UDP : RDMA_PS_IB);
		assert_int_equal(bind_to(id, "127.0.0.1", IPPORT_RESERVED + i / 2), 0);
	}
	assert_int_equal(bind_error(RDMA_PS_TCP, "127.0.0.2"), ENOMEM);
	assert_done(rdma_destroy_id(id));
	assert_int_equal(bind_error(RDMA_PS_TCP, "127.0.0.2"), 0);
}

static void a_process_may_bind_only_so_many_ports(void **state)
{
	run_in_child(bind_everything);
}

static void limit_file_size(rlim_t size)
{
	struct rlimit limit;

	assert_done(getrlimit(RLIMIT_FSIZE, &limit));
	limit.rlim_cur = size;
	assert_done(setrlimit(RLIMIT_FSIZE, &limit));
}

static void connect_with_small_files(struct remote *parent)
{
	struct rdma_conn_param param = { 0 };
	struct rdma_cm_id *ids[LISTED + 1];

	channel = rdma_create_event_channel();
	limit_file_size(0);
	assert_int_equal(bind_error(RDMA_PS_TCP, "127.0.0.1"), EFBIG);
	limit_file_size(SMALL_FILE);
	for (int i = 0; i <= LISTED; i++) {
		ids[i] = aim();
		assert_done(rdma_resolve_route(ids[i], CM_PATIENCE_MS));
		cm_expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	}
	for (param.qp_num = 1; param.qp_num <= LISTED; param.qp_num++)
		assert_done(rdma_connect(ids[param.qp_num], &param));
	assert_refused(rdma_connect(ids[0], &param), ENOMEM);
	assert_done(rdma_destroy_id(ids[1]));
	assert_done(rdma_connect(ids[0], &param));
}

static void a_limit_on_file_size_only_limits_connections(void **state)
{
	struct remote listener;

	remote_start(&listener, listen_until_killed);
	remote_sync(&listener);
	run_in_child(connect_with_small_files);
	remote_kill(&listener);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		LISTENING(processes_share_one_port_space),
		EMPTY(a_source_port_in_use_is_not_lent_again),
		EMPTY(a_process_may_bind_only_so_many_ports),
		EMPTY(a_limit_on_file_size_only_limits_connections),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
