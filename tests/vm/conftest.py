"""Fixtures of the guest tests. One guest serves them all, since a boot takes seconds."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("capture", "guest", "wiring")

import capture  # noqa: E402
import guest as qemu  # noqa: E402
import wiring  # noqa: E402


@pytest.fixture(scope="session")
def shared():
    """Holds the tests' temporary files, where the guest can write to them."""
    path = Path(tempfile.mkdtemp(prefix="rcap-vm-"))
    path.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(path))
        yield path
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def booted(shared):
    with contextlib.closing(qemu.Guest(shared)) as machine:
        wiring.prepare(machine)
        yield machine


@pytest.fixture
def guest(booted):
    """With no interface but lo, and an empty namespace called far."""
    yield booted
    try:
        booted.tidy()
    finally:
        wiring.clear(booted)


@pytest.fixture
def workdir(shared):
    """The same directory on both sides, which any user may write."""
    path = Path(tempfile.mkdtemp(prefix="test-"))
    path.chmod(0o777)
    return path


@pytest.fixture
def rcap(guest, workdir):
    with contextlib.closing(capture.Rcap(guest, workdir)) as starter:
        yield starter
