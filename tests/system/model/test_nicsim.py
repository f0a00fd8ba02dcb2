"""The model adapter, judged by programs that are not rcap."""

import contextlib
import errno
import json
import os
import re
import signal
import struct
import subprocess
import time

import pytest

import env
import frames
import nicsim
from nicsimrig import (DROP, HASH_IPV4, HASH_IPV6, HASH_TCP, HASH_UDP, OTHER_MAC, OUT_OF_BUFFER,
                       PIPES, SNIFFER, Probe, Rig, eth, ipv4, ipv6, ports, read_line, tag, totals)

pytestmark = pytest.mark.slow

PROBE_KEY = 0x6D5A56DA255B0EC24167253D43A38FB0D0CA2BCBAE7B30B477CB2DA38030F20C6A42B73BBEAC01FA


@pytest.fixture
def rig(near, far, request):
    with contextlib.closing(Rig(near, far, getattr(request, "param", ()))) as made:
        yield made


def nicsim_command(*command):
    return [env.built("nicsim"), "--netdev", "ens1", "--wire", "near0", "--", *command]


def test_it_gives_the_commands_status_and_leaves_nothing_behind(veth):
    def surroundings():
        wire = veth.near.describe("near0")
        with open("/proc/self/mountinfo") as mounts:
            return (wire["flags"], wire["mtu"], "nicsim" in mounts.read(),
                    os.path.exists("/dev/infiniband"), veth.near.run("ls", "/sys/class/net"))

    before = surroundings()
    process = veth.near.spawn(*nicsim_command("sh", "-c", "echo; read -r _; exit 7"), **PIPES)
    read_line(process)
    assert "NOARP" in veth.near.describe("near0")["flags"]
    assert "UP" not in veth.near.describe("ens1")["flags"]
    process.stdin.close()
    assert process.wait(env.PATIENCE_S) == 7
    assert surroundings() == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_signals_reach_the_command(veth, number):
    process = veth.near.spawn(*nicsim_command("sh", "-c", "echo; exec sleep 100"), **PIPES)
    read_line(process)
    process.send_signal(number)
    assert process.wait(env.PATIENCE_S) == 128 + number


@pytest.mark.parametrize("args, status, text", [
    (["--netdev", "ens1", "--", "true"], 125, "usage"),
    (["--netdev", "ens1", "--wire", "absent0", "--", "true"], 125, "absent0"),
    (["--set", "bogus"], 125, "--set bogus: no such switch"),
    (["--fail", "any:EIO"], 125, "COMMAND:ERRNO"),
    (["--netdev", "lo", "--wire", "near0", "--", "true"], 125, "cannot make the interface lo"),
    (["--netdev", "ens1", "--wire", "near0", "--", "/absent"], 127, "cannot run /absent"),
])
def test_bad_arguments_are_named(veth, args, status, text):
    process = veth.near.spawn(env.built("nicsim"), *args, stderr=subprocess.PIPE, text=True)
    assert text in process.communicate(timeout=env.PATIENCE_S)[1]
    assert process.returncode == status


def test_the_device_is_at_the_usual_paths_under_a_bare_unshare(near):
    look = ("cd /sys/class/net; ls ens1/device/infiniband; ls /dev/infiniband; "
            f"cat ens1/dev_port ens1/device/numa_node {OUT_OF_BUFFER} ens1/mtu far0/mtu")
    start = 'ip link add near0 type veth peer name far0 mtu 1234 && exec "$@"'
    seen = near.run("unshare", "--net", "sh", "-c", start, "sh", *nicsim_command("sh", "-c", look))
    assert seen.split() == ["mlx5_0", "uverbs0", "0", "0", "0", "1500", "1234"]


def test_ibv_devinfo_finds_an_ethernet_port(rig):
    env.need_tools("ibv_devinfo")
    report = rig.sim.run("ibv_devinfo", "-v")
    for line in r"hca_id:\s+mlx5_0", r"state:\s+PORT_ACTIVE", r"link_layer:\s+Ethernet":
        assert re.search(line, report)
    rig.near.ip("link", "set", "ens1", "down")
    assert "PORT_DOWN" in rig.sim.run("ibv_devinfo")


