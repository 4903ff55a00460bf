/*
 * Regions on a GPU and on dma-bufs. The argument names the CUDA driver to load, or is "udmabuf" for
 * the kernel's own dma-bufs; a second picks tests. GPU_DIRECT=off expects a host without it.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/udmabuf.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu/load.h"
#include "programs/support/joined.h"
#include "programs/support/process.h"

/* Several packets, on every link. */
#define LEN 100000
#define PAGE 4096
#define DMABUF_SIZE (32 * PAGE)
#define WAIT_UNTIL_EQUAL 1

static void *context;
static bool has_udmabuf;

/* A region of b's, and the address that it has there. */
struct target {
	struct ibv_mr *mr;
	uint64_t iova;
};

static void request(enum ibv_wr_opcode opcode, struct target target, uint32_t len,
		    enum ibv_wc_status status)
{
	struct end_request request = end_request(&a, &b, opcode, 0, len);

	request.wr.wr.rdma.remote_addr = target.iova;
	*(opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? &request.wr.wr.atomic.rkey
						: &request.wr.wr.rdma.rkey) = target.mr->rkey;
	end_post(&a, request);
	end_sent(&a, status);
}

static void send_from(struct target target, uint32_t len)
{
	struct end_request send = end_request(&b, &a, IBV_WR_SEND, 0, len);

	send.sge = (struct ibv_sge){ target.iova, len, target.mr->lkey };
	end_post(&b, send);
}

