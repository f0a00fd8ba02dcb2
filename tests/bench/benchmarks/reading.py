"""rcap -r: the time to filter a cached file beside tcpdump, and memory for small and large inputs.

Times are of the whole process, start-up and exit included. The filter keeps one flow in sixteen.
"""
import filecmp
import struct
import subprocess
import time
from statistics import median

from ..report import Row, times_better, under
from ..rig import FILE_HEADER_BYTES, FLOWS, BenchError, Stream, execute
from ..usage import peak_memory_mib

FILTER = "udp src port 40000 and dst host 192.0.2.1"
# Frame size, count and target: about 1 GB each.
CASES = [(64, 12_000_000, times_better(6)), (1514, 700_000, times_better(1.6))]
INPUT_BYTES = {"100 MB": 10**8, "10 GB": 10**10}
GROWTH_LIMIT_MIB = 2
# The output's reader starts late, so that rcap fills its buffers in the short run as in the long.
LATE_READER = ["sh", "-c", "sleep 1 && exec wc --bytes"]
BLOCK_FRAMES = 64 * FLOWS


def build_record(number, frame_bytes):
    ip = struct.pack("!BBHIBBH8B", 0x45, 0, frame_bytes - 14, 0, 64, 17, 0,
                     192, 0, 2, 2, 192, 0, 2, 1)
    udp = struct.pack("!4H", 40000 + number % FLOWS, 5201, frame_bytes - 34, 0)
    frame = (bytes(12) + b"\x08\x00" + ip + udp).ljust(frame_bytes, b"x")
    return struct.pack("=4I", 1_700_000_000, number, frame_bytes, frame_bytes) + frame


def write_capture(file, stream):
    records = [build_record(number, stream.frame_bytes) for number in range(BLOCK_FRAMES)]
    block = b"".join(records)
    file.write(struct.pack("=IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 1))
    for _ in range(stream.count // BLOCK_FRAMES):
        file.write(block)
    file.write(b"".join(records[:stream.count % BLOCK_FRAMES]))
    file.flush()


def time_filtering(bench, program, source, stream):
    output = bench.directory / f"{program}.pcap"
    command = [bench.build / "rcap"] if program == "rcap" else [program, "-Z", "root"]
    start = time.perf_counter()
    execute(*command, "-r", source, "-w", output, FILTER)
    elapsed_s = time.perf_counter() - start
    execute("sync", "--data", output)  # or the next run would pay for this one's writing
    return elapsed_s * 1e9 / stream.count


def compare_speed(bench, stream, target):
    size, source = f"{stream.frame_bytes:,} B", bench.directory / "in.pcap"
    outputs = {program: bench.directory / f"{program}.pcap" for program in ("rcap", "tcpdump")}

    def measure(program):
        outputs[program].write_bytes(b"")
        return time_filtering(bench, program, source, stream)

    with source.open("wb") as file:
        write_capture(file, stream)
    execute("sync", "--data", source)
    samples = bench.alternate(f"Filtering at {size}", list(outputs), measure)
    right = (filecmp.cmp(*outputs.values(), shallow=False) and
             outputs["rcap"].stat().st_size > FILE_HEADER_BYTES)
    for path in source, *outputs.values():
        path.unlink()
    return Row(f"Filtering a file, {size}, ns/packet", samples, target,
               faults=[] if right else ["rcap's output is empty, or is not tcpdump's"])


def measure_memory(bench, input_bytes):
    """The input comes through a pipe and every packet is written to another, to spare the disk."""
    stream = Stream(int(max(input_bytes * bench.scale, min(INPUT_BYTES.values()))) // 1530, 1514)
    with subprocess.Popen([bench.build / "rcap", "-r", "-", "-w", "-"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as rcap:
        with subprocess.Popen(LATE_READER, stdin=rcap.stdout, stdout=subprocess.PIPE) as count:
            with rcap.stdin:
                write_capture(rcap.stdin, stream)
                peak_mib = peak_memory_mib(rcap.pid)
            if int(count.stdout.read()) != stream.file_bytes or rcap.wait():
                raise BenchError(f"rcap did not copy its input:\n{rcap.stderr.read().decode()}")
    return peak_mib


def compare_memory(bench):
    peaks = bench.alternate("Reading memory", list(INPUT_BYTES),
                            lambda name: measure_memory(bench, INPUT_BYTES[name]))
    small, large = peaks.values()
    return [*(Row(f"Peak memory, reading {name}, MiB", {"rcap": runs})
              for name, runs in peaks.items()),
            Row("Memory added by the larger input, MiB",
                {"rcap": [peak - median(small) for peak in large]}, under(GROWTH_LIMIT_MIB))]


def run(bench):
    return [*(compare_speed(bench, bench.stream(count, frame_bytes), target)
              for frame_bytes, count, target in CASES), *compare_memory(bench)]
