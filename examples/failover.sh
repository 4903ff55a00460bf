#!/bin/sh
# Pulls one of two cables in the middle of a transfer, and checks that every byte still arrives.
#
#   verbatim hosts 2 --device roce,count=2 -- examples/failover.sh build/examples/two_rails
set -e
two_rails=$1
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
head -c 8M /dev/urandom >"$work/original"

verbatim on host2 -- "$two_rails" >"$work/copy" &
verbatim wait --port 7471
{
	head -c 4M
	verbatim fault add port-down host=host2 device=vb_roce1 >&2
	cat
} <"$work/original" | "$two_rails" host2-eth0 host2-eth1
wait $!
cmp "$work/original" "$work/copy"
echo "the copy is whole"
