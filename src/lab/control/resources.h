/* What a process has made on its devices, as RDMA netlink lists it. */
#ifndef VB_LAB_CONTROL_RESOURCES_H
#define VB_LAB_CONTROL_RESOURCES_H

#include "base/device_config.h"
#include "verbs/object.h"

struct vb_resource {
	char device[VB_DEVICE_NAME_SIZE];
	pid_t pid; /* for the asker to fill in */
	uint32_t kind;
	/* Each is unique among those of its kind, process and device. */
	uint32_t id, pd, context;
	uint32_t users;
	uint32_t port; /* of a QP or an ID */
	union {
		uint32_t cq_entries;
		uint64_t region_length;
		uint32_t srq_type;
		struct {
			uint32_t number, peer, type, state;
			uint32_t send_psn, receive_psn;
		} qp;
		struct {
			uint32_t state; /* as the kernel's enum rdma_cm_state */
			uint32_t space, qp_type, qpn;
			union vb_address local, remote;
		} cm_id;
	};
};

struct vb_resource_list {
	void (*add)(struct vb_resource_list *list, const struct vb_resource *resource);
};

/* Fills in the name of the device, and passes the resource on. */
void vb_resource_add(struct vb_resource_list *list, const struct vb_device *device,
		     struct vb_resource *resource);
/* All of this process's. */
void vb_resources_list(struct vb_resource_list *list);
/* Set by rdma_cm/, which has the IDs. */
extern void (*vb_resources_list_cm_ids)(struct vb_resource_list *list);

#endif
