/*
 * Exports for what we do not offer, each refusing in its own convention. They ignore their
 * arguments, so this file does without the header, whose set of them varies by version.
 */
#include "base/base.h"

#define REFUSE(type, name, result)                                                                 \
	VB_EXPORT type name(void);                                                                 \
	type name(void)                                                                            \
	{                                                                                          \
		errno = EOPNOTSUPP;                                                                \
		return result;                                                                     \
	}
#define REFUSE_WITH_NULL(name) REFUSE(void *, name, NULL)
#define REFUSE_WITH_ERRNO(name) REFUSE(int, name, EOPNOTSUPP)
#define REFUSE_WITH_MINUS_ONE(name) REFUSE(int, name, -1)
#define NOTHING_TO_UNDO(name) REFUSE(void, name, )

/* Objects shared between processes through a kernel descriptor. */
REFUSE_WITH_NULL(ibv_import_device)
REFUSE_WITH_NULL(ibv_import_pd)
REFUSE_WITH_NULL(ibv_import_mr)
REFUSE_WITH_NULL(ibv_import_dm)
NOTHING_TO_UNDO(ibv_unimport_pd)
NOTHING_TO_UNDO(ibv_unimport_mr)
NOTHING_TO_UNDO(ibv_unimport_dm)

/* Exporting a dma-buf, and DMA hints. */
REFUSE_WITH_MINUS_ONE(ibv_dm_export_dmabuf_fd)
REFUSE_WITH_NULL(ibv_alloc_dmah)
REFUSE_WITH_ERRNO(ibv_dealloc_dmah)

/* Completion counters. */
REFUSE_WITH_ERRNO(_ibv_query_comp_cntr_caps)
REFUSE_WITH_NULL(ibv_create_comp_cntr)
REFUSE_WITH_ERRNO(ibv_destroy_comp_cntr)
REFUSE_WITH_ERRNO(ibv_qp_attach_comp_cntr)
REFUSE_WITH_ERRNO(ibv_inc_comp_cntr)
REFUSE_WITH_ERRNO(ibv_inc_err_comp_cntr)
REFUSE_WITH_ERRNO(ibv_read_comp_cntr)
REFUSE_WITH_ERRNO(ibv_read_err_comp_cntr)
REFUSE_WITH_ERRNO(ibv_set_comp_cntr)
REFUSE_WITH_ERRNO(ibv_set_err_comp_cntr)

/* A QP has no vendor options to negotiate, and a port no wire or Ethernet frames of its own. */
REFUSE_WITH_ERRNO(ibv_query_ece)
REFUSE_WITH_ERRNO(ibv_set_ece)
REFUSE_WITH_ERRNO(ibv_query_port_speed)
REFUSE(int, ibv_resolve_eth_l2_from_gid, -EOPNOTSUPP)
