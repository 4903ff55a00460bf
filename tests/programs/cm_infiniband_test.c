/* What rdma_cm adds on RoCE and InfiniBand: datagrams, multicast, external QPs, ECE and AF_IB. */
/* devices: roce wire ib */
#include <endian.h>
#include <string.h>

#include "programs/support/cm.h"

#include <infiniband/ib.h>

#define GRH_SIZE 40
#define SIDR_UNSUPPORTED 1
#define SIDR_REJECTED 2
#define REJECT_VENDOR_OPTION 35
#define DUMMY_QPN 0xabcdef

static void send_datagram(struct cm_side *from, struct cm_side *to, struct rdma_ud_param *where)
{
	static const char text[] = "a datagram";
	struct ibv_ah *ah = ibv_create_ah(from->id->pd, &where->ah_attr);
	struct ibv_sge sge = { (uintptr_t)text, sizeof(text) };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_SEND,
					.send_flags = IBV_SEND_INLINE,
					.wr.ud = { ah, where->qp_num, where->qkey } };

	assert_non_null(ah);
	assert_int_equal(ibv_post_send(from->id->qp, &wr, &bad), 0);
	assert_int_equal(cm_completion(from).status, IBV_WC_SUCCESS);
	assert_int_equal(cm_completion(to).status, IBV_WC_SUCCESS);
	assert_string_equal(to->buffer + GRH_SIZE, text);
	assert_int_equal(ibv_destroy_ah(ah), 0);
}

static void look_up(struct cm_pair *pair, uint16_t port)
{
	cm_close(&pair->client);
	cm_route(&pair->client, RDMA_PS_UDP, "127.0.0.1", port);
	cm_add_qp(&pair->client);
	assert_done(rdma_connect(pair->client.id, &(struct rdma_conn_param){ "where", 6 }));
}

static void datagram_services_are_looked_up(void **state)
{
	struct cm_pair *pair = *state;
	struct cm_event seen;
	uint16_t port;

	cm_listen(&pair->listener, RDMA_PS_UDP, "127.0.0.1", 0);
	port = cm_port(pair->listener.id);
	look_up(pair, port);
	seen = cm_take(pair);
	assert_string_equal(seen.data, "where");
	assert_int_equal(seen.event.param.ud.private_data_len, 180);
	cm_add_qp(&pair->server);
	assert_done(rdma_accept(pair->server.id, &(struct rdma_conn_param){ "here", 5 }));
	seen = cm_expect(pair->client.channel, RDMA_CM_EVENT_ESTABLISHED);
	assert_string_equal(seen.data, "here");
	assert_int_equal(seen.event.param.ud.qkey, RDMA_UDP_QKEY);
	send_datagram(&pair->client, &pair->server, &seen.event.param.ud);
	cm_expect_silence(pair->listener.channel);
	cm_close(&pair->server);

	look_up(pair, port);
	cm_take(pair);
	assert_done(rdma_reject(pair->server.id, "away", 5));
	seen = cm_expect(pair->client.channel, RDMA_CM_EVENT_UNREACHABLE);
	assert_int_equal(seen.event.status, SIDR_REJECTED);
	assert_string_equal(seen.data, "away");

	look_up(pair, port + 1);
	assert_int_equal(cm_expect(pair->client.channel, RDMA_CM_EVENT_UNREACHABLE).event.status,
			 SIDR_UNSUPPORTED);
}

static void open_datagram_side(struct cm_side *side)
{
	struct sockaddr_storage local = cm_address("127.0.0.1", 0);

	cm_open(side, RDMA_PS_UDP);
	assert_done(rdma_bind_addr(side->id, (struct sockaddr *)&local));
	cm_add_qp(side);
}

static void multicast_reaches_full_members_only(void **state)
{
	struct sockaddr_storage address = cm_address("239.4.5.6", 0);
	struct sockaddr *group = (struct sockaddr *)&address;
	struct rdma_cm_join_mc_attr_ex send_only = { RDMA_CM_JOIN_MC_ATTR_ADDRESS |
							     RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
						     RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, group };
	struct cm_pair *pair = *state;
	struct cm_event joined;
	struct ibv_wc wc;

	assert_refused(rdma_join_multicast(pair->listener.id, group, NULL), EINVAL);
	open_datagram_side(&pair->server);
	open_datagram_side(&pair->client);
	assert_done(rdma_join_multicast(pair->server.id, group, pair));
	joined = cm_expect(pair->server.channel, RDMA_CM_EVENT_MULTICAST_JOIN);
	assert_ptr_equal(joined.event.param.ud.private_data, pair);
	assert_done(rdma_join_multicast_ex(pair->client.id, &send_only, NULL));
	joined = cm_expect(pair->client.channel, RDMA_CM_EVENT_MULTICAST_JOIN);
	assert_int_equal(joined.event.param.ud.qp_num, 0xffffff);
	send_datagram(&pair->client, &pair->server, &joined.event.param.ud);
	assert_int_equal(ibv_poll_cq(pair->client.cq, 1, &wc), 0);
	assert_done(rdma_leave_multicast(pair->server.id, group));
	assert_done(rdma_leave_multicast(pair->client.id, group));

	/* Leaving withdraws a join event that was not fetched. */
	assert_done(rdma_join_multicast(pair->server.id, group, NULL));
	assert_true(cm_readable(pair->server.channel, CM_PATIENCE_MS));
	assert_done(rdma_leave_multicast(pair->server.id, group));
	assert_false(cm_readable(pair->server.channel, 0));
}

