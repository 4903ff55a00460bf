#include "adapter/cm_outbox.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/storage.h"
#include "base/sys.h"

/* The limit on file sizes holds for memory files too. Returns the capacity. */
static int create_file(struct vb_cm_outbox *outbox)
{
	for (int capacity = VB_CM_MAX_CONNECTIONS; capacity; capacity /= 2) {
		int fd = vb_memory_file("verbatim-connections", vb_cm_table_size(capacity));

		if (fd == -EFBIG)
			continue;
		if (fd < 0)
			return fd;
		outbox->fd = fd;
		vb_fd_hold(&outbox->fd);
		return capacity;
	}
	vb_warn("the file size limit (ulimit -f) leaves no room to list connections");
	return -EFBIG;
}

int vb_cm_outbox_open(struct vb_cm_outbox *outbox)
{
	int capacity = create_file(outbox);

	if (capacity < 0)
		return capacity;
	struct vb_cm_table *table =
		mmap(NULL, sizeof(*table), PROT_READ | PROT_WRITE, MAP_SHARED, outbox->fd, 0);

	if (table == MAP_FAILED) {
		vb_close(&outbox->fd);
		return -ENOMEM;
	}
	table->capacity = (uint32_t)capacity;
	outbox->table = table;
	outbox->batch_offset = vb_cm_table_size(table->capacity);
	return 0;
}

void vb_cm_outbox_close(struct vb_cm_outbox *outbox)
{
	if (outbox->table)
		munmap(outbox->table, sizeof(*outbox->table));
	vb_close(&outbox->fd);
	outbox->table = NULL;
	outbox->batch_offset = outbox->batch_count = 0;
}

static void tell(struct vb_cm_outbox *outbox, enum vb_cm_hub_type type, const void *body,
		 size_t len)
{
	const struct vb_message message = {
		.service = VB_SERVICE_CM, .type = type, .body = body, .len = len
	};

	vb_member_send(outbox->member, &message);
}

static bool add_to_batch(struct vb_cm_outbox *outbox, const struct vb_cm_datagram *datagram)
{
	uint64_t offset = outbox->batch_offset + outbox->batch_count * sizeof(*datagram);

	if (outbox->batch_count == VB_CM_MAX_CONNECTIONS ||
	    vb_sys(SYS_lseek, outbox->fd, offset, SEEK_SET) < 0 ||
	    vb_write(outbox->fd, datagram, sizeof(*datagram)) != sizeof(*datagram))
		return false;
	if (!outbox->batch_count++)
		tell(outbox, VB_CM_HUB_BATCH_BEGINS, NULL, 0);
	return true;
}

void vb_cm_outbox_end_batch(struct vb_cm_outbox *outbox)
{
	if (!outbox->batch_count || !vb_member_has_room(outbox->member))
		return;
	tell(outbox, VB_CM_HUB_BATCH_ENDS, NULL, 0);
	outbox->batch_offset += (outbox->batch_count + 1) * sizeof(struct vb_cm_datagram);
	outbox->batch_count = 0;
}

void vb_cm_outbox_rejoined(struct vb_cm_outbox *outbox)
{
	if (outbox->batch_count)
		tell(outbox, VB_CM_HUB_BATCH_BEGINS, NULL, 0);
}

void vb_cm_outbox_send(struct vb_cm_outbox *outbox, const struct vb_cm_datagram *datagram)
{
	bool is_recorded = outbox->table && vb_mad_filter_matches(&vb_cm_filter, datagram->mad);

	vb_cm_outbox_end_batch(outbox);
	if (!is_recorded || (!outbox->batch_count && vb_member_has_room(outbox->member)) ||
	    !add_to_batch(outbox, datagram))
		tell(outbox, VB_CM_HUB_DATAGRAM, datagram, sizeof(*datagram));
}
