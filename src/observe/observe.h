/*
 * The points at which the lab observes the stack. The stack names no client: fault rules, chaos,
 * checks, explanations and capture, in lab/, each fill in a struct vb_observer. While none is on, a
 * point costs one test of a flag. Observers run under the control lock.
 */
#ifndef VB_OBSERVE_OBSERVE_H
#define VB_OBSERVE_OBSERVE_H

#include <infiniband/verbs.h>
#include <sys/uio.h>

#include "observe/kinds.h"
#include "observe/state.h"
#include "wire/ib_path.h"

#define VB_MAX_OBSERVERS 7

struct vb_access;
struct vb_completion;
struct vb_conn_event;
struct vb_context;
struct vb_cq;
struct vb_object;
struct vb_queue;
struct vb_region;
struct vb_span;
struct vb_srq;

/* A call of the program's, before it does anything. What it does not concern is NULL. */
struct vb_observed_call {
	enum vb_call_id id;
	const void *return_address;
	struct vb_device *device;
	struct vb_qp *qp;
	const struct vb_endpoint *endpoint;
};

/* An InfiniBand packet, on any link. An arriving one needs only what comes before `kind`. */
struct vb_observed_packet {
	struct vb_device *device;
	struct vb_ib_path path;
	uint8_t *data; /* from the base transport header to the padding */
	size_t len;
	size_t private_len; /* of what follows the headers only on our own links */

	enum vb_packet_kind kind;
	uint32_t qpn, nth_qp; /* its sender; 0 for a management datagram */
	size_t version_at;    /* a byte whose low bits the receiver checks */
	/* Sends a copy that was held back. False if the link is full. */
	bool (*resend)(const struct vb_observed_packet *packet);
	uint8_t route[80]; /* for `resend` */
};

/* An MPA frame, an FPDU or a half-close, about to join an iWARP stream. */
struct vb_observed_message {
	struct vb_device *device;
	struct vb_qp *qp;	      /* or NULL */
	const union vb_address *peer; /* NULL for that of the QP */
	enum vb_packet_kind kind;
	bool has_crc;

	/* What an observer may ask for. */
	uint64_t delay;
	bool corrupt;
};

/* Any member may be NULL. Where one returns a verdict, the first to object ends the round. */
struct vb_observer {
	/* A call. Returns 0, or the negative errno that it is to fail with. */
	int (*call)(const struct vb_observed_call *call);

	/* A request starts. Sends from `first` up to `end` have yet to reach the transport. */
	void (*sends_posted)(struct vb_qp *qp, uint32_t first, uint32_t end, int refusal);
	/* From `first` on, to the QP's queue or to the SRQ's. The other is NULL. */
	void (*receives_posted)(struct vb_qp *qp, struct vb_srq *srq, uint32_t first);
	/* A message wanted a receive, and qp->receiving shows whether there was one. */
	void (*receive_wanted)(struct vb_qp *qp);
	/* The peer had no receive for the oldest request. */
	void (*peer_not_ready)(struct vb_qp *qp);

	/* A request ends. Returns room for a completion that is to reach its CQ later, or NULL. */
	struct vb_completion *(*completing)(struct vb_qp *qp, bool receive, bool solicited);
	void (*polled)(const struct vb_cq *cq, struct vb_completion *completion);
	void (*polled_in_vain)(struct vb_cq *cq);
	/* Just before the CQ is armed, and just after. */
	void (*arming)(struct vb_cq *cq, bool is_armed);
	/* A read or an atomic has been taken, and its answer may be given a delay. */
	void (*answering)(struct vb_qp *qp, uint64_t *delay);
	/* A peer's write is about to land. An observer that has placed it sets `*placed`. */
	void (*write_lands)(const struct vb_qp *qp, const struct vb_span *span, const void *from,
			    bool *placed);

	/* Registered memory is about to be reached, unless there is an enum vb_denial. */
	void (*access)(const struct vb_qp *qp, const struct vb_access *access, int denial);

	/* A packet leaves or arrives, with vb_lab.packets. False takes it away. */
	bool (*packet_leaves)(struct vb_observed_packet *packet);
	bool (*packet_arrives)(struct vb_observed_packet *packet);
	void (*message_leaves)(struct vb_observed_message *message);
	/* The `len` bytes that follow the first `skip` of `iov`. */
	void (*stream_bytes)(struct vb_stream_capture *stream, const struct iovec *iov, size_t skip,
			     size_t len, bool sent);
	/* `flag` is VB_TCP_FIN or VB_TCP_RST. */
	void (*stream_ended)(struct vb_stream_capture *stream, uint8_t flag, bool sent);

