/* --explain: why an access was refused, and why a request failed. */
#include <inttypes.h>

#include "lab/explain/explain.h"
#include "verbs/memory.h"
#include "verbs/qp.h"

void vb_describe_access(struct vb_text *text, const struct vb_access *access)
{
	const char *what = "send from";

	if (access->rights & IBV_ACCESS_REMOTE_WRITE)
		what = "write to";
	else if (access->rights & IBV_ACCESS_REMOTE_READ)
		what = "read from";
	else if (access->rights & IBV_ACCESS_REMOTE_ATOMIC)
		what = "atomic on";
	else if (access->rights)
		what = "receive into";
	vb_text_add(text, "%s %#" PRIx64 "+%" PRIu64, what, access->iova, access->length);
}

static const char *bad_key_cause(const struct vb_key *entry, const struct vb_access *access)
{
	if (entry->key != access->key || !access->key)
		return "which no region or window has";
	switch (entry->kind) {
	case VB_KEY_FREE:
		return "whose region or window is gone";
	case VB_KEY_INVALID:
		return "which was invalidated, or never bound";
	case VB_KEY_WINDOW:
		return "which is a window's, and only for the peer";
	default:
		return "which is a null region's, and not for the peer";
	}
}

static void add_overshoot(struct vb_text *text, const struct vb_key *entry,
			  const struct vb_access *access)
{
	bool early = access->iova < entry->iova;
	uint64_t bytes = early ? entry->iova - access->iova
			       : access->iova - entry->iova + access->length - entry->length;

	vb_text_add(text, " %s %" PRIu64 " byte%s %s", early ? "starts" : "ends", bytes,
		    vb_plural(bytes), early ? "before" : "past");
}

static void add_cause(struct vb_text *text, const struct vb_key *entry,
		      const struct vb_access *access, enum vb_denial denial)
{
	switch (denial) {
	case VB_DENIED_KEY:
		vb_text_add(text, " uses key %#x, %s", access->key, bad_key_cause(entry, access));
		return;
	case VB_DENIED_WRAP:
		vb_text_add(text, " wraps round the end of the address space");
		return;
	case VB_DENIED_PD:
		vb_text_add(text, " comes through another %s than that of",
			    entry->pd == access->pd ? "QP" : "protection domain");
		break;
	case VB_DENIED_RIGHTS:
		vb_text_add(text, " needs %s, which was not given to",
			    vb_right_name(access->rights));
		break;
	case VB_DENIED_BOUNDS:
		add_overshoot(text, entry, access);
		break;
	default:
		vb_text_add(text, " meets memory that is not mapped, in");
	}
	vb_text_add(text, " %s %#x (%" PRIu64 " bytes)",
		    entry->kind == VB_KEY_WINDOW ? "window" : "region", entry->key, entry->length);
}

void vb_explain_denial(const struct vb_qp *qp, const struct vb_access *access,
		       enum vb_denial denial)
{
	struct vb_text text = { 0 };

	vb_describe_access(&text, access);
	add_cause(&text, vb_key_entry(&qp->device->keys, access->key), access, denial);
	vb_lab_explain("QP %#x: %s", qp->ibv.qp_num, text.chars);
}

static void add_length_cause(struct vb_text *text, const struct vb_qp *qp,
			     const struct vb_send *send)
{
	if (vb_operation_of(send->opcode) == VB_WORK_ATOMIC)
		vb_text_add(text, "an atomic needs 8 bytes for its result, not %u", send->length);
	else if (qp->ibv.qp_type == IBV_QPT_UD && send->length)
		vb_text_add(text, "a datagram of %u bytes does not fit the port's MTU of %u",
			    send->length, 128U << qp->port_device->port.attr.active_mtu);
	else
		vb_text_add(text, "it is longer than the port's max_msg_sz of %u",
			    qp->port_device->port.attr.max_msg_sz);
}

