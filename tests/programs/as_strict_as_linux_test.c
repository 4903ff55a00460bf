/* What an adapter or Linux refuses, and would be easy to let pass. */
/* devices: iwarp roce wire ib */
#include <arpa/inet.h>
#include <errno.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "programs/support/cm.h"
#include "programs/support/joined.h"

static bool is_roce(void)
{
	return !is_iwarp(&a) && end_address_of(&a).is_global;
}

static void only_a_read_or_an_atomic_has_a_length(void **state)
{
	join_ends(&a, &b);
	end_post(&a, end_request(&a, &b, IBV_WR_RDMA_WRITE, 0, 16));
	assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).byte_len, 0);
	end_post(&a, end_request(&a, &b, IBV_WR_RDMA_READ, 0, 16));
	assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).byte_len, 16);
	end_post(&a, end_request(&a, &b, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 16));
	end_sent(&a, IBV_WC_LOC_LEN_ERR);
}

static void all_of_a_receive_must_be_registered(void **state)
{
	join_ends(&a, &b);
	/* The first ones teach the short way. */
	for (int i = 0; i < 4; i++) {
		end_post_recv(&b, b.size - 16, i < 3 ? 16 : 17);
		end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, 8));
		end_received(&b, i < 3 ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR);
	}
}

static void a_bad_remote_key_shows_before_a_bad_local_one(void **state)
{
	struct end_request request = end_request(&a, &b, IBV_WR_RDMA_READ, 0, 8);

	join_ends(&a, &b);
	request.sge.lkey = request.wr.wr.rdma.rkey = 0x1234;
	end_post(&a, request);
	end_sent(&a, IBV_WC_REM_ACCESS_ERR);
}

static void on_iwarp_a_read_lands_as_a_write(void **state)
{
	struct ibv_mr *sink = ibv_reg_mr(a.pd, a.memory, 8, IBV_ACCESS_LOCAL_WRITE);
	struct end_request request = end_request(&a, &b, IBV_WR_RDMA_READ, 0, 8);

	join_ends(&a, &b);
	request.sge.lkey = sink->lkey;
	end_post(&a, request);
	end_sent(&a, is_iwarp(&a) ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS);
	assert_int_equal(ibv_dereg_mr(sink), 0);
}

static int post_shared(struct ibv_srq *srq)
{
	struct ibv_sge sge = { (uintptr_t)b.memory, 8, b.mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	return ibv_post_srq_recv(srq, &wr, &bad);
}

static void a_shared_slot_is_free_once_its_completion_is_gone(void **state)
{
	struct ibv_srq *srq = ibv_create_srq(b.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } });

	replace_qp(&b, (struct ibv_qp_init_attr_ex){ .srq = srq, .cap = { 1, 1, 1, 1 } });
	join_ends(&a, &b);
	for (int i = 0; i < 4; i++) {
		assert_int_equal(post_shared(srq), 0);
		end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, 8));
		end_post(&a, end_request(&a, &b, IBV_WR_RDMA_READ, 8, 8));
		end_sent(&a, IBV_WC_SUCCESS);
		end_sent(&a, IBV_WC_SUCCESS);
		assert_int_equal(post_shared(srq), ENOMEM);
		if (i < 3)
			end_received(&b, IBV_WC_SUCCESS);
	}
	replace_qp(&b, (struct ibv_qp_init_attr_ex){ .cap = { 1, 1, 1, 1 } });
	assert_int_equal(post_shared(srq), 0);
	assert_int_equal(ibv_destroy_srq(srq), 0);
}

