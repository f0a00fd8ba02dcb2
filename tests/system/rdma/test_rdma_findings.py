"""What rcap rdma names as the cause of a slow job, its sums for each host, and the time paused."""

import json
import random
import struct
from collections import Counter

import pytest

import env
import frames
import rdma_fabrics as fabrics
from pcapngfile import Blocks
from rdma_fabrics import SECOND, TIMEOUT, TRIP, US, Qp

QUANTUM_AT_100G_NS = 5.12
SWITCH = "02:00:00:00:00:fa"


@pytest.fixture
def rdma(host, workdir):
    def run(tape, *args):
        (workdir / "in").write_bytes(tape if isinstance(tape, bytes) else fabrics.pcap(tape))
        return host.run(env.built("rcap"), "rdma", "-r", workdir / "in", *args)

    return run


@pytest.fixture
def report(rdma):
    return lambda tape, *args: json.loads(rdma(tape, "--json", *args))


@pytest.fixture
def named(report):
    """Each finding's kind and hosts, by their numbers."""
    return lambda tape: [
        (each["kind"], *(number(each[key]) for key in ("host", "peer") if each.get(key)))
        for each in report(tape)["findings"]]


def address(n):
    return f"10.0.{n >> 8}.{n & 255}"


def number(text):
    return int.from_bytes(fabrics.packed(text)[2:], "big")


def connect(pairs):
    return {pair: Qp(n, tuple(map(address, pair))) for n, pair in enumerate(pairs)}


def ring(count):
    return connect((n, (n + 1) % count) for n in range(count))


def star(count):
    return connect((0, n) for n in range(1, count))


def mesh(count):
    return connect((a, b) for a in range(count) for b in range(count) if a != b)


def traffic(qps, delay_us=lambda source, to: 20, rounds=12):
    return [item for _ in range(rounds) for pair, qp in qps.items()
            for item in qp.clean(delay=int(delay_us(*pair) * US) - US)]


def lose(qps, pairs, times=1):
    return [item for pair in pairs for _ in range(times) for item in qps[pair].lossy()]


def pause(quanta, mac=SWITCH, priority=3):
    """With no priority, it is for the whole link."""
    head = bytes.fromhex("0180c2000001" + mac.replace(":", "") + "8808")
    if priority is None:
        return (head + struct.pack("!HH", 1, quanta)).ljust(60, b"\0")
    times = (quanta * (each == priority) for each in range(8))
    return (head + struct.pack("!10H", 0x0101, 1 << priority, *times)).ljust(60, b"\0")


def mac_of(n):
    return "0200" + fabrics.packed(address(n)).hex()


@pytest.mark.parametrize("shape", [ring, star, mesh])
@pytest.mark.parametrize("count", [3, 4, 9])
def test_a_slow_host_is_named_and_an_even_fabric_is_not(named, shape, count):
    rng = random.Random(count)
    assert named(traffic(shape(count), lambda *_: rng.uniform(8, 25))) == []
    assert named(traffic(shape(count), lambda _, to: rng.uniform(8, 25) + 200 * (to == 2))) == [
        ("slow_host", 2)]


def test_the_host_of_the_capture_is_no_measure_but_is_judged(named):
    def seen_on_0(own_us):
        qps = connect([(0, 1), (0, 2), (1, 0), (2, 0)])
        return traffic(qps, lambda _, to: 90 if to else own_us)

    assert named(seen_on_0(1)) == []
    assert named(seen_on_0(900)) == [("slow_host", 0)]


def test_distance_and_a_few_stalls_make_no_host_slow(named):
    assert named(traffic(ring(32), lambda _, to: 16 if to % 8 == 0 else 3)) == []
    assert named(traffic(connect([(0, 1), (1, 0), (2, 3), (3, 2)]),
                         lambda _, to: 60 if to % 2 else 1)) == []
    qps = ring(8)
    assert named(traffic(qps) + qps[1, 2].clean(delay=50_000 * US)) == []
    qps = ring(8)
    assert named(traffic(qps, lambda *_: 3, rounds=4) + qps[1, 2].clean(4, delay=50 * US)) == []


