"""`dedup TIME` keeps the first of a packet's copies, and every packet that is no copy."""

import random
import struct

import daemons
import env
import frames
import pcapfile
import pcapngfile
import pytest
import status
from frames import TCP, UDP

OTHER_MACS = bytes(range(2, 14))
RAW, COOKED = 101, 276


def patched(frame, offset, data):
    return frame[:offset] + data + frame[offset + len(data):]


def routed(frame):
    """An untagged IP frame one hop on, with other MACs, DSCP and ECN."""
    frame = patched(frame, 0, OTHER_MACS)
    if frame[14] >> 4 == 6:
        return patched(patched(frame, 14, b"\x6b\xb0"), 21, b"\x3f")
    frame = patched(patched(patched(frame, 15, b"\xbb"), 22, b"\x3f"), 24, bytes(2))
    return patched(frame, 24, frames.checksum(frame[14:34]))


def at(microseconds, frame, snaplen=None):
    return pcapfile.Record(pcapfile.EPOCH_NS + round(microseconds * 1000), frame[:snaplen],
                           len(frame))


def traffic(count):
    return [frames.numbered(n, 60 + n * 37 % 1400, protocol=(UDP, TCP)[n % 2], sport=n,
                            version=(4, 4, 6)[n % 3]) for n in range(count)]


def mirrored(packets):
    return [copy for frame in packets
            for copy in (frame, frames.tagged(routed(frame), 7), frames.tagged(frame, 8, 9))]


@pytest.fixture
def dedup(rcap, workdir):
    return lambda packets, *args: rcap.read(pcapfile.write(workdir / "in.pcap", packets),
                                            "--dedup", "1ms", *args)


def test_the_first_of_three_copies_is_kept(dedup):
    packets = traffic(500) + frames.fragments(1000) + frames.fragments(2000, version=6)
    result = dedup(mirrored(packets))
    assert result.frames == packets
    assert result.stats["duplicates"] == result.stats["unmatched"] == 2 * len(packets)


SMALL = frames.ip_frame(4, UDP, frames.transport(UDP, 1, 2, b"x"), ident=5)
ARP = frames.arp_request(1)[:42]
LLC = frames.ethernet(5, b"\x42\x42\x03ab")
OTHER = frames.ethernet(0x88B5, b"hello")
EAPOL = frames.ethernet(0x888E, b"\1\1\0\0", dst="01:80:c2:00:00:03")
PFC = frames.ethernet(0x8808, b"\1\1\0\x08\xff\xff", dst="01:80:c2:00:00:01")
BAD_IP = frames.ethernet(frames.IPV4, b"\x41" * 60)
PAIRS = {
    "padding": (SMALL, SMALL[:43] + b"\xaa" * 21, 1),
    "no padding": (SMALL, SMALL[:43], 1),
    "arp": (ARP, frames.tagged(ARP, 5) + b"\xaa" * 18, 1),
    "llc": (LLC, frames.tagged(LLC, 5)[:60], 1),
    "other type": (OTHER, frames.tagged(patched(OTHER, 0, OTHER_MACS), 5)[:60], 1),
    "ip id": (SMALL, patched(SMALL, 19, b"\6"), 2),
    "port": (SMALL, patched(SMALL, 35, b"\6"), 2),
    "udp checksum": (SMALL, patched(SMALL, 41, b"\6"), 2),
    "payload": (SMALL, patched(SMALL, 42, b"y"), 2),
    "arp target": (ARP, patched(ARP, 41, b"\x09"), 2),
    "ethertype": (OTHER, patched(OTHER, 13, b"\xb6"), 2),
    "link-local senders": (EAPOL, patched(EAPOL, 11, b"\x09"), 2),
    "pause frames": (PFC, PFC, 2),
    "malformed ip": (BAD_IP, patched(BAD_IP, 22, b"\0"), 2),
    "runts": (bytes(9), bytes(9), 2),
}


@pytest.mark.parametrize("name", PAIRS)
def test_what_may_differ(dedup, name):
    *pair, kept = PAIRS[name]
    assert dedup(pair).frames == pair[:kept]


