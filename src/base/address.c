#include "base/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "base/sys.h"

#define MAPPED_PREFIX_LEN 12
#define DISCARD_PORT 9
#define ADDRESSES_SEARCHED 128

static const uint8_t mapped_prefix[MAPPED_PREFIX_LEN] = { [10] = 0xff, [11] = 0xff };

int vb_address_set(union vb_address *address, const struct sockaddr *from)
{
	union vb_address copy = { .v6 = { 0 } };

	if (from->sa_family == AF_INET)
		memcpy(&copy, from, sizeof(copy.v4));
	else if (from->sa_family == AF_INET6)
		memcpy(&copy, from, sizeof(copy.v6));
	else
		return -EAFNOSUPPORT;
	*address = copy;
	return 0;
}

socklen_t vb_address_size(const union vb_address *address)
{
	return address->any.sa_family == AF_INET6 ? sizeof(address->v6) : sizeof(address->v4);
}

/* Both families keep the port in the same place. */
uint16_t vb_address_port(const union vb_address *address)
{
	return ntohs(address->v4.sin_port);
}

void vb_address_set_port(union vb_address *address, uint16_t port)
{
	address->v4.sin_port = htons(port);
}

void vb_address_to_gid(const union vb_address *address, uint8_t gid[VB_GID_LEN])
{
	if (address->any.sa_family == AF_INET6) {
		memcpy(gid, &address->v6.sin6_addr, VB_GID_LEN);
		return;
	}
	memcpy(gid, mapped_prefix, MAPPED_PREFIX_LEN);
	memcpy(gid + MAPPED_PREFIX_LEN, &address->v4.sin_addr, VB_GID_LEN - MAPPED_PREFIX_LEN);
}

void vb_address_from_gid(union vb_address *address, const uint8_t gid[VB_GID_LEN])
{
	memset(address, 0, sizeof(*address));
	if (memcmp(gid, mapped_prefix, MAPPED_PREFIX_LEN) == 0) {
		address->v4.sin_family = AF_INET;
		memcpy(&address->v4.sin_addr, gid + MAPPED_PREFIX_LEN,
		       VB_GID_LEN - MAPPED_PREFIX_LEN);
	} else {
		address->v6.sin6_family = AF_INET6;
		memcpy(&address->v6.sin6_addr, gid, VB_GID_LEN);
	}
}

/* The host alone, with an IPv6-mapped address as IPv4. */
static union vb_address plain_host(const union vb_address *address)
{
	union vb_address host;
	uint8_t gid[VB_GID_LEN];

	vb_address_to_gid(address, gid);
	vb_address_from_gid(&host, gid);
	return host;
}

bool vb_address_is_wildcard(const union vb_address *address)
{
	union vb_address host = plain_host(address);

	return host.any.sa_family == AF_INET ? host.v4.sin_addr.s_addr == INADDR_ANY
					     : IN6_IS_ADDR_UNSPECIFIED(&host.v6.sin6_addr);
}

bool vb_address_is_loopback(const union vb_address *address)
{
	union vb_address host = plain_host(address);

	return host.any.sa_family == AF_INET
		       ? ntohl(host.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
		       : IN6_IS_ADDR_LOOPBACK(&host.v6.sin6_addr);
}

bool vb_address_is_multicast(const union vb_address *address)
{
	union vb_address host = plain_host(address);

	return host.any.sa_family == AF_INET ? IN_MULTICAST(ntohl(host.v4.sin_addr.s_addr))
					     : IN6_IS_ADDR_MULTICAST(&host.v6.sin6_addr);
}

bool vb_address_same_host(const union vb_address *a, const union vb_address *b)
{
	uint8_t a_gid[VB_GID_LEN], b_gid[VB_GID_LEN];

	vb_address_to_gid(a, a_gid);
	vb_address_to_gid(b, b_gid);
	return memcmp(a_gid, b_gid, VB_GID_LEN) == 0;
}

const char *vb_address_text(const union vb_address *address, char text[VB_ADDRESS_TEXT_LEN])
{
	bool is_v6 = address->any.sa_family == AF_INET6;
	uint16_t port = vb_address_port(address);
	char host[INET6_ADDRSTRLEN];

	if (is_v6)
		inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof(host));
	else
		inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host));
	if (port)
		snprintf(text, VB_ADDRESS_TEXT_LEN, is_v6 ? "[%s]:%u" : "%s:%u", host, port);
	else
		snprintf(text, VB_ADDRESS_TEXT_LEN, "%s", host);
	return text;
}

static int open_probe(const union vb_address *address)
{
	return (int)vb_sys(SYS_socket, address->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC);
}

int vb_address_check_local(const union vb_address *address)
{
	union vb_address probe = *address;
	long err;
	int fd;

	if (vb_address_is_multicast(address))
		return -EADDRNOTAVAIL;
	if (address->any.sa_family == AF_INET && vb_address_is_loopback(address))
		return 0;
	fd = open_probe(address);
	if (fd < 0)
		return fd == -EAFNOSUPPORT ? -EADDRNOTAVAIL : fd;
	vb_address_set_port(&probe, 0);
	err = vb_sys(SYS_bind, fd, &probe, vb_address_size(&probe));
	vb_close(&fd);
	return err && err != -EINVAL ? -EADDRNOTAVAIL : (int)err;
}

int vb_address_source_for(const union vb_address *destination, union vb_address *source)
{
	union vb_address probe = *destination;
	socklen_t size = sizeof(*source);
	int fd = open_probe(destination);
	long err = fd;

	vb_address_set_port(&probe, DISCARD_PORT);
	memset(source, 0, sizeof(*source));
	if (fd >= 0)
		err = vb_sys(SYS_connect, fd, &probe, vb_address_size(&probe));
	if (!err)
		err = vb_sys(SYS_getsockname, fd, source, &size);
	vb_address_set_port(source, 0);
	vb_close(&fd);
	return (int)err;
}

/* No socket binds to a link-local address without its interface, or to one that is tentative. */
int vb_gid_check_local(const uint8_t gid[VB_GID_LEN])
{
	struct vb_host_address hosts[ADDRESSES_SEARCHED] = { 0 };
	union vb_address address;

	vb_address_from_gid(&address, gid);
	int err = vb_address_check_local(&address);
	if (address.any.sa_family != AF_INET6 || (err != -EADDRNOTAVAIL && err != -EINVAL))
		return err;
	int count = vb_host_addresses(hosts, ADDRESSES_SEARCHED);
	for (int i = 0; i < count; i++)
		if (vb_address_same_host(&hosts[i].address, &address))
			return 0;
	return count < 0 ? count : -EADDRNOTAVAIL;
}
