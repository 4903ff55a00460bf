/*
 * The transport's half of a QP, shared by the files of ib/:
 *
 *   port.c       the verbs transport: a QP's life and changes of state
 *   packet.h     the one place where packets leave
 *   transmit.c   what a QP sends next
 *   receive.c    the one place where packets arrive
 *   predict.c    takes those that are just what their QP expects
 *   route.c      which link a QP uses, and its turn at that link's space and window
 *   shard.c      its moves between shards, and so between links
 *   requester.c  turns send requests into packets
 *   completer.c  takes the answers, completes requests, and retries
 *   responder.c  carries out the peer's requests
 *   replies.c    sends acknowledgements, read data and atomic results
 *   receipt.c    acknowledgements that outlive a responder that is killed
 *   datagram.c   UD and multicast
 *   xrc_*.c      XRC between processes; see xrc.h
 *   observe.c    shows packets to the lab
 *   explain.c    says why a request was refused
 */
#ifndef VB_IB_QP_H
#define VB_IB_QP_H

#include "base/loop.h"
#include "base/timer.h"
#include "ib/ib.h"
#include "verbs/transport.h"

/* Half of the PSNs: those this far or further ahead of the expected one are really behind it. */
#define VB_PSN_HALF 0x800000U

/* PSNs run oldest <= next <= sent_end, and requests sq.done <= next_request <= started. */
struct vb_requester {
	uint32_t oldest_psn; /* the first that is not acknowledged */
	uint32_t next_psn;   /* goes back on a retry */
	uint32_t sent_end;   /* one past the last ever sent */
	uint32_t next_request;
	uint32_t started; /* the first request that has no PSNs yet */
	uint32_t since_ack_request;
	uint8_t reads_in_flight;
	uint8_t retries_used, rnr_retries_used;
	uint8_t rnr_naks; /* in a row, up to a few */

	bool rnr_waiting;
	bool recovering; /* gone back once; further signs of the same loss are ignored */
	bool cautious;	 /* the peer is silent or not ready: one packet at a time */
	bool progressed; /* since the timer was set */
	bool refused;	 /* its next packet found the link full */
	bool draining;
	struct vb_tail tail; /* of the read that is being answered */
	struct vb_timer timer;
	uint64_t timer_interval;
	uint64_t silence;
	uint64_t stall_mark; /* for the link's peer_stalled(); 0 after progress or a retry */
	uint32_t openings;   /* the link's, when the timer was set */

	/* On a link that loses packets, a probe goes out long before the QP's own timeout. */
	uint64_t probe_interval;
	uint64_t probe_floor; /* rises while nothing is lost, since each expiry wakes a thread */
	uint64_t timed_at;    /* when the packet before `timed_end` left, or 0 if none is timed */
	uint32_t timed_end;
};

struct vb_read_part {
	uint32_t offset, len;
	uint32_t packets; /* of its reply */
	bool is_trial;	  /* only has the responder check its rights; the data is discarded */
};

/* Read data or an atomic's result, waiting to be sent. */
struct vb_reply {
	union {
		uint64_t addr;
		uint64_t original;
	};
	uint32_t rkey, pd;
	uint32_t remaining;
	uint32_t psn;
	uint32_t msn;
	bool is_atomic;
	bool begun;
	bool repeated;
};

/* What ends a connection at the responder. */
enum vb_refusal {
	VB_REFUSAL_NONE,
	VB_REFUSAL_OPCODE,    /* reserved, out of sequence, or not enabled on this QP */
	VB_REFUSAL_MALFORMED, /* a wrong length, a misaligned atomic, or one read too many */
	VB_REFUSAL_TOO_LONG,  /* for the receive */
	VB_REFUSAL_ACCESS,
	VB_REFUSAL_RECEIVE_BUFFER,
	VB_REFUSAL_NOT_READY, /* no receive is posted; the only one that is not fatal */
};

struct vb_responder {
	uint32_t expected_psn;
	uint32_t msn;

	uint16_t message; /* VB_IS_SEND or VB_IS_WRITE while one is part received, else 0 */
	uint32_t received;
	uint32_t write_len, write_rkey;
	uint64_t write_addr;
	struct vb_tail tail;

	bool ack_due;
	uint32_t ack_psn;
	uint8_t syndrome;  /* of the acknowledgement that is due */
	bool nak_standing; /* requests are ignored until the expected one comes */
	bool conversing;   /* the program posted a send after the last message came */
	bool established;
	uint8_t peer_mtu;	 /* where packets do not show it: 0 until a request has told it */
	enum vb_refusal refusal; /* takes effect once its NAK is out, after the earlier replies */

