"""Plays the events in rounds. The seed chooses each round's events, but not their timing."""

import contextlib
import itertools
import random
import time
from collections import Counter
from typing import NamedTuple

import env
import modellink
import net
from tests.soak import events, process, rig as rigs

ACTIONS_PER_ROUND = 4


class Round(NamedTuple):
    actions: list
    conditions: list = ()
    ending: object = None


@contextlib.contextmanager
def started(backend, directory, environment=(), kind=rigs.Rig):
    """A Rig on that back end, after its first audit. A failure tells what led to it."""
    env.need_tools("zstd")
    with contextlib.ExitStack() as stack:
        def own(thing):
            return stack.enter_context(contextlib.closing(thing))

        host = own(net.Host())
        storage = kind.Disks(host, directory, stack)
        near, far = own(net.Namespace()), own(net.Namespace())
        link = own(modellink.ModelLink(near, far)) if backend == "mlx5" else net.Link(near, far)
        rig = own(kind(host, link, storage, environment))
        try:
            rig.start()
            rig.audit()
            yield rig
        except Exception:
            print(rig.story())
            raise


def choose_events(rng, backend, script):
    """Rounds in which every action and condition comes up."""
    actions = rng.sample(script.ACTIONS[backend], len(script.ACTIONS[backend]))
    rounds = [Round(actions[at:at + ACTIONS_PER_ROUND], [])
              for at in range(0, len(actions), ACTIONS_PER_ROUND)]
    for condition in script.CONDITIONS:
        rng.choice(rounds).conditions.append(condition)
    return rounds + [Round([solo]) for solo in script.SOLOS[backend]]


def choose_endings(rng, backend, script):
    """A round for each. The stop is first, so that a sanitizer checks the long run for leaks."""
    return [Round(rng.sample(script.ACTIONS[backend], 1),
                  [condition for condition in script.CONDITIONS if rng.random() < 0.4], ending)
            for ending in [events.stop, *rng.sample(script.KILLS, len(script.KILLS))]]


def play(rig, rng, turn):
    """Returns the names of its events."""
    names = []

    def begin(event):
        names.append(event.__name__)
        rig.note(event.__name__)
        return event(rig, random.Random(rng.random()))

    rig.traffic.flow()
    with contextlib.ExitStack() as stack:
        for condition in turn.conditions:
            stack.enter_context(begin(condition))
        for action in turn.actions:
            begin(action)
            events.linger(rng, 0.1)
        if turn.ending:
            begin(turn.ending)
            rig.start()
    rig.audit()
    return names


def resources_held(rig):
    pid = rig.run.pid
    held = {"descriptors": process.descriptors(pid), "threads": process.threads(pid)}
    if rig.model:
        context, = rig.model.state()["contexts"]
        held.update(context)
    return held


class Scales:
    """Compares what one process holds at different times, always under the first rules."""

    def __init__(self, rig):
        # One look may meet a file that is open only briefly.
        looks = [time.sleep(0.02) or resources_held(rig) for _ in range(3)]
        self.rig, self.first = rig, min(looks, key=lambda held: held["descriptors"])
        self.first_kib = self.last_kib = process.memory_kib(rig.run.pid,
                                                            rig.live_stats()["pool"]["bytes"])

    def excess(self):
        """Fewer is no fault: a stripe that is resting has no open file."""
        now, pool = resources_held(self.rig), self.rig.live_stats()["pool"]
        self.last_kib = process.memory_kib(self.rig.run.pid, pool["bytes"])
        # A sanitizer keeps freed memory, and has a leak check of its own.
        slack_kib = {} if env.BUILD.name in ("asan", "tsan") else self.rig.slack_kib
        return [*([f"{pool['used_bytes']} bytes of the pool are in use"] if pool["used_bytes"]
                  else []),
                *(f"{key} went from {self.first[key]} to {now[key]}"
                  for key in now if now[key] > self.first[key]),
                *(f"{key} memory went from {self.first_kib[key]} to {self.last_kib[key]} KiB"
                  for key, slack in slack_kib.items()
                  if self.last_kib[key] > self.first_kib[key] + slack)]

    def weigh(self):
        rig = self.rig
        events.reload_to(rig, rig.Rules())
        rig.audit()
        # The outputs that the reload has replaced take a little while to go.
        deadline = time.monotonic() + rig.patience_s
        while excess := self.excess():
            assert time.monotonic() < deadline, f"a leak: {', '.join(excess)}"
            time.sleep(0.1)
        rig.note(f"memory in KiB: {self.last_kib}")


def run(rig, seed, seconds, script=events):
    """One process for two thirds of the time, so that a leak adds up. Returns a summary.

    `script` is the module that lists the events.
    """
    backend, played, scales = rig.link.backend, Counter(), Scales(rig)
    start_s = time.monotonic()
    phases = (choose_events, seconds * 2 / 3), (choose_endings, seconds)
    for phase, (choose, until_s) in enumerate(phases):
        for hand in itertools.count():
            rng = random.Random(f"{seed} {backend} {phase} {hand}")
            for turn in choose(rng, backend, script):
                played.update(play(rig, rng, turn))
            if choose is choose_events:
                scales.weigh()
            rig.end_hand()
            if time.monotonic() - start_s >= until_s:
                break
    return "\n".join([
        f"{backend}, seed {seed}: {rig.traffic.sent} frames in {time.monotonic() - start_s:.0f} s; "
        f"{rig.summary()}",
        f"memory in KiB: {scales.first_kib} at first, {scales.last_kib} at last",
        ", ".join(f"{name} {count}" for name, count in sorted(played.items()))])
