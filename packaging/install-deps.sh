#!/bin/bash
# Installs whichever packages are missing for the given purposes, with apt or dnf.
# With --python, only names the Python that gets pytest.
set -euo pipefail

# EL8's python3 is 3.6, and neither it nor EL9's has pytest 7. Their Python 3.12 has, but no xdist.
if [[ $(rpm --eval '%{?rhel}' 2>/dev/null) == [89] ]]; then
	python=python3.12 xdist=
else
	python=python3 xdist=python3-pytest-xdist
fi

usage() {
	echo "usage: $0 PURPOSE..., of: build rpm deb image demo fleet-demo test vm packaging" \
		"fleet aarch64 coverage fuzz lint bench" >&2
	exit 2
}

apt_packages() {
	case $1 in
	build) echo make gcc libc6-dev libibverbs-dev libpcap0.8-dev libcap-ng-dev libjansson-dev \
		libnl-3-dev libicu-dev libzstd-dev zlib1g-dev libsystemd-dev libgcrypt20-dev \
		libcurl4-openssl-dev libexpat1-dev ;;
	rpm) echo rpm ;;
	deb) echo dpkg-dev ;;
	image) echo buildah ca-certificates netbase tzdata ;;
	packaging) echo git rpmlint rclone systemd ;;
	fleet) echo ca-certificates && { command -v npm >/dev/null || echo npm; } ;;
	aarch64) echo gcc-aarch64-linux-gnu qemu-user ;;
	demo) echo iproute2 iperf3 tcpdump ;;
	fleet-demo) echo iproute2 tcpdump python3-pytest ;;
	test)
		echo libcmocka-dev python3-pytest python3-pytest-xdist iproute2 ethtool procps \
			iperf3 tcpdump tshark ibverbs-utils perftest libfaketime man-db \
			e2fsprogs tmux zstd bindfs strace openssh-client libwrap0 jq \
			chromium openssl acl
		# Before Debian 12, fincore is in util-linux and this package does not exist.
		command -v fincore >/dev/null || echo util-linux-extra
		;;
	vm) echo qemu-system-x86 busybox-static cpio kmod xz-utils libelf1 dmsetup iputils-ping \
		ibverbs-providers rdmacm-utils ;;
	coverage) echo gcovr ;;
	fuzz) echo clang libclang-rt-dev libcmocka-dev python3-pytest ;;
	lint) echo clang clang-format clang-tidy shellcheck python3-flake8 libcmocka-dev ;;
	bench) echo python3-pytest iproute2 procps tcpdump netsniff-ng time zstd curl tshark ;;
	esac
}

dnf_packages() {
	case $1 in
	build) echo make gcc glibc-devel findutils rdma-core-devel libpcap-devel libcap-ng-devel \
		jansson-devel libnl3-devel libicu-devel libzstd-devel zlib-devel systemd-devel \
		libgcrypt-devel libcurl-devel expat-devel ;;
	rpm) echo rpm-build systemd-rpm-macros ;;
	deb) echo dpkg-dev ;;
	image) echo buildah ca-certificates tzdata ;;
	packaging) echo git rpmlint rclone systemd ;;
	fleet) echo ca-certificates && { command -v npm >/dev/null || echo npm; } ;;
	aarch64) echo make ;; # that suite needs Debian's libraries, and skips here
	demo) echo util-linux iproute iperf3 tcpdump ;;
	fleet-demo) echo util-linux iproute tcpdump $python-pytest ;;
	test) echo libcmocka-devel libasan libubsan libtsan $python-pytest $xdist \
		util-linux iproute ethtool procps-ng iperf3 tcpdump wireshark-cli \
		libibverbs-utils perftest libfaketime man-db e2fsprogs tmux zstd bindfs strace \
		openssh-clients jq chromium openssl acl ;;
	coverage) echo gcovr ;;
	fuzz) echo clang compiler-rt libcmocka-devel $python-pytest util-linux ;;
	lint) echo clang clang-tools-extra ShellCheck python3-flake8 libcmocka-devel ;;
	bench) echo $python-pytest util-linux iproute procps-ng tcpdump netsniff-ng time zstd curl \
		wireshark-cli nfdump ;;
	esac
}

apt_has() {
	[[ $(dpkg-query --show --showformat '${db:Status-Status} ' "$1" 2>/dev/null) =~ (^| )installed ]]
}

dnf_has() {
	rpm --quiet --query --whatprovides "$1"
}

as_root() {
	if ((EUID == 0)); then
		"$@"
	elif command -v sudo >/dev/null; then
		sudo "$@"
	else
		echo "Installing them needs root, and there is no sudo: run this as root." >&2
		exit 1
	fi
}

# The newest headers would upgrade the running systemd, so ask for the installed one's if on offer.
apt_version_of() {
	local version

	version=$(dpkg-query --show --showformat '${Version}\n' libsystemd0 2>/dev/null | sed -n 1p)
	if [[ $1 == libsystemd-dev && $(apt-cache madison "$1") == *" $version |"* ]]; then
		echo "=$version"
	fi
}