	uint8_t first_reply, reply_count;
	uint8_t next_atomic, atomic_count;
	struct vb_reply replies[VB_MAX_RD_ATOMIC];
	struct {
		uint64_t original;
		uint32_t psn;
	} atomics[VB_MAX_RD_ATOMIC]; /* the latest results, for answering duplicates */
};

/* What a UD QP has worked out for the last datagram each way, since the next is likely the same. */
struct vb_last_datagrams {
	uint8_t destination[sizeof(struct ibv_ah_attr)];
	uint8_t sent_path[VB_IB_PATH_LEN]; /* encoded */

	uint8_t path[VB_IB_PATH_LEN];
	uint32_t size; /* of the packet; 0 while the rest is not known */
	uint8_t grh[VB_GRH_LEN];
	uint16_t slid;
	uint8_t sl, dlid_path_bits;
	bool global;
};

struct vb_ib_qp {
	struct vb_qp base;
	enum vb_ib_service service;
	uint32_t dest_qpn;
	uint64_t bth_template; /* while it has a link */
	/*
	 * Each of these stands for many conditions, which are then not looked at for each packet.
	 * It is set once they have been, and whatever may end one of them calls vb_ib_doubt.
	 */
	bool unhindered;       /* see transmit.c */
	uint64_t predicted;    /* see predict.c; 0 for nothing */
	uint32_t payload_size; /* of a full packet; fixed by the first link */
	bool splits_reads;     /* likewise: nothing else would pace the replies on a lossy link */
	uint16_t peer_loopback_port; /* of its last link */
	struct vb_route route;	     /* its link is NULL until found */
	uint32_t window_share;	     /* what it has added to the link's in_flight */
	bool needs_flush;
	uint32_t receipt_index;
	uint64_t receipt_template;
	_Atomic uint64_t *receipt; /* the word of its link's that it used last, or NULL */
	bool holds_receipt;
	struct vb_list waiter;	 /* in line for its link */
	struct vb_list unlinked; /* among those whose link is in progress */
	bool unreachable;	 /* at the last answer */
	struct vb_work work;	 /* vb_ib_transmit */
	struct vb_requester requester;
	struct vb_responder responder;
	struct vb_last_datagrams last;
	struct vb_timer breather;	/* between the bursts of a long reply */
	struct vb_lid_traffic *traffic; /* where its route's is counted, or NULL */

	/* In a shard, finding a link takes the control lock, as does changing a key. */
	struct vb_work escalation;
	struct vb_hash remembered_routes;
	bool timer_due, stays_home;
	uint32_t strays; /* packets that came to another shard */
	/* Between two links: the peer must have read the old one up to the mark. */
	struct vb_link *old_link, *next_link;
	uint64_t old_link_mark, drain_since, drain_pause;
	struct vb_timer drain_timer;

	struct vb_xrc_relay *relay; /* once an XRC target has had a request for another process */
};

/* A packet that has arrived. */
struct vb_inbound {
	struct vb_ib_headers headers;
	unsigned int traits;
	const uint8_t *payload;
	uint32_t len;
	struct vb_srq *srq; /* the responder's: the one that an XRC request names */
};

static inline struct vb_ib_qp *vb_ib_qp_of(struct vb_qp *qp)
{
	return vb_container_of(qp, struct vb_ib_qp, base);
}

static inline struct vb_ib_port *vb_ib_port_of(const struct vb_ib_qp *qp)
{
	return vb_container_of(qp->base.device, struct vb_ib_port, device);
}

/* The port that it is on, where vb_ib_port_of gives its device's first. */
static inline struct vb_ib_port *vb_ib_own_port(const struct vb_ib_qp *qp)
{
	return vb_container_of(qp->base.port_device, struct vb_ib_port, device);
}

static inline void vb_ib_doubt(struct vb_ib_qp *qp)
{
	qp->unhindered = false;
	qp->predicted = 0;
	qp->last.size = 0;
}

/* The link that it uses, or is about to. */
static inline struct vb_link *vb_ib_link_to_peer(const struct vb_ib_qp *qp)
{
	return vb_likely(qp->route.link) ? qp->route.link : qp->next_link;
}

static inline bool vb_ib_is_from_peer(const struct vb_ib_qp *qp, const struct vb_link *link)
{
	const struct vb_link *own = vb_ib_link_to_peer(qp);

	/* An XRC request is answered by whichever process has the SRQ. */
	return link == own || (own && link->first == own->first) ||
	       qp->base.ibv.qp_type == IBV_QPT_XRC_SEND;
}

