/* Multicast groups: joining, leaving and listing. */
#include "base/alloc.h"
#include "base/bytes.h"
#include "subnet/admin.h"
#include "subnet/forward.h"
#include "wire/path_record.h"

#define MEMBERSHIP (VB_MCMEMBER_PORT_GID | VB_MCMEMBER_JOIN_STATE)
#define CREATION                                                                                   \
	(VB_MCMEMBER_QKEY | VB_MCMEMBER_PKEY | VB_MCMEMBER_SL | VB_MCMEMBER_FLOW_LABEL |           \
	 VB_MCMEMBER_TRAFFIC_CLASS)
#define FULL_MEMBERS (VB_JOIN_FULL | VB_JOIN_SEND_ONLY_FULL)
#define LINK_LOCAL_SCOPE 2
#define MAX_GROUPS_OF_ONE (VB_SUBNET_MULTICAST_LIDS / 4 * 3) /* the rest stay for others */
#define MAX_PROXY_JOINS 16384

/* As opensm makes it, for IPoIB and for rdma_cm, which copies its attributes. */
static const struct vb_mcmember broadcast = {
	.mgid = { 0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, [12] = 0xff, 0xff, 0xff, 0xff },
	.qkey = 0x0b1b,
	.mtu = 4,  /* 2048 bytes */
	.rate = 3, /* 10 Gb/s */
	.pkey = VB_PKEY_DEFAULT,
	.lifetime = VB_SUBNET_LIFETIME,
};

static size_t index_of(const struct vb_group *group)
{
	return group->record.mlid - VB_LID_MULTICAST;
}

static struct vb_group *create_group(struct vb_manager *manager, const struct vb_mcmember *record)
{
	size_t index = 0;

	while (manager->groups[index])
		if (++index == VB_SUBNET_MULTICAST_LIDS)
			return NULL;
	struct vb_group *group = vb_alloc(sizeof(*group));

	if (!group)
		return NULL;
	group->record = *record;
	group->record.mlid = (uint16_t)(VB_LID_MULTICAST + index);
	group->record.mtu_selector = VB_SA_EXACTLY;
	group->record.rate_selector = VB_SA_EXACTLY;
	group->record.lifetime_selector = VB_SA_EXACTLY;
	if (!record->mgid[0]) { /* ours to choose: the administrator's signature, and the MLID */
		vb_put_be32(group->record.mgid, 0xff10a01bU | LINK_LOCAL_SCOPE << 16);
		vb_put_be16(group->record.mgid + 14, group->record.mlid);
	}
	group->record.scope = group->record.mgid[1] & 0xf;
	vb_list_init(&group->members);
	manager->groups[index] = group;
	return group;
}

static void drop_member(struct vb_manager *manager, struct vb_membership *member)
{
	manager->proxy_joins -= member->by_proxy;
	vb_list_remove(&member->link);
	vb_free(member);
}

static void destroy_group(struct vb_manager *manager, struct vb_group *group)
{
	vb_list_for_each_safe(member, &group->members, struct vb_membership, link)
		drop_member(manager, member);
	manager->groups[index_of(group)] = NULL;
	vb_free(group);
}

int vb_groups_init(struct vb_manager *manager)
{
	struct vb_group *group = create_group(manager, &broadcast);

	if (!group)
		return -ENOMEM;
	group->permanent = true;
	return 0;
}

void vb_groups_fini(struct vb_manager *manager)
{
	for (size_t i = 0; i < VB_SUBNET_MULTICAST_LIDS; i++)
		if (manager->groups[i])
			destroy_group(manager, manager->groups[i]);
}

static struct vb_group *find_group(const struct vb_manager *manager, const uint8_t mgid[16])
{
	for (size_t i = 0; i < VB_SUBNET_MULTICAST_LIDS; i++)
		if (manager->groups[i] && !memcmp(manager->groups[i]->record.mgid, mgid, 16))
			return manager->groups[i];
	return NULL;
}

static struct vb_membership *find_member(struct vb_group *group, const struct vb_subnet_port *port)
{
	vb_list_for_each(member, &group->members, struct vb_membership, link)
		if (member->port == port)
			return member;
	return NULL;
}

