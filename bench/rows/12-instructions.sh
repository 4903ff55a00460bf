# shellcheck shell=bash
table "Instructions for an 8 B message, at both ends"

declare -A must=([stream]=600 [pingpong]=1000)
declare -A title=([stream]=Streamed [pingpong]=Ping-pong ['rc']='RC' [inline]='RC, inline'
	[extended]='RC, ibv_wr_* and ibv_start_poll' [srq]='RC, an SRQ'
	[write-imm]='RC, a write with immediate data' [ud]=UD)
for pattern in stream pingpong; do
	for kind in rc inline extended srq write-imm ud; do
		name=instructions-$pattern-$kind target=${must[$pattern]}
		[[ $kind =~ ^(rc|inline|extended)$ ]] || target=$((target * 5 / 4))
		measure "$name" '' instructions $pattern ${kind#rc}
		row "$name" "${title[$pattern]}: ${title[$kind]}" "<= $target"
	done
	measure "instructions-$pattern-ib" '' with VERBATIM_DEVICE=ib instructions $pattern
	row "instructions-$pattern-ib" "${title[$pattern]}: RC, on vb_ib0" "<= ${must[$pattern]}"
done

table "What --check costs"
for pattern in stream pingpong; do
	measure "check-$pattern" µs with VERBATIM_CHECK=1 ours 2 threads $pattern 1 same
	measure "unchecked-$pattern" µs ours 2 threads $pattern 1 same
	row "check-$pattern" "${title[$pattern]}: CPU time for two 8 B messages" '' \
		"unchecked-$pattern" "without"
done
