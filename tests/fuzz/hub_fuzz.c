/*
 * Members send any messages to the hub's services, and leave. The input is a series of steps: the
 * member, the service, the type, a pause in milliseconds, and a body after its 16-bit length.
 */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/lock.h"
#include "base/random.h"
#include "base/timer.h"
#include "fuzz/fuzz.h"
#include "hub/internal.h"

#define MEMBERS 3
#define STEP_LEN 6
#define LEAVES 0xff

static int sockets[MEMBERS];
static int client_count;

/* In place of the hub's main.c. */

bool vb_hub_is_busy(void)
{
	return false;
}

void vb_hub_count_client(int change)
{
	client_count += change;
}

bool vb_hub_is_claimed(uint32_t id)
{
	return vb_hub_find(id);
}

bool vb_hub_in_folder(void)
{
	return true;
}

bool vb_hub_accepts_proof(int fd)
{
	return true;
}

int vb_hub_door(void)
{
	return STDERR_FILENO;
}

static void settle(void)
{
	static struct vb_message_buffer buffer;
	struct vb_message message;

	while (vb_loop_progress())
		continue;
	for (int i = 0; i < MEMBERS; i++)
		while (sockets[i] >= 0 && vb_message_read(sockets[i], &message, &buffer) == 0)
			vb_message_close_fds(&message);
}

/* The hello is ours, not the input's, so that no member can have a UDP port opened. */
static void join(unsigned int member)
{
	const struct vb_hello hello = { .version = VB_HUB_VERSION, .id = member + 1 };
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends))
		abort();
	sockets[member] = ends[0];
	vb_hub_admit(ends[1]);
	vb_message_write(ends[0], &(struct vb_message){ .body = &hello, .len = sizeof(hello) });
	settle();
	if (!vb_hub_find(hello.id))
		abort();
}

static void leave(unsigned int member)
{
	close(sockets[member]);
	sockets[member] = -1;
	settle();
}

static void take_step(const uint8_t *step, size_t len)
{
	unsigned int member = step[0] % MEMBERS;
	const struct vb_message message = { .service = step[1] % VB_SERVICE_COUNT,
					    .type = step[2],
					    .call = step[0] & 0x80,
					    .body = step + STEP_LEN,
					    .len = VB_MIN(len, VB_HUB_MAX_BODY) };

	if (step[1] == LEAVES) {
		leave(member);
		join(member);
	} else {
		vb_message_write(sockets[member], &message);
	}
	settle();
	vb_clock_advance(vb_now() + step[3] * VB_MILLISECOND);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!vb_clock_is_virtual())
		vb_clock_make_virtual();
	vb_lock();
	vb_random_seed(1);
	for (int i = 0; i < MEMBERS; i++)
		sockets[i] = -1;
	for (unsigned int i = 0; i < MEMBERS; i++)
		join(i);
	while (size >= STEP_LEN) {
		size_t len = VB_MIN(vb_be16(data + 4), size - STEP_LEN);

		take_step(data, len);
		data += STEP_LEN + len;
		size -= STEP_LEN + len;
	}
	for (unsigned int i = 0; i < MEMBERS; i++)
		leave(i);
	if (client_count)
		abort();
	vb_unlock();
	return 0;
}
