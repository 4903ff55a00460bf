#include "wire/transport.h"

void vb_ib_headers_encode(uint8_t *p, const struct vb_ib_headers *h)
{
	vb_ib_headers_encode_from(p, vb_bth_template(h->pkey, h->dest_qpn), h);
}

int vb_ib_headers_decode(struct vb_ib_headers *h, const uint8_t *p, size_t len)
{
	if (len < VB_BTH_LEN)
		return -EMSGSIZE;

	uint64_t start = vb_bth_start(p);

	vb_bth_decode(h, start, p);

	const struct vb_ib_opcode *opcode = &vb_ib_opcodes[h->opcode];

	if (start & VB_BTH_VERSION)
		return -EPROTO;
	if (!opcode->traits)
		return -EOPNOTSUPP;
	if (len < (size_t)opcode->headers_len + h->pad)
		return -EMSGSIZE;
	if (opcode->headers_len > VB_BTH_LEN)
		vb_ib_decode_extensions(h, p + VB_BTH_LEN, opcode->traits);
	return opcode->headers_len;
}

uint64_t vb_rnr_timer_ns(uint8_t code)
{
	/* 0.01 ms, then 0.02, 0.03, 0.04, 0.06, 0.08 ... 491.52; code 0 comes last, at 655.36. */
	const uint64_t unit_ns = 10000;
	unsigned int step = code & VB_AETH_VALUE_MASK ? code & VB_AETH_VALUE_MASK : 32;

	if (step == 1)
		return unit_ns;
	return (step % 2 ? 3 : 2) * unit_ns << (step / 2 - 1);
}
