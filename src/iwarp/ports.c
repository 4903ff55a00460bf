/*
 * Source ports. rdma_cm tells the program its port before it connects, so we must bind first, and
 * then the kernel passes over every port in TCP's timewait. A busy client would use up the host's
 * ports in seconds. So it uses its own again: nobody else is given them while they wait.
 */
#include "iwarp/conn.h"

#include <arpa/inet.h>

enum {
	PORTS_IN_ROTATION = 256,
	UNUSED_LOOPBACK_ADDRESS = 0x7ffffffe,
	STILL_WAITING_S = 50, /* of TCP's 60 */
	MAX_FAILURES = 4,     /* TCP cuts timewait short only if the peer uses timestamps */
};

static uint32_t seconds_now(void)
{
	return (uint32_t)(vb_now() / VB_SECOND);
}

static struct vb_spent_ports *spent_ports(const struct vb_mpa_conn *conn)
{
	struct vb_spent_ports *spent = &vb_mpa_device(conn)->spent_ports;

	if (spent->generation != vb_fork_generation)
		spent->first = spent->end;
	spent->generation = vb_fork_generation;
	return spent;
}

void vb_mpa_retire_port(const struct vb_mpa_conn *conn)
{
	struct vb_spent_ports *spent = spent_ports(conn);

	if (!conn->any_port)
		return;
	spent->first += spent->end - spent->first == VB_COUNT(spent->at);
	spent->at[spent->end++ % VB_COUNT(spent->at)] =
		(struct vb_spent_port){ seconds_now(), vb_address_port(&conn->base.local) };
}

/* 0 if there is none. */
static uint16_t take_spent_port(struct vb_spent_ports *spent)
{
	while (spent->failures < MAX_FAILURES && spent->end - spent->first >= PORTS_IN_ROTATION) {
		struct vb_spent_port oldest = spent->at[spent->first++ % VB_COUNT(spent->at)];

		if (seconds_now() - oldest.since_s < STILL_WAITING_S)
			return oldest.port;
	}
	return 0;
}

/* Only a wildcard holds the port at an address that nobody uses, too. */
static bool is_held_by_wildcard(uint16_t port)
{
	union vb_address unused = {
		.v4 = { AF_INET, htons(port), { htonl(UNUSED_LOOPBACK_ADDRESS) } }
	};
	struct vb_tcp probe;
	int err;

	vb_tcp_init(&probe, NULL);
	err = vb_tcp_bind(&probe, &unused, (struct vb_tcp_options){ 0 });
	vb_tcp_close(&probe);
	return err == -EADDRINUSE;
}

static int bind_to(struct vb_mpa_conn *conn, union vb_address address, uint16_t port)
{
	const struct vb_conn_options *options = &conn->base.options;
	int err;

	vb_address_set_port(&address, port);
	err = vb_tcp_bind(&conn->tcp, &address,
			  (struct vb_tcp_options){ options->reuse_address, options->ipv6_only });
	if (!err)
		conn->base.local = address;
	conn->base.met_wildcard = err == -EADDRINUSE && port &&
				  (vb_address_is_wildcard(&address) || is_held_by_wildcard(port));
	return err;
}

int vb_mpa_bind(struct vb_mpa_conn *conn, const union vb_address *address)
{
	uint16_t port = vb_address_port(address);
	uint16_t spent = port ? 0 : take_spent_port(spent_ports(conn));

	conn->any_port = !port;
	conn->spent_port = spent && !bind_to(conn, *address, spent);
	return conn->spent_port ? 0 : bind_to(conn, *address, port);
}

static int connect_bound(struct vb_mpa_conn *conn)
{
	vb_mpa_set_type_of_service(conn);
	return vb_tcp_connect(&conn->tcp, &conn->base.remote);
}

int vb_mpa_connect(struct vb_mpa_conn *conn)
{
	struct vb_spent_ports *spent = spent_ports(conn);
	int err = connect_bound(conn);

	if (!conn->spent_port)
		return err;
	spent->failures = err == -EADDRNOTAVAIL ? spent->failures + 1 : 0;
	if (!spent->failures)
		return err;
	vb_tcp_close(&conn->tcp);
	err = bind_to(conn, conn->base.local, 0);
	return err ? err : connect_bound(conn);
}
