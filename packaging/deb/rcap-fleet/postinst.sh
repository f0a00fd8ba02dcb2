#!/bin/sh
# Starts nothing new: the settings name no server yet.
set -e

[ "$1" = configure ] || exit 0
systemd-sysusers ${DPKG_ROOT:+--root="$DPKG_ROOT"} rcap-fleet.conf
if [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	systemctl try-restart rcap-ship.service 'rcap-ship@*.service' || true
fi
