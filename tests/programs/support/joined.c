#include "programs/support/joined.h"

#include <poll.h>
#include <rdma/rdma_cma.h>

#define MOST_IDS 32

static struct rdma_cm_id *ids[MOST_IDS];
static int id_count;

bool is_iwarp(const struct qp_end *end)
{
	return end->context->device->transport_type == IBV_TRANSPORT_IWARP;
}

bool becomes_readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, milliseconds) == 1;
}

static struct rdma_cm_id *keep(struct rdma_cm_id *id)
{
	assert_true(id_count < MOST_IDS);
	return ids[id_count++] = id;
}

static struct rdma_cm_id *new_id(void)
{
	struct rdma_cm_id *id;

	assert_int_equal(rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP), 0);
	id->context = id; /* marks the owner of the channel */
	return keep(id);
}

/* Returns the event's id. */
static struct rdma_cm_id *await_cm(struct rdma_cm_id *on, enum rdma_cm_event_type type,
				   enum rdma_cm_event_type or_type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	assert_true(becomes_readable(on->channel->fd, LONG_WAIT_MS));
	assert_int_equal(rdma_get_cm_event(on->channel, &event), 0);
	assert_int_equal(event->event, event->event == or_type ? or_type : type);
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

#define await_only(on, type) await_cm(on, RDMA_CM_EVENT_##type, RDMA_CM_EVENT_##type)

void join_ends(struct qp_end *active, struct qp_end *passive)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	struct rdma_conn_param param = { .responder_resources = 4, .initiator_depth = 4 };
	struct rdma_cm_id *listener, *client, *server;

	if (!is_iwarp(active)) {
		end_connect(active, passive);
		return;
	}
	listener = new_id();
	client = new_id();
	assert_int_equal(rdma_bind_addr(listener, (struct sockaddr *)&address), 0);
	assert_int_equal(rdma_listen(listener, 1), 0);
	assert_int_equal(rdma_resolve_addr(client, NULL, rdma_get_local_addr(listener), 1000), 0);
	await_only(client, ADDR_RESOLVED);
	assert_int_equal(rdma_resolve_route(client, 1000), 0);
	await_only(client, ROUTE_RESOLVED);
	param.qp_num = active->qp->qp_num;
	assert_int_equal(rdma_connect(client, &param), 0);
	server = keep(await_only(listener, CONNECT_REQUEST));
	param.qp_num = passive->qp->qp_num;
	assert_int_equal(rdma_accept(server, &param), 0);
	await_cm(client, RDMA_CM_EVENT_ESTABLISHED, RDMA_CM_EVENT_CONNECT_RESPONSE);
	await_only(listener, ESTABLISHED);
}

void part_ends(void)
{
	while (id_count) {
		struct rdma_cm_id *id = ids[--id_count];
		struct rdma_event_channel *channel = id->context == id ? id->channel : NULL;

		assert_int_equal(rdma_destroy_id(id), 0);
		if (channel)
			rdma_destroy_event_channel(channel);
	}
}

void replace_qp(struct qp_end *end, struct ibv_qp_init_attr_ex init)
{
	assert_int_equal(end->qp ? ibv_destroy_qp(end->qp) : 0, 0);
	init.qp_type = init.qp_type ? init.qp_type : IBV_QPT_RC;
	init.comp_mask |= IBV_QP_INIT_ATTR_PD;
	init.pd = init.pd ? init.pd : end->pd;
	init.send_cq = init.send_cq ? init.send_cq : end->send_cq;
	init.recv_cq = init.recv_cq ? init.recv_cq : end->recv_cq;
	end->qp = ibv_create_qp_ex(end->context, &init);
	assert_non_null(end->qp);
	end_move(end, IBV_QPS_INIT);
}

struct ibv_async_event await_event(const struct qp_end *end, enum ibv_event_type type)
{
	struct ibv_async_event event;

	assert_true(becomes_readable(end->context->async_fd, LONG_WAIT_MS));
	assert_int_equal(ibv_get_async_event(end->context, &event), 0);
	assert_int_equal(event.event_type, type);
	return event;
}

int open_joined_pair(void **state)
{
	if (open_rc_pair(state))
		return -1;
	join_ends(&a, &b);
	return 0;
}

int close_joined_pair(void **state)
{
	part_ends();
	return close_pair(state);
}
