/* Below the backlog that a listener asked for, no connect of a burst fails. */
/* devices: roce iwarp ib */
#include <sys/resource.h>

#include "programs/support/cm.h"
#include "programs/support/remote.h"

enum {
	BURST = 2000,
};

static void add_qp(struct rdma_cm_id *id)
{
	static struct ibv_cq *cq;

	if (!cq)
		cq = ibv_create_cq(id->verbs, 1, NULL, NULL, 0);
	assert_done(rdma_create_qp(id, NULL,
				   &(struct ibv_qp_init_attr){ .send_cq = cq,
							       .recv_cq = cq,
							       .cap = { 1, 1, 1, 1 },
							       .qp_type = IBV_QPT_RC }));
}

/* It fetches nothing until all have connected. */
static void serve(struct remote *parent)
{
	struct cm_side listener = { 0 };

	cm_listen(&listener, RDMA_PS_TCP, "127.0.0.1", BURST);
	remote_tell(parent, cm_port(listener.id));
	remote_hear(parent);
	for (int established = 0; established < BURST;) {
		struct rdma_cm_event event = cm_next(listener.channel).event;

		if (event.event == RDMA_CM_EVENT_ESTABLISHED) {
			established++;
			continue;
		}
		assert_int_equal(event.event, RDMA_CM_EVENT_CONNECT_REQUEST);
		add_qp(event.id);
		assert_done(rdma_accept(event.id, NULL));
	}
	remote_hear(parent);
}

static void a_burst_fits_a_backlog_of_its_size(void **state)
{
	static struct rdma_cm_id *ids[BURST];
	struct remote server;
	struct rlimit files;

	assert_done(getrlimit(RLIMIT_NOFILE, &files));
	if (files.rlim_max < 2UL * BURST)
		skip();
	files.rlim_cur = files.rlim_max;
	assert_done(setrlimit(RLIMIT_NOFILE, &files));
	remote_start(&server, serve);

	struct sockaddr_storage address = cm_address("127.0.0.1", (uint16_t)remote_hear(&server));
	struct rdma_event_channel *channel = rdma_create_event_channel();

	for (int i = 0; i < BURST; i++) {
		assert_done(rdma_create_id(channel, &ids[i], NULL, RDMA_PS_TCP));
		assert_done(rdma_resolve_addr(ids[i], NULL, (struct sockaddr *)&address,
					      CM_PATIENCE_MS));
		cm_expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
		assert_done(rdma_resolve_route(ids[i], CM_PATIENCE_MS));
		cm_expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
		add_qp(ids[i]);
	}
	for (int i = 0; i < BURST; i++)
		assert_done(rdma_connect(ids[i], NULL));
	remote_tell(&server, 0);
	for (int i = 0; i < BURST; i++)
		cm_expect(channel, RDMA_CM_EVENT_ESTABLISHED);
	remote_tell(&server, 0);
	remote_finish(&server);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_burst_fits_a_backlog_of_its_size),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
