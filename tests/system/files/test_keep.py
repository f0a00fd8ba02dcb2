"""--keep: a series of -w within limits, which removes no file but its own."""

import os
import shutil
import signal
import time

import pytest

import archives
import env
import frames
import pcapfile
import series


@pytest.fixture
def out(workdir):
    path = workdir / "out"
    path.mkdir()
    path.chmod(0o777)
    return path


def captures(directory):
    return sorted(path for path in directory.rglob("[!.]*") if path.is_file())


def numbers(directory):
    return sorted(frames.number_of(frame) for path in captures(directory)
                  for frame in series.read(path).frames)


def split(rcap, *args, count=10, first=0):
    """With -C 1kB, a file for each packet; with -G 1h too."""
    source = pcapfile.write(rcap.directory / "in", archives.stamped(
        frames.stream(count, 1000, first=first), [3600 * (first + i) for i in range(count)]))
    return rcap.spawn("-r", source, *args).wait()


@pytest.mark.parametrize("flags", [[], ["-C", "20kB"], ["-G", "1h"], ["--per-queue"]], ids=str)
def test_a_size_turns_rotation_on_and_holds_the_newest(rcap, veth, out, flags):
    run = series.listen(rcap, veth, "--queues", 2, "--keep", "100kB", *flags, "-w", out / "o.pcap")
    veth.send(frames.stream(400, 1000, flows=64))
    files = run.stop().output["files"]
    assert 40_000 < sum(path.stat().st_size for path in captures(out)) == files["bytes"] <= 100_000
    assert files["removed"] == len(run.closed) - len(captures(out)) > 0
    assert run.output["written"] == 400 and numbers(out)[-20:] == list(range(380, 400))


def test_an_age_turns_rotation_on(rcap, veth, out):
    run = series.listen(rcap, veth, "--keep", "500ms", "-w", out / "o.pcap")
    env.wait_until(lambda: run.closed and not run.closed[0].path.exists(), "a file to expire")
    run.stop()


@pytest.mark.parametrize("flags", [["-C", "1kB", "-w", "o.pcap"], ["-C", "1kB", "-w", "a\nb\udcff"],
                                   ["-G", "1h", "-w", "%F/%H.pcap"], ["-G", "1h", "-w", "%M.pcap"],
                                   ["-C", "1kB", "-w", "%F%Z%G%V%P%-d.pcap"]], ids=ascii)
def test_a_limit_counts_the_files_of_earlier_runs(rcap, out, flags):
    args = ["--keep", "4 files", *flags[:-1], out / flags[-1]]
    split(rcap, *args, count=100)
    assert numbers(out) == [96, 97, 98, 99]
    split(rcap, *args, count=2, first=100)
    assert numbers(out) == [98, 99, 100, 101]
    manifest, = out.glob(".*")
    assert len(manifest.read_bytes().splitlines()) < 20


def test_numbers_go_on_and_a_start_says_what_it_removes(rcap, out):
    split(rcap, "-C", "1kB", "--keep", "5 files", "-w", out / "o")
    for path in out / "o5", out / "o6", out / "o7":
        os.utime(path, (0, time.time() - 7200))
    stderr = split(rcap, "-C", "1kB", "--keep", "1h", "-w", out / "o", count=1, first=10)
    assert [path.name for path in captures(out)] == ["o10", "o8", "o9"]
    assert "removed 3 files" in stderr and " with packets from 20" in stderr
    for path in captures(out):
        path.unlink()
    split(rcap, "-C", "1kB", "--keep", "1h", "-w", out / "o", count=1)
    assert captures(out) == [out / "o11"]


def test_files_that_it_cannot_vouch_for_are_spared(rcap, out):
    split(rcap, "-C", "1kB", "-w", out / "o", count=2, first=100)
    split(rcap, "-C", "1kB", "--keep", "9 files", "-w", out / "o-other", count=1, first=200)
    assert "leaving alone 2 files" in split(
        rcap, "-C", "1kB", "--keep", "9 files", "-w", out / "o", count=3)
    shutil.copy(out / "o", out / "o2")  # the same inode and size as the file that rcap wrote
    (out / "o3").rename(out / "saved")
    split(rcap, "-C", "1kB", "--keep", "1 files", "-w", out / "o", count=3, first=3)
    assert numbers(out) == [1, 5, 100, 100, 101, 200]


