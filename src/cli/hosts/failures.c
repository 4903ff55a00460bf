/* The rules that concern whole hosts: a pulled cable, a partition and a power cut. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "base/timer.h"
#include "cli/hosts/hosts.h"
#include "lab/control/client.h"

static uint32_t all_rails(const struct vb_cluster *cluster)
{
	return (uint32_t)(VB_BIT(cluster->rail_count) - 1);
}

static bool names_port(const struct vb_rule *rule, const struct vb_device_config *port)
{
	return (!*rule->device || vb_word_is(port->name, rule->device)) &&
	       (!rule->port || rule->port == port->port);
}

/* The rails of the devices that the rule names. */
static uint32_t rails_of(const struct vb_cluster *cluster, const struct vb_rule *rule)
{
	struct vb_device_configs devices;
	uint32_t rails = 0;

	vb_setting_devices(&devices);
	for (const struct vb_device_config *at = devices.at; at < devices.at + devices.count;
	     at++) {
		if (at->is_rail && names_port(rule, at))
			rails |= 1U << at->index;
	}
	return rails & all_rails(cluster);
}

/* The processes judge a rule for a device that the settings lack, and say if it never fires. */
static bool may_be_there(const struct vb_rule *rule)
{
	struct vb_device_configs devices;

	vb_setting_devices(&devices);
	for (const struct vb_device_config *at = devices.at; at < devices.at + devices.count; at++)
		if (names_port(rule, at) ||
		    (at->kind == VB_DEVICE_IB && at->is_plain && !at->has_port_count))
			return true;
	return false;
}

bool vb_failures_claim(const struct vb_cluster *cluster, struct vb_rule *rule)
{
	if ((*rule->host && vb_host_find(cluster, rule->host) < 0) ||
	    (*rule->other_host && vb_host_find(cluster, rule->other_host) < 0))
		return false;
	if (rule->action == VB_ACTION_PORT_DOWN)
		rule->is_keepers = (*rule->host || *rule->device || rule->port) &&
				   !*rule->variable && !*rule->program && !rule->process &&
				   may_be_there(rule);
	return true;
}

static uint64_t hosts_named(const struct vb_cluster *cluster, const char *name)
{
	int host = *name ? vb_host_find(cluster, name) : -1;

	return host >= 0 ? VB_BIT(host) : *name ? 0 : UINT64_MAX;
}

bool vb_failures_add(struct vb_failures *failures, const struct vb_rule *rule,
		     _Atomic uint64_t *run_total)
{
	const struct vb_cluster *cluster = failures->site->cluster;
	uint64_t begin = vb_now() + rule->after;

	if (failures->count == VB_MAX_RULES)
		return false;
	failures->at[failures->count++] = (struct vb_failure){
		*rule,
		hosts_named(cluster, rule->host),
		hosts_named(cluster, rule->other_host),
		rails_of(cluster, rule),
		begin,
		rule->lasting ? begin + rule->lasting : VB_NEVER,
		.run_total = run_total,
	};
	return true;
}

/* How the rules want one host to be. */
struct wish {
	uint32_t unplugged;
	uint64_t cut_off;
	bool down;
};

static void add_wish(struct wish *wish, const struct vb_failure *failure, uint64_t host)
{
	bool is_named = failure->hosts & host;

	if (failure->rule.action == VB_ACTION_HOST_DOWN)
		wish->down |= is_named;
	else if (failure->rule.action == VB_ACTION_PORT_DOWN)
		wish->unplugged |= is_named ? failure->rails : 0;
	else if (is_named || failure->other_hosts & host)
		wish->cut_off |= is_named ? failure->other_hosts : failure->hosts;
}

static void complain_of(int err, const struct vb_host *host)
{
	if (err)
		vb_complain(0, "cannot change the network of %s: %s", host->name, strerror(-err));
}

static void move_cables(struct vb_failures *failures, uint32_t host, uint32_t unplugged)
{
	const struct vb_site *site = failures->site;

	for (uint32_t rail = 0; rail < site->cluster->rail_count; rail++) {
		bool plugged = !(unplugged >> rail & 1);

		if (!((unplugged ^ failures->unplugged[host]) >> rail & 1))
			continue;

		int err = vb_network_plug(site, host, rail, plugged);

		complain_of(err ? err : vb_network_await_carrier(site, host, rail, plugged),
			    &site->cluster->hosts[host]);
	}
	failures->unplugged[host] = unplugged;
}

