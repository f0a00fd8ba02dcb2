"""The model's hosts, cards, clocks and broken assumptions, judged by its own clients."""

import contextlib
import errno
import os
import struct
import subprocess
import time

import pytest

import env
import frames
from nicsim import switches
from nicsimrig import (HASH_IPV4, HASH_UDP, OTHER_MAC, OUT_OF_BUFFER, SNIFFER, Probe, Rig, ipv4,
                       ports)

pytestmark = pytest.mark.slow

DOWN, ACTIVE, INFINIBAND, ETHERNET = 1, 4, 1, 2
SNIFF = {"kind": SNIFFER, "flags": 0}
NET = "/sys/class/net"
PLAIN, SENT = frames.numbered(0), frames.numbered(1, outgoing=True, sport=frames.PORT)
ROCE = frames.numbered(2, dport=4791)
FOREIGN = frames.mac(OTHER_MAC) + PLAIN[6:]
SLACK_NS = 200_000_000


@pytest.fixture
def rig(near, far, request):
    with contextlib.closing(Rig(near, far, getattr(request, "param", ()))) as made:
        yield made


def started_with(*options):
    return pytest.mark.parametrize("rig", [options], indirect=True, ids=["started"])


def listing(rig, directory):
    return rig.sim.run("ls", directory).split()


@started_with(*switches("infiniband"))
def test_an_infiniband_port_refuses_raw_qps_and_still_feeds_the_host(rig):
    probe = Probe(rig.sim)
    assert probe.ask("port", 1) == [ACTIVE, INFINIBAND, 1]
    assert rig.sim.run("cat", "/sys/class/infiniband/mlx5_0/ports/1/link_layer") == "InfiniBand\n"
    assert probe.ask("qp", 0) == errno.EINVAL
    rig.send([PLAIN])
    assert rig.count_received() == 1


@started_with(*switches("vf"))
def test_a_virtual_function_sees_its_neighbours_only_if_trusted_and_promiscuous(rig):
    assert rig.sim.run("cat", f"{NET}/ens1/device/device", f"{NET}/ens1/device/physfn/device",
                       f"{NET}/ens1/device/physfn/virtfn0/device").split() == [
                           "0x1018", "0x1017", "0x1018"]
    probe = rig.probe_rule(**SNIFF)
    own = [PLAIN, frames.arp_request(1)]
    for trusted, promiscuous, others in (0, "on", []), (1, "off", []), (1, "on", [FOREIGN]):
        rig.sim.set(f"trusted={trusted}")
        rig.near.ip("link", "set", "ens1", "promisc", promiscuous)
        rig.send(own + [FOREIGN])
        assert probe.frames() == own + others


@started_with(*switches("second-port"))
def test_only_rules_on_the_second_port_get_frames(rig):
    assert rig.sim.run("cat", f"{NET}/ens1/dev_port") == "1\n"
    first, second = rig.probe_rule(), rig.probe_rule(args=["-p", 2])
    assert [first.ask("port", n)[0] for n in (1, 2)] == [DOWN, ACTIVE]
    rig.send([PLAIN] * 65)
    assert (len(first.frames()), len(second.frames())) == (0, 64)
    assert rig.sim.run("cat", OUT_OF_BUFFER, OUT_OF_BUFFER.replace("/1/", "/2/")) == "1\n0\n"


@started_with("--sibling", "ens0")
def test_two_functions_become_one_device_under_hardware_lag(rig):
    assert [listing(rig, f"{NET}/{name}/device/infiniband") for name in ("ens0", "ens1")] == [
        ["mlx5_0"], ["mlx5_1"]]
    idle, own = (rig.probe_rule(args=["-d", name]) for name in ("mlx5_0", "mlx5_1"))
    rig.send([PLAIN])
    assert (idle.frames(), own.frames()) == ([], [PLAIN])
    rig.sim.unplug(rdma_only=True)
    rig.sim.set("lag")
    rig.sim.plug()
    assert own.ask("async") == ["local catastrophic error"]
    assert listing(rig, "/sys/class/infiniband") == ["mlx5_bond_0"]
    assert listing(rig, f"{NET}/ens0/device/infiniband") == ["mlx5_bond_0"]
    assert "infiniband" not in listing(rig, f"{NET}/ens1/device/")
    bonded = rig.probe_rule()
    rig.send([PLAIN])
    assert bonded.frames() == [PLAIN]


def test_interfaces_stacked_on_the_port_show_their_real_links(rig):
    rig.near.ip("link", "add", "over0", "type", "bridge")
    rig.near.ip("link", "set", "ens1", "master", "over0")
    assert listing(rig, f"{NET}/over0/lower_ens1/device/infiniband") == ["mlx5_0"]
    assert os.path.basename(rig.sim.run("readlink", "-e", f"{NET}/ens1/master")) == "over0\n"
    rig.near.ip("link", "del", "over0")
    assert not {"master", "upper_over0", "brport"} & set(listing(rig, f"{NET}/ens1/"))


