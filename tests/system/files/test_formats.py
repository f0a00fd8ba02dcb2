"""What rcap reads and writes, as tcpdump, Wireshark and the compressors see it."""

import gzip
import os
import random
import re
import struct
import subprocess

import pytest

import env
import frames
import pcapfile
import wireshark
from pcapfile import EPOCH_NS, Record
from pcapngfile import IN, OUT, Blocks

FILTERS = ["", "tcp", "udp and not port 53", "ip6 or arp", "vlan and ip", "len > 100",
           "ip[6:2] & 0x3fff != 0", "not net 192.168.0.0/16", "ether multicast", "sctp or icmp6"]
FORMATS = ["pcap", "pcapng", "pcap.zst", "pcapng.zst"]
NULL, RAW, USER0 = 0, 101, 147


def execute(*argv, **options):
    return subprocess.run([str(arg) for arg in argv], capture_output=True, timeout=env.PATIENCE_S,
                          **options)


def zstd(data, *flags):
    env.need_tools("zstd")
    return execute("zstd", "-c", *flags, input=data, check=True).stdout


def scattered(count, seed=1, size=200):
    """Records with distinct, rising stamps."""
    times = sorted(random.Random(seed).sample(range(10**10), count))
    return [Record(EPOCH_NS + time, frame, size)
            for time, frame in zip(times, frames.stream(count, size))]


@pytest.mark.slow
def test_public_captures_are_filtered_as_by_tcpdump():
    env.need_tools("tcpdump")
    selected = 0
    for path in env.public_captures():
        for expression in FILTERS:
            args = ["--nano", "-r", "-", "-w", "-", expression]
            theirs = execute("tcpdump", "-Z", "root", *args, input=path.read_bytes())
            ours = execute(env.built("rcap"), "--literal-vlan", *args, input=path.read_bytes())
            assert ours.returncode == theirs.returncode, (path, expression, ours.stderr)
            assert ours.stdout == theirs.stdout, (path, expression)
            selected += len(ours.stdout) > 24
    assert selected > 100


