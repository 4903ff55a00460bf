/* Memory or descriptors run out at each step of connecting: the call fails, and later works. */
/* devices: roce wire ib */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "programs/support/remote.h"

struct shortage {
	void (*begin)(int left);
	void (*end)(void);
	int error;
};

static const struct shortage *shortage;
static int allowance, refusals;
static struct qp_end here;
static struct remote *other;
static struct ibv_device **devices;
static struct ibv_context *context;
static atomic_int allocations_left = -1;
static struct rlimit files;

/* The library allocates with this. The compiler must not turn it back into a call of itself. */
__attribute__((visibility("default"), no_sanitize("address", "thread"))) void *calloc(size_t count,
										      size_t size)
{
	static void *(*volatile allocate)(size_t) = malloc;

	/* So libc asks as a sanitizer starts a thread, and that would abort. The library never
	 * does. */
	if (size == 1 && count > 1)
		return memset(allocate(count), 0, count);

	void *block = allocations_left ? allocate(count * size) : NULL;

	if (allocations_left > 0)
		allocations_left--;
	if (!block)
		errno = ENOMEM;
	return block ? memset(block, 0, count * size) : NULL;
}

static void limit_memory(int left)
{
	allocations_left = left;
}

static void restore_memory(void)
{
	allocations_left = -1;
}

static void limit_descriptors(int left)
{
	struct rlimit few;

	assert_int_equal(getrlimit(RLIMIT_NOFILE, &files), 0);
	few = (struct rlimit){ 0, files.rlim_max };
	for (; left; few.rlim_cur++)
		left -= fcntl((int)few.rlim_cur, F_GETFD) < 0;
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &few), 0);
}

static void restore_descriptors(void)
{
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &files), 0);
}

static int open_device(void)
{
	context = ibv_open_device(devices[0]);
	return context ? 0 : errno;
}

static int connect_qp(void)
{
	struct ibv_qp_attr attr = here.attr;

	attr.qp_state = IBV_QPS_RTR;
	attr.ah_attr = end_address_of(&here);
	attr.dest_qp_num = other->qp.qp_num;
	attr.rq_psn = other->end.attr.sq_psn;
	return ibv_modify_qp(here.qp, &attr,
			     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				     IBV_QP_MIN_RNR_TIMER);
}

static void take_step(int (*step)(void))
{
	shortage->begin(allowance);
	int error = step();
	shortage->end();
	if (!error)
		return;
	assert_int_equal(error, shortage->error);
	refusals++;
	assert_int_equal(step(), 0);
}

static void connect_in_want(struct remote *parent)
{
	other = parent;
	devices = ibv_get_device_list(NULL);
	take_step(open_device);
	end_open(&here, context, IBV_QPT_RC, REMOTE_MEMORY);
	remote_meet(parent, &here);
	take_step(connect_qp);
	end_ready_to_send(&here);
	remote_tell(parent, (uint64_t)refusals);
	remote_sync(parent);
	end_post(&here, end_request(&here, &parent->end, IBV_WR_SEND, 0, 8));
	end_sent(&here, IBV_WC_SUCCESS);
}

static void each_step_fails_and_can_be_repeated(void **state)
{
	shortage = *state;
	for (allowance = 0;; allowance++) {
		struct remote child;

		remote_start(&child, connect_in_want);
		local_open(&here, IBV_QPT_RC);
		end_post_recv(&here, 0, 8);
		remote_meet(&child, &here);
		uint64_t refused = remote_hear(&child);
		end_ready_to_receive(&here, &child.end);
		remote_sync(&child);
		end_received(&here, IBV_WC_SUCCESS);
		remote_finish(&child);
		local_close(&here);
		if (!refused)
			break;
	}
	assert_true(allowance >= 2);
}

int main(void)
{
	static struct shortage memory = { limit_memory, restore_memory, ENOMEM };
	static struct shortage descriptors = { limit_descriptors, restore_descriptors, EMFILE };
	const struct CMUnitTest tests[] = {
		{ "memory", each_step_fails_and_can_be_repeated, .initial_state = &memory },
		{ "descriptors", each_step_fails_and_can_be_repeated,
		  .initial_state = &descriptors },
	};

	setenv("VERBATIM_HEAP", "malloc", 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
