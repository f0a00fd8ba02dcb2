"""What the soak does to rcap. Each event takes the rig and a generator of its own.

The traffic flows before and after each. Where an event may cost frames, it says so in the stretch.
"""

import contextlib
import dataclasses
import errno
import signal
import time

import env
import nicsim
from tests.soak import rules

# Fewer than one ring of rules.py holds.
TRICKLE_FRAMES = 256
# An unexpected wqe_id is only counted.
FATAL_CQES = [kind for kind in nicsim.BAD_CQES if kind != "wqe-id"]


def linger(rng, most_s=0.3):
    time.sleep(rng.uniform(0, most_s))


# Reloads and rotations

def propose(rig, wanted):
    rig.write_rules(wanted)
    if not wanted.has_guest:
        rig.stretch.transient.add(rules.GUEST)


def reload_to(rig, wanted, may_fail=False):
    propose(rig, wanted)
    client = rig.ask("reload")
    assert not client.returncode or may_fail and "not reloaded" in client.stderr, client.stderr
    if not client.returncode:
        rig.rules = wanted


def reload(rig, rng):
    reload_to(rig, rig.rules.varied(rng))


def perhaps_reload(rig, rng):
    """Whether rcap has noticed a fault by then is left to chance."""
    linger(rng, 0.15)
    if rng.random() < 0.5:
        reload_to(rig, rig.rules.varied(rng), may_fail=True)


def reload_bad_rules(rig, rng):
    rig.write_rules(dataclasses.replace(rig.rules.varied(rng), more=rng.choice(rules.BAD_RULES)))
    assert "not reloaded" in rig.ask("reload").stderr


def reload_while_refused(rig, rng):
    rig.model.fail("create_flow", errno.EIO, rng.randint(1, 2))
    reload_to(rig, rig.rules.varied(rng), may_fail=True)
    rig.model.stop_failing()


def switch_take(rig, rng):
    """No ring can overflow meanwhile, which would count the change's surplus copies as lost."""
    rig.traffic.flow(TRICKLE_FRAMES)
    reload_to(rig, dataclasses.replace(rig.rules, takes_switched=not rig.rules.takes_switched))


def rotate(rig, rng):
    rig.rotate()


# The link and the adapter

def set_interface(rig, state):
    rig.link.near.ip("link", "set", rig.link.interface, state)
    if state == "up":
        env.wait_until(rig.link.is_up, "the link to come up")


@contextlib.contextmanager
def gap(rig):
    first = rig.traffic.mark()
    yield
    rig.stretch.gaps.append(range(first, rig.traffic.mark()))


def await_link(rig):
    """So that the next event's outage is not the same one to rcap."""
    rig.stretch.outages += 1
    expected = rig.before["outages"] + rig.stretch.outages
    rig.wait_for(lambda: (source := rig.live_stats()["sources"][0])["attached"]
                 and source["outages"] >= expected, "rcap to see the link again")


def bounce(rig, rng):
    """A veth takes no frames while it is down."""
    with gap(rig) if rig.model else rig.traffic.held():
        set_interface(rig, "down")
        linger(rng)
        set_interface(rig, "up")
        if rig.model:
            env.wait_until(lambda: rig.model.port()["up"], "the port to come up")
        await_link(rig)


def pull_cable(rig, rng):
    with gap(rig):
        rig.model.set_link(False)
        linger(rng)
        rig.model.set_link(True)
        await_link(rig)


def spoil_frame(rig, rng):
    def spoiled():
        return sum(queue["spoiled"] for queue in rig.model.queues())

    before = spoiled()
    rig.model.error_cqe(0x01)
    rig.wait_for(lambda: spoiled() > before, "the error")


def stop_queue(rig, rng):
    def states():
        return [queue for queue in rig.model.queues() if queue["live"]]

    resets = sum(queue["resets"] for queue in states())
    syndrome = rng.choice([None, *nicsim.FATAL_SYNDROMES])
    rig.model.error_cqe(syndrome) if syndrome else rig.model.wq_fatal()
    perhaps_reload(rig, rng)
    rig.wait_for(lambda: sum(queue["resets"] for queue in states()) > resets, "the queue's reset")


@contextlib.contextmanager
def outage(rig):
    """The source fails within the block, and can be had again after it."""
    attachments = rig.attachments()
    rig.stretch.outages += 1
    with gap(rig):
        yield
        env.wait_until(lambda: rig.attachments() > attachments, "rcap to attach again")


