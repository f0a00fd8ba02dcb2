#!/bin/bash
# Records a real iperf3 run through the model of a ConnectX adapter. Needs root.
#
#	iperf3 client, rcap -- ens1 [nicsim] wire0 ---- veth ---- far0 -- iperf3 server
#
# The script calls itself twice: inside its private namespaces, and then under nicsim.
set -euo pipefail

readonly NEAR=192.0.2.1 FAR=192.0.2.2 LIMIT_S=120

die() {
	echo "demo: $*" >&2
	exit 1
}

# wait_for PID WHAT COMMAND...: until COMMAND succeeds, for as long as process PID lives.
wait_for() {
	local pid=$1 what=$2
	shift 2
	until "$@"; do
		kill -0 "$pid" 2>/dev/null || die "$what did not start"
		sleep 0.05
	done
}

server_is_listening() {
	[[ -n $(ip netns exec far ss -Hltn 'sport = 5201') ]]
}

make_network() {
	# /run is private here, so these names vanish with the demo.
	mount -t tmpfs demo /run
	ip netns add near
	ip netns add far
	ip -n near link add wire0 type veth peer name far0 netns far
	ip -n far address add "$FAR/24" dev far0
	ip -n far link set far0 up
	ip -n near link set wire0 up
	ip netns exec far iperf3 --server --one-off --bind "$FAR" >/dev/null &
	wait_for $! "the iperf3 server" server_is_listening
}

record() {
	local rcap
	ip address add "$NEAR/24" dev ens1
	ip link set ens1 up

	echo "\$ rcap -i ens1 'tcp port 5201' -w out.pcap --stats stats.json &"
	: >rcap.log
	trap 'cat rcap.log' EXIT
	"$build/rcap" -i ens1 'tcp port 5201' -w out.pcap --stats stats.json 2>rcap.log &
	rcap=$!
	wait_for "$rcap" rcap grep -q 'listening on' rcap.log

	echo "\$ iperf3 --client $FAR --time 3 --bitrate 100M"
	iperf3 --client "$FAR" --time 3 --bitrate 100M --connect-timeout 10000

	printf '\n$ kill %%rcap\n'
	kill "$rcap"
	wait "$rcap"
}

show_and_check() {
	local packets
	printf '\n$ cat stats.json\n%s\n' "$(<stats.json)"
	printf '\n$ tcpdump -nqr out.pcap -c 5\n'
	tcpdump -nqr - -c 5 <out.pcap 2>/dev/null

	grep -Eq '"backend": *"mlx5"' stats.json || die "rcap did not use the mlx5 back end"
	for host in "$NEAR" "$FAR"; do
		[[ -n $(tcpdump -nqr - -c 1 "src host $host" <out.pcap 2>/dev/null) ]] ||
			die "the capture holds nothing from $host"
	done
	packets=$(tcpdump -nqr - <out.pcap 2>/dev/null | wc -l)
	grep -Eq "\"written\": *$packets\\b" stats.json ||
		die "tcpdump finds $packets packets, and the statistics disagree"
	printf '\nRecorded %s packets through a model of the adapter. The capture is %s\n' \
		"$packets" "$PWD/out.pcap"
}

(($# >= 2)) || die "usage: $0 BUILD_DIRECTORY OUTPUT_DIRECTORY"
((EUID == 0)) || die "making a private network needs root: use sudo, or 'make demo'"
self=$(realpath "$0")
build=$(realpath "$1")
cd "$2"

case ${3:-start} in
start)
	rm -f out.pcap stats.json
	# When the first process of a PID namespace ends, all else in it goes, the network too.
	timeout --foreground --signal=KILL "$LIMIT_S" \
		unshare --net --pid --fork --kill-child --mount-proc "$self" "$build" . network ||
		die "the recording failed, or took over $LIMIT_S s"
	show_and_check
	;;
network)
	trap 'exit 1' INT TERM HUP
	make_network
	ip netns exec near "$build/nicsim" --netdev ens1 --wire wire0 -- "$self" "$build" . record
	;;
record)
	record
	;;
esac
