"""An output that fails is noticed. It ends on a whole record, and the counts match it."""

import json
import os
import re
import signal
import subprocess

import pytest

import capture
import env
import frames
import mounts
import pcapfile
import series

FORMATS = ["pcap", "pcapng", "pcap.zst"]
# A piece is 1 MiB of input, which may grow a little.
ZSTD_PIECE_BYTES_MAX = 1030 * 1024
COUNTS = re.compile(r"(\d+) packets? captured, (\d+) packets? received by filter, (\d+) packet")


@pytest.fixture
def tmpfs(host, workdir):
    with mounts.tmpfs(host, workdir / "small", "1m") as path:
        yield path


@pytest.fixture
def ext4(host, workdir):
    """About 2 MB, on a block device, so that O_DIRECT is what it says."""
    env.need_tools("mkfs.ext4")
    host.run("mkfs.ext4", "-q", "-b", 4096, "-O", "^has_journal", workdir / "image", "2200k")
    with mounts.mounted(host, workdir / "small", "-o", "loop", workdir / "image") as path:
        yield path


@pytest.fixture(scope="module")
def sent():
    return frames.stream(3000, 1000)


def assert_cut_cleanly(run, sent, cause):
    kept = run.finish(1).frames()
    assert re.search(f"rcap: cannot write .*{run.closed[-1].path.name}: {cause}\n", run.stderr)
    assert kept == sent[:len(kept)] and run.output["lost"]["disk"]
    assert run.output["bytes"] == sum(file.bytes for file in run.closed)
    return kept


@pytest.mark.pipeline
@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("disk", ["tmpfs", "ext4"])
def test_full_disk_under_large_writes(request, rcap, veth, sent, disk, suffix):
    run = series.listen(rcap, veth, "-w", request.getfixturevalue(disk) / f"o.{suffix}")
    run.run.pause()
    veth.send(sent)
    run.run.resume()
    kept = assert_cut_cleanly(run, sent, "No space left on device")
    # A failed zstd write takes back its whole piece, which holds up to about 1,030 of these.
    assert len(kept) > ({"tmpfs": 0, "ext4": 300}[disk] if suffix.endswith("zst") else 900)
    assert run.output["matched"] == len(sent)


@pytest.mark.parametrize("suffix", FORMATS)
def test_full_disk_under_small_writes(rcap, veth, tmpfs, sent, suffix):
    (tmpfs / "ballast").write_bytes(bytes(900 * 1024))
    path = tmpfs / f"o.{suffix}"
    run = series.listen(rcap, veth, "--immediate-mode", "-w", path)
    for first in range(0, 150, 50):
        env.wait_until(lambda: path.stat().st_size >= first * 900, "the last burst")
        veth.send(sent[first:first + 50])
    assert len(assert_cut_cleanly(run, sent, "No space left on device")) >= 80


def test_full_disk_under_rotation(rcap, veth, tmpfs, sent):
    run = series.listen(rcap, veth, "-C", "300kB", "-w", tmpfs / "o.pcap")
    veth.send(sent)
    assert len(assert_cut_cleanly(run, sent, "No space left on device")) > 1000


def test_disk_that_is_full_from_the_start(rcap, veth, tmpfs):
    (tmpfs / "ballast").write_bytes(bytes(1024 * 1024))
    stderr = rcap.spawn("-i", veth.interface, "-w", tmpfs / "o.pcap", host=veth.host).wait(1)
    assert "o.pcap: No space left" in stderr and "listening" not in stderr


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("limit", [1500001, 1536 * 1024])
def test_file_size_limit(rcap, host, workdir, sent, suffix, limit):
    source = pcapfile.write(workdir / "in.pcap", sent)
    run = series.Series(rcap, host, "-r", source, "-w", f"o.{suffix}",
                        prefix=["prlimit", f"--fsize={limit}"])
    assert assert_cut_cleanly(run, sent, "File too large")
    assert limit - run.closed[0].bytes < (ZSTD_PIECE_BYTES_MAX if "zst" in suffix else 1100)


