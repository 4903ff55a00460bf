/* Queue pairs and their work queues. */
#ifndef VB_VERBS_QP_H
#define VB_VERBS_QP_H

#include "base/loop.h"
#include "base/text.h"
#include "observe/observe.h"
#include "verbs/pd.h"

struct vb_batch;
struct vb_cq;
struct vb_srq;
struct vb_xrcd;

/* A posted send request. Inline data has been copied, and a UD address handle too. */
struct vb_send {
	uint64_t wr_id;
	uint8_t opcode; /* enum ibv_wr_opcode; one that the QP supports */
	uint8_t flags;	/* enum ibv_send_flags; IBV_SEND_SIGNALED also under sq_sig_all */
	/*
	 * IBV_WC_SUCCESS, unless the request is already known to fail, as when it is too long: the
	 * transport then lets the earlier ones finish, and fails it in its turn.
	 */
	uint8_t status;
	uint8_t num_sge;
	uint32_t length;
	union {
		__be32 imm_data;
		uint32_t invalidate_rkey;
	};
	uint32_t remote_srqn; /* XRC */
	uint32_t scratch[2];  /* the transport's, for sequence numbers */
	union {
		struct {
			uint64_t address;
			uint32_t rkey;
			uint64_t compare_add, swap;
		} remote;
		struct {
			struct ibv_ah_attr address;
			uint32_t qpn;
			uint32_t qkey; /* the QP's own, if the request's had its top bit set */
		} ud;
		struct {
			uint32_t window_key, new_key, region_key, access;
			uint64_t iova, length;
		} bind;
	};
	struct ibv_sge sge[]; /* or, with IBV_SEND_INLINE, `length` bytes */
};

/* In place of a status: the lab keeps the request from starting, and so those behind it. */
#define VB_SEND_WITHHELD 0xff

static inline bool vb_send_is_local(const struct vb_send *send)
{
	return send->opcode == IBV_WR_LOCAL_INV || send->opcode == IBV_WR_BIND_MW;
}

/* Even with no element, it has a first one, of no length. */
struct vb_recv {
	uint64_t wr_id;
	uint32_t length; /* of all its elements */
	uint32_t num_sge;
	struct ibv_sge sge[];
};

/* A ring of requests. The counters run freely and wrap: reaped <= done <= posted. */
struct vb_queue {
	struct vb_buffer slots;
	uint32_t stride, mask;
	uint32_t capacity;
	uint32_t posted;
	uint32_t done;	 /* finished, with or without a completion */
	uint32_t reaped; /* as on hardware, a slot is free only once a completion is polled */
	uint32_t limit;	 /* an SRQ's, while it is armed; otherwise 0 */
	uint32_t last_completion; /* where in its CQ the newest is, if that is still there */
	bool is_shared;		  /* it is an SRQ's */
	struct vb_queue *shared;  /* the SRQ's, whose slots this one's completions free */
	struct vb_tracked_queue *tracked; /* with --check */
};

static inline void *vb_queue_at(const struct vb_queue *queue, uint32_t index)
{
	return (uint8_t *)queue->slots.at + (size_t)(index & queue->mask) * queue->stride;
}

/* The region that a QP last used for one purpose, which it may until the entry is next closed. */
struct vb_known_region {
	const struct vb_key *entry; /* never NULL */
	uint32_t key, closings;
};

enum vb_purpose {
	VB_TO_SEND,
	VB_TO_RECEIVE,
	VB_TO_BE_WRITTEN,
	VB_PURPOSES
};

