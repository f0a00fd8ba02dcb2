"""Under decap every tunnel arrives, and the host loses only what it was meant to."""

import signal

import pytest

import frames
import pcapfile
import tunnels
from frames import TCP

WEB = {"protocol": TCP, "dport": 80}
REFUSAL = "with decap: the filter is for the packet inside a tunnel"


def every_way(first=0, **flow):
    """Frames, and the packets that bring them: one in each kind of tunnel, and one in none."""
    inner, outer = [], []
    for wrap, _, ip_only in tunnels.KINDS.values():
        for version, tags, size in (4, (), 100), (6, (7,), 100), (4, (7,), 2000), (6, (), 2000):
            number = first + len(inner)
            frame = frames.numbered(number, size, **flow)
            pieces = [wrap(frame, version=version)]
            if size > 1500:
                pieces = tunnels.fragments(pieces[0], number)
            inner.append(tunnels.rewrapped(frame) if ip_only else frame)
            outer += [frames.tagged(piece, *tags) for piece in pieces]
    plain = frames.numbered(first + len(inner), 100, **flow)
    return [*inner, plain], [*outer, plain]


def numbers(packets):
    return sorted(map(frames.number_of, packets))


@pytest.mark.parametrize("snaplen", [0, 70])
def test_a_filter_gets_its_packets_from_every_tunnel_both_ways(rcap, link, snaplen):
    received, sent = every_way(**WEB), every_way(100, **WEB)
    capture = rcap.listen(link, "--decap", "all", "-s", snaplen, "tcp port 80")
    link.send_out(sent[1])
    link.send(received[1] + every_way(200)[1])
    recorded = {frame for frame in capture.stop().frames}
    assert recorded == {frame[:snaplen or None] for frame in received[0] + sent[0]}


def write_rules(workdir, interface, rules):
    (workdir / "rcap.rules").write_text(f"interface {interface} decap all\ndirectory .\n{rules}\n")


@pytest.mark.parametrize("tap, rules, trapped", [
    ("mirror", "capture web queues 2: tcp port 80", False),
    ("mirror", "capture web: tcp port 80\ndrop: any", True),
    ("take", "capture web: tcp port 80\ncount rest: any\ncapture all: any", True)])
def test_rules_get_their_packets_from_tunnels(rcap, model, workdir, tap, rules, trapped):
    write_rules(workdir, f"{model.interface} queues 2 tap {tap}", rules)
    run = rcap.spawn("run", "rcap.rules", "--control", workdir / "control", "-B", 32768,
                     host=model.host)
    run.wait_for_text("listening on")
    (wanted, outer), (others, more) = every_way(**WEB), every_way(100)
    model.send(outer + more)
    run.signal(signal.SIGTERM)
    run.wait()

    def recorded(output):
        return numbers(frame for path in (workdir / output).glob("*.pcap")
                       for frame in pcapfile.read(path).frames)

    assert recorded("web") == numbers(wanted)
    assert recorded("all") == (numbers(wanted + others) if tap == "take" else [])
    assert model.host.port()["trapped"] == (len(outer + more) if trapped else 0)


@pytest.mark.parametrize("tap, rules, blamed", [
    ("mirror", "take web: tcp port 80", "3: cannot take"),
    ("mirror", "capture all: any\ndrop: udp", "4: cannot drop"),
    ("mirror", "take all: ip or ip6", "3: cannot take"),
    ("take", "capture web: tcp port 80", "3: cannot take")])
def test_rules_that_keep_only_some_packets_from_the_host_are_refused(rcap, model, workdir, tap,
                                                                     rules, blamed):
    write_rules(workdir, f"{model.interface} tap {tap}", rules)
    for command in ["check"], ["run", "--control", workdir / "control"]:
        said = rcap.spawn(*command, "rcap.rules", host=model.host).wait(1)
        assert f"rcap.rules:{blamed} only some packets {REFUSAL}" in said
    assert not model.host.rules()


def test_the_take_tap_is_refused_with_a_filter(rcap, model):
    run = rcap.spawn("-i", model.interface, "--decap", "vxlan", "--tap", "take", "udp",
                     host=model.host)
    assert f"cannot take only some packets {REFUSAL}" in run.wait(1)


@pytest.mark.parametrize("expression, chosen", [("inner (tcp port 80)", [0, 2]),
                                                ("tunnel id 7", [0, 1])])
def test_a_filter_on_tunnels_gets_them_without_decap(rcap, link, expression, chosen):
    kinds = [(7, WEB), (7, {}), (8, WEB), (8, {})]
    sent = [[] for _ in kinds]
    for packets, (vni, flow) in zip(sent, kinds):
        for wrap in tunnels.vxlan, tunnels.geneve, lambda f, n, **k: tunnels.gre(f, key=n, **k):
            for version in 4, 6:
                number = sum(map(len, sent))
                small, large = (wrap(frames.numbered(number, size, **flow), vni, version=version)
                                for size in (100, 2000))
                packets += [frames.tagged(small, 5), *tunnels.fragments(large, number)]
    capture = rcap.listen(link, "--queues", 2, "-B", 32768, expression)
    link.send(packet for packets in sent for packet in packets)
    assert sorted(capture.stop().frames) == sorted(sent[chosen[0]] + sent[chosen[1]])
