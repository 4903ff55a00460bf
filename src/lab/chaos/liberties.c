#include <unistd.h>

#include "base/log.h"
#include "lab/chaos/chaos.h"

#define TOLD 8

static const char *const deeds[VB_LIBERTY_COUNT] = {
	[VB_LIBERTY_LATE_START] = "started a request late, and read its buffers only then",
	[VB_LIBERTY_LATE_ANSWER] = "answered a read or an atomic after later requests",
	[VB_LIBERTY_RUBBISH] = "put rubbish in the buffer of a receive that had not completed",
	[VB_LIBERTY_END_FIRST] = "placed the end of a write before its beginning",
	[VB_LIBERTY_LATE_SEND_COMPLETION] = "held a request's completion back",
	[VB_LIBERTY_LATE_RECEIVE_COMPLETION] = "held a receive's completion back",
	[VB_LIBERTY_BEFORE_ARMING] = "let a completion land just before its CQ was armed",
	[VB_LIBERTY_AFTER_ARMING] = "let a completion land just after its CQ was armed",
	[VB_LIBERTY_LATE_EVENT] = "held an rdma_cm event back",
	[VB_LIBERTY_LOSS] = "lost an unreliable packet",
	[VB_LIBERTY_REORDERING] = "let a datagram be overtaken",
	[VB_LIBERTY_FAILED_FIELDS] = "put rubbish in the opcode and flags of a failed completion",
};

void vb_liberty_note(enum vb_liberty liberty, uint32_t qpn)
{
	struct vb_liberty_log *log = vb_chaos.log;
	struct vb_liberty_entry *entry = &log->entries[(log->count - 1) % VB_COUNT(log->entries)];
	unsigned pid = (unsigned)getpid();

	/* A flush would otherwise push out what led to it. */
	if (entry->pid == pid && entry->qpn == qpn && entry->liberty == liberty)
		return;
	entry = &log->entries[log->count++ % VB_COUNT(log->entries)];
	entry->pid = pid;
	entry->qpn = qpn;
	entry->liberty = liberty;
}

void vb_liberties_tell(struct vb_liberty_log *log, uint32_t qpn)
{
	const struct vb_liberty_entry *chosen[TOLD];
	unsigned end = log->count, found = 0;

	for (unsigned age = 1; age <= VB_MIN(end, VB_COUNT(log->entries)) && found < TOLD; age++) {
		const struct vb_liberty_entry *entry =
			&log->entries[(end - age) % VB_COUNT(log->entries)];

		if (!qpn || (entry->qpn == qpn && entry->pid == (unsigned)getpid()))
			chosen[found++] = entry;
	}
	while (found--)
		vb_print("on QP %#x of process %u, chaos %s", chosen[found]->qpn,
			 chosen[found]->pid, deeds[chosen[found]->liberty % VB_LIBERTY_COUNT]);
}

void vb_chaos_tell_traits(uint64_t seed)
{
	struct vb_chaos chaos = vb_chaos_of_seed(seed);

	vb_print("this seed's adapter %s queue sizes, %s an event for what came before arming, and "
		 "%s a destroyed QP's completions; its network is %s and %s",
		 chaos.traits & VB_ROUNDS_QUEUES_UP ? "rounds up" : "keeps to",
		 chaos.traits & VB_ARMING_SEES_OLD_COMPLETIONS ? "raises" : "never raises",
		 chaos.traits & VB_KEEPS_DEAD_QPS_COMPLETIONS ? "keeps" : "removes",
		 chaos.is_slow ? "slow" : "quick",
		 chaos.loses_packets ? "loses unreliable packets" : "loses nothing");
}
