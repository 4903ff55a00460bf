/*
 * Commands written to the rdma_cm device file, on a simulated device that reaches no network.
 *
 * The input's first byte says how far to take a connection first. A run of records follows: a
 * command number, a choice of channel and ID, how much to shorten the arguments and the reply, a
 * length, and that many bytes of arguments.
 */
#include <string.h>

#include "base/lock.h"
#include "fuzz/fuzz.h"
#include "rdma_cm/rdma_cm.h"
#include "support/cm_sim.h"

#include <fcntl.h>

#define RECORD_HEADER 4
#define REMEMBERED 8
#define NONE (-1)

#define AT(type, member) offsetof(struct rdma_ucm_##type, member)
#define COMMAND(name) [RDMA_USER_CM_CMD_##name]

/* Where each command has a pointer, which must be sound, and an ID, which had better be. */
static const struct {
	int pointer, id;
} layouts[] = {
	COMMAND(CREATE_ID) = { AT(create_id, response), NONE },
	COMMAND(DESTROY_ID) = { 0, AT(destroy_id, id) },
	COMMAND(BIND_IP) = { 0, AT(bind_ip, id) },
	COMMAND(RESOLVE_IP) = { NONE, AT(resolve_ip, id) },
	COMMAND(RESOLVE_ROUTE) = { NONE, 0 },
	COMMAND(QUERY_ROUTE) = { 0, AT(query, id) },
	COMMAND(CONNECT) = { NONE, AT(connect, id) },
	COMMAND(LISTEN) = { NONE, 0 },
	COMMAND(ACCEPT) = { NONE, AT(accept, id) },
	COMMAND(REJECT) = { NONE, 0 },
	COMMAND(DISCONNECT) = { NONE, 0 },
	COMMAND(INIT_QP_ATTR) = { 0, AT(init_qp_attr, id) },
	COMMAND(GET_EVENT) = { 0, NONE },
	COMMAND(GET_OPTION) = { NONE, NONE },
	COMMAND(SET_OPTION) = { 0, AT(set_option, id) },
	COMMAND(NOTIFY) = { NONE, 0 },
	COMMAND(JOIN_IP_MCAST) = { 0, AT(join_ip_mcast, id) },
	COMMAND(LEAVE_MCAST) = { 0, AT(destroy_id, id) },
	COMMAND(MIGRATE_ID) = { 0, AT(migrate_id, id) },
	COMMAND(QUERY) = { 0, AT(query, id) },
	COMMAND(BIND) = { NONE, 0 },
	COMMAND(RESOLVE_ADDR) = { NONE, 0 },
	COMMAND(JOIN_MCAST) = { 0, AT(join_mcast, id) },
	{ NONE, NONE },
	{ NONE, 0 },
};

struct session {
	int channels[2];
	uint32_t handles[REMEMBERED];
	unsigned handle_count;
};

static void remember_new_handle(struct session *session, uint32_t command, const void *reply)
{
	const struct rdma_ucm_event_resp *event = reply;

	if (command == RDMA_USER_CM_CMD_CREATE_ID || command == RDMA_USER_CM_CMD_JOIN_MCAST ||
	    command == RDMA_USER_CM_CMD_JOIN_IP_MCAST)
		session->handles[session->handle_count++ % REMEMBERED] = *(const uint32_t *)reply;
	else if (command == RDMA_USER_CM_CMD_GET_EVENT && event->event == VB_EVENT_CONNECT_REQUEST)
		session->handles[session->handle_count++ % REMEMBERED] = event->id;
}

static bool perform(struct session *session, const uint8_t *record, const void *arguments,
		    size_t length)
{
	static uint64_t reply[8192]; /* as much as a command can ask for */
	uint32_t command = record[0] % VB_COUNT(layouts);
	bool second = record[1] & 0x80;
	uint64_t pointer = (uintptr_t)reply;
	bool done;
	struct {
		struct rdma_ucm_cmd_hdr header;
		union {
			uint8_t bytes[512];
			struct rdma_ucm_migrate_id migrate;
			struct rdma_ucm_set_option option;
		};
	} message = { { command, 512 - (record[2] & 0xf) * 34, 512 - (record[2] >> 4) * 34 } };

	memcpy(message.bytes, arguments, length);
	if (layouts[command].pointer != NONE)
		memcpy(message.bytes + layouts[command].pointer, &pointer, sizeof(pointer));
	if (layouts[command].id != NONE)
		memcpy(message.bytes + layouts[command].id,
		       &session->handles[record[1] % REMEMBERED], sizeof(uint32_t));
	if (command == RDMA_USER_CM_CMD_MIGRATE_ID)
		message.migrate.fd = session->channels[!second];
	if (command == RDMA_USER_CM_CMD_SET_OPTION) {
		message.option.optlen %= sizeof(message.bytes) / 2;
		message.option.optval = (uintptr_t)(&message.option + 1);
	}
	done = vb_file_write(session->channels[second], &message, sizeof(message)) > 0;
	if (done)
		remember_new_handle(session, command, reply);
	sim_run_for(cm_sim.sim, record[1] & 0x40 ? 100 * VB_SECOND : VB_MILLISECOND);
	return done;
}

