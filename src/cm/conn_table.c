#include "cm/conn_table.h"

#include "base/bytes.h"

#include <stdatomic.h>

struct vb_cm_record *vb_cm_table_add(struct vb_cm_table *table)
{
	struct vb_cm_record *entry;

	if (!table->first_free)
		return table->used < table->capacity ? &table->records[table->used++] : NULL;
	entry = &table->records[table->first_free - 1];
	table->first_free = entry->next_free;
	return entry;
}

void vb_cm_table_remove(struct vb_cm_table *table, struct vb_cm_record *entry)
{
	entry->state = VB_CM_IDLE;
	entry->next_free = table->first_free;
	table->first_free = (uint32_t)(entry - table->records) + 1;
}

void vb_cm_table_update(struct vb_cm_record *entry, const struct vb_cm_record *record)
{
	struct vb_cm_record fields = *record;

	fields.state = entry->state;
	*entry = fields;
	/* The state goes last. Nobody reads while we live, so only the compiler could reorder. */
	atomic_signal_fence(memory_order_seq_cst);
	entry->state = record->state;
}

bool vb_cm_teardown_message(struct vb_cm_message *teardown, const struct vb_cm_record *record)
{
	*teardown = (struct vb_cm_message){ .tid = record->tid,
					    .kind = VB_CM_REJ,
					    .local_id = record->local_id,
					    .remote_id = record->remote_id,
					    .subject = VB_CM_ABOUT_OTHER,
					    .reason = VB_CM_REJ_CONSUMER };
	switch (record->state) {
	case VB_CM_REQ_SENT:
		/* We do not know the peer's ID, so it finds the request by ours and our GUID. */
		teardown->reason = VB_CM_REJ_TIMEOUT;
		teardown->info_len = sizeof(record->local_guid);
		vb_put_be64(teardown->info, record->local_guid);
		return true;
	case VB_CM_REQ_RECEIVED:
		teardown->subject = VB_CM_ABOUT_REQ;
		return true;
	case VB_CM_REP_RECEIVED:
		teardown->subject = VB_CM_ABOUT_REP;
		return true;
	case VB_CM_REP_SENT:
		return true;
	case VB_CM_ESTABLISHED:
	case VB_CM_DREQ_SENT:
		teardown->kind = VB_CM_DREQ;
		teardown->tid = (uint64_t)record->local_id << 32 | record->remote_id;
		teardown->qpn = record->remote_qpn;
		return true;
	case VB_CM_DREQ_RECEIVED:
		teardown->kind = VB_CM_DREP;
		return true;
	case VB_CM_SIDR_RECEIVED:
		teardown->kind = VB_CM_SIDR_REP;
		teardown->reason = VB_SIDR_REJECTED;
		teardown->service_id = record->service_id;
		return true;
	default:
		return false;
	}
}
