#!/bin/busybox sh
# shellcheck shell=dash
# The guest's /init. Its root is the host's, read-only, under an overlay in memory.
# guest.py sets $shared and $process_1 on the kernel's command line.
set -e

share() {
	mkdir -p "$2"
	mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"
}

/bin/busybox --install -s /bin
for module in /modules/*; do
	insmod "$module"
done

mkdir /memory /new
share root /host ro,cache=loose
mount -t tmpfs memory /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/host,upperdir=/memory/upper,workdir=/memory/work root /new

mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t devtmpfs dev /new/dev
mount -t tmpfs run /new/run
ln -s /proc/self/fd /new/dev/fd
share modules /new/usr/lib/modules ro,cache=loose
share shared "/new${shared:?}" cache=none
ip link set lo up
exec switch_root /new /bin/sh "$shared/${process_1:?}"
