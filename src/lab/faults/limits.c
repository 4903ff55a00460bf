/* --limit, and the limits of --like: a device that allows less. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/quantity.h"
#include "base/settings.h"
#include "lab/faults/faults.h"
#include "verbs/likeness.h"

#define FIELD(name, member, most)                                                                  \
	{                                                                                          \
		name, offsetof(struct vb_device, member), sizeof(((struct vb_device *)0)->member), \
			most                                                                       \
	}
#define LIMIT(name, most) FIELD(#name, attr.name, most)

static const struct limit {
	const char *name;
	size_t offset, size;
	uint64_t most;
} limits[] = {
	LIMIT(max_qp, VB_MAX_QP),
	LIMIT(max_qp_wr, VB_MAX_WR),
	LIMIT(max_sge, VB_MAX_SGE),
	FIELD("max_inline_data", max_inline_data, VB_MAX_INLINE),
	LIMIT(max_qp_rd_atom, VB_MAX_RD_ATOMIC),
	LIMIT(max_qp_init_rd_atom, VB_MAX_RD_ATOMIC),
	LIMIT(max_cq, VB_MAX_CQ),
	LIMIT(max_cqe, VB_MAX_CQE),
	LIMIT(max_pd, VB_MAX_PD),
	LIMIT(max_mr, VB_MAX_MR),
	LIMIT(max_mr_size, UINT64_MAX),
	LIMIT(max_mw, VB_MAX_MW),
	LIMIT(max_ah, VB_MAX_AH),
	LIMIT(max_srq, VB_MAX_SRQ),
	LIMIT(max_srq_wr, VB_MAX_WR),
	LIMIT(max_srq_sge, VB_MAX_SGE),
	LIMIT(max_total_mcast_qp_attach, VB_MAX_QP),
	FIELD("max_msg_sz", port.attr.max_msg_sz, VB_MAX_MESSAGE),
};

static const struct limit *find(const char *name, struct vb_text *complaint)
{
	for (size_t i = 0; i < VB_COUNT(limits); i++)
		if (vb_word_is(limits[i].name, name))
			return &limits[i];
	vb_text_add(complaint, "--limit: '%s' is not a limit: the limits are", name);
	for (size_t i = 0; i < VB_COUNT(limits); i++)
		vb_text_add(complaint, "%s %s", i ? "," : "", limits[i].name);
	return NULL;
}

const char *vb_limit_at(size_t index, uint64_t *most)
{
	if (index >= VB_COUNT(limits))
		return NULL;
	*most = limits[index].most;
	return limits[index].name;
}

/* What a device lacks, as iWARP lacks address handles, stays at 0. */
static void tighten(void *field, size_t size, uint64_t value)
{
	if (size == sizeof(uint64_t))
		*(uint64_t *)field = VB_MIN(*(uint64_t *)field, value);
	else
		*(uint32_t *)field = VB_MIN(*(uint32_t *)field, value);
}

static bool apply(struct vb_device *device, char *assignment, struct vb_text *complaint)
{
	const struct limit *limit = find(strsep(&assignment, "="), complaint);
	const char *text = assignment ? assignment : "";
	uint64_t value;

	if (!limit)
		return false;
	if (!(vb_parse_number(text, &value) || vb_parse_size(text, &value)) ||
	    value > limit->most) {
		vb_text_add(complaint,
			    "--limit: %s cannot be '%s': it takes a number up to %" PRIu64
			    ", as in %s=4",
			    limit->name, text, limit->most, limit->name);
		return false;
	}
	if (device)
		tighten((char *)device + limit->offset, limit->size, value);
	return true;
}

bool vb_limits_apply(struct vb_device *device, struct vb_text *complaint)
{
	struct vb_text list = { 0 };
	char *rest = list.chars;

	vb_text_add(&list, "%s", vb_setting_text(VB_SET_LIMIT));
	for (char *assignment; (assignment = strsep(&rest, ",; \n"));)
		if (*assignment && !apply(device, assignment, complaint))
			return false;
	if (!device)
		return true;
	for (const struct limit *limit = limits; limit < limits + VB_COUNT(limits); limit++) {
		uint64_t value;

		if (vb_likeness_number(device->ibv.name, 1, limit->name, &value))
			tighten((char *)device + limit->offset, limit->size, value);
	}
	device->attr.max_res_rd_atom = VB_MIN(device->attr.max_res_rd_atom,
					      device->attr.max_qp_rd_atom * device->attr.max_qp);
	device->attr.max_sge_rd = VB_MIN(device->attr.max_sge_rd, device->attr.max_sge);
	device->attr.max_mcast_qp_attach =
		VB_MIN(device->attr.max_mcast_qp_attach, device->attr.max_total_mcast_qp_attach);
	return true;
}
