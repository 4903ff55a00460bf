#!/bin/bash
# Tenants whose P_Key opensm puts at index 0, and what --explain says of partitions.
# devices: ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=subnet.sh
. "$HARNESS/subnet.sh"

# host1 and host4 are one tenant, and host2 is another. All are limited members of the default
# partition, and host2 and host4 also share storage.
cat >partitions.conf <<'END'
Default=0x7fff, ipoib : ALL=limited, SELF=full ;
storage=0x0005 : 0x0276620000002021=full, 0x0276620000002041=full ;
backup=0x0006 : 0x0276620000002011=full, 0x0276620000002041=full ;
red=0x0123, ipoib, indx0 : 0x0276620000002011=full, 0x0276620000002041=limited ;
blue=0x0456, ipoib, indx0 : 0x0276620000002021=full ;
END
hold_subnet --sm none
start_opensm host3 --Pconfig partitions.conf

echo "A connection is in the partition at index 0, where the listener is only a limited member."
start server --node host4 -- rping -s -P -V
await_rdma 7174
run client --node host1 --pcap red.pcap -- rping -c -a 127.0.0.1 -C 3 -V
tshark -r red.pcap -Y '!infiniband.sa.smkey' -T fields -e infiniband.bth.p_key 2>tshark.log >keys.log
[[ $(sort -u keys.log | xargs) == "$((0x0123)) $((0x8123))" ]] || fail "other P_Keys were used"

echo "Failing that, it is in any that both ports have."
run client --node host2 -- rping -c -a 127.0.0.1 -C 3 -V
stop server

echo "Multicast joins reach the administrator."
run group --node host1 -- mckey -m 239.1.2.3 -b 127.0.0.1 -s -C 1

echo "Tenants are kept apart, and told why."
start server --node host1 -- rping -s -P -V
await_rdma 7174
run_failing client --node host2 --explain -- rping -c -a 127.0.0.1 -C 1
expect client 'no path leads there.*partition.*0x8456'
stop server
start receiver --node host1 -- ib_write_bw -F -n 10
await_tcp 18515
run_failing writer --node host2 --explain -- ib_write_bw -F -n 10 -u 8 127.0.0.1
expect writer 'P_Key 0x8456 .* LID [0-9]+.*partition'
wait "${job_pid[receiver]}" || true

echo "So are QPs in different partitions of ports that share one."
index=$(vb --node host2 -- sh -c 'grep -lx 0x8005 /sys/class/infiniband/vb_ib0/ports/1/pkeys/*')
start receiver --node host4 --explain -- ib_write_bw -F -n 10
await_tcp 18515
run_failing writer --node host2 -- ib_write_bw -F -n 10 -u 8 --pkey_index "${index##*/}" 127.0.0.1
await_output receiver 'P_Key 0x8005.*0x0123.*partition'
wait "${job_pid[receiver]}" || true
unset 'job_pid[receiver]'
stop opensm
stop holder
