/* A claim on a service ID, and the rules by which claims clash and requests find them. */
#ifndef VB_CM_BINDING_H
#define VB_CM_BINDING_H

#include "base/address.h"
#include "wire/cm.h"

/* Where unnamed ports come from, as on Linux. */
#define VB_CM_FIRST_EPHEMERAL_PORT 32768
#define VB_CM_EPHEMERAL_PORTS 28232

struct vb_cm_binding {
	uint64_t service_id;
	uint8_t address[VB_GID_LEN]; /* the one address it covers, unless it is a wildcard */
	uint32_t handle;	     /* names it among those of its process */
	uint8_t any_ipv4;
	uint8_t any_ipv6;
	uint8_t reusable;
	uint8_t listening;
	uint8_t on_all_devices; /* its process's other adapters may have the same */
	uint8_t reserved[7];
};

/* What a REQ or SIDR_REQ asks for. */
struct vb_cm_target {
	uint64_t service_id;
	uint8_t address[VB_GID_LEN]; /* zero unless the service is an IP port */
};

void vb_cm_target_of(struct vb_cm_target *target, const struct vb_cm_message *request);

bool vb_cm_binding_accepts(const struct vb_cm_binding *binding, const struct vb_cm_target *target);
bool vb_cm_bindings_clash(const struct vb_cm_binding *a, const struct vb_cm_binding *b);
/* What Linux answers for two that do: -EADDRNOTAVAIL if either is a wildcard. */
int vb_cm_clash_error(const struct vb_cm_binding *a, const struct vb_cm_binding *b);

#endif
