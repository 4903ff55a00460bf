/* A program that closes or replaces every descriptor with the device open, as daemons do. */
/* devices: iwarp roce wire ib */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "programs/support/cm.h"
#include "programs/support/joined.h"
#include "programs/support/process.h"

#define FIRST 3
#define LAST 66

static void (*sweep)(void);
static ino_t inodes[LAST + 1];

static ino_t inode_of(int fd)
{
	struct stat status;

	assert_done(fstat(fd, &status));
	return status.st_ino;
}

static void by_close(void)
{
	for (int fd = FIRST; fd < 1024; fd++)
		close(fd);
}

static void by_close_range(void)
{
	assert_done(close_range(FIRST, ~0U, 0));
}

static void by_unsharing_close_range(void)
{
	assert_done(close_range(FIRST, ~0U, count_threads() > 2 ? 0 : CLOSE_RANGE_UNSHARE));
}

static void by_closefrom(void)
{
	closefrom(FIRST);
}

static void by_number(void)
{
	assert_done(syscall(SYS_close_range, FIRST, ~0U, 0));
}

static void by_dup2(void)
{
	for (int fd = FIRST; fd <= LAST; fd++)
		assert_int_equal(dup2(STDERR_FILENO, fd), fd);
	for (int fd = FIRST; fd <= LAST; fd++)
		assert_done(close(fd));
}

static void open_own_sockets(void)
{
	for (int fd = FIRST, ends[2]; fd < LAST; fd += 2) {
		assert_done(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
		assert_int_equal(ends[0], fd);
		assert_int_equal(ends[1], fd + 1);
		assert_int_equal(write(fd, "x", 1) + write(fd + 1, "x", 1), 2);
	}
	for (int fd = FIRST; fd <= LAST; fd++)
		inodes[fd] = inode_of(fd);
}

static void assert_own_sockets_untouched(void)
{
	char bytes[64];

	for (int fd = FIRST; fd <= LAST; fd++) {
		assert_int_equal(inode_of(fd), inodes[fd]);
		assert_int_equal(recv(fd, bytes, sizeof(bytes), MSG_PEEK | MSG_DONTWAIT), 1);
	}
}

/* Watching memory that the device writes is a race by intent. */
__attribute__((no_sanitize("thread"), noinline)) static uint8_t peek(const volatile uint8_t *byte)
{
	return *byte;
}

/* Without polling, so that it takes the thread and all of its descriptors. */
static void write_to_the_peer(void)
{
	a.memory[0]++;
	end_post(&a, end_request(&a, &b, IBV_WR_RDMA_WRITE, 0, 1));
	for (int i = 0; peek(b.memory) != a.memory[0]; i++) {
		assert_true(i < LONG_WAIT_MS);
		usleep(1000);
	}
	end_sent(&a, IBV_WC_SUCCESS);
}

static void be_a_daemon(void)
{
	void *pair;

	assert_done(open_joined_pair(NULL));
	write_to_the_peer();
	sweep();
	open_own_sockets();
	assert_int_equal(in_child(assert_own_sockets_untouched), 0);
	if (!is_iwarp(&a)) /* whose connections have ended with their channels */
		write_to_the_peer();
	assert_done(cm_setup_connected(&pair));
	cm_exchange(&((struct cm_pair *)pair)->client, &((struct cm_pair *)pair)->server, "hello");
	assert_done(cm_teardown(&pair));
	assert_done(close_pair(NULL));
	assert_int_equal(in_child(assert_own_sockets_untouched), 0);
	assert_own_sockets_untouched();
}

static void the_numbers_are_the_programs_afterwards(void **state)
{
	void (*const sweeps[])(void) = { by_close,     by_close_range, by_unsharing_close_range,
					 by_closefrom, by_number,      by_dup2 };

	for (size_t i = 0; i < sizeof(sweeps) / sizeof(sweeps[0]); i++) {
		sweep = sweeps[i];
		assert_int_equal(in_child(be_a_daemon), 0);
	}
}

static void close_all_but_the_channels(void)
{
	struct cm_pair *pair;
	int before;

	closefrom(FIRST);
	assert_done(cm_setup_connected((void **)&pair));
	cm_exchange(&pair->client, &pair->server, "there");
	before = count_descriptors();
	for (int fd = FIRST; fd < 1024; fd++)
		if (fd != pair->client.channel->fd && fd != pair->listener.channel->fd &&
		    fd != pair->client.id->verbs->async_fd)
			close(fd);
	/* The only one that we do without lets a forked child reach its parent's hub. */
	assert_int_equal(count_descriptors(), before - !cm_on_iwarp());
	cm_exchange(&pair->client, &pair->server, "still there");
	assert_done(rdma_disconnect(pair->client.id));
	cm_expect(pair->listener.channel, RDMA_CM_EVENT_DISCONNECTED);
}

static void a_connection_lasts_as_long_as_its_channel(void **state)
{
	assert_int_equal(in_child(close_all_but_the_channels), 0);
}

static void sweep_and_close(void)
{
	assert_done(open_rc_pair(NULL));
	closefrom(FIRST);
	assert_done(close_pair(NULL));
	assert_int_equal(count_descriptors(), FIRST);
}

static void the_last_close_still_leaves_nothing(void **state)
{
	assert_int_equal(in_child(sweep_and_close), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_numbers_are_the_programs_afterwards),
		cmocka_unit_test(a_connection_lasts_as_long_as_its_channel),
		cmocka_unit_test(the_last_close_still_leaves_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
