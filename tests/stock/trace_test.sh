#!/usr/bin/env bash
# `verbatim trace` on captures from real networks, and on what is no capture.
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

python3 "$TOP/tests/stock/network_captures.py"

echo "However a conversation was wrapped, Wireshark finds it, and its ladder is the same."
verbatim trace plain.pcap >plain.log
expect plain '10\.0\.0\.1 QP 0x11 +10\.0\.0\.2 QP 0x22$'
expect plain '\|-- Write 200 B to 0x1000 -+>\|'
expect plain '\|<-+ Congestion notification \(x2\) --\|'
expect plain '\|<-+ ACK --\|'
reject plain 'again|damaged|^2:'
forms=(roce1 vlans erspan1 erspan2 erspan3 erspan3-platform erspan3-ip erspan-ipv6 erspan-roce1
	erspan-truncated erspan-fragment gre)
for form in "${forms[@]}"; do
	verbatim trace "$form.pcap" | diff plain.log - || fail "$form is drawn differently"
done
# One start of tshark for them all. It decodes neither an IP frame in ERSPAN, nor a lone fragment.
mapfile -t known < <(printf '%s.pcap\n' "${forms[@]}" | grep -vE 'erspan3-ip|fragment')
mergecap -a -w all.pcapng "${known[@]}"
tshark -r all.pcapng -T fields -e infiniband.bth.opcode 2>tshark.log | paste -sd ' ' >opcodes.log
expect opcodes "^(10 129 129 17 ?){${#known[@]}}\$"

echo "Endless input ends."
refuses '/dev/zero is not a capture' trace /dev/zero
refuses 'is not a capture' trace <(yes)
refuses 'Is a directory' trace .
refuses 'larger than the 1 MiB' run --faults /dev/zero -- true
refuses 'larger than 64 MiB' run --device ib --topology /dev/zero -- true
