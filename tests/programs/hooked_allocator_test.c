/* devices: iwarp roce wire ib */
/*
 * An allocator that calls a verb from every hook, under a mutex of its own, as a registration cache
 * may. The test hangs if the library ever calls it with a lock held.
 */
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "programs/support/cm.h"
#include "programs/support/joined.h"
#include "programs/support/process.h"

#define HOOK __attribute__((visibility("default")))
#define REGION_SIZE (1 << 20)

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static _Thread_local volatile bool in_hook;
/* It has been closed, so it keeps no device open, but a call on it still takes the lock. */
static struct ibv_context *_Atomic closed_context;
static struct ibv_mr *cached;
static atomic_long hooks_run;

static void hook(const void *freed)
{
	int saved_errno = errno;

	if (!closed_context || in_hook)
		return;
	in_hook = true;
	pthread_mutex_lock(&mutex);
	if (ibv_alloc_pd(closed_context))
		abort();
	if (cached && cached->addr == freed && !ibv_dereg_mr(cached))
		cached = NULL;
	hooks_run++;
	pthread_mutex_unlock(&mutex);
	in_hook = false;
	errno = saved_errno;
}

/* A sanitizer is the allocator, and has no hooks. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define HAS_HOOKS false
#else
#define HAS_HOOKS true

void *libc_malloc(size_t size) __asm__("__libc_malloc");
void *libc_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *libc_realloc(void *block, size_t size) __asm__("__libc_realloc");
void libc_free(void *block) __asm__("__libc_free");

HOOK void *malloc(size_t size)
{
	hook(NULL);
	return libc_malloc(size);
}

HOOK void *calloc(size_t count, size_t size)
{
	hook(NULL);
	return libc_calloc(count, size);
}

HOOK void *realloc(void *block, size_t size)
{
	hook(block);
	return libc_realloc(block, size);
}

HOOK void free(void *block)
{
	hook(block);
	libc_free(block);
}

HOOK void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	hook(NULL);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
}

HOOK int munmap(void *address, size_t length)
{
	hook(address);
	return (int)syscall(SYS_munmap, address, length);
}
#endif

static void connections_come_and_go(void **state)
{
	struct cm_pair *pair = *state;

	cm_exchange(&pair->client, &pair->server, "ping");
	cm_exchange(&pair->server, &pair->client, "pong");
	assert_done(rdma_disconnect(pair->client.id));
	cm_expect(pair->listener.channel, RDMA_CM_EVENT_DISCONNECTED);
}

static void *map_region(void)
{
	return mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void a_hook_deregisters_what_is_freed(void **state)
{
	assert_non_null(cached = ibv_reg_mr(a.pd, malloc(REGION_SIZE), REGION_SIZE, 0));
	free(cached->addr);
	assert_null(cached);
	assert_non_null(cached = ibv_reg_mr(a.pd, map_region(), REGION_SIZE, 0));
	munmap(cached->addr, REGION_SIZE);
	assert_null(cached);
}

static void a_region_outlives_its_mapping(void **state)
{
	struct ibv_mr *mr = ibv_reg_mr(a.pd, map_region(), REGION_SIZE, END_ALL_ACCESS);

	munmap(mr->addr, REGION_SIZE);
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

/* Under --check, overlapping receives and the failed request are findings, which name places. */
static void requests_succeed_and_fail(void **state)
{
	struct end_request stray = end_request(&a, &b, IBV_WR_RDMA_READ, 0, 8);

	assert_int_equal(ibv_resize_cq(a.send_cq, 4096), 0);
	end_post_recv(&b, 0, PAIR_MEMORY);
	end_post_recv(&b, 64, 64);
	end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, PAIR_MEMORY));
	end_received(&b, IBV_WC_SUCCESS);
	end_sent(&a, IBV_WC_SUCCESS);
	stray.wr.wr.rdma.rkey++;
	end_post(&a, stray);
	end_sent(&a, IBV_WC_REM_ACCESS_ERR);
}

static void *supply(struct ibv_pd *pd, void *count, size_t size, size_t alignment, uint64_t type)
{
	++*(int *)count;
	return calloc(1, size);
}

static void take_back(struct ibv_pd *pd, void *count, void *block, uint64_t type)
{
	--*(int *)count;
	free(block);
}

static void a_parent_domain_calls_the_allocator(void **state)
{
	int blocks = 0;
	struct ibv_parent_domain_init_attr domain = {
		.pd = a.pd,
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
			     IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.alloc = supply,
		.free = take_back,
		.pd_context = &blocks,
	};
	struct ibv_pd *parent = ibv_alloc_parent_domain(a.context, &domain);
	struct ibv_cq_init_attr_ex cq_init = { .cqe = 4,
					       .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
					       .parent_domain = parent };
	struct ibv_cq *cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(a.context, &cq_init));
	struct ibv_srq_init_attr srq_init = { .attr = { 4, 1 } };
	struct ibv_srq *srq = ibv_create_srq(parent, &srq_init);
	struct ibv_qp_init_attr qp_init = { NULL, cq, cq, NULL, { 4, 4, 1, 1 }, IBV_QPT_RC };
	struct ibv_qp *qp = ibv_create_qp(parent, &qp_init);

	assert_int_equal(blocks, 4);
	assert_int_equal(ibv_resize_cq(cq, 64), 0);
	assert_int_equal(ibv_modify_srq(srq, &(struct ibv_srq_attr){ 64 }, IBV_SRQ_MAX_WR), 0);
	assert_int_equal(blocks, 4);
	assert_int_equal(ibv_destroy_qp(qp) || ibv_destroy_srq(srq) || ibv_destroy_cq(cq), 0);
	assert_int_equal(blocks, 0);
	assert_int_equal(ibv_dealloc_pd(parent), 0);
}

/* Each end's QP is another thread's to poll, so that they contend and get threads of ours. */
static void *poll_a_while(void *end)
{
	struct ibv_wc wc;

	for (int i = 0; i < 300000; i++)
		if (ibv_poll_cq(((struct qp_end *)end)->send_cq, 1, &wc))
			abort();
	return NULL;
}

static void threads_contend(void **state)
{
	pthread_t other;

	assert_int_equal(pthread_create(&other, NULL, poll_a_while, &b), 0);
	poll_a_while(&a);
	pthread_join(other, NULL);
}

static int install_hooks(void **state)
{
	struct ibv_context *context = open_first_device();

	/* Outside the C locale, libc looks for translations. */
	setlocale(LC_ALL, "C.UTF-8");
	/* The domain keeps the handle valid. */
	if (!ibv_alloc_pd(context) || ibv_close_device(context))
		return -1;
	closed_context = context;
	hook(NULL);
	return 0;
}

static int remove_hooks(void **state)
{
	closed_context = NULL;
	return hooks_run < 100;
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		unjoined_test(a_hook_deregisters_what_is_freed),
		unjoined_test(a_region_outlives_its_mapping),
		unjoined_test(a_parent_domain_calls_the_allocator),
		joined_test(requests_succeed_and_fail),
		joined_test(threads_contend),
		CONNECTED(connections_come_and_go),
	};

	if (!HAS_HOOKS)
		return 77;
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, install_hooks, remove_hooks);
}
