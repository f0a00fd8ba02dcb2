"""Flow rules that take, drop and have queues of their own, and their change under traffic."""

import contextlib
import errno
import itertools
import json
import os
import signal
import threading
import time

import pytest

import env
import frames
import pcapfile

STAYS = "capture kept: udp dst port 5201"


class Steered:
    """`rcap run` on the model, with one common queue."""

    def __init__(self, rcap, model, *rules):
        self.rcap, self.model, self.directory = rcap, model, rcap.directory
        self.control = ["--control", self.directory / "control"]
        self.write(rules)
        self.run = rcap.spawn("run", "rcap.rules", *self.control, "--stats", "stats.json",
                              "--backend", "mlx5", "-B", 98304, host=model.host)
        self.run.wait_for_text("listening on")

    def write(self, rules):
        lines = [f"interface {self.model.interface} queues 1", "directory .", *rules, ""]
        (self.directory / "rcap.rules").write_text("\n".join(lines))

    def reload(self, *rules, status=0):
        self.write(rules)
        return self.rcap.spawn("reload", *self.control).wait(status)

    def live_stats(self):
        return json.loads(self.rcap.host.run(env.built("rcap"), "status", "--json", *self.control))

    def stop(self):
        self.run.signal(signal.SIGTERM)
        self.run.wait()
        assert not self.model.host.rules()
        return json.loads((self.directory / "stats.json").read_text())

    def numbers(self, output):
        return sorted(frames.number_of(frame) for path in (self.directory / output).glob("*.pcap")
                      for frame in pcapfile.read(path).frames)


@contextlib.contextmanager
def mixed_traffic(model):
    """Whole datagrams, first fragments and sent datagrams, in turn. Gives their numbers."""
    sent, done = [], threading.Event()

    def send():
        with model.far.packet_socket(model.far_interface) as far, \
                model.near.packet_socket(model.interface) as near:
            for number in range(0, 600000, 3):
                far.send(frames.numbered(number))
                far.send(frames.fragments(number + 1)[0])
                near.send(frames.numbered(number + 2, sport=5201, dport=5201, outgoing=True))
                sent.extend(range(number, number + 3))
                if done.is_set():
                    return
                time.sleep(0.0002)

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield sent
    finally:
        done.set()
        sender.join()
    model.settle()


def descriptors(run):
    return len(os.listdir(f"/proc/{run.pid}/fd"))


@pytest.mark.slow
@pytest.mark.pipeline
def test_frames_that_change_their_way_arrive_once(rcap, model):
    """A rule without ports moves fragments from the socket to a ring; the others move all."""
    def variant(first="udp dst port 1", second="udp dst port 2", last="count rest: arp"):
        return [STAYS, f"capture a queues 1: {first}", f"capture b queues 1: {second}", last]

    variants = [variant(), variant(last="count rest: udp"), variant(last="count rest: any"),
                variant(first="udp"), variant(second="udp"), variant(second="udp dst port 5201"),
                variant(last="take c: udp dst port 5201"),
                variant(first="udp", last="take c: ip src 192.0.2.2")]
    steered = Steered(rcap, model, *variants[0])
    with mixed_traffic(model) as sent:
        for rules in itertools.chain(variants[1:], variants[::2], variants[::-3], variants[:1]):
            steered.reload(*rules)
    stats = steered.stop()
    assert steered.numbers("kept") == sent and len(sent) > 1000
    assert stats["seen"] == len(sent)


def test_new_rules_go_in_first_and_those_that_stay_are_left_alone(rcap, model):
    steered = Steered(rcap, model, STAYS, "capture other: ip and tcp dst port 80")
    model.send(frames.stream(5))
    before, opened = len(model.host.commands()), descriptors(steered.run)
    steered.reload(STAYS, "capture other: ip and tcp dst port 443")
    assert [command["name"] for command in model.host.commands()[before:]] == [
        "create_flow", "destroy_flow"]
    assert sum(rule["hits"] for rule in model.host.rules()) == 5
    env.wait_until(lambda: descriptors(steered.run) == opened, "the reload's descriptors to close")
    steered.stop()


def matches(model):
    return sorted(json.dumps([rule["action"], rule["match"]]) for rule in model.host.rules())


