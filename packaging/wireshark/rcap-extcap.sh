#!/bin/sh
# Wireshark runs each program in its extcap folder, and cannot add a word of its own.
exec /usr/bin/rcap extcap "$@"
