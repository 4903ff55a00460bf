/*
 * `verbatim hosts`: a cluster on one machine. A host is a set of namespaces. A further network
 * namespace has a bridge for each rail, and is the home of the keeper: a process that holds the
 * namespaces, carries out the rules that concern whole hosts, and ends everything after the
 * launcher.
 *
 * Functions that return bool complain when they fail.
 */
#ifndef VB_CLI_HOSTS_HOSTS_H
#define VB_CLI_HOSTS_HOSTS_H

#include "base/cluster.h"
#include "cli/run_lab.h"
#include "lab/control/protocol.h"

#define VB_KEEPER_SOCKET VB_CLUSTER_FOLDER "/keeper"

/* What the launcher builds, and the keeper inherits. */
struct vb_site {
	struct vb_cluster *cluster;
	int switch_network, switch_mounts;	       /* namespaces */
	int switch_socket, host_sockets[VB_MAX_HOSTS]; /* for rtnetlink */
	char *topology;
	size_t topology_size;
};

/* names.c: names the hosts and, for InfiniBand, reads or makes up their topology. */
bool vb_site_name_hosts(struct vb_site *site);
/* The host's number, or -1 after complaining. */
int vb_host_find(const struct vb_cluster *cluster, const char *name);

/* namespaces.c. Building moves `cluster` into its file, and ends in the switch's namespaces. */
bool vb_site_build(struct vb_site *site);
/* Also sets the variables that say which host this is. */
bool vb_host_enter(const struct vb_cluster *cluster, uint32_t host, const char *directory);
/* Enters one of a host's namespaces. Returns 0 or a negative errno. */
int vb_host_enter_one(const struct vb_cluster *cluster, uint32_t host, enum vb_namespace kind);

/* network.c. Each returns 0 or a negative errno; the first two act on the caller's namespace. */
int vb_network_add_switch(struct vb_site *site);
int vb_network_add_host(struct vb_site *site, uint32_t host);
int vb_network_plug(const struct vb_site *site, uint32_t host, uint32_t rail, bool plugged);
/* The kernel tells an interface of its carrier a moment later. */
int vb_network_await_carrier(const struct vb_site *site, uint32_t host, uint32_t rail, bool up);
/* Loses the IP packets from one host to another, or ceases to. */
int vb_network_hide(const struct vb_site *site, uint32_t from, uint32_t to, bool hidden);

/* keeper.c. The keeper lives until the caller has ended, or calls vb_keeper_stop. */
bool vb_keeper_start(struct vb_site *site, const struct vb_plan *plan, struct vb_run *run);
void vb_keeper_stop(void);
/* For a child of the launcher, which must not keep it alive. */
void vb_keeper_disown(void);
/* Prints the answer, and returns an exit status. */
int vb_keeper_ask(const struct vb_control_request *request);

/* failures.c: the keeper's rules. Checks the rule's hosts, and sets `is_keepers` if it is one. */
bool vb_failures_claim(const struct vb_cluster *cluster, struct vb_rule *rule);

struct vb_failures {
	const struct vb_site *site;
	uint32_t count;
	struct vb_failure {
		struct vb_rule rule;
		uint64_t hosts, other_hosts; /* sets */
		uint32_t rails;		     /* a set */
		uint64_t begin, end;
		bool fired;
		_Atomic uint64_t *run_total; /* NULL for a rule that is not the launcher's */
	} at[VB_MAX_RULES];
	uint32_t unplugged[VB_MAX_HOSTS]; /* sets of rails */
};

/* For a rule that is the keeper's. False, in silence, if there is no room. */
bool vb_failures_add(struct vb_failures *failures, const struct vb_rule *rule,
		     _Atomic uint64_t *run_total);
/* Makes the cluster as the rules have it now, and returns when that changes next. */
uint64_t vb_failures_apply(struct vb_failures *failures);

/*
 * mirror.c: the devices' part of /sys as real files, for programs that our hooks cannot reach.
 * Making room is for a host's new /sys, and sets errno. Starting leaves a process on each host.
 */
int vb_mirror_make_room(void);
bool vb_mirrors_start(struct vb_cluster *cluster);

/* power.c: kills the processes of these hosts, but for the launcher, and waits until they are gone.
 */
void vb_hosts_kill(const struct vb_cluster *cluster, uint64_t hosts, bool hub_too);

#endif
