#!/bin/sh
# Runs in the guest, from the shared directory. Each line on the second serial port names a script
# to start. It needs only sh and coreutils, and need not be process 1.
set -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LC_ALL=C

exec 3</dev/ttyS1
stty raw -echo <&3
: >"${0%/*}/ready"
while read -r script <&3; do
	# shellcheck source=/dev/null
	(set +e && . "$script") 3<&- &
done
