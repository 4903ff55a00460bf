# shellcheck shell=bash
table "The hub beside idle processes"

measure members-bind µs ours 1 idle_members 900 1 1
measure members-bind-alone µs ours 1 idle_members 1 1 1
row members-bind "Binding an ID to any port, beside 900 processes" '<= 1.5' members-bind-alone "one"
