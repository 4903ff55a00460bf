/* The native MAD API and the umad file when memory is short, or nobody reads. */
#include <rdma/ib_user_mad.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <verbatim/mad.h>

#include <cmocka.h>

#include "base/alloc.h"
#include "base/lock.h"
#include "device_file/device_file.h"
#include "support/cm_sim.h"
#include "verbs/device.h"

#define CLASS 0x09

/* Repeats a call, with one more allocation each time, for as long as it fails for lack of them. */
#define WITH_LEAST_MEMORY(call)                                                                    \
	do {                                                                                       \
		long result = -ENOMEM, successes = 0;                                              \
		while (result == -ENOMEM) {                                                        \
			vb_alloc_fail_after(successes++);                                          \
			result = (call);                                                           \
			vb_alloc_fail_after(-1);                                                   \
		}                                                                                  \
		assert_true(result >= 0 && successes > 1);                                         \
	} while (0)

static struct vb_mad_port *const port = &cm_sim.nodes[0].port;
static struct vb_device device = {
	.head = &device, .ports = { &device }, .port_num = 1, .attr.phys_port_cnt = 1
};
static const uint8_t message[VB_MAD_LEN] = { 1, CLASS, 1, VB_MAD_SEND };

static int start(void **state)
{
	cm_sim_start(true);
	device.connector = &cm_sim.nodes[0].cm.connector;
	device.port.attr.pkey_tbl_len = 1;
	device.users = 1; /* its context */
	return 0;
}

static int shut_down(void **state)
{
	cm_sim_stop();
	return 0;
}

/* Returns how many were kept. */
static uint64_t arrive(uint64_t count)
{
	const struct vb_mad_addr from = cm_sim_address(&cm_sim.nodes[1]);
	uint64_t dropped = port->dropped;

	for (uint64_t i = 0; i < count; i++)
		vb_mad_port_receive(port, VB_QPN_GSI, &from, message, sizeof(message));
	return count - (port->dropped - dropped);
}

static void drops_what_finds_no_room(uint64_t room)
{
	vb_alloc_fail_after(0);
	assert_int_equal(arrive(1), 0);
	vb_alloc_fail_after(-1);
	assert_int_equal(arrive(room + 100), room);
}

static void the_native_api_recovers(void **state)
{
	const struct verbatim_mad_agent agent = {
		.port = 1, .qp_num = 1, .mgmt_class = CLASS, .class_version = 1, .methods = { 8 }
	};
	struct verbatim_mad_outgoing out = { .to = { 1, .lid = 1 }, message, sizeof(message) };
	uint8_t received[VB_MAD_LEN];
	struct verbatim_mad_incoming in = { received, sizeof(received) };
	struct vb_context context = { &device };
	struct verbatim_request request = { 0 };
	struct verbatim_mad *mad;

	vb_unlock();
	WITH_LEAST_MEMORY(verbatim_mad_open(&context.verbs.context, &mad));
	WITH_LEAST_MEMORY(verbatim_mad_register(mad, &agent, &out.agent));
	vb_lock();
	drops_what_finds_no_room(16384);
	vb_unlock();
	assert_int_equal(verbatim_mad_receive(mad, out.agent, &in, NULL), 0);
	vb_lock();
	assert_int_equal(arrive(2), 1);
	vb_unlock();
	WITH_LEAST_MEMORY(verbatim_mad_send(mad, &out, NULL, &request));
	verbatim_mad_close(mad);
	vb_lock();
}

static void the_umad_file_recovers(void **state)
{
	struct ib_user_mad_reg_req2 agent = {
		.qpn = 1, .mgmt_class = CLASS, .mgmt_class_version = 1, .method_mask = { 8 }
	};
	struct vb_file *file = calloc(1, vb_umad_file.size);
	struct {
		struct ib_user_mad_hdr header;
		uint8_t mad[VB_MAD_LEN];
	} packet;

	assert_int_equal(vb_notifier_open(&file->notifier), 0);
	file->devices = (struct vb_devices){ &(struct vb_device *){ &device }, 1 };
	assert_int_equal(vb_umad_file.open(file, 0), 0);
	WITH_LEAST_MEMORY(vb_umad_file.ioctl(file, IB_USER_MAD_REGISTER_AGENT2, &agent));
	drops_what_finds_no_room((32 << 20) / VB_MAD_LEN);
	assert_int_equal(vb_umad_file.read(file, &packet, sizeof(packet)), sizeof(packet));
	assert_int_equal(arrive(2), 1);
	WITH_LEAST_MEMORY(vb_umad_file.write(file, &packet, sizeof(packet)));
	vb_umad_file.release(file);
	vb_notifier_close(&file->notifier, file->notifier.fd);
	free(file);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(the_native_api_recovers, start, shut_down),
		cmocka_unit_test_setup_teardown(the_umad_file_recovers, start, shut_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
