/* A process with two devices of each kind, as the stock libraries show it. */
/* devices: mixed */
#include <infiniband/ib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "programs/support/cm.h"
#include "programs/support/process.h"
#include "support/qp_end.h"

#define SERVICE_ID 0x1234000000005678

static const char *const names[] = { "vb_roce0", "vb_roce1",  "vb_iwarp0",
				     "vb_ib0",	 "vb_iwarp1", "vb_ib1" };

#define DEVICES ((int)(sizeof(names) / sizeof(*names)))

static struct ibv_context *open_named(const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = NULL;

	for (struct ibv_device **device = list; *device; device++)
		if (!strcmp((*device)->name, name))
			context = ibv_open_device(*device);
	ibv_free_device_list(list);
	assert_non_null(context);
	return context;
}

static void assert_on(const struct rdma_cm_id *id, const char *name)
{
	assert_string_equal(id->verbs ? id->verbs->device->name : "none", name);
}

static void they_are_listed_in_order_and_hold_nothing(void **state)
{
	int descriptors = count_descriptors(), count;
	struct ibv_device **list = ibv_get_device_list(&count);

	assert_int_equal(count, DEVICES);
	assert_null(list[count]);
	for (int i = 0; i < count; i++) {
		char uverbs[IBV_SYSFS_NAME_MAX];

		snprintf(uverbs, sizeof(uverbs), "uverbs%d", i);
		assert_string_equal(list[i]->name, names[i]);
		assert_string_equal(list[i]->dev_name, uverbs);
		for (int j = 0; j < i; j++)
			assert_true(ibv_get_device_guid(list[i]) != ibv_get_device_guid(list[j]));
	}
	ibv_free_device_list(list);
	assert_int_equal(count_descriptors(), descriptors);
}

static void write_across(struct qp_end *from, struct qp_end *to, uint32_t seed)
{
	fill_pattern(from->memory, from->size, seed);
	end_post(from, end_request(from, to, IBV_WR_RDMA_WRITE, 0, from->size));
	end_sent(from, IBV_WC_SUCCESS);
	assert_memory_equal(from->memory, to->memory, from->size);
}

static void close_with_device(struct qp_end *end)
{
	struct ibv_context *context = end->context;

	end_close(end);
	assert_done(ibv_close_device(context));
}

static void closing_one_leaves_the_others_at_work(void **state)
{
	int descriptors = count_descriptors();
	struct qp_end roce[2], ib[2];

	for (int i = 0; i < 2; i++) {
		end_open(&roce[i], open_named(i ? "vb_roce1" : "vb_roce0"), IBV_QPT_RC, 1 << 20);
		end_open(&ib[i], open_named(i ? "vb_ib1" : "vb_ib0"), IBV_QPT_RC, 1 << 20);
	}
	end_connect(&roce[0], &roce[1]);
	end_connect(&ib[0], &ib[1]);
	write_across(&roce[0], &roce[1], 1);
	write_across(&roce[1], &roce[0], 2);
	close_with_device(&roce[0]);
	close_with_device(&roce[1]);
	write_across(&ib[0], &ib[1], 3);
	write_across(&ib[1], &ib[0], 4);
	close_with_device(&ib[0]);
	close_with_device(&ib[1]);
	assert_int_equal(count_descriptors(), descriptors);
}

static void an_event_stays_on_its_device(void **state)
{
	struct qp_end ends[2];
	struct end_request bad_write;

	end_open(&ends[0], open_named("vb_roce0"), IBV_QPT_RC, 4096);
	end_open(&ends[1], open_named("vb_roce1"), IBV_QPT_RC, 4096);
	end_connect(&ends[0], &ends[1]);
	bad_write = end_request(&ends[0], &ends[1], IBV_WR_RDMA_WRITE, 0, 8);
	bad_write.wr.wr.rdma.remote_addr += ends[1].size;
	end_post(&ends[0], bad_write);
	end_sent(&ends[0], IBV_WC_REM_ACCESS_ERR);
	end_expect_event(&ends[1], IBV_EVENT_QP_ACCESS_ERR);
	end_expect_no_event(&ends[0]);
	close_with_device(&ends[0]);
	close_with_device(&ends[1]);
}

