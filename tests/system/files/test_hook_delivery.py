"""Each closed file gets its hook or is counted as missed, and no name comes twice."""

import os
import shutil
import signal
from pathlib import Path

import pytest

import archives
import env
import frames
import pcapfile
import series
from archives import Recorder, script, send_paced

FILES = 30


class Gated:
    """A hook that waits until it is let through, and then notes its file if that is still there."""

    def __init__(self, workdir):
        self.gate, self.log = workdir / "gate", workdir / "log"
        self.log.touch()
        self.log.chmod(0o666)
        self.path = script(workdir, f"""
            for i in $(seq 600); do test -e {self.gate} && break; sleep 0.1; done
            if test -e "$1"; then echo "$1" >>{self.log}; fi""")

    def open(self):
        self.gate.touch()

    @property
    def seen(self):
        return sorted(self.log.read_text().splitlines())


@pytest.fixture
def hook(workdir):
    gated = Gated(workdir)
    yield gated
    gated.open()


def launcher_of(run):
    """It leads a process group, with the hooks that it has started."""
    def parent(stat):
        try:
            return int(stat.read_text().rpartition(")")[2].split()[1])
        except OSError:
            return None

    launcher, = (int(stat.parent.name) for stat in Path("/proc").glob("[0-9]*/stat")
                 if parent(stat) == run.pid)
    return launcher


