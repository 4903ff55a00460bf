/* A connection, and what the files of this folder do to it. */
#ifndef VB_CM_CONN_H
#define VB_CM_CONN_H

#include "cm/cm.h"

/* Times are exponents, as on the wire. */
#define VB_CM_RESPONSE_TIME 20 /* 4.3 s, as on Linux */
#define VB_CM_MAX_RETRIES 15

#define VB_CM_IPOIB_QKEY 0x00000b1b

/* A question to the subnet administrator. */
struct vb_sa_query {
	struct vb_mad_send send;
	uint8_t mad[VB_MAD_LEN];
	/* The record, or NULL and a status: -ECANCELED, -ETIMEDOUT, or -ENOENT if it says no. */
	void (*answered)(struct vb_sa_query *query, int status, const uint8_t *record);
};

struct vb_cm_conn {
	struct vb_conn base;
	struct vb_cm *cm;
	struct vb_list link; /* in cm->conns, or cm->orphans */
	struct vb_list verifying;

	struct vb_cm_record record;
	struct vb_cm_record *table_entry;
	uint64_t remote_guid;
	uint64_t request_tid; /* of the request that a passive one came from */
	struct vb_hash_node by_id;
	struct vb_hash_node by_remote_id;
	struct vb_hash_node by_remote_qpn;

	struct vb_cm_binding binding;
	struct vb_hash_node by_service;
	bool bound;
	bool claimed;  /* the host knows the binding */
	bool borrowed; /* instead, its port is from a block that the host has lent */

	bool passive;
	bool announcing; /* its REQUEST event is being handled */
	bool closed;	 /* it came up, and CLOSED has been raised */
	bool orphaned;
	bool patient; /* an MRA has stretched the present try */
	int close_status;

	/* The last message sent: repeated when it times out, or when its cause comes again. */
	uint8_t sent[VB_MAD_LEN];
	uint16_t sent_kind;
	struct vb_timer timer;
	uint64_t retry_interval;
	uint8_t max_retries;
	uint8_t retries_left;

	struct {
		struct vb_work work;
		enum vb_conn_event_type type;
		int status;
	} later;

	/* What the two sides have agreed for the QP. */
	struct {
		uint32_t number;
		uint32_t receive_psn;
		uint32_t send_psn;
		uint8_t responder_resources;
		uint8_t initiator_depth;
		uint8_t retry_count;
		uint8_t rnr_retry_count;
		uint8_t ack_timeout;
	} qp;

	struct vb_cm_search *search;
	uint64_t lookup_timeout; /* for after the search */
	struct vb_cm_lookup *lookup;
	struct vb_list groups;
};

static inline struct vb_cm_conn *vb_cm_conn_of(struct vb_conn *conn)
{
	return vb_container_of(conn, struct vb_cm_conn, base);
}

static inline const struct vb_port *vb_cm_port(const struct vb_cm *cm)
{
	return &cm->connector.device->port;
}

static inline bool vb_cm_is_roce(const struct vb_cm *cm)
{
	return vb_cm_port(cm)->attr.link_layer == IBV_LINK_LAYER_ETHERNET;
}

static inline uint32_t vb_cm_default_qkey(const struct vb_cm_conn *conn)
{
	return conn->base.space == VB_SPACE_IPOIB ? VB_CM_IPOIB_QKEY : VB_CM_UDP_QKEY;
}

/* cm.c: the life of the objects. */
int vb_cm_prepare(struct vb_cm *cm);
struct vb_cm_conn *vb_cm_conn_create(struct vb_cm *cm, enum vb_port_space space,
				     enum ibv_qp_type qp_type);
/* Gives it an ID and an entry in the connection table. */
int vb_cm_conn_register(struct vb_cm_conn *conn);
/* No message finds it any more. */
void vb_cm_conn_forget(struct vb_cm_conn *conn);
void vb_cm_conn_free(struct vb_cm_conn *conn);
void vb_cm_conn_destroy(struct vb_conn *base);
/* Raises an event from deferred work, for calls that must not raise it themselves. */
void vb_cm_raise_later(struct vb_cm_conn *conn, enum vb_conn_event_type type, int status);

/* connector.c */
extern const struct vb_connector_ops vb_cm_connector_ops;

/* machine.c. The inputs that are messages come first, in the order of enum vb_cm_kind. */
enum vb_cm_input {
	VB_CM_GOT_REQ,
	VB_CM_GOT_MRA,
	VB_CM_GOT_REJ,
	VB_CM_GOT_REP,
	VB_CM_GOT_RTU,
	VB_CM_GOT_DREQ,
	VB_CM_GOT_DREP,
	VB_CM_GOT_SIDR_REQ,
	VB_CM_GOT_SIDR_REP,
	VB_CM_NO_ANSWER, /* the last retry has timed out, or timewait is over */
	VB_CM_FOUND_STALE,
	VB_CM_DO_CONNECT,
	VB_CM_DO_LOOK_UP,
	VB_CM_DO_ACCEPT,
	VB_CM_DO_ANSWER, /* a SIDR_REQ */
	VB_CM_DO_CONFIRM,
	VB_CM_DO_REJECT,
	VB_CM_DO_NOTIFY,
	VB_CM_DO_DISCONNECT,
	VB_CM_DO_DESTROY,
	VB_CM_INPUT_COUNT
};

