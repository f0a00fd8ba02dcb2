"""Reloads leave no gap and nothing behind; take and drop rules act on exactly their packets."""

import contextlib
import errno
import itertools
import os
import random
import signal
import socket
import threading

import pytest

import env
import frames
import nicsim
from daemons import Daemon

SO_RCVBUFFORCE = 33
STAYS = "capture stays: udp dst port 5201\n"
BALLAST = "set ballast file ballast.txt\n"
CHANGES = [
    "", "capture extra: udp", "capture extra: udp dst portrange 5000-6000",
    "output extra format pcapng compress zstd\ncapture extra: any",
    "output extra per-queue\ncapture extra: host 192.0.2.2\nignore: tcp",
    "output feed fifo feed.fifo\ncapture feed: udp src port 40001\njoin 233.252.0.1",
    "count others: tcp port 80 or icmp\ncapture stays: udp dst port 5201 and src port 40002",
]
BAD_RULES = [
    "capture extra: udp prot 1", "capture", "set gone file absent.txt\ncapture extra: host $gone",
    "capture fresh: udp\noutput bad fifo absent/fifo\ncapture bad: udp",
    "capture fresh: udp\njoin 233.252.0.2 on absent0", "capture fresh queues 1: udp port 1",
]


@contextlib.contextmanager
def traffic(link, ports=(5201,), most=200_000):
    """Sends numbered frames, each port in turn, until the block ends. Yields what was sent."""
    sent, done = [], threading.Event()

    def send():
        with link.far.packet_socket(link.far_interface) as sender:
            for number in range(most):
                if number % 4 == 0 and done.wait(0.001):
                    return
                sender.send(frames.numbered(number, sport=40000 + number % 7,
                                            dport=ports[number % len(ports)]))
                sent.append(number)

    thread = threading.Thread(target=send)
    thread.start()
    try:
        env.wait_until(lambda: sent, "the traffic to start")
        yield sent
        assert thread.is_alive(), "the traffic ended early"
    finally:
        done.set()
        thread.join()
        link.settle()


def reload_by(running, rules, by_signal):
    """Returns whether it succeeded."""
    running.write(rules)
    if not by_signal:
        client = running.attempt("reload")
        assert ("not reloaded" in client.stderr) if client.returncode else (
            "rcap: reloaded" in client.stdout), client
        return not client.returncode
    before = running.run.stderr
    running.run.signal(signal.SIGHUP)
    said = env.wait_until(lambda: "reloaded" in (new := running.run.stderr[len(before):]) and new,
                          "the verdict")
    return "not reloaded" not in said


def resources_held(running, link):
    held = {"descriptors": len(running.descriptors()), "threads": running.thread_names()}
    if link.backend == "mlx5":
        held["flow rules"] = sorted(str(rule["match"]) for rule in link.host.rules())
        held["objects"] = link.host.state()["contexts"]
    return held


def resident_mib(running):
    """Not VmData, which counts the heap's holes and so swings by 20 MiB between reloads."""
    return int(running.run.threads()[0]["RssAnon"].split()[0]) / 1024


