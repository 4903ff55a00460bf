/* The umad and issm device files, through the stock libibumad and by hand. */
/* devices: ib */
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmocka.h>
#include <infiniband/umad.h>
#include <infiniband/verbs.h>

#include "programs/support/cm.h"

#define PATIENCE_MS 30000
#define VENDOR_CLASS 0x31
#define OUI 0x001405
#define LONG_LEN 5000

enum {
	GET = 1,
	SET = 2,
	SEND = 3,
	SWITCH_LID = 1,
	OWN_LID = 2
};

static struct ib_user_mad *message;
static uint8_t *mad;
static int fd;

static int open_port(void **state)
{
	message = calloc(1, sizeof(*message) + LONG_LEN);
	fd = umad_open_port(NULL, 0);
	mad = umad_get_mad(message);
	return fd < 0;
}

static int close_port(void **state)
{
	free(message);
	return umad_close_port(fd);
}

static void compose(uint8_t mgmt_class, uint8_t method, uint8_t attribute, int lid)
{
	static uint8_t tid;

	memset(message, 0, sizeof(*message) + LONG_LEN);
	memcpy(mad, (uint8_t[]){ 1, mgmt_class, 1, method, [15] = ++tid, [17] = attribute }, 18);
	memcpy(mad + 37, (uint8_t[]){ OUI >> 16, OUI >> 8 & 0xff, OUI & 0xff }, 3);
	umad_set_addr(message, lid, mgmt_class == 1 ? 0 : 1, 0, (int)0x80010000);
}

static int receive(int from, int agent)
{
	int len = LONG_LEN;

	assert_int_equal(umad_recv(from, message, &len, PATIENCE_MS), agent);
	return len;
}

static void exchange(int agent)
{
	assert_int_equal(umad_send(fd, agent, message, 256, PATIENCE_MS, 0), 0);
	assert_int_equal(receive(fd, agent), 256);
	assert_int_equal(umad_status(message), 0);
}

static int serve(int on, uint64_t methods, uint32_t flags, uint32_t *agent)
{
	struct umad_reg_attr attr = { .mgmt_class = VENDOR_CLASS,
				      .mgmt_class_version = 1,
				      .flags = flags,
				      .method_mask = { methods },
				      .oui = OUI,
				      .rmpp_version = 1 };

	return umad_register2(on, &attr, agent);
}

static void an_unanswered_request_comes_back(void **state)
{
	int agent = umad_register(fd, 1, 1, 0, NULL);
	uint8_t sent[24];

	compose(1, GET, 0x11, 999);
	memcpy(sent, mad, sizeof(sent));
	assert_int_equal(umad_poll(fd, 0), -ETIMEDOUT);
	assert_int_equal(umad_send(fd, agent, message, 256, 5, 2), 0);
	memset(message, 0, sizeof(*message) + 256);
	assert_int_equal(receive(fd, agent), 24);
	assert_int_equal(umad_status(message), ETIMEDOUT);
	assert_int_equal(be16toh(message->addr.lid), 999);
	/* The upper half of the transaction ID is the agent's by now. */
	assert_memory_not_equal((uint8_t *)mad + 8, sent + 8, 4);
	memcpy(sent + 8, (uint8_t *)mad + 8, 4);
	assert_memory_equal(mad, sent, sizeof(sent));
	assert_int_equal(umad_poll(fd, 0), -ETIMEDOUT);
}

static void registrations_follow_the_kernels_rules(void **state)
{
	int other = umad_open_port(NULL, 0);
	uint32_t first;
	uint32_t second;

	assert_int_equal(serve(fd, 1 << GET, 0, &first), 0);
	assert_int_equal(serve(other, 1 << GET | 1 << SET, 0, &second), EINVAL);
	assert_int_equal(serve(other, 1 << SET, 0x80, &second), EINVAL);
	assert_int_equal(umad_unregister(fd, (int)first), 0);
	assert_int_not_equal(umad_unregister(fd, (int)first), 0);
	assert_int_equal(serve(other, 1 << GET | 1 << SET, 0, &second), 0);
	assert_int_equal(ioctl(other, IB_USER_MAD_ENABLE_PKEY), -1);
	umad_close_port(other);

	compose(VENDOR_CLASS, GET, 1, OWN_LID);
	assert_int_not_equal(umad_send(fd, (int)first, message, 256, 0, 0), 0);
	assert_int_equal(serve(fd, 0, 0, &first), 0);
	exchange((int)first);
	assert_int_equal(mad[5], 0x0c); /* nobody serves it any more */
}

