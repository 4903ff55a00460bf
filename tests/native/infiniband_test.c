/* What native endpoints add on RoCE and InfiniBand: service IDs, UC, datagrams and multicast. */
/* devices: roce wire ib */
#include <string.h>

#include "native/support/peer.h"

#define SERVICE_ID 0x1000123456789abcULL
#define GRH_SIZE 40

static void connects_by_gid_and_service_id(void **state)
{
	struct peers *peers = *state;
	struct peer *client = &peers->client, *server = &peers->server;
	char all_of_a_request[92] = "no room goes to an IP header";
	struct verbatim_info info;
	union ibv_gid gid;

	all_of_a_request[91] = '!';
	client->params.private_data = all_of_a_request;
	client->params.private_data_len = sizeof(all_of_a_request);
	assert_int_equal(ibv_query_gid(peers->context, 1, 0, &gid), 0);
	verbatim_endpoint_reset(peers->listener);
	assert_ok(verbatim_bind_service(peers->listener, SERVICE_ID));
	assert_ok(verbatim_listen(peers->listener, 0));
	assert_ok(verbatim_bind_service(server->endpoint, SERVICE_ID));
	assert_status(verbatim_listen(server->endpoint, 0), -EADDRINUSE);
	verbatim_endpoint_reset(server->endpoint);

	assert_ok(verbatim_connect_service(client->endpoint, &gid, SERVICE_ID, &client->params,
					   &client->request));
	assert_ok(verbatim_get_request(peers->listener, server->endpoint, NULL));
	info = peer_info(server->endpoint);
	assert_int_equal(info.service_id, SERVICE_ID);
	assert_memory_equal(&info.local_gid, &gid, sizeof(gid));
	assert_memory_equal(info.private_data.bytes, all_of_a_request, sizeof(all_of_a_request));
	assert_ok(verbatim_accept(server->endpoint, &server->params, NULL));
	assert_finishes(&client->request, VERBATIM_OK);
	peer_exchange(client, server, "by service ID");

	peer_destroy(client);
	peer_create(peers, client, IBV_QPT_RC);
	assert_status(verbatim_connect_service(client->endpoint, &gid, SERVICE_ID + 1,
					       &client->params, NULL),
		      VERBATIM_NO_SERVICE);
}

static void unreliable_connections_work(void **state)
{
	struct peers *peers = *state;

	peers_renew(peers, IBV_QPT_UC);
	peers_connect(peers);
	peer_exchange(&peers->client, &peers->server, "unreliable");
	peer_exchange(&peers->server, &peers->client, "and back");
}

static void a_qp_that_is_connected_already_is_stale(void **state)
{
	struct peers *peers = *state;
	struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };
	struct verbatim_endpoint *second;

	assert_int_equal(ibv_modify_qp(peers->client.qp, &reset, IBV_QP_STATE), 0);
	assert_ok(verbatim_endpoint_create(peers->context, IBV_QPT_RC, &second));
	assert_status(verbatim_connect(second, (struct sockaddr *)&peers->address,
				       &peers->client.params, NULL),
		      VERBATIM_STALE);
	verbatim_endpoint_destroy(second);
}

static void send_datagram(struct peers *peers, struct verbatim_destination *to, const char *text)
{
	struct ibv_ah *ah = ibv_create_ah(peers->pd, &to->address);
	struct ibv_sge sge = { (uintptr_t)text, strlen(text) + 1 };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_SEND,
					.send_flags = IBV_SEND_INLINE,
					.wr.ud = { ah, to->qp_num, to->qkey } };

	assert_non_null(ah);
	assert_int_equal(ibv_post_send(peers->client.qp, &wr, &bad), 0);
	assert_int_equal(peer_completion(&peers->client).status, IBV_WC_SUCCESS);
	assert_int_equal(peer_completion(&peers->server).status, IBV_WC_SUCCESS);
	assert_string_equal(peers->server.buffer + GRH_SIZE, text);
	assert_int_equal(ibv_destroy_ah(ah), 0);
}

static void a_datagram_endpoint_learns_where_to_send(void **state)
{
	struct peers *peers = *state;
	struct verbatim_info info;

	peers_renew(peers, IBV_QPT_UD);
	peers_connect(peers);
	info = peer_info(peers->client.endpoint);
	assert_int_equal(info.peer.qp_num, peers->server.qp->qp_num);
	send_datagram(peers, &info.peer, "found you");
	assert_status(verbatim_disconnect(peers->client.endpoint, VERBATIM_NO_QP, NULL),
		      VERBATIM_WRONG_STATE);

	peers_renew(peers, IBV_QPT_UD);
	peers_request(peers);
	assert_ok(verbatim_reject(peers->server.endpoint, "full", 5));
	assert_finishes(&peers->client.request, VERBATIM_REJECTED);
	assert_string_equal(peer_info(peers->client.endpoint).reject_data.bytes, "full");
}

static void multicast_reaches_a_member(void **state)
{
	struct sockaddr_in local = peer_address("127.0.0.1", 0),
			   address = peer_address("239.1.2.3", 0);
	const struct sockaddr *group = (struct sockaddr *)&address;
	struct peers *peers = *state;
	struct peer *client = &peers->client, *server = &peers->server;
	struct verbatim_destination destination;

	peers_renew(peers, IBV_QPT_UD);
	assert_status(verbatim_join(client->endpoint, group, VERBATIM_NO_QP, NULL, NULL),
		      VERBATIM_WRONG_STATE);
	assert_ok(verbatim_bind(client->endpoint, (struct sockaddr *)&local));
	assert_ok(verbatim_bind(server->endpoint, (struct sockaddr *)&local));
	assert_ok(verbatim_join(server->endpoint, group, server->qp->qp_num, NULL, NULL));
	assert_status(verbatim_join(server->endpoint, group, server->qp->qp_num, NULL, NULL),
		      -EADDRINUSE);
	assert_ok(verbatim_join(client->endpoint, group, VERBATIM_NO_QP, &destination, NULL));
	send_datagram(peers, &destination, "to all");

	assert_int_equal(ibv_destroy_qp(server->qp), EBUSY);
	assert_ok(verbatim_leave(server->endpoint, group));
	assert_status(verbatim_leave(server->endpoint, group), -EADDRNOTAVAIL);

	/* Whether or not the join has finished, the endpoint's end detaches the QP. */
	assert_ok(
		verbatim_join(server->endpoint, group, server->qp->qp_num, NULL, &server->request));
	verbatim_endpoint_reset(server->endpoint);
	assert_int_not_equal(verbatim_request_test(&server->request), VERBATIM_PENDING);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		LISTENING(connects_by_gid_and_service_id),
		LISTENING(unreliable_connections_work),
		CONNECTED(a_qp_that_is_connected_already_is_stale),
		LISTENING(a_datagram_endpoint_learns_where_to_send),
		LISTENING(multicast_reaches_a_member),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
