/* devices: roce */
/* Each limit is what the documentation says: it can be reached, and not passed. */
#include <stdlib.h>

#include "programs/support/joined.h"

#define MOST_INLINE 1024
#define MOST_DEVICE_MEMORY (1 << 20)

static struct ibv_device_attr limits(void)
{
	struct ibv_device_attr attr;

	assert_int_equal(ibv_query_device(a.context, &attr), 0);
	return attr;
}

static void the_device_advertises_the_documented_limits(void **state)
{
	const struct ibv_device_attr most = limits();
	struct ibv_port_attr port;

	assert_int_equal(most.max_qp, is_iwarp(&a) ? 262144 : 16384);
	assert_int_equal(most.max_cq, 262144);
	assert_int_equal(most.max_pd, 262144);
	assert_int_equal(most.max_srq, 65536);
	assert_int_equal(most.max_mr, 196608);
	assert_int_equal(most.max_mw, 65536);
	assert_int_equal(most.max_ah, is_iwarp(&a) ? 0 : 1048576);
	assert_int_equal(most.max_cqe, 4194303);
	assert_int_equal(most.max_qp_wr, 32768);
	assert_int_equal(most.max_sge, 32);
	assert_int_equal(most.max_qp_rd_atom, 16);
	assert_int_equal(most.max_qp_init_rd_atom, 16);
	assert_int_equal(ibv_query_port(a.context, 1, &port), 0);
	assert_int_equal(port.max_msg_sz, 1U << 31);
}

static void sizes_beyond_the_limits_are_refused(void **state)
{
	const struct ibv_device_attr most = limits();
	const struct ibv_qp_cap too_much[] = {
		{ .max_send_wr = most.max_qp_wr + 1 },	{ .max_recv_wr = most.max_qp_wr + 1 },
		{ .max_send_sge = most.max_sge + 1 },	{ .max_recv_sge = most.max_sge + 1 },
		{ .max_inline_data = MOST_INLINE + 1 },
	};
	struct ibv_qp_init_attr init = { NULL, a.send_cq, a.recv_cq, .qp_type = IBV_QPT_RC };
	struct ibv_srq_init_attr srq_init = { .attr = { most.max_srq_wr + 1, 1 } };

	assert_not_created(ibv_create_cq(a.context, 0, NULL, NULL, 0), EINVAL);
	assert_not_created(ibv_create_cq(a.context, -1, NULL, NULL, 0), EINVAL);
	assert_not_created(ibv_create_cq(a.context, most.max_cqe + 1, NULL, NULL, 0), EINVAL);
	assert_not_created(ibv_create_cq(a.context, 1, NULL, NULL, a.context->num_comp_vectors),
			   EINVAL);
	assert_not_created(ibv_create_srq(a.pd, &srq_init), EINVAL);
	srq_init.attr = (struct ibv_srq_attr){ 1, most.max_srq_sge + 1 };
	assert_not_created(ibv_create_srq(a.pd, &srq_init), EINVAL);
	assert_int_equal(ibv_resize_cq(a.send_cq, most.max_cqe + 1), EINVAL);
	assert_int_equal(ibv_resize_cq(a.send_cq, most.max_cqe), 0);
	for (size_t i = 0; i < sizeof(too_much) / sizeof(*too_much); i++) {
		init.cap = too_much[i];
		assert_not_created(ibv_create_qp(a.pd, &init), EINVAL);
	}
	init.cap = (struct ibv_qp_cap){ most.max_qp_wr, most.max_qp_wr, most.max_sge, most.max_sge,
					MOST_INLINE };
	replace_qp(&a, (struct ibv_qp_init_attr_ex){ .cap = init.cap });
}

static void too_many_reads_at_once_are_refused(void **state)
{
	int mask = IBV_QP_STATE | IBV_QP_MAX_DEST_RD_ATOMIC;

	if (!is_iwarp(&a)) {
		mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MIN_RNR_TIMER;
		a.attr.ah_attr = end_address_of(&b);
		a.attr.dest_qp_num = b.qp->qp_num;
	}
	a.attr.qp_state = IBV_QPS_RTR;
	a.attr.max_dest_rd_atomic = limits().max_qp_rd_atom + 1;
	assert_int_equal(ibv_modify_qp(a.qp, &a.attr, mask), EINVAL);
	a.attr.max_dest_rd_atomic--;
	assert_int_equal(ibv_modify_qp(a.qp, &a.attr, mask), 0);
}

