#!/bin/bash
# Makes a container image of the programs in BUILD, as an OCI archive. Their libraries come from this
# host, so no registry is asked, and the image has no shell.
set -euo pipefail
umask 022

(($# == 3)) || {
	echo "usage: $0 VERSION BUILD ARCHIVE" >&2
	exit 2
}
here=$(dirname "$(readlink -f "$0")")
version=$1 programs=("$2"/rcap "$2"/rcap-fleet) archive=$3
work=$(mktemp -d)
root=$work/context/root
# Storage of its own leaves the user's images alone.
buildah=(buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs)
trap '"${buildah[@]}" rmi --all --force >/dev/null || true; rm -rf "$work"' EXIT

mkdir -p "$root"/{usr/bin,etc/libibverbs.d,run/rcap,var/lib}
install -d -m 1777 "$root/tmp"
install -s "${programs[@]}" "$root/usr/bin"
install -D -m 644 "$here/../../LICENSE" "$root/usr/share/doc/rcap/LICENSE"

# glibc opens these while it runs, so ldd does not list them.
libc=$(ldd "${programs[0]}" | awk '$1 ~ /^libc\.so/ { print $3 }')
libraries=("${libc%/*}"/{libnss_dns.so.2,libnss_files.so.2,libgcc_s.so.1})
{
	printf '%s\n' "${libraries[@]}"
	ldd "${programs[@]}" "${libraries[@]}" | grep -oP '/\S+(?= \(0x)'
} | sort -u | xargs cp --dereference --parents --target-directory "$root"

# Names of ports and protocols for filters, time zones for --from, and the CAs that libcurl trusts.
cp --dereference --parents /etc/services /etc/protocols "$(curl-config --ca)" "$root"
cp --recursive --parents /usr/share/zoneinfo "$root"

# etc/daemonset.yml has these numbers too. No distribution gives them to a user.
cat >"$root/etc/passwd" <<END
root:x:0:0::/:
rcap:x:60801:60801::/var/lib/rcap:
rcap-ship:x:60802:60801::/:
nobody:x:65534:65534::/:
END
printf '%s\n' root:x:0: rcap:x:60801: nobody:x:65534: >"$root/etc/group"
printf '%s\n' 'passwd: files' 'group: files' 'hosts: files dns' >"$root/etc/nsswitch.conf"

"${buildah[@]}" bud --quiet --isolation chroot --build-arg "VERSION=$version" \
	--file "$here/Containerfile" --tag "rcap:$version" "$work/context" >/dev/null
"${buildah[@]}" push --quiet "rcap:$version" "oci-archive:$archive:localhost/rcap:$version"
