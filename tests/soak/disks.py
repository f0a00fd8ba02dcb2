"""Where the outputs go: the real disk, a roomy tmpfs, and a small one that can be filled."""

import contextlib
import ctypes
import errno
import json
import os

import pytest

import archives
import env
import mounts

CLONE_NEWNS = 0x20000


class Disks:
    """Moves this thread to a mount namespace of its own. A model must be started afterwards."""

    def __init__(self, host, directory, stack):
        env.need_root()
        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS):
            pytest.skip(f"cannot make a mount namespace: {os.strerror(ctypes.get_errno())}")
        host.run("mount", "--make-rprivate", "/")
        self.directory = directory
        for name, size in ("roomy", "256m"), ("small", "64m"):
            stack.enter_context(mounts.tmpfs(host, directory / name, size))
        (directory / "real").mkdir()
        (directory / "real").chmod(0o777)

    @contextlib.contextmanager
    def filled(self, spare_bytes):
        """The small disk has only this much room. Nothing is to be removed from it meanwhile."""
        small = self.directory / "small"
        with open(small / "ballast", "wb") as ballast:
            while (room := mounts.free_bytes(small) - spare_bytes) > 0:
                try:
                    os.posix_fallocate(ballast.fileno(), os.fstat(ballast.fileno()).st_size, room)
                except OSError as error:  # rcap has written meanwhile
                    assert error.errno == errno.ENOSPC
        yield
        (small / "ballast").unlink()

    def parts(self):
        return set(self.directory.glob("*/*/*.part"))

    def finished(self):
        return sorted(path for path in self.directory.glob("*/*/*")
                      if archives.NAME.fullmatch(path.name))


def read_record(path):
    """None for as long as the disk has had no room for it."""
    with contextlib.suppress(json.JSONDecodeError):
        return archives.record(path)
