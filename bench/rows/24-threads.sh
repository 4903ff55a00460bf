# shellcheck shell=bash
table "Threads, each with its own pair of QPs"

# With the peers in another process, one pair of threads already fills two cores.
for device in roce ib iwarp; do
	for peers in same other; do
		name=threads-$device-$peers
		where="vb_${device}0, peers in the same process" target='>= 1.7'
		[[ $peers == same ]] || where="vb_${device}0, peers in another" target=''
		measure "$name" M/s with VERBATIM_DEVICE=$device ours 1 threads stream 2 $peers
		measure "$name-1" M/s with VERBATIM_DEVICE=$device ours 1 threads stream 1 $peers
		row "$name" "Two streaming 8 B, $where" "$target" "$name-1" "one thread"
	done
done

for peers in same other; do
	name=threads-64-$peers
	where="peers in the same process"
	[[ $peers == same ]] || where="peers in another"
	measure "$name-cpu" µs ours 2 threads pingpong 64 $peers 1000
	measure "threads-2-$peers-cpu" µs ours 2 threads pingpong 2 $peers
	measure "$name-spread" × ours 3 threads pingpong 64 $peers 2000
	row "$name-cpu" "64 in ping-pong, $where: CPU time a round trip" '<= 2' \
		"threads-2-$peers-cpu" "2 threads"
	row "$name-spread" "The same: the fastest thread against the slowest" '<= 3'
done
