"""The packages and their units under systemd. One guest serves them, and has the RPM installed."""

import contextlib
import json
import re
import shutil
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import env
import guest as qemu
import packages
import servers
import users
import wiring

RULES = "/etc/rcap/rcap.rules"
# rpm's database does not know Debian's libraries.
RPM = "rpm --nodeps"
SHIP_SETTINGS = "/etc/rcap/ship.env"
NET_RAW, NOTHING = "0000000000002000", "0000000000000000"


class PatientGuest(qemu.Guest):
    """One command here may install a package and restart two services."""

    def wait_until(self, condition, what, timeout_s=qemu.BOOT_LIMIT_S):
        return super().wait_until(condition, what, timeout_s)


def install_rpms(guest):
    guest.run(*RPM.split(), "--install", *map(packages.rpm, packages.NAMES))


@pytest.fixture(scope="module")
def other_rpms(shared):
    """Futures, so that they build while the guest boots."""
    qemu.need_kernel()
    env.need_tools("rpmbuild", "systemctl")
    with ThreadPoolExecutor(1) as pool:
        yield {"first": pool.submit(packages.build_first_rpm, Path(tempfile.mkdtemp())),
               "next": pool.submit(packages.build_next_rpm, Path(tempfile.mkdtemp()))}


@pytest.fixture(scope="module")
def system(shared, other_rpms):
    directory = Path(tempfile.mkdtemp(prefix="systemd-"))
    directory.chmod(0o755)
    for path in env.built("nicsim"), Path(__file__).with_name("boot-systemd.sh"):
        shutil.copy(path, directory)
    with contextlib.closing(PatientGuest(directory, process_1="boot-systemd.sh")) as machine:
        machine.sh_until("systemctl --quiet is-active basic.target")
        assert machine.run("cat", "/proc/1/comm") == "systemd\n"
        install_rpms(machine)
        yield machine
    assert "violation" not in (directory / "nicsim.log").read_text()


@pytest.fixture
def guest(system):
    """With near0 cabled to far0, and the installed rules."""
    plug(system)
    system.sh(f"cp /usr/share/rcap/rcap.rules {RULES}")
    yield system
    print(system.sh("""
        systemctl stop 'rcap*' || true
        journalctl --output=short-monotonic --lines=60
        journalctl --rotate --vacuum-time=1us --quiet
        rm -rf /var/lib/rcap/* /etc/systemd/system/rcap*
        ip link delete near0"""))
    system.tidy()


def plug(guest):
    wiring.add_cable(guest)
    wiring.add_addresses(guest, "near0", "far0")


def start(guest, interface="near0"):
    """As the operator does."""
    guest.sh(f"sed -i 's/^#interface ens1/interface {interface}/' {RULES}; systemctl start rcap")


def show(guest, name, unit="rcap"):
    return guest.run("systemctl", "show", "--value", "--property", name, unit).strip()


def wait_for_status(guest, text, unit="rcap"):
    guest.sh_until(f"systemctl show --property StatusText {unit} | grep -qF '{text}'")


def wait_for_log(guest, priority, text):
    guest.sh_until(f"journalctl --unit rcap --priority {priority}..{priority} | grep -qF '{text}'")


def rotate(guest, control="/run/rcap/control"):
    """Once the traffic so far has been written."""
    def is_written():
        stats = json.loads(guest.run("rcap", "status", "--json", "--control", control))
        stats["outputs"].pop("conns", None)  # its records end with the rotation
        return all(0 < out["written"] == out["matched"] for out in stats["outputs"].values())

    guest.wait_until(is_written, "the packets to be written")
    guest.run("rcap", "rotate", "--control", control)


def pings_under(guest, directory):
    """In the finished files of an output."""
    copy = Path(tempfile.mkdtemp(dir=guest.shared))
    guest.sh(f"cp {directory}/*.pcap {copy}")
    packets = sum(map(wiring.pings_in, copy.iterdir()), Counter())
    return {fields: count for fields, count in packets.items() if fields[0]}


