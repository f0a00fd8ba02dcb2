"""Budgets, and disks that fill up."""

import json
import os
import re
import subprocess
import time
from datetime import datetime

import pytest

import archives
import env
import frames
import mounts
from archives import Recorder, assert_holds_the_newest, send_paced
from mounts import free_bytes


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


@pytest.mark.parametrize("keep", ["keep 3 files", "keep 30kB", "keep 1h"])
@pytest.mark.parametrize("how", ["start", "reload"])
def test_what_a_smaller_keep_removes_is_logged_with_its_span(rcap, veth, keep, how):
    rules = "output o rotate 10kB {}\ncapture o: any"
    run = Recorder(rcap, veth, rules.format(""))
    send_paced(veth, run, frames.stream(60, 1000))
    run.ask("rotate")
    before = env.wait_until(lambda: len(paths := run["o"].finished()) == 6 and paths, "six files")
    for day, path in enumerate(before):
        first_ns = (1700000000 + day * 86400) * 10**9
        archives.sidecar_path(path).write_text(json.dumps(
            {**archives.sidecar(path), "first_ns": first_ns, "last_ns": first_ns + 60 * 10**9}))
    for path in before[:4]:
        os.utime(path, (0, time.time() - 7200))
    if how == "start":
        run.stop()
        run = Recorder(rcap, veth, rules.format(keep))
    else:
        run.reload(rules.format(keep))
    run.run.wait_for_text("removed")
    assert run.stop()["o"]["files"]["removed"] == 4 and run["o"].finished() == before[4:]
    (count, *span), = re.findall(
        r"output o: removed (\d+) files \(.*B\) with packets from (\S+) to (\S+),", run.stderr)
    assert (int(count), *(datetime.fromisoformat(end).timestamp() for end in span)) == (
        4, 1700000000, 1700000000 + 3 * 86400 + 60)


@pytest.mark.parametrize("program, suffix", [("gzip", ".gz"), ("zstd", ".zst")],
                         ids=["replaces", "keeps the original"])
def test_a_budget_holds_what_a_hook_compresses(rcap, veth, program, suffix):
    env.need_tools(program)
    rules = f"output o rotate 40kB keep 200kB index on-close {program}\ncapture o: any"
    for first in 0, 300:
        run = Recorder(rcap, veth, rules)
        for at in range(first, first + 300, 100):
            send_paced(veth, run, frames.stream(100, 1000, first=at))
            env.wait_until(lambda: not list(run["o"].path.glob(".*")), "the hooks")
        held = run.stop()["o"]["files"]
        assert 110_000 < held["bytes"] == run["o"].bytes() <= 200_000
        assert "leaving alone" not in run.stderr and "no limit covers" not in run.stderr
    copies = sorted(run["o"].path.glob("*" + suffix))
    assert len(copies) == held["held"] == len(list(run["o"].path.glob("*.json")))
    assert all(index.with_suffix("").exists() for index in run["o"].path.glob("*.rcapidx"))
    assert frames.numbered(599, 1000) in subprocess.check_output([program, "-dc", copies[-1]])


def test_a_file_that_a_hook_renames_is_kept_and_reported(rcap, veth, workdir):
    hook = archives.script(workdir, 'mv "$1" "$1.evidence"')
    run = Recorder(rcap, veth, f"output o rotate 10kB keep 100kB on-close {hook}\ncapture o: any")
    send_paced(veth, run, frames.stream(20, 1000))
    run.stop()
    kept = sorted(run["o"].path.glob("*.evidence"))
    run = Recorder(rcap, veth, f"output o keep 1 files on-close {hook}\ncapture o: any")
    assert run.wait_for_unbudgeted() == [{"directory": str(run["o"].path), "files": 2,
                                          "bytes": sum(path.stat().st_size for path in kept)}]
    run.stop()
    assert sorted(run["o"].path.iterdir()) == kept


def test_an_output_that_left_the_rules_is_reported_and_left_alone(rcap, veth):
    run = Recorder(rcap, veth, "capture old: any\ncapture o: any")
    (run.directory / "notes").mkdir()
    (run.directory / "notes/todo").write_text("not a recording")
    send_paced(veth, run, frames.stream(20, 1000), "old")
    run.reload("capture o: any")
    for restart in False, True:
        if restart:
            run = Recorder(rcap, veth, "capture o: any")
        assert run.wait_for_unbudgeted() == [
            {"directory": str(run["old"].path), "files": 2, "bytes": run["old"].bytes()}]
        assert str(run["old"].path) in run.ask("status")
        run.stop()
        assert f"{run['old'].path} holds 2 files" in run.stderr
    assert run["old"].numbers() == list(range(20))


@pytest.mark.parametrize("free", ["", "1MiB"])
def test_loss_just_before_a_stop_on_a_full_disk_is_in_a_sidecar(rcap, host, veth, workdir, free):
    with mounts.tmpfs(host, workdir / "disk", "2m") as disk:
        run = Recorder(rcap, veth, "capture o: any", disk, free=free)
        send_paced(veth, run, frames.stream(50, 1000))
        (disk / "filler").write_bytes(bytes(free_bytes(disk) - 20_000))
        for first in 50, 150:
            send_paced(veth, run, frames.stream(100, 1000, first=first))
        output = run.stop()["o"]
        assert len(run["o"].numbers()) == output["written"]
        assert sum(archives.sidecar(path)["lost"] for path in run["o"].finished()) == (
            output["lost"]["disk"]) >= 150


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
        assert sum(archives.sidecar(path)["lost"] for path in run["o"].finished()) == (
            output["lost"]["disk"]) >= 200
