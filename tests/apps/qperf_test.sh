#!/usr/bin/env bash
# qperf's RC, UC and UD tests, which run for a second each.
# devices: iwarp roce ib
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"

port=19765
start_server() {
	start server qperf --listen_port $((++port))
	await_tcp "$port"
}

# check TEST [OPTION...]
check() {
	local attempt
	for attempt in {1..10}; do
		echo "+ qperf $* (attempt $attempt)"
		vb --explain -- qperf 127.0.0.1 --listen_port "$port" --time 1 "${@:2}" "$1" \
			>client.log 2>&1 && break
		# With rdma_cm, qperf 0.4.11 names its port before it listens there, and may be too slow.
		expect client 'was rejected: nothing listens there$'
		stop server
		start_server
	done
	sed -i '/^verbatim: /d' client.log
	expect client '(latency|bw|msg_rate) += +[0-9.]*[1-9]'
	reject client 'fail|error'
}

start_server
# qperf names its peer by LID alone, so on Ethernet it needs rdma_cm, which it uses only for RC.
connection=()
[[ $CONFIG == ib ]] || connection=(--use_cm 1)
tests=(rc_{lat,bw,bi_bw} rc_rdma_{read,write}_{lat,bw} rc_rdma_write_poll_lat
	rc_{compare_swap,fetch_add}_mr ver_rc_{compare_swap,fetch_add})
[[ $CONFIG != ib ]] || tests+=(u{c,d}_{lat,bw,bi_bw} uc_rdma_write_{lat,bw,poll_lat})
for test in "${tests[@]}"; do
	if [[ $CONFIG == iwarp && $test =~ ^rc_(bi_|rdma_write_)?bw$ ]]; then
		unless_chaos check "$test" "${connection[@]}"
	else
		check "$test" "${connection[@]}"
	fi
done
stop server