def test_full_disk_behind_standard_output(rcap, workdir, tmpfs, sent):
    source = pcapfile.write(workdir / "in.pcap", sent)
    with open(tmpfs / "o.pcap", "w") as stdout:
        run = rcap.spawn("-r", source, "-w", "-", stdout=stdout)
    assert "cannot write standard output: No space left" in run.wait(1)
    assert pcapfile.read(tmpfs / "o.pcap").frames == sent[:(1024 * 1024 - 24) // 1016]


def test_io_error(rcap, veth):
    """A terminal that has hung up fails every write with EIO."""
    master, slave = os.openpty()
    run = series.listen(rcap, veth, "-w", os.ttyname(slave))
    os.read(master, 24)
    os.close(slave)
    os.close(master)
    veth.send(frames.stream(10))
    assert re.search(r"cannot write /dev/pts/\d+: Input/output error", run.finish(1).stderr)
    assert run.output["written"] == 0 < run.output["lost"]["disk"]


def test_deleted_output_is_noticed_on_a_silent_link(rcap, veth, workdir):
    path = workdir / "o.pcap"
    run = series.listen(rcap, veth, "-w", path)
    veth.send(frames.stream(10))
    env.wait_until(lambda: len(pcapfile.read(path, growing=True).records) == 10, "the packets")
    path.unlink()
    assert f"{path} was deleted" in run.finish(1).stderr
    assert (run.output["written"], run.output["lost"]["disk"], run.closed) == (0, 10, [])


def test_renamed_output_is_still_written(rcap, veth, workdir, sent):
    run = series.listen(rcap, veth, "-w", "o.pcap")
    (workdir / "o.pcap").rename(workdir / "moved.pcap")
    veth.send(sent[:10])
    run.stop()
    assert pcapfile.read(workdir / "moved.pcap").frames == sent[:10]


def test_directory_that_vanishes_ends_the_series(rcap, veth, workdir, sent):
    (workdir / "files").mkdir()
    (workdir / "files").chmod(0o777)
    run = series.listen(rcap, veth, "-C", "10kB", "-w", "files/o.pcap")
    (workdir / "files").rename(workdir / "moved")
    veth.send(sent[:20])
    assert "files/o.pcap1: No such file" in run.finish(1).stderr
    assert len(pcapfile.read(workdir / "moved/o.pcap").records) == run.output["written"] == 10


def test_closed_pipe_is_noticed_on_a_silent_link(rcap, veth):
    run = rcap.spawn("-i", veth.interface, "-w", "-", host=veth.host, stdout=subprocess.PIPE)
    assert pcapfile.parse(run.process.stdout.read(24), "the pipe").records == []
    run.process.stdout.close()
    assert capture.SUMMARY.search(run.wait(0))


def test_closed_pipe_ends_reading(rcap, workdir, sent):
    source = pcapfile.write(workdir / "in.pcap", sent)
    run = rcap.spawn("-r", source, "-w", "-", "--stats", "stats", stdout=subprocess.PIPE)
    run.process.stdout.read(5000)
    run.process.stdout.close()
    run.wait(0)
    output = json.loads((workdir / "stats").read_text())["outputs"]["main"]
    assert output["written"] + output["lost"]["disk"] == output["matched"] > output["written"]


@pytest.fixture
def fifo(workdir):
    os.mkfifo(workdir / "fifo")
    (workdir / "fifo").chmod(0o666)
    return workdir / "fifo"


def test_reader_may_come_late_to_a_fifo(rcap, veth, fifo, sent):
    run = series.listen(rcap, veth, "-c", len(sent), "-w", fifo)
    veth.send(sent)
    assert pcapfile.read(fifo).frames == sent
    assert run.finish().output["written"] == len(sent)


def test_fifo_that_nobody_opens_does_not_hold_up_a_stop(rcap, veth, fifo):
    run = series.listen(rcap, veth, "--fail-on-loss", "-w", fifo)
    veth.send(frames.stream(10))
    assert run.stop(status=2).output["lost"]["disk"] == 10


@pytest.mark.pipeline
def test_stalled_reader_shows_as_loss_and_does_not_hold_up_a_stop(rcap, veth, fifo):
    def received():
        earlier = len(COUNTS.findall(run.run.stderr))
        run.run.signal(signal.SIGUSR1)
        return int(env.wait_until(lambda: COUNTS.findall(run.run.stderr)[earlier:], "counts")[0][1])

    count = 0
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        run = series.listen(rcap, veth, "--queues", 1, "-w", fifo)
        while "buffers full" not in run.run.stderr:
            assert count < 100000, "the buffers never filled"
            count += veth.far.send(veth.far_interface, [frames.numbered(0, 9000)] * 2000)
            env.wait_until(lambda: received() == count, "the worker to catch up")
        run.stop()
        taken = pcapfile.parse(reader.read(), fifo, growing=True)
    assert run.output["written"] == len(taken.records)
    assert run.stats["seen"] == count and run.output["lost"]["buffer"]


@pytest.mark.parametrize("output, stats", [("new", "./new"), ("earlier", "link")])
def test_stats_never_overwrite_the_capture(rcap, workdir, small_capture, output, stats):
    (workdir / "earlier").touch()
    (workdir / "link").symlink_to("earlier")
    assert "same file" in rcap.spawn("-r", small_capture, "-w", output, "--stats", stats).wait(1)


@pytest.mark.parametrize("args", [
    ["-w", "link.pcap"], ["-w", "o.pcap", "--stats", "link.pcap"],
    ["-w", "ring", "-C", 1, "-W", 3],
], ids=["output", "stats", "ring"])
def test_input_is_never_overwritten(rcap, workdir, small_capture, args):
    (workdir / "link.pcap").symlink_to(small_capture)
    os.link(small_capture, workdir / "ring2")
    assert "are the same file" in rcap.spawn("-r", small_capture, *args).wait(1)
    assert len(pcapfile.read(small_capture).records) == 10
