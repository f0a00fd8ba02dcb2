"""--decap gives the packets that are inside tunnels, and leaves all else as it was."""

import struct

import pytest

import daemons
import env
import frames
import pcapfile
import tunnels
import wireshark
from frames import TCP
from pcapfile import EPOCH_NS, Record
from pcapngfile import Blocks
from tunnels import KINDS, vxlan

INNER = [frames.numbered(1), frames.numbered(2, 1514, protocol=TCP),
         frames.numbered(3, 101, version=6)]
RAW, SLL, SLL2 = 101, 113, 276
LAYERS = ["ip.src", "ip.dst", "ip.id", "ip.len", "ipv6.src", "ipv6.plen", "tcp.seq_raw",
          "arp.src.proto_ipv4", "icmp.seq"]


def decap(rcap, workdir, packets, *args, kinds="all", **options):
    path = pcapfile.write(workdir / "in.pcap", packets, **options)
    return rcap.read(path, "--decap", kinds, *args)


def innermost(path):
    """For each packet: its protocols from the last link header or tunnel on, and their fields."""
    rows = wireshark.fields(path, "frame.protocols", "frame.time_epoch", *LAYERS,
                            options=["-Eoccurrence=l", "-dudp.port==8472,vxlan"])
    result = []
    for protocols, time, *values in rows:
        names = [name for name in protocols.split(":")
                 if name not in ("ethertype", "cmd") and not name.startswith("ipv6.")]
        starts = [i + 1 for i, name in enumerate(names[:-1]) if name == "eth" or (
            name in ("gre", "geneve", "ip", "ipv6") and names[i + 1] in ("ip", "ipv6"))]
        inner = names[max(starts):]
        result.append((inner, time, [value for name, value in zip(LAYERS, values)
                                     if name.split(".")[0] in inner], len(starts) - 1))
    return result


def assert_tsharks_inner_packets(source, result):
    before, after = innermost(source), innermost(result.paths[0])
    assert [row[:3] for row in after] == [row[:3] for row in before]
    assert not any(row[3] for row in after), "a tunnel is left"
    assert result.stats["decapsulated"] == sum(row[3] > 0 for row in before) > 0


@pytest.mark.slow
def test_public_captures_give_the_inner_packets_that_tshark_sees(rcap, workdir):
    words = "vxlan", "geneve", "erspan", "gre", "encaps", "srh", "pptp"
    paths = [path for path in env.public_captures() if any(word in path.name for word in words)]
    wireshark.run("mergecap", "-a", "-Fpcap", "-s262144", "-w", workdir / "all.pcap", *paths)
    assert_tsharks_inner_packets(workdir / "all.pcap",
                                 rcap.read(workdir / "all.pcap", "--decap", "all"))


@pytest.mark.pipeline
def test_each_kind_gives_its_inner_frame_as_tshark_sees_it(rcap, workdir):
    outsides = [({}, ()), ({"version": 6}, (7,)), ({"options": b"\1" * 8}, frames.QINQ)]
    cases = [(frames.tagged(wrap(frame, **fields), *tags),
              tunnels.rewrapped(frame) if bare else frame)
             for wrap, _, bare in KINDS.values() for fields, tags in outsides for frame in INNER]
    body = tunnels.bare(vxlan(INNER[0]))[1][20:]
    cases.append((tunnels.outer(60, b"\x11\0\1\4\0\0\0\0" + body, version=6), INNER[0]))
    cases += [(frame, frame) for frame in [*INNER, frames.arp_request(4)]]
    result = decap(rcap, workdir, [sent for sent, _ in cases])
    assert [(record.data, record.wirelen) for record in result.records] == [
        (frame, len(frame)) for _, frame in cases]
    assert_tsharks_inner_packets(workdir / "in.pcap", result)


@pytest.mark.parametrize("word", ["vxlan", "geneve", "gre", "erspan", "tzsp", "ipip"])
def test_only_the_named_kind_is_stripped(rcap, workdir, word):
    sent = [wrap(INNER[0]) for wrap, _, _ in KINDS.values()]
    got = decap(rcap, workdir, sent, kinds=word).frames
    assert [a != b for a, b in zip(sent, got)] == [own == word for _, own, _ in KINDS.values()]


@pytest.mark.parametrize("kinds, stripped", [
    ("vxlan", [4789]), ("vxlan:8472", [8472]), ("vxlan,vxlan:99", [4789, 99]),
    ("all", [4789, 8472]), ("all,vxlan:99", [4789, 8472, 99])])
def test_ports_can_be_named(rcap, workdir, kinds, stripped):
    ports = [4789, 8472, 99]
    got = decap(rcap, workdir, [vxlan(INNER[0], port=port) for port in ports], kinds=kinds).frames
    assert [port for port, frame in zip(ports, got) if frame == INNER[0]] == stripped


