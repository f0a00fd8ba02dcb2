"""Small file systems, for tests that fill them."""

import contextlib
import os
import subprocess

import pytest

import env


@contextlib.contextmanager
def mounted(host, path, *arguments):
    env.need_root()
    path.mkdir()
    mount = host.spawn("mount", *arguments, path, stderr=subprocess.PIPE, text=True)
    if mount.wait():
        pytest.skip(f"cannot mount a file system: {mount.stderr.read()}")
    path.chmod(0o777)
    try:
        yield path
    finally:
        host.run("umount", "--lazy", path)


def free_bytes(path):
    status = os.statvfs(path)
    return status.f_bavail * status.f_frsize


def tmpfs(host, path, size):
    return mounted(host, path, "-t", "tmpfs", "-o", f"size={size}", "none")
