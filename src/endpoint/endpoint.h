/*
 * endpoint/ offers asynchronous connections that are the same on every device: this header is the
 * core, on which both the native API and the rdma_cm device file sit. It chooses
 * addresses and the device, keeps a listener's backlog, and tracks the state; the device's
 * connector speaks to the peer. It never touches a QP.
 *
 * A call that the state does not allow fails with VB_WRONG_STATE and changes nothing.
 */
#ifndef VB_ENDPOINT_ENDPOINT_H
#define VB_ENDPOINT_ENDPOINT_H

#include "observe/observe.h"
#include "verbs/connector.h"
#include "verbs/devices.h"

#define VB_WRONG_STATE (-EBADFD)
#define VB_DEFAULT_BACKLOG 1024

enum vb_endpoint_state {
	VB_EP_IDLE,
	VB_EP_BOUND,
	VB_EP_LISTENING,
	/* The active side. */
	VB_EP_ADDRESSED, /* it has a destination */
	VB_EP_RESOLVING,
	VB_EP_RESOLVED, /* and a path there */
	VB_EP_CONNECTING,
	VB_EP_REPLIED,
	/* The passive side. */
	VB_EP_REQUESTED,
	VB_EP_ACCEPTING,
	/* Both. */
	VB_EP_CONNECTED,
	VB_EP_PEER_CLOSING,
	VB_EP_DISCONNECTING,
	VB_EP_CLOSED,
	VB_EP_FAILED, /* it never came up: rejected by either side, or timed out */
	VB_EP_STATE_COUNT,
};

struct vb_endpoint;

/*
 * Runs once the state has changed, and may destroy the endpoint. For VB_CONN_REQUEST, the new
 * endpoint is the last in the listener's `requests`.
 */
typedef void vb_endpoint_handler(struct vb_endpoint *endpoint, const struct vb_conn_event *event);

struct vb_endpoint {
	/* The owner's to set. A request has no handler until it is given one. */
	vb_endpoint_handler *handler;
	void *owner;
	struct vb_conn_options options;

	struct vb_devices devices; /* to choose from; none for one that was created on its device */
	struct vb_device *device;  /* NULL until an address chooses it */
	enum vb_port_space space;
	enum ibv_qp_type qp_type;
	enum vb_endpoint_state state;
	/* Its addresses and path; NULL when idle. A wildcard has one for each device, in a chain.
	 */
	struct vb_conn *conn;
	uint32_t generation;

	/* Why it failed or closed. */
	int status;
	enum vb_reject_kind rejection;
	int reason;
	bool met_wildcard; /* its last -EADDRINUSE was for a wildcard's sake */
	bool lacks_route;  /* its last aiming failed for that */

	/* From the peer's request or reply. */
	struct vb_conn_params peer;
	uint8_t peer_data[VB_MAX_PRIVATE_DATA];

	struct vb_fault_target fault_target; /* the lab's */
	uint32_t own_qpn;

	/* For redial.c. */
	struct vb_redial *redial;
	struct vb_destination *destination;

	/* A listener's requests that nobody has taken yet, and such a request's link to it. */
	struct vb_list requests;
	int backlog_room;
	struct vb_endpoint *listener;
	struct vb_list node;
};

static inline bool vb_endpoint_is_datagram(const struct vb_endpoint *endpoint)
{
	return endpoint->qp_type == IBV_QPT_UD;
}

static inline bool vb_endpoint_is_iwarp(const struct vb_endpoint *endpoint)
{
	return endpoint->device && vb_device_is_iwarp(endpoint->device);
}

/* Its device, or those that it may yet choose. */
static inline struct vb_devices vb_endpoint_devices(const struct vb_endpoint *endpoint)
{
	return endpoint->device ? (struct vb_devices){ &endpoint->device, 1 } : endpoint->devices;
}

/* A connection made before a fork is the parent's: the child can only let go of it. */
bool vb_endpoint_is_inherited(const struct vb_endpoint *endpoint);

int vb_endpoint_create(struct vb_device *device, enum vb_port_space space, enum ibv_qp_type qp_type,
		       struct vb_endpoint **endpoint);
/* The same for one that has no device until it is bound to an address, or aimed at one. */
int vb_endpoint_create_among(struct vb_devices devices, enum vb_port_space space,
			     enum ibv_qp_type qp_type, struct vb_endpoint **endpoint);
/* Both work in any state, reject or disconnect the peer, and destroy the requests not yet taken. */
void vb_endpoint_destroy(struct vb_endpoint *endpoint);
void vb_endpoint_reset(struct vb_endpoint *endpoint);

/* Call after changing `options`. */
void vb_endpoint_apply_options(struct vb_endpoint *endpoint);

int vb_endpoint_bind(struct vb_endpoint *endpoint, const union vb_address *address);
/* The same for an endpoint that is about to connect. */
int vb_endpoint_bind_source(struct vb_endpoint *endpoint, const union vb_address *address);
/* In place of an IP address. `gid` may be NULL, and must otherwise be a port's. */
int vb_endpoint_bind_service(struct vb_endpoint *endpoint, const union ibv_gid *gid,
			     uint64_t service_id);

/* An idle endpoint first binds to any IPv4 address. A backlog below 1 means the default. */
int vb_endpoint_listen(struct vb_endpoint *endpoint, int backlog);
/* For one without a device, when one that it might have chosen has been removed. */
void vb_endpoint_lose_device(struct vb_endpoint *endpoint, const struct vb_device *device);
/* The same when it has returned. */
void vb_endpoint_regain_device(struct vb_endpoint *endpoint, struct vb_device *device);
/* Takes a request off its listener, which makes room for another. */
void vb_endpoint_take(struct vb_endpoint *request);

/*
 * Sets the destination, and the source address that the routing table gives for it. An idle
 * endpoint first binds to any address. With no route it fails with the cause, and stays bound.
 */
int vb_endpoint_aim(struct vb_endpoint *endpoint, const union vb_address *destination);
/* A NULL `gid` means the device's own. */
int vb_endpoint_aim_at_service(struct vb_endpoint *endpoint, const union ibv_gid *gid,
			       uint64_t service_id);
/* VB_CONN_RESOLVED follows. */
int vb_endpoint_resolve(struct vb_endpoint *endpoint, uint64_t timeout);
/* For a program that has looked the path up itself. */
int vb_endpoint_set_path(struct vb_endpoint *endpoint, const struct vb_path *path);

/* These are the connector's operations of the same names. A datagram accept is final. */
int vb_endpoint_connect(struct vb_endpoint *endpoint, const struct vb_conn_params *params);
int vb_endpoint_accept(struct vb_endpoint *endpoint, const struct vb_conn_params *params);
int vb_endpoint_confirm(struct vb_endpoint *endpoint, const void *data, uint16_t length);
int vb_endpoint_reject(struct vb_endpoint *endpoint, int reason, const void *data, uint16_t length);
int vb_endpoint_notify(struct vb_endpoint *endpoint);
int vb_endpoint_disconnect(struct vb_endpoint *endpoint, const void *data, uint16_t length);
int vb_endpoint_qp_attr(struct vb_endpoint *endpoint, struct ibv_qp_attr *attr, int *mask);
int vb_endpoint_join(struct vb_endpoint *endpoint, const union vb_address *address, bool send_only,
		     void *group);
void vb_endpoint_leave(struct vb_endpoint *endpoint, void *group);

#endif
