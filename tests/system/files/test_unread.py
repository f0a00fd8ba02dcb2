"""A search reads everything that it was given, or names what it did not read and exits 1."""

import bz2
import gzip
import io
import lzma
import os
import random
import re
import struct
import subprocess
import tarfile
import zipfile

import pytest

import archives
import env
import frames
import pcapfile
import wireshark
from pcapfile import EPOCH_NS, Record
from pcapngfile import Blocks

RAW, NFLOG = 101, 239
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]


@pytest.fixture
def volume(workdir):
    """A directory with one good capture, of four packets."""
    (workdir / "volume").mkdir()
    pcapfile.write(workdir / "volume/good.pcap", frames.stream(4))
    return workdir / "volume"


@pytest.fixture
def plain(workdir):
    """The bytes of a capture of three packets."""
    return pcapfile.write(workdir / "plain", frames.stream(3)).read_bytes()


def command(rcap, *args, status=1, **options):
    with open(rcap.directory / "stdout", "w+") as stdout:
        stderr = rcap.spawn(*args, stdout=stdout, **options).wait(status)
        stdout.seek(0)
        return stdout.read(), stderr


def count(rcap, *args, **options):
    """How many packets a search finds, and its standard error."""
    stdout, stderr = command(rcap, "--count", "-r", *args, **options)
    return int(stdout.split()[0]), stderr


def through(*argv):
    def pack(data):
        env.need_tools(argv[0])
        return subprocess.run(argv, input=data, capture_output=True, check=True).stdout
    return pack


