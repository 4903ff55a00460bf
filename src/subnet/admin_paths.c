/* Path records, read off the forwarding tables. */
#include "base/bytes.h"
#include "subnet/admin.h"
#include "subnet/forward.h"
#include "wire/path_record.h"

#define MAX_PAIRS ((VB_RMPP_MAX_LEN - VB_SA_HEADER_END) / VB_PATH_RECORD_LEN)
#define QUALITY_SHIFT 16 /* of VB_PATH_MTU_SELECTOR */

struct search {
	struct vb_query *query;
	struct vb_path_record wanted;
	struct vb_quality_wanted quality;
	unsigned most; /* paths for each pair of ports */
};

/* The LIDs that one end of the path may have. */
struct range {
	unsigned first;
	unsigned end;
};

static bool asks(const struct search *search, enum vb_path_component component)
{
	return search->query->components & component;
}

/* The source's own P_Key for a partition that the destination can talk to it in, or 0. */
static uint16_t choose_pkey(const struct search *search, const struct vb_subnet_port *source,
			    const struct vb_subnet_port *destination)
{
	for (size_t i = 0; i < VB_SUBNET_PKEYS; i++) {
		uint16_t pkey = vb_be16(source->pkeys + 2 * i);

		if (asks(search, VB_PATH_PKEY) &&
		    ((pkey ^ search->wanted.pkey) & VB_PKEY_PARTITION))
			continue;
		if (vb_port_match_pkey(destination, pkey) >= 0)
			return pkey;
	}
	return 0;
}

static bool limit_to_route(struct vb_quality *quality, struct vb_subnet_port *from, uint16_t dlid,
			   uint16_t pkey)
{
	struct vb_trail trail;

	if (!vb_trail_follow(&trail, from, dlid, pkey))
		return false;
	vb_quality_limit(quality, from);
	for (unsigned i = 0; i < trail.hops; i++)
		vb_quality_limit(quality, trail.exits[i]);
	return true;
}

static bool add_path(const struct search *search, uint16_t slid, uint16_t dlid)
{
	struct vb_subnet_port *source = vb_query_find_lid(search->query, slid);
	struct vb_subnet_port *destination = vb_query_find_lid(search->query, dlid);

	/* Until the next sweep, a port may claim LIDs that the manager has not given it. */
	if (!source || !destination)
		return false;
	const struct vb_path_record *wanted = &search->wanted;
	uint16_t pkey = choose_pkey(search, source, destination);
	struct vb_quality quality = vb_quality_best;
	uint8_t record[VB_PATH_RECORD_LEN];

	if (!pkey || !limit_to_route(&quality, source, dlid, pkey))
		return false;
	bool reversible = limit_to_route(&quality, destination, slid, pkey | VB_PKEY_FULL);

	if (!vb_quality_meet(&quality, &search->quality) ||
	    (!reversible && asks(search, VB_PATH_REVERSIBLE) && wanted->reversible))
		return false;

	struct vb_path_record path = {
		.service_id = asks(search, VB_PATH_SERVICE_ID) ? wanted->service_id : 0,
		.dlid = dlid,
		.slid = slid,
		.flow_label = asks(search, VB_PATH_FLOW_LABEL) ? wanted->flow_label : 0,
		.traffic_class = asks(search, VB_PATH_TRAFFIC_CLASS) ? wanted->traffic_class : 0,
		.reversible = reversible,
		.pkey = pkey,
		.sl = asks(search, VB_PATH_SL) ? wanted->sl : 0,
		.mtu_selector = VB_SA_EXACTLY,
		.mtu = quality.mtu,
		.rate_selector = VB_SA_EXACTLY,
		.rate = quality.rate,
		.lifetime_selector = VB_SA_EXACTLY,
		.lifetime = quality.lifetime,
	};

	vb_port_gid(source, path.sgid);
	vb_port_gid(destination, path.dgid);
	vb_path_record_encode(&path, record);
	vb_query_add(search->query, record);
	return true;
}