static void what_was_not_asked_for_at_creation_is_not_there(void **state)
{
	struct ibv_cq_ex *cq =
		ibv_create_cq_ex(a.context, &(struct ibv_cq_init_attr_ex){ .cqe = 1 });

	replace_qp(&a, (struct ibv_qp_init_attr_ex){ .send_cq = ibv_cq_ex_to_cq(cq),
						     .cap = { 1, 1, 1, 1 },
						     .comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
						     .send_ops_flags = IBV_QP_EX_WITH_RDMA_READ });
	join_ends(&a, &b);

	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);

	for (int reads = 0; reads < 2; reads++) {
		ibv_wr_start(qp);
		qp->wr_flags = IBV_SEND_SIGNALED;
		(reads ? ibv_wr_rdma_read : ibv_wr_rdma_write)(qp, b.mr->rkey, (uintptr_t)b.memory);
		ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.memory, 8);
		assert_int_equal(ibv_wr_complete(qp), reads ? 0 : EOPNOTSUPP);
	}
	while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }))
		continue;
	assert_int_equal(ibv_wc_read_opcode(cq), IBV_WC_RDMA_READ);
	assert_int_not_equal(ibv_wc_read_byte_len(cq), 8);
	ibv_end_poll(cq);
	replace_qp(&a, (struct ibv_qp_init_attr_ex){ .cap = { 1, 1, 1, 1 } });
	assert_int_equal(ibv_destroy_cq(ibv_cq_ex_to_cq(cq)), 0);
}

static void reset_does_not_lead_to_error(void **state)
{
	end_move(&a, IBV_QPS_RESET);
	assert_int_equal(
		ibv_modify_qp(a.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE),
		is_iwarp(&a) ? 0 : EINVAL);
}

static void two_path_mtus_carry_only_what_fits_both(void **state)
{
	if (is_iwarp(&a))
		return;
	a.attr.path_mtu = IBV_MTU_512;
	join_ends(&a, &b);
	for (int i = 0; i < 4; i++) {
		end_post(&a, end_request(&a, &b, IBV_WR_RDMA_WRITE, 0, i < 3 ? 512 : 513));
		end_sent(&a, i < 3 ? IBV_WC_SUCCESS : IBV_WC_REM_INV_REQ_ERR);
	}
}

static void a_roce_peer_must_be_found(void **state)
{
	struct ibv_qp_attr attr = a.attr;

	if (!is_roce() || !getenv("HOST_ADDR"))
		return;
	attr.qp_state = IBV_QPS_RTR;
	attr.ah_attr = end_address_of(&b);
	for (int is_ipv4 = 0; is_ipv4 < 2; is_ipv4++) {
		int error = is_ipv4 ? ETIMEDOUT : EINVAL;

		inet_pton(AF_INET6, is_ipv4 ? "::ffff:203.0.113.9" : "::1", &attr.ah_attr.grh.dgid);
		assert_not_created(ibv_create_ah(a.pd, &attr.ah_attr), error);
		assert_int_equal(ibv_modify_qp(a.qp, &attr,
					       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
						       IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
						       IBV_QP_MAX_DEST_RD_ATOMIC |
						       IBV_QP_MIN_RNR_TIMER),
				 error);
	}
}

static void a_uc_send_may_invalidate(void **state)
{
	struct ibv_mr *mr = ibv_reg_mr(b.pd, b.memory, 8, END_ALL_ACCESS | IBV_ACCESS_MW_BIND);
	struct ibv_mw *window = ibv_alloc_mw(b.pd, IBV_MW_TYPE_2);
	struct end_request bind = end_request(&b, &a, IBV_WR_BIND_MW, 0, 0);
	struct end_request send = end_request(&a, &b, IBV_WR_SEND_WITH_INV, 0, 8);

	if (!is_iwarp(&a)) {
		replace_qp(&a, (struct ibv_qp_init_attr_ex){ .cap = { 1, 1, 1, 1 },
							     .qp_type = IBV_QPT_UC });
		replace_qp(&b, (struct ibv_qp_init_attr_ex){ .cap = { 1, 1, 1, 1 },
							     .qp_type = IBV_QPT_UC });
	}
	join_ends(&a, &b);
	bind.wr.bind_mw.mw = window;
	bind.wr.bind_mw.rkey = send.wr.invalidate_rkey = ibv_inc_rkey(window->rkey);
	bind.wr.bind_mw.bind_info =
		(struct ibv_mw_bind_info){ mr, (uintptr_t)b.memory, 8, IBV_ACCESS_REMOTE_WRITE };
	end_post(&b, bind);
	end_sent(&b, IBV_WC_SUCCESS);
	end_post_recv(&b, 0, 8);
	end_post(&a, send);
	assert_int_equal(end_received(&b, IBV_WC_SUCCESS).invalidated_rkey,
			 send.wr.invalidate_rkey);
	assert_int_equal(ibv_dealloc_mw(window) || ibv_dereg_mr(mr), 0);
}

