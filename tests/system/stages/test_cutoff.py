"""`cutoff SIZE` keeps the start of each direction of each flow, and never less."""

import random
import struct

import archives
import daemons
import env
import frames
import pcapfile
import pcapngfile
import pytest
import status
import wireshark
from frames import TCP, UDP

FIN, SYN, RST, ACK = 1, 2, 4, 16


def segment(number, flags=ACK, size=500, sport=40000, version=4, outgoing=False):
    ports = (80, sport) if outgoing else (sport, 80)
    body = frames.payload(number, size - (54 if version == 4 else 74))
    return frames.ip_frame(version, TCP, frames.transport(TCP, *ports, body, flags),
                           outgoing=outgoing)


def vxlan(frame, vni=7, flags=8, **ends):
    header = struct.pack("!II", flags << 24, vni << 8)
    return frames.ip_frame(4, UDP, frames.transport(UDP, 50000, 4789, header + frame), **ends)


def gre(body, ethertype=0x88BE):
    return frames.ip_frame(4, 47, struct.pack("!HH", 0, ethertype) + body)


def at(seconds, frame):
    return pcapfile.Record(pcapfile.EPOCH_NS + round(seconds * 1e9), frame, len(frame))


@pytest.fixture
def cut(rcap, workdir):
    return lambda packets, *args: rcap.read(pcapfile.write(workdir / "in.pcap", packets),
                                            "--cutoff", "1kB", *args)


def numbers(result):
    return [frames.number_of(frame) for frame in result.frames]


def conversations(count):
    rng = random.Random(18)
    return [segment(n, rng.choices([ACK, SYN, FIN | ACK, RST], [60, 1, 1, 1])[0],
                    rng.randrange(90, 700), 40000 + rng.randrange(12), rng.choice([4, 6]),
                    rng.random() < 0.5) for n in range(count)]


def expected_by_tshark(path, limit):
    """The indexes of the packets to keep, from tshark's reading of their headers."""
    kept, result = {}, []
    for index, (length, flags, *key) in enumerate(wireshark.fields(
            path, "frame.len", "tcp.flags", "ip.src", "ipv6.src", "tcp.srcport", "tcp.dstport")):
        key, flags = tuple(key), int(flags, 16)
        so_far = 0 if flags & SYN else kept.get(key, 0)
        if so_far < limit or flags & (FIN | RST):
            kept[key] = so_far + int(length)
            result.append(index)
    return result


def test_each_direction_keeps_its_start_and_its_flags(cut, workdir):
    result = cut(conversations(2000))
    assert numbers(result) == expected_by_tshark(workdir / "in.pcap", 1000)
    assert result.output["cut_off"] == 2000 - len(result.frames) > 1000
    assert (result.stats["matched"], result.output["cutoff_untracked"]) == (2000, 0)


def test_wire_bytes_count_and_the_packet_that_crosses_is_kept(cut):
    packets = [pcapfile.Record(pcapfile.EPOCH_NS + n, segment(n, size=999)[:70], 999)
               for n in range(4)]
    assert numbers(cut(packets)) == [0, 1]


def test_a_minute_of_silence_starts_afresh_and_packets_cut_off_break_it(cut):
    times = [0, 1, 2, 61.99, 121.98, 181.98, 182, 183]
    assert numbers(cut([at(time, segment(n)) for n, time in enumerate(times)])) == [0, 1, 5, 6]


@pytest.mark.parametrize("version", [4, 6])
def test_a_datagram_is_kept_or_cut_off_whole(cut, version):
    datagrams = [frames.fragments(10 * n, 7, version=version) for n in range(4)]
    other = frames.fragments(50, 7, version=version, sport=1)
    mixed = [piece for pair in zip(datagrams[3], other) for piece in pair]
    result = cut(sum(datagrams[:3], []) + mixed)
    assert result.frames == datagrams[0] + datagrams[1] + other