static struct range range_of(const struct vb_subnet_port *port)
{
	return (struct range){ vb_port_lid(port), vb_port_lid(port) + vb_port_lid_count(port) };
}

static struct range intersect(struct range a, struct range b)
{
	return (struct range){ VB_MAX(a.first, b.first), VB_MIN(a.end, b.end) };
}

/* Returns false for a GID that no port has. */
static bool find_end(const struct search *search, const uint8_t *gid, const uint16_t *lid,
		     struct range *range)
{
	*range = (struct range){ 1, search->query->manager->top_lid + 1U };
	if (lid)
		*range = intersect(*range, (struct range){ *lid, *lid + 1U });
	if (!gid)
		return true;
	const struct vb_subnet_port *port = vb_query_find_gid(search->query, gid);

	if (port)
		*range = intersect(*range, range_of(port));
	return port != NULL;
}

/* Splits off the LIDs of the next port in `range`. Returns false at its end. */
static bool next_port(const struct search *search, struct range *range, struct range *lids)
{
	for (; range->first < range->end; range->first++) {
		const struct vb_subnet_port *port =
			vb_query_find_lid(search->query, (uint16_t)range->first);

		if (!port)
			continue;
		*lids = intersect(*range, range_of(port));
		if (lids->first < lids->end) {
			range->first = lids->end;
			return true;
		}
	}
	return false;
}

static void add_paths_between(const struct search *search, struct range from, struct range to)
{
	unsigned found = 0;

	for (unsigned slid = from.first; slid < from.end; slid++)
		for (unsigned dlid = to.first; dlid < to.end && found < search->most; dlid++)
			found += add_path(search, (uint16_t)slid, (uint16_t)dlid);
}

static void add_paths(const struct search *search, struct range sources, struct range destinations)
{
	for (struct range from; next_port(search, &sources, &from);) {
		struct range rest = destinations;

		for (struct range to; next_port(search, &rest, &to);)
			add_paths_between(search, from, to);
	}
}

struct extent {
	uint64_t ports;
	uint64_t lids;
};

static struct extent extent_of(const struct search *search, struct range range)
{
	struct extent extent = { 0 };

	for (struct range lids; next_port(search, &range, &lids); extent.ports++)
		extent.lids += lids.end - lids.first;
	return extent;
}

int vb_query_paths(struct vb_query *query)
{
	struct search search = { .query = query, .most = UINT16_MAX };
	const struct vb_path_record *wanted = &search.wanted;
	struct range sources;
	struct range destinations;

	vb_path_record_decode(&search.wanted, query->wanted);
	search.quality = (struct vb_quality_wanted){
		(unsigned)(query->components >> QUALITY_SHIFT),
		{ wanted->mtu_selector, wanted->rate_selector, wanted->lifetime_selector },
		{ wanted->mtu, wanted->rate, wanted->lifetime },
	};
	if (query->method == VB_MAD_GET)
		search.most = 1;
	else if (asks(&search, VB_PATH_COUNT) && wanted->path_count)
		search.most = wanted->path_count;
	if (!find_end(&search, asks(&search, VB_PATH_SGID) ? wanted->sgid : NULL,
		      asks(&search, VB_PATH_SLID) ? &wanted->slid : NULL, &sources) ||
	    !find_end(&search, asks(&search, VB_PATH_DGID) ? wanted->dgid : NULL,
		      asks(&search, VB_PATH_DLID) ? &wanted->dlid : NULL, &destinations))
		return VB_SA_STATUS_INVALID_GID;

	struct extent from = extent_of(&search, sources);
	struct extent to = extent_of(&search, destinations);

	if (query->method == VB_MAD_GET && from.ports * to.ports > 1)
		return VB_SA_STATUS_TOO_MANY_RECORDS;
	if (from.lids * to.lids > MAX_PAIRS)
		return VB_SA_STATUS_NO_RESOURCES;
	add_paths(&search, sources, destinations);
	return 0;
}
