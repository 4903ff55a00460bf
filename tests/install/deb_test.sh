#!/usr/bin/env bash
# dpkg installs and removes the package, in overlays that vanish with the test.
# needs: root
# timeout: 600
# shellcheck source=installed.sh
. "$TOP/tests/install/installed.sh"

cp "$BUILD"/verbatim_*.deb verbatim.deb
hide_checkout
mkdir layers
mount -t tmpfs tmpfs layers
for folder in /etc /usr /var; do
	mkdir -p "layers$folder"/{upper,work}
	mount -t overlay overlay "$folder" \
		-o "lowerdir=$folder,upperdir=$PWD/layers$folder/upper,workdir=$PWD/layers$folder/work"
done

dpkg --force-unsafe-io --path-include='*' --no-triggers --install verbatim.deb >dpkg.log 2>&1
ldconfig
{ ldconfig --print-cache && ldd "$(command -v rping)"; } >loader.log
expect loader 'libibverbs\.so\.1'
reject loader verbatim
check_installation /usr

dpkg --force-unsafe-io --no-triggers --purge verbatim >>dpkg.log 2>&1
find layers/*/upper -name '*verbatim*' >left.log
reject left .
