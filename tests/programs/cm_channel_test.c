/* Event channels as descriptors: blocking, polling, migration, closing, and raw commands. */
/* devices: iwarp roce wire ib */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "programs/support/cm.h"

#include <rdma/rdma_cma_abi.h>

static void resolve(struct rdma_cm_id *id)
{
	struct sockaddr_storage address = cm_address("127.0.0.1", 7);

	assert_done(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000));
}

static void readable_exactly_while_an_event_waits(void **state)
{
	struct cm_side *side = &((struct cm_pair *)*state)->client;
	struct epoll_event ready = { EPOLLIN };
	int epoll = epoll_create1(0);
	struct rdma_cm_event *event;
	struct rdma_cm_id *second;

	cm_open(side, RDMA_PS_TCP);
	assert_done(rdma_create_id(side->channel, &second, NULL, RDMA_PS_TCP));
	assert_done(fcntl(side->channel->fd, F_SETFL, O_NONBLOCK));
	assert_done(epoll_ctl(epoll, EPOLL_CTL_ADD, side->channel->fd, &ready));
	assert_refused(rdma_get_cm_event(side->channel, &event), EAGAIN);
	assert_int_equal(epoll_wait(epoll, &ready, 1, 0), 0);

	resolve(side->id);
	resolve(second);
	assert_ptr_equal(cm_next(side->channel).event.id, side->id);
	assert_int_equal(epoll_wait(epoll, &ready, 1, 0), 1);
	assert_ptr_equal(cm_next(side->channel).event.id, second);
	assert_int_equal(epoll_wait(epoll, &ready, 1, 0), 0);
	assert_refused(rdma_get_cm_event(side->channel, &event), EAGAIN);
	assert_done(rdma_destroy_id(second));
	close(epoll);
}

static void *fetch_one(void *channel)
{
	cm_next(channel);
	return NULL;
}

static atomic_int fetched;

/* As rping's: it polls, and then counts on the event being there. */
static void *fetch_two_slowly(void *channel)
{
	for (int i = 0; i < 2; i++) {
		cm_readable(channel, CM_PATIENCE_MS);
		poll(NULL, 0, 20);
		if (!cm_readable(channel, 0))
			return "the event is gone";
		cm_next(channel);
		fetched++;
	}
	return NULL;
}

static void leave_an_event_and_destroy(struct cm_side *side)
{
	assert_done(rdma_resolve_route(side->id, CM_PATIENCE_MS));
	cm_readable(side->channel, 1000); /* unless the thread has it already */
	assert_done(rdma_destroy_id(side->id));
	side->id = NULL;
}

static void destroying_does_not_take_an_event_from_a_thread_that_saw_it(void **state)
{
	struct cm_side *side = &((struct cm_pair *)*state)->client;
	pthread_t thread;
	void *complaint;

	cm_open(side, RDMA_PS_TCP);
	resolve(side->id);
	assert_int_equal(pthread_create(&thread, NULL, fetch_two_slowly, side->channel), 0);
	while (!fetched)
		poll(NULL, 0, 1);
	leave_an_event_and_destroy(side);
	assert_int_equal(pthread_join(thread, &complaint), 0);
	assert_null(complaint);
}

static void destroying_does_not_wait_for_a_thread_that_has_gone(void **state)
{
	struct cm_side *side = &((struct cm_pair *)*state)->client;
	pthread_t thread;

	cm_open(side, RDMA_PS_TCP);
	resolve(side->id);
	assert_int_equal(pthread_create(&thread, NULL, fetch_one, side->channel), 0);
	assert_int_equal(pthread_join(thread, NULL), 0);
	leave_an_event_and_destroy(side);
	assert_false(cm_readable(side->channel, 0));
}

static void migration_takes_pending_events_along(void **state)
{
	struct cm_pair *pair = *state;
	struct rdma_event_channel *old = pair->listener.channel;

	cm_dial(&pair->client, cm_port(pair->listener.id), NULL);
	assert_true(cm_readable(old, CM_PATIENCE_MS));
	pair->listener.channel = rdma_create_event_channel();
	assert_done(rdma_migrate_id(pair->listener.id, pair->listener.channel));
	assert_false(cm_readable(old, 0));
	rdma_destroy_event_channel(old);

	cm_take(pair);
	pair->server.channel = rdma_create_event_channel();
	assert_done(rdma_migrate_id(pair->server.id, pair->server.channel));
	cm_establish(pair);
	assert_false(cm_readable(pair->listener.channel, 0));
}

