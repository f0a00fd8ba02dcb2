"""--netns and `interface NAME netns`: capturing in a namespace that rcap itself is not in."""

import contextlib
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

import env
import frames
import net
import users
from daemons import Daemon

NET_RAW = 1 << 13
PACKETS = frames.stream(5)


@pytest.fixture
def outside():
    """Where rcap runs. It has a near0 too, with another index, which must not be taken for it."""
    with contextlib.closing(net.Namespace()) as namespace:
        namespace.ip("link", "add", "near0", "up", "type", "veth", "peer", "name", "decoy0")
        yield namespace


@pytest.fixture
def container(far):
    """A process with a namespace that nothing else holds. Its eth0 leads to far's `outer0`."""
    env.need_tools("unshare", "nsenter")
    process = far.spawn("unshare", "--net", "sh", "-c", "echo; exec sleep 600",
                        stdout=subprocess.PIPE)
    process.stdout.readline()
    far.ip("link", "add", "outer0", "up", "type", "veth", "peer", "eth0", "netns", process.pid)
    far.run("nsenter", f"--net=/proc/{process.pid}/ns/net", "ip", "link", "set", "eth0", "up")
    return process


def listen(rcap, outside, *args, **options):
    run = rcap.capture(outside, *args, **options)
    run.wait_for_text("listening on")
    return run


def service(rcap, outside, rules, *args, settings=""):
    """Its first interface is near0, with these settings."""
    link = SimpleNamespace(host=outside, interface="near0", backend="kernel")
    return Daemon(rcap, link, rules, *args, settings=settings)


def names(stats):
    return [source["name"] for source in stats["sources"]]


def has_gone(far):
    """A veth pair goes with the namespace of either end."""
    return "outer0" not in far.ip("link", "show")


@pytest.mark.parametrize("form", ["name", "path", "process"])
def test_it_captures_inside_and_stays_outside(rcap, outside, veth, form):
    process = veth.near.spawn("sh", "-c", "echo; exec sleep 600", stdout=subprocess.PIPE)
    process.stdout.readline()
    netns = {"name": veth.near.name, "path": f"/run/netns/{veth.near.name}", "process": process.pid}
    run = listen(rcap, outside, "-i", "near0", "--netns", netns[form], "--queues", 2)
    assert os.stat(f"/proc/{run.pid}/ns/net") == os.stat(f"/run/netns/{outside.name}")
    assert veth.promiscuity() == 1
    veth.send(PACKETS)
    result = run.stop()
    assert result.frames == PACKETS and names(result.stats) == [f"near0@{netns[form]}"]


def test_lists_and_numbers_are_those_of_the_namespace(outside, veth):
    veth.near.ip("tuntap", "add", "tun7", "mode", "tun")
    inside = [env.built("rcap"), "--netns", veth.near.name]
    listed = outside.run(*inside, "-D")
    assert listed == veth.near.run(env.built("rcap"), "-D")
    number = next(line.split(".")[0] for line in listed.splitlines() if "tun7" in line)
    assert "RAW" in outside.run(*inside, "-L", "-i", number)
    assert outside.run(*inside, "-d", "-i", "tun7", "ip") == veth.near.run(*inside, "-d", "-i",
                                                                           "tun7", "ip")


def test_a_listing_of_any_has_the_names_of_the_namespace(rcap, outside, veth):
    run = rcap.spawn("--netns", veth.near.name, "-i", "any", "-c", 1, "udp", host=outside,
                     stdout=subprocess.PIPE, text=True)
    run.wait_for_text("listening on any@")
    veth.send(PACKETS)
    run.wait()
    assert run.process.stdout.read().split()[1] == "near0"


def test_interfaces_of_one_name_are_told_apart(rcap, outside, veth):
    outside.ip("link", "set", "decoy0", "up")
    run = listen(rcap, outside, "-i", "near0", "--netns", "/proc/self/ns/net",
                 "-i", "near0", "--netns", veth.near.name, "udp")
    run.wait_for_text("listening on near0@")
    outside.send("decoy0", PACKETS[:2])
    veth.send(PACKETS[2:])
    result = run.stop()
    assert result.frames == PACKETS
    assert names(result.stats) == ["near0", f"near0@{veth.near.name}"]


def test_the_drops_under_a_bridge_are_counted(rcap, outside, veth):
    veth.near.ip("link", "add", "br0", "up", "type", "bridge")
    veth.near.ip("link", "set", "near0", "master", "br0", "mtu", 1000)
    counts = []
    for host, args in (veth.near, []), (outside, ["--netns", veth.near.name]):
        run = listen(rcap, host, "-i", "br0", *args, "udp")
        with veth.far.packet_socket("far0") as sender:
            for frame in frames.stream(3, 2000):
                with contextlib.suppress(OSError):
                    sender.send(frame)
        counts.append([line for line in run.stop().stderr.splitlines() if "by interface" in line])
    assert counts == [["3 packets dropped by interface"]] * 2