def test_several_slow_hosts_come_slowest_first_and_a_slow_path_blames_no_host(named):
    assert named(traffic(ring(16), lambda _, to: {3: 200, 9: 900, 10: 400}.get(to, 20))) == [
        ("slow_host", 9), ("slow_host", 10), ("slow_host", 3)]
    assert named(traffic(mesh(5), lambda *pair: 900 if pair == (1, 3) else 20)) == [
        ("slow_path", 1, 3)]


def test_one_slow_qp_is_a_slow_path_and_no_slow_host(report):
    qps = [Qp(n, (address(0), address(1))) for n in range(4)]
    tape = [item for n, qp in enumerate(qps) for item in qp.clean(12, delay=(20, 900)[n == 2] * US)]
    for others in [], traffic(connect((0, n) for n in range(2, 9))):
        [finding] = report(tape + others)["findings"]
        assert (finding["kind"], finding["evidence"]["qp"]) == ("slow_path", qps[2].pair[1])
        assert "qp 0x2d2 is slow: its ACKs take 901 us, against 21 us for 3" in finding["text"]


def test_a_slow_host_does_not_make_its_peer_look_slow(named):
    qps = connect([*ring(8), *(pair[::-1] for pair in ring(8))])
    tape = traffic(qps, lambda source, to: 400 if to == 3 else 300 if source == 3 else 10)
    assert named(tape + qps[3, 4].clean(20, delay=300 * US)) == [("slow_host", 3)]


def test_a_receiver_that_is_not_ready_is_slow_and_not_lossy(report):
    qps = ring(8)
    tape, qp = traffic(qps), qps[4, 5]
    for _ in range(5):
        sent = qp.write()
        not_ready = qp.packet(17, qp.psn - 1, qp.aeth(0x20 | 14), back=True)
        tape += [*sent, TRIP, not_ready, 1280 * US, sent[-1], TRIP, qp.ack()]
    [finding] = report(tape)["findings"]
    assert (finding["kind"], finding["host"]) == ("slow_host", address(5))
    assert finding["evidence"] == dict(rnr_naks=5, rnr_wait_us=5 * 1280, hosts=1)


@pytest.mark.parametrize("shape, lossy, expected", [
    (ring, [(3, 4)], [(3, 4)]),
    (ring, [(3, 4), (4, 5)], [(4,)]),
    (ring, [(1, 2), (5, 6)], [(1, 2), (5, 6)]),
    (mesh, [(n, 6) for n in range(6)], [(6,)]),
    (star, [(0, 2), (0, 5)], [(0, 2), (0, 5)]),
    (star, [(0, n) for n in range(1, 8)], [(0,)]),
    (ring, list(ring(8)), [()]),
], ids=["a path", "a link", "two paths", "a link of many paths", "two peers", "own link", "all"])
def test_loss_is_put_down_to_what_its_paths_share(named, shape, lossy, expected):
    qps = shape(8)
    tape = traffic(qps, rounds=3) + lose(qps, lossy, 3)
    assert sorted(named(tape)) == [("lossy_path", *hosts) for hosts in expected]


def test_a_lossy_path_stands_out_from_loss_everywhere(report):
    qps = ring(16)
    worst, rest = report(traffic(qps) + lose(qps, qps) + lose(qps, [(7, 8)], 19))["findings"]
    assert (worst["host"], worst["peer"], rest["host"]) == (address(7), address(8), None)
    assert [worst["evidence"][key] for key in ("losses", "naks", "retransmits")] == [20, 20, 40]
    assert worst["evidence"]["losses_elsewhere"] == rest["evidence"]["losses"] == 15


