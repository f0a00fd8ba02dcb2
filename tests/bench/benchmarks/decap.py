"""What `decap` adds to a packet.

tests/bench/decap runs the shipped worker over the rings of the drain benchmark, with each frame in
VXLAN, and checks every byte of the inner frames that it writes.
"""
import math
import operator
import sys
from collections import defaultdict

from ..report import Row, Target
from ..rig import execute
from .drain import RING_LOG2_BYTES, RING_LOG2_BYTES_MIN, RUNS_FACTOR

LOOPS_MAX = 2


def run(bench):
    print("Decap", file=sys.stderr)
    ring = max(RING_LOG2_BYTES_MIN, RING_LOG2_BYTES[64] + round(math.log2(min(bench.scale, 1))))
    samples = defaultdict(list)
    for line in execute(bench.build / "tests/bench/decap", ring,
                        RUNS_FACTOR * bench.runs).splitlines():
        case, figure = line.split()
        samples[case].append(float(figure))
    added = [ns - plain for ns, plain in zip(samples["decap"], samples["plain"])]
    return [Row("Time that decap adds to a packet in VXLAN, ns",
                {"rcap": added, "drain loop": samples["plain"]},
                Target(f"<= {LOOPS_MAX} loops", operator.ge, 1 / LOOPS_MAX, on_ratio=True))]
