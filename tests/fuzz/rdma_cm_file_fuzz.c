/*
 * Commands written to the rdma_cm device file, on a simulated device that reaches no network.
 *
 * The input is a run of records: a command number, a choice of channel and ID, how much to shorten
 * the arguments and the reply, a length, and that many bytes of arguments.
 */
#include <string.h>

#include "abi/devices.h"
#include "abi/rdma_cm.h"
#include "base/lock.h"
#include "fuzz/fuzz.h"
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

int vb_process_device(struct vb_device **device)
{
	*device = &cm_sim.nodes[0].node->port.device;
	return 0;
}

static void remember_new_handle(struct session *session, uint32_t command, const void *reply)
{
	const struct rdma_ucm_event_resp *event = reply;

	if (command == RDMA_USER_CM_CMD_CREATE_ID || command == RDMA_USER_CM_CMD_JOIN_MCAST ||
	    command == RDMA_USER_CM_CMD_JOIN_IP_MCAST)
		session->handles[session->handle_count++ % REMEMBERED] = *(const uint32_t *)reply;
	else if (command == RDMA_USER_CM_CMD_GET_EVENT && event->event == VB_EVENT_CONNECT_REQUEST)
		session->handles[session->handle_count++ % REMEMBERED] = event->id;
}

static void perform(struct session *session, const uint8_t *record, size_t length)
{
	static uint64_t reply[8192]; /* as much as a command can ask for */
	uint32_t command = record[0] % VB_COUNT(layouts);
	bool second = record[1] & 0x80;
	uint64_t pointer = (uintptr_t)reply;
	struct {
		struct rdma_ucm_cmd_hdr header;
		union {
			uint8_t bytes[512];
			struct rdma_ucm_migrate_id migrate;
			struct rdma_ucm_set_option option;
		};
	} message = { { command, 512 - (record[2] & 0xf) * 34, 512 - (record[2] >> 4) * 34 } };

	memcpy(message.bytes, record + RECORD_HEADER, length);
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
	if (vb_file_write(session->channels[second], &message, sizeof(message)) > 0)
		remember_new_handle(session, command, reply);
	sim_run_for(cm_sim.sim, record[1] & 0x40 ? 100 * VB_SECOND : VB_MILLISECOND);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct session session = { 0 };

	cm_sim_start(false);
	vb_unlock();
	for (int i = 0; i < 2; i++)
		session.channels[i] = vb_file_open(&vb_rdma_cm_file, NULL, 0, O_NONBLOCK);
	while (size >= RECORD_HEADER) {
		/* An odd length stands for a long one, so that the far members can be reached. */
		size_t length = VB_MIN(data[3] * (1U + data[3] % 2), size - RECORD_HEADER);

		perform(&session, data, length);
		data += RECORD_HEADER + length;
		size -= RECORD_HEADER + length;
	}
	for (int i = 0; i < 2; i++)
		vb_file_close(session.channels[i]);
	vb_lock();
	if (!cm_sim_settle() || !cm_sim_at_rest())
		__builtin_trap();
	cm_sim_stop();
	return 0;
}