/* With no QP behind its number, as UCX connects. */
static void reach_the_response(struct cm_pair *pair)
{
	struct rdma_conn_param param = { .qp_num = DUMMY_QPN };
	struct ibv_ece ece = { .vendor_id = 0x123456, .options = 0x89abcdef }, seen;
	static uint32_t fresh;

	param.qp_num += 2 * fresh++;
	cm_route(&pair->client, RDMA_PS_TCP, "127.0.0.1", cm_port(pair->listener.id));
	assert_done(rdma_set_local_ece(pair->client.id, &ece));
	assert_done(rdma_connect(pair->client.id, &param));
	assert_int_equal(cm_take(pair).event.param.conn.qp_num, param.qp_num);
	assert_done(rdma_get_remote_ece(pair->server.id, &seen));
	assert_int_equal(seen.vendor_id, ece.vendor_id);
	assert_int_equal(seen.options, ece.options);

	param.qp_num++;
	ece.options = 0x42;
	assert_done(rdma_set_local_ece(pair->server.id, &ece));
	assert_done(rdma_accept(pair->server.id, &param));
	assert_int_equal(cm_expect(pair->client.channel, RDMA_CM_EVENT_CONNECT_RESPONSE)
				 .event.param.conn.qp_num,
			 param.qp_num);
	assert_done(rdma_get_remote_ece(pair->client.id, &seen));
	assert_int_equal(seen.options, 0x42);
	cm_expect_silence(pair->listener.channel);
}

static void external_qps_establish_by_hand(void **state)
{
	struct cm_pair *pair = *state;

	reach_the_response(pair);
	assert_done(rdma_establish(pair->client.id));
	cm_expect(pair->listener.channel, RDMA_CM_EVENT_ESTABLISHED);
	assert_refused(rdma_notify(pair->server.id, IBV_EVENT_COMM_EST), EISCONN);
	assert_done(rdma_disconnect(pair->client.id));
	cm_expect(pair->listener.channel, RDMA_CM_EVENT_DISCONNECTED);
}

static void notify_stands_in_for_the_rtu(void **state)
{
	struct cm_pair *pair = *state;

	reach_the_response(pair);
	assert_refused(rdma_notify(pair->server.id, IBV_EVENT_SQ_DRAINED), EINVAL);
	assert_done(rdma_notify(pair->server.id, IBV_EVENT_COMM_EST));
	cm_expect(pair->listener.channel, RDMA_CM_EVENT_ESTABLISHED);
	assert_done(rdma_establish(pair->client.id));
	cm_expect_silence(pair->listener.channel);
}

static void a_response_can_be_rejected(void **state)
{
	struct cm_pair *pair = *state;
	struct cm_event seen;

	reach_the_response(pair);
	assert_done(rdma_reject_ece(pair->client.id, NULL, 0));
	seen = cm_expect(pair->listener.channel, RDMA_CM_EVENT_REJECTED);
	assert_ptr_equal(seen.event.id, pair->server.id);
	assert_int_equal(seen.event.status, REJECT_VENDOR_OPTION);
}

static void a_rejection_may_follow_established(void **state)
{
	struct cm_pair *pair = *state;

	reach_the_response(pair);
	assert_done(rdma_reject(pair->server.id, "no", 2));
	if (rdma_establish(pair->client.id)) /* the rejection has come already */
		assert_int_equal(errno, EINVAL);

	struct cm_event seen = cm_expect(pair->client.channel, RDMA_CM_EVENT_REJECTED);

	assert_int_equal(seen.event.status, CM_REJECT_CONSUMER);
	assert_int_equal(seen.event.param.conn.private_data_len, 148);
}

