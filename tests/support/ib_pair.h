/* Two QPs, a and b, on nodes 1 and 2 of a simulated network, and a log of what each has sent. */
#ifndef VB_TESTS_IB_PAIR_H
#define VB_TESTS_IB_PAIR_H

#include "support/qp_end.h"
#include "support/sim.h"
#include "wire/transport.h"

#define MEMORY (1024 * 1024UL)
#define LOG_SIZE 512

struct seen {
	struct vb_ib_headers headers;
	size_t len;
	uint64_t at;
};

/* What one node has sent. The packets whose bits are set in `lose` are lost. */
struct log {
	struct seen packets[LOG_SIZE];
	unsigned int count;
	uint64_t lose;
};

extern const struct sim_link_kind plain_link, udp_link, ring_link;
extern struct sim *sim;
extern struct qp_end a, b;
extern struct log from_a, from_b;

/* Opening leaves the QPs in Init; connecting opens two of type RC, and takes them to RTS. */
void pair_open(const struct sim_link_kind *kind, enum ibv_qp_type type);
void pair_connect(const struct sim_link_kind *kind);
int pair_close(void **state);
#define pair_test(name) cmocka_unit_test_teardown(name, pair_close)

/* From a to b. */
void pair_post(enum ibv_wr_opcode opcode, size_t offset, uint32_t len);
void pair_settle(void);
void pair_expect(const struct log *log, unsigned int index, uint8_t opcode, uint32_t psn);
/* A packet with `len` bytes of zeros, as if the node numbered `from` had sent it. */
void pair_inject(unsigned int from, struct qp_end *to, struct vb_ib_headers headers, size_t len);

#endif
