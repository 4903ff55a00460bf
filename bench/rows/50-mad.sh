# shellcheck shell=bash
table "Management datagrams"

measure mad-50-threads ms on_both_cores "$BUILD/bench/mad_threads" 50
measure mad-1-thread ms on_both_cores "$BUILD/bench/mad_threads" 1
row mad-50-threads "50 threads, 20 blocking calls each, answered after 10 ms" '<= 1.5' \
	mad-1-thread "one thread"