def test_raw_ethernet_bw_counts_every_frame(rig):
    env.need_tools("raw_ethernet_bw")
    count = 2000
    server = rig.sim.spawn("raw_ethernet_bw", "--server", "-F", "-n", count, "-s", 1024,
                           "--source_mac", frames.NEAR_MAC, stdout=subprocess.PIPE, text=True)
    rig.sim.set_lossless()
    env.wait_until(lambda: rig.sim.rules() and rig.sim.queues()[0]["state"] == "ready", "its rule")
    rig.send(frames.stream(count, 1020))
    assert re.search(rf"^ *1024 +{count} ", server.communicate(timeout=env.PATIENCE_S)[0], re.M)
    assert server.returncode == 0
    assert rig.sim.port()["trapped"] == rig.sim.queues()[0]["packets"] == count


@pytest.mark.parametrize("size, count", [("imix", 20000), (9018, 500)])
def test_the_striding_client_gets_every_byte_over_many_laps(rig, size, count):
    stream = "-n", count, "-s", size, "-f", 64
    client = rig.client(*stream, "-d")
    rig.sim.set_lossless()
    rig.blast(*stream)
    seen, queues = totals(client), rig.sim.queues()
    assert seen["packets"] == count
    assert seen["fillers"] == sum(queue["fillers"] for queue in queues) > 0
    assert len(queues) == 2 and all(queue["laps"] > 5 for queue in queues)
    commands = rig.sim.commands()
    assert [command["name"] for command in commands if "destroy" in command["name"]][:3] == [
        "destroy_flow", "destroy_qp", "destroy_rwq_ind_table"]
    assert commands[-1] == {"pid": client.pid, "name": "close", "left": 0}


def test_a_released_burst_fills_the_ring_and_the_rest_is_counted(rig):
    ring, extra = 4 * 512, 52
    client = rig.client("-n", ring, "-s", 64)
    rig.sim.set_out_of_buffer(2**32 - 2)
    rig.sim.hold()
    rig.blast("-n", ring + extra, "-s", 64)
    rig.sim.settle()
    assert rig.sim.port()["received"] == 0
    assert rig.sim.release() == ring + extra
    assert totals(client)["packets"] == ring
    assert sum(queue["drops"] for queue in rig.sim.queues()) == extra
    assert rig.sim.run("cat", OUT_OF_BUFFER) == f"{extra - 2}\n"


def test_fast_forward_takes_a_client_to_both_wraps(rig):
    stream = "-n", 5000, "-s", "imix", "-f", 64
    client = rig.client(*stream)
    fed = rig.sim.fast_forward(wqes_short=6, cqes_short=100)
    for queue in rig.sim.queues():
        assert queue["wqes_done"] == nicsim.WQE_COUNTER_WRAP - 6
        assert queue["cqes"] == nicsim.CQ_INDEX_WRAP - 100
    rig.sim.set_lossless()
    rig.blast(*stream)
    assert totals(client).items() >= {"packets": 5000, "others": fed}.items()
    for queue in rig.sim.queues():
        assert queue["wqes_done"] > nicsim.WQE_COUNTER_WRAP and queue["cqes"] > nicsim.CQ_INDEX_WRAP


@pytest.mark.parametrize("misuse, kinds", [
    ("early-doorbell", {"no_doorbell"}),
    ("small-cq", {"cq_overrun"}),
    ("verbs-post", {"bad_wqe"}),
    ("extra-wqe", {"rq_doorbell"}),
    ("early-index", {"cq_index"}),
    ("early-deregister", {"memory_deregistered", "bad_wqe"}),
    ("early-unmap", {"memory_freed"}),
])
def test_a_misuse_is_caught(rig, misuse, kinds):
    client = rig.client("-F", misuse)
    rig.send(frames.stream(100))
    assert set(rig.sim.take_violations()) == kinds
    if misuse == "small-cq":
        assert read_line(client) == "CQ error"
    if misuse == "early-doorbell":
        assert rig.sim.state()["out_of_buffer"] == 100


def test_arming_without_the_uar_gives_no_event(rig):
    rig.client("-F", "half-armed")
    rig.send(frames.stream(10))
    queues = rig.sim.queues()
    assert sum(queue["packets"] for queue in queues) == 10
    assert not any(queue["events"] for queue in queues)


