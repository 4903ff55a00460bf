/*
 * Copies standard input to another host over two rails, and carries on if one of them fails. It
 * uses only libibverbs and librdmacm; docs/hosts.md runs it.
 *
 *   two_rails > copy                        receives
 *   two_rails ADDRESS ADDRESS < original    sends, to the receiver's address on each rail
 */
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define PORT "7471"
#define RAILS 2
#define CHUNK 65536
#define ACK_TIMEOUT 13 /* 34 ms a try, where the default would take seconds to notice a failure */

static struct {
	char bytes[64 << 20];
	uint64_t length; /* sent last */
} data;

/* Each rail is a device of its own, with its own key. */
static struct rail {
	struct rdma_cm_id *id;
	struct ibv_mr *region;
	struct target {
		uint64_t address;
		uint32_t key;
	} target;
	unsigned chunks;
	int has_failed;
} rails[RAILS];

static void must(int succeeded, const char *what)
{
	if (!succeeded)
		err(1, "%s", what);
}

static struct rdma_cm_id *open_endpoint(const char *host)
{
	struct rdma_addrinfo hints = { .ai_flags = host ? 0 : RAI_PASSIVE,
				       .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr queues = { .cap = { 1, 1, 1, 1 }, .sq_sig_all = 1 };
	struct rdma_addrinfo *address;
	struct rdma_cm_id *id;

	if (rdma_getaddrinfo(host, PORT, &hints, &address))
		errx(1, "cannot resolve %s", host ? host : "the wildcard");
	must(!rdma_create_ep(&id, address, NULL, &queues), "rdma_create_ep");
	rdma_freeaddrinfo(address);
	return id;
}

static void accept_rail(struct rdma_cm_id *listener, struct rail *rail)
{
	struct rdma_conn_param answer = { &rail->target, sizeof(rail->target) };

	must(!rdma_get_request(listener, &rail->id), "rdma_get_request");
	rail->region = rdma_reg_write(rail->id, &data, sizeof(data));
	must(rail->region != NULL, "rdma_reg_write");
	rail->target = (struct target){ (uintptr_t)data.bytes, rail->region->rkey };
	must(!rdma_post_recv(rail->id, NULL, &data.length, sizeof(data.length), rail->region),
	     "rdma_post_recv");
	must(!rdma_accept(rail->id, &answer), "rdma_accept");
}

static void receive(void)
{
	struct rdma_cm_id *listener = open_endpoint(NULL);
	struct ibv_wc done;

	must(!rdma_listen(listener, RAILS), "rdma_listen");
	for (int i = 0; i < RAILS; i++)
		accept_rail(listener, &rails[i]);
	for (int i = 0; ibv_poll_cq(rails[i].id->recv_cq, 1, &done) < 1; i = (i + 1) % RAILS)
		usleep(1000);
	if (done.status || data.length > sizeof(data.bytes))
		errx(1, "the sender has given up");
	must(fwrite(data.bytes, 1, data.length, stdout) == data.length && !fflush(stdout), "write");
}

static void connect_rail(const char *host, struct rail *rail)
{
	uint8_t timeout = ACK_TIMEOUT;

	rail->id = open_endpoint(host);
	rail->region = rdma_reg_msgs(rail->id, &data, sizeof(data));
	must(rail->region != NULL, "rdma_reg_msgs");
	must(!rdma_set_option(rail->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
			      sizeof(timeout)),
	     "rdma_set_option");
	must(!rdma_connect(rail->id, NULL), host);
	memcpy(&rail->target, rail->id->event->param.conn.private_data, sizeof(rail->target));
}

/* The next `length` bytes, or with none the total. Writing the same bytes twice does no harm. */
static enum ibv_wc_status try_on(struct rail *rail, size_t length)
{
	struct ibv_wc done;

	if (length)
		must(!rdma_post_write(rail->id, NULL, data.bytes + data.length, length,
				      rail->region, 0, rail->target.address + data.length,
				      rail->target.key),
		     "rdma_post_write");
	else
		must(!rdma_post_send(rail->id, NULL, &data.length, sizeof(data.length),
				     rail->region, 0),
		     "rdma_post_send");
	must(rdma_get_send_comp(rail->id, &done) == 1, "rdma_get_send_comp");
	return done.status;
}

static void transfer(unsigned first, size_t length)
{
	for (unsigned i = first; i < first + RAILS; i++) {
		struct rail *rail = &rails[i % RAILS];

		if (rail->has_failed)
			continue;

		enum ibv_wc_status status = try_on(rail, length);

		if (!status) {
			rail->chunks += length > 0;
			return;
		}
		rail->has_failed = 1;
		printf("%s: %s\n", rail->id->verbs->device->name, ibv_wc_status_str(status));
	}
	errx(1, "no rail is left");
}

static void send_all(char **hosts)
{
	size_t length = CHUNK;

	for (int i = 0; i < RAILS; i++)
		connect_rail(hosts[i], &rails[i]);
	for (unsigned turn = 0; length; turn++) {
		if (data.length + CHUNK > sizeof(data.bytes))
			errx(1, "the input must be under %zu bytes", sizeof(data.bytes) - CHUNK);
		length = fread(data.bytes + data.length, 1, CHUNK, stdin);
		must(!ferror(stdin), "read");
		transfer(turn, length);
		data.length += length;
	}
	for (int i = 0; i < RAILS; i++)
		printf("%s: %u chunks\n", rails[i].id->verbs->device->name, rails[i].chunks);
}

int main(int argc, char **argv)
{
	if (argc == 1)
		receive();
	else if (argc == 1 + RAILS)
		send_all(argv + 1);
	else
		errx(2, "usage: two_rails [ADDRESS ADDRESS]");
	return 0;
}
