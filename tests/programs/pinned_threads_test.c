/* devices: iwarp roce wire ib */
/* Pinned pages beside other threads: races, blocked signals, and a monitor of the program's own. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "programs/support/stale.h"

#define ROUNDS 100

static struct ibv_mr *_Atomic target;
static atomic_uint reads;
static atomic_bool stopping;

/* Writes the old pattern over the target, and reads it back, until it is stopped. */
static void *hammer(void *unused)
{
	while (!stopping) {
		struct ibv_mr *mr = target;

		fill_pattern(a.memory, STALE_LEN, OLD_SEED);
		end_post(&a, end_request(&a, &(struct qp_end){ .memory = mr->addr, .mr = mr },
					 IBV_WR_RDMA_WRITE, 0, STALE_LEN));
		end_sent(&a, IBV_WC_SUCCESS);
		expect_old_bytes(mr);
		reads++;
	}
	return NULL;
}

static void await_reads(unsigned int count)
{
	for (unsigned int first = reads; reads - first < count;)
		usleep(50);
}

static void pages_may_be_replaced_while_requests_run(void **state)
{
	pthread_t thread;

	target = register_old(map_at(NULL, STALE_LEN));
	assert_int_equal(pthread_create(&thread, NULL, hammer, NULL), 0);
	for (int round = 0; round < ROUNDS; round++) {
		struct ibv_mr *mr = target;

		usleep((unsigned int)round * 7);
		if (round % 2)
			map_at(mr->addr, STALE_LEN);
		else
			assert_int_equal(madvise(mr->addr, STALE_LEN, MADV_DONTNEED), 0);
		await_reads(1);
		target = register_old(map_at(NULL, STALE_LEN));
		await_reads(2);
		assert_true(all_zero(mr->addr, STALE_LEN));
		munmap(mr->addr, STALE_LEN);
		forget(mr);
	}
	stopping = true;
	pthread_join(thread, NULL);
	forget(target);
}

/* Makes a copy fault on this thread, or on iWARP, where a system call may meet the hole, tries to.
 */
static void send_from_a_hole(void)
{
	uint8_t *hole = map_at(NULL, PAGE);
	struct ibv_mr *mr = ibv_reg_mr(a.pd, hole, PAGE, IBV_ACCESS_ON_DEMAND);
	struct end_request request = end_request(&a, &b, IBV_WR_RDMA_WRITE, 0, 8);

	end_post(&a, request);
	end_sent(&a, IBV_WC_SUCCESS);
	mprotect(hole, PAGE, PROT_NONE);
	request.sge = (struct ibv_sge){ (uintptr_t)hole, 8, mr->lkey };
	end_post(&a, request);
	end_sent(&a, IBV_WC_LOC_PROT_ERR);
	forget(mr);
}

static void block_everything(sigset_t *before)
{
	sigset_t all;

	sigfillset(&all);
	assert_int_equal(pthread_sigmask(SIG_BLOCK, &all, before), 0);
}

static void a_thread_that_blocks_all_signals_survives_a_fault(void **state)
{
	sigset_t before, during;

	block_everything(&before);
	send_from_a_hole();
	pthread_sigmask(SIG_SETMASK, &before, &during);
	assert_true(sigismember(&during, SIGSEGV) && sigismember(&during, SIGBUS));
}

static void exit_quietly(int signal)
{
	_exit(0);
}

static int status_of_blocked_child(void (*body)(void))
{
	pid_t child = fork();
	int status;

	if (!child) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
		signal(SIGSEGV, exit_quietly);
		block_everything(NULL);
		open_joined_pair(NULL);
		send_from_a_hole();
		body();
		_exit(1);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	return status;
}

static void fault(void)
{
	uint8_t *page = map_at(NULL, PAGE);

	mprotect(page, PAGE, PROT_NONE);
	*(volatile uint8_t *)page = 1;
}

static void raise_and_find_pending(void)
{
	sigset_t pending;

	raise(SIGSEGV);
	sigpending(&pending);
	_exit(sigismember(&pending, SIGSEGV) ? 7 : 1);
}

static void for_the_program_the_signal_stays_blocked(void **state)
{
	assert_int_equal(WTERMSIG(status_of_blocked_child(fault)), SIGSEGV);
	assert_int_equal(WEXITSTATUS(status_of_blocked_child(raise_and_find_pending)), 7);
}

struct monitor {
	int fd;
	struct ibv_mr *watched;
	void *last;
};

/* As a registration cache does, it deregisters what has been unmapped. */
static void *run_monitor(void *argument)
{
	struct monitor *monitor = argument;
	struct uffd_msg message;

	while (becomes_readable(monitor->fd, LONG_WAIT_MS)) {
		if (read(monitor->fd, &message, sizeof(message)) < 0 ||
		    message.event != UFFD_EVENT_UNMAP)
			continue;
		if (message.arg.remove.start == (uintptr_t)monitor->last)
			break;
		if (monitor->watched &&
		    message.arg.remove.start == (uintptr_t)monitor->watched->addr) {
			forget(monitor->watched);
			monitor->watched = NULL;
		}
	}
	close(monitor->fd);
	return NULL;
}

static void *map_watched(int fd)
{
	void *memory = map_at(NULL, STALE_LEN);
	struct uffdio_register range = { { (uintptr_t)memory, STALE_LEN },
					 UFFDIO_REGISTER_MODE_MISSING };

	memset(memory, 1, STALE_LEN);
	assert_int_equal(ioctl(fd, UFFDIO_REGISTER, &range), 0);
	return memory;
}

static void the_programs_userfaultfd_still_sees_its_events(void **state)
{
	struct uffdio_api api = { UFFD_API, UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP |
						    UFFD_FEATURE_EVENT_REMOVE };
	struct monitor monitor = { (int)syscall(SYS_userfaultfd,
						O_NONBLOCK | UFFD_USER_MODE_ONLY) };
	pthread_t thread;

	if (monitor.fd < 0)
		skip();
	assert_int_equal(ioctl(monitor.fd, UFFDIO_API, &api), 0);

	struct ibv_mr *stale = register_old(map_watched(monitor.fd));
	void *cached = map_watched(monitor.fd);

	monitor.watched = register_old(cached);
	monitor.last = map_watched(monitor.fd);
	assert_int_equal(pthread_create(&thread, NULL, run_monitor, &monitor), 0);
	expect_old_pages(stale, map_at(stale->addr, STALE_LEN), STALE_LEN);
	forget(stale);
	munmap(cached, STALE_LEN);
	munmap(monitor.last, STALE_LEN);
	pthread_join(thread, NULL);
	assert_null(monitor.watched);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		joined_test(pages_may_be_replaced_while_requests_run),
		joined_test(a_thread_that_blocks_all_signals_survives_a_fault),
		cmocka_unit_test(for_the_program_the_signal_stays_blocked),
		joined_test(the_programs_userfaultfd_still_sees_its_events),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
