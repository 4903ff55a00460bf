/*
 * What a connection manager offers the layer above, the same for MPA and for the InfiniBand CM.
 *
 * Events never come from within a call of the connection's own: they come from the loop or from
 * deferred work. The handler may call any operation, `destroy` included. Only iWARP's connector
 * touches the QP, as an iWARP adapter does: RTS when established, Error when closed.
 */
#ifndef VB_VERBS_CONNECTOR_H
#define VB_VERBS_CONNECTOR_H

#include "verbs/device.h"

#define VB_MAX_PRIVATE_DATA 512

/* Numbered as rdma_cm numbers them, which is also how they appear in a service ID. */
enum vb_port_space {
	VB_SPACE_IPOIB = 0x0002,
	VB_SPACE_TCP = 0x0106,
	VB_SPACE_UDP = 0x0111,
	VB_SPACE_IB = 0x013f,
};

/* What one side tells the other. In an event it is the peer's, with the depths turned our way. */
struct vb_conn_params {
	const void *private_data;
	uint16_t private_data_len;
	uint32_t qpn;
	uint32_t qkey; /* datagram service */
	uint8_t responder_resources, initiator_depth;
	uint8_t retry_count, rnr_retry_count;
	bool flow_control, srq;
	struct ibv_ece ece;
};

enum vb_conn_event_type {
	VB_CONN_RESOLVED, /* `status` says whether `path` is now good */
	VB_CONN_REQUEST,  /* on a listener: `request` is the new connection */
	/* The peer accepted: `confirm` or `reject`. iWARP's is already in RTS and needs neither. */
	VB_CONN_REPLY,
	/* Passive side. For datagram service, the active side, with `address` and the peer's QP. */
	VB_CONN_ESTABLISHED,
	VB_CONN_FAILED, /* it never came up: `status`, and for a rejection `reason` */
	/* A DREQ or half-close. The answer is held until `disconnect` or `destroy`. */
	VB_CONN_PEER_CLOSING,
	/*
	 * Once for each connection that came up, also after PEER_CLOSING and `disconnect`. `status`
	 * is 0, -ETIMEDOUT or -ECONNRESET, with a `reason` if a REJ ended it. A DREQ that crosses
	 * ours gives only this event.
	 */
	VB_CONN_CLOSED,
	VB_CONN_TIMEWAIT_EXIT,
	VB_CONN_JOINED, /* `status`, `group`, `address`, and the QP number and Q_Key */
};

enum vb_reject_kind {
	VB_NOT_REJECTED,
	VB_REJECT_NO_SERVICE,
	VB_REJECT_STALE,
	VB_REJECT_CONSUMER,
	VB_REJECT_OTHER,
};

struct vb_conn_event {
	enum vb_conn_event_type type;
	int status; /* negative errno; a rejection is -ECONNREFUSED, no path -EHOSTUNREACH */
	enum vb_reject_kind rejection;
	int reason; /* the REJ's reason or the SIDR reply's status; 0 on iWARP */
	struct vb_conn_params peer;
	/* The handler owns it: it sets `handler` and `owner`, or destroys it. */
	struct vb_conn *request;
	struct ibv_ah_attr address;
	void *group; /* as given to `join` */
};

struct vb_path {
	union ibv_gid sgid, dgid;
	uint16_t slid, dlid, pkey; /* host order */
	uint32_t flow_label;
	uint8_t hop_limit, traffic_class, sl, mtu, rate, packet_lifetime;
};

struct vb_conn_options {
	bool outgoing;	     /* bound only in order to connect, so nobody will listen on the port */
	bool on_all_devices; /* the process binds the same on its other devices too */
	bool rebinding;	     /* to a port that the owner has just let go, so `bind` does not wait */
	bool reuse_address;
	bool ipv6_only;
	bool has_ack_timeout;
	uint8_t ack_timeout;
	uint8_t type_of_service;
	uint16_t pkey; /* 0 for the port's first */
};

/* A connector embeds this. The owner sets the options before the call that uses them. */
struct vb_conn {
	struct vb_connector *connector;
	void (*handler)(struct vb_conn *conn, const struct vb_conn_event *event);
	void *owner;
	struct vb_conn *next; /* the owner's to use */

	enum vb_port_space space;
	enum ibv_qp_type qp_type;
	union vb_address local, remote;
	struct vb_path path;
	/* Not 0: listen on it, or connect to it at path.dgid, with no IP addressing header. */
	uint64_t service_id;

	struct vb_conn_options options;
	bool met_wildcard; /* the -EADDRINUSE of its `bind` or `listen` was for a wildcard's sake */
};

/*
 * A call in the wrong state is -EINVAL, as is too much private data. Some are NULL on iWARP.
 *
 * `bind` and `listen` may release the lock to wait for the hub, and so may a connection's first
 * call in a process. They are for entry points, which keep other threads off the connection.
 */
struct vb_connector_ops {
	int (*create)(struct vb_connector *connector, enum vb_port_space space,
		      enum ibv_qp_type qp_type, struct vb_conn **conn);
	/*
	 * In any state, and no event follows. The peer gets the teardown message that the state
	 * calls for; a listener's requests already handed up live on. An inherited one is only
	 * freed.
	 */
	void (*destroy)(struct vb_conn *conn);

	/* Claims the port, or picks one for port 0, and sets `local`. */
	int (*bind)(struct vb_conn *conn, const union vb_address *address);
	/* Bound, or with a service ID. The owner keeps the backlog, by destroying requests. */
	int (*listen)(struct vb_conn *conn);
	/* Finds the path. The owner has bound it, and set `remote` and the host part of `local`. */
	int (*resolve)(struct vb_conn *conn, uint64_t timeout);

	int (*connect)(struct vb_conn *conn, const struct vb_conn_params *params);
	int (*accept)(struct vb_conn *conn, const struct vb_conn_params *params);
	/* Sends the RTU; established on return. Succeeds on iWARP unless given private data. */
	int (*confirm)(struct vb_conn *conn, const void *private_data, uint16_t length);
	/* A request or a reply; no event follows. `reason` is a REJ's, 0 for the consumer's. */
	int (*reject)(struct vb_conn *conn, int reason, const void *private_data, uint16_t length);
	/* Data has overtaken the RTU: ESTABLISHED follows, or -EISCONN. NULL on iWARP. */
	int (*notify)(struct vb_conn *conn);
	/* Sends the DREQ or the held DREP; CLOSED follows, unless it has come. Never allocates. */
	int (*disconnect)(struct vb_conn *conn, const void *private_data, uint16_t length);

	/* The attributes and mask that take the QP to attr->qp_state. */
	int (*qp_attr)(struct vb_conn *conn, struct ibv_qp_attr *attr, int *mask);

	/* JOINED follows. `group` is the owner's name for the membership. NULL on iWARP. */
	int (*join)(struct vb_conn *conn, const union vb_address *address, bool send_only,
		    void *group);
	void (*leave)(struct vb_conn *conn, void *group);
};

struct vb_connector {
	const struct vb_connector_ops *ops;
	struct vb_device *device;
	struct vb_hash destinations; /* for endpoint/redial.c */
};

#endif