static void *serve_synchronously(void *listener)
{
	struct cm_side server = { 0 };

	assert_done(rdma_get_request(listener, &server.id));
	cm_add_qp(&server);
	assert_done(rdma_accept(server.id, NULL));
	assert_int_equal(cm_completion(&server).status, IBV_WC_SUCCESS);
	assert_done(rdma_disconnect(server.id));
	cm_close(&server);
	return NULL;
}

static void synchronous_ids_block_in_each_call(void **state)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND }, *bad;
	struct sockaddr_storage address = cm_address("127.0.0.1", 7802);
	struct cm_pair *pair = *state;
	pthread_t thread;

	assert_done(rdma_create_id(NULL, &pair->listener.id, NULL, RDMA_PS_TCP));
	assert_done(rdma_bind_addr(pair->listener.id, (struct sockaddr *)&address));
	assert_done(rdma_listen(pair->listener.id, 0));
	assert_int_equal(pthread_create(&thread, NULL, serve_synchronously, pair->listener.id), 0);

	assert_done(rdma_create_id(NULL, &pair->client.id, NULL, RDMA_PS_TCP));
	assert_done(rdma_resolve_addr(pair->client.id, NULL, (struct sockaddr *)&address, 1000));
	assert_done(rdma_resolve_route(pair->client.id, CM_PATIENCE_MS));
	cm_add_qp(&pair->client);
	assert_done(rdma_connect(pair->client.id, NULL));
	assert_int_equal(ibv_post_send(pair->client.id->qp, &wr, &bad), 0);
	cm_completion(&pair->client);
	assert_done(rdma_disconnect(pair->client.id));
	assert_int_equal(pair->client.id->event->event, RDMA_CM_EVENT_DISCONNECTED);
	assert_int_equal(pthread_join(thread, NULL), 0);
}

static void on_alarm(int number)
{
}

static void a_signal_interrupts_the_wait(void **state)
{
	struct itimerval often = { { 0, 5000 }, { 0, 5000 } }, never = { 0 };
	struct cm_pair *pair = *state;
	struct rdma_cm_event *event;

	assert_done(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm }, NULL));
	assert_done(setitimer(ITIMER_REAL, &often, NULL));
	assert_refused(rdma_get_cm_event(pair->listener.channel, &event), EINTR);
	assert_done(setitimer(ITIMER_REAL, &never, NULL));
}

static int open_device_file(void)
{
	int fd = open("/dev/infiniband/rdma_cm", O_RDWR);

	assert_true(fd >= 0);
	return fd;
}

static atomic_int waiter;

static void *wait_for_event(void *fd)
{
	static struct ucma_abi_event_resp reply;
	static struct ucma_abi_get_event command = { UCMA_CMD_GET_EVENT, sizeof(command) - 8,
						     sizeof(reply) };

	command.response = (uintptr_t)&reply;
	waiter = gettid();
	return write(*(int *)fd, &command, sizeof(command)) < 0 && errno == EINTR ? fd : NULL;
}

static bool waiter_blocks_in(long call)
{
	char path[64], text[32] = "";
	FILE *file;

	snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", waiter);
	file = fopen(path, "re");
	if (!file)
		return false;
	assert_non_null(fgets(text, sizeof(text), file));
	fclose(file);
	return strtol(text, NULL, 10) == call;
}

/* rping, for one, exits with an error if its event thread wakes when the channel is closed. */
static void closing_does_not_wake_a_blocked_thread(void **state)
{
	int fd = open_device_file();
	pthread_t thread;
	void *result;

	assert_int_equal(pthread_create(&thread, NULL, wait_for_event, &fd), 0);
	while (!waiter_blocks_in(SYS_recvfrom))
		usleep(1000);
	assert_done(close(fd));
	usleep(30000);
	assert_int_equal(pthread_tryjoin_np(thread, &result), EBUSY);
	assert_done(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm }, NULL));
	while (pthread_tryjoin_np(thread, &result)) {
		pthread_kill(thread, SIGALRM);
		usleep(1000);
	}
	assert_ptr_equal(result, &fd);
}

