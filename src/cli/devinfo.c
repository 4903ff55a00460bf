#include "cli/devinfo.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lab/faults/faults.h"
#include "wire/plain_text.h"
#include "wire/smp.h"

/* What mail, forums and editors put before a line. */
#define MARGIN " >|#*`\""
#define LARGEST_WIDTH VB_WIDTH_2X

const char *const vb_trait_names[VB_TRAIT_COUNT] = {
	[VB_TRAIT_TRANSPORT] = "transport",
	[VB_TRAIT_PORT_COUNT] = "phys_port_cnt",
	[VB_TRAIT_FLAGS] = "device_cap_flags",
	[VB_TRAIT_ATOMICS] = "atomic_cap",
	[VB_TRAIT_ON_DEMAND] = "on_demand",
	[VB_TRAIT_DEVICE_MEMORY] = "max_dm_size",
	[VB_TRAIT_STATE] = "state",
	[VB_TRAIT_MAX_MTU] = "max_mtu",
	[VB_TRAIT_ACTIVE_MTU] = "active_mtu",
	[VB_TRAIT_GID_TABLE] = "gid_tbl_len",
	[VB_TRAIT_WIDTH] = "active_width",
	[VB_TRAIT_SPEED] = "active_speed",
};

struct reader {
	struct vb_devinfo *info;
	struct vb_devinfo_port *head, *port; /* `port` is NULL before a device's first */
	struct vb_text *why;
};

VB_PRINTF(2, 3) static bool refuse(struct reader *reader, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vb_text_add_list(reader->why, format, arguments);
	va_end(arguments);
	return false;
}

static struct vb_devinfo_port *add(struct reader *reader, const char *name, unsigned number)
{
	struct vb_devinfo_port *port = &reader->info->at[reader->info->count];

	if (reader->info->count == VB_MAX_DEVICES) {
		refuse(reader,
		       "there may be %d ports in all; leave some out, as with ibv_devinfo -v -d "
		       "NAME",
		       VB_MAX_DEVICES);
		return NULL;
	}
	reader->info->count++;
	memset(port, 0, sizeof(*port));
	memset(port->traits, 0xff, sizeof(port->traits));
	memset(port->limits, 0xff, sizeof(port->limits));
	snprintf(port->name, sizeof(port->name), "%s", name);
	port->number = number;
	return port;
}

/* A file that was cut short would otherwise give another machine. */
static bool end_device(struct reader *reader)
{
	const struct vb_devinfo_port *head = reader->head;
	uint64_t listed = reader->port ? reader->port->number : 0;

	if (!head)
		return true;
	if (head->traits[VB_TRAIT_FLAGS] == VB_TRAIT_UNKNOWN)
		return refuse(reader, "%s has no limits: that takes ibv_devinfo's -v", head->name);
	if (listed != head->traits[VB_TRAIT_PORT_COUNT])
		return refuse(reader, "%s is cut short: its phys_port_cnt is not the %u listed",
			      head->name, (unsigned)listed);
	for (const struct vb_devinfo_port *port = head; port <= reader->port; port++)
		for (enum vb_trait trait = VB_TRAIT_STATE; trait < VB_TRAIT_COUNT; trait++)
			if (port->traits[trait] == VB_TRAIT_UNKNOWN)
				return refuse(reader, "%s is cut short: port %u has no %s",
					      port->name, port->number, vb_trait_names[trait]);
	return true;
}

static bool begin_device(struct reader *reader, const char *name)
{
	struct vb_device_configs configs;
	struct vb_text description = { 0 };

	if (!end_device(reader))
		return false;
	vb_text_add(&description, "roce,name=%s", name);
	if (strpbrk(name, ", ") || vb_device_configs_parse(&configs, description.chars, NULL))
		return refuse(reader, "'%.64s' is no name for a device", name);
	for (unsigned i = 0; i < reader->info->count; i++)
		if (!strcasecmp(reader->info->at[i].name, name))
			return refuse(reader, "%s is there twice: give one machine's devices",
				      name);
	reader->port = NULL;
	reader->head = add(reader, name, 1);
	if (reader->head)
		reader->head->traits[VB_TRAIT_ON_DEMAND] =
			reader->head->traits[VB_TRAIT_DEVICE_MEMORY] = 0;
	return reader->head;
}

static bool begin_port(struct reader *reader, uint64_t number)
{
	unsigned next = reader->port ? reader->port->number + 1 : 1;

	if (number != next || number > VB_MAX_PORTS)
		return refuse(reader, "the ports of %s must be numbered from 1, up to %d",
			      reader->head->name, VB_MAX_PORTS);
	reader->port = next == 1 ? reader->head : add(reader, reader->head->name, next);
	if (reader->port)
		reader->port->kind = reader->head->traits[VB_TRAIT_TRANSPORT] == IBV_TRANSPORT_IWARP
					     ? VB_DEVICE_IWARP
					     : VB_DEVICE_IB;
	return reader->port;
}

/* Old versions name no type. There the second of two equal entries is RoCEv2, and so is a lone one.
 */
