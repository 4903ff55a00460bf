#include "base/bias.h"

#include <limits.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sys/single_threaded.h>

#include "base/sys.h"

/* A revocation costs about as much as the bias saves in this many turns. */
#define TURNS_TO_EARN 1024
#define SEATS 128
#define SPINS_BEFORE_SLEEP 200
#define STORES_DRAIN_NS 1000000

_Atomic(struct vb_bias_seat *) vb_bias_favourite;
VB_THREAD_LOCAL struct vb_bias_seat *vb_bias_own_seat;

/* Guarded by the real lock. */
static struct vb_bias_seat seats[SEATS];
static unsigned int seats_taken;
static struct vb_bias_seat *leaving; /* revoked, and perhaps still inside */
static const void *last_thread;
static unsigned int turns;
static enum {
	UNTRIED,
	USABLE,
	UNUSABLE
} barrier;

static void prepare(void)
{
	if (barrier == UNTRIED)
		barrier = vb_sys(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
				  ? UNUSABLE
				  : USABLE;
}

void vb_bias_wake_revoker(struct vb_bias_seat *seat)
{
	vb_sys(SYS_futex, &seat->inside, FUTEX_WAKE_PRIVATE, INT_MAX);
}

static void revoke_bias(struct vb_bias_seat *favourite)
{
	leaving = favourite;
	atomic_store(&vb_bias_favourite, NULL);
	if (vb_sys(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0)
		return;
	/* A seccomp filter has been installed since. No processor holds a store this long. */
	barrier = UNUSABLE;
	vb_nap(STORES_DRAIN_NS);
}

static bool has_left(bool wait)
{
	for (int spins = 0; atomic_load_explicit(&leaving->inside, memory_order_acquire); spins++) {
		if (!wait)
			return false;
		if (spins >= SPINS_BEFORE_SLEEP)
			vb_sys(SYS_futex, &leaving->inside, FUTEX_WAIT_PRIVATE, true);
	}
	leaving = NULL;
	return true;
}

static void count_turn(void)
{
	if (last_thread != &vb_bias_own_seat) {
		/* Preparing takes milliseconds once there is a second thread. */
		if (__libc_single_threaded)
			prepare();
		last_thread = &vb_bias_own_seat;
		turns = 0;
	}
	if (++turns < TURNS_TO_EARN)
		return;
	turns = 0;
	prepare();
	if (!vb_bias_own_seat && seats_taken < SEATS)
		vb_bias_own_seat = &seats[seats_taken++];
	if (barrier == USABLE)
		atomic_store_explicit(&vb_bias_favourite, vb_bias_own_seat, memory_order_relaxed);
}

bool vb_bias_settle(bool wait)
{
	struct vb_bias_seat *favourite =
		atomic_load_explicit(&vb_bias_favourite, memory_order_relaxed);

	if (favourite)
		revoke_bias(favourite);
	if (leaving && !has_left(wait))
		return false;
	count_turn();
	return true;
}

bool vb_bias_forget_revoker(void)
{
	leaving = NULL;
	return vb_bias_own_seat &&
	       atomic_load_explicit(&vb_bias_own_seat->inside, memory_order_relaxed);
}
