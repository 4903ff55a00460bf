/*
 * A simulated network of RoCE nodes in one process, on virtual time. The real transport runs on
 * each node, and the seed decides which packets are lost, repeated or delayed.
 *
 * sim_send and the callbacks run with the process lock held; call everything else without it.
 */
#ifndef VB_TESTS_SIM_H
#define VB_TESTS_SIM_H

#include "base/timer.h"
#include "ib/ib.h"
#include "link/receipts.h"

#define SIM_MAX_NODES 8

struct qp_end;
struct sim;
struct sim_node;

/* A transport packet from its BTH on, or a message given to sim_send. */
struct sim_packet {
	struct sim_node *from, *to;
	bool is_message;
	uint8_t *data;
	size_t len;
	uint64_t extra_delay; /* for the filter to set; later packets overtake this one */
	unsigned int copies;  /* 1, for the filter to change: 0 drops it */
};

/* Each may be changed at any time. The chances run from 0 to 1. */
struct sim_faults {
	double loss;
	double duplication;
	double reordering;
	uint64_t delay;		/* one way; 10 microseconds to begin with */
	uint64_t reorder_delay; /* a reordered or repeated packet is up to this much later */
};

/* What the links are like. Zeroed: packets of the path MTU, and no limit on them. */
struct sim_link_kind {
	uint32_t payload_size; /* as in struct vb_link: shared memory sets this one, */
	uint32_t window;       /* and UDP this one */
	uint32_t capacity;     /* packets on their way before the link pushes back */
};

struct sim_link {
	struct vb_link link;
	struct sim_node *from, *to; /* `to` is NULL for multicast */
	struct vb_ib_path path;
	uint32_t on_their_way;
	bool refused;
	uint64_t last_arrival;
};

/* Node n, counting from 1, has the one GID ::ffff:10.0.0.n and an MTU of 4096. */
struct sim_node {
	struct vb_ib_port port;
	struct ibv_context *context;
	struct sim *sim;
	unsigned int number;
	union ibv_gid gid;

	/* For the test to set. */
	void (*on_message)(struct sim_node *node, struct sim_node *from, const uint8_t *data,
			   size_t len);
	void *owner;
	int route_error; /* what others get when they look for a link to it */
	bool stalled;	 /* links to it report that it is alive but not running */

	uint32_t last_qpn;
	struct vb_receipts receipts;		  /* of its links, if they are like shared memory */
	struct sim_link links[SIM_MAX_NODES + 1]; /* by the peer's number; 0 is multicast */
};

struct sim {
	/* For the test to set. The filter sees every packet first, and may change its bytes. */
	struct sim_faults faults;
	void (*filter)(struct sim *sim, struct sim_packet *packet);
	void *owner;

	struct sim_node nodes[SIM_MAX_NODES];
	unsigned int node_count;
	struct sim_link_kind kind;
	uint64_t random;
	struct vb_list travelling;
	uint8_t building[64 * 1024];
};

/* Makes the clock virtual. `kind` may be NULL. Fails the test if anything goes wrong. */
struct sim *sim_create(unsigned int node_count, const struct sim_link_kind *kind, uint64_t seed);
/* Closes the nodes' contexts, with whatever is left on them. */
void sim_destroy(struct sim *sim);
/* Drops all that is on its way and starts the random choices, the library's too, afresh. */
void sim_reseed(struct sim *sim, uint64_t seed);
/* The next of the seed's numbers, below `limit`. */
uint32_t sim_random(struct sim *sim, uint32_t limit);

/* end_open (qp_end.h) on a node; waiting on the end then moves the simulation on. */
void sim_open_end(struct sim_node *node, struct qp_end *end, enum ibv_qp_type type, size_t size);
void sim_open_xrc_end(struct sim_node *node, struct qp_end *end, int domain_fd, size_t size);

/* NULL if no node has this GID. */
struct sim_node *sim_find_node(struct sim *sim, const uint8_t gid[VB_GID_LEN]);
/* Sends bytes to `to`'s on_message, through the same filter and faults as packets. */
void sim_send(struct sim_node *from, struct sim_node *to, const void *data, size_t len);
/* Hands a node a packet at once, as if `from` had sent it. */
void sim_inject(struct sim_node *from, struct sim_node *to, const uint8_t *data, size_t len);
/* Sets node->route_error, and tells every node that the fabric has changed. */
void sim_set_route_error(struct sim_node *node, int error);

/* Moves on to the next arrival or timer. False, with time unmoved, if there is none. */
bool sim_step(struct sim *sim);
void sim_run_for(struct sim *sim, uint64_t duration);
/* Runs until nothing is left to happen. False if something still is after `limit`. */
bool sim_settle(struct sim *sim, uint64_t limit);

#endif
