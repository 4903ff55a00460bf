#include "adapter/subnet_routes.h"

#include "base/alloc.h"
#include "observe/observe.h"

/* Long enough for the QPs that waited to see that the hub did not answer. */
#define FAILURE_LIFE (100 * VB_MILLISECOND)

struct answer {
	struct vb_hash_node node;
	struct vb_subnet_routes *routes;
	struct vb_subnet_reach destination;
	int status;
	bool explained;
	uint64_t expires; /* 0 for the subnet's own answer */
	struct vb_hub_call call;
};

static struct vb_subnet_routes *routes_of(struct vb_fabric_service *service)
{
	return vb_container_of(service, struct vb_subnet_routes, service);
}

static struct answer *answer_at(struct vb_hash_node *node)
{
	return node ? vb_container_of(node, struct answer, node) : NULL;
}

static struct answer *find(struct vb_subnet_routes *routes,
			   const struct vb_subnet_reach *destination)
{
	return answer_at(vb_hash_find(&routes->answers, vb_subnet_reach_key(destination)));
}

static void forget_all(struct vb_subnet_routes *routes)
{
	for (struct vb_hash_node *node = NULL; (node = vb_hash_next(&routes->answers, node));)
		vb_hub_call_cancel(&answer_at(node)->call);
	vb_hash_free_all(&routes->answers, offsetof(struct answer, node));
}

static void reroute(struct vb_work *work)
{
	vb_adapter_routes_changed(vb_container_of(work, struct vb_subnet_routes, changed)->adapter);
}

static void record(struct answer *answer, int status)
{
	bool lasts = !status || status == -EHOSTUNREACH || status == -EACCES;

	if (answer->status == -EINPROGRESS)
		vb_adapter_resume(answer->routes->adapter);
	else if (status != answer->status)
		vb_work_defer(&answer->routes->changed);
	answer->status = status;
	answer->explained = false;
	answer->expires = lasts ? 0 : vb_now() + FAILURE_LIFE;
}

static void hub_answered(struct vb_hub_call *call, struct vb_message *reply)
{
	record(vb_container_of(call, struct answer, call), reply->status);
}

static int ask_hub(struct answer *answer)
{
	vb_hub_call_cancel(&answer->call);
	answer->call = (struct vb_hub_call){ .request = { .service = VB_SERVICE_SUBNET,
							  .type = VB_SUBNET_REACH,
							  .body = &answer->destination,
							  .len = sizeof(answer->destination) },
					     .done = hub_answered };
	return vb_member_ask(&answer->routes->adapter->member, &answer->call);
}

static struct answer *add(struct vb_subnet_routes *routes,
			  const struct vb_subnet_reach *destination)
{
	struct answer *answer = vb_alloc(sizeof(*answer));

	if (!answer)
		return NULL;
	if (routes->answers.count == VB_SUBNET_MAX_DESTINATIONS) {
		forget_all(routes);
		vb_member_send(&routes->adapter->member,
			       &(struct vb_message){ .service = VB_SERVICE_SUBNET,
						     .type = VB_SUBNET_FORGET });
		vb_work_defer(&routes->changed);
	}
	*answer = (struct answer){ .routes = routes, .destination = *destination, .expires = 1 };
	vb_hash_insert(&routes->answers, &answer->node, vb_subnet_reach_key(destination));
	return answer;
}

int vb_subnet_routes_check(struct vb_subnet_routes *routes, struct vb_subnet_reach destination)
{
	struct answer *answer = find(routes, &destination);

	if (!answer)
		answer = add(routes, &destination);
	else if (answer->status)
		vb_member_read_ahead(&routes->adapter->member);
	if (!answer)
		return -ENOMEM;
	if (answer->expires && vb_now() >= answer->expires) {
		int err = ask_hub(answer);

		if (err)
			return err;
		/* The hub judges each receiver of multicast, and is asked only so that it counts.
		 */
		answer->status = destination.dlid >= VB_LID_MULTICAST ? 0 : -EINPROGRESS;
		answer->expires = 0;
	}
	if (answer->status != -EACCES)
		return answer->status;
	if (!answer->explained)
		vb_lab_explain(
			"packets with P_Key 0x%04x do not reach LID %u: a port on the way is "
			"not in that partition, or both ends are limited members",
			destination.pkey, destination.dlid);
	answer->explained = true;
	return -EHOSTUNREACH;
}

static void receive(struct vb_fabric_service *service, struct vb_message *message)
{
	const struct vb_subnet_reach *destination = vb_message_body(message, sizeof(*destination));
	struct answer *answer = message->type == VB_SUBNET_REROUTED && destination
					? find(routes_of(service), destination)
					: NULL;

	if (answer)
		record(answer, message->status);
}

/* The old answers serve until the new hub has given its own. */
static void rejoined(struct vb_fabric_service *service)
{
	const struct vb_hash *answers = &routes_of(service)->answers;

	for (struct vb_hash_node *node = NULL; (node = vb_hash_next(answers, node));) {
		int err = ask_hub(answer_at(node));

		if (err)
			record(answer_at(node), err);
	}
}

static void forked(struct vb_fabric_service *service)
{
	forget_all(routes_of(service));
	vb_work_cancel(&routes_of(service)->changed);
}

void vb_subnet_routes_init(struct vb_subnet_routes *routes, struct vb_adapter *adapter)
{
	*routes = (struct vb_subnet_routes){ .adapter = adapter,
					     .service = { .id = VB_SERVICE_SUBNET,
							  .receive = receive,
							  .urgent = true,
							  .rejoined = rejoined,
							  .forked = forked },
					     .changed.run = reroute };
	vb_member_add_service(&adapter->member, &routes->service);
}
