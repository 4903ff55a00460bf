/* Datagrams into a subnet. Each is a byte that picks its sender, one for its LID, and the MAD. */
#include <string.h>

#include "base/loop.h"
#include "fuzz/fuzz.h"
#include "support/subnet_rig.h"

#define STEP (2 + VB_MAD_LEN)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct subnet_rig rig;

	subnet_rig_open(&rig, true);
	for (size_t at = 0; at + 2 < size; at += STEP) {
		struct vb_subnet_port *from = data[at] & 1 ? rig.b : rig.a;
		uint8_t mad[VB_MAD_LEN] = { 0 };

		memcpy(mad, data + at + 2, VB_MIN(size - at - 2, sizeof(mad)));
		if (data[at] == 0xfe)
			vb_subnet_set_manager(from, true);
		subnet_rig_send(&rig, from, data[at + 1] ? data[at + 1] : VB_LID_PERMISSIVE, mad);
		vb_subnet_count(from, VB_LID_MULTICAST + data[at + 1], 1, 1);
		vb_clock_advance(vb_now() + 100 * VB_MILLISECOND);
	}
	subnet_rig_close(&rig);
	return 0;
}
