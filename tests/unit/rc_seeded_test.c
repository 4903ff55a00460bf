/*
 * Random traffic both ways under random loss, repetition, reordering and delay. Every request must
 * take effect and complete exactly once, in order. Arguments: a seed, or the first and last.
 */
#include <stdlib.h>

#include "support/qp_end.h"
#include "support/sim.h"
#include "wire/transport.h"

enum {
	SEEDS = 3000,
	REQUESTS = 24,
	SLOT = 3200, /* each request has its own memory at both ends, and so has its receive */
	COUNTER = 2 * REQUESTS * SLOT,
	MEMORY = COUNTER + 8,
	MAX_STEPS = 1000000,
};

struct planned {
	enum ibv_wr_opcode opcode;
	uint32_t len;
	bool signalled;
};

/* One direction. */
struct stream {
	struct qp_end *from, *to;
	size_t base;
	struct planned plan[REQUESTS];
	unsigned int posted, completed, receives_posted, received, atomics;
};

static const struct sim_link_kind kinds[] = {
	{ 0 },
	{ .window = 12000 },
	{ .payload_size = 1024, .capacity = 3 },
};

static unsigned int first_seed = 1, last_seed = SEEDS, current_seed;
static uint8_t pattern[SLOT + 256];

static bool needs_receive(const struct planned *planned)
{
	return planned->opcode >= IBV_WR_RDMA_WRITE_WITH_IMM &&
	       planned->opcode <= IBV_WR_SEND_WITH_IMM;
}

static size_t slot_of(const struct stream *stream, unsigned int index)
{
	return stream->base + (size_t)index * SLOT;
}

static const uint8_t *data_of(const struct stream *stream, unsigned int index)
{
	return pattern + (stream->base ? REQUESTS : 0) + index;
}

static void plan(struct sim *sim, struct stream *stream)
{
	for (unsigned int i = 0; i < REQUESTS; i++) {
		struct planned *planned = &stream->plan[i];

		planned->opcode = sim_random(sim, IBV_WR_ATOMIC_FETCH_AND_ADD + 1);
		planned->len = sim_random(sim, 2) ? sim_random(sim, 9) : sim_random(sim, SLOT);
		planned->signalled = sim_random(sim, 3) || i == REQUESTS - 1;
		if (planned->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP)
			planned->len = 8;
		else
			memcpy((planned->opcode == IBV_WR_RDMA_READ ? stream->to : stream->from)
					       ->memory +
				       slot_of(stream, i),
			       data_of(stream, i), planned->len);
	}
}

/* Both atomics add one to the counter, provided that all before them were done once each. */
static void post_next(struct sim *sim, struct stream *stream)
{
	unsigned int index = stream->posted++;
	const struct planned *planned = &stream->plan[index];
	struct end_request request = end_request(stream->from, stream->to, planned->opcode,
						 slot_of(stream, index), planned->len);

	request.wr.wr_id = index;
	request.wr.imm_data = index;
	request.wr.send_flags = (planned->signalled ? IBV_SEND_SIGNALED : 0) |
				(sim_random(sim, 8) ? 0 : IBV_SEND_FENCE);
	if (planned->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
		request.wr.wr.atomic.remote_addr = (uintptr_t)stream->to->memory + COUNTER;
		if (planned->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
			request.wr.wr.atomic.compare_add = stream->atomics;
		request.wr.wr.atomic.swap = ++stream->atomics;
	}
	end_post(stream->from, request);
}

static unsigned int next_receiver(const struct stream *stream, unsigned int index)
{
	while (index < REQUESTS && !needs_receive(&stream->plan[index]))
		index++;
	return index;
}

static void post_receive(struct stream *stream)
{
	unsigned int index = next_receiver(stream, stream->receives_posted);

	if (index < REQUESTS)
		end_post_recv(stream->to, slot_of(stream, index), SLOT);
	stream->receives_posted = VB_MIN(index + 1, REQUESTS);
}

/* Wipes what it has checked, so that data placed a second time shows at the end. */
static void take_data(struct stream *stream, struct qp_end *end, unsigned int index)
{
	uint8_t *slot = end->memory + slot_of(stream, index);

	assert_true(!memcmp(slot, data_of(stream, index), stream->plan[index].len));
	memset(slot, 0, stream->plan[index].len);
}

static void check_done(struct stream *stream, unsigned int index)
{
	enum ibv_wr_opcode opcode = stream->plan[index].opcode;
	uint64_t atomics_before = 0;

	for (unsigned int i = 0; i < index; i++)
		atomics_before += stream->plan[i].opcode >= IBV_WR_ATOMIC_CMP_AND_SWP;
	if (opcode == IBV_WR_RDMA_WRITE)
		take_data(stream, stream->to, index);
	else if (opcode == IBV_WR_RDMA_READ)
		take_data(stream, stream->from, index);
	else if (opcode >= IBV_WR_ATOMIC_CMP_AND_SWP)
		assert_memory_equal(stream->from->memory + slot_of(stream, index), &atomics_before,
				    8);
	memset((opcode == IBV_WR_RDMA_READ ? stream->to : stream->from)->memory +
		       slot_of(stream, index),
	       0, stream->plan[index].len);
}

static void collect(struct stream *stream)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(stream->from->send_cq, 1, &wc) == 1) {
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		assert_in_range(wc.wr_id, stream->completed, stream->posted - 1);
		for (; stream->completed <= wc.wr_id; stream->completed++) {
			assert_int_equal(stream->plan[stream->completed].signalled,
					 stream->completed == wc.wr_id);
			check_done(stream, stream->completed);
		}
	}
	while (ibv_poll_cq(stream->to->recv_cq, 1, &wc) == 1) {
		unsigned int index = next_receiver(stream, stream->received);

		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		assert_int_equal(wc.wr_id, slot_of(stream, index));
		assert_int_equal(wc.byte_len, stream->plan[index].len);
		if (stream->plan[index].opcode != IBV_WR_SEND)
			assert_int_equal(wc.imm_data, index);
		take_data(stream, stream->to, index);
		stream->received = index + 1;
	}
}

