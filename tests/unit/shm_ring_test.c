/* Both ends of a shared-memory link in one process, with a third view to play a faulty peer. */
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/random.h"
#include "base/sys.h"
#include "link/shm_private.h"
#include "support/qp_end.h"

struct end {
	struct vb_link_sink sink;
	struct vb_shm_owner owner;
	struct vb_shm *shm;
	struct vb_link *link;
	uint32_t sent, received, spaces, notes;
	struct vb_shm_tally tally;
};

static struct end a, b;
static struct vb_shm_memory *memory;
static struct vb_route route;
static uint8_t region[64];

/* A packet is its number, repeated. */
static bool receive(struct vb_link *link, const uint8_t *data, size_t len)
{
	struct end *end = vb_container_of(link->sink, struct end, sink);

	assert_ptr_equal(link, end->link);
	assert_memory_equal(data, &end->received, 4);
	assert_true(memcmp(data, data + 4, len - 4) == 0);
	end->received++;
	return true;
}

static void space(struct vb_link_sink *sink, struct vb_link *link)
{
	vb_container_of(sink, struct end, sink)->spaces++;
}

static void gone(struct vb_shm_owner *owner)
{
	struct end *end = vb_container_of(owner, struct end, owner);

	vb_shm_close(end->shm);
	end->shm = NULL;
}

static void note(struct vb_shm_owner *owner, const void *bytes, size_t len)
{
	vb_container_of(owner, struct end, owner)->notes++;
}

static const struct vb_pin *grant(struct vb_shm_owner *owner, struct vb_shm_grant *wish)
{
	wish->may_write = true;
	wish->length = sizeof(region);
	wish->address = (uintptr_t)region;
	return &vb_unpinned;
}

static void copied(struct vb_shm_owner *owner, const struct vb_shm_tally *tally)
{
	vb_container_of(owner, struct end, owner)->tally = *tally;
}

static void open_end(struct end *end, int fd, int socket, unsigned int side)
{
	*end = (struct end){ .sink = { .receive_from = receive, space },
			     .owner = { &end->sink, .gone = gone, note, grant, .copied = copied,
					true, true } };
	assert_int_equal(vb_shm_open(&end->shm, fd, socket, side, &end->owner), 0);
	end->link = vb_shm_link(end->shm);
}

