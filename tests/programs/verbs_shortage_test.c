/* devices: iwarp roce wire ib */
/*
 * A new process runs short of something at each point in turn, from its first call on. The call
 * that meets the shortage must say so, and succeed when it is repeated with room.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "programs/support/joined.h"

#define NEVER_SHORT 42 /* an exit status */
#define MOST_ROUNDS 1000
#define ADDRESS_SPACE_STEP (2 << 20)
/* These run before a sanitizer is ready. */
#define UNINSTRUMENTED __attribute__((no_sanitize("address", "thread")))
#define HOOK UNINSTRUMENTED __attribute__((visibility("default")))

/* Of this thread alone, which makes the rounds repeatable. */
static _Thread_local long allocations_left = -1;

UNINSTRUMENTED static bool allocation_fails(void)
{
	long left = allocations_left;

	if (left > 0)
		allocations_left = left - 1;
	if (!left)
		errno = ENOMEM;
	return !left;
}

/* The library allocates through these two. */
HOOK void *calloc(size_t count, size_t size)
{
	void *volatile block = allocation_fails() ? NULL : malloc(count * size);

	for (size_t i = 0; block && i < count * size; i++)
		((volatile char *)block)[i] = 0;
	return block;
}

HOOK void *realloc(void *block, size_t size)
{
	static void *(*next)(void *, size_t);

	if (!next)
		next = dlsym(RTLD_NEXT, "realloc");
	return allocation_fails() ? NULL : next(block, size);
}

static int limited_resource = -1, expected_error;
static struct rlimit usual_limit;
static bool ran_short;

static void limit(int resource, rlim_t most, int error)
{
	limited_resource = resource;
	expected_error = error;
	assert_int_equal(getrlimit(resource, &usual_limit), 0);
	assert_int_equal(setrlimit(resource, &(struct rlimit){ most, usual_limit.rlim_max }), 0);
}

static void make_room(void)
{
	allocations_left = -1;
	if (limited_resource >= 0)
		setrlimit(limited_resource, &usual_limit);
}

static void note_failure(const char *call)
{
	int error = errno;

	make_room();
	if (error != expected_error || ran_short) {
		fprintf(stderr, "%s%s: %s\n", ran_short ? "with room, " : "", call,
			strerror(error));
		exit(1);
	}
	ran_short = true;
}

#define STEP(success)                                                                              \
	for (errno = 0; !(success); errno = 0)                                                     \
	note_failure(#success)

static void look_at_sysfs(void)
{
	struct dirent **list;
	DIR *directory;
	FILE *file;
	int fd;

	STEP(file = fopen("/sys/class/infiniband_verbs/uverbs0/ibdev", "re"));
	fclose(file);
	STEP(directory = opendir("/sys/class/infiniband"));
	closedir(directory);
	STEP(scandir("/sys/class/infiniband", &list, NULL, NULL) == 3);
	STEP((fd = open("/dev/infiniband/rdma_cm", O_RDWR | O_CLOEXEC)) >= 0);
	close(fd);
}

static void open_end(struct qp_end *end, struct ibv_device *device)
{
	static uint8_t memory[2][4096];
	struct ibv_comp_channel *channel;
	struct ibv_qp_init_attr_ex init = {
		.cap = { 4, 4, 1, 1 },
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};

	*end = (struct qp_end){ .memory = memory[end == &b], .attr = end_usual_attr };
	STEP(end->context = ibv_open_device(device));
	STEP(init.pd = end->pd = ibv_alloc_pd(end->context));
	STEP(end->mr = ibv_reg_mr(end->pd, end->memory, sizeof(*memory), END_ALL_ACCESS));
	STEP(channel = ibv_create_comp_channel(end->context));
	STEP(init.send_cq = end->send_cq = ibv_create_cq(end->context, 4, NULL, channel, 0));
	STEP(init.recv_cq = end->recv_cq = ibv_create_cq(end->context, 4, NULL, NULL, 0));
	STEP(end->qp = ibv_create_qp_ex(end->context, &init));
	end_move(end, IBV_QPS_INIT);
}

static void create_other_objects(void)
{
	struct ibv_qp_init_attr init = { NULL, a.send_cq, a.recv_cq, .qp_type = IBV_QPT_RC };
	struct ibv_dm *dm;

	STEP(!ibv_resize_cq(a.send_cq, 8));
	STEP(init.srq = ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){ .attr.max_wr = 1 }));
	STEP(!ibv_modify_srq(init.srq, &(struct ibv_srq_attr){ 2 }, IBV_SRQ_MAX_WR));
	STEP(ibv_create_qp(a.pd, &init));
	STEP(ibv_alloc_mw(a.pd, IBV_MW_TYPE_2));
	STEP(ibv_alloc_td(a.context, &(struct ibv_td_init_attr){ 0 }));
	STEP(ibv_alloc_parent_domain(a.context, &(struct ibv_parent_domain_init_attr){ a.pd }));
	STEP(dm = ibv_alloc_dm(a.context, &(struct ibv_alloc_dm_attr){ .length = 64 }));
	STEP(ibv_reg_dm_mr(a.pd, dm, 0, 64, IBV_ACCESS_ZERO_BASED));
}

