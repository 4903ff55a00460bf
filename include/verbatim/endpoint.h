/*
 * Endpoints: connections that behave the same on every device. They carry no data themselves: the
 * program names an ordinary QP, and the endpoint takes it through its states.
 *
 * Calls return a status (request.h). One that the endpoint's state does not allow returns
 * VERBATIM_WRONG_STATE and changes nothing. By the time a request is seen to have finished, the
 * endpoint and its QP are in their new states.
 */
#ifndef VERBATIM_ENDPOINT_H
#define VERBATIM_ENDPOINT_H

#include <infiniband/verbs.h>
#include <stddef.h>
#include <sys/socket.h>
#include <verbatim/request.h>

#ifdef __cplusplus
extern "C" {
#endif

struct verbatim_endpoint;

/* Later versions may add states, at the end. */
enum verbatim_state {
	VERBATIM_STATE_IDLE,
	VERBATIM_STATE_BOUND,
	VERBATIM_STATE_LISTENING,
	VERBATIM_STATE_WAITING,	  /* lent to verbatim_get_request */
	VERBATIM_STATE_REQUESTED, /* a peer asks to connect: accept or reject */
	VERBATIM_STATE_ACCEPTING,
	VERBATIM_STATE_CONNECTING,
	VERBATIM_STATE_REPLIED, /* the peer has accepted: accept or reject */
	VERBATIM_STATE_CONNECTED,
	VERBATIM_STATE_PEER_CLOSING, /* the peer waits for our verbatim_disconnect */
	VERBATIM_STATE_DISCONNECTING,
	VERBATIM_STATE_CLOSED,
	VERBATIM_STATE_FAILED, /* it never came up */
};

/*
 * QPs are named by number, so that one destroyed while a request is pending is an error
 * (VERBATIM_UNKNOWN_QP) and not a dangling pointer.
 */
#define VERBATIM_NO_QP 0U

/* No device carries more. Most messages carry less, and refuse more with -EINVAL. */
#define VERBATIM_MAX_PRIVATE_DATA 512

/* verbatim_connect finishes in VERBATIM_STATE_REPLIED, leaving the last word to the program. */
#define VERBATIM_STOP_AT_REPLY 1U

/* What one side offers the other. Start from verbatim_params_for. */
struct verbatim_params {
	uint32_t qp_num;
	const void *private_data; /* copied before the call returns */
	size_t private_data_len;
	uint8_t responder_resources; /* the peer's reads and atomics that we serve at once */
	uint8_t initiator_depth;     /* ours that may be outstanding at once */
	uint8_t retry_count;	     /* 0 to 7; the active side's holds for both */
	uint8_t rnr_retry_count;     /* for the peer's sends: 0 to 6, or 7 for no limit */
	unsigned int flags;
	uint32_t reserved[8]; /* must be zero */
};

/* No private data, the deepest reads that the device allows, and the most retries. */
struct verbatim_params verbatim_params_for(const struct ibv_qp *qp);

/* InfiniBand messages have a fixed size, so there the data arrives padded with zeros. */
struct verbatim_data {
	size_t length;
	uint8_t bytes[VERBATIM_MAX_PRIVATE_DATA];
};

/* Where to send datagrams. */
struct verbatim_destination {
	struct ibv_ah_attr address;
	uint32_t qp_num;
	uint32_t qkey;
};

struct verbatim_info {
	enum verbatim_state state;
	int status;	   /* why it failed or closed */
	int reject_reason; /* the number in an InfiniBand REJ or SIDR reply; otherwise 0 */

	struct sockaddr_storage local, remote; /* AF_UNSPEC when there is none */
	union ibv_gid local_gid, remote_gid;   /* once there is a path; not on iWARP */
	uint64_t service_id;		       /* when one was used in place of an address */

	/* `address` and `qkey` are set on the active side of a datagram endpoint. */
	struct verbatim_destination peer;
	/* As agreed. Until we accept, the most that the peer's offer allows. */
	uint8_t responder_resources, initiator_depth;

	struct verbatim_data private_data;    /* of the peer's request or reply */
	struct verbatim_data ready_data;      /* of the active side's accept */
	struct verbatim_data reject_data;     /* with VERBATIM_REJECTED */
	struct verbatim_data disconnect_data; /* of the peer's disconnect */

	uint32_t reserved[32]; /* set to zero */
};

/*
 * `type` is that of the QP it will serve: IBV_QPT_RC, IBV_QPT_UC or IBV_QPT_UD. RC endpoints share
 * their ports with rdma_cm's RDMA_PS_TCP, UC ones with RDMA_PS_IB, and UD ones with RDMA_PS_UDP.
 */
int verbatim_endpoint_create(struct ibv_context *context, enum ibv_qp_type type,
			     struct verbatim_endpoint **endpoint);

/*
 * In any state: cancels its requests, and rejects or disconnects the peer without waiting.
 * verbatim_endpoint_reset then keeps the endpoint, idle, for another connection.
 */
void verbatim_endpoint_destroy(struct verbatim_endpoint *endpoint);
void verbatim_endpoint_reset(struct verbatim_endpoint *endpoint);

/* Cancels all of its pending requests. A listener goes on listening. */
void verbatim_cancel(struct verbatim_endpoint *endpoint);

void verbatim_query(struct verbatim_endpoint *endpoint, struct verbatim_info *info);
const char *verbatim_state_name(enum verbatim_state state);

/*
 * Takes a new QP far enough for receives to be posted: RC and UC to Init, UD to Ready to Send.
 * Optional, because connect, accept and join do the same to a QP that is still in Reset.
 */
int verbatim_prepare_qp(struct verbatim_endpoint *endpoint, uint32_t qp_num);

/* An IPv4 or IPv6 address. Port 0 picks a free one, which verbatim_query tells. */
int verbatim_bind(struct verbatim_endpoint *endpoint, const struct sockaddr *address);
/* In place of an address, on RoCE and InfiniBand. */
int verbatim_bind_service(struct verbatim_endpoint *endpoint, uint64_t service_id);

/*
 * Up to `backlog` peers wait to be taken; 0 means 1024. iWARP rejects more, while on RoCE
 * and InfiniBand they try again until they time out.
 */
int verbatim_listen(struct verbatim_endpoint *endpoint, int backlog);

/*
 * Gives the next peer that asks to connect to the idle `endpoint`, which ends up in
 * VERBATIM_STATE_REQUESTED, or idle again if the request is cancelled. Several may be pending on
 * one listener, and are served in order.
 */
int verbatim_get_request(struct verbatim_endpoint *listener, struct verbatim_endpoint *endpoint,
			 struct verbatim_request *request);

/*
 * From an idle or bound endpoint. It finishes connected, with the QP ready to send; a datagram
 * endpoint has then learnt where to send. Cancelling it leaves the endpoint idle. When it or an
 * accept finishes with an error, an RC or UC QP is in Error, and its receives are flushed.
 */
int verbatim_connect(struct verbatim_endpoint *endpoint, const struct sockaddr *address,
		     const struct verbatim_params *params, struct verbatim_request *request);
/* The same by GID and service ID, on RoCE and InfiniBand. */
int verbatim_connect_service(struct verbatim_endpoint *endpoint, const union ibv_gid *gid,
			     uint64_t service_id, const struct verbatim_params *params,
			     struct verbatim_request *request);

/*
 * Accepts a request, and finishes when the active side has accepted too; cancelling that leaves
 * the endpoint idle. Or accepts a reply: then only the private data of `params` counts, and
 * `params` may be NULL.
 */
int verbatim_accept(struct verbatim_endpoint *endpoint, const struct verbatim_params *params,
		    struct verbatim_request *request);

/* Rejects a request or a reply. */
int verbatim_reject(struct verbatim_endpoint *endpoint, const void *private_data, size_t length);

/*
 * Finishes when the peer asks to disconnect, or the connection ends in another way; at once if that
 * has happened. The QP goes on working until the program calls verbatim_disconnect.
 */
int verbatim_notify_disconnect(struct verbatim_endpoint *endpoint,
			       struct verbatim_request *request);

/*
 * Closes the connection, once, whichever side began. When the peer has answered, or has not done so
 * in time, it moves the QP to Error; the flushed completions are in the CQ when the request
 * finishes. The QP goes to Error whatever the outcome, cancellation included, and the status is
 * that of the first thing to fail. `qp_num` may be VERBATIM_NO_QP. Allocates no memory.
 */
int verbatim_disconnect(struct verbatim_endpoint *endpoint, uint32_t qp_num,
			struct verbatim_request *request);
/* The same with private data, for the side that begins. iWARP carries none. */
int verbatim_disconnect_with_data(struct verbatim_endpoint *endpoint, uint32_t qp_num,
				  const void *private_data, size_t length,
				  struct verbatim_request *request);

/*
 * Joins a bound datagram endpoint to a multicast group, given as an IP address or as an MGID in an
 * IPv6 address, and attaches the QP. With VERBATIM_NO_QP it joins only to send. `destination` is
 * filled in as the request finishes, and may be NULL.
 */
int verbatim_join(struct verbatim_endpoint *endpoint, const struct sockaddr *group, uint32_t qp_num,
		  struct verbatim_destination *destination, struct verbatim_request *request);
/* Detaches the QP and leaves, or cancels the join. -EADDRNOTAVAIL if it is not a member. */
int verbatim_leave(struct verbatim_endpoint *endpoint, const struct sockaddr *group);

#ifdef __cplusplus
}
#endif

#endif
