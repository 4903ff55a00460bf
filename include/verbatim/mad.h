/*
 * Management datagrams (MADs) on RoCE and InfiniBand devices. Agents of all the processes on a port
 * share its QP 0 and QP 1, also with programs that use libibumad.
 *
 * Calls return a status (request.h).
 */
#ifndef VERBATIM_MAD_H
#define VERBATIM_MAD_H

#include <infiniband/verbs.h>
#include <stddef.h>
#include <verbatim/request.h>

#ifdef __cplusplus
extern "C" {
#endif

#define VERBATIM_MAD_SIZE 256
#define VERBATIM_MAD_MAX_SIZE (64U << 20) /* with RMPP */

/* For receiving and cancelling. No agent has this ID. */
#define VERBATIM_ANY_AGENT 0U

/* A set of agents, with one queue of received messages. */
struct verbatim_mad;

/* How every MAD begins. */
struct verbatim_mad_header {
	uint8_t base_version; /* 1 */
	uint8_t mgmt_class;
	uint8_t class_version;
	uint8_t method; /* bit 7 marks a response */
	__be16 status;
	__be16 class_specific;
	__be64 tid;
	__be16 attribute;
	__be16 reserved;
	__be32 modifier;
};

/* RMPP carries this agent's long messages, for a class that has an RMPP header. */
#define VERBATIM_MAD_RMPP 1U

struct verbatim_mad_agent {
	__be64 device_guid; /* 0, or the handle's device's, as from ibv_get_device_guid */
	uint8_t port;	    /* from 1 */
	uint8_t qp_num;	    /* 0 for the subnet management classes, on InfiniBand; otherwise 1 */
	uint8_t mgmt_class;
	uint8_t class_version;
	uint32_t oui; /* classes 0x30 to 0x4f only */
	/* The requests it serves: method m is bit m % 64 of word m / 64. A client needs none. */
	uint64_t methods[2];
	uint32_t flags;
	uint32_t reserved[3]; /* must be zero */
};

/* The other end. That of a received message is the one to reply to. */
struct verbatim_mad_address {
	uint32_t qp_num;
	uint32_t qkey; /* 0 for QP 1's usual one */
	uint16_t lid;
	uint16_t pkey_index;
	uint8_t sl;
	uint8_t path_bits;
	uint8_t rate;	   /* enum ibv_rate */
	uint8_t is_global; /* whether `grh` is set, as it must be on RoCE */
	struct ibv_global_route grh;
	uint32_t reserved[2]; /* must be zero */
};

struct verbatim_mad_outgoing {
	uint32_t agent;
	struct verbatim_mad_address to;
	const void *data; /* from the header on; copied before the call returns */
	size_t length;
	uint32_t timeout_ms; /* for each try; 0 if no response is expected */
	uint32_t retries;
	uint32_t reserved[4]; /* must be zero */
};

struct verbatim_mad_incoming {
	/* The caller sets these two. */
	void *data;
	size_t capacity;

	size_t length; /* with -ENOSPC, the capacity that it needs */
	uint32_t agent;
	struct verbatim_mad_address from;
	uint32_t reserved[4]; /* set to zero */
};

/* Fails with -EOPNOTSUPP on iWARP, which has no MADs. */
int verbatim_mad_open(struct ibv_context *context, struct verbatim_mad **mad);

/* Cancels every request and deregisters every agent. */
void verbatim_mad_close(struct verbatim_mad *mad);

/*
 * Fails with -EADDRINUSE if an agent of any process on the port serves one of the methods for this
 * class, version and OUI; -ENODEV for another device or port; -EPROTONOSUPPORT for QP 0 on RoCE;
 * and -EINVAL if the class does not go with the QP, the OUI or RMPP.
 */
int verbatim_mad_register(struct verbatim_mad *mad, const struct verbatim_mad_agent *agent,
			  uint32_t *id);

/* Cancels its requests and drops its unread messages. An unknown ID is -ENOENT, in every call. */
int verbatim_mad_deregister(struct verbatim_mad *mad, uint32_t id);

/*
 * Without a timeout, finishes once the message is sent. With one, finishes when the response comes,
 * or with VERBATIM_TIMED_OUT after the last retry. The response goes into `response`. It is queued
 * for verbatim_mad_receive instead if that is NULL, or too small, which gives -ENOSPC.
 *
 * The upper half of a request's TID becomes the agent's ID; a lower half of 0 is replaced by a
 * fresh number, and one that is still in use gives -EEXIST. A response keeps its request's TID.
 *
 * An RMPP agent's message goes by RMPP if it is longer than VERBATIM_MAD_SIZE, or has the active
 * flag in its RMPP header. It then arrives with its exact length; all others are padded with zeros.
 * VERBATIM_RESET means that the peer broke off the transfer.
 */
int verbatim_mad_send(struct verbatim_mad *mad, const struct verbatim_mad_outgoing *message,
		      struct verbatim_mad_incoming *response, struct verbatim_request *request);

/*
 * Takes the oldest message for an agent, or for VERBATIM_ANY_AGENT. Finishes with -ENOSPC if it
 * does not fit: `length` and `agent` are set, and the message stays first in the queue.
 */
int verbatim_mad_receive(struct verbatim_mad *mad, uint32_t id,
			 struct verbatim_mad_incoming *message, struct verbatim_request *request);

/* Cancels the sends and receives that name an agent, or all of them, blocking calls included. */
int verbatim_mad_cancel(struct verbatim_mad *mad, uint32_t id);

#ifdef __cplusplus
}
#endif

#endif