def test_no_thread_or_child_keeps_the_privilege(rcap, outside, veth):
    def held(run):
        children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
        assert children
        lines = [line.split() for pid in (run.pid, *children)
                 for status in Path(f"/proc/{pid}/task").glob("*/status")
                 for line in status.read_text().splitlines()]
        assert ["Name:", "rcap-netns-0"] in lines
        return {int(line[1], 16) for line in lines if line[0].startswith("Cap")}

    run = listen(rcap, outside, "--netns", veth.near.name, "-i", "near0", "-z", "true")
    assert held(run) <= {0, NET_RAW}
    assert {int(thread["CapPrm"], 16) for thread in run.threads()} == {0}
    run = service(rcap, outside, "capture main: udp", settings=f"netns {veth.near.name}").run
    assert held(run) == {0, NET_RAW}


def test_the_service_follows_its_interface_and_joins_inside(rcap, outside, veth):
    def groups(namespace):
        return namespace.ip("maddress", "show", "dev", "near0")

    outside.ip("link", "set", "decoy0", "up")
    head = f"interface near0 netns {veth.near.name}\njoin 239.1.2.3\n"
    run = service(rcap, outside, head + "capture main: udp")
    assert "239.1.2.3" in groups(veth.near) and "239.1.2.3" in groups(outside)
    veth.near.ip("link", "del", "near0")
    run.run.wait_for_text(f"netns {veth.near.name}: near0: No such device exists; waiting")
    link = net.Link(veth.near, veth.far)
    env.wait_until(lambda: "239.1.2.3" in groups(link.near), "the group to be joined again")
    run.write(head + "join 239.1.2.4\ncapture main: udp\ncapture more: udp")
    run.ask("reload")
    assert "239.1.2.4" in groups(link.near)
    run.write(head.replace(veth.near.name, veth.far.name) + "capture main: udp")
    assert "a reload cannot change the interfaces" in run.attempt("reload").stderr
    link.send(PACKETS)
    run.stop()
    assert run.numbers("more") == list(range(5))


def test_a_link_that_bounces_is_an_outage(rcap, outside, veth):
    run = listen(rcap, outside, "--netns", veth.near.name, "-i", "near0")
    veth.near.ip("link", "set", "near0", "down")
    run.wait_for_text(f"netns {veth.near.name}: near0")
    veth.near.ip("link", "set", "near0", "up")
    env.wait_until(veth.is_up, "the link")
    veth.send(PACKETS)
    result = run.stop()
    assert result.frames == PACKETS and "had 1 outage" in result.stderr


@pytest.mark.parametrize("interface", ["eth0", "any"])
def test_a_capture_ends_with_its_container(rcap, outside, far, container, interface):
    run = listen(rcap, outside, "--netns", container.pid, "-i", interface, "udp")
    far.send("outer0", PACKETS)
    container.kill()
    result = run.finish(status=1)
    assert f"netns {container.pid}: the namespace has ended" in result.stderr
    assert [frame[-32:] for frame in result.frames] == [frame[-32:] for frame in PACKETS]


def test_the_service_lets_go_of_a_container_that_ends(rcap, outside, far, container):
    run = service(rcap, outside, f"interface eth0 netns {container.pid}\n"
                                 "join 239.1.2.3\ncapture main: udp")
    container.kill()
    run.run.wait_for_text(f"netns {container.pid}: the namespace has ended")
    env.wait_until(lambda: has_gone(far), "the namespace to be freed")
    run.ask("reload")
    run.stop()
    assert names(run.stats) == ["near0", f"eth0@{container.pid}"]
    assert not run.stats["sources"][1]["attached"]


def test_the_service_fails_when_its_last_namespace_is_deleted(rcap, outside, veth):
    run = service(rcap, outside, "capture main: udp", "--netns", veth.near.name)
    subprocess.run(["ip", "netns", "del", veth.near.name], check=True)
    subprocess.run(["ip", "netns", "add", veth.near.name], check=True)
    assert "no interface is left" in run.run.wait(1)


@pytest.mark.parametrize("args, message", [
    (["--netns", "99999999"], "there is no process 99999999"),
    (["--netns", "no-such"], "there is no network namespace named no-such"),
    (["--netns", ""], "is empty"),
    (["--netns", "/no/such"], "/no/such: No such file"),
    (["--netns", "/dev/null"], "/dev/null is not a network namespace"),
    (["--netns", "/proc/self/ns/uts"], "uts is not a network namespace"),
    (["--netns", "NEAR", "-i", "decoy0"], "decoy0: No such device"),
    (["--netns", "NEAR", "-i", "any"], "would record packets twice"),
    (["--netns", "NEAR", "--backend", "mlx5"], "has only the kernel path"),
    (["--netns", "NEAR", "--netns", "NEAR"], "once for each -i"),
    (["--netns", "NEAR", "-r", "x.pcap"], "only to a live capture"),
])
def test_a_refusal_names_its_cause(rcap, outside, veth, args, message):
    args = [veth.near.name if arg == "NEAR" else arg for arg in args]
    assert message in rcap.spawn("-i", "near0", *args, host=outside).wait(1)


def test_a_missing_privilege_is_named(rcap, outside, far, container, program):
    for netns, capability in (far.name, "CAP_SYS_ADMIN"), (container.pid, "CAP_SYS_PTRACE"):
        run = rcap.spawn("-i", "lo", "--netns", netns, host=outside, program=program,
                         prefix=users.become(64990))
        assert capability in run.wait(1)
