#include "base/device_config.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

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
	uint64_t count;	  /* 0 unless given */
	const char *name; /* NULL unless given */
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

/* A name of the user's is numbered only where it stands for several. */
static bool add(struct vb_device_configs *configs, const struct description *description,
		unsigned nth, struct vb_text *why)
{
	struct vb_device_config config = { description->kind,
					   count_of(configs, description->kind) };

	if (!description->name)
		snprintf(config.name, sizeof(config.name), "vb_%s%u",
			 vb_device_kind_names[config.kind], config.index);
	else if (description->count)
		snprintf(config.name, sizeof(config.name), "%s%u", description->name, nth);
	else
		snprintf(config.name, sizeof(config.name), "%s", description->name);
	if (configs->count == VB_MAX_DEVICES) {
		vb_text_add(why, "names too many devices: a process can have %d", VB_MAX_DEVICES);
		return false;
	}
	if (has_name(configs, config.name)) {
		vb_text_add(why, "names two devices %s", config.name);
		return false;
	}
	configs->at[configs->count++] = config;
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
	} else if (value && is_same(key, "name") && !description->name) {
		description->name = value;
		if (is_good_name(value))
			return true;
		vb_text_add(
			why,
			"cannot have name=%s: a name is a letter and then letters, digits, '_', "
			"'-' or '.', %d in all at most",
			value, LONGEST_NAME);
	} else {
		vb_text_add(
			why,
			"cannot have '%s' after a comma: it takes count=N and name=NAME, once each",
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

void vb_setting_devices(struct vb_device_configs *configs)
{
	vb_device_configs_parse(configs, vb_setting_text(VB_SET_DEVICE), NULL);
}

bool vb_setting_has_device(enum vb_device_kind kind)
{
	struct vb_device_configs configs;

	vb_setting_devices(&configs);
	return count_of(&configs, kind) > 0;
}

bool vb_setting_has_only(enum vb_device_kind kind)
{
	struct vb_device_configs configs;

	vb_setting_devices(&configs);
	return count_of(&configs, kind) == configs.count;
}
