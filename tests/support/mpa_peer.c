#include "support/mpa_peer.h"

#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/bytes.h"

struct mpa_peer peer = { .fd = -1 };

static void adopt(int fd)
{
	int on = 1;

	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	peer = (struct mpa_peer){ .fd = fd };
}

void peer_close(void)
{
	if (peer.fd >= 0)
		close(peer.fd);
	peer.fd = -1;
}

void peer_reset(void)
{
	struct linger at_once = { .l_onoff = 1 };

	setsockopt(peer.fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
	peer_close();
}

void peer_half_close(void)
{
	assert_int_equal(shutdown(peer.fd, SHUT_WR), 0);
}

int peer_teardown(void **state)
{
	peer_close();
	return rig_teardown(state);
}

void peer_restart(const char *variable, const char *value)
{
	peer_close();
	rig_restart(variable, value);
}

int peer_socket(void)
{
	const union vb_address *to = &rig.listener.conn->local;
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	/* libFuzzer's alarm may come, and on loopback the connection is made all the same. */
	assert_true(connect(fd, &to->any, sizeof(to->v4)) == 0 || errno == EINTR);
	return fd;
}

void peer_write(const void *bytes, size_t len)
{
	ssize_t sent;

	for (size_t done = 0; done < len; done += (size_t)sent) {
		AWAIT((sent = send(peer.fd, (const uint8_t *)bytes + done, len - done,
				   MSG_DONTWAIT | MSG_NOSIGNAL)) >= 0 ||
		      errno != EAGAIN);
		assert_true(sent > 0);
	}
}

static ssize_t read_some(void *bytes, size_t len)
{
	ssize_t got;

	AWAIT((got = recv(peer.fd, bytes, len, MSG_DONTWAIT)) >= 0 || errno != EAGAIN);
	return got;
}

void peer_read(void *bytes, size_t len)
{
	ssize_t got;

	for (size_t done = 0; done < len; done += (size_t)got) {
		got = read_some((uint8_t *)bytes + done, len - done);
		assert_true(got > 0);
	}
}

void peer_expect_silence(void)
{
	uint8_t byte;

	rig_settle();
	assert_true(recv(peer.fd, &byte, 1, MSG_DONTWAIT) < 0 && errno == EAGAIN);
}

void peer_expect_end(int error)
{
	uint8_t byte;
	ssize_t got = read_some(&byte, 1);

	assert_int_equal(got < 0 ? errno : -got, error);
}

struct vb_mpa_frame peer_frame(bool reply)
{
	return (struct vb_mpa_frame){
		.reply = reply,
		.crc = true,
		.revision = 2,
		.enhanced = true,
		.peer_to_peer = true,
		.rtr = VB_MPA_RTR_WRITE,
		.ird = SIDE_DEPTH,
		.ord = SIDE_DEPTH,
	};
}

void peer_send_frame(const struct vb_mpa_frame *frame)
{
	uint8_t bytes[VB_MPA_MAX_FRAME];

	peer.crc |= frame->crc;
	peer.receive_markers = frame->markers;
	peer_write(bytes, (size_t)vb_mpa_frame_encode(bytes, frame));
}

struct vb_mpa_frame peer_read_frame(bool reply)
{
	static uint8_t bytes[VB_MPA_MAX_FRAME];
	struct vb_mpa_frame frame;

	peer_read(bytes, VB_MPA_FRAME_HEADER_LEN);

	int len = vb_mpa_frame_len(bytes, VB_MPA_FRAME_HEADER_LEN, reply);

	assert_true(len > 0);
	peer_read(bytes + VB_MPA_FRAME_HEADER_LEN, (size_t)len - VB_MPA_FRAME_HEADER_LEN);
	assert_int_equal(vb_mpa_frame_decode(&frame, bytes, (size_t)len, reply), len);
	peer.crc |= frame.crc;
	peer.send_markers = frame.markers;
	return frame;
}

struct vb_mpa_frame peer_call(struct vb_mpa_frame request)
{
	adopt(peer_socket());
	peer_send_frame(&request);
	side_take_request(&rig.server);
	side_accept(&rig.server);
	return peer_read_frame(true);
}

void peer_establish(void)
{
	peer_call(peer_frame(false));
	peer_send(peer_tagged(VB_RDMAP_WRITE, 0, 0), NULL, 0);
	side_expect(&rig.server, VB_CONN_ESTABLISHED, 0);
}

struct vb_mpa_frame peer_be_called(void)
{
	union vb_address address = { .v4 = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } } };
	struct vb_conn_params params = side_params(&rig.client);
	socklen_t size = sizeof(address.v4);
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	assert_int_equal(bind(listener, &address.any, size), 0);
	assert_int_equal(listen(listener, 1), 0);
	assert_int_equal(getsockname(listener, &address.any, &size), 0);
	side_dial(&rig.client, &address, &params);
	adopt((int)TEMP_FAILURE_RETRY(accept(listener, NULL, NULL)));
	close(listener);
	return peer_read_frame(false);
}

