/* Whole devices side by side in one process: traffic between them, and the removal of one. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "native/support/peer.h"
#include "rdma_cm/rdma_cm.h"

/* Two for the traffic, and one that has no part in it. */
#define PER_KIND 3

struct rig {
	const char *kind;
	struct vb_device *const *devices;
	struct peers on[PER_KIND];
	int channel;
};

static struct rig roce = { "roce" }, iwarp = { "iwarp" }, ib = { "ib" };
static struct rig *const rigs[] = { &roce, &iwarp, &ib };

static int create_devices(void **state)
{
	struct vb_text names = { 0 };
	struct vb_devices all;
	int err;

	for (size_t i = 0; i < VB_COUNT(rigs) * PER_KIND; i++)
		vb_text_add(&names, "%s ", rigs[i / PER_KIND]->kind);
	setenv("VERBATIM_DEVICE", names.chars, true);
	vb_lock();
	err = vb_process_devices(&all);
	vb_unlock();
	for (size_t i = 0; i < VB_COUNT(rigs); i++)
		rigs[i]->devices = &all.at[i * PER_KIND];
	return err;
}

static int open_rig(void **state)
{
	struct rig *rig = *state;

	for (int i = 0; i < PER_KIND; i++) {
		rig->on[i] = (struct peers){ ibv_open_device(&rig->devices[i]->ibv) };
		rig->on[i].pd = ibv_alloc_pd(rig->on[i].context);
		peers_renew(&rig->on[i], IBV_QPT_RC);
	}
	rig->channel =
		vb_file_open(&vb_rdma_cm_file, (struct vb_devices){ rig->devices, PER_KIND }, 0, 0);
	return rig->channel < 0;
}

static int close_rig(void **state)
{
	struct rig *rig = *state;

	vb_lock();
	vb_notifier_close_descriptor(rig->channel);
	vb_unlock();
	for (struct peers *on = rig->on; on < rig->on + PER_KIND; on++) {
		peer_destroy(&on->client);
		peer_destroy(&on->server);
		verbatim_endpoint_destroy(on->listener);
		assert_int_equal(ibv_dealloc_pd(on->pd) || ibv_close_device(on->context), 0);
	}
	return 0;
}

static void dial(struct peer *client, struct sockaddr_in address)
{
	assert_ok(verbatim_connect(client->endpoint, (struct sockaddr *)&address, &client->params,
				   &client->request));
}

static void traffic_passes_and_each_counts_its_own(void **state)
{
	struct rig *rig = *state;
	struct peer *client = &rig->on[0].client, *server = &rig->on[1].server;

	dial(client, rig->on[1].address);
	assert_status(verbatim_get_request(rig->on[1].listener, rig->on[0].server.endpoint, NULL),
		      -EINVAL);
	assert_ok(verbatim_get_request(rig->on[1].listener, server->endpoint, NULL));
	assert_ok(verbatim_accept(server->endpoint, &server->params, NULL));
	assert_finishes(&client->request, VERBATIM_OK);
	peer_exchange(client, server, "there");
	peer_exchange(server, client, "and back");
	vb_lock();
	for (int i = 0; i < PER_KIND; i++) {
		assert_int_equal(rig->devices[i]->counters.sent_packets > 0, i < 2);
		assert_int_equal(rig->devices[i]->counters.received_packets > 0, i < 2);
	}
	vb_unlock();
}

static void a_port_is_taken_on_all_devices_of_a_kind(void **state)
{
	struct rig *rig = *state;

	assert_status(
		verbatim_bind(rig->on[1].client.endpoint, (struct sockaddr *)&rig->on[0].address),
		-EADDRINUSE);
}

static void command(const struct rig *rig, uint32_t number, const void *arguments, uint16_t size)
{
	struct {
		struct rdma_ucm_cmd_hdr header;
		char arguments[512];
	} message = { { number, size, UINT16_MAX } };

	memcpy(message.arguments, arguments, size);
	assert_int_equal(vb_file_write(rig->channel, &message, sizeof(message)), sizeof(message));
}

