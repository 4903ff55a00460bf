/*
 * Packets from a peer, into connected QPs of every type that have work outstanding.
 *
 * The first byte picks the link. Each record is a control byte, a length in words, and a packet.
 * The control byte's low bits pick a QP to address; the others mend fields that could not be
 * guessed, or let time pass.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "base/bytes.h"
#include "base/lock.h"
#include "fuzz/fuzz.h"
#include "support/qp_end.h"
#include "support/sim.h"
#include "wire/field.h"
#include "wire/transport.h"

enum {
	MARGIN = 1024,
	GRANTED = 2048,
	MEMORY = GRANTED + 2 * MARGIN,
	UD = 2,
	XRC = 3,
	QPS = 4,
	BTH_DEST_QPN = VB_FIELD(40, 24),

	MEND_NUMBER = 0x04,
	NAME_SRQ = 0x08, /* as the destination */
	MEND_FIELDS = 0x10,
	PASS_TIME = 0x20,
	AS_RECEIPT = 0x40, /* its PSN is left in shared memory instead */
	TO_GROUP = 0x80,
};

static const struct sim_link_kind kinds[] = { { .window = 8000 },
					      { .payload_size = 256, .capacity = 2 } };

static const union ibv_gid group = { .raw = { 0xff } };

static void open_end(struct sim *sim, struct qp_end *end, int index, int domain)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };

	if (index == XRC)
		sim_open_xrc_end(&sim->nodes[0], end, domain, MEMORY);
	else
		sim_open_end(&sim->nodes[0], end, types[index], MEMORY);
	ibv_dereg_mr(end->mr);
	end->mr = ibv_reg_mr(end->pd, end->memory + MARGIN, GRANTED, END_ALL_ACCESS);
	end->attr.path_mtu = IBV_MTU_256;
	end->attr.sq_psn = 0;
	end_ready_to_receive(end, &(struct qp_end){ .context = sim->nodes[1].context,
						    .qp = &(struct ibv_qp){ .qp_num = 7 } });
	end_ready_to_send(end);
	end_post_recv(end, MARGIN, 600);
	end_post_recv(end, MARGIN + GRANTED - 100, 100);
	if (index == UD && ibv_attach_mcast(end->qp, &group, 0))
		abort();
	for (int opcode = 0; index == 0 && opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD; opcode++)
		end_post(end, end_request(end, end, opcode, MARGIN + GRANTED - 300, 300));
}

static void mend(uint8_t *packet, size_t len, uint8_t control, const struct qp_end *end)
{
	struct vb_ib_headers headers;

	if (control & MEND_FIELDS && vb_ib_headers_decode(&headers, packet, len) > 0) {
		headers.pkey = 0xffff;
		headers.qkey = END_QKEY;
		headers.srqn += end->srqn;
		headers.rkey = end->mr->rkey;
		headers.addr += (uintptr_t)end->mr->addr;
		vb_ib_headers_encode(packet, &headers);
	}
	if (control & MEND_NUMBER && len >= VB_BTH_LEN)
		vb_field_set(packet, BTH_DEST_QPN,
			     control & NAME_SRQ ? end->srqn : end->qp->qp_num);
	if (control & TO_GROUP && len >= VB_BTH_LEN + VB_DETH_LEN + VB_IB_PATH_LEN) {
		vb_field_set(packet, BTH_DEST_QPN, VB_QPN_MULTICAST);
		memcpy(packet + VB_BTH_LEN + VB_DETH_LEN + VB_GID_LEN, group.raw, VB_GID_LEN);
	}
}

static void leave_receipt(struct sim_node *to, const uint8_t *packet)
{
	uint64_t word = (uint64_t)vb_be16(packet + 2) << 48 | (uint64_t)vb_be24(packet + 5) << 24 |
			vb_be24(packet + 9);

	vb_lock();
	to->port.sink.receipt(&to->port.sink, &to->links[2].link, word);
	vb_unlock();
}

static void play(struct sim *sim, struct qp_end *ends, const uint8_t *data, size_t size)
{
	while (size > 2) {
		size_t len = VB_MIN(4 * (size_t)data[1], size - 2);
		uint8_t *packet = malloc(len + !len);

		memcpy(packet, data + 2, len);
		mend(packet, len, data[0], &ends[data[0] % QPS]);
		if (data[0] & AS_RECEIPT && len >= VB_BTH_LEN)
			leave_receipt(&sim->nodes[0], packet);
		else
			sim_inject(&sim->nodes[1], &sim->nodes[0], packet, len);
		free(packet);
		if (data[0] & PASS_TIME)
			sim_run_for(sim, 100 * VB_MILLISECOND);
		data += 2 + len;
		size -= 2 + len;
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct sim *sims[VB_COUNT(kinds)];
	static int domain;
	struct qp_end ends[QPS];

	if (!size)
		return 0;
	if (!sims[0]) {
		domain = memfd_create("domain", 0);
		for (size_t i = 0; i < VB_COUNT(kinds); i++)
			sims[i] = sim_create(2, &kinds[i], 0);
	}

	struct sim *sim = sims[data[0] % VB_COUNT(kinds)];

	sim_reseed(sim, 1);
	for (int i = 0; i < QPS; i++)
		open_end(sim, &ends[i], i, domain);
	play(sim, ends, data + 1, size - 1);
	if (!sim_settle(sim, 3600 * VB_SECOND))
		abort();
	ibv_detach_mcast(ends[UD].qp, &group, 0);
	for (struct qp_end *end = ends; end < ends + QPS; end++) {
		if (!all_zero(end->memory, MARGIN) ||
		    !all_zero(end->memory + MARGIN + GRANTED, MARGIN))
			abort();
		end_close(end);
	}
	return 0;
}
