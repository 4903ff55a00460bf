/*
 * Direct copies: an RDMA Write or Read done with one system call, on a peer that is not polling.
 *
 * The target does the checking. The initiator asks it about a QP and key, and it publishes a grant,
 * which holds until it is revoked. So no key table is shared, and a peer learns only about keys
 * that it already has.
 *
 * The initiator announces a copy and then looks at the grant; the target withdraws a grant and then
 * looks for a copy. One of them sees the other.
 */
#include <string.h>
#include <time.h>

#include "base/counter.h"
#include "base/sys.h"
#include "base/timer.h"
#include "link/shm_private.h"

/*
 * A stream is faster through the ring, where two cores share the work and neither enters the
 * kernel. Copies made back to back count as one once they have cost as much as waking the peer's
 * thread.
 */
#define BURST_GAP (VB_MICROSECOND / 2)
#define LONGEST_BURST (20 * VB_MICROSECOND)
#define MAX_LENGTH (1u << 20)
#define MAX_ELEMENTS 32
#define MISSES_PER_ASK 64
#define REVOKE_SPIN (20 * VB_MICROSECOND)
#define REVOKE_NAP (50 * VB_MICROSECOND)
#define REVOKE_PATIENCE VB_SECOND
/* Puts an address beyond the program's reach. Being one bit, it cannot be read half set. */
#define NOWHERE ((uintptr_t)1 << 55)

_Static_assert(sizeof(((struct vb_shm_control *)NULL)->copy_target) == 2 * sizeof(struct iovec),
	       "the kernel reads these as iovecs");

static unsigned int slot_of(uint32_t dest_qpn, uint32_t rkey)
{
	return (dest_qpn + (rkey * 0x9e3779b1U >> 16)) % VB_SHM_GRANTS;
}

static bool is_in_stream(struct vb_shm *shm)
{
	struct vb_shm_direct *direct = &shm->direct;

	/* A stream has ended when the peer's thread goes back to sleep. */
	if (direct->streaming && !vb_shm_sleeps(shm->peer))
		return true;
	uint64_t now = vb_now();
	if (now - direct->burst_end > BURST_GAP)
		direct->burst_start = now;
	direct->streaming = now - direct->burst_start > LONGEST_BURST;
	return direct->streaming;
}

static bool is_worthwhile(struct vb_shm *shm, const struct vb_direct_copy *copy)
{
	if (!shm->owner->direct_copies || shm->direct.denied || shm->dead ||
	    copy->len > MAX_LENGTH ||
	    atomic_load_explicit(&shm->peer->control.waiting, memory_order_relaxed))
		return false;
	/* With many QPs, each request of a stream may be alone on its own. */
	return (copy->alone && !shm->direct.streaming) || !is_in_stream(shm);
}

static void ask(struct vb_shm *shm, const struct vb_direct_copy *copy, unsigned int slot)
{
	struct vb_shm_direct *direct = &shm->direct;
	uint64_t question = (uint64_t)copy->dest_qpn << 32 | copy->rkey;
	const struct vb_shm_grant wish = { .source_qpn = copy->source_qpn,
					   .dest_qpn = copy->dest_qpn,
					   .rkey = copy->rkey };

	if (direct->asked[slot] == question && ++direct->misses[slot] % MISSES_PER_ASK)
		return;
	direct->asked[slot] = question;
	vb_shm_send(shm, VB_SHM_ASK, &wish, sizeof(wish));
}

static bool permits(const struct vb_shm_grant *grant, const struct vb_direct_copy *copy)
{
	uint64_t offset = copy->remote_addr - grant->iova;

	return (copy->write ? grant->may_write : grant->may_read) &&
	       copy->remote_addr >= grant->iova && offset <= grant->length &&
	       copy->len <= grant->length - offset;
}

/*
 * Programs poll on a message's last bytes, so on the side that is written these get a piece of
 * their own. Returns the number of pieces.
 */
static int aim(struct vb_shm_control *own, const struct vb_direct_copy *copy, uint64_t address)
{
	size_t last = copy->write && copy->len > VB_LAST_BYTES ? VB_LAST_BYTES : 0;
	size_t first = copy->len - last;

	atomic_store_explicit(&own->copy_target[0].base, address, memory_order_relaxed);
	atomic_store_explicit(&own->copy_target[0].len, first, memory_order_relaxed);
	atomic_store_explicit(&own->copy_target[1].base, address + first, memory_order_relaxed);
	atomic_store_explicit(&own->copy_target[1].len, last, memory_order_relaxed);
	return last ? 2 : 1;
}

