#include "support/qp_end.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define PATIENCE_SECONDS 60

const struct ibv_qp_attr end_usual_attr = {
	.port_num = 1,
	.qp_access_flags = END_ALL_ACCESS,
	.qkey = END_QKEY,
	.path_mtu = IBV_MTU_1024,
	.sq_psn = 1000,
	.max_rd_atomic = 4,
	.max_dest_rd_atomic = 4,
	.min_rnr_timer = 1,
	.timeout = 16,
	.retry_cnt = 7,
	.rnr_retry = 7,
	.en_sqd_async_notify = 1,
};

static void modify(struct qp_end *end, enum ibv_qp_state state, int mask)
{
	end->attr.qp_state = state;
	assert_int_equal(ibv_modify_qp(end->qp, &end->attr, IBV_QP_STATE | mask), 0);
}

void end_move(struct qp_end *end, enum ibv_qp_state state)
{
	int mask = 0;

	if (state == IBV_QPS_INIT)
		mask = IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (end->qp->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (state == IBV_QPS_SQD)
		mask = IBV_QP_EN_SQD_ASYNC_NOTIFY;
	modify(end, state, mask);
}

static void create_qp(struct qp_end *end, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr init = {
		.send_cq = end->send_cq,
		.recv_cq = end->recv_cq,
		.cap = { END_DEPTH, END_DEPTH, 4, 4, 64 },
		.qp_type = type,
	};

	end->qp = ibv_create_qp(end->pd, &init);
	assert_non_null(end->qp);
}

static void create_xrc_target(struct qp_end *end, int domain_fd)
{
	struct ibv_xrcd_init_attr domain = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
					     domain_fd, O_CREAT };

	end->xrcd = ibv_open_xrcd(end->context, &domain);
	assert_non_null(end->xrcd);

	struct ibv_srq_init_attr_ex srq = {
		.attr = { END_DEPTH, 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = end->pd,
		.xrcd = end->xrcd,
		.cq = end->recv_cq,
	};
	struct ibv_qp_init_attr_ex target = { .qp_type = IBV_QPT_XRC_RECV,
					      .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					      .xrcd = end->xrcd };

	end->srq = ibv_create_srq_ex(end->context, &srq);
	end->qp = ibv_create_qp_ex(end->context, &target);
	assert_true(end->srq && end->qp);
	assert_int_equal(ibv_get_srq_num(end->srq, &end->srqn), 0);
}

static void open_all_but_qp(struct qp_end *end, struct ibv_context *context, size_t size)
{
	*end = (struct qp_end){ .context = context, .size = size, .attr = end_usual_attr };
	end->memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	assert_true(end->memory != MAP_FAILED);
	end->pd = ibv_alloc_pd(context);
	assert_non_null(end->pd);
	end->mr = ibv_reg_mr(end->pd, end->memory, size, END_ALL_ACCESS);
	assert_non_null(end->mr);
	end->send_cq = ibv_create_cq(context, END_DEPTH, NULL, NULL, 0);
	end->recv_cq = ibv_create_cq(context, END_DEPTH, NULL, NULL, 0);
	assert_true(end->send_cq && end->recv_cq);
}

void end_open(struct qp_end *end, struct ibv_context *context, enum ibv_qp_type type, size_t size)
{
	open_all_but_qp(end, context, size);
	create_qp(end, type);
	end_move(end, IBV_QPS_INIT);
}

void end_open_xrc(struct qp_end *end, struct ibv_context *context, int domain_fd, size_t size)
{
	open_all_but_qp(end, context, size);
	create_xrc_target(end, domain_fd);
	end_move(end, IBV_QPS_INIT);
}

void end_close(struct qp_end *end)
{
	assert_int_equal(end->qp ? ibv_destroy_qp(end->qp) : 0, 0);
	assert_int_equal(end->srq ? ibv_destroy_srq(end->srq) : 0, 0);
	assert_int_equal(end->xrcd ? ibv_close_xrcd(end->xrcd) : 0, 0);
	assert_int_equal(ibv_destroy_cq(end->send_cq), 0);
	assert_int_equal(ibv_destroy_cq(end->recv_cq), 0);
	assert_int_equal(end->mr ? ibv_dereg_mr(end->mr) : 0, 0);
	assert_int_equal(ibv_dealloc_pd(end->pd), 0);
	munmap(end->memory, end->size);
}

static struct ibv_ah_attr address_of_port(const struct qp_end *peer, uint8_t number)
{
	struct ibv_ah_attr address = { .port_num = number, .grh.hop_limit = 64 };
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(peer->context, number, &port), 0);
	assert_int_equal(ibv_query_gid(peer->context, number, 0, &address.grh.dgid), 0);
	address.is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	address.dlid = port.lid;
	return address;
}

struct ibv_ah_attr end_address_of(const struct qp_end *peer)
{
	return address_of_port(peer, 1);
}

/* Both halves of XRC take RC's attributes, and ignore those that are not theirs. */
static bool is_reliable(const struct qp_end *end)
{
	return end->qp->qp_type != IBV_QPT_UC && end->qp->qp_type != IBV_QPT_UD;
}

