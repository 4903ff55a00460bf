/* A correct program that uses every device, for the lab's tests with several. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "programs/support/joined.h"
#include "programs/support/scene.h"

#define MOST_DEVICES 32

static struct ibv_context *contexts[MOST_DEVICES];

static int open_all(void)
{
	int count;
	struct ibv_device **devices = ibv_get_device_list(&count);

	assert_non_null(devices);
	for (int i = 0; i < count; i++)
		assert_non_null(contexts[i] = ibv_open_device(devices[i]));
	ibv_free_device_list(devices);
	return count;
}

static const char *name_of(const struct ibv_context *context)
{
	return context->device->name;
}

/* COUNT: waits for so many asynchronous events, and then prints the state of every port. */
static void ports(char **words)
{
	int count = open_all();
	struct ibv_async_event event;
	struct ibv_port_attr port;

	for (long seen = 0, i = 0; seen < scene_number(words[0]); i = (i + 1) % count) {
		if (!becomes_readable(contexts[i]->async_fd, 1))
			continue;
		assert_int_equal(ibv_get_async_event(contexts[i], &event), 0);
		printf("event on %s: %s\n", name_of(contexts[i]),
		       ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
		seen++;
	}
	for (int i = 0; i < count; i++) {
		int error = ibv_query_port(contexts[i], 1, &port);

		printf("%s is %s\n", name_of(contexts[i]),
		       error ? strerror(error) : ibv_port_state_str(port.state));
	}
}

/* Registers a region on each, which it never deregisters. */
static void regions(char **words)
{
	static _Alignas(65536) uint8_t memory[65536];
	int count = open_all();

	for (int i = 0; i < count; i++) {
		struct ibv_pd *pd = ibv_alloc_pd(contexts[i]);

		assert_non_null(pd);
		printf("%s: %s\n", name_of(contexts[i]),
		       ibv_reg_mr(pd, memory, sizeof(memory), 0) ? "registered" : strerror(errno));
	}
}

/* Sends N messages on the Nth device, if its QPs connect by hand. With "stay", it then waits. */
static void traffic(char **words)
{
	static struct qp_end ends[MOST_DEVICES][2];
	int count = open_all();

	for (int i = 0; i < count; i++) {
		struct qp_end *from = &ends[i][0], *to = &ends[i][1];

		if (contexts[i]->device->transport_type == IBV_TRANSPORT_IWARP)
			continue;
		end_open(from, contexts[i], IBV_QPT_RC, 4096);
		end_open(to, contexts[i], IBV_QPT_RC, 4096);
		end_connect(from, to);
		for (int k = 0; k <= i; k++) {
			end_post_recv(to, 0, 8);
			end_post(from, end_request(from, to, IBV_WR_SEND, 0, 8));
			end_received(to, IBV_WC_SUCCESS);
			end_sent(from, IBV_WC_SUCCESS);
		}
	}
	puts("all arrived");
	if (words[0])
		pause();
}

int main(int argc, char **argv)
{
	static const struct scene scenes[] = {
		SCENE(ports), SCENE(regions), SCENE(traffic), { 0 }
	};

	return scene_play(scenes, argv);
}