@pytest.mark.parametrize("suffix, precision", zip(FORMATS, ["nano", "micro", "micro", "nano"]))
def test_wireshark_reads_each_format(rcap, workdir, suffix, precision):
    records, out = scattered(1500, size=1501), workdir / f"out.{suffix}"
    rcap.spawn("-r", pcapfile.write(workdir / "in", records), f"--{precision}", "-w", out).wait()
    tick_ns = 1 if precision == "nano" else 1000
    seen = wireshark.fields(out, "frame.time_epoch", "udp.payload", "_ws.expert.message")
    assert [(wireshark.time_ns(time), data, note) for time, data, note in seen] == [
        (record.time_ns // tick_ns * tick_ns, record.data[42:].hex(), "") for record in records]
    kind = "pcapng" if "pcapng" in suffix else "nsecpcap" if precision == "nano" else "pcap"
    assert wireshark.run("capinfos", "-Trtc", out).split()[1:] == [kind, "1500"]


@pytest.mark.pipeline
@pytest.mark.parametrize("kind", ["pcap", "pcapng"])
def test_zstd_undoes_the_compression_and_rcap_reads_it_back(rcap, workdir, kind):
    records = scattered(3000, size=1514)
    for name in kind, f"{kind}.zst":
        rcap.spawn("-r", pcapfile.write(workdir / "in", records), "-w", f"out.{name}").wait()
    packed = workdir / f"out.{kind}.zst"
    assert zstd(packed.read_bytes(), "-d") == (workdir / f"out.{kind}").read_bytes()
    assert rcap.read(packed).records == records


def test_compressed_stream_is_complete(workdir, small_capture):
    packed = execute(env.built("rcap"), "-r", small_capture, "--format", "pcap.zst", "-w", "-")
    assert zstd(packed.stdout, "-d") == small_capture.read_bytes()


def test_compressed_file_is_valid_while_it_grows_and_after_a_kill(rcap, workdir, small_capture):
    def holds(data):
        return execute("zstd", "-dc", workdir / "out.zst").stdout == data

    env.need_tools("zstd")
    plain = small_capture.read_bytes()
    run = rcap.spawn("-r", "-", "-w", "out.zst", stdin=subprocess.PIPE, bufsize=0)
    with run.process.stdin as pipe:
        for piece, so_far in (plain, plain), (plain[24:], plain + plain[24:]):
            pipe.write(piece)
            env.wait_until(lambda: holds(so_far), "the packets to be written")
            env.wait_until(lambda: not execute("zstd", "-t", workdir / "out.zst").returncode,
                           "the frame's end")
        run.process.kill()
        run.process.wait()
    assert len(rcap.read("out.zst").records) == 20


@pytest.mark.parametrize("suffix", FORMATS)
def test_output_with_no_packet_is_a_valid_file(rcap, workdir, small_capture, suffix):
    rcap.spawn("-r", small_capture, "-w", f"out.{suffix}", "tcp").wait()
    assert wireshark.run("capinfos", "-Trc", workdir / f"out.{suffix}").split()[1] == "0"


def test_live_pcapng_describes_the_capture(rcap, link, workdir):
    out = workdir / "out.pcapng"
    run = rcap.spawn("-i", link.interface, "--backend", link.backend, "-c", 2, "-w", out,
                     "udp port 5201", host=link.host)
    run.wait_for_text("listening on")
    link.send([frames.numbered(1)])
    link.send_out([frames.numbered(2, outgoing=True)])
    run.wait()
    assert sorted(wireshark.fields(out, "udp.srcport", "frame.interface_name",
                                   "frame.packet_flags_direction")) == [
        ("40000", link.interface, "0x00000001"), ("5201", link.interface, "0x00000002")]
    description = wireshark.run("capinfos", out)
    for text in ("Filter string = udp port 5201", "Comment = clock: ", "application: rcap ",
                 "Number of stat entries = 1", "Time precision = nanoseconds"):
        assert text in description


def drops_recorded_in(path):
    """isb_osdrop, which tshark shows when it dissects the file as a file."""
    tree = wireshark.run("tshark", "-X", "read_format:MIME Files Format", "-V", "-r", path)
    return [int(count) for count in re.findall(r"Dropped Packets by OS: (\d+)", tree)]


def test_each_rotated_file_holds_its_own_losses(rcap, veth, workdir):
    run = rcap.spawn("-i", veth.interface, "-B", 1024, "--queues", 1, "-s", 64, "-G", 1, "-w",
                     "out-%s.pcapng", host=veth.host)
    run.wait_for_text("listening on")
    run.pause()
    veth.send([frames.numbered(0, 1000)] * 30000)
    run.resume()
    env.wait_until(lambda: len(list(workdir.glob("out-*"))) >= 3, "two rotations")
    run.process.terminate()
    dropped = int(re.search(r"(\d+) packets dropped by kernel", run.wait())[1])
    drops = [drops_recorded_in(path) for path in sorted(workdir.glob("out-*"))]
    assert dropped and all(len(counts) == 1 for counts in drops)
    assert sum(counts[0] for counts in drops) == dropped


def test_sections_interfaces_and_byte_orders_of_pcapng(rcap, workdir):
    little, big, frame = Blocks("<"), Blocks(">"), frames.numbered(1)
    (workdir / "in").write_bytes(b"".join([
        little.section(), little.interface("a"), little.interface("tun", RAW, digits=6),
        little.packet(0, EPOCH_NS + 1, frame, IN), little.packet(1, 5, frame[14:], OUT),
        little.block(0x7777, bytes(1 << 20)), little.packet(0, 6, frames.arp_request(1)),
        big.section(), big.interface("b", digits=3), big.packet(0, 7, frame, OUT),
        big.interface("a"), big.packet(1, 8, frame)]))
    rcap.spawn("-r", "in", "-w", "out.pcapng", "udp").wait()
    names = ("frame.interface_name", "frame.time_epoch", "frame.packet_flags_direction",
             "frame.protocols", "udp.payload")
    assert wireshark.fields(workdir / "out.pcapng", *names) == [
        ("a", "1700000000.000000001", "0x00000001", "eth:ethertype:ip:udp:data", frame[42:].hex()),
        ("tun", "0.000005000", "0x00000002", "raw:ip:udp:data", frame[42:].hex()),
        ("b", "0.007000000", "0x00000002", "eth:ethertype:ip:udp:data", frame[42:].hex()),
        ("a", "0.000000008", "", "eth:ethertype:ip:udp:data", frame[42:].hex())]
    assert ".pcapng" in rcap.spawn("-r", "in", "-w", "out.pcap").wait(status=1)
    assert not (workdir / "out.pcap").exists()


@pytest.mark.parametrize("flags, kept_ns, warnings", [([], 0, 1), (["--nano"], 7, 0),
                                                      (["--micro"], 0, 0)], ids=str)
def test_later_nanoseconds_are_never_cut_in_silence(rcap, workdir, flags, kept_ns, warnings):
    blocks, frame = Blocks(), frames.numbered(1)
    (workdir / "in").write_bytes(b"".join([
        blocks.section(), blocks.interface("a", digits=6), blocks.packet(0, 1, frame),
        blocks.interface("b"), blocks.packet(1, 2007, frame) * 200]))
    stderr = rcap.spawn("-r", "in", "-w", "out.pcap", *flags).wait()
    assert pcapfile.read(workdir / "out.pcap").times_ns == [1000] + [2000 + kept_ns] * 200
    assert stderr.count("in: a later interface has finer stamps") == warnings


def test_interfaces_that_look_alike_stay_apart(rcap, workdir):
    blocks = Blocks()
    (workdir / "in").write_bytes(blocks.section() + blocks.interface() * 3 + b"".join(
        blocks.packet(number, 1, frames.numbered(1)) for number in (2, 0, 1)))
    rcap.spawn("-r", "in", "-w", "out.pcapng").wait()
    assert wireshark.fields(workdir / "out.pcapng", "frame.interface_id") == [
        ("2",), ("0",), ("1",)]


def test_old_linux_records_may_exceed_the_snapshot_length_as_in_tcpdump(rcap, workdir):
    env.need_tools("tcpdump")
    frame = frames.numbered(1, 200)
    blob = struct.pack("=IHH8xII", 0xA1B2CD34, 2, 4, 68, 1) + struct.pack("=8xII8x", 82, 200)
    (workdir / "in").write_bytes(blob + frame[:82])
    judged = execute("tcpdump", "-r", "-", "-w", "-", input=blob + frame[:82], check=True).stdout
    assert rcap.read(workdir / "in").frames == pcapfile.parse(judged, "-").frames == [frame[:82]]


@pytest.mark.parametrize("minor, lengths", [(2, (200, 82)), (3, (200, 82)), (3, (82, 200))])
def test_old_versions_order_their_lengths_as_in_tcpdump(rcap, workdir, minor, lengths):
    env.need_tools("tcpdump")
    blob = struct.pack("=IHH8xII", 0xA1B2C3D4, 2, minor, 1500, 1)
    blob += 2 * (struct.pack("=8xII", *lengths) + frames.numbered(1, 200)[:82])
    (workdir / "in").write_bytes(blob)
    judged = execute("tcpdump", "-r", "-", "-w", "-", input=blob, check=True).stdout
    records = rcap.read(workdir / "in").records
    assert records == pcapfile.parse(judged, "-").records and len(records) == 2


def test_any_link_type_passes_through(rcap, workdir):
    source = pcapfile.write(workdir / "in", [b"odd", b"bytes"], linktype=USER0)
    assert rcap.read(source).files[0] == pcapfile.read(source)


def test_each_file_is_filtered_in_its_own_byte_order(rcap, workdir):
    for i, order in enumerate("<>"):
        packet = struct.pack(order + "I", 2) + frames.numbered(1)[14:]
        pcapfile.write(workdir / f"in{i}", [packet] * 10, linktype=NULL, order=order)
    assert len(rcap.read("in0", "-r", "in1", "ip").records) == 20


@pytest.mark.pipeline
@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd], ids=["plain", "gzip", "zstd"])
def test_input_is_known_by_content_in_a_file_and_in_a_pipe(rcap, host, workdir, pack):
    records = scattered(3000)
    plain = pcapfile.write(workdir / "in.zst.gz", records).read_bytes()
    packed = pack(plain[:100001]) + pack(plain[100001:])
    (workdir / "in.zst.gz").write_bytes(packed)
    assert rcap.read("in.zst.gz").records == records

    capture = rcap.capture(host, "-r", "-", stdin=subprocess.PIPE, bufsize=0)
    with capture.process.stdin as pipe:
        for piece in *(packed[i:i + 1] for i in range(50)), packed[50:]:
            pipe.write(piece)
    assert capture.finish().records == records


