/*
 * The private names that rdma-core's providers import. Programs link libmlx5 or libefa directly,
 * and these bind every name as they load, so each must exist. No provider is ever given a device,
 * so none has anything to do. The names carry no version: see libibverbs.map.
 */
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/base.h"

static int refuse(void)
{
	errno = EOPNOTSUPP;
	return EOPNOTSUPP;
}

static void *give_nothing(void)
{
	errno = EOPNOTSUPP;
	return NULL;
}

static void ignore(void)
{
}

#define REFUSE(name) VB_EXPORT int name(void) __attribute__((alias("refuse")))
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration, not a product */
#define GIVE_NOTHING(name) VB_EXPORT void *name(void) __attribute__((alias("give_nothing")))
#define IGNORE(name) VB_EXPORT void name(void) __attribute__((alias("ignore")))

VB_EXPORT bool verbs_allow_disassociate_destroy;

/* A provider's constructor calls the one that matches its release. */
IGNORE(verbs_register_driver_25);
IGNORE(verbs_register_driver_33);
IGNORE(verbs_register_driver_34);
IGNORE(verbs_register_driver_57);
IGNORE(verbs_register_driver_59);
IGNORE(verbs_register_driver_64);
IGNORE(verbs_register_driver_65);
IGNORE(verbs_register_driver_66);
IGNORE(verbs_register_driver_67);
IGNORE(verbs_register_driver_68);
IGNORE(verbs_register_driver_69);
IGNORE(verbs_register_driver_70);
IGNORE(verbs_register_driver_71);
IGNORE(verbs_register_driver_72);
IGNORE(verbs_register_driver_73);
IGNORE(verbs_register_driver_74);
IGNORE(verbs_register_driver_75);
IGNORE(verbs_register_driver_76);
IGNORE(verbs_register_driver_77);
IGNORE(verbs_register_driver_78);
IGNORE(verbs_register_driver_79);
IGNORE(verbs_register_driver_80);

IGNORE(__verbs_log);
IGNORE(ibv_dmabuf_heap_destroy);
IGNORE(ibv_dmabuf_heap_free);
IGNORE(ibv_register_driver);
IGNORE(verbs_init_cq);
IGNORE(verbs_set_ops);
IGNORE(verbs_uninit_context);

GIVE_NOTHING(_verbs_init_and_alloc_context);
GIVE_NOTHING(ibv_dmabuf_heap_alloc);
GIVE_NOTHING(ibv_dmabuf_heap_cc_shared_init);
GIVE_NOTHING(verbs_open_device);

REFUSE(__ioctl_final_num_attrs);
REFUSE(execute_ioctl);
REFUSE(ibv_cmd_advise_mr);
REFUSE(ibv_cmd_alloc_dm);
REFUSE(ibv_cmd_alloc_dmah);
REFUSE(ibv_cmd_alloc_mw);
REFUSE(ibv_cmd_alloc_pd);
REFUSE(ibv_cmd_attach_mcast);
REFUSE(ibv_cmd_close_xrcd);
REFUSE(ibv_cmd_create_ah);
REFUSE(ibv_cmd_create_comp_cntr);
REFUSE(ibv_cmd_create_counters);
REFUSE(ibv_cmd_create_cq);
REFUSE(ibv_cmd_create_cq_ex);
REFUSE(ibv_cmd_create_cq_ex2);
REFUSE(ibv_cmd_create_flow);
REFUSE(ibv_cmd_create_flow_action_esp);
REFUSE(ibv_cmd_create_qp);
REFUSE(ibv_cmd_create_qp_ex);
REFUSE(ibv_cmd_create_qp_ex2);
REFUSE(ibv_cmd_create_rwq_ind_table);
REFUSE(ibv_cmd_create_srq);
REFUSE(ibv_cmd_create_srq_ex);
REFUSE(ibv_cmd_create_wq);
REFUSE(ibv_cmd_dealloc_mw);
REFUSE(ibv_cmd_dealloc_pd);
REFUSE(ibv_cmd_dereg_mr);
REFUSE(ibv_cmd_destroy_ah);
REFUSE(ibv_cmd_destroy_comp_cntr);
REFUSE(ibv_cmd_destroy_counters);
REFUSE(ibv_cmd_destroy_cq);
REFUSE(ibv_cmd_destroy_flow);
REFUSE(ibv_cmd_destroy_flow_action);
REFUSE(ibv_cmd_destroy_qp);
REFUSE(ibv_cmd_destroy_rwq_ind_table);
REFUSE(ibv_cmd_destroy_srq);
REFUSE(ibv_cmd_destroy_wq);
REFUSE(ibv_cmd_detach_mcast);
REFUSE(ibv_cmd_export_dmabuf_fd);
REFUSE(ibv_cmd_free_dm);
REFUSE(ibv_cmd_free_dmah);
REFUSE(ibv_cmd_get_context);
REFUSE(ibv_cmd_inc_comp_cntr);
REFUSE(ibv_cmd_inc_err_comp_cntr);
REFUSE(ibv_cmd_modify_cq);
REFUSE(ibv_cmd_modify_flow_action_esp);
REFUSE(ibv_cmd_modify_qp);
REFUSE(ibv_cmd_modify_qp_ex);
REFUSE(ibv_cmd_modify_srq);
REFUSE(ibv_cmd_modify_wq);
REFUSE(ibv_cmd_open_qp);
REFUSE(ibv_cmd_open_xrcd);
REFUSE(ibv_cmd_poll_cq);
REFUSE(ibv_cmd_post_recv);
REFUSE(ibv_cmd_post_send);
REFUSE(ibv_cmd_post_srq_recv);
REFUSE(ibv_cmd_qp_attach_comp_cntr);
REFUSE(ibv_cmd_query_comp_cntr_caps);
REFUSE(ibv_cmd_query_context);
REFUSE(ibv_cmd_query_device);
REFUSE(ibv_cmd_query_device_any);
REFUSE(ibv_cmd_query_device_ex);
REFUSE(ibv_cmd_query_mr);
REFUSE(ibv_cmd_query_port);
REFUSE(ibv_cmd_query_port_speed);
REFUSE(ibv_cmd_query_qp);
REFUSE(ibv_cmd_query_srq);
REFUSE(ibv_cmd_read_comp_cntr);
REFUSE(ibv_cmd_read_counters);
REFUSE(ibv_cmd_read_err_comp_cntr);
REFUSE(ibv_cmd_reg_dm_mr);
REFUSE(ibv_cmd_reg_dmabuf_mr);
REFUSE(ibv_cmd_reg_mr);
REFUSE(ibv_cmd_reg_mr_ex);
REFUSE(ibv_cmd_req_notify_cq);
REFUSE(ibv_cmd_rereg_mr);
REFUSE(ibv_cmd_resize_cq);
REFUSE(ibv_cmd_set_comp_cntr);
REFUSE(ibv_cmd_set_err_comp_cntr);
REFUSE(ibv_read_ibdev_sysfs_file);
