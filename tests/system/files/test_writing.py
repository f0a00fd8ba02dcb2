"""Every byte reaches the disk, whether or not the target takes O_DIRECT."""

import filecmp
import json
import os
import signal
import subprocess

import pytest

import env
import frames
import pcapfile


@pytest.fixture
def cached_share(host, workdir):
    """Tells how much of a file in workdir is in the page cache, which O_DIRECT goes past."""
    env.need_tools("fincore")
    if host.run("stat", "-fc", "%T", workdir) == "tmpfs\n":
        pytest.skip(f"{workdir} is in memory")
    try:
        os.close(os.open(workdir / "probe", os.O_CREAT | os.O_WRONLY | os.O_DIRECT))
    except OSError:
        pytest.skip(f"{workdir} refuses O_DIRECT")
    return lambda path: int(host.run("fincore", "-bno", "RES", path)) / path.stat().st_size


@pytest.fixture(params=["disk", "tmpfs", "ramfs"])
def target(request, host, workdir):
    """A directory to write to. ramfs refuses O_DIRECT, and so does tmpfs before Linux 6.6."""
    env.need_root()
    path = workdir / request.param
    path.mkdir()
    path.chmod(0o777)
    if request.param != "disk":
        host.run("mount", "-t", request.param, "-o", "mode=777", "none", path)
    yield path
    if request.param != "disk":
        host.run("umount", "--lazy", path)


@pytest.mark.pipeline
def test_bursts_and_pauses_leave_an_exact_file(rcap, veth, target):
    """A pause writes out a part of a block, which the next large write has to cover again."""
    capture = rcap.listen(veth, path=target / "out.pcap")
    sent = []
    for count, size in (3, 61), (1000, 8999), (1, 60):
        burst = frames.stream(count, size, first=len(sent))
        veth.send(burst)
        sent += burst
        capture.wait_for_packets(len(sent))
        assert pcapfile.read(capture.path).frames == sent
    assert capture.stop().frames == sent


def test_live_burst_stays_out_of_the_page_cache(rcap, link, cached_share):
    sent = frames.stream(100, 9000) * 20
    capture = rcap.listen(link, "udp")
    capture.pause()
    link.send(sent)
    capture.resume()
    capture.signal(signal.SIGINT)
    capture.wait()
    assert cached_share(capture.path) < 0.25
    assert capture.finish().frames == sent


def test_copy_of_a_file_larger_than_the_buffers_is_exact_and_uncached(rcap, workdir, cached_share):
    """A file is read faster than it can be written, so its worker has to wait and not drop."""
    source = pcapfile.write(workdir / "in.pcap", frames.stream(101, 9000) * 90)
    rcap.spawn("-r", source, "-w", "out.pcap").wait()
    assert cached_share(workdir / "out.pcap") < 0.25
    assert filecmp.cmp(source, workdir / "out.pcap", shallow=False)


@pytest.mark.parametrize("excess", [-1, 0, 1])
def test_file_that_ends_at_a_block_boundary(rcap, workdir, excess):
    packets = frames.stream(1023, 4096 - 16) + [frames.numbered(1023, 4096 - 16 - 24 + excess)]
    result = rcap.read(pcapfile.write(workdir / "in.pcap", packets))
    assert result.paths[0].stat().st_size == (4 << 20) + excess
    assert result.frames == packets


def test_longer_earlier_file_is_truncated(rcap, workdir, small_capture):
    path = pcapfile.write(workdir / "earlier.pcap", frames.stream(1000))
    assert len(rcap.read(small_capture, path=path).frames) == 10


@pytest.mark.parametrize("queues", [1, 4])
def test_long_stream_is_recorded_byte_for_byte(rcap, link, host, queues):
    """The sender stays only so far ahead of the file, or a slow disk would cost packets."""
    count, lead = (400000, 40000) if link.backend == "kernel" else (100000, 10000)
    burst, mean_record_bytes = 2000, 377
    stream = ["-n", count, "-s", "imix", "-f", 64]
    capture = rcap.listen(link, "--queues", queues, "udp port 5201")
    sender = link.far.spawn(env.built("tests/tools/pktblast"), "-i", link.far_interface,
                            "-m", "packet", "-d", *stream,
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    for sent in range(0, count, burst):
        env.wait_until(lambda: capture.path.stat().st_size >= (sent - lead) * mean_record_bytes,
                       "the file to catch up")
        print(burst, file=sender.stdin, flush=True)
        assert int(sender.stdout.readline()) == sent + burst
        link.settle()
    capture.signal(signal.SIGINT)
    capture.wait()

    stats = json.loads(capture.stats_path.read_text())
    assert stats["seen"] == stats["outputs"]["main"]["written"] == count, stats
    host.run(env.built("tests/tools/pcapcheck"), *stream, capture.path)
