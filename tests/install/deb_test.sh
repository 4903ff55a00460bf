#!/usr/bin/env bash
# dpkg installs the package, into overlays that vanish with the test.
# needs: root
# timeout: 600
# shellcheck source=installed.sh
. "$TOP/tests/install/installed.sh"

cp "$BUILD"/verbatim_*.deb verbatim.deb
hide_checkout
mkdir layers
mount -t tmpfs tmpfs layers
for folder in /usr /var; do
	mkdir -p "layers$folder"/{upper,work}
	mount -t overlay overlay "$folder" \
		-o "lowerdir=$folder,upperdir=$PWD/layers$folder/upper,workdir=$PWD/layers$folder/work"
done

dpkg --force-unsafe-io --path-include='*' --no-triggers --install verbatim.deb >dpkg.log 2>&1
ldd "$(command -v rping)" >ldd.log
reject ldd verbatim
check_installation /usr
