"""`-s headers` keeps every header, and not one byte of payload."""

import random
import struct

import archives
import daemons
import env
import frames
import pcapfile
import pcapngfile
import pytest
import rdmaframes
import wireshark
from frames import ICMP, TCP, UDP

SECRET = b"PAYLOAD-" * 12
TIMESTAMPS = b"\1\1\x08\x0a" + bytes(8)


def tcp(options=b"", words=None):
    header = bytearray(frames.transport(TCP, 1, 2, options + SECRET))
    header[12] = (words or 5 + len(options) // 4) << 4
    return bytes(header)


def udp(port=9, body=SECRET):
    return frames.transport(UDP, 1, port, body)


def v4(protocol, body, **fields):
    return frames.ip_frame(4, protocol, body, **fields)


def v6(protocol, body):
    return frames.ip_frame(6, protocol, body)


def changed(frame, offset, value):
    return frame[:offset] + bytes([value]) + frame[offset + 1:]


def vxlan(frame):
    return v4(UDP, udp(4789, b"\x08" + bytes(7) + frame))


PLAIN = v4(TCP, tcp())
# In each, the payload starts where the headers end.
SOUND = {
    "tcp": PLAIN,
    "tcp options": v6(TCP, tcp(TIMESTAMPS + b"\2\4\5\xb4\0\0\0\0")),
    "ip options": v4(UDP, udp(), options=b"\x94\4\0\0"),
    "tags": frames.tagged(PLAIN, *frames.QINQ),
    "sctp": v4(132, bytes(12) + SECRET),
    "esp": v4(50, bytes(8) + SECRET),
    "unknown protocol": v4(253, SECRET),
    "echo": v4(ICMP, b"\x08" + bytes(7) + SECRET),
    "icmp quote": v4(ICMP, b"\3\3" + bytes(6) + PLAIN[14:]),
    "icmpv6 quote": v6(58, b"\1\4" + bytes(6) + frames.ipv6(UDP, udp())),
    "extensions": v6(0, b"\x3c\0\1\4\0\0\0\0" + b"\x11\0\1\4\0\0\0\0" + udp()),
    "first fragment": v4(UDP, udp(), fragment=1 << 13),
    "later fragment": v4(TCP, SECRET, fragment=9),
    "later ipv6 fragment": v6(44, struct.pack("!BBHI", TCP, 0, 72, 1) + SECRET),
    "padding": v4(UDP, udp(body=b""))[:42] + SECRET[:18],
    "arp": frames.arp_request(0)[:42] + SECRET[:18],
    "pfc": rdmaframes.pfc({3: 9})[:34] + SECRET[:26],
    "unknown type": frames.ethernet(0x88B5, SECRET),
    "llc": frames.ethernet(99, b"\x42\x42\3" + SECRET),
    "snap": frames.ethernet(144, b"\xaa\xaa\3\0\0\0\x08\0" + PLAIN[14:]),
    "mpls": frames.ethernet(0x8847, b"\0\1\0\x40\0\2\1\x40" + PLAIN[14:]),
    "pppoe": frames.ethernet(0x8864, b"\x11\0\0\1\0\x8a\0\x21" + PLAIN[14:]),
    "vxlan": vxlan(PLAIN),
    "four tunnels": v4(47, b"\0\0\x88\xbe" + vxlan(v4(4, vxlan(PLAIN)[14:]))),
    "roce send": rdmaframes.roce(rdmaframes.SEND_ONLY, 1, 1, SECRET),
    "roce write": rdmaframes.roce(rdmaframes.WRITE_ONLY, 1, 1, bytes(16) + SECRET, over=6),
    "roce datagram": rdmaframes.roce(rdmaframes.UD_SEND, 5, 1, bytes(8) + SECRET, over="v1"),
}
UNSOUND = {
    "tcp claims the payload": v4(TCP, tcp(words=15)),
    "tcp under its least": v4(TCP, tcp(words=2)),
    "ip claims the payload": changed(v4(253, SECRET), 14, 0x4F),
    "not ip": frames.ethernet(frames.IPV4, SECRET),
    "not ipv6": frames.ethernet(frames.IPV6, SECRET),
    "not a quote": v4(ICMP, b"\3\3" + bytes(6) + SECRET),
    "not vxlan": v4(UDP, udp(4789)),
    "not geneve": v4(UDP, udp(6081)),
    "not roce": v4(UDP, udp(4791)),
    "not ip in mpls": frames.ethernet(0x8847, b"\0\2\1\x40" + SECRET),
    "long arp": changed(frames.arp_request(0)[:22], 18, 20) + SECRET,
    "tcp ends in the padding": v4(TCP, b"")[:34] + SECRET[:26],
}


@pytest.fixture
def cut(rcap, workdir):
    return lambda packets, *args, **options: rcap.read(
        pcapfile.write(workdir / "in.pcap", packets, **options), "-s", "headers", *args)


@pytest.mark.parametrize("cases", [SOUND, UNSOUND], ids=["sound", "unsound"])
def test_a_packet_ends_where_its_payload_would_start(cut, cases):
    records = cut(cases.values()).records
    assert {name: (record.data, record.wirelen) for name, record in zip(cases, records)} == {
        name: (frame[:frame.index(SECRET[:8])], len(frame)) for name, frame in cases.items()}


def test_an_extension_header_that_claims_the_payload_is_not_believed(cut):
    claims = [v6(60, bytes([UDP, words, 1, 4, 0, 0, 0, 0]) + udp()) for words in (6, 200)]
    assert [len(frame) for frame in cut(claims).frames] == [54, 54]


def test_a_payload_that_starts_a_little_like_vxlan_or_roce_is_cut(cut):
    packets = [v4(UDP, udp(4789, b"M" + SECRET)), v4(UDP, udp(4791, b"\4\0" + SECRET))]
    assert cut(packets).frames == [packet[:42] for packet in packets]


def test_cutting_again_changes_nothing(cut):
    once = cut(SOUND.values()).records
    assert cut(once).records == once


def test_damaged_packets_are_all_written_and_never_grow(cut):
    rng = random.Random(18)
    damaged = [changed(frame, rng.randrange(len(frame)), rng.randrange(256))
               for frame in SOUND.values() for _ in range(200)]
    packets = [pcapfile.Record(n, frame[:rng.randrange(1, 2 * len(frame))], len(frame))
               for n, frame in enumerate(damaged)]
    records = cut(packets).records
    assert len(records) == len(packets)
    assert all(old.data.startswith(new.data) for old, new in zip(packets, records))


@pytest.mark.parametrize("linktype, header", [
    (101, b""), (0, b"\2\0\0\0"), (113, bytes(14) + b"\x08\0"), (276, b"\x08" + bytes(19))])
def test_other_link_types(cut, linktype, header):
    assert cut([header + PLAIN[14:]], linktype=linktype).frames == [header + PLAIN[14:54]]


def test_an_unknown_link_type_keeps_one_byte_and_says_so(cut):
    result = cut([SECRET], linktype=147)
    assert [(record.data, record.wirelen) for record in result.records] == [(b"P", len(SECRET))]
    assert "does not know the headers of link type 147" in result.stderr


def test_filters_and_other_outputs_see_the_whole_packet(rcap, workdir):
    wanted = v4(UDP, udp(body=SECRET + b"!"))
    source = pcapfile.write(workdir / "in.pcap", [v4(UDP, udp(body=SECRET + b"?")), wanted])
    run = daemons.split(rcap, source, "output meta snaplen headers\n" + "".join(
        f"capture {name}: udp[{8 + len(SECRET)}] = 33\n" for name in ("before", "meta", "after")))
    assert [run[name].frames() for name in ("before", "meta", "after")] == [
        [wanted], [wanted[:42]], [wanted]]
    assert archives.sidecar(run["meta"].finished()[0])["headers_only"] is True


@pytest.mark.parametrize("name", ["out.pcapng", "out.pcap"])
def test_no_annotation_or_index_holds_a_secret(rcap, workdir, name):
    blocks, comment = pcapngfile.Blocks(), [(1, SECRET)]
    (workdir / "in.pcapng").write_bytes(b"".join([
        blocks.block(0x0A0D0D0A, blocks.pack("IHHq", 0x1A2B3C4D, 1, 0, -1), comment),
        blocks.block(1, blocks.pack("HHI", 1, 0, 0), comment),
        blocks.block(10, blocks.pack("II", 0x544C534B, len(SECRET)) + SECRET),
        blocks.block(0xBAD, blocks.pack("I", 1) + SECRET),
        blocks.block(6, blocks.pack("5I", 0, 0, 1, len(PLAIN), len(PLAIN)) + PLAIN,
                     comment + [(2, blocks.pack("I", pcapngfile.OUT))]),
        blocks.block(5, blocks.pack("III", 0, 0, 2), comment)]))
    (workdir / "out").mkdir()
    stderr = rcap.spawn("-r", workdir / "in.pcapng", "-s", "headers", "--index",
                        "-w", workdir / "out" / name).wait()
    assert "decryption secrets" in stderr
    assert [b"PAYL" in path.read_bytes() for path in (workdir / "out").iterdir()] == [False] * 2
    assert wireshark.fields(workdir / "out" / name, "frame.cap_len", "tcp.dstport") == [("54", "2")]


def test_a_comment_that_another_output_keeps_goes_with_the_payload(rcap, workdir):
    blocks = pcapngfile.Blocks()
    (workdir / "in.pcapng").write_bytes(blocks.section() + blocks.interface() + blocks.block(
        6, blocks.pack("5I", 0, 0, 1, len(PLAIN), len(PLAIN)) + PLAIN, [(1, b"a password")]))
    run = daemons.split(rcap, workdir / "in.pcapng", """output all format pcapng
                                                        output meta format pcapng snaplen headers
                                                        capture all: any
                                                        capture meta: any""")
    [whole], [cut_short] = run["all"].finished(), run["meta"].finished()
    assert b"a password" in whole.read_bytes()
    # The block ends right after the headers, with its length.
    assert PLAIN[:54] + bytes(2) + blocks.pack("I", 88) in cut_short.read_bytes()


@pytest.mark.parametrize("name", ["tcpdump/accecn_handshake.pcap", "tcpdump/geneve.pcap"])
def test_tshark_finds_the_same_headers_in_real_traffic_and_no_payload(rcap, name):
    source = env.public_capture(name)
    result = rcap.read(source, "-s", "headers")
    headers = "frame.len", "tcp.seq_raw", "tcp.flags", "tcp.options", "tcp.len"
    assert wireshark.fields(result.paths[0], *headers) == wireshark.fields(source, *headers)
    assert set(wireshark.fields(source, "tcp.payload")) != {("",)}
    assert set(wireshark.fields(result.paths[0], "tcp.payload", "data.data")) == {("", "")}


@pytest.mark.pipeline
def test_live(rcap, link, cut):
    packets = [SOUND[name] for name in ("tcp options", "tags", "vxlan", "padding", "arp")]
    run = rcap.listen(link, "-s", "headers")
    link.send(packets)
    run.wait_for_packets(len(packets))
    assert sorted(run.stop().frames) == sorted(cut(packets).frames)