@pytest.mark.parametrize("version", [4, 6])
def test_fragments_and_whole_packets_count_together(cut, version):
    first = frames.fragments(1, 6, version=version) + [frames.numbered(9, 500, version=version)]
    assert cut(first + frames.stream(3, version=version)).frames == first


def test_the_datagrams_of_many_senders_are_followed_at_once(cut):
    senders = [f"198.51.100.{n}" for n in range(1, 251)]
    start = [frames.numbered(0, 1000, src=src) for src in senders]
    datagrams = [frames.fragments(1, src=src) for src in senders]
    assert cut(start + [piece for pieces in zip(*datagrams) for piece in pieces]).frames == start


def test_a_fragment_ahead_of_its_first_is_kept_though_its_id_was_cut_off_before(cut):
    start = frames.stream(2, 500)
    reused = frames.fragments(9, sport=1)[::-1]
    assert cut(start + frames.fragments(9) + reused).frames == start + reused


@pytest.mark.parametrize("tenant, flags", [
    (lambda frame, n: frames.tagged(frame, 10 + n), []),
    (lambda frame, n: frames.tagged(frame, 5, 10 + n), []),
    (vxlan, []),
    (vxlan, ["--decap", "vxlan"]),
    (lambda frame, n: vxlan(frame, src=f"198.51.100.{n + 1}"), []),
    (lambda frame, n: vxlan(frames.tagged(frame, 10 + n)), []),
], ids=["vlan", "inner tag", "vni", "vni after decap", "session", "vlan in tunnel"])
def test_tenants_with_the_same_addresses_are_apart(cut, tenant, flags):
    assert numbers(cut([tenant(segment(n), n // 4) for n in range(8)], *flags)) == [0, 1, 4, 5]


def test_interfaces_are_apart(rcap, workdir):
    blocks = pcapngfile.Blocks()
    (workdir / "in.pcapng").write_bytes(
        blocks.section() + blocks.interface("a") + blocks.interface("b") +
        b"".join(blocks.packet(n // 4, n, segment(n)) for n in range(8)))
    assert numbers(rcap.read(workdir / "in.pcapng", "--cutoff", 1000)) == [0, 1, 4, 5]


@pytest.mark.parametrize("wrap", [vxlan, gre, lambda frame: gre(vxlan(frame))])
def test_a_tunnel_is_cut_off_by_the_flows_inside(cut, wrap):
    packets = [wrap(segment(n, FIN if n == 3 else ACK, sport=n // 4)) for n in range(8)]
    assert numbers(cut(packets)) == [0, 1, 3, 4, 5]


def test_the_outer_fragments_of_a_tunnel_follow_the_flow_inside(cut):
    def pieces(number, sport):
        body = vxlan(segment(number, size=1200, sport=sport))[34:]
        return [frames.ip_frame(4, UDP, body[:800], ident=number, fragment=1 << 13),
                frames.ip_frame(4, UDP, body[800:], ident=number, fragment=100)]

    assert cut(pieces(1, 1) + pieces(2, 1) + pieces(3, 2)).frames == pieces(1, 1) + pieces(3, 2)


@pytest.mark.parametrize("frame", [
    frames.arp_request(1), vxlan(frames.arp_request(1)), gre(bytes(500), 0x8847),
    vxlan(vxlan(vxlan(vxlan(vxlan(segment(1)))))), frames.fragments(1)[1],
    frames.ip_frame(4, TCP, bytes(8)), frames.ethernet(frames.IPV4, b"\x41" * 500),
], ids=["arp", "arp in tunnel", "unread tunnel", "too deep", "lone fragment", "short", "bad ip"])
def test_a_packet_of_no_known_flow_is_kept(cut, frame):
    assert len(cut([frame] * 40).frames) == 40


def test_a_tunnels_port_alone_does_not_escape_it(cut):
    assert numbers(cut([vxlan(segment(n, sport=n), flags=0) for n in range(4)])) == [0, 1]


def test_c_counts_the_packets_kept(cut):
    result = cut([segment(n, sport=n // 5) for n in range(20)], "-c", 3)
    assert numbers(result) == [0, 1, 5]
    assert (result.stats["seen"], result.output["cut_off"]) == (6, 3)


def test_count_leaves_out_what_is_cut_off(host, workdir):
    source = pcapfile.write(workdir / "in.pcap", frames.stream(9, 500))
    assert host.run(env.built("rcap"), "-r", source, "--cutoff", "1kB", "--count") == "2 packets\n"


def test_each_output_has_its_own_count(rcap, workdir):
    source = pcapfile.write(workdir / "in.pcap", [segment(n, size=400 + n) for n in range(10)])
    run = daemons.split(rcap, source, "output a cutoff 1kB\noutput b cutoff 1kB\n"
                        "output c cutoff 2kB\ncapture a: any\ncapture b: greater 405\n"
                        "capture c: any\ncapture d: any")
    assert [run.numbers(name) for name in "abcd"] == [
        [0, 1, 2], [5, 6, 7], [0, 1, 2, 3, 4], list(range(10))]
    assert [archives.sidecar(run[name].finished()[0]).get("cutoff") for name in "cd"] == [
        2000, None]


@pytest.mark.parametrize("size, message", [("5GB", "at most 4GB"), ("0", "0"), ("big", "big")])
def test_a_bad_size_is_refused(rcap, small_capture, workdir, size, message):
    (workdir / "bad.rules").write_text(f"output o cutoff {size}\ncapture o: any\n")
    assert "bad.rules:1:" in rcap.spawn("check", workdir / "bad.rules").wait(1)
    assert message in rcap.spawn("-r", small_capture, "--cutoff", size).wait(1)


@pytest.mark.pipeline
@pytest.mark.parametrize("queues", [1, 4])
def test_a_live_capture_keeps_what_a_replay_does(rcap, link, cut, queues):
    packets = conversations(600) + [frames.arp_request(600)]
    expected = cut(packets)
    run = rcap.listen(link, "--cutoff", "1kB", "--queues", queues)
    link.send(packets)
    run.wait_for_packets(len(expected.frames))
    result = run.stop()
    assert sorted(result.frames) == sorted(expected.frames)
    assert result.output["cut_off"] == expected.output["cut_off"]
    assert f"{result.output['cut_off']} packets cut off from output main" in result.stderr


def test_a_short_snap_length_hides_no_header_from_it(rcap, veth):
    packets = [segment(n, FIN if n == 5 else ACK, version=6) for n in range(6)]
    run = rcap.listen(veth, "--cutoff", "1kB", "-s", 64)
    veth.send(packets)
    run.wait_for_packets(3)
    result = run.stop()
    assert result.frames == [packets[n][:64] for n in (0, 1, 5)]
    assert "snapshot length 64 bytes" in result.stderr


@pytest.mark.pipeline
def test_a_reload_keeps_each_flows_count(rcap, link):
    def send(first):
        link.send([segment(n) for n in range(first, first + 10)])
        daemon.wait_for_stats(lambda now: now["matched"] == first + 10, "the packets")

    daemon = daemons.Daemon(rcap, link, "output o cutoff 1kB\ncapture o: tcp")
    send(0)
    daemon.reload("output new cutoff 500B\noutput o cutoff 1kB\ncapture new: tcp\ncapture o: tcp")
    send(10)
    daemon.reload("output o cutoff 2kB\ncapture o: tcp")
    send(20)
    table = status.rows(daemon.ask("status"))
    metrics = daemon.ask("status", "--prometheus")
    assert daemon.stop()["o"]["cut_off"] == 26
    assert (daemon.numbers("o"), daemon.numbers("new")) == ([0, 1, 20, 21], [10])
    assert any(row[:1] == ["o"] and "26" in row for row in table)
    assert status.judged(metrics)['rcap_output_cut_off_packets_total{output="o"}'] == 26
