"""Reads the FIFOs of the balanced feed."""

import contextlib
import fcntl
import os
import select
import threading

import env
import pcapfile
from tests.soak.stream import PIPE_BYTES


class Target:
    """Reads a FIFO that rcap already writes, until rcap closes it."""

    def __init__(self, fifo):
        self.name, self.pipe = fifo.name, os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
        assert select.select([self.pipe], [], [], env.PATIENCE_S)[0], "the FIFO got no header"
        os.set_blocking(self.pipe, True)
        self.header, self.chunks, self.rest = os.read(self.pipe, 24), [], b""
        self.may_read = threading.Event()
        self.may_read.set()
        self.thread = threading.Thread(target=self.read, daemon=True)
        self.thread.start()

    def read(self):
        while self.may_read.wait() and (chunk := os.read(self.pipe, PIPE_BYTES)):
            self.chunks.append(chunk)

    def take(self):
        count = len(self.chunks)
        blob = self.rest + b"".join(self.chunks[:count])
        del self.chunks[:count]
        records = pcapfile.parse(self.header + blob, self.name, growing=True).records
        self.rest = blob[sum(16 + len(record.data) for record in records):]
        return records


class Readers:
    """Has the methods of stream.PipeReader. Only the first target is ever stalled."""

    def __init__(self, fifos, identify):
        self.targets, self.identify = [Target(fifo) for fifo in fifos], identify

    def stall(self):
        def shrunk():
            with contextlib.suppress(OSError):
                return fcntl.fcntl(self.targets[0].pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)

        env.wait_until(shrunk, "the pipe to be nearly empty")
        self.targets[0].may_read.clear()

    def resume(self):
        self.targets[0].may_read.set()

    def take(self):
        """The key of each new packet, and the name of its target."""
        return [(self.identify(record), target.name)
                for target in self.targets for record in target.take()]

    def finish(self, may_be_torn):
        self.resume()
        for target in self.targets:
            target.thread.join(env.PATIENCE_S)
            assert not target.thread.is_alive(), f"{target.name} is still open"
            os.close(target.pipe)
        last = self.take()
        assert may_be_torn or not any(target.rest for target in self.targets)
        return last
