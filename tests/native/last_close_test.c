/* Connections that are still closing do not outlast the device, and a new one can be made. */
/* devices: iwarp roce wire ib */
#include <fcntl.h>

#include "native/support/peer.h"

static int count_descriptors(void)
{
	int count = 0;

	for (int fd = 0; fd < 1024; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static void nothing_is_left_of_a_connection(void **state)
{
	int before = count_descriptors();

	for (int i = 0; i < 10; i++) {
		struct peers *peers;

		assert_ok(peers_setup_connected((void **)&peers));
		peer_exchange(&peers->client, &peers->server, "hello");
		assert_ok(peers_teardown((void **)&peers));
		assert_int_equal(count_descriptors(), before);
	}
}

static void an_endpoint_counts_as_open(void **state)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	int before = count_descriptors();
	struct ibv_context *context = ibv_open_device(list[0]);
	struct sockaddr_in address = peer_address("127.0.0.1", 7900);
	struct verbatim_endpoint *endpoint;

	assert_ok(verbatim_endpoint_create(context, IBV_QPT_RC, &endpoint));
	assert_ok(ibv_close_device(context));
	assert_ok(verbatim_bind(endpoint, (struct sockaddr *)&address));
	assert_ok(verbatim_listen(endpoint, 1));
	verbatim_endpoint_destroy(endpoint);
	assert_int_equal(count_descriptors(), before);
	ibv_free_device_list(list);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(nothing_is_left_of_a_connection),
		cmocka_unit_test(an_endpoint_counts_as_open),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
