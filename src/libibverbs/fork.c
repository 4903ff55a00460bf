/*
 * libibverbs' protection of pinned pages against copy-on-write. A fork leaves each process's
 * regions on that process's own pages, so there is nothing to protect, as on a current kernel.
 */
#include <infiniband/verbs.h>

#include "base/base.h"

int ibv_dontfork_range(void *base, size_t size);
int ibv_dofork_range(void *base, size_t size);

VB_EXPORT int ibv_fork_init(void)
{
	return 0;
}

VB_EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

VB_EXPORT int ibv_dontfork_range(void *base, size_t size)
{
	return 0;
}

VB_EXPORT int ibv_dofork_range(void *base, size_t size)
{
	return 0;
}
