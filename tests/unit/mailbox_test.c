/* The connection between a hub and a member, when its other end or our descriptors give out. */
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/timer.h"
#include "fabric/mailbox.h"
#include "support/qp_end.h"

#define MEBIBYTE (1024 * 1024UL)

static struct vb_mailbox mailbox;
static struct vb_message_buffer buffer;
static int other_end;

static int open_mailbox(void **state)
{
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends), 0);
	other_end = ends[1];
	return vb_mailbox_open(&mailbox, ends[0]);
}

static int close_mailbox(void **state)
{
	vb_mailbox_close(&mailbox);
	return close(other_end);
}

static int send_numbered(uint32_t number, bool is_reply)
{
	return vb_mailbox_send(&mailbox, &(struct vb_message){ .is_reply = is_reply,
							       .call = number,
							       .body = buffer.bytes,
							       .len = VB_HUB_MAX_BODY });
}

static void a_backlog_is_bounded_and_keeps_its_order(void **state)
{
	struct vb_message message;
	uint32_t sent = 0;

	while (sent < 1000 && !send_numbered(sent, false))
		sent++;
	assert_int_equal(send_numbered(sent, false), -ENOBUFS);
	assert_in_range(mailbox.backlog_cost, 8 * MEBIBYTE, 9 * MEBIBYTE);
	vb_alloc_fail_after(0);
	assert_int_equal(send_numbered(sent, true), -ENOMEM);
	vb_alloc_fail_after(-1);
	assert_int_equal(send_numbered(sent++, true), 0);
	for (uint32_t number = 0; number < sent; number++) {
		vb_mailbox_flush(&mailbox);
		assert_int_equal(vb_message_read(other_end, &message, &buffer), 0);
		assert_int_equal(message.call, number);
	}
	assert_int_equal(mailbox.backlog_cost, 0);
	assert_int_equal(vb_message_read(other_end, &message, &buffer), -EAGAIN);
}

static void a_reply_whose_descriptors_do_not_fit_fails(void **state)
{
	struct vb_message message = { .is_reply = true, .fd_count = 1, .fds = { other_end } };
	struct rlimit files;

	assert_int_equal(vb_mailbox_send(&mailbox, &message), 0);
	assert_int_equal(getrlimit(RLIMIT_NOFILE, &files), 0);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, files.rlim_max }), 0);
	int err = vb_message_read(other_end, &message, &buffer);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &files), 0);
	assert_int_equal(err, 0);
	assert_int_equal(message.status, -EMFILE);
	assert_int_equal(message.fd_count, 0);
}

static void what_is_no_message_is_refused(void **state)
{
	static const uint8_t unknown_service[12] = { VB_SERVICE_COUNT };
	static const uint8_t zeros[12 + VB_HUB_MAX_BODY + 1];
	const struct iovec cases[] = { { (void *)unknown_service, sizeof(unknown_service) },
				       { (void *)zeros, 11 },
				       { (void *)zeros, sizeof(zeros) } };
	struct vb_message message;

	for (size_t i = 0; i < VB_COUNT(cases); i++) {
		assert_int_equal(write(other_end, cases[i].iov_base, cases[i].iov_len),
				 cases[i].iov_len);
		assert_int_equal(vb_message_read(mailbox.watch.fd, &message, &buffer), -EPROTO);
	}
}

#define mailbox_test(name) cmocka_unit_test_setup_teardown(name, open_mailbox, close_mailbox)

int main(void)
{
	const struct CMUnitTest tests[] = {
		mailbox_test(a_backlog_is_bounded_and_keeps_its_order),
		mailbox_test(a_reply_whose_descriptors_do_not_fit_fails),
		mailbox_test(what_is_no_message_is_refused),
	};

	vb_clock_make_virtual(); /* so that no thread serves the mailbox */
	return cmocka_run_group_tests(tests, NULL, NULL);
}
