"""The mirror tap: its rules, its packet socket, its neighbours and its needs."""

import itertools
import re
import signal

import pytest

import frames
import peers
from frames import TCP, UDP

FRAGMENT_NOTICE = "cannot see the IP fragments of other hosts"


def test_host_keeps_its_traffic_and_both_directions_are_recorded(rcap, model):
    model.set_mtu(1500)
    model.add_addresses()
    capture = rcap.listen(model, "tcp port 5201")
    peers.iperf3(model, "--bytes", "2M")
    rules = model.host.rules()
    result = capture.stop()

    assert {(rule["action"], rule["priority"], rule["tag"]) for rule in rules} == {("copy", 0, 0)}
    assert model.host.port()["trapped"] == 0
    senders = [frame[6:12] for frame in result.frames]
    assert senders.count(frames.mac(frames.FAR_MAC)) == sum(rule["hits"] for rule in rules) > 100
    assert senders.count(frames.mac(frames.NEAR_MAC)) > 10


def test_port_range_gives_exactly_what_libpcap_selects(rcap, model, workdir):
    expression = "portrange 5060-5080"
    cases = itertools.product([TCP, UDP], [4, 6], ["sport", "dport"], range(5059, 5082))
    sent = [frames.numbered(number, protocol=protocol, version=version, **{end: port})
            for number, (protocol, version, end, port) in enumerate(cases)]
    expected = peers.tcpdump_select(expression, sent, workdir)
    capture = rcap.listen(model, "--queues", 2, expression)
    model.send(sent)
    result = capture.stop()

    assert len(expected) == 8 * 21
    assert sorted(result.frames, key=frames.number_of) == expected
    assert sum(queue["packets"] for queue in model.host.queues()) >= len(expected)


@pytest.mark.parametrize("protocol, version", itertools.product([TCP, UDP], [4, 6]))
def test_each_kind_of_connection_is_spread_by_its_ports(rcap, model, protocol, version):
    sent = frames.stream(64, flows=64, protocol=protocol, version=version)
    capture = rcap.listen(model, "--queues", 3, "-B", 8192, "port 5201")
    model.send(sent)
    assert sorted(capture.stop().frames, key=frames.number_of) == sent
    assert all(queue["packets"] >= 10 for queue in model.host.queues())


@pytest.mark.parametrize("queues, step", itertools.product([2, 8], [1, 2]))
def test_neighbouring_ports_get_a_queue_each(rcap, model, queues, step):
    capture = rcap.listen(model, "--queues", queues, "-B", 8192, "udp port 5201")
    model.send([frames.numbered(i, sport=40000 + i * step) for i in range(queues)])
    capture.stop()
    assert [queue["packets"] for queue in model.host.queues()] == [1] * queues


def test_reply_is_stamped_after_its_request_and_before_the_next(rcap, model):
    model.add_addresses()
    capture = rcap.listen(model, "--queues", 2, "-B", 8192, "tcp port 5201")
    # Nothing listens, so the host's kernel answers each at once with a reset.
    model.far.run("bash", "-c", "for i in {1..200}; do "
                  f"! : 2>/dev/null </dev/tcp/{frames.NEAR_IP[4]}/5201; done")
    senders = [frame[6:12] for frame in capture.stop().frames]
    assert senders == [frames.mac(frames.FAR_MAC), frames.mac(frames.NEAR_MAC)] * 200


def test_overlapping_captures_take_a_priority_each_and_hide_nothing(rcap, model):
    sent = frames.stream(100, flows=4)
    first, second = (rcap.listen(model, "-B", 4096, "--queues", 1, expression)
                     for expression in ("udp port 5201", "udp"))
    first.signal(signal.SIGKILL)
    first.wait(-signal.SIGKILL)
    third = rcap.listen(model, "-B", 4096, "--queues", 1, "dst host 192.0.2.1")
    assert {(rule["pid"], rule["priority"]) for rule in model.host.rules()} == {
        (second.pid, 1), (third.pid, 0)}
    model.send(sent)
    assert second.stop().frames == third.stop().frames == sent


@pytest.mark.parametrize("direction", ["in", "out"])
def test_one_direction(rcap, model, direction):
    sent = {"in": frames.stream(10), "out": frames.stream(10, first=10, outgoing=True)}
    capture = rcap.listen(model, "-Q", direction, "--queues", 1, "udp port 5201")
    assert bool(model.host.rules()) == (direction == "in")
    model.send(sent["in"])
    model.send_out(sent["out"])
    result = capture.stop()
    assert result.frames == sent[direction]
    assert result.stats["lost"]["adapter"] == 0


@pytest.mark.parametrize("args, warned", [
    (["-p", "udp port 5201"], True), (["udp port 5201"], False), (["-p", "udp"], False)], ids=str)
def test_unseen_fragments_are_announced(rcap, model, args, warned):
    assert (FRAGMENT_NOTICE in rcap.listen(model, "-B", 4096, *args).stop().stderr) == warned


def test_link_bounce_is_logged_once(rcap, model):
    sent = frames.stream(10)
    capture = rcap.listen(model, "--queues", 1, "udp port 5201")
    for state in "down", "up":
        model.near.ip("link", "set", model.interface, state)
        capture.wait_for_text(f"the link is {state}")
    model.send(sent)
    result = capture.stop()
    assert result.frames == sent
    assert re.findall(r"link is (\w+)", result.stderr) == ["down", "up"]
