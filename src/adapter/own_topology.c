#include "adapter/own_topology.h"

#include "base/storage.h"
#include "verbs/likeness.h"
#include "wire/link_rate.h"

#define DEFAULT_ADAPTERS 8

bool vb_own_topology_is_needed(void)
{
	struct vb_device_configs configs;

	vb_setting_devices(&configs);
	for (const struct vb_device_config *at = configs.at; at < configs.at + configs.count; at++)
		if (at->kind == VB_DEVICE_IB && (at->port > 1 || at->adapter >= DEFAULT_ADAPTERS ||
						 vb_likeness_text(at->name, 1, "active_speed")))
			return true;
	return false;
}

static void add_port(struct vb_text *text, const struct vb_device_config *port,
		     const struct vb_device_config *end, unsigned host, unsigned switch_port)
{
	uint64_t width = 0, speed = 0;
	unsigned count = 1;

	while (port + count < end && port[count].port > 1)
		count++;
	if (port->port == 1)
		vb_text_add(text, "\nCa %u \"host%u HCA-%u\"\n", count, host + 1,
			    port->adapter + 1);
	vb_text_add(text, "[%u] \"switch\"[%u]", port->port, switch_port);
	if (vb_likeness_number(port->name, port->port, "active_width", &width) &&
	    vb_likeness_number(port->name, port->port, "active_speed", &speed))
		vb_text_add(text, " # %ux%s", vb_width_lanes(width), vb_lane_speed(speed).name);
	vb_text_add(text, "\n");
}

int vb_own_topology_write(int fd, unsigned hosts)
{
	unsigned ports = vb_setting_device_count(VB_DEVICE_IB);
	struct vb_device_configs configs;
	struct vb_text text = { 0 };

	vb_setting_devices(&configs);
	vb_text_add(&text, "Switch %u \"switch\"\n", hosts * ports);
	for (unsigned i = 0; configs.count && i < hosts * configs.count; i++) {
		const struct vb_device_config *port = &configs.at[i % configs.count];
		unsigned host = i / configs.count;

		if (port->kind != VB_DEVICE_IB)
			continue;
		add_port(&text, port, configs.at + configs.count, host,
			 host * ports + port->index + 1);

		long written = vb_write(fd, text.chars, text.length);

		if (written != (long)text.length)
			return written < 0 ? (int)written : -ENOSPC;
		text.length = 0;
	}
	return 0;
}