@pytest.mark.slow
@pytest.mark.pipeline
def test_rule_that_stays_loses_and_repeats_nothing_in_100_reloads(rcap, link, workdir):
    rng, failures = random.Random(4), 0
    # Large enough that readings which were never freed would show in the size of the process.
    (workdir / "ballast.txt").write_text("".join(f"2001:db8::{n:x}\n" for n in range(10_000)))
    running = Daemon(rcap, link, STAYS + BALLAST, settings="queues 2")
    with traffic(link) as sent:
        env.wait_until(lambda: running.status("stays")["written"], "the first packets")
        parts, at_first = running["stays"].parts(), resources_held(running, link)
        for turn in range(100):
            broken = turn < 99 and rng.random() < 0.3
            change = "" if turn == 99 else rng.choice(BAD_RULES if broken else CHANGES)
            assert reload_by(running, STAYS + BALLAST + change, turn % 2) != broken, change
            failures += broken
            if turn == 30:
                warm_mib = resident_mib(running)
        env.wait_until(lambda: len(os.listdir(f"/proc/{running.run.pid}/task")) <= len(
            at_first["threads"]), "the old outputs' threads to end")
        env.wait_until(lambda: resources_held(running, link) == at_first,
                       f"only {at_first} to be held")
        assert running["stays"].parts() == parts and not running["stays"].finished()
        # A sanitizer keeps freed memory, and has a leak check of its own.
        assert env.BUILD.name in ("asan", "tsan") or resident_mib(running) < warm_mib + 8
    outputs = running.stop()
    assert running.numbers("stays") == sent
    assert running.stats["rules"][0]["hits"] == len(sent)
    assert running.stats["reloads"] == {"succeeded": 100 - failures, "failed": failures,
                                        "last_failed": False}
    assert "fresh" not in outputs and not running["extra"].parts()
    extra = running["extra"].frames()
    numbered = [frame for frame in extra if frames.MARK in frame]  # joining sends IGMP
    assert len(extra) == outputs["extra"]["written"] and len(set(numbered)) == len(numbered) > 0


def test_reload_takes_effect_before_it_returns_and_reads_set_files_again(rcap, link, workdir):
    rules = "set ports file ports.txt\ncapture picked: udp dst port $ports"
    (workdir / "ports.txt").write_text("7000\n")
    running = Daemon(rcap, link, rules)
    for turn, port in enumerate([7001, 7002, 7003]):
        link.send(frames.numbered(10 * turn + n, dport=7000 + n) for n in range(4))
        (workdir / "ports.txt").write_text(f"{port}\n")
        running.reload(rules)
    running.stop()
    assert running.numbers("picked") == [0, 11, 22]


def test_bad_file_is_named_by_line_and_changes_nothing(rcap, veth):
    running = Daemon(rcap, veth, STAYS)
    running.write("capture fresh: udp\noutput fresh rotaet 1h")
    client = running.attempt("reload")
    assert client.returncode == 1 and f"{running.rules_path}:4:14: error" in client.stderr
    running.rules_path.unlink()
    assert running.attempt("reload").returncode == 1
    veth.send(frames.stream(5))
    assert list(running.stop()) == ["stays"] and running.numbers("stays") == list(range(5))


def test_hits_follow_their_rules_across_a_reload(rcap, veth):
    twice = "count twice stop: udp dst port 5201\n" * 2
    running = Daemon(rcap, veth, twice + "count other: udp")
    veth.send(frames.stream(5) + frames.stream(3, dport=7000))
    running.reload("count fresh: tcp\ncount other: udp\n" + twice)
    running.stop()
    assert [rule["hits"] for rule in running.stats["rules"]] == [0, 3, 5, 0]
    assert running.stats["counters"] == {"fresh": 0, "other": 3, "twice": 5}


class HostEar:
    """Hears the numbered IPv4 frames that reach the host."""

    def __init__(self, link):
        self.socket = link.near.call(socket.socket, socket.AF_PACKET, socket.SOCK_RAW, 0)
        self.socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        self.socket.bind((link.interface, frames.IPV4))
        self.socket.setblocking(False)

    def numbers(self):
        """Those that are new since the last call."""
        heard = []
        with contextlib.suppress(BlockingIOError):
            while True:
                heard.append(frames.number_of(self.socket.recv(2048)))
        return sorted(heard)


@pytest.fixture
def ear(model):
    made = HostEar(model)
    with made.socket:
        yield made


