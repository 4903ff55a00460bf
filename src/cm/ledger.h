/*
 * The ledger: what it takes to end each of a process's connections. The process keeps it in memory
 * that outlives it, and the hub reads it once the process is dead.
 */
#ifndef VB_CM_LEDGER_H
#define VB_CM_LEDGER_H

#include "mad/mad.h"
#include "wire/cm.h"

#define VB_CM_MAX_CONNECTIONS (1u << 18)

enum vb_cm_state {
	VB_CM_IDLE,
	VB_CM_LISTEN,
	VB_CM_REQ_SENT,
	VB_CM_REQ_RECEIVED,
	VB_CM_REP_SENT,
	VB_CM_REP_RECEIVED,
	VB_CM_ESTABLISHED,
	VB_CM_DREQ_SENT,
	VB_CM_DREQ_RECEIVED,
	VB_CM_SIDR_SENT,
	VB_CM_SIDR_RECEIVED,
	VB_CM_TIMEWAIT, /* over, however it ended, but still known when its messages come late */
	VB_CM_DONE,
	VB_CM_STATE_COUNT
};

struct vb_cm_record {
	uint32_t state;
	uint32_t local_id;
	uint32_t remote_id;
	uint32_t remote_qpn;
	uint64_t tid; /* of the exchange under way */
	uint64_t service_id;
	uint64_t local_guid;
	struct vb_mad_addr peer;
	uint32_t next_free; /* the ledger's own */
};

/* Zeroed but for its capacity, it is empty. Only the part in use is ever touched. */
struct vb_cm_ledger {
	uint32_t capacity; /* the records that there is memory for */
	uint32_t used;
	uint32_t first_free; /* an index plus one */
	struct vb_cm_record records[VB_CM_MAX_CONNECTIONS];
};

static inline size_t vb_cm_ledger_size(uint32_t capacity)
{
	return offsetof(struct vb_cm_ledger, records) + capacity * sizeof(struct vb_cm_record);
}

/* NULL if the ledger is full. */
struct vb_cm_record *vb_cm_ledger_open(struct vb_cm_ledger *ledger);
void vb_cm_ledger_close(struct vb_cm_ledger *ledger, struct vb_cm_record *entry);
/* The entry makes sense at whichever instruction the process is killed. */
void vb_cm_ledger_update(struct vb_cm_record *entry, const struct vb_cm_record *record);

/* Builds what the peer is owed if the connection ends now. Returns false if that is nothing. */
bool vb_cm_goodbye(struct vb_cm_message *goodbye, const struct vb_cm_record *record);

#endif
