"""tcpdump's printing flags shape the listing. tcpdump itself is the judge, byte for byte."""

import os
import struct
import subprocess

import pytest

import env
import frames
import listed_frames
import pcapfile
from pcapfile import EPOCH_NS, Record

FRAMES = listed_frames.every_kind()
ETHERNET, NULL, RAW, SLL, IPOIB, SLL2 = 1, 0, 101, 113, 242, 276


def listing(program, path, flags):
    with open(path) as source:
        return subprocess.run([program, "-n", "-r", "-", *flags.split()], stdin=source, check=True,
                              capture_output=True, text=True, timeout=env.PATIENCE_S,
                              env={**os.environ, "TZ": "EAST-5:30"}).stdout.split("\n")


def ours(path, flags=""):
    return listing(env.built("rcap"), path, flags)


def theirs(path, flags=""):
    env.need_tools("tcpdump")
    return listing("tcpdump", path, flags)


def write(workdir, packets, snaplen=None, **options):
    return pcapfile.write(workdir / "in.pcap", [
        Record(EPOCH_NS + i * i * 123456789, packet[:snaplen], len(packet))
        for i, packet in enumerate(packets)], **{"nano": False, **options})


@pytest.mark.parametrize("flags", [
    "", "-e", "-t", "-tt", "-ttt", "-tttt", "-ttttt", "-x", "-xx", "-X", "-XX", "-A", "-AA", "-S",
    "-v", "-vv", "-vvv", "-q", "-#", "-eq", "-ev", "-qvv", "-Kvv", "-xXA", "-N", "-#ettttSvvXX",
    "--number --absolute-tcp-sequence-numbers --dont-verify-checksums -v", "-ttt --nano"])
def test_listing_is_tcpdumps(workdir, flags):
    path = write(workdir, FRAMES)
    assert ours(path, flags) == theirs(path, flags)


def on_link(linktype, number, frame):
    kind, address = frame[12:14], frame[6:12] + bytes(2)
    return {NULL: struct.pack("=I", 2 if kind == b"\x08\x00" else 24), RAW: b"",
            SLL: struct.pack("!HHH", number % 5, 1, 6) + address + kind,
            SLL2: kind + struct.pack("!HIHBB", 0, 99999, 1, number % 5, 6) + address,
            IPOIB: bytes(40) + kind + bytes(2)}[linktype] + frame[14:]


@pytest.mark.parametrize("linktype", [NULL, RAW, SLL, IPOIB, SLL2])
@pytest.mark.parametrize("flags", ["-x", "-eXX", "-eq"])
def test_other_links(workdir, linktype, flags):
    kinds = [frames.IPV4, frames.IPV6, *[frames.ARP, frames.DOT1Q] * (linktype in (SLL, SLL2))]
    path = write(workdir, [on_link(linktype, number, frame) for number, frame in enumerate(FRAMES)
                           if int.from_bytes(frame[12:14], "big") in kinds], linktype=linktype)
    # tcpdump looks for the capturing host's interface on this one.
    assert ours(path, flags) == [line.replace(" ?     ", " if99999 ", 1)
                                 for line in theirs(path, flags)]


@pytest.mark.parametrize("snaplen", [20, 40, 58, 64, 96])
def test_headers_that_are_cut_short(workdir, snaplen):
    path = write(workdir, [*listed_frames.conversation(4, 40000)[:4], frames.numbered(1, 200),
                           frames.arp_request(7)], snaplen)
    # After some cut options tcpdump 4.99.3 closes a bracket that it has not opened.
    assert ours(path, "-evv") == [line.removesuffix(">") for line in theirs(path, "-evv")]


@pytest.mark.parametrize("flags", ["-x", "-X", "-A"])
def test_largest_packets_are_dumped_whole(workdir, flags):
    path = write(workdir, [frames.numbered(1).ljust(262144, b"z")] * 3)
    assert ours(path, flags) == theirs(path, flags)


def test_many_conversations_at_once_keep_their_origins(workdir):
    path = write(workdir, [
        frames.ip_frame(4, frames.TCP, listed_frames.segment(
            (port, frames.PORT), port + lap, 9 * port, listed_frames.ACK, payload=b"x"))
        for lap in (0, 1) for port in range(52000, 57000)])
    assert ours(path, "-t") == theirs(path, "-t")


def test_intervals_keep_their_days_and_their_sign(workdir):
    path = pcapfile.write(workdir / "in.pcap", [Record(EPOCH_NS + seconds * 10**9, FRAMES[0], 74)
                                                for seconds in (5, 2, 90005)], nano=False)
    assert [line.partition(" IP")[0] for line in ours(path, "-ttttt")] == [
        " 00:00:00.000000", "-00:00:03.000000", " 25:00:00.000000", ""]


@pytest.mark.parametrize("name", ["tcpdump/tcp-handshake-nano.pcap", "tcpdump/802.1ad_QinQ.pcap",
                                  "tcpdump/ipv6-routing-header.pcap", "tcpdump/dns_tcp.pcap",
                                  "pcapplusplus/IPv4Frag.pcap", "rdma/roce-send.pcap"])
def test_public_captures_without_their_applications(name):
    path = env.public_capture(name)
    assert ours(path, "--micro -eqvvX") == theirs(path, "-eqvvX")
