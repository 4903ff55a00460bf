#!/usr/bin/env bash
# Long management datagrams between our RMPP and Linux's, over rxe, with each side as the server.
# devices: roce
# needs: root
# timeout: 600
# shellcheck source=peer.sh
. "$TOP/tests/interop/peer.sh"

ours=$BUILD/tests/native/rmpp_echo theirs=$BUILD/tests/programs/rmpp_echo
use_family 6 # over IPv4, Linux's RMPP does not even reach itself

gid_index() {
	sed -nE "s/.*GID\[ *([0-9]+)\]:\s+$1,.*/\1/p"
}

start server "$ours" serve
await_output server serving
guest "timeout $PATIENCE $theirs ask $(guest 'ibv_devinfo -v' | gid_index "$THEIRS") $OURS" >client.log
expect client '^100003 bytes came back'
finish server

guest "$theirs serve >/run/echo.log 2>&1 &"
eventually guest 'grep serving /run/echo.log'
run client "$ours" ask "$(vb ibv_devinfo -v | gid_index "$OURS")" "$THEIRS"
expect client '^100003 bytes came back'
