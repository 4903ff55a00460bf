/*
 * last_send server|client ADDRESS PORT. The server disconnects once it has the client's message,
 * and the client prints how sending that completed.
 */
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <string.h>

/* siw has a way of its own for the very shortest. */
static char message[128];

static int serve(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id;
	struct ibv_wc wc;

	return rdma_listen(listener, 1) || rdma_get_request(listener, &id) ||
	       rdma_post_recv(id, NULL, message, sizeof(message),
			      rdma_reg_msgs(id, message, sizeof(message))) ||
	       rdma_accept(id, NULL) || rdma_get_recv_comp(id, &wc) != 1 || wc.status ||
	       rdma_disconnect(id);
}

static int send_last(struct rdma_cm_id *id)
{
	struct ibv_wc wc;

	return rdma_connect(id, NULL) ||
	       rdma_post_send(id, NULL, message, sizeof(message),
			      rdma_reg_msgs(id, message, sizeof(message)), 0) ||
	       rdma_get_send_comp(id, &wc) != 1 || puts(ibv_wc_status_str(wc.status)) < 0;
}

int main(int argc, char **argv)
{
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1 }, .sq_sig_all = 1 };
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP }, *address;
	struct rdma_cm_id *id;

	hints.ai_flags = strcmp(argv[1], "server") ? 0 : RAI_PASSIVE;
	return rdma_getaddrinfo(argv[2], argv[3], &hints, &address) ||
	       rdma_create_ep(&id, address, NULL, &init) ||
	       (hints.ai_flags ? serve(id) : send_last(id));
}
