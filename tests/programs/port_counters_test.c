/* A port's counters have all that its processes moved, however it went and however they left. */
/* devices: roce */
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "programs/support/remote.h"

#define LEN 4096
#define COPIES 40
#define PORTS 2

enum farewell {
	CLOSES,
	EXITS,
	STAYS,
};

struct traffic {
	uint64_t sent[PORTS], received[PORTS];
};

static struct qp_end here;
static uint8_t port;

static uint64_t bytes_in(const char *counter, int port_number)
{
	char path[200], words[32];

	snprintf(path, sizeof(path), "/sys/class/infiniband/%s/ports/%d/counters/%s",
		 getenv("DEVICE"), port_number, counter);

	FILE *file = fopen(path, "r");

	assert_non_null(file);
	assert_non_null(fgets(words, sizeof(words), file));
	assert_int_equal(fclose(file), 0);
	return 4 * strtoull(words, NULL, 10);
}

static struct traffic traffic(void)
{
	struct traffic now;

	for (int i = 0; i < PORTS; i++) {
		now.sent[i] = bytes_in("port_xmit_data", i + 1);
		now.received[i] = bytes_in("port_rcv_data", i + 1);
	}
	return now;
}

static void connect_to(struct remote *other)
{
	local_open(&here, IBV_QPT_RC);
	here.attr.port_num = port;
	end_move(&here, IBV_QPS_INIT);
	remote_connect(other, &here);
}

static void be_target(struct remote *parent)
{
	prctl(PR_SET_PTRACER, parent->pid); /* for hosts with Yama */
	connect_to(parent);
	if (remote_hear(parent) == EXITS)
		exit(0);
	local_close(&here);
}

/* The pauses let the target's thread sleep, so that it has no part in most of these. */
static void write_and_read(const struct remote *target)
{
	for (int i = 0; i < COPIES; i++) {
		enum ibv_wr_opcode opcode = i % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;

		end_post(&here, end_request(&here, &target->end, opcode, 0, LEN));
		end_sent(&here, IBV_WC_SUCCESS);
		usleep(1000);
	}
}

static void dismiss(struct remote *target, enum farewell farewell)
{
	remote_tell(target, farewell);
	remote_finish(target);
}

/* Both ends are on one port, so it sends and receives each byte. */
static void check_each_port(enum farewell farewell)
{
	for (port = 1; port <= PORTS; port++) {
		const struct traffic before = traffic();
		struct remote target;

		remote_start(&target, be_target);
		connect_to(&target);
		write_and_read(&target);
		if (farewell != STAYS)
			dismiss(&target, farewell);

		const struct traffic after = traffic();

		for (int i = 0; i < PORTS; i++) {
			uint64_t payload = i + 1 == port ? COPIES * LEN : 0;
			uint64_t with_headers = payload + payload / 8;

			assert_in_range(after.sent[i] - before.sent[i], payload, with_headers);
			assert_in_range(after.received[i] - before.received[i], payload,
					with_headers);
		}
		if (farewell == STAYS)
			dismiss(&target, CLOSES);
		local_close(&here);
	}
}

static void of_a_target_that_has_closed_the_device(void **state)
{
	check_each_port(CLOSES);
}

static void of_a_target_that_has_exited(void **state)
{
	check_each_port(EXITS);
}

static void of_a_target_that_still_runs(void **state)
{
	check_each_port(STAYS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(of_a_target_that_has_closed_the_device),
		cmocka_unit_test(of_a_target_that_has_exited),
		cmocka_unit_test(of_a_target_that_still_runs),
	};

	setenv("VERBATIM_DEVICE", "roce,ports=2", 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
