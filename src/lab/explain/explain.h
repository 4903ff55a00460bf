/* --explain: a sentence for each failure that the points show. Others come from vb_lab_explain. */
#ifndef VB_LAB_EXPLAIN_EXPLAIN_H
#define VB_LAB_EXPLAIN_EXPLAIN_H

#include "lab/lab.h"

extern const struct vb_observer vb_explain_observer;

/* requests.c */
/* As "write to 0x1000+64". */
void vb_describe_access(struct vb_text *text, const struct vb_access *access);
void vb_explain_denial(const struct vb_qp *qp, const struct vb_access *access,
		       enum vb_denial denial);
void vb_explain_flush(const struct vb_qp *qp, const void *request, enum ibv_wc_status status);

/* connections.c */
void vb_explain_connection(struct vb_endpoint *endpoint, const struct vb_conn_event *event);

#endif
