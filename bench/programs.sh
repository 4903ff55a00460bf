# shellcheck shell=bash
# How each program is run and read. Every function here ends by printing one figure: a mean one-way
# latency in µs, a bandwidth in GB/s (10^9 bytes), or millions of messages a second.
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

read -r -a cores <<<"${BENCH_CORES:-0 1}"
# Each path meets the stronger UCX: over shared memory conda-forge's, when it is installed; over TCP
# the system's, since UCX 1.22 streams at a third of 1.13's rate there.
for ucx_dir in "$BUILD/conda/bin" "${CONDA_PREFIX:-}/bin" /usr/bin; do
	[[ ! -x $ucx_dir/ucx_perftest ]] || break
done

ucx_version() {
	"$1/ucx_info" -v | grep -oEm1 '[0-9]+\.[0-9]+\.[0-9]+'
}

cpu_fact() {
	lscpu | sed -n "s/^ *$1: *//p" | head -n 1
}

# A virtual machine may give one name to several generations of processor.
describe_machine() {
	echo "$(cpu_fact 'Model name') (family $(cpu_fact 'CPU family'), model $(cpu_fact Model))," \
		"cores ${cores[0]} and ${cores[1]} of $(nproc)," \
		"Linux $(uname -r | cut -d- -f1). perftest $(ib_send_lat --version | awk 'NF { print $2 }')," \
		"UCX $(ucx_version "$ucx_dir") over shared memory and $(ucx_version /usr/bin) over TCP," \
		"libfabric $(fi_info --version | awk '/^libfabric:/ { print $2 }')."
}

# serve COMMAND...: starts a server on the first core.
serve() {
	echo "+ $* &"
	timeout "$PATIENCE" taskset -c "${cores[0]}" "$@" >server.log 2>&1 &
	job_pid[server]=$!
}

# drive COMMAND...: runs a client on the second core.
drive() {
	echo "+ $*"
	timeout "$PATIENCE" taskset -c "${cores[1]}" "$@" >client.log 2>&1 || fail "$1 exited with $?"
}

# on_both_cores COMMAND...: for programs that fork and pin their own processes.
on_both_cores() {
	timeout "$PATIENCE" taskset -c "${cores[0]},${cores[1]}" "$@"
}

# with VARIABLE=VALUE COMMAND...
with() {
	export "${1?}"
	"${@:2}"
}

bare() {
	on_both_cores "$BUILD/bench/bare" "$1"
}

# ours COLUMN PROGRAM [ARG...]: a figure from one of the programs in bench/.
ours() {
	on_both_cores verbatim run -- "$BUILD/bench/$2" "${@:3}" | cut -d' ' -f"$1"
}

# instructions WORD...
instructions() {
	"$TOP/bench/count-instructions" "$@"
}

# iterations PATH TEST SIZE: enough for a few tenths of a second, the same for us and for peers.
iterations() {
	local most bytes
	case $1:$2 in
	shm:*_lat) most=200000 bytes=$((1 << 31)) ;;
	shm:*) most=4000000 bytes=$((1 << 33)) ;;
	*_lat) most=20000 bytes=$((1 << 29)) ;;
	tcp:*_rate) most=100000 bytes=$((1 << 31)) ;;
	*) most=300000 bytes=$((1 << 31)) ;;
	esac
	echo $((bytes / $3 < most ? bytes / $3 : most))
}

# verbs shm|wire|iwarp|ib PROGRAM SIZE [OPTION...]: stock perftest. A name that ends in _rate is
# the one in _bw, read for its message rate.
verbs() {
	local path=$1 kind=tcp column line
	line=(verbatim run -- "${2/%_rate/_bw}" -F -s "$3" -n "$(iterations "${1/#ib/shm}" "$2" "$3")")
	case $path in
	wire) export VERBATIM_WIRE=1 && line+=(-m 4096) ;;
	iwarp) export VERBATIM_DEVICE=iwarp && line+=(-R) kind=rdma ;;
	ib) export VERBATIM_DEVICE=ib ;;
	esac
	# Bandwidth is worked out from the message rate, which perftest prints with more digits.
	case $2 in
	*_lat) column=6 scale=1 ;;
	*_rate) column=5 scale=1 line+=(--noPeak) ;;
	*_bw) column=5 scale=$3e-3 line+=(--noPeak) ;;
	esac
	serve "${line[@]}" "${@:4}"
	"await_$kind" 18515
	drive "${line[@]}" "${@:4}" 127.0.0.1
	finish server
	awk -v column=$column -v scale="$scale" 'heading { print $column * scale; exit }
		/#bytes/ { heading = 1 }' client.log
}

# ucx shm|tcp tag_lat|tag_bw|tag_rate SIZE
ucx() {
	case $1 in
	shm) export UCX_TLS=posix,cma,self ;;
	tcp) export UCX_TLS=tcp UCX_NET_DEVICES=lo ucx_dir=/usr/bin ;;
	esac
	local count
	count=$(iterations "$@")
	serve "$ucx_dir/ucx_perftest"
	await_tcp 13337
	drive "$ucx_dir/ucx_perftest" 127.0.0.1 -t "${2/%_rate/_bw}" -s "$3" -n "$count" \
		-w $((count / 20)) -f
	finish server
	awk -v test="$2" -v size="$3" '$1 ~ /^(Final:|[0-9]+)$/ && NF >= 8 { rate = $NF }
		END { print test == "tag_lat" ? 1e6 / rate : rate * (test == "tag_bw" ? size / 1e9 : 1e-6) }
	' client.log
}

# libfabric_shm_latency SIZE
libfabric_shm_latency() {
	local line=(fi_pingpong -p shm -e rdm -S "$1" -I "$(iterations shm _lat "$1")")
	serve "${line[@]}"
	await_tcp 47592
	drive "${line[@]}" 127.0.0.1
	finish server
	awk 'END { print ($NF < 1 ? $(NF - 1) : 1 / $NF) }' client.log
}

# qperf_tcp tcp_lat|tcp_bw SIZE: blocking sockets.
qperf_tcp() {
	serve qperf
	await_tcp 19765
	drive qperf 127.0.0.1 --time 1 --msg_size "$2" --unify_units --precision 5 "$1"
	awk '$1 == "latency" { print $3 / 1e3 } $1 == "bw" { print $3 / 1e9 }' client.log
}

# sockperf_latency tcp|udp: busy-polled sockets, with sockperf's smallest message, 14 bytes.
sockperf_latency() {
	local line=(-i 127.0.0.1 -p 11111 --nonblocked)
	[[ $1 == udp ]] || line+=(--tcp)
	serve sockperf server "${line[@]}"
	eventually listens "$1" 11111
	drive sockperf ping-pong "${line[@]}" -m 14 -t 1
	sed -nE 's/.*Summary: Latency is ([0-9.]+) usec.*/\1/p' client.log
}
