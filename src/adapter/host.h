/* Facts about this network namespace, from the tables in /proc. */
#ifndef VB_ADAPTER_HOST_H
#define VB_ADAPTER_HOST_H

#include "base/address.h"

/* That of IPv4, or else that of IPv6. */
bool vb_default_route_interface(char name[IF_NAMESIZE]);

/* Who has bound the port, as a phrase for a message. It may use `text`. */
const char *vb_udp_port_holder(uint16_t port, char *text, size_t size);

#endif
