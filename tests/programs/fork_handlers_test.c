/* devices: iwarp roce */
/* The program's fork handlers run outside ours, however early it has registered them. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "programs/support/joined.h"
#include "programs/support/process.h"

#define FORKS 50

static void (*before)(void), (*after)(void);
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_int calls;
static atomic_bool over;

static void prepare(void)
{
	if (before)
		before();
}

static void finish(void)
{
	if (after)
		after();
}

static void register_handlers(void)
{
	pthread_atfork(prepare, finish, finish);
}

/* Before any library's constructor. */
__attribute__((section(".preinit_array"),
	       used)) static void (*const early)(void) = register_handlers;

static void call_verbs(void)
{
	struct ibv_mr *mr = ibv_reg_mr(a.pd, a.memory, 64, 0);

	if (!mr || ibv_dereg_mr(mr))
		abort();
	calls++;
}

static void expect_two_calls(void)
{
	assert_int_equal(calls, 2);
}

static void a_handler_may_call_verbs(void **state)
{
	before = after = call_verbs;
	assert_int_equal(in_child(expect_two_calls), 0);
	expect_two_calls();
	before = after = NULL;
}

static void lock(void)
{
	pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
	pthread_mutex_unlock(&mutex);
}

/* The allocator's fork handlers take part too, where it has any. */
static void *call_verbs_under_the_mutex(void *unused)
{
	while (!over) {
		void *volatile block = malloc(1 << 20);

		lock();
		usleep(100);
		call_verbs();
		unlock();
		free(block);
		usleep(100);
	}
	return NULL;
}

static void a_handler_may_wait_for_a_thread_that_calls_verbs(void **state)
{
	int started_at = calls;
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, call_verbs_under_the_mutex, NULL), 0);
	while (calls == started_at)
		usleep(100);
	before = lock;
	after = unlock;
	for (int i = 0; i < FORKS; i++)
		assert_int_equal(in_child(call_verbs), 0);
	over = true;
	pthread_join(thread, NULL);
	before = after = NULL;
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		joined_test(a_handler_may_call_verbs),
		joined_test(a_handler_may_wait_for_a_thread_that_calls_verbs),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