static inline uint16_t vb_ib_pkey(const struct vb_ib_qp *qp)
{
	return qp->base.port_device->port.pkeys[qp->base.attr.pkey_index];
}

static inline bool vb_ib_reliable(const struct vb_ib_qp *qp)
{
	return qp->service == VB_IB_RC || qp->service == VB_IB_XRC;
}

static inline bool vb_ib_sending(const struct vb_ib_qp *qp)
{
	return qp->base.state == IBV_QPS_RTS || qp->base.state == IBV_QPS_SQD;
}

static inline bool vb_ib_receiving(const struct vb_ib_qp *qp)
{
	return qp->base.state >= IBV_QPS_RTR && qp->base.state <= IBV_QPS_SQE;
}

static inline bool vb_ib_mtus_differ(const struct vb_ib_qp *qp)
{
	return qp->responder.peer_mtu && qp->responder.peer_mtu != qp->base.attr.path_mtu;
}

static inline bool vb_ib_owes_responses(const struct vb_ib_qp *qp)
{
	return qp->responder.ack_due || qp->responder.reply_count;
}

/* A message of no bytes still takes one. */
static inline uint32_t vb_ib_packets_for(const struct vb_ib_qp *qp, uint32_t len)
{
	return len <= qp->payload_size ? 1 : (len - 1) / qp->payload_size + 1;
}

/* A started request keeps its PSNs in its scratch words. */
static inline uint32_t vb_send_first_psn(const struct vb_send *send)
{
	return send->scratch[0];
}

static inline uint32_t vb_send_packets(const struct vb_send *send)
{
	return send->scratch[1];
}

