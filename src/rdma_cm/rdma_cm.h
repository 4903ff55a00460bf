/*
 * /dev/infiniband/rdma_cm: the kernel's interface to librdmacm, translated onto endpoint/.
 * rdma_cm.c decodes commands and keeps the IDs; the other files serve a topic each.
 * Names have the prefix vb_ucm_, after that interface's rdma_ucm_.
 */
#ifndef VB_RDMA_CM_RDMA_CM_H
#define VB_RDMA_CM_RDMA_CM_H

#include "endpoint/endpoint.h"

#include <infiniband/ib.h>
#include <infiniband/sa.h>
#include <pthread.h>
#include <rdma/rdma_user_cm.h>

#include "device_file/device_file.h"
#include "process/process.h"

/* enum rdma_cm_event_type, whose header cannot be included beside the kernel's. */
enum vb_ucm_event_type {
	VB_EVENT_ADDR_RESOLVED,
	VB_EVENT_ADDR_ERROR,
	VB_EVENT_ROUTE_RESOLVED,
	VB_EVENT_ROUTE_ERROR,
	VB_EVENT_CONNECT_REQUEST,
	VB_EVENT_CONNECT_RESPONSE,
	VB_EVENT_CONNECT_ERROR,
	VB_EVENT_UNREACHABLE,
	VB_EVENT_REJECTED,
	VB_EVENT_ESTABLISHED,
	VB_EVENT_DISCONNECTED,
	VB_EVENT_DEVICE_REMOVAL,
	VB_EVENT_MULTICAST_JOIN,
	VB_EVENT_MULTICAST_ERROR,
	VB_EVENT_ADDR_CHANGE,
	VB_EVENT_TIMEWAIT_EXIT,
	VB_EVENT_ADDRINFO_RESOLVED,
	VB_EVENT_ADDRINFO_ERROR,
	VB_EVENT_USER,
	VB_EVENT_INTERNAL,
};

/* The last command, which older kernel headers lack. */
struct vb_ucm_write_event {
	uint32_t id;
	uint32_t reserved;
	uint32_t event;
	uint32_t status;
	union {
		struct rdma_ucm_ud_param largest;
		uint64_t argument;
	};
};

struct vb_ucm_channel {
	struct vb_file file;
	bool is_probe; /* librdmacm's own, opened first to try AF_IB: fault rules pass it by */
	struct vb_list ids;
	struct vb_list events;
	struct vb_list late_events; /* that the lab keeps back, until `lateness` is over */
	struct vb_timer lateness;
	pthread_t opener, last_reader;
	bool has_event_thread; /* the last reader is not the opener, and has not kept us waiting */
};

struct vb_ucm_event {
	struct vb_list in_channel, in_id;
	struct vb_ucm_id *id;
	struct vb_ucm_group *group;
	struct vb_endpoint *request; /* still the listener's, until this is fetched */
	struct rdma_ucm_event_resp body;
};

struct vb_ucm_id {
	struct vb_hash_node by_handle;
	struct vb_list node;
	struct vb_ucm_channel *channel;
	struct vb_endpoint *endpoint;
	uint64_t uid; /* librdmacm's name for it; 0 for a request not yet accepted */
	struct vb_list events;
	uint32_t events_reported;
	bool disconnect_reported;
	uint64_t own_service_id; /* of an AF_IB address; the connection's becomes the peer's */
	struct vb_list groups;
	uint32_t group_count;
	struct vb_list reserve; /* of blank events */
	uint32_t reserve_count;
	struct vb_turn command; /* which may be waiting for the hub */
	bool missed_removal;	/* meanwhile */
};

struct vb_ucm_group {
	struct vb_hash_node by_handle;
	struct vb_list node;
	struct vb_ucm_id *id;
	uint64_t uid;
	uint32_t events_reported;
};

