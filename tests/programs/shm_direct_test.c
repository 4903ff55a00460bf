/* devices: roce */
/* Direct copies. Only a direct copy can complete while its target is stopped, which proves one. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "programs/support/remote.h"

#define LEN 100000
#define WARM_UP_TRIES 50

enum order {
	DEREGISTER,
	ENTER_ERROR,
	FORBID_WRITES,
	NOTHING,
};

static struct qp_end here;
static struct remote target;

static void post(enum ibv_wr_opcode opcode, size_t offset, uint32_t len)
{
	end_post(&here, end_request(&here, &target.end, opcode, offset, len));
}

static void carry_out(enum order order)
{
	struct ibv_qp_attr attr = { .qp_access_flags = IBV_ACCESS_REMOTE_READ };

	if (order == DEREGISTER)
		assert_int_equal(ibv_dereg_mr(here.mr), 0);
	else if (order == ENTER_ERROR)
		end_move(&here, IBV_QPS_ERR);
	else if (order == FORBID_WRITES)
		assert_int_equal(ibv_modify_qp(here.qp, &attr, IBV_QP_ACCESS_FLAGS), 0);
}

static void be_target(struct remote *parent)
{
	prctl(PR_SET_PTRACER, parent->pid); /* for hosts with Yama */
	local_open(&here, IBV_QPT_RC);
	end_post_recv(&here, 0, LEN);
	remote_connect(parent, &here);
	for (struct rusage usage;;) {
		carry_out((enum order)remote_hear(parent));
		assert_int_equal(getrusage(RUSAGE_SELF, &usage), 0);
		remote_tell(parent, (uint64_t)usage.ru_nvcsw);
	}
}

/* Returns how often the target's threads have gone to sleep so far. */
static uint64_t order(enum order what)
{
	remote_tell(&target, what);
	return remote_hear(&target);
}

/* Leaves the target stopped if a write went directly. */
static bool goes_direct(void)
{
	struct ibv_wc wc;

	for (int i = 0; i < WARM_UP_TRIES; i++) {
		remote_stop(&target);
		post(IBV_WR_RDMA_WRITE, 0, 8);
		if (ibv_poll_cq(here.send_cq, 1, &wc) == 1)
			return wc.status == IBV_WC_SUCCESS;
		remote_continue(&target);
		end_sent(&here, IBV_WC_SUCCESS);
		usleep(1000 + (unsigned int)i * 100);
	}
	return false;
}

static void meet_target(void)
{
	remote_start(&target, be_target);
	local_open(&here, IBV_QPT_RC);
	here.attr.timeout = 10;
	remote_connect(&target, &here);
}

static int open_direct(void **state)
{
	meet_target();
	assert_true(goes_direct());
	return 0;
}

static int close_target(void **state)
{
	remote_kill(&target);
	local_close(&here);
	return 0;
}

static void write_and_read_back(void **state)
{
	static uint8_t expected[LEN + 2];

	fill_pattern(expected + 1, LEN, 3);
	memset(here.memory, 0xff, sizeof(expected));
	memcpy(here.memory + 1, expected + 1, LEN);
	post(IBV_WR_RDMA_WRITE, 1, LEN);
	end_sent(&here, IBV_WC_SUCCESS);
	memset(here.memory, 0xff, sizeof(expected));
	post(IBV_WR_RDMA_READ, 0, sizeof(expected));
	assert_int_equal(end_sent(&here, IBV_WC_SUCCESS).byte_len, sizeof(expected));
	assert_memory_equal(here.memory, expected, sizeof(expected));
}

static void they_do_not_wake_the_target(void **state)
{
	const uint64_t copies = 400;

	remote_continue(&target);

	uint64_t sleeps = order(NOTHING);

	for (uint64_t i = 0; i < copies; i++) {
		post(i % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 0, 8);
		end_sent(&here, IBV_WC_SUCCESS);
		usleep(100);
	}
	assert_in_range(order(NOTHING) - sleeps, 0, copies / 4);
}

