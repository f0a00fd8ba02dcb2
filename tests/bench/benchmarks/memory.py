"""rcap's peak memory with default settings, over a stream six times the size that it may hold."""
from . import PATHS
from ..report import Row, under
from ..rig import describe_faults
from ..usage import peak_memory_mib

LIMIT_MIB = 512
FRAME_BYTES = 1514
COUNT = 6 * (LIMIT_MIB << 20) // FRAME_BYTES
# The model shares the cores with rcap and the sender, so its stream is paced.
RATE_PPS = {"kernel": 0, "mlx5": 100_000}


def measure(bench, backend):
    stream = bench.stream(COUNT, FRAME_BYTES)
    with bench.recording("rcap", backend) as recording:
        recording.send(stream, RATE_PPS[backend])
        peak_mib = peak_memory_mib(recording.pid)
        recording.stop()
        _, faults = recording.check(stream)
    # Some loss does not lower the peak: full buffers are the worst case.
    tolerable = set(faults) <= {"missing"} and faults.get("missing", 0) < stream.count / 2
    return peak_mib, faults, tolerable


def run(bench):
    results = bench.alternate("Memory", list(PATHS), lambda backend: measure(bench, backend))
    rows = []
    for backend, runs in results.items():
        peaks, faults, tolerable = zip(*runs)
        remarks = {"notes" if all(tolerable) else "faults": describe_faults("rcap", faults)}
        rows.append(Row(f"Peak memory, {PATHS[backend]}, MiB", {"rcap": peaks}, under(LIMIT_MIB),
                        **remarks))
    return rows
