"""rcap -r: a file goes through the same pipeline."""

import random

import pytest

import env
import frames
import pcapfile
from pcapfile import EPOCH_NS, Record


@pytest.mark.parametrize("order", ["<", ">"], ids=["little", "big"])
@pytest.mark.parametrize("nano", [True, False], ids=["nano", "micro"])
def test_records_and_precision_are_kept(rcap, workdir, nano, order):
    records = [Record(EPOCH_NS + i * 123456789, frame[:100], len(frame))
               for i, frame in enumerate(frames.stream(10, 80) + frames.stream(10, 1514))]
    source = pcapfile.write(workdir / "in.pcap", records, nano=nano, snaplen=100, order=order)
    copy, original = rcap.read(source).files[0], pcapfile.read(source)
    assert (copy.nano, copy.linktype, copy.records) == (nano, original.linktype, original.records)


def test_micro_cuts_nanosecond_stamps(rcap, workdir):
    source = pcapfile.write(workdir / "in.pcap", [Record(EPOCH_NS + 999999999, bytes(60), 60)])
    copy = rcap.read(source, "--micro").files[0]
    assert (copy.nano, copy.times_ns) == (False, [EPOCH_NS + 999999000])


@pytest.mark.pipeline
def test_one_file_keeps_its_own_order(rcap, workdir):
    rng = random.Random(1)
    records = [Record(EPOCH_NS + rng.randrange(10**10), frame, len(frame))
               for frame in frames.stream(5000, flows=16)]
    assert rcap.read(pcapfile.write(workdir / "in.pcap", records)).records == records


def test_stats_name_the_file_and_count_what_did_not_match(rcap, workdir):
    source = pcapfile.write(workdir / "in.pcap", frames.stream(7) + frames.stream(5, dport=53))
    result = rcap.read(source, "port 53")
    assert result.stats["sources"][0]["name"] == str(source)
    assert result.stats["sources"][0]["backend"] == "file"
    assert [result.stats[key] for key in ("seen", "matched", "unmatched")] == [12, 5, 7]
    assert f"reading from file {source}, link-type EN10MB (Ethernet)" in result.stderr


@pytest.mark.pipeline
def test_count_keeps_the_first_matches(rcap, workdir):
    wanted = frames.stream(5000)
    source = pcapfile.write(workdir / "in.pcap", frames.stream(100, dport=53) + wanted)
    assert rcap.read(source, "-c", 70, "port 5201").frames == wanted[:70]


def test_empty_capture_gives_an_empty_capture(rcap, workdir):
    assert rcap.read(pcapfile.write(workdir / "in.pcap", [])).frames == []


@pytest.mark.pipeline
def test_records_of_the_largest_size_are_kept_whole(rcap, workdir):
    rng = random.Random(1)
    packets = [rng.randbytes(size) for size in (60, 65535, 65536, 60, 262144, 262144, 131072, 60)]
    assert rcap.read(pcapfile.write(workdir / "in.pcap", packets * 8)).frames == packets * 8


def test_public_big_tcp_record_is_kept_whole(rcap):
    source = env.public_capture("tcpdump/bigtcp-ipv4.pcap")
    records = pcapfile.read(source).records
    assert max(len(record.data) for record in records) > 65535
    assert rcap.read(source, "tcp").records == records


@pytest.mark.pipeline
def test_torn_input_gives_its_whole_records_and_an_error(rcap, host, small_capture):
    whole = pcapfile.read(small_capture).records[:-1]
    small_capture.write_bytes(small_capture.read_bytes()[:-1])
    result = rcap.capture(host, "-r", small_capture).finish(status=1)
    assert result.records == whole
    assert small_capture.name in result.stderr.partition("\n")[2]


def test_odd_file_names_stay_text(rcap, workdir, small_capture):
    source = small_capture.rename(workdir / 'a "b" \\ %s $(c) é.pcap')
    result = rcap.read(source, path=workdir / "%s %n 'd'.pcap")
    assert result.stats["sources"][0]["name"] == str(source)
    assert len(result.frames) == 10
