"""What -r writes keeps all that its inputs held, and tcpdump and Wireshark read it whole."""

import re
import subprocess

import pytest

import env
import frames
import pcapfile
import wireshark
from pcapfile import EPOCH_NS
from pcapngfile import Blocks

RAW = 101
KEYS = b"CLIENT_RANDOM " + b"11" * 32 + b" " + b"22" * 48 + b"\n"
EPOCH_US = EPOCH_NS // 1000


def tcpdump_reads(blob):
    env.need_tools("tcpdump")
    done = subprocess.run(["tcpdump", "-r", "-", "-w", "-"], input=blob, capture_output=True,
                          check=True)
    return pcapfile.parse(done.stdout, "tcpdump's copy")


def extract(workdir, way, *args):
    """The pcap that rcap makes of the file `in`."""
    def run(*argv, **options):
        return subprocess.run(argv, cwd=workdir, stdout=subprocess.PIPE, check=True,
                              timeout=env.PATIENCE_S, **options).stdout

    if way == "pipe":
        return run(env.built("rcap"), "-r", "-", "-w", "-", *args,
                   input=(workdir / "in").read_bytes())
    run(env.built("rcap"), "-r", "in", "-w", way, *args)
    return run("zstd", "-dc", way) if way.endswith(".zst") else (workdir / way).read_bytes()


def sized(blocks, snaplen, linktype=1):
    return blocks.block(1, blocks.pack("HHI", linktype, 0, snaplen))


@pytest.mark.parametrize("way", ["out.pcap", "out.pcap.zst", "pipe"])
@pytest.mark.parametrize("before", [0, 9000], ids=["first", "late"])
@pytest.mark.parametrize("kind", ["pcap", "pcapng", "later_interface"])
def test_packet_longer_than_the_first_snapshot_length_is_kept_whole(workdir, kind, before, way):
    env.need_tools("zstd")
    blocks, packets = Blocks(), frames.stream(before, 100) + [frames.numbered(0, 1514)]
    if kind == "pcap":
        pcapfile.write(workdir / "in", packets, snaplen=1500)
    else:
        later = kind == "later_interface"
        (workdir / "in").write_bytes(b"".join([
            blocks.section(), sized(blocks, 128), *(blocks.packet(0, 1, p) for p in packets[:-1]),
            sized(blocks, 9000) * later, blocks.packet(int(later), 2, packets[-1])]))
    assert tcpdump_reads(extract(workdir, way)).frames == packets


@pytest.mark.parametrize("way, count", [("out.pcap", 9000), ("pipe", 9)])
def test_copy_of_a_truthful_file_is_identical(workdir, way, count):
    source = pcapfile.write(workdir / "in", frames.stream(count, 100), snaplen=100)
    assert extract(workdir, way) == source.read_bytes()


@pytest.mark.parametrize("way", ["out.pcap", "pipe"])
def test_interface_with_no_packets_has_no_say_in_a_pcap_header(workdir, way):
    blocks, frame = Blocks(), frames.numbered(1)
    (workdir / "in").write_bytes(b"".join([
        blocks.section(), blocks.interface("tun", RAW), blocks.interface("eth"),
        blocks.packet(1, 1, frame), blocks.interface("tun2", RAW)]))
    for expression, expected in ("", [frame]), ("udp", [frame]), ("tcp", []):
        file = tcpdump_reads(extract(workdir, way, expression))
        assert file.frames == expected and (file.linktype == 1 or not expected)


@pytest.mark.parametrize("name", ["out.pcap", "out.pcapng"])
def test_pcapng_with_no_interface_holds_no_packets(rcap, workdir, small_capture, name):
    (workdir / "in").write_bytes(Blocks().section())
    assert tcpdump_reads(extract(workdir, name, "udp")).frames == []
    assert len(rcap.read("in", "-r", small_capture).frames) == 10
    rcap.spawn("index", "in").wait()
    rcap.spawn("index", "--list", "in").wait()


def secrets(blocks, keys=KEYS):
    return blocks.block(10, blocks.pack("II", 0x544C534B, len(keys)) + keys)


