#include "programs/support/cm.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SILENCE_MS 30

bool cm_on_iwarp(void)
{
	const char *config = getenv("CONFIG");

	return config && !strcmp(config, "iwarp");
}

struct sockaddr_storage cm_address(const char *host, uint16_t port)
{
	struct sockaddr_in6 v6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) };
	struct sockaddr_in v4 = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct sockaddr_storage address = { 0 };

	if (inet_pton(AF_INET, host, &v4.sin_addr) == 1) {
		memcpy(&address, &v4, sizeof(v4));
	} else {
		assert_int_equal(inet_pton(AF_INET6, host, &v6.sin6_addr), 1);
		memcpy(&address, &v6, sizeof(v6));
	}
	return address;
}

uint16_t cm_port(struct rdma_cm_id *id)
{
	return ntohs(rdma_get_src_port(id));
}

void cm_open(struct cm_side *side, enum rdma_port_space space)
{
	side->channel = rdma_create_event_channel();
	assert_non_null(side->channel);
	assert_done(rdma_create_id(side->channel, &side->id, side, space));
}

void cm_add_qp(struct cm_side *side)
{
	struct ibv_qp_init_attr init = {
		.qp_type = side->id->qp_type,
		.cap = { CM_RECEIVES, CM_RECEIVES, 1, 1, CM_BUFFER_SIZE },
		.sq_sig_all = 1,
	};
	struct ibv_sge sge = { (uintptr_t)side->buffer, sizeof(side->buffer) };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	side->cq = ibv_create_cq(side->id->verbs, 2 * CM_RECEIVES, NULL, NULL, 0);
	side->mr = ibv_reg_mr(side->id->pd, side->buffer, sizeof(side->buffer),
			      IBV_ACCESS_LOCAL_WRITE);
	assert_non_null(side->cq);
	assert_non_null(side->mr);
	init.send_cq = init.recv_cq = side->cq;
	assert_done(rdma_create_qp(side->id, NULL, &init));
	sge.lkey = side->mr->lkey;
	for (int i = 0; i < CM_RECEIVES; i++)
		assert_int_equal(ibv_post_recv(side->id->qp, &wr, &bad), 0);
}

void cm_close(struct cm_side *side)
{
	if (side->id && side->id->qp)
		rdma_destroy_qp(side->id);
	if (side->mr)
		assert_int_equal(ibv_dereg_mr(side->mr), 0);
	if (side->cq)
		assert_int_equal(ibv_destroy_cq(side->cq), 0);
	if (side->id)
		assert_done(rdma_destroy_id(side->id));
	if (side->channel)
		rdma_destroy_event_channel(side->channel);
	memset(side, 0, sizeof(*side));
}

void cm_listen(struct cm_side *side, enum rdma_port_space space, const char *host, int backlog)
{
	struct sockaddr_storage address = cm_address(host, 0);

	cm_open(side, space);
	assert_done(rdma_bind_addr(side->id, (struct sockaddr *)&address));
	assert_done(rdma_listen(side->id, backlog));
}

