/* Scenes for new_address_test.sh, in which a host gains an address while its device is open. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "programs/support/cm.h"
#include "programs/support/joined.h"
#include "programs/support/scene.h"

static struct ibv_context *open_device(void)
{
	struct ibv_context **contexts = rdma_get_devices(NULL);

	assert_non_null(contexts);
	return contexts[0];
}

static void run(const char *command)
{
	assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c) */
}

/* COMMAND SOURCE DESTINATION PORT: runs the command, and at once sends from that source. */
static void dial(char **words)
{
	struct sockaddr_storage source = cm_address(words[1], 0);
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, *bad;
	struct cm_side client = { 0 };

	open_device();
	cm_open(&client, RDMA_PS_TCP);
	run(words[0]);
	cm_resolve(&client, &source, words[2], (uint16_t)scene_number(words[3]));
	cm_add_qp(&client);
	assert_done(rdma_connect(client.id, NULL));
	cm_expect(client.channel, RDMA_CM_EVENT_ESTABLISHED);
	assert_int_equal(ibv_post_send(client.id->qp, &send, &bad), 0);
	assert_int_equal(cm_completion(&client).status, IBV_WC_SUCCESS);
	cm_close(&client);
}

/* PORT: takes one message on one connection, at any address. */
static void answer(char **words)
{
	struct sockaddr_storage any = cm_address("::", (uint16_t)scene_number(words[0]));
	struct cm_pair pair = { 0 };

	cm_open(&pair.listener, RDMA_PS_TCP);
	assert_done(rdma_bind_addr(pair.listener.id, (struct sockaddr *)&any));
	assert_done(rdma_listen(pair.listener.id, 1));
	cm_take(&pair);
	cm_add_qp(&pair.server);
	assert_done(rdma_accept(pair.server.id, NULL));
	assert_int_equal(cm_completion(&pair.server).status, IBV_WC_SUCCESS);
	cm_close(&pair.server);
}

static int index_of(struct ibv_context *context, const char *address)
{
	union ibv_gid wanted, gid;

	assert_int_equal(inet_pton(AF_INET6, address, &wanted), 1);
	for (int index = 0; !ibv_query_gid(context, 1, index, &gid); index++)
		if (!memcmp(&gid, &wanted, sizeof(gid)))
			return index;
	return -1;
}

static void await_gid(struct ibv_context *context, const char *address, bool listed)
{
	do {
		struct ibv_async_event event =
			await_event(&(struct qp_end){ .context = context }, IBV_EVENT_GID_CHANGE);

		ibv_ack_async_event(&event);
	} while ((index_of(context, address) >= 0) != listed);
}

/* ADD REMOVE GID OTHER: the two commands change the table, but not the other GID's place in it. */
static void watch(char **words)
{
	struct ibv_context *context = open_device();
	int other = index_of(context, words[3]);

	assert_true(other >= 0);
	run(words[0]);
	await_gid(context, words[2], true);
	assert_int_equal(index_of(context, words[3]), other);
	run(words[1]);
	await_gid(context, words[2], false);
	assert_int_equal(index_of(context, words[3]), other);
}

int main(int argc, char **argv)
{
	static const struct scene scenes[] = { SCENE(dial), SCENE(answer), SCENE(watch), { 0 } };

	return scene_play(scenes, argv);
}