static struct ibv_ah_attr address;

#define KIND(name, creation, destruction)                                                          \
	static void *create_##name(void)                                                           \
	{                                                                                          \
		return creation;                                                                   \
	}                                                                                          \
	static int destroy_##name(void *object)                                                    \
	{                                                                                          \
		return destruction(object);                                                        \
	}

KIND(pd, ibv_alloc_pd(a.context), ibv_dealloc_pd)
KIND(cq, ibv_create_cq(a.context, 1, NULL, NULL, 0), ibv_destroy_cq)
KIND(srq, ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){ .attr.max_wr = 1 }), ibv_destroy_srq)
KIND(mr, ibv_reg_mr(a.pd, a.memory, 1, IBV_ACCESS_ON_DEMAND), ibv_dereg_mr)
KIND(mw, ibv_alloc_mw(a.pd, IBV_MW_TYPE_1), ibv_dealloc_mw)
KIND(ah, ibv_create_ah(a.pd, &address), ibv_destroy_ah)
KIND(dm, ibv_alloc_dm(a.context, &(struct ibv_alloc_dm_attr){ .length = 1024 }), ibv_free_dm)
KIND(qp,
     (ibv_create_qp(a.pd, &(struct ibv_qp_init_attr){ NULL, a.send_cq, a.recv_cq,
						      .qp_type = IBV_QPT_RC })),
     ibv_destroy_qp)

static void fill(void *(*create)(void), int (*destroy)(void *), int room)
{
	void **objects = calloc(room, sizeof(void *));

	for (int i = 0; i < room; i++) {
		objects[i] = create();
		if (!objects[i])
			fail_msg("only %d of %d were granted", i, room);
	}
	assert_not_created(create(), ENOMEM);
	assert_int_equal(destroy(objects[0]), 0);
	objects[0] = create();
	assert_non_null(objects[0]);
	for (int i = 0; i < room; i++)
		assert_int_equal(destroy(objects[i]), 0);
	free(objects);
}

#define FILL(name, room) fill(create_##name, destroy_##name, room)

/* The two ends have a domain, a region, a QP and two CQs each. */
static void each_count_is_reached_and_not_passed(void **state)
{
	const struct ibv_device_attr most = limits();

	address = end_address_of(&b);
	FILL(mr, most.max_mr - 2);
	FILL(mw, most.max_mw);
	FILL(dm, MOST_DEVICE_MEMORY / 1024);
	FILL(pd, most.max_pd - 2);
	FILL(cq, most.max_cq - 4);
	FILL(srq, most.max_srq);
	FILL(qp, most.max_qp - 2);
	FILL(ah, most.max_ah);
}

static int in_group(int (*change)(struct ibv_qp *, const union ibv_gid *, uint16_t), int number)
{
	const union ibv_gid group = { .raw = { 0xff, 0x0e, [14] = number >> 8, number & 0xff } };

	return change(a.qp, &group, 0xc000);
}

static void the_count_of_groups_is_reached_and_not_passed(void **state)
{
	const int most = limits().max_mcast_grp;

	assert_int_equal(most, 8192);
	end_close(&a);
	end_open(&a, a.context, IBV_QPT_UD, a.size);
	for (int i = 0; i < most; i++)
		assert_int_equal(in_group(ibv_attach_mcast, i), 0);
	assert_int_equal(in_group(ibv_attach_mcast, most), ENOMEM);
	assert_int_equal(in_group(ibv_detach_mcast, 0), 0);
	assert_int_equal(in_group(ibv_attach_mcast, most), 0);
	for (int i = 1; i <= most; i++)
		assert_int_equal(in_group(ibv_detach_mcast, i), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		unjoined_test(the_device_advertises_the_documented_limits),
		unjoined_test(sizes_beyond_the_limits_are_refused),
		unjoined_test(too_many_reads_at_once_are_refused),
		unjoined_test(each_count_is_reached_and_not_passed),
		unjoined_test(the_count_of_groups_is_reached_and_not_passed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
