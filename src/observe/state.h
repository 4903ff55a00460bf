/* What the lab keeps inside the objects that it observes. Each starts zeroed. */
#ifndef VB_OBSERVE_STATE_H
#define VB_OBSERVE_STATE_H

#include <infiniband/verbs.h>

#include "base/address.h"
#include "base/list.h"
#include "base/timer.h"

/* What a timed rule can act on: a device in use, a QP in RTS, or a connection that is up. */
struct vb_fault_target {
	const struct vb_fault_target_type *type;
	struct vb_list node;
	uint64_t since;
	uint64_t offered; /* the rules that have had their chance */
};

struct vb_device_lab {
	struct vb_list node;
	bool is_cut;				     /* by a rule of the cluster */
	bool in_outage;				     /* by a rule */
	bool port_down;				     /* by that, or for lack of carrier */
	uint8_t hidden_state, hidden_physical_state; /* what the port has when it is up again */
	uint64_t dropped; /* packets, by a rule or while the port was down */
	struct vb_timer outage, absence;
	void (*refresh)(void); /* takes in the rules that hold for the whole cluster */
	struct vb_fault_target target;
};

/* While the port is down: keeps the states in `attr` for later, and makes them say so. */
void vb_lab_hide_port(struct vb_device_lab *device, struct ibv_port_attr *attr);

struct vb_qp_lab {
	uint32_t nth; /* of the QPs that this process has created */

	/* Fault rules. */
	struct vb_fault_target target;
	const struct vb_send *injected; /* the request that a rule makes fail */
	struct vb_held_completions *held;

	/* --chaos */
	struct vb_qp_chaos {
		struct vb_timer release; /* runs while a request is withheld */
		struct vb_list node;	 /* likewise */
		uint32_t withheld;
		uint32_t chances;
		struct ibv_sge taken; /* the first element of the receive that was taken last */
	} chaos;

	/* --check */
	struct vb_qp_checks {
		uint32_t returned; /* the program may know that the requests before this are done */
		uint32_t compared; /* the buffers of those before this one may change now */
		uint32_t fence;	   /* the latest request with IBV_SEND_FENCE */
		uint32_t rnr_request;
		bool got_rnr;	 /* the peer had no receive for that request */
		bool no_receive; /* we had none for the peer */
	} checks;

	bool explained_no_receive;
};

/* Our end of a TCP connection, for --pcap. Set the addresses before the first bytes. */
struct vb_stream_capture {
	union vb_address local, remote;
	uint32_t sent, received; /* sequence numbers */
	bool open, was_reset;
};

#endif
