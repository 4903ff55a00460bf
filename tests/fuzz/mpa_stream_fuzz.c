/*
 * An iWARP stream fed by a hostile peer while its program works. The input is a script. Whatever
 * happens, our output must be well framed, each request must complete exactly once, and no byte
 * outside the regions may change.
 */
#include <stdlib.h>

#include "base/bytes.h"
#include "base/timer.h"
#include "fuzz/fuzz.h"
#include "iwarp/iwarp.h"
#include "iwarp/stream.h"
#include "verbs/post.h"

enum {
	REGION_LEN = 70000,
	QUEUE_LEN = 32,
	MAX_STEPS = 200,
};

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *mr;
static uint32_t key;
static uint8_t *region;
static struct vb_stream *stream;
static struct vb_deframer listener; /* checks our output */
static struct vb_framer speaker;
static int outstanding;
static size_t piece_len;

static const uint8_t *script;
static size_t script_len;

static void require(bool condition)
{
	if (!condition)
		abort();
}

static uint8_t take8(void)
{
	if (!script_len)
		return 0;
	script_len--;
	return *script++;
}

static uint16_t take16(void)
{
	uint8_t high = take8();

	return (uint16_t)(high << 8 | take8());
}

static void feed(const uint8_t *bytes, size_t len)
{
	struct iovec iov[2];

	while (len && !stream->stopped) {
		if (stream->in.starved) {
			vb_stream_resume(stream, true);
			continue;
		}

		int count = vb_stream_space(stream, iov);
		size_t want = VB_MIN(len, piece_len), fed = 0;

		for (int i = 0; i < count; i++) {
			size_t part = VB_MIN(want - fed, iov[i].iov_len);

			memcpy(iov[i].iov_base, bytes + fed, part);
			fed += part;
		}
		require(fed || !count);
		if (count)
			vb_stream_received(stream, fed);
		bytes += fed;
		len -= fed;
	}
}

static void hear_raw(void)
{
	size_t len = take8();

	len = VB_MIN(len, script_len);
	feed(script, len);
	script += len;
	script_len -= len;
}

/* Mostly right by default, so that a few bytes of script reach deep. */
static void hear_segment(void)
{
	uint8_t bits = take8(), opcode = take8() % VB_RDMAP_OPCODE_COUNT;
	const struct vb_rdmap_opcode_info *info = &vb_rdmap_opcodes[opcode];
	struct vb_ddp_header header = { info->tagged,	  !(bits & 1), VB_DDP_VERSION,
					VB_RDMAP_VERSION, opcode,      key + (bits >> 7),
					info->queue };
	uint32_t len = info->fixed_len && !(bits & 2) ? info->fixed_len : take16() % 65500;

	header.msn = stream->in.msn[info->queue] + (bits >> 6 & 1);
	header.offset = bits & 4 ? take16() : info->tagged ? 0 : stream->in.send_offset;
	speaker.end = 0;

	uint8_t *payload = vb_framer_begin(&speaker, &header, len);

	memset(payload, 0, len);
	for (uint32_t i = 0; (bits & 8) && i < VB_MIN(len, VB_RDMAP_ATOMIC_LEN); i++)
		payload[i] = take8();
	if (info->queue == VB_RDMAP_QUEUE_REQUEST && len == info->fixed_len && !(bits & 16))
		vb_put_be32(payload + (opcode == VB_RDMAP_READ_REQUEST ? 16 : 8), key);
	vb_framer_end(&speaker);
	if (bits & 32)
		speaker.buffer[take16() % speaker.end] ^= 1;
	feed(speaker.buffer, speaker.end);
}

static void check_output(const uint8_t *bytes, size_t len)
{
	while (len) {
		struct iovec space = vb_deframer_space(&listener);
		size_t part = VB_MIN(len, space.iov_len);
		enum vb_deframed found;

		memcpy(space.iov_base, bytes, part);
		listener.end += (uint32_t)part;
		bytes += part;
		len -= part;
		while ((found = vb_deframer_next(&listener)) == VB_FPDU_WHOLE)
			vb_deframer_consume(&listener, listener.verified_len);
		require(found == VB_FPDU_PARTIAL);
	}
}

static void let_speak(void)
{
	struct iovec iov[VB_FRAMER_IOVS];
	size_t room = take16() * (size_t)4, sent = 0;
	int count = vb_stream_output(stream, iov);

	for (int i = 0; i < count; i++) {
		size_t part = VB_MIN(room - sent, iov[i].iov_len);

		check_output(iov[i].iov_base, part);
		sent += part;
	}
	if (count)
		vb_stream_sent(stream, sent);
}

