#include "cm/binding.h"

#include <errno.h>
#include <string.h>

void vb_cm_target_of(struct vb_cm_target *target, const struct vb_cm_message *request)
{
	struct vb_cm_ip_header ip;

	*target = (struct vb_cm_target){ .service_id = request->service_id };
	if (vb_cm_is_ip_service(request->service_id) &&
	    !vb_cm_ip_header_decode(&ip, request->private_data))
		memcpy(target->address, ip.destination, sizeof(target->address));
}

static bool is_wildcard(const struct vb_cm_binding *binding)
{
	return binding->any_ipv4 || binding->any_ipv6;
}

static bool covers(const struct vb_cm_binding *binding, const uint8_t gid[VB_GID_LEN])
{
	union vb_address address;

	if (!is_wildcard(binding))
		return !memcmp(binding->address, gid, VB_GID_LEN);
	vb_address_from_gid(&address, gid);
	return address.any.sa_family == AF_INET ? binding->any_ipv4 : binding->any_ipv6;
}

bool vb_cm_binding_accepts(const struct vb_cm_binding *binding, const struct vb_cm_target *target)
{
	return binding->listening && binding->service_id == target->service_id &&
	       covers(binding, target->address);
}

bool vb_cm_bindings_clash(const struct vb_cm_binding *a, const struct vb_cm_binding *b)
{
	if (a->service_id != b->service_id)
		return false;
	if (a->reusable && b->reusable && !a->listening && !b->listening)
		return false;
	if (!is_wildcard(b))
		return covers(a, b->address);
	if (!is_wildcard(a))
		return covers(b, a->address);
	return (a->any_ipv4 && b->any_ipv4) || (a->any_ipv6 && b->any_ipv6);
}

int vb_cm_clash_error(const struct vb_cm_binding *a, const struct vb_cm_binding *b)
{
	return is_wildcard(a) || is_wildcard(b) ? -EADDRNOTAVAIL : -EADDRINUSE;
}