def test_records_as_its_own_user_for_its_own_group(guest):
    start(guest)
    wiring.ping(guest, 3)
    wait_for_status(guest, "Recording near0 (kernel).")
    pid = show(guest, "MainPID")
    status = guest.sh(f"cat /proc/{pid}/task/*/status")
    assert guest.run("ps", "-o", "user=", pid) == "rcap\n"
    assert set(re.findall(r"CapBnd:\t(\w+)", status)) == {NET_RAW}
    first, *others = re.findall(r"CapPrm:\t(\w+)", status)
    assert (first, set(others)) == (NET_RAW, {NOTHING})
    assert set(re.findall(r"(?:Seccomp|NoNewPrivs):\t\d", status)) == {"Seccomp:\t2",
                                                                       "NoNewPrivs:\t1"}
    rotate(guest)
    assert pings_under(guest, "/var/lib/rcap/all") == wiring.echoes(3)
    assert set(guest.sh("find /var/lib/rcap -type d,f ! -empty -printf '%u:%g:%y:%m\n'").split()) \
        == {"rcap:rcap:d:750", "rcap:rcap:f:640"}
    read = "cat /var/lib/rcap/all/*.pcap >/dev/null"
    guest.sh(f"setpriv --reuid nobody --regid rcap --clear-groups sh -c '{read}'")
    assert guest.spawn("setpriv", "--reuid", "nobody", "--regid", "nogroup", "--clear-groups",
                       "sh", "-c", read).wait() != 0
    member = "setpriv", "--reuid", "nobody", "--regid", "nogroup", "--groups", "rcap"
    assert json.loads(guest.run(*member, "rcap", "status", "--json"))["outputs"]["all"]["written"]
    assert guest.spawn(*member, "rcap", "rotate").wait() == 1


def test_reload_takes_good_rules_and_refuses_bad_ones(guest):
    start(guest)
    pid = show(guest, "MainPID")
    guest.sh(f"echo 'capture pings: icmp' >>{RULES}; systemctl reload rcap")
    guest.sh(f"echo 'capture bad: tcp prot 1' >>{RULES}")
    assert guest.spawn("systemctl", "reload", "rcap").wait() != 0
    wait_for_log(guest, "err", "not reloaded")
    wiring.ping(guest, 2)
    assert show(guest, "MainPID") == pid
    guest.run("systemctl", "stop", "rcap")
    assert show(guest, "Result") == "success"
    assert pings_under(guest, "/var/lib/rcap/pings") == wiring.echoes(2)


def test_kill_is_followed_by_restart_and_recovery(guest):
    guest.sh(f"sed -i 's/: any/: icmp/' {RULES}")
    start(guest)
    wiring.ping(guest, 3)
    wait_for_status(guest, " 6 packets written")
    guest.run("systemctl", "kill", "--signal=KILL", "rcap")
    guest.sh_until("ls /var/lib/rcap/all/*.pcap && systemctl --quiet is-active rcap")
    assert show(guest, "NRestarts") == "1"
    wiring.ping(guest, 2)
    guest.run("systemctl", "stop", "rcap")
    assert pings_under(guest, "/var/lib/rcap/all") == wiring.echoes(3) + wiring.echoes(2)


def test_late_and_vanished_interface_is_awaited(guest):
    guest.run("ip", "link", "delete", "near0")
    start(guest)
    pid = show(guest, "MainPID")
    for count in 2, 3:
        if count == 3:
            guest.run("ip", "link", "delete", "near0")
        wait_for_status(guest, "Waiting for near0")
        plug(guest)
        wait_for_status(guest, "Recording near0")
        wiring.ping(guest, count)
    wait_for_log(guest, "warning", "waiting for it")
    assert show(guest, "MainPID") == pid
    guest.run("systemctl", "stop", "rcap")
    assert pings_under(guest, "/var/lib/rcap/all") == wiring.echoes(2) + wiring.echoes(3)


def test_instance_has_its_own_rules_socket_and_directory(guest):
    start(guest)
    guest.sh("""
        printf 'interface near0\\ncapture pings: icmp\\n' >/etc/rcap/lab.rules
        systemctl start rcap@lab
        systemctl stop rcap
        systemctl reload rcap@lab""")
    wiring.ping(guest, 2)
    rotate(guest, "/run/rcap-lab/control")
    assert pings_under(guest, "/var/lib/rcap-lab/pings") == wiring.echoes(2)