void end_ready_to_receive(struct qp_end *end, const struct qp_end *peer)
{
	int mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;

	end->attr.ah_attr = address_of_port(peer, end->attr.port_num);
	end->attr.dest_qp_num = peer->qp->qp_num;
	end->attr.rq_psn = peer->attr.sq_psn;
	if (is_reliable(end))
		mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER | IBV_QP_ACCESS_FLAGS;
	modify(end, IBV_QPS_RTR, end->qp->qp_type == IBV_QPT_UD ? 0 : mask);
}

void end_ready_to_send(struct qp_end *end)
{
	int reliable =
		IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

	modify(end, IBV_QPS_RTS, IBV_QP_SQ_PSN | (is_reliable(end) ? reliable : 0));
}

void end_connect(struct qp_end *a, struct qp_end *b)
{
	end_ready_to_receive(a, b);
	end_ready_to_receive(b, a);
	end_ready_to_send(a);
	end_ready_to_send(b);
}

enum ibv_qp_state end_state(const struct qp_end *end)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_int_equal(ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &init), 0);
	return attr.qp_state;
}

struct end_request end_request(const struct qp_end *end, const struct qp_end *peer,
			       enum ibv_wr_opcode opcode, size_t offset, uint32_t len)
{
	struct end_request request = {
		.wr = { .wr_id = offset,
			.opcode = opcode,
			.send_flags = IBV_SEND_SIGNALED,
			.imm_data = htobe32(END_IMMEDIATE),
			.qp_type.xrc.remote_srqn = peer->srqn },
		.sge = { (uintptr_t)end->memory + offset, len, end->mr->lkey },
	};

	if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		request.wr.wr.atomic.remote_addr = (uintptr_t)peer->memory + offset;
		request.wr.wr.atomic.rkey = peer->mr->rkey;
		request.wr.wr.atomic.compare_add = 1;
	} else {
		request.wr.wr.rdma.remote_addr = (uintptr_t)peer->memory + offset;
		request.wr.wr.rdma.rkey = peer->mr->rkey;
	}
	return request;
}

void end_post(struct qp_end *end, struct end_request request)
{
	struct ibv_send_wr *bad;

	if (!request.wr.sg_list) {
		request.wr.sg_list = &request.sge;
		request.wr.num_sge = request.sge.length != 0;
	}
	assert_int_equal(ibv_post_send(end->qp, &request.wr, &bad), 0);
}

void end_post_recv(struct qp_end *end, size_t offset, uint32_t len)
{
	struct ibv_sge sge = { (uintptr_t)end->memory + offset, len, end->mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = offset, .sg_list = &sge, .num_sge = len != 0 };
	struct ibv_recv_wr *bad;

	assert_int_equal(end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad)
				  : ibv_post_recv(end->qp, &wr, &bad),
			 0);
}

static void keep_waiting(struct qp_end *end, time_t since, const char *what)
{
	if (time(NULL) - since > PATIENCE_SECONDS || (end->step && !end->step(end->argument)))
		fail_msg("no %s came", what);
}

static struct ibv_wc completion(struct qp_end *end, struct ibv_cq *cq, enum ibv_wc_status status)
{
	time_t since = time(NULL);
	struct ibv_wc wc;
	int count;

	while ((count = ibv_poll_cq(cq, 1, &wc)) == 0)
		keep_waiting(end, since, "completion");
	assert_int_equal(count, 1);
	if (wc.status != status)
		fail_msg("request %llu completed with status %d, not %d",
			 (unsigned long long)wc.wr_id, wc.status, status);
	if (!end->srq)
		assert_int_equal(wc.qp_num, end->qp->qp_num);
	return wc;
}

struct ibv_wc end_sent(struct qp_end *end, enum ibv_wc_status status)
{
	return completion(end, end->send_cq, status);
}

struct ibv_wc end_received(struct qp_end *end, enum ibv_wc_status status)
{
	return completion(end, end->recv_cq, status);
}

void end_expect_no_completion(struct qp_end *end)
{
	struct ibv_wc wc;

	assert_int_equal(ibv_poll_cq(end->send_cq, 1, &wc), 0);
	assert_int_equal(ibv_poll_cq(end->recv_cq, 1, &wc), 0);
}

static bool has_event(const struct qp_end *end, int milliseconds)
{
	struct pollfd events = { .fd = end->context->async_fd, .events = POLLIN };

	return poll(&events, 1, milliseconds) == 1;
}

void end_expect_event(struct qp_end *end, enum ibv_event_type type)
{
	time_t since = time(NULL);
	struct ibv_async_event event;

	while (!has_event(end, end->step ? 0 : 100))
		keep_waiting(end, since, "event");
	assert_int_equal(ibv_get_async_event(end->context, &event), 0);
	ibv_ack_async_event(&event);
	assert_int_equal(event.event_type, type);
	assert_ptr_equal(event.element.qp, end->qp);
}

void end_expect_no_event(struct qp_end *end)
{
	assert_false(has_event(end, 0));
}

void fill_pattern(uint8_t *bytes, size_t len, uint32_t seed)
{
	for (size_t i = 0; i < len; i++) {
		seed = seed * 1664525 + 1013904223;
		bytes[i] = (uint8_t)(seed >> 24 | 1);
	}
}

bool all_zero(const uint8_t *bytes, size_t len)
{
	return !len || (!bytes[0] && !memcmp(bytes, bytes + 1, len - 1));
}
