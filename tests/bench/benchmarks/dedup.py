"""What `dedup` costs with a million live flows.

tests/bench/dedup runs the shipped worker over the rings of the drain benchmark, and checks every
byte, and that a second copy of each frame is removed.
"""
import math
import operator
import sys
from collections import defaultdict

from ..report import Row, Target
from ..rig import execute
from .drain import RING_LOG2_BYTES, RING_LOG2_BYTES_MIN, RUNS_FACTOR

LOOPS_MAX = 2


def row(bench, frame_bytes):
    print(f"Dedup at {frame_bytes}", file=sys.stderr)
    ring = max(RING_LOG2_BYTES_MIN,
               RING_LOG2_BYTES[frame_bytes] + round(math.log2(min(bench.scale, 1))))
    samples = defaultdict(list)
    for line in execute(bench.build / "tests/bench/dedup", frame_bytes, ring,
                        RUNS_FACTOR * bench.runs).splitlines():
        case, ns = line.split()
        samples[case].append(float(ns))
    added = [ns - plain for ns, plain in zip(samples["dedup"], samples["plain"])]
    return Row(f"Time that dedup with a million flows adds to a packet of {frame_bytes:,} B, ns",
               {"rcap": added, "drain loop": samples["plain"]},
               Target(f"<= {LOOPS_MAX} loops", operator.ge, 1 / LOOPS_MAX, on_ratio=True))


def run(bench):
    return [row(bench, 64), row(bench, 1514)]