static bool take_gid(struct reader *reader, const char *index, char *value)
{
	struct vb_devinfo_port *port = reader->port;
	struct vb_like_gid *entry = &port->gids[port->gid_count];
	unsigned long slot = strtoul(index, NULL, 10);
	const char *address = strsep(&value, ", ");

	if (port->gid_count && slot <= entry[-1].index)
		return refuse(reader, "GID %lu is out of order", slot);
	if (slot >= VB_MAX_GIDS)
		return true;
	if (inet_pton(AF_INET6, address, &entry->gid) != 1)
		return refuse(reader, "'%.64s' is not a GID", address);
	entry->index = (uint8_t)slot;
	entry->type = value && strstr(value, "v1") ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
	if (!value && port->gid_count && !memcmp(&entry[-1].gid, &entry->gid, sizeof(entry->gid)))
		entry[-1].type = IBV_GID_TYPE_ROCE_V1;
	port->gid_count += entry->gid.global.subnet_prefix || entry->gid.global.interface_id;
	return true;
}

/* Where a value is spelt out, its code follows in brackets. */
static bool take_number(struct reader *reader, const char *key, const char *value, uint64_t *number)
{
	const char *digits = strrchr(value, '(') ? strrchr(value, '(') + 1 : value;
	char *end;

	errno = 0;
	*number = VB_MIN(strtoull(digits, &end, strncasecmp(digits, "0x", 2) ? 10 : 16),
			 VB_TRAIT_UNKNOWN - 1);
	if (end != digits && !errno && (!*end || !strcmp(end, ")") || !strcmp(end, "Bytes")))
		return true;
	return refuse(reader, "%s cannot be '%.64s'", key, value);
}

static bool is_possible(enum vb_trait trait, uint64_t value)
{
	switch (trait) {
	case VB_TRAIT_TRANSPORT:
		return value == IBV_TRANSPORT_IB || value == IBV_TRANSPORT_IWARP;
	case VB_TRAIT_MAX_MTU:
	case VB_TRAIT_ACTIVE_MTU:
		return value >= IBV_MTU_256 && value <= IBV_MTU_4096;
	case VB_TRAIT_WIDTH:
	case VB_TRAIT_SPEED:
		return !(value & (value - 1)) &&
		       value <= (trait == VB_TRAIT_WIDTH ? LARGEST_WIDTH : VB_SPEED_XDR);
	case VB_TRAIT_GID_TABLE:
		return value;
	default:
		return true;
	}
}

static bool take_value(struct reader *reader, const char *key, const char *value)
{
	struct vb_devinfo_port *head = reader->head;
	const char *limit;

	if (!strcmp(key, "maximum available device memory"))
		key = vb_trait_names[VB_TRAIT_DEVICE_MEMORY];
	for (enum vb_trait trait = 0; trait < VB_TRAIT_COUNT; trait++) {
		struct vb_devinfo_port *owner = trait < VB_TRAIT_STATE ? head : reader->port;

		if (!owner || strcmp(key, vb_trait_names[trait]) != 0)
			continue;
		return take_number(reader, key, value, &owner->traits[trait]) &&
		       (is_possible(trait, owner->traits[trait]) ||
			refuse(reader, "a device with %s %.64s cannot be imitated", key, value));
	}
	for (size_t i = 0; (limit = vb_limit_at(i, &(uint64_t){ 0 })); i++)
		if (!strcmp(key, limit))
			return take_number(reader, key, value, &head->limits[i]);
	return true;
}

/* Whatever else is in the file, such as a prompt or another command's output, is passed over. */
static bool take_line(struct reader *reader, char *line)
{
	char *key = vb_plain_text_trim(strsep(&line, ":"), MARGIN);
	char *value = line ? vb_plain_text_trim(line, MARGIN) : NULL;
	uint64_t number;

	if (value && !strcmp(key, "hca_id"))
		return begin_device(reader, value);
	if (!reader->head)
		return true;
	if (!strcmp(key, "ODP_SUPPORT"))
		reader->head->traits[VB_TRAIT_ON_DEMAND] = true;
	if (!value)
		return true;
	if (!strcmp(key, "port"))
		return take_number(reader, key, value, &number) && begin_port(reader, number);
	if (reader->port && !strncmp(key, "GID[", strlen("GID[")))
		return take_gid(reader, key + strlen("GID["), value);
	if (reader->port && reader->port->kind == VB_DEVICE_IB && !strcmp(key, "link_layer") &&
	    !strcmp(value, "Ethernet"))
		reader->port->kind = VB_DEVICE_ROCE;
	return take_value(reader, key, value);
}

bool vb_devinfo_parse(struct vb_devinfo *info, char *text, struct vb_text *why)
{
	struct vb_text cause = { 0 };
	struct reader reader = { info, .why = &cause };

	info->count = 0;
	for (unsigned line = 1; text; line++) {
		if (take_line(&reader, strsep(&text, "\n")))
			continue;
		vb_text_add(why, "line %u: %s", line, cause.chars);
		return false;
	}
	reader.why = why;
	return info->count
		       ? end_device(&reader)
		       : refuse(&reader,
				"there is no hca_id line: it takes the output of ibv_devinfo -v");
}
