/* Tests with several processes: each forked child is a remote of its parent, and the reverse. */
#ifndef VB_TESTS_REMOTE_H
#define VB_TESTS_REMOTE_H

#include <sys/types.h>

#include "support/qp_end.h"

#define REMOTE_MEMORY (4 * 1024 * 1024UL)

struct remote {
	pid_t pid;
	int socket;
	/* After remote_meet(), a stand-in for the other's end: enough to address requests to. */
	struct qp_end end;
	struct ibv_qp qp;
	struct ibv_mr mr;
};

/* Opens the device, and an end on it with REMOTE_MEMORY bytes. */
void local_open(struct qp_end *end, enum ibv_qp_type type);
void local_close(struct qp_end *end);

/* Runs `body` in a child, where a failed assertion aborts. It dies with its parent. */
void remote_start(struct remote *child, void (*body)(struct remote *parent));
/* The child must exit successfully. */
void remote_finish(struct remote *child);
/* These return once the signal has taken effect. */
void remote_kill(struct remote *child);
void remote_stop(const struct remote *child);
void remote_continue(const struct remote *child);

/* Both sides call each of these. Meeting exchanges addresses; connecting also goes to RTS. */
void remote_meet(struct remote *other, const struct qp_end *own);
void remote_connect(struct remote *other, struct qp_end *own);
void remote_sync(const struct remote *other);

void remote_tell(const struct remote *other, uint64_t word);
uint64_t remote_hear(const struct remote *other);

#endif
