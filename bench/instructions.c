/*
 * instructions stream|pingpong [extended] [inline] [ud|srq|write-imm]...: passes 8 B messages
 * between two QPs of one thread, in rounds of measured(), and prints how many a round passed.
 * Callgrind counts the instructions; see bench/count-instructions.
 *
 * A stream goes in batches of 64, of which the last is signalled. In ping-pong every send is, and
 * its completion is awaited. "extended" uses ibv_wr_* and ibv_start_poll.
 */
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "support/node.h"
#include "support/team.h"

enum {
	SIZE = 8,
	GRH_SIZE = 40,
	BATCH = 64,
	MESSAGES = 10 * BATCH,
	ROUNDS = 20,
	SOURCE_OFFSET = 2048
};

struct end {
	struct ibv_qp *qp;
	struct ibv_qp_ex *qp_ex;
	struct ibv_cq_ex *cq;
	struct ibv_srq *srq;
	struct ibv_sge out, in;
	struct ibv_send_wr send;
	struct ibv_recv_wr receive;
};

static struct node node;
static bool pingpong, extended, inlined, datagrams, shared_receives, writes;

static void open_end(struct end *end)
{
	struct ibv_cq_init_attr_ex cq_init = { .cqe = 4 * BATCH };
	struct ibv_srq_init_attr srq_init = { .attr = { 2 * BATCH, 1 } };
	struct ibv_qp_init_attr_ex init = {
		.qp_type = datagrams ? IBV_QPT_UD : IBV_QPT_RC,
		.cap = { 2 * BATCH, 2 * BATCH, 1, 1, SIZE },
		.comp_mask = IBV_QP_INIT_ATTR_PD | (extended ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = node.pd,
		.send_ops_flags = writes ? IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM : IBV_QP_EX_WITH_SEND,
	};
	uintptr_t memory = (uintptr_t)node.mr->addr;

	MUST(end->cq = ibv_create_cq_ex(node.pd->context, &cq_init));
	if (shared_receives)
		MUST(init.srq = end->srq = ibv_create_srq(node.pd, &srq_init));
	init.send_cq = init.recv_cq = ibv_cq_ex_to_cq(end->cq);
	MUST(end->qp = ibv_create_qp_ex(node.pd->context, &init));
	end->qp_ex = extended ? ibv_qp_to_qp_ex(end->qp) : NULL;
	end->out = (struct ibv_sge){ memory + SOURCE_OFFSET, SIZE, node.mr->lkey };
	end->in = (struct ibv_sge){ memory, GRH_SIZE + SIZE, node.mr->lkey };
	end->receive = (struct ibv_recv_wr){ .sg_list = &end->in, .num_sge = !writes };
	end->send = (struct ibv_send_wr){
		.sg_list = &end->out,
		.num_sge = 1,
		.opcode = writes ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND,
		.wr.rdma = { memory, node.mr->rkey },
	};
}

static void aim(struct end *end, const struct end *peer)
{
	const struct qp_name name = { node.gid, node.lid, peer->qp->qp_num };

	node_connect(end->qp, &name);
	if (!datagrams)
		return;
	end->send.wr.ud.ah = node_create_ah(&node, &name);
	end->send.wr.ud.remote_qpn = name.number;
	end->send.wr.ud.remote_qkey = NODE_QKEY;
}

static void post_receives(struct end *end, int count)
{
	struct ibv_recv_wr *bad;

	if (shared_receives)
		while (count--)
			MUST(ibv_post_srq_recv(end->srq, &end->receive, &bad) == 0);
	else
		while (count--)
			MUST(ibv_post_recv(end->qp, &end->receive, &bad) == 0);
}

static void post_sends(struct end *end, int count)
{
	unsigned int flags = inlined ? IBV_SEND_INLINE : 0;
	struct ibv_send_wr *bad;

	while (count--) {
		end->send.send_flags = count ? flags : flags | IBV_SEND_SIGNALED;
		MUST(ibv_post_send(end->qp, &end->send, &bad) == 0);
	}
}

static void build_sends(struct end *end, int count)
{
	const struct ibv_send_wr *send = &end->send;
	struct ibv_qp_ex *qp = end->qp_ex;

	while (count--) {
		ibv_wr_start(qp);
		qp->wr_flags = count ? 0 : IBV_SEND_SIGNALED;
		if (writes)
			ibv_wr_rdma_write_imm(qp, send->wr.rdma.rkey, send->wr.rdma.remote_addr, 0);
		else
			ibv_wr_send(qp);
		if (datagrams)
			ibv_wr_set_ud_addr(qp, send->wr.ud.ah, send->wr.ud.remote_qpn, NODE_QKEY);
		if (inlined)
			ibv_wr_set_inline_data(qp, (char *)node.mr->addr + SOURCE_OFFSET, SIZE);
		else
			ibv_wr_set_sge(qp, end->out.lkey, end->out.addr, SIZE);
		MUST(ibv_wr_complete(qp) == 0);
	}
}

static inline void poll_array(struct end *end, int count)
{
	static struct ibv_wc wc[BATCH];

	while (count > 0) {
		int found = ibv_poll_cq(ibv_cq_ex_to_cq(end->cq), count, wc);

		MUST(found == 0 || (found > 0 && wc[found - 1].status == IBV_WC_SUCCESS));
		count -= found;
	}
}

static void poll_batch(struct end *end, int count)
{
	struct ibv_poll_cq_attr attr = { 0 };

	while (count > 0) {
		if (ibv_start_poll(end->cq, &attr))
			continue;
		while (--count && ibv_next_poll(end->cq) == 0)
			continue;
		MUST(end->cq->status == IBV_WC_SUCCESS);
		ibv_end_poll(end->cq);
	}
}

__attribute__((always_inline)) static inline void pass(struct end *sender, struct end *receiver,
						       int count)
{
	post_receives(receiver, count);
	if (extended) {
		build_sends(sender, count);
		poll_batch(receiver, count);
		poll_batch(sender, 1);
	} else {
		post_sends(sender, count);
		poll_array(receiver, count);
		poll_array(sender, 1);
	}
}

void measured(struct end *a, struct end *b);

__attribute__((noinline)) void measured(struct end *a, struct end *b)
{
	for (int passed = 0; passed < MESSAGES; passed += pingpong ? 2 : BATCH) {
		if (pingpong) {
			pass(a, b, 1);
			pass(b, a, 1);
		} else {
			pass(a, b, BATCH);
		}
	}
}

static void take_word(const char *word)
{
	static const struct {
		const char *word;
		bool *choice;
	} words[] = { { "stream", NULL },	 { "pingpong", &pingpong },
		      { "extended", &extended }, { "inline", &inlined },
		      { "ud", &datagrams },	 { "srq", &shared_receives },
		      { "write-imm", &writes } };

	for (size_t i = 0; i < sizeof(words) / sizeof(*words); i++) {
		if (strcmp(word, words[i].word) != 0)
			continue;
		if (words[i].choice)
			*words[i].choice = true;
		return;
	}
	errx(2, "usage: instructions stream|pingpong [extended] [inline] [ud|srq|write-imm]...");
}

int main(int argc, char **argv)
{
	static struct end a, b;
	const char *memory;

	take_word(argc > 1 ? argv[1] : "");
	for (int i = 2; i < argc; i++)
		take_word(argv[i]);
	node_open(&node, 2UL * SOURCE_OFFSET);
	memory = node.mr->addr;
	memset((char *)node.mr->addr + SOURCE_OFFSET, 'x', SIZE);
	open_end(&a);
	open_end(&b);
	aim(&a, &b);
	aim(&b, &a);
	for (int round = 0; round < ROUNDS; round++)
		measured(&a, &b);
	printf("%d\n", MESSAGES);
	MUST(memcmp(memory + (datagrams ? GRH_SIZE : 0), memory + SOURCE_OFFSET, SIZE) == 0);
	return 0;
}
