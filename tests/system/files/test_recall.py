"""rcap -r DIR, time windows and the sidecar index: an index may speed a search, never change it."""

import gzip
import os
import random
import re
import shutil
import struct
import subprocess
import time

import pytest

import archives
import env
import frames
import pcapfile
import pcapngfile
import randomized
import wireshark
from archives import Recorder
from pcapfile import EPOCH_NS, Record

SUFFIX = ".rcapidx"
NEEDLE = "host 198.51.100.7 and port 443"
STEP_NS = 10**6


def index_of(path):
    return path.with_name(path.name.removesuffix(".part") + SUFFIX)


def epoch(time_ns):
    return f"{time_ns // 10**9}.{time_ns % 10**9:09}"


def command(rcap, *args, status=0):
    """Its standard output and standard error."""
    with open(rcap.directory / "stdout", "w+") as stdout:
        stderr = rcap.spawn(*args, stdout=stdout).wait(status)
        stdout.seek(0)
        return stdout.read(), stderr


def zstd(*args, data=None):
    env.need_tools("zstd")
    return subprocess.run(["zstd", *args], input=data, capture_output=True, check=True).stdout


def haystack(count, first=0, size=1000):
    """Every 500th frame is one that NEEDLE selects."""
    return [frames.numbered(n, size, src="198.51.100.7", dport=443) if n % 500 == 250 else
            frames.numbered(n, size, sport=40000 + n % 64) for n in range(first, first + count)]


def needles(packets):
    return [frame for frame in packets if frames.number_of(frame) % 500 == 250]


def stamped(packets):
    return [Record(EPOCH_NS + frames.number_of(frame) * STEP_NS, frame, len(frame))
            for frame in packets]


@pytest.fixture
def volume(workdir):
    (workdir / "volume").mkdir()
    (workdir / "volume").chmod(0o777)
    return workdir / "volume"


def write_pcapng(path, records, rng):
    """With interfaces and sections that begin in the middle."""
    parts, count = [], 0
    for record in records:
        if not count or rng.random() < 0.002:
            blocks, count = pcapngfile.Blocks(rng.choice("<>")), 0
            parts.append(blocks.section())
        if not count or rng.random() < 0.004:
            parts.append(blocks.interface(f"eth{count}"))
            count += 1
        parts.append(blocks.packet(rng.randrange(count), record.time_ns, record.data))
    path.write_bytes(b"".join(parts))


def random_records(rng, numbers, disorder):
    """Runs of one flow, so that most blocks lack most keys. No two stamps are equal."""
    records = []
    for number in numbers:
        if not records or rng.random() < 0.02:
            model = randomized.frame(rng, 0).ljust(rng.choice([60, 700, 1400]), b"\0")
        frame = model.replace(frames.payload(0), frames.payload(number))
        late = rng.randrange(300) if rng.random() < disorder else 0
        kept = rng.randrange(10, 60) if rng.random() < 0.003 else len(frame)
        records.append(Record(EPOCH_NS + (number - late) * STEP_NS + number, frame[:kept],
                              len(frame)))
    return records


