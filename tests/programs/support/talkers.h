/* Threads that each keep one QP busy, until the library has given each a shard. */
#ifndef VB_TESTS_TALKERS_H
#define VB_TESTS_TALKERS_H

#include <pthread.h>
#include <stdatomic.h>

#include "support/qp_end.h"

/* Talkers use the start of each end's memory, up to here. */
#define TALK_MEMORY 65536UL

/* Set the first two members, and zero the rest. */
struct talker {
	struct qp_end *end;
	const struct qp_end *peer;

	pthread_t thread;
	struct ibv_ah *ah;
	_Atomic uint32_t sent, received;
	uint32_t unreaped;
	atomic_bool stopping;
	bool heard_last;
};

/* For each end, before its peer starts. */
void talkers_post_receives(struct qp_end *end);
/* Each sends numbered messages, and on RC reads too, and checks the order of those that come. */
void talkers_start(struct talker *talkers, int count);
/* Returns once the process has this many threads, and each talker has heard plenty since. */
void talkers_await_threads(struct talker *talkers, int count, int threads);
/* The peers must be stopping too. It leaves receives posted, of which no wr_id is 0. */
void talkers_stop(struct talker *talkers, int count);
/* All of these, for two ends of this process that have no shard yet. */
void give_shards(struct qp_end *one, struct qp_end *other);

#endif
