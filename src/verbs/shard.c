/* A device's shards, and moving objects between them. */
#include "base/alloc.h"
#include "observe/observe.h"
#include "verbs/cq.h"
#include "verbs/srq.h"
#include "verbs/transport.h"

/* Apart from other shards' in the cache. */
struct away_shard {
	uint8_t before[VB_CACHE_LINE];
	struct vb_shard shard;
	struct vb_counters counters;
	uint8_t after[VB_CACHE_LINE];
};

#define FIRST_SAMPLE_INTERVAL 32
#define LONGEST_SAMPLE_INTERVAL (1U << 22)
/* One thread that sets things up for another is no contention. */
#define HANDOVERS_OF_CONTENTION 4

static void shard_init(struct vb_shard *shard, struct vb_device *device, struct vb_loop *loop,
		       struct vb_counters *counters)
{
	*shard = (struct vb_shard){ .loop = loop, .device = device, .counters = counters };
	vb_list_init(&shard->queues);
	device->shards[loop->index] = shard;
}

void vb_shards_init(struct vb_device *device)
{
	shard_init(&device->home, device, &vb_control_loop, &device->counters);
}

struct vb_shard *vb_shard_at(struct vb_device *device, uint32_t index)
{
	return index < VB_MAX_LOOPS ? device->shards[index] : NULL;
}

static struct vb_shard *shard_for_thread(struct vb_device *device)
{
	struct vb_loop *loop = vb_loop_for_thread();

	if (!loop || device->shards[loop->index])
		return loop ? device->shards[loop->index] : NULL;

	struct away_shard *away = vb_alloc(sizeof(*away));

	if (!away)
		return NULL;
	shard_init(&away->shard, device, loop, &away->counters);
	loop->users++;
	return &away->shard;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name to declare. */
#define FOR_EACH_AWAY(shard, device)                                                               \
	for (struct vb_shard * shard, *const *at = &(device)->shards[1];                           \
	     at < &(device)->shards[VB_MAX_LOOPS]; at++)                                           \
		if ((shard = *at))
/* NOLINTEND(bugprone-macro-parentheses) */

void vb_counters_add(struct vb_counters *sum, const struct vb_counters *part)
{
	union vb_counter_list total = { *sum }, more = { *part };

	for (size_t i = 0; i < VB_COUNTER_COUNT; i++)
		total.at[i] += more.at[i];
	*sum = total.named;
}

struct vb_counters vb_device_counters(const struct vb_device *device)
{
	struct vb_counters sum = device->counters;

