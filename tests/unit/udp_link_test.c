/* The UDP link between real sockets on loopback addresses. */
#include <arpa/inet.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/timer.h"
#include "link/shm.h"
#include "link/udp_private.h"
#include "support/qp_end.h"
#include "wire/roce.h"

struct station {
	struct vb_link_sink sink;
	uint64_t dropped;
	struct vb_udp *udp;
	union vb_address address;
	struct vb_condition changed;
	unsigned int received, damaged, spaces;
	struct vb_ib_path path;
};

static struct station sender, receiver;

/* Lengths as in a stream of writes: a longer first packet, a run, and a short last one. */
static size_t length_of(unsigned int number)
{
	return number % 40 == 0 ? 4124 : number % 40 == 39 ? 16 : 4108;
}

static bool receive(struct vb_link_sink *sink, const struct vb_packet *packet)
{
	struct station *station = vb_container_of(sink, struct station, sink);
	uint8_t expected[4124];

	fill_pattern(expected, length_of(station->received), station->received);
	station->damaged += packet->len != length_of(station->received) ||
			    memcmp(packet->data, expected, packet->len) != 0;
	station->received++;
	if (packet->path)
		station->path = *packet->path;
	vb_wake_all(&station->changed);
	return true;
}

static void space(struct vb_link_sink *sink, struct vb_link *link)
{
	sender.spaces++;
	vb_wake_all(&sender.changed);
}

static void count_dropped(struct vb_link_sink *sink)
{
	vb_container_of(sink, struct station, sink)->dropped++;
}

static int bound_socket(const char *host, union vb_address *address)
{
	socklen_t len = sizeof(*address);

	*address = (union vb_address){ .any.sa_family = strchr(host, ':') ? AF_INET6 : AF_INET };
	inet_pton(AF_INET, host, &address->v4.sin_addr);
	inet_pton(AF_INET6, host, &address->v6.sin6_addr);

	int fd = socket(address->any.sa_family, SOCK_DGRAM, 0);

	assert_int_equal(bind(fd, &address->any, vb_address_size(address)), 0);
	assert_int_equal(getsockname(fd, &address->any, &len), 0);
	return fd;
}

static void open_station(struct station *station, const char *host, struct vb_udp_options options)
{
	*station =
		(struct station){ .sink = { receive, .space = space, .damaged = count_dropped } };
	if (options.loopback)
		options.memory = vb_udp_create_memory();
	assert_int_equal(vb_udp_open(&station->udp, bound_socket(host, &station->address), &options,
				     &station->sink),
			 0);
}

static void wait_on(struct station *station)
{
	assert_int_not_equal(vb_wait(&station->changed, vb_now() + 30 * VB_SECOND), -ETIMEDOUT);
}

static struct vb_route route_to(const union vb_address *address)
{
	struct vb_route route = { .path = { .hop_limit = 9, .traffic_class = 0x68 } };

	vb_address_to_gid(&sender.address, route.path.sgid);
	vb_address_to_gid(address, route.path.dgid);
	route.link = vb_udp_link(sender.udp, route.path.dgid, vb_address_port(address));
	assert_non_null(route.link);
	return route;
}

static void send_packets(const struct vb_route *route, unsigned int from, unsigned int end)
{
	const struct vb_link_ops *ops = route->link->ops;

	for (unsigned int number = from; number < end; number++) {
		uint8_t *packet;

		while (!(packet = ops->reserve(route->link, route, length_of(number)))) {
			ops->flush(route->link);
			wait_on(&sender);
		}
		fill_pattern(packet, length_of(number), number);
		ops->commit(route->link, length_of(number));
	}
	ops->flush(route->link);
}

static void expect_packets(unsigned int count)
{
	while (receiver.received < count)
		wait_on(&receiver);
	assert_int_equal(receiver.received, count);
	assert_int_equal(receiver.damaged, 0);
}

static int lock(void **state)
{
	vb_lock();
	return 0;
}

static void close_stations(void)
{
	vb_udp_close(sender.udp);
	vb_udp_close(receiver.udp);
}

static int unlock(void **state)
{
	vb_unlock();
	return 0;
}

static void packets_and_paths_arrive_with_any_offloads(void **state)
{
	for (int bits = 0; bits < 8; bits++) {
		struct vb_udp_options options = { .gso = bits & 1, .gro = bits & 2 };

		open_station(&sender, bits & 4 ? "::1" : "127.0.0.2", options);
		open_station(&receiver, bits & 4 ? "::1" : "127.0.0.3", options);

		struct vb_route route = route_to(&receiver.address);

		for (unsigned int sent = 0; sent < 120; sent += 24) {
			send_packets(&route, sent, sent + 24);
			expect_packets(sent + 24);
		}
		send_packets(&route, 120, 130);
		vb_udp_drain(receiver.udp);
		assert_int_equal(receiver.received, 130);
		route.path.global = true;
		assert_memory_equal(&receiver.path, &route.path, sizeof(route.path));
		close_stations();
	}
}