static void an_id_gets_its_device_with_its_address(void **state)
{
	struct sockaddr_storage any = cm_address("0.0.0.0", 0), listener;
	struct cm_pair *pair = *state;
	uint16_t port;

	cm_listen(&pair->listener, RDMA_PS_TCP, "127.0.0.1", 0);
	assert_on(pair->listener.id, "vb_roce0");
	listener = cm_address("127.0.0.1", cm_port(pair->listener.id));

	cm_open(&pair->client, RDMA_PS_TCP);
	assert_done(rdma_bind_addr(pair->client.id, (struct sockaddr *)&any));
	assert_on(pair->client.id, "none");
	port = cm_port(pair->client.id);
	assert_done(rdma_resolve_addr(pair->client.id, NULL, (struct sockaddr *)&listener, 1000));
	cm_expect(pair->client.channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_on(pair->client.id, "vb_roce0");
	assert_int_equal(cm_port(pair->client.id), port);

	assert_done(rdma_resolve_route(pair->client.id, CM_PATIENCE_MS));
	cm_expect(pair->client.channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	cm_add_qp(&pair->client);
	assert_done(rdma_connect(pair->client.id, NULL));
	cm_take(pair);
	cm_establish(pair);
	cm_exchange(&pair->client, &pair->server, "hello");
}

/* This program again, with other devices. */
static int be_client(const char *port, const char *device)
{
	struct cm_side side = { 0 };

	cm_dial(&side, (uint16_t)strtoul(port, NULL, 10), NULL);
	assert_on(side.id, device);
	cm_expect(side.channel, RDMA_CM_EVENT_ESTABLISHED);
	cm_expect(side.channel, RDMA_CM_EVENT_DISCONNECTED);
	cm_close(&side);
	return 0;
}

static pid_t start_client(uint16_t port, const char *devices, const char *first)
{
	char number[8];
	pid_t child;

	snprintf(number, sizeof(number), "%u", port);
	child = fork();
	if (child)
		return child;
	setenv("VERBATIM_DEVICE", devices, true);
	execl("/proc/self/exe", "client", number, first, NULL);
	_exit(1);
}

static void a_wildcard_listener_hears_each_request_once(void **state)
{
	static const char *const clients[][2] = { { "roce roce", "vb_roce0" },
						  { "iwarp roce", "vb_iwarp0" },
						  { "ib ib iwarp", "vb_ib0" } };
	struct cm_pair *pair = *state;

	cm_listen(&pair->listener, RDMA_PS_TCP, "0.0.0.0", 0);
	assert_on(pair->listener.id, "none");
	for (int i = 0; i < 3; i++) {
		pid_t client =
			start_client(cm_port(pair->listener.id), clients[i][0], clients[i][1]);
		int status;

		cm_take(pair);
		assert_on(pair->server.id, clients[i][1]);
		cm_add_qp(&pair->server);
		assert_done(rdma_accept(pair->server.id, NULL));
		cm_expect(pair->listener.channel, RDMA_CM_EVENT_ESTABLISHED);
		assert_done(rdma_disconnect(pair->server.id));
		cm_expect(pair->listener.channel, RDMA_CM_EVENT_DISCONNECTED);
		assert_int_equal(waitpid(client, &status, 0), client);
		assert_int_equal(status, 0);
		cm_close(&pair->server);
		cm_expect_silence(pair->listener.channel);
	}
}

static void a_wildcard_needs_its_port_on_every_device(void **state)
{
	struct sockaddr_storage any = cm_address("0.0.0.0", 7600);
	int tcp = socket(AF_INET, SOCK_STREAM, 0);
	struct cm_pair *pair = *state;

	assert_done(bind(tcp, (struct sockaddr *)&any, sizeof(struct sockaddr_in)));
	cm_open(&pair->listener, RDMA_PS_TCP);
	assert_refused(rdma_bind_addr(pair->listener.id, (struct sockaddr *)&any), EADDRNOTAVAIL);

	/* iWARP has no datagram service, and so no say in that port space. */
	cm_open(&pair->server, RDMA_PS_UDP);
	assert_done(rdma_bind_addr(pair->server.id, (struct sockaddr *)&any));
	assert_done(rdma_listen(pair->server.id, 0));

	close(tcp);
	assert_done(rdma_bind_addr(pair->listener.id, (struct sockaddr *)&any));
	cm_open(&pair->client, RDMA_PS_TCP);
	assert_refused(rdma_bind_addr(pair->client.id, (struct sockaddr *)&any), EADDRNOTAVAIL);
}

static void a_listen_that_fails_on_one_device_is_undone_on_all(void **state)
{
	struct sockaddr_storage any = cm_address("0.0.0.0", 7601);
	int tcp = socket(AF_INET, SOCK_STREAM, 0), on = 1;
	struct cm_pair *pair = *state;

	cm_open(&pair->listener, RDMA_PS_TCP);
	assert_done(rdma_set_option(pair->listener.id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR,
				    &on, sizeof(on)));
	assert_done(rdma_bind_addr(pair->listener.id, (struct sockaddr *)&any));
	assert_done(setsockopt(tcp, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
	assert_done(bind(tcp, (struct sockaddr *)&any, sizeof(struct sockaddr_in)) ||
		    listen(tcp, 1));
	assert_refused(rdma_listen(pair->listener.id, 0), EADDRINUSE);
	cm_dial(&pair->client, 7601, NULL);
	assert_int_equal(cm_expect(pair->client.channel, RDMA_CM_EVENT_REJECTED).event.status,
			 CM_REJECT_NO_SERVICE);
	cm_close(&pair->client);

	close(tcp);
	assert_done(rdma_listen(pair->listener.id, 0));
	cm_dial(&pair->client, 7601, NULL);
	cm_take(pair);
	cm_establish(pair);
}

static struct sockaddr_ib service_at(const char *device)
{
	struct sockaddr_ib address = { .sib_family = AF_IB,
				       .sib_pkey = 0xffff,
				       .sib_sid = htobe64(SERVICE_ID),
				       .sib_sid_mask = UINT64_MAX };
	struct ibv_context *context = device ? open_named(device) : NULL;

	if (context)
		assert_done(ibv_query_gid(context, 1, 0, (union ibv_gid *)&address.sib_addr) ||
			    ibv_close_device(context));
	return address;
}

static void a_gid_names_its_own_device(void **state)
{
	struct sockaddr_ib any = service_at(NULL), second = service_at("vb_ib1");
	struct sockaddr_ib first = service_at("vb_ib0");
	const char header[36] = { 0 };
	struct rdma_conn_param param = { .private_data = header, .private_data_len = 36 };
	struct cm_pair *pair = *state;

	cm_open(&pair->listener, RDMA_PS_IB);
	assert_done(rdma_bind_addr(pair->listener.id, (struct sockaddr *)&any));
	assert_done(rdma_listen(pair->listener.id, 0));

	cm_open(&pair->client, RDMA_PS_IB);
	assert_done(rdma_resolve_addr(pair->client.id, NULL, (struct sockaddr *)&second, 1000));
	cm_expect(pair->client.channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_on(pair->client.id, "vb_ib1");
	cm_close(&pair->client);

	cm_open(&pair->client, RDMA_PS_IB);
	assert_done(rdma_resolve_addr(pair->client.id, (struct sockaddr *)&first,
				      (struct sockaddr *)&second, 1000));
	cm_expect(pair->client.channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_on(pair->client.id, "vb_ib0");
	assert_done(rdma_resolve_route(pair->client.id, CM_PATIENCE_MS));
	cm_expect(pair->client.channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	cm_add_qp(&pair->client);
	assert_done(rdma_connect(pair->client.id, &param));
	cm_take(pair);
	assert_on(pair->server.id, "vb_ib1");
	cm_establish(pair);
	cm_exchange(&pair->client, &pair->server, "across");
}

int main(int count, char **arguments)
{
	/* Those that count descriptors come before librdmacm, which keeps its devices open. */
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(they_are_listed_in_order_and_hold_nothing),
		cmocka_unit_test(closing_one_leaves_the_others_at_work),
		cmocka_unit_test(an_event_stays_on_its_device),
		EMPTY(an_id_gets_its_device_with_its_address),
		EMPTY(a_wildcard_listener_hears_each_request_once),
		EMPTY(a_wildcard_needs_its_port_on_every_device),
		EMPTY(a_listen_that_fails_on_one_device_is_undone_on_all),
		EMPTY(a_gid_names_its_own_device),
	};

	if (count == 3)
		return be_client(arguments[1], arguments[2]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
