"""The drain, cpu and reading figures beside those of another build of rcap, taking turns."""
import copy
from statistics import median

from ..report import Row, times_better
from ..rig import describe_faults, execute
from . import cpu, drain, reading

WITHIN_5_PERCENT = times_better(round(1 / 1.05, 3))
# Process CPU is to be at most 0.8 of that of release 0.1.0.
CPU_TARGETS = {"Process": times_better(1 / 0.8), "System": WITHIN_5_PERCENT}
DRAIN_CASES = [(64, "one-worker"), (1514, "one-worker"), (64, "two-workers"), (64, "merged")]


def compare_drain(bench, builds, frame_bytes, case):
    def measure(name):
        one_turn = copy.copy(builds[name])
        one_turn.runs = 1
        return median(drain.measure(one_turn, frame_bytes, case)[case])

    title = f"Drain loop, {case}, {frame_bytes:,} B"
    return Row(f"{title}, ns/packet", bench.alternate(title, list(builds), measure),
               WITHIN_5_PERCENT)


def compare_cpu(bench, builds, stream):
    size = f"{stream.frame_bytes:,} B"
    results = bench.alternate(f"CPU at {size}", list(builds),
                              lambda name: cpu.measure(builds[name], "rcap", stream))
    faults = describe_faults("rcap", [run.faults for run in results["rcap"]])
    return [Row(f"{whose} CPU, {size}, ns/packet",
                {name: [getattr(run, field) for run in runs] for name, runs in results.items()},
                CPU_TARGETS[whose], faults=faults)
            for whose, field in (("Process", "process_ns"), ("System", "system_ns"))]


def compare_reading(bench, builds, stream):
    title, source = f"Filtering a file, {stream.frame_bytes:,} B", bench.directory / "in.pcap"
    output = bench.directory / "rcap.pcap"

    def measure(name):
        output.write_bytes(b"")
        return reading.time_filtering(builds[name], "rcap", source, stream)

    with source.open("wb") as file:
        reading.write_capture(file, stream)
    execute("sync", "--data", source)
    samples = bench.alternate(title, list(builds), measure)
    for path in source, output:
        path.unlink()
    return Row(f"{title}, ns/packet", samples, WITHIN_5_PERCENT)


def run(bench):
    if not bench.baseline:
        return []
    builds = {"rcap": bench, "baseline": copy.copy(bench)}
    builds["baseline"].build = bench.baseline
    return [*(compare_drain(bench, builds, *case) for case in DRAIN_CASES),
            *(row for frame_bytes, count, *_ in cpu.CASES
              for row in compare_cpu(bench, builds, bench.stream(count, frame_bytes))),
            *(compare_reading(bench, builds, bench.stream(count, frame_bytes))
              for frame_bytes, count, _ in reading.CASES)]
