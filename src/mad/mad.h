/*
 * Management datagrams on QP 0 and QP 1 of one port: agents, transactions and RMPP.
 *
 * A port does no I/O. Its owner hands it the datagrams that arrive and carries away those it
 * sends, so the same code runs in a program, in the hub and in the simulator.
 * Any callback may call any function here, and may unregister its own agent.
 */
#ifndef VB_MAD_MAD_H
#define VB_MAD_MAD_H

#include "base/hash.h"
#include "base/loop.h"
#include "base/timer.h"
#include "wire/mad.h"

#define VB_RMPP_MAX_LEN (64u << 20) /* of one message */

/* The far end of a datagram: where it goes, or where it came from. A reply reuses it as it is. */
struct vb_mad_addr {
	uint8_t gid[16];
	uint8_t local_gid[16]; /* all zeros on sending: the GID at gid_index */
	uint32_t qpn;
	uint32_t qkey;
	uint32_t flow_label;
	uint16_t lid;
	uint16_t pkey_index;
	uint8_t sl;
	uint8_t path_bits;
	uint8_t rate;
	uint8_t has_grh; /* covers the GIDs, flow label, hop limit and traffic class; set on RoCE */
	uint8_t gid_index;
	uint8_t hop_limit;
	uint8_t traffic_class;
	uint8_t reserved;
};

/* The requests that an agent serves. With no methods it receives only responses. */
struct vb_mad_filter {
	uint64_t methods[2]; /* method m is bit m % 64 of word m / 64 */
	uint32_t oui;	     /* classes 0x30 to 0x4f only */
	uint8_t qpn;
	uint8_t mgmt_class; /* may be 0 if there are no methods */
	uint8_t class_version;
	uint8_t reserved;
};

/* Valid only during the callback that is given it. */
struct vb_mad_received {
	const struct vb_mad_addr *from;
	struct vb_mad_header header;
	/* From the common header on; with RMPP, the headers once, then all data. */
	const uint8_t *data;
	size_t len; /* VB_MAD_LEN, unless RMPP carried it */
};

struct vb_device;
struct vb_mad_port;

struct vb_mad_agent {
	struct vb_mad_filter filter;
	bool rmpp;     /* messages whose RMPP header is active are segmented and reassembled */
	bool own_rmpp; /* instead, the agent is handed such segments as they come */
	/* Takes requests. May be NULL if the filter has no methods and own_rmpp is false. */
	void (*receive)(struct vb_mad_agent *agent, const struct vb_mad_received *mad);

	/* Set by vb_mad_register(). */
	struct vb_mad_port *port;
	uint32_t id; /* the upper half of the TID of each of its requests */
	struct vb_list link;
	struct vb_list sends;
	struct vb_list assemblies;
};

/* One message on its way. It and its data belong to the port until done() is called. */
struct vb_mad_send {
	struct vb_mad_addr to;
	uint8_t *data; /* from the common header on; a short MAD is padded with zeros */
	size_t len;
	uint32_t timeout_ms; /* of each try; 0 if no response is expected */
	uint32_t retries;
	/*
	 * Called exactly once, and never from inside vb_mad_send(). The status is 0, -ETIMEDOUT,
	 * -ECANCELED, or -ECONNABORTED if the peer broke off an RMPP transfer. The response is NULL
	 * unless one was expected and the status is 0.
	 */
	void (*done)(struct vb_mad_send *send, int status, const struct vb_mad_received *response);

	/* The port's own. */
	struct vb_mad_agent *agent;
	struct vb_mad_header header;
	struct vb_list link;
	struct vb_hash_node by_tid;
	struct vb_timer timer;
	struct vb_work completion;
	uint32_t retries_left;
	struct {
		uint32_t count; /* 0 without RMPP */
		uint32_t acknowledged;
		uint32_t sent;
		uint32_t window_last;
		uint32_t stalls; /* timeouts since the last progress */
		bool rewound;	 /* the gap after `acknowledged` has been filled once */
	} segments;
};

