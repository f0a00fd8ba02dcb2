"""No command writes over what it reads, over its other outputs, or over another rcap's files."""

import fcntl
import gzip
import json
import os
import shlex
import subprocess

import pytest

import daemons
import env
import frames
import pcapfile

METRICS = "# HELP rcap_up Whether it runs.\n"


def snapshot(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def assert_refused(rcap, args, said, **options):
    """Nothing in the work directory changes, and nothing is added to it."""
    before = snapshot(rcap.directory)
    assert said in rcap.spawn(*args, **options).wait(1)
    assert snapshot(rcap.directory) == before


@pytest.fixture
def files(rcap, workdir, small_capture):
    """Every kind of input. `rec` is a recording, and `rec/all/first` its capture's other name."""
    (workdir / "filter").write_text("udp\n")
    (workdir / "list").write_text("small.pcap\n")
    (workdir / "members").write_text("192.0.2.1\n")
    (workdir / "no-members").write_text("# none yet\n")
    (workdir / "rules").write_text("set a file members\nset b file no-members\noutput all index\n"
                                   "count a: host $a or host $b\ncapture all: any\n")
    rcap.spawn("run", "rules", "-r", small_capture, "--directory", "rec").wait()
    recorded, = (workdir / "rec/all").glob("*.pcap")
    for suffix in "", ".json", ".rcapidx":
        os.link(f"{recorded}{suffix}", workdir / f"recorded{suffix}")
    (workdir / "rec/notes.txt").write_text("what happened\n")
    (workdir / "rec/notes.json").write_text("[]\n")


READERS = [
    ("-r small.pcap --count --stats", "small.pcap"),
    ("-r small.pcap -F filter -w", "filter"),
    ("-r small.pcap -F filter --count --stats", "filter"),
    ("-V list -w", "list"),
    ("-V list -w", "small.pcap"),
    ("rdma -V list --html", "list"),
    ("-r rec -w", "recorded"),
    ("-r rec -w", "recorded.json"),
    ("-r rec -w", "recorded.rcapidx"),
    ("-r rec -w", "rec/notes.txt"),
    ("-r rec --count --stats", "recorded.json"),
    ("rdma -r rec --html", "recorded"),
    ("run rules -r small.pcap --directory new --stats", "small.pcap"),
    ("run rules -r small.pcap --directory new --stats", "rules"),
    ("run rules -r small.pcap --directory new --stats", "members"),
    ("run rules -r small.pcap --directory new --stats", "no-members"),
]


@pytest.mark.parametrize("command, victim", READERS)
def test_input_is_safe_under_each_of_its_names(rcap, workdir, files, command, victim):
    (workdir / "soft").symlink_to(victim)
    assert_refused(rcap, [*command.split(), victim], victim)
    assert_refused(rcap, [*command.split(), "soft"], "soft")
    os.link(workdir / victim, workdir / "hard")
    assert_refused(rcap, [*command.split(), "hard"], "hard")


@pytest.mark.parametrize("command, said", [
    ("-r rec --count --stats rec/notes.json", "to be read under rec"),
    ("-r small.pcap -w small.pcap.rcapidx", "belongs to the input small.pcap"),
    ("-r small.pcap -F out.rcapidx -w out --index", "same file"),
    ("-r small.pcap -F ring1.rcapidx -w ring -C 1 -W 2 --index", "same file"),
    ("-r small.pcap -F out-q0 -w out --per-queue", "same file"),
    ("rdma -r small.pcap --html new --stats ./new", "same file"),
    ("rdma -r small.pcap --html dangling --stats new", "same file"),
    ("-r small.pcap -w new --index --stats new.rcapidx", "same file"),
    ("-r small.pcap -w new -C 1 -W 3 --stats new2", "same file"),
    ("-r small.pcap -w new -C 1 --stats new17", "same file"),
    ("-r small.pcap -w new --per-queue --stats new-q0", "same file"),
    ("-r small.pcap -w new --stripe . --stripe rec --stats rec/new", "same file"),
    ("run rules -r small.pcap --directory new --stats new", "same file"),
    ("run rules -r small.pcap --directory rec --stats new --control new", "same file"),
])
def test_names_that_rcap_makes_up_count_too(rcap, workdir, files, command, said):
    for name in "out.rcapidx", "ring1.rcapidx", "out-q0":
        (workdir / name).write_text("udp\n")
    (workdir / "dangling").symlink_to("new")
    assert_refused(rcap, command.split(), said)


@pytest.mark.parametrize("command", [
    "-r small.pcap >> small.pcap", "-r small.pcap -w - >> small.pcap",
    "-r - -w small.pcap < small.pcap", "-r small.pcap -F - -w filter < filter",
    "-r small.pcap --count --stats log >> log", "-r small.pcap -w - --stats log >> log",
    "-r small.pcap -w log --announce >> log",
])
def test_redirections_count_too(rcap, workdir, small_capture, command):
    for name in "filter", "log":
        (workdir / name).write_text("udp\n")
    line = f"exec {shlex.quote(str(env.built('rcap')))} {command}"
    assert_refused(rcap, ["-c", line], "same file", program="sh")


@pytest.mark.parametrize("flag", ["--stats", "--html"])
@pytest.mark.parametrize("change", [bytes, gzip.compress, lambda data: bytes(64) + data[64:]],
                         ids=["plain", "compressed", "damaged"])
def test_report_never_replaces_a_capture(rcap, workdir, small_capture, flag, change):
    (workdir / "other").write_bytes(change(small_capture.read_bytes()))
    assert_refused(rcap, ["rdma", "-r", small_capture, flag, "other"], "report would overwrite")


def test_index_never_replaces_a_capture(rcap, workdir, small_capture):
    (workdir / "small.pcap.rcapidx").write_bytes(small_capture.read_bytes())
    assert_refused(rcap, ["index", "--force", "small.pcap"], "is a capture")


def test_bad_report_path_costs_no_earlier_output(rcap, workdir, small_capture):
    (workdir / "out").write_bytes(small_capture.read_bytes())
    assert_refused(rcap, ["-r", small_capture, "-w", "out", "--stats", "no/stats"], "No such file")


def test_reports_of_an_earlier_run_are_replaced(rcap, workdir, small_capture):
    for _ in range(2):
        rcap.spawn("rdma", "-r", ".", "--html", "page.html", "--stats", "stats").wait()
    assert json.loads((workdir / "stats").read_text())["seen"] == 10


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/proc/self/fd/1"])
def test_report_on_standard_output_is_added_to_it(rcap, workdir, small_capture, name):
    (workdir / "log").write_text("earlier\n")
    with open(workdir / "log", "a") as log:
        rcap.spawn("-r", small_capture, "--count", "--stats", name, stdout=log).wait()
    earlier, count, stats = (workdir / "log").read_text().split("\n", 2)
    assert (earlier, count, json.loads(stats)["seen"]) == ("earlier", "10 packets", 10)


def test_devices_may_be_shared(rcap, small_capture):
    rcap.spawn("-r", small_capture, "-w", "/dev/null", "--stats", "/dev/null", "--count",
               stdout=subprocess.DEVNULL).wait()


@pytest.mark.parametrize("statements, said", [
    ("metrics run0.rules", "same file"),
    ("set a file members\nmetrics soft", "same file"),
    ("set a file m.tmp\nmetrics m", "same file"),
    ("metrics small.pcap", "not a metrics file"),
    ("metrics members", "not a metrics file"),
    ("metrics fifo", "not a metrics file"),
    ("output a fifo feed\nmetrics feed\ncapture a: any", "same file"),
    ("output a fifo fifo\noutput b fifo same-fifo\ncapture a: any\ncapture b: any", "same file"),
])
def test_rules_are_refused_by_check_at_a_reload_and_at_the_start(
        rcap, veth, workdir, small_capture, statements, said):
    for name in "members", "m.tmp":
        (workdir / name).write_text("192.0.2.1\n")
    (workdir / "soft").symlink_to("members")
    os.mkfifo(workdir / "fifo")
    (workdir / "same-fifo").symlink_to("fifo")
    recorder = daemons.Daemon(rcap, veth, "count all: any")
    recorder.write(f"{statements}\ncount all: any")
    before = snapshot(workdir)
    reload = recorder.attempt("reload")
    assert reload.returncode == 1 and said in reload.stdout + reload.stderr
    assert snapshot(workdir) == before
    recorder.run.process.terminate()
    recorder.run.wait()
    assert_refused(rcap, ["check", recorder.rules_path], said)
    assert_refused(rcap, ["run", recorder.rules_path, "--control", "sock"], said, host=veth.host)


def test_metrics_replace_only_metrics_while_it_runs(rcap, veth, workdir):
    path = workdir / "m.prom"
    path.write_text(METRICS)
    recorder = daemons.Daemon(rcap, veth, "metrics m.prom\ncount all: any")
    env.wait_until(lambda: path.read_text() != METRICS, "new metrics")
    assert "being written by another rcap" in rcap.spawn(
        "run", recorder.rules_path, "--control", "sock", host=veth.host).wait(1)
    (workdir / "notes").write_text("mine\n")
    (workdir / "notes").rename(path)
    recorder.run.process.terminate()
    assert "not a metrics file" in recorder.run.wait()
    assert path.read_text() == "mine\n"


def test_second_writer_is_refused_before_it_empties_anything(rcap, veth, workdir, small_capture):
    first, sent = rcap.listen(veth, "udp", path=workdir / "out1"), frames.stream(20)
    veth.send(sent[:10])
    first.wait_for_packets(10)
    (workdir / "link").symlink_to("out1")
    for name in "old", "out0":
        (workdir / name).write_bytes(small_capture.read_bytes())
    for args in (["-w", "out1"], ["-w", "link"], ["-w", "out", "-C", 1, "-W", 2],
                 ["-w", "old", "--stats", first.stats_path]):
        assert_refused(rcap, ["-r", small_capture, *args], "being written by another rcap")
    assert_refused(rcap, ["-i", veth.interface, "-w", "out1"], "being written", host=veth.host)
    with open(first.path, "r+b") as file:  # a reader, and a program with locks of its own
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1 << 40)
        assert rcap.read(first.path).frames == sent[:10]
    veth.send(sent[10:])
    assert first.stop().frames == sent
    rcap.spawn("-r", small_capture, "-w", "out1").wait()


