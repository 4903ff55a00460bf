#include "native/support/peer.h"

#include <arpa/inet.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

bool peer_on_iwarp(void)
{
	const char *config = getenv("CONFIG");

	return config && !strcmp(config, "iwarp");
}

struct sockaddr_in peer_address(const char *host, uint16_t port)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };

	assert_int_equal(inet_pton(AF_INET, host, &address.sin_addr), 1);
	return address;
}

struct verbatim_info peer_info(struct verbatim_endpoint *endpoint)
{
	struct verbatim_info info;

	verbatim_query(endpoint, &info);
	return info;
}

void peer_create(struct peers *peers, struct peer *peer, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr init = {
		.qp_type = type,
		.cap = { PEER_RECEIVES, PEER_RECEIVES, 1, 1, sizeof(peer->buffer) },
		.sq_sig_all = 1,
	};
	struct ibv_sge sge = { (uintptr_t)peer->buffer, sizeof(peer->buffer) };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	peer->cq = ibv_create_cq(peers->context, 2 * PEER_RECEIVES, NULL, NULL, 0);
	peer->mr = ibv_reg_mr(peers->pd, peer->buffer, sizeof(peer->buffer),
			      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
				      IBV_ACCESS_REMOTE_WRITE);
	init.send_cq = init.recv_cq = peer->cq;
	peer->qp = ibv_create_qp(peers->pd, &init);
	assert_non_null(peer->mr);
	assert_non_null(peer->qp);
	peer->params = verbatim_params_for(peer->qp);
	assert_ok(verbatim_endpoint_create(peers->context, type, &peer->endpoint));
	assert_ok(verbatim_prepare_qp(peer->endpoint, peer->qp->qp_num));
	sge.lkey = peer->mr->lkey;
	for (int i = 0; i < PEER_RECEIVES; i++)
		assert_int_equal(ibv_post_recv(peer->qp, &wr, &bad), 0);
}

void peer_destroy(struct peer *peer)
{
	verbatim_endpoint_destroy(peer->endpoint);
	if (peer->qp)
		assert_int_equal(ibv_destroy_qp(peer->qp), 0);
	if (peer->mr)
		assert_int_equal(ibv_dereg_mr(peer->mr), 0);
	if (peer->cq)
		assert_int_equal(ibv_destroy_cq(peer->cq), 0);
	memset(peer, 0, sizeof(*peer));
}

static void close_all(struct peers *peers)
{
	peer_destroy(&peers->client);
	peer_destroy(&peers->server);
	verbatim_endpoint_destroy(peers->listener);
}

void peers_renew(struct peers *peers, enum ibv_qp_type type)
{
	struct verbatim_info info;

	close_all(peers);
	peers->address = peer_address("127.0.0.1", 0);
	assert_ok(verbatim_endpoint_create(peers->context, type, &peers->listener));
	assert_ok(verbatim_bind(peers->listener, (struct sockaddr *)&peers->address));
	assert_ok(verbatim_listen(peers->listener, 0));
	verbatim_query(peers->listener, &info);
	memcpy(&peers->address, &info.local, sizeof(peers->address));
	peer_create(peers, &peers->client, type);
	peer_create(peers, &peers->server, type);
}

void peers_request(struct peers *peers)
{
	struct peer *client = &peers->client, *server = &peers->server;

	assert_ok(verbatim_connect(client->endpoint, (struct sockaddr *)&peers->address,
				   &client->params, &client->request));
	assert_ok(verbatim_get_request(peers->listener, server->endpoint, &server->request));
	assert_finishes(&server->request, VERBATIM_OK);
}

void peers_connect(struct peers *peers)
{
	peers_request(peers);
	assert_ok(verbatim_accept(peers->server.endpoint, &peers->server.params, NULL));
	assert_finishes(&peers->client.request, VERBATIM_OK);
}

int peers_setup_listening(void **state)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct peers *peers;

	if (!devices || !devices[0])
		return 1;
	*state = peers = calloc(1, sizeof(*peers));
	peers->context = ibv_open_device(devices[0]);
	ibv_free_device_list(devices);
	peers->pd = ibv_alloc_pd(peers->context);
	peers_renew(peers, IBV_QPT_RC);
	return 0;
}

int peers_setup_connected(void **state)
{
	if (peers_setup_listening(state))
		return 1;
	peers_connect(*state);
	return 0;
}

int peers_teardown(void **state)
{
	struct peers *peers = *state;

	close_all(peers);
	assert_int_equal(ibv_dealloc_pd(peers->pd), 0);
	assert_int_equal(ibv_close_device(peers->context), 0);
	free(peers);
	return 0;
}

struct ibv_qp_attr peer_qp_attr(struct peer *peer)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_int_equal(ibv_query_qp(peer->qp, &attr, IBV_QP_STATE, &init), 0);
	return attr;
}

struct ibv_wc peer_completion(struct peer *peer)
{
	time_t deadline = time(NULL) + PEER_PATIENCE_MS / 1000;
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(peer->cq, 1, &wc)) && time(NULL) < deadline)
		sched_yield();
	assert_int_equal(count, 1);
	return wc;
}

void peer_exchange(struct peer *from, struct peer *to, const char *text)
{
	struct ibv_sge sge = { (uintptr_t)text, strlen(text) + 1 };
	struct ibv_send_wr wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE
	};
	struct ibv_send_wr *bad;

	assert_int_equal(ibv_post_send(from->qp, &wr, &bad), 0);
	assert_int_equal(peer_completion(to).status, IBV_WC_SUCCESS);
	assert_string_equal(to->buffer, text);
	assert_int_equal(peer_completion(from).status, IBV_WC_SUCCESS);
}

void peer_assert_flushed(struct peer *peer, int receives)
{
	struct ibv_wc wc[PEER_RECEIVES + 1];

	assert_int_equal(ibv_poll_cq(peer->cq, PEER_RECEIVES + 1, wc), receives);
	while (receives--)
		assert_int_equal(wc[receives].status, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(peer_qp_attr(peer).qp_state, IBV_QPS_ERR);
}