def test_adapter_works_in_the_sandbox(guest):
    # Stricter than the unit: a filtered call kills, where EPERM might go unnoticed.
    guest.sh(f"""
        mkdir /etc/systemd/system/rcap.service.d
        printf '[Service]\\nSystemCallErrorNumber=\\n' >/etc/systemd/system/rcap.service.d/kill.conf
        systemctl daemon-reload
        ip link set ens1 up
        ip address add 198.51.100.1/24 dev ens1
        ip -n far address add 198.51.100.2/24 dev wire1
        sed -i 's/: any/: icmp/' {RULES}
        echo 'join 233.252.0.1' >>{RULES}""")
    start(guest, "ens1 queues 2")
    wait_for_status(guest, "Recording ens1 (mlx5)")
    # The reload makes flow rules after the privileges have been dropped.
    guest.sh(f"echo 'capture dns: udp port 53' >>{RULES}; systemctl reload rcap")
    wiring.ping(guest, 3, "198.51.100.2")
    stats = json.loads(guest.run("rcap", "status", "--json"))
    assert (stats["sources"][0]["backend"], stats["sources"][0]["tap"]) == ("mlx5", "mirror")
    assert show(guest, "NRestarts") == "0"
    guest.run("systemctl", "stop", "rcap")
    assert show(guest, "Result") == "success"
    assert pings_under(guest, "/var/lib/rcap/all") == wiring.echoes(3)


def test_device_policy_admits_verbs_devices_and_no_others(guest):
    """The model's node is a /dev/null, which every policy admits; so a hook tries real ones."""
    guest.sh(f"""
        cat >/usr/local/bin/open-devices <<'END'\n#!/bin/sh
            for name in verbs tun; do
                (: <>/dev/real-$name) 2>/dev/null && echo $name opens || echo $name is refused
            done >/run/rcap/draft
            mv /run/rcap/draft /run/rcap/verdict\nEND
        chmod 755 /usr/local/bin/open-devices
        sed -i 's/^output all.*/& on-close open-devices/' {RULES}""")
    start(guest)
    guest.sh("""
        grep infiniband_verbs /proc/devices
        modprobe -a crc32_generic rdma_rxe
        rdma link add rxe0 type rxe netdev near0
        mknod -m 666 /proc/1/root/dev/real-verbs c $(stat -c '%Hr %Lr' /dev/infiniband/uverbs0)
        mknod -m 666 /proc/1/root/dev/real-tun c 10 200""")
    wiring.ping(guest, 1)
    rotate(guest)
    guest.sh_until("test -e /run/rcap/verdict")
    assert guest.run("cat", "/run/rcap/verdict") == "verbs opens\ntun is refused\n"


def test_shipping_works_in_the_sandbox(guest):
    env.need_tools("rclone")
    guest.sh(f"""
        printf '[archive]\\ntype = alias\\nremote = /run/rcap/bucket\\n' >/etc/rcap/rclone.conf
        sed -i 's|^output all.*|& on-close /usr/libexec/rcap/ship-rclone|' {RULES}""")
    start(guest)
    wiring.ping(guest, 2)
    rotate(guest)
    guest.sh_until("ls /run/rcap/bucket/rcap/*/all/*.pcap")
    assert pings_under(guest, "/run/rcap/bucket/rcap/*/all") == wiring.echoes(2)


def serve(guest, server):
    """Runs one of the fleet's servers on the guest's loopback."""
    argv, variables = server.prepare()
    guest.spawn("unshare", "--mount", "sh", "-c", servers.ENCLOSE,
                env.BUILD / "fetched" / server.package, server.directory, *users.AS_NOBODY, "env",
                "HOME=/tmp", *(f"{name}={value}" for name, value in variables.items()), *argv)


