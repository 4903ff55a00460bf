/* Makes every call that `fail call=` can name, and prints and repeats each one that fails. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "programs/support/cm.h"
#include "programs/support/joined.h"
#include "programs/support/scene.h"

#define TRY(name, succeeded)                                                                       \
	while (!(succeeded))                                                                       \
	printf("%s: %s\n", #name, strerror(errno))
#define MAKE(result, name, ...) TRY(name, (result) = name(__VA_ARGS__))
#define CALL(name, ...) TRY(name, !name(__VA_ARGS__))

static char memory[4096];

static void use_memory(struct ibv_pd *pd, struct ibv_qp *qp)
{
	struct ibv_xrcd_init_attr domain = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					     O_CREAT };
	struct ibv_mw_bind bind = { 0 };
	struct ibv_xrcd *xrcd;
	struct ibv_mr *mr;
	struct ibv_mw *mw;
	struct ibv_dm *dm;

	MAKE(mr, ibv_reg_mr, pd, memory, sizeof(memory), 0);
	CALL(ibv_rereg_mr, mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_LOCAL_WRITE);
	CALL(ibv_dereg_mr, mr);
	MAKE(mw, ibv_alloc_mw, pd, IBV_MW_TYPE_1);
	CALL(ibv_bind_mw, qp, mw, &bind);
	CALL(ibv_dealloc_mw, mw);
	MAKE(dm, ibv_alloc_dm, pd->context, &(struct ibv_alloc_dm_attr){ 64 });
	ibv_free_dm(dm);
	MAKE(xrcd, ibv_open_xrcd, pd->context, &domain);
	ibv_close_xrcd(xrcd);
}

static void use_datagrams(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UD };
	const union ibv_gid group = { .raw = { 0xff, 0x0e, [15] = 1 } };
	struct ibv_ah_attr address = { .is_global = 1, .port_num = 1, .grh.dgid = group };
	struct ibv_recv_wr receive = { 0 }, *bad;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_ah *ah;

	MAKE(srq, ibv_create_srq, pd, &(struct ibv_srq_init_attr){ .attr.max_wr = 2 });
	CALL(ibv_modify_srq, srq, &(struct ibv_srq_attr){ .max_wr = 4 }, IBV_SRQ_MAX_WR);
	CALL(ibv_post_srq_recv, srq, &receive, &bad);
	CALL(ibv_destroy_srq, srq);
	MAKE(ah, ibv_create_ah, pd, &address);
	CALL(ibv_destroy_ah, ah);
	MAKE(qp, ibv_create_qp, pd, &init);
	CALL(ibv_attach_mcast, qp, &group, 0);
	CALL(ibv_detach_mcast, qp, &group, 0);
	CALL(ibv_destroy_qp, qp);
}

static void use_queues(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = { NULL, cq, cq, .cap = { 2, 2 }, .qp_type = IBV_QPT_RC };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, *bad_send;
	struct ibv_recv_wr receive = { 0 }, *bad_receive;
	struct ibv_qp *qp;
	struct ibv_wc wc;
	void *context;

	MAKE(qp, ibv_create_qp, pd, &init);
	CALL(ibv_modify_qp, qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT, .port_num = 1 },
	     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	CALL(ibv_modify_qp, qp, &attr, IBV_QP_STATE);
	CALL(ibv_query_qp, qp, &attr, IBV_QP_STATE, &init);
	CALL(ibv_req_notify_cq, cq, 0);
	CALL(ibv_post_send, qp, &send, &bad_send);
	CALL(ibv_post_recv, qp, &receive, &bad_receive);
	CALL(ibv_get_cq_event, cq->channel, &cq, &context);
	ibv_ack_cq_events(cq, 1);
	TRY(ibv_poll_cq, ibv_poll_cq(cq, 1, &wc) >= 0);
	use_memory(pd, qp);
	CALL(ibv_destroy_qp, qp);
}

static void use_verbs(void)
{
	struct ibv_comp_channel *channel;
	struct ibv_context *context;
	struct ibv_device **devices;
	struct ibv_pd *pd;
	struct ibv_cq *cq;

	MAKE(devices, ibv_get_device_list, NULL);
	MAKE(context, ibv_open_device, devices[0]);
	ibv_free_device_list(devices);
	CALL(ibv_query_device, context, &(struct ibv_device_attr){ 0 });
	CALL(ibv_query_port, context, 1, &(struct ibv_port_attr){ 0 });
	MAKE(pd, ibv_alloc_pd, context);
	MAKE(channel, ibv_create_comp_channel, context);
	MAKE(cq, ibv_create_cq, context, 4, NULL, channel, 0);
	CALL(ibv_resize_cq, cq, 8);
	use_queues(pd, cq);
	use_datagrams(pd, cq);
	CALL(ibv_destroy_cq, cq);
	CALL(ibv_destroy_comp_channel, channel);
	CALL(ibv_dealloc_pd, pd);
	ibv_close_device(context);
}

static struct rdma_cm_id *await(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	CALL(rdma_get_cm_event, channel, &event);
	assert_int_equal(event->event, type);
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

/* Returns the client; the server has no QP either. */
static struct rdma_cm_id *call(struct rdma_cm_id *listener, struct rdma_cm_id **server)
{
	struct rdma_cm_id *client;

	CALL(rdma_create_id, listener->channel, &client, NULL, RDMA_PS_TCP);
	CALL(rdma_resolve_addr, client, NULL, rdma_get_local_addr(listener), 1000);
	await(client->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	CALL(rdma_resolve_route, client, 1000);
	await(client->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	CALL(rdma_connect, client, &(struct rdma_conn_param){ .qp_num = 100 });
	*server = await(client->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	return client;
}

static void use_connections(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *server, *client = call(listener, &server);

	CALL(rdma_reject, server, NULL, 0);
	await(client->channel, RDMA_CM_EVENT_REJECTED);
	rdma_destroy_id(server);
	rdma_destroy_id(client);
	client = call(listener, &server);
	CALL(rdma_accept, server, &(struct rdma_conn_param){ .qp_num = 101 });
	await(client->channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	CALL(rdma_notify, server, IBV_EVENT_COMM_EST);
	await(client->channel, RDMA_CM_EVENT_ESTABLISHED);
	CALL(rdma_disconnect, server);
	rdma_destroy_id(server);
	rdma_destroy_id(client);
}

static void everything(char **words)
{
	struct sockaddr_storage own = cm_address("127.0.0.1", 0),
				group = cm_address("239.1.2.3", 0);
	struct rdma_event_channel *channel, *other;
	struct rdma_cm_id *id;

	use_verbs();
	TRY(rdma_create_event_channel, channel = rdma_create_event_channel());
	other = rdma_create_event_channel();
	CALL(rdma_create_id, other, &id, NULL, RDMA_PS_TCP);
	CALL(rdma_migrate_id, id, channel);
	CALL(rdma_set_option, id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){ 0 }, 1);
	CALL(rdma_bind_addr, id, (struct sockaddr *)&own);
	CALL(rdma_listen, id, 1);
	use_connections(id);
	rdma_destroy_id(id);
	CALL(rdma_create_id, other, &id, NULL, RDMA_PS_UDP);
	CALL(rdma_bind_addr, id, (struct sockaddr *)&own);
	CALL(rdma_join_multicast, id, (struct sockaddr *)&group, NULL);
	rdma_destroy_id(id);
	rdma_destroy_event_channel(channel);
	rdma_destroy_event_channel(other);
}

int main(int argc, char **argv)
{
	return scene_play((const struct scene[]){ SCENE(everything), { 0 } }, argv);
}