static bool meet_quality(struct vb_quality *quality, const struct vb_mcmember *wanted,
			 uint64_t components)
{
	return vb_quality_meet(
		quality,
		&(struct vb_quality_wanted){
			/* The MTU's two bits are apart from the four of rate and lifetime. */
			(components / VB_MCMEMBER_MTU_SELECTOR & 3) |
				(components / VB_MCMEMBER_RATE_SELECTOR & 15) << 2,
			{ wanted->mtu_selector, wanted->rate_selector, wanted->lifetime_selector },
			{ wanted->mtu, wanted->rate, wanted->lifetime },
		});
}

static bool matches(const struct vb_mcmember *group, const struct vb_mcmember *wanted,
		    uint64_t components)
{
	struct vb_quality quality = { group->mtu, group->rate, group->lifetime };
	uint64_t differ =
		(memcmp(group->mgid, wanted->mgid, 16) != 0) * VB_MCMEMBER_MGID |
		(group->qkey != wanted->qkey) * VB_MCMEMBER_QKEY |
		(group->mlid != wanted->mlid) * VB_MCMEMBER_MLID |
		(group->traffic_class != wanted->traffic_class) * VB_MCMEMBER_TRAFFIC_CLASS |
		((group->pkey | VB_PKEY_FULL) != (wanted->pkey | VB_PKEY_FULL)) * VB_MCMEMBER_PKEY |
		(group->sl != wanted->sl) * VB_MCMEMBER_SL |
		(group->flow_label != wanted->flow_label) * VB_MCMEMBER_FLOW_LABEL |
		(group->hop_limit != wanted->hop_limit) * VB_MCMEMBER_HOP_LIMIT |
		(group->scope != wanted->scope) * VB_MCMEMBER_SCOPE;

	return !(differ & components) && meet_quality(&quality, wanted, components) &&
	       quality.mtu == group->mtu && quality.rate == group->rate;
}

/* Without a port, the record stands for the group. */
static void add_record(struct vb_query *query, const struct vb_group *group,
		       const struct vb_subnet_port *port, uint8_t join_state)
{
	struct vb_mcmember member = group->record;
	uint8_t record[VB_MCMEMBER_LEN];

	if (port)
		vb_port_gid(port, member.port_gid);
	member.join_state = join_state;
	vb_mcmember_encode(&member, record);
	vb_query_add(query, record);
}

static void list_group(struct vb_query *query, struct vb_group *group,
		       const struct vb_mcmember *wanted)
{
	bool by_port = query->components & VB_MCMEMBER_PORT_GID;
	bool by_state = query->components & VB_MCMEMBER_JOIN_STATE;

	if (!by_port && !by_state &&
	    (query->method == VB_MAD_GET || vb_list_empty(&group->members))) {
		add_record(query, group, NULL, 0);
		return;
	}
	vb_list_for_each(member, &group->members, struct vb_membership, link)
		if ((!by_port || member->port == vb_query_find_gid(query, wanted->port_gid)) &&
		    (!by_state || member->join_state == wanted->join_state))
			add_record(query, group, member->port, member->join_state);
}

static bool may_found_another(const struct vb_query *query)
{
	struct vb_group *const *groups = query->manager->groups;
	size_t founded = 0;

	for (size_t i = 0; i < VB_SUBNET_MULTICAST_LIDS; i++)
		founded += groups[i] && groups[i]->founder == query->asker;
	return founded < MAX_GROUPS_OF_ONE;
}

static int create_for_join(struct vb_query *query, const struct vb_mcmember *wanted,
			   const struct vb_subnet_port *port, struct vb_group **group)
{
	static const uint8_t unnamed[16];
	struct vb_quality quality = vb_quality_best;

	if ((query->components & CREATION) != CREATION)
		return VB_SA_STATUS_TOO_FEW_COMPONENTS;
	vb_quality_limit(&quality, port);
	if (!(wanted->join_state & FULL_MEMBERS) ||
	    (wanted->mgid[0] != 0xff && memcmp(wanted->mgid, unnamed, 16) != 0) ||
	    vb_port_match_pkey(port, wanted->pkey | VB_PKEY_FULL) < 0 ||
	    !meet_quality(&quality, wanted, query->components))
		return VB_SA_STATUS_INVALID_REQUEST;

	struct vb_mcmember record = {
		.qkey = wanted->qkey,
		.mtu = quality.mtu,
		.traffic_class = wanted->traffic_class,
		.pkey = wanted->pkey,
		.rate = quality.rate,
		.lifetime = quality.lifetime,
		.sl = wanted->sl,
		.flow_label = wanted->flow_label,
		.hop_limit = query->components & VB_MCMEMBER_HOP_LIMIT ? wanted->hop_limit : 0,
	};

	memcpy(record.mgid, wanted->mgid, 16);
	*group = may_found_another(query) ? create_group(query->manager, &record) : NULL;
	if (!*group)
		return VB_SA_STATUS_NO_RESOURCES;
	(*group)->founder = query->asker;
	return 0;
}

