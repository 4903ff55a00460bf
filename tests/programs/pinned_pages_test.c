/* devices: iwarp roce wire ib */
/* A region keeps its pages, whatever the program does to its mappings. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include "programs/support/stale.h"

static uint8_t *memory;
static struct ibv_mr *mr;

static int open_region(void **state)
{
	int err = open_joined_pair(state);

	memory = map_at(NULL, STALE_LEN);
	mr = register_old(memory);
	return err;
}

static int close_region(void **state)
{
	forget(mr);
	munmap(memory, STALE_LEN);
	return close_joined_pair(state);
}

static void replace_region(void *other)
{
	forget(mr);
	mr = register_old(other);
}

static void after_munmap(void **state)
{
	assert_int_equal(munmap(memory, STALE_LEN), 0);
	expect_old_pages(mr, map_at(memory, STALE_LEN), STALE_LEN);
}

static void after_munmap_by_number_or_by_libcs_own_address(void **state)
{
	int (*own)(void *, size_t) = dlsym(dlopen("libc.so.6", RTLD_LAZY), "munmap");

	assert_int_equal(syscall(SYS_munmap, memory, STALE_LEN), 0);
	expect_old_pages(mr, map_at(memory, STALE_LEN), STALE_LEN);
	replace_region(memory);
	assert_int_equal(own(memory, STALE_LEN), 0);
	expect_old_pages(mr, map_at(memory, STALE_LEN), STALE_LEN);
}

static void after_mapping_over_it(void **state)
{
	expect_old_pages(mr, map_at(memory, STALE_LEN), STALE_LEN);
}

static void after_emptying_it(void **state)
{
	assert_int_equal(madvise(memory, STALE_LEN, MADV_DONTNEED), 0);
	assert_true(all_zero(memory, STALE_LEN));
	expect_old_pages(mr, memory, STALE_LEN);
}

static void after_giving_up_parts_of_it(void **state)
{
	assert_int_equal(madvise(memory + PAGE, 1, MADV_DONTNEED), 0);
	expect_old_pages(mr, memory + PAGE, PAGE);
	expect_old_pages(mr, map_at(memory, 3 * PAGE), 3 * PAGE);
	memory[STALE_LEN - 1]++;
	end_post(&a, end_request(&a, &(struct qp_end){ .memory = memory, .mr = mr },
				 IBV_WR_RDMA_READ, STALE_LEN - 1, 1));
	end_sent(&a, IBV_WC_SUCCESS);
	assert_int_equal(a.memory[STALE_LEN - 1], memory[STALE_LEN - 1]);
}

static void when_it_spans_several_mappings(void **state)
{
	assert_int_equal(madvise(memory + PAGE, PAGE, MADV_DONTDUMP), 0);
	assert_int_equal(mlock(memory + 3 * PAGE, PAGE), 0);
	after_munmap(state);
}

static void mremap_takes_the_region_along(void **state)
{
	uint8_t *moved = map_at(NULL, STALE_LEN);
	struct ibv_mr *covered = register_old(moved);

	memory[0]++;
	assert_ptr_equal(mremap(memory, STALE_LEN, STALE_LEN, MREMAP_MAYMOVE | MREMAP_FIXED, moved),
			 moved);
	expect_old_bytes(covered);
	moved[0]--;
	expect_old_pages(mr, map_at(memory, STALE_LEN), STALE_LEN);
	assert_ptr_equal(mremap(moved, STALE_LEN, PAGE, 0), moved);
	expect_old_bytes(mr);
	munmap(moved, PAGE);
	expect_old_bytes(mr);
	forget(covered);
}

static void lazy_freeing_spares_it(void **state)
{
	assert_int_equal(madvise(memory, STALE_LEN, MADV_FREE), 0);
	madvise(memory, STALE_LEN, MADV_PAGEOUT);
	expect_old_bytes(mr);
}

static void protection_does_not_bind_the_device(void **state)
{
	assert_int_equal(mprotect(memory, STALE_LEN, PROT_READ), 0);
	expect_usable(mr);
	assert_int_equal(mprotect(memory + PAGE, PAGE, PROT_NONE), 0);
	expect_usable(mr);
	after_munmap(state);
}

static void a_call_that_fails_changes_nothing(void **state)
{
	static uint8_t before[STALE_LEN];

	memcpy(before, memory, STALE_LEN);
	assert_true(mmap(memory, STALE_LEN, PROT_READ, MAP_PRIVATE | MAP_FIXED, -1, 0) ==
		    MAP_FAILED);
	assert_int_equal(errno, EBADF);
	assert_int_equal(munmap(memory + 1, PAGE), -1);
	assert_int_equal(errno, EINVAL);
	assert_true(mremap(memory, STALE_LEN, PAGE, MREMAP_FIXED, memory) == MAP_FAILED);
	assert_int_equal(madvise(memory, PAGE, MADV_REMOVE), -1);
	assert_int_equal(syscall(SYS_mlock, memory, PAGE), 0);
	assert_int_equal(madvise(memory, PAGE, MADV_DONTNEED), -1);
	assert_int_equal(errno, EINVAL);
	assert_true(!memcmp(memory, before, STALE_LEN));
	fill_pattern(a.memory, STALE_LEN, 5);
	end_post_recv(&b, 0, 0);
	end_post(&a, end_request(&a, &(struct qp_end){ .memory = memory, .mr = mr },
				 IBV_WR_RDMA_WRITE_WITH_IMM, 0, STALE_LEN));
	end_received(&b, IBV_WC_SUCCESS);
	assert_true(!memcmp(memory, a.memory, STALE_LEN));
}

static void share_memory(void)
{
	assert_ptr_equal(mmap(memory, STALE_LEN, PROT_READ | PROT_WRITE,
			      MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 memory);
	replace_region(memory);
}

static void shared_pages_stay_shared(void **state)
{
	share_memory();
	assert_int_equal(madvise(memory, STALE_LEN, MADV_DONTNEED), 0);
	memory[0]++;
	end_post(&a, end_request(&a, &(struct qp_end){ .memory = memory, .mr = mr },
				 IBV_WR_RDMA_READ, 0, 1));
	end_sent(&a, IBV_WC_SUCCESS);
	assert_int_equal(a.memory[0], memory[0]--);
	after_munmap(state);
}

static void removed_pages_are_gone(void **state)
{
	share_memory();
	assert_int_equal(madvise(memory, PAGE, MADV_REMOVE), 0);
	expect_gone(mr);
}

static void attach_new_segment(void)
{
	int id = shmget(IPC_PRIVATE, STALE_LEN, 0600);

	assert_ptr_equal(shmat(id, memory, SHM_REMAP), memory);
	shmctl(id, IPC_RMID, NULL);
}

static void after_attaching_and_detaching_a_segment(void **state)
{
	attach_new_segment();
	expect_old_pages(mr, memory, STALE_LEN);
	replace_region(memory);
	assert_int_equal(madvise(memory + PAGE, PAGE, MADV_DONTDUMP), 0);
	assert_int_equal(shmdt(memory), 0);
	expect_old_pages(mr, map_at(memory, STALE_LEN), STALE_LEN);
}

static void an_unloaded_librarys_pages_are_gone(void **state)
{
	void *library = dlopen("libBrokenLocale.so.1", RTLD_NOW);
	Dl_info info;

	assert_true(library && dladdr(dlsym(library, "__ctype_get_mb_cur_max"), &info));

	struct ibv_mr *header = ibv_reg_mr(b.pd, info.dli_fbase, 8, IBV_ACCESS_REMOTE_READ);

	assert_non_null(header);
	assert_int_equal(dlclose(library), 0);
	map_at(info.dli_fbase, PAGE);
	expect_gone(header);
	munmap(info.dli_fbase, PAGE);
	forget(header);
}

static void regions_on_the_same_pages_go_on_sharing_them(void **state)
{
	struct ibv_mr *same = register_old(memory), *later;

	later = register_old(map_at(memory, STALE_LEN));
	memset(a.memory, 0, STALE_LEN);
	end_post(&a, end_request(&a, &(struct qp_end){ .memory = memory, .mr = mr },
				 IBV_WR_RDMA_WRITE, 0, STALE_LEN));
	end_sent(&a, IBV_WC_SUCCESS);
	expect_old_bytes(later);
	forget(mr);
	mr = later;
	memset(a.memory, 1, STALE_LEN);
	end_post(&a, end_request(&a, &(struct qp_end){ .memory = memory, .mr = same },
				 IBV_WR_RDMA_READ, 0, STALE_LEN));
	end_sent(&a, IBV_WC_SUCCESS);
	assert_true(all_zero(a.memory, STALE_LEN));
	forget(same);
}

static void a_window_and_new_rights_keep_the_old_pages(void **state)
{
	struct ibv_mw *mw = ibv_alloc_mw(b.pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { 1,
				    IBV_SEND_SIGNALED,
				    { mr, (uintptr_t)memory, STALE_LEN, IBV_ACCESS_REMOTE_READ } };

	assert_int_equal(ibv_bind_mw(b.qp, mw, &bind), 0);
	end_sent(&b, IBV_WC_SUCCESS);
	map_at(memory, STALE_LEN);
	expect_old_bytes(&(struct ibv_mr){ .addr = memory, .rkey = mw->rkey });
	assert_int_equal(ibv_dealloc_mw(mw), 0);
	assert_int_equal(
		ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, END_ALL_ACCESS), 0);
	expect_old_pages(mr, memory, STALE_LEN);
	fill_pattern(memory, STALE_LEN, OLD_SEED);
	assert_int_equal(
		ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory, STALE_LEN, 0), 0);
	expect_old_pages(mr, map_at(memory, STALE_LEN), STALE_LEN);
}

static void an_on_demand_region_follows_the_address(void **state)
{
	struct ibv_mr *on_demand =
		ibv_reg_mr(b.pd, memory, STALE_LEN, END_ALL_ACCESS | IBV_ACCESS_ON_DEMAND);

	memory[0]++;
	fill_pattern(map_at(memory, STALE_LEN), STALE_LEN, OLD_SEED);
	expect_usable(on_demand);
	forget(on_demand);
}

static void deregistration_frees_the_pages(void **state)
{
	const size_t large = 32 << 20;
	uint8_t *pages = map_at(NULL, large);
	struct ibv_mr *whole = ibv_reg_mr(b.pd, pages, large, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_mr *part = register_old(pages + large / 2);

	munmap(pages, large);

	size_t before = resident_size();

	forget(whole);
	for (int i = 0; resident_size() > before - large / 2; i++) {
		assert_true(i < LONG_WAIT_MS);
		usleep(1000);
	}
	expect_old_bytes(part);
	forget(part);
}

#define region_test(name) cmocka_unit_test_setup_teardown(name, open_region, close_region)

int main(void)
{
	const struct CMUnitTest tests[] = {
		region_test(after_munmap),
		region_test(after_munmap_by_number_or_by_libcs_own_address),
		region_test(after_mapping_over_it),
		region_test(after_emptying_it),
		region_test(after_giving_up_parts_of_it),
		region_test(when_it_spans_several_mappings),
		region_test(mremap_takes_the_region_along),
		region_test(lazy_freeing_spares_it),
		region_test(protection_does_not_bind_the_device),
		region_test(a_call_that_fails_changes_nothing),
		region_test(shared_pages_stay_shared),
		region_test(removed_pages_are_gone),
		region_test(after_attaching_and_detaching_a_segment),
		region_test(an_unloaded_librarys_pages_are_gone),
		region_test(regions_on_the_same_pages_go_on_sharing_them),
		region_test(a_window_and_new_rights_keep_the_old_pages),
		region_test(an_on_demand_region_follows_the_address),
		region_test(deregistration_frees_the_pages),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