@pytest.mark.parametrize("kinds", ["vxlan, GRE", "vxlan gre", " vxlan ,gre,"])
def test_kinds_are_parted_as_in_a_rules_file(rcap, workdir, kinds):
    path = pcapfile.write(workdir / "in.pcap", [vxlan(INNER[0]), tunnels.gre(INNER[0])])
    assert rcap.read(path, "--decap", kinds).frames == [INNER[0]] * 2


@pytest.mark.parametrize("kinds, why", [
    ("vlan", "'vlan' is not a kind of tunnel"), (",", "'' is not a kind"),
    ("gre:47", "gre has no port"), ("vxlan:0", "port from 1 to 65535"),
    ("vxlan:", "port from 1"), ("vxlan:7x", "port from 1"), ("vxlan:65536", "port from 1"),
    ("vxlan,geneve:4789", "port 4789 cannot be both vxlan and geneve"),
    (",".join(f"vxlan:{port}" for port in range(1, 18)), "at most 16 ports")])
def test_bad_kinds_are_refused(rcap, small_capture, kinds, why):
    assert why in rcap.spawn("-r", small_capture, "--decap", kinds).wait(1)


def test_four_tunnels_are_stripped_and_five_are_left_and_counted(rcap, workdir):
    four = vxlan(tunnels.erspan(tunnels.geneve(tunnels.tzsp(INNER[1]), ip_only=True)))
    result = decap(rcap, workdir, [four, vxlan(four)])
    assert result.frames == [INNER[1], vxlan(four)]
    assert (result.stats["decapsulated"], result.stats["tunnel_too_deep"]) == (1, 1)
    assert "1 packet left in more than four tunnels" in result.stderr


def test_malformed_tunnels_pass_unchanged_and_are_counted(rcap, workdir):
    bad = [vxlan(INNER[0], flags=0), vxlan(INNER[0][:13]), tunnels.over_udp(4789, b"\x08"),
           tunnels.over_udp(6081, b"\x40\0\x65\x58" + bytes(64)),
           tunnels.over_udp(6081, b"\x3f\0\x65\x58" + bytes(64)),
           tunnels.over_udp(37008, b"\1\0\0\1" + bytes(64)),
           tunnels.outer(47, tunnels.gre_header(0x88BE, sequence=1) + bytes(64)),
           tunnels.outer(47, b"\xb0\0\x65\x58" + bytes(8)), tunnels.outer(4, bytes(64))]
    result = decap(rcap, workdir, [*bad, tunnels.gre(bad[0])])
    assert result.frames == [*bad, bad[0]]
    assert result.stats["tunnel_malformed"] == len(bad) + 1


def test_the_wire_length_is_the_inner_frames(rcap, workdir):
    whole, arp = INNER[1], frames.arp_request(1)
    sent = [vxlan(whole[:128]), vxlan(arp[:42]) + b"trailer",
            tunnels.tzsp(arp[:20], struct.pack("!BBH", 41, 2, 60)),
            Record(EPOCH_NS, vxlan(whole)[:150], 1564)]
    assert [record[1:] for record in decap(rcap, workdir, sent).records] == [
        (whole[:128], 1514), (arp[:42], 42), (arp[:20], 60), (whole[:100], 1514)]


def test_the_filter_the_snap_length_and_the_count_apply_to_inner_frames(rcap, workdir):
    result = decap(rcap, workdir, [vxlan(frame) for frame in INNER * 3], "-s", 96, "-c", 2,
                   "tcp port 5201 and len = 1514")
    assert [record[1:] for record in result.records] == [(INNER[1][:96], 1514)] * 2


def test_packets_past_the_count_are_in_no_counter_and_no_warning(rcap, workdir):
    pairs = [piece for n in range(200) for piece in tunnels.fragments(vxlan(INNER[1]), n)]
    result = decap(rcap, workdir, [vxlan(INNER[0])] * 3 + pairs, "-c", 2)
    assert [result.stats[key] for key in ("decapsulated", "unassembled")] == [2, 0]
    assert "passed on unchanged" not in result.stderr


def cooked(linktype, frame):
    sender, kind = frame[6:12] + bytes(2), frame[12:14]
    if linktype == SLL:
        return struct.pack("!HHH", 0, 1, 6) + sender + kind + frame[14:]
    return kind + struct.pack("!HIHBB", 0, 3, 1, 0, 6) + sender + frame[14:]