@pytest.mark.parametrize("others, rest", [(2, [(4, 5), (6, 7)]), (5, [()])])
def test_a_busy_lossy_path_is_not_hidden_by_one_with_a_worse_rate(named, others, rest):
    busy, idle, *slight = qps = connect((2 * n, 2 * n + 1) for n in range(2 + others))
    tape = traffic({pair: qps[pair] for pair in (busy, *slight)}, rounds=150) + qps[idle].clean()
    tape += lose(qps, [busy], 12) + lose(qps, [idle], 11) + lose(qps, slight)
    assert named(tape) == [("lossy_path", *hosts) for hosts in (busy, idle, *rest)]


@pytest.mark.parametrize("shape, stuck, expected", [
    (ring, [(2, 3)], ("dead_peer", 3, 2)),
    (mesh, [(n, 3) for n in range(3)], ("dead_peer", 3)),
    (star, [(0, n) for n in range(1, 4)], ("dead_peer", 0)),
], ids=["one peer", "many senders", "own link"])
def test_a_dead_peer_is_one_finding_and_no_loss(named, shape, stuck, expected):
    qps = shape(4)
    tape = traffic(qps)
    sent = [frame for pair in stuck for frame in qps[pair].write()]
    assert named(tape + [*sent, TIMEOUT] * 3) == [expected]


def test_waiting_for_a_first_timeout_on_a_lossy_path_is_no_dead_peer(named):
    qps = [Qp(n, (address(0), address(1))) for n in range(4)]
    tape = [item for qp in qps for item in qp.clean(3) + qp.lossy()]
    tape += [*qps[0].write(), 3 * SECOND, *qps[1].clean()]
    assert named(tape) == [("lossy_path", 0, 1)]
    assert named(tape + [3 * SECOND, *qps[1].clean()])[0] == ("dead_peer", 1, 0)


def test_an_error_names_the_host_that_reported_it(named):
    qps = ring(4)
    tape, qp = traffic(qps), qps[1, 2]
    tape += [*qp.write(), TRIP, qp.packet(17, qp.psn - 1, qp.aeth(0x62), back=True)]
    assert named(tape) == [("failed", 2, 1)]


def marked(qps, tos_of):
    for pair, qp in qps.items():
        qp.tos = tos_of(*pair) << 2 | 2
    return traffic(qps, rounds=2)


@pytest.mark.parametrize("shape, dscp_of, expected", [
    (ring, lambda source, _: 0 if source == 2 else 26, [(2, 3)]),
    (ring, lambda *pair: 0 if 2 in pair else 26, [(2,)]),
    (mesh, lambda source, _: 10 if source == 2 else 26, [(2,)]),
    (mesh, lambda *pair: 0 if 2 in pair else 26, [(2,)]),
    (star, lambda _, to: 0 if to == 2 else 26, [(2, 0)]),
    (ring, lambda source, _: 24 + source, []),
    (ring, lambda *_: 0, []),
], ids=["sender", "both ways", "sender to all", "all its peers", "peer", "one priority", "alike"])
def test_the_host_in_the_wrong_priority_is_named(named, shape, dscp_of, expected):
    assert named(marked(shape(6), dscp_of)) == [("wrong_priority", *hosts) for hosts in expected]


def test_pauses_show_which_priority_is_right(named):
    tape = marked(star(5), lambda _, to: 26 if to == 2 else 0)
    assert sorted(named([pause(10)] + tape)) == [("wrong_priority", n, 0) for n in (1, 3, 4)]
    assert named([pause(10)] + marked(ring(4), lambda *_: 0)) == [("wrong_priority",)]


def test_cnps_and_clear_to_send_may_have_their_own_priority(named):
    qps = ring(6)
    tape = traffic(qps)
    for qp in qps.values():
        qp.tos = 46 << 2
        tape += [*qp.clear_to_send(), qp.packet(0x81, 0, bytes(16), back=True, tos=48 << 2)]
    assert named(tape) == []


