#!/usr/bin/env bash
# An address that a host gains while its device is open carries traffic like any other.
# devices: roce ib iwarp
# needs: root
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=fabric.sh
. "$HARNESS/fabric.sh"

left=() right=()
two_hosts
program=$BUILD/tests/programs/late_address

# gain ADDRESS/PREFIX DESTINATION: the client on the right gains it, and connects from it.
gain() {
	start server "${left[@]}" "$program" answer 7000
	await_listener 7000 "${left[@]}"
	run client "${right[@]}" "$program" dial "ip address add $1 dev eth0 ${3:-}" "${1%/*}" "$2" 7000
	finish server
}

# serve_on ADDRESS/PREFIX: the server on the left gains it, and is called there.
serve_on() {
	start server "${left[@]}" "$program" answer 7000
	await_listener 7000 "${left[@]}"
	"${left[@]}" ip address add "$1" dev eth0
	run client "${right[@]}" "$program" dial true 10.5.0.2 "${1%/*}" 7000
	finish server
}

if [[ $CONFIG != iwarp ]]; then
	echo "Between containers that share a fabric."
	mkdir shared
	VERBATIM_FABRIC=$PWD/shared gain 10.5.0.12/24 10.5.0.1
	VERBATIM_FABRIC=$PWD/shared serve_on 10.5.0.11/24
fi
[[ $CONFIG != ib ]] || exit 0

echo "Between hosts."
[[ $CONFIG != roce ]] || export VERBATIM_NETDEV=eth0
gain 10.5.0.22/24 10.5.0.1
gain fd05::22/64 fd05::1 nodad
serve_on 10.5.0.21/24
[[ $CONFIG == roce ]] || exit 0

echo "The GID table follows, with an event, and its other entries stay where they are."
run watcher "${left[@]}" "$program" watch 'ip address add 10.5.0.31/24 dev eth0' \
	'ip address delete 10.5.0.31/24 dev eth0' ::ffff:10.5.0.31 fd05::1

echo "In a full table, the interface's address takes the place of another's."
for i in {1..40}; do
	echo "address add 10.6.0.$i/32 dev lo"
done | "${right[@]}" ip -batch -
gain 10.5.0.42/24 10.5.0.1
