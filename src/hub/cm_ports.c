/* The port space that the processes of a host share. */
#include "hub/cm_internal.h"

#include "base/random.h"

struct claim {
	struct vb_cm_binding binding;
	struct vb_hub_cm_client *client;
	struct vb_hash_node by_service;
	struct vb_list link;
};

/* Who listened last: a server between two listens must still be looked for at its adapter. */
struct former_listener {
	uint64_t service_id;
	uint16_t member;
};

static struct {
	struct vb_hash claims;
	int claims_in_block[VB_CM_PORT_BLOCKS];
	int borrowers[VB_CM_PORT_BLOCKS + 1];
	uint32_t last_lent;
	struct former_listener former_listeners[256];
} ports;

static struct former_listener *former_listener_of(uint64_t service_id)
{
	return &ports.former_listeners[service_id % VB_COUNT(ports.former_listeners)];
}

static struct claim *claim_at(struct vb_hash_node *node)
{
	return node ? vb_container_of(node, struct claim, by_service) : NULL;
}

static struct claim *first_claim(uint64_t service_id)
{
	return claim_at(vb_hash_find(&ports.claims, service_id));
}

static struct claim *next_claim(const struct claim *claim)
{
	return claim_at(vb_hash_find_next(&claim->by_service));
}

/* IP ports go with addresses, which all of a host's InfiniBand adapters have in common. */
static bool share_ports(const struct vb_hub_cm_client *a, const struct vb_hub_cm_client *b,
			uint64_t service_id)
{
	if (vb_hub_cm_same_port(a, b))
		return true;
	return vb_cm_is_ip_service(service_id) && vb_hub_cm_same_host(a, b) && vb_hub_cm_port(a) &&
	       vb_hub_cm_port(b);
}

static struct claim *own_claim(const struct vb_hub_cm_client *client,
			       const struct vb_cm_binding *binding)
{
	for (struct claim *claim = first_claim(binding->service_id); claim;
	     claim = next_claim(claim))
		if (claim->client == client && claim->binding.handle == binding->handle)
			return claim;
	return NULL;
}

/* A wildcard is bound once on each adapter of its process. */
static bool is_same_wildcard(const struct claim *claim, const struct vb_hub_cm_client *client,
			     const struct vb_cm_binding *binding)
{
	return claim->binding.on_all_devices && binding->on_all_devices &&
	       vb_hub_cm_are_siblings(claim->client, client);
}

static const struct claim *find_rival(const struct vb_hub_cm_client *client,
				      const struct vb_cm_binding *binding, const struct claim *own)
{
	for (struct claim *claim = first_claim(binding->service_id); claim;
	     claim = next_claim(claim))
		if (claim != own && vb_cm_bindings_clash(&claim->binding, binding) &&
		    share_ports(claim->client, client, binding->service_id) &&
		    !is_same_wildcard(claim, client, binding))
			return claim;
	return NULL;
}

static int clash(const struct vb_hub_cm_client *client, const struct vb_cm_binding *binding,
		 const struct claim *own)
{
	const struct claim *rival;

	for (int tries = 0; (rival = find_rival(client, binding, own)); tries++)
		if (tries == VB_HUB_CATCH_UPS || !vb_hub_catch_up_with(rival->client->member))
			return vb_cm_clash_error(binding, &rival->binding);
	return 0;
}

static int choose_in_block(uint64_t port_space, uint32_t block)
{
	uint32_t first = block * VB_CM_PORT_BLOCK, start = vb_random32();

	for (uint32_t i = 0; i < VB_CM_PORT_BLOCK; i++) {
		uint32_t offset = first + (start + i) % VB_CM_PORT_BLOCK;

		if (offset < VB_CM_EPHEMERAL_PORTS &&
		    !first_claim(port_space | (VB_CM_FIRST_EPHEMERAL_PORT + offset)))
			return (int)(VB_CM_FIRST_EPHEMERAL_PORT + offset);
	}
	return 0;
}

/* A port of a lent block is the last resort: it may be some connection's source. */
static int choose_port(uint64_t port_space)
{
	const uint32_t blocks = VB_CM_PORT_BLOCKS + 1; /* the last is short, and never lent */
	uint32_t start = vb_random32() % blocks;

	for (int lent = 0; lent <= 1; lent++) {
		for (uint32_t i = 0; i < blocks; i++) {
			uint32_t block = (start + i) % blocks;
			int port = (ports.borrowers[block] > 0) == lent
					   ? choose_in_block(port_space, block)
					   : 0;

			if (port)
				return port;
		}
	}
	return -EADDRNOTAVAIL;
}

static void count_in_block(uint64_t service_id, int change)
{
	if (vb_cm_is_ip_service(service_id) && vb_cm_port_block(service_id) < VB_CM_PORT_BLOCKS)
		ports.claims_in_block[vb_cm_port_block(service_id)] += change;
}

static struct claim *add_claim(struct vb_hub_cm_client *client, uint64_t service_id)
{
	struct claim *claim = vb_hub_cm_new_claim(client, sizeof(*claim));

	if (!claim)
		return NULL;
	claim->client = client;
	count_in_block(service_id, 1);
	vb_hash_insert(&ports.claims, &claim->by_service, service_id);
	vb_list_append(&client->bindings, &claim->link);
	return claim;
}

