/* devices: ib */
/* One process floods the hub's subnet with datagrams, and another is served all the same. */
#include <endian.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <verbatim/verbatim.h>

#include <cmocka.h>

enum {
	SET = 0x02,
	GET_TABLE = 0x12,
	INFORM_INFO = 0x03,
	NODE_RECORD = 0x11,
	MEMBER_RECORD = 0x38,
	FLOOD = 5000
};

struct query {
	struct verbatim_mad_header header;
	uint8_t rmpp_and_key[24];
	__be64 components;
	union ibv_gid group, port;
	uint8_t rest[168];
};

static struct verbatim_mad *mad;
static struct verbatim_mad_outgoing out = { .to.qp_num = 1, .length = VERBATIM_MAD_SIZE };
static union ibv_gid own_gid;

static int register_client(uint32_t flags)
{
	const struct verbatim_mad_agent agent = {
		.port = 1, .qp_num = 1, .mgmt_class = 3, .class_version = 2, .flags = flags
	};

	return verbatim_mad_register(mad, &agent, &out.agent);
}

/* With an answer, it waits for it. The record is one that founds a group of that number. */
static int ask(uint8_t method, uint16_t attribute, uint32_t group, struct verbatim_mad_incoming *in)
{
	const struct query query = {
		.header = { 1, 3, 2, method, .attribute = htobe16(attribute) },
		.components = htobe64(attribute == MEMBER_RECORD ? 0x130c7 : 0),
		.group.global = { htobe64(UINT64_C(0xff12) << 48), group },
		.port = own_gid,
		.rest = { [8] = 0xff, 0xff, [16] = 1 },
	};
	struct verbatim_mad_outgoing message = out;

	message.data = &query;
	message.timeout_ms = in ? 1000 : 0;
	message.retries = 60;
	return verbatim_mad_send(mad, &message, in, NULL);
}

/* Without RMPP, it acknowledges none of the tables. */
static void flood(atomic_uint *rounds)
{
	static struct query answer;
	struct verbatim_mad_incoming in = { &answer, sizeof(answer) };

	if (register_client(0))
		_exit(1);
	for (uint32_t i = 0;; i++) {
		ask(GET_TABLE, NODE_RECORD, 0, NULL);
		ask(SET, INFORM_INFO, 0, NULL);
		/* Now and then it makes sure that the hub has seen all of that. */
		ask(SET, MEMBER_RECORD, i + 1000, i % 1000 == 999 ? &in : NULL);
		atomic_store(rounds, i);
	}
}

static void a_flood_starves_nobody(void **state)
{
	atomic_uint *rounds = mmap(NULL, sizeof(*rounds), PROT_READ | PROT_WRITE,
				   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = ibv_open_device(devices[0]);
	struct query answer[2];
	struct verbatim_mad_incoming in = { answer, sizeof(answer) };
	struct ibv_port_attr port;
	pid_t flooder;

	assert_int_equal(ibv_query_port(context, 1, &port), 0);
	assert_int_equal(ibv_query_gid(context, 1, 0, &own_gid), 0);
	assert_int_equal(verbatim_mad_open(context, &mad), 0);
	out.to.lid = port.sm_lid;
	flooder = fork();
	if (!flooder)
		flood(rounds);
	assert_int_equal(register_client(VERBATIM_MAD_RMPP), 0);
	do {
		assert_int_equal(waitpid(flooder, NULL, WNOHANG), 0);
		assert_int_equal(ask(GET_TABLE, NODE_RECORD, 0, &in), 0);
		assert_int_equal(answer->header.status, 0);
		assert_int_equal(in.length, 56 + 2 * 112);
	} while (atomic_load(rounds) < FLOOD);
	assert_int_equal(ask(SET, MEMBER_RECORD, 1, &in), 0);
	assert_int_equal(answer->header.status, 0);
	kill(flooder, SIGKILL);
	waitpid(flooder, NULL, 0);
	verbatim_mad_close(mad);
	ibv_close_device(context);
	ibv_free_device_list(devices);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(a_flood_starves_nobody) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