static inline enum vb_cm_input vb_cm_input_of(const struct vb_cm_message *message)
{
	return (enum vb_cm_input)(message->kind - VB_CM_REQ);
}

bool vb_cm_allows(const struct vb_cm_conn *conn, enum vb_cm_input input);
/*
 * `message` is the one received, or for a call the one to send. Returns -EINVAL if the state has no
 * rule for the input. After an input that is not a call, the connection may be gone.
 */
int vb_cm_step(struct vb_cm_conn *conn, enum vb_cm_input input,
	       const struct vb_cm_message *message);
void vb_cm_timer_expired(struct vb_timer *timer);
void vb_cm_post(struct vb_cm *cm, const struct vb_mad_addr *to,
		const struct vb_cm_message *message);
/* Turns a REQ, SIDR_REQ or REP away, without involving a connection. */
void vb_cm_refuse(struct vb_cm *cm, const struct vb_mad_addr *to,
		  const struct vb_cm_message *message, enum vb_cm_reject_reason reason);

/* params.c: what the two sides tell each other about their QPs. */
uint64_t vb_cm_duration(uint8_t exponent);
void vb_cm_make_offer(struct vb_cm_conn *conn, const struct vb_conn_params *params,
		      struct vb_cm_message *req);
void vb_cm_take_offer(struct vb_cm_conn *conn, const struct vb_cm_message *req);
void vb_cm_make_reply(struct vb_cm_conn *conn, const struct vb_conn_params *params,
		      struct vb_cm_message *rep);
void vb_cm_take_reply(struct vb_cm_conn *conn, const struct vb_cm_message *rep);
/* The QP type with which a request must be served, or 0 if we have none. */
enum ibv_qp_type vb_cm_serving_type(const struct vb_cm_message *request);
uint32_t vb_cm_peer_qpn(const struct vb_cm_conn *conn, const struct vb_cm_message *message);
struct vb_conn_params vb_cm_peer_params(const struct vb_cm_conn *conn,
					const struct vb_cm_message *message);
int vb_cm_conn_qp_attr(struct vb_conn *base, struct ibv_qp_attr *attr, int *mask);

/* receive.c */
void vb_cm_receive(struct vb_mad_agent *agent, const struct vb_mad_received *mad);
/* Takes a REQ or SIDR_REQ. False if there is no room for it. */
bool vb_cm_take_request(struct vb_cm *cm, const struct vb_cm_message *request,
			const struct vb_mad_addr *from);

/* overflow.c */
void vb_cm_overflow_add(struct vb_cm *cm, const struct vb_cm_message *request,
			const struct vb_mad_addr *from);
void vb_cm_overflow_serve(struct vb_cm *cm, uint64_t service_id);
void vb_cm_overflow_withdraw(struct vb_cm *cm, uint32_t id, const struct vb_mad_addr *from);
/* Those who waited for a listener are not for the next one on its port. */
void vb_cm_overflow_close(struct vb_cm *cm, uint64_t service_id);
void vb_cm_overflow_clear(struct vb_cm *cm);

/* ports.c */
void vb_cm_keep_ports(struct vb_cm *cm);
int vb_cm_conn_bind(struct vb_conn *base, const union vb_address *address);
int vb_cm_conn_listen(struct vb_conn *base);
void vb_cm_conn_unbind(struct vb_cm_conn *conn);
struct vb_cm_conn *vb_cm_find_listener(struct vb_cm *cm, const struct vb_cm_target *target);

/* path.c */
int vb_cm_conn_resolve(struct vb_conn *base, uint64_t timeout);
void vb_cm_cancel_lookup(struct vb_cm_conn *conn);
uint64_t vb_cm_remote_service(const struct vb_cm_conn *conn);
/* Takes the path of a request, turned our way. */
void vb_cm_take_path(struct vb_cm_conn *conn, const struct vb_cm_message *request,
		     const struct vb_mad_addr *from);
/* Where the port has that partition, as a full member if it can; otherwise 0. */
uint16_t vb_cm_pkey_index(const struct vb_cm *cm, uint16_t pkey);
struct vb_mad_addr vb_cm_mad_address(const struct vb_cm_conn *conn);
struct ibv_ah_attr vb_cm_address_vector(const struct vb_cm *cm, const struct vb_path *path);
/* Fills in our own end of a path, and on RoCE, where nobody is asked, its properties. */
void vb_cm_start_path(const struct vb_cm_conn *conn, struct vb_path *path);

/* multicast.c */
int vb_cm_conn_join(struct vb_conn *base, const union vb_address *address, bool send_only,
		    void *name);
void vb_cm_conn_leave(struct vb_conn *base, void *name);
void vb_cm_leave_all(struct vb_cm_conn *conn, bool tell_host);
void vb_cm_hold_again(struct vb_cm_conn *conn);
void vb_cm_memberships_lost(struct vb_cm_conn *conn);

/* administrator.c */
/* Writes the headers of a request, and returns where its record goes. */
uint8_t *vb_sa_request(uint8_t mad[VB_MAD_LEN], uint8_t method, uint16_t attribute,
		       uint64_t components);
struct vb_mad_addr vb_sa_address(const struct vb_cm *cm);
/* Sends query->mad. Fails with -ENETDOWN while the port has no subnet manager. */
int vb_sa_ask(struct vb_cm *cm, struct vb_sa_query *query, uint64_t timeout);

#endif
