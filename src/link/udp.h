/*
 * RoCEv2 over ordinary UDP sockets: the ICRC, segmentation and receive offload. One vb_udp serves
 * one socket, and has a link for each address and port it sends to.
 */
#ifndef VB_LINK_UDP_H
#define VB_LINK_UDP_H

#include "link/link.h"

#define VB_ROCE_PORT 4791

struct vb_udp;
struct vb_udp_peer;

/* From 127.0.0.1 to itself. */
extern const struct vb_ib_path vb_udp_loopback_path;

struct vb_udp_options {
	/*
	 * The socket is bound to 127.0.0.1 on a port of its own, and its peers are verbatim's too.
	 * Packets then go to 127.0.0.1 whatever their GIDs, and wait for room in the receiver's
	 * socket. Otherwise the GIDs are the IP addresses, of the socket's family.
	 */
	bool loopback;
	int memory; /* on loopback: from vb_udp_create_memory(), and taken over like the socket */
	bool gso;
	/* Leave false where other hosts' packets for different members of a port may be merged. */
	bool gro;
	uint32_t interface_index; /* for link-local and multicast destinations, or 0 */
	double loss;		  /* the share of outgoing packets to drop, 0 to 1 */
};

int vb_udp_create_memory(void);

/*
 * Takes over `fd`, a bound and unconnected IPv4 or IPv6-only UDP socket, also on failure. Sets the
 * options RoCE needs on it, and delivers what arrives to `sink` from the event loop.
 */
int vb_udp_open(struct vb_udp **udp, int fd, const struct vb_udp_options *options,
		struct vb_link_sink *sink);
/* No route may still name one of its links, and its peers are closed. */
void vb_udp_close(struct vb_udp *udp);

/*
 * The link to `port` at `dgid` (unicast or multicast), or NULL if memory is short. A link that no
 * route names may be freed by a later call, so look it up each time. Not on loopback.
 */
struct vb_link *vb_udp_link(struct vb_udp *udp, const uint8_t dgid[VB_GID_LEN], uint16_t port);

/* Delivers what has arrived, now. Not from inside the sink. */
void vb_udp_drain(struct vb_udp *udp);

/* Whoever opens a loopback peer embeds this. */
struct vb_udp_peer_owner {
	/* The peer has died. Close it. */
	void (*gone)(struct vb_udp_peer_owner *owner);
	bool waits_for_stopped;
};

/* What a loopback socket's peers need to be given, besides its port. The socket keeps it. */
int vb_udp_memory(const struct vb_udp *udp);

/*
 * A link to the loopback socket that has `port` and `memory`. `socket` is one of a pair from
 * vb_shm_create_sockets(), and is taken over on success.
 */
int vb_udp_peer_open(struct vb_udp_peer **peer, struct vb_udp *udp, uint16_t port, int memory,
		     int socket, struct vb_udp_peer_owner *owner);
/* A link from the socket to itself. */
int vb_udp_peer_open_loop(struct vb_udp_peer **peer, struct vb_udp *udp,
			  struct vb_udp_peer_owner *owner);
/* Also right for one that a forked child has inherited. */
void vb_udp_peer_close(struct vb_udp_peer *peer);

bool vb_udp_peer_hung_up(const struct vb_udp_peer *peer);
struct vb_link *vb_udp_peer_link(struct vb_udp_peer *peer);
/* Delivers the acknowledgements that the peer has yet to send. Not from inside the sink. */
void vb_udp_peer_read_receipts(struct vb_udp_peer *peer);

#endif
