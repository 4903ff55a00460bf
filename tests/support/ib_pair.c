#include "support/ib_pair.h"

const struct sim_link_kind plain_link = { 0 };
const struct sim_link_kind udp_link = { .window = 100000 };
const struct sim_link_kind ring_link = { .payload_size = 32768, .capacity = 4 };
struct sim *sim;
struct qp_end a, b;
struct log from_a, from_b;

static void record(struct sim *unused, struct sim_packet *packet)
{
	struct log *log = packet->from->number == 1 ? &from_a : &from_b;
	struct seen *seen = &log->packets[log->count % LOG_SIZE];

	*seen = (struct seen){ .len = packet->len, .at = vb_now() };
	assert_true(vb_ib_headers_decode(&seen->headers, packet->data, packet->len) > 0);
	assert_true(all_zero(packet->data + packet->len - seen->headers.pad, seen->headers.pad));
	if (log->count < 64 && log->lose >> log->count & 1)
		packet->copies = 0;
	log->count++;
}

void pair_open(const struct sim_link_kind *kind, enum ibv_qp_type type)
{
	sim = sim_create(3, kind, 1);
	sim->filter = record;
	memset(&from_a, 0, sizeof(from_a));
	memset(&from_b, 0, sizeof(from_b));
	sim_open_end(&sim->nodes[0], &a, type, MEMORY);
	sim_open_end(&sim->nodes[1], &b, type, MEMORY);
}

void pair_connect(const struct sim_link_kind *kind)
{
	pair_open(kind, IBV_QPT_RC);
	end_connect(&a, &b);
}

int pair_close(void **state)
{
	end_close(&a);
	end_close(&b);
	sim_destroy(sim);
	return 0;
}

void pair_post(enum ibv_wr_opcode opcode, size_t offset, uint32_t len)
{
	end_post(&a, end_request(&a, &b, opcode, offset, len));
}

void pair_settle(void)
{
	assert_true(sim_settle(sim, 60 * VB_SECOND));
}

void pair_expect(const struct log *log, unsigned int index, uint8_t opcode, uint32_t psn)
{
	assert_true(index < log->count);
	assert_int_equal(log->packets[index].headers.opcode, opcode);
	assert_int_equal(log->packets[index].headers.psn, psn);
}

void pair_inject(unsigned int from, struct qp_end *to, struct vb_ib_headers headers, size_t len)
{
	uint8_t bytes[2048] = { 0 };

	headers.dest_qpn = to->qp->qp_num;
	if (!headers.pkey)
		headers.pkey = 0xffff;
	vb_ib_headers_encode(bytes, &headers);
	sim_inject(&sim->nodes[from - 1], &sim->nodes[to == &b], bytes,
		   VB_MAX(vb_ib_opcodes[headers.opcode].headers_len, VB_BTH_LEN) + len);
}
