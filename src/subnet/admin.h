/* Queries to the built-in subnet administrator. */
#ifndef VB_SUBNET_ADMIN_H
#define VB_SUBNET_ADMIN_H

#include "subnet/manager.h"

/* The process behind a transaction: its port, and the part of the TID that is its own. */
static inline uint32_t vb_asker(const struct vb_mad_addr *address,
				const struct vb_mad_header *header)
{
	return (uint32_t)address->lid << 16 | vb_mad_tid_owner(header->tid);
}

void vb_admin_answer(struct vb_manager *manager, const struct vb_mad_received *request);
/* Needs no memory. */
void vb_admin_refuse(struct vb_manager *manager, const struct vb_mad_received *request, int status);

void vb_turns_init(struct vb_manager *manager);
void vb_turns_fini(struct vb_manager *manager);
/* Answers a request for a table when its turn comes, or says that the administrator is busy. */
void vb_turns_take(struct vb_manager *manager, const struct vb_mad_received *request);

struct vb_query {
	struct vb_manager *manager;
	struct vb_subnet_port *requester;
	uint32_t asker;
	uint8_t method;
	uint32_t modifier;
	uint64_t components;   /* the fields of `wanted` that count */
	const uint8_t *wanted; /* a record */
	size_t record_len;

	uint8_t *response; /* room for the headers, then the records so far */
	size_t len;
	size_t capacity;
	bool overflowed;
};

/* Adds a record to the response. */
void vb_query_add(struct vb_query *query, const uint8_t *record);

/* Whether the requester's manager knows of the port. */
bool vb_query_sees(const struct vb_query *query, struct vb_subnet_port *port);
/* These return NULL unless it does. */
struct vb_subnet_port *vb_query_find_lid(const struct vb_query *query, uint16_t lid);
struct vb_subnet_port *vb_query_find_gid(const struct vb_query *query, const uint8_t gid[16]);

/* What a path or a group can carry, and what a query asks of that. */
struct vb_quality {
	uint8_t mtu;
	uint8_t rate;
	uint8_t lifetime;
};

struct vb_quality_wanted {
	unsigned components; /* six bits: selector and value of each of the three */
	struct vb_quality selectors;
	struct vb_quality values;
};

/* Lowers MTU and rate, if the query needs that. Returns whether the result satisfies it. */
bool vb_quality_meet(struct vb_quality *quality, const struct vb_quality_wanted *wanted);
/* Lowers them to what the port's link carries. */
void vb_quality_limit(struct vb_quality *quality, const struct vb_subnet_port *port);

extern const struct vb_quality vb_quality_best;

/* Each adds the matching records, and returns a MAD status. */
int vb_query_nodes(struct vb_query *query);
int vb_query_ports(struct vb_query *query);
int vb_query_links(struct vb_query *query);
int vb_query_paths(struct vb_query *query);
int vb_query_groups(struct vb_query *query);

int vb_groups_init(struct vb_manager *manager);
void vb_groups_fini(struct vb_manager *manager);

#endif
