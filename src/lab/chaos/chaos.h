/*
 * --chaos: what the specifications let an adapter do, done often, and nothing else. chaos.c has the
 * dice and takes the liberties of time, for as long as delays.c says; memory.c takes those with the
 * program's memory.
 */
#ifndef VB_LAB_CHAOS_CHAOS_H
#define VB_LAB_CHAOS_CHAOS_H

#include "base/hash.h"
#include "lab/chaos/liberties.h"
#include "observe/observe.h"
#include "verbs/qp.h"

extern struct vb_chaos {
	/* The same in every process of a run. */
	uint32_t traits; /* enum vb_adapter_trait */
	bool is_slow, loses_packets;

	uint64_t random;
	uint32_t chances; /* that belong to no QP */
	struct vb_liberty_log *log;
	struct vb_hash spoilt;	    /* receive buffers, by address */
	struct vb_list withholding; /* QPs with a request that starts late, oldest first */
} vb_chaos;

extern const struct vb_observer vb_chaos_observer;

void vb_chaos_start(void);
struct vb_chaos vb_chaos_of_seed(uint64_t seed);
uint32_t vb_chaos_roll(uint32_t sides);
/* True about once in `odds` at first, and ever more rarely, so that long runs stay quick. */
bool vb_chaos_dares(uint32_t *chances, uint32_t odds);
void vb_liberty_note(enum vb_liberty liberty, uint32_t qpn);

/* delays.c. The second is for what may happen to every message. */
uint64_t vb_chaos_random_delay(void);
uint64_t vb_chaos_allowed_delay(bool ends_by_polling);
/* For each poll that finds nothing. True if something that is held should now be let go. */
bool vb_chaos_has_waited_enough(void);

/* memory.c. `qp` is NULL for an SRQ. Spoiling a buffer twice does nothing. */
void vb_chaos_spoil(const struct vb_device *device, const struct vb_qp *qp,
		    const struct ibv_sge *buffer);
void vb_chaos_restore(struct vb_qp *qp, const struct ibv_sge *buffer);
/* For receives that will never be taken. `qp` is NULL if their memory is no longer ours to touch.
 */
void vb_chaos_restore_queue(struct vb_qp *qp, const struct vb_queue *queue);
void vb_chaos_write_lands(const struct vb_qp *qp, const struct vb_span *span, const void *from,
			  bool *placed);
void vb_chaos_polled(const struct vb_cq *cq, struct vb_completion *completion);

#endif