static atomic_int waits_ended;
static atomic_bool closed;

static void *wait_before_and_after_the_close(void *fd)
{
	wait_for_event(fd);
	waits_ended++;
	while (!closed)
		usleep(1000);
	fd = wait_for_event(fd);
	waits_ended++;
	return fd;
}

/* The same thread may be between two waits just then. */
static void a_thread_that_comes_back_after_the_close_blocks_too(void **state)
{
	int fd = open_device_file();
	pthread_t thread;
	void *result;

	waiter = 0;
	assert_done(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm }, NULL));
	assert_int_equal(pthread_create(&thread, NULL, wait_before_and_after_the_close, &fd), 0);
	while (!waiter_blocks_in(SYS_recvfrom))
		usleep(1000);
	pthread_kill(thread, SIGALRM);
	while (!waits_ended)
		usleep(1000);
	assert_done(close(fd));
	closed = true;
	usleep(30000);
	assert_int_equal(waits_ended, 1);
	while (pthread_tryjoin_np(thread, &result)) {
		pthread_kill(thread, SIGALRM);
		usleep(1000);
	}
	assert_ptr_equal(result, &fd);
}

static uint32_t create_id(int fd)
{
	struct ucma_abi_create_id_resp reply;
	struct ucma_abi_create_id command = {
		UCMA_CMD_CREATE_ID, sizeof(command) - 8,	   sizeof(reply),
		.uid = 1,	    .response = (uintptr_t)&reply, .ps = RDMA_PS_TCP
	};

	assert_int_equal(write(fd, &command, sizeof(command)), sizeof(command));
	return reply.id;
}

static ssize_t listen_on(int fd, uint32_t id)
{
	struct ucma_abi_listen command = { UCMA_CMD_LISTEN, sizeof(command) - 8, .id = id };

	return write(fd, &command, sizeof(command));
}

static void *close_file(void *fd)
{
	return close(*(int *)fd) ? fd : NULL;
}

static ssize_t ask_for_event(int fd)
{
	struct ucma_abi_event_resp reply;
	struct ucma_abi_get_event command = { UCMA_CMD_GET_EVENT, sizeof(command) - 8,
					      sizeof(reply), (uintptr_t)&reply };

	return write(fd, &command, sizeof(command));
}

/* Returns the number of a channel on which this thread took an event, and which another closed. */
static int lose_a_channel(void)
{
	struct cm_side side = { 0 };
	pthread_t thread;
	void *failed;
	int fd;

	cm_open(&side, RDMA_PS_TCP);
	fd = side.channel->fd;
	resolve(side.id);
	cm_next(side.channel);
	assert_done(rdma_destroy_id(side.id));
	assert_int_equal(pthread_create(&thread, NULL, close_file, &fd), 0);
	assert_int_equal(pthread_join(thread, &failed), 0);
	assert_null(failed);
	free(side.channel);
	return fd;
}

static void a_thread_that_never_blocked_gets_its_error_late(void **state)
{
	int fd = lose_a_channel();
	time_t start = time(NULL);

	assert_refused(ask_for_event(fd), EBADF);
	assert_true(time(NULL) > start);
}

static void so_does_one_that_reads_its_descriptor_from_the_freed_channel(void **state)
{
	time_t start;

	lose_a_channel();
	start = time(NULL);
	assert_refused(ask_for_event(0x5eadbeef), EBADF);
	assert_true(time(NULL) > start);
}

static long sleeps(void)
{
	struct rusage usage;

	assert_done(getrusage(RUSAGE_THREAD, &usage));
	return usage.ru_nvcsw;
}

static void any_other_bad_write_fails_at_once(void **state)
{
	int fd = lose_a_channel();
	long before = sleeps();

	assert_refused(write(-1, "plain", 6), EBADF);
	assert_refused(write(fd, "plain", 6), EBADF);
	assert_int_equal(sleeps(), before);

	struct cm_side side = { 0 };

	cm_open(&side, RDMA_PS_TCP);
	resolve(side.id);
	cm_next(side.channel);

	time_t start = time(NULL);

	assert_refused(ask_for_event(-1), EBADF);
	assert_true(time(NULL) - start < 2);
	cm_close(&side);
}