struct vb_ddp_header peer_untagged(enum vb_rdmap_opcode opcode, uint32_t msn)
{
	return (struct vb_ddp_header){ .last = true,
				       .ddp_version = 1,
				       .rdmap_version = 1,
				       .opcode = opcode,
				       .queue = vb_rdmap_opcodes[opcode].queue,
				       .msn = msn };
}

struct vb_ddp_header peer_tagged(enum vb_rdmap_opcode opcode, uint32_t stag, uint64_t offset)
{
	struct vb_ddp_header header = peer_untagged(opcode, 0);

	header.tagged = true;
	header.stag = stag;
	header.offset = offset;
	return header;
}

void peer_build(struct vb_ddp_header header, const void *payload, size_t len)
{
	uint8_t *p = peer.fpdu;
	size_t header_len = vb_ddp_header_len(header.tagged);
	size_t fpdu_len = vb_mpa_fpdu_len(header_len + len);

	memset(p, 0, fpdu_len);
	vb_put_be16(p, (uint16_t)(header_len + len));
	vb_ddp_encode(p + VB_MPA_LENGTH_LEN, &header);
	if (len)
		memcpy(p + VB_MPA_LENGTH_LEN + header_len, payload, len);
	if (peer.send_markers) {
		vb_mpa_markers_insert(p, peer.sent, fpdu_len);
		fpdu_len = vb_mpa_marked_len(peer.sent, fpdu_len);
	}
	if (peer.crc)
		vb_mpa_crc_put(p + fpdu_len - 4, vb_mpa_crc(VB_MPA_CRC_START, p, fpdu_len - 4));
	peer.fpdu_len = fpdu_len;
	peer.sent += (uint32_t)fpdu_len;
}

void peer_send(struct vb_ddp_header header, const void *payload, size_t len)
{
	peer_build(header, payload, len);
	peer_write(peer.fpdu, peer.fpdu_len);
}

void peer_send_read(uint32_t msn, uint32_t stag, uint64_t offset, uint32_t len)
{
	struct vb_rdmap_read read = { 0x5151, 0x1000, len, stag, offset };
	uint8_t payload[VB_RDMAP_READ_LEN];

	vb_rdmap_read_encode(payload, &read);
	peer_send(peer_untagged(VB_RDMAP_READ_REQUEST, msn), payload, sizeof(payload));
}

void peer_send_atomic(uint32_t msn, const struct vb_rdmap_atomic *atomic)
{
	uint8_t payload[VB_RDMAP_ATOMIC_LEN];

	vb_rdmap_atomic_encode(payload, atomic);
	peer_send(peer_untagged(VB_RDMAP_ATOMIC_REQUEST, msn), payload, sizeof(payload));
}

static struct peer_fpdu read_fpdu(void)
{
	static uint8_t p[VB_MPA_MAX_FPDU];
	size_t lead = peer.receive_markers ? vb_mpa_leading_marker_len(peer.received) : 0;
	struct peer_fpdu fpdu;

	peer_read(p, lead + VB_MPA_LENGTH_LEN);

	size_t ulpdu_len = vb_be16(p + lead);
	size_t bare_len = vb_mpa_fpdu_len(ulpdu_len);
	size_t len = peer.receive_markers ? vb_mpa_marked_len(peer.received, bare_len) : bare_len;

	peer_read(p + lead + VB_MPA_LENGTH_LEN, len - lead - VB_MPA_LENGTH_LEN);
	if (peer.crc)
		assert_true(
			vb_mpa_crc_matches(p + len - 4, vb_mpa_crc(VB_MPA_CRC_START, p, len - 4)));
	else
		assert_int_equal(vb_be32(p + len - 4), 0);
	if (peer.receive_markers)
		assert_int_equal(vb_mpa_markers_remove(p, peer.received, bare_len), 0);
	peer.received += (uint32_t)len;
	assert_memory_equal(p + VB_MPA_LENGTH_LEN + ulpdu_len, "\0\0\0", vb_mpa_pad_len(ulpdu_len));
	assert_true(vb_ddp_decode(&fpdu.header, p + VB_MPA_LENGTH_LEN, ulpdu_len) > 0);
	fpdu.len = ulpdu_len - vb_ddp_header_len(fpdu.header.tagged);
	fpdu.payload = p + VB_MPA_LENGTH_LEN + vb_ddp_header_len(fpdu.header.tagged);
	return fpdu;
}

struct peer_fpdu peer_expect(enum vb_rdmap_opcode opcode)
{
	struct peer_fpdu fpdu = read_fpdu();

	assert_int_equal(fpdu.header.opcode, opcode);
	return fpdu;
}

struct vb_terminate peer_expect_terminate(uint32_t control)
{
	struct vb_terminate terminate;
	struct peer_fpdu fpdu;

	do
		fpdu = read_fpdu();
	while (fpdu.header.opcode != VB_RDMAP_TERMINATE);
	assert_true(fpdu.header.queue == 2 && fpdu.header.msn == 1 && fpdu.header.last);
	assert_int_equal(vb_be24(fpdu.payload), control);
	assert_int_equal(vb_terminate_decode(&terminate, fpdu.payload, fpdu.len), 0);
	peer_expect_end(0);
	return terminate;
}
