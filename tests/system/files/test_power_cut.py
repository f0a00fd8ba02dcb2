"""A power cut loses no packet that reached the disk.

The disk is ext4 on a loop image. It is shut down without a flush of its log, so that it keeps only
what a real one would. What it kept is found by searching the files, before rcap sees them again.
"""

import ctypes
import os
import random
import re
import struct
import subprocess

import pytest

import env
import frames
import mounts
from archives import Recorder

WRITE_AND_WAIT = 7
PARTS, CUTS = 4, 5
OUTPUTS = {"plain": "", "ng": "format pcapng index", "packed": "compress zstd"}
RULES = "".join(f"output {name} {options}\ncapture {name}: udp\n"
                for name, options in OUTPUTS.items())
SIZE, BURST = 1400, 600
SENT = frames.stream(4 * BURST, SIZE)
MARK_AT = SENT[0].index(frames.MARK)
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def on_a_disk(host, workdir, function):
    env.need_tools("zstd")
    mounts.privately(host, lambda: function(mounts.LoopDisk(host, workdir)))


def write_back(path, start, end):
    """As the kernel may do with any part of a file, at any time."""
    with open(path) as file:
        assert not ctypes.CDLL(None).sync_file_range(
            file.fileno(), ctypes.c_int64(start), ctypes.c_int64(end - start), WRITE_AND_WAIT)


def unpack(blob):
    """What the zstd program can make of each frame."""
    return b"".join(
        subprocess.run(["zstd", "-dc"], input=ZSTD_MAGIC + frame, capture_output=True).stdout
        for frame in blob.split(ZSTD_MAGIC)[1:])


def numbers_on_disk(path):
    """The packets that are there in full, with the record around them."""
    blob = unpack(path.read_bytes()) if ".zst" in path.name else path.read_bytes()
    lengths, block = struct.pack("II", SIZE, SIZE), struct.pack("II", 6, SIZE + 44)
    for mark in re.finditer(re.escape(frames.MARK) + b"(....)", blob, re.DOTALL):
        at, number = mark.start() - MARK_AT, int.from_bytes(mark[1], "big")
        if number >= len(SENT) or not blob.startswith(lengths + SENT[number], at - 8):
            continue
        if ".pcapng" in path.name:
            whole = blob.startswith(block, at - 28) and blob.startswith(block[4:], at + SIZE + 12)
        else:
            whole = struct.unpack_from("I", blob, at - 16)[0] % 256 or blob[at - 17]
        if whole:
            yield number


def found_on_disk(run):
    return {name: [number for path in run[name].parts() for number in numbers_on_disk(path)]
            for name in OUTPUTS}


class Traffic:
    def __init__(self, link, run):
        self.link, self.run, self.count = link, run, 0

    def send(self, count):
        self.link.send(SENT[self.count:self.count + count])
        self.count += count

    def trickle(self, count):
        self.send(count)
        self.settle()

    def burst(self):
        """It reaches rcap all at once, however busy this machine is."""
        self.run.run.pause()
        self.send(BURST)
        self.run.run.resume()

    def settle(self):
        for name in OUTPUTS:
            self.run.wait_until_settled(name, self.count)


def test_a_burst_does_not_overtake_the_slow_traffic_before_it(rcap, veth, workdir):
    def trial(disk):
        run = Recorder(rcap, veth, RULES, directory=disk.path / "volume")
        traffic = Traffic(veth, run)
        for _ in range(2):
            traffic.trickle(20)
            traffic.burst()
            traffic.settle()
        disk.commit()
        disk.cut_power(run.kill)
        found = found_on_disk(run)
        for name in "plain", "ng":
            assert len(found[name]) > BURST and found[name] == list(range(len(found[name])))

    on_a_disk(rcap.host, workdir, trial)


def record_until_the_cut(disk, run, traffic, rng):
    for _ in range(rng.randint(1, 2)):
        traffic.trickle(rng.randint(1, 60))
        traffic.burst()
        traffic.settle()
    traffic.trickle(rng.randint(20, 80))
    for name in OUTPUTS:
        part, = run[name].parts()
        end = rng.randint(part.stat().st_size - 20 * SIZE, part.stat().st_size)
        if rng.random() < 0.7:
            write_back(part, 0 if name == "packed" else end - rng.randint(1, 10 * SIZE), end)
    if rng.random() < 0.5:
        traffic.burst()
    disk.commit()
    disk.cut_power(run.kill)


@pytest.mark.slow
@pytest.mark.parametrize("part", range(PARTS))
def test_no_packet_that_reached_the_disk_is_lost(rcap, veth, workdir, part):
    def trial(disk):
        rng, totals = random.Random(part), dict.fromkeys(OUTPUTS, 0)
        run = Recorder(rcap, veth, RULES, directory=disk.path / "volume")
        for _ in range(CUTS):
            record_until_the_cut(disk, run, Traffic(veth, run), rng)
            found = found_on_disk(run)
            left = [path for name in OUTPUTS for path in run[name].parts()]
            run = Recorder(rcap, veth, RULES, directory=disk.path / "volume")
            env.wait_until(lambda: not any(map(os.path.exists, left)), "the recovery")
            for name in OUTPUTS:
                kept = run[name].frames()
                numbers = [frames.number_of(frame) for frame in kept]
                assert not set(found[name]) - set(numbers), f"{name} lost these"
                assert kept == [SENT[number] for number in sorted(set(numbers))]
                totals[name] += len(found[name])
                for path in run[name].finished():
                    path.unlink()
        run.stop()
        assert min(totals.values()) > BURST

    on_a_disk(rcap.host, workdir, trial)