static int bind_to_port(int fd, uint32_t id, uint16_t port)
{
	struct ucma_abi_bind_ip command = { UCMA_CMD_BIND_IP, sizeof(command) - 8, .id = id };
	struct sockaddr_storage address = cm_address("127.0.0.1", port);

	memcpy(&command.addr, &address, sizeof(command.addr));
	return write(fd, &command, sizeof(command)) < 0 ? -1 : 0;
}

static void closing_destroys_the_ids(void **state)
{
	int first = open_device_file(), second = open_device_file();
	uint32_t holder = create_id(first), rival = create_id(second);

	assert_done(bind_to_port(first, holder, 7803));
	assert_true(listen_on(first, holder) > 0);
	assert_refused(bind_to_port(second, rival, 7803), EADDRINUSE);
	assert_done(close(first));
	assert_done(bind_to_port(second, rival, 7803));
	assert_done(close(second));
}

static int duplicate(int fd, int way)
{
	switch (way) {
	case 0:
		return dup(fd);
	case 1:
		return dup2(fd, 200);
	case 2:
		return dup3(fd, 201, O_CLOEXEC);
	case 3:
		return fcntl(fd, F_DUPFD, 300);
	case 4:
		return fcntl(fd, F_DUPFD_CLOEXEC, 0);
	default:
		return (int)syscall(SYS_dup, fd);
	}
}

static void a_duplicate_is_the_same_file(void **state)
{
	int fd = open_device_file(), other = open_device_file();
	uint32_t holder = create_id(fd), rival = create_id(other);
	struct stat status;

	assert_done(bind_to_port(fd, holder, 7804));
	assert_true(listen_on(fd, holder) > 0);
	for (int way = 0; way < 6; way++) {
		int copy = duplicate(fd, way);

		assert_done(close(fd));
		fd = copy;
		assert_done(fstat(fd, &status));
		assert_true(S_ISCHR(status.st_mode));
		assert_refused(listen_on(fd, 0x7654321), ENOENT);
		assert_refused(bind_to_port(other, rival, 7804), EADDRINUSE);
	}
	assert_done(close(fd));
	assert_done(bind_to_port(other, rival, 7804));
	assert_done(close(other));
}

static void every_way_of_closing_destroys_the_ids(void **state)
{
	for (int way = 0; way < 3; way++) {
		int fd = open_device_file();
		uint32_t id = create_id(fd);

		assert_done(bind_to_port(fd, id, 7805));
		assert_true(listen_on(fd, id) > 0);
		if (way == 0)
			assert_done(close_range(fd, fd, 0));
		else if (way == 1)
			assert_int_equal(dup2(STDERR_FILENO, fd), fd);
		else
			assert_done(close(fd));
	}
}

static void malformed_commands_get_the_kernels_errors(void **state)
{
	struct ucma_abi_create_id_resp reply;
	const struct ucma_abi_create_id good = { UCMA_CMD_CREATE_ID, sizeof(good) - 8,
						 sizeof(reply), .response = (uintptr_t)&reply,
						 .ps = RDMA_PS_TCP };
	struct ucma_abi_create_id bad[] = { good, good, good, good, good, good, good };
	const int errors[] = { EINVAL, EINVAL, EINVAL, ENOSPC, EINVAL, EFAULT, ENOSYS };
	int fd = open_device_file(), other = open_device_file();

	bad[0].cmd = 1000;
	bad[1].in++;
	bad[2].in--;
	bad[3].out--;
	bad[4].ps = 0x77;
	bad[5].response = 8;
	bad[6].cmd = UCMA_CMD_GET_OPTION;
	for (size_t i = 0; i < sizeof(bad) / sizeof(bad[0]); i++)
		assert_refused(write(fd, &bad[i], sizeof(good)), errors[i]);
	assert_refused(write(fd, &good, 7), EINVAL);
	assert_refused(read(fd, &reply, sizeof(reply)), EINVAL);
	assert_refused(listen_on(fd, 0x7654321), ENOENT);
	assert_refused(listen_on(fd, create_id(other)), EINVAL);
	close(fd);
	close(other);
}