def test_the_tag_gives_a_priority_too(report):
    def tag(frame):
        return [frames.tagged(frame, (0 if frame[26:30] == fabrics.packed(address(2)) else 3) << 13
                              | 100)]

    result = report(fabrics.copied(traffic(ring(6)), tag))
    [finding] = result["findings"]
    assert (finding["kind"], finding["host"]) == ("wrong_priority", address(2))
    assert (finding["evidence"]["pcp"], finding["evidence"]["usual_pcp"]) == (0, 3)
    assert {host["pcp"] for host in result["hosts"] if number(host["address"]) > 3} == {3}


@pytest.mark.parametrize("congested, expected", [([], []), ([3], [("congested", 3)]),
                                                 (range(8), [("congested",)])])
def test_congestion_counts_only_above_the_background(named, congested, expected):
    qps = ring(8)
    tape = traffic(qps, rounds=50)
    for (_, to), qp in qps.items():
        for _ in range(20 if to in congested else 1):
            tape += [*qp.write(tos=107), TRIP, qp.ack()]
    assert named(tape) == expected


@pytest.mark.parametrize("marks, cnps, expected", [
    (0, 20, [("congested", 1)]), (2, 20, [("congested", 1)]), (20, 20, []), (20, 21, [])])
def test_cnps_stand_for_the_marks_that_were_made_further_along(named, marks, cnps, expected):
    [qp] = star(2).values()
    tape = qp.clean(100)
    for n in range(cnps):
        tape += [*qp.write(2, tos=106 + (2 * n < marks)), TRIP, qp.ack(),
                 qp.packet(0x81, 0, bytes(16), back=True), 100 * US]
    assert named(tape) == expected


def test_the_host_that_sends_the_pauses_is_named_but_not_one_behind_a_router(named):
    def storm(mac):
        return [pause(0xFFFF, mac), 300 * US] * 10 + [pause(0, mac)]

    background = [item for n in range(8) for item in (pause(500, mac_of(n)), TRIP)]
    assert named(traffic(ring(8)) + background) == []
    assert named(traffic(ring(8)) + background + storm(mac_of(5))) == [("paused", 5)]
    assert named(traffic(ring(3), rounds=3) + [pause(0xFFFF)] + traffic(star(2))) == []
    tape = fabrics.copied(traffic(star(2)), lambda frame: [
        fabrics.routed(frame) if frame[26:30] == fabrics.packed(address(1)) else frame])
    assert named(tape + storm(SWITCH)) == [("paused",)]


@pytest.mark.parametrize("seed", range(4))
def test_time_paused_agrees_with_a_clock_that_ticks(report, seed):
    """At 5.12 Gb/s a quantum lasts 100 ns, which is the tick."""
    rng, tape, timers, ticks = random.Random(seed), [], Counter(), Counter()
    for _ in range(150):
        port = rng.choice([SWITCH, "02:00:00:00:00:fb"]), rng.choice([0, 3, None])
        timers[port], wait_us = rng.choice([0, rng.randrange(2000)]), rng.randrange(30)
        tape += [pause(timers[port], *port), wait_us * US]
        for _ in range(10 * (wait_us + 1)):
            running = Counter(list(+timers))
            ticks, timers = ticks + running, timers - running
    result = report(tape + [frames.numbered(0)], "--link-speed", "5.12Gb/s")
    assert {(each["mac"], each["priority"]): round(each["paused_us"] * 10)
            for each in result["pausers"]} == ticks
    assert round(result["totals"]["pfc"][3]["paused_us"] * 10) == sum(
        count for (_, priority), count in ticks.items() if priority == 3)


def test_a_speed_that_is_not_known_is_not_passed_off_as_known(rdma, report):
    tape = [pause(10_000), SECOND, frames.numbered(0)]
    at_100_us = 10_000 * QUANTUM_AT_100G_NS / 1000
    paused = report(tape)["totals"]["pfc"][3]
    assert (paused["paused_us"], paused["paused_us_at_100_gbit"]) == (None, at_100_us)
    assert "if the link runs at 100 Gb/s" in rdma(tape)
    assert "Paused for 205 us at 25 Gb/s" in rdma(tape, "--link-speed", "25G")


