/* A correct program that prints what happens to it, for the tests of faults and limits. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "programs/support/cm.h"
#include "programs/support/joined.h"
#include "programs/support/scene.h"

#define SLOT 64
#define LAST_WORD UINT32_MAX

static long milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(cq, 1, &wc))
		continue;
	return wc;
}

static enum ibv_wr_opcode opcode_named(const char *name)
{
	if (!strcmp(name, "send"))
		return IBV_WR_SEND;
	if (!strcmp(name, "write"))
		return IBV_WR_RDMA_WRITE;
	return strcmp(name, "read") ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_RDMA_READ;
}

static bool succeeds(struct ibv_cq *cq, const char *what, long number)
{
	struct ibv_wc wc = next_completion(cq);

	if (wc.status)
		printf("%s %ld: %s\n", what, number, ibv_wc_status_str(wc.status));
	return !wc.status;
}

/* A send proves that the writes before it have landed. */
static void check_data(enum ibv_wr_opcode opcode, long count, uint32_t len)
{
	end_post_recv(&b, PAIR_MEMORY - 1, 0);
	end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, 0));
	if (!succeeds(b.recv_cq, "receive", 0))
		return;
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		assert_memory_equal(b.memory, &(uint64_t){ (uint64_t)count }, sizeof(uint64_t));
	else
		assert_memory_equal(a.memory, b.memory, len);
	puts("all arrived");
}

/* OPERATION COUNT BYTES: one request at a time from the first QP to the second. */
static void traffic(char **words)
{
	enum ibv_wr_opcode opcode = opcode_named(words[0]);
	long count = scene_number(words[1]), done = 0, start;
	uint32_t len = (uint32_t)scene_number(words[2]);

	open_joined_pair(NULL);
	for (start = milliseconds(); done < count; done++) {
		struct end_request request = end_request(&a, &b, opcode, 0, len);

		if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
			request.wr.wr.atomic.compare_add = 1;
		else
			fill_pattern(opcode == IBV_WR_RDMA_READ ? b.memory : a.memory, len, done);
		if (opcode == IBV_WR_SEND)
			end_post_recv(&b, 0, len);
		end_post(&a, request);
		if (!succeeds(a.send_cq, "request", done + 1) ||
		    (opcode == IBV_WR_SEND && !succeeds(b.recv_cq, "receive", done + 1)))
			break;
	}
	if (done == count)
		check_data(opcode, count, len);
	printf("took %ld ms\n", milliseconds() - start);
	close_joined_pair(NULL);
}

/* As `traffic`, in a child that has put a file of its own in the place of every descriptor. */
static void daemon_traffic(char **words)
{
	const int descriptors = 64;
	int status, own;

	ibv_free_device_list(ibv_get_device_list(NULL));
	if (fork()) {
		assert_true(wait(&status) > 0);
		assert_int_equal(status, 0);
		return;
	}
	closefrom(STDERR_FILENO + 1);
	own = memfd_create("own", 0);
	for (int fd = own + 1; fd < descriptors; fd++)
		assert_int_equal(dup(own), fd);
	traffic(words);
	assert_int_equal(lseek(own, 0, SEEK_END), 0);
}

static void send_datagram(struct ibv_ah *ah, uint32_t number)
{
	struct end_request request = end_request(&a, &b, IBV_WR_SEND, 0, sizeof(number));

	memcpy(a.memory, &number, sizeof(number));
	request.wr.wr.ud.ah = ah;
	request.wr.wr.ud.remote_qpn = b.qp->qp_num;
	request.wr.wr.ud.remote_qkey = END_QKEY;
	end_post(&a, request);
	end_sent(&a, IBV_WC_SUCCESS);
}

