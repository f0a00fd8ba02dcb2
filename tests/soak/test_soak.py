"""Plays every kind of event at least once on each back end, and goes on for $RCAP_SOAK_SECONDS."""

import os

import pytest

from tests.soak import rounds


@pytest.mark.parametrize("backend", ["kernel", "mlx5"])
def test_each_frame_is_recorded_once_or_counted_and_nothing_leaks(workdir, backend):
    with rounds.started(backend, workdir) as rig:
        print(rounds.run(rig, os.environ.get("RCAP_SOAK_SEED", "1"),
                         float(os.environ.get("RCAP_SOAK_SECONDS", 0))))
