/*
 * The connection table: what it takes to tear down each of an adapter's connections. It is in
 * memory that outlives the process, and the hub reads it once that is dead.
 */
#ifndef VB_CM_CONN_TABLE_H
#define VB_CM_CONN_TABLE_H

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
	uint32_t next_free; /* the connection table's own */
};

/* Zeroed but for its capacity, it is empty. Only the part in use is ever touched. */
struct vb_cm_table {
	uint32_t capacity; /* the records that there is memory for */
	uint32_t used;
	uint32_t first_free; /* an index plus one */
	struct vb_cm_record records[VB_CM_MAX_CONNECTIONS];
};

static inline size_t vb_cm_table_size(uint32_t capacity)
{
	return offsetof(struct vb_cm_table, records) + capacity * sizeof(struct vb_cm_record);
}

/* NULL if the connection table is full. */
struct vb_cm_record *vb_cm_table_add(struct vb_cm_table *table);
void vb_cm_table_remove(struct vb_cm_table *table, struct vb_cm_record *entry);
/* The entry makes sense at whichever instruction the process is killed. */
void vb_cm_table_update(struct vb_cm_record *entry, const struct vb_cm_record *record);

/* Builds what the peer is owed if the connection ends now. Returns false if that is nothing. */
bool vb_cm_teardown_message(struct vb_cm_message *teardown, const struct vb_cm_record *record);

#endif
