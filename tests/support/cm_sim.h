/* MAD ports and connection managers on the simulator's nodes. The lock is held throughout. */
#ifndef VB_TESTS_CM_SIM_H
#define VB_TESTS_CM_SIM_H

#include "cm/cm.h"
#include "support/sim.h"

#define CM_SIM_NODES 3
#define CM_SIM_LOG_LEN 256
#define CM_SIM_PORT 7471

struct cm_node {
	struct sim_node *node;
	struct vb_mad_port port;
	struct vb_cm cm;
	unsigned int memberships;
};

struct cm_sim {
	struct sim *sim;
	struct cm_node nodes[CM_SIM_NODES];

	/* Every datagram sent since cm_sim_clear_log, lost or not; the log keeps the first ones. */
	unsigned int sent;
	uint8_t log[CM_SIM_LOG_LEN][VB_MAD_LEN];
	uint32_t table_state; /* of the sender's first entry, as the last datagram left */

	/* For the test to set: datagrams to lose, by position (bit n is the nth) or by CM kind. */
	uint64_t lose_positions;
	unsigned int lose_kind[VB_CM_SIDR_REP + 1]; /* how many more */
};

extern struct cm_sim cm_sim;

/* Node n has LID n on InfiniBand. These two take and release the lock. */
void cm_sim_start(bool infiniband);
void cm_sim_stop(void);

void cm_sim_run_for(uint64_t duration);
/* Runs long enough for everything to arrive, but for nothing to time out. */
void cm_sim_deliver(void);
/* Runs until no timer is left. False if that takes over an hour. */
bool cm_sim_settle(void);
/* Whether every CM has forgotten every connection. */
bool cm_sim_at_rest(void);

void cm_sim_clear_log(void);
unsigned int cm_sim_count(enum vb_cm_kind kind);
/* The nth logged message of a kind, from 0. Fails the test if there is none. */
struct vb_cm_message cm_sim_logged(enum vb_cm_kind kind, unsigned int nth);

struct vb_mad_addr cm_sim_address(const struct cm_node *node);
/* Sends a message from a node's port, behind its CM's back, and delivers it. */
void cm_sim_inject(struct cm_node *from, struct cm_node *to, const struct vb_cm_message *message);

/* The owner of a connection: it notes each event, and then lets the test react. */
struct cm_party {
	struct vb_conn *conn;
	unsigned int seen[VB_CONN_JOINED + 1];
	struct vb_conn_event last;
	uint8_t private_data[VB_CM_MAX_PRIVATE_LEN]; /* the last event's */
	struct cm_party *next_request;		     /* of a listener; NULL: the backlog is full */
	void (*react)(struct cm_party *party, const struct vb_conn_event *event);
};

void cm_party_create(struct cm_party *party, struct cm_node *node, enum ibv_qp_type type);
void cm_party_listen(struct cm_party *party, struct cm_node *node, enum ibv_qp_type type);
/* Creates the connection, and starts to resolve the path to CM_SIM_PORT of `to`. */
void cm_party_resolve(struct cm_party *party, struct cm_node *node, struct cm_node *to,
		      enum ibv_qp_type type);
/* Harmless if it has no connection. */
void cm_party_destroy(struct cm_party *party);

#define CM_CALL(party, operation, ...)                                                             \
	(party)->conn->connector->ops->operation((party)->conn, ##__VA_ARGS__)

#endif