/* Call it within an access. Returns the number of pieces, or 0 if the ring has to do it. */
static int list_local(const struct vb_direct_copy *copy, struct iovec *list)
{
	unsigned int count = copy->local_count;
	const struct vb_span *last = &copy->local[count - 1];

	if (!count || count > MAX_ELEMENTS || (count > 1 && last->length < VB_LAST_BYTES))
		return 0;
	for (unsigned int i = 0; i < count; i++) {
		if (!vb_pin_in_place(copy->local[i].pin))
			return 0;
		list[i] = (struct iovec){ copy->local[i].at, copy->local[i].length };
	}
	if (copy->write || last->length <= VB_LAST_BYTES)
		return (int)count;
	list[count - 1].iov_len -= VB_LAST_BYTES;
	list[count] = (struct iovec){ last->at + last->length - VB_LAST_BYTES, VB_LAST_BYTES };
	return (int)count + 1;
}

static bool copy_under_grant(struct vb_shm *shm, const struct vb_direct_copy *copy,
			     uint64_t address, _Atomic uint64_t *grant_serial, uint64_t expected)
{
	struct vb_shm_control *own = &shm->own->control;
	int pieces = aim(own, copy, address);
	struct iovec local[MAX_ELEMENTS + 1];
	long done = 0;

	vb_access_begin();

	int count = list_local(copy, local);

	atomic_store_explicit(&own->copy_serial, ++shm->direct.serial, memory_order_release);
	vb_shm_fence();
	if (count && atomic_load_explicit(grant_serial, memory_order_relaxed) == expected)
		done = vb_sys(copy->write ? SYS_process_vm_writev : SYS_process_vm_readv,
			      shm->direct.pid, local, count, own->copy_target, pieces, 0);
	atomic_store_explicit(&own->copy_serial, ++shm->direct.serial, memory_order_release);
	vb_access_end();
	/* Anything but a bad address is Yama, seccomp or a dead peer, and will not mend. */
	if (done < 0 && done != -EFAULT && done != -ENOMEM)
		shm->direct.denied = true;
	if (done != (long)copy->len)
		return false;
	if (!copy->alone)
		shm->direct.burst_end = vb_now();
	vb_counter_add(&own->copies[copy->write], 1);
	vb_counter_add(&own->copied_bytes[copy->write], copy->len);
	return true;
}

/*
 * A dead peer's grants stay, and its PID may pass to a stranger. The thread soon hears of a death,
 * but not while we are stopped, so look again whenever the kernel's clock has ticked.
 */
static bool pid_is_peers(struct vb_shm *shm)
{
	struct vb_shm_direct *direct = &shm->direct;
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	if (now.tv_nsec != direct->seen_alive.tv_nsec || now.tv_sec != direct->seen_alive.tv_sec) {
		direct->seen_alive = now;
		direct->denied = vb_socket_hung_up(shm->watch.fd);
	}
	return direct->pid && !direct->denied;
}

bool vb_shm_copy_directly(struct vb_link *link, const struct vb_direct_copy *copy)
{
	struct vb_shm *shm = vb_shm_of(link);

	if (!is_worthwhile(shm, copy))
		return false;
	unsigned int slot = slot_of(copy->dest_qpn, copy->rkey);
	struct vb_shm_grant_slot *shared = &shm->peer->control.grants[slot];
	/* If the grant is changing as we read it, the second look at its serial will tell. */
	uint64_t serial = atomic_load_explicit(&shared->serial, memory_order_acquire);
	struct vb_shm_grant grant = shared->grant;

	atomic_signal_fence(memory_order_seq_cst); /* check and use one copy of it */
	if (!serial || grant.rkey != copy->rkey || grant.dest_qpn != copy->dest_qpn ||
	    grant.source_qpn != copy->source_qpn) {
		ask(shm, copy, slot);
		return false;
	}
	shm->direct.asked[slot] = 0;
	return permits(&grant, copy) && pid_is_peers(shm) &&
	       copy_under_grant(shm, copy, grant.address + (copy->remote_addr - grant.iova),
				&shared->serial, serial);
}

/* For after a grant is withdrawn: the serial of a copy that may still be using it, or 0. */
static uint64_t copy_in_flight(struct vb_shm *shm)
{
	vb_shm_fence();
	uint64_t copy = atomic_load_explicit(&shm->peer->control.copy_serial, memory_order_acquire);

	return copy % 2 && copy != shm->direct.abandoned_copy ? copy : 0;
}

/*
 * An initiator that was stopped between its last check and the system call would copy when it is
 * continued, so its first iovec is made to fault, which ends the call before the second. That is
 * one store because the initiator may be aiming its next copy, of which we must cancel all or
 * nothing. One that is inside the call cannot be stopped there.
 */
