/* devices: roce */
/* The RDMA netlink socket, by each call that sends, and with requests that make no sense. */
#include <errno.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/qp_end.h"

#define SEQUENCE 77

struct request {
	struct nlmsghdr header;
	struct nlattr attribute;
	uint32_t value;
};

static struct request request_for(uint16_t command, uint16_t flags, uint32_t device)
{
	return (struct request){
		{ sizeof(struct request), RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command),
		  NLM_F_REQUEST | flags, SEQUENCE },
		{ NLA_HDRLEN + sizeof(uint32_t), RDMA_NLDEV_ATTR_DEV_INDEX },
		device,
	};
}

static union {
	struct nlmsghdr header;
	char bytes[4096];
} reply;

static size_t receive(int fd)
{
	ssize_t length = recv(fd, &reply, sizeof(reply), MSG_DONTWAIT);

	assert_true(length >= NLMSG_HDRLEN);
	assert_int_equal(reply.header.nlmsg_seq, SEQUENCE);
	return (size_t)length;
}

static void every_way_of_sending_is_answered(void **state)
{
	struct request request = request_for(RDMA_NLDEV_CMD_GET, 0, 0);
	struct iovec halves[] = { { &request, 5 }, { (char *)&request + 5, sizeof(request) - 5 } };
	struct sockaddr_nl kernel = { AF_NETLINK };
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_RDMA);

	assert_int_equal(write(fd, &request, sizeof(request)), sizeof(request));
	assert_int_equal(send(fd, &request, sizeof(request), 0), sizeof(request));
	assert_int_equal(sendto(fd, &request, sizeof(request), 0, (void *)&kernel, sizeof(kernel)),
			 sizeof(request));
	assert_int_equal(sendmsg(fd, &(struct msghdr){ .msg_iov = halves, .msg_iovlen = 2 }, 0),
			 sizeof(request));
	for (int i = 0; i < 4; i++) {
		size_t length = receive(fd);

		assert_non_null(memmem(reply.bytes, length, "vb_roce0", sizeof("vb_roce0")));
	}
	assert_int_equal(recv(fd, &reply, sizeof(reply), MSG_DONTWAIT), -1);
	close(fd);
}

static void expect_error(struct request request, int error)
{
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);

	assert_int_equal(send(fd, &request, sizeof(request), 0), sizeof(request));
	receive(fd);
	assert_int_equal(reply.header.nlmsg_type, NLMSG_ERROR);
	assert_int_equal(((struct nlmsgerr *)NLMSG_DATA(&reply.header))->error, -error);
	close(fd);
}

static void a_bad_request_gets_its_error(void **state)
{
	struct request overlong = request_for(RDMA_NLDEV_CMD_GET, 0, 0), empty = overlong;

	expect_error(request_for(RDMA_NLDEV_CMD_GET, 0, 1), EINVAL);
	expect_error(request_for(RDMA_NLDEV_CMD_DELLINK, NLM_F_ACK, 0), EOPNOTSUPP);
	expect_error(request_for(RDMA_NLDEV_CMD_RES_QP_GET, 0, 0), ENOENT);
	overlong.attribute.nla_len = UINT16_MAX;
	expect_error(overlong, EINVAL);
	empty.attribute.nla_len = 0;
	expect_error(empty, EINVAL);
}

static void a_programs_own_socket_is_still_refused(void **state)
{
	struct request request = request_for(RDMA_NLDEV_CMD_GET, 0, 0);
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_USERSOCK);

	assert_int_equal(send(fd, &request, sizeof(request), 0), -1);
	assert_int_equal(errno, ECONNREFUSED);
	close(fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_way_of_sending_is_answered),
		cmocka_unit_test(a_bad_request_gets_its_error),
		cmocka_unit_test(a_programs_own_socket_is_still_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
