/* devices: roce */
/* Peers on shared memory that sleep, stop, die or scribble. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "programs/support/remote.h"
#include "support/folder.h"

#define BULK (1024 * 1024U)
#define FOUR_MILLISECONDS 10
#define LAST_WORDS 100

static struct qp_end here;
static struct remote peer;

static void write_to(struct qp_end *end, const struct remote *other, uint32_t len)
{
	end_post(end, end_request(end, &other->end, IBV_WR_RDMA_WRITE, 0, len));
}

static void send_to(struct qp_end *end, const struct remote *other, size_t offset, uint32_t len)
{
	end_post(end, end_request(end, &other->end, IBV_WR_SEND, offset, len));
}

static void meet_impatiently(void (*body)(struct remote *parent), uint8_t retries)
{
	remote_start(&peer, body);
	local_open(&here, IBV_QPT_RC);
	here.attr.timeout = FOUR_MILLISECONDS;
	here.attr.retry_cnt = retries;
	remote_connect(&peer, &here);
}

static void receive_and_sleep(struct remote *parent)
{
	local_open(&here, IBV_QPT_RC);
	for (int i = 0; i < END_DEPTH; i++)
		end_post_recv(&here, 0, BULK);
	remote_connect(parent, &here);
	remote_sync(parent);
}

static void send_and_die(struct remote *parent)
{
	local_open(&here, IBV_QPT_RC);
	remote_connect(parent, &here);
	fill_pattern(here.memory, LAST_WORDS * 1000UL, 7);
	/* The receiver is stopped, so that all of it is still in the ring when we die. */
	remote_sync(parent);
	for (size_t i = 0; i < LAST_WORDS; i++)
		send_to(&here, parent, i * 1000, 1000);
	(void)raise(SIGKILL);
}

static void outlive_sender(struct remote *test)
{
	static uint8_t expected[LAST_WORDS * 1000];

	remote_start(&peer, send_and_die);
	local_open(&here, IBV_QPT_RC);
	here.attr.timeout = FOUR_MILLISECONDS;
	for (size_t i = 0; i <= LAST_WORDS; i++)
		end_post_recv(&here, i * 1000, 1000);
	remote_connect(&peer, &here);
	remote_hear(&peer);
	remote_tell(&peer, 0);
	(void)raise(SIGSTOP);
	for (size_t i = 0; i < LAST_WORDS; i++)
		assert_int_equal(end_received(&here, IBV_WC_SUCCESS).wr_id, i * 1000);
	fill_pattern(expected, sizeof(expected), 7);
	assert_memory_equal(here.memory, expected, sizeof(expected));

	/* A QP that only receives learns nothing; one that sends runs out of retries. */
	usleep(50000);
	end_expect_no_completion(&here);
	end_expect_no_event(&here);
	assert_int_equal(end_state(&here), IBV_QPS_RTS);
	send_to(&here, &peer, 0, 8);
	end_sent(&here, IBV_WC_RETRY_EXC_ERR);
	end_received(&here, IBV_WC_WR_FLUSH_ERR);
}

static void what_the_dead_sent_is_delivered(void **state)
{
	struct remote survivor;

	remote_start(&survivor, outlive_sender);
	assert_int_equal(waitpid(survivor.pid, NULL, WUNTRACED), survivor.pid);
	usleep(100000);
	remote_continue(&survivor);
	remote_finish(&survivor);
}

static void stream_for_ever(struct remote *parent)
{
	local_open(&here, IBV_QPT_RC);
	remote_connect(parent, &here);
	for (uint32_t len = 1;; len = len * 7 % BULK) {
		write_to(&here, parent, len);
		end_sent(&here, IBV_WC_SUCCESS);
	}
}

static enum ibv_wc_status next_status(struct qp_end *end)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(end->send_cq, 1, &wc) == 0)
		continue;
	return wc.status;
}

static void a_kill_at_any_instant_ends_in_retry_exceeded(void **state)
{
	size_t shared_files = entries_in("/dev/shm");
	size_t descriptors = 0;

	for (unsigned int round = 0; round < 12; round++) {
		enum ibv_wr_opcode opcode = round % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;

		meet_impatiently(stream_for_ever, 1);
		for (unsigned int i = 0; i < 4; i++)
			end_post(&here, end_request(&here, &peer.end, opcode, BULK, BULK));
		usleep(round * 137);
		remote_kill(&peer);
		end_post(&here, end_request(&here, &peer.end, opcode, BULK, 8));

		enum ibv_wc_status status;
		while ((status = next_status(&here)) == IBV_WC_SUCCESS)
			continue;
		assert_int_equal(status, IBV_WC_RETRY_EXC_ERR);
		local_close(&here);
		if (!round)
			descriptors = open_descriptors();
	}
	assert_int_equal(entries_in("/dev/shm"), shared_files);
	assert_in_range(open_descriptors(), 0, descriptors);
}

static void a_stopped_peer_uses_up_no_retries(void **state)
{
	meet_impatiently(receive_and_sleep, 0);
	remote_stop(&peer);
	send_to(&here, &peer, 0, 8);
	send_to(&here, &peer, 0, BULK);
	usleep(100000);
	end_expect_no_completion(&here);
	remote_continue(&peer);
	end_sent(&here, IBV_WC_SUCCESS);
	end_sent(&here, IBV_WC_SUCCESS);
	remote_kill(&peer);
	local_close(&here);
}

static void a_setting_makes_a_stopped_peer_time_out(void **state)
{
	setenv("VERBATIM_WAIT_FOR_STOPPED", "off", 1);
	meet_impatiently(receive_and_sleep, 2);
	unsetenv("VERBATIM_WAIT_FOR_STOPPED");
	remote_stop(&peer);
	send_to(&here, &peer, 0, 8);
	end_sent(&here, IBV_WC_RETRY_EXC_ERR);
	remote_kill(&peer);
	local_close(&here);
}

