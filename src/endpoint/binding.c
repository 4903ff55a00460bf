/*
 * An endpoint's addresses, and the device that they lead to. A rail has one interface's IP
 * addresses, and any other device all the host's. An address leads to the first device that has it
 * and can serve the endpoint. A wildcard stands for all: the endpoint then has a connection on
 * each, with one port number.
 */
#include <linux/capability.h>
#include <string.h>

#include "base/log.h"
#include "base/sys.h"
#include "endpoint/private.h"
#include "observe/observe.h"

/* To find a port that is free on every device. */
#define PORT_TRIES 32

static struct vb_device *device_of(const struct vb_conn *conn)
{
	return conn->connector->device;
}

/* What an endpoint is about to be bound to. */
struct wish {
	bool by_service_id;
	const union ibv_gid *gid; /* NULL for any */
	bool on_all;
	uint32_t interface; /* 0 for any */
};

static bool has_rails(const struct vb_endpoint *endpoint)
{
	struct vb_devices devices = vb_endpoint_devices(endpoint);

	for (unsigned i = 0; i < devices.count; i++)
		if (devices.at[i]->rail)
			return true;
	return false;
}

static uint32_t interface_with(const struct vb_endpoint *endpoint, const union vb_address *address)
{
	return has_rails(endpoint) && !vb_address_is_wildcard(address)
		       ? vb_address_interface(address)
		       : 0;
}

/* 0 if it can. iWARP has nothing but RC on TCP ports. */
static int can_serve(const struct vb_device *device, const struct vb_endpoint *endpoint,
		     const struct wish *wish)
{
	if (device->is_removed || device->is_uncabled ||
	    (device->rail && wish->interface && device->rail != wish->interface))
		return -ENODEV;
	if (!device->connector)
		return -EOPNOTSUPP;
	if (!vb_device_is_iwarp(device))
		return wish->gid && vb_port_find_gid(&device->port, wish->gid) < 0 ? -EADDRNOTAVAIL
										   : 0;
	if (wish->by_service_id)
		return -EAFNOSUPPORT;
	return endpoint->space == VB_SPACE_TCP && endpoint->qp_type == IBV_QPT_RC ? 0 : -EPROTOTYPE;
}

static int open_conn(struct vb_endpoint *endpoint, struct vb_device *device, struct vb_conn **conn)
{
	int error = device->connector->ops->create(device->connector, endpoint->space,
						   endpoint->qp_type, conn);

	if (!error)
		vb_endpoint_attach(endpoint, *conn);
	return error;
}

/* One TCP socket hears for all iWARP devices, so only the first of them gets a connection. */
static int open_conns(struct vb_endpoint *endpoint, const struct wish *wish)
{
	struct vb_devices devices = vb_endpoint_devices(endpoint);
	struct vb_conn **end = &endpoint->conn;
	struct vb_device *last_resort = NULL;
	bool has_socket = false;
	int refusal = -ENODEV;

	for (unsigned i = 0; i < devices.count; i++) {
		struct vb_device *device = devices.at[i];
		int error = can_serve(device, endpoint, wish);
		struct vb_conn *conn;

		if (error == -EPROTOTYPE && !last_resort)
			last_resort = device;
		if (error && error != -ENODEV && refusal != -EADDRNOTAVAIL)
			refusal = error;
		if (error || (has_socket && vb_device_is_iwarp(device)))
			continue;
		error = open_conn(endpoint, device, &conn);
		if (error)
			return error;
		*end = conn;
		if (!wish->on_all)
			break;
		has_socket |= vb_device_is_iwarp(device);
		end = &conn->next;
	}
	if (endpoint->conn)
		return 0;
	/* As on Linux, iWARP takes any kind of ID, and refuses it when it listens or connects. */
	return last_resort ? open_conn(endpoint, last_resort, &endpoint->conn) : refusal;
}

