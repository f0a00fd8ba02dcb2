"""Runs that write several files, or files in any format, and what other programs find in them."""

import json
import re
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

import capture
import env
import pcapfile

ANNOUNCEMENT = re.compile(r"packets=(\d+) dropped=(\d+) bytes=(\d+) file=(.*)")


class Closed(NamedTuple):
    packets: int
    dropped: int
    bytes: int
    path: Path


def read(path):
    """The records of a file in any format. Neither zstd nor libpcap may find a flaw."""
    blob = path.read_bytes()
    if blob.startswith(b"\x28\xb5\x2f\xfd"):
        env.need_tools("zstd")
        blob = subprocess.run(["zstd", "-d"], input=blob, capture_output=True, check=True).stdout
    if blob.startswith(b"\n\r\r\n"):
        env.need_tools("tcpdump")
        blob = subprocess.run(["tcpdump", "--nano", "-r", "-", "-w", "-"], input=blob,
                              capture_output=True, check=True).stdout
    return pcapfile.parse(blob, path)


class Series:
    """A run with --announce and --stats, once it is listening or reading."""

    def __init__(self, rcap, host, *args, **options):
        self.directory = rcap.directory
        self.stats_path = rcap.directory / f"stats{len(rcap.runs)}"
        self.stdout_path = rcap.directory / f"stdout{len(rcap.runs)}"
        with open(self.stdout_path, "w") as stdout:
            self.run = rcap.spawn("--announce", "--stats", self.stats_path, *args, host=host,
                                  stdout=stdout, **options)
        self.run.wait_for_text(", link-type ")

    @property
    def closed(self):
        found = (ANNOUNCEMENT.fullmatch(line).groups()
                 for line in self.stdout_path.read_text().split("\n")[:-1])
        return [Closed(*map(int, counts), self.directory / name) for *counts, name in found]

    def wait_for_packets(self, count):
        env.wait_until(lambda: sum(file.packets for file in self.closed) >= count,
                       f"{count} packets in closed files")

    def finish(self, status=0):
        """Waits for the end, and checks that the statistics add up."""
        self.stderr = self.run.wait(status)
        self.stats = json.loads(self.stats_path.read_text())
        self.output = self.stats["outputs"]["main"]
        assert self.stats["matched"] == self.output["matched"] == (
            self.output["written"] + capture.total(self.output["lost"]))
        if summary := capture.SUMMARY.search(self.stderr):
            captured, received, dropped = map(int, summary.groups())
            assert (captured, received) == (self.output["written"], captured + dropped)
        return self

    def stop(self, status=0):
        self.run.signal(signal.SIGTERM)
        return self.finish(status)

    def files(self):
        """What the announced files hold, which must be what was said of them."""
        files = [read(file.path) for file in self.closed]
        assert [(len(file.records), closed.path.stat().st_size)
                for file, closed in zip(files, self.closed)] == [
                    (closed.packets, closed.bytes) for closed in self.closed]
        assert sum(len(file.records) for file in files) == self.output["written"]
        return files

    def frames(self):
        return [frame for file in self.files() for frame in file.frames]


def listen(rcap, link, *args, **options):
    return Series(rcap, link.host, "-i", link.interface, *args, **options)
