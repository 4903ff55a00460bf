/* Which process serves which class and method on a port. */
#include "hub/cm_internal.h"

struct agent {
	struct vb_cm_agent_claim claim;
	struct vb_hub_cm_client *client;
	struct vb_hash_node by_port;
	struct vb_list link; /* among its client's */
};

static struct vb_hash agents;

/* The port's agent after `previous`, or its first. */
static struct agent *next_on_port(uint64_t port_guid, const struct agent *previous)
{
	struct vb_hash_node *node =
		previous ? vb_hash_find_next(&previous->by_port) : vb_hash_find(&agents, port_guid);

	return node ? vb_container_of(node, struct agent, by_port) : NULL;
}

static void drop(struct agent *agent)
{
	vb_list_remove(&agent->link);
	vb_hash_remove(&agents, &agent->by_port);
	vb_hub_cm_free_claim(agent->client, agent);
}

int vb_hub_cm_release_agent(struct vb_hub_cm_client *client, const void *body)
{
	const struct vb_cm_agent_claim *claim = body;

	vb_list_for_each_safe(agent, &client->agents, struct agent, link)
		if (agent->claim.id == claim->id)
			drop(agent);
	return 0;
}

void vb_hub_cm_release_agents(struct vb_hub_cm_client *client)
{
	vb_list_for_each_safe(agent, &client->agents, struct agent, link)
		drop(agent);
}

static struct vb_hub_cm_client *find_rival(const struct vb_hub_cm_client *client,
					   const struct vb_mad_filter *filter)
{
	for (struct agent *agent = NULL; (agent = next_on_port(vb_hub_cm_port(client), agent));)
		if (vb_mad_filters_overlap(&agent->claim.filter, filter) &&
		    vb_hub_cm_same_port(agent->client, client) &&
		    !vb_hub_cm_are_siblings(agent->client, client))
			return agent->client;
	return NULL;
}

static bool is_taken(const struct vb_hub_cm_client *client, const struct vb_mad_filter *filter)
{
	const struct vb_hub_cm_client *rival;

	for (int tries = 0; (rival = find_rival(client, filter)); tries++)
		if (tries == VB_HUB_CATCH_UPS || !vb_hub_catch_up_with(rival->member))
			return true;
	return vb_mad_filters_overlap(&vb_cm_filter, filter);
}

int vb_hub_cm_claim_agent(struct vb_hub_cm_client *client, const void *body)
{
	const struct vb_cm_agent_claim *claim = body;
	struct agent *agent;

	vb_hub_cm_release_agent(client, claim);
	if (is_taken(client, &claim->filter))
		return -EADDRINUSE;
	agent = vb_hub_cm_new_claim(client, sizeof(*agent));
	if (!agent)
		return -ENOMEM;
	agent->claim = *claim;
	agent->client = client;
	vb_list_append(&client->agents, &agent->link);
	vb_hash_insert(&agents, &agent->by_port, vb_hub_cm_port(client));
	return 0;
}

struct vb_hub_cm_client *vb_hub_cm_find_agent(const struct vb_hub_arrival *arrival)
{
	struct vb_hub_cm_client *best = NULL;
	int best_fit = 0;

	for (struct agent *agent = NULL; (agent = next_on_port(arrival->port_guid, agent));) {
		int fit = vb_hub_cm_fit(agent->client, arrival);

		if (fit > best_fit &&
		    vb_mad_filter_matches(&agent->claim.filter, arrival->datagram.mad)) {
			best = agent->client;
			best_fit = fit;
		}
	}
	return best;
}
