#include "base/device_config.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/settings.h"
#include "base/text.h"

#define SEPARATORS " \t\n"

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

static int add(struct vb_device_configs *configs, enum vb_device_kind kind)
{
	struct vb_device_config config = { .kind = kind, .index = count_of(configs, kind) };

	if (configs->count == VB_MAX_DEVICES)
		return -E2BIG;
	snprintf(config.name, sizeof(config.name), "vb_%s%u", vb_device_kind_names[kind],
		 config.index);
	configs->at[configs->count++] = config;
	return 0;
}

static int parse_description(struct vb_device_configs *configs, const char *text, size_t length)
{
	for (enum vb_device_kind kind = 0; kind < VB_DEVICE_KIND_COUNT; kind++) {
		const char *name = vb_device_kind_names[kind];

		if (strlen(name) == length && !strncasecmp_l(name, text, length, vb_c_locale()))
			return add(configs, kind);
	}
	return -EINVAL;
}

int vb_device_configs_parse(struct vb_device_configs *configs, const char *text)
{
	configs->count = 0;
	while (*(text += strspn(text, SEPARATORS))) {
		size_t length = strcspn(text, SEPARATORS);
		int err = parse_description(configs, text, length);

		if (err)
			return err;
		text += length;
	}
	return configs->count ? 0 : -EINVAL;
}

void vb_setting_devices(struct vb_device_configs *configs)
{
	vb_device_configs_parse(configs, vb_setting_text(VB_SET_DEVICE));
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
