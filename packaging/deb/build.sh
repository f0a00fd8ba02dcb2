#!/bin/bash
# Makes a deb in OUT from WORK/root, which `make install` has filled.
set -euo pipefail
umask 022

(($# == 3)) || {
	echo "usage: $0 VERSION WORK OUT" >&2
	exit 2
}
here=$(dirname "$(readlink -f "$0")")
version=$1-1 out=$(readlink -f "$3")
cd "$2"

install -D -m 644 "$here/../../LICENSE" root/usr/share/doc/rcap/copyright
gzip -9n root/usr/share/man/*/*
strip root/usr/bin/rcap

mkdir debian root/DEBIAN
touch debian/control # dpkg-shlibdeps insists on one
libraries=$(dpkg-shlibdeps -O root/usr/bin/rcap)
for script in postinst prerm postrm; do
	install -m 755 "$here/$script.sh" "root/DEBIAN/$script"
done
echo /etc/rcap/rcap.rules >root/DEBIAN/conffiles
cat >root/DEBIAN/control <<END
Package: rcap
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: The rcap developers
Installed-Size: $(du -sk root | cut -f1)
Depends: ${libraries#*=}, systemd | systemd-sysusers
Suggests: rclone
Section: net
Priority: optional
Description: packet recorder that counts every packet it loses
 Records packets to capture files, by a filter or a file of steering rules.
 On a ConnectX adapter it receives through the adapter's own queues.
END
dpkg-deb --root-owner-group -Zgzip --build root "$out" >/dev/null
