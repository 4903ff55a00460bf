# shellcheck shell=bash
table "What idle things cost"

measure idle-destroy µs ours 1 destroy_qps 16000
measure idle-destroy-few µs ours 1 destroy_qps 1600
row idle-destroy "Destroying one of 16,000 QPs on a CQ" '<= 1.5' idle-destroy-few "one of 1,600"

measure idle-poll ns ours 1 idle_peers 500
measure idle-poll-one ns ours 1 idle_peers 1
row idle-poll "An empty poll, with 500 idle peers" '<= 2' idle-poll-one "one peer"

measure idle-rnr µs with VERBATIM_WIRE=1 ours 1 beside_rnr 1001
measure idle-rnr-alone µs with VERBATIM_WIRE=1 ours 1 beside_rnr 1
row idle-rnr "With --wire, a round trip beside 1,000 QPs in RNR" '<= 10' idle-rnr-alone "alone"
