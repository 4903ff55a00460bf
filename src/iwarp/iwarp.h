/*
 * iwarp/ offers the iWARP device. A stream (stream.h) is the protocol core: it turns a QP's work
 * into FPDUs (transmit.c, framer.h) and FPDUs into placed data (deframer.h, receive.c), and does no
 * I/O. A connection (conn.h) opens a stream over TCP, feeds it, and closes it.
 */
#ifndef VB_IWARP_IWARP_H
#define VB_IWARP_IWARP_H

#include "base/device_config.h"
#include "verbs/device.h"

/* Reads the settings. Opens no socket and starts no thread. */
int vb_iwarp_device_create(const struct vb_device_config *config, struct vb_device **device);

#endif
