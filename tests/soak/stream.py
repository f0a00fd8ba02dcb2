"""The numbered traffic: pktblast sends it, and pcapcheck finds it again through libpcap."""

import contextlib
import fcntl
import math
import os
import select
import signal
import subprocess
import threading

import env

FLOWS, FIRST_SOURCE_PORT = 16, 10000
OPTIONS = ["-n", "1000000000", "-s", "imix", "-f", str(FLOWS)]
TICK_S = 0.02
PIPE_BYTES = 65536


class Traffic:
    """Sends steadily from the link's far end, except while it is held. It starts held."""

    # A flood is more than the rings hold.
    frames_per_tick, flood_frames = 2 * FLOWS, 6400

    def __init__(self, link):
        self.link, self.sent, self.limit = link, 0, 0
        self.sender = self.open_sender()
        self.lock, self.closing = threading.RLock(), threading.Event()
        self.thread = threading.Thread(target=self.keep_sending)
        self.thread.start()

    def open_sender(self):
        return self.link.far.spawn(
            env.built("tests/tools/pktblast"), "-i", self.link.far_interface, *OPTIONS, "-m",
            "packet", "-d", stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def keep_sending(self):
        while not self.closing.wait(TICK_S):
            with self.lock:
                if self.sent < self.limit:
                    self.send(self.frames_per_tick)

    def send(self, count):
        """Returns their numbers."""
        with self.lock:
            self.sender.stdin.write(b"%d\n" % count)
            self.sent = int(self.sender.stdout.readline())
            return range(self.sent - count, self.sent)

    def mark(self):
        """A number such that every earlier frame has arrived, and no later one has left."""
        with self.lock:
            self.link.settle()
            return self.sent

    def flow(self, frames=math.inf):
        """Lets the steady traffic go on, for about this many frames."""
        with self.lock:
            self.limit = self.sent + frames

    def hold(self):
        self.flow(0)
        return self.mark()

    @contextlib.contextmanager
    def held(self):
        yield self.hold()
        self.flow()

    def close(self):
        self.closing.set()
        self.thread.join()


def check_summary(line, what, may_be_torn=False):
    counts = dict(pair.split("=") for pair in line.split())
    flaws = ["corrupted", "foreign", *([] if may_be_torn else ["broken_files"])]
    assert all(counts[flaw] == "0" for flaw in flaws), f"{what}: {line}"


def pcapcheck():
    return [str(env.built("tests/tools/pcapcheck")), *OPTIONS, "-l"]


def numbers_in(path):
    """The frames of a finished capture in any format, each checked byte for byte."""
    blob = path.read_bytes()
    if path.suffix == ".zst":
        blob = subprocess.run(["zstd", "-d"], input=blob, stdout=subprocess.PIPE, check=True).stdout
    *numbers, summary = subprocess.run([*pcapcheck(), "/dev/stdin"], input=blob,
                                       stdout=subprocess.PIPE).stdout.decode().splitlines()
    check_summary(summary, path)
    return list(map(int, numbers))


class PipeReader:
    """Reads a FIFO that rcap already writes, until rcap closes it."""

    def __init__(self, host, fifo, listing):
        with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)) as pipe, open(listing, "w") as out:
            assert select.select([pipe], [], [], env.PATIENCE_S)[0], "the FIFO got no header"
            os.set_blocking(pipe.fileno(), True)
            self.process = host.spawn(*pcapcheck(), "-", stdin=pipe, stdout=out,
                                      stderr=subprocess.DEVNULL)
        self.listing, self.rest, self.summary = open(listing), "", None

    def stall(self):
        """Also shrinks the pipe, so that it is soon full."""
        def shrunk():
            with contextlib.suppress(OSError):
                return fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)

        with open(os.open(f"/proc/{self.process.pid}/fd/0", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
            env.wait_until(shrunk, "the pipe to be nearly empty")
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        assert self.process.poll() in (None, 0, 1), f"the reader ended with {self.process.poll()}"
        self.process.send_signal(signal.SIGCONT)

    def take(self):
        """The numbers that are new since the last call."""
        *lines, self.rest = (self.rest + self.listing.read()).split("\n")
        if lines and "=" in lines[-1]:
            self.summary = lines.pop()
        return list(map(int, lines))

    def finish(self, may_be_torn):
        """The last numbers, once rcap has ended."""
        self.resume()
        self.process.wait(env.PATIENCE_S)
        with self.listing:
            numbers = self.take()
        check_summary(self.summary, "the FIFO", may_be_torn)
        return numbers