/* The lock is held throughout, so the thread does nothing and each step is the test's. */
static int open_link(void **state)
{
	int fd = vb_shm_create_memory();
	int sockets[2];

	vb_lock();
	assert_int_equal(vb_shm_create_sockets(sockets), 0);
	open_end(&a, fd, sockets[0], 0);
	open_end(&b, fd, sockets[1], 1);
	memory = mmap(NULL, sizeof(*memory), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	assert_int_equal(ftruncate(fd, 0), -1);
	close(fd);
	return 0;
}

static int close_link(void **state)
{
	if (a.shm)
		vb_shm_close(a.shm);
	if (b.shm)
		vb_shm_close(b.shm);
	vb_unlock();
	return munmap(memory, sizeof(*memory));
}

static bool send_packet(struct end *end, size_t len)
{
	uint8_t *packet = end->link->ops->reserve(end->link, &route, len);

	if (!packet)
		return false;
	for (size_t i = 0; i < len; i += 4)
		memcpy(packet + i, &end->sent, 4);
	end->sent++;
	end->link->ops->commit(end->link, len);
	end->link->ops->flush(end->link);
	return true;
}

static bool poll_end(struct end *end)
{
	return end->shm->source.poll(&end->shm->source);
}

static bool arm(struct end *end)
{
	return end->shm->source.arm(&end->shm->source);
}

static bool answer_bell(struct end *end)
{
	bool moved = end->shm->watch.ready(&end->shm->watch, EPOLLIN);

	vb_work_run(false);
	return moved;
}

static void packets_of_any_size_arrive_in_order(void **state)
{
	uint64_t seed = 1;

	while (a.sent < 30000) {
		uint64_t dice = vb_random_step(&seed);
		size_t limit = dice % 8 ? 200 : VB_SHM_MAX_PACKET;
		size_t len = 4 + (dice >> 8) % (limit / 4) * 4;

		if (send_packet(&a, len))
			continue;
		uint32_t spaces = a.spaces;
		vb_shm_drain(b.shm);
		assert_int_equal(b.received, a.sent);
		assert_true(poll_end(&a));
		assert_int_equal(a.spaces, spaces + 1);
		assert_true(send_packet(&a, len));
	}
}

static void old_payload_cannot_pose_as_a_header(void **state)
{
	uint64_t forged = vb_shm_header(VB_CACHE_LINE, VB_SHM_NOTE, 0);
	uint8_t *packet = a.link->ops->reserve(a.link, &route, 200);

	memcpy(packet + VB_CACHE_LINE - sizeof(forged), &forged, sizeof(forged));
	assert_true(send_packet(&a, 8));
	vb_shm_drain(b.shm);
	assert_int_equal(b.received, 1);
	assert_int_equal(b.notes, 0);
}

static void only_a_sleeper_is_rung_and_only_once(void **state)
{
	send_packet(&a, 8);
	assert_false(answer_bell(&b));
	assert_false(arm(&b));
	poll_end(&b);
	assert_true(arm(&b));
	send_packet(&a, 8);
	assert_true(answer_bell(&b));
	send_packet(&a, 8);
	assert_false(answer_bell(&b));
	poll_end(&b);
	assert_true(arm(&b));
	b.shm->source.disarm(&b.shm->source);
	send_packet(&a, 8);
	assert_false(answer_bell(&b));
}

/* Each misses the other's store, as two processors may where only one of them fences. */
static void send_just_as_the_peer_stops_polling(void)
{
	a.shm->source.disarm(&a.shm->source);
	b.shm->source.disarm(&b.shm->source);
	assert_true(send_packet(&a, 8));
	b.shm->own->control.attention = VB_SHM_ASLEEP;
	assert_false(answer_bell(&b));
}

static void a_fence_that_was_put_off_comes_while_polling(void **state)
{
	send_just_as_the_peer_stops_polling();
	for (int i = 0; i < 100; i++)
		poll_end(&a);
	assert_true(answer_bell(&b));
}

static void a_fence_that_was_put_off_comes_before_sleeping(void **state)
{
	send_just_as_the_peer_stops_polling();
	assert_true(arm(&a));
	assert_true(answer_bell(&b));

	b.shm->source.disarm(&b.shm->source);
	assert_true(send_packet(&a, 8));
	assert_int_equal(a.shm->tx.polls_until_fence, 0);
}

static void a_sleeper_that_runs_out_of_space_is_rung(void **state)
{
	assert_true(arm(&a));
	while (send_packet(&a, VB_SHM_PAYLOAD))
		continue;
	assert_false(answer_bell(&a));
	poll_end(&b);
	assert_true(answer_bell(&a));
	assert_false(arm(&a));
}

static void a_full_ring_has_room_for_parting_words(void **state)
{
	uint64_t seed = 1;

	for (int round = 0; round < 50; round++) {
		while (send_packet(&a, 4 + vb_random_step(&seed) % 8000 * 4) || send_packet(&a, 16))
			continue;
		route.parting = true;
		for (int i = 0; i < 128; i++)
			assert_true(send_packet(&a, 16));
		route.parting = false;
		vb_shm_drain(b.shm);
		assert_int_equal(b.received, a.sent);
	}
}

static void what_was_sent_comes_before_the_hang_up(void **state)
{
	for (int i = 0; i < 1000; i++)
		assert_true(send_packet(&a, 8));
	gone(&a.owner);
	answer_bell(&b);
	assert_null(b.shm);
	assert_int_equal(b.received, 1000);
}

static void nonsense_ends_the_link(void **state)
{
	const uint64_t headers[] = {
		vb_shm_header(0, 0, 8),
		vb_shm_header(0, 15, 8),
		vb_shm_header(0, VB_SHM_PACKET, VB_SHM_MAX_PACKET + 4),
		vb_shm_header(0, VB_SHM_PACKET, 13),
		vb_shm_header(0, VB_SHM_NOTE, VB_SHM_MAX_NOTE + 1),
	};

	for (size_t i = 0; i < VB_COUNT(headers); i++) {
		*vb_shm_word(&memory->halves[0], 0) = headers[i];
		poll_end(&b);
		answer_bell(&b);
		answer_bell(&a);
		assert_true(!a.shm && !b.shm && !b.received && !b.notes);
		close_link(state);
		open_link(state);
	}
	memory->halves[1].control.consumed = 1;
	assert_true(send_packet(&a, 8));
	answer_bell(&a);
	assert_null(a.shm);
}

static bool write_directly(uint64_t offset, size_t len)
{
	static uint8_t text[] = "0123456789abcdef";
	const struct vb_direct_copy copy = { .write = true,
					     .rkey = 5,
					     .remote_addr = offset,
					     .len = len,
					     .local = &(struct vb_span){ &vb_unpinned, text, len },
					     .local_count = 1,
					     .alone = true };

	return a.link->ops->copy_directly(a.link, &copy);
}

static void obtain_grant(void)
{
	assert_false(write_directly(0, 8));
	poll_end(&b);
	answer_bell(&a);
	memset(region, 0, sizeof(region));
}

/* qemu-user does not pass the call on to the kernel. There, only the refusal can be tested. */
static void obtain_usable_grant(void)
{
	obtain_grant();
	if (vb_sys(SYS_process_vm_writev, getpid()) != -ENOSYS)
		return;
	assert_false(write_directly(0, 8));
	assert_true(a.shm->direct.denied && all_zero(region, sizeof(region)));
	skip();
}

static void direct_copies_are_counted_and_spare_a_polling_peer(void **state)
{
	obtain_usable_grant();
	assert_true(write_directly(sizeof(region) - 16, 16));
	assert_memory_equal(region + sizeof(region) - 16, "0123456789abcdef", 16);
	assert_false(write_directly(sizeof(region) - 15, 16));
	assert_false(write_directly(UINT64_MAX, 16));
	vb_shm_drain(b.shm);
	assert_true(b.tally.writes == 1 && b.tally.written_bytes == 16);
	b.shm->source.disarm(&b.shm->source);
	for (int i = 0; i < 1000; i++)
		poll_end(&b);
	assert_false(write_directly(0, 8));
	arm(&b);
	assert_true(write_directly(0, 8));
}

/* As if stopped just before its system call: that call must then copy nothing. */
static void revoking_disarms_a_stopped_initiator(void **state)
{
	struct vb_shm_control *initiator = &memory->halves[0].control;

	obtain_usable_grant();
	assert_true(write_directly(0, 16));
	initiator->copy_serial++;
	vb_shm_revoke(b.shm, NULL, 0);
	assert_int_equal(vb_sys(SYS_process_vm_writev, getpid(), &((struct iovec){ &a, 16 }), 1,
				initiator->copy_target, 2, 0),
			 -EFAULT);
	assert_memory_equal(region, "0123456789abcdef", 16);
	assert_false(write_directly(0, 8));
}

static void a_peer_that_claims_to_be_copying_cannot_stall_us_by_asking(void **state)
{
	const struct vb_shm_grant wish = { .rkey = 5 };

	obtain_grant();
	memory->halves[0].control.copy_serial = 1;
	assert_int_equal(vb_shm_send(a.shm, VB_SHM_ASK, &wish, sizeof(wish)), 0);
	assert_true(poll_end(&b));
	assert_int_equal(b.shm->direct.abandoned_copy, 0);
	assert_int_equal(b.shm->direct.last_serial, 1);
	assert_int_not_equal(b.shm->direct.granted, 0);
}

/* Here the PID lives on, as it would if a stranger had it by now. */
static void a_dead_peers_grant_is_not_used(void **state)
{
	obtain_usable_grant();
	assert_true(write_directly(0, 8));
	gone(&b.owner);
	usleep(30000);
	assert_false(write_directly(8, 8));
	assert_true(all_zero(region + 8, 8));
}

#define link_test(name) cmocka_unit_test_setup_teardown(name, open_link, close_link)

int main(void)
{
	const struct CMUnitTest tests[] = {
		link_test(packets_of_any_size_arrive_in_order),
		link_test(old_payload_cannot_pose_as_a_header),
		link_test(only_a_sleeper_is_rung_and_only_once),
		link_test(a_fence_that_was_put_off_comes_while_polling),
		link_test(a_fence_that_was_put_off_comes_before_sleeping),
		link_test(a_sleeper_that_runs_out_of_space_is_rung),
		link_test(a_full_ring_has_room_for_parting_words),
		link_test(what_was_sent_comes_before_the_hang_up),
		link_test(nonsense_ends_the_link),
		link_test(direct_copies_are_counted_and_spare_a_polling_peer),
		link_test(revoking_disarms_a_stopped_initiator),
		link_test(a_peer_that_claims_to_be_copying_cannot_stall_us_by_asking),
		link_test(a_dead_peers_grant_is_not_used),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