static struct vb_udp_peer_owner owner = { .waits_for_stopped = true };
static struct vb_udp_peer *to_receiver, *to_sender;

static struct vb_udp_peer *open_peer(struct station *from, struct station *to, int socket)
{
	struct vb_udp_peer *peer;

	assert_int_equal(vb_udp_peer_open(&peer, from->udp, vb_address_port(&to->address),
					  vb_udp_memory(to->udp), socket, &owner),
			 0);
	return peer;
}

static struct vb_route open_on_loopback(void)
{
	struct vb_udp_options options = { .loopback = true, .gso = true, .gro = true };
	int sockets[2];

	open_station(&sender, "127.0.0.1", options);
	open_station(&receiver, "127.0.0.1", options);
	assert_int_equal(vb_shm_create_sockets(sockets), 0);
	to_receiver = open_peer(&sender, &receiver, sockets[0]);
	to_sender = open_peer(&receiver, &sender, sockets[1]);
	return (struct vb_route){ .link = vb_udp_peer_link(to_receiver) };
}

static void close_on_loopback(void)
{
	vb_udp_peer_close(to_receiver);
	vb_udp_peer_close(to_sender);
	close_stations();
}

/* The receiver cannot run while we hold the lock, so only waiting keeps its socket from filling. */
static void a_sender_on_loopback_waits_for_room(void **state)
{
	struct vb_route route = open_on_loopback();

	send_packets(&route, 0, 5000);
	expect_packets(5000);
	assert_true(sender.spaces > 0);
	close_on_loopback();
}

static void room_that_dead_senders_claimed_comes_back(void **state)
{
	struct vb_route route = open_on_loopback();

	atomic_store(&to_receiver->shared->queued, to_receiver->capacity);
	send_packets(&route, 0, 1);
	expect_packets(1);
	close_on_loopback();
}

static void damaged_packets_are_counted_and_dropped(void **state)
{
	union vb_address tap;
	int fd = bound_socket("127.0.0.1", &tap);
	struct vb_ib_path path = { 0 };
	struct vb_roce_flow flow;
	uint8_t packet[4128];

	open_station(&receiver, "127.0.0.1", (struct vb_udp_options){ 0 });
	vb_address_to_gid(&tap, path.sgid);
	vb_address_to_gid(&tap, path.dgid);
	vb_roce_flow_init(&flow, &path, vb_address_port(&tap), vb_address_port(&receiver.address));
	fill_pattern(packet, 4124, 0);
	vb_icrc_append(&flow, 0xbeef, packet, 4124);

	const size_t lengths[] = { 0, 3, 4, 12, 16, 4124, 4127, 4128 };

	for (size_t i = 0; i < VB_COUNT(lengths); i++)
		assert_int_equal(sendto(fd, packet, lengths[i], 0, &receiver.address.any,
					sizeof(receiver.address.v4)),
				 lengths[i]);
	expect_packets(1);
	assert_int_equal(receiver.dropped, VB_COUNT(lengths) - 1);
	vb_udp_close(receiver.udp);
	close(fd);
}

static void the_loss_setting_drops_its_share(void **state)
{
	union vb_address tap;
	int fd = bound_socket("127.0.0.1", &tap);
	unsigned int arrived = 0;

	open_station(&sender, "127.0.0.1", (struct vb_udp_options){ .loss = 0.25 });

	struct vb_route route = route_to(&tap);

	for (int i = 0; i < 2000; i++) {
		send_packets(&route, 39, 40);
		arrived += recv(fd, NULL, 0, MSG_DONTWAIT) == 0;
	}
	assert_in_range(arrived, 1350, 1650);
	vb_udp_close(sender.udp);
	close(fd);
}

#define locked_test(name) cmocka_unit_test_setup_teardown(name, lock, unlock)

int main(void)
{
	const struct CMUnitTest tests[] = {
		locked_test(packets_and_paths_arrive_with_any_offloads),
		locked_test(a_sender_on_loopback_waits_for_room),
		locked_test(room_that_dead_senders_claimed_comes_back),
		locked_test(damaged_packets_are_counted_and_dropped),
		locked_test(the_loss_setting_drops_its_share),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
