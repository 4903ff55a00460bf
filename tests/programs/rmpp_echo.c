/*
 * Long messages by libibumad, and so by Linux's own RMPP, for native/rmpp_echo.c at the other end.
 *
 *	rmpp_echo serve            until it is killed, since the kernel may still be sending
 *	rmpp_echo ask GID_INDEX GID
 */
#include <arpa/inet.h>
#include <err.h>
#include <infiniband/umad.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/rmpp_echo.h"

#define GSI_QKEY ((int)0x80010000)

static struct ib_user_mad *sent, *received;
static uint32_t agent;
static int port;

static int receive(void)
{
	int len = ECHO_LONGEST;

	if (umad_recv(port, received, &len, -1) < 0 || umad_status(received))
		errx(1, "cannot receive: status %d", umad_status(received));
	return len;
}

static void serve(void)
{
	puts("serving");
	fflush(stdout);
	for (;;) {
		int len = receive();

		received->data[ECHO_METHOD_AT] = ECHO_GET_RESPONSE;
		received->addr.qkey = htobe32((uint32_t)GSI_QKEY);
		if (umad_send(port, (int)agent, received, len, 0, 0))
			err(1, "cannot answer");
	}
}

static void ask(const char *gid_index, const char *gid)
{
	umad_set_addr(sent, 0, 1, 0, GSI_QKEY);
	sent->addr.grh_present = 1;
	sent->addr.hop_limit = 64;
	sent->addr.gid_index = (uint8_t)strtoul(gid_index, NULL, 10);
	inet_pton(AF_INET6, gid, sent->addr.gid);
	for (size_t i = 0; i < ECHO_COUNT; i++) {
		int len = echo_lengths[i];

		echo_compose(sent->data, len, (uint8_t)(i + 1));
		if (umad_send(port, (int)agent, sent, len, ECHO_PATIENCE_MS, 0))
			err(1, "cannot ask");
		if (receive() != len ||
		    memcmp(sent->data + ECHO_DATA_AT, received->data + ECHO_DATA_AT,
			   (size_t)(len - ECHO_DATA_AT)) != 0)
			errx(1, "%d bytes came back as others", len);
		printf("%d bytes came back\n", len);
	}
}

int main(int argc, char **argv)
{
	struct umad_reg_attr attr = { .mgmt_class = ECHO_CLASS,
				      .mgmt_class_version = 1,
				      .method_mask = { argc == 4 ? 0 : 1 << ECHO_GET },
				      .oui = ECHO_OUI,
				      .rmpp_version = 1 };

	port = umad_open_port("rxe0", 0); /* by number, it finds only InfiniBand ports */
	if (port < 0 || umad_register2(port, &attr, &agent))
		errx(1, "cannot open the port");
	sent = calloc(1, sizeof(*sent) + ECHO_LONGEST);
	received = calloc(1, sizeof(*received) + ECHO_LONGEST);
	if (argc == 4)
		ask(argv[2], argv[3]);
	else
		serve();
	return 0;
}
