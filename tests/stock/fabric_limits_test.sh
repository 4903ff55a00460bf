#!/usr/bin/env bash
# A fabric that is full, or whose hub cannot run, refuses a program and says why.
# devices: roce
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=fabric.sh
. "$HARNESS/fabric.sh"

tool=$BUILD/tests/programs/fabric_tool
fabric=verbatim/$BUILD_ID/$UID/default
start low "$tool" claim "$fabric" 1 511
start high "$tool" claim "$fabric" 512 1021
start last "$tool" claim "$fabric" 1022 1022
for name in low high last; do
	await_output $name claimed
done

echo "The 1,023rd process may open the device, but has no QP numbers."
run info ibv_devinfo
run_failing late ibv_rc_pingpong -g 0
expect late 'QP numbers for 1022 processes'
expect late "Couldn't create QP"

echo "Nor is there a place on port 4791."
run_failing outward --netdev test0 -- ibv_devinfo
expect outward 'as many processes as it can take'

echo "A number that has come free is used again."
stop last
start server ibv_rc_pingpong -g 0
await_tcp 18515
expect server "QPN 0xff[89ab]"
stop server

echo "A hub that ends at once is not started for ever."
mkdir -p broken/lib
cp -r "$BUILD/bin" broken
cp -r "$BUILD/lib/verbatim" broken/lib
ln -sf /bin/false broken/lib/verbatim/verbatim-hub
PATH=$PWD/broken/bin:$PATH run_failing orphan --fabric broken -- ibv_devinfo
expect orphan 'its hub ends as soon as it starts'
