/*
 * flooder PORT COUNT: sends REQs for PORT of 127.0.0.1 to its own port until it is killed, and
 * writes 8 bytes to standard output when COUNT have gone. Their QP numbers are above 1.
 */
#include <endian.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <verbatim/verbatim.h>

enum {
	CM_CLASS = 7,
	CM_VERSION = 2,
	SEND = 3,
	REQ = 0x10,
	TCP_PORT_SPACE = 0x0106,
};

static struct {
	struct verbatim_mad_header header;
	uint8_t req[140];
	uint8_t ip_header[92];
} mad = { { 1, CM_CLASS, CM_VERSION, SEND } };

static void put(uint8_t *at, uint32_t value)
{
	memcpy(at, &(uint32_t){ htobe32(value) }, sizeof(value));
}

static void write_request(uint16_t port)
{
	mad.header.attribute = htobe16(REQ);
	put(mad.req + 12, TCP_PORT_SPACE << 16 | port);
	mad.req[47] = 20 << 3; /* an answer is awaited for 4 s */
	put(mad.req + 48, 0xffff0000 | IBV_MTU_1024 << 12 | 0xf0); /* P_Key, MTU and retries */
	mad.ip_header[1] = 4 << 4;
	put(mad.ip_header + 16, INADDR_LOOPBACK);
	put(mad.ip_header + 32, INADDR_LOOPBACK);
}

static struct verbatim_mad *open_own_port(struct verbatim_mad_outgoing *message)
{
	const struct verbatim_mad_agent agent = {
		.port = 1, .qp_num = 1, .mgmt_class = CM_CLASS, .class_version = CM_VERSION
	};
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices ? ibv_open_device(devices[0]) : NULL;
	struct verbatim_mad *handle;
	struct ibv_port_attr port;

	if (!context || ibv_query_port(context, 1, &port) || verbatim_mad_open(context, &handle) ||
	    verbatim_mad_register(handle, &agent, &message->agent))
		return NULL;
	message->to = (struct verbatim_mad_address){ .qp_num = 1,
						     .lid = port.lid,
						     .is_global = !port.lid };
	return ibv_query_gid(context, 1, 0, &message->to.grh.dgid) ? NULL : handle;
}

int main(int argc, char **argv)
{
	struct verbatim_mad_outgoing message = { .data = &mad, .length = sizeof(mad) };
	struct verbatim_mad *handle = argc == 3 ? open_own_port(&message) : NULL;

	if (!handle)
		return 1;
	write_request((uint16_t)strtoul(argv[1], NULL, 10));
	for (uint64_t sent = 1, count = strtoull(argv[2], NULL, 10);; sent++) {
		/* The IDs look like those of every process there could be. */
		put(mad.req, (uint32_t)sent * 0x9e3779b1);
		put(mad.req + 32, (2 + sent % 0xfffff) << 8);
		if (verbatim_mad_send(handle, &message, NULL, NULL) ||
		    (sent == count && write(STDOUT_FILENO, &sent, sizeof(sent)) < 0))
			return 1;
	}
}