static void options_reach_the_qp(void **state)
{
	struct cm_pair *pair = *state;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	uint8_t timeout = 11;

	cm_route(&pair->client, RDMA_PS_TCP, "127.0.0.1", cm_port(pair->listener.id));
	assert_int_equal(pair->client.id->route.num_paths, 1);
	assert_done(rdma_set_option(pair->client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
				    &timeout, 1));
	cm_add_qp(&pair->client);
	assert_done(rdma_connect(pair->client.id, NULL));
	cm_take(pair);
	cm_establish(pair);
	assert_int_equal(ibv_query_qp(pair->client.id->qp, &attr, IBV_QP_TIMEOUT, &init), 0);
	assert_int_equal(attr.timeout, timeout);
	assert_int_equal(attr.path_mtu, pair->client.id->route.path_rec->mtu);
}

static void a_program_may_supply_the_path(void **state)
{
	struct cm_pair *pair = *state;
	struct sockaddr_storage address = cm_address("127.0.0.1", cm_port(pair->listener.id));
	struct ibv_path_data data = { IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY |
				      IBV_PATH_FLAG_BIDIRECTIONAL };
	struct ibv_sa_path_rec found;

	cm_route(&pair->client, RDMA_PS_TCP, "127.0.0.1", cm_port(pair->listener.id));
	found = *pair->client.id->route.path_rec;
	cm_close(&pair->client);
	data.path = (struct ibv_path_record){ .dgid = found.dgid,
					      .sgid = found.sgid,
					      .dlid = found.dlid,
					      .slid = found.slid,
					      .pkey = found.pkey,
					      .flowlabel_hoplimit = htobe32(found.hop_limit),
					      .mtu = IBV_MTU_512,
					      .rate = found.rate,
					      .packetlifetime = found.packet_life_time };

	cm_open(&pair->client, RDMA_PS_TCP);
	assert_done(rdma_resolve_addr(pair->client.id, NULL, (struct sockaddr *)&address, 1000));
	cm_expect(pair->client.channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_done(rdma_set_option(pair->client.id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data,
				    sizeof(data)));
	cm_expect(pair->client.channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	cm_add_qp(&pair->client);
	assert_done(rdma_connect(pair->client.id, NULL));
	cm_take(pair);
	assert_int_equal(pair->server.id->route.path_rec->mtu, IBV_MTU_512);
	cm_establish(pair);
	cm_exchange(&pair->client, &pair->server, "on my own path");
}

static void native_addresses_connect(void **state)
{
	struct cm_pair *pair = *state;
	struct sockaddr_ib address = { .sib_family = AF_IB,
				       .sib_pkey = 0xffff,
				       .sib_sid = htobe64(RDMA_IB_PS_IB | 4242),
				       .sib_sid_mask = UINT64_MAX };
	union ibv_gid gid;

	assert_int_equal(ibv_query_gid(pair->listener.id->verbs, 1, 0, &gid), 0);
	memcpy(&address.sib_addr, &gid, sizeof(gid));
	cm_close(&pair->listener);
	cm_open(&pair->listener, RDMA_PS_IB);
	assert_done(rdma_bind_addr(pair->listener.id, (struct sockaddr *)&address));
	assert_non_null(pair->listener.id->verbs);
	assert_done(rdma_listen(pair->listener.id, 0));

	cm_open(&pair->client, RDMA_PS_IB);
	address.sib_pkey = htobe16(0x8123);
	assert_refused(rdma_resolve_addr(pair->client.id, NULL, (struct sockaddr *)&address, 1000),
		       ENODEV);
	address.sib_pkey = 0xffff;
	assert_done(rdma_resolve_addr(pair->client.id, NULL, (struct sockaddr *)&address, 1000));
	cm_expect(pair->client.channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_done(rdma_resolve_route(pair->client.id, CM_PATIENCE_MS));
	cm_expect(pair->client.channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	cm_add_qp(&pair->client);
	assert_done(rdma_connect(pair->client.id, NULL));
	assert_int_equal(cm_take(pair).event.param.conn.private_data_len, 92);
	assert_int_equal(rdma_get_local_addr(pair->server.id)->sa_family, AF_IB);
	assert_int_equal(cm_port(pair->server.id), 4242);
	cm_establish(pair);
	cm_exchange(&pair->client, &pair->server, "by GID");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		EMPTY(datagram_services_are_looked_up),
		LISTENING(multicast_reaches_full_members_only),
		LISTENING(external_qps_establish_by_hand),
		LISTENING(notify_stands_in_for_the_rtu),
		LISTENING(a_response_can_be_rejected),
		LISTENING(a_rejection_may_follow_established),
		LISTENING(options_reach_the_qp),
		LISTENING(a_program_may_supply_the_path),
		LISTENING(native_addresses_connect),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
