"""The sidecar index: the time to get one flow back, the index's size, and its cost in a capture.

The recording is cached, in files of 1 GB at most, with 1,000-byte packets of 10,000 flows that take
turns. Times are of the whole process. tcpdump gets the same files through -V.
"""
import filecmp
import os
import random
import struct
import time
from statistics import median

from ..report import Row, times_better, under
from ..rig import FILE_HEADER_BYTES, FILTER, SETTLE_S, describe_faults, execute
from ..usage import process_cpu_ns

FLOWS, FRAME_BYTES, FILE_PACKETS = 10_000, 1000, 1_000_000
CASES = [("1 GB", 1_000_000, times_better(25)), ("10 GB", 10_000_000, times_better(100))]
NEW_FLOWS = [(1000, 200_000, under(1)), (64, 1_000_000, under(12))]
CAPTURE_PACKETS, RING_MIB = 1_000_000, 256
STAMP = struct.Struct("=II")


def random_flow(rng):
    return rng.randbytes(4), rng.randbytes(4), rng.randrange(1024, 65536), rng.randrange(65536)


def unstamped_record(flow, frame_bytes):
    source, destination, *ports = flow
    ip = struct.pack("!BBHIBBH", 0x45, 0, frame_bytes - 14, 0, 64, 17, 0) + source + destination
    frame = bytes(12) + b"\x08\x00" + ip + struct.pack("!4H", *ports, frame_bytes - 34, 0)
    return struct.pack("=II", frame_bytes, frame_bytes) + frame.ljust(frame_bytes, b"x")


def write_capture(path, numbers, record_of):
    with path.open("wb", buffering=1 << 20) as file:
        file.write(struct.pack("=IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 1))
        for number in numbers:
            file.write(STAMP.pack(1_700_000_000 + number // 10**6, number % 10**6))
            file.write(record_of(number))
    execute("sync", "--data", path)
    return path


def index_percent(paths):
    return 100 * (sum(os.stat(f"{path}.rcapidx").st_size for path in paths) /
                  sum(path.stat().st_size for path in paths))


def remove(paths):
    for path in paths:
        path.unlink()
        os.unlink(f"{path}.rcapidx")


def compare_search(bench, size, count, target):
    rng = random.Random(1)
    directory, names = bench.directory / "recording", bench.directory / "list"
    flows = [(bytes([192, 0, 2, 7]), bytes([198, 51, 100, 1]), 40000, 443)]
    flows += [random_flow(rng) for _ in range(FLOWS - 1)]
    records = [unstamped_record(flow, FRAME_BYTES) for flow in flows]
    directory.mkdir()
    paths = [write_capture(directory / f"{first:09}.pcap",
                           range(first, min(first + FILE_PACKETS, count)),
                           lambda number: records[number % FLOWS])
             for first in range(0, count, FILE_PACKETS)]
    names.write_text("".join(f"{path}\n" for path in paths))
    execute(bench.build / "rcap", "index", directory)
    commands = {"rcap": [bench.build / "rcap", "-r", directory],
                "tcpdump": ["tcpdump", "-Z", "root", "-V", names]}
    outputs = {program: bench.directory / f"{program}.pcap" for program in commands}

    def measure(program):
        outputs[program].unlink(missing_ok=True)
        start = time.perf_counter()
        execute(*commands[program], "-w", outputs[program], "host 192.0.2.7 and port 443")
        return (time.perf_counter() - start) * 1000

    samples = bench.alternate(f"One flow out of {size}", list(commands), measure)
    right = (filecmp.cmp(*outputs.values(), shallow=False) and
             outputs["rcap"].stat().st_size > FILE_HEADER_BYTES)
    percent = index_percent(paths)
    remove(paths)
    directory.rmdir()
    for path in names, *outputs.values():
        path.unlink()
    return [Row(f"One flow out of {size}, ms", samples, target,
                faults=[] if right else ["rcap's output is empty, or is not tcpdump's"]),
            Row(f"Index of {size} at {FRAME_BYTES:,} B, %", {"rcap": [percent]}, under(1))]


def measure_new_flows(bench, stream, target):
    rng = random.Random(1)
    path = write_capture(bench.directory / "flows.pcap", range(stream.count),
                         lambda _: unstamped_record(random_flow(rng), stream.frame_bytes))
    execute(bench.build / "rcap", "index", path)
    percent = index_percent([path])
    remove([path])
    return Row(f"Index, every packet a new flow, {stream.frame_bytes:,} B, %", {"rcap": [percent]},
               target)


def measure_capture(bench, flags, stream):
    """The CPU for each packet, and the faults. The last segment is written at exit, uncounted."""
    cpus = sorted(os.sched_getaffinity(0))
    command = ["-w", "out.pcap", "-B", RING_MIB * 1024, *flags, FILTER]
    with bench.recording("rcap", cpu=cpus[-1], subcommand=command) as recording:
        recording.wait(SETTLE_S)
        start_ns = process_cpu_ns(recording.pid)
        recording.send(stream, cpu=cpus[0])
        cpu_ns = process_cpu_ns(recording.pid) - start_ns
        recording.stop()
        received, faults = recording.check(stream)
        if flags and not os.path.exists(f"{recording.file}.rcapidx"):
            faults["missing_index"] = 1
    return cpu_ns / received, faults


def compare_capture(bench, stream):
    flags = {"without": [], "with": ["--index"]}
    results = bench.alternate("Indexing a capture", list(flags),
                              lambda name: measure_capture(bench, flags[name], stream))
    costs = {name: [cpu_ns for cpu_ns, _ in runs] for name, runs in results.items()}
    faults = [fault for name, runs in results.items()
              for fault in describe_faults(f"{name} an index", [run[1] for run in runs])]
    added = 100 * (median(costs["with"]) / median(costs["without"]) - 1)
    return [*(Row(f"Process CPU {name} an index, 1,514 B, ns/packet", {"rcap": runs})
              for name, runs in costs.items()),
            Row("CPU added by indexing, %", {"rcap": [added]}, under(30), faults=faults)]


def run(bench):
    return [*(row for size, count, target in CASES for row in
              compare_search(bench, size, bench.stream(count, FRAME_BYTES).count, target)),
            *(measure_new_flows(bench, bench.stream(count, frame_bytes), target)
              for frame_bytes, count, target in NEW_FLOWS),
            *compare_capture(bench, bench.stream(CAPTURE_PACKETS, 1514))]
