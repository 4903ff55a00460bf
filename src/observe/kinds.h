/* The calls and packets that observers tell apart. */
#ifndef VB_OBSERVE_KINDS_H
#define VB_OBSERVE_KINDS_H

/* Each call, with the errno that it most plausibly fails with. */
#define VB_CALLS(X)                                                                                \
	X(ibv_get_device_list, ENOSYS)                                                             \
	X(ibv_open_device, ENODEV)                                                                 \
	X(ibv_query_device, EIO)                                                                   \
	X(ibv_query_port, EIO)                                                                     \
	X(ibv_alloc_pd, ENOMEM)                                                                    \
	X(ibv_dealloc_pd, EBUSY)                                                                   \
	X(ibv_reg_mr, ENOMEM)                                                                      \
	X(ibv_rereg_mr, ENOMEM)                                                                    \
	X(ibv_dereg_mr, EBUSY)                                                                     \
	X(ibv_alloc_mw, ENOMEM)                                                                    \
	X(ibv_bind_mw, ENOMEM)                                                                     \
	X(ibv_dealloc_mw, EBUSY)                                                                   \
	X(ibv_alloc_dm, ENOMEM)                                                                    \
	X(ibv_open_xrcd, ENOMEM)                                                                   \
	X(ibv_create_comp_channel, EMFILE)                                                         \
	X(ibv_destroy_comp_channel, EBUSY)                                                         \
	X(ibv_create_cq, ENOMEM)                                                                   \
	X(ibv_resize_cq, ENOMEM)                                                                   \
	X(ibv_destroy_cq, EBUSY)                                                                   \
	X(ibv_req_notify_cq, EIO)                                                                  \
	X(ibv_get_cq_event, EINTR)                                                                 \
	X(ibv_poll_cq, EIO)                                                                        \
	X(ibv_create_qp, ENOMEM)                                                                   \
	X(ibv_modify_qp, EINVAL)                                                                   \
	X(ibv_query_qp, EIO)                                                                       \
	X(ibv_destroy_qp, EBUSY)                                                                   \
	X(ibv_post_send, ENOMEM)                                                                   \
	X(ibv_post_recv, ENOMEM)                                                                   \
	X(ibv_create_srq, ENOMEM)                                                                  \
	X(ibv_modify_srq, EINVAL)                                                                  \
	X(ibv_destroy_srq, EBUSY)                                                                  \
	X(ibv_post_srq_recv, ENOMEM)                                                               \
	X(ibv_create_ah, ENOMEM)                                                                   \
	X(ibv_destroy_ah, EBUSY)                                                                   \
	X(ibv_attach_mcast, ENOMEM)                                                                \
	X(ibv_detach_mcast, EINVAL)                                                                \
	X(rdma_create_event_channel, EMFILE)                                                       \
	X(rdma_create_id, ENOMEM)                                                                  \
	X(rdma_migrate_id, ENOMEM)                                                                 \
	X(rdma_set_option, EINVAL)                                                                 \
	X(rdma_bind_addr, EADDRINUSE)                                                              \
	X(rdma_resolve_addr, ENETUNREACH)                                                          \
	X(rdma_resolve_route, ENOMEM)                                                              \
	X(rdma_listen, EADDRINUSE)                                                                 \
	X(rdma_connect, ENOMEM)                                                                    \
	X(rdma_accept, ENOMEM)                                                                     \
	X(rdma_reject, ENOMEM)                                                                     \
	X(rdma_notify, EINVAL)                                                                     \
	X(rdma_disconnect, EINVAL)                                                                 \
	X(rdma_get_cm_event, EINTR)                                                                \
	X(rdma_join_multicast, ENOMEM)

#define VB_CALL_ID(name, error) VB_CALL_##name,
enum vb_call_id {
	VB_CALL_NONE,
	VB_CALLS(VB_CALL_ID) VB_CALL_COUNT
};

/* Connection messages come first, in the order of their attribute numbers. */
enum vb_packet_kind {
	VB_PACKET_REQ,
	VB_PACKET_MRA,
	VB_PACKET_REJ,
	VB_PACKET_REP,
	VB_PACKET_RTU,
	VB_PACKET_DREQ,
	VB_PACKET_DREP,
	VB_PACKET_SIDR_REQ,
	VB_PACKET_SIDR_REP,
	VB_PACKET_MAD, /* of any other class */
	VB_PACKET_SEND,
	VB_PACKET_WRITE,
	VB_PACKET_READ,
	VB_PACKET_ATOMIC,
	VB_PACKET_RESPONSE, /* to a read or an atomic */
	VB_PACKET_ACK,
	VB_PACKET_NAK,
	VB_PACKET_KIND_COUNT,
};

#endif
