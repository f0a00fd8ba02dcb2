"""What `decap` adds to a packet.

tests/bench/decap runs the shipped worker over the rings of the drain benchmark, with each frame in
VXLAN, and checks every byte of the inner frames that it writes.
"""
import operator
import sys

from ..report import Row, Target
from .drain import sample

LOOPS_MAX = 2


def run(bench):
    print("Decap", file=sys.stderr)
    samples = sample(bench, "decap")
    added = [ns - plain for ns, plain in zip(samples["decap"], samples["plain"])]
    return [Row("Time that decap adds to a packet in VXLAN, ns",
                {"rcap": added, "drain loop": samples["plain"]},
                Target(f"<= {LOOPS_MAX} loops", operator.ge, 1 / LOOPS_MAX, on_ratio=True))]
