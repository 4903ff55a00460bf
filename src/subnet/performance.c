/* The performance management agent. */
#include "wire/performance.h"

#include "subnet/agent.h"

#include <string.h>

struct counter {
	unsigned field; /* 0 ends a set */
	enum vb_counter counter;
	uint8_t select_bit;
	uint8_t unit;
};

static const struct counter basic[] = {
	{ VB_PC_LINK_DOWNED, VB_COUNTER_LINK_DOWNED, 2, 1 },
	{ VB_PC_RELAY_ERRORS, VB_COUNTER_RELAY_ERRORS, 5, 1 },
	{ VB_PC_DISCARDS, VB_COUNTER_DISCARDS, 6, 1 },
	{ VB_PC_SENT_DATA, VB_COUNTER_BASIC_SENT_BYTES, 12, 4 },
	{ VB_PC_RECEIVED_DATA, VB_COUNTER_BASIC_RECEIVED_BYTES, 13, 4 },
	{ VB_PC_SENT_PACKETS, VB_COUNTER_BASIC_SENT_PACKETS, 14, 1 },
	{ VB_PC_RECEIVED_PACKETS, VB_COUNTER_BASIC_RECEIVED_PACKETS, 15, 1 },
	{ 0 },
};

static const struct counter extended[] = {
	{ VB_PCX_SENT_DATA, VB_COUNTER_SENT_BYTES, 0, 4 },
	{ VB_PCX_RECEIVED_DATA, VB_COUNTER_RECEIVED_BYTES, 1, 4 },
	{ VB_PCX_SENT_PACKETS, VB_COUNTER_SENT_PACKETS, 2, 1 },
	{ VB_PCX_RECEIVED_PACKETS, VB_COUNTER_RECEIVED_PACKETS, 3, 1 },
	{ VB_PCX_SENT_UNICAST, VB_COUNTER_SENT_UNICAST, 4, 1 },
	{ VB_PCX_RECEIVED_UNICAST, VB_COUNTER_RECEIVED_UNICAST, 5, 1 },
	{ VB_PCX_SENT_MULTICAST, VB_COUNTER_SENT_MULTICAST, 6, 1 },
	{ VB_PCX_RECEIVED_MULTICAST, VB_COUNTER_RECEIVED_MULTICAST, 7, 1 },
	{ 0 },
};

static int access_counters(struct vb_arrival *request, const struct counter *set)
{
	struct vb_subnet_node *node = request->port->node;
	uint8_t *data = request->mad + VB_PERFORMANCE_DATA;
	uint32_t number = vb_field_get(data, VB_PC_PORT);
	uint32_t select = vb_field_get(data, VB_PC_SELECT);
	uint32_t cleared = request->header.method == VB_MAD_SET ? select : 0;
	bool all = number == VB_ALL_PORTS;
	struct vb_subnet_port *first = vb_named_port(request->port, all ? 1 : number);

	if (!first)
		return VB_MAD_STATUS_BAD_VALUE;
	node->subnet->ops->collect(node->subnet->owner);
	memset(data, 0, VB_MAD_LEN - VB_PERFORMANCE_DATA);
	vb_field_set(data, VB_PC_PORT, number);
	vb_field_set(data, VB_PC_SELECT, select);
	for (; set->field; set++) {
		uint64_t sum = 0;

		for (unsigned i = 0; i < (all ? node->port_count : 1U); i++) {
			if (cleared >> set->select_bit & 1)
				first[i].counters[set->counter] = 0;
			sum += first[i].counters[set->counter];
		}
		vb_field_set_saturating(data, set->field, sum / set->unit);
	}
	return 0;
}

static int describe_class(uint8_t *data)
{
	memset(data, 0, VB_MAD_LEN - VB_PERFORMANCE_DATA);
	vb_field_set(data, VB_CPI_BASE_VERSION, VB_MAD_BASE_VERSION);
	vb_field_set(data, VB_CPI_CLASS_VERSION, VB_PERFORMANCE_CLASS_VERSION);
	vb_field_set(data, VB_CPI_CAPABILITIES, VB_CAP_ALL_PORTS | VB_CAP_EXTENDED_COUNTERS);
	vb_field_set(data, VB_CPI_RESPONSE_TIME, VB_SUBNET_LIFETIME);
	return 0;
}

int vb_agent_serve_performance(struct vb_arrival *request)
{
	const struct vb_mad_header *header = &request->header;

	if (header->method != VB_MAD_GET && header->method != VB_MAD_SET)
		return VB_AGENT_NOT_MINE;
	if (header->base_version != VB_MAD_BASE_VERSION ||
	    header->class_version != VB_PERFORMANCE_CLASS_VERSION)
		return VB_MAD_STATUS_BAD_VERSION;
	if (header->attribute == VB_PORT_COUNTERS)
		return access_counters(request, basic);
	if (header->attribute == VB_PORT_COUNTERS_EXTENDED)
		return access_counters(request, extended);
	if (header->attribute == VB_CLASS_PORT_INFO && header->method == VB_MAD_GET)
		return describe_class(request->mad + VB_PERFORMANCE_DATA);
	return VB_MAD_STATUS_BAD_ATTRIBUTE;
}
