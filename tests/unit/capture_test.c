/* The capture file when room runs out, and what its made-up headers hold. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/alloc.h"
#include "lab/capture/capture.h"
#include "lab/faults/faults.h"
#include "lab/trace/reader.h"
#include "wire/pcap.h"

/* For a child, whose failure cmocka must not catch. */
#define CHECK(condition) ((condition) ? (void)0 : _exit(__LINE__))

enum {
	SECRET = 0xa5,
	FILE_HEADER = 24,
	RECORD_HEADER = 16
};

static int fd;
static char path[32];
static uint8_t contents[1 << 16];

static int make_empty_file(void **state)
{
	fd = memfd_create("capture", 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return setenv("VERBATIM_PCAP", path, true);
}

static int close_file(void **state)
{
	return close(fd);
}

/* A process starts its capture once. Returns the length of what it wrote. */
static size_t in_a_process(const char *device, void (*body)(void))
{
	pid_t child = fork();
	int status;

	if (!child) {
		setenv("VERBATIM_LOG", "none", true);
		setenv("VERBATIM_DEVICE", device, true);
		body();
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	return (size_t)pread(fd, contents, sizeof(contents), 0);
}

static void record_send(const struct vb_ib_path *way, uint8_t filling, size_t len)
{
	uint8_t packet[12 + 1024] = { 0x04, 0, 0xff, 0xff, 0, 0, 0, 9 };

	memset(packet + 12, filling, len);
	vb_capture_packet(way, !strcmp(getenv("VERBATIM_DEVICE"), "ib"), packet, 12 + len, 0, true);
}

static int count_frames(size_t len)
{
	struct vb_capture_reader reader;
	struct vb_frame frame;
	int count = 0, result;

	assert_true(vb_capture_open(&reader, contents, len));
	while ((result = vb_capture_next(&reader, &frame)) > 0)
		count++;
	assert_int_equal(result, 0);
	return count;
}

static void outgrow_the_limit(void)
{
	const struct vb_ib_path way = { 0 };

	CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 4000, 4000 }));
	CHECK(!vb_lab_start());
	for (int i = 0; i < 10; i++)
		record_send(&way, 0, 1024);
	CHECK(!vb_capture_is_on());
}

static void start_past_the_limit(void)
{
	CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1000, 1000 }));
	CHECK(!vb_lab_start());
	record_send(&(struct vb_ib_path){ 0 }, 0, 4);
	CHECK(!vb_capture_is_on());
}

static void a_full_file_ends_the_capture_whole_and_not_the_program(void **state)
{
	assert_int_equal(count_frames(in_a_process("roce", outgrow_the_limit)), 3);
	assert_int_equal(count_frames(in_a_process("roce", start_past_the_limit)), 3);
}

static void start_with_too_little(void)
{
	struct rlimit descriptors;
	long successes = 0;

	setenv("VERBATIM_FAULT", "drop packet=req; drop packet=rep", true);
	setenv("VERBATIM_SEED", "1", true);
	CHECK(!getrlimit(RLIMIT_NOFILE, &descriptors));
	CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, descriptors.rlim_max }));
	CHECK(vb_lab_start() == -EMFILE);
	CHECK(!setrlimit(RLIMIT_NOFILE, &descriptors));
	do
		vb_alloc_fail_after(successes++);
	while (vb_lab_start() && successes < 100);
	CHECK(successes > 4 && vb_capture_is_on() && vb_faults.count == 2);
}

static void the_lab_starts_once_there_is_room(void **state)
{
	assert_int_equal(in_a_process("roce", start_with_too_little), FILE_HEADER);
}

static void record_every_kind(void)
{
	const struct vb_ib_path ways[] = {
		{ .sgid = { [10] = 0xff, 0xff, 1 }, .dgid = { [10] = 0xff, 0xff, 2 } },
		{ .sgid = { 0xfe }, .dgid = { 0xfe }, .global = true },
	};
	struct vb_stream_capture stream = { .local.v4.sin_family = AF_INET,
					    .remote.v4.sin_family = AF_INET };

	for (size_t i = 0; i < VB_COUNT(ways); i++)
		record_send(&ways[i], 1, 8);
	if (strcmp(getenv("VERBATIM_DEVICE"), "ib") != 0) {
		vb_capture_bytes(&stream, &(struct iovec){ "odd", 3 }, 0, 3, true);
		vb_capture_end(&stream, VB_TCP_FIN, true);
	}
}

static void record_before_and_after_a_secret(void)
{
	struct vb_ib_path way;

	CHECK(!vb_lab_start());
	record_every_kind();
	memset(&way, SECRET, sizeof(way));
	way.global = true;
	record_send(&way, SECRET, 1024);
	record_every_kind();
}

/* Returns where a record's bytes begin, after its times. */
static const uint8_t *frame_at(int index, size_t *len, bool erf)
{
	const uint8_t *record = contents + FILE_HEADER;
	uint32_t captured;

	for (;; record += RECORD_HEADER + captured) {
		memcpy(&captured, record + 8, sizeof(captured));
		if (!index--)
			break;
	}
	*len = captured - (erf ? 8 : 0);
	return record + RECORD_HEADER + (erf ? 8 : 0);
}

static void a_frame_holds_nothing_of_an_earlier_one(void **state)
{
	for (int erf = 0; erf < 2; erf++) {
		int kinds = erf ? 2 : 6;

		assert_int_equal(ftruncate(fd, 0), 0);
		assert_int_equal(count_frames(in_a_process(erf ? "ib" : "roce",
							   record_before_and_after_a_secret)),
				 2 * kinds + 1);
		for (int i = 0; i < kinds; i++) {
			size_t len, later_len;
			const uint8_t *first = frame_at(i, &len, erf);
			const uint8_t *later = frame_at(kinds + 1 + i, &later_len, erf);

			assert_int_equal(len, later_len);
			assert_memory_equal(first, later, len);
		}
	}
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_empty_file, close_file)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_full_file_ends_the_capture_whole_and_not_the_program),
		TEST(the_lab_starts_once_there_is_room),
		TEST(a_frame_holds_nothing_of_an_earlier_one),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
