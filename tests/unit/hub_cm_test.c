/* Where the hub takes connection requests, and when it ends a port's multicast membership. */
#include "base/lock.h"
#include "base/sys.h"
#include "base/timer.h"
#include "cm/conn.h"
#include "cm/protocol.h"
#include "fabric/mailbox.h"
#include "support/hub_rig.h"
#include "support/qp_end.h"
#include "wire/mcmember.h"

enum member {
	FIRST,
	SECOND,
	THIRD,
	MEMBERS
};

enum {
	SERVICE_ID = 0x1234,
	CALLER_ID = (THIRD + 1) << VB_CM_OWNER_SHIFT | 7,
};

static int sockets[MEMBERS];

#define SAY(member, type, body) say(member, VB_CM_HUB_##type, &(body), sizeof(body))

static void say(enum member member, enum vb_cm_hub_type type, const void *body, size_t len)
{
	const struct vb_message message = { VB_SERVICE_CM, type, .body = body, .len = len };

	assert_int_equal(vb_message_write(sockets[member], &message), 0);
	hub_rig_settle();
}

static int datagrams_for(enum member member)
{
	static struct vb_message_buffer buffer;
	struct vb_message message;
	int count = 0;

	while (vb_message_read(sockets[member], &message, &buffer) == 0)
		count += message.service == VB_SERVICE_CM && message.type == VB_CM_HUB_DATAGRAM;
	return count;
}

static int join_all(void **state)
{
	const struct vb_cm_hello hello = { .net_namespace = 1 };

	vb_lock();
	for (enum member member = FIRST; member < MEMBERS; member++) {
		sockets[member] = hub_rig_join(member + 1, false);
		SAY(member, HELLO, hello);
	}
	return 0;
}

static void leave(enum member member)
{
	vb_close(&sockets[member]);
	hub_rig_settle();
}

static int leave_all(void **state)
{
	for (enum member member = FIRST; member < MEMBERS; member++)
		leave(member);
	vb_unlock();
	return 0;
}

static void call(enum vb_cm_kind kind, uint64_t tid)
{
	const struct vb_cm_message message = {
		.kind = kind, .tid = tid, .local_id = CALLER_ID, .service_id = SERVICE_ID
	};
	struct vb_cm_datagram datagram = { hub_rig_own_port, VB_QPN_GSI };

	vb_cm_encode(&message, datagram.mad);
	SAY(THIRD, DATAGRAM, datagram);
}

static void call_first_and_move_listener_to_second(uint64_t tid)
{
	const struct vb_cm_binding listener = { SERVICE_ID, .any_ipv6 = 1, .listening = 1 };

	SAY(FIRST, BIND, listener);
	call(VB_CM_REQ, tid);
	assert_int_equal(datagrams_for(FIRST), 1);
	SAY(FIRST, UNBIND, listener);
	SAY(SECOND, BIND, listener);
}

static void a_repeat_and_a_cancellation_follow_their_request(void **state)
{
	call_first_and_move_listener_to_second(1);
	call(VB_CM_REQ, 1);
	call(VB_CM_REJ, 0);
	assert_int_equal(datagrams_for(FIRST), 2);
	assert_int_equal(datagrams_for(SECOND), 0);
}

static void a_new_request_with_an_old_id_goes_to_the_new_listener(void **state)
{
	call_first_and_move_listener_to_second(2);
	call(VB_CM_REQ, 3);
	assert_int_equal(datagrams_for(FIRST), 0);
	assert_int_equal(datagrams_for(SECOND), 1);
}

/* Writes a call, which the hub reads only once it is let run. */
static void write_bind(enum member member, enum vb_cm_hub_type type,
		       const struct vb_cm_binding *binding)
{
	const struct vb_message message = { VB_SERVICE_CM, type, .call = 1, .body = binding,
					    .len = sizeof(*binding) };

	assert_int_equal(vb_message_write(sockets[member], &message), 0);
}

static int last_status_for(enum member member)
{
	static struct vb_message_buffer buffer;
	struct vb_message message;
	int status = -ENOMSG;

	hub_rig_settle();
	while (vb_message_read(sockets[member], &message, &buffer) == 0)
		status = message.status;
	return status;
}