static void post_send(void)
{
	struct ibv_send_wr wr = { .opcode = take8() % (IBV_WR_SEND_WITH_INV + 1), .num_sge = 1 };
	struct ibv_sge sge = { 0, take16(), key };
	struct ibv_send_wr *bad;

	if (wr.opcode == IBV_WR_BIND_MW)
		return;
	wr.sg_list = &sge;
	wr.invalidate_rkey = key;
	wr.send_flags = IBV_SEND_SIGNALED | (take8() & IBV_SEND_FENCE);
	outstanding += !vb_qp_post_send(vb_qp_of(qp), &wr, &bad);
}

static void post_recv(void)
{
	uint16_t len = take16();
	struct ibv_sge sge[] = { { REGION_LEN - len, len, key }, { 0, take16(), key } };
	struct ibv_recv_wr wr = { .sg_list = sge, .num_sge = 2 }, *bad;

	outstanding += !vb_qp_post_recv(vb_qp_of(qp), &wr, &bad);
	if (stream->in.starved)
		vb_stream_resume(stream, false);
}

static void cut_differently(void)
{
	piece_len = take16() + (size_t)64;
}

/* The memory is freed too, so that the address sanitizer sees any later touch. */
static void deregister(void)
{
	vb_unlock();
	require(!mr || !ibv_dereg_mr(mr));
	vb_lock();
	free(region);
	mr = NULL;
	region = NULL;
}

static void open_device(void)
{
	struct vb_device *device;

	vb_clock_make_virtual();
	vb_lock();
	require(!vb_iwarp_device_create(&(struct vb_device_config){ .name = "vb_iwarp0" },
					&device));
	vb_unlock();
	context = ibv_open_device(&device->ibv);
	pd = ibv_alloc_pd(context);
	cq = ibv_create_cq(context, 2 * MAX_STEPS, NULL, NULL, 0);
}

static void begin(uint8_t bits)
{
	static uint8_t heard[VB_DEFRAMER_SIZE], spoken[VB_FRAMER_SIZE];
	struct ibv_qp_init_attr init = { .send_cq = cq,
					 .recv_cq = cq,
					 .cap = { QUEUE_LEN, QUEUE_LEN, 1, 2 },
					 .qp_type = IBV_QPT_RC };
	struct vb_stream_params params = { bits & 1, bits & 2, bits & 4, bits & 8, 0, 3, 3 };

	params.rtr = (uint8_t)((1 << (bits >> 4 & 3)) & (params.initiator ? 6 : 7));
	region = memset(valloc(REGION_LEN), 0, REGION_LEN);
	mr = ibv_reg_mr_iova(pd, region, REGION_LEN, 0, IBV_ACCESS_LOCAL_WRITE | VB_REMOTE_RIGHTS);
	qp = ibv_create_qp(pd, &init);
	key = mr->rkey;
	listener = (struct vb_deframer){ heard, params.crc, params.send_markers };
	speaker = (struct vb_framer){ spoken, params.crc, params.receive_markers };
	piece_len = UINT16_MAX;
	vb_lock();
	stream = vb_stream_create();
	vb_stream_start(stream, vb_qp_of(qp), &params);
	stream->out.mulpdu = bits & 64 ? VB_MPA_MAX_MULPDU : 1400;
}

static void finish(void)
{
	struct ibv_wc wc;

	vb_stream_destroy(stream);
	vb_qp_enter(vb_qp_of(qp), IBV_QPS_ERR);
	deregister();
	vb_unlock();
	while (ibv_poll_cq(cq, 1, &wc) == 1)
		outstanding--;
	require(!outstanding && !ibv_destroy_qp(qp));
}

/* A frame that decodes must encode to the same length, within its buffer. */
static void try_as_frame(const uint8_t *data, size_t size)
{
	uint8_t again[VB_MPA_MAX_FRAME];
	struct vb_mpa_frame frame;

	for (int reply = 0; size && reply < 2; reply++) {
		int len = vb_mpa_frame_decode(&frame, data, size, reply);

		require(len < 0 || vb_mpa_frame_encode(again, &frame) == len);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const steps[])(
		void) = { hear_segment, hear_segment,	 hear_raw,  let_speak,
			  post_send,	cut_differently, post_recv, deregister };

	if (!context)
		open_device();
	try_as_frame(data, size);
	script = data;
	script_len = size;
	begin(take8());
	for (int i = 0; script_len && i < MAX_STEPS; i++)
		steps[take8() % VB_COUNT(steps)]();
	finish();
	return 0;
}
