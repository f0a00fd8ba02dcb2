"""A reload that the process's limits have no room for is refused, and changes nothing."""

import resource
import subprocess

import pytest

import env
import frames
from daemons import Daemon

OLD = "output kept keep 100 files\ncapture kept: udp dst port 5201\n"
# Were any of this carried out, `kept` would lose files.
NEW = "output kept keep 1 file\ncapture kept: udp dst port 5201\n" + "".join(
    f"output o{n} index compress zstd\ncapture o{n}: udp dst port {6000 + n}\n" for n in range(60))
# Threads are limited by user, and no other test becomes this one.
LONE_USER = "games"


def status_kib(running, field):
    return int(running.run.threads()[0][field].split()[0])


def set_soft_limit(running, name, value):
    """As rcap's own user, since root may lack the capability to do it for another."""
    env.need_tools("prlimit")
    uid, gid = (int(running.run.threads()[0][field].split()[0]) for field in ("Uid", "Gid"))
    subprocess.run(["prlimit", f"--pid={running.run.pid}", f"--{name}={value}:"], check=True,
                   user=uid, group=gid)


LIMITS = {
    "nofile": (lambda running: len(running.descriptors()) + 70, "ulimit -n"),
    "nproc": (lambda running: len(running.thread_names()) + 20, "ulimit -u"),
    "as": (lambda running: (status_kib(running, "VmSize") + 40_000) * 1024, ""),
}


@pytest.mark.parametrize("what", LIMITS)
def test_reload_past_a_limit_is_refused_and_the_old_rules_go_on(rcap, veth, what):
    room, remedy = LIMITS[what]
    running = Daemon(rcap, veth, OLD, *["-Z", LONE_USER] * (what == "nproc"))
    for number in range(3):
        veth.send([frames.numbered(number)])
        running["kept"].wait_for(frames.numbered(number))
        running.ask("rotate")
    threads = running.thread_names()
    set_soft_limit(running, what, room(running))

    running.write(NEW)
    client = running.attempt("reload")
    assert client.returncode == 1 and "the rules in force stay" in client.stderr, client
    assert remedy in client.stderr
    env.wait_until(lambda: running.thread_names() == threads, "the new threads to go")
    veth.send([frames.numbered(3), frames.numbered(4, dport=6000)])

    hard = resource.getrlimit(getattr(resource, f"RLIMIT_{what.upper()}"))[1]
    set_soft_limit(running, what, "unlimited" if hard == resource.RLIM_INFINITY else hard)
    running.reload(NEW.replace("keep 1 file", "keep 50 files"))
    veth.send([frames.numbered(5), frames.numbered(6, dport=6000)])
    running.stop()
    assert running.numbers("kept") == [0, 1, 2, 3, 5] and running.numbers("o0") == [6]
    assert running.stats["reloads"] == {"succeeded": 1, "failed": 1, "last_failed": False}


def test_start_with_too_few_descriptors_is_refused_before_anything_is_lost(rcap, veth):
    def few():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    stderr = Daemon(rcap, veth, NEW, wait=False, preexec_fn=few).run.wait(1)
    assert "ulimit -n" in stderr and "listening" not in stderr
