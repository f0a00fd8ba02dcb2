"""Where the outputs go: the real disk, a large tmpfs, and a tmpfs that the test can shrink."""

import contextlib
import ctypes
import json
import os
import subprocess

import pytest

import archives
import env
import mounts

CLONE_NEWNS = 0x20000
TMPFS_BYTES = 256 << 20


class Disks:
    """Moves this thread to a mount namespace of its own. A model must be started afterwards."""

    def __init__(self, host, directory, stack):
        env.need_root()
        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS):
            pytest.skip(f"cannot make a mount namespace: {os.strerror(ctypes.get_errno())}")
        host.run("mount", "--make-rprivate", "/")
        self.directory = directory
        self.furnish(host, stack)

    def furnish(self, host, stack):
        for name in "roomy", "small":
            stack.enter_context(mounts.tmpfs(host, self.directory / name, TMPFS_BYTES))
        (self.directory / "real").mkdir()
        (self.directory / "real").chmod(0o777)

    def resize_small(self, size):
        """A tmpfs refuses a size below what it holds."""
        return not subprocess.run(["mount", "-o", f"remount,size={size}", self.directory / "small"],
                                  stderr=subprocess.DEVNULL).returncode

    @contextlib.contextmanager
    def filled(self, spare_bytes):
        """The small disk has at most this much room. Nothing is to be removed from it meanwhile."""
        def used_bytes():
            return TMPFS_BYTES - mounts.free_bytes(self.directory / "small")

        env.wait_until(lambda: self.resize_small(used_bytes() + spare_bytes), "the disk to shrink")
        yield
        assert self.resize_small(TMPFS_BYTES)

    def parts(self):
        return set(self.directory.glob("*/*/*.part"))

    def finished(self):
        return sorted(path for path in self.directory.glob("*/*/*")
                      if archives.NAME.fullmatch(path.name))


def read_sidecar(path):
    """None for as long as the disk has had no room for it."""
    with contextlib.suppress(json.JSONDecodeError):
        return archives.sidecar(path)
