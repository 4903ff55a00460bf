/* A correct program that uses every device, for the lab's tests with several. */
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "programs/support/cm.h"
#include "programs/support/joined.h"
#include "programs/support/scene.h"

#define MOST_DEVICES 32

static struct ibv_context *contexts[MOST_DEVICES];

static int open_all(void)
{
	int count;
	struct ibv_device **devices = ibv_get_device_list(&count);

	assert_non_null(devices);
	for (int i = 0; i < count; i++)
		assert_non_null(contexts[i] = ibv_open_device(devices[i]));
	ibv_free_device_list(devices);
	return count;
}

static const char *name_of(const struct ibv_context *context)
{
	return context->device->name;
}

/* COUNT: waits for so many asynchronous events, and then prints the state of every port. */
static void ports(char **words)
{
	int count = open_all();
	struct ibv_async_event event;
	struct ibv_port_attr port;

	for (long seen = 0, i = 0; seen < scene_number(words[0]); i = (i + 1) % count) {
		if (!becomes_readable(contexts[i]->async_fd, 1))
			continue;
		assert_int_equal(ibv_get_async_event(contexts[i], &event), 0);
		printf("event on %s: %s\n", name_of(contexts[i]),
		       ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
		seen++;
	}
	for (int i = 0; i < count; i++) {
		int error = ibv_query_port(contexts[i], 1, &port);

		printf("%s is %s\n", name_of(contexts[i]),
		       error ? strerror(error) : ibv_port_state_str(port.state));
	}
}

/* Registers a region on each, which it never deregisters. */
static void regions(char **words)
{
	static _Alignas(65536) uint8_t memory[65536];
	int count = open_all();

	for (int i = 0; i < count; i++) {
		struct ibv_pd *pd = ibv_alloc_pd(contexts[i]);

		assert_non_null(pd);
		printf("%s: %s\n", name_of(contexts[i]),
		       ibv_reg_mr(pd, memory, sizeof(memory), 0) ? "registered" : strerror(errno));
	}
}

/* Sends N messages on the Nth device, if its QPs connect by hand. With "stay", it then waits. */
static void traffic(char **words)
{
	static struct qp_end ends[MOST_DEVICES][2];
	int count = open_all();

	for (int i = 0; i < count; i++) {
		struct qp_end *from = &ends[i][0], *to = &ends[i][1];

		if (contexts[i]->device->transport_type == IBV_TRANSPORT_IWARP)
			continue;
		end_open(from, contexts[i], IBV_QPT_RC, 4096);
		end_open(to, contexts[i], IBV_QPT_RC, 4096);
		end_connect(from, to);
		for (int k = 0; k <= i; k++) {
			end_post_recv(to, 0, 8);
			end_post(from, end_request(from, to, IBV_WR_SEND, 0, 8));
			end_received(to, IBV_WC_SUCCESS);
			end_sent(from, IBV_WC_SUCCESS);
		}
	}
	puts("all arrived");
	if (words[0])
		pause();
}

/* COUNT: makes so many QPs on the first device, and waits. */
static void crowd(char **words)
{
	open_all();

	struct ibv_pd *pd = ibv_alloc_pd(contexts[0]);
	struct ibv_cq *cq = ibv_create_cq(contexts[0], 1, NULL, NULL, 0);
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UD };

	for (long made = 0; made < scene_number(words[0]); made++)
		assert_non_null(ibv_create_qp(pd, &init));
	puts("ready");
	pause();
}

static bool is_in_sysfs(const char *folder, const char *name)
{
	char path[128];

	snprintf(path, sizeof(path), "/sys/class/%s/%s", folder, name);
	return access(path, F_OK) == 0;
}

#define assert_fails(failed)                                                                       \
	do {                                                                                       \
		errno = 0;                                                                         \
		assert_true(failed);                                                               \
		assert_int_equal(errno, EIO);                                                      \
	} while (0)