static void create_datagram_and_xrc_objects(void)
{
	struct ibv_qp_init_attr init = { NULL, a.send_cq, a.recv_cq, .qp_type = IBV_QPT_UD };
	struct ibv_xrcd_init_attr domain = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					     O_CREAT };
	struct ibv_qp_init_attr_ex target = { .qp_type = IBV_QPT_XRC_RECV,
					      .comp_mask = IBV_QP_INIT_ATTR_XRCD };
	struct ibv_ah_attr address = end_address_of(&b);
	struct ibv_qp *qp;

	STEP(ibv_create_ah(a.pd, &address));
	STEP(qp = ibv_create_qp(a.pd, &init));
	STEP(!ibv_attach_mcast(qp, &(union ibv_gid){ .raw = { 0xff, 0x12, [15] = 1 } }, 0xc001));
	STEP(target.xrcd = ibv_open_xrcd(a.context, &domain));
	STEP(ibv_create_qp_ex(a.context, &target));
}

static void exchange_and_close(void)
{
	join_ends(&a, &b);
	fill_pattern(a.memory, 64, 1);
	end_post_recv(&b, 0, 64);
	end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, 64));
	end_received(&b, IBV_WC_SUCCESS);
	assert_memory_equal(a.memory, b.memory, 64);
	part_ends();
	assert_int_equal(ibv_close_device(a.context) || ibv_close_device(b.context), 0);
}

static void use_verbs(void)
{
	struct ibv_device **devices;

	look_at_sysfs();
	STEP(devices = ibv_get_device_list(NULL));
	open_end(&a, devices[0]);
	open_end(&b, devices[0]);
	ibv_free_device_list(devices);
	create_other_objects();
	if (!is_iwarp(&a))
		create_datagram_and_xrc_objects();
	make_room();
	exchange_and_close();
}

/* A blocking channel would take the kernel's EAGAIN for a reason to wait. */
static void listen_on_a_port(void)
{
	struct sockaddr_in any = { AF_INET };
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;

	/* librdmacm reports whatever keeps it from listing the devices as ENODEV. */
	STEP((channel = rdma_create_event_channel()) || (errno = expected_error, false));
	STEP(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	STEP(!rdma_bind_addr(id, (struct sockaddr *)&any));
	STEP(!rdma_listen(id, 1));
}

/* With more and more room, until the story is told without running short. */
static void sweep(void (*ration)(int round), void (*story)(void))
{
	for (int round = 0; round < MOST_ROUNDS; round++) {
		int status;

		fflush(NULL);
		if (!fork()) {
			setenv("CMOCKA_TEST_ABORT", "1", 1);
			ration(round);
			story();
			_exit(ran_short ? 0 : NEVER_SHORT);
		}
		assert_true(wait(&status) > 0);
		if (WIFEXITED(status) && WEXITSTATUS(status) == NEVER_SHORT && round)
			return;
		if (status)
			fail_msg("round %d ended with status %#x", round, status);
	}
	fail_msg("there is never enough");
}

static void ration_memory(int round)
{
	expected_error = ENOMEM;
	allocations_left = round;
}

static void ration_descriptors(int round)
{
	int first_free = dup(STDERR_FILENO);

	close(first_free);
	limit(RLIMIT_NOFILE, first_free + round, EMFILE);
}

static void ration_address_space(int round)
{
	FILE *file = fopen("/proc/self/statm", "re");
	char pages[32];

	assert_non_null(fgets(pages, sizeof(pages), file));
	fclose(file);
	limit(RLIMIT_AS, strtol(pages, NULL, 10) * getpagesize() + (long)round * ADDRESS_SPACE_STEP,
	      ENOMEM);
}

static void ration_threads(int round)
{
	if (!round)
		limit(RLIMIT_NPROC, 1, ENOMEM);
}

static void memory_runs_out(void **state)
{
	sweep(ration_memory, use_verbs);
}

static void descriptors_run_out(void **state)
{
	sweep(ration_descriptors, use_verbs);
}

static void address_space_runs_out(void **state)
{
	if (dlsym(RTLD_DEFAULT, "__asan_init") || dlsym(RTLD_DEFAULT, "__tsan_init"))
		skip(); /* a sanitizer dies when it cannot map */
	sweep(ration_address_space, use_verbs);
}

static void no_thread_or_process_can_start(void **state)
{
	sweep(ration_threads, use_verbs);
	sweep(ration_threads, listen_on_a_port);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_thread_or_process_can_start),
		cmocka_unit_test(descriptors_run_out),
		cmocka_unit_test(address_space_runs_out),
		cmocka_unit_test(memory_runs_out),
	};

	setenv("VERBATIM_HEAP", "malloc", 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
