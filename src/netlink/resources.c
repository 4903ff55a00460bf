/* What the running processes have on a device, and their counters. */
#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "lab/control/client.h"
#include "lab/control/ledger.h"
#include "lab/control/resources.h"
#include "netlink/reply.h"

static const struct kind {
	const char *name;
	uint16_t command, table, entry, id;
} kinds[VB_RESOURCE_KINDS] = {
#define KIND(name, NAME, ID)                                                                       \
	{                                                                                          \
		name, RDMA_NLDEV_CMD_RES_##NAME##_GET, RDMA_NLDEV_ATTR_RES_##NAME,                 \
			RDMA_NLDEV_ATTR_RES_##NAME##_ENTRY, RDMA_NLDEV_ATTR_RES_##ID               \
	}
	[VB_RESOURCE_PD] = KIND("pd", PD, PDN),
	[VB_RESOURCE_CQ] = KIND("cq", CQ, CQN),
	[VB_RESOURCE_QP] = KIND("qp", QP, LQPN),
	[VB_RESOURCE_CM_ID] = KIND("cm_id", CM_ID, CM_IDN),
	[VB_RESOURCE_REGION] = KIND("mr", MR, MRN),
	[VB_RESOURCE_CONTEXT] = KIND("ctx", CTX, CTXN),
	[VB_RESOURCE_SRQ] = KIND("srq", SRQ, SRQN),
};

/* A visit to the resources of one device. Set `view`, `reply` and `visit`, and zero the rest. */
struct survey {
	const struct vb_device_view *view;
	struct vb_netlink_reply *reply;
	void (*visit)(struct survey *survey, const struct vb_resource *resource);

	uint64_t counts[VB_RESOURCE_KINDS];
	enum vb_resource_kind wanted;
};

static int visit_answer(void *argument, pid_t pid, void *answer, size_t size)
{
	struct survey *survey = argument;
	struct vb_resource resource;

	for (size_t at = sizeof(struct vb_process_status); answer && at + sizeof(resource) <= size;
	     at += sizeof(resource)) {
		memcpy(&resource, (const uint8_t *)answer + at, sizeof(resource));
		resource.pid = pid;
		if (resource.kind < VB_RESOURCE_KINDS &&
		    !strncmp(resource.device, survey->view->device->ibv.name,
			     sizeof(resource.device)))
			survey->visit(survey, &resource);
	}
	free(answer);
	return 0;
}

static int take_survey(struct survey *survey)
{
	return vb_control_ask_all(&(struct vb_control_request){ VB_CONTROL_RESOURCES }, 0,
				  visit_answer, survey);
}

static void count(struct survey *survey, const struct vb_resource *resource)
{
	survey->counts[resource->kind]++;
}

int vb_netlink_summary(struct vb_netlink_reply *reply, const struct vb_device_view *view)
{
	struct survey survey = { view, reply, count };
	int err = take_survey(&survey);

	if (err)
		return err;

	size_t message = vb_netlink_message_about(reply, view);
	size_t table = vb_nest_begin(reply, RDMA_NLDEV_ATTR_RES_SUMMARY);

	for (size_t kind = VB_RESOURCE_NONE + 1; kind < VB_RESOURCE_KINDS; kind++) {
		size_t entry = vb_nest_begin(reply, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY);

		vb_attribute_text(reply, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME, kinds[kind].name);
		VB_ATTRIBUTE(reply, RES_SUMMARY_ENTRY_CURR, uint64_t, survey.counts[kind]);
		vb_nest_end(reply, entry);
	}
	vb_nest_end(reply, table);
	vb_netlink_message_end(reply, message);
	return 0;
}

static void put_counter(struct vb_netlink_reply *reply, const char *name, uint64_t value)
{
	size_t entry = vb_nest_begin(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY);

	vb_attribute_text(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME, name);
	VB_ATTRIBUTE(reply, STAT_HWCOUNTER_ENTRY_VALUE, uint64_t, value);
	vb_nest_end(reply, entry);
}

static void put_counters(struct vb_netlink_reply *reply, struct vb_device *device)
{
	size_t table = vb_nest_begin(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTERS);
	union vb_counter_list counters;

	vb_ledger_collect();
	vb_lock();
	vb_ledger_read(device, &counters);
	vb_unlock();
	for (const struct vb_counter_name *at = vb_hardware_counters; at->name; at++)
		put_counter(reply, at->name, counters.at[at->index]);
	vb_nest_end(reply, table);
}

/* No QP or region has counters of its own. */
int vb_netlink_statistics(struct vb_netlink_reply *reply, const struct vb_device_view *view)
{
	bool of_port = !vb_request_u32(reply, RDMA_NLDEV_ATTR_STAT_RES, &(uint32_t){ 0 });

	if (!of_port && vb_is_dump(reply))
		return 0;

	size_t message = vb_netlink_message_about(reply, view);

	VB_ATTRIBUTE(reply, PORT_INDEX, uint32_t, view->device->port_num);
	if (of_port)
		put_counters(reply, view->device);
	else
		VB_ATTRIBUTE(reply, STAT_MODE, uint32_t, RDMA_COUNTER_MODE_NONE);
	vb_netlink_message_end(reply, message);
	return 0;
}

/* Each process numbers its objects by itself, where the kernel numbers a device's. */
static uint32_t number_of(const struct vb_resource *resource, uint32_t id)
{
	return (((uint32_t)resource->pid << 16) + id) & INT32_MAX;
}

