"""Small file systems, for tests that fill them or cut their power."""

import concurrent.futures
import contextlib
import ctypes
import fcntl
import os
import struct
import subprocess

import pytest

import env

CLONE_NEWNS = 0x20000
EXT4_IOC_SHUTDOWN, NOLOGFLUSH, LOOP_MAJOR = 0x8004587D, 2, 7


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


class LoopDisk:
    """ext4 on a loop image, whose power can be cut. It is for a private mount namespace."""

    def __init__(self, host, workdir, image=None):
        env.need_tools("mkfs.ext4", "losetup")
        if not os.path.exists("/dev/loop-control"):
            pytest.skip("this machine has no loop devices")
        self.host, self.image, self.path = host, image or workdir / "image", workdir / "disk"
        host.run("mkfs.ext4", "-q", "-b", 4096, "-E", "lazy_itable_init=0", self.image, "96M")
        self.path.mkdir()
        mount = host.spawn("mount", "-o", "loop", self.image, self.path, stderr=subprocess.PIPE,
                           text=True)
        if mount.wait():
            pytest.skip(f"cannot mount a loop image: {mount.stderr.read()}")
        self.path.chmod(0o777)

    def commit(self):
        """Any program's fsync commits the log, and with it the sizes of all files."""
        with open(self.path / "neighbour", "ab", buffering=0) as file:
            file.write(b".")
            os.fsync(file.fileno())

    def cut_power(self, kill):
        """kill() ends the programs that use the disk."""
        root = os.open(self.path, os.O_RDONLY)
        try:
            device = os.fstat(root).st_dev
            assert os.major(device) == LOOP_MAJOR and device != self.image.stat().st_dev
            fcntl.ioctl(root, EXT4_IOC_SHUTDOWN, struct.pack("I", NOLOGFLUSH))
        finally:
            os.close(root)
        kill()
        self.host.run("umount", self.path)
        env.wait_until(lambda: not self.host.run("losetup", "--associated", self.image),
                       "the last of rcap's processes to let go of the disk")
        self.host.run("mount", "-o", "loop", self.image, self.path)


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
