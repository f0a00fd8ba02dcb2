"""The floor of free space: what it removes, what it spares, and what it says."""

import contextlib
import itertools
import os
import re

import pytest

import env
import flowfiles
import frames
import mounts
from archives import Recorder, assert_holds_the_newest, send_paced
from mounts import free_bytes

RULES = "output o rotate 100kB\ncapture o: any"
TWO = ("output dns rotate 20kB keep 30d\noutput bulk {} keep 2d\n"
       "capture dns: udp port 53\ncapture bulk: udp port 2")


@pytest.fixture
def disk(host, workdir):
    with mounts.tmpfs(host, workdir / "disk", "3m") as path:
        yield path


def record(rcap, veth, disk, count, rules=RULES, **options):
    run = Recorder(rcap, veth, rules, disk, **options)
    send_paced(veth, run, frames.stream(count, 1000))
    return run


@pytest.mark.parametrize("free, others_bytes", [("50GiB", 0), ("2MiB", 2**20), ("70%", 2**20)])
def test_a_floor_out_of_reach_is_refused_at_reload_and_start(rcap, veth, disk, free, others_bytes):
    (disk / "filler").write_bytes(bytes(others_bytes))
    run = record(rcap, veth, disk, 500)
    run.rules_path.write_text(
        run.rules_path.read_text().replace(f'"{disk}"', f'"{disk}" free {free}'))
    reload = rcap.spawn("reload", "--control", run.control)
    assert "cannot keep a floor" in reload.wait(1)
    send_paced(veth, run, frames.stream(10, 1000, first=500))
    run.stop()
    refused = Recorder(rcap, veth, RULES, disk, free=free, wait=False)
    assert "cannot keep a floor" in refused.run.wait(1)
    assert run["o"].numbers() == list(range(510))


def test_a_reload_may_raise_the_floor_to_what_removal_can_reach(rcap, veth, disk):
    run = record(rcap, veth, disk, 2000)
    run.head = run.head.replace(f'"{disk}"', f'"{disk}" free 2MiB')
    run.reload(RULES)
    run.run.wait_for_text("for the floor")
    run.stop()
    assert 0 <= free_bytes(disk) - 2**21 < 150_000
    assert_holds_the_newest(run["o"], 2000)


@pytest.mark.parametrize("cause", ["others fill the disk", "the files have other names"])
def test_nothing_is_removed_for_a_floor_that_removal_cannot_reach(rcap, veth, disk, cause):
    linked = "names" in cause
    run = record(rcap, veth, disk, 1000 if linked else 300)
    run.stop()
    before = run["o"].finished()
    for path in before if linked else []:
        os.link(path, disk / path.name)
    run = Recorder(rcap, veth, RULES, disk, free="1MiB")
    (disk / "filler").write_bytes(bytes(free_bytes(disk) - 500_000))
    send_paced(veth, run, frames.stream(10, 1000))
    output = run.stop()["o"]
    assert "down to its floor" in run.stderr
    assert (output["files"]["removed"], output["lost"]["disk"]) == (0, 10)
    assert run["o"].finished() == before


def test_removal_stops_while_it_frees_nothing_and_goes_on_when_it_does(rcap, veth, disk):
    run = record(rcap, veth, disk, 1500, free="1MiB")
    with contextlib.ExitStack() as readers:
        for path in run["o"].finished():
            readers.enter_context(path.open())
        send_paced(veth, run, frames.stream(1500, 1000, first=1500), burst=300)
        run.run.wait_for_text("frees no space")
        assert run.status("o")["files"]["removed"] == 3
    numbers = itertools.count(3000)
    env.wait_until(lambda: veth.send([frames.numbered(next(numbers))])
                   or "resumed in" in run.run.stderr, "the output to resume")
    run.stop()
    assert free_bytes(disk) > 2**20 - 16384


def test_the_floor_spares_an_output_on_another_disk(rcap, host, veth, disk):
    with mounts.tmpfs(host, disk / "apart", "8m"):
        run = Recorder(rcap, veth, RULES + "\noutput apart rotate 100kB\ncapture apart: any", disk,
                       free="2MiB")
        send_paced(veth, run, frames.stream(1500, 1000))
        run.stop()
        assert run["apart"].numbers() == list(range(1500))
        assert_holds_the_newest(run["o"], 1500)


