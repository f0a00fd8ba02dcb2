#!/bin/bash
# Fetches a toolchain, a server or a peer into CACHE/WHAT, once, and installs nothing on the host.
# Where this host cannot have it, CACHE/WHAT.why-not holds the reason and the tests skip.
set -euo pipefail

usage() {
	echo "usage: $0 el8|aarch64|minio|seaweedfs|clickhouse|chdb|duckdb|kubernetes CACHE" >&2
	exit 2
}

give_up() {
	echo "$*" >"$prefix.why-not"
	exit 0
}

conda_create() {
	command -v micromamba >/dev/null || give_up "micromamba is not installed"
	[[ $(uname -m) == x86_64 ]] || give_up "it is fetched only on x86-64"
	MAMBA_ROOT_PREFIX=$work micromamba create --quiet --yes --prefix "$prefix" \
		--override-channels --channel conda-forge "$@" >/dev/null
}

# Makes libNAME from the names on standard input: enough to link with.
make_stub() {
	sed 's/.*/int &(void) { return -1; }/' |
		"$prefix/bin/x86_64-conda-linux-gnu-gcc" -x c -shared -fPIC -o "$prefix/lib/lib$1.so" -
}

functions_of() {
	nm -D --defined-only "$(gcc -print-file-name="lib$1.so")" | awk '$2 == "T" { print $3 }'
}

# conda-forge lacks libcap-ng and libsystemd, and the host's need a newer glibc.
fetch_el8() {
	conda_create gcc_linux-64=8.5 sysroot_linux-64=2.28 kernel-headers_linux-64=4.18 \
		libpcap=1.9.1 rdma-core=28.9 libnl jansson icu=60 zstd zlib libgcrypt \
		libcurl=7.61 expat
	cp -r /usr/include/cap-ng.h /usr/include/systemd "$prefix/include/"
	functions_of cap-ng | make_stub cap-ng
	# EL8 has systemd 239.
	functions_of systemd | awk -F '@+LIBSYSTEMD_' '$2 <= 239 { print $1 }' | make_stub systemd
}

fetch_minio() {
	conda_create minio-server
}

fetch_seaweedfs() {
	conda_create seaweedfs
}

# Debian's package would start a service, so it is only unpacked, with the libraries that this host
# lacks.
fetch_clickhouse() {
	local apt=(apt-get -qq -o "Dir::Cache=$work" -o "Dir::State::Lists=$work/lists"
		-o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")

	command -v apt-get >/dev/null || give_up "ClickHouse comes from Debian"
	mkdir -p "$prefix" "$work"/{lists,archives}/partial
	"${apt[@]}" update || echo "Going on with the package lists that came." >&2
	"${apt[@]}" install --download-only --reinstall --no-install-recommends clickhouse-server \
		clickhouse-client clickhouse-common >/dev/null
	for package in "$work"/archives/*.deb; do
		dpkg-deb --extract "$package" "$prefix"
	done
}

# ClickHouse's current engine, as its makers package it for Node.js.
fetch_chdb() {
	command -v npm >/dev/null || give_up "npm is not installed"
	mkdir -p "$prefix"
	npm install --prefix "$prefix" --cache "$work" --ignore-scripts --no-audit --no-fund \
		--loglevel error chdb@3.4.0 >/dev/null
}

fetch_kubernetes() {
	conda_create etcd kubernetes-server kubernetes-client
}

fetch_duckdb() {
	conda_create duckdb-cli
}

# With apt state of its own, so that the host gains no foreign architecture.
fetch_aarch64() {
	local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
		-o "Dir::Cache=$work" -o "Dir::State::Lists=$work/lists"
		-o "Dir::State::status=$work/status" -o "APT::Sandbox::User=$(id -un)")

	command -v apt-get >/dev/null || give_up "the arm64 libraries come from Debian"
	mkdir -p "$prefix" "$work"/{lists,archives}/partial
	touch "$work/status"
	"${apt[@]}" update || echo "Going on with the package lists that came." >&2
	"${apt[@]}" install --download-only --no-install-recommends libc6-dev libibverbs-dev \
		libpcap0.8-dev libcap-ng-dev libjansson-dev libzstd-dev zlib1g-dev libsystemd-dev \
		libnl-3-dev libicu-dev libgcrypt20-dev libcurl4-openssl-dev libexpat1-dev \
		libcmocka-dev >/dev/null
	for package in "$work"/archives/*.deb; do
		dpkg-deb --extract "$package" "$prefix"
	done
	find "$prefix" -type l -lname '/*' | while read -r link; do
		ln -sfnr "$prefix$(readlink "$link")" "$link"
	done
}

(($# == 2)) || usage
declare -F "fetch_$1" >/dev/null || usage
mkdir -p "$2"
prefix=$(readlink -f "$2")/$1
rm -f "$prefix.why-not"
[[ ! $prefix.fetched -nt $0 ]] || exit 0

rm -rf "$prefix" "$prefix.fetched"
work=$(mktemp -d "$prefix-XXXXXX")
trap 'rm -rf "$work"' EXIT
"fetch_$1"
touch "$prefix.fetched"
