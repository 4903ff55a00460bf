/* Options: those of the settings table, which every command takes, and a command's own. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/quantity.h"
#include "base/settings.h"
#include "base/timer.h"
#include "cli/cli.h"

#define NEGATION "no-"

static bool given_as_flag[VB_SETTING_COUNT];

static bool is_flag(const char *name, const char *flag, size_t length)
{
	return strlen(name) == length && !strncmp(name, flag, length);
}

static const struct vb_setting *find(const char *flag, size_t length)
{
	for (size_t i = 0; i < VB_SETTING_COUNT; i++)
		if (is_flag(vb_settings[i].flag, flag, length))
			return &vb_settings[i];
	return NULL;
}

static int unknown_option(const char *word, const struct vb_own_option *own)
{
	fprintf(stderr, "verbatim: '%.*s' is not an option: the options are",
		(int)strcspn(word, "="), word);
	for (; own && own->flag; own++)
		fprintf(stderr, " --%s,", own->flag);
	for (size_t i = 0; i < VB_SETTING_COUNT; i++)
		fprintf(stderr, "%s --%s", i ? "," : "", vb_settings[i].flag);
	fputc('\n', stderr);
	return 0;
}

static void print_values(FILE *out, const struct vb_setting *setting)
{
	if (setting->argument)
		fputs(setting->argument, out);
	for (const char *const *choice = setting->choices; choice && *choice; choice++)
		fprintf(out, "%s%s", choice == setting->choices ? "" : "|", *choice);
}

static int missing_value(const struct vb_setting *setting)
{
	fprintf(stderr, "verbatim: --%s needs a value: ", setting->flag);
	print_values(stderr, setting);
	fputc('\n', stderr);
	return 0;
}

static bool names_a_path(const struct vb_setting *setting, const char *value)
{
	return setting->kind == VB_SETTING_FILE || setting->kind == VB_SETTING_OUTPUT ||
	       (setting->kind == VB_SETTING_FABRIC && strchr(value, '/'));
}

static bool check(const struct vb_setting *setting, const char *value)
{
	char complaint[256];

	return vb_setting_check(setting - vb_settings, value, complaint, sizeof(complaint)) ||
	       vb_complain(false, "%s", complaint);
}

static bool adds_a_line(const struct vb_setting *setting)
{
	if (setting->kind == VB_SETTING_NAMES || setting->kind == VB_SETTING_DEVICES)
		return given_as_flag[setting - vb_settings];
	return setting->kind == VB_SETTING_LIST;
}

static bool set_or_add(const struct vb_setting *setting, const char *value)
{
	const char *earlier = adds_a_line(setting) ? getenv(setting->variable) : NULL;
	char *list;
	bool done;

	if (!earlier || !*earlier)
		return vb_set_variable(setting->variable, value, true);
	if (asprintf(&list, "%s\n%s", earlier, value) < 0)
		return vb_complain(false, "out of memory");
	done = check(setting, list) && vb_set_variable(setting->variable, list, true);
	free(list);
	return done;
}

static bool store(const struct vb_setting *setting, const char *value)
{
	char directory[PATH_MAX], absolute[2 * PATH_MAX];

	if (!check(setting, value))
		return false;
	if (setting->kind == VB_SETTING_FILE && access(value, R_OK))
		return vb_complain(false, "--%s %s: %s", setting->flag, value, strerror(errno));
	/* The program may change its directory before it reads the setting. */
	if (names_a_path(setting, value) && value[0] != '/' &&
	    getcwd(directory, sizeof(directory))) {
		snprintf(absolute, sizeof(absolute), "%s/%s", directory, value);
		value = absolute;
	}
	if (!set_or_add(setting, value))
		return false;
	given_as_flag[setting - vb_settings] = true;
	return true;
}

/* For --no-FLAG. */
static const struct vb_setting *find_negated(const char *flag)
{
	const struct vb_setting *setting = NULL;

	if (!strncmp(flag, NEGATION, strlen(NEGATION)))
		setting = find(flag + strlen(NEGATION), strlen(flag) - strlen(NEGATION));
	return setting && setting->kind == VB_SETTING_SWITCH ? setting : NULL;
}

