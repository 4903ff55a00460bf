/* Many processes at once lose nothing, however small their socket buffers and short their CPU. */
/* devices: wire */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "programs/support/remote.h"

enum {
	PROCESSES = 64,
	MESSAGE = 16 * 1024,
	SENDERS = 16,
	DATAGRAMS = 1000, /* of each sender */
	GRH = 40,
	PATIENCE_MS = 60000,
};

static struct board {
	pthread_barrier_t barrier;
	uint32_t qpns[PROCESSES][PROCESSES]; /* by owner, then by peer */
	uint32_t rkeys[PROCESSES];
	uint8_t *memories[PROCESSES];
} * board;

static struct remote children[PROCESSES];
static int rank;

/* Sockets keep their default buffer, as where net.core.rmem_max is low. */
static void ignore_requests_for_buffers(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_setsockopt, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SO_RCVBUF, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(code) / sizeof(*code), code };

	assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

/* `base` with another QP, in Init, and one CQ for both its queues. */
static struct qp_end with_new_qp(const struct qp_end *base, struct ibv_cq *cq, uint32_t receives)
{
	struct ibv_qp_init_attr init = { .send_cq = cq,
					 .recv_cq = cq,
					 .cap = { 4, receives, 1, 1 },
					 .qp_type = base->qp->qp_type };
	struct qp_end end = *base;

	end.send_cq = end.recv_cq = cq;
	end.qp = ibv_create_qp(end.pd, &init);
	assert_non_null(end.qp);
	end_move(&end, IBV_QPS_INIT);
	return end;
}

static void talk_to_all(struct remote *parent)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_SEND };
	struct qp_end base, ends[PROCESSES], peers[PROCESSES];
	struct ibv_qp qps[PROCESSES];
	struct ibv_mr mrs[PROCESSES];

	local_open(&base, IBV_QPT_RC);
	base.attr.path_mtu = IBV_MTU_4096;
	base.attr.timeout = 14;
	base.attr.retry_cnt = 0;
	board->rkeys[rank] = base.mr->rkey;
	board->memories[rank] = base.memory;

	struct ibv_cq *cq = ibv_create_cq(base.context, 4 * PROCESSES, NULL, NULL, 0);

	for (int i = 0; i < PROCESSES; i++) {
		ends[i] = with_new_qp(&base, cq, 1);
		end_post_recv(&ends[i], 0, MESSAGE);
		board->qpns[rank][i] = ends[i].qp->qp_num;
	}
	pthread_barrier_wait(&board->barrier);
	for (int i = 0; i < PROCESSES; i++) {
		qps[i].qp_num = board->qpns[i][rank];
		mrs[i].rkey = board->rkeys[i];
		peers[i] = base;
		peers[i].qp = &qps[i];
		peers[i].mr = &mrs[i];
		peers[i].memory = board->memories[i];
		end_ready_to_receive(&ends[i], &peers[i]);
		end_ready_to_send(&ends[i]);
	}
	pthread_barrier_wait(&board->barrier);
	for (int i = 0; i < PROCESSES; i++)
		for (int op = 0; op < 3; op++)
			end_post(&ends[i],
				 end_request(&ends[i], &peers[i], opcodes[op], 0, MESSAGE));
	for (int done = 0; done < 4 * PROCESSES;) {
		struct ibv_wc wc = { 0 };

		done += ibv_poll_cq(cq, 1, &wc);
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
	}
	pthread_barrier_wait(&board->barrier);
}

static void rc_from_all_to_all_needs_no_retry(void **state)
{
	pthread_barrierattr_t shared;
	struct pollfd exits[PROCESSES];

	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	assert_int_equal(pthread_barrier_init(&board->barrier, &shared, PROCESSES), 0);
	for (rank = 0; rank < PROCESSES; rank++) {
		remote_start(&children[rank], talk_to_all);
		exits[rank] = (struct pollfd){ .fd = children[rank].socket };
	}
	/* In the order of their ends, since one that fails leaves the others at the barrier. */
	for (int left = PROCESSES; left;) {
		assert_true(poll(exits, PROCESSES, 2 * PATIENCE_MS) > 0);
		for (int i = 0; i < PROCESSES; i++) {
			if (!exits[i].revents)
				continue;
			remote_finish(&children[i]);
			exits[i].fd = -1;
			left--;
		}
	}
}

static void send_datagrams(struct remote *parent)
{
	struct qp_end end;

	local_open(&end, IBV_QPT_UD);
	remote_connect(parent, &end);
	remote_hear(parent);

	struct ibv_ah *address = ibv_create_ah(end.pd, &end.attr.ah_attr);

	for (uint32_t i = 0; i < DATAGRAMS; i++) {
		struct end_request send = end_request(&end, &parent->end, IBV_WR_SEND, 0,
						      1U << (rank + i / 100) % 13);

		send.wr.wr.ud.ah = address;
		send.wr.wr.ud.remote_qpn = parent->qp.qp_num;
		send.wr.wr.ud.remote_qkey = END_QKEY;
		end_post(&end, send);
		end_sent(&end, IBV_WC_SUCCESS);
	}
}

static void ud_from_many_fills_every_receive(void **state)
{
	struct qp_end base;

	for (rank = 0; rank < SENDERS; rank++)
		remote_start(&children[rank], send_datagrams);
	local_open(&base, IBV_QPT_UD);

	struct qp_end end =
		with_new_qp(&base, ibv_create_cq(base.context, SENDERS * DATAGRAMS, NULL, NULL, 0),
			    SENDERS * DATAGRAMS);

	for (int i = 0; i < SENDERS * DATAGRAMS; i++)
		end_post_recv(&end, 0, GRH + 4096);
	end_ready_to_receive(&end, &end);
	for (int i = 0; i < SENDERS; i++) {
		remote_meet(&children[i], &end);
		remote_sync(&children[i]);
	}
	for (int i = 0; i < SENDERS; i++)
		remote_tell(&children[i], 0);
	for (int i = 0; i < SENDERS * DATAGRAMS; i++)
		end_received(&end, IBV_WC_SUCCESS);
	for (int i = 0; i < SENDERS; i++)
		remote_finish(&children[i]);
}

static int set_up(void **state)
{
	ignore_requests_for_buffers();
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	return board == MAP_FAILED;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rc_from_all_to_all_needs_no_retry),
		cmocka_unit_test(ud_from_many_fills_every_receive),
	};

	return cmocka_run_group_tests(tests, set_up, NULL);
}
