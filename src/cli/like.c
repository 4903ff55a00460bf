/* --like: turns a machine's description into devices, and says where they fall short of it. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "cli/cli.h"
#include "cli/devinfo.h"
#include "fabric/protocol.h"
#include "lab/faults/faults.h"

#define LARGEST_FILE_MIB 4

/* What programs rely on, of all that a device may claim. */
static const struct {
	uint32_t flag;
	const char *name;
} lacking_flags[] = {
	{ IBV_DEVICE_AUTO_PATH_MIG, "path migration" },
	{ IBV_DEVICE_UD_IP_CSUM | IBV_DEVICE_RC_IP_CSUM | IBV_DEVICE_RAW_IP_CSUM,
	  "checksum offload" },
	{ IBV_DEVICE_MANAGED_FLOW_STEERING, "flow steering" },
	{ IBV_DEVICE_MEM_WINDOW_TYPE_2A, "type 2A windows" },
};

VB_PRINTF(2, 3) static void note(struct vb_text *gaps, const char *format, ...)
{
	struct vb_text gap = { 0 };
	va_list arguments;

	va_start(arguments, format);
	vb_text_add_list(&gap, format, arguments);
	va_end(arguments);
	if (!strstr(gaps->chars, gap.chars))
		vb_text_add(gaps, "; %s", gap.chars);
}

static void put(FILE *out, const struct vb_devinfo_port *port, const char *key, uint64_t value)
{
	if (value != VB_TRAIT_UNKNOWN)
		fprintf(out, " %s/%u/%s=%" PRIu64, port->name, port->number, key, value);
}

static void put_limits(FILE *out, const struct vb_devinfo_port *head, struct vb_text *gaps)
{
	const char *name;
	uint64_t most;

	for (size_t i = 0; (name = vb_limit_at(i, &most)); i++) {
		if (head->kind != VB_DEVICE_IWARP && !strcmp(name, "max_qp"))
			most = VB_RANGE_SIZE;
		put(out, head, name, head->limits[i]);
		if (head->limits[i] != VB_TRAIT_UNKNOWN && head->limits[i] > most)
			note(gaps, "%s above %" PRIu64, name, most);
	}
	for (size_t i = 0; i < VB_COUNT(lacking_flags); i++)
		if (head->traits[VB_TRAIT_FLAGS] & lacking_flags[i].flag)
			note(gaps, "%s", lacking_flags[i].name);
	if (head->traits[VB_TRAIT_DEVICE_MEMORY] > VB_MAX_DEVICE_MEMORY)
		note(gaps, "device memory above %u bytes", VB_MAX_DEVICE_MEMORY);
}

static void put_gids(FILE *out, const struct vb_devinfo_port *port, struct vb_text *gaps)
{
	char address[INET6_ADDRSTRLEN];

	if (port->traits[VB_TRAIT_GID_TABLE] > VB_MAX_GIDS)
		note(gaps, "more than %d GIDs", VB_MAX_GIDS);
	if (port->kind != VB_DEVICE_ROCE || !port->gid_count)
		return;
	fprintf(out, " %s/%u/gids=", port->name, port->number);
	for (const struct vb_like_gid *at = port->gids; at < port->gids + port->gid_count; at++) {
		fprintf(out, "%u,%u,%s;", at->index, at->type,
			inet_ntop(AF_INET6, &at->gid, address, sizeof(address)));
		if (at->type == IBV_GID_TYPE_ROCE_V1)
			note(gaps, "RoCEv1's packets (its GIDs send RoCEv2)");
	}
}

static void describe(struct vb_devinfo *info, FILE *out, struct vb_text *devices,
		     struct vb_text *gaps)
{
	for (struct vb_devinfo_port *port = info->at; port < info->at + info->count; port++) {
		const struct vb_devinfo_port *head = port - (port->number - 1);

		if (port == head) {
			vb_text_add(devices, "%s,name=%s,ports=%u ",
				    vb_device_kind_names[port->kind], port->name,
				    (unsigned)port->traits[VB_TRAIT_PORT_COUNT]);
			put_limits(out, head, gaps);
		} else if (port->kind != head->kind) {
			note(gaps, "two link layers on %s (port %u is down)", port->name,
			     port->number);
			port->traits[VB_TRAIT_STATE] = IBV_PORT_DOWN;
		}
		for (enum vb_trait trait = VB_TRAIT_FLAGS; trait < VB_TRAIT_COUNT; trait++)
			put(out, port, vb_trait_names[trait], port->traits[trait]);
		put_gids(out, port, gaps);
	}
}

static bool read_devices(struct vb_devinfo *info, const char *path, struct vb_text *why)
{
	char *text = vb_read_text(path, LARGEST_FILE_MIB, why);
	bool done = text && vb_devinfo_parse(info, text, why);

	vb_free(text);
	return done;
}

static bool is_any_port_up(const struct vb_devinfo *info)
{
	for (unsigned i = 0; i < info->count; i++)
		if (info->at[i].traits[VB_TRAIT_STATE] == IBV_PORT_ACTIVE)
			return true;
	return false;
}

/* With its variable gone, a `verbatim run` inside the run neither reads the file again nor speaks.
 */
bool vb_like_apply(void)
{
	static struct vb_devinfo info;
	static struct vb_text devices, gaps, why;
	const char *path = vb_setting_text(VB_SET_LIKE);
	char *likeness = NULL;
	bool done;
	FILE *out;

	if (!*path)
		return true;
	if (vb_option_is_given(VB_SET_DEVICE))
		return vb_complain(
			false, "--like and --device both say which devices there are: give one");
	if (!read_devices(&info, path, &why))
		return vb_complain(false, "%s: %s", path, why.chars);
	out = open_memstream(&likeness, &(size_t){ 0 });
	if (out)
		describe(&info, out, &devices, &gaps);
	if (!out || fclose(out))
		return vb_complain(false, "out of memory");
	vb_warn("--like cannot imitate the vendor's ID, firmware and extensions%s", gaps.chars);
	if (!is_any_port_up(&info))
		vb_warn("--like: every port is down, as in %s", path);
	done = vb_set_variable(vb_settings[VB_SET_DEVICE].variable, devices.chars, true) &&
	       vb_set_variable(VB_LIKENESS_VARIABLE, likeness, true);
	free(likeness);
	return done && !unsetenv(vb_settings[VB_SET_LIKE].variable);
}