#define COMMAND(rig, name, type, ...)                                                              \
	command(rig, RDMA_USER_CM_CMD_##name, &(struct rdma_ucm_##type){ __VA_ARGS__ },            \
		sizeof(struct rdma_ucm_##type))

static uint32_t bound_id(const struct rig *rig, const char *host)
{
	struct sockaddr_in6 address = { 0 };
	struct rdma_ucm_create_id_resp created;

	memcpy(&address, (struct sockaddr_in[]){ peer_address(host, 0) },
	       sizeof(struct sockaddr_in));
	COMMAND(rig, CREATE_ID, create_id, 1, (uintptr_t)&created, RDMA_PS_TCP);
	COMMAND(rig, BIND_IP, bind_ip, .addr = address, .id = created.id);
	return created.id;
}

static struct rdma_ucm_query_route_resp route_of(const struct rig *rig, uint32_t id)
{
	struct rdma_ucm_query_route_resp route;

	COMMAND(rig, QUERY_ROUTE, query, (uintptr_t)&route, id);
	return route;
}

static uint32_t expect_event(const struct rig *rig, enum vb_ucm_event_type type)
{
	struct rdma_ucm_event_resp event;

	COMMAND(rig, GET_EVENT, get_event, (uintptr_t)&event);
	assert_int_equal(event.event, type);
	return event.id;
}

static bool has_event(const struct rig *rig)
{
	bool is_set;

	vb_lock();
	is_set = vb_notifier_is_set(&vb_file_find(rig->channel)->notifier);
	vb_unlock();
	return is_set;
}

static void remove_device(struct vb_device *device)
{
	vb_lock();
	device->is_removed = true;
	device->tell(device, VB_DEVICE_REMOVED, 0);
	vb_unlock();
}

static void a_removal_touches_only_the_ids_of_that_device(void **state)
{
	struct rig *rig = *state;
	struct peers *callers = &rig->on[2];
	uint32_t listener = bound_id(rig, "0.0.0.0"), first = bound_id(rig, "127.0.0.1"), second;
	struct sockaddr_in address =
		peer_address("127.0.0.1", ntohs(route_of(rig, listener).src_addr.sin6_port));

	COMMAND(rig, LISTEN, listen, listener);
	assert_true(route_of(rig, listener).node_guid == 0);
	assert_true(route_of(rig, first).node_guid == rig->devices[0]->attr.node_guid);

	/* A request that nobody has fetched goes with its device. */
	dial(&callers->client, address);
	while (!has_event(rig))
		usleep(1000);
	remove_device(rig->devices[0]);
	assert_int_equal(expect_event(rig, VB_EVENT_DEVICE_REMOVAL), first);
	assert_false(has_event(rig));
	assert_finishes(&callers->client.request, VERBATIM_REJECTED);

	/* The next device has the addresses now. */
	second = bound_id(rig, "127.0.0.1");
	assert_true(route_of(rig, second).node_guid == rig->devices[1]->attr.node_guid);
	dial(&callers->server, address);
	assert_true(route_of(rig, expect_event(rig, VB_EVENT_CONNECT_REQUEST)).node_guid ==
		    rig->devices[1]->attr.node_guid);

	remove_device(rig->devices[2]);
	assert_false(has_event(rig));
	assert_true(route_of(rig, second).node_guid == rig->devices[1]->attr.node_guid);
}

#define ON(rig, test)                                                                              \
	{                                                                                          \
#test " on " #rig, test, open_rig, close_rig, &(rig)                               \
	}
#define ON_EACH(test) ON(roce, test), ON(iwarp, test), ON(ib, test)

int main(void)
{
	const struct CMUnitTest tests[] = {
		ON_EACH(traffic_passes_and_each_counts_its_own),
		ON_EACH(a_port_is_taken_on_all_devices_of_a_kind),
		ON_EACH(a_removal_touches_only_the_ids_of_that_device),
	};
	char fabric[32];

	(void)snprintf(fabric, sizeof(fabric), "side-by-side-%d", getpid());
	setenv("VERBATIM_FABRIC", fabric, true);
	return cmocka_run_group_tests(tests, create_devices, NULL);
}
