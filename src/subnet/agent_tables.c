/* The attributes that are blocks of a table. */
#include "base/alloc.h"
#include "base/bytes.h"
#include "subnet/agent.h"

#define SL_TO_VL_LEN 8
#define LINEAR_BLOCK 64
#define MULTICAST_BLOCK 32
#define ARBITRATION_LOW 1
#define ARBITRATION_HIGH 3

static int access_bytes(struct vb_access *access, uint8_t *stored, size_t len)
{
	if (access->wanted)
		memcpy(stored, access->wanted, len);
	memcpy(access->answer, stored, len);
	return 0;
}

/* Only a switch reads a port number in these modifiers. */
static struct vb_subnet_port *table_port(const struct vb_access *access, uint32_t number)
{
	return vb_named_port(access->entry, access->node->is_switch ? number : 0);
}

int vb_access_guids(struct vb_access *access)
{
	struct vb_subnet_port *port = vb_end_port(access->entry);

	if (access->modifier != 0)
		return VB_MAD_STATUS_BAD_VALUE;
	if (access->wanted) /* the first is the maker's */
		memcpy(port->guids + 8, access->wanted + 8, sizeof(port->guids) - 8);
	memcpy(access->answer, port->guids, sizeof(port->guids));
	return 0;
}

int vb_access_pkeys(struct vb_access *access)
{
	struct vb_subnet_port *port = table_port(access, access->modifier >> 16);

	if (!port || (access->modifier & 0xffff) != 0)
		return VB_MAD_STATUS_BAD_VALUE;
	return access_bytes(access, port->pkeys, sizeof(port->pkeys));
}

int vb_access_sl_to_vl(struct vb_access *access)
{
	struct vb_subnet_node *node = access->node;
	const struct vb_subnet_port *in = table_port(access, access->modifier >> 8 & 0xff);
	const struct vb_subnet_port *out = table_port(access, access->modifier & 0xff);
	size_t side = node->port_count + 1U;

	if (!in || !out)
		return VB_MAD_STATUS_BAD_VALUE;
	if (!node->sl_to_vl && !access->wanted)
		return 0; /* every SL is on VL 0 */
	if (!node->sl_to_vl)
		node->sl_to_vl = vb_alloc_array(side * side, SL_TO_VL_LEN);
	if (!node->sl_to_vl)
		return VB_MAD_STATUS_BUSY;
	return access_bytes(access,
			    node->sl_to_vl + (in->number * side + out->number) * SL_TO_VL_LEN,
			    SL_TO_VL_LEN);
}

int vb_access_arbitration(struct vb_access *access)
{
	struct vb_subnet_port *port = table_port(access, access->modifier & 0xffff);
	uint32_t block = access->modifier >> 16;

	if (!port || (block != ARBITRATION_LOW && block != ARBITRATION_HIGH))
		return VB_MAD_STATUS_BAD_VALUE;
	return access_bytes(access, port->arbitration[block == ARBITRATION_HIGH],
			    sizeof(port->arbitration[0]));
}

int vb_access_linear_table(struct vb_access *access)
{
	struct vb_subnet_node *node = access->node;

	if (access->modifier >= VB_LID_MULTICAST / LINEAR_BLOCK)
		return VB_MAD_STATUS_BAD_VALUE;
	uint32_t first = access->modifier * LINEAR_BLOCK;

	if (access->wanted && !vb_node_grow_linear(node, first + LINEAR_BLOCK))
		return VB_MAD_STATUS_BUSY;
	memset(access->answer, VB_NO_ROUTE, LINEAR_BLOCK);
	if (first >= node->linear_size)
		return 0;
	return access_bytes(access, node->linear + first,
			    VB_MIN(LINEAR_BLOCK, node->linear_size - first));
}

int vb_access_multicast_table(struct vb_access *access)
{
	struct vb_subnet_node *node = access->node;
	size_t first = (size_t)(access->modifier & 0x1ff) * MULTICAST_BLOCK;
	size_t position = access->modifier >> 28;
	size_t positions = vb_multicast_positions(node);

	if (first >= VB_SUBNET_MULTICAST_LIDS || position >= positions)
		return VB_MAD_STATUS_BAD_VALUE;
	if (access->wanted && !vb_node_make_multicast(node))
		return VB_MAD_STATUS_BUSY;
	for (size_t i = 0; node->multicast && i < MULTICAST_BLOCK; i++) {
		uint16_t *mask = &node->multicast[(first + i) * positions + position];

		if (access->wanted)
			*mask = vb_be16(access->wanted + 2 * i);
		vb_put_be16(access->answer + 2 * i, *mask);
	}
	return 0;
}