/* Waits for the first device to be removed, and then tries the calls that no rule can name. */
static void removal(char **words)
{
	struct ibv_srq_init_attr srq_init = { .attr = { 1, 1 } };
	struct ibv_async_event event;
	union ibv_gid gid;
	__be16 pkey;

	assert_true(open_all() > 1);

	struct ibv_context *context = contexts[0];
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_srq *srq = ibv_create_srq(pd, &srq_init);
	struct ibv_dm *dm = ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = 64 });
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr qp_init = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC };

	assert_true(srq && dm && is_in_sysfs("infiniband", name_of(context)));
	assert_non_null(ibv_create_qp(pd, &qp_init)); /* so that `verbatim fault` finds us */
	puts("ready");
	assert_int_equal(ibv_get_async_event(context, &event), 0);
	ibv_ack_async_event(&event);
	assert_fails(!ibv_alloc_td(context, &(struct ibv_td_init_attr){ 0 }));
	assert_fails(
		!ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){ pd }));
	assert_fails(!ibv_alloc_null_mr(pd));
	assert_fails(!ibv_reg_dm_mr(pd, dm, 0, 64, IBV_ACCESS_ZERO_BASED));
	assert_fails(!ibv_open_qp(context, &(struct ibv_qp_open_attr){ 0 }));
	assert_fails(ibv_query_srq(srq, &srq_init.attr));
	assert_fails(ibv_query_gid(context, 1, 0, &gid));
	assert_fails(ibv_query_pkey(context, 1, 0, &pkey));
	assert_false(is_in_sysfs("infiniband", name_of(context)));
	assert_false(is_in_sysfs("infiniband_verbs", "uverbs0"));
	assert_true(is_in_sysfs("infiniband", name_of(contexts[1])));
	assert_true(is_in_sysfs("infiniband_verbs", "uverbs1"));
	assert_int_equal(ibv_free_dm(dm) || ibv_destroy_srq(srq), 0);
}

/* The device is removed and returns. A wildcard listener hears on it again, in a new context. */
static void replug(char **words)
{
	struct cm_pair pair = { 0 };
	struct ibv_async_event event;
	struct ibv_device **devices;
	int count = 0;

	assert_int_equal(open_all(), 1);
	cm_listen(&pair.listener, RDMA_PS_TCP, "0.0.0.0", 0);
	assert_int_equal(ibv_get_async_event(contexts[0], &event), 0);
	assert_int_equal(event.event_type, IBV_EVENT_DEVICE_FATAL);
	ibv_ack_async_event(&event);
	for (; !count; usleep(1000)) {
		devices = ibv_get_device_list(&count);
		ibv_free_device_list(devices);
	}
	assert_true(is_in_sysfs("infiniband", name_of(contexts[0])));
	assert_fails(!ibv_alloc_pd(contexts[0]));
	assert_fails(!ibv_open_device(contexts[0]->device));
	cm_dial(&pair.client, cm_port(pair.listener.id), NULL);
	cm_take(&pair);
	cm_establish(&pair);
	cm_exchange(&pair.client, &pair.server, "again");
}

/* Says what the kernel does when the bond INTERFACE changes its active slave. */
static void announce_failover(const char *interface)
{
	const struct {
		struct nlmsghdr header;
		struct ifinfomsg link;
		struct rtattr attribute;
		uint32_t event;
	} news = { { sizeof(news), RTM_NEWLINK },
		   { .ifi_index = (int)if_nametoindex(interface) },
		   { RTA_LENGTH(sizeof(uint32_t)), IFLA_EVENT },
		   IFLA_EVENT_BONDING_FAILOVER };
	const struct sockaddr_nl to = { AF_NETLINK, .nl_groups = RTMGRP_LINK };
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);

	assert_int_equal(sendto(fd, &news, sizeof(news), 0, (const void *)&to, sizeof(to)),
			 sizeof(news));
	close(fd);
}

/* On a host with two rails: only the ID on the bond hears of it. */
static void failover(char **words)
{
	struct cm_side first = { 0 }, second = { 0 };

	cm_listen(&first, RDMA_PS_TCP, "10.0.0.1", 0);
	cm_listen(&second, RDMA_PS_TCP, "10.1.0.1", 0);
	announce_failover("eth1");
	cm_expect(second.channel, RDMA_CM_EVENT_ADDR_CHANGE);
	cm_expect_silence(first.channel);
}

int main(int argc, char **argv)
{
	static const struct scene scenes[] = { SCENE(ports),	SCENE(regions), SCENE(traffic),
					       SCENE(crowd),	SCENE(removal), SCENE(replug),
					       SCENE(failover), { 0 } };

	return scene_play(scenes, argv);
}
