/* The capture file. Each frame is one append, so that the processes of a run can share it. */
#ifndef VB_LAB_CAPTURE_FILE_H
#define VB_LAB_CAPTURE_FILE_H

#include "base/base.h"

/* These two return 0 or a negative errno. The first leaves an empty capture. */
int vb_capture_file_create(const char *path, uint32_t link_type);
/* Has this process append to it, creating it if nobody has. -EPROTO if it holds anything else. */
int vb_capture_file_open(const char *path, uint32_t link_type);
bool vb_capture_is_on(void);
/* Until the next frame. A pipe stays open, since its reader would take that for the end. */
void vb_capture_file_close(void);

/* Needs room for a vb_pcap_record before `frame`. A failure is reported, and closes the file. */
void vb_capture_file_append(uint8_t *frame, const uint8_t *end);

#endif
