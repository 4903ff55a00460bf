/*
 * What the programs of this folder share: both ends of a connection, in one process. Each has a
 * race that `verbatim run --chaos` makes it lose, and takes the argument "fixed" to be correct.
 */
#ifndef RACES_PAIR_H
#define RACES_PAIR_H

#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MUST(condition) ((condition) ? (void)0 : give_up(#condition, 2))
/* For what the race decides. */
#define EXPECT(condition, otherwise) ((condition) ? (void)0 : give_up(otherwise, 1))

#define ROUNDS 100
#define SIZE 1024

struct end {
	struct rdma_cm_id *id;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	uint8_t *in, *out; /* SIZE bytes each */
};

static inline _Noreturn void give_up(const char *why, int status)
{
	fprintf(stderr, "%s\n", why);
	_Exit(status);
}

static inline struct rdma_cm_id *await_event(struct rdma_event_channel *channel,
					     enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	MUST(!rdma_get_cm_event(channel, &event) && event->event == type);
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static inline void equip(struct end *end, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr init = { .cap = { 8, ROUNDS, 1, 1 },
					 .qp_type = type,
					 .sq_sig_all = 1 };

	MUST(end->channel = ibv_create_comp_channel(end->id->verbs));
	MUST(end->cq = ibv_create_cq(end->id->verbs, 2 * ROUNDS, NULL, end->channel, 0));
	init.send_cq = init.recv_cq = end->cq;
	MUST(!rdma_create_qp(end->id, NULL, &init));
	MUST(end->in = calloc(2, SIZE));
	end->out = end->in + SIZE;
	MUST(end->mr = ibv_reg_mr(end->id->pd, end->in, 2 * SIZE,
				  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
					  IBV_ACCESS_REMOTE_READ));
}

/* Up to the server's accepting, for which it has a QP. */
static inline void dial(struct end *client, struct end *server, enum rdma_port_space space)
{
	struct sockaddr_in loopback = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	enum ibv_qp_type type = space == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC;
	struct rdma_cm_id *listener;

	MUST(!rdma_create_id(rdma_create_event_channel(), &listener, NULL, space));
	MUST(!rdma_bind_addr(listener, (void *)&loopback) && !rdma_listen(listener, 1));
	MUST(!rdma_create_id(rdma_create_event_channel(), &client->id, NULL, space));
	MUST(!rdma_resolve_addr(client->id, NULL, rdma_get_local_addr(listener), 1000));
	await_event(client->id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	MUST(!rdma_resolve_route(client->id, 1000));
	await_event(client->id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	equip(client, type);
	MUST(!rdma_connect(client->id, NULL));
	server->id = await_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	equip(server, type);
}

static inline void connect_pair(struct end *client, struct end *server)
{
	dial(client, server, RDMA_PS_TCP);
	MUST(!rdma_accept(server->id, NULL));
	await_event(client->id->channel, RDMA_CM_EVENT_ESTABLISHED);
	await_event(server->id->channel, RDMA_CM_EVENT_ESTABLISHED);
}

/* Its wr_id is the buffer's address. */
static inline void post_receive(struct end *end)
{
	MUST(!rdma_post_recv(end->id, end->in, end->in, SIZE, end->mr));
}

static inline void post_send(struct end *end, size_t length, int flags)
{
	MUST(!rdma_post_send(end->id, end->out, end->out, length, end->mr, flags));
}

static inline void post_write(struct end *end, const struct end *target)
{
	MUST(!rdma_post_write(end->id, end->out, end->out, SIZE, end->mr, 0, (uintptr_t)target->in,
			      target->mr->rkey));
}

static inline struct ibv_wc complete(struct end *end)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(end->cq, 1, &wc))
		continue;
	return wc;
}

static inline bool is_readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ fd, POLLIN }, 1, milliseconds) == 1;
}

static inline void take_cq_event(struct end *end)
{
	struct ibv_cq *cq;
	void *context;

	MUST(!ibv_get_cq_event(end->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
}

#endif