@started_with("--sibling", "ens0", *switches("lag"))
def test_a_bridge_can_stand_in_for_a_bond(rig):
    rig.add_bond("bond0", "ens0")
    assert rig.sim.run("cat", f"{NET}/bond0/bonding/slaves") == "ens0 ens1\n"
    assert listing(rig, f"{NET}/bond0/lower_ens0/device/infiniband") == ["mlx5_bond_0"]
    assert "bonding" in listing(rig, f"{NET}/ens1/master/")
    probe = rig.probe_rule()
    rig.send([PLAIN])
    assert probe.frames() == [PLAIN]


def test_only_sniffers_see_this_hosts_roce(rig):
    sniffer, rule = rig.probe_rule(**SNIFF), rig.probe_rule()
    passing = frames.mac(OTHER_MAC) + ROCE[6:]
    reply = frames.numbered(3, sport=4791, outgoing=True)
    rig.send([ROCE, passing])
    rig.sim.transmit([reply])
    rig.sim.settle()
    assert (sniffer.frames(), rule.frames()) == ([ROCE, passing, reply], [passing])
    counters = rig.near.describe("ens1")["stats64"]
    assert (counters["rx"]["packets"], counters["tx"]["packets"]) == (0, 0)
    assert rig.far.describe("far0")["stats64"]["rx"]["packets"] == rig.sim.port()["roce"] == 1


@started_with(*switches("roce-off"))
def test_with_roce_off_its_frames_are_ordinary(rig):
    probe = rig.probe_rule()
    assert probe.ask("port", 1) == [ACTIVE, ETHERNET, 0]
    rig.send([ROCE])
    assert (probe.frames(), rig.count_received()) == ([ROCE], 1)


def test_firmware_refuses_each_feature_that_it_lacks(rig):
    probe = rig.probe()
    for name, attempt in {"no-raw-qp": lambda: probe.ask("qp", 0),
                          "no-free-running": lambda: probe.ask("qp", 0),
                          "no-dont-trap": probe.flow,
                          "no-sniffer": lambda: probe.flow(**SNIFF),
                          "no-counted-copies": lambda: probe.flow(counted=True)}.items():
        rig.sim.set(name)
        assert attempt() == errno.EOPNOTSUPP, name
        assert probe.flow(flags=0) == 0
        rig.sim.set(f"{name}=0")
        assert attempt() == 0, name
    rig.sim.set("no-counters", "no-striding")
    assert Probe(rig.sim).process.wait(env.PATIENCE_S) == 1
    assert [command["errno"] for command in rig.sim.commands()
            if command["name"] == "create_counters" and "errno" in command] == [errno.EOPNOTSUPP]
    client = rig.start_client(stderr=subprocess.PIPE)
    assert "striding_rq_caps" in client.communicate(timeout=env.PATIENCE_S)[1]


@started_with(*switches("table-entries=2"))
def test_a_small_table_fills(rig):
    probe = rig.probe()
    assert [probe.flow(ports(dst=(n, 0xFFFF))) for n in range(3)] == [0, 0, errno.ENOSPC]
    assert [probe.ask("unflow", 0), probe.flow(ports())] == [0, 0]


def test_the_time_of_day_can_be_stepped(rig):
    probe = rig.probe_rule()
    for settings, ahead_s in ((["clock-offset-ms=160000"], 160), (["clock-offset-ms=0", "tai"], 37),
                              (["clock-offset-ms=-40000"], -3)):
        rig.sim.set(*settings)
        before_ns = time.time_ns()
        rig.send([PLAIN])
        stamp_ns = probe.ask("poll")[0]["time_ns"] - ahead_s * 10**9
        assert before_ns - SLACK_NS < stamp_ns < time.time_ns() + SLACK_NS


@started_with(*switches("drift-ppm=-500000", "clock-khz=1000000"))
def test_the_ticks_drift(rig):
    def stamp():
        before_ns = time.monotonic_ns()
        rig.send([PLAIN])
        after_ns = time.monotonic_ns()
        return before_ns, probe.ask("poll")[0]["stamp"], after_ns

    probe = rig.probe_rule()
    first = stamp()
    time.sleep(0.05)
    last = stamp()
    assert last[0] - first[2] <= 2 * (last[1] - first[1]) <= last[2] - first[0]


@started_with(*switches("stamp-gap-ns=100", "clock-khz=1000000"))
def test_a_burst_is_stamped_a_fixed_gap_apart(rig):
    probe = rig.probe_rule()
    rig.sim.hold()
    rig.send(frames.stream(50))
    rig.sim.release()
    times_ns = [entry["time_ns"] for entry in probe.ask("poll")]
    assert times_ns == list(range(times_ns[0], times_ns[0] + 5000, 100))


