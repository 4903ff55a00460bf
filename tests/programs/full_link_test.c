/* What becomes of traffic behind a link that a stopped process has let fill up. */
/* devices: roce wire ib */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "programs/support/joined.h"
#include "programs/support/remote.h"

enum {
	FLOOD = 16 * 1024 * 1024, /* more than any link holds */
	DATAGRAM = 2048,
	GRH = 40,
	FOUR_MILLISECONDS = 10,
};

static struct qp_end here;
static struct remote peer;
static enum ibv_qp_type type;

static void post_send(struct qp_end *end, const struct remote *other, struct ibv_ah *address)
{
	struct end_request send = end_request(end, &other->end, IBV_WR_SEND, 0, DATAGRAM);

	send.wr.wr.ud.ah = address;
	send.wr.wr.ud.remote_qpn = other->qp.qp_num;
	send.wr.wr.ud.remote_qkey = END_QKEY;
	end_post(end, send);
}

static void receive_one_when_told(struct remote *parent)
{
	local_open(&here, type);
	remote_connect(parent, &here);
	remote_hear(parent);
	end_post_recv(&here, 0, GRH + DATAGRAM);
	end_received(&here, IBV_WC_SUCCESS);
	remote_tell(parent, 0);
}

static void flood_and_resume(enum ibv_qp_type unreliable)
{
	type = unreliable;
	remote_start(&peer, receive_one_when_told);
	local_open(&here, type);
	remote_connect(&peer, &here);

	struct ibv_ah *address = ibv_create_ah(here.pd, &here.attr.ah_attr);

	remote_stop(&peer);
	for (int i = 0; i < FLOOD / DATAGRAM; i++) {
		post_send(&here, &peer, address);
		end_sent(&here, IBV_WC_SUCCESS);
	}
	remote_continue(&peer);
	remote_tell(&peer, 0);
	while (!becomes_readable(peer.socket, 1)) {
		post_send(&here, &peer, address);
		end_sent(&here, IBV_WC_SUCCESS);
	}
	remote_finish(&peer);
	assert_int_equal(ibv_destroy_ah(address), 0);
	local_close(&here);
}

static void ud_is_dropped_until_the_peer_reads_again(void **state)
{
	flood_and_resume(IBV_QPT_UD);
}

static void uc_is_dropped_until_the_peer_reads_again(void **state)
{
	flood_and_resume(IBV_QPT_UC);
}

static struct qp_end filler;

static void open_ends(struct remote *other)
{
	local_open(&here, IBV_QPT_RC);
	here.attr.timeout = FOUR_MILLISECONDS;
	end_post_recv(&here, 0, 8);
	remote_connect(other, &here);
	local_open(&filler, IBV_QPT_UD);
	remote_connect(other, &filler);
}

static void finish(void)
{
	remote_kill(&peer);
	local_close(&here);
	local_close(&filler);
}

/* With datagrams too short to leave a gap, until they are no longer taken. */
static void fill_link(const struct remote *other)
{
	struct end_request send = end_request(&filler, &other->end, IBV_WR_SEND, 0, 0);

	send.wr.wr.ud.ah = ibv_create_ah(filler.pd, &filler.attr.ah_attr);
	send.wr.wr.ud.remote_qpn = other->qp.qp_num;
	send.wr.wr.ud.remote_qkey = END_QKEY;
	do
		end_post(&filler, send);
	while (ibv_poll_cq(filler.send_cq, 1, &(struct ibv_wc){ 0 }));
	assert_int_equal(ibv_destroy_ah(send.wr.wr.ud.ah), 0);
}

static void stand_by(struct remote *parent)
{
	open_ends(parent);
	pause();
}

static void send_behind_a_full_link(void)
{
	remote_start(&peer, stand_by);
	open_ends(&peer);
	remote_stop(&peer);
	fill_link(&peer);
	end_post(&here, end_request(&here, &here, IBV_WR_SEND, 0, 8));
}

static void rc_waits(void **state)
{
	send_behind_a_full_link();
	usleep(300000); /* several times what its retries would take */
	end_expect_no_completion(&here);
	remote_continue(&peer);
	end_sent(&here, IBV_WC_SUCCESS);
	finish();
}

static void rc_times_out_if_told_not_to_wait(void **state)
{
	setenv("VERBATIM_WAIT_FOR_STOPPED", "off", 1);
	send_behind_a_full_link();
	unsetenv("VERBATIM_WAIT_FOR_STOPPED");
	end_sent(&here, IBV_WC_RETRY_EXC_ERR);
	finish();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ud_is_dropped_until_the_peer_reads_again),
		cmocka_unit_test(uc_is_dropped_until_the_peer_reads_again),
		cmocka_unit_test(rc_waits),
		cmocka_unit_test(rc_times_out_if_told_not_to_wait),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
