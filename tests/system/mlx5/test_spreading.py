"""Each class of packets spreads over the queues by its ports, with a flow's two halves together."""

import collections
import functools
import itertools
import json
import random
import signal

import pytest

import frames
import pcapfile
from frames import TCP, UDP

CLASSES = list(itertools.product([4, 6], [TCP, UDP]))
FLOWS = 2000
HOSTS = "host 192.0.2.1 or host 2001:db8::1"


def random_ports(count):
    ports = random.Random(count).sample(range(10000, 65536), 2 * count)
    return [{"sport": sport, "dport": dport} for sport, dport in zip(ports[::2], ports[1::2])]


def sequential_ports(count):
    return [{"sport": 40000 + i} for i in range(count)]


@functools.cache
def traffic(pattern=random_ports, count=200, tags=()):
    """Requests and replies between two hosts. Each frame's number, halved, is its flow's."""
    flows = [{"version": version, "protocol": protocol, "tags": tags, **ends}
             for version, protocol in CLASSES for ends in pattern(count)]
    return [frames.numbered(2 * number + reply, outgoing=reply, **flow)
            for number, flow in enumerate(flows) for reply in (False, True)]


def class_of(frame):
    bare = frames.untagged(frame)
    return (4, bare[23]) if bare[14] >> 4 == 4 else (6, bare[20])