@pytest.mark.parametrize("times, kept", [
    ([0, 1000], [0]), ([0, 1000.001], [0, 1000.001]), ([500, 0], [500]), ([1500, 0], [1500, 0]),
    ([0, 600, 1200, 1800, 2400], [0, 1200, 2400]), ([0, 2**32 / 1000, 2**32], None),
])
def test_the_time_runs_from_the_packet_that_was_kept(dedup, times, kept):
    assert dedup([at(time, SMALL) for time in times]).records == [
        at(time, SMALL) for time in kept or times]


def test_a_truncated_packet_is_a_copy_only_if_an_id_or_checksum_says_so(dedup):
    bare = frames.numbered(1, 500)
    with_id, with_sum = patched(bare, 19, b"\1"), patched(bare, 41, b"\1")
    sent = [bare, bare, with_id, routed(with_id), with_sum, with_sum, patched(bare, 41, b"\2")]
    assert dedup([at(0, frame, 64) for frame in sent]).frames == [
        sent[i][:64] for i in (0, 1, 2, 4, 6)]


def test_it_agrees_with_editcap(dedup, host, workdir):
    env.need_tools("editcap")
    rng = random.Random(1)
    # editcap lets a copy renew its entry, so no packet comes more than twice.
    records = sorted(at(n * 50 + delay, frame) for n, frame in enumerate(traffic(1000))
                     for delay in (0, rng.randrange(1, 2000)))
    result = dedup(records)
    host.run("editcap", "-F", "nsecpcap", "-w", "0.001", workdir / "in.pcap", workdir / "e.pcap")
    assert result.records == pcapfile.read(workdir / "e.pcap").records
    assert 300 < result.stats["duplicates"] < 700


def test_copies_are_found_across_files_and_link_types(host, workdir):
    packets, blocks = traffic(100), pcapngfile.Blocks()
    pcapfile.write(workdir / "a.pcap", [at(n, frame) for n, frame in enumerate(packets)])
    (workdir / "b.pcapng").write_bytes(
        blocks.section() + blocks.interface("tun0", RAW) + blocks.interface("any", COOKED) +
        b"".join(blocks.packet(0, at(n, frame).time_ns + 1, frame[14:]) +
                 blocks.packet(1, at(n, frame).time_ns + 2, frame[12:14] + bytes(18) + frame[14:])
                 for n, frame in enumerate(packets)))
    read = [env.built("rcap"), "-r", workdir / "a.pcap", "-r", workdir / "b.pcapng", "--count"]
    assert [host.run(*read), host.run(*read, "--dedup", "50us")] == [
        "300 packets\n", "100 packets\n"]


def test_it_follows_decap(dedup):
    def vxlan(frame, vni):
        return frames.ip_frame(4, UDP, frames.transport(
            UDP, 50000, 4789, struct.pack("!II", 8 << 24, vni << 8) + frame), ident=vni)

    packets = traffic(50)
    sent = [copy for frame in packets for copy in (vxlan(frame, 1), vxlan(frame, 2), frame)]
    assert dedup(sent, "--decap", "vxlan").frames == packets
    assert dedup(sent).frames == sent


def test_a_rules_file_and_the_flag_that_overrides_it(rcap, workdir):
    source = pcapfile.write(workdir / "in.pcap", [
        at(time, frames.numbered(1)) for time in (0, 100, 900)])
    runs = [daemons.split(rcap, source, "dedup 1ms\ncapture o: any", *args)
            for args in ([], ["--dedup", "200us"])]
    assert [run.numbers("o") for run in runs] == [[1], [1, 1]]
    assert "warning" not in runs[0].run.stderr


@pytest.mark.parametrize("line, message", [
    ("dedup", "dedup"), ("dedup 1", "ambiguous"), ("dedup 0ms", "too small"),
    ("dedup 1MB", "takes no size"), ("dedup 1ms\ndedup 2ms", "twice"), ("dedup 1ms now", "now"),
])
def test_a_bad_statement_is_refused(rcap, workdir, line, message):
    (workdir / "bad.rules").write_text(f"{line}\ncount c: any\n")
    assert message in rcap.spawn("check", workdir / "bad.rules").wait(1)