def test_a_file_that_is_replaced_during_the_capture_is_spared(rcap, veth, out):
    run = series.listen(rcap, veth, "-C", "1kB", "--keep", "2 files", "-w", out / "o")
    veth.send(frames.stream(2, 1000))
    run.wait_for_packets(1)
    (out / "o").unlink()
    (out / "o").write_text("mine")
    veth.send(frames.stream(3, 1000))
    assert "leaving alone" in run.stop().stderr
    assert [path.name for path in captures(out)] == ["o", "o3", "o4"]


def test_an_input_is_never_removed(rcap, out):
    args = ["-C", "1kB", "--keep", "2 files", "-w", out / "o"]
    split(rcap, *args, count=2)
    before = [path.read_bytes() for path in (out / "o", out / "o1")]
    run = rcap.spawn("-r", out / "o", "-r", out / "o1", *args)
    assert run.process.wait() in (0, 1)
    assert [path.read_bytes() for path in (out / "o", out / "o1")] == before


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize("name", ["o.pcap", "o.pcapng.zst"])
def test_the_file_that_a_kill_left_open_is_in_the_budget(rcap, veth, out, name, count):
    args = ["--keep", "1 files", "-w", out / name]
    killed = series.listen(rcap, veth, *args)
    veth.send(frames.stream(count, 1000))
    env.wait_until(lambda: (out / name).stat().st_size > count * 1000, "the packets")
    assert "another rcap" in rcap.spawn("-i", veth.interface, *args, host=veth.host).wait(1)
    killed.run.signal(signal.SIGKILL)
    killed.run.wait(-signal.SIGKILL)
    series.listen(rcap, veth, *args).stop()
    assert captures(out) == [out / f"{name}1"]


def test_compressed_files_and_indexes_go_with_their_captures(rcap, out):
    env.need_tools("gzip")
    for first in 0, 3, 6:
        split(rcap, "-C", "1kB", "--keep", "4 files", "-z", "gzip", "-w", out / "z", count=3,
              first=first)
    split(rcap, "-C", "1kB", "--keep", "1 files", "--index", "-w", out / "i")
    assert [path.name for path in captures(out)] == [
        "i9", "i9.rcapidx", "z5.gz", "z6.gz", "z7.gz", "z8.gz"]


def test_a_manifest_names_no_file_outside_its_series(rcap, workdir, out):
    args = ["-C", "1kB", "--keep", "1 files", "-w", out / "o"]
    split(rcap, *args, count=1)
    manifest, = out.glob(".*")
    (out / "o").rename(workdir / "saved")
    manifest.write_text(manifest.read_text().replace(" o\n", " ../saved\n").replace(
        "1 ../saved", "1 o", 1) + "garbage\n7 1")
    split(rcap, *args, count=2)
    assert (workdir / "saved").exists() and numbers(out) == [1]

    manifest.write_text("rcap-manifest 2 o\n")
    assert "another version" in rcap.spawn("-r", "in", *args).wait(1)
    assert numbers(out) == [1]


@pytest.mark.parametrize("flags, warns", [
    (["-w", "%H.pcap"], True), (["-w", "%a-%H.pcap"], True), (["-w", "%F.pcap"], True),
    (["-w", "o.pcap"], True), (["-w", "%F-%H.pcap"], False), (["-w", "%s.pcap"], False),
    (["-w", "%H.pcap", "--keep", "1d"], False)], ids=str)
def test_a_name_that_repeats_gets_a_warning_that_offers_keep(rcap, veth, flags, warns):
    stderr = series.listen(rcap, veth, "-G", 3600, *flags).stop().stderr
    assert stderr.count("repeats, and is not overwritten") == stderr.count("add --keep") == warns