@pytest.mark.parametrize("linktype", [SLL, SLL2])
def test_a_cooked_link_stays_cooked(rcap, workdir, linktype):
    inner = [*INNER, frames.arp_request(4), frames.tagged(INNER[0], 5)]
    sent = [*map(vxlan, inner), tunnels.ipip(INNER[2])]
    result = decap(rcap, workdir, [cooked(linktype, frame) for frame in sent], linktype=linktype)
    assert result.frames == [cooked(linktype, frame)
                             for frame in [*inner, tunnels.rewrapped(INNER[2])]]


def test_a_raw_link_gets_ip_alone(rcap, workdir):
    sent = [vxlan(frame)[14:] for frame in
            (INNER[2], frames.tagged(INNER[1], 5), frames.arp_request(4))]
    result = decap(rcap, workdir, sent, linktype=RAW)
    assert result.frames == [INNER[2][14:], INNER[1][14:], sent[2]]
    assert result.stats["tunnel_unfit"] == 1


def test_a_raw_link_gets_no_empty_record_from_a_frame_cut_after_its_header(rcap, workdir):
    whole = vxlan(INNER[1])[14:]
    cut = Record(EPOCH_NS, whole[:20 + 8 + 8 + 14], len(whole))
    result = rcap.read(pcapfile.write(workdir / "in.pcap", [cut], linktype=101), "--decap", "all")
    assert (result.records, result.stats["tunnel_unfit"]) == ([cut], 1)


def test_pcapng_keeps_comments_and_directions_but_not_the_outer_hash(rcap, workdir):
    blocks = Blocks()
    sent = [vxlan(INNER[2]), tunnels.ipip(INNER[0]), *tunnels.fragments(vxlan(INNER[1]), 1)]
    (workdir / "in.pcapng").write_bytes(blocks.section() + blocks.interface("a") + b"".join(
        blocks.block(6, blocks.pack("5I", 0, 0, i, len(frame), len(frame)) + frame,
                     [(3, b"\2HASH"), (1, b"note %d" % i), (2, blocks.pack("I", 2))])
        for i, frame in enumerate(sent)))
    rcap.spawn("-r", "in.pcapng", "--decap", "all", "-w", "out.pcapng").wait()
    assert b"HASH" not in (workdir / "out.pcapng").read_bytes()
    assert wireshark.fields(workdir / "out.pcapng", "frame.len", "frame.comment",
                            "frame.packet_flags_direction") == [
        (size, f"note {i}", "0x00000002") for i, size in enumerate(["101", "60", "1514"])]


def test_stripped_frames_are_not_said_to_end_in_the_outer_ones_fcs(rcap, workdir):
    frame, blocks = vxlan(INNER[1]) + b"FCS!", Blocks()
    assert decap(rcap, workdir, [frame], linktype=0x24000001).files[0].linktype == 1
    (workdir / "in.pcapng").write_bytes(
        blocks.section() + blocks.block(1, blocks.pack("HHI", 1, 0, 0), [(13, b"\4")]) +
        blocks.packet(0, 0, frame))
    rcap.spawn("-r", "in.pcapng", "--decap", "all", "-w", "out.pcapng").wait()
    assert wireshark.fields(workdir / "out.pcapng", "frame.len", "eth.fcs") == [("1514", "")]


def test_an_index_of_the_outer_headers_hides_nothing(rcap, workdir):
    path = pcapfile.write(workdir / "in.pcap", [vxlan(frame) for frame in frames.stream(5000)])
    rcap.spawn("index", path).wait()
    assert len(rcap.read(path, "--decap", "vxlan", "host 192.0.2.1 and port 5201").frames) == 5000
    assert "add --decap vxlan," in rcap.read(path, "host 192.0.2.1").stderr


def test_a_replay_of_rules_strips_what_their_interfaces_do(rcap, workdir):
    path = pcapfile.write(workdir / "in.pcap", [vxlan(INNER[0]), tunnels.erspan(INNER[1]),
                                                tunnels.gre(INNER[2])])
    rules = ("interface a0 decap tzsp, vxlan\ninterface b0 decap erspan queues 1\n"
             "capture in: port 5201")
    assert daemons.split(rcap, path, rules).numbers("in") == [1, 2]
    assert daemons.split(rcap, path, rules, "--decap", "gre").numbers("in") == [3]


@pytest.mark.pipeline
def test_live_packets_are_filtered_and_cut_after_they_are_stripped(rcap, link):
    capture = rcap.listen(link, "--decap", "all", "-s", 100, "tcp port 5201")
    link.send([wrap(frame) for wrap, _, _ in KINDS.values() for frame in INNER])
    capture.wait_for_packets(len(KINDS))
    result = capture.stop()
    assert {(record.data[12:], record.wirelen) for record in result.records} == {
        (INNER[1][12:100], 1514)}
    assert len(result.records) == len(KINDS) and "taken out of a tunnel" in result.stderr
