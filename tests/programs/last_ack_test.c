/* A message that the peer's program has seen succeeds at its sender, however that program leaves.
 */
/* devices: roce wire ib */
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

static void the_last_answer_is_acknowledged(void **state)
{
	static void (*const ways[])(int) = { exit, _exit, _Exit };

	for (size_t way = 0; way < sizeof(ways) / sizeof(*ways); way++) {
		struct remote peer;

		leave = ways[way];
		assert_int_equal(fflush(NULL), 0);
		remote_start(&peer, ask_and_leave);
		meet(&peer);
		for (int i = 0; i < ROUNDS; i++) {
			spin_for_receive();
			speak(&peer);
		}
		for (int i = 0; i < ROUNDS; i++)
			end_sent(&here, IBV_WC_SUCCESS);
		remote_finish(&peer);
		local_close(&here);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(the_last_answer_is_acknowledged) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