static int apply_own(struct vb_own_option *option, char **words)
{
	const char *equals = strchr(words[0], '=');

	if (!option->argument) {
		option->value = "";
		return equals ? vb_complain(0, "--%s takes no value", option->flag) : 1;
	}
	option->value = equals ? equals + 1 : words[1];
	if (!option->value)
		return vb_complain(0, "--%s needs a value: %s", option->flag, option->argument);
	return equals ? 1 : 2;
}

int vb_option_apply(char **words, struct vb_own_option *own)
{
	const struct vb_setting *setting;
	const char *flag = words[0] + 2;
	size_t length;

	if (strncmp(words[0], "--", 2) != 0)
		return unknown_option(words[0], own);
	setting = find_negated(flag);
	if (setting)
		return store(setting, "off");
	length = strcspn(flag, "=");
	for (struct vb_own_option *option = own; option && option->flag; option++)
		if (is_flag(option->flag, flag, length))
			return apply_own(option, words);
	setting = find(flag, length);
	if (!setting)
		return unknown_option(words[0], own);
	if (flag[length] == '=')
		return store(setting, flag + length + 1);
	if (setting->kind == VB_SETTING_SWITCH) {
		bool has_value = words[1] && (!strcmp(words[1], "on") || !strcmp(words[1], "off"));

		return store(setting, has_value ? words[1] : "on") ? 1 + has_value : 0;
	}
	if (!words[1] || !strncmp(words[1], "--", 2))
		return missing_value(setting);
	return store(setting, words[1]) ? 2 : 0;
}

bool vb_option_is_given(enum vb_setting_id id)
{
	return given_as_flag[id];
}

bool vb_parse_timeout(const char *text, uint64_t *nanoseconds)
{
	return vb_parse_duration(text, VB_SECOND, nanoseconds) ||
	       vb_complain(false,
			   "--timeout cannot be '%s': it takes a time such as 5, 0.5s or 200ms",
			   text);
}

/* What the setting has no effect without, if that is missing; or NULL. */
static const char *missing_for(enum vb_setting_id id)
{
	bool uses_udp = vb_setting_on(VB_SET_WIRE) || vb_setting_uses_network();

	switch (id) {
	case VB_SET_WIRE:
	case VB_SET_NETDEV:
	case VB_SET_GSO:
	case VB_SET_LOSS:
		if (!vb_setting_has_device(VB_DEVICE_ROCE))
			return "--device roce";
		return uses_udp || id == VB_SET_WIRE || id == VB_SET_NETDEV ? NULL
									    : "--wire or --netdev";
	case VB_SET_MPA_CRC:
	case VB_SET_MPA_MARKERS:
	case VB_SET_MPA_REVISION:
	case VB_SET_RECV_GRACE:
		return vb_setting_has_device(VB_DEVICE_IWARP) ? NULL : "--device iwarp";
	case VB_SET_SUPPRESS:
		return vb_setting_on(VB_SET_CHECK) ? NULL : "--check";
	case VB_SET_TOPOLOGY:
	case VB_SET_NODE:
	case VB_SET_SM:
		return vb_setting_has_device(VB_DEVICE_IB) ? NULL : "--device ib";
	default:
		return NULL;
	}
}

/* A variable may be meant for other runs, and a default asks for nothing. */
void vb_warn_of_idle_options(void)
{
	for (size_t i = 0; i < VB_SETTING_COUNT; i++)
		if (given_as_flag[i] && missing_for(i) &&
		    strcmp(vb_setting_text(i), vb_settings[i].fallback) != 0)
			vb_warn("--%s has no effect without %s", vb_settings[i].flag,
				missing_for(i));
}

void vb_own_options_help(FILE *out, const struct vb_own_option *own)
{
	for (; own && own->flag; own++)
		fprintf(out, "  --%s%s%s\n      %s\n", own->flag, own->argument ? " " : "",
			own->argument ? own->argument : "", own->help);
}

void vb_settings_help(FILE *out, uint64_t settings)
{
	for (size_t i = 0; i < VB_SETTING_COUNT; i++) {
		const struct vb_setting *setting = &vb_settings[i];

		if (!(settings >> i & 1))
			continue;
		if (setting->kind == VB_SETTING_SWITCH) {
			fprintf(out, "  --%s, --" NEGATION "%s", setting->flag, setting->flag);
		} else {
			fprintf(out, "  --%s ", setting->flag);
			print_values(out, setting);
		}
		fprintf(out, "  (%s%s%s)\n      %s\n", setting->variable,
			*setting->fallback ? ", default " : "", setting->fallback, setting->help);
	}
}