static void a_long_message_waits_for_a_large_enough_buffer(void **state)
{
	int other = umad_open_port(NULL, 0);
	int len = 256;
	uint32_t server;
	uint32_t client;

	assert_int_equal(serve(other, 1 << SEND, 0, &server), 0);
	assert_int_equal(serve(fd, 0, 0, &client), 0);
	compose(VENDOR_CLASS, SEND, 1, OWN_LID);
	memcpy(mad + 24, (uint8_t[]){ 1, 1, 1 }, 3); /* RMPP is active */
	for (int i = 40; i < LONG_LEN; i++)
		mad[i] = (uint8_t)(i * 7);
	assert_int_equal(umad_send(fd, (int)client, message, LONG_LEN, 0, 0), 0);
	memset(mad, 0, LONG_LEN);
	assert_int_equal(umad_recv(other, message, &len, PATIENCE_MS), -ENOSPC);
	assert_int_equal(len, LONG_LEN);
	assert_int_equal(receive(other, (int)server), LONG_LEN);
	for (int i = 40; i < LONG_LEN; i++)
		assert_int_equal(mad[i], (uint8_t)(i * 7));
	umad_close_port(other);
}

static void pkey_indexes_travel_and_raise_an_event(void **state)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = ibv_open_device(devices[0]);
	int manager = umad_register(fd, 1, 1, 0, NULL);
	struct ibv_async_event event;
	uint32_t agent;
	__be16 pkey;

	compose(1, SET, 0x16, OWN_LID);
	memcpy(mad + 64, (uint8_t[]){ 0xff, 0xff, 0, 0, 0x80, 7 }, 6);
	exchange(manager);
	assert_int_equal(ibv_query_pkey(context, 1, 2, &pkey), 0);
	assert_int_equal(be16toh(pkey), 0x8007);
	assert_int_equal(ibv_get_async_event(context, &event), 0);
	assert_int_equal(event.event_type, IBV_EVENT_PKEY_CHANGE);
	ibv_ack_async_event(&event);

	assert_int_equal(serve(fd, 1 << SEND, 0, &agent), 0);
	compose(VENDOR_CLASS, SEND, 1, OWN_LID);
	umad_set_pkey(message, 2);
	assert_int_equal(umad_send(fd, (int)agent, message, 256, 0, 0), 0);
	umad_set_pkey(message, 0);
	receive(fd, (int)agent);
	assert_int_equal(umad_get_pkey(message), 2);

	compose(VENDOR_CLASS, GET, 1, SWITCH_LID); /* which is not in that partition */
	exchange((int)agent);
	compose(VENDOR_CLASS, GET, 1, SWITCH_LID);
	umad_set_pkey(message, 2);
	assert_int_equal(umad_send(fd, (int)agent, message, 256, 20, 0), 0);
	receive(fd, (int)agent);
	assert_int_equal(umad_status(message), ETIMEDOUT);
	ibv_close_device(context);
	ibv_free_device_list(devices);
}

static void many_clients_each_get_their_own_answer(void **state)
{
	int clients[200];

	for (int i = 0; i < 200; i++) {
		clients[i] = umad_open_port(NULL, 0);
		assert_int_equal(umad_register(clients[i], 1, 1, 0, NULL), 0);
		compose(1, GET, 0x10, i % 2 ? OWN_LID : SWITCH_LID);
		mad[15] = 1;
		assert_int_equal(umad_send(clients[i], 0, message, 256, PATIENCE_MS, 0), 0);
	}
	for (int i = 0; i < 200; i++) {
		receive(clients[i], 0);
		assert_string_equal((char *)mad + 64, i % 2 ? "host1" : "switch1");
		umad_close_port(clients[i]);
	}
}

static int is_manager(int agent)
{
	compose(1, GET, 0x15, OWN_LID);
	exchange(agent);
	return mad[64 + 23] >> 1 & 1;
}

static void issm_has_one_holder(void **state)
{
	int agent = umad_register(fd, 1, 1, 0, NULL);
	char path[256];

	assert_int_equal(umad_get_issm_path(NULL, 0, path, sizeof(path)), 0);
	int issm = open(path, O_RDWR | O_NONBLOCK);

	assert_true(issm >= 0);
	assert_true(is_manager(agent));
	assert_int_equal(open(path, O_RDWR | O_NONBLOCK), -1);
	assert_int_equal(errno, EAGAIN);
	close(issm);
	assert_false(is_manager(agent));
}

