/* Two whole adapters in one process: each is a member of the fabric, and they reach each other. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "adapter/adapter.h"
#include "base/lock.h"
#include "support/qp_end.h"
#include "verbs/connector.h"

#define PORT 7471
#define BULK (1 << 20)

static struct vb_device *roce[2], *ib[2];
static struct vb_condition progress;
static struct vb_conn *requests[2];
static int request_count;

static int create_all(void **state)
{
	struct vb_device_configs configs;
	int err = vb_device_configs_parse(&configs, "roce roce ib ib", NULL);

	vb_lock();
	for (int i = 0; !err && i < 2; i++) {
		err = vb_roce_device_create(&configs.at[i], &roce[i]);
		if (!err)
			err = vb_ib_device_create(&configs.at[2 + i], &ib[i]);
	}
	vb_unlock();
	return err;
}

static void they_differ_and_exchange_data(void **state)
{
	struct vb_device **devices = *state;
	struct qp_end ends[2];

	assert_string_equal(devices[1]->ibv.name, devices == ib ? "vb_ib1" : "vb_roce1");
	assert_true(devices[0]->attr.node_guid != devices[1]->attr.node_guid);
	for (int i = 0; i < 2; i++)
		end_open(&ends[i], ibv_open_device(&devices[i]->ibv), IBV_QPT_RC, BULK);
	assert_int_not_equal(vb_range_of(ends[0].qp->qp_num), vb_range_of(ends[1].qp->qp_num));
	end_connect(&ends[0], &ends[1]);
	for (int i = 0; i < 4; i++) {
		struct qp_end *from = &ends[i % 2], *to = &ends[!(i % 2)];

		fill_pattern(from->memory, BULK, i);
		end_post(from, end_request(from, to, IBV_WR_RDMA_WRITE, 0, BULK));
		end_sent(from, IBV_WC_SUCCESS);
		assert_memory_equal(from->memory, to->memory, BULK);
	}
	for (int i = 0; i < 2; i++) {
		struct ibv_context *context = ends[i].context;

		end_close(&ends[i]);
		assert_int_equal(ibv_close_device(context), 0);
	}
}

static void note_event(struct vb_conn *conn, const struct vb_conn_event *event)
{
	if (event->type == VB_CONN_REQUEST) {
		requests[request_count++] = event->request;
		event->request->handler = note_event;
	}
	if (event->type == VB_CONN_RESOLVED && !event->status)
		conn->connector->ops->connect(conn, &(struct vb_conn_params){ .qpn = 2 });
	vb_wake_all(&progress);
}

static struct vb_conn *bound_to(struct vb_device *device, uint32_t host, uint16_t port)
{
	const union vb_address address = { .v4 = { AF_INET, htons(port), { htonl(host) } } };
	struct vb_connector *connector = device->connector;
	struct vb_conn *conn;

	assert_int_equal(connector->ops->create(connector, VB_SPACE_TCP, IBV_QPT_RC, &conn), 0);
	conn->handler = note_event;
	conn->options.on_all_devices = host == INADDR_ANY;
	assert_int_equal(connector->ops->bind(conn, &address), 0);
	return conn;
}

static void both_listen_on_a_port_and_the_first_gets_the_request(void **state)
{
	struct vb_device **devices = *state;
	const struct vb_connector_ops *ops = devices[0]->connector->ops;
	struct vb_conn *listeners[2], *caller;

	vb_lock();
	request_count = 0;
	for (int i = 0; i < 2; i++) {
		vb_device_hold(devices[i]);
		listeners[i] = bound_to(devices[i], INADDR_ANY, PORT);
		assert_int_equal(ops->listen(listeners[i]), 0);
	}
	caller = bound_to(devices[1], INADDR_LOOPBACK, 0);
	caller->remote = caller->local;
	vb_address_set_port(&caller->remote, PORT);
	assert_int_equal(ops->resolve(caller, VB_SECOND), 0);
	while (!request_count)
		vb_wait(&progress, VB_NEVER);
	assert_int_equal(ops->reject(requests[0], 0, NULL, 0), 0);
	assert_ptr_equal(requests[0]->connector, devices[0]->connector);
	ops->destroy(requests[0]);
	ops->destroy(caller);
	for (int i = 0; i < 2; i++) {
		ops->destroy(listeners[i]);
		vb_device_release(devices[i]);
	}
	assert_int_equal(request_count, 1);
	vb_unlock();
}

#define ON(devices, test)                                                                          \
	{                                                                                          \
#test " on " #devices, test, .initial_state = (devices)                            \
	}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ON(roce, they_differ_and_exchange_data),
		ON(ib, they_differ_and_exchange_data),
		ON(roce, both_listen_on_a_port_and_the_first_gets_the_request),
		ON(ib, both_listen_on_a_port_and_the_first_gets_the_request),
	};
	char fabric[32];

	(void)snprintf(fabric, sizeof(fabric), "two-adapters-%d", getpid());
	setenv("VERBATIM_FABRIC", fabric, true);
	return cmocka_run_group_tests(tests, create_all, NULL);
}
