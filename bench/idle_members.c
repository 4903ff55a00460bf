/*
 * idle_members PROCESSES IDS GROUPS: what rdma_cm and multicast cost beside that many idle
 * processes with a source port each, bound IDs, and attached groups. Prints the microseconds to
 * bind and destroy an ID, to have a request rejected, and to attach to a group and detach.
 */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <string.h>

#include "support/node.h"
#include "support/team.h"

enum {
	ROUNDS = 200,
	BATCHES = 9,
	TIMEOUT_MS = 5000,
	UNUSED_PORT = 9,
};

static int id_count, group_count;
static struct rdma_event_channel *channel;
static struct ibv_qp *datagrams;

static void expect(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	MUST(rdma_get_cm_event(channel, &event) == 0 && event->event == type);
	rdma_ack_cm_event(event);
}

static struct rdma_cm_id *bound_id(void)
{
	struct sockaddr_in any = { AF_INET };
	struct rdma_cm_id *id;

	MUST(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
	MUST(rdma_bind_addr(id, (struct sockaddr *)&any) == 0);
	return id;
}

/* To an address of this host that no interface lists. */
static struct rdma_cm_id *addressed_id(void)
{
	struct sockaddr_in peer = { AF_INET, htons(UNUSED_PORT), { htonl(INADDR_LOOPBACK + 1) } };
	struct rdma_cm_id *id;

	MUST(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
	MUST(rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, TIMEOUT_MS) == 0);
	expect(RDMA_CM_EVENT_ADDR_RESOLVED);
	return id;
}

static union ibv_gid group(int number)
{
	union ibv_gid gid = { .raw = { 0xff, 0x12 } };

	memcpy(gid.raw + sizeof(gid) - sizeof(number), &number, sizeof(number));
	return gid;
}

static void bind_and_destroy(void)
{
	MUST(rdma_destroy_id(bound_id()) == 0);
}

static void be_rejected(void)
{
	struct rdma_cm_id *id = addressed_id();

	MUST(rdma_resolve_route(id, TIMEOUT_MS) == 0);
	expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
	MUST(rdma_connect(id, &(struct rdma_conn_param){ .qp_num = 2 }) == 0);
	expect(RDMA_CM_EVENT_REJECTED);
	MUST(rdma_destroy_id(id) == 0);
}

static void attach_and_detach(void)
{
	const union ibv_gid gid = group(-1);

	MUST(ibv_attach_mcast(datagrams, &gid, 0xc001) == 0);
	MUST(ibv_detach_mcast(datagrams, &gid, 0xc001) == 0);
}

static double best_microseconds(void (*step)(void))
{
	double best = 1;

	for (int batch = 0; batch < BATCHES; batch++) {
		double start = seconds(), each;

		for (int i = 0; i < ROUNDS; i++)
			step();
		each = (seconds() - start) / ROUNDS;
		best = each < best ? each : best;
	}
	return best * 1e6;
}

static void measure(void)
{
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_UD };
	struct node node;

	team_unpin();
	node_open(&node, 8);
	init.send_cq = init.recv_cq = node.cq;
	MUST(datagrams = ibv_create_qp(node.pd, &init));
	for (int i = 0; i < id_count; i++)
		bound_id();
	for (int i = 0; i < group_count; i++) {
		const union ibv_gid gid = group(i);

		MUST(ibv_attach_mcast(datagrams, &gid, 0xc001) == 0);
	}
	printf("%.1f ", best_microseconds(bind_and_destroy));
	printf("%.1f ", best_microseconds(be_rejected));
	printf("%.1f\n", best_microseconds(attach_and_detach));
}

static void member(int rank)
{
	MUST(channel = rdma_create_event_channel());
	addressed_id();
	team_meet();
	if (rank == 0)
		measure();
	team_meet();
}

int main(int argc, char **argv)
{
	if (argc != 4)
		errx(2, "usage: idle_members PROCESSES IDS GROUPS");
	id_count = count_argument(argv[2]);
	group_count = count_argument(argv[3]);
	team_run(count_argument(argv[1]) + 1, member);
	return 0;
}
