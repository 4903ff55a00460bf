/* devices: iwarp roce wire ib */
/* Creating, querying and destroying objects, and each call's way of saying no. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "programs/support/joined.h"
#include "support/folder.h"

static void there_is_one_device_with_one_active_port(void **state)
{
	struct ibv_device_attr_ex extended;
	struct ibv_port_attr port;
	int count;
	struct ibv_device **list = ibv_get_device_list(&count);

	assert_int_equal(count, 1);
	assert_null(list[1]);
	assert_string_equal(ibv_get_device_name(list[0]), getenv("DEVICE"));
	assert_int_equal(ibv_query_device_ex(a.context, NULL, &extended), 0);
	assert_int_not_equal(ibv_get_device_guid(list[0]), 0);
	assert_int_equal(extended.orig_attr.node_guid, ibv_get_device_guid(list[0]));
	assert_int_equal(extended.orig_attr.phys_port_cnt, 1);
	assert_int_equal(ibv_query_port(a.context, 1, &port), 0);
	assert_int_equal(port.state, IBV_PORT_ACTIVE);
	assert_int_equal(ibv_query_port(a.context, 0, &port), EINVAL);
	assert_int_equal(ibv_query_port(a.context, 2, &port), EINVAL);
	ibv_free_device_list(list);
}

static void the_gid_and_pkey_tables_have_edges(void **state)
{
	struct ibv_gid_entry entry, table[64];
	struct ibv_port_attr port;
	union ibv_gid gid;
	__be16 pkey;

	assert_int_equal(ibv_query_port(a.context, 1, &port), 0);
	assert_int_equal(ibv_query_gid(a.context, 1, 0, &gid), 0);
	assert_int_equal(ibv_query_gid_ex(a.context, 1, 0, &entry, 0), 0);
	assert_memory_equal(&entry.gid, &gid, sizeof(gid));
	assert_true(ibv_query_gid_table(a.context, table, 64, 0) >= 1);
	assert_memory_equal(&table[0], &entry, sizeof(entry));
	assert_int_equal(ibv_query_gid_table(a.context, table, 0, 0), -EINVAL);
	assert_int_equal(ibv_query_gid(a.context, 1, port.gid_tbl_len, &gid), -1);
	assert_int_equal(ibv_query_gid(a.context, 1, -1, &gid), -1);
	assert_int_equal(ibv_query_gid_ex(a.context, 1, port.gid_tbl_len, &entry, 0), EINVAL);
	assert_int_equal(ibv_query_pkey(a.context, 1, 0, &pkey), 0);
	assert_int_equal(pkey, 0xffff);
	assert_int_equal(ibv_get_pkey_index(a.context, 1, pkey), 0);
	assert_int_equal(ibv_get_pkey_index(a.context, 1, 0x1234), -1);
	assert_int_equal(ibv_query_pkey(a.context, 1, port.pkey_tbl_len, &pkey), -1);
}

static void an_object_in_use_is_busy(void **state)
{
	struct ibv_srq_init_attr srq_init = { .attr = { 4, 1 } };
	struct ibv_comp_channel *channel = ibv_create_comp_channel(a.context);
	struct ibv_cq *cq = ibv_create_cq(a.context, 4, NULL, channel, 0);
	struct ibv_pd *pd = ibv_alloc_pd(a.context);
	struct ibv_srq *srq = ibv_create_srq(pd, &srq_init);

	replace_qp(&a, (struct ibv_qp_init_attr_ex){ .recv_cq = cq, .srq = srq });
	assert_int_equal(ibv_destroy_comp_channel(channel), EBUSY);
	assert_int_equal(ibv_destroy_cq(cq), EBUSY);
	assert_int_equal(ibv_destroy_cq(a.send_cq), EBUSY);
	assert_int_equal(ibv_destroy_srq(srq), EBUSY);
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	assert_int_equal(ibv_destroy_qp(a.qp), 0);
	a.qp = NULL;
	assert_int_equal(ibv_dealloc_pd(a.pd), EBUSY); /* its region */
	assert_int_equal(ibv_destroy_srq(srq), 0);
	assert_int_equal(ibv_dealloc_pd(pd), 0);
	assert_int_equal(ibv_destroy_cq(cq), 0);
	assert_int_equal(ibv_destroy_comp_channel(channel), 0);
}

static void what_is_not_offered_says_so(void **state)
{
	struct ibv_qp_init_attr init = { NULL, a.send_cq, a.recv_cq,
					 .qp_type = IBV_QPT_RAW_PACKET };
	struct ibv_flow_attr flow = { .size = sizeof(flow) };

	assert_not_created(ibv_create_qp(a.pd, &init), EOPNOTSUPP);
	assert_not_created(ibv_create_flow(a.qp, &flow), EOPNOTSUPP);
	assert_not_created(ibv_reg_dmabuf_mr(a.pd, 0, 1, 0, -1, 0), EOPNOTSUPP);
	init.qp_type = IBV_QPT_RC;
	init.recv_cq = b.recv_cq; /* of another context */
	assert_not_created(ibv_create_qp(a.pd, &init), EINVAL);
}