struct vb_mad_port_ops {
	/* Sends from QP `qpn`. It may lose the datagram, but must not call back into any port. */
	void (*transmit)(struct vb_mad_port *port, uint32_t qpn, const struct vb_mad_addr *to,
			 const uint8_t mad[VB_MAD_LEN]);
	/* Optional, for a port that processes share: reserve an agent's filter, and free it. */
	int (*claim)(struct vb_mad_port *port, const struct vb_mad_agent *agent);
	void (*release)(struct vb_mad_port *port, const struct vb_mad_agent *agent);
};

struct vb_mad_port {
	const struct vb_mad_port_ops *ops;
	struct vb_device *device; /* NULL in the hub */
	/*
	 * The top 16 bits of agent IDs, by which responses find this process. Changing it, as a
	 * forked child does, leaves the agents registered so far deaf.
	 */
	uint16_t owner;
	uint16_t last_agent;
	bool has_smi; /* whether QP 0 exists */
	struct vb_list agents;
	struct vb_hash sends;
	struct vb_hash assemblies;
	struct vb_list finished_assemblies;
	size_t assembly_bytes;
	uint64_t dropped; /* malformed, or wanted by nobody */
};

void vb_mad_port_init(struct vb_mad_port *port, struct vb_device *device,
		      const struct vb_mad_port_ops *ops, uint16_t owner, bool has_smi);
/* Every agent must have been unregistered. */
void vb_mad_port_fini(struct vb_mad_port *port);

/* Takes a datagram that arrived on QP `qpn`. A Get or Set that nobody serves is refused. */
void vb_mad_port_receive(struct vb_mad_port *port, uint32_t qpn, const struct vb_mad_addr *from,
			 const uint8_t *mad, size_t len);

/*
 * The caller fills in the agent's first four fields. Fails with -EINVAL for a senseless filter,
 * -EPROTONOSUPPORT for a QP that the port lacks, and -EADDRINUSE if another agent has one of the
 * methods. For an agent that serves requests it may release the lock, to wait for the hub.
 */
int vb_mad_register(struct vb_mad_port *port, struct vb_mad_agent *agent);
/* Cancels the agent's sends first. */
void vb_mad_unregister(struct vb_mad_agent *agent);

/*
 * Starts a send. A request gets the agent's ID as the upper half of its TID, in place. For RMPP,
 * set only VB_RMPP_ACTIVE in the message's RMPP header. Fails with -EINVAL (shorter than its
 * header), -EMSGSIZE, or -EEXIST (the same transaction is still in flight).
 */
int vb_mad_send(struct vb_mad_agent *agent, struct vb_mad_send *send);
/* Calls done() with -ECANCELED before it returns, unless it has been called already. */
void vb_mad_cancel(struct vb_mad_send *send);

/*
 * Sends a message that expects no response, with its TID as it is, and forgets it. Only an RMPP
 * message is copied, and so can fail with -ENOMEM.
 */
int vb_mad_post(struct vb_mad_agent *agent, const struct vb_mad_addr *to, const uint8_t *data,
		size_t len);

bool vb_mad_same_peer(const struct vb_mad_addr *a, const struct vb_mad_addr *b);

/* The `owner` of the port that opened a transaction, whatever TID the program asked for. */
static inline uint16_t vb_mad_tid_owner(uint64_t tid)
{
	return (uint16_t)(tid >> 48);
}

/* Whether it was registered under the port's present owner. */
static inline bool vb_mad_agent_is_current(const struct vb_mad_agent *agent)
{
	return agent->id >> 16 == agent->port->owner;
}

static inline void vb_mad_filter_add(struct vb_mad_filter *filter, uint8_t method)
{
	filter->methods[method / 64 % 2] |= UINT64_C(1) << (method % 64);
}

static inline bool vb_mad_filter_serves(const struct vb_mad_filter *filter)
{
	return filter->methods[0] || filter->methods[1];
}

bool vb_mad_filter_is_valid(const struct vb_mad_filter *filter);
bool vb_mad_filter_matches(const struct vb_mad_filter *filter, const uint8_t mad[VB_MAD_LEN]);
bool vb_mad_filters_overlap(const struct vb_mad_filter *a, const struct vb_mad_filter *b);

#endif
