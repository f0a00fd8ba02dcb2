"""Each allocation and system call fails in turn. rcap does its job, or names the cause."""

import itertools
import json
import re
import shutil
import signal
import subprocess
from collections import Counter

import pytest

import capture
import env
import frames
import pcapfile
import series

pytestmark = pytest.mark.slow

CAUSE = re.compile("memory|Too many open files|Input/output error|temporarily unavailable")
CAPTURE_NAME = re.compile(r".*\.pcap(ng)?\d*(\.zst)?")
SENT = frames.stream(40, 300, flows=4)
RDMA = env.ROOT / "tests/system/rdma/captures"

RULES = """\
directory "."
set near { 192.0.2.0/24 2001:db8::/32 }
set ports { 53 5201 6000 }
output all rotate 1h keep 1GiB index
output small compress zstd format pcapng snaplen 100
ignore: tcp port 873
count lookups: udp port 53 and ip[8] > 1
capture small: udp src port 40001
capture all: net $near and port $ports
"""


class Attempt:
    """One run of tests/rcap-failing in a new directory, in which the nth call fails."""

    def __init__(self, rcap, nth, args, host=None):
        self.directory, self.log = rcap.directory / "attempt", rcap.directory / "failed-call"
        self.nth = rcap.directory / "nth"
        shutil.rmtree(self.directory, ignore_errors=True)
        self.directory.mkdir()
        self.directory.chmod(0o777)
        self.arm(nth)
        variables = f"FAIL_NTH={self.nth}", f"FAIL_LOG={self.log}"
        with open(rcap.directory / "stdout", "w") as stdout:
            self.run = rcap.spawn(*args, host=host, program=env.built("tests/rcap-failing"),
                                  prefix=["env", "-C", self.directory, *variables], stdout=stdout)

    def arm(self, nth):
        self.log.write_text("")
        self.nth.write_text(str(nth))

    def disarm(self):
        self.nth.write_text("0")

    def has_ended(self):
        return self.run.process.poll() is not None

    def comes_to_listen(self):
        env.wait_until(lambda: self.has_ended() or "listening on" in self.run.stderr, "a start")
        return not self.has_ended()

    def finish(self):
        try:
            self.status = self.run.process.wait(env.PATIENCE_S)
        except subprocess.TimeoutExpired:
            pytest.fail(f"rcap hangs after {self}")
        self.said = self.run.stderr
        self.stdout = (self.directory.parent / "stdout").read_text()
        self.failed = bool(self.log.read_text())
        return self

    def frames(self):
        """What is in the finished files, each of which must be whole. An empty one never began."""
        return sorted(frame for path in self.directory.rglob("*")
                      if CAPTURE_NAME.fullmatch(path.name) and path.stat().st_size
                      for frame in series.read(path).frames)

    def outputs(self):
        """Their statistics, if rcap got that far."""
        path = self.directory / "stats"
        return json.loads(path.read_text())["outputs"] if path.exists() and path.read_text() else {}

    def __str__(self):
        name, *chain = self.log.read_text().partition("\n")[0].split() or ["no call"]
        locations = subprocess.run(["addr2line", "-pfse", env.built("tests/rcap-failing"), *chain],
                                   stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout
        return f"{name} failed in\n{locations}and rcap said:\n{self.run.stderr}"


def stats_add_up(attempt):
    return all(output["matched"] == output["written"] + capture.total(output["lost"])
               for output in attempt.outputs().values())


def count_causes(attempt):
    return len(CAUSE.findall(attempt.said + attempt.stdout))


def lacks_only_counted_loss(attempt, expected):
    """Whether the files hold no stray frame, and lack exactly as many as were counted as lost."""
    kept, due = Counter(attempt.frames()), Counter(expected)
    lost = sum(capture.total(output["lost"]) for output in attempt.outputs().values())
    return not kept - due and sum((due - kept).values()) == lost


def sweep(attempt_nth, result_of):
    """Exit 0 needs the result of an undisturbed run, less any loss that is counted and explained.
    Exit 1 needs the cause.
    """
    sound = attempt_nth(0)
    expected = result_of(sound)
    assert sound.status == 0 and expected, sound.said
    wrong = []
    for nth in itertools.count(1):
        attempt = attempt_nth(nth)
        if not attempt.failed:
            break
        names_cause = count_causes(attempt) > count_causes(sound)
        if attempt.status:
            is_right = attempt.status == 1 and names_cause
        else:
            is_right = result_of(attempt) == expected or (
                result_of is Attempt.frames and names_cause and
                lacks_only_counted_loss(attempt, expected))
        if not (is_right and stats_add_up(attempt)):
            wrong.append(f"call {nth}, exit {attempt.status}: {attempt}")
    if wrong:
        pytest.fail("\n".join(wrong), pytrace=False)
    assert nth > 3, "hardly a call was made to fail"


def printed(attempt):
    return attempt.stdout


def indexes(attempt):
    return {path.name: path.read_bytes() for path in attempt.directory.parent.glob("recording/*")}


@pytest.fixture
def inputs(rcap, workdir):
    """Beside the attempts' directory: in.pcap, an indexed recording of it, and rules."""
    pcapfile.write(workdir / "in.pcap", SENT)
    (workdir / "rules").write_text(RULES.replace('"."', f'"{workdir}/attempt"'))
    (workdir / "recording").mkdir()
    rcap.spawn("-r", "in.pcap", "--index", "-C", "8kB", "-w", "recording/a.pcapng.zst").wait()


@pytest.mark.parametrize("command, result_of", [
    ("-r ../in.pcap -w out.pcap -C 8kB -z true --index --stats stats udp", Attempt.frames),
    ("-r ../recording -w out.pcapng.zst --stats stats port 40001", Attempt.frames),
    ("run ../rules -r ../in.pcap --stats stats", Attempt.frames),
    ("index --force ../recording", indexes),
    ("explain --rules ../rules", printed),
    ("rdma --json -r RDMA/roce-cm-rping.pcap -r RDMA/iwarp-rping.pcap --html report", printed),
], ids=["copy", "recall", "split", "index", "explain", "rdma"])
def test_command_on_files(rcap, inputs, command, result_of):
    args = [word.replace("RDMA", str(RDMA)) for word in command.split()]
    sweep(lambda nth: Attempt(rcap, nth, args).finish(), result_of)


def test_live_capture(rcap, link):
    args = ["-i", link.interface, "--backend", link.backend, "--queues", 2, "-B", 2048,
            "-w", "out.pcap", "--stats", "stats", "udp port 5201"]

    def attempt_nth(nth):
        attempt = Attempt(rcap, nth, args, link.host)
        if attempt.comes_to_listen():
            link.send(SENT)
            attempt.run.signal(signal.SIGTERM)
        return attempt.finish()

    sweep(attempt_nth, Attempt.frames)


def test_reload(rcap, veth, workdir):
    """New outputs start past the point of refusal. If one cannot, rcap ends, and says why."""
    rules, control = workdir / "rules", workdir / "attempt/control"
    head = f'directory "{workdir}/attempt"\ninterface {veth.interface} queues 1\noutput all\n'
    args = ["run", rules, "--control", control, "--stats", "stats"]
    attempt, refusals, fatal_reloads = None, 0, 0
    for nth in itertools.count(1):
        if not attempt:
            rules.write_text(head + "capture all: udp\n")
            attempt, sent = Attempt(rcap, 0, args, veth.host), 0
            assert attempt.comes_to_listen(), attempt.run.stderr
            rules.write_text(head + "output new\ncapture new: tcp\ncapture all: udp or icmp\n")
        sent += veth.far.send(veth.far_interface, SENT[:1])
        attempt.arm(nth)
        reload = subprocess.run([env.built("rcap"), "reload", "--control", control],
                                capture_output=True, text=True, timeout=env.PATIENCE_S)
        attempt.disarm()
        is_fatal = "rcap: the capture failed under the new rules" in attempt.run.stderr
        if reload.returncode and not is_fatal and "rcap: reloaded" not in attempt.run.stderr:
            assert CAUSE.search(reload.stderr) or "no answer" in reload.stderr, str(attempt)
            assert attempt.log.read_text() and not attempt.has_ended(), str(attempt)
            refusals += 1
            continue
        attempt.run.signal(signal.SIGTERM)
        attempt.finish()
        assert attempt.status == 0 or attempt.status == 1 and count_causes(attempt), str(attempt)
        assert not is_fatal or reload.returncode == attempt.status == 1, str(attempt)
        fatal_reloads += is_fatal
        assert attempt.outputs()["all"]["matched"] == sent, str(attempt)
        assert stats_add_up(attempt), str(attempt)
        if not attempt.failed:
            break
        attempt = None
    assert refusals > 10 and fatal_reloads