def annotated(order="<", count=2, keys=KEYS):
    blocks = Blocks(order)
    stamp = blocks.pack("II", *divmod(EPOCH_US + count, 1 << 32))
    packets = [blocks.block(6, blocks.pack("5I", 1, *divmod(EPOCH_US + n, 1 << 32), 101, 101) +
                            frames.numbered(n, 101, dport=5201 if n else 53), options)
               for n, options in enumerate([[(1, b"the first retry"), (2, blocks.pack("I", 2)),
                                             (19372, b"\0\0\0\0not to be copied"),
                                             (4, blocks.pack("Q", 3))]] + [[]] * (count - 1))]
    return b"".join([
        blocks.block(0x0A0D0D0A, blocks.pack("IHHq", 0x1A2B3C4D, 1, 0, -1), [(1, b"ticket 12")]),
        secrets(blocks, keys), blocks.interface("idle", digits=6),
        blocks.block(1, blocks.pack("HHI", 1, 0, 0),
                     [(2, b"eth0"), (3, b"the uplink"), (8, blocks.pack("Q", 10**9))]),
        blocks.block(4, blocks.pack("HH", 1, 12) + bytes([192, 0, 2, 1]) + b"example\0" + bytes(4)),
        *packets, blocks.block(5, blocks.pack("I", 1) + stamp, [(5, blocks.pack("Q", 7))])])


def statistics(path):
    """The interface, the drops and the stamp's ticks of each block, as tshark shows them."""
    tree = wireshark.run("tshark", "-X", "read_format:MIME Files Format", "-V", "-r", path)
    return [(int(re.search(r"Interface: (\d+)", block)[1]),
             int(re.search(r"Number of Dropped Packets: (\d+)", block)[1]),
             int(re.search(r"\(High\): (\d+)", block)[1]) << 32 |
             int(re.search(r"\(Low\): (\d+)", block)[1]))
            for block in tree.split("Block: Interface Statistics Block")[1:]]


@pytest.mark.parametrize("order, flags, ticks_per_us", [("<", ["--micro"], 1), (">", [], 1000)])
def test_pcapng_keeps_its_annotations(rcap, workdir, order, flags, ticks_per_us):
    (workdir / "in").write_bytes(annotated(order))
    out = workdir / "out.pcapng"
    assert "left out" not in rcap.spawn("-r", "in", "-w", out, *flags).wait()
    names = ("frame.comment", "frame.drop_count", "frame.packet_flags_direction",
             "frame.interface_description", "udp.payload")
    assert wireshark.fields(out, *names) == wireshark.fields(workdir / "in", *names)
    assert wireshark.fields(out, *names)[0][:4] == ("the first retry", "3", "0x00000002",
                                                    "the uplink")
    description, blob = wireshark.run("capinfos", out), out.read_bytes()
    for text in ("ticket 12", "Speed = 1000000000", "decryption secrets in file: 1",
                 "resolved IPv4 addresses in file: 1"):
        assert text in description
    assert statistics(out) == [(1, 7, (EPOCH_US + 2) * ticks_per_us)]
    assert blob.index(secrets(Blocks("="))) < blob.index(b"retry") and b"not to be" not in blob


