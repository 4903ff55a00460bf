/*
 * connect_rate COUNT AT_ONCE: makes and ends COUNT rdma_cm connections, AT_ONCE at a time, each
 * with a new id and QP on both sides. Prints connections a second.
 */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>

#include "support/team.h"

enum {
	PORT = 7475,
	TIMEOUT_MS = 2000
};

static int count, at_once, started, ended;
static bool is_client;
static struct sockaddr_in address;
static struct rdma_event_channel *channel;
static struct ibv_cq *cq;

static void create_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { 8, 8, 1, 1 } };

	if (!cq)
		MUST(cq = ibv_create_cq(id->verbs, 64, NULL, NULL, 0));
	init.send_cq = init.recv_cq = cq;
	MUST(rdma_create_qp(id, NULL, &init) == 0);
}

static void start_connections(void)
{
	struct rdma_cm_id *id;

	for (; is_client && started < count && started - ended < at_once; started++) {
		MUST(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
		MUST(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, TIMEOUT_MS) == 0);
	}
}

static void handle(enum rdma_cm_event_type type, struct rdma_cm_id *id)
{
	switch (type) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		MUST(rdma_resolve_route(id, TIMEOUT_MS) == 0);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		create_qp(id);
		MUST(rdma_connect(id, NULL) == 0);
		break;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		create_qp(id);
		MUST(rdma_accept(id, NULL) == 0);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		if (is_client)
			MUST(rdma_disconnect(id) == 0);
		break;
	case RDMA_CM_EVENT_DISCONNECTED:
		if (!is_client)
			rdma_disconnect(id);
		rdma_destroy_qp(id);
		MUST(rdma_destroy_id(id) == 0);
		ended++;
		break;
	default:
		errx(1, "%s", rdma_event_str(type));
	}
}

static void member(int rank)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *listener;
	double start;

	is_client = rank == 1;
	MUST(channel = rdma_create_event_channel());
	if (!is_client) {
		MUST(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) == 0);
		MUST(rdma_bind_addr(listener, (struct sockaddr *)&address) == 0);
		MUST(rdma_listen(listener, 2 * at_once) == 0);
	}
	team_meet();
	start = seconds();
	while (ended < count) {
		struct rdma_cm_event copy;

		start_connections();
		MUST(rdma_get_cm_event(channel, &event) == 0);
		copy = *event;
		rdma_ack_cm_event(event);
		handle(copy.event, copy.id);
	}
	if (is_client)
		printf("%.0f\n", count / (seconds() - start));
	team_meet();
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: connect_rate COUNT AT_ONCE");
	count = count_argument(argv[1]);
	at_once = count_argument(argv[2]);
	address = (struct sockaddr_in){ AF_INET, htons(PORT), { htonl(INADDR_LOOPBACK) } };
	team_run(2, member);
	return 0;
}