/* One write to the file. */
struct vb_ucm_command {
	struct vb_ucm_channel *channel;
	struct vb_ucm_id *id; /* for the commands that name one of the channel's */
	size_t in, out;	      /* the sizes of the arguments, and of the room for the reply */
	/* What a shorter, older version of a command lacks is zero. */
	union {
		struct rdma_ucm_create_id create;
		struct rdma_ucm_destroy_id destroy;
		struct rdma_ucm_migrate_id migrate;
		struct rdma_ucm_bind_ip bind_ip;
		struct rdma_ucm_bind bind;
		struct rdma_ucm_resolve_ip resolve_ip;
		struct rdma_ucm_resolve_addr resolve_addr;
		struct rdma_ucm_resolve_route resolve_route;
		struct rdma_ucm_query query;
		struct rdma_ucm_connect connect;
		struct rdma_ucm_listen listen;
		struct rdma_ucm_accept accept;
		struct rdma_ucm_reject reject;
		struct rdma_ucm_disconnect disconnect;
		struct rdma_ucm_init_qp_attr qp_attr;
		struct rdma_ucm_get_event get_event;
		struct rdma_ucm_set_option option;
		struct rdma_ucm_notify notify;
		struct rdma_ucm_join_ip_mcast join_ip;
		struct rdma_ucm_join_mcast join;
		struct vb_ucm_write_event write_event;
	};
};

/* rdma_cm.c */
/* Gives `node` a key that no other in the table has. */
uint32_t vb_ucm_new_handle(struct vb_hash *table, struct vb_hash_node *node);
/* Takes over the endpoint, unless it returns NULL. */
struct vb_ucm_id *vb_ucm_id_create(struct vb_ucm_channel *channel, struct vb_endpoint *endpoint);
/* Copies as much of the reply as the program has room for. */
int vb_ucm_reply(const struct vb_ucm_command *command, uint64_t to, const void *reply, size_t size);

/* event.c */
vb_endpoint_handler vb_ucm_on_event;
/* A command first makes sure of the events it leads to, so that none is lost for want of memory. */
int vb_ucm_reserve_events(struct vb_ucm_id *id, uint32_t count);
void vb_ucm_free_reserve(struct vb_ucm_id *id);
/* Queues an event, for the caller to fill in further; NULL if it had to be dropped. */
struct vb_ucm_event *vb_ucm_raise(struct vb_ucm_id *id, enum vb_ucm_event_type type, int status);
/* Those of `group`, or with NULL all of the ID's. */
void vb_ucm_drop_events(struct vb_ucm_id *id, const struct vb_ucm_group *group);
/* Destroys the requests that came on the device, and have not been fetched. */
void vb_ucm_drop_requests(struct vb_ucm_id *listener, const struct vb_device *device);
void vb_ucm_move_events(struct vb_ucm_id *id, struct vb_ucm_channel *to);
/* Whether dropping the ID's events could leave another thread blocked on an empty channel. */
bool vb_ucm_reader_expects(const struct vb_ucm_id *id);
int vb_ucm_get_event(struct vb_ucm_command *command);
int vb_ucm_write_event(struct vb_ucm_command *command);

/* address.c */
int vb_ucm_bind_ip(struct vb_ucm_command *command);
int vb_ucm_bind(struct vb_ucm_command *command);
int vb_ucm_resolve_ip(struct vb_ucm_command *command);
int vb_ucm_resolve_addr(struct vb_ucm_command *command);
int vb_ucm_resolve_route(struct vb_ucm_command *command);
int vb_ucm_set_option(struct vb_ucm_command *command);
/* Whether `size` is that of the address's family. */
bool vb_ucm_address_fits(const void *address, size_t size);

/* query.c */
int vb_ucm_query_route(struct vb_ucm_command *command);
int vb_ucm_query(struct vb_ucm_command *command);
int vb_ucm_qp_attr(struct vb_ucm_command *command);

/* connect.c */
int vb_ucm_listen(struct vb_ucm_command *command);
int vb_ucm_connect(struct vb_ucm_command *command);
int vb_ucm_accept(struct vb_ucm_command *command);
int vb_ucm_reject(struct vb_ucm_command *command);
int vb_ucm_notify(struct vb_ucm_command *command);
int vb_ucm_disconnect(struct vb_ucm_command *command);

/* multicast.c */
int vb_ucm_join_ip(struct vb_ucm_command *command);
int vb_ucm_join(struct vb_ucm_command *command);
int vb_ucm_leave(struct vb_ucm_command *command);
void vb_ucm_group_destroy(struct vb_ucm_group *group);

/* resources.c */
struct vb_resource_list;
void vb_ucm_list_ids(struct vb_resource_list *list);

#endif
