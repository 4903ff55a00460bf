#!/usr/bin/env bash
# verbatim doctor names each obstacle, and stays calm when there is none.
# shellcheck source=../harness/lib.sh
. "$HARNESS/lib.sh"

# finds STATUS REGEX ARG...
finds() {
	local status=0
	verbatim doctor "${@:3}" >doctor.log 2>&1 || status=$?
	((status == $1)) || fail "doctor ${*:3} exited with status $status, not $1"
	expect doctor "$2"
}

finds 0 '^ok +programs will see the device vb_iwarp0' --device iwarp
expect doctor '^ok +librdmacm.so.1 is installed'
expect doctor '^ok +UDP port 4791 is free'
expect doctor '(copy to each other directly|direct copies)'
expect doctor '(socket buffers|rmem_max)'
finds 1 '^PROBLEM +these settings give no device' --netdev absent0
expect doctor absent0
finds 0 '^ok +/.*/rping is linked dynamically' rping
finds 1 "^PROBLEM +there is no program 'absent'" absent
finds 2 'one program' rping ls

echo 'int main(void) { return 0; }' >empty.c
cc -static -o static empty.c
finds 1 '^PROBLEM +./static is linked statically' ./static

cat >note.s <<'END'
.section .note.go.buildid, "a", @note
.balign 4
.long 4, 4, 4
.ascii "Go\0\0", "abcd"
.section .note.GNU-stack, "", @progbits
END
cc -o gopher empty.c note.s
finds 0 '^note +./gopher is written in Go.*will miss the devices in /sys' ./gopher
finds 0 '^ok +/.*/verbatim is linked dynamically' verbatim
reject doctor 'written in Go'

printf '#!/usr/bin/env %s\n' "$PWD/static" >script
printf '#!%s\n' "$PWD/loop" >loop
chmod +x script loop
finds 1 '^PROBLEM +/.*/static is linked statically' ./script
finds 1 'too many deep' ./loop

cc -shared -o libgone.so empty.c
cc -o needy empty.c -L. -Wl,--no-as-needed -lgone
rm libgone.so
finds 1 '^PROBLEM +./needy will not start: libgone.so => not found' ./needy

# Byte 18 of an ELF file names its machine.
cp needy foreign
printf '\x2b' | dd of=foreign bs=1 seek=18 conv=notrunc status=none
finds 1 '^PROBLEM +./foreign is built for another architecture' ./foreign

su=$(command -v su)
if [[ -u $su && ! -O $su ]]; then
	finds 1 "^PROBLEM +$su is setuid.*Put verbatim run after it" su
fi

if [[ -v HOST_ADDR ]]; then
	start holder --netdev test0 --fabric other -- rping -s -p 7810
	verbatim wait --fabric other --port 7810
	finds 0 '^note +UDP port 4791 is taken by .*Only --netdev needs it'
	stop holder
fi

mkdir broken
: >broken/librdmacm.so.1
LD_LIBRARY_PATH=$PWD/broken finds 0 '^note +librdmacm.so.1 is missing.*too short.*install librdmacm1'

# Another host: its kernel settings are files here, and seccomp denies it direct copies.
cat >host.c <<'END'
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

FILE *fopen(const char *path, const char *mode)
{
	FILE *(*next)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");

	return next(strncmp(path, "/proc/sys/", 10) ? path : strrchr(path, '/') + 1, mode);
}

__attribute__((constructor)) static void deny_direct_copies(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_process_vm_readv, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, rules }))
		abort();
}
END
cc -shared -fPIC -o host.so host.c -ldl

# examine_host PTRACE_SCOPE RMEM_MAX: a dash stands for a setting that cannot be read.
examine_host() {
	rm -f ptrace_scope rmem_max
	[[ $1 == - ]] || echo "$1" >ptrace_scope
	[[ $2 == - ]] || echo "$2" >rmem_max
	LD_PRELOAD=$(<"$BUILD/tests/sanitizer-runtime"):$PWD/host.so \
		verbatim doctor --device iwarp >doctor.log 2>&1
}

examine_host - -
expect doctor '^note +direct copies are denied, perhaps by seccomp .*Operation not permitted'
expect doctor '^note +net.core.rmem_max cannot be read'
examine_host 1 212992
expect doctor '^note +Yama forbids direct copies \(ptrace_scope is 1\).*--relax-yama'
expect doctor '^note +socket buffers are small .*212992.*sysctl net.core.rmem_max='
examine_host 2 4194304
expect doctor '^note +Yama forbids direct copies \(ptrace_scope is 2\)'
reject doctor relax-yama
expect doctor '^ok +socket buffers may grow to 4194304 bytes'
