/* devices: iwarp roce wire ib */
/* A thread that polls on a message's last 8 bytes never sees a part of them. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "programs/support/joined.h"

#define END 65536UL
/* A multiple of every packet size. */
#define WHOLE_PACKETS 32768U
#define ROUNDS 70

static atomic_bool stopping;
static _Atomic uint64_t torn;

__attribute__((no_sanitize("thread"))) static void *watch(void *word)
{
	while (!stopping) {
		uint64_t seen = *(volatile uint64_t *)word;

		if (seen != (seen & 0xff) * UINT64_C(0x0101010101010101))
			torn = seen;
	}
	return NULL;
}

/* Moves `length` bytes from a to b, ending at END. b takes the last `apart` in an element apart. */
static void move(enum ibv_wr_opcode opcode, uint32_t length, uint32_t apart, uint8_t value)
{
	struct ibv_sge sink[] = { { (uintptr_t)b.memory + END - length, length - apart,
				    b.mr->lkey },
				  { (uintptr_t)b.memory + END - apart, apart, b.mr->lkey } };
	struct ibv_recv_wr receive = { .sg_list = sink, .num_sge = 2 }, *bad;

	memset(a.memory + END - length, value, length);
	if (opcode == IBV_WR_RDMA_READ) {
		struct end_request read = end_request(&b, &a, opcode, END - length, length);

		read.wr.sg_list = sink;
		read.wr.num_sge = 2;
		end_post(&b, read);
		end_sent(&b, IBV_WC_SUCCESS);
	} else {
		assert_int_equal(ibv_post_recv(b.qp, &receive, &bad), 0);
		end_post(&a, end_request(&a, &b, opcode, END - length, length));
		end_received(&b, IBV_WC_SUCCESS);
		end_sent(&a, IBV_WC_SUCCESS);
	}
	assert_true(!memcmp(a.memory + END - length, b.memory + END - length, length));
}

static void watch_moves(bool short_packet, int rounds)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM,
						      IBV_WR_RDMA_READ };
	pthread_t watcher;

	stopping = false;
	assert_int_equal(pthread_create(&watcher, NULL, watch, b.memory + END - 8), 0);
	for (int i = 0; i < 3 * rounds; i++) {
		uint32_t few = (uint32_t)i % 7 + 1;

		move(opcodes[i % 3], short_packet ? WHOLE_PACKETS + few : 64,
		     short_packet ? 0 : few, (uint8_t)i);
	}
	stopping = true;
	pthread_join(watcher, NULL);
	assert_int_equal(torn, 0);
}

static void when_the_last_packet_is_short(void **state)
{
	watch_moves(true, ROUNDS);
}

static void when_the_last_element_is_short(void **state)
{
	watch_moves(false, 10 * ROUNDS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		joined_test(when_the_last_packet_is_short),
		joined_test(when_the_last_element_is_short),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