def kill_group(leader):
    def has_ended():
        try:
            return Path(f"/proc/{leader}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
        except OSError:
            return True

    os.killpg(leader, signal.SIGKILL)
    env.wait_until(has_ended, "the launcher to end")


def fill(rcap, veth, rules):
    run = Recorder(rcap, veth, rules)
    send_paced(veth, run, frames.stream(FILES, 1000))
    run.ask("rotate")
    env.wait_until(lambda: run.status("o")["files"]["closed"] == FILES, "the files to be closed")
    return run


def rules_with(program, options=""):
    return f"output o rotate 1kB {options} on-close {program}\ncapture o: any"


@pytest.mark.parametrize("end", ["all killed", "stopped twice", "only rcap killed"])
def test_waiting_hooks_run_once_after_a_restart(rcap, veth, hook, end):
    run = fill(rcap, veth, rules_with(hook.path))
    launcher = launcher_of(run.run)
    if end == "stopped twice":
        env.wait_until(lambda: run.run.signal(signal.SIGTERM) or run.run.process.poll() is not None,
                       "rcap to exit")
    else:
        run.kill()
    if end != "only rcap killed":
        kill_group(launcher)
    run = Recorder(rcap, veth, rules_with(hook.path))
    hook.open()
    run.stop()
    env.wait_until(lambda: not list(run["o"].path.glob(".*")), "the last hooks")
    Recorder(rcap, veth, rules_with(hook.path)).stop()
    assert hook.seen == list(map(str, run["o"].finished())) and len(hook.seen) == FILES
    assert (run.stats["hooks_missed"], run.stats["hook_failures"]) == (0, 0)


def test_a_reload_neither_repeats_nor_forgets_a_hook(rcap, veth, hook):
    run = fill(rcap, veth, rules_with(hook.path))
    run.reload(rules_with(hook.path, "keep 1d"))
    hook.open()
    run.stop()
    assert hook.seen == list(map(str, run["o"].finished())) and len(hook.seen) == FILES


def test_files_from_before_the_hook_are_not_hooked(rcap, veth, hook):
    archives.record_once(rcap, veth, "capture o: any", frames.stream(3))
    hook.open()
    run = archives.record_once(rcap, veth, rules_with(hook.path), frames.stream(1))
    assert hook.seen == [str(run["o"].finished()[1])]


def test_a_program_that_was_missing_gets_its_files_at_the_next_start(rcap, veth, workdir, hook):
    run = archives.record_once(rcap, veth, rules_with(workdir / "typo"), frames.stream(3, 1000))
    assert (run.stats["hook_failures"], run.stats["hooks_missed"]) == (3, 0)
    hook.open()
    Recorder(rcap, veth, rules_with(hook.path)).stop()
    assert len(hook.seen) == 3


def test_a_file_that_retention_takes_from_its_hook_is_counted(rcap, veth, hook):
    run = fill(rcap, veth, rules_with(hook.path, "keep 6 files"))
    env.wait_until(lambda: run.status("o")["files"]["removed"] == FILES - 5, "the removals")
    hook.open()
    run.stop()
    assert (len(hook.seen), run.stats["hooks_missed"]) == (5, FILES - 5)
    assert run.stderr.count(": missed: ") == FILES - 5 and not list(run["o"].path.glob(".*"))


def test_a_copy_that_is_finished_after_retention_took_its_file_goes_too(rcap, veth, workdir):
    env.need_tools("gzip")
    hook = script(workdir, """exec <"$1"; touch started
        for i in $(seq 600); do test -e gate && break; sleep 0.1; done; gzip >"$1.gz" """)
    run = Recorder(rcap, veth, rules_with(hook, "keep 2 files"))
    send_paced(veth, run, frames.stream(2, 1000))
    env.wait_until((workdir / "started").exists, "the hook to open its file")
    send_paced(veth, run, frames.stream(1, 1000))
    (workdir / "gate").touch()
    run.stop()
    assert run.stats["hooks_missed"] == 1
    assert [path.with_suffix("") for path in sorted(run["o"].path.glob("*.gz"))] == (
        run["o"].finished())


def test_files_that_go_between_two_runs_are_counted(rcap, veth, hook):
    run = fill(rcap, veth, rules_with(hook.path))
    launcher = launcher_of(run.run)
    run.kill()
    kill_group(launcher)
    run["o"].finished()[-1].unlink()
    hook.open()
    run = Recorder(rcap, veth, rules_with(hook.path, "keep 12 files"))
    run.stop()
    assert len(hook.seen) + run.stats["hooks_missed"] == FILES
    assert hook.seen == list(map(str, run["o"].finished()))


def test_a_file_that_a_ring_takes_from_its_hook_is_counted(rcap, veth, hook):
    run = series.listen(rcap, veth, "-C", "1kB", "-W", 3, "-c", 20, "-z", hook.path, "-w", "o")
    veth.send(frames.stream(20, 1000))
    run.wait_for_packets(20)
    hook.open()
    assert run.finish().stats["hooks_missed"] == 17
    assert set(hook.seen) == {"o0", "o1", "o2"}


@pytest.mark.parametrize("flags", [["-w", "o[1]"], ["-G", "1h", "-w", "%Y/%m/o"]], ids=" ".join)
def test_a_restarted_series_runs_the_hooks_that_were_waiting(rcap, veth, workdir, hook, flags):
    args = ["-C", "1kB", "-z", hook.path, *flags]
    killed = series.listen(rcap, veth, *args)
    veth.send(frames.stream(13, 1000))
    killed.wait_for_packets(12)
    launcher = launcher_of(killed.run)
    killed.run.signal(signal.SIGKILL)
    killed.run.wait(-signal.SIGKILL)
    kill_group(launcher)
    hook.open()
    series.listen(rcap, veth, "-z", hook.path, "-w", "other").stop()
    assert hook.seen == ["other"]
    run = series.listen(rcap, veth, *args).stop()
    assert hook.seen == sorted(["other"] + [str(file.path.relative_to(workdir))
                                            for file in killed.closed + run.closed])


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_the_sequence_goes_on_when_a_hook_moves_the_files_away(rcap, veth, workdir, end):
    away = workdir / "away"
    away.mkdir()
    away.chmod(0o777)
    rules = rules_with(script(workdir, f'mv "$1" "$1.json" {away}'))
    for number in range(3):
        run = Recorder(rcap, veth, rules)
        send_paced(veth, run, [frames.numbered(number)])
        getattr(run, end)()
    Recorder(rcap, veth, rules).stop()
    moved = archives.Archive(away)
    env.wait_until(lambda: len(list(away.iterdir())) == 6, "three files and their sidecars")
    assert moved.numbers() == [0, 1, 2]
    assert len({archives.NAME.fullmatch(path.name)["sequence"] for path in moved.finished()}) == 3


def test_the_sequence_outlasts_the_outputs_directory(rcap, veth):
    archive = archives.record_once(rcap, veth, "capture o: any", frames.stream(1))["o"]
    shutil.rmtree(archive.path)
    archives.record_once(rcap, veth, "capture o: any", frames.stream(1))
    assert archive.finished()[0].name.endswith("-00000002.pcap")


def test_a_compressed_file_keeps_its_name_and_leaves_no_index(rcap, workdir):
    env.need_tools("gzip")
    source = pcapfile.write(workdir / "in", frames.stream(2, 1000))
    for _ in range(2):
        stderr = rcap.spawn("-r", source, "-C", "1kB", "--index", "-z", "gzip", "-w", "o").wait()
        assert stderr.count("so its index is removed") == 1
    assert sorted(path.name for path in workdir.iterdir()) == [
        "in", "o.gz", "o1.gz", "o2.gz", "o3.gz"]