void cm_resolve(struct cm_side *side, struct sockaddr_storage *source, const char *host,
		uint16_t port)
{
	struct sockaddr_storage address = cm_address(host, port);

	assert_done(rdma_resolve_addr(side->id, (struct sockaddr *)source,
				      (struct sockaddr *)&address, CM_PATIENCE_MS));
	cm_expect(side->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_done(rdma_resolve_route(side->id, CM_PATIENCE_MS));
	cm_expect(side->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

void cm_route(struct cm_side *side, enum rdma_port_space space, const char *host, uint16_t port)
{
	cm_open(side, space);
	cm_resolve(side, NULL, host, port);
}

void cm_dial(struct cm_side *side, uint16_t port, struct rdma_conn_param *param)
{
	cm_route(side, RDMA_PS_TCP, "127.0.0.1", port);
	cm_add_qp(side);
	assert_done(rdma_connect(side->id, param));
}

struct cm_event cm_take(struct cm_pair *pair)
{
	struct cm_event request = cm_expect(pair->listener.channel, RDMA_CM_EVENT_CONNECT_REQUEST);

	assert_ptr_equal(request.event.listen_id, pair->listener.id);
	pair->server.id = request.event.id;
	return request;
}

void cm_establish(struct cm_pair *pair)
{
	cm_add_qp(&pair->server);
	assert_done(rdma_accept(pair->server.id, NULL));
	cm_expect(pair->client.channel, RDMA_CM_EVENT_ESTABLISHED);
	cm_expect(pair->server.id->channel, RDMA_CM_EVENT_ESTABLISHED);
}

int cm_setup_empty(void **state)
{
	*state = calloc(1, sizeof(struct cm_pair));
	return !*state;
}

int cm_setup_listening(void **state)
{
	if (cm_setup_empty(state))
		return 1;
	cm_listen(&((struct cm_pair *)*state)->listener, RDMA_PS_TCP, "127.0.0.1", 0);
	return 0;
}

int cm_setup_connected(void **state)
{
	struct cm_pair *pair;

	if (cm_setup_listening(state))
		return 1;
	pair = *state;
	cm_dial(&pair->client, cm_port(pair->listener.id), NULL);
	cm_take(pair);
	cm_establish(pair);
	return 0;
}

int cm_teardown(void **state)
{
	struct cm_pair *pair = *state;

	cm_close(&pair->server);
	cm_close(&pair->client);
	cm_close(&pair->listener);
	free(pair);
	return 0;
}

bool cm_readable(struct rdma_event_channel *channel, int timeout_ms)
{
	return poll(&(struct pollfd){ channel->fd, POLLIN }, 1, timeout_ms) == 1;
}

struct cm_event cm_fetch(struct rdma_event_channel *channel)
{
	struct cm_event copy = { 0 };
	struct rdma_cm_event *event;

	assert_true(cm_readable(channel, CM_PATIENCE_MS));
	assert_done(rdma_get_cm_event(channel, &event));
	copy.event = *event;
	if (event->param.conn.private_data_len)
		memcpy(copy.data, event->param.conn.private_data,
		       event->param.conn.private_data_len);
	assert_done(rdma_ack_cm_event(event));
	return copy;
}

struct cm_event cm_next(struct rdma_event_channel *channel)
{
	struct cm_event next;

	do
		next = cm_fetch(channel);
	while (next.event.event == RDMA_CM_EVENT_TIMEWAIT_EXIT);
	return next;
}

struct cm_event cm_expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct cm_event next =
		type == RDMA_CM_EVENT_TIMEWAIT_EXIT ? cm_fetch(channel) : cm_next(channel);

	if (next.event.event != type)
		fail_msg("%s (%d) came in place of %s", rdma_event_str(next.event.event),
			 next.event.status, rdma_event_str(type));
	return next;
}

void cm_expect_silence(struct rdma_event_channel *channel)
{
	while (cm_readable(channel, SILENCE_MS))
		cm_expect(channel, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

struct ibv_wc cm_completion(struct cm_side *side)
{
	time_t deadline = time(NULL) + CM_PATIENCE_MS / 1000;
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(side->cq, 1, &wc)) && time(NULL) < deadline)
		sched_yield();
	assert_int_equal(count, 1);
	return wc;
}

void cm_exchange(struct cm_side *from, struct cm_side *to, const char *text)
{
	struct ibv_sge sge = { (uintptr_t)text, strlen(text) + 1 };
	struct ibv_send_wr wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE
	};
	struct ibv_send_wr *bad;

	assert_int_equal(ibv_post_send(from->id->qp, &wr, &bad), 0);
	assert_int_equal(cm_completion(to).status, IBV_WC_SUCCESS);
	assert_string_equal(to->buffer, text);
	assert_int_equal(cm_completion(from).status, IBV_WC_SUCCESS);
}

void cm_expect_flushed(struct cm_side *side, int receives)
{
	struct ibv_wc wc;

	while (receives--)
		assert_int_equal(cm_completion(side).status, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(ibv_poll_cq(side->cq, 1, &wc), 0);
}