def random_recording(rng, volume, plain):
    """Two queues of three files in every format. Returns a plain pcap of each, and the span."""
    queues, copies = [[], []], []
    for number in range(9000):
        rng.choice(queues).append(number)
    for i, kind in enumerate(["pcap", "pcapng", "gzip", "zstd", "frames", "pcap"]):
        numbers = [number for number in queues[i % 2] if number // 3000 == i // 2]
        records = random_records(rng, numbers, disorder=0.02)
        path = volume / f"q{i % 2}" / f"{rng.random()}"
        path.parent.mkdir(exist_ok=True)
        if kind == "pcapng":
            records = [record._replace(wirelen=len(record.data)) for record in records]
        copies.append(pcapfile.write(plain / f"{i}.pcap", records, order=rng.choice("<>")))
        data = copies[-1].read_bytes()
        if kind == "pcapng":
            write_pcapng(path, records, rng)
        elif kind == "frames":
            path.write_bytes(b"".join(zstd(data=data[at:at + 200001])
                                      for at in range(0, len(data), 200001)))
        else:
            path.write_bytes(gzip.compress(data, 1) if kind == "gzip" else
                             zstd(data=data) if kind == "zstd" else data)
    return copies, 9000 * STEP_NS


def spoil(rng, path):
    data = bytearray(path.read_bytes())
    if rng.random() < 0.3:
        del data[rng.randrange(len(data)):]
    else:
        for _ in range(rng.choice([1, 30])):
            data[rng.randrange(len(data))] = rng.choice([0, 255])
    path.write_bytes(data)


def tcpdump(merged, expression):
    with open(merged) as stdin:
        run = subprocess.run(["tcpdump", "--nano", "-r", "-", "-w", "-", expression], stdin=stdin,
                             capture_output=True)
    return None if b"rejects all" in run.stderr else pcapfile.parse(run.stdout, expression).records


@pytest.mark.parametrize("seed", [1, 2])
def test_random_searches_equal_a_scan_and_mergecap_with_tcpdump(rcap, workdir, volume, seed):
    env.need_tools("tcpdump")
    rng = random.Random(seed + int(os.environ.get("RCAP_TEST_SEED", 0)))
    copies, span_ns = random_recording(rng, volume, workdir)
    wireshark.run("mergecap", "-F", "nsecpcap", "-w", workdir / "merged", *copies)
    bare = shutil.copytree(volume, workdir / "bare")
    command(rcap, "index", volume)
    spoilt = shutil.copytree(volume, workdir / "spoilt")
    skipped = found = 0
    for _ in range(14):
        expression = randomized.expression(rng)
        low, high = sorted(EPOCH_NS + rng.randrange(span_ns) for _ in range(2))
        low, high = rng.choice([low, 0]), rng.choice([high, 2 * EPOCH_NS])
        if (judged := tcpdump(workdir / "merged", expression)) is None:
            continue
        for index in volume.rglob("*" + SUFFIX):
            spoil(rng, shutil.copyfile(index, spoilt / index.relative_to(volume)))
        args = ["--from", epoch(low), "--to", epoch(high), expression]
        expected = [record for record in judged if low <= record.time_ns < high]
        for directory in volume, spoilt:
            assert rcap.read(directory, "--literal", *args).records == expected, args
        indexed, scanned = rcap.read(volume, *args), rcap.read(bare, *args)
        assert indexed.records == scanned.records and "scanning" not in indexed.stderr, args
        skipped += indexed.stats["seen"] < scanned.stats["seen"] / 2
        found += bool(expected)
    assert skipped >= 2 and found >= 5


@pytest.mark.parametrize("expression", [
    NEEDLE, "net 198.51.100.0/24", "net 198.51.96.0/21", "portrange 440-450",
    "dst portrange 1-1023", "host 2001:db8:7::7", "net 2001:db8:7::/48", "tcp", "vlan 77", "arp"])
def test_each_kind_of_key_narrows_the_search(rcap, volume, expression):
    packets = frames.stream(1500, 1000, flows=64) + frames.stream(1500, 1000, version=6)
    packets[700] = frames.numbered(1, src="198.51.100.7", dport=443)
    packets[1400] = frames.numbered(2, version=6, src="2001:db8:7::7", protocol=frames.TCP)
    packets[2100], packets[2800] = frames.numbered(3, tags=[77]), frames.arp_request(4)
    source = pcapfile.write(volume / "a.pcap", packets)
    scanned = rcap.read(source, expression)
    command(rcap, "index", source)
    indexed = rcap.read(source, expression)
    assert len(indexed.records) == 1 and indexed.records == scanned.records
    assert indexed.stats["seen"] < 100 and "scanning" not in scanned.stderr


def test_a_search_crosses_segments(rcap, volume):
    rng = random.Random(1)
    filler = frames.numbered(0)
    packets = [filler[:26] + rng.randbytes(12) + filler[38:] for _ in range(90_000)]
    wanted = [frames.numbered(n, src="198.51.100.7", dport=443) for n in range(9)]
    packets[5000::10_000] = wanted
    source = pcapfile.write(volume / "a.pcap", packets)
    command(rcap, "index", volume)
    result = rcap.read(volume, NEEDLE)
    assert result.frames == wanted and result.stats["seen"] < 1000
    assert 4096 * 142 < index_of(source).stat().st_size < 10 * len(packets)


def edit_in_the_middle(source, index):
    data = bytearray(source.read_bytes())
    at = data.index(frames.numbered(900, 1000, sport=40000 + 900 % 64))
    data[at:at + 1000] = frames.numbered(900, 1000, src="198.51.100.7", dport=443)
    source.write_bytes(data)


def edit_and_append(source, index):
    edit_in_the_middle(source, index)
    with open(source, "ab") as file:
        file.write(source.read_bytes()[24:24 + 16 + 1000])


def replace_and_keep_the_date(source, index):
    before = source.stat()
    pcapfile.write(source, stamped(haystack(2000, first=100)))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))


