# shellcheck shell=bash
table "vb_roce0 over shared memory"

measure shm-send-lat µs verbs shm ib_send_lat 8
measure ucx-shm-lat µs ucx shm tag_lat 8
measure libfabric-lat µs libfabric_shm_latency
row shm-send-lat "ib_send_lat, 8 B" '<= 2' ucx-shm-lat "UCX tag_lat"
row shm-send-lat "ib_send_lat, 8 B" '<= 1.2' libfabric-lat "libfabric shm"

measure shm-send-rate M/s verbs shm ib_send_rate 8
measure ucx-shm-rate M/s ucx shm tag_rate 8
row shm-send-rate "ib_send_bw, 8 B" '>= 0.5' ucx-shm-rate "UCX tag_bw"

declare -A bytes_in=([64k]=65536 [1m]=1048576) name_of=([64k]="64 KiB" [1m]="1 MiB")
for size in 64k 1m; do
	measure "ucx-shm-bw-$size" GB/s ucx shm tag_bw "${bytes_in[$size]}"
	for op in send write read; do
		[[ $op == send ]] && target='>= 1.5' || target='>= 1'
		measure "shm-$op-bw-$size" GB/s verbs shm "ib_${op}_bw" "${bytes_in[$size]}"
		row "shm-$op-bw-$size" "ib_${op}_bw, ${name_of[$size]}" "$target" \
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