@pytest.mark.parametrize("rotation", ["rotate 100kB", "rotate 1h", ""])
def test_the_floor_takes_from_the_output_that_holds_most(rcap, veth, disk, rotation):
    run = Recorder(rcap, veth, TWO.format(rotation), disk, free="1MiB")
    send_paced(veth, run, frames.stream(100, 1000, dport=53), "dns")
    send_paced(veth, run, frames.stream(3000, 1000, dport=2), "bulk")
    outputs = run.stop()
    dns, bulk = outputs["dns"], outputs["bulk"]
    assert run["dns"].numbers() == list(range(100)) and dns["files"]["removed_early"] == 0
    assert bulk["written"] == 3000 and free_bytes(disk) > 2**20 - 16384
    assert_holds_the_newest(run["bulk"], 3000)
    logged = re.findall(r"output bulk: removed (\d+) files? .* from .* to .*, before its keep",
                        run.stderr)
    assert sum(map(int, logged)) == bulk["files"]["removed_early"] == bulk["files"]["removed"] > 0


def test_a_start_looks_at_every_output_before_the_floor_takes_any(rcap, veth, disk):
    rules = TWO.format("rotate 100kB")
    run = Recorder(rcap, veth, rules, disk)
    send_paced(veth, run, frames.stream(300, 1000, dport=53), "dns")
    send_paced(veth, run, frames.stream(1800, 1000, dport=2), "bulk")
    run.stop()
    run = Recorder(rcap, veth, rules, disk, free=f"{free_bytes(disk) + 200_000}B")
    run.run.wait_for_text("output bulk: removed")
    run.stop()
    assert run["dns"].numbers() == list(range(300))


def test_a_large_open_file_is_closed_rather_than_another_output_emptied(rcap, veth, disk):
    run = Recorder(rcap, veth, TWO.format("rotate 1h"), disk, free="1MiB")
    send_paced(veth, run, frames.stream(100, 1000, dport=53), "dns")
    send_paced(veth, run, frames.stream(400, 1000, dport=2), "bulk")
    assert not run["bulk"].finished()
    (disk / "filler").write_bytes(bytes(free_bytes(disk) - 2**20 + 50_000))
    run.run.wait_for_text("output bulk: removed 1 file ")
    run.stop()
    assert run["dns"].numbers() == list(range(100))


@pytest.mark.parametrize("others_bytes", [0, 2**21])
def test_the_shipped_rules_keep_the_newest_on_a_small_disk(rcap, veth, disk, others_bytes):
    (disk / "filler").write_bytes(bytes(others_bytes))
    shipped = (env.ROOT / "etc/rcap.rules").read_text()
    free, = re.findall(r"^directory \S+ free (.*)$", shipped, re.MULTILINE)
    run = Recorder(rcap, veth, re.sub(r"(?m)^(directory|version) .*$", "", shipped), disk, free)
    send_paced(veth, run, frames.stream(1000, 8000), "all", burst=250)
    assert run.stop()["all"]["written"] == 1000
    assert_holds_the_newest(run["all"], 1000)
    assert sum(map(flowfiles.packets, flowfiles.records(run["conns"]))) == 1000
    assert "index" not in rcap.spawn("-r", disk / "all", "--count", "host 192.0.2.7").wait()


@pytest.mark.parametrize("sample", sorted(env.ROOT.glob("etc/*.rules")), ids=lambda path: path.name)
def test_every_sample_has_a_floor_that_suits_any_disk(sample):
    assert re.search(r"^directory \S+ free \d%$", sample.read_text(), re.MULTILINE)


def test_rules_with_no_limit_remove_nothing_from_a_full_disk(rcap, veth, disk):
    run = Recorder(rcap, veth, RULES, disk)
    send_paced(veth, run, frames.stream(500, 8000), burst=250)
    output = run.stop()["o"]
    assert output["lost"]["disk"] and not output["files"]["removed"]
    assert len(run["o"].numbers()) == output["written"] and run["o"].numbers()[0] == 0