def garble_completion(rig, rng):
    rig.stretch.is_garbled = True
    with outage(rig):
        rig.model.bad_cqe(rng.choice(FATAL_CQES))
        perhaps_reload(rig, rng)


def break_completion_queue(rig, rng):
    with outage(rig):
        rig.model.cq_error()
        perhaps_reload(rig, rng)


def lose_device(rig, rng, how):
    rig.stretch.is_blind = True
    with outage(rig):
        how()
        perhaps_reload(rig, rng)
        rig.link.plug()


def reset_firmware(rig, rng):
    lose_device(rig, rng, rig.model.fail_firmware)


def unplug(rig, rng):
    rdma_only = rng.random() < 0.5
    lose_device(rig, rng, lambda: rig.model.unplug(rdma_only))


def take_interface_away(rig, rng):
    """To another namespace, which to rcap is a deletion."""
    link = rig.link
    with outage(rig), rig.traffic.held():
        link.near.ip("link", "set", link.interface, "netns", link.far.name)
        perhaps_reload(rig, rng)
        link.far.ip("link", "set", link.interface, "netns", link.near.name)
        set_interface(rig, "up")


# Overload

def pause(rig, rng):
    rig.run.pause()
    linger(rng)
    rig.run.resume()


def pause_until_overflow(rig, rng):
    before = rig.counts()
    rig.run.pause()
    for _ in range(1 if rig.model else 2):
        flood(rig, rng)
    rig.run.resume()
    rig.wait_for_rise("lost", since=before)


def reload_over_a_backlog(rig, rng):
    """What the old rules steered is still in the rings when the signal is taken."""
    wanted, reloads = rig.rules.varied(rng), rig.counts()["reloads"]
    rig.run.pause()
    rig.traffic.send(rng.randrange(rig.traffic.flood_frames))
    propose(rig, wanted)
    rig.run.signal(signal.SIGHUP)
    rig.run.resume()
    rig.wait_for(lambda: rig.counts()["reloads"] > reloads, "the reload")
    rig.rules = wanted


def flood(rig, rng):
    """Makes the writes large, and so direct."""
    rig.traffic.send(rig.traffic.flood_frames)
    rig.link.settle()


# Conditions, which last while other events happen

@contextlib.contextmanager
def full_disk(rig, rng):
    rig.stretch.troubled.update(rig.rules.on_the_small_disk)
    with rig.disks.filled(rng.randint(1, 16) * 4096):
        rig.wait_for_rise(("cramped", "lost"))
        yield
    rig.stretch.troubled.update(rig.rules.on_the_small_disk)
    for name in rig.rules.resuming_at_once:
        rig.wait_for_rise((name, "written"))


@contextlib.contextmanager
def stalled_pipe(rig, rng):
    def backlog():
        counts = rig.counts()
        return counts[rules.FEED, "matched"] - counts[rules.FEED, "written"]

    rig.stretch.held_up.add(rules.FEED)
    rig.reader.stall()
    rig.traffic.send(1600)
    rig.wait_for(lambda: backlog() > 500, "the pipe to fill")
    rig.wait_for(lambda: rig.live_stats()["pool"]["used_bytes"], "the backlog to show in the pool")
    yield
    rig.reader.resume()


# Endings, each followed by a new start

def stop(rig, rng):
    rig.stop()


def kill(rig, rng):
    rig.kill()


def kill_in_a_reload(rig, rng):
    def begin_reload():
        rig.write_rules(rig.rules.varied(rng))
        rig.run.signal(signal.SIGHUP)
        linger(rng, 0.1)

    rig.kill(begin_reload)


def kill_twice(rig, rng):
    """The second strikes during start-up or recovery."""
    rig.kill()
    rig.spawn()
    linger(rng, 0.2)
    rig.run.signal(signal.SIGKILL)
    rig.run.wait(-signal.SIGKILL)


EVERYWHERE = [reload, reload_bad_rules, reload_over_a_backlog, rotate, bounce, pause,
              pause_until_overflow, flood]
ACTIONS = {
    "kernel": [*EVERYWHERE, take_interface_away],
    "mlx5": [*EVERYWHERE, reload_while_refused, pull_cable, spoil_frame, stop_queue,
             garble_completion, break_completion_queue, reset_firmware, unplug],
}
SOLOS = {"kernel": [], "mlx5": [switch_take]}
CONDITIONS = [full_disk, stalled_pipe]
KILLS = [kill, kill_in_a_reload, kill_twice]
