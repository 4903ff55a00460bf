/* devices: iwarp roce wire ib */
/* Living in someone else's process: threads, forks, and a program that is not polling. */

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "programs/support/joined.h"
#include "programs/support/process.h"

#define THREADS 4
#define ADDS 500

static void exchange(struct qp_end *from, struct qp_end *to, uint32_t seed)
{
	fill_pattern(from->memory, 4096, seed);
	end_post_recv(to, 0, 4096);
	end_post(from, end_request(from, to, IBV_WR_SEND, 0, 4096));
	end_received(to, IBV_WC_SUCCESS);
	end_sent(from, IBV_WC_SUCCESS);
	assert_memory_equal(to->memory, from->memory, 4096);
}

static atomic_int completions, failures;

/* Threads share the QP and the CQ, so each polls whoever's completion is next. */
static void *add_many(void *slot)
{
	struct end_request request = end_request(&a, &b, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
	time_t since = time(NULL);
	struct ibv_send_wr *bad;
	struct ibv_wc wc;

	request.sge.addr = (uintptr_t)slot;
	request.wr.sg_list = &request.sge;
	request.wr.num_sge = 1;
	for (int posted = 0; completions < THREADS * ADDS && time(NULL) - since < 60;) {
		if (posted < ADDS && ibv_post_send(a.qp, &request.wr, &bad) == 0)
			posted++;
		if (ibv_poll_cq(a.send_cq, 1, &wc) == 1) {
			failures += wc.status != IBV_WC_SUCCESS;
			completions++;
		}
	}
	return NULL;
}

static void threads_share_a_qp_and_a_cq(void **state)
{
	pthread_t threads[THREADS];

	for (size_t i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, add_many, a.memory + 8 * i), 0);
	for (size_t i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(completions, THREADS * ADDS);
	assert_int_equal(failures, 0);
	assert_memory_equal(b.memory, &(uint64_t){ (uint64_t)THREADS * ADDS }, 8);
}

/* Watching memory that the device writes is a race by intent. */
__attribute__((no_sanitize("thread"), noinline)) static uint8_t peek(const volatile uint8_t *byte)
{
	return *byte;
}

static void writes_land_while_the_program_spins_on_memory(void **state)
{
	for (int round = 1; round <= 50; round++) {
		time_t since = time(NULL);

		for (int i = 0; i < 100; i++) /* long enough to look like a program that polls */
			end_expect_no_completion(&a);
		a.memory[0] = (uint8_t)round;
		end_post(&a, end_request(&a, &b, IBV_WR_RDMA_WRITE, 0, 1));
		while (peek(b.memory) != round)
			assert_true(time(NULL) - since < LONG_WAIT_MS / 1000);
		end_sent(&a, IBV_WC_SUCCESS);
	}
}

static long sleeps(int who)
{
	struct rusage usage;

	assert_int_equal(getrusage(who, &usage), 0);
	return usage.ru_nvcsw;
}

/* Counted in wake-ups, not in time. A ticking thread would have some hundred in each period. */
static void an_idle_process_stops_waking(void **state)
{
	long wakeups = 0;

	exchange(&a, &b, 1);
	for (int period = 0; period < 100; period++) {
		wakeups = sleeps(RUSAGE_THREAD) - sleeps(RUSAGE_SELF);
		usleep(100000);
		wakeups += sleeps(RUSAGE_SELF) - sleeps(RUSAGE_THREAD);
		if (wakeups <= 2) /* ThreadSanitizer has a thread of its own */
			return;
	}
	fail_msg("%ld wake-ups in 100 ms, with nothing to do", wakeups);
}

static void a_signal_waits_for_the_programs_own_threads(void **state)
{
	sigset_t blocked, before;
	int signal;

	sigemptyset(&blocked);
	sigaddset(&blocked, SIGUSR1);
	pthread_sigmask(SIG_BLOCK, &blocked, &before);
	kill(getpid(), SIGUSR1); /* fatal, if our thread took it */
	exchange(&a, &b, 1);
	assert_int_equal(sigwait(&blocked, &signal), 0);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void use_new_objects_and_destroy_the_inherited(void)
{
	struct qp_end first, second;

	assert_int_equal(end_state(&a), IBV_QPS_ERR);
	end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, 8));
	end_sent(&a, IBV_WC_WR_FLUSH_ERR);
	end_open(&first, a.context, IBV_QPT_RC, 4096);
	end_open(&second, a.context, IBV_QPT_RC, 4096);
	join_ends(&first, &second);
	end_close(&a);
	end_close(&b);
	exchange(&first, &second, 2);
}

static void a_child_has_objects_of_its_own_and_harms_nobody(void **state)
{
	end_post_recv(&b, 8192, 8);
	assert_int_equal(in_child(use_new_objects_and_destroy_the_inherited), 0);
	end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, 8));
	end_sent(&a, IBV_WC_SUCCESS);
	assert_int_equal(end_received(&b, IBV_WC_SUCCESS).wr_id, 8192);
	exchange(&b, &a, 3);
	end_expect_no_event(&a);
}

static void overrun_the_inherited_cq(void)
{
	assert_int_equal(ibv_resize_cq(a.recv_cq, 1), 0);
	end_post_recv(&a, 0, 8);
	end_post_recv(&a, 0, 8);
	assert_true(becomes_readable(a.context->async_fd, 0));
	assert_int_equal(fcntl(a.context->async_fd, F_GETFD), FD_CLOEXEC);
}

static void a_childs_events_are_its_own(void **state)
{
	assert_int_equal(in_child(overrun_the_inherited_cq), 0);
	end_expect_no_event(&a);
}

static void so_they_are_with_no_descriptor_to_spare(void **state)
{
	int spares[256], count = 0, status;
	struct rlimit usual;

	getrlimit(RLIMIT_NOFILE, &usual);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 256, usual.rlim_max });
	while ((spares[count] = dup(STDERR_FILENO)) >= 0)
		count++;
	status = in_child(overrun_the_inherited_cq);
	while (count)
		close(spares[--count]);
	setrlimit(RLIMIT_NOFILE, &usual);
	assert_int_equal(status, 0);
	end_expect_no_event(&a);
}

static void fault_with_no_handler(void)
{
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	signal(SIGSEGV, SIG_DFL);
	mprotect(a.memory, a.size, PROT_NONE);
	*(volatile uint8_t *)a.memory = 1;
}

static void the_programs_own_fault_still_kills_it(void **state)
{
	assert_int_equal(WTERMSIG(in_child(fault_with_no_handler)), SIGSEGV);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		joined_test(threads_share_a_qp_and_a_cq),
		joined_test(writes_land_while_the_program_spins_on_memory),
		joined_test(an_idle_process_stops_waking),
		joined_test(a_signal_waits_for_the_programs_own_threads),
		joined_test(a_child_has_objects_of_its_own_and_harms_nobody),
		joined_test(a_childs_events_are_its_own),
		joined_test(so_they_are_with_no_descriptor_to_spare),
		joined_test(the_programs_own_fault_still_kills_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