static void receive_into(struct target target, uint32_t len)
{
	struct ibv_sge sge = { target.iova, len, target.mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	assert_int_equal(ibv_post_recv(b.qp, &wr, &bad), 0);
}

static void expect_pattern(const uint8_t *bytes, size_t len, uint32_t seed)
{
	static uint8_t expected[LEN];

	fill_pattern(expected, len, seed);
	assert_memory_equal(bytes, expected, len);
}

/* Each way in is followed by another way out. It ends with the pattern of seed 3. */
static void exercise(struct target target)
{
	struct end_request read = end_request(&b, &a, IBV_WR_RDMA_READ, 0, LEN);
	uint64_t word;

	assert_non_null(target.mr);
	fill_pattern(a.memory, LEN, 1);
	request(IBV_WR_RDMA_WRITE, target, LEN, IBV_WC_SUCCESS);
	memcpy(&word, a.memory, sizeof(word));
	memset(a.memory, 0, LEN);
	request(IBV_WR_RDMA_READ, target, LEN, IBV_WC_SUCCESS);
	expect_pattern(a.memory, LEN, 1);
	for (int i = 0; i < 2; i++, word++) {
		request(IBV_WR_ATOMIC_FETCH_AND_ADD, target, sizeof(word), IBV_WC_SUCCESS);
		assert_memory_equal(a.memory, &word, sizeof(word));
	}
	for (uint32_t len = 5; len <= LEN; len = len < 1000 ? 1000 : len * 100) {
		fill_pattern(a.memory, len, 2);
		receive_into(target, LEN);
		request(IBV_WR_SEND, target, len, IBV_WC_SUCCESS);
		end_received(&b, IBV_WC_SUCCESS);
		memset(a.memory, 0, len);
		end_post_recv(&a, 0, LEN);
		send_from(target, len);
		end_received(&a, IBV_WC_SUCCESS);
		end_sent(&b, IBV_WC_SUCCESS);
		expect_pattern(a.memory, len, 2);
	}
	fill_pattern(a.memory, LEN, 3);
	read.sge = (struct ibv_sge){ target.iova, LEN, target.mr->lkey };
	end_post(&b, read);
	end_sent(&b, IBV_WC_SUCCESS);
	assert_int_equal(ibv_dereg_mr(target.mr), 0);
}

static uint64_t allocate(void)
{
	uint64_t memory;

	assert_int_equal(cuMemAlloc_v2(&memory, GRANULE), 0);
	return memory;
}

static struct target register_at(uint64_t memory, size_t len)
{
	void *pointer;

	memcpy(&pointer, &memory, sizeof(pointer));
	return (struct target){ ibv_reg_mr(b.pd, pointer, len, END_ALL_ACCESS), memory };
}

static void expect_on_gpu(uint64_t memory, uint32_t seed)
{
	assert_int_equal(cuMemcpyDtoH_v2(b.memory, memory, LEN), 0);
	expect_pattern(b.memory, LEN, seed);
}

static void allocated_memory_takes_every_operation(void **state)
{
	uint64_t memory = allocate();

	exercise(register_at(memory + 8, LEN));
	expect_on_gpu(memory + 8, 3);
	assert_int_equal(cuMemFree_v2(memory), 0);
}

static void a_region_may_span_mappings(void **state)
{
	const struct location gpu = { 1, 0 };
	uint64_t memory, handle;

	assert_int_equal(cuMemAddressReserve(&memory, 3 * GRANULE, 0, 0, 0), 0);
	for (size_t offset = 0; offset < 2 * GRANULE; offset += GRANULE) {
		assert_int_equal(cuMemCreate(&handle, GRANULE,
					     &(struct allocation_properties){ 1, 0, gpu }, 0),
				 0);
		assert_int_equal(cuMemMap(memory + offset, GRANULE, 0, handle, 0), 0);
	}
	assert_int_equal(cuMemSetAccess(memory, 2 * GRANULE, &(struct access){ gpu, 3 }, 1), 0);
	assert_not_created(register_at(memory, 2 * GRANULE + 1).mr, EFAULT);
	exercise(register_at(memory + GRANULE - 1000, LEN));
	expect_on_gpu(memory + GRANULE - 1000, 3);
}

static void an_exported_dmabuf_is_found_by_its_iova(void **state)
{
	uint64_t memory = allocate();
	int fd;

	if (cuMemGetHandleForAddressRange(&fd, memory, GRANULE, 1, 0))
		skip(); /* only some GPUs and drivers export one */

	struct target target = { ibv_reg_dmabuf_mr(b.pd, 16, LEN, memory + 16, fd, END_ALL_ACCESS),
				 memory + 16 };

	close(fd);
	exercise(target);
	expect_on_gpu(memory + 16, 3);
	assert_int_equal(cuMemFree_v2(memory), 0);
}

static void freed_memory_is_not_its_successors(void **state)
{
	uint64_t memory = allocate();
	struct target target = register_at(memory, LEN);

	assert_int_equal(cuMemFree_v2(memory), 0);
	memory = allocate();
	request(IBV_WR_RDMA_READ, target, LEN, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(ibv_dereg_mr(target.mr) || cuMemFree_v2(memory), 0);
}

static void *await_gpu(void *unused)
{
	assert_int_equal(cuCtxSetCurrent(context) || cuCtxSynchronize(), 0);
	return NULL;
}

static void a_kernel_may_wait_for_the_data(void **state)
{
	uint64_t memory = allocate();
	struct target target = register_at(memory, LEN);
	pthread_t waiter;
	uint32_t last;

	fill_pattern(a.memory, LEN, 4);
	memcpy(&last, a.memory + LEN - sizeof(last), sizeof(last));
	assert_int_equal(
		cuStreamWaitValue32_v2(NULL, memory + LEN - sizeof(last), last, WAIT_UNTIL_EQUAL),
		0);
	assert_int_equal(pthread_create(&waiter, NULL, await_gpu, NULL), 0);
	request(IBV_WR_RDMA_WRITE, target, LEN, IBV_WC_SUCCESS);
	pthread_join(waiter, NULL);
	expect_on_gpu(memory, 4);
	assert_int_equal(ibv_dereg_mr(target.mr) || cuMemFree_v2(memory), 0);
}

static void send_in_callback(void *target)
{
	send_from(*(struct target *)target, LEN);
}

static void a_callback_may_post(void **state)
{
	uint64_t memory = allocate();
	int threads = count_threads();
	struct target target = register_at(memory, LEN);

	fill_pattern(b.memory, LEN, 5);
	assert_int_equal(cuMemcpyHtoD_v2(memory, b.memory, LEN), 0);
	end_post_recv(&a, 0, LEN);
	assert_int_equal(cuLaunchHostFunc(NULL, send_in_callback, &target), 0);
	end_received(&a, IBV_WC_SUCCESS);
	end_sent(&b, IBV_WC_SUCCESS);
	expect_pattern(a.memory, LEN, 5);
	assert_true(count_threads() > threads);
	assert_int_equal(ibv_dereg_mr(target.mr) || cuMemFree_v2(memory), 0);
}

static void libraries_are_told_the_truth(void **state)
{
	const char *setting = getenv("GPU_DIRECT");
	bool is_on = !setting || strcmp(setting, "off") != 0;
	uint64_t memory = allocate();
	struct target target = register_at(memory, LEN);

	assert_int_equal(target.mr != NULL, is_on);
	assert_int_equal(!access("/sys/module/nvidia_peermem/version", F_OK), is_on);
	assert_not_created(ibv_reg_dmabuf_mr(b.pd, 0, 0, 0, -1, 0), is_on ? EBADF : EOPNOTSUPP);
	assert_int_equal((is_on && ibv_dereg_mr(target.mr)) || cuMemFree_v2(memory), 0);
}

static int open_dmabuf(uint8_t **bytes)
{
	int fd = memfd_create(has_udmabuf ? "pages" : PRETEND_DMABUF, MFD_ALLOW_SEALING);
	struct udmabuf_create wish = { (uint32_t)fd, 0, 0, DMABUF_SIZE };

	assert_int_equal(ftruncate(fd, DMABUF_SIZE) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
	*bytes = mmap(NULL, DMABUF_SIZE, PROT_READ, MAP_SHARED, fd, 0);
	return has_udmabuf ? ioctl(open("/dev/udmabuf", O_RDWR), UDMABUF_CREATE, &wish) : fd;
}

static void a_dmabuf_outlives_its_descriptor(void **state)
{
	const uint64_t offset = PAGE + 24, iova = 0x7000000018;
	uint8_t *bytes;
	int fd = open_dmabuf(&bytes);
	struct target target = { ibv_reg_dmabuf_mr(b.pd, offset, LEN, iova, fd, END_ALL_ACCESS),
				 iova };

	assert_not_created(ibv_reg_dmabuf_mr(b.pd, offset, LEN, iova + 1, fd, 0), EINVAL);
	assert_not_created(ibv_reg_dmabuf_mr(b.pd, PAGE, DMABUF_SIZE, 0, fd, 0), EINVAL);
	assert_not_created(ibv_reg_dmabuf_mr(b.pd, 0, PAGE, 0, fd, IBV_ACCESS_ON_DEMAND), EINVAL);
	assert_not_created(ibv_reg_dmabuf_mr(b.pd, 0, PAGE, 0, STDERR_FILENO, 0), EINVAL);
	close(fd);
	assert_not_created(ibv_reg_dmabuf_mr(b.pd, 0, PAGE, 0, fd, 0), EBADF);
	exercise(target);
	expect_pattern(bytes + offset, LEN, 3);
}

static void load(const char *name)
{
	const char *trouble = cuda_load(name, &context);

	if (trouble)
		fail_msg("%s", trouble);
}

#define JOINED(test) cmocka_unit_test_setup_teardown(test, open_joined_pair, close_joined_pair)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		JOINED(a_dmabuf_outlives_its_descriptor),
		JOINED(libraries_are_told_the_truth),
		JOINED(allocated_memory_takes_every_operation),
		JOINED(a_region_may_span_mappings),
		JOINED(an_exported_dmabuf_is_found_by_its_iova),
		JOINED(a_kernel_may_wait_for_the_data),
		JOINED(a_callback_may_post),
		JOINED(freed_memory_is_not_its_successors),
	};

	has_udmabuf = !strcmp(argv[1], "udmabuf");
	if (!has_udmabuf)
		load(argv[1]);
	if (argc > 2)
		cmocka_set_test_filter(argv[2]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
