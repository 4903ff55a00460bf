/*
 * A request completes once TCP has its bytes. They must still arrive if the QP or the process then
 * ends, though a reset drops them and a closed socket answers whatever comes with one. The peer is
 * a plain socket that reads late, or loses packets.
 */
/* devices: iwarp */
#include <poll.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "programs/support/cm.h"
#include "programs/support/remote.h"

enum {
	LEN = 65536,
	WINDOW = 4096,
	SHORT_LEN = 100,
	REQUEST_LEN = 24,
	TIME_TO_END_MS = 50,
};

#define OTHER_ADDRESS "127.0.0.2"

static const char reply[20] = "MPA ID Rep Frame\0\1\0";

static uint16_t port;
static bool disconnects;
static struct ibv_context *context;
static void (*end_process)(int status);

/* The exit that follows is one that the library does not hear of. */
static void close_device(int status)
{
	assert_done(ibv_close_device(context));
	syscall(SYS_exit_group, status);
}

static void dial(struct cm_side *side)
{
	struct sockaddr_storage from = cm_address("127.0.0.1", 0);

	cm_open(side, RDMA_PS_TCP);
	cm_resolve(side, &from, OTHER_ADDRESS, port);
	cm_add_qp(side);
	assert_done(rdma_connect(side->id, NULL));
	cm_expect(side->channel, RDMA_CM_EVENT_ESTABLISHED);
}

static struct ibv_mr *complete_write(struct cm_side *side, uint32_t len)
{
	static uint8_t bytes[LEN];
	struct ibv_mr *mr = ibv_reg_mr(side->id->pd, bytes, LEN, 0);
	struct ibv_sge sge = { (uintptr_t)bytes, len, mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE };

	assert_int_equal(ibv_post_send(side->id->qp, &wr, &(struct ibv_send_wr *){ 0 }), 0);
	assert_int_equal(cm_completion(side).status, IBV_WC_SUCCESS);
	return mr;
}

static void write_and_end(struct remote *parent)
{
	struct cm_side side;

	dial(&side);
	context = side.id->verbs;

	struct ibv_mr *mr = complete_write(&side, LEN);

	if (disconnects) {
		assert_done(rdma_disconnect(side.id));
		assert_int_equal(ibv_dereg_mr(mr), 0);
		cm_close(&side);
	}
	remote_sync(parent);
	end_process(0);
}

static void write_and_fail(struct remote *parent)
{
	struct ibv_qp_attr error = { .qp_state = IBV_QPS_ERR };
	struct cm_side side;

	dial(&side);
	remote_sync(parent);
	remote_sync(parent);
	complete_write(&side, SHORT_LEN);
	assert_done(ibv_modify_qp(side.id->qp, &error, IBV_QP_STATE));
	remote_sync(parent);
	remote_sync(parent);
}

static int accept_writer(struct remote *writer, void (*body)(struct remote *parent))
{
	struct sockaddr_storage address = cm_address(OTHER_ADDRESS, 0);
	socklen_t size = sizeof(struct sockaddr_in);
	int listener = socket(AF_INET, SOCK_STREAM, 0), fd;
	char request[REQUEST_LEN];

	assert_done(setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &(int){ WINDOW }, sizeof(int)));
	assert_done(bind(listener, (struct sockaddr *)&address, size) || listen(listener, 1) ||
		    getsockname(listener, (struct sockaddr *)&address, &size));
	port = ntohs(((struct sockaddr_in *)&address)->sin_port);
	remote_start(writer, body);
	fd = accept(listener, NULL, NULL);
	close(listener);
	assert_int_equal(recv(fd, request, sizeof(request), MSG_WAITALL), sizeof(request));
	assert_int_equal(write(fd, reply, sizeof(reply)), sizeof(reply));
	remote_sync(writer);
	return fd;
}

static void completed_bytes_outlive_the_process(void **state)
{
	static void (*const ways[])(int status) = { exit, _exit, close_device };
	static uint8_t received[LEN];
	struct remote writer;

	for (size_t i = 0; i < 2 * sizeof(ways) / sizeof(*ways); i++) {
		disconnects = i % 2;
		end_process = ways[i / 2];

		int fd = accept_writer(&writer, write_and_end);

		poll(NULL, 0, TIME_TO_END_MS);
		assert_int_equal(write(fd, "", 1), 1);
		assert_int_equal(recv(fd, received, LEN, MSG_WAITALL), LEN);
		close(fd);
		remote_finish(&writer);
	}
}

static void a_peer_that_never_reads_does_not_keep_the_process(void **state)
{
	struct remote writer;

	end_process = exit;

	int fd = accept_writer(&writer, write_and_end);

	remote_finish(&writer);
	close(fd);
}

/* No packet is sent with so long to live. */
static void lose_packets(int fd, bool all)
{
	assert_done(setsockopt(fd, IPPROTO_IP, IP_MINTTL, &(int){ all ? 255 : 0 }, sizeof(int)));
}

static void lost_bytes_are_sent_again_after_the_qp_fails(void **state)
{
	const struct timeval patience = { CM_PATIENCE_MS / 1000, 0 };
	uint8_t received[SHORT_LEN];
	struct remote writer;
	int fd = accept_writer(&writer, write_and_fail);

	assert_done(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)));
	lose_packets(fd, true);
	remote_sync(&writer);
	remote_sync(&writer);
	lose_packets(fd, false);
	assert_int_equal(recv(fd, received, SHORT_LEN, MSG_WAITALL), SHORT_LEN);
	close(fd);
	remote_sync(&writer);
	remote_finish(&writer);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(completed_bytes_outlive_the_process),
		cmocka_unit_test(a_peer_that_never_reads_does_not_keep_the_process),
		cmocka_unit_test(lost_bytes_are_sent_again_after_the_qp_fails),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
