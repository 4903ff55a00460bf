#include "memory/cuda_driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/fork.h"
#include "base/sys.h"
#include "base/timer.h"

/* The packets of a message follow each other sooner than a thread wakes. */
#define EAGERNESS (50 * VB_MICROSECOND)

struct vb_cuda vb_cuda;

static struct {
	atomic_uint generation; /* of the process that found the driver, plus one */
	pthread_mutex_t turn;
	unsigned holders;
	pthread_t thread;
	sem_t asked, answered;
	bool (*job)(void *argument); /* NULL ends the thread */
	void *argument;
	bool result;
} helper = { .turn = PTHREAD_MUTEX_INITIALIZER };

static bool is_ours(void)
{
	return helper.generation == vb_fork_generation + 1;
}

static int take_turn(void)
{
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&helper.turn);
	return cancel_state;
}

static void end_turn(int cancel_state)
{
	pthread_mutex_unlock(&helper.turn);
	pthread_setcancelstate(cancel_state, NULL);
}

bool vb_cuda_find(void)
{
	if (helper.generation)
		return is_ours();

	void *library = dlopen("libcuda.so.1", RTLD_NOLOAD | RTLD_LAZY);
	struct vb_cuda found;
	bool has_all = library;

#define LOOK_UP(name, parameters)                                                                  \
	has_all = has_all && (*(void **)&found.name = dlsym(library, #name));
	VB_CUDA_CALLS(LOOK_UP)
	if (!has_all)
		return false;

	int cancel_state = take_turn();

	if (!helper.generation)
		vb_cuda = found;
	helper.generation = vb_fork_generation + 1;
	end_turn(cancel_state);
	return true;
}

static void await(sem_t *semaphore)
{
	for (uint64_t until = vb_now() + EAGERNESS; vb_now() < until; vb_sys(SYS_sched_yield))
		if (!sem_trywait(semaphore))
			return;
	while (sem_wait(semaphore))
		continue;
}

/* While another thread captures a graph, the driver otherwise forbids everyone to wait for a
 * stream. */
static void *serve(void *unused)
{
	vb_cuda.cuThreadExchangeStreamCaptureMode(&(int){ VB_CUDA_CAPTURE_RELAXED });
	for (await(&helper.asked); helper.job; await(&helper.asked)) {
		helper.result = helper.job(helper.argument);
		sem_post(&helper.answered);
	}
	return NULL;
}

int vb_cuda_hold(void)
{
	int cancel_state = take_turn(), err = 0;
	sigset_t all, before;

	if (!helper.holders) {
		sem_init(&helper.asked, false, 0);
		sem_init(&helper.answered, false, 0);
		sigfillset(&all);
		pthread_sigmask(SIG_SETMASK, &all, &before);
		err = pthread_create(&helper.thread, NULL, serve, NULL);
		pthread_sigmask(SIG_SETMASK, &before, NULL);
	}
	helper.holders += !err;
	end_turn(cancel_state);
	return err ? -ENOMEM : 0;
}

void vb_cuda_release(void)
{
	if (!is_ours())
		return;

	int cancel_state = take_turn();

	if (!--helper.holders) {
		helper.job = NULL;
		sem_post(&helper.asked);
		pthread_join(helper.thread, NULL);
	}
	end_turn(cancel_state);
}

bool vb_cuda_run(bool (*job)(void *argument), void *argument)
{
	if (!is_ours())
		return false;

	int cancel_state = take_turn(), saved_errno = errno;

	helper.job = job;
	helper.argument = argument;
	sem_post(&helper.asked);
	await(&helper.answered);

	bool result = helper.result;

	end_turn(cancel_state);
	errno = saved_errno;
	return result;
}