def test_a_time_without_a_unit_is_refused(rcap, small_capture):
    assert "give a unit" in rcap.spawn("-r", small_capture, "--dedup", "1").wait(1)


@pytest.mark.pipeline
@pytest.mark.parametrize("queues", [1, 4])
def test_a_live_capture_keeps_one_copy(rcap, link, queues):
    packets = traffic(400)
    run = rcap.listen(link, "--dedup", "20s", "--queues", queues)
    link.send(mirrored(packets))
    link.send_out(packets)
    result = run.stop()
    assert sorted(map(frames.number_of, result.frames)) == list(range(400))
    assert result.stats["duplicates"] == 1200
    assert "1200 packets removed by dedup" in result.stderr


@pytest.mark.pipeline
def test_workers_that_lag_find_their_copies_on_another_interface(rcap, veth):
    """rcap is stopped, so each worker then reads a long stretch of one interface."""
    packets = traffic(1000)
    veth.near.ip("link", "set", "lo", "up")
    run = rcap.listen(veth, "-i", "lo", "--dedup", "1ms", "--queues", 2, "--format", "pcap")
    run.pause()
    with veth.far.packet_socket(veth.far_interface) as far, veth.near.packet_socket("lo") as lo:
        for frame in packets:
            far.send(frame)
            lo.send(frame)
    run.resume()
    result = run.stop()
    times = {}
    for record in result.records:
        times.setdefault(frames.number_of(record.data), []).append(record.time_ns)
    assert sorted(times) == list(range(1000))
    # On a busy machine, the sender itself may have waited between two copies.
    assert all(len(each) == 1 or abs(each[1] - each[0]) > 10**6 for each in times.values())
    assert result.stats["duplicates"] == 2000 - len(result.records) > 0


def test_a_checksum_left_to_the_adapter_matches_the_finished_one(rcap, veth):
    frame = frames.numbered(1, 100)
    pseudo = frame[26:34] + struct.pack("!HH", UDP, len(frame) - 34)
    unfinished = patched(frame, 40, bytes(~byte & 255 for byte in frames.checksum(pseudo)))
    run = rcap.listen(veth, "--dedup", "20s")
    with veth.near.packet_socket(veth.interface) as sender:
        sender.setsockopt(263, 15, 1)  # PACKET_VNET_HDR; the header says where the checksum goes
        sender.send(struct.pack("=BBHHHH", 1, 0, 0, 0, 34, 6) + unfinished)
    veth.send([patched(frame, 40, frames.checksum(pseudo + frame[34:]))])
    result = run.stop()
    assert (result.frames, result.stats["duplicates"]) == ([unfinished], 1)


def test_a_take_rule_loses_no_packet_to_an_earlier_copy(rcap, model):
    daemon = daemons.Daemon(rcap, model, "dedup 20s\ntake o: udp dst port 5201 and ether dst " +
                            frames.NEAR_MAC + "\ncount rest: any")
    packets = frames.stream(10)
    model.send([routed(frame) for frame in packets])
    daemon.wait_for_stats(lambda now: now["seen"] == 10, "the first copies")
    model.send(packets + packets)
    assert daemon.wait_for_stats(lambda now: now["seen"] == 30, "the rest")["duplicates"] == 10
    daemon.stop()
    assert daemon.numbers("o") == list(range(10))


@pytest.mark.pipeline
def test_a_reload_keeps_what_was_seen_and_can_change_the_time(rcap, link):
    def send(total):
        link.send(frames.stream(10))
        return daemon.wait_for_stats(lambda now: now["seen"] == total, "the packets")["duplicates"]

    daemon = daemons.Daemon(rcap, link, "capture o: any")
    counts = [send(10)]
    for total, line in enumerate(["dedup 1h", "dedup 1h\ncount c: tcp", "dedup 2h", "dedup 1us",
                                  ""], 2):
        daemon.reload(f"{line}\ncapture o: any")
        counts.append(send(10 * total))
    assert counts == [0, 0, 10, 20, 20, 20]
    assert "duplicates 20" in daemon.ask("status")
    assert status.judged(daemon.ask("status", "--prometheus"))[
        "rcap_duplicates_packets_total"] == 20
    daemon.stop()