/* The listener's is the first handle, then come two clients' and the request's. */
static void connect_partly(struct session *session, uint8_t choice)
{
	const struct sockaddr_in loopback = { AF_INET,
					      htons(CM_SIM_PORT),
					      { htonl(INADDR_LOOPBACK) } };
	struct rdma_ucm_create_id create = { .uid = 1,
					     .ps = choice & 0x80 ? RDMA_PS_UDP : RDMA_PS_TCP };
	struct rdma_ucm_resolve_route route = { .timeout_ms = 1 };
	struct rdma_ucm_connect connect = { .conn_param = { .qp_num = 1, .valid = true } };
	struct rdma_ucm_accept accept = { .uid = 1, .conn_param = { .qp_num = 2, .valid = true } };
	struct rdma_ucm_accept confirm = { 0 };
	struct rdma_ucm_resolve_ip resolve = { 0 };
	struct rdma_ucm_bind_ip bind = { 0 };
	const uint8_t nothing = 0;
#define STEP(command, handle, arguments)                                                           \
	{                                                                                          \
		{ RDMA_USER_CM_CMD_##command, handle }, &(arguments), sizeof(arguments)            \
	}
	const struct {
		uint8_t record[RECORD_HEADER];
		const void *arguments;
		size_t length;
	} steps[] = {
		STEP(CREATE_ID, 0, create),    STEP(CREATE_ID, 0, create),
		STEP(CREATE_ID, 0, create),    STEP(BIND_IP, 0, bind),
		STEP(LISTEN, 0, nothing),      STEP(RESOLVE_IP, 1, resolve),
		STEP(RESOLVE_ROUTE, 1, route), STEP(GET_EVENT, 0, nothing),
		STEP(GET_EVENT, 0, nothing),   STEP(CONNECT, 1, connect),
		STEP(GET_EVENT, 0, nothing),   STEP(ACCEPT, 3, accept),
		STEP(RESOLVE_IP, 2, resolve),  STEP(RESOLVE_ROUTE, 2, route),
		STEP(ACCEPT, 1, confirm),      STEP(DISCONNECT, 1, nothing),
	};

	memcpy(&bind.addr, &loopback, sizeof(loopback));
	memcpy(&resolve.dst_addr, &loopback, sizeof(loopback));
	/* A datagram service has no use for the last two. */
	for (size_t i = 0; i < VB_MIN(choice % 32U, VB_COUNT(steps) - (choice & 0x80 ? 2 : 0)); i++)
		if (!perform(session, steps[i].record, steps[i].arguments, steps[i].length))
			__builtin_trap();
}

/* The host's routing table chooses source addresses, and this is the one that it always has. */
static void take_loopback_address(struct sim_node *node)
{
	const union vb_address loopback = { .v4 = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } } };

	vb_address_to_gid(&loopback, node->gid.raw);
	node->port.device.port.gids[0].gid = node->gid;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct session session = { 0 };
	struct vb_device *device;

	if (!size--)
		return 0;
	cm_sim_start(false);
	take_loopback_address(cm_sim.nodes[0].node);
	device = &cm_sim.nodes[0].node->port.device;
	vb_unlock();
	for (int i = 0; i < 2; i++)
		session.channels[i] = vb_file_open(
			&vb_rdma_cm_file, (struct vb_devices){ &device, 1 }, 0, O_NONBLOCK);
	connect_partly(&session, *data++);
	while (size >= RECORD_HEADER) {
		/* An odd length stands for a long one, so that the far members can be reached. */
		size_t length = VB_MIN(data[3] * (1U + data[3] % 2), size - RECORD_HEADER);

		perform(&session, data, data + RECORD_HEADER, length);
		data += RECORD_HEADER + length;
		size -= RECORD_HEADER + length;
	}
	vb_lock();
	for (int i = 0; i < 2; i++)
		vb_notifier_close_descriptor(session.channels[i]);
	vb_work_run(false);
	if (!cm_sim_settle() || !cm_sim_at_rest())
		__builtin_trap();
	cm_sim_stop();
	return 0;
}