static int bind_conns(struct vb_endpoint *endpoint, union vb_address address, uint32_t interface)
{
	bool on_all = !endpoint->options.outgoing && vb_address_is_wildcard(&address);
	int error =
		open_conns(endpoint, &(struct wish){ .on_all = on_all, .interface = interface });

	endpoint->options.on_all_devices = !error && endpoint->conn->next;
	vb_endpoint_apply_options(endpoint);
	for (struct vb_conn *conn = endpoint->conn; conn && !error; conn = conn->next) {
		error = ops_of(conn)->bind(conn, &address);
		endpoint->met_wildcard = conn->met_wildcard;
		address = conn->local;
	}
	return error;
}

/* Unlike for TCP, no setting of Linux moves this limit. */
static int check_privilege(uint16_t port)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	if (!port || port >= IPPORT_RESERVED)
		return 0;
	vb_sys(SYS_capget, &header, sets);
	return sets[0].effective & CAP_TO_MASK(CAP_NET_BIND_SERVICE)
		       ? 0
		       : vb_refuse(-EACCES, "port %u needs CAP_NET_BIND_SERVICE", port);
}

static int bind_on(struct vb_endpoint *endpoint, const union vb_address *address,
		   uint32_t interface)
{
	if (!is_in(endpoint, IN(IDLE)))
		return VB_WRONG_STATE;
	if (check_privilege(vb_address_port(address)))
		return -EACCES;
	for (int tries = 1;; tries++) {
		int error = bind_conns(endpoint, *address, interface);
		bool unlucky = error == -EADDRINUSE && endpoint->options.on_all_devices &&
			       !vb_address_port(address) && tries < PORT_TRIES;

		if (error)
			vb_endpoint_reset(endpoint);
		else if (!vb_address_is_wildcard(address))
			endpoint->device = device_of(endpoint->conn);
		if (!unlucky)
			return enter(endpoint, VB_EP_BOUND, error);
	}
}

int vb_endpoint_bind(struct vb_endpoint *endpoint, const union vb_address *address)
{
	return bind_on(endpoint, address, interface_with(endpoint, address));
}

int vb_endpoint_bind_source(struct vb_endpoint *endpoint, const union vb_address *address)
{
	int error = vb_address_is_wildcard(address) ? 0 : vb_address_check_local(address);

	if (error)
		return error;
	endpoint->options.outgoing = true;
	return vb_endpoint_bind(endpoint, address);
}

int vb_endpoint_bind_service(struct vb_endpoint *endpoint, const union ibv_gid *gid,
			     uint64_t service_id)
{
	int error;

	if (!is_in(endpoint, IN(IDLE)))
		return VB_WRONG_STATE;
	error = open_conns(endpoint, &(struct wish){ true, gid, .on_all = !gid });
	if (error || !service_id) {
		vb_endpoint_reset(endpoint);
		return error ? error : -EINVAL;
	}
	endpoint->options.on_all_devices = endpoint->conn->next;
	vb_endpoint_apply_options(endpoint);
	for (struct vb_conn *conn = endpoint->conn; conn; conn = conn->next)
		conn->service_id = service_id;
	if (gid) {
		endpoint->conn->path.sgid = *gid;
		endpoint->device = device_of(endpoint->conn);
	}
	return enter(endpoint, VB_EP_BOUND, 0);
}

static int bind_if_idle(struct vb_endpoint *endpoint, sa_family_t family, uint32_t interface)
{
	union vb_address any = { .v6.sin6_family = family };

	if (endpoint->state == VB_EP_IDLE)
		return bind_on(endpoint, &any, interface);
	return is_in(endpoint, IN(BOUND)) ? 0 : VB_WRONG_STATE;
}

/* Replaces a wildcard's connection by one on `device` that is bound to the same. */
static int rebind(struct vb_endpoint *endpoint, struct vb_conn **link, struct vb_device *device)
{
	struct vb_conn *old = *link, *conn;
	union vb_address local = old->local;
	int error = open_conn(endpoint, device, &conn);

	if (error)
		return error;
	conn->service_id = old->service_id;
	conn->next = old->next;
	*link = conn;
	ops_of(old)->destroy(old);
	return conn->service_id ? 0 : ops_of(conn)->bind(conn, &local);
}

