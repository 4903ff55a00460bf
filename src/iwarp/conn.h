/* An MPA connection: the TCP socket under a stream, and the states that open and close it. */
#ifndef VB_IWARP_CONN_H
#define VB_IWARP_CONN_H

#include "base/timer.h"
#include "iwarp/stream.h"
#include "link/tcp.h"
#include "observe/observe.h"
#include "verbs/connector.h"

enum vb_mpa_state {
	VB_MPA_IDLE,
	VB_MPA_LISTEN,
	VB_MPA_CONNECTING,
	VB_MPA_REQUEST_WAIT,
	VB_MPA_REQUEST_SENT,
	VB_MPA_REQUEST_RECEIVED, /* the program has yet to accept or reject */
	VB_MPA_REPLY_SENT,	 /* the ready-to-receive message has yet to come */
	VB_MPA_FPDU_MODE,
	VB_MPA_PEER_CLOSING, /* the peer has closed its half; ours waits for the program */
	VB_MPA_CLOSING,	     /* what was posted goes out before our half-close */
	VB_MPA_ABORTING,     /* the QP is flushed; our last words, if any, go out */
	VB_MPA_MORIBUND,     /* our half is closed */
	VB_MPA_DEAD,
	VB_MPA_STATE_COUNT,
};

enum vb_mpa_event {
	/* From the program. */
	VB_MPA_DO_LISTEN,
	VB_MPA_DO_CONNECT,
	VB_MPA_DO_ACCEPT,
	VB_MPA_DO_REJECT,
	VB_MPA_DO_CLOSE,
	VB_MPA_DO_ABORT,
	/* From the socket. */
	VB_MPA_GOT_CALL,
	VB_MPA_GOT_CONNECTED,
	VB_MPA_GOT_FRAME,
	VB_MPA_GOT_FIN,
	VB_MPA_GOT_ERROR, /* in `error` */
	/* From the stream. */
	VB_MPA_GOT_RTR,
	VB_MPA_DRAINED,
	VB_MPA_TERMINATED,
	VB_MPA_TIMED_OUT,
	VB_MPA_EVENT_COUNT,
};

/* A ring of the ports that our connections have left in TCP's timewait, oldest first. */
struct vb_spent_ports {
	uint32_t first, end;
	uint32_t generation;
	uint32_t failures; /* in a row, to connect from one */
	struct vb_spent_port {
		uint32_t since_s;
		uint16_t port;
	} at[4096];
};

struct vb_iwarp_device {
	struct vb_device base;
	struct vb_connector connector;
	bool crc, markers, recv_grace;
	uint8_t revision;
	uint32_t last_qpn;
	struct vb_list connections; /* also those that their owners have destroyed */
	struct vb_list callers; /* of all listeners, whose requests are incomplete; oldest first */
	struct vb_spent_ports spent_ports;
};

struct vb_iwarp_qp {
	struct vb_qp base;
	struct vb_mpa_conn *conn;
	struct vb_work changed; /* under the control lock */
};

struct vb_mpa_frame_buffer {
	uint8_t bytes[VB_MPA_MAX_FRAME];
	uint32_t len;
};

struct vb_mpa_lab {
	struct vb_timer gate; /* runs while it is closed */
	bool closed, delaying;
	bool frame_waits, closing;
	uint32_t stalled_events;
	uint32_t recorded; /* the position in the stream up to which it is captured */
	struct vb_stream_capture capture;
};

struct vb_mpa_conn {
	struct vb_conn base;
	enum vb_mpa_state state;
	struct vb_timer deadline;
	struct vb_tcp tcp;
	int error;
	uint32_t generation;
	bool any_port;	   /* the program left the port to us */
	bool spent_port;   /* and it is one that an earlier connection had */
	bool closed_first; /* so TCP's timewait is ours */

	/* From connect or accept until the connection has ended. */
	struct vb_iwarp_qp *qp;
	struct vb_stream *stream;
	struct vb_stream_params params;

	/* Moving the stream's bytes. */
	bool blocked;	  /* until the socket is writable */
	bool send_failed; /* what the peer sent before its reset is still to be read */
	struct vb_work flush;
	uint32_t burst, eager_limit; /* posts since the program polled, and how many go at once */
	struct vb_timer pause;	     /* for the first word, for a receive, or for descriptors */
	uint32_t nudges;
	uint32_t starved_msn;
	uint64_t starved_until; /* 0 while not starved */

	/* It is in its QP's shard, where it only moves bytes. Any step takes the control lock. */
	struct vb_work escalation;
	uint32_t escalated_events;
	long escalated_end; /* the result of the read that ended the input, less one; or 0 */

	/* Telling the owner. */
	struct vb_work report;
	uint32_t events; /* one bit for each enum vb_conn_event_type that it has yet to hear */
	int status;
	bool was_up, ended;
	bool orphaned; /* nobody owns it: it frees itself once it is dead */
	struct vb_list device_node;

	/* A caller is among the device's until its request is whole, and then its listener's. */
	struct vb_mpa_conn *listener;
	struct vb_list caller_node;
	struct vb_list unanswered; /* of a listener */

	struct vb_mpa_frame theirs; /* points into `incoming` */
	struct vb_mpa_frame_buffer incoming, outgoing;
	struct vb_mpa_lab lab;
};