apt_install() {
	local package versioned=()

	# Debian's iperf3 can start a server that listens on every interface.
	if [[ " $* " == *" iperf3 "* ]]; then
		as_root debconf-set-selections <<<"iperf3 iperf3/start_daemon boolean false"
	fi
	# One unreachable repository need not be the one that holds these packages.
	as_root apt-get -qq update || echo "Going on with the package lists at hand." >&2
	for package; do
		versioned+=("$package$(apt_version_of "$package")")
	done
	as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get -qq install \
		--no-install-recommends -o DPkg::Lock::Timeout=300 "${versioned[@]}" </dev/null >/dev/null
}

# These packages would start a server, so only the programs are taken from them.
apt_unpack_programs() (
	directory=$(mktemp -d)
	trap 'rm -rf "$directory"' EXIT
	cd "$directory" &&
		apt-get -qq download "$1" 2>/dev/null &&
		dpkg-deb --extract ./*.deb . &&
		cd usr/bin &&
		as_root install -m 755 "${@:2}" /usr/local/bin
)

apt_unpack_promtool() {
	apt_unpack_programs promtool promtool || apt_unpack_programs prometheus promtool
}

apt_unpack_nfdump() {
	apt_unpack_programs nfdump nfdump nfcapd nfpcapd
}

# Suricata's package starts a service too, and Debian 12 has it only in backports. apt runs with
# sources and lists of its own, so the host's stay as they are.
apt_unpack_suricata() (
	directory=$(mktemp -d) prefix=/usr/local/lib/rcap-suricata packages=(suricata)
	trap 'rm -rf "$directory"' EXIT
	apt=(apt-get -qq -o "Dir::Etc::SourceList=$directory/sources.list" -o Debug::NoLocking=1
		-o "Dir::Cache=$directory" -o "Dir::State::Lists=$directory/lists"
		-o "APT::Sandbox::User=$(id -un)")

	cd "$directory" && mkdir -p {lists,archives}/partial || exit
	cat /etc/apt/sources.list >sources.list 2>/dev/null
	if grep -qs '^12\.' /etc/debian_version; then
		echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
			"http://deb.debian.org/debian bookworm-backports main" >>sources.list
		packages=({suricata,libhtp2}/bookworm-backports)
	fi
	cat >suricata <<-EOF
		#!/bin/sh
		LD_LIBRARY_PATH=$prefix/usr/lib/$HOSTTYPE-linux-gnu exec $prefix/usr/bin/suricata "\$@"
	EOF
	"${apt[@]}" update || echo "Going on with the package lists that came." >&2
	"${apt[@]}" install --download-only --no-install-recommends "${packages[@]}" >/dev/null || exit
	for package in archives/*.deb; do
		as_root dpkg-deb --extract "$package" "$prefix" || exit
	done
	sh suricata -V >/dev/null && as_root install -m 755 suricata /usr/local/bin/suricata
)

# The package of the ssh server would make host keys and listen on every interface. The tests run
# the program alone, in a network of their own.
apt_unpack_sshd() (
	directory=$(mktemp -d)
	trap 'rm -rf "$directory"' EXIT
	cd "$directory" &&
		apt-get -qq download openssh-server 2>/dev/null &&
		dpkg-deb --extract ./*.deb . &&
		as_root install -m 755 usr/sbin/sshd /usr/local/bin/sshd
)

dnf_install() {
	as_root dnf --assumeyes --quiet --setopt=install_weak_deps=False install "$@" || {
		echo "On RHEL and its rebuilds, enable the CRB (PowerTools) and EPEL repositories." >&2
		exit 1
	}
}

(($#)) || usage
if [[ $1 == --python ]]; then
	echo $python
	exit 0
fi
if command -v apt-get >/dev/null; then
	manager=apt
elif command -v dnf >/dev/null; then
	manager=dnf
else
	manager=
fi

wanted=()
for purpose; do
	read -ra packages <<<"$("${manager:-apt}_packages" "$purpose" | tr '\n' ' ')"
	((${#packages[@]})) || usage
	for package in "${packages[@]}"; do
		[[ " ${wanted[*]} " == *" $package "* ]] || wanted+=("$package")
	done
done
if [[ -z $manager ]]; then
	echo "Neither apt nor dnf is here. Going on as if you had the equivalents of: ${wanted[*]}" >&2
	exit 0
fi

missing=()
for package in "${wanted[@]}"; do
	"${manager}_has" "$package" || missing+=("$package")
done
if ((${#missing[@]})); then
	echo "Installing missing packages with $manager: ${missing[*]}"
	"${manager}_install" "${missing[@]}"
fi
programs=()
[[ " $* " != *" bench "* ]] || programs=(nfdump)
[[ " $* " != *" test "* ]] || programs=(promtool sshd suricata nfdump)
for program in "${programs[@]}"; do
	if [[ $manager == apt ]] && ! command -v "$program" >/dev/null; then
		echo "Unpacking $program into /usr/local"
		"apt_unpack_$program" || echo "Going on without it: the tests that need it will skip." >&2
	fi
done
