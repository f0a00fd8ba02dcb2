#!/bin/sh
set -e

if [ "$1" = remove ] && [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
	systemctl --no-reload disable rcap.service rcap@.service || true
	systemctl stop rcap.service 'rcap@*.service' || true
fi
