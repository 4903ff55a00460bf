#include "programs/support/qp_pair.h"

struct qp_end a, b;
static enum ibv_qp_type pair_type;

static int open_pair(enum ibv_qp_type type, size_t memory)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	if (!devices || !devices[0])
		return -1;

	struct ibv_context *first = ibv_open_device(devices[0]);
	struct ibv_context *second = ibv_open_device(devices[0]);

	ibv_free_device_list(devices);
	assert_true(first && second);
	pair_type = type;
	end_open(&a, first, type, memory);
	end_open(&b, second, type, memory);
	b.attr.sq_psn = 0x765432;
	return 0;
}

int open_rc_pair(void **state)
{
	return open_pair(IBV_QPT_RC, PAIR_MEMORY);
}

int open_uc_pair(void **state)
{
	return open_pair(IBV_QPT_UC, PAIR_MEMORY);
}

int open_ud_pair(void **state)
{
	return open_pair(IBV_QPT_UD, PAIR_MEMORY);
}

int close_pair(void **state)
{
	end_close(&a);
	end_close(&b);
	return ibv_close_device(a.context) || ibv_close_device(b.context) ? -1 : 0;
}

void reopen_pair(size_t memory)
{
	assert_int_equal(close_pair(NULL), 0);
	assert_int_equal(open_pair(pair_type, memory), 0);
}