def check_spread(by_queue, sent, slack):
    """Each frame came once, no flow is split, and each queue has its share of each class."""
    assert sorted(itertools.chain(*by_queue), key=frames.number_of) == sent
    flows = [{frames.number_of(frame) // 2 for frame in queue} for queue in by_queue]
    assert 2 * sum(map(len, flows)) == len(sent), "a flow was split between queues"
    for kind, total in collections.Counter(map(class_of, sent)).items():
        counts = [sum(class_of(frame) == kind for frame in queue) for queue in by_queue]
        assert counts == [pytest.approx(total / len(counts), rel=slack)] * len(counts), kind


def listen(rcap, link, queues, *args):
    return rcap.listen(link, "--queues", queues, "--per-queue", "-B", 65536, *args)


def by_queue(capture):
    return [file.frames for file in capture.stop().files]


@pytest.mark.slow
@pytest.mark.parametrize("queues, pattern, slack", [
    (4, random_ports, 0.15), (4, sequential_ports, 0.02), (3, random_ports, 0.15),
    (3, sequential_ports, 0.05), (8, random_ports, 0.25), (8, sequential_ports, 0.03)])
def test_flows_between_two_hosts_spread_evenly(rcap, model, queues, pattern, slack):
    capture = listen(rcap, model, queues, "--tap", "mirror")
    model.send(traffic(pattern, FLOWS))
    check_spread(by_queue(capture), traffic(pattern, FLOWS), slack)


@pytest.mark.slow
def test_kernel_path_spreads_the_same_flows(rcap, veth):
    capture = listen(rcap, veth, 4, "ip or ip6")
    veth.send(traffic(sequential_ports, FLOWS))
    # The kernel's key is random, so this allows six standard deviations.
    check_spread(by_queue(capture), traffic(sequential_ports, FLOWS), 0.25)


def test_address_and_port_that_rise_together_do_not_cancel_out(rcap, model):
    sent = [frames.numbered(2 * i + reply, src=f"198.18.{i >> 8}.{i & 255}", sport=32768 + i,
                            outgoing=reply) for i in range(FLOWS) for reply in (False, True)]
    capture = listen(rcap, model, 4, "ip")
    model.send(sent)
    check_spread(by_queue(capture), sent, 0.1)


@pytest.mark.parametrize("tap, expression, tags", [
    ("mirror", HOSTS, ()), ("mirror", "net 192.0.2.0/24 or ip6", ()), ("mirror", "vlan", (7,)),
    ("mirror", "not port 22", ()), ("mirror", "tcp or udp", ()),
    ("mirror", f"ether host {frames.NEAR_MAC}", ()), ("take", "ip or ip6", ()), ("take", "", ())])
def test_any_filter_spreads_every_class(rcap, model, tap, expression, tags):
    sent = traffic(sequential_ports, tags=tags)
    capture = listen(rcap, model, 4, "--tap", tap, expression)
    model.send(sent)
    check_spread(by_queue(capture), sent, 0.1)
    assert model.host.port()["trapped"] == (len(sent) if tap == "take" else 0)


@pytest.mark.parametrize("queues, tags", [(3, ()), (4, (7,)), (8, tuple(frames.QINQ))])
def test_what_the_host_sends_joins_the_queue_of_what_it_receives(rcap, model, queues, tags):
    sent = traffic(sequential_ports, 512, tags)
    capture = listen(rcap, model, queues, HOSTS)
    model.send(sent[::2])
    model.send_out(sent[1::2])
    check_spread(by_queue(capture), sent, 0.2)


def test_split_rules_still_bring_other_protocols_once(rcap, model):
    sent = [frames.ip_frame(version, protocol, frames.payload(2 * protocol + (version == 6), 40))
            for protocol in (1, 2, 47, 50, 132) for version in (4, 6)] + [frames.arp_request(999)]
    captures = [listen(rcap, model, 2, "--tap", "mirror", expression)
                for expression in ("", "ip or ip6 or arp")]
    model.send(sent)
    for capture in captures:
        assert sorted(capture.stop().frames, key=frames.number_of) == sent


def test_rules_for_ip_spread_whichever_rule_wins(rcap, model):
    model.host.set("last-group-wins")
    capture = listen(rcap, model, 4, HOSTS)
    model.send(traffic(sequential_ports))
    check_spread(by_queue(capture), traffic(sequential_ports), 0.1)


@pytest.mark.parametrize("switch", ["last-group-wins", "no-protocol-masks"])
def test_a_card_that_differs_costs_only_the_spread(rcap, model, switch):
    model.host.set(switch)
    capture = listen(rcap, model, 4, "not port 22")
    model.send(traffic())
    result = capture.stop()
    assert sorted(result.frames, key=frames.number_of) == traffic()
    assert ("cannot split a flow rule" in result.stderr) == (switch == "no-protocol-masks")


@pytest.mark.parametrize("expression, name, kind", [
    ("", "TCP over IPv4", (4, TCP)), ("udp", "UDP over IPv4", (4, UDP)),
    ("ip6", "TCP over IPv6", (6, TCP)), ("arp or (ip6 and udp)", "UDP over IPv6", (6, UDP))])
def test_sniffer_spreads_the_class_that_suits_and_says_so(rcap, model, expression, name, kind):
    sent = [frame for frame in traffic(sequential_ports) if class_of(frame) == kind]
    capture = listen(rcap, model, 4, "--tap", "sniff", expression)
    assert f"the sniff tap spreads only {name} by ports" in capture.stderr
    model.send(sent)
    check_spread(by_queue(capture), sent, 0.1)


def test_sniffer_with_one_queue_has_nothing_to_say(rcap, model):
    assert "spreads" not in rcap.listen(model, "--queues", 1, "--tap", "sniff").stop().stderr


@pytest.mark.parametrize("history, common", [
    # The last finds a free flow group before that of the rules for IP.
    (["count c: ip and udp port 1", "count c: ip", "capture all: any"], 4),
    (["capture all queues 4: arp", "capture all queues 4: ip or ip6"], 1)])
def test_rules_spread_after_a_reload(rcap, model, workdir, history, common):
    def write(rule):
        (workdir / "rcap.rules").write_text(
            f"interface {model.interface} queues {common} tap mirror\ndirectory .\n{rule}\n")

    control = ["--control", workdir / "control"]
    write(history[0])
    run = rcap.spawn("run", "rcap.rules", *control, "--stats", "stats.json", "-B", 32768,
                     host=model.host)
    run.wait_for_text("listening on")
    for rule in history[1:]:
        write(rule)
        rcap.spawn("reload", *control).wait()
    sent = traffic(sequential_ports)
    model.send(sent)
    run.signal(signal.SIGTERM)
    run.wait()
    queues = json.loads((workdir / "stats.json").read_text())["queues"]
    assert [queue["matched"] for queue in queues[:4]] == [pytest.approx(len(sent) / 4, 0.1)] * 4
    recorded = [frame for path in (workdir / "all").glob("*.pcap")
                for frame in pcapfile.read(path).frames]
    assert sorted(recorded, key=frames.number_of) == sent
