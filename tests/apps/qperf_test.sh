#!/usr/bin/env bash
# qperf's RC, UC and UD tests, which run for a second each.
# devices: iwarp roce ib
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"

# check TEST [OPTION...]
check() {
	run client qperf 127.0.0.1 --time 1 "${@:2}" "$1"
	expect client '(latency|bw|msg_rate) += +[0-9.]*[1-9]'
	reject client 'fail|error'
}

start server qperf
await_tcp 19765
# qperf names its peer by LID alone, so on Ethernet it needs rdma_cm, which has no UC.
connection=()
[[ $CONFIG == ib ]] || connection=(--use_cm 1)
tests=(rc_{lat,bw,bi_bw} rc_rdma_{read,write}_{lat,bw} rc_rdma_write_poll_lat
	rc_{compare_swap,fetch_add}_mr ver_rc_{compare_swap,fetch_add})
[[ $CONFIG == iwarp ]] || tests+=(ud_{lat,bw,bi_bw})
[[ $CONFIG != ib ]] || tests+=(uc_{lat,bw,bi_bw} uc_rdma_write_{lat,bw,poll_lat})
for test in "${tests[@]}"; do
	check "$test" "${connection[@]}"
done
stop server
