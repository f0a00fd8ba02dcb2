"""What the mirror's soak does: the events of the plain one, and these."""

import contextlib

from tests.soak import events
from tests.soak.mirror import rules


def fire(rig, rng):
    rig.stretch.commands += 1
    client = rig.ask("trigger", rules.STORM)
    assert not client.returncode, client.stderr


def kill_shipper(rig, rng):
    """Soon after it has got files to ship."""
    rig.rotate()
    events.linger(rng)
    rig.shipping.kill()
    rig.shipping.start()


def lose_fragment(rig, rng):
    """The mirror itself drops one fragment of a tunnel, so rcap must pass on the other."""
    rig.traffic.drop_a_fragment()


@contextlib.contextmanager
def server_down(rig, rng):
    server = rng.choice(rig.shipping.servers)
    rig.rotate()
    events.linger(rng, 0.1)
    server.kill()
    yield
    server.start()


def cut_power(rig, rng):
    """The files are of all ages, and the log may have been committed a moment ago."""
    if rng.random() < 0.5:
        rig.rotate()
    events.linger(rng)
    rig.cut_power(rng.choice([rig.disks.loop.commit, rig.disks.sync, rig.rotate]))


OWN = [fire, kill_shipper, lose_fragment]
ACTIONS = {backend: [*actions, *OWN] for backend, actions in events.ACTIONS.items()}
SOLOS = {backend: [] for backend in ACTIONS}
CONDITIONS = [*events.CONDITIONS, server_down]
KILLS = [*events.KILLS, cut_power]