@pytest.mark.parametrize("order", "<>")
def test_the_speed_comes_from_pcapng_unless_the_flag_gives_one(report, order):
    blocks = Blocks(order)
    content = blocks.section() + blocks.block(1, blocks.pack("HHI", 1, 0, 0), [
        (8, blocks.pack("Q", 400 * 10**9))])
    content += blocks.packet(0, 0, pause(10_000)) + blocks.packet(0, 10**6, frames.numbered(0))
    assert report(content)["totals"]["pfc"][3]["paused_us"] == 12.8
    for speed in "200G", "200 Gbit/s", "200GbE", "200000Mb/s", "0.2Tbps":
        assert report(content, "--link-speed", speed)["totals"]["pfc"][3]["paused_us"] == 25.6


@pytest.mark.parametrize("speed", ["100", "fast", "0G"])
def test_a_bad_speed_is_refused(rcap, speed):
    run = rcap.spawn("rdma", "-r", "none", "--link-speed", speed)
    assert run.process.wait(env.PATIENCE_S) == 1 and f"'{speed}'" in run.stderr


@pytest.mark.parametrize("seed", range(3))
def test_hosts_are_the_sums_of_their_connections(report, seed):
    rng, qps = random.Random(seed), mesh(5)
    result = report([item for _ in range(200) for qp in [rng.choice(list(qps.values()))]
                     for item in rng.choice([qp.clean, qp.clean, qp.lossy])()])
    sums = Counter()
    for connection in result["connections"]:
        for end, other in connection["ends"], connection["ends"][::-1]:
            for key in "packets", "bytes", "psn_gaps", "retransmits", "naks":
                count = (other if key == "naks" else end)["sent"][key]
                sums[end["address"], "outbound", key] += count
                sums[other["address"], "inbound", key] += count
    hosts = {host["address"]: host for host in result["hosts"]}
    assert len(sums) == 50 and sums == {key: hosts[key[0]][key[1]][key[2]] for key in sums}
    assert {(host["connections"], host["peers"], host["dscp"]) for host in hosts.values()} == {
        (8, 4, 26)}


def test_a_large_job_reads_in_a_few_lines_with_the_answer_first(rdma, report):
    tape = traffic(ring(400), lambda _, to: 300 + to if to % 10 == 0 else 10, rounds=5)
    findings, hosts, *_ = (section.splitlines() for section in rdma(tape).split("\n\n"))
    assert findings[0] == f"* {address(390)} is slow: its ACKs take 690 us, against 10 us for " \
                          "399 other hosts."
    assert findings[3:] == ["  ... and 37 more like it; see --json"]
    assert len(hosts) == 14 and hosts[1].split()[0] == address(390) and "388 more" in hosts[-1]
    result = report(tape)
    assert [number(each["host"]) for each in result["findings"]] == list(range(390, 70, -10))
    assert (result["past_limits"]["findings"], len(result["hosts"])) == (8, 400)
    assert rdma(traffic(ring(8))).startswith("Nothing stands out")


def test_what_is_past_the_limits_is_counted(rdma):
    frame = Qp().ack()
    tape = [frame[:26] + struct.pack("!II", n % 512, 1 << 24 | n // 512) + frame[34:]
            for n in range(131_072 + 5)]
    text = rdma(tape + [pause(1, f"{n:012x}") for n in range(1, 4096 + 4)])
    assert f"leave out {65_536 + 5} connections" in text and "priority of 5 packets" in text
    assert "leaves out 3 frames" in text
    text = rdma([frame[:26] + struct.pack("!II", 0, n) + frame[34:] for n in range(1, 32_768 + 2)])
    assert "leave out 2 connections" in text