/* Any request has a process look at the partitions and cuts. */
static void tell_processes(const struct vb_site *site, uint32_t host)
{
	if (!setns(site->cluster->hosts[host].namespaces[VB_NAMESPACE_NET], CLONE_NEWNET))
		vb_control_ask_all(&(struct vb_control_request){ .type = VB_CONTROL_LIST }, 0, NULL,
				   NULL);
	setns(site->switch_network, CLONE_NEWNET);
}

/* The kernel forgets an interface's neighbours with its carrier, so `again` hides them anew. */
static void partition(const struct vb_site *site, uint32_t host, uint64_t cut_off, bool again)
{
	struct vb_host *own = &site->cluster->hosts[host];
	uint64_t changed = atomic_exchange(&own->cut_off, cut_off) ^ cut_off;

	for (uint32_t other = 0; other < site->cluster->host_count; other++)
		if ((changed | (again ? cut_off : 0)) & VB_BIT(other))
			complain_of(vb_network_hide(site, host, other, cut_off & VB_BIT(other)),
				    own);
	if (changed)
		tell_processes(site, host);
}

/* A power cut comes in this order, so that neither the hub nor TCP tells anybody. */
static void apply_to_host(struct vb_failures *failures, uint32_t host, uint64_t now)
{
	struct vb_cluster *cluster = failures->site->cluster;
	struct wish wish = { 0 };

	for (const struct vb_failure *at = failures->at; at < failures->at + failures->count; at++)
		if (at->begin <= now && now < at->end)
			add_wish(&wish, at, VB_BIT(host));
	if (cluster->down & VB_BIT(host))
		return;
	if (wish.down) {
		cluster->down |= VB_BIT(host);
		move_cables(failures, host, all_rails(cluster));
		vb_hosts_kill(cluster, VB_BIT(host), false);
		return;
	}

	bool cables_move = wish.unplugged != failures->unplugged[host];

	move_cables(failures, host, wish.unplugged);
	partition(failures->site, host, wish.cut_off, cables_move);
}

/* A rail follows its interface anyway. */
static void publish_cuts(const struct vb_failures *failures, uint64_t now)
{
	struct vb_cluster *cluster = failures->site->cluster;
	uint64_t changed = 0;

	_Static_assert(VB_MAX_CUTS == VB_MAX_RULES, "each rule has a place");
	for (uint32_t i = 0; i < VB_MAX_CUTS; i++) {
		const struct vb_failure *at = &failures->at[i];
		struct vb_cut *cut = &cluster->cuts[i];
		bool in_force = i < failures->count && at->rule.action == VB_ACTION_PORT_DOWN &&
				at->begin <= now && now < at->end;
		uint64_t hosts = in_force ? at->hosts : 0;

		if (hosts && !cut->hosts) {
			memcpy(cut->device, at->rule.device, sizeof(cut->device));
			cut->port = (uint32_t)at->rule.port;
		}
		changed |= atomic_exchange(&cut->hosts, hosts) ^ hosts;
	}
	for (uint32_t host = 0; host < cluster->host_count; host++)
		if (changed & VB_BIT(host))
			tell_processes(failures->site, host);
}

uint64_t vb_failures_apply(struct vb_failures *failures)
{
	uint64_t now = vb_now(), next = VB_NEVER;

	for (struct vb_failure *at = failures->at; at < failures->at + failures->count; at++) {
		if (!at->fired && at->begin <= now) {
			at->fired = true;
			at->begin = now;
			at->end = at->rule.lasting ? now + at->rule.lasting : VB_NEVER;
			if (at->run_total)
				++*at->run_total;
		}
		if (at->end > now)
			next = VB_MIN(next, at->fired ? at->end : at->begin);
	}
	for (uint32_t host = 0; host < failures->site->cluster->host_count; host++)
		apply_to_host(failures, host, now);
	publish_cuts(failures, now);
	return next;
}