static uint32_t id_of(const struct vb_resource *resource)
{
	return resource->kind == VB_RESOURCE_QP ? resource->qp.number
						: number_of(resource, resource->id);
}

static void put_qp(struct vb_netlink_reply *reply, const struct vb_resource *resource)
{
	uint32_t type = resource->qp.type;

	if (resource->qp.state != IBV_QPS_RESET)
		VB_ATTRIBUTE(reply, PORT_INDEX, uint32_t, resource->port);
	if (type == IBV_QPT_RC || type == IBV_QPT_UC) {
		VB_ATTRIBUTE(reply, RES_RQPN, uint32_t, resource->qp.peer);
		VB_ATTRIBUTE(reply, RES_RQ_PSN, uint32_t, resource->qp.receive_psn);
	}
	VB_ATTRIBUTE(reply, RES_SQ_PSN, uint32_t, resource->qp.send_psn);
	if (type != IBV_QPT_UD)
		VB_ATTRIBUTE(reply, RES_PATH_MIG_STATE, uint8_t, IBV_MIG_MIGRATED);
	VB_ATTRIBUTE(reply, RES_TYPE, uint8_t, type);
	VB_ATTRIBUTE(reply, RES_STATE, uint8_t, resource->qp.state);
}

static void put_address(struct vb_netlink_reply *reply, uint16_t type,
			const union vb_address *address)
{
	struct sockaddr_storage whole = { 0 };

	memcpy(&whole, address, sizeof(*address));
	if (address->any.sa_family)
		vb_attribute(reply, type, &whole, sizeof(whole));
}

static void put_cm_id(struct vb_netlink_reply *reply, const struct vb_resource *resource)
{
	VB_ATTRIBUTE(reply, PORT_INDEX, uint32_t, resource->port);
	if (resource->cm_id.qpn) {
		VB_ATTRIBUTE(reply, RES_LQPN, uint32_t, resource->cm_id.qpn);
		VB_ATTRIBUTE(reply, RES_TYPE, uint8_t, resource->cm_id.qp_type);
	}
	VB_ATTRIBUTE(reply, RES_PS, uint32_t, resource->cm_id.space);
	VB_ATTRIBUTE(reply, RES_STATE, uint8_t, resource->cm_id.state);
	put_address(reply, RDMA_NLDEV_ATTR_RES_SRC_ADDR, &resource->cm_id.local);
	put_address(reply, RDMA_NLDEV_ATTR_RES_DST_ADDR, &resource->cm_id.remote);
}

/* As for a user without CAP_NET_ADMIN, a region's keys are left out. */
static void put_resource(struct vb_netlink_reply *reply, const struct vb_resource *resource)
{
	enum vb_resource_kind kind = resource->kind;

	vb_attribute(reply, kinds[kind].id, &(uint32_t){ id_of(resource) }, sizeof(uint32_t));
	if (kind == VB_RESOURCE_QP)
		put_qp(reply, resource);
	if (kind == VB_RESOURCE_CM_ID)
		put_cm_id(reply, resource);
	if (kind == VB_RESOURCE_CQ)
		VB_ATTRIBUTE(reply, RES_CQE, uint32_t, resource->cq_entries);
	if (kind == VB_RESOURCE_REGION)
		VB_ATTRIBUTE(reply, RES_MRLEN, uint64_t, resource->region_length);
	if (kind == VB_RESOURCE_SRQ)
		VB_ATTRIBUTE(reply, RES_TYPE, uint8_t, resource->srq_type);
	if (kind == VB_RESOURCE_CQ || kind == VB_RESOURCE_PD) {
		VB_ATTRIBUTE(reply, RES_USECNT, uint64_t, resource->users);
		VB_ATTRIBUTE(reply, RES_CTXN, uint32_t, number_of(resource, resource->context));
	}
	if (resource->pd)
		VB_ATTRIBUTE(reply, RES_PDN, uint32_t, number_of(resource, resource->pd));
	VB_ATTRIBUTE(reply, RES_PID, uint32_t, resource->pid);
}

/* A dump has tables of entries; the answer about one resource is flat. */
static void report(struct survey *survey, const struct vb_resource *resource)
{
	const struct kind *kind = &kinds[survey->wanted];
	struct vb_netlink_reply *reply = survey->reply;
	uint32_t id;
	size_t message;

	if (resource->kind != survey->wanted)
		return;
	if (vb_is_dump(reply)) {
		message = vb_netlink_message_about(reply, survey->view);

		size_t table = vb_nest_begin(reply, kind->table);
		size_t entry = vb_nest_begin(reply, kind->entry);

		put_resource(reply, resource);
		vb_nest_end(reply, entry);
		vb_nest_end(reply, table);
	} else if (vb_request_u32(reply, kind->id, &id) && id == id_of(resource) &&
		   !survey->counts[survey->wanted]) {
		message = vb_netlink_message_about(reply, survey->view);
		put_resource(reply, resource);
	} else {
		return;
	}
	vb_netlink_message_end(reply, message);
	survey->counts[survey->wanted]++;
}

int vb_netlink_resources(struct vb_netlink_reply *reply, const struct vb_device_view *view)
{
	struct survey survey = { view, reply, report, .wanted = VB_RESOURCE_NONE + 1 };
	int err;

	while (kinds[survey.wanted].command != RDMA_NL_GET_OP(reply->request->nlmsg_type))
		survey.wanted++;
	err = take_survey(&survey);
	return err || vb_is_dump(reply) || survey.counts[survey.wanted] ? err : -ENOENT;
}
