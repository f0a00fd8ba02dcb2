"""After a kill or a power cut, the next start finishes what was open."""

import os
import random
import threading
import time

import pytest

import archives
import env
import frames
from archives import Recorder

FORMATS = ["", "format pcapng", "compress zstd", "format pcapng compress zstd"]
KILLS = int(os.environ.get("RCAP_TEST_KILLS", 5))


def rules_for(options):
    return "".join(f"output o{i} {format} {options}\ncapture o{i}: any\n"
                   for i, format in enumerate(FORMATS))


def kill_after(rcap, link, rules, *bursts):
    """Returns the Recorder, and the size of each output's file after each burst."""
    run, sizes = Recorder(rcap, link, rules), []
    for count, burst in enumerate(bursts, 1):
        link.send(burst)
        for i in range(len(FORMATS)):
            run.wait_until_settled(f"o{i}", sum(map(len, bursts[:count])))
        sizes.append([run[f"o{i}"].parts()[0].stat().st_size for i in range(len(FORMATS))])
    run.kill()
    return run, sizes


@pytest.mark.pipeline
@pytest.mark.parametrize("damage", ["none", "torn", "zeros"])
def test_a_part_is_trimmed_finished_and_handed_on(rcap, veth, workdir, damage):
    hook = workdir / "hook"
    hook.write_text('#!/bin/sh\nln "$1" "$1.seen"\n')
    hook.chmod(0o755)
    rules, sent = rules_for(f'on-close "{hook}"'), frames.stream(1501, 1000)
    killed, (before_last, _) = kill_after(rcap, veth, rules, sent[:-1], sent[-1:])
    for i, size in enumerate(before_last):
        part, = killed[f"o{i}"].parts()
        if damage == "torn":
            os.truncate(part, size + 500)
        elif damage == "zeros":
            os.truncate(part, size - 7 * ("zstd" in FORMATS[i]))  # less the frame's end
            os.truncate(part, size + 8192)

    run = Recorder(rcap, veth, rules)
    outputs = run.stop()
    for i in range(len(FORMATS)):
        archive = run[f"o{i}"]
        path, = archive.finished()
        assert archive.frames() == (sent if damage == "none" else sent[:-1])
        assert archives.sidecar(path)["recovered"] and archives.sidecar(path)["lost"] is None
        assert archives.sidecar(path)["holes"] == (damage == "zeros")
        assert (f"cut {path}.part from" in run.stderr) == (damage == "torn")
        assert outputs[f"o{i}"]["files"]["recovered"] == 1 and not archive.parts()
        assert path.with_name(path.name + ".seen").exists()


def test_a_recovered_file_counts_in_the_budget_and_an_empty_one_goes(rcap, veth):
    rules = "output o rotate 1h keep 300kB\ncapture o: udp\ncapture idle: tcp"
    killed = Recorder(rcap, veth, rules)
    veth.send(frames.stream(140, 1000))
    killed.wait_until_settled("o", 140)
    killed.kill()
    run = Recorder(rcap, veth, rules)
    recovered, = env.wait_until(run["o"].finished, "the recovery")
    veth.send(frames.stream(200, 1000, first=140))
    run.stop()
    assert not recovered.exists() and run["o"].numbers() == list(range(140, 340))
    assert not list(run["idle"].path.iterdir())


def test_hook_that_outlives_a_kill_does_not_keep_the_next_run_from_starting(rcap, veth, workdir):
    hook, gate = workdir / "hook", workdir / "gate"
    os.mkfifo(gate)
    gate.chmod(0o666)
    hook.write_text(f'#!/bin/sh\nexec <"{gate}"\ntouch "$1.seen"\nread -r _\n')
    hook.chmod(0o755)
    with open(gate, "r+b", buffering=0):  # the hook runs for as long as this is open
        killed = Recorder(rcap, veth, f'output o on-close "{hook}"\ncapture o: udp')
        veth.send(frames.stream(1))
        killed.wait_until_settled("o", 1)
        killed.ask("rotate")
        env.wait_until(lambda: list(killed["o"].path.glob("*.seen")), "the hook to start")
        killed.kill()
        again = rcap.spawn("run", killed.rules_path, "--control", killed.control, host=veth.host)
        again.wait_for_text("listening on")


class Traffic(threading.Thread):
    """Sends numbered frames until it is stopped, and notes when each had gone."""

    def __init__(self, link):
        super().__init__(daemon=True)
        self.socket = link.far.packet_socket(link.far_interface)
        self.sent_at, self.stopping = [], threading.Event()
        self.start()

    def run(self):
        with self.socket:
            while not self.stopping.wait(0.002):
                self.socket.send(frames.numbered(len(self.sent_at), 1000))
                self.sent_at.append(time.monotonic())


@pytest.mark.slow
def test_kills_at_random_times_lose_only_the_last_second(rcap, veth):
    """Some strike during start-up and recovery. RCAP_TEST_KILLS=200 is the full test."""
    rng, rules, due = random.Random(1), rules_for("rotate 300kB"), set()
    traffic = Traffic(veth)
    try:
        for kill in range(KILLS):
            early = kill % 2
            run = Recorder(rcap, veth, rules, wait=not early)
            first = len(traffic.sent_at) + 1
            time.sleep(rng.uniform(0, 0.1) if early else rng.uniform(1.1, 1.8))
            deadline = time.monotonic() - 1
            run.kill()
            due.update(number for number in range(first, len(traffic.sent_at))
                       if traffic.sent_at[number] < deadline)
    finally:
        traffic.stopping.set()
        traffic.join()
    Recorder(rcap, veth, rules).stop()
    assert due
    for i in range(len(FORMATS)):
        numbers = run[f"o{i}"].numbers()
        assert numbers == sorted(set(numbers)) and due <= set(numbers)
        assert not run[f"o{i}"].parts()
