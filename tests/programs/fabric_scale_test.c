/* devices: roce wire */
/* Many processes and many QPs in one fabric. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "programs/support/remote.h"

#define PROCESSES 64
#define QPS 10000
#define MESSAGE (160 * 1024U)
#define GIBIBYTE_IN_KIB (1024 * 1024UL)

static struct qp_end here;

/* Another QP like that of `here`, with the same CQs and memory. */
static struct qp_end sibling(void)
{
	struct ibv_qp_init_attr init = { .send_cq = here.send_cq,
					 .recv_cq = here.recv_cq,
					 .cap = { 1, 1, 1, 1 },
					 .qp_type = IBV_QPT_RC };
	struct qp_end end = here;

	end.qp = ibv_create_qp(here.pd, &init);
	assert_non_null(end.qp);
	end.attr.timeout = 20;
	end_move(&end, IBV_QPS_INIT);
	return end;
}

static void connect_to(struct qp_end *end, uint32_t qpn)
{
	struct qp_end far = { .context = here.context,
			      .qp = &(struct ibv_qp){ .qp_num = qpn },
			      .attr = here.attr };

	end_ready_to_receive(end, &far);
	end_ready_to_send(end);
}

static void expect_successes(struct ibv_cq *cq, int count)
{
	struct ibv_wc wc;

	while (count) {
		if (ibv_poll_cq(cq, 1, &wc) == 0)
			continue;
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		count--;
	}
}

/* Each page is counted once over all processes. */
static uint64_t share_of_links_in_kib(void)
{
	FILE *maps = fopen("/proc/self/smaps", "re");
	bool in_link = false;
	uint64_t total = 0;
	char line[512];

	assert_non_null(maps);
	while (fgets(line, sizeof(line), maps)) {
		if (strstr(line, "verbatim-link"))
			in_link = true;
		if (in_link && strncmp(line, "Pss:", 4) == 0) {
			total += strtoull(line + 4, NULL, 10);
			in_link = false;
		}
	}
	(void)fclose(maps);
	return total;
}

/* Through shared memory, the message is long enough to touch all of a ring. */
static void talk_to_all(struct remote *parent)
{
	static struct qp_end ends[PROCESSES - 1];
	uint32_t len = getenv("VERBATIM_WIRE") ? 64 : MESSAGE;

	local_open(&here, IBV_QPT_RC);
	for (int i = 0; i < PROCESSES - 1; i++) {
		ends[i] = sibling();
		end_post_recv(&ends[i], MESSAGE, len);
		remote_tell(parent, ends[i].qp->qp_num);
	}
	for (int i = 0; i < PROCESSES - 1; i++)
		connect_to(&ends[i], (uint32_t)remote_hear(parent));
	fill_pattern(here.memory, len, 1);
	remote_sync(parent);
	for (int i = 0; i < PROCESSES - 1; i++)
		end_post(&ends[i], end_request(&here, &here, IBV_WR_SEND, 0, len));
	expect_successes(here.send_cq, PROCESSES - 1);
	expect_successes(here.recv_cq, PROCESSES - 1);
	assert_memory_equal(here.memory, here.memory + MESSAGE, len);
	remote_sync(parent);
	remote_tell(parent, share_of_links_in_kib());
	remote_sync(parent);
}

static void barrier(const struct remote *children)
{
	for (int i = 0; i < PROCESSES; i++)
		remote_hear(&children[i]);
	for (int i = 0; i < PROCESSES; i++)
		remote_tell(&children[i], 0);
}

static void all_talk_to_all_in_bounded_memory(void **state)
{
	static struct remote children[PROCESSES];
	static uint64_t qpns[PROCESSES][PROCESSES];
	uint64_t kib = 0;

	for (int i = 0; i < PROCESSES; i++)
		remote_start(&children[i], talk_to_all);
	for (int i = 0; i < PROCESSES; i++)
		for (int j = 0; j < PROCESSES; j++)
			qpns[i][j] = i == j ? 0 : remote_hear(&children[i]);
	for (int i = 0; i < PROCESSES; i++)
		for (int j = 0; j < PROCESSES; j++)
			if (i != j)
				remote_tell(&children[i], qpns[j][i]);
	barrier(children);
	barrier(children);
	for (int i = 0; i < PROCESSES; i++)
		kib += remote_hear(&children[i]);
	barrier(children);
	for (int i = 0; i < PROCESSES; i++)
		remote_finish(&children[i]);
	if (getenv("VERBATIM_WIRE"))
		assert_int_equal(kib, 0);
	else
		assert_in_range(kib, 1, GIBIBYTE_IN_KIB);
}

static void use_many_qps(struct remote *other)
{
	static struct qp_end ends[QPS];

	local_open(&here, IBV_QPT_RC);
	for (int i = 0; i < QPS; i++) {
		ends[i] = sibling();
		end_post_recv(&ends[i], 8, 8);
	}
	for (int batch = 0; batch < QPS; batch += 100) {
		for (int i = batch; i < batch + 100; i++)
			remote_tell(other, ends[i].qp->qp_num);
		for (int i = batch; i < batch + 100; i++)
			connect_to(&ends[i], (uint32_t)remote_hear(other));
	}
	remote_sync(other);
	for (int batch = 0; batch < QPS; batch += 50) {
		for (int i = batch; i < batch + 50; i++)
			end_post(&ends[i], end_request(&here, &here, IBV_WR_SEND, 0, 8));
		expect_successes(here.send_cq, 50);
		expect_successes(here.recv_cq, 50);
	}
	remote_sync(other);
	assert_int_equal(ibv_close_device(here.context), 0);
}

static void ten_thousand_connections_all_work(void **state)
{
	struct remote child;

	remote_start(&child, use_many_qps);
	use_many_qps(&child);
	remote_finish(&child);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(all_talk_to_all_in_bounded_memory),
		cmocka_unit_test(ten_thousand_connections_all_work),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
