/* Each scene makes one mistake if its argument is "wrong", and is otherwise the same. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "programs/support/cm.h"
#include "programs/support/joined.h"
#include "programs/support/scene.h"

#define LEN 1024
#define PAGE 4096

static bool is_wrong(char **words)
{
	return words[0] && !strcmp(words[0], "wrong");
}

static void send_one(void)
{
	end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, LEN));
}

static void post_receive(struct ibv_mr *mr, uint64_t wr_id, size_t offset)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr + offset, LEN, mr->lkey };
	struct ibv_recv_wr wr = { wr_id, NULL, &sge, 1 }, *bad;

	assert_int_equal(ibv_post_recv(b.qp, &wr, &bad), 0);
}

/* Makes progress until the peer has had every chance to see what was posted. */
static void let_it_arrive(void)
{
	for (int i = 0; i < 20; i++) {
		ibv_poll_cq(b.send_cq, 0, NULL);
		usleep(1000);
	}
}

static void changed(char **words)
{
	open_joined_pair(NULL);
	end_post_recv(&b, 0, LEN);
	send_one();
	a.memory[is_wrong(words) ? LEN - 1 : LEN]++;
	end_sent(&a, IBV_WC_SUCCESS);
	a.memory[0]++;
	end_received(&b, IBV_WC_SUCCESS);
	close_joined_pair(NULL);
}

/* Writes on what a read brings, which only a fence makes it wait for. */
static void relayed(char **words)
{
	struct end_request read, write;

	open_joined_pair(NULL);
	fill_pattern(b.memory, LEN, 77);
	read = end_request(&a, &b, IBV_WR_RDMA_READ, 0, LEN);
	write = end_request(&a, &b, IBV_WR_RDMA_WRITE, 0, LEN);
	read.wr.sg_list = &read.sge;
	read.wr.num_sge = write.wr.num_sge = 1;
	read.wr.next = &write.wr;
	write.wr.sg_list = &write.sge;
	write.wr.wr.rdma.remote_addr += LEN;
	write.wr.send_flags |= is_wrong(words) ? 0 : IBV_SEND_FENCE;
	assert_int_equal(ibv_post_send(a.qp, &read.wr, &(struct ibv_send_wr *){ NULL }), 0);
	end_sent(&a, IBV_WC_SUCCESS);
	end_sent(&a, IBV_WC_SUCCESS);
	close_joined_pair(NULL);
}

static void refusals(char **words)
{
	struct ibv_recv_wr receive = { 0 }, *bad_receive;
	struct ibv_send_wr send = { 0 }, *bad_send;
	struct rdma_cm_id *id;

	open_rc_pair(NULL);
	assert_int_equal(ibv_destroy_cq(a.send_cq), EBUSY);
	assert_int_equal(ibv_dealloc_pd(a.pd), EBUSY);
	assert_int_equal(
		ibv_modify_qp(a.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR }, IBV_QP_STATE),
		EINVAL);
	assert_int_equal(
		ibv_modify_qp(a.qp, &(struct ibv_qp_attr){ .pkey_index = 999 }, IBV_QP_PKEY_INDEX),
		EINVAL);
	assert_int_equal(ibv_post_send(a.qp, &send, &bad_send), EINVAL);
	assert_null(ibv_reg_mr(a.pd, a.memory, 1, IBV_ACCESS_REMOTE_WRITE));
	while (!ibv_post_recv(a.qp, &receive, &bad_receive))
		continue;
	assert_int_equal(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), 0);
	assert_int_equal(rdma_notify(id, IBV_EVENT_COMM_EST), -1);
	assert_int_equal(rdma_destroy_id(id), 0);
	close_pair(NULL);
}

static void unpolled(char **words)
{
	open_joined_pair(NULL);
	end_post_recv(&b, 0, LEN);
	end_post_recv(&b, LEN, LEN);
	send_one();
	end_sent(&a, IBV_WC_SUCCESS);
	/* On iWARP, only the answer to a read shows that the send has arrived. */
	end_post(&a, end_request(&a, &b, IBV_WR_RDMA_READ, 0, 1));
	end_sent(&a, IBV_WC_SUCCESS);
	if (!is_wrong(words))
		end_received(&b, IBV_WC_SUCCESS);
	close_joined_pair(NULL);
}

