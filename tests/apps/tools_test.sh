#!/usr/bin/env bash
# Programs that load verbs late, are built with sanitizers, or run under debugging tools.
# devices: iwarp roce wire ib
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"

cc -o late_loader "$TOP/tests/apps/late_loader.c" -ldl
for library in libibverbs.so libibverbs.so.1; do
	run loader ./late_loader "$library"
	expect loader "^$DEVICE$"
done

# echo_under [TOOL...]
echo_under() {
	pair rdma 7480 "$@" ./echo server --- "$@" ./echo client
}

for sanitizer in address thread; do
	cc -g -fsanitize="$sanitizer" -o echo "$TOP/tests/apps/echo.c" -lrdmacm -libverbs
	echo_under
done

cc -g -o echo "$TOP/tests/apps/echo.c" -lrdmacm -libverbs
echo_under valgrind --quiet --error-exitcode=9
echo_under strace -f -o /dev/null
echo_under gdb -batch -return-child-result -ex run --args
