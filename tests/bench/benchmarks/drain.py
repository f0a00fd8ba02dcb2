"""The mlx5 drain loop, over rings in ordinary memory that are far larger than the cache.

tests/bench/drain times it and checks every byte. There is no adapter and no disk in these figures.
"""
import math
import sys
from collections import defaultdict
from statistics import median

from ..report import Row, times_better
from ..rig import execute

# Two million of the smallest frames, and 512 MiB of the others.
RING_LOG2_BYTES = {64: 27, "imix": 29, 1514: 29}
RING_LOG2_BYTES_MIN = 23
# A run lasts only tens of milliseconds, and a neighbour on the same core can slow one by half.
RUNS_FACTOR = 5


def ring_log2_bytes(bench, frame_bytes):
    return max(RING_LOG2_BYTES_MIN,
               RING_LOG2_BYTES[frame_bytes] + round(math.log2(min(bench.scale, 1))))


def sample(bench, program, frame_bytes=None, cases=()):
    """Each case's figures, from a program in tests/bench that runs over these rings.

    Those whose frames are always of 64 bytes take no size.
    """
    size = [frame_bytes] if frame_bytes else []
    samples = defaultdict(list)
    for line in execute(bench.build / "tests/bench" / program, *size,
                        ring_log2_bytes(bench, frame_bytes or 64), RUNS_FACTOR * bench.runs,
                        *cases).splitlines():
        case, figure = line.split()
        samples[case].append(float(figure))
    return samples


def measure(bench, frame_bytes, *cases):
    print(f"Drain loop at {frame_bytes}", file=sys.stderr)
    return sample(bench, "drain", frame_bytes, cases)


def run(bench):
    small = measure(bench, 64, "memcpy", "two-memcpys", "libpcap", "one-worker", "two-workers",
                    "per-queue", "merged", "four-outputs")
    imix = measure(bench, "imix", "memcpy", "one-worker")
    large = measure(bench, 1514, "memcpy", "one-worker")
    memcpy_gain = median(small["memcpy"]) / median(small["two-memcpys"])

    def row(title, ours, peer, theirs, target, *notes):
        return Row(f"{title}, ns/packet", {"rcap": ours, peer: theirs}, times_better(target),
                   notes=notes)

    return [
        row("Drain loop, 64 B", small["one-worker"], "memcpy", small["memcpy"], 0.5),
        row("Drain loop, IMIX", imix["one-worker"], "memcpy", imix["memcpy"], 0.75),
        row("Drain loop, 1,514 B", large["one-worker"], "memcpy", large["memcpy"], 0.9),
        row("Drain loop, 64 B, 16-term filter and four outputs", small["four-outputs"], "memcpy",
            small["memcpy"], 0.35),
        row("Drain loop, 64 B", small["one-worker"], "libpcap style", small["libpcap"], 5),
        row("Two workers, 64 B", small["two-workers"], "one worker", small["one-worker"], 1.7,
            f"two threads of memcpy are {memcpy_gain:.2f} times as fast as one"),
        row("Four queues merged, CPU, 64 B", small["merged"], "per-queue", small["per-queue"], 0.5),
    ]
