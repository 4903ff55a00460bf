#include "base/device_config.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/cluster.h"
#include "base/quantity.h"
#include "base/settings.h"

#define SEPARATORS " \t\n"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define LONGEST_DESCRIPTION 255
/* With room for a number after it. */
#define LONGEST_NAME (VB_DEVICE_NAME_SIZE - 3)

const char *const vb_device_kind_names[VB_DEVICE_KIND_COUNT + 1] = {
	[VB_DEVICE_ROCE] = "roce",
	[VB_DEVICE_IWARP] = "iwarp",
	[VB_DEVICE_IB] = "ib",
};

static unsigned count_of(const struct vb_device_configs *configs, enum vb_device_kind kind)
{
	unsigned count = 0;

	for (unsigned i = 0; i < configs->count; i++)
		count += configs->at[i].kind == kind;
	return count;
}

struct description {
	enum vb_device_kind kind;
	uint64_t count; /* 0 unless given */
	uint64_t ports;
	const char *name; /* NULL unless given */
	const char *netdev;
};

static bool is_same(const char *one, const char *other)
{
	return !strcasecmp_l(one, other, vb_c_locale());
}

static bool has_name(const struct vb_device_configs *configs, const char *name)
{
	for (unsigned i = 0; i < configs->count; i++)
		if (is_same(configs->at[i].name, name))
			return true;
	return false;
}

static bool insert(struct vb_device_configs *configs, unsigned position,
		   const struct vb_device_config *config)
{
	unsigned ports[VB_DEVICE_KIND_COUNT] = { 0 };

	if (configs->count == VB_MAX_DEVICES)
		return false;
	memmove(&configs->at[position + 1], &configs->at[position],
		(configs->count++ - position) * sizeof(*config));
	configs->at[position] = *config;
	for (struct vb_device_config *at = configs->at; at < configs->at + configs->count; at++)
		at->index = ports[at->kind]++;
	return true;
}

static unsigned adapters_of(const struct vb_device_configs *configs, enum vb_device_kind kind)
{
	unsigned count = 0;

	for (unsigned i = 0; i < configs->count; i++)
		count += configs->at[i].kind == kind && configs->at[i].port == 1;
	return count;
}

static void name_by_kind(struct vb_device_config *config)
{
	snprintf(config->name, sizeof(config->name), "vb_%s%u", vb_device_kind_names[config->kind],
		 config->adapter);
}

/* A name of the user's is numbered only where it stands for several. */
static bool add(struct vb_device_configs *configs, const struct description *description,
		unsigned nth, struct vb_text *why)
{
	struct vb_device_config config = { .kind = description->kind,
					   .adapter = adapters_of(configs, description->kind),
					   .has_port_count = description->ports,
					   .is_plain = !description->count && !description->name,
					   .is_rail = description->netdev };

	if (!description->name)
		name_by_kind(&config);
	else if (description->count)
		snprintf(config.name, sizeof(config.name), "%s%u", description->name, nth);
	else
		snprintf(config.name, sizeof(config.name), "%s", description->name);
	if (description->netdev)
		snprintf(config.netdev, sizeof(config.netdev), "%s", description->netdev);
	if (has_name(configs, config.name)) {
		vb_text_add(why, "names two devices %s", config.name);
		return false;
	}
	while (config.port++ < VB_MAX(description->ports, 1)) {
		if (insert(configs, configs->count, &config))
			continue;
		vb_text_add(why,
			    "names too many devices: a process can have %d, counting each port",
			    VB_MAX_DEVICES);
		return false;
	}
	return true;
}

bool vb_device_configs_grow(struct vb_device_configs *configs, unsigned position, unsigned ports,
			    unsigned adapters)
{
	struct vb_device_config config = configs->at[position];
	bool is_last = config.adapter + 1 == adapters_of(configs, config.kind);

	if (config.port != 1)
		return true;
	while (position + 1 < configs->count && configs->at[position + 1].port > 1)
		config = configs->at[++position];
	for (; !config.has_port_count && config.port < VB_MIN(ports, VB_MAX_PORTS); position++) {
		config.port++;
		if (!insert(configs, position + 1, &config))
			return false;
	}
	if (!is_last || !config.is_plain || ++config.adapter >= adapters)
		return true;
	ports = config.has_port_count ? config.port : 1;
	name_by_kind(&config);
	for (config.port = 1; config.port <= ports; config.port++)
		if (!insert(configs, ++position, &config))
			return false;
	return true;
}

static bool is_good_name(const char *name)
{
	size_t length = strspn(name, LETTERS "0123456789_-.");

	return strspn(name, LETTERS) && !name[length] && length <= LONGEST_NAME;
}

