#!/usr/bin/env bash
# Regions on Linux's own dma-bufs, with verbatim inside the guest.
# devices: roce
# needs: root
# timeout: 600
# shellcheck source=peer.sh
. "$TOP/tests/interop/peer.sh"

for device in roce iwarp; do
	guest "'$BUILD/bin/verbatim' run --device $device -- '$BUILD/tests/programs/gpu_memory' udmabuf 'a_dmabuf*'" >guest.log
	expect guest 'PASSED +\] 1 test'
done
