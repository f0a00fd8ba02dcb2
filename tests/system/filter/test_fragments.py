"""Fragments follow their datagram: on files, through an index, and live on both back ends."""

import itertools
import random
import struct

import pytest

import frames
import pcapfile
import peers
import wireshark
from daemons import Daemon, split
from earlier_release import index_as_version_1
from frames import DOT1AD, TCP, UDP
from pcapfile import EPOCH_NS, Record

DNS = 53


def by_number(packets):
    return sorted(packets, key=frames.number_of)


def mixed(first=0, **fields):
    """Datagrams of every kind, their pieces interleaved; and those of them that are to port 53."""
    kinds = itertools.product([4, 6], [UDP, TCP], [(), (100,), ((DOT1AD, 5), 6)], [DNS, 2049])
    datagrams, wanted = [], []  # IDs are far apart, since tshark mixes the VLAN ID into them
    for i, (version, protocol, tags, port) in enumerate(kinds):
        pieces = frames.fragments(first + 256 * i, version=version, protocol=protocol, dport=port,
                                  sport=40000 + i, **fields)
        datagrams.append([frames.tagged(piece, *tags) for piece in pieces])
        wanted += datagrams[-1] if port == DNS else []
    return [piece for turn in zip(*datagrams) for piece in turn], wanted


def test_file_gives_the_frames_that_wireshark_reassembles(rcap, workdir):
    packets, wanted = mixed()
    source = pcapfile.write(workdir / "in.pcap", packets)
    rows = wireshark.fields(source, "ip.fragment", "ipv6.fragment", options=[
        "-E", "occurrence=a", "-Y", "udp.port == 53 or tcp.port == 53"])
    used = sorted(int(number) for row in rows for number in "".join(row).split(","))
    kept = rcap.read(source, "port 53").frames
    assert kept == [packets[number - 1] for number in used]
    assert by_number(kept) == wanted


@pytest.mark.parametrize("expression", ["port 53", "not port 53", "ip and udp[2:2] = 53"])
def test_literal_selects_what_tcpdump_does(rcap, workdir, expression):
    packets, _ = mixed()
    source = pcapfile.write(workdir / "in.pcap", packets)
    assert rcap.read(source, "--literal", expression).frames == peers.tcpdump_select(
        expression, packets, workdir)


@pytest.mark.parametrize("args, pieces", [
    (["--literal-vlan", "port 53"], "012 345"),
    (["ip and udp[2:2] = 53"], "012"),
    (["ip[22:2] = 53"], "012"),
    (["ip6[42:2] = 53"], "345"),
    (["not port 53"], "12 345"),
    # These test no transport header, or ask about fragments themselves.
    (["ip[6:2] & 0x3fff = 0"], ""),
    (["ip6[6] = 17"], ""),
    (["ip and port 53 and ip[6:2] & 0x3fff = 0"], ""),
    (["ip and port 53 and ip[6] & 0x20 != 0"], "0"),
], ids=str)
def test_which_filters_follow(rcap, workdir, args, pieces):
    packets = frames.fragments(0, dport=DNS) + frames.fragments(3, dport=DNS, version=6)
    kept = rcap.read(pcapfile.write(workdir / "in.pcap", packets), *args).frames
    assert kept == [packets[int(digit)] for digit in pieces.replace(" ", "")]


@pytest.mark.parametrize("version", [4, 6])
def test_early_late_and_foreign_fragments_are_judged_alone(rcap, workdir, version):
    first, second, last = frames.fragments(7, dport=DNS, version=version)
    reuse = frames.fragments(7, dport=80, version=version)
    stranger = frames.fragments(7, version=version, dst={4: "192.0.2.9", 6: "2001:db8::9"}[version])
    script = [(0, last, False), (1, first, True), (2, stranger[1], False),
              (2, frames.tagged(second, 100), False), (3, last, True), (3, last, True),
              (31, second, True), (32, second, False),
              (40, first, True), (41, reuse[0], False), (42, reuse[1], False)]
    records = [Record(EPOCH_NS + at * 10**9, frame, len(frame)) for at, frame, _ in script]
    assert rcap.read(pcapfile.write(workdir / "in.pcap", records), "port 53").records == [
        record for record, (*_, kept) in zip(records, script) if kept]


def test_each_side_of_a_router_is_judged_by_its_own_link_header(rcap, workdir):
    pieces = frames.fragments(0, dport=DNS)
    routed = [piece[:6] + frames.mac("02:00:00:00:00:09") + piece[12:] for piece in pieces]
    source = pcapfile.write(workdir / "in.pcap", itertools.chain(*zip(pieces, routed)))
    assert rcap.read(source, f"ether src {frames.FAR_MAC} and port 53").frames == pieces


@pytest.mark.parametrize("linktype, expression, wrap", [
    (1, "mpls and port 53", lambda ip, v6: frames.ethernet(0x8847, b"\0\1\1\x40" + ip)),
    (1, "pppoes and port 53", lambda ip, v6: frames.ethernet(
        0x8864, struct.pack("!HHHH", 0x1100, 1, len(ip) + 2, 0x57 if v6 else 0x21) + ip)),
    (101, "port 53", lambda ip, v6: ip),
    (113, "port 53", lambda ip, v6: bytes(14) + (b"\x86\xdd" if v6 else b"\x08\0") + ip),
    (0, "port 53", lambda ip, v6: struct.pack("<I", 24 if v6 else 2) + ip),
], ids=["mpls", "pppoe", "raw", "cooked", "loopback"])
def test_other_link_headers(rcap, workdir, linktype, expression, wrap):
    packets = [wrap(piece[14:], version == 6)
               for i, (port, version) in enumerate(itertools.product([DNS, 80], [4, 6]))
               for piece in frames.fragments(3 * i, dport=port, version=version)]
    source = pcapfile.write(workdir / "in.pcap", packets, linktype=linktype)
    assert rcap.read(source, expression).frames == packets[:6]