static bool take_option(struct description *description, char *value, struct vb_text *why)
{
	const char *key = strsep(&value, "=");

	if (value && is_same(key, "count") && !description->count) {
		if (vb_parse_number(value, &description->count) && description->count)
			return true;
		vb_text_add(why, "cannot have count=%s: it takes a number from 1 to %d", value,
			    VB_MAX_DEVICES);
	} else if (value && is_same(key, "ports") && !description->ports) {
		if (vb_parse_number(value, &description->ports) && description->ports &&
		    description->ports <= VB_MAX_PORTS)
			return true;
		vb_text_add(why, "cannot have ports=%s: it takes a number from 1 to %d", value,
			    VB_MAX_PORTS);
	} else if (value && is_same(key, "name") && !description->name) {
		description->name = value;
		if (is_good_name(value))
			return true;
		vb_text_add(
			why,
			"cannot have name=%s: a name is a letter and then letters, digits, '_', "
			"'-' or '.', %d in all at most",
			value, LONGEST_NAME);
	} else if (value && is_same(key, "netdev") && !description->netdev) {
		description->netdev = value;
		if (description->kind == VB_DEVICE_ROCE && *value && strlen(value) < IF_NAMESIZE)
			return true;
		vb_text_add(why, "cannot have netdev=%s: it takes an interface's name, after roce",
			    value);
	} else {
		vb_text_add(why,
			    "cannot have '%s' after a comma: it takes count=N, ports=N, name=NAME "
			    "and netdev=IFACE, once each",
			    key);
	}
	return false;
}

static int parse_description(struct vb_device_configs *configs, char *text, struct vb_text *why)
{
	const char *kind = strsep(&text, ",");
	struct description description = { 0 };

	while (!is_same(vb_device_kind_names[description.kind], kind))
		if (++description.kind == VB_DEVICE_KIND_COUNT)
			return -EINVAL;
	while (text)
		if (!take_option(&description, strsep(&text, ","), why))
			return -EDOM;
	if (description.netdev && description.ports > 1) {
		vb_text_add(why, "cannot have both netdev= and ports=: "
				 "give each interface a device of its own");
		return -EDOM;
	}
	for (unsigned nth = 0; !nth || nth < description.count; nth++)
		if (!add(configs, &description, nth, why))
			return -EDOM;
	return 0;
}

int vb_device_configs_parse(struct vb_device_configs *configs, const char *text,
			    struct vb_text *why)
{
	struct vb_text unheard = { 0 };

	configs->count = 0;
	while (*(text += strspn(text, SEPARATORS))) {
		size_t length = strcspn(text, SEPARATORS);
		char description[LONGEST_DESCRIPTION + 1];
		int err = -EINVAL;

		if (length < sizeof(description)) {
			snprintf(description, sizeof(description), "%.*s", (int)length, text);
			err = parse_description(configs, description, why ? why : &unheard);
		}
		if (err)
			return err;
		text += length;
	}
	return configs->count ? 0 : -EINVAL;
}

static struct vb_device_config *next_without_netdev(struct vb_device_configs *configs)
{
	for (struct vb_device_config *at = configs->at; at < configs->at + configs->count; at++)
		if (at->kind == VB_DEVICE_ROCE && !*at->netdev)
			return at;
	return NULL;
}

/* Each interface of the lines goes to a RoCE device that has none, or else to a new one. */
static bool deal_netdevs(struct vb_device_configs *configs, const char *lines)
{
	while (*(lines += strspn(lines, "\n"))) {
		int length = (int)strcspn(lines, "\n");
		struct vb_device_config *config;

		if (!next_without_netdev(configs) &&
		    !add(configs, &(struct description){ VB_DEVICE_ROCE }, 0,
			 &(struct vb_text){ 0 }))
			return false;
		config = next_without_netdev(configs);
		snprintf(config->netdev, sizeof(config->netdev), "%.*s", length, lines);
		config->is_rail = true;
		lines += length;
	}
	return true;
}

bool vb_setting_devices(struct vb_device_configs *configs)
{
	const char *netdev = vb_setting_text(VB_SET_NETDEV);
	bool in_cluster = vb_in_cluster();
	struct vb_device_config *config;

	vb_device_configs_parse(configs, vb_setting_text(VB_SET_DEVICE), NULL);
	if (*netdev && count_of(configs, VB_DEVICE_ROCE) != adapters_of(configs, VB_DEVICE_ROCE))
		return false;
	if (strchr(netdev, '\n'))
		return deal_netdevs(configs, netdev);
	while ((in_cluster || *netdev) && (config = next_without_netdev(configs))) {
		config->is_rail = in_cluster;
		if (*netdev)
			snprintf(config->netdev, sizeof(config->netdev), "%s", netdev);
		else
			snprintf(config->netdev, sizeof(config->netdev), VB_RAIL_INTERFACE,
				 config->index);
	}
	return true;
}

bool vb_setting_uses_network(void)
{
	struct vb_device_configs configs;

	vb_setting_devices(&configs);
	for (unsigned i = 0; i < configs.count; i++)
		if (*configs.at[i].netdev)
			return !vb_in_cluster();
	return false;
}

unsigned vb_setting_device_count(enum vb_device_kind kind)
{
	struct vb_device_configs configs;

	vb_setting_devices(&configs);
	return count_of(&configs, kind);
}

bool vb_setting_has_device(enum vb_device_kind kind)
{
	return vb_setting_device_count(kind) > 0;
}

bool vb_setting_has_only(enum vb_device_kind kind)
{
	struct vb_device_configs configs;

	vb_setting_devices(&configs);
	return count_of(&configs, kind) == configs.count;
}
