#!/usr/bin/env bash
# The verbatim command: options, errors, and what reaches the program.
# shellcheck disable=SC2016 # the inner shells expand these
# shellcheck source=../harness/lib.sh
. "$HARNESS/lib.sh"

# exits STATUS REGEX ARG...: the command must exit so, and say this on standard error.
exits() {
	local status=0
	verbatim "${@:3}" >/dev/null 2>error.log || status=$?
	((status == $1)) || fail "verbatim ${*:3} exited with status $status, not $1"
	expect error "$2"
}

verbatim --version >version.log
expect version '^verbatim [0-9]+\.[0-9]+\.[0-9]+$'
verbatim --help >help.log
expect help '^  --device roce\|iwarp\|ib +\(VERBATIM_DEVICE, default roce\)'
verbatim wait --help >help.log
expect help '^  --timeout TIME'

exits 2 'Commands:'
exits 2 "'walk' is not a command: the commands are run, env" walk
exits 2 "'--devise' is not an option: the options are --device, " run --devise=ib -- true
exits 2 "--device cannot be 'mlx5': it takes roce, iwarp or ib" run --device mlx5 -- true
exits 2 '--device needs a value: roce\|iwarp\|ib' run --device -- true
exits 2 "--wire cannot be 'maybe': it takes on or off" run --wire=maybe -- true
exits 2 "'--no-device' is not an option" run --no-device -- true
exits 2 '--topology absent.topo: No such file' run --topology absent.topo -- true
exits 2 'run needs a program' run --device iwarp
exits 2 "env takes only options, not 'ls'" env ls
VERBATIM_LOSS=200 exits 2 "VERBATIM_LOSS cannot be '200'" run -- true
exits 2 'wait needs --port' wait
exits 2 "--port cannot be '70000'" wait --port 70000
exits 2 "--timeout cannot be 'soon'" wait --port 1 --timeout soon
exits 1 'nothing listens on port 7999' wait --device iwarp --port=7999 --timeout 20ms
exits 1 'after 0.02 s, with --device roce --fabric lonely$' wait --fabric lonely --port 7999 --timeout .02
exits 127 'cannot run no-such-program: No such file' run -- no-such-program
exits 126 'cannot run /: Permission denied' run -- /

status=0
vb sh -c 'exit 42' || status=$?
((status == 42)) || fail "the exit status became $status"
start sleeper sh -c 'trap "echo caught; exit" USR1; echo ready; while :; do sleep 0.01; done'
await_output sleeper ready
stop sleeper USR1
expect sleeper caught

# An option beats a variable, a path is made absolute, and the program's own options are its own.
VERBATIM_DEVICE=ib run settings --device=iwarp --no-gso --wire --fabric ./shared \
	sh -c 'env | grep ^VERBATIM_; echo "$1"' sh --help
expect settings '^VERBATIM_DEVICE=iwarp$'
expect settings '^VERBATIM_GSO=off$'
expect settings '^VERBATIM_WIRE=on$'
expect settings "^VERBATIM_FABRIC=$PWD/\./shared$"
expect settings '^--help$'

run child --device iwarp -- sh -c 'sh -c ibv_devices'
expect child vb_iwarp0

# What env prints survives quoting, keeps other preloads first, and can be applied twice.
exports=$(ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD=libm.so.6 \
	verbatim env --device iwarp --fabric "it's \$odd")
(
	eval "$exports"
	[[ $VERBATIM_FABRIC == "it's \$odd" && $LD_PRELOAD == libm.so.6:@(*/libibverbs.so.1:*/libibverbs.so|libverbatim.so) ]]
	[[ -s $BUILD/tests/sanitizer-runtime ]] || {
		[[ $(verbatim env) == "$exports" ]]
		ibv_devices | grep -q vb_iwarp0
	}
)

# A call that fails with EAGAIN is not a wait for an event.
run_failing busy --fault 'fail call=rdma_listen errno=EAGAIN' -- rping -s -p 7811
expect busy 'rdma_listen: Resource temporarily unavailable'

# Mistakes that would otherwise go unexplained.
exits 2 'To run that program: verbatim run -- rping$' rping -s
exits 0 '--sm has no effect without --device ib$' run --sm none -- true
exits 0 '--loss has no effect without --wire or --netdev$' run --loss 5 -- true
exits 0 '--wire has no effect without --device roce$' env --device iwarp --wire
VERBATIM_SM=none run quiet --wire --loss 5 -- true
reject quiet .
exits 1 'no program has a QP or a listener' fault add drop packet=data
exits 1 'process 1 has no QP or listener' fault add --pid 1 drop packet=data
run_failing twice --netdev absent0 -- rping -s
[[ $(grep -c absent0 twice.log) == 1 ]] || fail "the complaint was not printed exactly once"
run_failing subnet ibnetdiscover
expect subnet 'run with --device ib'
start by_hand --device iwarp -- ibv_rc_pingpong -g 0
await_tcp 18515
run_failing by_hand_client --device iwarp -- ibv_rc_pingpong -g 0 127.0.0.1
expect by_hand 'iWARP QPs connect only through rdma_cm'

echo 'const char *name = NAME; int main(void) { return 0; }' >named.c
cc -static -DNAME='"ibv_reg_mr"' -o static named.c
exits 0 './static is linked statically' run -- ./static
cc -static -DNAME='"shell"' -o static named.c
run quiet ./static
reject quiet .

# LD_PRELOAD cannot hold a path with a space.
mkdir -p 'my tools/bin' 'my tools/lib'
cp "$BUILD/bin/verbatim" 'my tools/bin'
cp -R "$BUILD/lib/verbatim" 'my tools/lib'
PATH="$PWD/my tools/bin:$PATH" run spaced sh -c 'ibv_devinfo && grep libibverbs /proc/self/maps'
expect spaced vb_roce0
expect spaced 'my tools/lib/verbatim/libibverbs.so.1'
'my tools/bin/verbatim' env >spaced.log
expect spaced "^export LD_LIBRARY_PATH='$PWD/my tools/lib/verbatim"
mv 'my tools' my:tools
! my:tools/bin/verbatim run -- true 2>colon.log || fail "a path with a colon was accepted"
expect colon "split the path at its ':'"
