"""Budgets, the floor of free space, and disks that fill up."""

import os
import time

import pytest

import archives
import env
import frames
import mounts
from archives import Recorder, send_paced
from mounts import free_bytes


def assert_holds_the_newest(archive, total):
    numbers = archive.numbers()
    assert numbers == list(range(total - len(numbers), total)) and 0 < len(numbers) < total


@pytest.mark.pipeline
def test_a_budget_counts_earlier_runs_and_spares_other_files(rcap, veth):
    rules = "output o rotate 50kB keep 500kB\ncapture o: any"
    archive = archives.record_once(rcap, veth, rules, frames.stream(500, 1000))["o"]
    oldest = archive.finished()[0]
    others = [archive.path / name for name in (
        "notes.txt", oldest.name + ".bak", "o-20200101T000000Z-00000000.pcap",
        "o-20200101T000001Z-00000000.pcap.part", "o-20200101T000002Z-00000000.pcap.json")]
    for path in others:
        path.write_text("not written by rcap")

    run = archives.record_once(rcap, veth, rules, frames.stream(500, 1000, first=500))
    assert "leaving alone 2 files" in run.stderr
    for path in others:
        assert path.read_text() == "not written by rcap"
        path.unlink()
    assert 500_000 - 53_000 < archive.bytes() <= 500_000
    assert len(list(archive.path.iterdir())) == 2 * len(archive.finished())
    assert_holds_the_newest(archive, 1000)


def test_a_budget_recycles_a_disk_that_is_little_larger(rcap, host, veth, workdir):
    with mounts.tmpfs(host, workdir / "disk", "6m") as disk:
        run = Recorder(rcap, veth, "output o keep 4MB\ncapture o: any", disk)
        for first in range(0, 2500, 500):
            send_paced(veth, run, frames.stream(500, 8000, first=first), burst=250)
            assert run["o"].bytes() <= 4_000_000
        output = run.stop()["o"]
        assert output["written"] == 2500 and output["files"]["removed"]
        assert run["o"].bytes() > 3_400_000
        assert_holds_the_newest(run["o"], 2500)


def test_a_count_of_files_includes_the_open_one(rcap, veth):
    run = Recorder(rcap, veth, "output o rotate 10kB keep 3 files\ncapture o: any")
    send_paced(veth, run, frames.stream(95, 1000))
    assert (len(run["o"].finished()), len(run["o"].parts())) == (2, 1)
    run.stop()
    assert_holds_the_newest(run["o"], 95)


def test_old_files_go_at_start_and_on_an_idle_link(rcap, veth):
    rules = "output o rotate 10kB keep 1h\ncapture o: any"
    archive = archives.record_once(rcap, veth, rules, frames.stream(40, 1000))["o"]
    expired, expiring, *young = archive.finished()
    for path, age_s in ((expired, 3700), (expiring, 3599)):
        os.utime(path, (time.time() - age_s,) * 2)
    run = Recorder(rcap, veth, rules)
    env.wait_until(lambda: archive.finished() == young, "two files to expire")
    assert run.stop()["o"]["files"]["removed"] == 2


def test_the_floor_takes_the_oldest_files_of_any_output(rcap, host, veth, workdir):
    rules = ("output a rotate 100kB\noutput b rotate 100kB\n"
             "capture a: udp port 1\ncapture b: udp port 2")
    with mounts.tmpfs(host, workdir / "disk", "3m") as disk:
        run = Recorder(rcap, veth, rules, disk, free="1MiB")
        send_paced(veth, run, frames.stream(1500, 1000, dport=1), "a")
        send_paced(veth, run, frames.stream(1000, 1000, dport=2), "b")
        outputs = run.stop()
        assert (outputs["a"]["written"], outputs["b"]["written"]) == (1500, 1000)
        assert -16384 < free_bytes(disk) - 2**20 < 130_000  # the last files round up to pages
        assert_holds_the_newest(run["a"], 1500)
        assert run["b"].numbers() == list(range(1000))


@pytest.mark.pipeline
@pytest.mark.parametrize("free, cause", [("", "No space left on device"),
                                         ("512KiB", "down to its floor")])
def test_a_full_disk_is_counted_and_resumed(rcap, host, veth, workdir, free, cause):
    with mounts.tmpfs(host, workdir / "disk", "2m") as disk:
        run = Recorder(rcap, veth, "capture o: any", disk, free=free)
        (disk / "filler").write_bytes(bytes(free_bytes(disk) - 100_000))
        send_paced(veth, run, frames.stream(300, 1000))
        run.run.wait_for_text(cause)
        (disk / "filler").unlink()
        numbers = iter(range(300, 10**6))

        def resumed():
            veth.send([frames.numbered(next(numbers))])
            return "resumed in" in run.run.stderr

        env.wait_until(resumed, "the output to resume")
        output = run.stop()["o"]
        kept = run["o"].numbers()
        assert run.stderr.count(cause) == 1 and not run["o"].parts()
        assert len(kept) == output["written"] and kept[-1] == next(numbers) - 1
        assert sum(archives.record(path)["lost"] for path in run["o"].finished()) == (
            output["lost"]["disk"]) >= 200
