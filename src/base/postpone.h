/* Calls that may run the program's code, and so wait until their thread holds no lock. */
#ifndef VB_BASE_POSTPONE_H
#define VB_BASE_POSTPONE_H

struct vb_postponed {
	void (*run)(struct vb_postponed *call); /* it may free `call`, and take locks */
	struct vb_postponed *next;
};

/* Has this thread make the call at its next release, or now if it holds no lock. */
void vb_postpone(struct vb_postponed *call, void (*run)(struct vb_postponed *call));

/* For the release: makes the calls, in no fixed order, and then delivers postponed signals. */
void vb_run_postponed(void);

#endif
