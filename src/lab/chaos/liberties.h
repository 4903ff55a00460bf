/* The liberties that --chaos takes, and the record of the latest, which a run's processes share. */
#ifndef VB_LAB_CHAOS_LIBERTIES_H
#define VB_LAB_CHAOS_LIBERTIES_H

#include <stdatomic.h>
#include <stdint.h>

enum vb_liberty {
	VB_LIBERTY_LATE_START,
	VB_LIBERTY_LATE_ANSWER,
	VB_LIBERTY_RUBBISH,
	VB_LIBERTY_END_FIRST,
	VB_LIBERTY_LATE_SEND_COMPLETION,
	VB_LIBERTY_LATE_RECEIVE_COMPLETION,
	VB_LIBERTY_BEFORE_ARMING,
	VB_LIBERTY_AFTER_ARMING,
	VB_LIBERTY_LATE_EVENT,
	VB_LIBERTY_LOSS,
	VB_LIBERTY_REORDERING,
	VB_LIBERTY_FAILED_FIELDS,
	VB_LIBERTY_COUNT
};

struct vb_liberty_log {
	atomic_uint count; /* of all, of which the entries are the latest */
	struct vb_liberty_entry {
		atomic_uint pid, qpn, liberty;
	} entries[1024];
};

/* Prints the last few on one QP of this process, or with 0 those of any. */
void vb_liberties_tell(struct vb_liberty_log *log, uint32_t qpn);
/* Prints what the seed makes of the adapter and the network. */
void vb_chaos_tell_traits(uint64_t seed);

#endif
