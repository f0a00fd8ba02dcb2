#!/bin/bash
# Leaves what a guest boots from in CACHE: Debian's kernel, unpacked and never installed, with
# SoftiWARP added, and an initramfs. On failure CACHE/why-not holds the reason.
set -euo pipefail

(($# == 1)) || {
	echo "usage: $0 CACHE" >&2
	exit 2
}
here=$(dirname "$(readlink -f "$0")")
mkdir -p "$1"
cache=$(readlink -f "$1")
PATH=$PATH:/usr/sbin:/sbin

refuse() {
	echo "$*" >&2
	exit 1
}

# With package lists of its own, this needs no root and never asks for a kernel that has gone.
private_apt() {
	"$1" -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/apt" \
		-o "APT::Sandbox::User=$(id -un)" "${@:2}"
}

dependencies() {
	private_apt apt-cache depends "$1" | awk -v want="^$2" '/Depends:/ && $2 ~ want { print $2 }'
}

unpack_packages() {
	local image version

	mkdir -p lists/partial apt
	private_apt apt-get -qq update || echo "Going on with the package lists that came." >&2
	image=$(dependencies linux-image-amd64 linux-image-) || true
	[[ $image ]] || refuse "apt knows no linux-image-amd64: the guest needs Debian's repositories"
	release=${image#linux-image-}
	source=linux-source-$(cut -d. -f1,2 <<<"$release")
	version=$(private_apt apt-cache show --no-all-versions "linux-headers-$release" |
		sed -n 's/^Version: //p')
	mapfile -t tools < <(dependencies "linux-headers-$release" 'linux-(headers|kbuild)')
	private_apt apt-get -qq download "$image" "linux-headers-$release" "${tools[@]}" \
		"$source=$version"
	mkdir -p root/usr/lib
	ln -s usr/lib root/lib
	for package in ./*.deb; do
		dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C root
	done
}

# Debian's kernels are built without it.
build_siw() {
	local headers=$work/root/usr/src/linux-headers-$release

	xz -T0 -dc "root/usr/src/$source.tar.xz" |
		tar -x --strip-components=4 "$source/drivers/infiniband/sw/siw"
	sed -i "s| /usr/src/| $work/root/usr/src/|" "$headers/Makefile"
	# The variables of an outer make are not meant for the kernel's.
	env -i PATH="$PATH" make -s -j"$(nproc)" -C "$headers" M="$work/siw" CONFIG_RDMA_SIW=m \
		CONFIG_DEBUG_INFO_BTF_MODULES= modules
	strip -g siw/siw.ko
	install -D -m 644 siw/siw.ko "root/lib/modules/$release/extra/siw.ko"
}

fetch_kernel() {
	echo "Fetching Debian's kernel and building SoftiWARP, once, into $cache"
	unpack_packages
	build_siw
	depmod -b root "$release"
	mkdir -p kernel/lib
	mv "root/boot/vmlinuz-$release" kernel/vmlinuz
	mv root/usr/lib/modules kernel/lib/
	mv kernel "$cache/"
}

make_initramfs() {
	local modules=("$cache"/kernel/lib/modules/*) module number=10

	mkdir -p initramfs/{bin,modules}
	cp /bin/busybox initramfs/bin/
	install -m 755 "$here/init.sh" initramfs/init
	modprobe -d "$cache/kernel" -S "${modules[0]##*/}" -a --show-depends \
		virtio_pci 9pnet_virtio 9p overlay |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }' >order
	while read -r module; do
		number=$((number + 1))
		xz -dcf "$module" >"initramfs/modules/$number.ko"
	done <order
	(cd initramfs && find . | cpio -o -H newc --quiet) >initrd
	mv initrd "$cache/"
}

set_up() {
	if ! command -v apt-get >/dev/null || [[ $(uname -m) != x86_64 ]]; then
		refuse "the guest needs a Debian host on x86-64"
	fi
	"$here/../../packaging/install-deps.sh" build vm
	work=$(mktemp -d "$cache/work-XXXXXX")
	trap 'rm -rf "$work"' EXIT
	cd "$work"
	[[ -d $cache/kernel ]] || fetch_kernel
	make_initramfs
}

rm -f "$cache/initrd"
{ set_up 2>&1 >&3 | tee "$cache/why-not" >&2; } 3>&1
rm "$cache/why-not"
