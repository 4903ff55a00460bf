#include "adapter/cm_search.h"

#include <string.h>

#include "adapter/parts.h"
#include "base/alloc.h"
#include "cm/protocol.h"

struct vb_cm_search {
	struct vb_cm *cm;
	struct vb_cm_conn *conn;
	struct vb_cm_target target;
	union ibv_gid gid;
	int status;
	struct vb_hub_call call;
	struct vb_work report;
};

static bool is_roce(const struct vb_cm *cm)
{
	return cm->connector.device->port.attr.link_layer == IBV_LINK_LAYER_ETHERNET;
}

/* On InfiniBand all adapters have the host's addresses, so only the hub can tell them apart. */
int vb_cm_locate(struct vb_cm *cm, const struct vb_cm_target *target, union ibv_gid *gid)
{
	if (!is_roce(cm))
		return -EINPROGRESS;
	int reach = vb_adapter_reach(vb_adapter_of(cm->connector.device), gid->raw);

	return reach == VB_REACH_NONE ? -EHOSTUNREACH : VB_MIN(reach, 0);
}

void vb_cm_search_cancel(struct vb_cm_search *search)
{
	vb_hub_call_cancel(&search->call);
	vb_work_cancel(&search->report);
	vb_free(search);
}

static void hub_answered(struct vb_hub_call *call, struct vb_message *reply)
{
	struct vb_cm_search *search = vb_container_of(call, struct vb_cm_search, call);

	search->status = VB_MIN(reply->status, 0);
	if (reply->len == sizeof(search->gid))
		memcpy(search->gid.raw, reply->body, reply->len);
	vb_work_defer(&search->report);
}

/* On RoCE the call only tells when the adapter's own question, which went first, has its answer. */
static int ask_hub(struct vb_cm_search *search)
{
	search->call.done = hub_answered;
	search->call.request = is_roce(search->cm)
				       ? (struct vb_message){ .service = VB_SERVICE_CORE,
							      .type = VB_CORE_HAS_GID,
							      .body = &search->gid,
							      .len = sizeof(search->gid) }
				       : (struct vb_message){ .service = VB_SERVICE_CM,
							      .type = VB_CM_HUB_LOCATE,
							      .body = &search->target,
							      .len = sizeof(search->target) };
	return vb_member_ask(&vb_adapter_of(search->cm->connector.device)->member, &search->call);
}

static void report(struct vb_work *work)
{
	struct vb_cm_search *search = vb_container_of(work, struct vb_cm_search, report);
	int status = search->status;

	if (!status && is_roce(search->cm))
		status = vb_cm_locate(search->cm, &search->target, &search->gid);
	if (status == -EINPROGRESS) {
		status = ask_hub(search);
		if (!status)
			return;
	}
	vb_cm_located(search->conn, status, &search->gid);
	vb_free(search);
}

int vb_cm_search_start(struct vb_cm *cm, const struct vb_cm_target *target,
		       const union ibv_gid *gid, struct vb_cm_conn *conn,
		       struct vb_cm_search **started)
{
	struct vb_cm_search *search = vb_alloc(sizeof(*search));

	if (!search)
		return -ENOMEM;
	*search = (struct vb_cm_search){
		.cm = cm, .conn = conn, .target = *target, .gid = *gid, .report.run = report
	};
	int err = ask_hub(search);

	if (err)
		vb_free(search);
	else
		*started = search;
	return err;
}