@pytest.mark.parametrize("name, args", [("no-free-running", ["-w"]), ("real-time-stamps", [])])
def test_real_time_stamps_are_seconds_and_nanoseconds(rig, name, args):
    rig.sim.set(name, "tai")
    probe = rig.probe_rule(args=args)
    before_ns = time.time_ns()
    rig.send([PLAIN])
    seconds, nanoseconds = divmod(probe.ask("poll")[0]["stamp"], 1 << 32)
    assert nanoseconds < 10**9
    assert before_ns - SLACK_NS < (seconds - 37) * 10**9 + nanoseconds < time.time_ns() + SLACK_NS


def test_each_broken_assumption_changes_what_a_queue_gets(rig):
    one_tag, two_tags = frames.tagged(PLAIN, 5), frames.tagged(PLAIN, 5, 6)
    first, later = frames.fragments(0)[:2]
    extended = frames.ip_frame(6, frames.DESTINATION_OPTIONS, struct.pack("!BB6x", frames.UDP, 0)
                               + frames.transport(frames.UDP, 1, frames.PORT, b""))
    by_port, by_protocol, sniffer = [([ports()], {})], [([ports(dst=(0, 0))], {})], [([], SNIFF)]
    cases = [
        ("parsed-tags=1", by_port, [one_tag, two_tags], [one_tag, two_tags], [one_tag]),
        ("parsed-tags=0", by_port, [PLAIN, one_tag], [PLAIN, one_tag], [PLAIN]),
        ("fragments-match-ports", by_port, [first, later], [], [first]),
        ("fragments-miss-protocol", by_protocol, [first, later], [first, later], []),
        ("extensions-hide-ports", by_port, [extended], [extended], []),
        ("overlap-duplicates", by_port + [([ipv4()], {})], [PLAIN], [PLAIN], [PLAIN] * 2),
        ("rules-see-sent", by_port, [SENT], [], [SENT]),
        ("rules-see-roce", by_protocol, [ROCE], [], [ROCE]),
        ("sniffer-misses-sent", sniffer, [SENT], [SENT], []),
        ("sniffer-misses-roce", sniffer, [ROCE], [ROCE], []),
        ("sniffer-duplicates", sniffer, [PLAIN], [PLAIN], [PLAIN] * 2),
        ("strips-tag", by_port, [two_tags], [two_tags], [frames.tagged(PLAIN, 6)]),
        ("keeps-fcs", by_port, [PLAIN], [PLAIN], [PLAIN + b"\xfc" * 4]),
        ("corrupts-bytes", by_port, [PLAIN], [PLAIN], [PLAIN[:-1] + bytes([PLAIN[-1] ^ 1])]),
        ("loses-every=2", by_port, [PLAIN, one_tag], [PLAIN, one_tag], [PLAIN]),
    ]
    for setting, rules, sent, usual, broken in cases:
        probe = rig.probe()
        assert not any([probe.flow(*specs, **attributes) for specs, attributes in rules])
        name = setting.split("=")[0]
        for change, expected in (setting, broken), (f"{name}={2 * (name == 'parsed-tags')}", usual):
            rig.sim.set(change)
            (rig.send_out if sent == [SENT] else rig.send)(sent)
            rig.sim.settle()
            assert probe.frames() == expected, change
        assert probe.ask("close") == 0


def test_dont_trap_can_trap(rig):
    rig.sim.set("dont-trap-traps")
    probe = rig.probe_rule()
    rig.send([PLAIN])
    assert (probe.frames(), rig.count_received()) == ([PLAIN], 0)


def test_asymmetric_rss_leaves_the_destination_out(rig):
    probe = rig.probe(hash_fields=HASH_IPV4 | HASH_UDP)
    assert probe.flow() == 0
    for setting, distinct in ("asymmetric-rss=0", 3), ("asymmetric-rss", 2):
        rig.sim.set(setting)
        rig.send([PLAIN, frames.numbered(0, dport=53), frames.numbered(0, sport=53)])
        assert len({entry["hash"] for entry in probe.ask("poll")}) == distinct


def test_counters_and_events_can_stick(rig):
    rig.sim.set("counters-stuck", "out-of-buffer-stuck", "arming-ignored")
    probe = rig.probe_rule(counted=True)
    assert probe.ask("arm") == 0
    rig.send([PLAIN] * 65)
    assert rig.sim.queues()[0].items() >= {"packets": 64, "drops": 1, "events": 0}.items()
    assert (probe.ask("count"), rig.sim.run("cat", OUT_OF_BUFFER)) == ([0, 0], "0\n")


@pytest.mark.parametrize("name, failed_check", [
    ("wrong-wqe-counter", "wqe_counter"), ("wrong-wqe-id", "wqe_id"), ("no-fillers", "wqe_counter"),
])
def test_the_striding_client_notices_a_different_walk(rig, name, failed_check):
    stream = "-n", 30, "-s", 1514, "-f", 1
    rig.sim.set(name)
    client = rig.client(*stream, stderr=subprocess.PIPE)
    rig.blast(*stream)
    assert failed_check in client.communicate(timeout=env.PATIENCE_S)[1]