	/* A state changes. This comes before the flush; `request` is the one at fault, or NULL. */
	void (*qp_changed)(struct vb_qp *qp, const void *request, enum ibv_wc_status status);
	/* A reset or a destroy has cost its CQs `unpolled` successful completions. */
	void (*qp_discarded)(struct vb_qp *qp, uint32_t unpolled);
	void (*cq_overran)(const struct vb_cq *cq);
	/* Even while the lab is off, for a rule that is added later. `event` may be NULL. */
	void (*endpoint_changed)(struct vb_endpoint *endpoint, const struct vb_conn_event *event);

	/* An rdma_cm event of this type is ready, and may be given a delay. */
	void (*cm_event)(const struct vb_endpoint *endpoint, uint32_t type, uint64_t *delay);
	/* We have let the program off a race that it would lose on Linux; or it has broken a rule.
	 */
	void (*allowed)(const char *what);
	void (*misused)(const char *what);

	/* An object comes or goes. Those that go are still whole. */
	void (*object_created)(struct vb_object *object);
	void (*object_destroyed)(struct vb_object *object);
	/* Whether an observer let it be freed, so that a late acknowledgement must not touch it. */
	bool (*object_abandoned)(const struct vb_object *object);
	void (*queue_destroyed)(struct vb_queue *queue);
	void (*region_deregistered)(const struct vb_region *region);
	void (*context_closed)(struct vb_context *context);
	/* librdmacm will now wait until so many events of its ID are acknowledged. */
	void (*cm_id_destroyed)(uint64_t address, uint32_t events);
};

/* Where adapters differ, --chaos may choose the way that is not ours. */
enum vb_adapter_trait {
	VB_ROUNDS_QUEUES_UP = 1,
	VB_ARMING_SEES_OLD_COMPLETIONS = 2,
	VB_KEEPS_DEAD_QPS_COMPLETIONS = 4,
};

/* What the stack knows of the lab. The flags change only in vb_lab_refresh. */
extern struct vb_lab {
	bool verbs;   /* some part of the lab is on */
	bool packets; /* and looks at packets */
	/* It may lose or delay a QP's, so an acknowledgement travels alone and has no receipt. */
	bool lossy;
	bool explain, check, chaos;
	uint32_t qps_created;
	uint32_t traits;	   /* enum vb_adapter_trait */
	uint32_t delayed;	   /* packets and streams, which an exiting process waits for */
	uint64_t lockable, locked; /* bytes of registered memory, in whole pages */
	const struct vb_observer *observers[VB_MAX_OBSERVERS + 1]; /* ends with NULL */
} vb_lab VB_HIDDEN;

/* Each member passes the event to every observer in turn. */
extern const struct vb_observer vb_observers;

#define VB_OBSERVE(point, ...)                                                                     \
	do {                                                                                       \
		if (vb_unlikely(vb_lab.verbs))                                                     \
			vb_observers.point(__VA_ARGS__);                                           \
	} while (0)

/* For the function that the program called, once it has found the lab on. */
#define VB_OBSERVE_CALL(call_id, device, qp, endpoint)                                             \
	vb_observe_call(call_id, __builtin_return_address(0), device, qp, endpoint)
int vb_observe_call(enum vb_call_id id, const void *return_address, struct vb_device *device,
		    struct vb_qp *qp, const struct vb_endpoint *endpoint);

/* Shows a packet that `holder` had taken away to the observers after it. */
bool vb_observe_released(const struct vb_observer *holder, struct vb_observed_packet *packet);

/* Prints a line that was asked for, whatever --log says, behind the program's name. */
void vb_lab_say(const char *format, ...) VB_PRINTF(1, 2);
/* The same for --explain, unless it has just been said: for a cause that only the caller knows. */
void vb_lab_explain(const char *format, ...) VB_PRINTF(1, 2);
/* Gives `err`, a negative errno, and has --explain say why the call is refused. It needs no lock.
 */
#define vb_refuse(err, ...) (vb_explain_refusal(err, __VA_ARGS__), err)
void vb_explain_refusal(int err, const char *format, ...) VB_PRINTF(2, 3) __attribute__((cold));
/* For a refusal whose cause has been told some other way. Returns `err`. */
int vb_refusal_is_told(int err);
/* A call of the program's fails. An ENOMEM that nobody has explained was the heap's. */
void vb_call_failed(int err) __attribute__((cold));
/* Of one IBV_ACCESS_* bit. */
const char *vb_right_name(uint32_t right);

#endif