def test_fleet_shipper_only_reads_and_takes_credentials_both_ways(guest):
    database, store = servers.ClickHouse(None), servers.Minio(None)
    (store.directory / "data/captures").mkdir(parents=True)
    for path in store.directory / "data", store.directory / "data/captures":
        shutil.chown(path, users.NOBODY)
    for server in database, store:
        serve(guest, server)
    guest.sh(f"""
        cat >>{SHIP_SETTINGS} <<END
            CLICKHOUSE_URL={database.url}/rcap
            SHIP_FLAGS=--store s3://captures/site1
            AWS_ENDPOINT_URL={store.url}
            AWS_ACCESS_KEY_ID={servers.USER}
            CLICKHOUSE_USER={servers.USER}\nEND
        install -d -m 700 /etc/credstore
        echo {servers.PASSWORD} | tee /etc/credstore/rcap-ship.AWS_SECRET_ACCESS_KEY \\
            >/etc/credstore/rcap-ship.CLICKHOUSE_PASSWORD
        cd /etc/systemd/system
        mkdir rcap-ship.service.d
        printf '[Service]\\nSystemCallErrorNumber=\\n' >rcap-ship.service.d/kill.conf
        systemctl daemon-reload""")
    start(guest)
    guest.run("systemctl", "start", "rcap-ship")
    wiring.ping(guest, 2)
    rotate(guest)

    found = guest.shared / "found.pcap"
    fleet = (f"env $(grep -E '^ *(AWS|CLICK)' {SHIP_SETTINGS}) "
             f"AWS_SECRET_ACCESS_KEY={servers.PASSWORD} CLICKHOUSE_PASSWORD={servers.PASSWORD} "
             "rcap fleet")
    question = f"--clickhouse {database.url}/rcap icmp"
    guest.sh_until(f"{fleet} flows --json {question} 2>&1 | grep '\"recorder\"' && "
                   f"{fleet} fetch -w {found} {question} && rcap -r {found} | grep -q ICMP || "
                   "! sleep 1")
    assert wiring.pings_in(found) == wiring.echoes(2)

    pid = show(guest, "MainPID", "rcap-ship")
    assert show(guest, "NRestarts", "rcap-ship") == "0"
    assert guest.run("ps", "-o", "user:16=", pid) == "rcap-ship\n"
    assert f"CapBnd:\t{NOTHING}" in guest.run("cat", f"/proc/{pid}/status")
    as_shipper = "setpriv --reuid rcap-ship --regid rcap-ship --groups rcap"
    for refused in (f"{as_shipper} touch /var/lib/rcap/all/new",
                    f"{as_shipper} cat {SHIP_SETTINGS}",
                    f"nsenter --target {pid} --mount touch /var/lib/rcap/all/new"):
        assert guest.spawn(*refused.split()).wait() == 1
    assert servers.PASSWORD not in guest.sh(
        f"systemctl show rcap-ship; journalctl --unit rcap-ship; cat /proc/{pid}/cmdline")
    guest.run("systemctl", "stop", "rcap-ship")
    assert show(guest, "Result", "rcap-ship") == "success"


def test_units_are_valid_and_hardened(guest):
    for unit in "rcap.service", "rcap@lab.service", "rcap-ship.service", "rcap-ship@lab.service":
        assert guest.run("systemd-analyze", "verify", "--man=no", unit) == ""
        report = guest.run("systemd-analyze", "security", unit)
        assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) <= 2.5


def test_upgrade_keeps_the_rules_and_erase_keeps_the_recordings(guest, other_rpms):
    start(guest)
    guest.sh("echo 'interface near0\ncapture b: arp' >/etc/rcap/b.rules; systemctl start rcap@b")
    # A shipper starts and stays up while its server is down.
    guest.sh(f"""
        echo CLICKHOUSE_URL=http://127.0.0.1:1/rcap >{SHIP_SETTINGS}
        systemctl start rcap-ship rcap-ship@b""")
    wiring.ping(guest, 2)
    rules = guest.run("cat", RULES)
    pids = {unit: show(guest, "MainPID", unit)
            for unit in ("rcap", "rcap@b", "rcap-ship", "rcap-ship@b")}

    guest.run(*RPM.split(), "--upgrade",
              *(shutil.copy(path, guest.shared) for path in other_rpms["next"].result()))
    assert guest.run("cat", RULES) == rules
    assert "# release 2" in guest.run("cat", f"{RULES}.rpmnew")
    for unit, pid in pids.items():
        assert show(guest, "MainPID", unit) not in (pid, "0")
    wiring.ping(guest, 3)

    guest.sh(f"{RPM} --erase rcap rcap-fleet")
    assert guest.spawn("pgrep", "--uid", "rcap,rcap-ship").wait() == 1
    guest.sh("test ! -e /usr/bin/rcap")
    assert guest.run("cat", f"{RULES}.rpmsave") == rules
    assert pings_under(guest, "/var/lib/rcap/all") == wiring.echoes(2) + wiring.echoes(3)
    install_rpms(guest)