static int modify(enum ibv_qp_state to, int mask)
{
	a.attr.qp_state = to;
	return ibv_modify_qp(a.qp, &a.attr, IBV_QP_STATE | mask);
}

static void illegal_transitions_change_nothing(void **state)
{
	assert_int_equal(modify(IBV_QPS_RTS, IBV_QP_SQ_PSN), EINVAL);
	assert_int_equal(modify(IBV_QPS_SQE, 0), EINVAL);
	assert_int_equal(modify(IBV_QPS_UNKNOWN, 0), EINVAL);
	a.attr.port_num = 2;
	assert_int_equal(modify(IBV_QPS_INIT, IBV_QP_PORT), EINVAL);
	assert_int_equal(end_state(&a), IBV_QPS_INIT);
	assert_int_equal(ibv_modify_qp(a.qp, &a.attr, 0), 0);
	assert_int_equal(modify(IBV_QPS_ERR, 0), 0);
	assert_int_equal(modify(IBV_QPS_RTR, 0), EINVAL);
	assert_int_equal(modify(IBV_QPS_SQD, 0), is_iwarp(&a) ? 0 : EINVAL);
	assert_int_equal(end_state(&a), IBV_QPS_ERR);
	assert_int_equal(modify(IBV_QPS_RESET, 0), 0);
	if (is_iwarp(&a))
		return;
	a.attr.port_num = 1;
	assert_int_equal(modify(IBV_QPS_INIT, IBV_QP_PORT | IBV_QP_PKEY_INDEX), EINVAL);
	assert_int_equal(modify(IBV_QPS_INIT, IBV_QP_PORT | IBV_QP_PKEY_INDEX |
						      IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY),
			 EINVAL);
}

static void reset_restores_the_attributes_of_creation(void **state)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	join_ends(&a, &b);
	end_move(&a, IBV_QPS_RESET);
	assert_int_equal(ibv_query_qp(a.qp, &attr, ~0, &init), 0);
	assert_int_equal(attr.qp_state, IBV_QPS_RESET);
	/* A new iWARP QP has every remote right. */
	assert_int_equal(attr.qp_access_flags,
			 is_iwarp(&a) ? END_ALL_ACCESS & ~IBV_ACCESS_LOCAL_WRITE : 0);
	assert_int_equal(attr.max_rd_atomic, 0);
	assert_int_equal(attr.dest_qp_num, 0);
	assert_int_equal(attr.sq_psn, 0);
	assert_int_equal(attr.cap.max_send_wr, END_DEPTH);
	assert_ptr_equal(init.send_cq, a.send_cq);
}

static int blocks_in_use;

static void *allocate(struct ibv_pd *pd, void *context, size_t size, size_t alignment,
		      uint64_t type)
{
	++*(int *)context;
	return calloc(1, size);
}

static void release(struct ibv_pd *pd, void *context, void *block, uint64_t type)
{
	--*(int *)context;
	free(block);
}

static void a_parent_domain_supplies_queues_and_shares_keys(void **state)
{
	struct ibv_td *td = ibv_alloc_td(a.context, &(struct ibv_td_init_attr){ 0 });
	struct ibv_parent_domain_init_attr init = {
		a.pd,
		td,
		IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		allocate,
		release,
		&blocks_in_use
	};
	struct ibv_pd *parent = ibv_alloc_parent_domain(a.context, &init);

	replace_qp(&a, (struct ibv_qp_init_attr_ex){ .pd = parent, .cap = { 4, 4, 1, 1 } });
	assert_int_equal(blocks_in_use, 2);
	join_ends(&a, &b);
	end_post(&a, end_request(&a, &b, IBV_WR_RDMA_READ, 0, 8));
	end_sent(&a, IBV_WC_SUCCESS);
	assert_int_equal(ibv_dealloc_td(td), EBUSY);
	assert_int_equal(ibv_destroy_qp(a.qp), 0);
	a.qp = NULL;
	assert_int_equal(blocks_in_use, 0);
	assert_int_equal(ibv_dealloc_pd(parent), 0);

	init.comp_mask = 1 << 2; /* ALLOW_CC_UNPROTECTED_ALLOC, in newer headers */
	parent = ibv_alloc_parent_domain(a.context, &init);
	assert_non_null(parent);
	assert_int_equal(ibv_dealloc_pd(parent), 0);
	init.comp_mask = 1 << 3;
	assert_null(ibv_alloc_parent_domain(a.context, &init));
	assert_int_equal(ibv_dealloc_td(td), 0);
}

static void closing_the_device_destroys_what_is_left(void **state)
{
	int before = open_descriptors();
	struct qp_end left;

	end_open(&left, ibv_open_device(a.context->device), IBV_QPT_RC, 4096);
	assert_non_null(ibv_create_comp_channel(left.context));
	assert_non_null(ibv_alloc_mw(left.pd, IBV_MW_TYPE_1));
	assert_int_equal(ibv_close_device(left.context), 0);
	assert_int_equal(open_descriptors(), before);
}

