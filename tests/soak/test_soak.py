"""Plays every kind of event at least once on each back end, and goes on for $RCAP_SOAK_SECONDS."""

import os

import pytest

from tests.soak import rounds
from tests.soak.mirror import events as mirror_events, rig as mirror_rig

SEED = os.environ.get("RCAP_SOAK_SEED", "1")
SECONDS = float(os.environ.get("RCAP_SOAK_SECONDS", 0))


@pytest.mark.parametrize("backend", ["kernel", "mlx5"])
def test_each_frame_is_recorded_once_or_counted_and_nothing_leaks(workdir, backend):
    with rounds.started(backend, workdir) as rig:
        print(rounds.run(rig, SEED, SECONDS))


@pytest.mark.parametrize("backend", ["kernel", "mlx5"] if SECONDS else ["mlx5"])
def test_each_packet_of_a_mirror_is_where_every_stage_must_put_it(workdir, backend):
    with rounds.started(backend, workdir, kind=mirror_rig.Rig) as rig:
        print(rounds.run(rig, SEED, SECONDS, mirror_events))