@pytest.mark.parametrize("queues", [1, 4])
def test_live_on_any_number_of_queues(rcap, link, queues):
    incoming, wanted = [], []
    for i in range(8):
        peer = {4: f"198.51.100.{i}", 6: f"2001:db8:{i}::7"}
        for j, (version, port) in enumerate(itertools.product([4, 6], [DNS, 2049])):
            pieces = frames.fragments(10000 + 12 * i + 3 * j, version=version, dport=port,
                                      sport=50000 + i, src=peer[version])
            incoming += pieces
            wanted += pieces if port == DNS else []
    (tagged, tagged_wanted), (outgoing, sent_wanted) = mixed(), mixed(128, outgoing=True)
    capture = rcap.listen(link, "--queues", queues, "-B", 8192, "-s", 90, "port 53")
    link.send(incoming + tagged)
    link.send_out(outgoing)
    result = capture.stop()
    assert sorted(result.frames) == sorted(
        frame[:90] for frame in wanted + tagged_wanted + sent_wanted)
    assert sum(queue["matched"] > 0 for queue in result.stats["queues"]) >= min(queues, 2)


def test_short_snap_length_does_not_hide_the_ports_behind_a_label(rcap, veth):
    sent = [frames.tagged(frames.ethernet(0x8847, b"\0\1\1\x40" + piece[14:]), 100)
            for piece in frames.fragments(0, dport=DNS, version=6)]
    capture = rcap.listen(veth, "--queues", 1, "-s", 30, "vlan and mpls and ip6 and port 53")
    veth.send(sent)
    assert capture.stop().frames == [frame[:30] for frame in sent]


def test_adapter_still_copies_only_the_port(rcap, model):
    capture = rcap.listen(model, "--queues", 1, "-B", 4096, "udp port 53")
    model.send(frames.stream(20) + frames.stream(20, version=6))
    assert sum(rule["hits"] for rule in model.host.rules()) == 0
    assert capture.stop().stats["seen"] == 0


RULES = """
set ports { 53 54 }
count dns: port 53
capture first stop: udp port $ports
ignore: tcp port 53
capture rest: any
"""


def check_rules(running, packets, wanted):
    def is_udp(frame):
        plain = frames.untagged(frame)
        return plain[23 if plain[14] >> 4 == 4 else 54] == UDP

    assert by_number(running["first"].frames()) == list(filter(is_udp, wanted))
    assert by_number(running["rest"].frames()) == by_number(set(packets) - set(wanted))
    assert [rule["hits"] for rule in running.stats["rules"]] == [36, 18, 18, 36]


def test_each_rule_follows_on_a_file(rcap, workdir):
    packets, wanted = mixed()
    check_rules(split(rcap, pcapfile.write(workdir / "in.pcap", packets), RULES), packets, wanted)


def test_each_rule_follows_live_and_across_a_reload(rcap, link):
    packets, wanted = mixed()
    firsts = len(packets) // 3
    running = Daemon(rcap, link, RULES, settings="queues 2")
    link.send(packets[:firsts])
    running.wait_for_stats(lambda now: now["seen"] == firsts, "the first fragments")
    running.write(RULES.replace("54", "55 56"))
    running.ask("reload")
    link.send(packets[firsts:])
    running.stop()
    check_rules(running, packets, wanted)


@pytest.mark.parametrize("version", [1, 2])
def test_index_finds_fragments_far_from_their_first(rcap, workdir, version):
    """Each piece lies in a block of its own, and the last ones in the next file."""
    pieces = [frames.fragments(0, dport=DNS), frames.fragments(3, dport=DNS, version=6),
              frames.fragments(6, dport=80)]
    rng, packets = random.Random(1), []
    for piece in itertools.chain(*zip(*pieces)):
        packets += [frames.numbered(100, 1400, version=rng.choice([4, 6]))] * 100 + [piece]
    records = [Record(EPOCH_NS + 1000 * i, frame, len(frame)) for i, frame in enumerate(packets)]
    volume = workdir / "volume"
    volume.mkdir()
    pcapfile.write(volume / "a.pcap", records[:650])
    pcapfile.write(volume / "b.pcap", records[650:])
    rcap.spawn("index", volume).wait()
    for path in volume.glob("*.rcapidx") if version == 1 else ():
        path.write_bytes(index_as_version_1(path.read_bytes()))

    result = rcap.read(volume, "port 53")
    assert by_number(result.frames) == pieces[0] + pieces[1]
    assert "scanning" not in result.stderr
    assert ("rcap index" in result.stderr) == (version == 1)
    if version == 1:
        assert rcap.read(volume, "--literal", "port 53").stats["seen"] < len(packets) / 4
        rcap.spawn("index", volume).wait()
        result = rcap.read(volume, "port 53")
    assert result.stats["seen"] < len(packets) / 4
