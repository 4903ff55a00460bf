/*
 * One agent pings another with management datagrams of a vendor's class. Both run here, but could
 * as well be in two processes. Set VERBATIM_DEVICE to roce or ib to choose the device.
 *
 *	cc mad_ping.c $(pkg-config --cflags --libs verbatim)
 */
#include <stdio.h>
#include <stdlib.h>
#include <verbatim/verbatim.h>

#define VENDOR_CLASS 0x09
#define GET 0x01
#define GET_RESPONSE 0x81

#define CHECK(call) check(call, #call)

struct ping {
	struct verbatim_mad_header header;
	char text[VERBATIM_MAD_SIZE - sizeof(struct verbatim_mad_header)];
};

static void check(int status, const char *what)
{
	if (status) {
		fprintf(stderr, "%s: %s\n", what, verbatim_strerror(status));
		exit(1);
	}
}

/* RoCE finds a port by its GID, and InfiniBand by its LID. */
static struct verbatim_mad_address own_address(struct ibv_context *context)
{
	struct verbatim_mad_address address = { .qp_num = 1 };
	struct ibv_port_attr port;

	CHECK(-ibv_query_port(context, 1, &port));
	CHECK(ibv_query_gid(context, 1, 0, &address.grh.dgid));
	address.lid = port.lid;
	address.is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	return address;
}

static void answer_one(struct verbatim_mad *mad, uint32_t server)
{
	struct ping ping;
	struct verbatim_mad_incoming in = { .data = &ping, .capacity = sizeof(ping) };
	struct verbatim_mad_outgoing out = { .agent = server,
					     .data = &ping,
					     .length = sizeof(ping) };

	CHECK(verbatim_mad_receive(mad, server, &in, NULL));
	ping.header.method = GET_RESPONSE;
	ping.text[1] = 'o';
	out.to = in.from;
	CHECK(verbatim_mad_send(mad, &out, NULL, NULL));
}

int main(void)
{
	struct verbatim_mad_agent agent = {
		.port = 1, .qp_num = 1, .mgmt_class = VENDOR_CLASS, .class_version = 1
	};
	struct ping ping = { { 1, VENDOR_CLASS, 1, GET } }, pong;
	struct verbatim_mad_outgoing out = {
		.data = &ping, .length = sizeof(ping), .timeout_ms = 1000, .retries = 3
	};
	struct verbatim_mad_incoming in = { .data = &pong, .capacity = sizeof(pong) };
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;
	struct verbatim_mad *mad;
	uint32_t server;

	check(context ? 0 : -ENODEV, "ibv_open_device");
	CHECK(verbatim_mad_open(context, &mad));
	CHECK(verbatim_mad_register(mad, &agent, &out.agent));
	agent.methods[0] = 1 << GET;
	CHECK(verbatim_mad_register(mad, &agent, &server));

	out.to = own_address(context);
	for (int i = 1; i <= 3; i++) {
		struct verbatim_request request = { 0 };

		snprintf(ping.text, sizeof(ping.text), "ping %d", i);
		CHECK(verbatim_mad_send(mad, &out, &in, &request));
		answer_one(mad, server);
		CHECK(verbatim_request_wait(&request, VERBATIM_FOREVER));
		printf("%s: %s\n", ping.text, pong.text);
	}

	verbatim_mad_close(mad);
	ibv_close_device(context);
	ibv_free_device_list(devices);
	return 0;
}
