/* A message that the peer's program has seen succeeds at its sender, however the peer ends. */
/* devices: roce wire ib */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "programs/support/remote.h"

#define ROUNDS 100 /* enough that the program, not its thread, takes the last message */

static struct qp_end here;
static void (*leave)(int);

static void spin_for_receive(void)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(here.recv_cq, 1, &wc) == 0)
		continue;
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
}

static void meet(struct remote *other)
{
	local_open(&here, IBV_QPT_RC);
	for (int i = 0; i < ROUNDS; i++)
		end_post_recv(&here, 0, 8);
	remote_connect(other, &here);
}

static void speak(const struct remote *other)
{
	end_post(&here, end_request(&here, &other->end, IBV_WR_SEND, 8, 8));
}

static void ask_and_leave(struct remote *parent)
{
	meet(parent);
	for (int i = 0; i < ROUNDS; i++) {
		speak(parent);
		spin_for_receive();
	}
	leave(0);
}

static void answer_until_it_leaves(struct remote *peer, void (*way)(int))
{
	leave = way;
	assert_int_equal(fflush(NULL), 0);
	remote_start(peer, ask_and_leave);
	meet(peer);
	for (int i = 0; i < ROUNDS; i++) {
		spin_for_receive();
		speak(peer);
	}
	for (int i = 0; i < ROUNDS; i++)
		end_sent(&here, IBV_WC_SUCCESS);
	local_close(&here);
}

static void after_an_exit(void **state)
{
	static void (*const ways[])(int) = { exit, _exit, _Exit };
	struct remote peer;

	for (size_t way = 0; way < sizeof(ways) / sizeof(*ways); way++) {
		answer_until_it_leaves(&peer, ways[way]);
		remote_finish(&peer);
	}
}

static void die(int unused)
{
	(void)raise(SIGKILL);
}

static void become_another_program(int unused)
{
	execlp("sleep", "sleep", "60", NULL);
}

static void after_a_kill_or_an_exec(void **state)
{
	struct remote peer;

	answer_until_it_leaves(&peer, die);
	remote_kill(&peer);
	answer_until_it_leaves(&peer, become_another_program);
	remote_kill(&peer);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(after_an_exit),
		cmocka_unit_test(after_a_kill_or_an_exec),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