/* A transport embeds this as its first member. */
struct vb_qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
	};
	struct vb_device *device;      /* a head */
	struct vb_device *port_device; /* the port that it is on */
	struct vb_placement placement;
	struct vb_counters *counters; /* its shard's */
	uint64_t loop_bit;	      /* of its shard's loop */
	enum ibv_qp_state state;      /* the truth; ibv.state is what the program last saw */
	uint32_t pd;		      /* the protection domain's number */
	uint32_t recv_pd;	      /* that of the receive buffers: an SRQ has its own */
	struct vb_known_region known[VB_PURPOSES];
	struct vb_queue sq, rq;
	struct vb_queue *receives; /* `rq`, or that of the SRQ that it was created with */
	struct vb_cq *send_cq, *recv_cq;
	struct vb_srq *srq;
	struct vb_recv *receiving; /* between vb_recv_take and its completion */
	struct ibv_qp_attr attr;   /* all that was set; its qp_state fields are not kept */
	struct vb_xrcd *xrcd;	   /* for IBV_QPT_XRC_RECV */

	uint32_t opcodes;	/* one bit for each enum ibv_wr_opcode it may post */
	uint32_t plain_opcodes; /* those of them that carry data */
	/* Copies, for the calls that post. The limits are read without the lock. */
	void (*send_posted)(struct vb_qp *qp);
	uint32_t max_send_sge, max_inline_data;
	bool takes_receives;  /* into `rq`, with nothing else to do in its present state */
	uint8_t forced_flags; /* IBV_SEND_SIGNALED under sq_sig_all */
	bool released;	      /* destroyed by its creator, but open through other handles */
	struct vb_qp *target; /* in a handle from ibv_open_qp: the QP that it stands for */
	uint32_t generation;
	struct vb_recv *shared_recv; /* room for a request taken from an SRQ */
	struct vb_batch *batch;	     /* for the ibv_wr_* calls */
	struct vb_list groups;	     /* multicast attachments */
	struct vb_list windows;	     /* type 2 windows bound through it */
	struct vb_work overrun;	     /* fails it after it met a CQ that is in error */
	struct vb_tie ties[3];	     /* to its send CQ, receive CQ and SRQ */
	struct vb_hash_node by_number, in_shard;
	struct vb_object object;
	struct vb_qp_lab lab;
};

static inline struct vb_qp *vb_qp_of(struct ibv_qp *qp)
{
	return vb_container_of(qp, struct vb_qp, ibv);
}

/* A QP made before a fork is its parent's: in the child it rests in Error, with no transport. */
static inline bool vb_qp_inherited(const struct vb_qp *qp)
{
	return qp->generation != vb_fork_generation;
}

/* Under the control lock; it claims nothing. NULL for an unknown number or an inherited QP. */
static inline struct vb_qp *vb_qp_find(const struct vb_device *device, uint32_t qpn)
{
	struct vb_hash_node *node = vb_hash_find(&device->head->qps, qpn);

	return node ? vb_container_of(node, struct vb_qp, by_number) : NULL;
}

/* The same among one shard's QPs, under its lock. */
static inline struct vb_qp *vb_shard_find_qp(const struct vb_shard *shard, uint32_t qpn)
{
	struct vb_hash_node *node = vb_hash_find(&shard->qps, qpn);

	return node ? vb_container_of(node, struct vb_qp, in_shard) : NULL;
}

/* The port that it has after this modify; NULL if there is no such port. */
static inline struct vb_device *vb_qp_next_port(const struct vb_qp *qp,
						const struct ibv_qp_attr *attr, int mask)
{
	return mask & IBV_QP_PORT ? vb_device_port(qp->device, attr->port_num) : qp->port_device;
}

static inline struct vb_loop *vb_qp_loop(const struct vb_qp *qp)
{
	return vb_placement_loop(&qp->placement);
}

/* Visits the program's QPs, but no proxy of a transport's own. NULL gives the first. */
static inline struct vb_qp *vb_qp_next(const struct vb_device *device, const struct vb_qp *qp)
{
	struct vb_hash_node *node = vb_hash_next(&device->qps, qp ? &qp->by_number : NULL);

	while (node && !vb_container_of(node, struct vb_qp, by_number)->object.context)
		node = vb_hash_next(&device->qps, node);
	return node ? vb_container_of(node, struct vb_qp, by_number) : NULL;
}

static inline struct vb_send *vb_send_at(const struct vb_qp *qp, uint32_t index)
{
	return vb_queue_at(&qp->sq, index);
}

/* transitions.c */
const char *vb_qp_state_name(enum ibv_qp_state state);
/* Adds the names of these IBV_QP_* bits. */
void vb_qp_name_attributes(struct vb_text *text, int mask);

/* Stores the capacities it granted in init->cap. */
int vb_qp_create(struct vb_context *context, struct ibv_qp_init_attr_ex *init, struct vb_qp **qp);
/* Another handle for an XRC target QP, which lives until all of its handles are destroyed. */
int vb_qp_open(struct vb_context *context, const struct ibv_qp_open_attr *attr, struct vb_qp **qp);
int vb_qp_destroy(struct vb_qp *qp);
int vb_qp_modify(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask);
void vb_qp_query(struct vb_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init);
int vb_qp_attach(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid);
int vb_qp_detach(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid);

/* Makes the QPs of a forked child's device inert. */
void vb_qps_disown(struct vb_device *device);

#endif
