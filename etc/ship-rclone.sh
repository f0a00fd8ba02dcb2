#!/bin/bash
# An on-close program: copies a finished capture, and the files named after it, to object storage.
#
#     output all rotate 1GiB keep 20GiB on-close /usr/libexec/rcap/ship-rclone
#
# They go to $RCAP_SHIP_TO/OUTPUT/. A file that fails is tried again when the next one closes, for
# as long as retention keeps it. Nothing is removed here.
set -euo pipefail
shopt -s nullglob

(($# == 1)) || {
	echo "usage: $0 FILE" >&2
	exit 2
}
export RCLONE_CONFIG=${RCLONE_CONFIG:-/etc/rcap/rclone.conf}
cd -- "$(dirname -- "$1")"
target=${RCAP_SHIP_TO:-archive:rcap/$HOSTNAME}/${PWD##*/}
status=0

# The capture goes last, so that whoever sees it also finds its sidecar.
ship() {
	local file

	if [[ ! -e $1 ]]; then
		echo "$PWD/$1 was removed before it could be shipped" >&2
		status=1
		return
	fi
	for file in "$1".* "$1"; do
		rclone copyto --quiet --retries 1 -- "$PWD/$file" "$target/$file"
	done
}

# An empty file in .unshipped marks each capture that has yet to be copied.
mkdir -p .unshipped
: >".unshipped/${1##*/}"
exec 9<.unshipped

# The run that holds the lock copies all marked captures. It checks again after unlocking, in case
# another run added a mark and exited meanwhile.
while waiting=(.unshipped/*) && ((${#waiting[@]})) && flock --nonblock 9; do
	for mark in .unshipped/*; do
		ship "${mark##*/}"
		rm -- "$mark"
	done
	flock --unlock 9
done
exit "$status"
