"""What `rcap run` tells a service manager and the journal. tests/vm has the real ones."""

import contextlib
import ctypes
import os
import re
import socket
from pathlib import Path

import pytest

import daemons
import env
import frames

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
WAIT_FOR_THREADS = 0x40000000
FED = "WATCHDOG=1"
AS_JOURNAL = ["sh", "-c", 'JOURNAL_STREAM=$(stat -Lc %d:%i /dev/stderr) exec "$@"', "sh"]


class Manager:
    def __init__(self, directory):
        path = directory / "notify"
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(str(path))
        path.chmod(0o777)
        self.socket.settimeout(env.PATIENCE_S)
        self.prefix = ["env", f"NOTIFY_SOCKET={path}", "WATCHDOG_USEC=800000"]

    def until(self, start):
        """The messages up to the first that starts so."""
        messages = []
        env.wait_until(lambda: messages.append(self.socket.recv(4096).decode()) or
                       messages[-1].startswith(start), start)
        return messages


@pytest.fixture
def manager(workdir):
    with (made := Manager(workdir)).socket:
        yield made


@contextlib.contextmanager
def frozen(running, name):
    """Stops one thread of the program, as a debugger does."""
    def ptrace(request):
        assert ctypes.CDLL(None).ptrace(request, thread, None, None) == 0

    thread = min(int(path.parent.name) for path in Path(f"/proc/{running.run.pid}").glob(
        "task/*/comm") if path.read_text() == f"{name}\n")
    ptrace(PTRACE_SEIZE)
    ptrace(PTRACE_INTERRUPT)
    os.waitpid(thread, WAIT_FOR_THREADS)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH)


def test_manager_hears_of_start_and_progress(rcap, veth, manager):
    running = daemons.Daemon(rcap, veth, "capture all: any", prefix=manager.prefix)
    assert "STATUS=Recording near0 (kernel). 0 packets written, 0 lost" in manager.until("READY=1")
    veth.send(frames.stream(3))
    manager.until("STATUS=Recording near0 (kernel). 3 packets written, 0 lost")
    manager.socket.close()  # its queue is short, and a full one would block the sender
    running.stop()


def test_status_line_tells_of_a_failed_reload_until_one_succeeds(rcap, veth, manager):
    running = daemons.Daemon(rcap, veth, "capture all: any", prefix=manager.prefix[:2])
    status = "STATUS=Recording near0 (kernel). 0 packets written, 0 lost"
    for rules, expected in [("capture all: tcp prot 1", f"{status}. The last reload failed"),
                            ("capture all: tcp", status)]:
        running.write(rules)
        running.attempt("reload")
        env.wait_until(lambda: manager.until("STATUS=")[-1] == expected, expected)
    manager.socket.close()
    running.stop()


@pytest.mark.slow
def test_watchdog_starves_while_one_worker_is_stuck(rcap, veth, manager):
    running = daemons.Daemon(rcap, veth, "capture all: any", settings="queues 2",
                             prefix=manager.prefix)
    manager.until(FED)
    with frozen(running, "rcap-worker-1"):
        # Status lines are ten watchdog pings apart.
        env.wait_until(lambda: FED not in manager.until("STATUS="), "the feeding to stop")
        assert FED not in manager.until("STATUS=")
    manager.until(FED)


@pytest.mark.parametrize("thread", ["rcap", "rcap-writer-0"])
def test_long_reload_or_slow_disk_does_not_starve_the_watchdog(rcap, veth, manager, thread):
    running = daemons.Daemon(rcap, veth, "capture all: any", prefix=manager.prefix)
    manager.until("READY=1")
    with frozen(running, thread):
        veth.send(frames.stream(100))
        for _ in range(6):
            manager.until(FED)


@pytest.mark.slow
def test_slow_hook_does_not_hold_up_a_stop(rcap, veth, manager, workdir):
    hook, gate = workdir / "hook", workdir / "gate"
    gate.touch()
    hook.write_text(f"#!/bin/sh\nwhile [ -e {gate} ]; do sleep 0.1; done\n")
    hook.chmod(0o755)
    running = daemons.Daemon(rcap, veth, f"output all on-close {hook}\ncapture all: any",
                             prefix=manager.prefix[:2])
    manager.until("READY=1")
    veth.send(frames.stream(3))
    running.stop()
    manager.until("STOPPING=1")
    assert "without waiting for 1 on-close run" in running.run.stderr
    assert running.numbers("all") == [0, 1, 2]


def test_hook_is_not_told_of_the_manager(rcap, veth, manager, workdir):
    hook = workdir / "hook"
    hook.write_text('#!/bin/sh\necho "hook got [$NOTIFY_SOCKET$WATCHDOG_USEC]" >&2\n')
    hook.chmod(0o755)
    running = daemons.Daemon(rcap, veth, f"output all on-close {hook}\ncapture all: any",
                             prefix=manager.prefix)
    manager.until("READY=1")
    manager.socket.close()
    veth.send(frames.stream(3))
    running.stop()
    assert "hook got []" in running.run.stderr


def test_journal_gets_priorities_and_a_count_in_place_of_a_flood(rcap, veth):
    running = daemons.Daemon(
        rcap, veth, "output all rotate 1kB on-close false\ncapture all: any", prefix=AS_JOURNAL)
    veth.send(frames.stream(300))
    running.write("capture all: tcp prot 1")
    assert running.attempt("reload").returncode == 1
    running.stop()

    log, failures = running.run.stderr, running.stats["hook_failures"]
    assert log.startswith("<6>listening on near0")
    assert re.search(r"^<3>.*rules:3:\d+: error: .*\n<3> ", log, re.MULTILINE)
    assert "\n<3>not reloaded" in log
    assert len(re.findall(r"^<4>false .*: exit status 1$", log, re.MULTILINE)) == 5
    assert f"\n<4>suppressed {failures - 5} more like this: false " in log


def test_inherited_journal_variable_changes_nothing(rcap, veth):
    running = daemons.Daemon(rcap, veth, "capture all: any",
                             prefix=["env", "JOURNAL_STREAM=1:1"])
    assert running.run.stderr.startswith("rcap: listening on")
