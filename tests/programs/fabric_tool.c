/* The parts of the shell tests of fabrics that no stock program can play. */
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "programs/support/remote.h"

#define ORDINARY_USER 1001

static const char *port;

/* A name that does not start with a dot is abstract. */
static int unix_socket(const char *name, int type,
		       int (*action)(int, const struct sockaddr *, socklen_t))
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int start = name[0] != '.';
	int len = snprintf(address.sun_path + start, sizeof(address.sun_path) - 1, "%s", name);
	int fd = socket(AF_UNIX, type, 0);

	assert_int_equal(action(fd, (struct sockaddr *)&address,
				offsetof(struct sockaddr_un, sun_path) + start + len),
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

/* Says a hello of no build, showing `folder`. Prints the answer, which is an errno. */
static int greet(const char *name, int folder)
{
	int32_t call[3] = { 0, 1, 0 };
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(folder))];
	} rights = { .bytes = { 0 } };
	struct msghdr message = { .msg_iov = &(struct iovec){ call, sizeof(call) },
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = sizeof(rights) };
	int fd = unix_socket(name, SOCK_SEQPACKET, do_connect);

	rights.header = (struct cmsghdr){ CMSG_LEN(sizeof(folder)), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(&rights.header), &folder, sizeof(folder));
	sendmsg(fd, &message, MSG_NOSIGNAL);
	return puts(recv(fd, call, sizeof(call), 0) > 0 ? strerror(-call[2]) : "no answer") < 0;
}

/* Opens it as fully as its permissions let us. */
static int open_folder(const char *path)
{
	int fd = open(path, O_RDONLY);

	return fd < 0 ? open(path, O_PATH) : fd;
}

/* Holds the IDs from `first` to `last` under a fabric's socket name, as members would. */
static int claim(const char *fabric, long first, long last)
{
	char name[100];

	for (long id = first; id <= last; id++) {
		(void)snprintf(name, sizeof(name), "%s/%ld", fabric, id);
		unix_socket(name, SOCK_DGRAM, do_bind);
	}
	puts("claimed");
	return fflush(stdout) || pause();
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
	if (argc == 4 && strcmp(argv[1], "greet") == 0)
		return greet(argv[2], open_folder(argv[3]));
	if (argc == 5 && strcmp(argv[1], "claim") == 0)
		return claim(argv[2], strtol(argv[3], NULL, 10), strtol(argv[4], NULL, 10));
	assert_int_equal(argc, 3);
	if (strcmp(argv[1], "listen") == 0) {
		assert_int_equal(listen(unix_socket(argv[2], SOCK_SEQPACKET, do_bind), 1), 0);
		puts("listening");
		return fflush(stdout) || pause();
	}
	assert_string_equal(argv[1], "drop-and-connect");
	port = argv[2];
	drop_and_connect();
	return 0;
}