static void waits_for_target(enum ibv_wr_opcode opcode)
{
	post(opcode, 0, 8);
	post(IBV_WR_RDMA_WRITE, 8, 8);
	usleep(20000);
	end_expect_no_completion(&here);
	remote_continue(&target);
	assert_int_equal(end_sent(&here, IBV_WC_SUCCESS).wr_id, 0);
	assert_int_equal(end_sent(&here, IBV_WC_SUCCESS).wr_id, 8);
}

static void a_write_does_not_overtake_a_send(void **state)
{
	waits_for_target(IBV_WR_SEND);
}

static void immediate_data_uses_the_ring(void **state)
{
	waits_for_target(IBV_WR_RDMA_WRITE_WITH_IMM);
}

static void atomics_use_the_ring(void **state)
{
	waits_for_target(IBV_WR_ATOMIC_FETCH_AND_ADD);
}

static void one_byte_too_far_is_refused(void **state)
{
	struct end_request request = end_request(&here, &target.end, IBV_WR_RDMA_WRITE, 0, 8);

	request.wr.wr.rdma.remote_addr += REMOTE_MEMORY - 8;
	end_post(&here, request);
	end_sent(&here, IBV_WC_SUCCESS);
	request.wr.wr.rdma.remote_addr++;
	end_post(&here, request);
	remote_continue(&target);
	end_sent(&here, IBV_WC_REM_ACCESS_ERR);
}

static void a_wrong_key_is_refused(void **state)
{
	remote_continue(&target);
	target.mr.rkey ^= 1;
	post(IBV_WR_RDMA_READ, 0, 8);
	end_sent(&here, IBV_WC_REM_ACCESS_ERR);
}

static void deregistration_ends_the_grant(void **state)
{
	remote_continue(&target);
	order(DEREGISTER);
	post(IBV_WR_RDMA_WRITE, 0, 8);
	end_sent(&here, IBV_WC_REM_ACCESS_ERR);
}

static void a_qp_error_ends_the_grant(void **state)
{
	remote_continue(&target);
	order(ENTER_ERROR);
	post(IBV_WR_RDMA_WRITE, 0, 8);
	end_sent(&here, IBV_WC_RETRY_EXC_ERR);
}

static void the_qps_rights_apply(void **state)
{
	struct ibv_wc wc;

	remote_continue(&target);
	order(FORBID_WRITES);
	for (int i = 0; i < 3; i++) {
		post(IBV_WR_RDMA_READ, 0, 8);
		end_sent(&here, IBV_WC_SUCCESS);
	}
	post(IBV_WR_RDMA_WRITE, 0, 8);
	while (ibv_poll_cq(here.send_cq, 1, &wc) == 0)
		continue;
	assert_true(wc.status == IBV_WC_REM_ACCESS_ERR || wc.status == IBV_WC_REM_INV_REQ_ERR);
}

static void use_the_ring(struct remote *test)
{
	meet_target();
	assert_false(goes_direct());
	write_and_read_back(NULL);
	close_target(NULL);
}

static void a_setting_switches_them_off(void **state)
{
	setenv("VERBATIM_DIRECT_COPY", "off", 1);
	use_the_ring(NULL);
	unsetenv("VERBATIM_DIRECT_COPY");
}

static void use_the_ring_under_seccomp(struct remote *test)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};
	struct sock_fprog program = { sizeof(code) / sizeof(code[0]), code };

	assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
	use_the_ring(test);
}

static void denial_falls_back_to_the_ring(void **state)
{
	struct remote initiator;

	remote_start(&initiator, use_the_ring_under_seccomp);
	remote_finish(&initiator);
}

/* Every byte of a write is the number of its round, from 1 to 255. */
static void hammer(struct remote *parent)
{
	struct ibv_wc wc = { .status = IBV_WC_SUCCESS };

	local_open(&here, IBV_QPT_RC);
	remote_connect(parent, &here);
	for (int round = 0; wc.status == IBV_WC_SUCCESS; round++) {
		memset(here.memory, round % 255 + 1, LEN);
		end_post(&here, end_request(&here, &parent->end, IBV_WR_RDMA_WRITE, 0, LEN));
		while (ibv_poll_cq(here.send_cq, 1, &wc) == 0)
			continue;
	}
	assert_int_equal(wc.status, IBV_WC_REM_ACCESS_ERR);
}