def test_each_arming_gives_one_event(rig):
    probe = rig.probe()
    assert probe.flow() == 0
    for armings in range(1, 7):
        assert probe.ask("arm") == 0
        rig.send(frames.stream(1))
        rig.send(frames.stream(1))
        assert rig.sim.queues()[0]["events"] == armings
        assert probe.ask("event") == 0
        assert len(probe.frames()) == 2


@pytest.mark.parametrize("traps", [False, True])
def test_a_trapping_rule_starves_the_host_until_its_owner_is_killed(rig, traps):
    client = rig.client(*["-T"] * traps)
    client.send_signal(signal.SIGSTOP)
    assert [rule["action"] for rule in rig.sim.rules()] == ["trap" if traps else "copy"]
    rig.send(frames.stream(10))
    assert rig.count_received() == (0 if traps else 10)
    client.kill()
    client.wait()
    assert rig.sim.rules() == []
    rig.send(frames.stream(5))
    assert rig.count_received() == (5 if traps else 15)


def test_closing_the_device_removes_its_rules(rig):
    probe = rig.probe()
    assert probe.flow(flags=0) == 0
    assert probe.ask("unqp", 0) == errno.EBUSY
    assert probe.ask("close") == 0
    assert rig.sim.state()["contexts"] == rig.sim.rules() == []


def test_rules_see_through_tags_and_extension_headers_but_not_into_fragments(rig):
    probe = rig.probe()
    assert probe.flow(ipv4(), ports(), counted=True) == 0
    assert probe.flow(ipv6(), ports(), counted=True) == 0
    options = struct.pack("!BB6x", frames.UDP, 0)
    matching = [frames.numbered(1), frames.numbered(2, version=6), frames.numbered(3, tags=[5]),
                frames.numbered(4, tags=[(frames.DOT1AD, 0), 6]), frames.numbered(5, 9018),
                frames.ip_frame(6, frames.DESTINATION_OPTIONS,
                                options + frames.transport(frames.UDP, 1, frames.PORT, b""))]
    others = [frames.numbered(6, dport=53), frames.numbered(7, protocol=frames.TCP),
              frames.arp_request(8), *frames.fragments(9), *frames.fragments(12, version=6)]
    rig.send(others + matching)
    rig.send_out([frames.numbered(15)])
    rig.sim.settle()
    assert probe.frames() == matching
    assert probe.ask("count") == [len(matching), sum(map(len, matching))]
    assert rig.count_received() == len(matching + others)
    assert [probe.ask("unflow", 0), probe.ask("unflow", 1)] == [0, 0]
    assert probe.ask("count") == errno.EINVAL


def test_a_transport_spec_that_masks_no_port_matches_fragments(rig):
    probe = rig.probe()
    assert probe.flow(ports(dst=(0, 0))) == 0
    pieces = frames.fragments(0) + frames.fragments(3, version=6)
    rig.send(pieces + frames.fragments(6, protocol=frames.TCP))
    assert probe.frames() == pieces


def test_a_vlan_mask_needs_a_c_tag(rig):
    probe = rig.probe()
    assert probe.flow(eth(vlan=(0, 0x0FF0)), tag(77)) == 0
    sent = [frames.numbered(0, tags=tags) for tags in ([], [16], [(frames.DOT1AD, 5)], [5])]
    rig.send(sent)
    assert [(entry["tag"], entry["data"]) for entry in probe.ask("poll")] == [(77, sent[3].hex())]


@pytest.mark.parametrize("first, second, copies, to_host", [
    ({"priority": 0}, {"priority": 1}, [1, 1], 1),
    ({"priority": 0}, {"priority": 0}, [1, 1], 1),
    ({"priority": 0}, {"priority": 0, "flags": 0}, [1, 1], 0),
    ({"priority": 1}, {"priority": 0, "flags": 0}, [0, 1], 0),
    ({"kind": SNIFFER, "flags": 0}, {"flags": 0}, [1, 1], 0),
], ids=["two-priorities", "merged", "copy-then-trap", "trap-then-copy", "sniffer"])
def test_processes_share_the_tables(rig, first, second, copies, to_host):
    probes = rig.probe(), rig.probe()
    assert [probes[0].flow(ports(), **first), probes[1].flow(ports(), **second)] == [0, 0]
    rig.send(frames.stream(1))
    assert [len(probe.frames()) for probe in probes] == copies
    assert rig.count_received() == to_host


