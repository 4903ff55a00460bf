/* Answers `verbatim status` and `verbatim fault`. */
#ifndef VB_LAB_CONTROL_SERVER_H
#define VB_LAB_CONTROL_SERVER_H

/* Failing to start is no error. Either may be repeated. */
void vb_control_server_start(void);
void vb_control_server_stop(void);

#endif