static void deregistered(char **words)
{
	struct ibv_mr *mr;

	open_joined_pair(NULL);
	mr = ibv_reg_mr(b.pd, b.memory, LEN, IBV_ACCESS_LOCAL_WRITE);
	post_receive(mr, 7, 0);
	if (!is_wrong(words))
		end_move(&b, IBV_QPS_ERR);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	close_joined_pair(NULL);
}

/* With a second argument, a message arrives there. */
static void unmapped(char **words)
{
	void *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr;

	open_joined_pair(NULL);
	mr = ibv_reg_mr(b.pd, page, PAGE, IBV_ACCESS_LOCAL_WRITE);
	post_receive(mr, 7, 0);
	if (is_wrong(words))
		munmap(page, PAGE);
	if (words[1]) {
		send_one();
		end_received(&b, IBV_WC_SUCCESS);
	}
	end_move(&b, IBV_QPS_ERR);
	ibv_dereg_mr(mr);
	close_joined_pair(NULL);
}

/* A cache keeps the region of a block that is freed, and must not use it again. */
static void cached(char **words)
{
	void *block = malloc(1 << 20);
	struct ibv_mr *mr;

	open_joined_pair(NULL);
	mr = ibv_reg_mr(b.pd, block, LEN, IBV_ACCESS_LOCAL_WRITE);
	free(block);
	if (is_wrong(words)) {
		post_receive(mr, 7, 0);
		send_one();
		end_received(&b, IBV_WC_SUCCESS);
	}
	ibv_dereg_mr(mr);
	close_joined_pair(NULL);
}

/* OFFSET: of the second receive. A buffer is free again once its receive is done. */
static void overlapping(char **words)
{
	open_joined_pair(NULL);
	post_receive(b.mr, 1, 0);
	post_receive(b.mr, 2, (size_t)scene_number(words[0]));
	send_one();
	end_sent(&a, IBV_WC_SUCCESS);
	end_received(&b, IBV_WC_SUCCESS);
	if (scene_number(words[0]) >= LEN)
		post_receive(b.mr, 3, 0);
	close_joined_pair(NULL);
}

static void unsignalled(char **words)
{
	struct ibv_send_wr *bad;
	int err = 0;

	open_joined_pair(NULL);
	for (int i = 0; !err; i++) {
		struct end_request request = end_request(&a, &b, IBV_WR_RDMA_WRITE, 0, 8);

		request.wr.sg_list = &request.sge;
		request.wr.send_flags = is_wrong(words) || i ? 0 : IBV_SEND_SIGNALED;
		err = ibv_post_send(a.qp, &request.wr, &bad);
	}
	assert_int_equal(err, ENOMEM);
	close_joined_pair(NULL);
}

static void overrun(char **words)
{
	open_rc_pair(NULL);
	assert_int_equal(ibv_resize_cq(b.recv_cq, is_wrong(words) ? 2 : 3), 0);
	for (size_t i = 0; i < 3; i++)
		end_post_recv(&b, i * LEN, LEN);
	end_move(&b, IBV_QPS_ERR);
	close_pair(NULL);
}

static void unacknowledged(char **words)
{
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	void *context;

	open_rc_pair(NULL);
	channel = ibv_create_comp_channel(b.context);
	cq = ibv_create_cq(b.context, 4, NULL, channel, 0);
	replace_qp(&b, (struct ibv_qp_init_attr_ex){ .recv_cq = cq, .cap = { 1, 1, 1, 1 } });
	ibv_req_notify_cq(cq, 0);
	end_post_recv(&b, 0, LEN);
	end_move(&b, IBV_QPS_ERR);
	assert_int_equal(ibv_get_cq_event(channel, &cq, &context), 0);
	if (!is_wrong(words))
		ibv_ack_cq_events(cq, 1);
	replace_qp(&b, (struct ibv_qp_init_attr_ex){ 0 });
	assert_int_equal(ibv_destroy_cq(cq), 0);
	if (is_wrong(words))
		ibv_ack_cq_events(cq, 1); /* too late, as from another thread, and harmless */
	ibv_destroy_comp_channel(channel);
	close_pair(NULL);
}

