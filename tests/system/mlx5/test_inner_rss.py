"""Under decap one tunnel spreads over the queues by the flows that it carries."""

import collections
import errno
import functools
import itertools
import json
import signal

import pytest

import frames
import pcapfile
import tunnels
from frames import TCP, UDP

CLASSES = list(itertools.product([4, 6], [TCP, UDP]))


@functools.cache
def traffic(count):
    """Requests and replies between two hosts. Each frame's number, halved, is its flow's."""
    flows = [{"version": version, "protocol": protocol, "sport": 40000 + i}
             for version, protocol in CLASSES for i in range(count // len(CLASSES))]
    return [frames.numbered(2 * number + reply, 100, outgoing=reply, **flow)
            for number, flow in enumerate(flows) for reply in (False, True)]


def wrap(kind, frame, **fields):
    return getattr(tunnels, kind)(frame, **fields)


def listen(rcap, link, *args):
    return rcap.listen(link, "--decap", "all", "--queues", 4, "--per-queue", "-B", 65536, *args)


def shares(result, sent):
    """Each queue's part of the frames, which must have come once and with no flow split."""
    by_queue = [file.frames for file in result.files]
    assert sorted(itertools.chain(*by_queue), key=frames.number_of) == sent
    queues = collections.defaultdict(set)
    for index, queue in enumerate(by_queue):
        for frame in queue:
            queues[frames.number_of(frame) // 2].add(index)
    assert all(len(used) == 1 for used in queues.values()), "a flow was split between queues"
    return sorted(len(queue) / len(sent) for queue in by_queue)


EVEN, ONE_QUEUE = [pytest.approx(0.25, abs=0.03)] * 4, [0, 0, 0, 1]


@pytest.mark.parametrize("kind, version, args", [
    ("gre", 4, []), ("vxlan", 4, []), ("geneve", 4, []), ("vxlan", 6, ["--tap", "take"]),
    ("gre", 6, ["port", frames.PORT]), ("geneve", 6, ["udp or tcp"]),
    ("vxlan", 4, ["portrange 1000-20000"])])
def test_the_flows_in_one_tunnel_spread_evenly(rcap, model, kind, version, args):
    capture = listen(rcap, model, *args)
    assert max(rule["group"] for rule in model.host.rules()) < 16
    model.send(wrap(kind, frame, version=version) for frame in traffic(2000))
    assert shares(capture.stop(), traffic(2000)) == EVEN


def test_other_traffic_still_spreads(rcap, model):
    capture = listen(rcap, model)
    model.send(traffic(400))
    assert shares(capture.stop(), traffic(400)) == EVEN


@pytest.mark.parametrize("switch, expected", [("host-vxlan-port=0", ONE_QUEUE),
                                              ("host-vxlan-port=8472", EVEN)])
def test_vxlan_on_another_port_spreads_only_if_the_host_uses_it(rcap, model, switch, expected):
    model.host.set(switch)
    capture = listen(rcap, model)
    model.send(wrap("vxlan", frame, port=8472) for frame in traffic(400))
    assert shares(capture.stop(), traffic(400)) == expected


@pytest.mark.parametrize("switch, kind, tells", [
    ("tunnel-offloads=0", "vxlan", True), ("tunnel-offloads=1", "geneve", False),
    ("last-group-wins", "gre", False), ("tunnel-offloads=7", "erspan", False)])
def test_a_card_that_cannot_look_inside_costs_only_the_spread(rcap, model, switch, kind, tells):
    model.host.set(switch)
    capture = listen(rcap, model)
    model.send(wrap(kind, frame) for frame in traffic(40))
    result = capture.stop()
    assert shares(result, traffic(40)) == ONE_QUEUE
    assert ("has no inner RSS" in result.stderr) == tells


def test_a_refused_inner_queue_pair_costs_only_the_spread(rcap, model):
    model.host.fail("create_qp", errno.EOPNOTSUPP, nth=len(CLASSES) + 2)
    capture = listen(rcap, model)
    model.send(wrap("vxlan", frame) for frame in traffic(40))
    result = capture.stop()
    assert shares(result, traffic(40)) == ONE_QUEUE
    assert "has no inner RSS" in result.stderr


def test_one_queue_needs_no_inner_rules(rcap, model):
    rcap.listen(model, "--decap", "all", "--queues", 1, "tcp")
    assert not any(rule["hashes_inner"] for rule in model.host.rules())


@pytest.mark.parametrize("kind, expected", [("gre", [pytest.approx(0.25, abs=0.06)] * 4),
                                            ("vxlan", ONE_QUEUE), ("erspan", ONE_QUEUE)])
def test_the_kernel_looks_only_into_gre(rcap, veth, kind, expected):
    capture = listen(rcap, veth)
    veth.send(wrap(kind, frame) for frame in traffic(2000))
    assert shares(capture.stop(), traffic(2000)) == expected


def test_the_kernel_looks_into_ip_in_ip(rcap, veth):
    capture = listen(rcap, veth)
    veth.send(map(tunnels.ipip, traffic(400)))
    assert shares(capture.stop(), list(map(tunnels.rewrapped, traffic(400))))[0] > 0.1


@pytest.mark.parametrize("expression", ["", f"port {frames.PORT}"])
def test_the_fragments_of_an_outer_packet_reach_one_worker(rcap, link, expression):
    sent, pieces = traffic(96), []
    ways = itertools.cycle(itertools.product(["gre", "vxlan", "geneve"], [4, 6]))
    for number, (frame, (kind, version)) in enumerate(zip(sent, ways)):
        source = frames.address(tunnels.ENDS[version][0])
        whole = wrap(kind, frame, version=version).replace(source, source[:-1] + bytes([number]), 1)
        pieces += tunnels.fragments(whole, number, size=80)
    capture = listen(rcap, link, expression)
    link.send(pieces)
    result = capture.stop()
    assert sorted(result.frames, key=frames.number_of) == sent
    assert all(file.frames for file in result.files)


@pytest.mark.parametrize("before, rule", [("", "any"), ("", f"port {frames.PORT}"),
                                          ("decap vxlan", f"port {frames.PORT}")])
def test_tunnels_arrive_after_a_reload(rcap, model, workdir, rule, before):
    def write(decap, rule):
        (workdir / "rcap.rules").write_text(
            f"interface {model.interface} queues 4 tap mirror {decap}\ndirectory .\n"
            f"capture all: {rule}\n")

    control = ["--control", workdir / "control"]
    write(before, rule if not before else "tcp port 1")
    run = rcap.spawn("run", "rcap.rules", *control, "--stats", "stats.json", "-B", 32768,
                     host=model.host)
    run.wait_for_text("listening on")
    write("decap vxlan", rule)
    rcap.spawn("reload", *control).wait()
    sent = traffic(400)
    model.send(wrap("vxlan", frame) for frame in sent)
    run.signal(signal.SIGTERM)
    run.wait()
    recorded = [frame for path in (workdir / "all").glob("*.pcap")
                for frame in pcapfile.read(path).frames]
    assert sorted(recorded, key=frames.number_of) == sent
    queues = json.loads((workdir / "stats.json").read_text())["queues"]
    assert ("until rcap is restarted" in run.stderr) == (not before)
    if before:
        assert [queue["matched"] / len(sent) for queue in queues] == EVEN
