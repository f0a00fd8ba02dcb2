#!/bin/sh
set -e

if [ "$1" = remove ] && [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
	systemctl --no-reload disable rcap-ship.service rcap-ship@.service || true
	systemctl stop rcap-ship.service 'rcap-ship@*.service' || true
fi
