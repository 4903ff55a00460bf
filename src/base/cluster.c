#include "base/cluster.h"

#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/settings.h"
#include "base/sys.h"

#define ADDRESSES 0x0a000000U

bool vb_in_cluster(void)
{
	return !strcmp(vb_setting_text(VB_SET_FABRIC), VB_CLUSTER_FOLDER);
}

const struct vb_cluster *vb_cluster(void)
{
	static _Atomic(const struct vb_cluster *) mapped;
	void *file;
	int fd;

	if (mapped || !vb_in_cluster())
		return mapped;
	fd = (int)vb_sys(SYS_openat, AT_FDCWD, VB_CLUSTER_FILE, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return NULL;
	file = mmap(NULL, sizeof(struct vb_cluster), PROT_READ, MAP_SHARED, fd, 0);
	vb_close(&fd);
	if (file != MAP_FAILED)
		mapped = file;
	return mapped;
}

struct in_addr vb_cluster_address(uint32_t host, uint32_t rail)
{
	return (struct in_addr){ htonl(ADDRESSES | rail << 16 | (host + 1)) };
}

uint64_t vb_cluster_host_at(const uint8_t gid[VB_GID_LEN])
{
	const struct vb_cluster *cluster = vb_cluster();
	uint32_t rail = gid[VB_GID_LEN - 3], host = gid[VB_GID_LEN - 1] - 1U;
	union vb_address address;

	if (!cluster || rail >= cluster->rail_count || host >= cluster->host_count)
		return 0;
	vb_address_from_gid(&address, gid);
	if (address.any.sa_family != AF_INET ||
	    address.v4.sin_addr.s_addr != vb_cluster_address(host, rail).s_addr)
		return 0;
	return VB_BIT(host);
}

uint64_t vb_cluster_host_at_lid(uint16_t lid)
{
	const struct vb_cluster *cluster = vb_cluster();

	for (uint32_t host = 0; cluster && host < cluster->host_count; host++) {
		for (size_t i = 0; i < VB_MAX_DEVICES; i++) {
			uint32_t own = cluster->hosts[host].lids[i];

			if (own && !((uint16_t)(own ^ lid) >> (own >> VB_LMC_SHIFT)))
				return VB_BIT(host);
		}
	}
	return 0;
}

uint64_t vb_cluster_host_with(uint64_t network)
{
	const struct vb_cluster *cluster = vb_cluster();

	for (uint32_t host = 0; cluster && host < cluster->host_count; host++)
		if (cluster->hosts[host].network == network)
			return VB_BIT(host);
	return 0;
}

uint64_t vb_cluster_down(void)
{
	const struct vb_cluster *cluster = vb_cluster();

	return cluster ? cluster->down : 0;
}

static uint64_t own_host(void)
{
	return vb_cluster() ? vb_cluster_host_with(vb_namespace_at("/proc/self/ns/net")) : 0;
}

bool vb_cluster_cuts_port(const char *device, unsigned port)
{
	const struct vb_cluster *cluster = vb_cluster();

	for (size_t i = 0; cluster && i < VB_MAX_CUTS; i++) {
		const struct vb_cut *cut = &cluster->cuts[i];

		if (cut->hosts && cut->hosts & own_host() && (!cut->port || cut->port == port) &&
		    (!*cut->device || !strcasecmp_l(cut->device, device, vb_c_locale())))
			return true;
	}
	return false;
}

uint64_t vb_cluster_cut_off(void)
{
	const struct vb_cluster *cluster = vb_cluster();
	uint64_t own = own_host();

	return own ? cluster->hosts[__builtin_ctzll(own)].cut_off : 0;
}

uint64_t vb_namespace_at(const char *path)
{
	struct stat status = { 0 };

	vb_sys(SYS_newfstatat, AT_FDCWD, path, &status, 0);
	return status.st_ino;
}
