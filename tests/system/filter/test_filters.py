"""A filter has one meaning: on the adapter, on the kernel path and on a file."""

import random

import pytest

import env
import frames
import pcapfile
import peers
import randomized
from frames import DOT1AD, QINQ, VLAN_MIX


@pytest.fixture(params=["file", "veth", "model"])
def record(request, rcap, workdir):
    """record(args, incoming, outgoing) gives the frames that rcap keeps, from each source."""
    def from_file(args, incoming, outgoing=()):
        return rcap.read(pcapfile.write(workdir / "in.pcap", [*incoming, *outgoing]), *args).frames

    def from_link(args, incoming, outgoing=()):
        capture = rcap.listen(link, "-B", 8192, *args)
        link.send(incoming)
        link.send_out(outgoing)
        return capture.stop().frames

    if request.param == "file":
        return from_file
    link = request.getfixturevalue(request.param)
    return from_link


@pytest.mark.parametrize("seed", range(3))
def test_random_filters_select_what_libpcap_does(record, workdir, seed):
    rng = random.Random(seed)
    incoming = [randomized.frame(rng, number) for number in range(400)]
    outgoing = [randomized.frame(rng, number, outgoing=True) for number in range(400, 600)]
    telling = 0
    while telling < 10:
        expression = randomized.expression(rng)
        expected = peers.select_following(expression, incoming + outgoing, workdir,
                                          ignore_tags="vlan" not in expression)
        if expected and len(expected) < len(incoming + outgoing):
            telling += 1
            kept = record([expression], incoming, outgoing)
            assert sorted(kept, key=frames.number_of) == expected, expression


@pytest.mark.parametrize("args, numbers", [
    (["udp port 5201"], range(15)),
    (["not udp port 5201"], []),
    (["vlan and udp port 5201"], range(1, 7)),
    (["vlan 200"], range(3, 7)),
    (["vlan and vlan and udp"], range(7, 15)),
    (["ether[12:2] = 0x8100"], range(1, 7)),
    (["udp and len > 64"], range(7, 15)),
    (["--literal-vlan", "udp port 5201"], [0]),
    (["--literal-vlan", "not udp port 5201"], range(1, 15)),
], ids=lambda value: " ".join(value) if value and isinstance(value[0], str) else "")
def test_tagged_frames_match_alike_everywhere_and_both_ways(record, args, numbers):
    expected = [VLAN_MIX[number] for number in numbers]
    assert sorted(record(args, VLAN_MIX, VLAN_MIX)) == sorted(expected * 2)


@pytest.mark.pipeline
def test_tags_are_recorded_as_they_were_on_the_wire(record):
    stacks = [[0], [0xA000], [0x1000 | 4095], [(DOT1AD, 0)], QINQ, [5, 6], [(DOT1AD, 1), 2, 3]]
    sent = [frames.numbered(number, 200, tags=tags) for number, tags in enumerate(stacks)]
    assert sorted(record([], sent, sent)) == sorted(sent * 2)


def test_public_double_tagged_frames_are_recorded_unchanged(record):
    sent = pcapfile.read(env.public_capture("tcpdump/802.1ad_QinQ.pcap")).frames
    assert sent and all(frame[12:14] == b"\x88\xa8" for frame in sent)
    assert sorted(record(["arp"], sent)) == sorted(sent)


@pytest.mark.parametrize("expression", [
    "",
    "udp port 5201",
    "udp",
    "host 192.0.2.2 or host 2001:db8::2",
    # One rule takes the fragments of one sender, and no rule takes those of the other.
    "udp port 5201 or src host 198.51.100.7 or src host 2001:db8::7",
])
def test_each_matching_fragment_is_recorded_once(record, workdir, expression):
    def datagrams(first, **fields):
        senders = [(4, None), (4, "198.51.100.7"), (6, None), (6, "2001:db8::7")]
        pieces = [piece for i, (version, src) in enumerate(senders) for piece in
                  frames.fragments(first + 3 * i, version=version, src=src, **fields)]
        return pieces + [frames.numbered(first + 12, **fields)]

    incoming = datagrams(0) + [frames.tagged(piece, 100) for piece in datagrams(20)]
    outgoing = datagrams(40, outgoing=True)
    expected = peers.select_following(expression, incoming + outgoing, workdir, ignore_tags=True)
    assert incoming[0] in expected
    assert sorted(record([expression], incoming, outgoing), key=frames.number_of) == expected


def test_filter_sees_past_the_snap_length(rcap, link):
    sent = frames.stream(40, 300)
    expected = [frame[:64] for frame in sent if frame[14 + 20 + 200] & 1]
    assert 0 < len(expected) < len(sent)
    capture = rcap.listen(link, "-s", 64, "udp[200] & 1 = 1")
    link.send(sent)
    assert capture.stop().frames == expected


def test_filter_may_be_several_words(record):
    wanted = frames.stream(3)
    assert record(["udp", "port", 5201], frames.stream(3, dport=53) + wanted) == wanted


@pytest.mark.parametrize("expression, warning", [
    ("mpls or udp", "`mpls` makes the rest"),
    ("pppoes or udp", "`pppoes` makes the rest"),
    ("tcp[tcpflags] & tcp-ack != 0", "to IPv4 only"),
])
def test_surprising_filters_get_libpcaps_result_and_a_warning(rcap, workdir, expression, warning):
    packets = [frames.numbered(0), frames.numbered(1, protocol=frames.TCP),
               frames.numbered(2, protocol=frames.TCP, version=6),
               frames.ethernet(0x8847, b"\0\1\1\x40"), frames.ethernet(0x8864, b"\x11")]
    result = rcap.read(pcapfile.write(workdir / "in.pcap", packets), expression)
    assert result.frames == peers.tcpdump_select(expression, packets, workdir)
    assert len(result.frames) == 1 and result.stderr.count(warning) == 1
    (workdir / "test.rules").write_text(f"interface ens1\ncount c: {expression}\n")
    assert warning in rcap.spawn("check", "test.rules").wait()
