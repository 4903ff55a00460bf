#include "verbs/likeness.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "wire/smp.h"

bool vb_likeness_is_on(void)
{
	return secure_getenv(VB_LIKENESS_VARIABLE);
}

const char *vb_likeness_text(const char *device, unsigned port, const char *key)
{
	const char *words = secure_getenv(VB_LIKENESS_VARIABLE);
	char start[2 * IBV_SYSFS_NAME_MAX];
	int length = snprintf(start, sizeof(start), " %s/%u/%s=", device, port, key);
	const char *word = words ? strstr(words, start) : NULL;

	return word ? word + length : NULL;
}

bool vb_likeness_number(const char *device, unsigned port, const char *key, uint64_t *value)
{
	const char *text = vb_likeness_text(device, port, key);

	if (text)
		*value = strtoull(text, NULL, 10);
	return text;
}

bool vb_likeness_next_gid(const char **list, struct vb_like_gid *entry)
{
	size_t length = strcspn(*list, "; ");
	char fields[2 * INET6_ADDRSTRLEN], *rest = fields;

	if ((*list)[length] != ';')
		return false;
	snprintf(fields, sizeof(fields), "%.*s", (int)length, *list);
	*list += length + 1;
	entry->index = (uint8_t)strtoul(strsep(&rest, ","), NULL, 10);
	entry->type = rest ? strtoul(strsep(&rest, ","), NULL, 10) : 0;
	return rest && inet_pton(AF_INET6, rest, &entry->gid) == 1;
}

static uint64_t of_device(const struct vb_device *device, const char *key, uint64_t otherwise)
{
	vb_likeness_number(device->ibv.name, 1, key, &otherwise);
	return otherwise;
}

static uint64_t of_port(const struct vb_device *device, const char *key, uint64_t otherwise)
{
	vb_likeness_number(device->ibv.name, device->port_num, key, &otherwise);
	return otherwise;
}

void vb_device_imitate(struct vb_device *device)
{
	struct ibv_device_attr *attr = &device->attr;

	attr->device_cap_flags &= of_device(device, "device_cap_flags", UINT32_MAX);
	attr->atomic_cap = VB_MIN(of_device(device, "atomic_cap", UINT32_MAX), attr->atomic_cap);
	device->has_on_demand_paging &= of_device(device, "on_demand", true) != 0;
	device->max_device_memory =
		VB_MIN(of_device(device, "max_dm_size", UINT64_MAX), device->max_device_memory);
}

void vb_port_imitate(struct vb_device *device)
{
	struct vb_port *port = &device->port;
	struct ibv_port_attr *attr = &port->attr;

	if (!vb_likeness_is_on())
		return;
	attr->max_mtu = VB_MIN(of_port(device, "max_mtu", IBV_MTU_4096), attr->max_mtu);
	attr->active_mtu = VB_MIN(of_port(device, "active_mtu", IBV_MTU_4096), attr->active_mtu);
	attr->gid_tbl_len =
		(int)VB_MIN(of_port(device, "gid_tbl_len", attr->gid_tbl_len), VB_MAX_GIDS);
	attr->active_width = of_port(device, "active_width", attr->active_width);
	port->active_speed_ex =
		of_port(device, "active_speed", VB_MAX(port->active_speed_ex, attr->active_speed));
	attr->active_speed = VB_MIN(port->active_speed_ex, VB_SPEED_NDR);
	device->is_uncabled = of_port(device, "state", IBV_PORT_ACTIVE) != IBV_PORT_ACTIVE;
	if (!device->is_uncabled)
		return;
	attr->state = IBV_PORT_DOWN;
	attr->phys_state = VB_PHYSICAL_POLLING;
}
