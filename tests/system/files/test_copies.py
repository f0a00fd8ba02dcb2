"""A packet that several outputs of a recording hold is found once, in its longest copy."""

import gzip
import random
import shutil

import pytest

import frames
import pcapfile
import wireshark
from archives import Recorder
from pcapfile import EPOCH_NS, Record

# The names put the shortest copy first, and the output that has everything in the middle.
RULES = """
output a-heads snaplen 54 format pcapng
output b-all rotate 40kB compress zstd
output c-dns index
capture a-heads: any
capture b-all: any
capture c-dns: port 53
"""


def traffic(count, step_ns=1000):
    packets = [frames.numbered(n, 200, dport=53 if n % 3 == 1 else 5201) for n in range(count)]
    return [Record(EPOCH_NS + n * step_ns, frame, len(frame)) for n, frame in enumerate(packets)]


def split(rcap, records, rules=RULES):
    run = Recorder(rcap, pcapfile.write(rcap.directory / "in", records), rules)
    run.finish()
    return run.directory


@pytest.mark.pipeline
@pytest.mark.parametrize("step_ns", [1000, 0], ids=["distinct", "all_tied"])
def test_recording_reads_back_as_what_was_recorded(rcap, step_ns):
    records = traffic(900, step_ns)
    volume = split(rcap, records, RULES.replace("snaplen 54", "snaplen 60"))
    assert rcap.read(volume).records == records
    assert rcap.read(volume, "port 53").records == records[1::3]


def test_longest_copy_is_chosen_for_each_packet(rcap):
    records = traffic(30)
    volume = split(rcap, records)
    assert rcap.read(volume / "c-dns", "-r", volume / "a-heads").records == [
        record if n % 3 == 1 else record._replace(data=record.data[:54])
        for n, record in enumerate(records)]


def test_equal_packets_of_one_output_stay(rcap):
    records = [record for record in traffic(30) for _ in range(3)]
    assert rcap.read(split(rcap, records)).records == records


def test_files_that_rcap_run_did_not_write_keep_their_packets(rcap, workdir):
    records = traffic(30)
    volume = split(rcap, records)
    for name in "mine.pcap", "b-all/mine-too.pcap":
        shutil.copy(workdir / "in", volume / name)
    assert rcap.read(volume).records == sorted(records * 3)


def test_packets_out_of_time_order_come_once(rcap):
    records = traffic(900)
    random.Random(1).shuffle(records)
    assert sorted(rcap.read(split(rcap, records)).records) == sorted(records)


def test_copies_are_known_after_a_hook_or_a_kill_and_when_named_one_by_one(rcap):
    records = traffic(30)
    volume = split(rcap, records)
    [dns], [heads] = volume.glob("c-dns/*.pcap"), volume.glob("a-heads/*.pcapng")
    dns.with_name(dns.name + ".gz").write_bytes(gzip.compress(dns.read_bytes()))
    dns.unlink()
    heads.rename(heads.with_name(heads.name + ".part"))
    first, *rest = (path for path in volume.glob("*/*") if path.suffix in (".gz", ".part", ".zst"))
    assert len(rest) == 2 and rcap.read(first, *(f"-r{path}" for path in rest)).records == records


def test_live_stripes_queues_and_formats_give_each_packet_once(rcap, veth, workdir):
    stripes = [workdir / "disk1", workdir / "disk2"]
    for stripe in stripes:
        stripe.mkdir()
        stripe.chmod(0o777)
    packets = frames.stream(600, 300, flows=16)
    run = Recorder(rcap, veth, f'output whole stripe "{stripes[0]}" "{stripes[1]}"\n'
                   "output heads snaplen 60 format pcapng per-queue\n"
                   "capture whole: udp\ncapture heads: udp", queues=2)
    veth.send(packets)
    run.wait_until_settled("whole", len(packets))
    run.stop()
    args = [run.directory, *(f"-r{stripe}" for stripe in stripes)]
    assert sorted(rcap.read(*args).frames) == sorted(packets)
    rcap.spawn("-r", *args, "-w", "out.pcapng").wait()
    assert wireshark.fields(workdir / "out.pcapng", "frame.interface_name", "frame.cap_len") == [
        (veth.interface, "300")] * len(packets)
