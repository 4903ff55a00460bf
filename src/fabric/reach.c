/* Which addresses belong to the fabric, and which to other hosts. */
#include <string.h>

#include "base/log.h"
#include "base/settings.h"
#include "base/timer.h"
#include "fabric/core.h"
#include "fabric/fabric.h"

/* A container with that address may join. */
#define NETWORK_ANSWER_LIFE VB_SECOND

static bool belongs_to_a_container(struct vb_member *member, const uint8_t gid[VB_GID_LEN])
{
	const struct vb_message question = {
		.service = VB_SERVICE_CORE, .type = VB_CORE_HAS_GID, .body = gid, .len = VB_GID_LEN
	};

	return strchr(vb_setting_text(VB_SET_FABRIC), '/') &&
	       vb_member_call(member, &question, NULL) > 0;
}

static struct vb_reach_answer *remembered(struct vb_member *member, const uint8_t gid[VB_GID_LEN])
{
	unsigned int hash = 0;

	for (int i = 0; i < VB_GID_LEN; i++)
		hash = hash * 31 + gid[i];
	return &member->answers[hash % VB_COUNT(member->answers)];
}

int vb_member_reach(struct vb_member *member, const uint8_t gid[VB_GID_LEN])
{
	struct vb_reach_answer *answer = remembered(member, gid);
	bool known = answer->expires && memcmp(answer->gid, gid, VB_GID_LEN) == 0;
	char text[VB_ADDRESS_TEXT_LEN];
	union vb_address address;

	if (known && (answer->reach == VB_REACH_FABRIC ||
		      (answer->reach == VB_REACH_NETWORK && vb_now() < answer->expires)))
		return answer->reach;
	int err = vb_gid_check_local(gid);
	if (err && err != -EADDRNOTAVAIL)
		return known ? answer->reach : err;
	enum vb_reach reach = *vb_setting_text(VB_SET_NETDEV) ? VB_REACH_NETWORK : VB_REACH_NONE;
	if (!err || belongs_to_a_container(member, gid))
		reach = VB_REACH_FABRIC;
	vb_address_from_gid(&address, gid);
	if (reach == VB_REACH_NONE && !known)
		vb_warn("%s is not on this host; to reach other hosts, run with --netdev IFACE or "
			"--netdev auto",
			vb_address_text(&address, text));
	*answer = (struct vb_reach_answer){ .reach = reach,
					    .expires = vb_now() + NETWORK_ANSWER_LIFE };
	memcpy(answer->gid, gid, VB_GID_LEN);
	return reach;
}
