#include "base/mutex.h"

#include <limits.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sys/single_threaded.h>

#include "base/sanitizers.h"
#include "base/sys.h"

enum {
	FREE,
	HELD,
	CONTENDED
};

/* Most holders are done within this many looks, which is cheaper than sleeping. */
#define SPINS_BEFORE_SLEEP 200
/* A revocation costs about as much as the bias saves in this many turns. */
#define TURNS_TO_EARN 1024
#define SLOTS 1024
#define STORES_DRAIN_NS 1000000

enum {
	UNTRIED,
	USABLE,
	UNUSABLE
};

struct vb_bias_slot vb_bias_nobody;

static struct {
	struct vb_bias_slot slots[SLOTS];
	atomic_int barrier;
} bias;

static bool can_revoke(void)
{
	if (bias.barrier == UNTRIED)
		bias.barrier = vb_sys(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
				       ? UNUSABLE
				       : USABLE;
	return bias.barrier == USABLE;
}

void vb_bias_wake_revoker(struct vb_bias_slot *slot)
{
	vb_sys(SYS_futex, &slot->inside, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void vb_bias_fence(void)
{
	if (vb_sys(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0)
		return;
	/* A seccomp filter has been installed since. No processor holds a store this long. */
	bias.barrier = UNUSABLE;
	vb_nap(STORES_DRAIN_NS);
}

static void revoke_bias(struct vb_mutex *mutex)
{
	struct vb_bias_slot *owner = atomic_load_explicit(&mutex->owner, memory_order_relaxed);

	if (owner == &vb_bias_nobody || owner == vb_thread.bias_slot)
		return;
	mutex->leaving = owner;
	atomic_store(&mutex->owner, &vb_bias_nobody);
	vb_bias_fence();
}

static bool owner_has_left(struct vb_mutex *mutex, bool wait)
{
	struct vb_bias_slot *slot = mutex->leaving;

	for (int spins = 0;
	     slot && atomic_load_explicit(&slot->inside, memory_order_acquire) == mutex->id;
	     spins++) {
		if (!wait)
			return false;
		if (spins >= SPINS_BEFORE_SLEEP)
			vb_sys(SYS_futex, &slot->inside, FUTEX_WAIT_PRIVATE, mutex->id);
	}
	mutex->leaving = NULL;
	return true;
}

static struct vb_bias_slot *own_slot(void)
{
	for (size_t i = 0; !vb_thread.bias_slot && i < SLOTS; i++) {
		if (bias.slots[i].taken || atomic_exchange(&bias.slots[i].taken, true))
			continue;
		vb_thread.bias_slot = &bias.slots[i];
		vb_thread_tidy_at_end();
	}
	return vb_thread.bias_slot;
}

void vb_bias_slot_free(void)
{
	struct vb_bias_slot *slot = vb_thread.bias_slot;

	vb_thread.bias_slot = NULL;
	if (slot)
		slot->taken = false;
}

static void note_other_thread(struct vb_mutex *mutex)
{
	/* Registering takes milliseconds once there is a second thread. */
	if (__libc_single_threaded)
		can_revoke();
	mutex->last_thread = &vb_thread;
	mutex->turns = 0;
	if (vb_thread.is_background)
		return;
	mutex->handovers += mutex->last_program_thread != &vb_thread;
	mutex->last_program_thread = &vb_thread;
}

static void count_turn(struct vb_mutex *mutex)
{
	if (mutex->last_thread != &vb_thread)
		note_other_thread(mutex);
	if (++mutex->turns < TURNS_TO_EARN)
		return;
	mutex->turns = 0;
	if (!vb_program_has_tsan() && can_revoke() && own_slot())
		atomic_store_explicit(&mutex->owner, vb_thread.bias_slot, memory_order_relaxed);
}

static bool take(struct vb_mutex *mutex)
{
	unsigned int expected = FREE;

	return atomic_load_explicit(&mutex->state, memory_order_relaxed) == FREE &&
	       atomic_compare_exchange_strong_explicit(&mutex->state, &expected, HELD,
						       memory_order_acquire, memory_order_relaxed);
}

static bool take_in_turn(struct vb_mutex *mutex)
{
	return !atomic_load_explicit(&mutex->waiters, memory_order_relaxed) && take(mutex);
}

static void take_contended(struct vb_mutex *mutex)
{
	bool taken = false;

	atomic_fetch_add_explicit(&mutex->waiters, 1, memory_order_relaxed);
	for (int i = 0; !taken && i < SPINS_BEFORE_SLEEP; i++)
		taken = take(mutex);
	while (!taken &&
	       atomic_exchange_explicit(&mutex->state, CONTENDED, memory_order_acquire) != FREE)
		vb_sys(SYS_futex, &mutex->state, FUTEX_WAIT_PRIVATE, CONTENDED);
	atomic_fetch_sub_explicit(&mutex->waiters, 1, memory_order_relaxed);
}

void vb_mutex_begin_claim(struct vb_mutex *mutex)
{
	if (vb_unlikely(!take_in_turn(mutex)))
		take_contended(mutex);
	revoke_bias(mutex);
}

void vb_mutex_finish_claim(struct vb_mutex *mutex)
{
	owner_has_left(mutex, true);
}

void vb_mutex_lock(struct vb_mutex *mutex)
{
	vb_mutex_begin_claim(mutex);
	vb_mutex_finish_claim(mutex);
	count_turn(mutex);
}

bool vb_mutex_trylock(struct vb_mutex *mutex)
{
	if (!take_in_turn(mutex))
		return false;
	revoke_bias(mutex);
	if (!owner_has_left(mutex, false)) {
		vb_mutex_unlock(mutex);
		return false;
	}
	count_turn(mutex);
	return true;
}

void vb_mutex_unlock(struct vb_mutex *mutex)
{
	if (atomic_exchange_explicit(&mutex->state, FREE, memory_order_release) == CONTENDED)
		vb_sys(SYS_futex, &mutex->state, FUTEX_WAKE_PRIVATE, 1);
}

void vb_mutex_forget_others(struct vb_mutex *mutex)
{
	const struct vb_bias_slot *slot = vb_thread.bias_slot;

	mutex->waiters = 0;
	mutex->leaving = NULL;
	if (slot && slot->inside == mutex->id)
		mutex->state = FREE; /* a revoker may have had it */
}
