/*
 * verbs/ is the half of an adapter that is the same on every transport: devices (device.h), keys
 * and registered memory (keys.h, memory.h), completion queues (cq.h), QPs with their states and
 * work queues (qp.h, srq.h), and asynchronous events. Each object embeds its public ibv_* struct.
 * A transport plugs in through transport.h, and a connection manager through connector.h.
 * Posting and polling need their object's lock (shard.h), and all else the control lock. Errors are
 * negative errno values.
 */
#ifndef VB_VERBS_VERBS_H
#define VB_VERBS_VERBS_H

#include <infiniband/verbs.h>

#include "base/base.h"

#define VB_MAX_QP 262144
#define VB_MAX_CQ 262144
#define VB_MAX_SRQ 65536
#define VB_MAX_PD 262144
#define VB_MAX_AH 1048576
#define VB_MAX_CQE 4194303
#define VB_MAX_WR 32768
#define VB_MAX_SGE 32
#define VB_MAX_INLINE 1024
#define VB_MAX_RD_ATOMIC 16
#define VB_MAX_GROUPS 8192
#define VB_MAX_DEVICE_MEMORY (1U << 20)
#define VB_QPN_MASK 0xffffffU
#define VB_MAX_MESSAGE 0x80000000U

#endif