static void unacknowledged_cm(char **words)
{
	struct sockaddr_storage address = cm_address("127.0.0.1", 9);
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	assert_done(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	assert_done(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000));
	assert_done(rdma_get_cm_event(channel, &event));
	if (!is_wrong(words))
		rdma_ack_cm_event(event);
	rdma_destroy_id(id);
	rdma_destroy_event_channel(channel);
}

/* The receive comes "early", "late" or "never". */
static void unexpected(char **words)
{
	open_joined_pair(NULL);
	if (!strcmp(words[0], "early"))
		end_post_recv(&b, 0, LEN);
	send_one();
	let_it_arrive();
	if (!strcmp(words[0], "late"))
		end_post_recv(&b, 0, LEN);
	if (strcmp(words[0], "never") != 0) {
		end_received(&b, IBV_WC_SUCCESS);
		end_sent(&a, IBV_WC_SUCCESS);
	}
	close_joined_pair(NULL);
}

static void leaked(char **words)
{
	open_rc_pair(NULL);
	for (volatile int i = 0; i < 3; i++) {
		struct ibv_mr *mr = ibv_reg_mr(a.pd, a.memory, LEN, 0);

		if (!is_wrong(words))
			ibv_dereg_mr(mr);
	}
	if (!is_wrong(words))
		close_pair(NULL);
}

/* What is wrong with a request, for --explain: "bounds", "key", "rights", "length" or nothing. */
static void refused(char **words)
{
	bool sends = !strcmp(words[0], "length");
	struct end_request request;
	struct ibv_mr *mr;

	open_joined_pair(NULL);
	mr = ibv_reg_mr(b.pd, b.memory, LEN, strcmp(words[0], "rights") ? END_ALL_ACCESS : 0);
	request = end_request(&a, &b, sends ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, LEN - 64, 64);
	request.wr.wr.rdma.rkey = strcmp(words[0], "key") ? mr->rkey : 0x1a2b;
	request.wr.wr.rdma.remote_addr += !strcmp(words[0], "bounds");
	end_post_recv(&b, 0, 16);
	end_post(&a, request);
	end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, 0));
	while (!ibv_poll_cq(b.recv_cq, 1, &(struct ibv_wc){ 0 }))
		continue;
	while (strcmp(words[0], "nothing") != 0 && end_state(&a) != IBV_QPS_ERR)
		continue;
	ibv_dereg_mr(mr);
	close_joined_pair(NULL);
}

/* For `verbatim explore`: uses a region without looking, and waits for ever for a domain. */
static void careless(char **words)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices ? ibv_open_device(devices[0]) : NULL;
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	struct ibv_mr *mr = pd ? ibv_reg_mr(pd, words, sizeof(*words), 0) : NULL;

	while (is_wrong(words) && context && !pd)
		pause();
	if (!mr && (!pd || !is_wrong(words)))
		_exit(1);
	assert_non_null(mr);
	ibv_free_device_list(devices);
	ibv_close_device(context);
}

int main(int argc, char **argv)
{
	static const struct scene scenes[] = {
		SCENE(changed),
		SCENE(deregistered),
		SCENE(unmapped),
		SCENE(cached),
		SCENE(overlapping),
		SCENE(unsignalled),
		SCENE(overrun),
		SCENE(unacknowledged),
		SCENE(unacknowledged_cm),
		SCENE(unexpected),
		SCENE(leaked),
		SCENE(refused),
		SCENE(careless),
		SCENE(unpolled),
		SCENE(refusals),
		SCENE(relayed),
		{ 0 },
	};

	return scene_play(scenes, argv);
}
