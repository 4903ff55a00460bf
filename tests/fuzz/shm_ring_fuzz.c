/*
 * A peer writes anything into a shared-memory link while we use it. The input is a series of steps:
 * an action, a 16-bit argument, and eight bytes to write.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/lock.h"
#include "base/timer.h"
#include "fuzz/fuzz.h"
#include "link/shm_private.h"

#define STEP_LEN 11

enum action {
	PUT_HEADER,
	SPOIL_RING,
	SPOIL_PEER_CONTROL,
	SPOIL_OWN_CONTROL,
	PRETEND_CONSUMED,
	SEND,
	COPY,
	SLEEP,
	POLL,
	DRAIN,
	ACTIONS,
};

static struct vb_shm *shm;

static void check_within(const struct vb_shm_half *half, const uint8_t *bytes, size_t len)
{
	if (len > VB_SHM_MAX_PACKET || bytes < half->ring ||
	    bytes + len > half->ring + VB_SHM_RING_SIZE)
		abort();
}

static bool receive(struct vb_link *link, const uint8_t *data, size_t len)
{
	check_within(shm->peer, data, len);
	return true;
}

static void space(struct vb_link_sink *sink, struct vb_link *link)
{
}

static void receipt(struct vb_link_sink *sink, struct vb_link *link, uint64_t word)
{
}

static void gone(struct vb_shm_owner *owner)
{
}

static void note(struct vb_shm_owner *owner, const void *bytes, size_t len)
{
	if (len > VB_SHM_MAX_NOTE)
		abort();
}

static const struct vb_pin *grant(struct vb_shm_owner *owner, struct vb_shm_grant *wish)
{
	return &vb_unpinned;
}

static void copied(struct vb_shm_owner *owner, const struct vb_shm_tally *tally)
{
}

static void spoil(struct vb_shm_control *control, size_t at, const uint8_t *bytes)
{
	memcpy((uint8_t *)control + at * 8 % sizeof(*control), bytes, 8);
}

static void send_packet(size_t len, bool parting)
{
	uint8_t *packet =
		shm->link.ops->reserve(&shm->link, &(struct vb_route){ .parting = parting }, len);

	if (!packet)
		return;
	check_within(shm->own, packet, len);
	shm->link.ops->commit(&shm->link, len);
	shm->link.ops->flush(&shm->link);
}

/* The kernel has vouched for no PID, so no grant may lead to a copy. */
static void offer_copy(uint64_t address, size_t len)
{
	const struct vb_direct_copy copy = { .remote_addr = address,
					     .len = len + 1,
					     .alone = true };

	if (shm->link.ops->copy_directly(&shm->link, &copy))
		abort();
}

static void take_step(enum action action, uint16_t argument, const uint8_t *bytes)
{
	uint64_t position = shm->rx.position;

	switch (action) {
	case PUT_HEADER:
		*vb_shm_word(shm->peer, position) = vb_shm_header(position, bytes[0] % 8, argument);
		break;
	case SPOIL_RING:
		*vb_shm_word(shm->peer, position + argument * 8UL) = vb_be64(bytes);
		break;
	case SPOIL_PEER_CONTROL:
		spoil(&shm->peer->control, argument, bytes);
		break;
	case SPOIL_OWN_CONTROL:
		spoil(&shm->own->control, argument, bytes);
		break;
	case PRETEND_CONSUMED:
		shm->peer->control.consumed = shm->tx.position - argument;
		break;
	case SEND:
		send_packet(argument % (VB_SHM_MAX_PACKET / 4 + 1) * 4UL, bytes[0] % 2);
		break;
	case COPY:
		offer_copy(vb_be64(bytes), argument);
		break;
	case POLL:
		shm->source.disarm(&shm->source);
		break;
	case DRAIN:
		vb_shm_drain(shm);
		break;
	default:
		shm->source.arm(&shm->source);
		shm->link.ops->peer_stalled(&shm->link, &(uint64_t){ 0 });
	}
	shm->source.poll(&shm->source);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct vb_link_sink sink = { .receive_from = receive, space, receipt };
	static struct vb_shm_owner owner = { &sink, .gone = gone, note, grant, .copied = copied,
					     true,  true };
	int memory = vb_shm_create_memory();
	int sockets[2];

	if (!vb_clock_is_virtual())
		vb_clock_make_virtual();
	vb_lock();
	if (vb_shm_create_sockets(sockets) || vb_shm_open(&shm, memory, sockets[0], 0, &owner))
		abort();
	for (; size >= STEP_LEN; data += STEP_LEN, size -= STEP_LEN)
		take_step(data[0] % ACTIONS, vb_be16(data + 1), data + 3);
	vb_shm_drain(shm);
	vb_shm_close(shm);
	close(sockets[1]);
	close(memory);
	vb_unlock();
	return 0;
}
