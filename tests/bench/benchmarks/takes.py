"""What a rules file with as many `take` rules as an adapter holds adds to the drain loop.

tests/bench/takes runs the shipped worker over the rings of the drain benchmark, and checks every
byte. The time added is that of the whole loop, less that of the same loop with a command line's
filter. So it holds the choice between a frame's copies, the classifier and the counts of hits.
"""
import operator
import sys
from statistics import median

from ..report import Row, Target
from .drain import sample

TITLE = "Time that 1,024 take rules with 256 masks add to a packet"
LOOPS_MAX = 3
CASES = {"taken": "a frame that a rule takes", "copied": "a frame that none takes",
         "near-miss": "a frame that just misses a rule"}


def run(bench):
    print("Drain loop with 1,024 take rules", file=sys.stderr)
    samples = sample(bench, "takes")
    loop = samples["filter"]
    added = {case: [ns - plain for ns, plain in zip(samples[case], loop)] for case in CASES}
    slower = max(added["taken"], added["copied"], key=median)
    target = Target(f"<= {LOOPS_MAX} loops", operator.ge, 1 / LOOPS_MAX, on_ratio=True)
    notes = [f"{median(added[case]):.1f} ns for {text}" for case, text in CASES.items()]
    return [Row(f"{TITLE}, ns", {"rcap": slower, "drain loop": loop}, target, notes=notes)]