static inline struct vb_iwarp_device *vb_mpa_device(const struct vb_mpa_conn *conn)
{
	return vb_container_of(conn->base.connector, struct vb_iwarp_device, connector);
}

static inline void vb_mpa_claim(const struct vb_mpa_conn *conn)
{
	vb_claim(vb_loop_or_control(conn->flush.loop));
}

static inline void vb_mpa_set_type_of_service(const struct vb_mpa_conn *conn)
{
	vb_tcp_set_type_of_service(&conn->tcp, conn->base.local.any.sa_family,
				   conn->base.options.type_of_service);
}

/* conn.c: the states. */

/* Returns false, having done nothing, if the event means nothing in the current state. */
bool vb_mpa_step(struct vb_mpa_conn *conn, enum vb_mpa_event event);
bool vb_mpa_can(const struct vb_mpa_conn *conn, enum vb_mpa_event event);
void vb_mpa_fail(struct vb_mpa_conn *conn, int error);
/* Parts from the QP, which enters Error if it was ever connected. */
void vb_mpa_release_qp(struct vb_mpa_conn *conn);

/* connector.c: the owner's side. */

extern const struct vb_connector_ops vb_mpa_connector_ops;

struct vb_mpa_conn *vb_mpa_create(struct vb_connector *connector);
void vb_mpa_free(struct vb_mpa_conn *conn);
/* Moves its socket, its work and its pause to another loop. */
int vb_mpa_move(struct vb_mpa_conn *conn, struct vb_loop *to);
/* The owner hears of it once the current call has unwound. */
void vb_mpa_report(struct vb_mpa_conn *conn, enum vb_conn_event_type type);

/* ports.c */

int vb_mpa_bind(struct vb_mpa_conn *conn, const union vb_address *address);
/* Starts TCP's connect. If that fails for the port's sake, it takes another. */
int vb_mpa_connect(struct vb_mpa_conn *conn);
void vb_mpa_retire_port(const struct vb_mpa_conn *conn);

/* listener.c */

#define VB_MPA_REQUEST_WAIT_S 10

bool vb_mpa_take_calls(struct vb_mpa_conn *listener);
void vb_mpa_await_answer(struct vb_mpa_conn *caller);
/* Call once its request has been answered, or it is freed. */
void vb_mpa_leave_listener(struct vb_mpa_conn *caller);
/* Those that were handed up live on. */
void vb_mpa_drop_callers(struct vb_mpa_conn *listener);

/* handshake.c: the request and the reply. */

/* These fill `outgoing` and `params`; -EINVAL for too much private data or too great a depth. */
int vb_mpa_prepare_request(struct vb_mpa_conn *conn, const struct vb_conn_params *params);
int vb_mpa_prepare_reply(struct vb_mpa_conn *conn, const struct vb_conn_params *params,
			 bool reject);
int vb_mpa_send_frame(struct vb_mpa_conn *conn);
bool vb_mpa_read_frame(struct vb_mpa_conn *conn);
/* Completes `params` from an accepting reply. Returns 0, or the cause to terminate with. */
uint16_t vb_mpa_settle(struct vb_mpa_conn *conn);
struct vb_conn_params vb_mpa_peer_params(const struct vb_mpa_conn *conn);

/* pump.c: the stream's bytes. */

/* Starts the stream on the agreed parameters. */
int vb_mpa_pump_start(struct vb_mpa_conn *conn);
void vb_mpa_pump_stop(struct vb_mpa_conn *conn);
bool vb_mpa_pump(struct vb_mpa_conn *conn, uint32_t events);
/* Does, under the control lock, what a shard has left for that. */
void vb_mpa_catch_up(struct vb_mpa_conn *conn);
/* Sends what can be sent, and takes the steps that follow from the stream's condition. */
void vb_mpa_push(struct vb_mpa_conn *conn);
void vb_mpa_send_posted(struct vb_mpa_conn *conn);
void vb_mpa_recv_posted(struct vb_mpa_conn *conn);

/* observe.c */

static inline bool vb_mpa_port_down(const struct vb_mpa_conn *conn)
{
	return vb_lab.packets && conn->base.connector->device->lab.port_down;
}

static inline bool vb_mpa_in_lab(const struct vb_mpa_conn *conn)
{
	return vb_unlikely(vb_lab.packets | conn->lab.closed | conn->lab.frame_waits);
}

/* These return true if the frame, bytes or half-close must wait. They are then tried again. */
bool vb_mpa_lab_holds_frame(struct vb_mpa_conn *conn);
bool vb_mpa_lab_holds_output(struct vb_mpa_conn *conn, const struct iovec *iov, size_t len);
bool vb_mpa_lab_holds_close(struct vb_mpa_conn *conn);
/* `result` is that of a read into `iov`. */
void vb_mpa_lab_received(struct vb_mpa_conn *conn, const struct iovec *iov, long result);
/* Ignores the socket until the port is up again. */
void vb_mpa_lab_stall(struct vb_mpa_conn *conn);
void vb_mpa_lab_stop(struct vb_mpa_conn *conn);
void vb_iwarp_qp_peer(struct vb_qp *qp, struct vb_qp_peer *peer);

#endif