int vb_endpoint_listen(struct vb_endpoint *endpoint, int backlog)
{
	int error = bind_if_idle(endpoint, AF_INET, 0);
	struct vb_conn *conn = endpoint->conn;

	if (error)
		return error;
	endpoint->backlog_room = backlog > 0 ? backlog : VB_DEFAULT_BACKLOG;
	/* First, since one device may bring a request while the next is still being asked. */
	enter(endpoint, VB_EP_LISTENING, 0);
	while (conn && !(error = ops_of(conn)->listen(conn)))
		conn = conn->next;
	if (!error)
		return 0;
	endpoint->met_wildcard = conn->met_wildcard;
	enter(endpoint, VB_EP_BOUND, 0);
	for (struct vb_conn **link = &endpoint->conn; *link != conn; link = &(*link)->next)
		rebind(endpoint, link, device_of(*link));
	return error;
}

static void drop_conn(struct vb_conn **link)
{
	struct vb_conn *conn = *link;

	*link = conn->next;
	ops_of(conn)->destroy(conn);
}

static struct vb_device *next_iwarp_device(const struct vb_endpoint *endpoint)
{
	for (unsigned i = 0; i < endpoint->devices.count; i++) {
		struct vb_device *device = endpoint->devices.at[i];

		if (vb_device_is_iwarp(device) && !device->is_removed)
			return device;
	}
	return NULL;
}

static void hand_over(struct vb_endpoint *endpoint, struct vb_conn **link, struct vb_device *heir)
{
	unsigned port = vb_address_port(&(*link)->local);
	int error = rebind(endpoint, link, heir);

	if (!error && endpoint->state == VB_EP_LISTENING)
		error = ops_of(*link)->listen(*link);
	if (error)
		vb_warn("%s cannot take over port %u from a removed device: %s", heir->ibv.name,
			port, strerror(-error));
}

/* The last connection stays, to hold the address. Requests that come on it are refused. */
void vb_endpoint_lose_device(struct vb_endpoint *endpoint, const struct vb_device *device)
{
	struct vb_device *heir = vb_device_is_iwarp(device) ? next_iwarp_device(endpoint) : NULL;
	struct vb_conn **link = &endpoint->conn;

	while (*link && device_of(*link) != device)
		link = &(*link)->next;
	if (!*link || vb_endpoint_is_inherited(endpoint))
		return;
	if (heir)
		hand_over(endpoint, link, heir);
	else if (endpoint->conn->next)
		drop_conn(link);
}

void vb_endpoint_regain_device(struct vb_endpoint *endpoint, struct vb_device *device)
{
	struct vb_conn **link = &endpoint->conn, *first = endpoint->conn;
	bool is_iwarp = vb_device_is_iwarp(device);
	int error;

	if (!first || vb_endpoint_is_inherited(endpoint) || endpoint->options.outgoing ||
	    can_serve(device, endpoint, &(struct wish){ .by_service_id = first->service_id }))
		return;
	for (; *link; link = &(*link)->next)
		if (device_of(*link) == device ||
		    (is_iwarp && vb_device_is_iwarp(device_of(*link))))
			return;
	error = open_conn(endpoint, device, link);
	if (error)
		return;
	(*link)->options.rebinding = true;
	(*link)->service_id = first->service_id;
	error = first->service_id ? 0 : ops_of(*link)->bind(*link, &first->local);
	if (!error && endpoint->state == VB_EP_LISTENING)
		error = ops_of(*link)->listen(*link);
	if (!error)
		return;
	vb_warn("%s cannot take port %u up again: %s", device->ibv.name,
		vb_address_port(&first->local), strerror(-error));
	drop_conn(link);
}

/* Keeps only this connection of a wildcard's, and so has a device. */
static int settle_on(struct vb_endpoint *endpoint, const struct vb_conn *chosen)
{
	if (device_of(chosen)->is_removed)
		return -ENODEV;
	while (endpoint->conn != chosen)
		drop_conn(&endpoint->conn);
	while (chosen->next)
		drop_conn(&endpoint->conn->next);
	endpoint->device = device_of(chosen);
	return 0;
}

/* As with sockets, connecting to the wildcard address means this host. */
static void point_at_this_host(union vb_address *address)
{
	if (address->any.sa_family == AF_INET)
		address->v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	else
		address->v6.sin6_addr = in6addr_loopback;
}

