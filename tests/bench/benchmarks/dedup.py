"""What `dedup` costs with a million live flows.

tests/bench/dedup runs the shipped worker over the rings of the drain benchmark, and checks every
byte, and that a second copy of each frame is removed.
"""
import operator
import sys

from ..report import Row, Target
from .drain import sample

LOOPS_MAX = 2


def row(bench, frame_bytes):
    print(f"Dedup at {frame_bytes}", file=sys.stderr)
    samples = sample(bench, "dedup", frame_bytes)
    added = [ns - plain for ns, plain in zip(samples["dedup"], samples["plain"])]
    return Row(f"Time that dedup with a million flows adds to a packet of {frame_bytes:,} B, ns",
               {"rcap": added, "drain loop": samples["plain"]},
               Target(f"<= {LOOPS_MAX} loops", operator.ge, 1 / LOOPS_MAX, on_ratio=True))


def run(bench):
    return [row(bench, 64), row(bench, 1514)]