def test_ring_holds_all_its_names(rcap, veth, workdir, small_capture):
    ring = rcap.spawn("-i", veth.interface, "-w", "ring", "-C", 1, "-W", 12, "udp", host=veth.host)
    ring.wait_for_text("listening on")
    env.wait_until(lambda: (workdir / "ring00").stat().st_size, "the first header")
    for args in ["ring", "-C", 1, "-W", 12], ["ring", "-C", 2, "-W", 50], ["ring11"]:
        assert_refused(rcap, ["-r", small_capture, "-w", *args], "being written by another rcap")
    for args in ["ring12"], ["ring", "-C", 1, "-W", 3], ["other", "-C", 1, "-W", 12]:
        rcap.spawn("-r", small_capture, "-w", *args).wait()
    ring.process.terminate()
    ring.wait()
    for files in 12, 1:
        rcap.spawn("-r", small_capture, "-w", "ring", "-C", 1, "-W", files).wait()


def test_file_behind_standard_output_is_held(rcap, veth, workdir, small_capture):
    with open(workdir / "out", "w") as out:
        first = rcap.spawn("-i", veth.interface, "-w", "-", "udp", host=veth.host, stdout=out)
        env.wait_until(lambda: (workdir / "out").stat().st_size, "the header")
        assert_refused(rcap, ["-r", small_capture, "-w", "out"], "being written by another rcap")
        first.process.terminate()
        first.wait()
        rcap.spawn("-r", small_capture, "-w", "out").wait()


def test_hook_that_outlives_a_kill_holds_no_file(rcap, workdir, small_capture):
    os.mkfifo(workdir / "gate")
    hook = workdir / "hook"
    hook.write_text("#!/bin/sh\ntouch started\nexec timeout 30 cat gate\n")
    hook.chmod(0o755)
    args = ["-r", small_capture, "-w", "ring", "-C", 1, "-W", 2, "--stats", "stats"]
    first = rcap.spawn(*args, "-z", hook)
    env.wait_until((workdir / "started").exists, "the hook")
    with open(workdir / "gate", "w"):
        first.process.kill()
        first.process.wait()
        rcap.spawn(*args).wait()
    env.wait_until(lambda: not list(workdir.glob(".ring0.hook*")), "the hook to end")
    assert len(pcapfile.read(workdir / "ring1").records) == 10