/* rdma_write_cm_event, which is newer than some of the headers that this builds with. */
static void a_program_can_write_its_own_event(void **state)
{
	enum {
		WRITE_CM_EVENT = 24,
		EVENT_USER = 18
	};
	struct {
		struct ucma_abi_cmd_hdr header;
		uint32_t id, reserved, event, status;
		uint64_t argument[38];
	} command = { { WRITE_CM_EVENT, sizeof(command) - 8 }, .status = 5, .argument = { 77 } };
	struct ucma_abi_event_resp reply;
	struct ucma_abi_get_event get = { UCMA_CMD_GET_EVENT, sizeof(get) - 8, sizeof(reply),
					  (uintptr_t)&reply };
	int fd = open_device_file();

	command.id = create_id(fd);
	assert_refused(write(fd, &command, sizeof(command)), EINVAL);
	command.event = EVENT_USER;
	assert_int_equal(write(fd, &command, sizeof(command)), sizeof(command));
	assert_int_equal(write(fd, &get, sizeof(get)), sizeof(get));
	assert_int_equal(reply.event, EVENT_USER);
	assert_int_equal(reply.status, 5);
	assert_memory_equal(&reply.param, command.argument, sizeof(uint64_t));
	close(fd);
}

static void a_number_reused_behind_our_back_is_not_ours(void **state)
{
	int fd = open_device_file(), ends[2];
	struct stat status;
	char got[6];

	create_id(fd);
	assert_done(fstat(fd, &status));
	assert_true(S_ISCHR(status.st_mode));
	assert_done(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	assert_int_equal(dup2(ends[0], fd), fd);
	assert_int_equal(write(fd, "plain", 6), 6);
	assert_int_equal(read(ends[1], got, 6), 6);
	assert_done(fstat(fd, &status));
	assert_true(S_ISSOCK(status.st_mode));
	assert_done(close(fd) || close(ends[0]) || close(ends[1]));
}

/* As in a daemon that has called closefrom, and opened files of its own under the same numbers. */
static bool every_number_can_be_reused(void)
{
	const int first = 3, last = 63;
	bool intact = true;
	int sink;

	for (int fd = first; fd <= last; fd++)
		syscall(SYS_close, fd);
	do
		sink = open("/dev/null", O_WRONLY);
	while (sink >= 0 && sink < last);
	for (int fd = first; fd <= last; fd++)
		intact = intact && write(fd, "", 1) == 1;
	return intact;
}

static void a_child_that_closes_everything_keeps_its_own_files(void **state)
{
	int fd = open_device_file(), status;
	pid_t child = fork();

	if (!child)
		_exit(!every_number_can_be_reused());
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_done(close(fd));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		EMPTY(readable_exactly_while_an_event_waits),
		EMPTY(destroying_does_not_take_an_event_from_a_thread_that_saw_it),
		EMPTY(destroying_does_not_wait_for_a_thread_that_has_gone),
		LISTENING(migration_takes_pending_events_along),
		EMPTY(synchronous_ids_block_in_each_call),
		LISTENING(a_signal_interrupts_the_wait),
		cmocka_unit_test(closing_does_not_wake_a_blocked_thread),
		cmocka_unit_test(a_thread_that_comes_back_after_the_close_blocks_too),
		cmocka_unit_test(a_thread_that_never_blocked_gets_its_error_late),
		cmocka_unit_test(so_does_one_that_reads_its_descriptor_from_the_freed_channel),
		cmocka_unit_test(any_other_bad_write_fails_at_once),
		cmocka_unit_test(closing_destroys_the_ids),
		cmocka_unit_test(a_duplicate_is_the_same_file),
		cmocka_unit_test(every_way_of_closing_destroys_the_ids),
		cmocka_unit_test(malformed_commands_get_the_kernels_errors),
		cmocka_unit_test(a_program_can_write_its_own_event),
		cmocka_unit_test(a_number_reused_behind_our_back_is_not_ours),
		cmocka_unit_test(a_child_that_closes_everything_keeps_its_own_files),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