static void wait_out_copy(struct vb_shm *shm)
{
	struct vb_shm_control *peer = &shm->peer->control;
	uint64_t copy = copy_in_flight(shm);

	if (!copy)
		return;
	atomic_fetch_or(&peer->copy_target[0].base, NOWHERE);
	uint64_t start = vb_now();
	while (atomic_load_explicit(&peer->copy_serial, memory_order_acquire) == copy) {
		uint64_t waited = vb_now() - start;

		if (waited < REVOKE_SPIN)
			continue;
		if (waited > REVOKE_PATIENCE ||
		    (!shm->broken && vb_socket_hung_up(shm->watch.fd))) {
			shm->direct.abandoned_copy = copy;
			return;
		}
		vb_nap(REVOKE_NAP);
	}
}

static void withdraw(struct vb_shm *shm, unsigned int slot)
{
	atomic_store_explicit(&shm->own->control.grants[slot].serial, 0, memory_order_relaxed);
}

void vb_shm_revoke(struct vb_shm *shm, bool (*applies)(const struct vb_shm_grant *, uint32_t),
		   uint32_t argument)
{
	struct vb_shm_direct *direct = &shm->direct;
	uint64_t before = direct->granted;

	for (uint64_t rest = before; rest; rest &= rest - 1) {
		unsigned int slot = (unsigned int)__builtin_ctzll(rest);

		if (applies && !applies(&direct->grants[slot], argument))
			continue;
		withdraw(shm, slot);
		direct->granted &= ~(UINT64_C(1) << slot);
	}
	if (direct->granted != before)
		wait_out_copy(shm);
}

/* It runs without the lock, so it leaves the books alone, where a stale grant does no harm. */
static void withdraw_all(struct vb_exporter *exporter)
{
	struct vb_shm *shm = vb_container_of(exporter, struct vb_shm, direct.exporter);

	for (unsigned int slot = 0; slot < VB_SHM_GRANTS; slot++)
		withdraw(shm, slot);
	wait_out_copy(shm);
}

/*
 * It does not wait, or the peer could hold us up at will. A grant that may be in use stays on our
 * books, so that revoking it still waits, and the peer has to ask again.
 */
static bool vacate(struct vb_shm *shm, unsigned int slot)
{
	if (!(shm->direct.granted >> slot & 1))
		return true;
	withdraw(shm, slot);
	return !copy_in_flight(shm);
}

void vb_shm_answer_ask(struct vb_shm *shm, const uint8_t *body, size_t len)
{
	struct vb_shm_direct *direct = &shm->direct;
	struct vb_shm_grant grant;

	if (len != sizeof(grant) || !shm->owner->direct_copies)
		return;
	memcpy(&grant, body, len);
	unsigned int slot = slot_of(grant.dest_qpn, grant.rkey);
	struct vb_shm_grant_slot *shared = &shm->own->control.grants[slot];

	const struct vb_pin *pin = shm->owner->grant(shm->owner, &grant);

	if (!pin || !vacate(shm, slot))
		return;
	vb_exporter_add(&direct->exporter, withdraw_all);
	vb_access_begin();

	bool in_place = vb_pin_in_place(pin);

	if (in_place) {
		shared->grant = direct->grants[slot] = grant;
		direct->granted |= UINT64_C(1) << slot;
		atomic_store_explicit(&shared->serial, ++direct->last_serial, memory_order_release);
	}
	vb_access_end();
	if (in_place && direct->last_serial == 1)
		vb_shm_ring_bell(shm); /* which tells the peer who we are */
}

static uint64_t growth(_Atomic uint64_t *counter, uint64_t *reported)
{
	uint64_t before = *reported;

	*reported = atomic_load_explicit(counter, memory_order_relaxed);
	return *reported - before;
}

void vb_shm_report_copies(struct vb_shm *shm)
{
	struct vb_shm_control *peer = &shm->peer->control;
	struct vb_shm_tally *reported = &shm->direct.reported;

	if (!shm->direct.last_serial)
		return;
	const struct vb_shm_tally tally = {
		.reads = growth(&peer->copies[false], &reported->reads),
		.read_bytes = growth(&peer->copied_bytes[false], &reported->read_bytes),
		.writes = growth(&peer->copies[true], &reported->writes),
		.written_bytes = growth(&peer->copied_bytes[true], &reported->written_bytes),
	};
	if (tally.reads || tally.writes)
		shm->owner->copied(shm->owner, &tally);
}
