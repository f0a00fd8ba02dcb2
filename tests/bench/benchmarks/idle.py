"""rcap's CPU with default settings on a link that has fallen silent."""
import time

from . import PATHS
from ..report import Row, under
from ..rig import Stream, describe_faults
from ..usage import process_cpu_ns

IDLE_S = 5
# Workers must go back to sleep after traffic, not just begin asleep.
WAKING_STREAM, WAKING_RATE_PPS = Stream(1000, 64), 10_000


def measure(bench, backend):
    with bench.recording("rcap", backend) as recording:
        recording.send(WAKING_STREAM, WAKING_RATE_PPS)
        start_s, start_cpu_ns = time.monotonic(), process_cpu_ns(recording.pid)
        recording.wait(IDLE_S * bench.scale)
        cpu_s = (process_cpu_ns(recording.pid) - start_cpu_ns) / 1e9
        percent = 100 * cpu_s / (time.monotonic() - start_s)
        recording.stop()
        _, faults = recording.check(WAKING_STREAM)
    return percent, faults


def run(bench):
    results = bench.alternate("Idle", list(PATHS), lambda backend: measure(bench, backend))
    rows = []
    for backend, runs in results.items():
        percents, faults = zip(*runs)
        rows.append(Row(f"Idle CPU, {PATHS[backend]}, % of a core", {"rcap": percents}, under(1),
                        faults=describe_faults("rcap", faults)))
    return rows