def test_take_and_drop_keep_exactly_their_packets_from_the_host_until_a_kill(rcap, model, ear):
    ends = list(itertools.product([6999, 7000, 7001, 7002, 7003], ["192.0.2.2", "192.0.2.3"],
                                  [frames.UDP, frames.TCP]))
    sent = [frames.numbered(n, dport=port, src=src, protocol=protocol)
            for n, (port, src, protocol) in enumerate(ends)]
    taken = [ends.index((7000, "192.0.2.2", frames.UDP))]
    dropped = [ends.index((7002, src, frames.UDP)) for src in ("192.0.2.2", "192.0.2.3")]
    running = Daemon(rcap, model, "ignore: dst port 7001 or dst port 7003\n"
                     "take taken: udp dst portrange 7000-7001 and src host 192.0.2.2\n"
                     "drop: udp dst portrange 7002-7003\ncapture rest: udp or tcp",
                     settings="queues 2")
    model.send(sent)
    assert ear.numbers() == [n for n in range(len(sent)) if n not in taken + dropped]
    running.ask("rotate")
    assert running.numbers("taken") == taken
    assert running.numbers("rest") == [n for n, (port, _, _) in enumerate(ends)
                                       if port not in (7001, 7003) and n not in dropped]
    running.wait_for_stats(lambda now: now["discarded"] == 2, "the drops to be counted")
    running.kill()
    env.wait_until(lambda: not model.host.rules(), "the flow rules to go")
    model.send(sent)
    assert ear.numbers() == list(range(len(sent)))


def test_what_a_drop_discards_in_software_is_counted_too(rcap, model, ear):
    running = Daemon(rcap, model, "capture some: udp dst port 7000 and src host 192.0.2.2\n"
                     "drop: udp dst port 7000\ndrop: udp dst port 7002")
    model.send(frames.stream(2, dport=7000, src="192.0.2.2")
               + frames.stream(3, dport=7000, src="192.0.2.3") + frames.stream(7, dport=7002))
    assert ear.numbers() == []
    model.send_out(frames.stream(1, dport=7000, src="192.0.2.2"))  # a hit, but it is sent anyway
    running.wait_for_stats(lambda now: now["seen"] == 6, "the packets")
    assert [rule["hits"] for rule in running.live_stats()["rules"]] == [3, 6, 0]
    running.reload(STAYS)
    running.stop()
    counts = {key: running.stats[key] for key in ("seen", "matched", "unmatched", "discarded")}
    assert counts == {"seen": 6, "matched": 3, "unmatched": 3, "discarded": 12}
    assert running.stats["sources"][0]["discarded"] == 12


def test_one_host_can_be_left_out_of_a_take_and_a_drop(rcap, model, ear):
    ends = list(itertools.product(["192.0.2.2", "192.0.2.3", "198.51.100.2"],
                                  [(frames.TCP, 7000), (frames.UDP, 7002), (frames.UDP, 5201)]))
    running = Daemon(rcap, model, "ignore: ip src host 192.0.2.2\ntake it: tcp dst port 7000\n"
                     "drop: udp dst port 7002\n" + STAYS)
    model.send(frames.numbered(n, src=src, protocol=protocol, dport=port)
               for n, (src, (protocol, port)) in enumerate(ends))
    assert ear.numbers() == [0, 1, 2, 5, 8]
    running.stop()
    assert (running.numbers("it"), running.numbers("stays")) == ([3, 6], [5, 8])
    assert running.stats["discarded"] == 2


def test_take_and_drop_follow_reloads(rcap, model, ear):
    running = Daemon(rcap, model, STAYS)
    for rule, heard in [("take it: udp dst port 7000", False), ("capture it: udp port 7000", True),
                        ("drop: udp dst port 7000", False), ("take it: udp dst port 7000", False),
                        ("drop: udp dst port 7000", False), ("", True)]:
        running.reload(STAYS + rule)
        model.send(frames.stream(5, dport=7000))
        assert ear.numbers() == list(range(5)) * heard, rule
    assert running.stop()["it"]["written"] == 15
    assert running.stats["discarded"] == 10


