/*
 * A request completes once TCP has its bytes. They must still arrive if the process then ends,
 * though a closed socket answers whatever comes with a reset. The peer is a plain socket that reads
 * late.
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
	REQUEST_LEN = 24,
	TIME_TO_END_MS = 50,
};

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

static void write_and_end(struct remote *parent)
{
	static uint8_t bytes[LEN];
	struct cm_side side;

	cm_dial(&side, port, NULL);
	cm_expect(side.channel, RDMA_CM_EVENT_ESTABLISHED);
	context = side.id->verbs;

	struct ibv_mr *mr = ibv_reg_mr(side.id->pd, bytes, LEN, 0);
	struct ibv_sge sge = { (uintptr_t)bytes, LEN, mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE };

	assert_int_equal(ibv_post_send(side.id->qp, &wr, &(struct ibv_send_wr *){ 0 }), 0);
	assert_int_equal(cm_completion(&side).status, IBV_WC_SUCCESS);
	if (disconnects) {
		assert_done(rdma_disconnect(side.id));
		assert_int_equal(ibv_dereg_mr(mr), 0);
		cm_close(&side);
	}
	remote_sync(parent);
	end_process(0);
}

static int accept_writer(struct remote *writer)
{
	struct sockaddr_storage address = cm_address("127.0.0.1", 0);
	socklen_t size = sizeof(struct sockaddr_in);
	int listener = socket(AF_INET, SOCK_STREAM, 0), fd;
	char request[REQUEST_LEN];

	assert_done(setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &(int){ WINDOW }, sizeof(int)));
	assert_done(bind(listener, (struct sockaddr *)&address, size) || listen(listener, 1) ||
		    getsockname(listener, (struct sockaddr *)&address, &size));
	port = ntohs(((struct sockaddr_in *)&address)->sin_port);
	remote_start(writer, write_and_end);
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

		int fd = accept_writer(&writer);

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

	int fd = accept_writer(&writer);

	remote_finish(&writer);
	close(fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(completed_bytes_outlive_the_process),
		cmocka_unit_test(a_peer_that_never_reads_does_not_keep_the_process),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
