#!/usr/bin/env bash
# The demo shows a row of results for each device.
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

if [[ -s $BUILD/tests/sanitizer-runtime ]]; then
	skip "the demo does not preload the sanitizer's runtime into stock programs"
fi
verbatim demo >demo.log 2>&1
for device in vb_roce0 vb_iwarp0 vb_ib0; do
	expect demo "^$device .* 100 ok .* us .* Gb/s$"
done
