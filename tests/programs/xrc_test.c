/* An XRC connection that reaches an SRQ beside its target QP, and one in another process. */
/* devices: roce wire ib */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/qp_end.h"

#define ROUNDS 20
#define LEN 100001
#define SLOT 0x20000UL
#define MEMORY ((ROUNDS + 1) * SLOT)

/* What a requester must know of an SRQ's owner. */
struct card {
	uint8_t *memory;
	uint32_t rkey, srqn;
};

static struct ibv_context *open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;

	assert_non_null(context);
	ibv_free_device_list(devices);
	return context;
}

static void open_owner(struct qp_end *owner, int domain)
{
	end_open_xrc(owner, open_device(), domain, MEMORY);
	for (size_t i = 0; i < ROUNDS; i++)
		end_post_recv(owner, i * SLOT, LEN);
}

static void close_end(struct qp_end *end)
{
	end_close(end);
	assert_int_equal(ibv_close_device(end->context), 0);
}

static void expect_sends(struct qp_end *owner)
{
	static uint8_t expected[LEN];

	for (uint32_t i = 0; i < ROUNDS; i++) {
		assert_int_equal(end_received(owner, IBV_WC_SUCCESS).byte_len, LEN);
		fill_pattern(expected, LEN, i);
		assert_true(!memcmp(owner->memory + i * SLOT, expected, LEN));
	}
}

static void be_other_owner(int domain, int parent)
{
	struct qp_end owner;
	char done;

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	open_owner(&owner, domain);
	fill_pattern(owner.memory + ROUNDS * SLOT, LEN, 99);

	struct card card = { owner.memory, owner.mr->rkey, owner.srqn };

	assert_int_equal(write(parent, &card, sizeof(card)), sizeof(card));
	expect_sends(&owner);
	assert_int_equal(read(parent, &done, 1), 1);
	close_end(&owner);
	_exit(0);
}

static void requests_reach_both_and_the_connection_outlives_one(void **state)
{
	static uint8_t expected[LEN];
	int domain = memfd_create("domain", 0);
	struct qp_end sender;
	struct qp_end near;
	struct card card;
	int sockets[2];
	int status;

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);

	pid_t child = fork();

	close(sockets[!child ? 0 : 1]);
	if (!child)
		be_other_owner(domain, sockets[1]);
	open_owner(&near, domain);
	end_open(&sender, open_device(), IBV_QPT_XRC_SEND, MEMORY);
	end_connect(&sender, &near);
	assert_int_equal(read(sockets[0], &card, sizeof(card)), sizeof(card));

	struct qp_end far = { .memory = card.memory,
			      .mr = &(struct ibv_mr){ .rkey = card.rkey },
			      .srqn = card.srqn };

	for (uint32_t i = 0; i < ROUNDS; i++) {
		fill_pattern(sender.memory + i * SLOT, LEN, i);
		end_post(&sender, end_request(&sender, &near, IBV_WR_SEND, i * SLOT, LEN));
		end_post(&sender, end_request(&sender, &far, IBV_WR_SEND, i * SLOT, LEN));
	}
	end_post(&sender, end_request(&sender, &far, IBV_WR_RDMA_READ, ROUNDS * SLOT, LEN));
	for (int i = 0; i <= 2 * ROUNDS; i++)
		end_sent(&sender, IBV_WC_SUCCESS);
	expect_sends(&near);
	fill_pattern(expected, LEN, 99);
	assert_true(!memcmp(sender.memory + ROUNDS * SLOT, expected, LEN));

	assert_int_equal(write(sockets[0], "", 1), 1);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	end_post(&sender, end_request(&sender, &near, IBV_WR_RDMA_WRITE, 0, 8));
	end_sent(&sender, IBV_WC_SUCCESS);
	close_end(&sender);
	close_end(&near);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(requests_reach_both_and_the_connection_outlives_one),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
