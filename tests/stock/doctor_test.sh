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
	finds 1 "^PROBLEM +$su is setuid" su
fi

start holder --netdev test0 --fabric other -- rping -s -p 7810
verbatim wait --fabric other --port 7810
finds 0 '^note +UDP port 4791 is taken by .*Only --netdev needs it'
stop holder
