#!/bin/bash
# Makes the deb NAME in OUT from WORK/root, which `make install-NAME` has filled.
set -euo pipefail
umask 022

(($# == 4)) || {
	echo "usage: $0 NAME VERSION WORK OUT" >&2
	exit 2
}
here=$(dirname "$(readlink -f "$0")")
name=$1 version=$2-1 out=$(readlink -f "$4")
cd "$3"

install -D -m 644 "$here/../../LICENSE" "root/usr/share/doc/$name/copyright"
gzip -9n root/usr/share/man/*/*
strip "root/usr/bin/$name"

mkdir debian root/DEBIAN
touch debian/control # dpkg-shlibdeps insists on one
libraries=$(dpkg-shlibdeps -O "root/usr/bin/$name")
for script in "$here/$name"/*.sh "$here/postrm.sh"; do
	install -m 755 "$script" "root/DEBIAN/$(basename "$script" .sh)"
done
find root/etc -type f -printf '/etc/%P\n' >root/DEBIAN/conffiles
cat >root/DEBIAN/control <<END
Package: $name
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: The rcap developers
Installed-Size: $(du -sk root | cut -f1)
Section: net
Priority: optional
$(sed -e "s/@LIBRARIES@/${libraries#*=}/" -e "s/@VERSION@/$version/" "$here/$name/control")
END
dpkg-deb --root-owner-group -Zgzip --build root "$out" >/dev/null
