/*
 * The shared-memory link between two processes: a ring each way in a sealed memfd, and a socket
 * pair that wakes a sleeper and hangs up when a process dies. The peer can write all of the memory
 * at any time, so whatever is read from it is input to validate.
 */
#ifndef VB_LINK_SHM_H
#define VB_LINK_SHM_H

#include "link/link.h"

#define VB_SHM_MAX_NOTE 1024

struct vb_shm;

/* The peer's licence to copy directly: what one of its QPs may do with one key. */
struct vb_shm_grant {
	uint32_t source_qpn;
	uint32_t dest_qpn;
	uint32_t rkey;
	uint16_t may_write;
	uint16_t may_read;
	uint64_t iova;
	uint64_t length;
	uint64_t address; /* of the byte at `iova`, in the granting process */
};

/* What the peer has done by direct copies. */
struct vb_shm_tally {
	uint64_t writes, written_bytes;
	uint64_t reads, read_bytes;
};

/* Whoever opens a link embeds this. */
struct vb_shm_owner {
	struct vb_link_sink *sink;
	struct vb_loop *loop; /* NULL for the control loop */
	unsigned int
		*link_count; /* optional: of that loop, which decides how much ring each uses */

	/* All but `copied` are called with the control lock too. */
	/* The peer has died or broken the ring, and all it sent was delivered. Close the link. */
	void (*gone)(struct vb_shm_owner *owner);
	/* A private copy of what the peer gave to vb_shm_send_note(). */
	void (*note)(struct vb_shm_owner *owner, const void *note, size_t len);
	/* Completes a grant of which the QPs and key are filled in and returns its pin; or NULL. */
	const struct vb_pin *(*grant)(struct vb_shm_owner *owner, struct vb_shm_grant *grant);
	void (*redirected)(struct vb_shm_owner *owner, const struct vb_redirect *redirect);
	void (*copied)(struct vb_shm_owner *owner, const struct vb_shm_tally *tally);
	bool direct_copies;
	bool waits_for_stopped;
};

/* What two processes need to be given: the same memory, and one socket each. */
int vb_shm_create_memory(void);
int vb_shm_create_sockets(int sockets[2]);
/* Whether the other socket of a pair is closed, which `gone` may not have told yet. */
bool vb_socket_hung_up(int socket);
bool vb_shm_hung_up(const struct vb_shm *shm);

/*
 * The two ends use different sides, 0 and 1. Takes over `socket` on success, never `memory`, which
 * is -1 if no other process needs it.
 */
int vb_shm_open(struct vb_shm **shm, int memory, int socket, unsigned int side,
		struct vb_shm_owner *owner);
/* A link from this process to itself. */
int vb_shm_open_loop(struct vb_shm **shm, struct vb_shm_owner *owner);
/* A link between two loops of this process. */
int vb_shm_open_pair(struct vb_shm *ends[2], struct vb_shm_owner *const owners[2]);
/* Also right for a link that a forked child has inherited. */
void vb_shm_close(struct vb_shm *shm);

struct vb_link *vb_shm_link(struct vb_shm *shm);
/*
 * Delivers what has arrived, and reports direct copies. Under the control lock, and not from inside
 * a link's callback.
 */
void vb_shm_drain(struct vb_shm *shm);
/* Calls `copied`, if there have been any since it last did. Needs the lock of the link's loop. */
void vb_shm_report_copies(struct vb_shm *shm);

/* Bytes for the peer's owner, in order with the packets. -ENOBUFS or -EPIPE if they cannot go. */
int vb_shm_send_note(struct vb_shm *shm, const void *note, size_t len);

/*
 * Withdraws the grants that `applies` to (NULL: all), and waits out a copy in flight. A peer that
 * has stopped in the middle of one holds this up for a second at most.
 */
void vb_shm_revoke(struct vb_shm *shm, bool (*applies)(const struct vb_shm_grant *, uint32_t),
		   uint32_t argument);

#endif
