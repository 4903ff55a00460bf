#!/usr/bin/env bash
# What a CI job reads: reports, strict checks and suppressions, and the reasons for refused calls.
# devices: roce
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

exits 4 strict --check=strict -- "$MISUSE" leaked wrong
printf '\xef\xbb\xbf# ours\r\n\r\n  leaked (*lab_misuse.c  \r\n' >known.txt
run known --check=strict --suppress known.txt -- "$MISUSE" leaked wrong
expect known '0 errors and 0 warnings, and suppressed [1-9]'
reject known leak:
exits 4 other --check --suppress known.txt -- "$MISUSE" changed wrong
refuses 'it takes on, off or strict' run --check=pedantic -- true
refuses 'must end in .json or .xml' run --report out.txt -- true
refuses 'No such file' run --report nowhere/out.xml -- true

echo "A program's words stay text."
word=$'<a b="\\">&\x01\xff\n\xc3\xa9'
for report in out.json out.xml; do
	exits 4 reported --check --fault qp-fatal' after=1min' --report $report -- "$MISUSE" changed wrong "$word"
done
python3 - <<'END'
import json
from xml.etree import ElementTree

report = json.load(open("out.json", encoding="utf-8"))
assert report["command"][-1] == '<a b="\\">&\x01\ufffd\n\xe9' and report["status"] == 4
results = {result["kind"]: result for result in report["results"]}
assert [results[kind]["result"] for kind in ("check", "fault", "program")] == ["failed", "failed", "passed"]
assert "posted in" in results["check"]["details"]
suite = ElementTree.parse("out.xml").find("testsuite")
assert suite.get("name").endswith('<a b="\\">&\ufffd\ufffd\n\xe9')
assert len(suite.findall("testcase/failure")) == int(suite.get("failures")) == 2
END

echo "A stripped library is not given a neighbour's name, and librdmacm's PD is no leak."
cat >hidden.c <<'END'
#include <rdma/rdma_cma.h>
void leak(void);
static void hidden(struct rdma_cm_id *id);
void leak(void)
{
	struct sockaddr_in address = { AF_INET, 0, { htobe32(INADDR_LOOPBACK) } };
	struct rdma_cm_id *id;

	rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP);
	rdma_bind_addr(id, (void *)&address);
	hidden(id);
}
static void hidden(struct rdma_cm_id *id) { ibv_create_cq(id->verbs, 1, NULL, NULL, 0); }
END
cc -shared -fPIC -s -o libhidden.so hidden.c -lrdmacm -libverbs
echo 'void leak(void); int main(void) { leak(); }' | cc -o leaker -x c - -x none "$PWD/libhidden.so"
run stripped --check -- ./leaker
expect stripped '^    created at .*/libhidden.so\+0x[0-9a-f]+$'
expect stripped '^      from leak \(.*/libhidden.so\+0x[0-9a-f]+\)$'
reject stripped 'protection domain'

run refusals --explain -- "$MISUSE" refusals
expect refusals 'EBUSY: completion queue [0-9]+ is still used by QP 0x[0-9a-f]+$'
expect refusals 'EBUSY: protection domain [0-9]+ is still used by region 0x[0-9a-f]+ and 1 more$'
expect refusals 'EINVAL: taking a QP from INIT to RTR also needs IBV_QP_AV, IBV_QP_PATH_MTU, '
expect refusals 'EINVAL: QP 0x[0-9a-f]+ cannot have that value for IBV_QP_PKEY_INDEX$'
expect refusals 'EINVAL: QP 0x[0-9a-f]+ is in INIT, and takes sends only from RTS on$'
expect refusals 'EINVAL: remote writes and atomics need IBV_ACCESS_LOCAL_WRITE too$'
expect refusals 'ENOMEM: all 128 slots for receives are taken'
expect refusals 'EINVAL: rdma_notify is not for an ID that has no address$'
reject refusals 'out of memory'

echo "A stopped listener keeps a connect waiting, as Linux's kernel does for it."
start server rping -s -C 1
await_rdma 7174
kill -STOP "$(pid_of server)"
start client --pcap stopped.pcap -- rping -c -a 127.0.0.1 -C 1
eventually sh -c 'verbatim trace stopped.pcap | grep MRA'
kill -CONT "$(pid_of server)"
finish client
finish server