/* Makes this port its own manager, so that path queries come to the agent that is returned. */
static int become_administrator(void)
{
	long methods[16 / sizeof(long)] = { 1 << GET };
	int manager = umad_register(fd, 1, 1, 0, NULL);
	uint8_t info[64];

	compose(1, GET, 0x15, OWN_LID);
	exchange(manager);
	memcpy(info, mad + 64, sizeof(info));
	info[19] = OWN_LID; /* MasterSMLID */
	info[32] &= 0xf0;   /* leave the state alone */
	info[33] &= 0x0f;   /* and the physical one */
	compose(1, SET, 0x15, OWN_LID);
	memcpy(mad + 64, info, sizeof(info));
	exchange(manager);
	return umad_register(fd, 3, 2, 1, methods);
}

static void answer_path_query(int agent, const struct ibv_qp_attr *with)
{
	uint8_t *record = mad + 56;

	receive(fd, agent);
	assert_int_equal(mad[17], 0x35);
	mad[3] = 0x80 | GET;
	memcpy(record + 40, (uint8_t[]){ 0, OWN_LID, 0, OWN_LID }, 4);
	memcpy(record + 50,
	       (uint8_t[]){ 0xff, 0xff, 0, with->ah_attr.sl, 0x80 | with->path_mtu,
			    0x80 | with->ah_attr.static_rate, 0x80 | 18 },
	       7);
	umad_set_addr(message, OWN_LID, 1, 0, (int)0x80010000);
	assert_int_equal(umad_send(fd, agent, message, 256, 0, 0), 0);
}

static void expect_path(const struct cm_side *side, const struct ibv_qp_attr *wanted)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_int_equal(ibv_query_qp(side->id->qp, &attr, IBV_QP_AV | IBV_QP_PATH_MTU, &init), 0);
	assert_int_equal(attr.ah_attr.dlid, OWN_LID);
	assert_int_equal(attr.ah_attr.sl, wanted->ah_attr.sl);
	assert_int_equal(attr.ah_attr.static_rate, wanted->ah_attr.static_rate);
	assert_int_equal(attr.path_mtu, wanted->path_mtu);
}

/* The built-in manager stays down afterwards, so this test comes last. */
static void both_ends_take_their_path_from_the_administrator(void **state)
{
	const struct ibv_qp_attr path = { .path_mtu = IBV_MTU_512,
					  .ah_attr = { .sl = 5, .static_rate = IBV_RATE_20_GBPS } };
	int issm = open("/dev/infiniband/issm0", O_RDWR);
	int agent = become_administrator();
	void *fixture;

	assert_true(issm >= 0 && agent >= 0);
	assert_int_equal(cm_setup_listening(&fixture), 0);

	struct cm_pair *pair = fixture;
	struct cm_side *client = &pair->client;
	struct sockaddr_storage to = cm_address("127.0.0.1", cm_port(pair->listener.id));

	cm_open(client, RDMA_PS_TCP);
	assert_done(rdma_resolve_addr(client->id, NULL, (struct sockaddr *)&to, PATIENCE_MS));
	cm_expect(client->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_done(rdma_resolve_route(client->id, PATIENCE_MS));
	answer_path_query(agent, &path);
	cm_expect(client->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	cm_add_qp(client);
	assert_done(rdma_connect(client->id, NULL));
	cm_take(pair);
	cm_establish(pair);
	expect_path(client, &path);
	expect_path(&pair->server, &path);
	cm_exchange(client, &pair->server, "by the path");
	cm_teardown(&fixture);
	close(issm);
}

#define ON_A_PORT(test) cmocka_unit_test_setup_teardown(test, open_port, close_port)

int main(void)
{
	const struct CMUnitTest tests[] = {
		ON_A_PORT(an_unanswered_request_comes_back),
		ON_A_PORT(registrations_follow_the_kernels_rules),
		ON_A_PORT(a_long_message_waits_for_a_large_enough_buffer),
		ON_A_PORT(pkey_indexes_travel_and_raise_an_event),
		ON_A_PORT(many_clients_each_get_their_own_answer),
		ON_A_PORT(issm_has_one_holder),
		ON_A_PORT(both_ends_take_their_path_from_the_administrator),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
