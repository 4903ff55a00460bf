/*
 * request/ is the inside of <verbatim/request.h>. A public call that can wait has this shape:
 *
 *	struct vb_call call;
 *	int error = vb_call_begin(&call, request);
 *
 *	if (!error)
 *		error = start_something(object, call.request);
 *	return vb_call_end(&call, error);
 *
 * On success start_something has set the request's `cancel`, and vb_request_finish follows exactly
 * once, at once or later. On failure it has kept no pointer to the request. Nothing here allocates.
 */
#ifndef VB_REQUEST_REQUEST_H
#define VB_REQUEST_REQUEST_H

#include <verbatim/request.h>

#include "base/list.h"
#include "base/lock.h"

/* Lives in the public request's `internal`. */
struct __attribute__((may_alias)) vb_request {
	/* For the operation, and zeroed as it begins. */
	void (*cancel)(struct vb_request *request); /* stops it, and calls vb_request_finish */
	void *object;
	void *arguments[3];
	struct vb_list node; /* unlinked by vb_request_finish */

	struct verbatim_queue *queue; /* until it is collected */
	struct vb_condition finished;
	int status;
};

struct vb_call {
	struct vb_request *request;
	struct verbatim_request blocking; /* stands in when the caller gives none */
};

/* Takes the lock, even when it fails. */
int vb_call_begin(struct vb_call *call, struct verbatim_request *request);
/* Waits if the call is a blocking one, releases the lock, and gives what the call returns. */
int vb_call_end(struct vb_call *call, int error);

/* `status` is 0 or a negative errno. The request is the caller's again: do not touch it. */
void vb_request_finish(struct vb_request *request, int status);

/* Cancels each request of a list that is linked through `node`. */
void vb_requests_cancel(struct vb_list *requests);

#endif
