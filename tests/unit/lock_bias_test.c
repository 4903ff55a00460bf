/* The lock still excludes while it is biased to one thread, and as the bias is taken away. */
#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/batch_lock.h"
#include "base/fork.h"
#include "base/lock.h"
#include "base/sys.h"
#include "support/qp_end.h"

#define THREADS 3
#define ROUNDS 200
#define TURNS 5000

static volatile uint64_t counter;

static bool is_biased(void)
{
	return vb_mutex_is_biased_to(&vb_control_loop.mutex, vb_thread.bias_slot);
}

static void earn_bias(void)
{
	if (vb_sys(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED))
		skip();
	for (int i = 0; i < TURNS; i++) {
		vb_lock();
		vb_unlock();
	}
	assert_true(is_biased());
}

/* Bursts long enough to earn the bias, which another thread's burst then interrupts. */
static void *count(void *unused)
{
	for (int round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < TURNS; i++) {
			if (i % 2 || !vb_loop_trylock(&vb_control_loop))
				vb_lock();
			counter++;
			vb_unlock();
		}
		usleep(50);
	}
	return NULL;
}

static void no_update_is_lost(void **state)
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, count, NULL), 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(counter, (uint64_t)THREADS * ROUNDS * TURNS);
}

static void *try_then_wait(void *got_in)
{
	*(bool *)got_in = vb_loop_trylock(&vb_control_loop);
	vb_lock();
	counter = 1;
	vb_unlock();
	return NULL;
}

static void others_wait_for_the_owner(void **state)
{
	pthread_t thread;
	bool got_in;

	earn_bias();
	vb_lock();
	counter = 0;
	assert_int_equal(pthread_create(&thread, NULL, try_then_wait, &got_in), 0);
	while (is_biased())
		usleep(100);
	usleep(20000);
	assert_int_equal(counter, 0);
	vb_unlock();
	pthread_join(thread, NULL);
	assert_false(got_in);
	assert_int_equal(counter, 1);
}

static struct vb_batch_lock batch_lock;

static void *enter_batch(void *unused)
{
	vb_batch_lock(&batch_lock);
	counter++;
	vb_batch_unlock(&batch_lock);
	return NULL;
}

static void a_batch_keeps_others_out_while_biased(void **state)
{
	earn_bias();
	vb_batch_lock_init(&batch_lock, true);
	for (int round = 0; round < 3; round++) {
		pthread_t thread;

		for (int i = 0; i < TURNS; i++)
			enter_batch(NULL);
		assert_true(vb_batch_is_biased_to(&batch_lock, vb_thread.bias_slot));
		vb_batch_lock(&batch_lock);
		counter = 0;
		assert_int_equal(pthread_create(&thread, NULL, enter_batch, NULL), 0);
		while (vb_batch_is_biased_to(&batch_lock, vb_thread.bias_slot))
			usleep(100);
		usleep(20000);
		assert_int_equal(counter, 0);
		vb_batch_unlock(&batch_lock);
		pthread_join(thread, NULL);
		assert_int_equal(counter, 1);
	}
}

static void *lock_now_and_then(void *stop)
{
	while (!atomic_load((atomic_bool *)stop)) {
		vb_lock();
		vb_unlock();
		usleep(100);
	}
	return NULL;
}

static void a_child_inherits_no_revoker(void **state)
{
	atomic_bool stop = false;
	pthread_t thread;
	int status;

	vb_fork_register();
	assert_int_equal(pthread_create(&thread, NULL, lock_now_and_then, &stop), 0);
	for (int round = 0; round < 50; round++) {
		for (int i = 0; i < TURNS; i++) {
			vb_lock();
			vb_unlock();
		}
		if (fork() == 0) {
			alarm(30);
			vb_lock();
			vb_unlock();
			_exit(0);
		}
		assert_true(wait(&status) > 0 && status == 0);
	}
	stop = true;
	pthread_join(thread, NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_update_is_lost),
		cmocka_unit_test(others_wait_for_the_owner),
		cmocka_unit_test(a_batch_keeps_others_out_while_biased),
		cmocka_unit_test(a_child_inherits_no_revoker),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
