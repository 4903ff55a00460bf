/*
 * --pcap: each packet gets the lower headers that it would have on a cable. A sender records a
 * packet before it leaves; a receiver records only what no process of the run has.
 */
#ifndef VB_LAB_CAPTURE_CAPTURE_H
#define VB_LAB_CAPTURE_CAPTURE_H

#include <sys/uio.h>

#include "base/text.h"
#include "lab/capture/file.h"
#include "observe/observe.h"

extern const struct vb_observer vb_capture_observer;

/* What the devices that the settings name need. */
uint32_t vb_capture_link_type(void);
/* Starts an empty capture for them. */
bool vb_capture_create(const char *path, struct vb_text *complaint);
/* Has this process append to it, creating it if nobody has. Returns 0 or a negative errno. */
int vb_capture_start(const char *path, struct vb_text *complaint);

/* `private_len` bytes that follow the transport headers are left out. */
void vb_capture_packet(const struct vb_ib_path *path, bool infiniband, const uint8_t *data,
		       size_t len, size_t private_len, bool sent);

void vb_capture_bytes(struct vb_stream_capture *stream, const struct iovec *iov, size_t skip,
		      size_t len, bool sent);
/* `flag` is VB_TCP_FIN or VB_TCP_RST. */
void vb_capture_end(struct vb_stream_capture *stream, uint8_t flag, bool sent);

#endif
