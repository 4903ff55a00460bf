#!/usr/bin/env bash
# Two builds on one host, as after an upgrade, share neither a hub nor memory.
# devices: roce
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=fabric.sh
. "$HARNESS/fabric.sh"

id_of() {
	cmake -DTOP="$1" -DSYSTEM=any -DOUTPUT=id.c -P "$TOP/cmake/build_id.cmake" && cat id.c
}

echo "Any change to the sources makes another build, and moving them does not."
cp -r "$TOP/src" "$TOP/include" .
[[ $(id_of "$PWD") == "$(id_of "$TOP")" ]]
echo >>src/link/shm.h
[[ $(id_of "$PWD") != "$(id_of "$TOP")" ]]

mkdir other
cp -r "$BUILD/bin" "$BUILD/lib" other
find other -type f -exec env LC_ALL=C sed -i "s/$BUILD_ID/0123456789ab/g" {} +
other=(env LD_PRELOAD="$(<"$BUILD/tests/sanitizer-runtime")" "$PWD/other/bin/verbatim")

echo "Each has a hub of its own, and its own ports."
start ours rping -s -C 1
await_rdma 7174
start theirs "${other[@]}" run -- rping -s -C 1
"${other[@]}" wait --port 7174 --timeout "$PATIENCE"
(($(hubs | wc -l) == 2)) || fail "the hubs are: $(hubs)"
verbatim status >status.log
(($(grep -c '^rping' status.log) == 1)) || fail "status lists another build's process"
run client rping -c -a 127.0.0.1 -C 1 -V
finish ours
run client "${other[@]}" run -- rping -c -a 127.0.0.1 -C 1 -V
finish theirs

echo "A folder has one hub, which refuses the other build and carries on."
mkdir folder
start ours --fabric ./folder -- rping -s -C 1
verbatim wait --fabric ./folder --port 7174 --timeout "$PATIENCE"
run_failing theirs "${other[@]}" run --fabric ./folder -- ibv_devinfo
expect theirs 'another build of verbatim.*--fabric'
run client --fabric ./folder -- rping -c -a 127.0.0.1 -C 1 -V
finish ours

echo "A run's block of memory is not for another build."
run nested --check -- "${other[@]}" run -- ibv_devinfo
expect nested 'another build of verbatim'