def tar(data):
    with tarfile.open(fileobj=(blob := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("a.pcap")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return blob.getvalue()


def zipped(data):
    with zipfile.ZipFile(blob := io.BytesIO(), "w") as archive:
        archive.writestr("a.pcap", data)
    return blob.getvalue()


@pytest.mark.parametrize("pack, tool", [
    (lzma.compress, "xz"), (bz2.compress, "bzip2"), (through("lz4", "-c"), "lz4"),
    (lambda data: gzip.compress(gzip.compress(data)), "zstd"),
    (through("editcap", "-F", "snoop", "-", "-"), "editcap"),
], ids=["xz", "bzip2", "lz4", "twice", "snoop"])
def test_other_formats_are_named_with_a_command_that_reads_them(rcap, volume, plain, pack, tool):
    env.need_tools(tool)
    (volume / "it's a b").write_bytes(pack(plain))
    found, stderr = count(rcap, "volume")
    assert found == 4 and "volume/it's a b is not read" in stderr
    advice = re.search("use: (.*)", stderr)[1].replace("| rcap", f"| {env.built('rcap')}")
    assert advice.startswith(tool)
    assert subprocess.run(["bash", "-c", advice + " --count"], cwd=volume.parent, check=True,
                          capture_output=True).stdout == b"3 packets\n"


def test_everything_that_may_hold_packets_is_named(rcap, volume, plain):
    packed = gzip.compress(plain)
    unread = {"bundle": tar(plain), "zipped": zipped(plain), "ring0": bytes(4096) + plain,
              "scribbled.pcap7": b"\xff" * 24 + plain[24:], "secret.pcapng.gpg": b"\x85\2\0\1" * 9,
              "cut.gz": packed[:15], "flipped.gz": packed[:10] + b"\x07" + packed[11:],
              "version.pcap": plain[:4] + b"\x09" + plain[5:]}
    for name, content in unread.items():
        (volume / name).write_bytes(content)
    (volume / "dangling").symlink_to("/nowhere/old.pcap")
    (volume / "circle").symlink_to("circle")
    found, stderr = count(rcap, "volume")
    assert found == 4 and "10 files were not read" in stderr
    assert [stderr.count(f"volume/{name}") > 0 for name in [*unread, "dangling", "circle"]] == [
        True] * 10


def test_notes_and_companion_files_are_no_error(rcap, volume, plain):
    for name, content in {
            "README": b"what this is\n", "good.pcap.json": b"{}", "good.pcap.sha256": b"0" * 64,
            "good.pcap.damaged": bytes(99), "good.pcap.mending": plain, "._good.pcap": b"\0\5\26\7",
            "run.log.1.xz": lzma.compress(b"a log\n"), "plot.png": b"\x89PNG\r\n\x1a\n\0\0\0\r",
            "x": b"1\n", "nothing.pcap": b"", "nothing.gz": gzip.compress(b"")}.items():
        (volume / name).write_bytes(content)
    found, stderr = count(rcap, "volume", status=0)
    assert found == 4 and len(stderr.splitlines()) == 1
    assert command(rcap, "index", "volume", status=0)[1] == ""


@pytest.mark.parametrize("name", ["a.json", "a.rcapidx", "a.damaged", "a.mending",
                                  "good.pcap.json"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_capture_named_like_a_companion_is_read(rcap, volume, plain, name, pack):
    (volume / name).write_bytes(pack(plain))
    assert count(rcap, "volume", status=0)[0] == 7


def test_only_what_is_read_is_announced(rcap, volume, plain):
    (volume / "a.pcap.xz").write_bytes(lzma.compress(plain))
    found, stderr = count(rcap, "volume/a.pcap.xz", "-r", "volume/good.pcap")
    assert found == 4 and re.findall("reading from file (.*?),", stderr) == ["volume/good.pcap"]


@pytest.mark.parametrize("args", [
    ["-r", "volume", "-w", "out"], ["-r", "volume", "-c", 1], ["rdma", "-r", "volume"],
    ["run", "rules", "-r", "volume", "--directory", "split"], ["index", "volume"],
    ["index", "--list", "volume"]], ids=lambda args: "_".join(map(str, args[:3])))
def test_every_command_that_reads_keeps_the_rule(rcap, workdir, volume, plain, args):
    (workdir / "rules").write_text("output o\ncapture o: any\n")
    (volume / "old.xz").write_bytes(lzma.compress(plain))
    (volume / "zeroed").write_bytes(bytes(512) + plain)
    (volume / "link").symlink_to("gone")
    stderr = command(rcap, *args)[1]
    assert "volume/old.xz" in stderr and "volume/zeroed" in stderr and "volume/link" in stderr


def test_what_may_not_be_opened_is_named(rcap, volume, plain):
    env.need_tools("setpriv")
    for name in "closed/a", "unsearchable/a", "private":
        (volume / name).parent.mkdir(exist_ok=True)
        (volume / name).write_bytes(plain)
    for name, mode in ("closed", 0), ("unsearchable", 0o444), ("private", 0):
        (volume / name).chmod(mode)
    prefix = UNPRIVILEGED if os.geteuid() == 0 else []
    found, stderr = count(rcap, "volume", prefix=prefix)
    assert found == 4
    for text in stderr, command(rcap, "index", "volume", prefix=prefix)[1]:
        for name in "closed", "unsearchable/a", "private":
            assert f"volume/{name}: Permission denied" in text
    for name in "closed", "unsearchable":
        (volume / name).chmod(0o700)


def test_one_named_archive_does_not_cost_the_other_files(rcap, workdir, volume, plain):
    (workdir / "old.xz").write_bytes(lzma.compress(plain))
    (workdir / "empty").mkdir()
    found, stderr = count(rcap, "old.xz", "-r", "volume/good.pcap", "-r", "empty")
    assert found == 4 and "xz -dc old.xz" in stderr and "empty holds no capture" in stderr


def test_links_to_directories_are_followed_once_and_never_upwards(rcap, workdir, volume, plain):
    (workdir / "disk2").mkdir()
    (workdir / "disk2/a").write_bytes(plain)
    for name, target in ("bulk", "../disk2"), ("again", "../disk2"), ("up", ".."), ("root", "/"):
        (volume / name).symlink_to(target)
    assert count(rcap, "volume", status=0)[0] == 7


def test_zeros_in_the_middle_are_damage_and_not_empty_packets(rcap, volume):
    blob = pcapfile.write(volume / "holed", frames.stream(9, 112)).read_bytes()
    (volume / "holed").write_bytes(blob[:24 + 2 * 128] + bytes(4 * 128) + blob[24 + 6 * 128:])
    found, stderr = count(rcap, "volume")
    assert found == 4 + 2 and "volume/holed: zeros in place of a record, at byte 280" in stderr


@pytest.mark.parametrize("name, age_s, beside, status", [
    ("torn", 3600, None, 1), ("torn", 0, "torn.json", 1), ("torn", 0, None, 0),
    ("torn.part", 3600, None, 0)], ids=["old", "finished", "growing", "open"])
def test_torn_file_fails_unless_it_may_be_growing(rcap, volume, plain, name, age_s, beside, status):
    (volume / name).write_bytes(plain[:-1])
    os.utime(volume / name, (0, (volume / name).stat().st_mtime - age_s))
    if beside:
        (volume / beside).write_text("{}")
    found, stderr = count(rcap, "volume", status=status)
    assert found == 4 + 2 and ("volume/torn" in stderr) == (name == "torn")
    for flags in ["--list"], []:
        command(rcap, "index", *flags, "volume", status=status)


@pytest.mark.parametrize("args", [["port 443"], ["-c", 1]], ids=["indexed", "count"])
@pytest.mark.parametrize("pack", [lambda data: gzip.compress(data, 0), through("zstd", "-c")],
                         ids=["gzip", "zstd"])
def test_checksum_is_reached_by_a_search_that_needs_less(rcap, workdir, pack, args):
    rng = random.Random(1)
    packets = [frames.numbered(n, 1000, dport=443 if n == 200 else 5201)[:42] + rng.randbytes(958)
               for n in range(3000)]
    path = workdir / "in"
    blob = bytearray(pack(pcapfile.write(path, packets).read_bytes()))
    path.write_bytes(blob)
    command(rcap, "index", "in", status=0)
    before = path.stat()
    assert count(rcap, "in", *args, status=0)[0] == 1
    blob[blob.index(packets[200][500:520])] ^= 1
    path.write_bytes(blob)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    stderr = count(rcap, "in", *args)[1]
    assert "in: cannot decompress" in stderr and "scanning" not in stderr


@pytest.mark.parametrize("modified_s, status", [(-3600, 0), (20, 1)], ids=["before", "within"])
def test_removed_file_counts_unless_it_lies_before_the_window(rcap, volume, modified_s, status):
    start_s, frame = EPOCH_NS // 10**9, frames.numbered(0)
    gone = pcapfile.write(volume / "gone", [Record(EPOCH_NS - 3700 * 10**9, frame, len(frame))])
    os.utime(gone, (0, start_s + modified_s))
    run = rcap.spawn("-r", "volume", "-r", "-", "--from", start_s, "--count", stdin=subprocess.PIPE)
    with run.process.stdin as pipe:  # it is read first, to learn when it begins
        pipe.write((volume / "good.pcap").read_bytes()[:24])
        pipe.flush()
        run.wait_for_text("reading from file -")
        gone.unlink()
    assert ("gone was removed" in run.wait(status)) == bool(status)


@pytest.fixture
def mixed(volume):
    """Beside the Ethernet file, five packets of raw IP and one that no port filter can judge."""
    pcapfile.write(volume / "tunnel", [frame[14:] for frame in frames.stream(5, dport=53)],
                   linktype=RAW)
    logged = frames.numbered(1)[14:]
    pcapfile.write(volume / "firewall", [b"\2\0\0\0" + struct.pack("<HH", 4 + len(logged), 9) +
                                         logged], linktype=NFLOG)
    return volume


def test_file_that_the_filter_cannot_judge_is_named_and_the_rest_are_searched(rcap, workdir, mixed):
    found, stderr = count(rcap, "volume", "udp")
    assert found == 9 and "volume/firewall has packets that the filter cannot judge" in stderr
    assert "volume/tunnel has" not in stderr
    command(rcap, "-r", "volume", "-w", "out.pcapng", "udp")
    assert len(wireshark.fields(workdir / "out.pcapng", "frame.number")) == 9
    (workdir / "rules").write_text("output o format pcapng\ncapture o: udp\n")
    assert "volume/firewall" in command(rcap, "run", "rules", "-r", "volume", "--directory", "d")[1]


def test_link_type_that_cannot_match_has_been_judged(rcap, mixed):
    (mixed / "firewall").unlink()
    pcapfile.write(mixed / "arp", [frames.arp_request(1)])
    assert count(rcap, "volume", "arp", status=0)[0] == 1


@pytest.mark.parametrize("expression, linktype, packets",
                         [("port 53", RAW, 5), ("port 5201", 1, 4)])
def test_pcap_takes_the_link_type_of_the_packets_that_match(rcap, host, mixed, expression, linktype,
                                                            packets):
    file = rcap.capture(host, "-r", "volume", expression).finish(status=1).files[0]
    assert (file.linktype, len(file.records)) == (linktype, packets)


def test_matches_of_two_link_types_need_pcapng(rcap, mixed):
    stderr = command(rcap, "-r", "volume", "-w", "out.pcap", "udp")[1]
    assert ".pcapng" in stderr and "cannot hold link types" in stderr


def test_interface_that_cannot_be_judged_counts_only_if_it_has_packets(rcap, workdir):
    blocks, frame = Blocks(), frames.numbered(1)
    start = blocks.section() + blocks.interface() + blocks.packet(0, EPOCH_NS, frame) * 5000
    late = start + blocks.interface(linktype=NFLOG)
    (workdir / "idle").write_bytes(late + blocks.packet(0, EPOCH_NS, frame))
    (workdir / "busy").write_bytes(late + blocks.packet(1, EPOCH_NS + 10**9, b"\2\0\0\0") +
                                   blocks.packet(0, EPOCH_NS, frame))
    assert count(rcap, "idle", "udp", status=0)[0] == 5001
    assert count(rcap, "busy", "--to", EPOCH_NS // 10**9 + 1, "udp", status=0)[0] == 5001
    found, stderr = count(rcap, "idle", "-r", "busy", "udp")
    assert found == 10002 and "busy has packets" in stderr and "idle has" not in stderr


def peak_mib(run, status):
    _, ending, usage = os.wait4(run.pid, 0)
    assert os.waitstatus_to_exitcode(ending) == status, run.stderr
    return usage.ru_maxrss // 1024


@pytest.fixture
def unsanitized():
    if re.search(b"__[at]san_init", env.built("rcap").read_bytes()):
        pytest.skip("a sanitizer multiplies the memory")


@pytest.mark.slow
def test_many_overlapping_compressed_files_are_read_in_little_memory(rcap, volume, unsanitized):
    """With a decompressor each, they would take 700 MiB."""
    packets = [Record(EPOCH_NS + n, frames.numbered(n, 9000), 9000) for n in range(100)]
    source = pcapfile.write(volume / "good.pcap", packets)
    packed = through("zstd", "-c")(source.read_bytes())
    source.unlink()
    for i in range(700):
        (volume / f"{i}.zst").write_bytes(packed)
    run = rcap.spawn("-r", "volume", "-s", 60, "-w", "out.pcap")
    assert peak_mib(run, status=0) < 400
    assert pcapfile.read(volume.parent / "out.pcap").records == [
        packet._replace(data=packet.data[:60]) for packet in packets for _ in range(700)]


@pytest.mark.slow
def test_files_past_the_memory_limit_are_named(rcap, volume, unsanitized):
    """Each of the nine takes a window of 128 MiB as it is read."""
    packets = [Record(EPOCH_NS + n, bytes(262144), 262144) for n in range(520)]
    source = pcapfile.write(volume / "good.pcap", packets)
    packed = through("zstd", "-c1", "--long=27")(source.read_bytes())
    source.unlink()
    for i in range(9):
        (volume / f"{i}.zst").write_bytes(packed)
    run = rcap.spawn("-r", "volume", "--count", "len < 9", stdout=subprocess.DEVNULL)
    assert peak_mib(run, status=1) < 1100
    assert re.search(r"volume/\d.zst is not read to its end: .* limit of 1024 MiB", run.stderr)


@pytest.mark.parametrize("command", [["--count"], ["flows"]], ids=["packets", "flows"])
def test_a_file_that_was_cut_between_packets_is_named(rcap, volume, command):
    recorder = archives.Recorder(rcap, volume / "good.pcap", "output o\ncapture o: any",
                                 directory=volume.parent / "recording")
    recorder.finish()
    path, = recorder["o"].finished()
    assert "missing" not in rcap.spawn(*command, "-r", recorder.directory).wait(0)
    whole = path.stat().st_size
    os.truncate(path, whole - 16 - len(frames.stream(4)[-1]))
    assert (f"{path.name} has {path.stat().st_size} of the {whole} bytes that were written"
            in rcap.spawn(*command, "-r", recorder.directory).wait(0))
