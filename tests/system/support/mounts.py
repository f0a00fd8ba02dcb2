"""Small file systems, for tests that fill them or cut their power."""

import concurrent.futures
import contextlib
import ctypes
import os
import subprocess

import pytest

import env

CLONE_NEWNS = 0x20000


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


def privately(host, function):
    """Calls function in a mount namespace of its own, which the commands that it starts share."""
    def enter_and_call():
        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS):
            pytest.skip(f"cannot make a mount namespace: {os.strerror(ctypes.get_errno())}")
        host.run("mount", "--make-rprivate", "/")
        return function()

    env.need_root()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(enter_and_call).result()