def patch(at, data):
    def change(source, index):
        with open(index, "r+b") as file:
            file.seek(at)
            file.write(data)
    return change


@pytest.mark.parametrize("change, notice", [
    (lambda source, index: index.unlink(), "that has no index"),
    (edit_in_the_middle, "its index is stale"),
    (edit_and_append, "its index is stale"),
    (replace_and_keep_the_date, "its index is stale"),
    (patch(8, struct.pack("<I", 3)), "its index is of another version"),
    (patch(40, b"\xff"), "its index is damaged"),
    (patch(120, bytes(18000)), "its index is damaged"),
    (lambda source, index: os.truncate(index, 5000), "its index is cut short")])
def test_a_useless_index_means_a_scan_and_a_notice_until_it_is_remade(rcap, volume, change, notice):
    source = pcapfile.write(volume / "a.pcap", stamped(haystack(2000)))
    os.utime(source, (1, 1))
    command(rcap, "index", volume)
    assert command(rcap, "index", volume)[0].startswith("indexed 0 files; 1 already")
    change(source, index_of(source))
    expected = [frame for frame in pcapfile.read(source).frames if frame[26] == 198]
    result = rcap.read(volume, NEEDLE)
    assert result.frames == expected and notice in result.stderr
    assert command(rcap, "index", volume)[0].startswith("indexed 1 file;")
    result = rcap.read(volume, NEEDLE)
    assert result.frames == expected and "scanning" not in result.stderr


