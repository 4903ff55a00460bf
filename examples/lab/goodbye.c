/*
 * A client says goodbye to its server and disconnects. It passes, yet it has a bug in its teardown:
 * docs/testing-your-program.md finds it.
 *
 *	cc -g -o goodbye goodbye.c -lrdmacm -libverbs -pthread && verbatim run -- ./goodbye
 */
#include <err.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>

#define MUST(succeeded) ((succeeded) ? (void)0 : err(1, "%s", #succeeded))

static struct rdma_cm_id *open_endpoint(int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *address;
	struct ibv_qp_init_attr qp = { .cap = { 1, 1, 1, 1 }, .sq_sig_all = 1 };
	struct rdma_cm_id *id;

	MUST(!rdma_getaddrinfo("127.0.0.1", "7471", &hints, &address));
	MUST(!rdma_create_ep(&id, address, NULL, &qp));
	rdma_freeaddrinfo(address);
	return id;
}

static void *client(void *unused)
{
	static char message[] = "goodbye";
	struct rdma_cm_id *id = open_endpoint(0);
	struct ibv_mr *mr = rdma_reg_msgs(id, message, sizeof(message));

	MUST(mr);
	MUST(!rdma_connect(id, NULL));
	MUST(!rdma_post_send(id, NULL, message, sizeof(message), mr, 0));
	MUST(!rdma_disconnect(id));
	rdma_dereg_mr(mr);
	rdma_destroy_ep(id);
	return NULL;
}

/* Returns whether the message came. */
static int serve(struct rdma_cm_id *listener)
{
	char buffer[16] = "";
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct ibv_wc wc;

	MUST(!rdma_get_request(listener, &id));
	mr = rdma_reg_msgs(id, buffer, sizeof(buffer));
	MUST(mr);
	MUST(!rdma_post_recv(id, NULL, buffer, sizeof(buffer), mr));
	MUST(!rdma_accept(id, NULL));
	MUST(!rdma_get_cm_event(id->channel, &event)); /* the disconnect */
	rdma_ack_cm_event(event);
	MUST(!ibv_modify_qp(id->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
			    IBV_QP_STATE));
	MUST(rdma_get_recv_comp(id, &wc) == 1);
	printf("the server got: %s\n", wc.status ? ibv_wc_status_str(wc.status) : buffer);
	rdma_dereg_mr(mr);
	rdma_destroy_ep(id);
	return wc.status == IBV_WC_SUCCESS;
}

int main(void)
{
	struct rdma_cm_id *listener = open_endpoint(RAI_PASSIVE);
	pthread_t thread;
	int came;

	MUST(!rdma_listen(listener, 1));
	MUST(!pthread_create(&thread, NULL, client, NULL));
	came = serve(listener);
	pthread_join(thread, NULL);
	rdma_destroy_ep(listener);
	return !came;
}