def test_running_service_of_0_1_0_is_upgraded_with_its_recordings(guest, other_rpms):
    def running_version():
        return guest.run(f"/proc/{show(guest, 'MainPID')}/exe", "--version").split()[1]

    guest.sh(f"""
        {RPM} --erase rcap rcap-fleet
        {RPM} --install {other_rpms["first"].result()}
        echo 'output packed rotate 1h compress zstd index\ncapture packed: icmp' >>{RULES}""")
    start(guest)
    assert running_version() == "0.1.0"
    wiring.ping(guest, 2)
    rotate(guest)
    guest.sh_until("ls /var/lib/rcap/all/*.pcap /var/lib/rcap/packed/*.rcapidx")
    guest.sh(f"cd /var/lib/rcap; sha256sum {RULES} all/*.pcap packed/*.zst >/run/sums")
    wiring.ping(guest, 3)  # into files that are open during the upgrade

    guest.run(*RPM.split(), "--upgrade", *map(packages.rpm, packages.NAMES))
    assert running_version() == packages.run(env.built("rcap"), "--version").split()[1] != "0.1.0"
    assert "free 5%" in guest.run("cat", f"{RULES}.rpmnew")
    wiring.ping(guest, 4)
    rotate(guest)
    assert show(guest, "NRestarts") == "0"

    def assert_all_is_found():
        for output in "all", "packed":
            found = guest.shared / f"upgraded-{output}.pcap"
            guest.sh(f"rm -f {found}; rcap -r /var/lib/rcap/{output} -w {found} icmp")
            assert wiring.pings_in(found) == sent

    sent = wiring.echoes(2) + wiring.echoes(3) + wiring.echoes(4)
    assert_all_is_found()
    # The changelog's steps.
    guest.sh(f"""
        cd /var/lib/rcap
        sha256sum --check /run/sums
        rcap check {RULES}
        sed -i 's/^directory .*/& free 5%/' {RULES}
        systemctl reload rcap
        rcap index packed
        systemctl stop rcap""")
    assert show(guest, "Result") == "success"
    assert_all_is_found()
    assert pings_under(guest, "/var/lib/rcap/all") == sent
    assert guest.sh("find /var/lib/rcap ! -user rcap -o -name '*.damaged'") == ""


def test_deb_installs_records_and_purges(guest):
    # A database of its own spares dpkg the reading of the host's.
    dpkg = "dpkg --admindir=/run/dpkg --force-depends"
    guest.sh(f"""
        {RPM} --erase rcap rcap-fleet
        userdel rcap
        userdel rcap-ship
        rm -rf /var/lib/rcap
        mkdir -p /run/dpkg/updates /run/dpkg/info
        touch /run/dpkg/status
        {dpkg} --install {packages.deb()} {packages.deb("rcap-fleet")}
        echo CLICKHOUSE_URL=http://127.0.0.1:1/rcap >{SHIP_SETTINGS}""")
    start(guest)
    guest.run("systemctl", "start", "rcap-ship")
    wiring.ping(guest, 2)
    guest.sh(f"{dpkg} --purge rcap rcap-fleet; test ! -e {RULES}; test ! -e {SHIP_SETTINGS}")
    assert guest.spawn("pgrep", "--uid", "rcap,rcap-ship").wait() == 1
    assert pings_under(guest, "/var/lib/rcap/all") == wiring.echoes(2)
    install_rpms(guest)