static void act(struct sim *sim, struct stream *stream)
{
	while (stream->posted < REQUESTS && sim_random(sim, 2))
		post_next(sim, stream);
	if (sim_random(sim, 2))
		post_receive(stream);
	collect(stream);
}

static void choose_conditions(struct sim *sim, struct qp_end *a, struct qp_end *b)
{
	sim->faults = (struct sim_faults){
		.loss = sim_random(sim, 3) * 0.03,
		.duplication = sim_random(sim, 3) * 0.05,
		.reordering = sim_random(sim, 3) * 0.05,
		.delay = VB_MICROSECOND << sim_random(sim, 14),
		.reorder_delay = VB_MICROSECOND << sim_random(sim, 18),
	};
	a->attr.path_mtu = b->attr.path_mtu = IBV_MTU_256 + sim_random(sim, 4);
	a->attr.max_rd_atomic = b->attr.max_dest_rd_atomic = (uint8_t)(1 << sim_random(sim, 5));
	a->attr.sq_psn = VB_PSN_MASK - sim_random(sim, 100);
	b->attr.sq_psn = sim_random(sim, VB_PSN_MASK);
}

static void run_seed(struct sim *sim)
{
	struct qp_end a;
	struct qp_end b;
	struct stream streams[] = { { &a, &b, 0 }, { &b, &a, (size_t)REQUESTS * SLOT } };

	sim_reseed(sim, current_seed);
	sim_open_end(&sim->nodes[0], &a, IBV_QPT_RC, MEMORY);
	sim_open_end(&sim->nodes[1], &b, IBV_QPT_RC, MEMORY);
	choose_conditions(sim, &a, &b);
	plan(sim, &streams[0]);
	plan(sim, &streams[1]);
	end_connect(&a, &b);
	for (int step = 0; streams[0].completed + streams[1].completed < 2 * REQUESTS; step++) {
		assert_true(step < MAX_STEPS);
		sim_step(sim);
		act(sim, &streams[0]);
		act(sim, &streams[1]);
	}
	assert_true(sim_settle(sim, 10 * VB_SECOND));
	for (struct stream *stream = streams; stream < streams + 2; stream++) {
		collect(stream);
		assert_int_equal(next_receiver(stream, stream->received), REQUESTS);
		assert_int_equal(*(uint64_t *)(stream->to->memory + COUNTER), stream->atomics);
		assert_true(all_zero(stream->to->memory + stream->base, (size_t)REQUESTS * SLOT));
		assert_int_equal(end_state(stream->to), IBV_QPS_RTS);
	}
	assert_int_equal(sim->nodes[0].links[2].link.usage.in_flight, 0);
	end_close(&a);
	end_close(&b);
}

static void everything_happens_exactly_once(void **state)
{
	fill_pattern(pattern, sizeof(pattern), 1);
	for (size_t kind = 0; kind < VB_COUNT(kinds); kind++) {
		struct sim *sim = sim_create(2, &kinds[kind], 0);

		for (current_seed = first_seed; current_seed <= last_seed; current_seed++) {
			if (current_seed % VB_COUNT(kinds) == kind)
				run_seed(sim);
		}
		sim_destroy(sim);
	}
	current_seed = 0;
}

static int name_the_failing_seed(void **state)
{
	if (current_seed)
		print_error("seed %u failed\n", current_seed);
	return 0;
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(everything_happens_exactly_once, name_the_failing_seed),
	};

	if (argc > 1) {
		first_seed = (unsigned int)strtoul(argv[1], NULL, 0);
		last_seed = (unsigned int)strtoul(argv[argc - 1], NULL, 0);
	}
	return cmocka_run_group_tests(tests, NULL, NULL);
}
