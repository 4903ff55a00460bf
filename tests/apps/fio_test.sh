#!/usr/bin/env bash
# fio's rdma engine writes, reads and sends.
# devices: iwarp roce wire ib
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"

job=(--ioengine=rdma --port=7478 --bs=4k --size=256k)
for verb in write read send; do
	pair rdma 7478 fio --name=server "${job[@]}" --rw=read --iodepth=128 --- \
		fio --name=client "${job[@]}" --rw=write --iodepth=1 --hostname="$ADDR" --verb="$verb"
	expect client 'err= 0'
	expect client 'io=256KiB'
done