static void expect_bind_error(struct cm_side *side, const char *host, uint16_t port, int error)
{
	struct sockaddr_storage address = cm_address(host, port);

	assert_refused(rdma_bind_addr(side->id, (struct sockaddr *)&address), error);
}

static void binding_and_resolving_fail_as_on_linux(void **state)
{
	struct sockaddr_storage nowhere = cm_address("fd01::1", 7000);
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct cm_pair *pair = *state;

	cm_listen(&pair->listener, RDMA_PS_TCP, "0.0.0.0", 0);
	cm_open(&pair->client, RDMA_PS_TCP);
	expect_bind_error(&pair->client, "127.0.0.1", cm_port(pair->listener.id), EADDRNOTAVAIL);
	assert_done(syscall(SYS_capset, &header, (struct __user_cap_data_struct[2]){ 0 }));
	expect_bind_error(&pair->client, "127.0.0.1", IPPORT_RESERVED - 1, EACCES);
	if (!getenv("HOST_ADDR")) /* only the test's own network is sure to have no route there */
		skip();
	assert_refused(rdma_resolve_addr(pair->client.id, NULL, (struct sockaddr *)&nowhere, 100),
		       ENETUNREACH);
	cm_expect_silence(pair->client.channel);
}

static void the_passive_side_learns_what_was_agreed(void **state)
{
	struct sockaddr_storage address;
	struct cm_pair *pair = *state;
	struct ibv_qp_attr attr;
	uint8_t timeout = 21;

	address = cm_address("127.0.0.1", cm_port(pair->listener.id));
	cm_open(&pair->client, RDMA_PS_TCP);
	assert_done(rdma_set_option(pair->client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
				    &timeout, 1));
	assert_done(rdma_resolve_addr(pair->client.id, NULL, (struct sockaddr *)&address, 1000));
	cm_expect(pair->client.channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_done(rdma_resolve_route(pair->client.id, 1000));
	cm_expect(pair->client.channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	cm_add_qp(&pair->client);
	assert_done(
		rdma_connect(pair->client.id, &(struct rdma_conn_param){ .responder_resources = 2,
									 .initiator_depth = 3 }));
	cm_take(pair);
	cm_add_qp(&pair->server);
	assert_done(rdma_accept(pair->server.id, NULL));
	cm_expect(pair->client.channel, RDMA_CM_EVENT_ESTABLISHED);

	struct cm_event established = cm_expect(pair->listener.channel, RDMA_CM_EVENT_ESTABLISHED);

	assert_done(ibv_query_qp(pair->server.id->qp, &attr, IBV_QP_TIMEOUT,
				 &(struct ibv_qp_init_attr){ 0 }));
	assert_int_equal(established.event.param.conn.responder_resources, cm_on_iwarp() ? 3 : 0);
	assert_int_equal(established.event.param.conn.initiator_depth, cm_on_iwarp() ? 2 : 0);
	if (attr.ah_attr.is_global)
		assert_int_equal(attr.timeout, timeout);
}

#define ON_A_PAIR(test) cmocka_unit_test_setup_teardown(test, open_rc_pair, close_joined_pair)

int main(void)
{
	const struct CMUnitTest tests[] = {
		ON_A_PAIR(only_a_read_or_an_atomic_has_a_length),
		ON_A_PAIR(all_of_a_receive_must_be_registered),
		ON_A_PAIR(a_bad_remote_key_shows_before_a_bad_local_one),
		ON_A_PAIR(on_iwarp_a_read_lands_as_a_write),
		ON_A_PAIR(a_shared_slot_is_free_once_its_completion_is_gone),
		ON_A_PAIR(what_was_not_asked_for_at_creation_is_not_there),
		ON_A_PAIR(reset_does_not_lead_to_error),
		ON_A_PAIR(two_path_mtus_carry_only_what_fits_both),
		ON_A_PAIR(a_roce_peer_must_be_found),
		ON_A_PAIR(a_uc_send_may_invalidate),
		cmocka_unit_test_setup_teardown(the_passive_side_learns_what_was_agreed,
						cm_setup_listening, cm_teardown),
		cmocka_unit_test_setup_teardown(binding_and_resolving_fail_as_on_linux,
						cm_setup_empty, cm_teardown),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
