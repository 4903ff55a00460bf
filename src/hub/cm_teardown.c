/* What the peers of a dead process are told: DREQs and REJs, or without its table, that it died. */
#include "hub/cm_internal.h"

#include "base/alloc.h"
#include "base/cluster.h"
#include "base/sys.h"
#include "hub/internal.h"

#define RECORDS_PER_READ 128
/* Teardown messages are sent once, so they go no faster than sockets and mailboxes take them. */
#define BURST 128
#define BURST_PAUSE VB_MILLISECOND
#define CROWDED_MAILBOX (4u << 20) /* more than a flood of requests can fill */
#define LOOKS_PER_BURST 16384
#define RECHECK_PAUSE (50 * VB_MILLISECOND)

struct teardown {
	struct vb_list link;
	uint64_t port_guid;
	struct vb_cm_datagram datagram;
};

static void send_burst(struct vb_timer *timer);
static void check_missing(struct vb_timer *timer);

static struct {
	struct vb_list owed;
	uint32_t owed_count;
	struct vb_timer burst_timer, missing_timer;
} dead = { .owed = VB_LIST_INIT(dead.owed),
	   .burst_timer.expired = send_burst,
	   .missing_timer.expired = check_missing };

static bool must_wait(const struct teardown *teardown)
{
	const struct vb_hub_member *peer = vb_hub_find(vb_cm_addressee(teardown->datagram.mad));

	return peer && vb_hub_client_of(peer)->mailbox.backlog_cost > CROWDED_MAILBOX &&
	       (teardown->port_guid || vb_hub_member_has_gid(peer, teardown->datagram.peer.gid));
}

static void send_burst(struct vb_timer *timer)
{
	uint32_t sent = 0;

	for (uint32_t looks = VB_MIN(dead.owed_count, LOOKS_PER_BURST); looks && sent < BURST;
	     looks--) {
		struct teardown *teardown =
			vb_container_of(vb_list_pop(&dead.owed), struct teardown, link);

		if (must_wait(teardown)) {
			vb_list_append(&dead.owed, &teardown->link);
			continue;
		}
		vb_hub_cm_send(teardown->port_guid, NULL, &teardown->datagram);
		vb_free(teardown);
		dead.owed_count--;
		sent++;
	}
	if (dead.owed_count)
		vb_timer_after(timer, sent ? BURST_PAUSE : RECHECK_PAUSE);
}

static void owe(const struct vb_hub_cm_client *client, const struct vb_cm_datagram *datagram)
{
	struct teardown *teardown =
		dead.owed_count < VB_CM_MAX_CONNECTIONS ? vb_alloc(sizeof(*teardown)) : NULL;

	if (!teardown) {
		vb_hub_cm_send(vb_hub_cm_port(client), NULL, datagram);
		return;
	}
	teardown->port_guid = vb_hub_cm_port(client);
	teardown->datagram = *datagram;
	vb_list_append(&dead.owed, &teardown->link);
	dead.owed_count++;
}

static void owe_for_record(const struct vb_hub_cm_client *client, const struct vb_cm_record *record)
{
	struct vb_cm_datagram datagram = { .peer = record->peer, .qpn = VB_QPN_GSI };
	struct vb_cm_message message;

	if (vb_cm_owner_of(record->local_id) != client->member->id ||
	    !vb_cm_teardown_message(&message, record))
		return;
	vb_cm_encode(&message, datagram.mad);
	owe(client, &datagram);
}

/* The messages that begin and end its last batches may have died with it. */
static void owe_batches(struct vb_hub_cm_client *client)
{
	struct vb_cm_datagram datagram;

	for (uint32_t i = 0, gaps = 0; i < 2 * VB_CM_MAX_CONNECTIONS && gaps < 2; i++) {
		if (vb_hub_cm_read_batch(client, &datagram)) {
			owe(client, &datagram);
			gaps = 0;
		} else {
			client->next_in_batch += sizeof(datagram);
			gaps++;
		}
	}
}

void vb_hub_cm_tear_down(struct vb_hub_cm_client *client)
{
	struct vb_cm_record records[RECORDS_PER_READ];
	uint32_t used = 0;

	if (vb_cluster_host_with(client->hello.net_namespace) & vb_cluster_down())
		return;
	owe_batches(client);
	vb_sys(SYS_pread64, client->table_fd, &used, sizeof(used),
	       offsetof(struct vb_cm_table, used));
	used = VB_MIN(used, VB_CM_MAX_CONNECTIONS);
	for (uint32_t first = 0; first < used; first += RECORDS_PER_READ) {
		long len = vb_sys(SYS_pread64, client->table_fd, records,
				  VB_MIN(used - first, RECORDS_PER_READ) * sizeof(*records),
				  vb_cm_table_size(first));

		for (long i = 0; i < len / (long)sizeof(*records); i++)
			owe_for_record(client, &records[i]);
	}
	send_burst(&dead.burst_timer);
}

bool vb_hub_cm_owes_teardowns(void)
{
	return dead.owed_count;
}

bool vb_hub_cm_is_away(uint32_t id)
{
	return id && id <= VB_CM_LAST_OWNER && !vb_hub_find(id) && vb_hub_is_claimed(id);
}

/* Whether there is no more to find out about a member of an earlier hub. */
static bool account_for(uint32_t id, const struct vb_hub_cm_client *asker)
{
	const struct vb_message news = {
		.service = VB_SERVICE_CM, .type = VB_CM_HUB_GONE, .body = &id, .len = sizeof(id)
	};
	const struct vb_hub_member *member = vb_hub_find(id);
	const struct vb_hub_cm_client *client = vb_hub_cm_client(member);

	/* A member that came without an ID is a newcomer, and has been given that of the dead. */
	if (member && vb_hub_client_of(member)->hello.id)
		return client && client->table_fd >= 0;
	return !vb_hub_cm_is_away(id) && !vb_hub_send(asker->member, &news);
}

static void check_missing(struct vb_timer *timer)
{
	vb_list_for_each(member, &vb_hub_members, struct vb_hub_member, link) {
		struct vb_hub_cm_client *client = vb_hub_cm_client(member);

		for (uint32_t id = 0; client && id <= VB_CM_LAST_OWNER; id++) {
			if (!vb_cm_set_has(&client->missed, id))
				continue;
			if (account_for(id, client))
				vb_cm_set_remove(&client->missed, id);
			else
				vb_timer_after(timer, RECHECK_PAUSE);
		}
	}
}

int vb_hub_cm_look_for(struct vb_hub_cm_client *client, const void *body)
{
	client->missed = *(const struct vb_cm_set *)body;
	if (!vb_timer_armed(&dead.missing_timer))
		vb_timer_after(&dead.missing_timer, RECHECK_PAUSE);
	return 0;
}
