/* The other end of the rig's connection as a plain TCP socket, free to break any rule. */
#ifndef VB_TESTS_MPA_PEER_H
#define VB_TESTS_MPA_PEER_H

#include "support/iwarp_rig.h"
#include "wire/mpa.h"
#include "wire/terminate.h"

struct peer_fpdu {
	struct vb_ddp_header header;
	const uint8_t *payload; /* until the next one is read */
	size_t len;
};

struct mpa_peer {
	int fd;
	bool crc;
	bool send_markers, receive_markers;
	uint32_t sent, received; /* since the first FPDU */
	uint8_t fpdu[VB_MPA_MAX_FPDU];
	size_t fpdu_len;
};

extern struct mpa_peer peer;

#define PEER_TEST(test) cmocka_unit_test_setup_teardown(test, rig_setup, peer_teardown)

int peer_teardown(void **state);
/* Closes the peer and restarts the rig. */
void peer_restart(const char *variable, const char *value);

/* A socket connected to the rig's listener. */
int peer_socket(void);
/* A revision 2 request or reply with CRCs, and a Write as its ready-to-receive message. */
struct vb_mpa_frame peer_frame(bool reply);
void peer_send_frame(const struct vb_mpa_frame *frame);
struct vb_mpa_frame peer_read_frame(bool reply);
/* Sends `request`, has the server accept it, and returns the reply. */
struct vb_mpa_frame peer_call(struct vb_mpa_frame request);
/* The same with the usual request, and on until the server is established. */
void peer_establish(void);
/* Has the client call the peer, and returns its request. */
struct vb_mpa_frame peer_be_called(void);

void peer_write(const void *bytes, size_t len);
void peer_read(void *bytes, size_t len);
void peer_expect_silence(void);
/* Reads the end of the stream: 0 for a FIN, or ECONNRESET. */
void peer_expect_end(int error);
void peer_half_close(void);
void peer_close(void);
void peer_reset(void);

/* The header of a whole message. */
struct vb_ddp_header peer_untagged(enum vb_rdmap_opcode opcode, uint32_t msn);
struct vb_ddp_header peer_tagged(enum vb_rdmap_opcode opcode, uint32_t stag, uint64_t offset);
/* Builds an FPDU in `peer.fpdu`, for the test to damage or cut up. */
void peer_build(struct vb_ddp_header header, const void *payload, size_t len);
void peer_send(struct vb_ddp_header header, const void *payload, size_t len);
void peer_send_read(uint32_t msn, uint32_t stag, uint64_t offset, uint32_t len);
void peer_send_atomic(uint32_t msn, const struct vb_rdmap_atomic *atomic);
struct peer_fpdu peer_expect(enum vb_rdmap_opcode opcode);
/* Skips other messages. `control` is the Terminate's first three bytes; a FIN must follow. */
struct vb_terminate peer_expect_terminate(uint32_t control);

#endif