def test_silent_input_pipe_does_not_hold_up_packets_or_a_stop(rcap, host, small_capture):
    capture = rcap.capture(host, "-r", "-", stdin=subprocess.PIPE, bufsize=0)
    with capture.process.stdin as pipe:
        pipe.write(small_capture.read_bytes()[:-1])
        capture.wait_for_text("reading from file -")
        capture.wait_for_packets(9)
        assert len(capture.stop().records) == 9


@pytest.mark.pipeline
def test_files_are_merged_as_by_mergecap(rcap, workdir):
    rng, parts = random.Random(1), [[], [], [], []]
    for record in scattered(4000):
        rng.choices(parts, [20, 10, 1, 5])[0].append(record)
    paths = [pcapfile.write(workdir / f"in{i}", part, nano=i > 0, order="<>"[i % 2])
             for i, part in enumerate(parts + [[]])]
    paths[1].write_bytes(gzip.compress(paths[1].read_bytes()))
    wireshark.run("editcap", "-F", "pcapng", paths[2], workdir / "ng")
    paths[2] = workdir / "ng"
    wireshark.run("mergecap", "-F", "nsecpcap", "-w", workdir / "merged", *paths)
    result = rcap.read(paths[0], *(f"-r{path}" for path in paths[1:]))
    assert result.records == pcapfile.read(workdir / "merged").records


