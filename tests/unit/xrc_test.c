/* One XRC connection that reaches SRQs in three processes, each of which is a simulated node. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "ib/xrc.h"
#include "support/qp_end.h"
#include "support/sim.h"

enum {
	SEEDS = 300,
	OWNERS = 3,
	REQUESTS = 30,
	SLOT = 3000,
	COUNTER = REQUESTS * SLOT,
	MEMORY = COUNTER + 8,
};

static struct sim *sim;
static int domain;
static unsigned int seed;
static struct qp_end sender, owners[OWNERS]; /* the connection leads to the first one's QP */

static int create_network(void **state)
{
	sim = sim_create(1 + OWNERS, &(struct sim_link_kind){ .payload_size = 1024, .capacity = 6 },
			 1);
	domain = memfd_create("domain", 0);
	return domain < 0;
}

static int destroy_network(void **state)
{
	if (seed)
		print_error("seed %u failed\n", seed);
	sim_destroy(sim);
	return close(domain);
}

static void connect_ends(int last_domain)
{
	sim_open_end(&sim->nodes[0], &sender, IBV_QPT_XRC_SEND, MEMORY);
	for (int i = 0; i < OWNERS; i++)
		sim_open_xrc_end(&sim->nodes[1 + i], &owners[i],
				 i == OWNERS - 1 ? last_domain : domain, MEMORY);
	end_connect(&sender, &owners[0]);
}

static void close_ends(void)
{
	end_close(&sender);
	for (int i = 0; i < OWNERS; i++)
		end_close(&owners[i]);
}

struct planned {
	struct qp_end *owner;
	enum ibv_wr_opcode opcode;
	uint32_t len;
};

static struct planned post_random(size_t offset)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct planned planned;

	planned.owner = &owners[sim_random(sim, OWNERS)];
	planned.opcode = opcodes[sim_random(sim, VB_COUNT(opcodes))];
	planned.len = planned.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : sim_random(sim, SLOT);

	struct end_request request =
		end_request(&sender, planned.owner, planned.opcode, offset, planned.len);

	fill_pattern((planned.opcode == IBV_WR_RDMA_READ ? planned.owner : &sender)->memory +
			     offset,
		     planned.len, (uint32_t)offset);
	if (planned.opcode == IBV_WR_SEND)
		end_post_recv(planned.owner, offset, SLOT);
	if (planned.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		request.wr.wr.atomic.remote_addr = (uintptr_t)planned.owner->memory + COUNTER;
	end_post(&sender, request);
	return planned;
}