static inline bool vb_send_is_atomic(const struct vb_send *send)
{
	return send->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
	       send->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static inline bool vb_send_awaits_reply(const struct vb_send *send)
{
	return send->opcode == IBV_WR_RDMA_READ || vb_send_is_atomic(send);
}

/* port.c */

void vb_ib_qp_init(struct vb_ib_qp *qp);
/* Has its timers and work follow it to its shard. */
void vb_ib_set_loop(struct vb_ib_qp *qp);

/* shard.c. All but vb_ib_recall_route need the control lock. */

int vb_ib_qp_prepare_move(struct vb_qp *base, struct vb_shard *to);
void vb_ib_qp_moved(struct vb_qp *base, struct vb_shard *from);
void vb_ib_escalated(struct vb_work *work);
/* Turns what find_link gave into the link for this QP to use. Answers as vb_ib_route. */
int vb_ib_choose_link(struct vb_ib_qp *qp, struct vb_link **link);
/* Answers a packet that has come to another shard than the QP's. */
void vb_ib_redirect(struct vb_ib_qp *qp, struct vb_link *link, uint32_t source_qpn);
void vb_ib_remember_route(struct vb_ib_qp *qp);
struct vb_link *vb_ib_recall_route(struct vb_ib_qp *qp);
void vb_ib_forget_remembered_routes(struct vb_ib_qp *qp);
struct vb_lid_traffic *vb_ib_traffic_for(struct vb_ib_qp *qp);
void vb_ib_report_traffic(struct vb_ib_port *port);
void vb_ib_forget_traffic(struct vb_ib_port *port);

/* transmit.c */

/* Sends all that the QP can send now. */
void vb_ib_transmit(struct vb_ib_qp *qp);
/* The same, as its deferred work. */
void vb_ib_transmit_later(struct vb_work *work);

VB_INLINE void vb_ib_flush_link(struct vb_link *link)
{
	link->ops->flush(link);
}

static inline void vb_ib_flush(struct vb_ib_qp *qp)
{
	if (!qp->needs_flush)
		return;
	qp->needs_flush = false;
	vb_ib_flush_link(qp->route.link);
}

/* predict.c */

/* A sink's `receive_from`. */
bool vb_ib_receive_from(struct vb_link *link, const uint8_t *bytes, size_t len);

static inline void **vb_ib_recent_slot(struct vb_link *link, uint64_t qpn)
{
	return &link->usage.recent[qpn % VB_COUNT(link->usage.recent)];
}

/* The QP has admitted these headers, and acted on them. */
void vb_ib_predict(struct vb_ib_qp *qp, const struct vb_packet *from,
		   const struct vb_ib_headers *headers);

/* receive.c */

/* An unknown opcode is no error, since RC owes it a NAK: it has no traits, and all is payload. */
int vb_inbound_parse(struct vb_inbound *packet, const uint8_t *bytes, size_t len);
/* A sink's `receive`, and the same as its `receive_from`. */
bool vb_ib_receive(struct vb_link_sink *sink, const struct vb_packet *packet);
bool vb_ib_receive_unforeseen(struct vb_link *link, const uint8_t *bytes, size_t len);
/* Whether the QP is in a state and a partition to take a packet with these headers. */
bool vb_ib_admits(struct vb_ib_qp *qp, const struct vb_ib_headers *headers);

/* route.c */

/* Aims the QP at a destination; keeps its link if that is the same as before. */
void vb_ib_route_set(struct vb_ib_qp *qp, const struct ibv_ah_attr *address, uint32_t dest_qpn);
bool vb_ib_same_ends(const struct vb_ib_path *a, const struct vb_ib_path *b);
int vb_ib_route_find(struct vb_ib_qp *qp);
void vb_ib_route_forget(struct vb_ib_qp *qp);
void vb_ib_forget_old_link(struct vb_ib_qp *qp);

/* 0 if the QP has a link; -EINPROGRESS if it now waits for one; otherwise it is unreachable. */
static inline int vb_ib_route(struct vb_ib_qp *qp)
{
	return vb_likely(qp->route.link) ? 0 : vb_ib_route_find(qp);
}

void vb_ib_wait_for_link(struct vb_ib_qp *qp);
/* For a UC or UD packet that the link refused: true if it is to be dropped rather than wait. */
bool vb_ib_gives_up(struct vb_ib_qp *qp);
void vb_ib_link_has_space(struct vb_link_sink *sink, struct vb_link *link);

static inline bool vb_ib_windowed(const struct vb_ib_qp *qp)
{
	return qp->route.link && qp->route.link->window && qp->route.acknowledged;
}

/* These are for a QP that is vb_ib_windowed. How many more packets it may have in flight: */
uint32_t vb_ib_window_room(const struct vb_ib_qp *qp);
uint32_t vb_ib_window_packets(const struct vb_ib_qp *qp);
/* Brings the link's count in line with the QP's PSNs, and lets others use what that frees. */
void vb_ib_window_settle(struct vb_ib_qp *qp);
void vb_ib_window_widen(struct vb_ib_qp *qp, uint32_t packets_acknowledged);
void vb_ib_window_narrow(struct vb_ib_qp *qp);

/* requester.c */

void vb_requester_start(struct vb_ib_qp *qp, uint32_t psn);
void vb_requester_run(struct vb_ib_qp *qp);
/* The transport's send_posted. */
void vb_requester_take(struct vb_qp *base);
/* Makes the oldest unacknowledged packet the next to go. */
void vb_requester_rewind(struct vb_ib_qp *qp);
/* What a read or atomic asks for at once, starting with the `index`th of its PSNs. */
struct vb_read_part vb_read_part(const struct vb_ib_qp *qp, const struct vb_send *send,
				 uint32_t index);

/* completer.c */

void vb_completer_start(struct vb_ib_qp *qp);
void vb_completer_receive(struct vb_ib_qp *qp, const struct vb_inbound *packet);
void vb_completer_start_timer(struct vb_ib_qp *qp);
/* What its timer does. */
void vb_completer_expire(struct vb_ib_qp *qp);

/* Something is unanswered: makes sure that the timer runs. */
static inline void vb_completer_watch(struct vb_ib_qp *qp)
{
	if (vb_unlikely(!vb_timer_armed(&qp->requester.timer)))
		vb_completer_start_timer(qp);
}

/* responder.c */

void vb_responder_receive(struct vb_ib_qp *qp, struct vb_inbound *packet);

/* Fills in what the last packet of a message says of its receive's completion. */
VB_INLINE void vb_ib_describe_message(struct ibv_wc *wc, const struct vb_ib_headers *headers,
				      unsigned int traits, uint32_t len, uint32_t source_qpn)
{
	wc->opcode = traits & VB_IS_WRITE ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
	wc->byte_len = len;
	wc->src_qp = source_qpn;
	if (traits & VB_HAS_IMMEDIATE) {
		wc->wc_flags |= IBV_WC_WITH_IMM;
		wc->imm_data = htobe32(headers->immediate);
	} else if (traits & VB_HAS_IETH) {
		wc->wc_flags |= IBV_WC_WITH_INV;
		wc->invalidated_rkey = headers->immediate;
	}
}

/* replies.c */

/* Each of these makes an answer due, and sees to its sending. */
void vb_reply_ack(struct vb_ib_qp *qp, bool may_wait);
void vb_reply_nak(struct vb_ib_qp *qp, uint8_t syndrome);
void vb_reply_refusal(struct vb_ib_qp *qp, enum vb_refusal refusal);
void vb_reply_queue(struct vb_ib_qp *qp, const struct vb_reply *reply);
/* Whether a new read or atomic is within the QP's responder resources. */
bool vb_replies_within_limit(const struct vb_ib_qp *qp);
/* Withdraws the replies from `psn` on, which the peer is asking for anew. */
void vb_replies_withdraw(struct vb_ib_qp *qp, uint32_t psn);
void vb_replies_send(struct vb_ib_qp *qp);
void vb_ack_send(struct vb_ib_qp *qp);
/* For a QP that is ending: acknowledges what it can, and gives up all other answers. */
void vb_replies_stop(struct vb_ib_qp *qp);
/* Ends the connection as `refusal` demands, sending nothing. */
void vb_refusal_take_effect(struct vb_ib_qp *qp, enum vb_refusal refusal);

/* receipt.c */

bool vb_receipt_claim(struct vb_ib_qp *qp);
void vb_receipt_read(struct vb_link_sink *sink, struct vb_link *link, uint64_t word);

/* Leaves word of the acknowledgement that is due, which overtakes no reply. False if it cannot. */
VB_INLINE bool vb_receipt_write(struct vb_ib_qp *qp)
{
	if (!qp->holds_receipt) {
		if (vb_unlikely(!qp->receipt || !qp->route.link ||
				atomic_load_explicit(qp->receipt, memory_order_relaxed)) &&
		    !vb_receipt_claim(qp))
			return false;
		qp->holds_receipt = true;
	}
	atomic_store_explicit(qp->receipt, qp->receipt_template | qp->responder.ack_psn,
			      memory_order_release);
	return true;
}

/* A receipt must neither overtake a reply, nor get past a rule that drops packets. */
static inline bool vb_receipt_is_allowed(const struct vb_ib_qp *qp)
{
	return !qp->responder.reply_count && !vb_lab.lossy;
}

/*
 * One acknowledgement covers a whole batch of packets, or waits to travel with the answer. Without
 * a receipt it cannot wait: it leaves before the lock is released, and so before a poll sees the
 * message.
 */
VB_INLINE void vb_ack_up_to(struct vb_ib_qp *qp, uint32_t psn, bool with_receipt, bool may_wait)
{
	qp->responder.ack_due = true;
	qp->responder.syndrome = VB_AETH_ACK | VB_ACK_NO_CREDITS;
	qp->responder.ack_psn = psn;
	if (with_receipt && vb_receipt_write(qp) && may_wait)
		vb_work_defer_lazily(&qp->work);
	else
		vb_work_defer(&qp->work);
}

static inline void vb_receipt_withdraw(struct vb_ib_qp *qp)
{
	if (!qp->holds_receipt)
		return;
	atomic_store_explicit(qp->receipt, 0, memory_order_release);
	qp->holds_receipt = false;
}

/* For a QP that leaves its link. */
static inline void vb_receipt_forget(struct vb_ib_qp *qp)
{
	vb_receipt_withdraw(qp);
	qp->receipt = NULL;
	qp->receipt_index = 0;
}

/* datagram.c */

void vb_datagram_send(struct vb_ib_qp *qp);
/* For one with these first bits, which its QP is known to admit. If false, nothing has changed. */
bool vb_datagram_take_predicted(struct vb_ib_qp *qp, const uint8_t *bytes, size_t size,
				uint64_t start);
/* `qp` is NULL for multicast. False if no QP took it. */
bool vb_datagram_receive(struct vb_ib_port *port, struct vb_ib_qp *qp, struct vb_inbound *packet,
			 const struct vb_packet *from);
int vb_datagram_attach(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid);
void vb_datagram_detach(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid);

/* observe.c and explain.c */

/* These two return whether the packet goes on its way. */
bool vb_ib_lab_lets_out(struct vb_ib_qp *qp, uint8_t *packet, size_t len, bool carries_ack);
bool vb_ib_lab_lets_in(struct vb_ib_port *port, const struct vb_packet *from,
		       const struct vb_inbound *inbound, size_t offset, size_t len);
void vb_ib_qp_peer(struct vb_qp *base, struct vb_qp_peer *peer);
void vb_ib_explain_refusal(const struct vb_ib_qp *qp, const struct vb_inbound *packet,
			   enum vb_refusal refusal);

#endif