/* COUNT LEAST: sends numbers; prints those that come before a last word, and at least LEAST. */
static void datagrams(char **words)
{
	long least = scene_number(words[1]);
	struct ibv_ah_attr address;
	bool ended = false;
	struct ibv_ah *ah;
	struct ibv_wc wc;

	open_ud_pair(NULL);
	end_connect(&a, &b);
	address = end_address_of(&b);
	ah = ibv_create_ah(a.pd, &address);
	for (size_t i = 0; i < END_DEPTH; i++)
		end_post_recv(&b, i * SLOT, SLOT);
	for (long i = 1; i <= scene_number(words[0]); i++)
		send_datagram(ah, (uint32_t)i);
	printf("got");
	while (!ended || least > 0) {
		uint32_t number;

		if (!ibv_poll_cq(b.recv_cq, 1, &wc)) {
			if (!ended)
				send_datagram(ah, LAST_WORD);
			usleep(1000);
			continue;
		}
		memcpy(&number, b.memory + wc.wr_id + sizeof(struct ibv_grh), sizeof(number));
		end_post_recv(&b, wc.wr_id, SLOT);
		ended = ended || number == LAST_WORD;
		if (number != LAST_WORD && printf(" %u", number))
			least--;
	}
	puts(".");
	ibv_destroy_ah(ah);
	close_pair(NULL);
}

/* Prints the line; returns whether it contains `wanted`. */
static bool tell(const char *wanted, const char *who, const char *what)
{
	char line[128];

	snprintf(line, sizeof(line), "%s: %s", who, what);
	puts(line);
	return strstr(line, wanted);
}

static int tell_events(struct cm_pair *pair, struct ibv_context *context, const char *wanted)
{
	struct cm_side *sides[] = { &pair->client, &pair->server };
	struct rdma_event_channel *channels[] = { pair->client.channel, pair->listener.channel };
	struct ibv_async_event async;
	struct rdma_cm_event *event;
	struct ibv_wc wc;
	int found = 0;

	while (becomes_readable(context->async_fd, 1) && !ibv_get_async_event(context, &async)) {
		found += tell(wanted, "device", ibv_event_type_str(async.event_type));
		ibv_ack_async_event(&async);
	}
	for (int i = 0; i < 2; i++) {
		const char *who = i ? "server" : "client";

		while (ibv_poll_cq(sides[i]->cq, 1, &wc) > 0)
			found += tell(wanted, who, ibv_wc_status_str(wc.status));
		while (cm_readable(channels[i], 0) && !rdma_get_cm_event(channels[i], &event)) {
			found += tell(wanted, who, rdma_event_str(event->event));
			rdma_ack_cm_event(event);
		}
	}
	return found;
}

/* TEXT COUNT: keeps a connection, and prints its events until so many have contained the text. */
static void watch(char **words)
{
	struct ibv_port_attr port;
	struct ibv_context *context;
	struct ibv_device **devices;
	struct cm_pair *pair;
	int count;

	cm_setup_connected((void **)&pair);
	context = pair->client.id->verbs;
	puts("connected");
	for (long found = 0; found < scene_number(words[1]);)
		found += tell_events(pair, context, words[0]);
	tell_events(pair, context, "");
	if (ibv_query_port(context, 1, &port))
		printf("query: %s\n", strerror(errno));
	else
		printf("port: %s\n", ibv_port_state_str(port.state));
	devices = ibv_get_device_list(&count);
	printf("%d devices\n", count);
	ibv_free_device_list(devices);
	cm_teardown((void **)&pair);
}

/* BYTES: registers regions of that size, and then creates QPs, until each is refused. */
static void hoard(char **words)
{
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC };
	struct ibv_mr *mr = NULL, *last;
	struct ibv_device_attr attr;
	int regions = 0, qps = 2;

	open_rc_pair(NULL);
	ibv_dereg_mr(a.mr);
	ibv_dereg_mr(b.mr);
	for (errno = 0;
	     regions < 1000 && (last = ibv_reg_mr(a.pd, a.memory, scene_number(words[0]), 0));
	     regions++)
		mr = last;
	printf("%d regions: %s\n", regions, strerror(errno));
	assert_int_equal(ibv_dereg_mr(mr), 0);
	assert_non_null(ibv_reg_mr(a.pd, a.memory, scene_number(words[0]), 0));
	init.send_cq = init.recv_cq = a.send_cq;
	for (errno = 0; qps < 100 && ibv_create_qp(a.pd, &init);)
		qps++;
	ibv_query_device(a.context, &attr);
	printf("%d QPs of %d: %s\n", qps, attr.max_qp, strerror(errno));
	ibv_close_device(a.context);
	ibv_close_device(b.context);
}

int main(int argc, char **argv)
{
	static const struct scene scenes[] = { SCENE(traffic),	 SCENE(daemon_traffic),
					       SCENE(datagrams), SCENE(watch),
					       SCENE(hoard),	 { 0 } };

	return scene_play(scenes, argv);
}
