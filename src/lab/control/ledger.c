#include "lab/control/ledger.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "adapter/adapter.h"
#include "base/build_id.h"
#include "base/cluster.h"
#include "base/random.h"
#include "base/settings.h"
#include "base/storage.h"
#include "base/sys.h"
#include "lab/control/client.h"
#include "lab/lab.h"

/* Every build shares the file, so its layout has room to spare. */
#define ACCOUNTS 256

struct account {
	_Atomic uint64_t key, used_at;
	_Atomic uint64_t counters[30];
};

#define LEDGER_SIZE (ACCOUNTS * sizeof(struct account))

_Static_assert(VB_COUNTER_COUNT <= VB_COUNT(((struct account *)0)->counters), "they all fit");

const struct vb_counter_name vb_hardware_counters[] = {
	{ "dropped_packets", VB_COUNTER(dropped_packets) },
	{ "duplicate_request", VB_COUNTER(duplicate_requests) },
	{ "local_ack_timeout_err", VB_COUNTER(timeouts) },
	{ "out_of_buffer", VB_COUNTER(missing_receives) },
	{ "out_of_sequence", VB_COUNTER(early_requests) },
	{ "packet_seq_err", VB_COUNTER(sequence_naks) },
	{ "rcvd_pkts", VB_COUNTER(received_packets) },
	{ "req_cqe_error", VB_COUNTER(failed_sends) },
	{ "req_cqe_flush_error", VB_COUNTER(flushed_sends) },
	{ "resp_cqe_error", VB_COUNTER(failed_receives) },
	{ "resp_cqe_flush_error", VB_COUNTER(flushed_receives) },
	{ "retransmissions", VB_COUNTER(retransmissions) },
	{ "rnr_nak_retry_err", VB_COUNTER(rnr_naks) },
	{ "rnr_naks", VB_COUNTER(rnr_naks) },
	{ "sent_pkts", VB_COUNTER(sent_packets) },
	{ 0 },
};

/* It is written out whole, since a page that /dev/shm cannot give would be a SIGBUS. */
static bool is_usable(int fd)
{
	static const char zeroes[4096];
	struct stat status = { 0 };

	while (!vb_sys(SYS_fstat, fd, &status) && status.st_uid == geteuid() &&
	       S_ISREG(status.st_mode))
		if (status.st_size >= (off_t)LEDGER_SIZE ||
		    vb_write(fd, zeroes, sizeof(zeroes)) <= 0)
			return status.st_size >= (off_t)LEDGER_SIZE;
	return false;
}

static struct account *map_ledger(int flags)
{
	void *ledger = MAP_FAILED;
	char path[64];
	int fd;

	snprintf(path, sizeof(path), "/dev/shm/verbatim-counters.%u", geteuid());
	fd = (int)vb_sys(SYS_openat, AT_FDCWD, path,
			 O_RDWR | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC | flags, 0600);
	if (fd >= 0 && is_usable(fd))
		ledger = mmap(NULL, LEDGER_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	vb_close(&fd);
	return ledger == MAP_FAILED ? NULL : ledger;
}

static uint64_t key_of(const struct vb_device *port)
{
	const uint64_t parts[] = { vb_hash_text(vb_build_id),
				   vb_hash_text(vb_setting_text(VB_SET_FABRIC)),
				   vb_namespace_at("/proc/self/ns/net"),
				   vb_hash_text(port->ibv.name), port->port_num };
	uint64_t key = 0;

	for (size_t i = 0; i < VB_COUNT(parts); i++)
		key = vb_random_step(&key) ^ parts[i];
	return key | 1;
}

/* Two processes may each open one for the same port, so a reader adds up all that it has. */
static struct account *account_of(struct account *ledger, uint64_t key)
{
	for (;;) {
		struct account *oldest = ledger;
		uint64_t oldest_use = ledger->used_at;

		for (struct account *at = ledger; at < ledger + ACCOUNTS; at++) {
			uint64_t used_at = at->used_at;

			if (at->key == key)
				return at;
			if (used_at < oldest_use) {
				oldest = at;
				oldest_use = used_at;
			}
		}
		/* Against the time that we chose it by, as a rival may have taken it since. */
		if (!atomic_compare_exchange_strong(&oldest->used_at, &oldest_use, vb_now()))
			continue;
		oldest->key = 0;
		for (size_t i = 0; i < VB_COUNTER_COUNT; i++)
			oldest->counters[i] = 0;
		oldest->key = key;
		return oldest;
	}
}

/* Returns whether there is any. */
static bool count_undeposited(struct vb_device *port, union vb_counter_list *news)
{
	union vb_counter_list before = { port->deposited };
	uint64_t any = 0;

	/* A thread that sleeps has not heard of the direct copies made since. */
	if (vb_device_is_head(port) && !vb_device_is_iwarp(port))
		vb_adapter_count_copies(vb_adapter_of(port));
	news->named = vb_device_counters(port);
	for (size_t i = 0; i < VB_COUNTER_COUNT; i++)
		any |= news->at[i] -= before.at[i];
	return any;
}

void vb_ledger_deposit(void)
{
	struct account *ledger = NULL;
	union vb_counter_list news;

	vb_lab_for_each_device(port) {
		if (!count_undeposited(port, &news) || (!ledger && !(ledger = map_ledger(0))))
			continue;

		struct account *account = account_of(ledger, key_of(port));

		account->used_at = vb_now();
		for (size_t i = 0; i < VB_COUNTER_COUNT; i++)
			account->counters[i] += news.at[i];
		vb_counters_add(&port->deposited, &news.named);
	}
	if (ledger)
		munmap(ledger, LEDGER_SIZE);
}

void vb_ledger_read(struct vb_device *port, union vb_counter_list *counters)
{
	struct account *ledger = map_ledger(0);
	uint64_t key = key_of(port);

	count_undeposited(port, counters);
	for (struct account *at = ledger; ledger && at < ledger + ACCOUNTS; at++)
		for (size_t i = 0; at->key == key && i < VB_COUNTER_COUNT; i++)
			counters->at[i] += at->counters[i];
	if (ledger)
		munmap(ledger, LEDGER_SIZE);
}

void vb_ledger_collect(void)
{
	struct account *ledger = map_ledger(O_CREAT);

	if (ledger)
		munmap(ledger, LEDGER_SIZE);
	vb_control_ask_all(&(struct vb_control_request){ VB_CONTROL_DEPOSIT }, 0, NULL, NULL);
}

void vb_ledger_forked(void)
{
	vb_lab_for_each_device(port)
		port->deposited = vb_device_counters(port);
}
