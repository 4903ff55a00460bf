/* echo server|client: a small rdma_cm program, for building with sanitizers. Exits 0 on an echo. */
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <string.h>

#define MUST(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

static char sent[65536], received[sizeof(sent)];

static void transmit(struct rdma_cm_id *id, struct ibv_mr *mr)
{
	struct ibv_wc wc;

	MUST(rdma_post_send(id, NULL, mr->addr, mr->length, mr, IBV_SEND_SIGNALED) == 0);
	MUST(rdma_get_send_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
}

int main(int argc, char **argv)
{
	bool serving = argc == 2 && strcmp(argv[1], "server") == 0;
	struct rdma_addrinfo hints = { .ai_flags = serving ? RAI_PASSIVE : 0,
				       .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1 } };
	struct rdma_cm_id *first, *id;
	struct rdma_addrinfo *address;
	struct ibv_mr *out, *in;
	struct ibv_wc wc;

	memset(sent, 'e', sizeof(sent));
	MUST(rdma_getaddrinfo("127.0.0.1", "7480", &hints, &address) == 0);
	MUST(rdma_create_ep(&first, address, NULL, &init) == 0);
	rdma_freeaddrinfo(address);
	id = first;
	if (serving)
		MUST(rdma_listen(first, 1) == 0 && rdma_get_request(first, &id) == 0);
	MUST(out = rdma_reg_msgs(id, sent, sizeof(sent)));
	MUST(in = rdma_reg_msgs(id, received, sizeof(received)));
	MUST(rdma_post_recv(id, NULL, received, sizeof(received), in) == 0);
	MUST((serving ? rdma_accept(id, NULL) : rdma_connect(id, NULL)) == 0);

	if (!serving)
		transmit(id, out);
	MUST(rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	if (serving)
		transmit(id, in);

	rdma_disconnect(id);
	rdma_dereg_mr(out);
	rdma_dereg_mr(in);
	if (serving)
		rdma_destroy_ep(id);
	rdma_destroy_ep(first);
	return memcmp(sent, received, sizeof(sent)) != 0;
}
