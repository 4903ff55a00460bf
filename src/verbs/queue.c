#include "verbs/queue.h"

#include "observe/observe.h"

int vb_queue_init(struct vb_queue *queue, struct vb_pd *pd, uint32_t capacity, size_t slot_size)
{
	uint32_t slots = vb_power_of_two(capacity);

	*queue = (struct vb_queue){ .stride = (uint32_t)VB_ALIGN(slot_size, sizeof(uint64_t)),
				    .mask = slots - 1,
				    .capacity = capacity };
	return capacity ? vb_buffer_alloc(&queue->slots, pd, (size_t)slots * queue->stride) : 0;
}

void vb_queue_fini(struct vb_queue *queue)
{
	VB_OBSERVE(queue_destroyed, queue);
	vb_buffer_free(&queue->slots);
}
