/*
 * RoCEv2 over ordinary UDP sockets: the ICRC, segmentation and receive offload. One vb_udp serves
 * one socket, and has a link for each address and port it sends to.
 */
#ifndef VB_LINK_UDP_H
#define VB_LINK_UDP_H

#include "link/link.h"

#define VB_ROCE_PORT 4791

struct vb_udp;

/* From 127.0.0.1 to itself. */
extern const struct vb_ib_path vb_udp_loopback_path;

struct vb_udp_options {
	/*
	 * The socket is bound to 127.0.0.1 on a port of its own, and its peers are verbatim's too.
	 * Packets then go to 127.0.0.1 whatever their GIDs, and UC and UD are paced so as not to
	 * overflow the receiver. Otherwise the GIDs are the IP addresses, of the socket's family.
	 */
	bool loopback;
	bool gso;
	/* Leave false where other hosts' packets for different members of a port may be merged. */
	bool gro;
	uint32_t interface_index; /* for link-local and multicast destinations, or 0 */
	double loss;		  /* the share of outgoing packets to drop, 0 to 1 */
};

/*
 * Takes over `fd`, a bound and unconnected IPv4 or IPv6-only UDP socket, also on failure. Sets the
 * options RoCE needs on it, and delivers what arrives to `sink` from the event loop.
 */
int vb_udp_open(struct vb_udp **udp, int fd, const struct vb_udp_options *options,
		struct vb_link_sink *sink);
/* No route may still name one of its links. */
void vb_udp_close(struct vb_udp *udp);

/*
 * The link to `port` at `dgid` (unicast or multicast), or NULL if memory is short. A link that no
 * route names may be freed by a later call, so look it up each time.
 */
struct vb_link *vb_udp_link(struct vb_udp *udp, const uint8_t dgid[VB_GID_LEN], uint16_t port);
/* Frees that link now, unless a route names it. */
void vb_udp_forget(struct vb_udp *udp, const uint8_t dgid[VB_GID_LEN], uint16_t port);

/* Delivers what has arrived, now. Not from inside the sink. */
void vb_udp_drain(struct vb_udp *udp);

#endif
