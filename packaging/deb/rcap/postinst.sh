#!/bin/sh
# Starts nothing new: the rules name no interface yet.
set -e

[ "$1" = configure ] || exit 0
systemd-sysusers ${DPKG_ROOT:+--root="$DPKG_ROOT"} rcap.conf
if [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	systemctl try-restart rcap.service 'rcap@*.service' || true
fi
