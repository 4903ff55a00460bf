/*
 * Long messages by the native API, for programs/rmpp_echo.c at the other end.
 *
 *	rmpp_echo serve
 *	rmpp_echo ask GID_INDEX GID
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <verbatim/verbatim.h>

#include "support/rmpp_echo.h"

static uint8_t sent[ECHO_LONGEST], received[ECHO_LONGEST];
static struct verbatim_mad_incoming in = { received, sizeof(received) };
static struct verbatim_mad_outgoing out;
static struct verbatim_mad *mad;

static void check(int status)
{
	if (status)
		errx(1, "%s", verbatim_strerror(status));
}

static void serve(void)
{
	puts("serving");
	for (size_t i = 0; i < ECHO_COUNT; i++) {
		check(verbatim_mad_receive(mad, out.agent, &in, NULL));
		received[ECHO_METHOD_AT] = ECHO_GET_RESPONSE;
		out = (struct verbatim_mad_outgoing){ out.agent, in.from, received, in.length };
		check(verbatim_mad_send(mad, &out, NULL, NULL));
	}
}

static void ask(const char *gid_index, const char *gid)
{
	out.to = (struct verbatim_mad_address){ .qp_num = 1, .is_global = 1, .grh.hop_limit = 64 };
	out.to.grh.sgid_index = (uint8_t)strtoul(gid_index, NULL, 10);
	inet_pton(AF_INET6, gid, &out.to.grh.dgid);
	out.data = sent;
	out.timeout_ms = ECHO_PATIENCE_MS;
	for (size_t i = 0; i < ECHO_COUNT; i++) {
		out.length = (size_t)echo_lengths[i];
		echo_compose(sent, echo_lengths[i], (uint8_t)(i + 1));
		check(verbatim_mad_send(mad, &out, &in, NULL));
		if (in.length != out.length || memcmp(sent + ECHO_DATA_AT, received + ECHO_DATA_AT,
						      in.length - ECHO_DATA_AT) != 0)
			errx(1, "%zu bytes came back as %zu others", out.length, in.length);
		printf("%zu bytes came back\n", in.length);
	}
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = ibv_open_device(devices[0]);
	const struct verbatim_mad_agent agent = { .port = 1,
						  .qp_num = 1,
						  .mgmt_class = ECHO_CLASS,
						  .class_version = 1,
						  .oui = ECHO_OUI,
						  .methods = { argc == 4 ? 0 : 1 << ECHO_GET },
						  .flags = VERBATIM_MAD_RMPP };

	check(verbatim_mad_open(context, &mad));
	check(verbatim_mad_register(mad, &agent, &out.agent));
	if (argc == 4)
		ask(argv[2], argv[3]);
	else
		serve();
	verbatim_mad_close(mad);
	ibv_free_device_list(devices);
	return ibv_close_device(context);
}
