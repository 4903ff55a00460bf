/* IP addresses, their GID form, and those of this host. */
#ifndef VB_BASE_ADDRESS_H
#define VB_BASE_ADDRESS_H

#include <net/if.h>
#include <netinet/in.h>

#include "base/base.h"

#define VB_GID_LEN 16
#define VB_ADDRESS_TEXT_LEN 56
#define VB_MOST_ADDRESSES 256 /* of a host, that are looked at */

/* Zeroed, it is AF_UNSPEC: no address. */
union vb_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* Copies an IPv4 or IPv6 address; -EAFNOSUPPORT for any other. */
int vb_address_set(union vb_address *address, const struct sockaddr *from);
socklen_t vb_address_size(const union vb_address *address);
/* Ports are in host order. */
uint16_t vb_address_port(const union vb_address *address);
void vb_address_set_port(union vb_address *address, uint16_t port);
bool vb_address_is_wildcard(const union vb_address *address);
bool vb_address_is_loopback(const union vb_address *address);
bool vb_address_is_multicast(const union vb_address *address);
/* Ignores the ports; an IPv4 address equals its IPv6-mapped form. */
bool vb_address_same_host(const union vb_address *a, const union vb_address *b);
/* "10.0.0.1:80" or "[::1]:80", without the port if it is 0. Returns `text`. */
const char *vb_address_text(const union vb_address *address, char text[VB_ADDRESS_TEXT_LEN]);

/* An IPv4 address is the GID ::ffff:a.b.c.d, and back. */
void vb_address_to_gid(const union vb_address *address, uint8_t gid[VB_GID_LEN]);
void vb_address_from_gid(union vb_address *address, const uint8_t gid[VB_GID_LEN]);

/*
 * 0 if a socket could bind to it, -EADDRNOTAVAIL if not, -EINVAL if it is link-local and names no
 * interface, or what kept us from finding out.
 */
int vb_address_check_local(const union vb_address *address);
/* The same for a GID, which is this host's if any interface has it. */
int vb_gid_check_local(const uint8_t gid[VB_GID_LEN]);
/* The address that the routing table would send from, with port 0. Sends nothing. */
int vb_address_source_for(const union vb_address *destination, union vb_address *source);

struct vb_host_address {
	union vb_address address;
	char interface[IF_NAMESIZE];
	uint32_t interface_index;
};

/*
 * Lists the addresses of the interfaces that are up: IPv4 before IPv6, and within each, loopback
 * and link-local ones last. Returns how many it stored, or a negative errno.
 */
int vb_host_addresses(struct vb_host_address *list, int capacity);
/* The index of the interface that has it; 0 if none has, and for a loopback address. */
uint32_t vb_address_interface(const union vb_address *address);

#endif
