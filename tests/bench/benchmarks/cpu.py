"""CPU for each packet, from a veth to the disk, beside tcpdump and netsniff-ng.

The sender is the bottleneck on a veth, so rates say little and CPU says much. System CPU adds the
sender, which runs the kernel's receive path, and all kernel threads: it shows work that only
moved. Start-up and exit are left out.
"""
import os
from collections import namedtuple

from ..report import Row, times_better
from ..rig import SETTLE_S, describe_faults, warm_memory
from ..usage import kernel_threads_cpu_ns, kernel_threads_since_ns, process_cpu_ns

PROGRAMS = ["rcap", "tcpdump", "netsniff-ng"]
RING_MIB = 256
# Frame size, count, and the targets for process CPU and for system CPU. Each stream is larger than
# the ring, so the ring cannot hide it.
CASES = [(64, 3_000_000, times_better(7), None),
         (1514, 1_000_000, times_better(5), times_better(1.6))]

Result = namedtuple("Result", "process_ns system_ns faults")


def measure(bench, program, stream):
    cpus = sorted(os.sched_getaffinity(0))
    with bench.recording(program, ring_mib=RING_MIB, cpu=cpus[-1]) as recording:
        recording.wait(SETTLE_S)
        warm_memory(stream.file_bytes)
        kernel_before = kernel_threads_cpu_ns()
        start_ns = process_cpu_ns(recording.pid)
        sender_ns = recording.send(stream, cpu=cpus[0])["sender_ns"] * stream.count
        process_ns = process_cpu_ns(recording.pid) - start_ns
        kernel_ns = kernel_threads_since_ns(kernel_before)
        measured_bytes = recording.file.stat().st_size
        recording.stop()
        received, faults = recording.check(stream)
        # Work put off until the exit would escape the measurement. The peers get that benefit.
        if program == "rcap" and recording.file.stat().st_size > measured_bytes:
            faults["bytes_written_at_exit"] = recording.file.stat().st_size - measured_bytes
    return Result(process_ns / received, (process_ns + sender_ns + kernel_ns) / received, faults)


def compare(bench, stream, target, system_target):
    size = f"{stream.frame_bytes:,} B"
    results = bench.alternate(f"CPU at {size}", PROGRAMS, lambda name: measure(bench, name, stream))

    def column(field):
        return {name: [getattr(run, field) for run in runs] for name, runs in results.items()}

    faults = {name: describe_faults(name, runs) for name, runs in column("faults").items()}
    system = {name: column("system_ns")[name] for name in ("rcap", "tcpdump")}
    return [Row(f"Process CPU, {size}, ns/packet", column("process_ns"), target,
                faults=faults.pop("rcap"), notes=sum(faults.values(), [])),
            Row(f"System CPU, {size}, ns/packet", system, system_target)]


def run(bench):
    return [row for frame_bytes, count, *targets in CASES
            for row in compare(bench, bench.stream(count, frame_bytes), *targets)]