@pytest.mark.pipeline
def test_no_packet_leaves_the_host_unrecorded_while_take_rules_change(rcap, model, ear):
    steady = "take steady: udp dst port 7000\ndrop: udp dst port 7001\n"
    running = Daemon(rcap, model, steady, settings="queues 2")
    with traffic(model, ports=(7000, 7001, 7002)) as sent:
        for change in ["take comes: udp dst port 7002", "", "capture comes: udp",
                       "take comes: udp dst portrange 7002-7003", "take comes: udp[9] = 1"] * 2:
            assert reload_by(running, steady + change, False) == ("udp[9]" not in change)
    running.stop()
    heard, recorded = ear.numbers(), running.numbers("comes")
    assert running.numbers("steady") == sent[0::3]
    assert running.stats["discarded"] == len(sent[1::3])
    assert {number % 3 for number in heard} == {2} and len(heard) < len(sent[2::3])
    assert set(sent[2::3]) <= {*heard, *recorded} and len(set(recorded)) == len(recorded)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EIO])
def test_reload_outlasts_one_refusal_to_let_a_new_rule_take(rcap, model, ear, code):
    steady = "take steady: udp dst port 7001 and src host 192.0.2.2\n"
    running = Daemon(rcap, model, STAYS + steady)
    model.host.fail("create_flow", code, 2)  # the first is the copy that stands in for it
    running.reload(STAYS + steady + "take it: udp dst port 7000 and src host 192.0.2.2")
    model.send(frames.stream(5, dport=7000, src="192.0.2.2"))
    assert ear.numbers() == []
    assert running.stop()["it"]["written"] == 5


def test_reload_fails_if_the_adapter_refuses_to_let_a_new_rule_take(rcap, model, ear):
    steady = "take steady: udp dst port 7001 and src host 192.0.2.2\n"
    rules = STAYS + steady + "take it: udp dst port 7000 and src host 192.0.2.2"
    running = Daemon(rcap, model, STAYS + steady)
    running.write(rules)
    model.host.fail("create_flow", errno.EIO, 2, nicsim.ALWAYS)  # the first is its stand-in
    client = running.attempt("reload")
    assert client.returncode == 1 and "reloaded only in part" in client.stderr, client
    assert running.live_stats()["reloads"] == {"succeeded": 0, "failed": 1, "last_failed": True}
    model.send(frames.stream(5, dport=7000, src="192.0.2.2"))
    assert ear.numbers() == list(range(5))
    model.host.stop_failing()
    running.reload(rules)
    model.send(frames.stream(5, dport=7000, src="192.0.2.2"))
    assert ear.numbers() == []
    assert running.stop()["it"]["written"] == 10


def test_reload_adds_a_take_on_firmware_that_cannot_copy(rcap, model_with):
    model = model_with("no-dont-trap")
    steady = "take steady: udp dst port 7001 and src host 192.0.2.2\n"
    running = Daemon(rcap, model, steady, settings="tap take")
    running.reload(steady + "take it: udp dst port 7000 and src host 192.0.2.2")
    running.write(steady + "take new: udp dst port 7002 and src host 192.0.2.2\ncount c: tcp")
    said = running.attempt("reload").stderr
    assert "not reloaded" in said and "DONT_TRAP" in said
    ear = HostEar(model)
    with ear.socket:
        model.send(frames.stream(5, dport=7000, src="192.0.2.2"))
        assert ear.numbers() == []
    assert running.stop()["it"]["written"] == 5


@pytest.mark.parametrize("rule", ["take it: udp dst port 7000", "drop: udp dst port 7000"])
def test_take_and_drop_are_refused_on_the_kernel_path(rcap, veth, rule):
    assert "adapter" in Daemon(rcap, veth, STAYS + rule, wait=False).run.wait(1)
    running = Daemon(rcap, veth, STAYS)
    running.write(STAYS + rule)
    assert "adapter" in running.attempt("reload").stderr
    veth.send(frames.stream(5))
    assert running.stop()["stays"]["written"] == 5