/* A group lasts while it has a full member. */
static void settle_group(struct vb_manager *manager, struct vb_group *group)
{
	size_t index = index_of(group);
	bool wanted = group->permanent;

	vb_list_for_each(member, &group->members, struct vb_membership, link)
		wanted = wanted || (member->join_state & FULL_MEMBERS);
	if (!wanted)
		destroy_group(manager, group);
	if (vb_route_multicast(manager, index))
		vb_manager_wake(manager->subnet);
}

static struct vb_membership *add_member(const struct vb_query *query, struct vb_group *group,
					struct vb_subnet_port *port)
{
	bool by_proxy = port != query->requester;

	if (by_proxy && query->manager->proxy_joins == MAX_PROXY_JOINS)
		return NULL;
	struct vb_membership *member = vb_alloc(sizeof(*member));

	if (!member)
		return NULL;
	member->port = port;
	member->by_proxy = by_proxy;
	query->manager->proxy_joins += by_proxy;
	vb_list_append(&group->members, &member->link);
	return member;
}

static int join(struct vb_query *query, const struct vb_mcmember *wanted,
		struct vb_subnet_port *port)
{
	struct vb_group *group = find_group(query->manager, wanted->mgid);

	if (!group) {
		int status = create_for_join(query, wanted, port, &group);

		if (status)
			return status;
	} else if (!matches(&group->record, wanted, query->components) ||
		   vb_port_match_pkey(port, group->record.pkey | VB_PKEY_FULL) < 0) {
		return VB_SA_STATUS_INVALID_REQUEST;
	}
	struct vb_membership *member = find_member(group, port);

	if (!member)
		member = add_member(query, group, port);
	if (member) {
		member->join_state |= wanted->join_state;
		add_record(query, group, port, member->join_state);
	}
	settle_group(query->manager, group);
	return member ? 0 : VB_SA_STATUS_NO_RESOURCES;
}

static int leave(struct vb_query *query, const struct vb_mcmember *wanted,
		 const struct vb_subnet_port *port)
{
	struct vb_group *group = find_group(query->manager, wanted->mgid);
	struct vb_membership *member = group ? find_member(group, port) : NULL;

	if (!member || !(member->join_state & wanted->join_state))
		return VB_SA_STATUS_INVALID_REQUEST;
	add_record(query, group, port, member->join_state & wanted->join_state);
	member->join_state &= ~wanted->join_state;
	if (!member->join_state)
		drop_member(query->manager, member);
	settle_group(query->manager, group);
	return 0;
}

int vb_query_groups(struct vb_query *query)
{
	struct vb_group **groups = query->manager->groups;
	struct vb_mcmember wanted;

	vb_mcmember_decode(&wanted, query->wanted);
	if (!(query->components & VB_MCMEMBER_MGID))
		memset(wanted.mgid, 0, sizeof(wanted.mgid));
	if (query->method == VB_MAD_GET || query->method == VB_MAD_GET_TABLE) {
		for (size_t i = 0; i < VB_SUBNET_MULTICAST_LIDS; i++)
			if (groups[i] && matches(&groups[i]->record, &wanted, query->components))
				list_group(query, groups[i], &wanted);
		return 0;
	}
	if ((query->components & MEMBERSHIP) != MEMBERSHIP)
		return VB_SA_STATUS_TOO_FEW_COMPONENTS;

	struct vb_subnet_port *port = vb_query_find_gid(query, wanted.port_gid);

	if (!port)
		return VB_SA_STATUS_INVALID_GID;
	if (!wanted.join_state)
		return VB_SA_STATUS_INVALID_REQUEST;
	return query->method == VB_MAD_SET ? join(query, &wanted, port)
					   : leave(query, &wanted, port);
}
