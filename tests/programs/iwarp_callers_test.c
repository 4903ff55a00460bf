/* A thousand TCP callers that never get connected leave a listener's process room to work. */
/* devices: iwarp */
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "programs/support/cm.h"
#include "programs/support/remote.h"

enum {
	CALLERS = 1000,
	LISTENERS = 10,
	OWN_FILES = 16,
	SETTLING_MS = 50,
};

static const char request[20] = "MPA ID Req Frame\0\1\0";

static struct cm_side listeners[LISTENERS];
static rlim_t descriptor_limit;
static size_t greeting_len;

static void limit_descriptors(rlim_t most)
{
	struct rlimit limit;

	assert_done(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = most < limit.rlim_max ? most : limit.rlim_max;
	assert_done(setrlimit(RLIMIT_NOFILE, &limit));
}

static void call_and_stall(struct remote *parent)
{
	limit_descriptors(RLIM_INFINITY);
	for (int i = 0; i < CALLERS; i++) {
		struct sockaddr_storage address =
			cm_address("127.0.0.1", cm_port(listeners[i % LISTENERS].id));
		int fd = socket(AF_INET, SOCK_STREAM, 0);

		assert_done(connect(fd, (struct sockaddr *)&address, sizeof(struct sockaddr_in)));
		assert_int_equal(write(fd, request, greeting_len), greeting_len);
	}
	remote_sync(parent);
	remote_hear(parent);
}

static void connect_to(const struct cm_side *listener)
{
	struct cm_pair pair = { .listener = *listener };

	cm_dial(&pair.client, cm_port(listener->id),
		&(struct rdma_conn_param){ .private_data = "!", .private_data_len = 1 });
	while (!cm_take(&pair).event.param.conn.private_data_len)
		cm_close(&pair.server);
	cm_establish(&pair);
	cm_exchange(&pair.client, &pair.server, "honest");
	cm_close(&pair.server);
	cm_close(&pair.client);
}

static void open_own_files(void)
{
	int files[OWN_FILES];

	for (int i = 0; i < OWN_FILES; i++)
		assert_true((files[i] = dup(STDERR_FILENO)) >= 0);
	for (int i = 0; i < OWN_FILES; i++)
		close(files[i]);
}

static void serve_among_callers(struct remote *parent)
{
	struct remote callers;

	limit_descriptors(descriptor_limit);
	for (int i = 0; i < LISTENERS; i++)
		cm_listen(&listeners[i], RDMA_PS_TCP, "127.0.0.1", 0);
	remote_start(&callers, call_and_stall);
	remote_sync(&callers);
	poll(NULL, 0, SETTLING_MS);
	open_own_files();
	/* Each honest call waits behind its listener's other callers. */
	for (int i = 0; i < LISTENERS; i++)
		connect_to(&listeners[i]);
	open_own_files();
	remote_kill(&callers);
}

static void serve_within_each_limit(void)
{
	static const rlim_t limits[] = { 1024, 256 };

	for (size_t i = 0; i < sizeof(limits) / sizeof(*limits); i++) {
		struct remote server;

		descriptor_limit = limits[i];
		remote_start(&server, serve_among_callers);
		remote_finish(&server);
	}
}

static void silent_callers_starve_nobody(void **state)
{
	greeting_len = 0;
	serve_within_each_limit();
}

/* The kernel hands these up at once, as it does silent ones after some seconds. */
static void callers_that_stop_halfway_starve_nobody(void **state)
{
	greeting_len = 3;
	serve_within_each_limit();
}

static void requests_that_wait_for_the_program_starve_nobody(void **state)
{
	greeting_len = sizeof(request);
	serve_within_each_limit();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(silent_callers_starve_nobody),
		cmocka_unit_test(callers_that_stop_halfway_starve_nobody),
		cmocka_unit_test(requests_that_wait_for_the_program_starve_nobody),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