@pytest.mark.parametrize("overlap", [False, True], ids=["in_turn", "overlapping"])
def test_thousands_of_files_need_few_descriptors(rcap, host, workdir, overlap):
    env.need_tools("prlimit")
    count, each = 2000, 3
    records = scattered(count * each, size=7000)
    names = [f"in{i}" for i in range(count)]
    for i, name in enumerate(names):
        pcapfile.write(workdir / name, records[i::count] if overlap else records[i * each:][:each])
    random.Random(1).shuffle(names)
    (workdir / "list").write_text("\n".join(names[1:]))
    assert rcap.read(names[0], "-V", "list", prefix=["prlimit", "--nofile=24"]).records == records


@pytest.mark.pipeline
def test_damaged_files_do_not_cost_the_others_their_packets(rcap, host, workdir):
    records = scattered(30)
    a, b, _ = (pcapfile.write(workdir / name, records[i::3]) for i, name in enumerate("abc"))
    os.truncate(a, 24 + 216 * 2 + 5)
    b.write_bytes(b.read_bytes()[:24 + 216 * 4] + b"\xff" * 500)
    result = rcap.capture(host, "-r", "a", "-r", "b", "-r", "c").finish(status=1)
    assert result.records == sorted(records[0::3][:2] + records[1::3][:4] + records[2::3])
    assert re.search(r"2 files .* a: truncated dump file.* at byte 456", result.stderr)


@pytest.mark.parametrize("content, complaint", [
    (b"", "it is empty"), (b"some notes\n", "unknown file format"),
    (gzip.compress(b"some notes\n"), "unknown file format"), (b"\x1f\x8bxxxx", "cannot decompress"),
    (b"\xd4\xc3\xb2\xa1\2\0", "truncated"),
], ids=["empty", "text", "packed_text", "bad_gzip", "half_a_header"])
def test_input_that_is_no_capture_leaves_the_output_alone(rcap, workdir, small_capture, content,
                                                          complaint):
    (workdir / "notes").write_bytes(content)
    (workdir / "out").write_text("precious")
    stderr = rcap.spawn("-r", small_capture, "-r", "notes", "-w", "out").wait(status=1)
    assert re.fullmatch(f"rcap: notes: .*{complaint}.*", stderr.splitlines()[0])
    assert (workdir / "out").read_text() == "precious"


def test_standard_input_is_read_once(rcap):
    assert "twice" in rcap.spawn("-r", "-", "-r", "-").wait(status=1)


@pytest.mark.parametrize("text", ["a\r\nb\r\n", "a\rb", "\ufeffa\n\n \nb\n",
                                  " a\t\nb \n", "a\n c "])
def test_list_of_files_as_editors_save_it(rcap, workdir, text):
    for name in "a", "b", " c ":
        pcapfile.write(workdir / name, frames.stream(1))
    (workdir / "list").write_bytes(text.encode())
    assert len(rcap.read("a", "-V", "list").records) == 3


@pytest.mark.parametrize("text", ["udp # é\r\nport 53\r\n", "#\rudp\rport 53",
                                  "\ufeff\tudp\u00a0port  53#"])
def test_filter_file_as_editors_save_it(rcap, workdir, text):
    source = pcapfile.write(workdir / "in", frames.stream(3) + frames.stream(2, dport=53))
    (workdir / "filter").write_bytes(text.encode())
    assert len(rcap.read(source, "-F", "filter").records) == 2


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_list_and_filter_in_marked_wide_text(rcap, workdir, encoding):
    for name in "a", "é":
        pcapfile.write(workdir / name, frames.stream(3) + frames.stream(2, dport=53))
    (workdir / "list").write_bytes("\ufeffé\r\n".encode(encoding))
    (workdir / "filter").write_bytes("\ufeffudp # é\r\nport 53\r\n".encode(encoding))
    assert len(rcap.read("a", "-V", "list", "-F", "filter").records) == 4


@pytest.mark.parametrize("flag, content, complaint", [
    ("-V", b"small.pcap\0small.pcap\0", "text:1: this is not plain text"),
    ("-V", b"\n" + b"x" * 5000, "text:2: the line is longer"),
    ("-F", "udp".encode("utf-16-le"), "text:1: this is not plain text"),
    ("-F", b"udp # \xe9\nhost caf\xe9", "text:2: invalid bytes"),
    ("-V", b"small.pcap\ncaf\xe9", "text:2: invalid bytes"),
    ("-F", "udp\r\nportrange 1\u20135".encode(), "text:2: byte 0xe2"),
    ("-F", b"#\n" * 600000, "larger than 1 MiB"),
], ids=["print0", "long_line", "no_mark", "latin1_filter", "latin1_name", "dash", "huge"])
def test_text_that_cannot_be_meant_is_refused(rcap, workdir, small_capture, flag, content,
                                              complaint):
    (workdir / "text").write_bytes(content)
    assert complaint in rcap.spawn("-r", small_capture, flag, "text", "--count").wait(status=1)