/* As a garbage collector may do it: the device first, and then parents before their children. */
static void handles_outlive_the_closing_of_their_device(void **state)
{
	struct ibv_context *context = ibv_open_device(a.context->device);
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	struct ibv_cq_ex *cq_ex =
		ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){ 4, NULL, channel });
	struct ibv_cq *cq = ibv_cq_ex_to_cq(cq_ex);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_td *td = ibv_alloc_td(context, &(struct ibv_td_init_attr){ 0 });
	struct ibv_dm *dm = ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = 64 });
	struct ibv_mr *mr = ibv_reg_mr(pd, a.memory, 64, END_ALL_ACCESS);
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } });
	struct ibv_ah_attr address = end_address_of(&a);
	struct ibv_ah *ah = ibv_create_ah(pd, &address);
	struct ibv_qp_init_attr_ex init = { NULL,
					    cq,
					    cq,
					    .cap = { 4, 4, 1, 1 },
					    .qp_type = IBV_QPT_RC,
					    .comp_mask = IBV_QP_INIT_ATTR_PD |
							 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
					    .pd = pd,
					    .send_ops_flags = IBV_QP_EX_WITH_SEND };
	struct ibv_qp *qp = ibv_create_qp_ex(context, &init);
	struct ibv_qp_ex *batch = ibv_qp_to_qp_ex(qp);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	struct ibv_recv_wr receive = { 0 }, *bad_receive;
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, *bad_send;
	struct ibv_wc wc;

	end_move(&(struct qp_end){ .qp = qp, .attr = end_usual_attr }, IBV_QPS_INIT);
	assert_int_equal(ibv_modify_qp(qp, &attr, IBV_QP_STATE), 0);
	assert_int_equal(ibv_req_notify_cq(cq, 0), 0);
	assert_int_equal(ibv_post_recv(qp, &receive, &bad_receive), 0);
	assert_int_equal(ibv_close_device(context), 0);

	assert_int_equal(ibv_poll_cq(cq, 1, &wc), -EBADF);
	assert_int_equal(ibv_start_poll(cq_ex, &(struct ibv_poll_cq_attr){ 0 }), EBADF);
	assert_int_equal(ibv_get_cq_event(channel, &cq, &(void *){ NULL }), -1);
	assert_int_equal(ibv_req_notify_cq(cq, 0), EBADF);
	assert_int_equal(ibv_resize_cq(cq, 8), EBADF);
	assert_int_equal(ibv_post_send(qp, &send, &bad_send), EBADF);
	assert_int_equal(ibv_post_recv(qp, &receive, &bad_receive), EBADF);
	assert_int_equal(ibv_post_srq_recv(srq, &receive, &bad_receive), EBADF);
	ibv_wr_start(batch);
	ibv_wr_send(batch);
	assert_int_equal(ibv_wr_complete(batch), EBADF);
	assert_int_equal(ibv_modify_qp(qp, &attr, IBV_QP_STATE), EBADF);
	assert_int_equal(ibv_query_qp(qp, &attr, ~0, &(struct ibv_qp_init_attr){ 0 }), EBADF);
	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, pd, NULL, 0, 0),
			 IBV_REREG_MR_ERR_CMD);
	assert_not_created(ibv_reg_mr(pd, a.memory, 64, 0), EBADF);
	assert_not_created(ibv_create_qp_ex(context, &init), EBADF);
	assert_not_created(ibv_create_cq(a.context, 1, NULL, channel, 0), EINVAL);
	assert_not_created(ibv_reg_dm_mr(a.pd, dm, 0, 64, IBV_ACCESS_ZERO_BASED), EINVAL);
	assert_int_equal(ibv_close_device(context), -1);

	assert_int_equal(ibv_destroy_comp_channel(channel), 0);
	assert_int_equal(ibv_dealloc_pd(pd), 0);
	assert_int_equal(ibv_destroy_cq(cq), 0);
	assert_int_equal(ibv_dealloc_td(td), 0);
	assert_int_equal(ibv_free_dm(dm), 0);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	assert_int_equal(ibv_dealloc_mw(mw), 0);
	assert_int_equal(ibv_destroy_srq(srq), 0);
	assert_int_equal(ah ? ibv_destroy_ah(ah) : 0, 0);
	assert_int_equal(ibv_destroy_qp(qp), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		/* First: it counts descriptors, and iWARP closes a connection's a moment late. */
		unjoined_test(closing_the_device_destroys_what_is_left),
		unjoined_test(there_is_one_device_with_one_active_port),
		unjoined_test(the_gid_and_pkey_tables_have_edges),
		unjoined_test(an_object_in_use_is_busy),
		unjoined_test(what_is_not_offered_says_so),
		unjoined_test(illegal_transitions_change_nothing),
		unjoined_test(reset_restores_the_attributes_of_creation),
		unjoined_test(a_parent_domain_supplies_queues_and_shares_keys),
		unjoined_test(handles_outlive_the_closing_of_their_device),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