	vb_claim_all();
	FOR_EACH_AWAY(shard, device)
		vb_counters_add(&sum, shard->counters);
	return sum;
}

void vb_shards_free(struct vb_device *device)
{
	device->counters = vb_device_counters(device);
	FOR_EACH_AWAY(shard, device) {
		device->shards[shard->loop->index] = NULL;
		shard->loop->users--;
		vb_hash_clear(&shard->qps);
		vb_free(vb_container_of(shard, struct away_shard, shard));
	}
	if (!device->home.qps.count)
		vb_hash_clear(&device->home.qps);
}

void vb_placement_lock_without_bias(const struct vb_placement *placement)
{
	vb_lock_without_bias(vb_thread.held);
	while (vb_thread.held != vb_placement_loop(placement)) {
		vb_unlock();
		vb_loop_lock(vb_placement_loop(placement));
	}
}

bool vb_placement_trylock_without_bias(const struct vb_placement *placement)
{
	if (!vb_trylock_without_bias(vb_thread.held))
		return false;
	if (vb_thread.held == vb_placement_loop(placement))
		return true;
	vb_unlock();
	return false;
}

static void place(struct vb_placement *placement, struct vb_shard *shard)
{
	placement->shard = shard;
	atomic_store_explicit(&placement->loop, shard->loop, memory_order_relaxed);
}

static void leave_shard(struct vb_placement *queue)
{
	queue->shard->loop->queues--;
	vb_list_remove(&queue->node);
}

static void place_queue(struct vb_placement *queue, struct vb_shard *shard)
{
	if (vb_list_linked(&queue->node))
		leave_shard(queue);
	place(queue, shard);
	shard->loop->queues++;
	vb_list_append(&shard->queues, &queue->node);
}

static void place_qp(struct vb_qp *qp, struct vb_shard *shard)
{
	place(&qp->placement, shard);
	qp->counters = vb_shard_is_home(shard) ? &qp->port_device->counters : shard->counters;
	qp->loop_bit = shard->loop->bit;
	vb_qp_forget_regions(qp);
	vb_work_move(&qp->overrun, shard->loop);
}

void vb_placement_init(struct vb_placement *placement, struct vb_device *device)
{
	vb_list_init(&placement->ties);
	place_queue(placement, &device->home);
}

void vb_placement_fini(struct vb_placement *placement)
{
	vb_placement_claim(placement);
	leave_shard(placement);
	place(placement, &placement->shard->device->home);
}

static void add_to_group(struct vb_list *group, struct vb_placement *queue)
{
	if (queue && !vb_list_linked(&queue->visit))
		vb_list_append(group, &queue->visit);
}

/* Each QP has one tie that is its first, and so is seen once. */
static bool is_first(const struct vb_tie *tie)
{
	return tie == tie->qp->ties;
}

/* Lists the CQs and SRQs that have to move with this one. */
static void find_group(struct vb_list *group, struct vb_placement *start)
{
	add_to_group(group, start);
	vb_list_for_each(queue, group, struct vb_placement, visit)
		vb_list_for_each(tie, &queue->ties, struct vb_tie, node)
			for (size_t i = 0; i < VB_COUNT(tie->qp->ties); i++)
				add_to_group(group, tie->qp->ties[i].queue);
}

/* Asks every QP, so that all of them get ready at once. */
static int prepare_group(const struct vb_list *group, struct vb_shard *to)
{
	int outcome = 0;

	vb_list_for_each(queue, group, struct vb_placement, visit) {
		if (queue->pins)
			return -EPERM;
		vb_list_for_each(tie, &queue->ties, struct vb_tie, node) {
			const struct vb_transport *transport = to->device->transport;
			int err = transport->qp_prepare_move && is_first(tie) &&
						  !vb_qp_inherited(tie->qp)
					  ? transport->qp_prepare_move(tie->qp, to)
					  : 0;

			if (!vb_device_is_head(tie->qp->port_device))
				return -EPERM;
			if (err && err != -EINPROGRESS)
				return err;
			outcome = err ? err : outcome;
		}
	}
	return outcome;
}

static void move_qp(struct vb_qp *qp, struct vb_shard *to)
{
	struct vb_shard *from = qp->placement.shard;

	place_qp(qp, to);
	if (vb_qp_inherited(qp))
		return;
	vb_hash_remove(&from->qps, &qp->in_shard);
	vb_hash_insert(&to->qps, &qp->in_shard, qp->by_number.key);
	to->device->transport->qp_moved(qp, from);
}

/* Going home cannot fail. -EINPROGRESS means that a later try may succeed. */
static int move(struct vb_placement *start, struct vb_shard *to)
{
	struct vb_list group = VB_LIST_INIT(group);
	int err;

	if (start->shard == to)
		return 0;
	vb_placement_claim(start);
	vb_claim(to->loop);
	find_group(&group, start);
	err = vb_shard_is_home(to) ? 0 : prepare_group(&group, to);
	for (struct vb_list *node; (node = vb_list_pop(&group));) {
		struct vb_placement *queue = vb_container_of(node, struct vb_placement, visit);

		if (err)
			continue;
		place_queue(queue, to);
		vb_list_for_each(tie, &queue->ties, struct vb_tie, node)
			if (is_first(tie))
				move_qp(tie->qp, to);
	}
	return err;
}

void vb_placement_go_home(struct vb_placement *placement)
{
	move(placement, &placement->shard->device->home);
}

void vb_qp_go_home(struct vb_qp *qp)
{
	if (qp->ties[0].queue)
		vb_placement_go_home(qp->ties[0].queue);
}

void vb_qp_set_port(struct vb_qp *qp, struct vb_device *port_device)
{
	if (port_device == qp->port_device)
		return;
	vb_qp_go_home(qp);
	qp->port_device = port_device;
	qp->counters = &port_device->counters;
}

void vb_shards_evacuate(struct vb_device *device)
{
	FOR_EACH_AWAY(shard, device)
		while (!vb_list_empty(&shard->queues))
			move(vb_list_first(&shard->queues, struct vb_placement, node),
			     &device->home);
}

void vb_shards_forget(struct vb_device *device)
{
	vb_shards_evacuate(device);
	FOR_EACH_AWAY(shard, device)
		vb_hash_clear(&shard->qps);
	vb_hash_clear(&device->home.qps);
}

static bool gather(struct vb_qp *qp, struct vb_shard *shard)
{
	for (size_t i = 0; i < VB_COUNT(qp->ties); i++)
		if (qp->ties[i].queue && move(qp->ties[i].queue, shard))
			return false;
	place_qp(qp, shard);
	return true;
}

void vb_qp_choose_shard(struct vb_qp *qp)
{
	struct vb_shard *home = &qp->device->home, *shard = home;
	bool is_xrc = qp->ibv.qp_type == IBV_QPT_XRC_SEND || qp->ibv.qp_type == IBV_QPT_XRC_RECV;

	qp->ties[0].queue = qp->send_cq ? &qp->send_cq->placement : NULL;
	qp->ties[1].queue = qp->recv_cq ? &qp->recv_cq->placement : NULL;
	qp->ties[2].queue = qp->srq ? &qp->srq->placement : NULL;
	for (size_t i = 0; !is_xrc && shard == home && i < VB_COUNT(qp->ties); i++)
		if (qp->ties[i].queue)
			shard = qp->ties[i].queue->shard;
	vb_claim(shard->loop);
	if (!gather(qp, shard))
		gather(qp, home);
}

void vb_qp_enlist(struct vb_qp *qp, uint64_t key)
{
	vb_hash_insert(&qp->device->qps, &qp->by_number, key);
	vb_hash_insert(&qp->placement.shard->qps, &qp->in_shard, key);
	for (size_t i = 0; i < VB_COUNT(qp->ties); i++) {
		qp->ties[i].qp = qp;
		if (qp->ties[i].queue)
			vb_list_append(&qp->ties[i].queue->ties, &qp->ties[i].node);
	}
}

void vb_qp_delist(struct vb_qp *qp)
{
	if (!vb_qp_inherited(qp)) {
		vb_hash_remove(&qp->device->qps, &qp->by_number);
		vb_hash_remove(&qp->placement.shard->qps, &qp->in_shard);
	}
	for (size_t i = 0; i < VB_COUNT(qp->ties); i++)
		vb_list_remove(&qp->ties[i].node);
	place_qp(qp, &qp->device->home);
}

/* If so, the threads that contend share these very queues, and would all follow them. */
static bool is_all_there_is(struct vb_placement *queue)
{
	struct vb_list group = VB_LIST_INIT(group);
	uint32_t count = 0;

	find_group(&group, queue);
	while (vb_list_pop(&group))
		count++;
	return count == vb_control_loop.queues;
}

static int move_to_own_shard(struct vb_placement *queue)
{
	struct vb_shard *shard;

	vb_placement_claim(queue);
	if (!vb_loop_at(1) && is_all_there_is(queue))
		return 0;
	shard = shard_for_thread(queue->shard->device);
	return shard ? move(queue, shard) : -ENOMEM;
}

/* Threads that share what is tied together would take it from each other, ever more rarely. */
static void move_to_poller(struct vb_work *work)
{
	struct vb_cq *cq = vb_container_of(work, struct vb_cq, affinity.move);
	struct vb_affinity *affinity = &cq->affinity;

	if (affinity->poller != &vb_thread || vb_lab.verbs)
		return;

	int err = move_to_own_shard(&cq->placement);

	if (affinity->sample_interval < LONGEST_SAMPLE_INTERVAL)
		affinity->sample_interval +=
			affinity->sample_interval / (err == -EINPROGRESS ? 8 : 1);
	affinity->handovers = vb_placement_loop(&cq->placement)->mutex.handovers;
	if (err == -EINPROGRESS)
		affinity->handovers -= HANDOVERS_OF_CONTENTION;
}

void vb_affinity_init(struct vb_affinity *affinity)
{
	affinity->polls_to_sample = affinity->sample_interval = FIRST_SAMPLE_INTERVAL;
	affinity->move.run = move_to_poller;
}

void vb_affinity_sample(struct vb_affinity *affinity)
{
	const struct vb_loop *loop = vb_thread.held;

	affinity->polls_to_sample = affinity->sample_interval;
	if (vb_container_of(affinity, struct vb_cq, affinity)->object.destroyed)
		return;
	if (affinity->poller != &vb_thread || loop == vb_thread.shard) {
		affinity->poller = &vb_thread;
		affinity->handovers = loop->mutex.handovers;
	} else if (vb_thread.shard ||
		   loop->mutex.handovers - affinity->handovers >= HANDOVERS_OF_CONTENTION) {
		vb_work_escalate(&affinity->move);
	}
}
