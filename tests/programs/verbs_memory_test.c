/* devices: iwarp roce wire ib */
/* Regions, windows and device memory, and memory that goes away under a region. */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "programs/support/joined.h"

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))

static uint8_t *map_pages(size_t count, int protection)
{
	void *pages = mmap(NULL, count * PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_int_not_equal((intptr_t)pages, -1);
	return pages;
}

static int registration_error(void *address, size_t length, unsigned int access)
{
	struct ibv_mr *mr = ibv_reg_mr(a.pd, address, length, access);

	return mr ? ibv_dereg_mr(mr) : errno;
}

static void registration_checks_the_flags_and_the_pages(void **state)
{
	uint8_t *pages = map_pages(3, PROT_READ);

	assert_int_equal(registration_error(pages, 3 * PAGE, IBV_ACCESS_REMOTE_READ), 0);
	assert_int_equal(registration_error(pages, 1, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	munmap(pages + PAGE, PAGE);
	assert_int_equal(registration_error(pages, 3 * PAGE, 0), EFAULT);
	assert_int_equal(registration_error(pages, 3 * PAGE, IBV_ACCESS_ON_DEMAND), 0);
	mprotect(pages, PAGE, PROT_NONE);
	assert_int_equal(registration_error(pages, 1, 0), EFAULT);
	assert_int_equal(registration_error(NULL, 1, 0), EFAULT);
	assert_int_equal(registration_error(a.memory, 0, 0), EINVAL);
	assert_int_equal(registration_error(a.memory, SIZE_MAX, 0), EINVAL);
	assert_int_equal(registration_error(a.memory, 1, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	assert_int_equal(registration_error(a.memory, 1, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	assert_int_equal(registration_error(a.memory, 1, 1 << 15), EINVAL);
	assert_int_equal(registration_error(a.memory, 1, IBV_ACCESS_RELAXED_ORDERING), 0);
}

/* Looked up by name, since older headers and libraries lack them. */
static void a_provider_buffer_is_registered_within_its_bounds(void **state)
{
	uint8_t *(*alloc_buf)(struct ibv_pd *, size_t, void **) = dlsym(NULL, "ibv_alloc_buf");
	struct ibv_mr *(*reg_buf_mr)(struct ibv_pd *, void *, void *, size_t, int) =
		dlsym(NULL, "ibv_reg_buf_mr");
	void (*free_buf)(void *) = dlsym(NULL, "ibv_free_buf");
	void *handle;
	uint8_t *bytes = alloc_buf(a.pd, 100, &handle);
	struct ibv_mr *mr = reg_buf_mr(a.pd, handle, bytes + 1, 99, END_ALL_ACCESS);

	assert_int_equal((uintptr_t)bytes % PAGE, 0);
	assert_ptr_equal(mr->addr, bytes + 1);
	assert_null(reg_buf_mr(a.pd, handle, bytes + 1, 100, 0));
	assert_null(reg_buf_mr(b.pd, handle, bytes, 100, 0));
	assert_int_equal(errno, EINVAL);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	free_buf(handle);
}

static void rejoin(void)
{
	part_ends();
	reopen_pair(PAIR_MEMORY);
	join_ends(&a, &b);
}

/* Reads 8 bytes into a's memory, since a read is answered on every transport. */
static void read_from(uint32_t rkey, uint64_t address, enum ibv_wc_status status)
{
	struct end_request request = end_request(&a, &b, IBV_WR_RDMA_READ, 0, 8);

	request.wr.wr.rdma.rkey = rkey;
	request.wr.wr.rdma.remote_addr = address;
	end_post(&a, request);
	end_sent(&a, status);
}

static void write_from(struct ibv_sge sge, enum ibv_wc_status status)
{
	struct end_request request = end_request(&a, &b, IBV_WR_RDMA_WRITE, 0, sge.length);

	request.sge = sge;
	end_post(&a, request);
	end_sent(&a, status);
}

static struct ibv_mr *swap_region(struct qp_end *end, struct ibv_mr *mr)
{
	assert_non_null(mr);
	assert_int_equal(ibv_dereg_mr(end->mr), 0);
	return end->mr = mr;
}

static void an_iova_names_the_bytes_on_both_sides(void **state)
{
	const uint64_t iova = 0x7000000000;

	swap_region(&b, ibv_reg_mr_iova(b.pd, b.memory + 16, 64, iova + 16, END_ALL_ACCESS));
	fill_pattern(b.memory, 128, 1);
	read_from(b.mr->rkey, iova + 72, IBV_WC_SUCCESS);
	assert_memory_equal(a.memory, b.memory + 72, 8);
	read_from(b.mr->rkey, iova + 73, IBV_WC_REM_ACCESS_ERR);
	rejoin();
	assert_not_created(ibv_reg_mr(a.pd, a.memory, 8, IBV_ACCESS_ZERO_BASED), EOPNOTSUPP);
	assert_not_created(ibv_reg_mr_iova(a.pd, a.memory + 5, 8, 0, 0), EINVAL);
	swap_region(&a, ibv_reg_mr_iova(a.pd, a.memory, 8, 0, 0));
	write_from((struct ibv_sge){ 0, 8, a.mr->lkey }, IBV_WC_SUCCESS);
	write_from((struct ibv_sge){ 1, 8, a.mr->lkey }, IBV_WC_LOC_PROT_ERR);
}

static void a_key_of_another_domain_or_of_the_past_grants_nothing(void **state)
{
	struct ibv_pd *pd = ibv_alloc_pd(b.context);
	struct ibv_mr *mr = ibv_reg_mr(pd, b.memory, 8, END_ALL_ACCESS);
	uint32_t stale;

	read_from(mr->rkey, (uintptr_t)b.memory, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(ibv_dereg_mr(mr) || ibv_dealloc_pd(pd), 0);
	rejoin();
	stale = b.mr->rkey;
	swap_region(&b, ibv_reg_mr(b.pd, b.memory, 8, END_ALL_ACCESS));
	read_from(stale, (uintptr_t)b.memory, IBV_WC_REM_ACCESS_ERR);
	rejoin();
	read_from(b.mr->rkey, UINT64_MAX - 3, IBV_WC_REM_ACCESS_ERR);
}

static void reregistration_moves_a_region_and_changes_its_rights(void **state)
{
	fill_pattern(b.memory, 128, 2);
	assert_int_equal(ibv_rereg_mr(b.mr, 0, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
	assert_int_equal(
		ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, b.memory + 64, 8, 0), 0);
	read_from(b.mr->rkey, (uintptr_t)b.memory + 64, IBV_WC_SUCCESS);
	assert_memory_equal(a.memory, b.memory + 64, 8);
	assert_int_equal(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0), 0);
	read_from(b.mr->rkey, (uintptr_t)b.memory + 64, IBV_WC_REM_ACCESS_ERR);
}

static void a_null_region_reads_as_zeroes(void **state)
{
	struct ibv_mr *null = ibv_alloc_null_mr(a.pd);

	fill_pattern(b.memory, 8, 3);
	write_from((struct ibv_sge){ 12345, 8, null->lkey }, IBV_WC_SUCCESS);
	read_from(b.mr->rkey, (uintptr_t)b.memory, IBV_WC_SUCCESS);
	assert_true(all_zero(a.memory, 8));
	assert_int_equal(ibv_dereg_mr(null), 0);
}

static void device_memory_is_reached_by_copies_and_by_key(void **state)
{
	struct ibv_dm *dm = ibv_alloc_dm(b.context, &(struct ibv_alloc_dm_attr){ .length = 64 });
	struct ibv_mr *mr = ibv_reg_dm_mr(b.pd, dm, 16, 8, END_ALL_ACCESS | IBV_ACCESS_ZERO_BASED);

	assert_null(ibv_reg_dm_mr(b.pd, dm, 16, 8, END_ALL_ACCESS));
	assert_int_equal(ibv_memcpy_to_dm(dm, 16, "on chip", 8), 0);
	assert_int_equal(ibv_memcpy_to_dm(dm, 57, "too far", 8), EFAULT);
	assert_int_equal(ibv_memcpy_to_dm(dm, 2, "no word", 8), EINVAL);
	read_from(mr->rkey, 0, IBV_WC_SUCCESS);
	assert_string_equal(a.memory, "on chip");
	assert_int_equal(ibv_free_dm(dm), EBUSY);
	assert_int_equal(ibv_dereg_mr(mr) || ibv_free_dm(dm), 0);
}

static struct ibv_mw_bind_info window_on_b(void)
{
	swap_region(&b, ibv_reg_mr(b.pd, b.memory, 64, IBV_ACCESS_MW_BIND));
	fill_pattern(b.memory, 64, 4);
	return (struct ibv_mw_bind_info){ b.mr, (uintptr_t)b.memory + 8, 8,
					  IBV_ACCESS_REMOTE_READ };
}

static void a_type_1_window_grants_its_range_until_it_is_bound_again(void **state)
{
	struct ibv_mw_bind bind = { 1, IBV_SEND_SIGNALED, window_on_b() };
	struct ibv_mw *mw = ibv_alloc_mw(b.pd, IBV_MW_TYPE_1);
	uint32_t first_key;

	assert_int_equal(ibv_bind_mw(b.qp, mw, &bind), 0);
	assert_int_equal(end_sent(&b, IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
	assert_int_equal(ibv_dereg_mr(b.mr), EBUSY);
	first_key = mw->rkey;
	read_from(first_key, bind.bind_info.addr, IBV_WC_SUCCESS);
	assert_memory_equal(a.memory, b.memory + 8, 8);
	assert_int_equal(ibv_bind_mw(b.qp, mw, &bind), 0);
	end_sent(&b, IBV_WC_SUCCESS);
	read_from(first_key, bind.bind_info.addr, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(ibv_dealloc_mw(mw), 0);
}

static void post_local(struct ibv_send_wr wr, enum ibv_wc_status status)
{
	struct ibv_send_wr *bad;

	wr.send_flags = IBV_SEND_SIGNALED;
	assert_int_equal(ibv_post_send(b.qp, &wr, &bad), 0);
	end_sent(&b, status);
}

static void a_type_2_window_must_be_invalidated_between_binds(void **state)
{
	struct ibv_mw *mw = ibv_alloc_mw(b.pd, IBV_MW_TYPE_2);
	struct ibv_send_wr bind = { .opcode = IBV_WR_BIND_MW,
				    .bind_mw = { mw, ibv_inc_rkey(mw->rkey), window_on_b() } };
	struct end_request send = end_request(&a, &b, IBV_WR_SEND_WITH_INV, 0, 0);
	uint32_t key = bind.bind_mw.rkey;

	post_local(bind, IBV_WC_SUCCESS);
	read_from(key, bind.bind_mw.bind_info.addr, IBV_WC_SUCCESS);
	post_local((struct ibv_send_wr){ .opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = key },
		   IBV_WC_SUCCESS);
	post_local(bind, IBV_WC_SUCCESS);
	end_post_recv(&b, 0, 0);
	send.wr.invalidate_rkey = key;
	end_post(&a, send);
	assert_int_equal(end_received(&b, IBV_WC_SUCCESS).invalidated_rkey, key);
	post_local(bind, IBV_WC_SUCCESS);
	post_local(bind, IBV_WC_MW_BIND_ERR);
	assert_int_equal(ibv_dealloc_mw(mw), 0);
}

static void a_window_cannot_grant_more_than_its_region(void **state)
{
	struct ibv_mw *mw = ibv_alloc_mw(b.pd, IBV_MW_TYPE_2);
	struct ibv_send_wr bind = { .opcode = IBV_WR_BIND_MW,
				    .bind_mw = { mw, ibv_inc_rkey(mw->rkey), window_on_b() } };

	bind.bind_mw.bind_info.mw_access_flags = IBV_ACCESS_REMOTE_WRITE;
	post_local(bind, IBV_WC_MW_BIND_ERR);
	assert_int_equal(ibv_dealloc_mw(mw), 0);
}

static void on_demand_memory_may_come_and_go(void **state)
{
	uint8_t *pages = map_pages(1, PROT_READ | PROT_WRITE);
	struct ibv_mr *all = ibv_reg_mr(a.pd, NULL, SIZE_MAX, IBV_ACCESS_ON_DEMAND);
	struct ibv_sge sge = { (uintptr_t)pages, 8, all->lkey };

	assert_int_equal(ibv_advise_mr(a.pd, IBV_ADVISE_MR_ADVICE_PREFETCH,
				       IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1),
			 0);
	write_from(sge, IBV_WC_SUCCESS);
	mprotect(pages, PAGE, PROT_NONE);
	assert_int_equal(ibv_advise_mr(a.pd, IBV_ADVISE_MR_ADVICE_PREFETCH,
				       IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1),
			 EFAULT);
	write_from(sge, IBV_WC_LOC_PROT_ERR);
	assert_int_equal(ibv_dereg_mr(all), 0);
}

static void a_truncated_file_fails_small_and_large_requests(void **state)
{
	for (uint32_t length = 8; length <= PAIR_MEMORY; length *= 256, rejoin()) {
		int file = memfd_create("region", 0);
		struct ibv_mr *mr;
		void *pages;

		assert_int_equal(ftruncate(file, length), 0);
		pages = mmap(NULL, length, PROT_READ, MAP_SHARED, file, 0);
		mr = ibv_reg_mr(a.pd, pages, length, 0);
		assert_non_null(mr);
		assert_int_equal(ftruncate(file, 0), 0);
		write_from((struct ibv_sge){ (uintptr_t)pages, length, mr->lkey },
			   IBV_WC_LOC_PROT_ERR);
		assert_int_equal(ibv_dereg_mr(mr) || munmap(pages, length) || close(file), 0);
	}
}

static volatile sig_atomic_t own_faults;
static uint8_t *own_page;
static size_t own_page_size;

static void mend_own_fault(int signal, siginfo_t *info, void *context)
{
	own_faults++;
	mprotect(own_page, own_page_size, PROT_READ);
}

static void the_programs_handler_gets_its_own_faults_and_no_others(void **state)
{
	struct sigaction own = { .sa_sigaction = mend_own_fault, .sa_flags = SA_SIGINFO };
	struct sigaction before, seen;

	own_page = map_pages(1, PROT_NONE);
	own_page_size = PAGE;
	assert_int_equal(sigaction(SIGSEGV, &own, &before), 0);
	swap_region(&b, ibv_reg_mr(b.pd, b.memory, b.size, END_ALL_ACCESS | IBV_ACCESS_ON_DEMAND));
	mprotect(b.memory, b.size, PROT_NONE);
	read_from(b.mr->rkey, (uintptr_t)b.memory, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(own_faults, 0);
	assert_int_equal(*(volatile uint8_t *)own_page, 0);
	assert_int_equal(own_faults, 1);
	assert_int_equal(sigaction(SIGSEGV, &before, &seen), 0);
	assert_true(seen.sa_sigaction == mend_own_fault);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		unjoined_test(registration_checks_the_flags_and_the_pages),
		unjoined_test(a_provider_buffer_is_registered_within_its_bounds),
		joined_test(an_iova_names_the_bytes_on_both_sides),
		joined_test(a_key_of_another_domain_or_of_the_past_grants_nothing),
		joined_test(reregistration_moves_a_region_and_changes_its_rights),
		joined_test(a_null_region_reads_as_zeroes),
		joined_test(device_memory_is_reached_by_copies_and_by_key),
		joined_test(a_type_1_window_grants_its_range_until_it_is_bound_again),
		joined_test(a_type_2_window_must_be_invalidated_between_binds),
		joined_test(a_window_cannot_grant_more_than_its_region),
		joined_test(on_demand_memory_may_come_and_go),
		joined_test(a_truncated_file_fails_small_and_large_requests),
		joined_test(the_programs_handler_gets_its_own_faults_and_no_others),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