def test_overlapping_rules_at_one_priority_hide_frames_from_each_other(rig):
    probes = rig.probe(), rig.probe()
    assert [probes[0].flow(ports()), probes[1].flow(ipv4())] == [0, 0]
    rig.send(frames.stream(1))
    assert sum(len(probe.frames()) for probe in probes) == 1


def test_drop_overrides_dont_trap(rig):
    probe = rig.probe()
    assert probe.flow(ports(), DROP, counted=True) == 0
    rig.send(frames.stream(3))
    assert (probe.frames(), rig.count_received(), probe.ask("count")[0]) == ([], 0, 3)


def test_bad_rules_get_the_kernels_errno(rig):
    probe = rig.probe()
    assert probe.flow(ports(), tag(1)) == 0
    assert probe.flow(ports(), tag(2)) == errno.EEXIST
    assert probe.flow(priority=16) == errno.ENOMEM
    assert probe.flow(ipv4(ttl=(1, 0xFF))) == errno.EOPNOTSUPP
    for specs in ([ports(dst=(3, 2))], [tag(1 << 24)], [eth((0x0800, 0xFF00))], [ipv4()] * 11,
                  [eth((frames.IPV6, 0xFFFF)), ipv4()], [ipv4((frames.TCP, 0xFF)), ports()]):
        assert probe.flow(*specs) == errno.EINVAL, specs
    assert probe.ask("qp", HASH_IPV4 | HASH_IPV6) == errno.EINVAL
    assert probe.ask("qp", HASH_IPV4 | HASH_TCP | HASH_UDP) == errno.EINVAL
    assert len(rig.sim.rules()) == 1


def test_a_table_runs_out_of_room_for_new_masks(rig):
    probe = rig.probe()
    room = 6 + (65536 - 6 * 9362)
    for mask in range(1, room + 1):
        probe.order_flow(ports(dst=(0, mask)))
    assert not any(json.loads(probe.process.stdout.readline()) for _ in range(room))
    assert probe.flow(ports(dst=(0, room + 1))) == errno.ENOSPC
    assert probe.flow(ports(dst=(1, 1))) == 0
    assert probe.flow(ports(dst=(0, room + 1)), priority=1) == 0


def toeplitz(*addresses, sport=None, dport=None):
    data = b"".join(map(frames.address, addresses))
    data += struct.pack("!HH", sport, dport) if sport else b""
    result = 0
    for at, bit in enumerate("".join(f"{byte:08b}" for byte in data)):
        result ^= int(bit) * (PROBE_KEY >> (320 - 32 - at) & 0xFFFFFFFF)
    return result


def test_the_reference_hash_gives_microsofts_published_values():
    assert toeplitz("66.9.149.187", "161.142.100.80") == 0x323E8FC2
    assert toeplitz("3ffe:2501:200:1fff::7", "3ffe:2501:200:3::1", sport=2794,
                    dport=1766) == 0x40207D3D


@pytest.mark.parametrize("fields, version, other", [(HASH_IPV4, 4, 6), (HASH_IPV6, 6, 4)])
def test_rss_hashes_the_fields_that_apply(rig, fields, version, other):
    probe = rig.probe(hash_fields=fields | HASH_TCP)
    assert probe.flow() == 0
    rig.send([frames.numbered(0, protocol=frames.TCP, version=version, sport=2794),
              frames.numbered(1, protocol=frames.UDP, version=version),
              frames.fragments(2, protocol=frames.TCP, version=version)[0],
              frames.numbered(3, protocol=frames.TCP, version=other)])
    ends = frames.FAR_IP[version], frames.NEAR_IP[version]
    assert [entry["hash"] for entry in probe.ask("poll")] == [
        toeplitz(*ends, sport=2794, dport=frames.PORT), toeplitz(*ends), toeplitz(*ends), 0]


@pytest.mark.parametrize("capabilities, qp, pin", [
    ("-all", errno.EPERM, errno.ENOMEM),
    ("-all,+net_raw", 0, errno.ENOMEM),
    ("-all,+net_raw,+ipc_lock", 0, 0),
])
def test_capabilities_and_the_locked_memory_limit_are_enforced(rig, capabilities, qp, pin):
    env.need_tools("prlimit", "setpriv")
    probe = Probe(rig.sim, "prlimit", f"--memlock={4 << 20}", "setpriv", "--inh-caps=-all",
                  f"--bounding-set={capabilities}")
    assert probe.ask("qp", 0) == qp
    assert probe.ask("pin", 2 << 20) == 0
    assert probe.ask("pin", 2 << 20) == pin


