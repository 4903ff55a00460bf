#include "adapter/reach.h"

#include "adapter/gid_table.h"
#include <string.h>

#include "adapter/parts.h"
#include "base/alloc.h"
#include "base/bytes.h"
#include "base/cluster.h"
#include "base/log.h"
#include "base/settings.h"
#include "observe/observe.h"

#define MOST_ANSWERS 16384
/* This host may take the address, and a hub that did not answer may have been continued. */
#define NETWORK_ANSWER_LIFE VB_SECOND

/* About an address that is not this host's, or is in the fabric. */
struct answer {
	struct vb_hash_node node;
	struct vb_adapter *adapter;
	uint8_t gid[VB_GID_LEN];
	bool in_fabric;
	bool warned;
	uint64_t checked;   /* when it was last seen not to be this host's */
	uint32_t denied_at; /* the count of newcomers, plus one, when the hub denied having it */
	uint64_t failed;    /* when the hub last failed to say */
	struct vb_hub_call call;
};

static uint64_t key_of(const uint8_t gid[VB_GID_LEN])
{
	return vb_be64(gid) * 31 + vb_be64(gid + 8);
}

static struct answer *find(const struct vb_reach_cache *cache, const uint8_t gid[VB_GID_LEN])
{
	for (struct vb_hash_node *node = vb_hash_find(&cache->answers, key_of(gid)); node;
	     node = vb_hash_find_next(node)) {
		struct answer *answer = vb_container_of(node, struct answer, node);

		if (!memcmp(answer->gid, gid, VB_GID_LEN))
			return answer;
	}
	return NULL;
}

static void forget_all(struct vb_reach_cache *cache)
{
	for (struct vb_hash_node *node = NULL; (node = vb_hash_next(&cache->answers, node));)
		vb_hub_call_cancel(&vb_container_of(node, struct answer, node)->call);
	vb_hash_free_all(&cache->answers, offsetof(struct answer, node));
}

static struct answer *add(struct vb_adapter *adapter, const uint8_t gid[VB_GID_LEN])
{
	struct answer *answer = vb_alloc(sizeof(*answer));

	if (!answer)
		return NULL;
	if (adapter->reach.answers.count == MOST_ANSWERS) {
		forget_all(&adapter->reach);
		vb_adapter_resume(adapter);
	}
	answer->adapter = adapter;
	memcpy(answer->gid, gid, VB_GID_LEN);
	vb_hash_insert(&adapter->reach.answers, &answer->node, key_of(gid));
	return answer;
}

static void hub_answered(struct vb_hub_call *call, struct vb_message *reply)
{
	struct answer *answer = vb_container_of(call, struct answer, call);

	if (reply->status > 0)
		answer->in_fabric = true;
	else if (reply->status == 0)
		answer->denied_at = answer->adapter->reach.newcomers + 1;
	else
		answer->failed = vb_now();
	vb_adapter_resume(answer->adapter);
}

/* Whether a container has it. Returns -EINPROGRESS, or 0 once `in_fabric` is as good as it gets. */
static int ask_hub(struct vb_adapter *adapter, struct answer *answer)
{
	vb_member_read_ahead(&adapter->member);
	if (vb_hub_call_is_pending(&answer->call))
		return -EINPROGRESS;
	if (answer->in_fabric || answer->denied_at == adapter->reach.newcomers + 1 ||
	    (answer->failed && vb_now() < answer->failed + NETWORK_ANSWER_LIFE))
		return 0;
	answer->call = (struct vb_hub_call){ .request = { .service = VB_SERVICE_CORE,
							  .type = VB_CORE_HAS_GID,
							  .body = answer->gid,
							  .len = VB_GID_LEN },
					     .done = hub_answered };
	return vb_member_ask(&adapter->member, &answer->call) ? 0 : -EINPROGRESS;
}

static void warn_of(struct answer *answer)
{
	char text[VB_ADDRESS_TEXT_LEN];
	union vb_address address;

	if (answer->warned)
		return;
	answer->warned = true;
	vb_address_from_gid(&address, answer->gid);
	vb_warn("%s is not on this host; to reach other hosts, run with --netdev IFACE or "
		"--netdev auto",
		vb_address_text(&address, text));
}

int vb_adapter_reach(struct vb_adapter *adapter, const uint8_t gid[VB_GID_LEN])
{
	struct answer *answer = find(&adapter->reach, gid);

	if ((answer && answer->in_fabric) || vb_cluster_host_at(gid))
		return VB_REACH_FABRIC;
	bool has_netdev = adapter->member.uses_network;

	if (answer && has_netdev && answer->checked &&
	    vb_now() < answer->checked + NETWORK_ANSWER_LIFE)
		return VB_REACH_NETWORK;
	int err = vb_gid_is_imitated(gid) ? 0 : vb_gid_check_local(gid);

	if (err && err != -EADDRNOTAVAIL && !answer)
		return err;
	if (!answer)
		answer = add(adapter, gid);
	if (!answer)
		return err ? -ENOMEM : VB_REACH_FABRIC;
	answer->in_fabric = !err;
	/* What is under way over the network goes on while the hub is asked again. */
	if (err && strchr(vb_setting_text(VB_SET_FABRIC), '/') && ask_hub(adapter, answer) &&
	    !(has_netdev && answer->checked))
		return -EINPROGRESS;
	if (answer->in_fabric)
		return VB_REACH_FABRIC;
	answer->checked = vb_now();
	if (has_netdev)
		return VB_REACH_NETWORK;
	warn_of(answer);
	return VB_REACH_NONE;
}

/* With Linux's errors: no route, or no answer to ARP. A container may yet join a shared fabric. */
int vb_adapter_resolve(struct vb_device *port, const uint8_t gid[VB_GID_LEN])
{
	struct vb_adapter *adapter = vb_adapter_of(port);
	char text[VB_ADDRESS_TEXT_LEN];
	union vb_address address, source;
	int reach = adapter->is_open ? vb_adapter_reach(adapter, gid) : -EINPROGRESS;

	if ((reach != VB_REACH_NONE && reach != VB_REACH_NETWORK) ||
	    strchr(vb_setting_text(VB_SET_FABRIC), '/'))
		return 0;
	vb_address_from_gid(&address, gid);
	if (vb_address_source_for(&address, &source) == -ENETUNREACH)
		return vb_refuse(-ENETUNREACH, "there is no route to the dgid %s",
				 vb_address_text(&address, text));
	return reach == VB_REACH_NONE ? vb_refuse(-ETIMEDOUT, "nobody answers at the dgid %s",
						  vb_address_text(&address, text))
				      : 0;
}

static struct vb_reach_cache *cache_of(struct vb_fabric_service *service)
{
	return vb_container_of(service, struct vb_reach_cache, service);
}

static void void_denials(struct vb_fabric_service *service)
{
	cache_of(service)->newcomers++;
}

static void receive(struct vb_fabric_service *service, struct vb_message *message)
{
	if (message->type == VB_CORE_NEWCOMER)
		void_denials(service);
}

static void forked(struct vb_fabric_service *service)
{
	forget_all(cache_of(service));
}

void vb_reach_init(struct vb_adapter *adapter)
{
	adapter->reach.service = (struct vb_fabric_service){ .id = VB_SERVICE_CORE,
							     .receive = receive,
							     .urgent = true,
							     .rejoined = void_denials,
							     .forked = forked };
	vb_member_add_service(&adapter->member, &adapter->reach.service);
}