__attribute__((no_sanitize("thread"))) static uint8_t peek(size_t offset)
{
	return __atomic_load_n(&here.memory[offset], __ATOMIC_ACQUIRE);
}

/* The first byte may be from a later write than the last one, but never from the one before. */
static void watch_writes_land(int count)
{
	uint8_t last = 0;

	while (count--) {
		for (uint8_t seen = last; last == seen;)
			last = peek(LEN - 1);
		uint8_t first = peek(0), middle = peek(LEN - 9);

		if (peek(LEN - 1) == last)
			assert_true(first % 255 + 1 != last && middle % 255 + 1 != last);
	}
}

static void nothing_lands_after_deregistration(void **state)
{
	struct remote initiator;

	for (int round = 0; round < 6; round++) {
		bool stop = round >= 4;

		remote_start(&initiator, hammer);
		prctl(PR_SET_PTRACER, initiator.pid);
		local_open(&here, IBV_QPT_RC);
		remote_connect(&initiator, &here);
		watch_writes_land(20 + round);
		if (stop)
			remote_stop(&initiator);
		assert_int_equal(ibv_dereg_mr(here.mr), 0);
		here.mr = NULL;
		memset(here.memory, 0, LEN);
		if (stop)
			remote_continue(&initiator);
		remote_finish(&initiator);
		assert_true(all_zero(here.memory, LEN));
		local_close(&here);
	}
}

static void nothing_lands_in_pages_that_replace_the_region(void **state)
{
	struct remote initiator;

	for (int round = 0; round < 4; round++) {
		remote_start(&initiator, hammer);
		prctl(PR_SET_PTRACER, initiator.pid);
		local_open(&here, IBV_QPT_RC);
		remote_connect(&initiator, &here);
		watch_writes_land(20 + round);
		assert_int_equal(madvise(here.memory, REMOTE_MEMORY, MADV_DONTNEED), 0);
		usleep(10000);
		assert_int_equal(ibv_dereg_mr(here.mr), 0);
		here.mr = NULL;
		remote_finish(&initiator);
		assert_true(all_zero(here.memory, LEN));
		local_close(&here);
	}
}

static void a_stale_source_gives_its_old_bytes(void **state)
{
	static uint8_t expected[LEN];

	fill_pattern(expected, LEN, 4);
	memcpy(here.memory, expected, LEN);
	assert_int_equal(madvise(here.memory, LEN, MADV_DONTNEED), 0);
	post(IBV_WR_RDMA_WRITE, 0, LEN);
	remote_continue(&target);
	end_sent(&here, IBV_WC_SUCCESS);
	assert_int_equal(
		ibv_rereg_mr(here.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, here.memory, LEN, 0),
		0);
	post(IBV_WR_RDMA_READ, 0, LEN);
	end_sent(&here, IBV_WC_SUCCESS);
	assert_memory_equal(here.memory, expected, LEN);
}

#define direct_test(name) cmocka_unit_test_setup_teardown(name, open_direct, close_target)

int main(void)
{
	const struct CMUnitTest tests[] = {
		direct_test(write_and_read_back),
		direct_test(they_do_not_wake_the_target),
		direct_test(a_write_does_not_overtake_a_send),
		direct_test(immediate_data_uses_the_ring),
		direct_test(atomics_use_the_ring),
		direct_test(one_byte_too_far_is_refused),
		direct_test(a_wrong_key_is_refused),
		direct_test(deregistration_ends_the_grant),
		direct_test(a_qp_error_ends_the_grant),
		direct_test(the_qps_rights_apply),
		direct_test(a_stale_source_gives_its_old_bytes),
		cmocka_unit_test(a_setting_switches_them_off),
		cmocka_unit_test(denial_falls_back_to_the_ring),
		cmocka_unit_test(nothing_lands_after_deregistration),
		cmocka_unit_test(nothing_lands_in_pages_that_replace_the_region),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