static const char *fixed_cause(const struct vb_qp *qp, enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_LOC_QP_OP_ERR:
		return qp->ibv.qp_type == IBV_QPT_UD
			       ? "its address handle belongs to another protection domain"
			       : "the QP cannot do this, as when it was connected with an "
				 "initiator depth of 0";
	case IBV_WC_LOC_PROT_ERR:
		return "its own key or buffer cannot be used";
	case IBV_WC_MW_BIND_ERR:
		return "the window's key, domain or state, or the region's rights or bounds, do "
		       "not allow it";
	case IBV_WC_BAD_RESP_ERR:
		return "the peer's answer does not fit the request";
	case IBV_WC_REM_INV_REQ_ERR:
		return "the peer refused it: its receive was missing or too short, its QP lacks "
		       "the access flag, too many reads were in flight, or an atomic was "
		       "misaligned";
	case IBV_WC_REM_OP_ERR:
		return "the peer could not take it, as when its receive buffer is bad";
	default:
		return "the adapter could not carry it out";
	}
}

static void add_send_cause(struct vb_text *text, const struct vb_qp *qp, const struct vb_send *send,
			   enum ibv_wc_status status)
{
	if (send == qp->lab.injected)
		vb_text_add(text, "a fault rule asked for it");
	else if (status == IBV_WC_LOC_LEN_ERR)
		add_length_cause(text, qp, send);
	else if (status == IBV_WC_REM_ACCESS_ERR && vb_operation_of(send->opcode) == VB_WORK_SEND)
		vb_text_add(text, "the peer cannot invalidate key %#x", send->invalidate_rkey);
	else if (status == IBV_WC_REM_ACCESS_ERR)
		vb_text_add(text,
			    "the peer refused %#" PRIx64
			    "+%u with key %#x; --explain there says why",
			    send->remote.address, send->length, send->remote.rkey);
	else if (status == IBV_WC_RETRY_EXC_ERR)
		vb_text_add(text,
			    "QP %#x did not answer %u tries: it is gone, unreachable, in Error, "
			    "or not connected to this one",
			    qp->attr.dest_qp_num, qp->attr.retry_cnt + 1);
	else if (status == IBV_WC_RNR_RETRY_EXC_ERR)
		vb_text_add(text, "the peer had no receive posted, and rnr_retry is %u",
			    qp->attr.rnr_retry);
	else
		vb_text_add(text, "%s", fixed_cause(qp, status));
}

static void add_receive_cause(struct vb_text *text, const struct vb_qp *qp,
			      enum ibv_wc_status status)
{
	if (status == IBV_WC_LOC_LEN_ERR)
		vb_text_add(text, "the message is longer than its %u bytes%s",
			    qp->receiving->length,
			    qp->ibv.qp_type == IBV_QPT_UD ? ", 40 of which go to the GRH" : "");
	else if (status == IBV_WC_LOC_PROT_ERR)
		vb_text_add(text, "%s", fixed_cause(qp, status));
	else
		vb_text_add(text, "the peer's request, which had taken it, was refused");
}

static void explain_failure(const struct vb_qp *qp, const void *request, enum ibv_wc_status status)
{
	const struct vb_send *send = request == qp->receiving ? NULL : request;
	enum vb_operation operation = send ? vb_operation_of(send->opcode) : VB_WORK_RECV;
	struct vb_text cause = { 0 };

	if (send)
		add_send_cause(&cause, qp, send, status);
	else
		add_receive_cause(&cause, qp, status);
	vb_lab_explain("QP %#x: %s with wr_id %#" PRIx64 " fails with %s: %s", qp->ibv.qp_num,
		       vb_word_name(vb_operation_words, VB_BIT(operation)),
		       send ? send->wr_id : qp->receiving->wr_id,
		       vb_word_name(vb_status_words, status), cause.chars);
}

void vb_explain_flush(const struct vb_qp *qp, const void *request, enum ibv_wc_status status)
{
	bool whole = qp->state == IBV_QPS_ERR;
	uint32_t receives = qp->srq ? !!qp->receiving : qp->rq.posted - qp->rq.done;
	uint32_t flushed = qp->sq.posted - qp->sq.done + (whole ? receives : 0) - !!request;

	if (request)
		explain_failure(qp, request, status);
	if (flushed)
		vb_lab_explain("QP %#x enters %s, which ends %u%s request%s with WR_FLUSH_ERR",
			       qp->ibv.qp_num, whole ? "Error" : "SQE", flushed,
			       request ? " more" : "", vb_plural(flushed));
}
