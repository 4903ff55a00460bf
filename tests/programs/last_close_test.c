/* With nothing open, the process has no thread and no descriptor of the library's. */
/* devices: iwarp roce wire ib */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "programs/support/cm.h"
#include "programs/support/joined.h"
#include "programs/support/process.h"

#define THREADS 4
#define ROUNDS 20
#define HANDLER_FINISHED 7

static int descriptors, threads;

static void *tell_id(void *id)
{
	*(pid_t *)id = gettid();
	return NULL;
}

static void take_stock(void)
{
	descriptors = count_descriptors();
	threads = count_threads();
}

static void assert_nothing_left(void)
{
	assert_int_equal(count_threads(), threads);
	assert_int_equal(count_descriptors(), descriptors);
}

/* ThreadSanitizer starts a thread of its own along with the first. */
static int setup(void **state)
{
	char path[64];
	pthread_t thread;
	pid_t id;

	assert_done(pthread_create(&thread, NULL, tell_id, &id) || pthread_join(thread, NULL));
	snprintf(path, sizeof(path), "/proc/self/task/%d", id);
	while (access(path, F_OK) == 0)
		sched_yield();
	take_stock();
	return 0;
}

static void use_the_device(void)
{
	struct ibv_context *context = open_first_device();
	struct qp_end first, second;

	end_open(&first, context, IBV_QPT_RC, 4096);
	end_open(&second, context, IBV_QPT_RC, 4096);
	if (!is_iwarp(&first)) {
		end_connect(&first, &second);
		end_post(&first, end_request(&first, &second, IBV_WR_RDMA_WRITE, 0, 8));
		end_sent(&first, IBV_WC_SUCCESS);
	}
	end_close(&first);
	end_close(&second);
	assert_done(ibv_close_device(context));
}

static void looking_at_the_device_takes_nothing(void **state)
{
	char path[128];

	ibv_free_device_list(ibv_get_device_list(NULL));
	assert_nothing_left();
	snprintf(path, sizeof(path), "/sys/class/infiniband/%s/ports/1/state", getenv("DEVICE"));
	assert_done(close(open(path, O_RDONLY)));
	assert_nothing_left();
}

static void the_last_close_leaves_nothing_each_time(void **state)
{
	for (int i = 0; i < ROUNDS; i++) {
		use_the_device();
		assert_nothing_left();
	}
}

static void a_device_file_counts_as_open(void **state)
{
	int fd = open("/dev/infiniband/rdma_cm", O_RDWR), copy = dup(fd);

	assert_done(close(fd));
	use_the_device();
	assert_int_equal(count_threads(), threads + 1);
	assert_done(close(copy));
	assert_nothing_left();
}

static void *use_repeatedly(void *unused)
{
	for (int i = 0; i < ROUNDS; i++) {
		use_the_device();
		usleep(i * 100);
	}
	return NULL;
}

static void threads_open_and_close_at_once(void **state)
{
	pthread_t users[THREADS];

	for (int i = 0; i < THREADS; i++)
		assert_done(pthread_create(&users[i], NULL, use_repeatedly, NULL));
	for (int i = 0; i < THREADS; i++)
		assert_done(pthread_join(users[i], NULL));
	assert_int_equal(count_descriptors(), descriptors);
	for (int i = 0; i < LONG_WAIT_MS && count_threads() > threads; i++)
		usleep(1000); /* for those just joined */
	assert_nothing_left();
}

static void close_what_was_inherited(void)
{
	use_the_device();
	assert_done(close_pair(NULL));
	assert_int_equal(count_descriptors(), descriptors);
	take_stock();
	use_the_device();
	assert_nothing_left();
}

static void a_child_can_close_all_and_begin_again(void **state)
{
	assert_int_equal(in_child(close_what_was_inherited), 0);
}

static void skip_if_never_single_threaded(void)
{
	if (threads > 1)
		skip();
}

/* Any other error is the system's policy. */
static void enter_a_user_namespace(void)
{
	use_the_device();
	assert_true(unshare(CLONE_NEWUSER) == 0 || errno != EINVAL);
}

static void a_user_namespace_can_be_entered(void **state)
{
	skip_if_never_single_threaded();
	assert_int_equal(in_child(enter_a_user_namespace), 0);
}

static void use_the_device_at_exit(void)
{
	use_the_device();
	_exit(HANDLER_FINISHED);
}

static void end_the_main_thread(void)
{
	assert_done(atexit(use_the_device_at_exit));
	use_the_device();
	pthread_exit(NULL);
}

static void *connect_later(void *unused)
{
	void *pair;

	usleep(120000);
	assert_done(cm_setup_connected(&pair));
	return NULL;
}

static void end_it_with_the_device_open(void)
{
	pthread_t thread;

	assert_done(open_rc_pair(NULL));
	assert_done(pthread_create(&thread, NULL, connect_later, NULL));
	end_the_main_thread();
}

static void the_process_ends_with_its_last_thread(void **state)
{
	skip_if_never_single_threaded();
	assert_int_equal(in_child(end_the_main_thread), W_EXITCODE(HANDLER_FINISHED, 0));
	assert_int_equal(in_child(end_it_with_the_device_open), W_EXITCODE(HANDLER_FINISHED, 0));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(looking_at_the_device_takes_nothing),
		cmocka_unit_test(the_last_close_leaves_nothing_each_time),
		cmocka_unit_test(a_device_file_counts_as_open),
		cmocka_unit_test(threads_open_and_close_at_once),
		rc_test(a_child_can_close_all_and_begin_again),
		cmocka_unit_test(a_user_namespace_can_be_entered),
		cmocka_unit_test(the_process_ends_with_its_last_thread),
	};

	return cmocka_run_group_tests(tests, setup, NULL);
}