@pytest.mark.parametrize("args", [
    ["port 53"], ["-c", 1], ["-s", 60], ["--to", EPOCH_NS // 10**9 + 1], ["--max-size", "1MB"],
    ["--format", "pcap"]], ids=lambda args: args[0])
def test_secrets_go_only_with_every_packet_uncut(rcap, workdir, args):
    (workdir / "in").write_bytes(annotated())
    stderr = rcap.spawn("-r", "in", "-w", "out.pcapng", *args).wait()
    blob = (workdir / "out.pcapng").read_bytes()
    assert KEYS not in blob and b"example" not in blob
    assert stderr.count("secrets in in were left out") == 1
    assert wireshark.fields(workdir / "out.pcapng", "frame.comment")[0] == (
        "" if "pcap" in args else "the first retry",)


def test_nothing_is_said_of_secrets_where_no_file_is_written(rcap, workdir):
    (workdir / "in").write_bytes(annotated())
    assert "secrets" not in rcap.spawn("-r", "in", "--count", "port 53").wait()


def test_each_output_of_the_rules_has_its_own_right_to_the_secrets(rcap, workdir):
    (workdir / "in").write_bytes(annotated())
    (workdir / "rules").write_text(
        "".join(f"output {name} format pcapng\n" for name in ("all", "dns", "rest")) +
        "capture all: any\ncapture dns: port 53\nignore: port 53\ncapture rest: any\n")
    assert "left out" in rcap.spawn("run", "rules", "-r", "in", "--directory", "split").wait()
    assert {path.parent.name: KEYS in path.read_bytes()
            for path in workdir.glob("split/*/*.pcapng")} == {"all": True, "dns": False,
                                                              "rest": False}


def test_large_secrets_and_those_of_several_files_are_kept_once(rcap, workdir):
    env.need_tools("zstd")
    large = KEYS.replace(b"22", b"33") * 20000
    (workdir / "a").write_bytes(annotated())
    (workdir / "b").write_bytes(annotated(">", keys=large))
    rcap.spawn("-r", "a", "-r", "b", "-w", "out.pcapng.zst").wait()
    subprocess.run(["zstd", "-qd", workdir / "out.pcapng.zst"], check=True)
    blob = (workdir / "out.pcapng").read_bytes()
    assert [blob.count(part) for part in (KEYS, secrets(Blocks("="), large), b"ticket 12")] == [
        1, 1, 1]
    assert [block[:2] for block in statistics(workdir / "out.pcapng")] == [(1, 7), (3, 7)]


def test_index_does_not_change_an_extract(rcap, workdir):
    (workdir / "in").write_bytes(annotated(count=3000))
    rcap.spawn("-r", "in", "-w", "scanned.pcapng", "port 53").wait()
    rcap.spawn("index", "in").wait()
    assert rcap.read("in", "port 53").stats["seen"] < 1000
    rcap.spawn("-r", "in", "-w", "indexed.pcapng", "port 53").wait()
    assert (workdir / "indexed.pcapng").read_bytes() == (workdir / "scanned.pcapng").read_bytes()
    assert [block[:2] for block in statistics(workdir / "indexed.pcapng")] == [(1, 7)]


def test_comment_of_a_later_section_is_kept_once(rcap, workdir):
    later = annotated().replace(b"ticket 12", b"ticket 13")
    (workdir / "in").write_bytes(annotated() + later * 2)
    out = workdir / "out.pcapng"
    assert "left out" not in rcap.spawn("-r", "in", "-w", out, "--index").wait()
    assert re.findall(r"ticket \d+", wireshark.run("capinfos", out)) == ["ticket 12", "ticket 13"]
    assert wireshark.fields(out, "udp.payload") == wireshark.fields(workdir / "in", "udp.payload")
    rcap.spawn("-r", out, "-w", "again.pcapng", "port 53").wait()
    assert (workdir / "again.pcapng").read_bytes().count(b"ticket 13") == 1
    assert "were left out" in rcap.spawn("-r", "in", "-w", "small.pcapng", "--max-size",
                                         "1MB").wait()


def test_nanoseconds_of_a_later_interface_are_kept_in_pcapng(rcap, workdir):
    blocks, frame = Blocks(), frames.numbered(1)
    (workdir / "in").write_bytes(b"".join([
        blocks.section(), blocks.interface("a", digits=6), blocks.packet(0, 1, frame) * 5000,
        blocks.interface("b"), blocks.packet(1, 2007, frame)]))
    assert "warning" not in rcap.spawn("-r", "in", "-w", "out.pcapng").wait()
    assert wireshark.fields(workdir / "out.pcapng", "frame.time_epoch") == (
        [("0.000001000",)] * 5000 + [("0.000002007",)])


def test_merged_interfaces_keep_their_own_options(rcap, workdir, small_capture):
    for name in "ab":
        (workdir / name).write_bytes(annotated())
    stderr = rcap.spawn("-r", "a", "-r", "b", "-r", small_capture, "-w", "out.pcapng").wait()
    described = wireshark.fields(workdir / "out.pcapng", "frame.interface_description")
    assert sorted(described) == [("",)] * 10 + [("the uplink",)] * 4 and "left out" not in stderr
