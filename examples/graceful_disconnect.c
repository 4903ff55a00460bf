/*
 * A client says that it wants to leave, and the server still gets its last message through.
 * Both ends run here, on one thread. Set VERBATIM_DEVICE to roce, iwarp or ib to choose the device.
 *
 *	cc graceful_disconnect.c $(pkg-config --cflags --libs verbatim)
 */
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <verbatim/verbatim.h>

#define RECEIVES 4

#define CHECK(call) check(call, #call)
#define MADE(object) check((object) ? 0 : -errno, #object)

struct side {
	struct verbatim_endpoint *endpoint;
	struct verbatim_params params;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char text[64];
};

static void check(int status, const char *what)
{
	if (status) {
		fprintf(stderr, "%s: %s\n", what, verbatim_strerror(status));
		exit(1);
	}
}

/* An endpoint, and an ordinary QP with its receives posted. */
static void open_side(struct side *side, struct ibv_pd *pd)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { 1, RECEIVES, 1, 1 } };
	struct ibv_sge sge = { (uintptr_t)side->text, sizeof(side->text) };
	struct ibv_recv_wr receive = { .sg_list = &sge, .num_sge = 1 }, *bad;

	MADE(side->mr = ibv_reg_mr(pd, side->text, sizeof(side->text), IBV_ACCESS_LOCAL_WRITE));
	MADE(side->cq = ibv_create_cq(pd->context, 1 + RECEIVES, NULL, NULL, 0));
	init.send_cq = init.recv_cq = side->cq;
	MADE(side->qp = ibv_create_qp(pd, &init));
	side->params = verbatim_params_for(side->qp);

	CHECK(verbatim_endpoint_create(pd->context, IBV_QPT_RC, &side->endpoint));
	CHECK(verbatim_prepare_qp(side->endpoint, side->qp->qp_num));
	sge.lkey = side->mr->lkey;
	for (int i = 0; i < RECEIVES; i++)
		CHECK(-ibv_post_recv(side->qp, &receive, &bad));
}

static void connect_sides(struct side *client, struct side *server)
{
	struct sockaddr_in loopback = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	struct verbatim_request connecting = { 0 };
	struct verbatim_endpoint *listener;
	struct verbatim_info info;

	CHECK(verbatim_endpoint_create(server->qp->context, IBV_QPT_RC, &listener));
	CHECK(verbatim_bind(listener, (struct sockaddr *)&loopback));
	CHECK(verbatim_listen(listener, 0));
	verbatim_query(listener, &info);

	/* A call with a request returns at once; one with NULL blocks. */
	CHECK(verbatim_connect(client->endpoint, (struct sockaddr *)&info.local, &client->params,
			       &connecting));
	CHECK(verbatim_get_request(listener, server->endpoint, NULL));
	CHECK(verbatim_accept(server->endpoint, &server->params, NULL));
	CHECK(verbatim_request_wait(&connecting, VERBATIM_FOREVER));
	verbatim_endpoint_destroy(listener);
}

static void say(struct side *side, const char *text)
{
	int length = snprintf(side->text, sizeof(side->text), "%s", text);
	struct ibv_sge sge = { (uintptr_t)side->text, length + 1, side->mr->lkey };
	struct ibv_send_wr *bad, send = { .sg_list = &sge,
					  .num_sge = 1,
					  .opcode = IBV_WR_SEND,
					  .send_flags = IBV_SEND_SIGNALED };
	struct ibv_wc wc;

	CHECK(-ibv_post_send(side->qp, &send, &bad));
	while (!ibv_poll_cq(side->cq, 1, &wc))
		;
	check(wc.status == IBV_WC_SUCCESS ? 0 : -EIO, ibv_wc_status_str(wc.status));
}

/* Once a disconnect has finished, every completion is in the CQ: there is nothing to wait for. */
static void drain_and_close(struct side *side, const char *name)
{
	struct ibv_wc wc;
	int flushed = 0;

	while (ibv_poll_cq(side->cq, 1, &wc) > 0) {
		if (wc.status == IBV_WC_SUCCESS)
			printf("%s received \"%s\"\n", name, side->text);
		else
			flushed++;
	}
	printf("%s is closed, with %d receives flushed\n", name, flushed);
	verbatim_endpoint_destroy(side->endpoint);
	CHECK(-ibv_destroy_qp(side->qp));
	CHECK(-ibv_destroy_cq(side->cq));
	CHECK(-ibv_dereg_mr(side->mr));
}

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct verbatim_request leaving = { 0 };
	struct side client, server;
	struct ibv_context *context;
	struct ibv_pd *pd;

	check(devices && devices[0] ? 0 : -ENODEV, "ibv_get_device_list");
	MADE(context = ibv_open_device(devices[0]));
	MADE(pd = ibv_alloc_pd(context));
	ibv_free_device_list(devices);
	open_side(&client, pd);
	open_side(&server, pd);
	connect_sides(&client, &server);

	/* Both QPs keep working until the server answers with a disconnect of its own. */
	CHECK(verbatim_disconnect(client.endpoint, client.qp->qp_num, &leaving));
	CHECK(verbatim_notify_disconnect(server.endpoint, NULL));
	say(&server, "goodbye");
	CHECK(verbatim_disconnect(server.endpoint, server.qp->qp_num, NULL));
	CHECK(verbatim_request_wait(&leaving, VERBATIM_FOREVER));

	drain_and_close(&client, "client");
	drain_and_close(&server, "server");
	CHECK(-ibv_dealloc_pd(pd));
	return ibv_close_device(context);
}
