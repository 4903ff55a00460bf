#!/usr/bin/env bash
# Native programs, with no launcher: against stock rdma_cm programs, the example, and from C++.
# devices: iwarp roce wire ib
# shellcheck source=../harness/lib.sh
. "$HARNESS/lib.sh"

greeter() {
	timeout "$PATIENCE" "$BUILD/tests/native/greeter" "$@" >greeter.log 2>&1
}

start server rdma_server -s 127.0.0.1 -p 7820
await_rdma 7820
greeter client 127.0.0.1 7820
finish server
expect server 'end 0'
expect greeter greeted

greeter server 7821 &
await_rdma 7821
run client rdma_client -s 127.0.0.1 -p 7821
wait $!
expect client 'end 0'
expect greeter greeted

timeout "$PATIENCE" "$BUILD/examples/graceful_disconnect" >example.log
expect example '^client received "goodbye"$'
expect example '^client is closed, with 3 receives flushed$'

cat >user.cc <<'END'
#include <verbatim/verbatim.h>

int main()
{
	verbatim_request request{};

	return verbatim_queue_create(&request.queue) || verbatim_queue_destroy(request.queue) ||
	       !*verbatim_state_name(VERBATIM_STATE_IDLE);
}
END
lib=$BUILD/lib/verbatim
mapfile -t runtime <"$BUILD/tests/sanitizer-runtime"
c++ -std=c++11 -Wall -Wextra -Werror -I"$TOP/include" user.cc -L"$lib" -Wl,-rpath,"$lib" \
	"${runtime[@]}" -lverbatim -o user
run user ./user
