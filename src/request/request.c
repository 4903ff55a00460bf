#include "request/request.h"

#include <string.h>

#include "base/alloc.h"
#include "base/loop.h"
#include "base/notifier.h"
#include "base/timer.h"

struct verbatim_queue {
	struct vb_list finished;
	struct vb_notifier notifier;
	int fd; /* as handed to the program */
	struct vb_condition filled;
	size_t users; /* uncollected requests and waiting threads */
};

_Static_assert(sizeof(struct vb_request) <= sizeof(((struct verbatim_request *)0)->internal),
	       "a public request must have room for ours");

static struct vb_request *inside(struct verbatim_request *request)
{
	return (struct vb_request *)request->internal;
}

static uint64_t deadline_after(int timeout_ms)
{
	return timeout_ms < 0 ? VB_NEVER : vb_now() + (uint64_t)timeout_ms * VB_MILLISECOND;
}

/* Returns false once the deadline has passed. */
static bool sleep_on(struct vb_condition *condition, uint64_t deadline)
{
	return vb_wait(condition, deadline) != -ETIMEDOUT;
}

static void await(struct vb_request *request, int timeout_ms)
{
	uint64_t deadline = deadline_after(timeout_ms);

	vb_work_run(false);
	while (request->status == VERBATIM_PENDING && sleep_on(&request->finished, deadline))
		;
}

static void collect(struct vb_request *request)
{
	struct verbatim_queue *queue = request->queue;

	if (!queue)
		return;
	request->queue = NULL;
	vb_list_remove(&request->node);
	queue->users--;
	if (vb_list_empty(&queue->finished))
		vb_notifier_clear(&queue->notifier);
}

int vb_call_begin(struct vb_call *call, struct verbatim_request *request)
{
	struct vb_request *ours;

	*call = (struct vb_call){ 0 };
	if (!request)
		request = &call->blocking;
	ours = inside(request);
	vb_lock();
	if (ours->status == VERBATIM_PENDING || ours->queue)
		return VERBATIM_REQUEST_IN_USE;
	memset(ours, 0, offsetof(struct vb_request, queue));
	ours->status = VERBATIM_PENDING;
	ours->queue = request->queue;
	if (ours->queue)
		ours->queue->users++;
	call->request = ours;
	return 0;
}

int vb_call_end(struct vb_call *call, int error)
{
	struct vb_request *request = call->request;

	if (error && request) {
		request->status = error;
		collect(request);
	} else if (request == inside(&call->blocking)) {
		await(request, VERBATIM_FOREVER);
		error = request->status;
	}
	vb_unlock();
	return error;
}

void vb_request_finish(struct vb_request *request, int status)
{
	struct verbatim_queue *queue = request->queue;

	vb_list_remove(&request->node);
	request->status = status;
	vb_wake_all(&request->finished);
	if (!queue)
		return;
	vb_list_append(&queue->finished, &request->node);
	vb_notifier_set(&queue->notifier);
	vb_wake_all(&queue->filled);
}

void vb_requests_cancel(struct vb_list *requests)
{
	struct vb_request *request;

	while ((request = vb_list_first(requests, struct vb_request, node)))
		request->cancel(request);
}

VB_EXPORT int verbatim_request_wait(struct verbatim_request *request, int timeout_ms)
{
	struct vb_request *ours = inside(request);
	int status;

	vb_lock();
	if (timeout_ms)
		await(ours, timeout_ms);
	status = ours->status;
	if (status != VERBATIM_PENDING)
		collect(ours);
	vb_unlock();
	return status;
}

VB_EXPORT int verbatim_request_test(struct verbatim_request *request)
{
	return verbatim_request_wait(request, 0);
}

VB_EXPORT int verbatim_request_cancel(struct verbatim_request *request)
{
	struct vb_request *ours = inside(request);
	bool pending;

	vb_lock();
	/* It has no `cancel` while the call that starts it waits for the hub. */
	pending = ours->status == VERBATIM_PENDING && ours->cancel;
	if (pending)
		ours->cancel(ours);
	vb_unlock();
	return pending ? VERBATIM_OK : VERBATIM_WRONG_STATE;
}

VB_EXPORT int verbatim_queue_create(struct verbatim_queue **queue)
{
	struct verbatim_queue *created = vb_alloc(sizeof(*created));
	int error;

	if (!created)
		return -ENOMEM;
	vb_list_init(&created->finished);
	vb_lock();
	error = vb_notifier_open(&created->notifier);
	created->fd = created->notifier.fd;
	vb_unlock();
	if (error)
		vb_free(created);
	else
		*queue = created;
	return error;
}

VB_EXPORT int verbatim_queue_destroy(struct verbatim_queue *queue)
{
	bool busy;

	if (!queue)
		return 0;
	vb_lock();
	busy = queue->users > 0;
	if (!busy) {
		vb_notifier_close(&queue->notifier, queue->fd);
		vb_free(queue);
	}
	vb_unlock();
	return busy ? -EBUSY : 0;
}

VB_EXPORT int verbatim_queue_fd(const struct verbatim_queue *queue)
{
	return queue->fd;
}

VB_EXPORT struct verbatim_request *verbatim_queue_next(struct verbatim_queue *queue, int timeout_ms)
{
	uint64_t deadline = deadline_after(timeout_ms);
	struct vb_request *request;

	vb_lock();
	queue->users++;
	while (timeout_ms && vb_list_empty(&queue->finished) && sleep_on(&queue->filled, deadline))
		;
	queue->users--;
	request = vb_list_first(&queue->finished, struct vb_request, node);
	if (request)
		collect(request);
	vb_unlock();
	return request ? vb_container_of(request, struct verbatim_request, internal) : NULL;
}

VB_EXPORT const char *verbatim_strerror(int status)
{
	static const struct {
		int status;
		const char *text;
	} texts[] = {
		{ VERBATIM_OK, "success" },
		{ VERBATIM_PENDING, "not finished yet" },
		{ VERBATIM_CANCELLED, "cancelled" },
		{ VERBATIM_TIMED_OUT, "timed out" },
		{ VERBATIM_NO_PATH, "no path to the peer" },
		{ VERBATIM_NO_SERVICE, "no such service" },
		{ VERBATIM_STALE, "stale connection" },
		{ VERBATIM_REJECTED, "rejected by the peer" },
		{ VERBATIM_REFUSED, "refused by the peer's connection manager" },
		{ VERBATIM_RESET, "connection aborted by the peer" },
		{ VERBATIM_WRONG_STATE, "not allowed in this state" },
		{ VERBATIM_UNKNOWN_QP, "no such QP" },
		{ VERBATIM_REQUEST_IN_USE, "the request is still in use" },
	};

	for (size_t i = 0; i < VB_COUNT(texts); i++)
		if (texts[i].status == status)
			return texts[i].text;
	return strerror(-status);
}