@pytest.mark.parametrize("nth", [1, 3])
def test_refused_rule_leaves_the_old_steering_in_force(rcap, model, nth):
    steered = Steered(rcap, model, STAYS, "count old: tcp dst port 80")
    before = matches(model)
    with mixed_traffic(model) as sent:
        model.host.fail("create_flow", errno.EINVAL, nth)
        assert "cannot create a flow rule" in steered.reload(
            STAYS, "count new: udp or tcp dst port 443", status=1)
        assert matches(model) == before
    assert steered.stop()["seen"] == len(sent)
    assert steered.numbers("kept") == sent


def test_copy_of_everything_bridges_sets_that_do_not_fit_together(rcap, model):
    def hosts(first, count):
        return "count hosts: " + " or ".join(f"ip src 198.51.100.{first + 7 * i}"
                                             for i in range(count))

    steered = Steered(rcap, model, STAYS, hosts(1, 8))
    count = len(model.host.rules())
    model.host.set(f"table-entries={count + 2}")
    with mixed_traffic(model) as sent:
        steered.reload(STAYS, hosts(130, 8))
        after = matches(model)
        assert "is full" in steered.reload(STAYS, hosts(3, 16), status=1)
    assert len(after) == count and matches(model) == after
    steered.stop()
    assert steered.numbers("kept") == sent


def test_rule_with_its_own_queue_is_served_there_and_recorded_once(rcap, model):
    steered = Steered(rcap, model, "capture heavy queues 1: udp dst port 5201", "capture all: any")
    model.send(frames.stream(40, flows=8) + frames.stream(5, first=40, dport=53))
    stats = steered.stop()
    assert sorted(queue["matched"] for queue in stats["queues"]) == [5, 40]
    assert (steered.numbers("heavy"), steered.numbers("all")) == ([*range(40)], [*range(45)])


@pytest.mark.parametrize("destination", [frames.NEAR_MAC, "01:00:5e:00:00:fb"])
def test_take_and_drop_win_over_our_copy_and_leave_a_neighbours(rcap, model, destination):
    taken, dropped, copied = (
        [frames.mac(destination) + frame[6:] for frame in frames.stream(count, **fields)]
        for count, fields in ((3, {}), (5, {"first": 3, "dport": 19}),
                              (7, {"first": 8, "protocol": frames.TCP})))
    steered = Steered(rcap, model, f"drop: ether dst {destination} and udp dst port 19",
                      f"take feed stop: ether dst {destination} and udp dst port 5201",
                      "capture rest: any")
    neighbour = rcap.listen(model, "--queues", 1, "-B", 4096, "ip")
    model.send(taken + dropped + copied)
    assert neighbour.stop().frames == taken + dropped + copied
    stats = steered.stop()
    port = model.host.port()
    assert (port["trapped"], port["dropped"], port["to_host"]) == (3, 5, 7)
    assert (stats["seen"], stats["discarded"], stats["sources"][0]["discarded"]) == (10, 5, 5)
    assert (steered.numbers("feed"), steered.numbers("rest")) == ([0, 1, 2], [*range(8, 15)])


def test_traps_are_not_left_to_a_sniffer(rcap, model):
    steered = Steered(rcap, model, "capture roce: udp port 4791")
    assert "cannot take or drop" in steered.reload("drop: udp dst port 19", STAYS, status=1)
    assert [rule["action"] for rule in model.host.rules()] == ["sniff"]
    steered.stop()


@pytest.mark.parametrize("fault", ["cq_error", "reset_firmware", "unplug"])
def test_counts_go_on_when_the_adapter_comes_back(rcap, model, fault):
    def rules_are_back():
        return any(queue["live"] for queue in model.host.queues()[1:]) and matches(model) == before

    steered = Steered(rcap, model, "drop: udp dst port 19", STAYS)
    before = matches(model)
    model.send(frames.stream(5) + frames.stream(2, dport=19))
    env.wait_until(lambda: steered.live_stats()["discarded"] == 2, "the counters to be read")
    getattr(model.host, fault)()
    steered.run.wait_for_text("waiting for it")
    if fault == "unplug":
        model.plug()
    env.wait_until(rules_are_back, "rcap to attach again")
    steered.reload("drop: udp dst port 19", STAYS)
    model.send(frames.stream(5, first=5) + frames.stream(2, dport=19))
    stats = steered.stop()
    assert steered.numbers("kept") == [*range(10)] and stats["sources"][0]["backend"] == "mlx5"
    assert (stats["discarded"], stats["sources"][0]["outages"]) == (4, 1)