static int choose_source(const struct vb_conn *conn, const union vb_address *remote,
			 union vb_address *source)
{
	int error;

	*source = conn->local;
	if (!vb_address_is_wildcard(source))
		return 0;
	error = vb_address_source_for(remote, source);
	if (!error)
		vb_address_set_port(source, vb_address_port(&conn->local));
	return error;
}

/* The interface that the route leaves by, if it matters and there is one. */
static uint32_t interface_toward(const struct vb_endpoint *endpoint, const union vb_address *remote)
{
	union vb_address source;

	if (endpoint->device || !has_rails(endpoint) || vb_address_source_for(remote, &source))
		return 0;
	return vb_address_interface(&source);
}

/* A wildcard that was bound for connecting has only one connection, which may have to move. */
static int settle_by_route(struct vb_endpoint *endpoint, uint32_t interface)
{
	const struct wish wish = { .interface = interface };
	struct vb_devices devices = vb_endpoint_devices(endpoint);

	for (const struct vb_conn *conn = endpoint->conn; conn; conn = conn->next)
		if (!interface || !can_serve(device_of(conn), endpoint, &wish))
			return settle_on(endpoint, conn);
	for (unsigned i = 0; i < devices.count; i++) {
		if (can_serve(devices.at[i], endpoint, &wish))
			continue;

		int error = rebind(endpoint, &endpoint->conn, devices.at[i]);

		return error ? error : settle_on(endpoint, endpoint->conn);
	}
	return -ENODEV;
}

int vb_endpoint_aim(struct vb_endpoint *endpoint, const union vb_address *destination)
{
	union vb_address source, remote = *destination;
	uint32_t interface = interface_toward(endpoint, &remote);

	endpoint->options.outgoing |= endpoint->state == VB_EP_IDLE;

	int error = bind_if_idle(endpoint, remote.any.sa_family, interface);

	if (error)
		return error;
	if (endpoint->conn->local.any.sa_family != remote.any.sa_family)
		return vb_refuse(
			-EINVAL,
			"the source and the destination are of different address families");
	if (vb_address_is_wildcard(&remote))
		point_at_this_host(&remote);
	error = choose_source(endpoint->conn, &remote, &source);
	endpoint->lacks_route = error;
	if (!error)
		error = settle_by_route(endpoint, interface);
	if (error)
		return error;
	endpoint->conn->local = source;
	endpoint->conn->remote = remote;
	return enter(endpoint, VB_EP_ADDRESSED, 0);
}

/* As on Linux: the port that has the GID, or else the first in its subnet. */
static const struct vb_conn *nearest_to(const struct vb_conn *first, const union ibv_gid *gid)
{
	const struct vb_conn *neighbour = NULL;

	for (const struct vb_conn *conn = first; conn; conn = conn->next) {
		const struct vb_port *port = &device_of(conn)->port;

		if (vb_port_find_gid(port, gid) >= 0)
			return conn;
		if (!neighbour &&
		    port->gids[0].gid.global.subnet_prefix == gid->global.subnet_prefix)
			neighbour = conn;
	}
	return neighbour ? neighbour : first;
}

int vb_endpoint_aim_at_service(struct vb_endpoint *endpoint, const union ibv_gid *gid,
			       uint64_t service_id)
{
	int error = 0;

	if (endpoint->state == VB_EP_IDLE)
		error = vb_endpoint_bind_service(endpoint, NULL, service_id);
	if (error)
		return error;
	if (!is_in(endpoint, IN(BOUND)))
		return VB_WRONG_STATE;
	if (!endpoint->conn->service_id || !service_id)
		return vb_refuse(-EINVAL,
				 "an AF_IB destination needs a service ID, and an AF_IB source");
	error = settle_on(endpoint, gid ? nearest_to(endpoint->conn, gid) : endpoint->conn);
	if (error)
		return error;
	endpoint->conn->service_id = service_id;
	endpoint->conn->path.dgid = gid ? *gid : endpoint->device->port.gids[0].gid;
	return enter(endpoint, VB_EP_ADDRESSED, 0);
}
