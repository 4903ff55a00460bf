#include "support/administrator.h"

#include <string.h>

struct administrator administrator;

static void fill_path(uint8_t *record)
{
	struct vb_path_record path;

	vb_path_record_decode(&administrator.path, record);
	path = administrator.path;
	path.slid = path.sgid[15];
	path.dlid = path.dgid[15];
	path.pkey = 0xffff;
	path.sl = 5;
	path.mtu = IBV_MTU_512;
	path.rate = IBV_RATE_56_GBPS;
	path.lifetime = 17;
	vb_path_record_encode(&path, record);
}

static void fill_member(uint8_t *record)
{
	struct vb_mcmember member;

	vb_mcmember_decode(&administrator.member, record);
	member = administrator.member;
	member.mlid = 0xc007;
	member.sl = 3;
	vb_mcmember_encode(&member, record);
}

static void answer(struct vb_mad_agent *agent, const struct vb_mad_received *request)
{
	struct vb_mad_header header = request->header;
	uint8_t mad[VB_MAD_LEN];

	administrator.asked++;
	memcpy(mad, request->data, sizeof(mad));
	(header.attribute == VB_SA_PATH_RECORD ? fill_path : fill_member)(mad + VB_SA_HEADER_END);
	header.method = VB_MAD_GET_RESPONSE;
	header.status = administrator.status;
	vb_mad_header_encode(&header, mad);
	mad[administrator.damage_at] ^= administrator.damage;
	if (!administrator.silent)
		vb_mad_post(agent, request->from, mad, sizeof(mad));
}

int administrator_start(void)
{
	memset(&administrator, 0, sizeof(administrator));
	administrator.agent.receive = answer;
	administrator.agent.filter = (struct vb_mad_filter){
		{ 1 << VB_MAD_GET | 1 << VB_MAD_SET }, 0, VB_QPN_GSI, VB_MAD_CLASS_SA, 2
	};
	return vb_mad_register(&cm_sim.nodes[2].port, &administrator.agent);
}
