#include "programs/support/stale.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

uint8_t *map_at(void *address, size_t length)
{
	void *memory = mmap(address, length, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

	assert_true(memory != MAP_FAILED);
	return memory;
}

struct ibv_mr *register_old(void *memory)
{
	fill_pattern(memory, STALE_LEN, OLD_SEED);

	struct ibv_mr *mr =
		ibv_reg_mr(b.pd, memory, STALE_LEN, END_ALL_ACCESS | IBV_ACCESS_MW_BIND);

	assert_non_null(mr);
	return mr;
}

void forget(struct ibv_mr *mr)
{
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

/* b, with the region for its memory. */
static struct qp_end b_on(const struct ibv_mr *mr)
{
	struct qp_end end = b;

	end.mr = (struct ibv_mr *)mr;
	end.memory = mr->addr;
	return end;
}

static void run(struct qp_end *from, const struct qp_end *to, enum ibv_wr_opcode opcode,
		uint32_t length)
{
	end_post(from, end_request(from, to, opcode, 0, length));
	end_sent(from, IBV_WC_SUCCESS);
}

static void expect_a_holds(uint32_t seed, uint32_t length)
{
	static uint8_t expected[STALE_LEN];

	fill_pattern(expected, length, seed);
	assert_true(!memcmp(a.memory, expected, length));
	memset(a.memory, 0, length);
}

static void expect_holds(const struct qp_end *region, uint32_t seed, uint32_t length)
{
	memset(a.memory, 0, length);
	run(&a, region, IBV_WR_RDMA_READ, length);
	expect_a_holds(seed, length);
}

void expect_old_bytes(const struct ibv_mr *mr)
{
	struct qp_end region = b_on(mr);

	expect_holds(&region, OLD_SEED, STALE_LEN);
}

static void use_in_every_way(struct qp_end *region, uint32_t length)
{
	end_post_recv(&a, 0, length);
	run(region, &a, IBV_WR_SEND, length);
	end_received(&a, IBV_WC_SUCCESS);
	expect_a_holds(OLD_SEED, length);

	fill_pattern(a.memory, length, 1);
	run(&a, region, IBV_WR_RDMA_WRITE, length);
	expect_holds(region, 1, length);

	fill_pattern(a.memory, length, 2);
	end_post_recv(region, 0, length);
	run(&a, region, IBV_WR_SEND, length);
	end_received(region, IBV_WC_SUCCESS);
	expect_holds(region, 2, length);

	fill_pattern(a.memory, length, OLD_SEED);
	run(region, &a, IBV_WR_RDMA_READ, length);
	expect_holds(region, OLD_SEED, length);
}

void expect_usable(const struct ibv_mr *mr)
{
	struct qp_end region = b_on(mr);
	uint64_t words[2];

	expect_old_bytes(mr);
	for (int i = 0; i < 2; i++) {
		run(&a, &region, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
		memcpy(&words[i], a.memory, 8);
	}
	assert_int_equal(words[1], words[0] + 1);
	memcpy(a.memory, &words[0], 8);
	run(&a, &region, IBV_WR_RDMA_WRITE, 8);
	expect_old_bytes(mr);
	use_in_every_way(&region, 64);
	use_in_every_way(&region, STALE_LEN);
}

bool is_all(const uint8_t *bytes, size_t length, uint8_t value)
{
	return bytes[0] == value && !memcmp(bytes, bytes + 1, length - 1);
}

void expect_old_pages(const struct ibv_mr *mr, uint8_t *now, size_t length)
{
	assert_true(now < (uint8_t *)mr->addr + mr->length && now + length > (uint8_t *)mr->addr);
	memset(now, NEW_BYTE, length);
	expect_usable(mr);
	assert_true(is_all(now, length, NEW_BYTE));
}

void expect_gone(const struct ibv_mr *mr)
{
	struct qp_end region = b_on(mr);

	end_post(&a, end_request(&a, &region, IBV_WR_RDMA_READ, 0, 8));
	end_sent(&a, IBV_WC_REM_ACCESS_ERR);
}

size_t resident_size(void)
{
	FILE *file = fopen("/proc/self/statm", "r");
	char line[100];

	assert_non_null(fgets(line, sizeof(line), file));
	fclose(file);
	return strtoul(strchr(line, ' '), NULL, 10) * PAGE;
}
