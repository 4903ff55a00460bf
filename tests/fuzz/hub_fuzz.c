/*
 * Members send any messages to the hub's services, and leave; other hosts send MADs.
 *
 * The input is a series of steps: the member, the action, the type, a pause in milliseconds, and a
 * body after its 16-bit length. A sound message is hard to guess, so one action takes an example
 * and changes it: the body is then a series of 16-bit offsets, each with a byte.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/lock.h"
#include "base/random.h"
#include "base/storage.h"
#include "base/sys.h"
#include "base/timer.h"
#include "cm/protocol.h"
#include "fuzz/fuzz.h"
#include "hub/internal.h"
#include "subnet/protocol.h"
#include "support/hub_rig.h"
#include "wire/transport.h"

#define MEMBERS 3
#define STEP_LEN 6
#define IS_CALL 0x80
#define SERVICE_ID 0x1234

/* The first few send a message to the service of that number. */
enum action {
	SEND_EXAMPLE = VB_SERVICE_COUNT,
	COME_FROM_NETWORK,
	WRITE_FILE, /* which goes with the next message */
	WRITE_TABLE,
	GREET,
	LEAVE,
	ACTIONS,
};

#define EXAMPLE(service_id, kind, body_type, ...)                                                  \
	{                                                                                          \
		.service = VB_SERVICE_##service_id, .type = (kind),                                \
		.body = &(const body_type){ __VA_ARGS__ }, .len = sizeof(body_type)                \
	}

struct multicast_packet {
	struct vb_group_id group;
	uint8_t packet[VB_BTH_LEN + VB_DETH_LEN];
};

static const struct vb_message examples[] = {
	EXAMPLE(CORE, VB_CORE_INTRODUCE, struct vb_introduction, 1),
	EXAMPLE(CORE, VB_CORE_WIRE_PORT, uint16_t, 1),
	EXAMPLE(MULTICAST, VB_MULTICAST_JOIN, struct vb_group_id, .mlid = 0xc000),
	EXAMPLE(MULTICAST, VB_MULTICAST_LEAVE, struct vb_group_id, .mlid = 0xc000),
	EXAMPLE(MULTICAST, VB_MULTICAST_PACKET, struct multicast_packet, { .mlid = 0xc000 },
		{ VB_IB_UD | VB_OP_SEND_ONLY, 0, 0xff, 0xff }),
	EXAMPLE(CM, VB_CM_HUB_HELLO, struct vb_cm_hello, 0),
	EXAMPLE(CM, VB_CM_HUB_BIND, struct vb_cm_binding, SERVICE_ID, .any_ipv4 = 1, .any_ipv6 = 1,
		.listening = 1),
	EXAMPLE(CM, VB_CM_HUB_BIND, struct vb_cm_binding, 0x1060000, HUB_RIG_LOOPBACK),
	EXAMPLE(CM, VB_CM_HUB_UNBIND, struct vb_cm_binding, SERVICE_ID),
	EXAMPLE(CM, VB_CM_HUB_LOCATE, struct vb_cm_target, SERVICE_ID),
	EXAMPLE(CM, VB_CM_HUB_PROBE, uint16_t, 0),
	EXAMPLE(CM, VB_CM_HUB_LEND_PORTS, struct vb_cm_set, { 0 }),
	EXAMPLE(CM, VB_CM_HUB_LOOK_FOR, struct vb_cm_set, { 0x1e }),
	EXAMPLE(CM, VB_CM_HUB_CLAIM_AGENT, struct vb_cm_agent_claim,
		{ { 0xe }, .qpn = VB_QPN_GSI, .mgmt_class = 9, .class_version = 2 }),
	EXAMPLE(CM, VB_CM_HUB_RELEASE_AGENT, struct vb_cm_agent_claim, .id = 0),
	EXAMPLE(CM, VB_CM_HUB_HOLD_MEMBERSHIP, struct vb_cm_membership, .handle = 1),
	EXAMPLE(CM, VB_CM_HUB_DROP_MEMBERSHIP, struct vb_cm_membership, .handle = 1),
	EXAMPLE(SUBNET, VB_SUBNET_ATTACH, struct vb_subnet_request, ""),
	EXAMPLE(SUBNET, VB_SUBNET_ATTACH, struct vb_subnet_request, .has_file = 1),
	EXAMPLE(SUBNET, VB_SUBNET_HOLD, struct vb_subnet_request, .keep = 1),
	EXAMPLE(SUBNET, VB_SUBNET_CABLE, struct vb_subnet_cable, "a", 1),
	EXAMPLE(SUBNET, VB_SUBNET_REACH, struct vb_subnet_reach, 1, 0xffff, 1),
	EXAMPLE(SUBNET, VB_SUBNET_MANAGER, uint8_t, 1),
};

static int file = -1;
static int sockets[MEMBERS];

static void settle(void)
{
	static struct vb_message_buffer buffer;
	struct vb_message message;

	hub_rig_settle();
	for (int i = 0; i < MEMBERS; i++)
		while (sockets[i] >= 0 && vb_message_read(sockets[i], &message, &buffer) == 0)
			vb_message_close_fds(&message);
}

static void join(unsigned int member)
{
	sockets[member] = hub_rig_join(member + 1, member == 0);
	settle();
}

static void leave(unsigned int member)
{
	vb_close(&sockets[member]);
	settle();
}

static void change(void *body, size_t size, const uint8_t *changes, size_t len)
{
	for (; len >= 3; changes += 3, len -= 3)
		((uint8_t *)body)[vb_be16(changes) % size] = changes[2];
}

