/* The parts of stock/fabric_users_test.sh that no stock program can play. */
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "programs/support/remote.h"

#define ORDINARY_USER 1001

static const char *port;

static int abstract_socket(const char *name, int (*action)(int, const struct sockaddr *, socklen_t))
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int len = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "%s", name);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	assert_int_equal(action(fd, (struct sockaddr *)&address,
				offsetof(struct sockaddr_un, sun_path) + 1 + len),
			 0);
	return fd;
}

static int do_bind(int fd, const struct sockaddr *address, socklen_t len)
{
	return bind(fd, address, len);
}

static int do_connect(int fd, const struct sockaddr *address, socklen_t len)
{
	return connect(fd, address, len);
}

/* The hub answers any call of a process that it admits, if only with an error. */
static bool is_answered(const char *name)
{
	uint32_t call[3] = { 0, 1, 0 };
	int fd = abstract_socket(name, do_connect);

	send(fd, call, sizeof(call), MSG_NOSIGNAL);
	return recv(fd, call, sizeof(call), 0) > 0;
}

static void connect_to_server(struct remote *unused)
{
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP }, *server;
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1 } };
	struct rdma_cm_id *id;

	assert_int_equal(rdma_getaddrinfo("127.0.0.1", port, &hints, &server), 0);
	assert_int_equal(rdma_create_ep(&id, server, NULL, &init), 0);
	assert_int_equal(rdma_connect(id, NULL), 0);
	assert_int_equal(rdma_disconnect(id), 0);
	rdma_destroy_ep(id);
	rdma_freeaddrinfo(server);
}

static void drop_and_connect(void)
{
	struct remote child;
	struct qp_end end;

	local_open(&end, IBV_QPT_RC);
	assert_int_equal(setuid(ORDINARY_USER), 0);
	connect_to_server(NULL);
	remote_start(&child, connect_to_server);
	remote_finish(&child);
	local_close(&end);
}

int main(int argc, char **argv)
{
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	assert_int_equal(argc, 3);
	if (strcmp(argv[1], "is-admitted") == 0)
		return !is_answered(argv[2]);
	if (strcmp(argv[1], "is-turned-away") == 0)
		return is_answered(argv[2]);
	if (strcmp(argv[1], "listen") == 0) {
		assert_int_equal(listen(abstract_socket(argv[2], do_bind), 1), 0);
		puts("listening");
		return fflush(stdout) || pause();
	}
	assert_string_equal(argv[1], "drop-and-connect");
	port = argv[2];
	drop_and_connect();
	return 0;
}
