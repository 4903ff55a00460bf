/* verbatim hosts and verbatim on. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/quantity.h"
#include "base/settings.h"
#include "cli/hosts/hosts.h"

#define HOSTS_USAGE "verbatim hosts N [OPTIONS] -- COMMAND [ARGS...]"
#define ON_USAGE "verbatim on HOST [OPTIONS] -- PROGRAM [ARGS...]"

/* Open MPI 4's names, then 5's. Left to itself, it would bind every host's first rank to one core.
 * The empty lists undo Debian's configuration, which leaves UCX out.
 */
static bool prepare_mpi(void)
{
	char shell[PATH_MAX];

	return vb_find_part("rsh", shell) &&
	       vb_set_variable("OMPI_MCA_plm_rsh_agent", shell, false) &&
	       vb_set_variable("OMPI_MCA_hwloc_base_binding_policy", "none", false) &&
	       vb_set_variable("PRTE_MCA_plm_ssh_agent", shell, false) &&
	       vb_set_variable("PRTE_MCA_hwloc_default_binding_policy", "none", false) &&
	       vb_set_variable("OMPI_MCA_pml", "", false) &&
	       vb_set_variable("OMPI_MCA_osc", "", false) &&
	       vb_set_variable("OMPI_MCA_mpi_yield_when_idle", "1", false) &&
	       vb_set_variable("OMPI_MCA_opal_common_ucx_devices", "any", false);
}

static bool find_directory(char directory[PATH_MAX])
{
	return getcwd(directory, PATH_MAX) ||
	       vb_complain(false, "cannot tell the working folder: %s", strerror(errno));
}

static bool describe(struct vb_site *site, const char *count_text)
{
	uint64_t count;

	if (!vb_parse_number(count_text, &count) || !count || count > VB_MAX_HOSTS)
		return vb_complain(false, "hosts takes a number from 1 to %d, not '%s'",
				   VB_MAX_HOSTS, count_text);
	if (vb_in_cluster())
		return vb_complain(false, "this is one of several hosts already");
	if (vb_setting_on(VB_SET_WIRE) || vb_setting_uses_network())
		return vb_complain(false, "hosts have their own interfaces, and share memory: they "
					  "take no --wire, --netdev or netdev=");
	site->cluster->host_count = (uint32_t)count;
	site->cluster->rail_count = VB_MAX(vb_setting_device_count(VB_DEVICE_ROCE), 1U);
	return vb_set_variable(vb_settings[VB_SET_FABRIC].variable, VB_CLUSTER_FOLDER, true) &&
	       vb_site_name_hosts(site);
}

static struct vb_plan *read_plan(const struct vb_cluster *cluster)
{
	struct vb_plan *plan = vb_plan_read(true);

	for (uint32_t i = 0; plan && i < plan->rules.count; i++)
		if (!vb_failures_claim(cluster, &plan->rules.at[i]))
			return NULL;
	return plan;
}

int vb_command_hosts(int count, char **words)
{
	static struct vb_cluster cluster;
	static struct vb_site site = { &cluster };
	char directory[PATH_MAX];
	struct vb_run *run = NULL;
	struct vb_plan *plan;
	int status;

	if (count < 2)
		return vb_complain(VB_EXIT_USAGE,
				   "hosts needs a number and a command: " HOSTS_USAGE);
	plan = describe(&site, words[0]) ? read_plan(&cluster) : NULL;
	if (!plan)
		return VB_EXIT_USAGE;
	if (!find_directory(directory) || !prepare_mpi() ||
	    (vb_plan_needs_launcher(plan) && !(run = vb_plan_share(plan, &(int){ 0 }))) ||
	    !vb_site_build(&site) || !vb_keeper_start(&site, plan, run))
		return VB_EXIT_FAILURE;
	status = vb_mirrors_start(site.cluster) && vb_host_enter(site.cluster, 0, directory)
			 ? vb_prepare_run()
			 : VB_EXIT_FAILURE;
	if (!status)
		status = vb_supervise(plan, run, words + 1, vb_keeper_stop);
	vb_keeper_stop();
	return status;
}

/* This process goes there and becomes the program, so nothing needs passing on. */
int vb_command_on(int count, char **words)
{
	const struct vb_cluster *cluster = vb_cluster();
	char directory[PATH_MAX];
	int host;

	if (count < 2)
		return vb_complain(VB_EXIT_USAGE, "on needs a host and a program: " ON_USAGE);
	if (!cluster)
		return vb_complain(VB_EXIT_USAGE,
				   "on works only under " HOSTS_USAGE ", and on that fabric");
	host = vb_host_find(cluster, words[0]);
	if (host < 0)
		return VB_EXIT_USAGE;
	if (!find_directory(directory) || !vb_host_enter(cluster, (uint32_t)host, directory))
		return VB_EXIT_FAILURE;
	/* Only now, so that a power cut either shows here or finds this process there. */
	if (cluster->down & VB_BIT(host))
		return vb_complain(VB_EXIT_FAILURE, "%s is down", words[0]);
	return vb_command_run(count - 1, words + 1);
}