int vb_hub_cm_bind(struct vb_hub_cm_client *client, const void *body)
{
	struct vb_cm_binding binding = *(const struct vb_cm_binding *)body;
	struct claim *claim;
	int port = 0;

	if (!binding.listening && !(uint16_t)binding.service_id)
		port = choose_port(binding.service_id);
	if (port < 0)
		return port;
	binding.service_id |= (uint16_t)port;
	claim = own_claim(client, &binding);
	int err = clash(client, &binding, claim);

	if (err)
		return err;
	if (!claim)
		claim = add_claim(client, binding.service_id);
	if (!claim)
		return -ENOMEM;
	claim->binding = binding;
	return port;
}

int vb_hub_cm_renew(struct vb_hub_cm_client *client, const void *body)
{
	if (vb_hub_cm_bind(client, body) >= 0)
		return 0;
	return vb_hub_send(client->member,
			   &(struct vb_message){ .service = VB_SERVICE_CM,
						 .type = VB_CM_HUB_RENEW,
						 .body = body,
						 .len = sizeof(struct vb_cm_binding) });
}

static void drop(struct claim *claim)
{
	uint64_t service_id = claim->binding.service_id;

	if (claim->binding.listening)
		*former_listener_of(service_id) =
			(struct former_listener){ service_id, claim->client->member->id };
	count_in_block(service_id, -1);
	vb_hash_remove(&ports.claims, &claim->by_service);
	vb_list_remove(&claim->link);
	vb_hub_cm_free_claim(claim->client, claim);
}

int vb_hub_cm_unbind(struct vb_hub_cm_client *client, const void *body)
{
	const struct vb_cm_binding *binding = body;
	struct claim *claim = own_claim(client, binding);

	if (claim) {
		drop(claim);
	} else if (!(uint16_t)binding->service_id) {
		vb_list_for_each_safe(chosen, &client->bindings, struct claim, link)
			if (chosen->binding.handle == binding->handle)
				drop(chosen);
	}
	return 0;
}

void vb_hub_cm_unbind_all(struct vb_hub_cm_client *client)
{
	vb_list_for_each_safe(claim, &client->bindings, struct claim, link)
		drop(claim);
	vb_hub_cm_keep_ports(client, &(struct vb_cm_set){ 0 });
}

int vb_hub_cm_keep_ports(struct vb_hub_cm_client *client, const void *body)
{
	const struct vb_cm_set *kept = body;

	for (uint32_t i = 0; i < VB_CM_PORT_BLOCKS; i++)
		ports.borrowers[i] +=
			vb_cm_set_has(kept, i) - vb_cm_set_has(&client->port_blocks, i);
	client->port_blocks = *kept;
	return 0;
}

/* When no block is free, one is shared: a source port only names a connection, and routes none. */
int vb_hub_cm_lend_ports(struct vb_hub_cm_client *client, const void *body)
{
	uint32_t block = ports.last_lent;

	vb_hub_cm_keep_ports(client, body);
	for (int tries = 0; tries <= VB_CM_PORT_BLOCKS; tries++) {
		block = (block + 1) % VB_CM_PORT_BLOCKS;
		if (!ports.borrowers[block] && !ports.claims_in_block[block])
			break;
	}
	ports.borrowers[block] += !vb_cm_set_has(&client->port_blocks, block);
	vb_cm_set_add(&client->port_blocks, block);
	ports.last_lent = block;
	return (int)block;
}

struct vb_hub_cm_client *vb_hub_cm_find_listener(const struct vb_cm_target *target,
						 const struct vb_hub_arrival *arrival)
{
	struct vb_hub_cm_client *best = NULL;
	int best_fit = 0;

	for (struct claim *claim = first_claim(target->service_id); claim;
	     claim = next_claim(claim)) {
		int fit = vb_hub_cm_fit(claim->client, arrival);

		if (fit > best_fit && vb_cm_binding_accepts(&claim->binding, target)) {
			best = claim->client;
			best_fit = fit;
		}
	}
	return best;
}

int vb_hub_cm_locate(struct vb_hub_cm_client *client, const void *body)
{
	const struct vb_cm_target *target = body;
	const struct former_listener *former = former_listener_of(target->service_id);
	const struct vb_hub_cm_client *best = NULL;
	uint8_t gid[VB_GID_LEN];

	if (!vb_hub_has_gid(target->address))
		return -EHOSTUNREACH;
	for (struct claim *claim = first_claim(target->service_id); claim;
	     claim = next_claim(claim))
		if (vb_hub_cm_port(claim->client) &&
		    vb_cm_binding_accepts(&claim->binding, target) &&
		    vb_hub_member_has_gid(claim->client->member, target->address) &&
		    (!best || vb_hub_cm_rank(claim->client, client) > vb_hub_cm_rank(best, client)))
			best = claim->client;
	if (!best && former->service_id == target->service_id)
		best = vb_hub_cm_client(vb_hub_find(former->member));
	if (best && vb_hub_subnet_port_gid(best->member, gid))
		vb_hub_reply(client->member,
			     &(struct vb_message){ .body = gid, .len = sizeof(gid) });
	return 0;
}

bool vb_hub_cm_is_listening(uint16_t port)
{
	static const uint16_t spaces[] = { VB_SPACE_TCP, VB_SPACE_UDP, VB_SPACE_IB,
					   VB_SPACE_IPOIB };

	for (size_t i = 0; i < VB_COUNT(spaces); i++)
		for (struct claim *claim = first_claim(vb_cm_ip_service(spaces[i], port)); claim;
		     claim = next_claim(claim))
			if (claim->binding.listening)
				return true;
	return false;
}