static void run_random_requests(void)
{
	struct planned plan[REQUESTS];
	uint64_t atomics[OWNERS] = { 0 };

	for (size_t i = 0; i < REQUESTS; i++)
		plan[i] = post_random(i * SLOT);
	for (size_t i = 0; i < REQUESTS; i++) {
		struct qp_end *owner = plan[i].owner;
		const uint8_t *local = sender.memory + i * SLOT;

		assert_int_equal(end_sent(&sender, IBV_WC_SUCCESS).wr_id, i * SLOT);
		if (plan[i].opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
			assert_int_equal(*(const uint64_t *)local, atomics[owner - owners]++);
		else
			assert_true(!memcmp(local, owner->memory + i * SLOT, plan[i].len));
		if (plan[i].opcode != IBV_WR_SEND)
			continue;

		struct ibv_wc wc = end_received(owner, IBV_WC_SUCCESS);

		assert_int_equal(wc.byte_len, plan[i].len);
		assert_int_equal(wc.qp_num, owners[0].qp->qp_num);
	}
	sim_run_for(sim, VB_SECOND);
	for (int i = 0; i < OWNERS; i++) {
		assert_int_equal(*(uint64_t *)(owners[i].memory + COUNTER), atomics[i]);
		end_expect_no_completion(&owners[i]);
		end_expect_no_event(&owners[i]);
	}
}

static void without_loss_nothing_is_sent_twice(void **state)
{
	connect_ends(domain);
	run_random_requests();
	assert_int_equal(sim->nodes[0].port.device.counters.retransmissions, 0);
	close_ends();
	assert_true(sim_settle(sim, 600 * VB_SECOND));
	assert_int_equal(sim->nodes[2].port.device.qps.count, 0);
}

static void under_faults_everything_happens_exactly_once(void **state)
{
	for (seed = 1; seed <= SEEDS; seed++) {
		sim_reseed(sim, seed);
		sim->faults.loss = sim_random(sim, 3) * 0.02;
		sim->faults.duplication = sim_random(sim, 3) * 0.05;
		sim->faults.reordering = sim_random(sim, 3) * 0.02;
		sim->faults.reorder_delay = VB_MICROSECOND << sim_random(sim, 14);
		connect_ends(domain);
		run_random_requests();
		close_ends();
	}
	seed = 0;
}

static void expect_refusal(struct end_request request, enum ibv_wc_status status,
			   enum ibv_event_type event)
{
	end_post(&sender, request);
	end_sent(&sender, status);
	end_expect_event(&owners[0], event);
	end_expect_event(&owners[0], IBV_EVENT_QP_LAST_WQE_REACHED);
	end_expect_no_event(&owners[1]);
	close_ends();
}

static void an_srq_of_another_domain_or_of_none_is_refused(void **state)
{
	int other = memfd_create("other", 0);

	connect_ends(other);
	end_post_recv(&owners[2], 0, 8);
	expect_refusal(end_request(&sender, &owners[2], IBV_WR_SEND, 0, 8), IBV_WC_REM_INV_REQ_ERR,
		       IBV_EVENT_QP_REQ_ERR);
	close(other);
	for (int i = 0; i < 2; i++) {
		connect_ends(domain);
		owners[i].srqn += 100;
		expect_refusal(end_request(&sender, &owners[i], IBV_WR_SEND, 0, 8),
			       IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR);
	}
}

static void a_key_counts_only_in_the_named_srqs_protection_domain(void **state)
{
	for (int i = 0; i < 2; i++) {
		struct qp_end neighbour;

		connect_ends(domain);
		sim_open_xrc_end(&sim->nodes[1 + i], &neighbour, domain, MEMORY);
		neighbour.srqn = owners[i].srqn;
		expect_refusal(end_request(&sender, &neighbour, IBV_WR_RDMA_WRITE, 0, 8),
			       IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);
		end_close(&neighbour);
	}
}

static void a_send_waits_for_a_receive_elsewhere_and_holds_up_later_ones(void **state)
{
	connect_ends(domain);
	end_post_recv(&owners[0], 0, 8);
	end_post(&sender, end_request(&sender, &owners[1], IBV_WR_SEND, 0, 8));
	end_post(&sender, end_request(&sender, &owners[0], IBV_WR_SEND, 0, 8));
	sim_run_for(sim, 10 * VB_MILLISECOND);
	end_expect_no_completion(&owners[0]);
	end_post_recv(&owners[1], 0, 8);
	end_received(&owners[1], IBV_WC_SUCCESS);
	end_received(&owners[0], IBV_WC_SUCCESS);
	close_ends();
}

static void an_srq_destroyed_in_mid_message_ends_the_connection(void **state)
{
	connect_ends(domain);
	fill_pattern(sender.memory, COUNTER, 1);
	end_post_recv(&owners[1], 0, COUNTER);
	end_post(&sender, end_request(&sender, &owners[1], IBV_WR_SEND, 0, COUNTER));
	while (!owners[1].memory[0])
		assert_true(sim_step(sim));
	assert_int_equal(ibv_destroy_srq(owners[1].srq), 0);
	owners[1].srq = NULL;
	end_expect_event(&owners[0], IBV_EVENT_QP_FATAL);
	end_sent(&sender, IBV_WC_RETRY_EXC_ERR);
	close_ends();
}

static void a_shortage_of_memory_only_delays_a_request(void **state)
{
	for (long successes = 0; successes < 5; successes++) {
		connect_ends(domain);
		end_post_recv(&owners[1], 0, 8);
		end_post_recv(&owners[2], 0, 8);
		vb_alloc_fail_after(successes);
		end_post(&sender, end_request(&sender, &owners[1], IBV_WR_SEND, 0, 8));
		end_post(&sender, end_request(&sender, &owners[2], IBV_WR_SEND, 0, 8));
		sim_run_for(sim, VB_MILLISECOND);
		vb_alloc_fail_after(-1);
		for (int i = 1; i <= 2; i++) {
			end_sent(&sender, IBV_WC_SUCCESS);
			end_received(&owners[i], IBV_WC_SUCCESS);
		}
		close_ends();
	}
}

static void made_up_targets_cannot_use_up_the_programs_qps(void **state)
{
	struct vb_xrc_context context = { .payload_size = 1024 };
	uint8_t relay[VB_BTH_LEN + sizeof(context)] = { VB_OP_XRC_RELAY };

	for (context.target_qpn = 0; context.target_qpn < 5000; context.target_qpn++) {
		memcpy(relay + VB_BTH_LEN, &context, sizeof(context));
		sim_inject(&sim->nodes[0], &sim->nodes[1], relay, sizeof(relay));
	}
	assert_int_equal(sim->nodes[1].port.device.qps.count, 4096);
	assert_true(sim_settle(sim, 300 * VB_SECOND));
	assert_int_equal(sim->nodes[1].port.device.qps.count, 0);
}

#define network_test(name) cmocka_unit_test_setup_teardown(name, create_network, destroy_network)

int main(void)
{
	const struct CMUnitTest tests[] = {
		network_test(without_loss_nothing_is_sent_twice),
		network_test(under_faults_everything_happens_exactly_once),
		network_test(an_srq_of_another_domain_or_of_none_is_refused),
		network_test(a_key_counts_only_in_the_named_srqs_protection_domain),
		network_test(a_send_waits_for_a_receive_elsewhere_and_holds_up_later_ones),
		network_test(an_srq_destroyed_in_mid_message_ends_the_connection),
		network_test(a_shortage_of_memory_only_delays_a_request),
		network_test(made_up_targets_cannot_use_up_the_programs_qps),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
