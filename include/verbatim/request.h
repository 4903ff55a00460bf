/*
 * Statuses, requests and completion queues: what all of verbatim's asynchronous calls share.
 *
 * A call that can wait takes a request as its last argument.
 *  - Given NULL, it blocks, and returns the operation's status.
 *  - Given a request, it returns at once. A negative status means that it was refused, and the
 *    request is not used. After VERBATIM_OK the request finishes exactly once, also if it is
 *    cancelled or its object is destroyed.
 *
 * Every call may be made from any thread, and a blocked call holds up no other.
 */
#ifndef VERBATIM_REQUEST_H
#define VERBATIM_REQUEST_H

#include <errno.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A status is one of these, or another negative errno value with its usual meaning. */
enum verbatim_status {
	VERBATIM_OK = 0,
	VERBATIM_PENDING = 1,		     /* the request has not finished */
	VERBATIM_CANCELLED = -ECANCELED,     /* also when its object was destroyed */
	VERBATIM_TIMED_OUT = -ETIMEDOUT,     /* the peer did not answer */
	VERBATIM_NO_PATH = -EHOSTUNREACH,    /* no route or path leads to the peer */
	VERBATIM_NO_SERVICE = -ECONNREFUSED, /* nothing listens there */
	VERBATIM_STALE = -ESTALE,	     /* the peer has an earlier connection of this QP */
	VERBATIM_REJECTED = -ECONNABORTED,   /* by the peer's program, perhaps with data */
	VERBATIM_REFUSED = -EPROTO,	     /* by the peer's connection manager */
	VERBATIM_RESET = -ECONNRESET,	     /* the peer aborted the connection */
	VERBATIM_WRONG_STATE = -EBADFD,	     /* the object's state does not allow the call */
	VERBATIM_UNKNOWN_QP = -ENXIO,	     /* the device has no QP of that number */
	VERBATIM_REQUEST_IN_USE = -EALREADY, /* it is pending, or waits in its queue */
};

/* Readable text for any status. */
const char *verbatim_strerror(int status);

/* Collects finished requests, in the order in which they finish. */
struct verbatim_queue;

/*
 * The caller owns a request, and zeroes it before its first use. It must stay in place from the
 * call that starts it until it is collected, by verbatim_queue_next or verbatim_request_wait, and
 * can then be freed or used again.
 */
struct verbatim_request {
	struct verbatim_queue *queue; /* where it goes when it finishes; may be NULL */
	void *context;		      /* the caller's own */
	uint64_t internal[14];
};

#define VERBATIM_FOREVER (-1)

/*
 * Waits up to `timeout_ms` for a request. Returns VERBATIM_PENDING if it has not finished by then.
 * Otherwise collects it, taking it out of its queue, and returns its status, as often as asked.
 */
int verbatim_request_wait(struct verbatim_request *request, int timeout_ms);

/* The same without waiting. */
int verbatim_request_test(struct verbatim_request *request);

/*
 * Makes a pending request finish with VERBATIM_CANCELLED before this returns. One that has already
 * finished keeps its status, and the call returns VERBATIM_WRONG_STATE.
 */
int verbatim_request_cancel(struct verbatim_request *request);

int verbatim_queue_create(struct verbatim_queue **queue);

/* Fails with -EBUSY while a request that names the queue is uncollected, or a thread waits. */
int verbatim_queue_destroy(struct verbatim_queue *queue);

/* For poll or epoll: readable exactly while a finished request waits. Do not read or close it. */
int verbatim_queue_fd(const struct verbatim_queue *queue);

/*
 * Collects the oldest finished request, waiting up to `timeout_ms` for one; NULL if there is none.
 * verbatim_request_test gives its status.
 */
struct verbatim_request *verbatim_queue_next(struct verbatim_queue *queue, int timeout_ms);

#ifdef __cplusplus
}
#endif

#endif
