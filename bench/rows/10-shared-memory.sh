# shellcheck shell=bash
table "vb_roce0 over shared memory"

# Where the cores share no cache, a line's crossing hides all else. So these compare best rounds.
measure shm-send-lat µs verbs shm ib_send_lat 8
measure ucx-shm-lat µs ucx shm tag_lat 8
measure bare-line µs bare cache-line
row shm-send-lat "ib_send_lat, 8 B" '<= 1.4 best' ucx-shm-lat "UCX tag_lat"
row shm-send-lat "ib_send_lat, 8 B" '<= - best' bare-line "a bare cache line"

measure shm-send-rate M/s verbs shm ib_send_rate 8
measure ucx-shm-rate M/s ucx shm tag_rate 8
measure shm-write-rate M/s verbs shm ib_write_rate 8
row shm-send-rate "ib_send_bw, 8 B" '>= 0.8 best' ucx-shm-rate "UCX tag_bw"
row shm-write-rate "ib_write_bw, 8 B" '>= 1 best' shm-send-rate ib_send_bw

for name in '8 B' '64 B' '512 B' '4 KiB' '32 KiB' '256 KiB' '1 MiB'; do
	size=$(tr -d ' B' <<<"$name" | numfmt --from=auto)
	measure "shm-send-lat-$size" µs verbs shm ib_send_lat "$size"
	measure "libfabric-lat-$size" µs libfabric_shm_latency "$size"
	row "shm-send-lat-$size" "ib_send_lat, $name" '<= 1 best' "libfabric-lat-$size" "libfabric shm"
done

declare -A bytes_in=([64k]=65536 [1m]=1048576) name_of=([64k]="64 KiB" [1m]="1 MiB")
for size in 64k 1m; do
	measure "ucx-shm-bw-$size" GB/s ucx shm tag_bw "${bytes_in[$size]}"
	for op in send write read; do
		measure "shm-$op-bw-$size" GB/s verbs shm "ib_${op}_bw" "${bytes_in[$size]}"
		row "shm-$op-bw-$size" "ib_${op}_bw, ${name_of[$size]}" '>= 1' \
			"ucx-shm-bw-$size" "UCX tag_bw"
	done
done

measure bare-vm-write µs bare vm-write
for op in write read; do
	measure "shm-$op-lat" µs verbs shm "ib_${op}_lat" 8
	row "shm-$op-lat" "ib_${op}_lat, 8 B" '<= 1.5' bare-vm-write "bare process_vm_writev"
done

table "vb_roce0 over shared memory, where direct copies are denied"
for op in write read; do
	measure "ring-$op-lat" µs with VERBATIM_DIRECT_COPY=off verbs shm "ib_${op}_lat" 8 -n 5000
	measure "ring-$op-bw" GB/s with VERBATIM_DIRECT_COPY=off verbs shm "ib_${op}_bw" 1048576
	row "ring-$op-lat" "ib_${op}_lat, 8 B"
	row "ring-$op-bw" "ib_${op}_bw, 1 MiB" '' ucx-shm-bw-1m "UCX tag_bw, with direct copies"
done