static void greet(const uint8_t *changes, size_t len)
{
	struct vb_hello hello = { 0 };
	int fd = hub_rig_connect();

	memcpy(hello.build_id, vb_build_id, sizeof(hello.build_id));
	change(&hello, sizeof(hello), changes, len);
	vb_message_write(fd,
			 &(struct vb_message){ .call = 1, .body = &hello, .len = sizeof(hello) });
	settle();
	close(fd);
}

static void write_file(const void *bytes, size_t len)
{
	vb_close(&file);
	file = vb_memory_file("fuzz", 0);
	if (vb_write(file, bytes, len) < 0 ||
	    fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK))
		abort();
}

/* One connection in the given state, with the next member. */
static void write_table(unsigned int member, uint8_t state, const uint8_t *changes, size_t len)
{
	const struct vb_cm_record record = { .state = state % VB_CM_STATE_COUNT,
					     .local_id = (member + 1) << VB_CM_OWNER_SHIFT,
					     .remote_id = (member + 2) << VB_CM_OWNER_SHIFT,
					     .peer = hub_rig_own_port };
	uint8_t table[offsetof(struct vb_cm_table, records) + sizeof(record)] = { 0 };

	memcpy(table + offsetof(struct vb_cm_table, used), &(uint32_t){ 1 }, sizeof(uint32_t));
	memcpy(table + offsetof(struct vb_cm_table, records), &record, sizeof(record));
	change(table, sizeof(table), changes, len);
	write_file(table, sizeof(table));
}

static struct vb_cm_datagram example_datagram(unsigned int number, const uint8_t *changes,
					      size_t len)
{
	struct vb_cm_datagram datagram = { hub_rig_own_port, VB_QPN_GSI };

	vb_cm_encode(&(struct vb_cm_message){ .kind = VB_CM_REQ +
						      number % (VB_CM_SIDR_REP - VB_CM_REQ + 1),
					      .service_id = SERVICE_ID },
		     datagram.mad);
	change(&datagram, sizeof(datagram), changes, len);
	return datagram;
}

/* No member may have a UDP port opened. */
static void say(uint8_t speaker, struct vb_message message)
{
	message.call = speaker & IS_CALL;
	message.fd_count = file >= 0;
	message.fds[0] = file;
	if (message.service != VB_SERVICE_CORE || message.type != VB_CORE_NETWORK)
		vb_message_write(sockets[speaker % MEMBERS], &message);
	vb_close(&file);
}

/* The numbers beyond the examples are datagrams. */
static void say_example(uint8_t speaker, uint8_t number, const uint8_t *changes, size_t len)
{
	static struct vb_message_buffer buffer;
	const struct vb_cm_datagram datagram = example_datagram(number, NULL, 0);
	struct vb_message message = { VB_SERVICE_CM, VB_CM_HUB_DATAGRAM, .body = &datagram,
				      .len = sizeof(datagram) };

	if (number % (2 * VB_COUNT(examples)) < VB_COUNT(examples))
		message = examples[number % VB_COUNT(examples)];
	message.body = memcpy(buffer.bytes, message.body, message.len);
	change(buffer.bytes, message.len, changes, len);
	say(speaker, message);
}

static void take_step(const uint8_t *step, const uint8_t *body, size_t len)
{
	unsigned int member = step[0] % MEMBERS;
	uint8_t action = step[1] % ACTIONS, type = step[2];

	if (action < VB_SERVICE_COUNT) {
		say(step[0], (struct vb_message){ action, type, .body = body, .len = len });
	} else if (action == SEND_EXAMPLE) {
		say_example(step[0], type, body, len);
	} else if (action == COME_FROM_NETWORK) {
		struct vb_cm_datagram datagram = example_datagram(type, body, len);

		vb_hub_cm_service.from_network(datagram.peer.local_gid, datagram.peer.gid,
					       datagram.mad, VB_MAD_LEN);
	} else if (action == WRITE_FILE) {
		write_file(body, len);
	} else if (action == WRITE_TABLE) {
		write_table(member, type, body, len);
	} else if (action == GREET) {
		greet(body, len);
	} else {
		leave(member);
		join(member);
	}
	settle();
	vb_clock_advance(vb_now() + step[3] * VB_MILLISECOND);
}

/* With its members gone, a hub must soon have nothing left to do. */
static void expect_rest(void)
{
	vb_clock_advance(vb_now() + 2 * VB_SECOND * VB_SUBNET_KEEP_SECONDS);
	for (int i = 0; i < VB_SERVICE_COUNT; i++)
		if (hub_rig_clients || (vb_hub_services[i]->busy && vb_hub_services[i]->busy()))
			abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!vb_clock_is_virtual())
		vb_clock_make_virtual();
	vb_lock();
	vb_random_seed(1);
	for (int i = 0; i < MEMBERS; i++)
		sockets[i] = -1;
	for (unsigned int i = 0; i < MEMBERS; i++)
		join(i);
	while (size >= STEP_LEN) {
		size_t len = VB_MIN(vb_be16(data + 4), size - STEP_LEN);

		take_step(data, data + STEP_LEN, len);
		data += STEP_LEN + len;
		size -= STEP_LEN + len;
	}
	vb_close(&file);
	for (unsigned int i = 0; i < MEMBERS; i++)
		leave(i);
	expect_rest();
	vb_unlock();
	return 0;
}
