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

int vb_queue_post_recv(struct vb_queue *queue, uint32_t max_sge, struct ibv_recv_wr *wr,
		       struct ibv_recv_wr **bad_wr)
{
	for (; wr; wr = wr->next) {
		bool full = queue->posted - queue->reaped >= queue->capacity;
		struct vb_recv *recv;
		uint64_t length = 0;

		if (vb_unlikely(full || (uint32_t)wr->num_sge > max_sge)) {
			*bad_wr = wr;
			return full ? -ENOMEM : -EINVAL;
		}
		recv = vb_queue_at(queue, queue->posted++);
		for (int i = 0; i < wr->num_sge; i++) {
			recv->sge[i] = wr->sg_list[i];
			length += wr->sg_list[i].length;
		}
		recv->wr_id = wr->wr_id;
		recv->length = (uint32_t)VB_MIN(length, UINT32_MAX);
		recv->num_sge = (uint32_t)wr->num_sge;
	}
	return 0;
}
