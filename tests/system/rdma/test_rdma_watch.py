"""rcap rdma --watch: on a terminal, into a pipe, and as JSON."""

import fcntl
import json
import os
import pathlib
import re
import select
import signal
import subprocess

import pytest

import env
import pcapfile

pytestmark = pytest.mark.slow

LOSS = env.ROOT / "tests/system/rdma/captures/roce-write-loss.pcap"


def watch(rcap, *args, **options):
    return rcap.spawn("rdma", "--watch", *args, stdout=subprocess.PIPE, **options)


def watch_link(rcap, link, *args):
    run = watch(rcap, "-i", link.interface, "--backend", link.backend, *args, host=link.host)
    run.wait_for_text("listening on")
    return run


def wait_for_report(run, condition):
    def look():
        report = json.loads(run.process.stdout.readline())
        return condition(report["totals"]) and report

    return env.wait_until(look, "a report with the packets")


def stop(run):
    run.signal(signal.SIGINT)
    rest = run.process.stdout.read()
    run.wait()
    return rest.decode().splitlines()


def requests(count):
    """One RoCE packet for each of that many connections."""
    frame = pcapfile.read(LOSS).records[0].data
    return [frame[:47] + (256 + qp).to_bytes(3, "big") + frame[50:] for qp in range(count)]


def children(run):
    return pathlib.Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()


@pytest.mark.pipeline
def test_each_report_is_a_line_with_all_so_far(rcap, link, workdir):
    run = watch_link(rcap, link, "--json", "--html", "page.html", "roce")
    for count in 3, 5:
        link.send(requests(5)[:3] if count == 3 else requests(5)[3:])
        report = wait_for_report(run, lambda totals: totals["roce"] == count)
        assert len(report["connections"]) == count
    assert (workdir / "page.html").read_text() == ""
    assert json.loads(stop(run)[-1])["connections"] == report["connections"]
    assert (workdir / "page.html").read_text().count("</html>") == 1
    assert "warning" not in run.stderr


def test_reports_on_the_way_do_not_change_the_last(rcap, host):
    """The pipe runs dry while a gap is open, which a report has to judge for the time being."""
    data, records = LOSS.read_bytes(), pcapfile.read(LOSS).records
    psns = [int.from_bytes(record.data[51:54], "big") for record in records]
    count = next(i for i in range(1, len(psns)) if psns[i] == psns[i - 1] + 2) + 1
    cut = 24 + sum(16 + len(record.data) for record in records[:count])
    run = watch(rcap, "-r", "-", "--json", stdin=subprocess.PIPE)
    run.process.stdin.write(data[:cut])
    run.process.stdin.flush()
    wait_for_report(run, lambda totals: totals["packets"] == count)
    run.process.stdin.write(data[cut:])
    run.process.stdin.close()
    last = json.loads(run.process.stdout.readlines()[-1])
    run.wait()
    whole = json.loads(host.run(env.built("rcap"), "rdma", "-r", LOSS, "--json"))
    assert (last["connections"], last["totals"]) == (whole["connections"], whole["totals"])


def stall(rcap, veth):
    """A watch whose child waits in the middle of a report, for a reader that takes nothing."""
    run = watch_link(rcap, veth, "--json", "roce")
    veth.send(requests(500))
    wait_for_report(run, lambda totals: totals["roce"] == 500)
    fcntl.fcntl(run.process.stdout, fcntl.F_SETPIPE_SZ, 1 << 16)
    env.wait_until(lambda: select.select([run.process.stdout], [], [], 0)[0], "the next report")
    return run


def test_a_stalled_reader_does_not_hold_up_the_analysis(rcap, veth):
    run = stall(rcap, veth)
    [child] = children(run)
    assert not any(os.readlink(fd).startswith("socket:")
                   for fd in pathlib.Path(f"/proc/{child}/fd").iterdir())
    veth.send(requests(700))
    env.wait_until(lambda: run.signal(signal.SIGUSR1) or "1200 packets captured" in run.stderr,
                   "the packets to be analysed")
    assert children(run) == [child]
    totals = [json.loads(line)["totals"] for line in stop(run)]
    assert [(each["connections"], each["capture_lost"]) for each in totals] == [(500, 0), (700, 0)]


def test_a_killed_watch_leaves_no_child(rcap, veth):
    run = stall(rcap, veth)
    run.signal(signal.SIGKILL)
    hangup = select.poll()
    hangup.register(run.process.stdout, select.POLLHUP)
    env.wait_until(lambda: hangup.poll(0), "the pipe to lose its last writer")


def test_it_ends_when_the_reader_has_gone(rcap, veth):
    run = watch_link(rcap, veth)
    assert re.fullmatch(rb"--- [-\d]+ [:\d]+ ---\n", run.process.stdout.readline())
    run.process.stdout.close()
    run.wait()


def test_it_fails_when_the_disk_is_full(rcap, veth):
    with open("/dev/full", "w") as full:
        run = rcap.spawn("rdma", "--watch", "-i", "near0", host=veth.host, stdout=full)
    assert "cannot write standard output" in run.wait(1)


def test_a_terminal_is_redrawn_and_given_back(terminal, veth):
    terminal.type("echo", "what was here")
    terminal.type("ip", "netns", "exec", veth.near.name, "rcap", "rdma", "-i", "near0", "--watch",
                  "roce")
    assert "what was here" not in terminal.wait_for("No RDMA counters")
    veth.send(requests(200))
    screen = terminal.wait_for("200 connections(.|\n)*No RDMA counters")
    assert sum(line.startswith("FROM") for line in screen) == 1 and len(screen) < 24
    assert any(re.fullmatch(r"\.\.\. \d+ more lines", line) for line in screen)

    terminal.tmux("resize-window", "-x", 130, "-y", 100)
    terminal.wait_for("ECN(.|\n)*150 more")
    terminal.tmux("send-keys", "C-z")
    assert "what was here" in terminal.wait_for("Stopped")
    terminal.type("fg")
    assert "what was here" not in terminal.wait_for("200 connections")
    terminal.tmux("send-keys", "C-c")
    screen = "\n".join(terminal.wait_for_exit())
    assert re.search("what was here.*200 packets captured.*200 connections", screen, re.S)


@pytest.mark.parametrize("terminal", [61], indirect=True)
def test_a_narrow_terminal_wraps_findings_and_splits_no_number(terminal, host):
    whole = host.run(env.built("rcap"), "rdma", "-r", LOSS)
    terminal.type("sh", "-c", 'cat "$0" - | rcap rdma -r - --watch', LOSS)
    screen = "\n".join(terminal.wait_for("114 packets in"))
    assert screen.split("\n\n")[0].split() == whole.split("\n\n")[0].split()
    assert set(screen.split()) < set(whole.split())
    terminal.tmux("send-keys", "C-d")
    terminal.wait_for_exit()


@pytest.mark.parametrize("args, words", [
    (["rdma", "-r", LOSS, "--watch", "--html", "-"], "--watch already takes standard output"),
    (["rdma", "-r", LOSS, "-r", LOSS.with_name("roce-read.pcap"), "--watch"], "several points"),
    (["-r", LOSS, "--watch"], "--watch is for rcap rdma"),
    (["flows", "-r", LOSS, "--watch"], "--watch is for rcap rdma"),
])
def test_misuse_is_named(rcap, args, words):
    assert words in rcap.spawn(*args).wait(1)