@pytest.mark.parametrize("name", ["a.pcap.part", "a.pcap"])
def test_only_an_unfinished_file_keeps_its_index_as_it_grows(rcap, volume, name):
    packets = haystack(3000)
    source = pcapfile.write(volume / name, stamped(packets))
    whole = source.read_bytes()
    os.truncate(source, len(whole) * 2 // 3)
    assert "indexed up to there" in command(rcap, "index", volume)[1]
    with open(source, "ab") as file:
        file.write(whole[file.tell():-5])
    result = rcap.read(volume, NEEDLE)
    assert result.frames == needles(packets)
    if name.endswith(".part"):
        assert 1000 <= result.stats["seen"] < 1200 and "scanning" not in result.stderr
    else:
        assert "its index is stale" in result.stderr and "may still be growing" in result.stderr


def test_index_holds_while_rcap_adds_to_the_file(rcap, veth, workdir):
    path, packets = workdir / "a.pcap", haystack(600)
    capture = rcap.spawn("-i", veth.interface, "-w", path, "udp or tcp", host=veth.host)
    capture.wait_for_text("listening on")

    def send(start, end):
        veth.send(packets[start:end])
        env.wait_until(lambda: path.stat().st_size == 24 + sum(16 + len(f) for f in packets[:end]),
                       "the packets to be written")

    send(0, 500)
    command(rcap, "index", path)
    send(500, 600)
    result = rcap.read(path, NEEDLE)
    assert result.frames == needles(packets) and result.stats["seen"] < 300


def test_directory_is_read_by_content_with_few_descriptors(rcap, volume):
    packets = frames.stream(3000)
    for i in range(1500):
        pcapfile.write(volume / f"{i * 7 % 1500}.txt", stamped(packets[i::1500]))
    (volume / "notes.pcap").write_text("no capture")
    (volume / "notes.gz").write_bytes(gzip.compress(b"no capture"))
    (volume / "empty.pcap").touch()
    (volume / "latest").symlink_to("0.txt")
    (volume / "loop").symlink_to(".")
    os.mkfifo(volume / "fifo")
    command(rcap, "index", volume)
    result = rcap.read(volume, "udp", prefix=["prlimit", "--nofile=40"])
    assert result.frames == packets and len(result.stderr.splitlines()) == 1


def test_directory_with_no_capture_or_a_damaged_one_is_an_error(rcap, host, volume):
    assert "holds no capture" in command(rcap, "-r", volume, status=1)[1]
    source = pcapfile.write(volume / "a", frames.stream(3))
    source.write_bytes(source.read_bytes() + b"\xff" * 100)
    result = rcap.capture(host, "-r", volume).finish(status=1)
    assert len(result.frames) == 3 and "invalid packet capture length" in result.stderr


def test_output_inside_the_directory_is_not_read(rcap, volume):
    packets = haystack(3000)
    pcapfile.write(volume / "a.pcap", packets)
    assert rcap.read(volume, path=volume / "out.pcap").frames == packets
    assert "one of the files" in command(rcap, "-r", volume, "-w", volume / "a.pcap", status=1)[1]
    assert pcapfile.read(volume / "a.pcap").frames == packets


def test_files_may_be_renamed_or_removed_during_the_read(rcap, volume):
    packets = haystack(70, size=60_000)
    pcapfile.write(volume / "first", stamped([frames.numbered(0, 60_000)] * 600))
    gone = pcapfile.write(volume / "gone", stamped(packets[1:30]))
    part = pcapfile.write(volume / "open.part", stamped(packets[30:]))
    os.truncate(part, part.stat().st_size - 1)
    run = rcap.spawn("-r", volume, "-w", "-", stdout=subprocess.PIPE)
    run.wait_for_text("reading from directory")  # and it cannot get past the first file unread
    gone.unlink()
    part.rename(volume / "open")
    assert pcapfile.parse(run.process.stdout.read(), "output").frames[600:] == packets[30:-1]
    assert "gone was removed" in run.wait(status=1)


def test_window_has_its_start_and_not_its_end(rcap, workdir, volume):
    packets = frames.stream(10)
    source = pcapfile.write(volume / "a", archives.stamped(packets, range(10)))
    window = ["--from", "2023-11-14T22:13:22Z", "--to", "2023-11-14 23:13:25+01:00"]
    assert rcap.read(source, *window).frames == packets[2:5]
    (workdir / "rules").write_text("output o index\ncapture o: any\n")
    command(rcap, "run", "rules", "-r", volume, "--directory", "split", *window)
    archive = archives.Archive(workdir / "split/o")
    assert archive.frames() == packets[2:5] and index_of(archive.finished()[0]).exists()


@pytest.mark.parametrize("args, reason", [
    (["-r", ".", "--from", "01/02/2026"], "ambiguous"),
    (["-r", ".", "--from", "-5m", "--to", "-10m"], "the window is empty"),
    (["-i", "nowhere0", "--from", "-10m"], "apply only to -r"),
    (["-r", ".", "--index", "-w", "-"], "--index puts an index beside"),
    (["index", "-"], "not a file or a directory"),
    (["index"], "needs a file or a directory")])
def test_refusals(rcap, args, reason):
    assert reason in command(rcap, *args, status=1)[1]


@pytest.mark.pipeline
@pytest.mark.parametrize("name", ["a.pcap.zst", "a.pcapng.zst"])
def test_compressed_recording_has_frames_that_every_reader_takes(rcap, workdir, volume, name):
    packets = haystack(4000)
    source = pcapfile.write(workdir / "in.pcap", stamped(packets))
    plain = workdir / name.removesuffix(".zst")
    command(rcap, "-r", source, "-w", plain)
    command(rcap, "-r", source, "-w", volume / name, "--index")
    assert zstd("-dc", volume / name) == plain.read_bytes()
    assert int(zstd("-l", volume / name).splitlines()[1].split()[0]) >= 5
    assert len(wireshark.fields(volume / name, "frame.number", options=["-2"])) == len(packets)
    result = rcap.read(volume, NEEDLE)
    assert result.records == stamped(needles(packets)) and result.stats["seen"] < 200
    with open(volume / name, "r+b") as file:  # the last needle is found without passing this
        file.seek(4 * 131075)
        before = os.fstat(file.fileno())
        file.write(b"no frame")
    os.utime(volume / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    late = rcap.read(volume, "--from", epoch(EPOCH_NS + 3500 * STEP_NS), NEEDLE)
    assert late.frames == needles(packets)[-1:]


def test_an_overwritten_ring_file_gets_a_new_index(rcap, workdir, volume):
    packets = haystack(5000)
    source = pcapfile.write(workdir / "in.pcap", stamped(packets))
    command(rcap, "-r", source, "-w", volume / "ring", "-C", 1, "-W", 2, "--index")
    held = rcap.read(volume).frames
    result = rcap.read(volume, NEEDLE)
    assert held == packets[-len(held):] and result.frames == needles(held) != []
    assert "scanning" not in result.stderr and len(list(volume.iterdir())) == 4


@pytest.mark.pipeline
@pytest.mark.parametrize("options", ["", "compress zstd format pcapng", "per-queue"])
def test_live_recording_is_searched_while_it_rotates(rcap, veth, options):
    run = Recorder(rcap, veth, f"output o rotate 700kB or 1s index {options}\ncapture o: udp",
                   queues=2 if options == "per-queue" else 1)
    sender = veth.far.spawn(env.built("tests/tools/pktblast"), "-i", veth.far_interface, "-m",
                            "packet", "-s", 1000, "-f", 16, "-r", 8000, "-n", 12000,
                            stdout=subprocess.DEVNULL)
    searches = []
    while sender.poll() is None or not searches:
        searches.append(rcap.read(run.directory, "--from", "-10m", "src port 10003"))
        time.sleep(0.1)
    needle = needles(haystack(500))
    veth.send(needle)
    sent_s = time.monotonic()

    def search():
        started_s = time.monotonic()
        return rcap.read(run.directory, "--from", "-10m", NEEDLE).frames == needle and started_s

    assert env.wait_until(search, "the needle") - sent_s < 2
    run.stop()
    final = rcap.read(run.directory, "src port 10003")
    assert len(final.records) == 12000 // 16 and len(run["o"].finished()) > 1
    for result in *searches, final:
        assert result.records == final.records[:len(result.records)]
        assert len(result.stderr.splitlines()) == (1 if result.records else 2)


def test_retention_counts_indexes_and_removes_them(rcap, veth):
    rules = "output o rotate 20kB keep 200kB index\ncapture o: any"
    archive = archives.record_once(rcap, veth, rules, frames.stream(500, 1000))["o"]
    orphan = archive.path / ("o-20200101T000000Z-00000000.pcap" + SUFFIX)
    orphan.write_text("outlived its capture")
    archives.record_once(rcap, veth, rules, frames.stream(100, 1000))
    assert 170_000 < archive.bytes() <= 200_000
    assert sorted(archive.path.glob("*" + SUFFIX)) == list(map(index_of, archive.finished()))


@pytest.mark.parametrize("options", ["", "compress zstd"])
def test_recovery_makes_the_index_again(rcap, veth, options):
    rules, packets = f"output o index {options}\ncapture o: udp", haystack(2000)
    run = Recorder(rcap, veth, rules)
    veth.send(packets)
    run.wait_until_settled("o", len(packets))
    run.kill()
    assert "its index is cut short" in rcap.read(run.directory, NEEDLE).stderr
    run = Recorder(rcap, veth, rules)
    run.run.wait_for_text("recovered ")
    run.stop()
    result = rcap.read(run.directory, NEEDLE)
    assert run["o"].frames() == packets
    assert result.frames == needles(packets) and result.stats["seen"] < 200


def test_reload_turns_the_index_on(rcap, veth):
    run = Recorder(rcap, veth, "output o\ncapture o: udp")
    run.reload("output o index\ncapture o: udp")
    env.wait_until(lambda: list(run["o"].path.glob("*" + SUFFIX)), "an index")
    run.stop()


def test_list_shows_span_size_packets_gaps_and_losses(rcap, workdir, volume, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    seconds = [n / 10 for n in [*range(200), *range(900, 1000)]]
    source = pcapfile.write(workdir / "in", archives.stamped(frames.stream(300), seconds))
    run = Recorder(rcap, source, "output o rotate 10s index\ncapture o: any")
    run.finish()
    sidecar = archives.sidecar_path(run["o"].finished()[1])
    sidecar.write_text(sidecar.read_text().replace('"lost": 0', '"lost": 7'))
    (volume / "other").mkdir()
    write_pcapng(volume / "other/a", stamped(haystack(3000)), random.Random(1))
    for indexed in "01":
        lines = [re.split(r"  +", line.strip())
                 for line in command(rcap, "index", "--list", "volume")[0].splitlines()]
        assert lines[1:] == [
            ["volume/o", "2023-11-14T22:13:20Z", "2023-11-14T22:14:59Z", "3", "3",
             f"{run['o'].bytes() / 1000:.1f} kB", "300", "1", "7"],
            ["gap from 2023-11-14T22:13:39Z to 2023-11-14T22:14:50Z"],
            ["volume/other", "2023-11-14T22:13:20Z", "2023-11-14T22:13:22Z", "1", indexed,
             f"{archives.Archive(volume / 'other').bytes() / 1e6:.2f} MB", "3000", "0", "unknown"]]
        command(rcap, "index", volume)
    (volume / "other/a.rcapidx").write_bytes(bytes(4096))
    assert "volume/other/a counts as not indexed: its index is damaged" in command(
        rcap, "index", "--list", "volume")[1]