static void keep_one_of_two(struct remote *parent)
{
	struct qp_end lost;

	local_open(&lost, IBV_QPT_RC);
	remote_connect(parent, &lost);
	local_close(&lost);
	receive_and_sleep(parent);
}

static void a_living_peer_without_the_qp_times_out_on_a_busy_link(void **state)
{
	struct qp_end busy;
	struct ibv_wc wc;

	meet_impatiently(keep_one_of_two, 3);
	struct end_request unanswered = end_request(&here, &peer.end, IBV_WR_SEND, 0, 8);
	local_open(&busy, IBV_QPT_RC);
	remote_connect(&peer, &busy);
	end_post(&here, unanswered);
	write_to(&busy, &peer, 2 * BULK);
	do {
		write_to(&busy, &peer, 2 * BULK);
		end_sent(&busy, IBV_WC_SUCCESS);
	} while (ibv_poll_cq(here.send_cq, 1, &wc) == 0);
	assert_int_equal(wc.status, IBV_WC_RETRY_EXC_ERR);
	remote_kill(&peer);
	local_close(&busy);
	local_close(&here);
}

static void scribble_on_links(uint32_t seed)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[256];

	assert_non_null(maps);
	while (fgets(line, sizeof(line), maps)) {
		void *start, *end;

		if (strstr(line, "verbatim-link") && sscanf(line, "%p-%p", &start, &end) == 2)
			fill_pattern(start, (size_t)((char *)end - (char *)start), seed);
	}
	(void)fclose(maps);
}

static void scribble(struct remote *parent)
{
	local_open(&here, IBV_QPT_RC);
	remote_connect(parent, &here);
	scribble_on_links(1);
	remote_sync(parent);
	remote_sync(parent);
}

static void a_scribbler_breaks_only_its_own_connections(void **state)
{
	struct remote bystander;
	struct qp_end other;

	remote_start(&bystander, receive_and_sleep);
	local_open(&other, IBV_QPT_RC);
	remote_connect(&bystander, &other);
	meet_impatiently(scribble, 1);
	remote_sync(&peer);
	write_to(&here, &peer, BULK);
	for (int i = 0; i < 20; i++) {
		send_to(&other, &bystander, 0, BULK);
		end_sent(&other, IBV_WC_SUCCESS);
	}
	/* The link is replaced, so the request may even succeed; it must not hang. */
	enum ibv_wc_status status = next_status(&here);
	assert_true(status == IBV_WC_SUCCESS || status == IBV_WC_RETRY_EXC_ERR);
	assert_true(all_zero(here.memory, here.size));
	remote_kill(&peer);
	remote_kill(&bystander);
	local_close(&other);
	local_close(&here);
}

/* The threads do all the work, and with no timeout nothing would repair a lost wake-up. */
__attribute__((no_sanitize("thread"))) static void volley(struct remote *other, uint8_t first)
{
	local_open(&here, IBV_QPT_RC);
	here.attr.timeout = 0;
	remote_connect(other, &here);
	for (unsigned int turn = 1; turn <= END_DEPTH; turn++) {
		uint32_t len = turn % 3 ? turn * 8000 : turn;
		size_t offset = turn % 2 ? 0 : 2 * BULK;
		volatile uint8_t *last = &here.memory[offset + BULK * 3 / 2];

		if (turn % 2 == first) {
			*last = (uint8_t)turn;
			end_post(&here, end_request(&here, &other->end, IBV_WR_RDMA_WRITE,
						    offset + BULK * 3 / 2 + 1 - len, len));
		}
		for (int naps = 0; *last != turn; naps++) {
			assert_true(naps < 600000);
			usleep(turn);
		}
	}
	remote_sync(other);
	local_close(&here);
}

static void volley_second(struct remote *parent)
{
	volley(parent, 0);
}

static void both_ends_sleep_for_data_and_for_space(void **state)
{
	setenv("VERBATIM_DIRECT_COPY", "off", 1);
	remote_start(&peer, volley_second);
	volley(&peer, 1);
	unsetenv("VERBATIM_DIRECT_COPY");
	remote_finish(&peer);
}

static void reuse_every_descriptor(struct remote *parent)
{
	const int count = 64;
	int own[2];
	char byte;

	closefrom(STDERR_FILENO + 1);
	assert_int_equal(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, own), 0);
	for (int fd = own[1] + 1; fd < count; fd++)
		assert_int_equal(dup(own[1]), fd);
	local_open(&here, IBV_QPT_RC);
	assert_int_equal(recv(own[0], &byte, 1, 0), -1);
	for (int fd = own[1]; fd < count; fd++) {
		assert_int_equal(send(fd, "", 1, 0), 1);
		assert_int_equal(recv(own[0], &byte, 1, 0), 1);
	}
}

static void a_daemon_keeps_the_descriptors_it_reuses(void **state)
{
	local_open(&here, IBV_QPT_RC);
	remote_start(&peer, reuse_every_descriptor);
	remote_finish(&peer);
	local_close(&here);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_the_dead_sent_is_delivered),
		cmocka_unit_test(a_kill_at_any_instant_ends_in_retry_exceeded),
		cmocka_unit_test(a_stopped_peer_uses_up_no_retries),
		cmocka_unit_test(a_setting_makes_a_stopped_peer_time_out),
		cmocka_unit_test(a_living_peer_without_the_qp_times_out_on_a_busy_link),
		cmocka_unit_test(a_scribbler_breaks_only_its_own_connections),
		cmocka_unit_test(both_ends_sleep_for_data_and_for_space),
		cmocka_unit_test(a_daemon_keeps_the_descriptors_it_reuses),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
