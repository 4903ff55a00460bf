/* Each descriptor that announces events, under epoll in both modes, poll, select and dup. */
/* devices: iwarp roce wire ib */
#include <fcntl.h>
#include <infiniband/umad.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <unistd.h>

#include "programs/support/cm.h"
#include "programs/support/joined.h"
#include "programs/support/process.h"

#define EVENTS 10
#define SMP_CLASS 1

struct source {
	int fd;
	bool writable;
	void (*raise)(int number);
	void (*take)(void);
};

static int watch(int fd, uint32_t events)
{
	int epoll = epoll_create1(0);

	assert_done(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ events }));
	return epoll;
}

static bool wakes(int epoll, int milliseconds)
{
	return epoll_wait(epoll, &(struct epoll_event){ 0 }, 1, milliseconds) == 1;
}

static void assert_level(const struct source *source, int fd, bool readable)
{
	struct pollfd entry = { fd, POLLIN | POLLOUT };
	int epoll = watch(fd, EPOLLIN);
	fd_set reads, writes;

	assert_int_equal(wakes(epoll, 0), readable);
	assert_int_equal(wakes(epoll, 0), readable);
	close(epoll);
	poll(&entry, 1, 0);
	assert_int_equal(entry.revents, (readable ? POLLIN : 0) | (source->writable ? POLLOUT : 0));
	FD_ZERO(&reads);
	FD_SET(fd, &reads);
	writes = reads;
	assert_int_equal(select(fd + 1, &reads, &writes, NULL, &(struct timeval){ 0 }),
			 readable + source->writable);
	assert_int_equal(FD_ISSET(fd, &reads) != 0, readable);
}

static void check(struct source source)
{
	const int fds[] = { source.fd, dup(source.fd) };
	const int edges[] = { watch(fds[0], EPOLLIN | EPOLLET), watch(fds[1], EPOLLIN | EPOLLET) };

	for (int i = 0; i < EVENTS; i++) {
		assert_level(&source, fds[i % 2], i > 0);
		source.raise(i);
		for (int j = 0; j < 2; j++) {
			assert_true(wakes(edges[j], LONG_WAIT_MS));
			assert_false(wakes(edges[j], 0));
		}
	}
	for (int i = 0; i < EVENTS; i++) {
		assert_level(&source, fds[i % 2], true);
		source.take();
		assert_false(wakes(edges[0], 0));
	}
	assert_level(&source, fds[0], false);
	assert_level(&source, fds[1], false);
	assert_done(close(edges[0]) || close(edges[1]) || close(fds[1]));
}

static struct rdma_event_channel *cm_channel;

static void resolve_an_address(int number)
{
	struct sockaddr_storage address = cm_address("127.0.0.1", 7);
	struct rdma_cm_id *id;

	assert_done(rdma_create_id(cm_channel, &id, NULL, RDMA_PS_TCP));
	assert_done(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000));
}

static void take_cm_event(void)
{
	assert_done(rdma_destroy_id(cm_next(cm_channel).event.id));
}

static void a_cm_channel(void **state)
{
	cm_channel = rdma_create_event_channel();
	check((struct source){ cm_channel->fd, false, resolve_an_address, take_cm_event });
	rdma_destroy_event_channel(cm_channel);
}

static struct ibv_comp_channel *channel;

static void receive_into(struct ibv_cq *cq)
{
	struct ibv_cq *old = a.recv_cq;

	a.recv_cq = cq;
	replace_qp(&a, (struct ibv_qp_init_attr_ex){ .cap = { 1, END_DEPTH, 1, 1 } });
	assert_done(ibv_destroy_cq(old));
	end_move(&a, IBV_QPS_ERR);
}

static void open_channel(void)
{
	channel = ibv_create_comp_channel(a.context);
	receive_into(ibv_create_cq(a.context, END_DEPTH, NULL, channel, 0));
}

static void close_channel(void)
{
	receive_into(ibv_create_cq(a.context, END_DEPTH, NULL, NULL, 0));
	assert_done(ibv_destroy_comp_channel(channel));
}

static void flush_a_receive(int number)
{
	assert_done(ibv_req_notify_cq(a.recv_cq, 0));
	end_post_recv(&a, 0, 8);
}

static void take_cq_event(void)
{
	struct ibv_cq *cq;
	void *context;

	assert_done(ibv_get_cq_event(channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
}

static void a_completion_channel(void **state)
{
	open_channel();
	check((struct source){ channel->fd, false, flush_a_receive, take_cq_event });
	close_channel();
}

static int original;

static void raise_an_event_here(void)
{
	flush_a_receive(0);
	assert_true(becomes_readable(original, 0) && becomes_readable(channel->fd, 0));
	assert_int_equal(fcntl(channel->fd, F_GETFD), 0);
}

static void a_duplicate_can_take_the_originals_place_and_follows_a_fork(void **state)
{
	open_channel();
	original = channel->fd;
	channel->fd = dup(original);
	assert_int_equal(in_child(raise_an_event_here), 0);
	assert_done(close(original));
	check((struct source){ channel->fd, false, flush_a_receive, take_cq_event });
	original = channel->fd;
	close_channel();
	assert_refused(fcntl(original, F_GETFD), EBADF);
}

static struct ibv_srq *srq;

static void reach_the_last_wqe(int number)
{
	struct ibv_qp_init_attr init = { NULL, a.send_cq, a.recv_cq, srq, .qp_type = IBV_QPT_RC };
	struct qp_end end = { .qp = ibv_create_qp(a.pd, &init) };

	end.attr = end_usual_attr;
	end_move(&end, IBV_QPS_INIT);
	end_move(&end, IBV_QPS_ERR);
}

static void take_async_event(void)
{
	struct ibv_async_event event = await_event(&a, IBV_EVENT_QP_LAST_WQE_REACHED);

	ibv_ack_async_event(&event);
	assert_done(ibv_destroy_qp(event.element.qp));
}

static void asynchronous_events(void **state)
{
	srq = ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } });
	check((struct source){ a.context->async_fd, false, reach_the_last_wqe, take_async_event });
	assert_done(ibv_destroy_srq(srq));
}

static int umad, agent;
static struct ib_user_mad *message;

static void ask_for_node_info(int number)
{
	const uint8_t request[] = { 1, SMP_CLASS, 1, 1, [15] = number + 1, [17] = 0x11 };

	memset(message, 0, umad_size() + 256);
	memcpy(umad_get_mad(message), request, sizeof(request));
	umad_set_addr(message, 1, 0, 0, 0);
	assert_done(umad_send(umad, agent, message, 256, LONG_WAIT_MS, 0));
}

static void take_mad(void)
{
	assert_int_equal(umad_recv(umad, message, &(int){ 256 }, 0), agent);
}

static void a_umad_file_through_a_duplicate(void **state)
{
	if (strcmp(getenv("CONFIG"), "ib") != 0)
		skip();
	original = umad_open_port(NULL, 0);
	umad = dup(original);
	assert_done(close(original));
	agent = umad_register(umad, SMP_CLASS, 1, 0, NULL);
	message = malloc(sizeof(*message) + 256);
	check((struct source){ umad, true, ask_for_node_info, take_mad });
	free(message);
	assert_done(umad_close_port(umad));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_umad_file_through_a_duplicate),
		cmocka_unit_test(a_cm_channel),
		rc_test(a_completion_channel),
		rc_test(a_duplicate_can_take_the_originals_place_and_follows_a_fork),
		rc_test(asynchronous_events),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