@pytest.mark.parametrize("rig", [["--clock-ticks", 2**41 - 1000]], indirect=True)
def test_a_sniffer_sees_a_request_and_then_the_hosts_reply_in_utc(rig):
    slack_ns = 1_000_000
    probe = rig.probe()
    assert probe.flow(ports(), kind=SNIFFER, flags=0) == 0
    rig.near.ip("address", "add", f"{frames.NEAR_IP[4]}/24", "dev", "ens1")
    before_ns = time.time_ns()
    rig.send([frames.arp_request(0)])
    request, reply = probe.ask("poll")
    assert [entry["data"][40:44] for entry in (request, reply)] == ["0001", "0002"]
    times_ns = [before_ns - slack_ns, request["time_ns"], reply["time_ns"]]
    assert times_ns == sorted(times_ns)
    env.wait_until(lambda: probe.ask("clock") > reply["time_ns"] + slack_ns, "the clock to move")
    assert probe.ask("clock") < time.time_ns() + slack_ns


def test_the_port_obeys_the_interfaces_settings(rig):
    foreign = frames.mac(OTHER_MAC) + frames.numbered(0)[6:]
    rig.near.ip("link", "set", "ens1", "mtu", 1500)
    rig.send([frames.numbered(0, 1518), frames.numbered(0, 1519), foreign])
    rig.near.ip("link", "set", "ens1", "promisc", "on")
    rig.send([foreign])
    rig.near.ip("link", "set", "ens1", "down")
    rig.send([foreign])
    expected = {"received": 5, "to_host": 2, "oversize": 1, "foreign": 1, "down": 1}
    assert rig.sim.port().items() >= expected.items()


def test_sent_frames_keep_their_tags(rig):
    sent = [frames.numbered(0, 9014, outgoing=True, tags=[7]),
            frames.numbered(1, outgoing=True, tags=[(frames.DOT1AD, 8), 9])]
    other = nicsim.NicSim(rig.far, rig.far_interface, "ens2")
    with contextlib.closing(other):
        rig.far.ip("link", "set", "ens2", "mtu", 9000, "up")
        probe = Probe(other)
        assert [probe.ask("qp", 0), probe.flow()] == [0, 0]
        rig.send_out(sent)
        rig.sim.settle()
        other.settle()
        assert probe.frames() == sent


@pytest.mark.parametrize("rig, version, flags", [
    ([], 4, ["-R"]), ([], 6, ["--bidir"]), (["--tso"], 4, []), (["--tso"], 6, []),
], indirect=["rig"])
def test_iperf3_runs_with_the_offloads_on(rig, version, flags):
    env.need_tools("iperf3")
    rig.set_mtu(1500)
    rig.add_addresses()
    server = rig.far.spawn("iperf3", "-s", "-1", "--forceflush", **PIPES)
    env.wait_until(lambda: f":{frames.PORT}" in rig.far.run("ss", "-ltn"), "the server")
    rig.sim.run("iperf3", "-c", frames.FAR_IP[version], "-n", "8M", *flags)
    assert server.wait(env.PATIENCE_S) == 0
    port = rig.sim.port()
    assert port["oversize"] == 0 and port["received"] + port["sent"] > (8 << 20) // 1514 // 2
    for end in rig.near, rig.far:
        counters = json.loads(end.run("nstat", "-asjz", "*InCsumErrors"))["kernel"]
        assert counters and not any(counters.values())


def test_bad_control_commands_are_refused(rig):
    for words in (["bogus"], [], ["hold", 1], ["release", "x"], ["out-of-buffer", 2**32], ["join"],
                  ["fast-forward", 0, 0], ["fast-forward", 1, 1], ["set"], ["set", "no"],
                  ["set", "vf"], ["set", "lag"], ["set", "tai=2"], ["set", "drift-ppm"],
                  ["fail", "reg_mr"], ["fail", "bogus:5"], ["fail", "any:5:0"], ["error-cqe", 0],
                  ["bad-cqe", "x"], ["cq-error"], ["wq-fatal"], ["device", "x"],
                  ["bond", "lo"], ["transmit", 12]):
        with pytest.raises(nicsim.ControlError):
            rig.sim.ask(*words)
