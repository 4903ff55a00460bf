#include "cm/ledger.h"

#include "base/bytes.h"

#include <stdatomic.h>

struct vb_cm_record *vb_cm_ledger_open(struct vb_cm_ledger *ledger)
{
	struct vb_cm_record *entry;

	if (!ledger->first_free)
		return ledger->used < ledger->capacity ? &ledger->records[ledger->used++] : NULL;
	entry = &ledger->records[ledger->first_free - 1];
	ledger->first_free = entry->next_free;
	return entry;
}

void vb_cm_ledger_close(struct vb_cm_ledger *ledger, struct vb_cm_record *entry)
{
	entry->state = VB_CM_IDLE;
	entry->next_free = ledger->first_free;
	ledger->first_free = (uint32_t)(entry - ledger->records) + 1;
}

void vb_cm_ledger_update(struct vb_cm_record *entry, const struct vb_cm_record *record)
{
	struct vb_cm_record fields = *record;

	fields.state = entry->state;
	*entry = fields;
	/* The state goes last. Nobody reads while we live, so only the compiler could reorder. */
	atomic_signal_fence(memory_order_seq_cst);
	entry->state = record->state;
}

bool vb_cm_goodbye(struct vb_cm_message *goodbye, const struct vb_cm_record *record)
{
	*goodbye = (struct vb_cm_message){ .tid = record->tid,
					   .kind = VB_CM_REJ,
					   .local_id = record->local_id,
					   .remote_id = record->remote_id,
					   .subject = VB_CM_ABOUT_OTHER,
					   .reason = VB_CM_REJ_CONSUMER };
	switch (record->state) {
	case VB_CM_REQ_SENT:
		/* We do not know the peer's ID, so it finds the request by ours and our GUID. */
		goodbye->reason = VB_CM_REJ_TIMEOUT;
		goodbye->info_len = sizeof(record->local_guid);
		vb_put_be64(goodbye->info, record->local_guid);
		return true;
	case VB_CM_REQ_RECEIVED:
		goodbye->subject = VB_CM_ABOUT_REQ;
		return true;
	case VB_CM_REP_RECEIVED:
		goodbye->subject = VB_CM_ABOUT_REP;
		return true;
	case VB_CM_REP_SENT:
		return true;
	case VB_CM_ESTABLISHED:
	case VB_CM_DREQ_SENT:
		goodbye->kind = VB_CM_DREQ;
		goodbye->tid = (uint64_t)record->local_id << 32 | record->remote_id;
		goodbye->qpn = record->remote_qpn;
		return true;
	case VB_CM_DREQ_RECEIVED:
		goodbye->kind = VB_CM_DREP;
		return true;
	case VB_CM_SIDR_RECEIVED:
		goodbye->kind = VB_CM_SIDR_REP;
		goodbye->reason = VB_SIDR_REJECTED;
		goodbye->service_id = record->service_id;
		return true;
	default:
		return false;
	}
}