static void a_port_is_free_once_its_holder_has_sent_the_unbind(void **state)
{
	const struct vb_cm_binding listener = { SERVICE_ID, .any_ipv6 = 1, .listening = 1 };

	SAY(FIRST, BIND, listener);
	write_bind(SECOND, VB_CM_HUB_BIND, &listener);
	assert_int_equal(last_status_for(SECOND), -EADDRNOTAVAIL);
	/* More than the hub takes from one member at a time, so the rival gets ahead. */
	for (int i = 0; i < 100; i++)
		write_bind(FIRST, VB_CM_HUB_BIND, &listener);
	write_bind(FIRST, VB_CM_HUB_UNBIND, &listener);
	write_bind(SECOND, VB_CM_HUB_BIND, &listener);
	assert_int_equal(last_status_for(SECOND), 0);
}

static void a_chosen_port_avoids_the_blocks_that_are_lent(void **state)
{
	struct vb_cm_binding any = { vb_cm_ip_service(VB_SPACE_TCP, 0), .any_ipv6 = 1 };
	struct vb_cm_set lent = { 0 };
	int in_lent_blocks = 0;

	for (uint32_t block = 0; block < VB_CM_PORT_BLOCKS; block += 2)
		vb_cm_set_add(&lent, block);
	SAY(FIRST, KEEP_PORTS, lent);
	for (any.handle = 1; any.handle <= 200; any.handle++) {
		write_bind(SECOND, VB_CM_HUB_BIND, &any);

		int port = last_status_for(SECOND);

		assert_in_range(port, VB_CM_FIRST_EPHEMERAL_PORT,
				VB_CM_FIRST_EPHEMERAL_PORT + VB_CM_EPHEMERAL_PORTS - 1);
		in_lent_blocks += vb_cm_set_has(&lent, vb_cm_port_block((uint64_t)port));
		if (any.handle != 100)
			continue;
		assert_int_equal(in_lent_blocks, 0);
		leave(FIRST);
	}
	assert_int_not_equal(in_lent_blocks, 0);
}

/* The third member becomes the administrator, and so gets the request that ends this. */
static struct vb_cm_membership watched_membership(void)
{
	const struct vb_cm_agent_claim claim = { { .methods = { UINT64_C(1) << VB_MAD_DELETE },
						   .qpn = VB_QPN_GSI,
						   .mgmt_class = VB_MAD_CLASS_SA,
						   .class_version = VB_SA_CLASS_VERSION } };
	struct vb_cm_membership membership = { .administrator = hub_rig_own_port, .handle = 1 };

	SAY(THIRD, CLAIM_AGENT, claim);
	vb_sa_request(membership.leave, VB_MAD_DELETE, VB_SA_MCMEMBER_RECORD, 0);
	return membership;
}

static void a_membership_that_is_renewed_ends_at_one_drop(void **state)
{
	const struct vb_cm_membership membership = watched_membership();

	SAY(FIRST, HOLD_MEMBERSHIP, membership);
	SAY(FIRST, HOLD_MEMBERSHIP, membership);
	SAY(FIRST, DROP_MEMBERSHIP, membership);
	assert_int_equal(datagrams_for(THIRD), 1);
}

static void a_shared_membership_ends_with_its_last_holder(void **state)
{
	const struct vb_cm_membership membership = watched_membership();

	SAY(FIRST, HOLD_MEMBERSHIP, membership);
	SAY(SECOND, HOLD_MEMBERSHIP, membership);
	SAY(FIRST, DROP_MEMBERSHIP, membership);
	assert_int_equal(datagrams_for(THIRD), 0);
	leave(SECOND);
	assert_int_equal(datagrams_for(THIRD), 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, join_all, leave_all)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_repeat_and_a_cancellation_follow_their_request),
		TEST(a_new_request_with_an_old_id_goes_to_the_new_listener),
		TEST(a_port_is_free_once_its_holder_has_sent_the_unbind),
		TEST(a_chosen_port_avoids_the_blocks_that_are_lent),
		TEST(a_membership_that_is_renewed_ends_at_one_drop),
		TEST(a_shared_membership_ends_with_its_last_holder),
	};

	vb_clock_make_virtual();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
