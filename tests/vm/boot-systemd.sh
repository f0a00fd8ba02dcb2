#!/bin/sh
# A guest's process 1. It becomes systemd under the model, so every service finds ens1 with its unit
# unchanged. The agent stays outside. The shared directory holds nicsim.
set -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
shared=${0%/*}

# The root is the host's, under an overlay. Leave out what the host has enabled or installed.
for directory in /etc/systemd /var/lib/systemd /var/log /usr/lib/systemd/system-generators; do
	mkdir -p $directory
	mount -t tmpfs -o mode=755 empty $directory
done
rm -rf /.dockerenv /etc/fstab /etc/machine-id /etc/rcap
echo 0123456789abcdef0123456789abcdef >/etc/machine-id
mkdir /etc/systemd/system
cat >/etc/systemd/system/sysinit.target <<END
[Unit]
Wants=systemd-journald.service
After=systemd-journald.service
END
# The distribution's other early units take long under emulation.
for directory in /usr/lib/systemd/system/*.target.wants; do
	mount -t tmpfs empty "$directory"
done

echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
modprobe -a veth tun
ip netns add far
ip netns exec far sh -c 'echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6'
ip link add wire0 type veth peer name wire1 netns far
ip -n far link set wire1 up
"$shared/nicsim" --netdev ens1 --wire wire0 --control /run/nicsim -- \
	sh -c ': >/run/model-started; exec sleep infinity' >"$shared/nicsim.log" 2>&1 &
until [ -e /run/model-started ]; do
	kill -0 $!
	sleep 0.1
done

sh "$shared/agent.sh" &
exec "$shared/nicsim" --join /run/nicsim -- /lib/systemd/systemd --unit=basic.target \
	--show-status=no
