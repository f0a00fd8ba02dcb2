"""Makes recording.tar.gz: see README.md. pytest runs it only when it is named."""

import json
import signal

import env
from earlier_release import CLOSED, KILLED, OUTPUTS, RELEASE, start


def test_make_recording(rcap, veth, workdir):
    def ask(*command):
        return rcap.host.run(env.built("rcap"), *command, "--control", workdir / "control")

    def send(packets, total):
        veth.send(packets)
        env.wait_until(lambda: all(output["written"] == total for output in json.loads(
            ask("status", "--json"))["outputs"].values()), "the packets to be written")

    assert "0.1.0" in rcap.host.run(env.built("rcap"), "--version")
    run = start(rcap, veth)
    send(CLOSED, len(CLOSED))
    ask("rotate")
    env.wait_until(lambda: len(list(workdir.glob("recording/*/*.json"))) == len(OUTPUTS),
                   "the sidecars")
    send(KILLED, len(CLOSED + KILLED))
    run.signal(signal.SIGKILL)
    run.wait(-signal.SIGKILL)
    rcap.host.run("tar", "-czf", RELEASE / "recording.tar.gz", "--format=pax", "--numeric-owner",
                  "--sort=name", "-C", workdir, "recording")
