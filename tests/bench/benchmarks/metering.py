"""A million flows a minute: the memory and the CPU time of `output NAME flows`.

Each flow is a request and its answer, between addresses of its own. The stamps spread them evenly
over minutes, and `rcap run -r` takes them as fast as it can. Every record is then checked.
"""
import json
import shutil
import struct
import subprocess
from functools import partial

from ..report import Row, under
from ..rig import execute

FLOWS_PER_MINUTE, MINUTES, LIMIT_MIB = 1_000_000, 3, 256
START_US, FRAME_BYTES, SERVER = 1_800_000_000_000_000, 60, 0xC0000201
PACKET = struct.Struct("<IIII")
FRAME = struct.Struct("!12xHBxH4xBBxxIIHHH2x18x")
COUNTS = b'"packets":1,"bytes":60,"reverse_packets":1,"reverse_bytes":60,'


def write_flows(path, count):
    with path.open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 1))
        for number in range(count):
            time = divmod(START_US + number * 60_000_000 // FLOWS_PER_MINUTE, 1_000_000)
            head = PACKET.pack(*time, FRAME_BYTES, FRAME_BYTES)
            client, port = 0x0A000000 + number, 1024 + number % 60000
            for ends in (client, SERVER, port, 53), (SERVER, client, 53, port):
                file.write(head + FRAME.pack(0x800, 0x45, 46, 64, 17, *ends, 26))


def count_sound_records(directory):
    command = ["zstd", "-dcq", *directory.glob("*.zst")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as zstd:
        return sum(COUNTS in line for line in zstd.stdout)


def measure(bench, counts, name):
    """Returns MiB, CPU nanoseconds and bytes on disk for each flow, and any fault."""
    here, count = bench.directory, counts[name]
    execute("time", "-f", "%M %U %S", "-o", here / "usage", bench.build / "rcap", "run",
            here / "rules", "-r", here / name, "--directory", here / "out",
            "--stats", here / "stats")
    peak_kib, *seconds = map(float, (here / "usage").read_text().split())
    output = json.loads((here / "stats").read_text())["outputs"]["conns"]
    found = count_sound_records(here / "out/conns"), output["flows_ended_early"]
    shutil.rmtree(here / "out")
    faults = [f"{found[0]} sound of {count}, {found[1]} ended early"] * (found != (count, 0))
    return peak_kib / 1024, sum(seconds) * 1e9 / count, output["bytes"] / count, faults


def run(bench):
    long = max(1, round(FLOWS_PER_MINUTE * MINUTES * bench.scale))
    counts = {"rcap": long, "a third as long": max(1, long // MINUTES)}
    (bench.directory / "rules").write_text("output conns flows compress zstd\ncapture conns: any\n")
    for name, count in counts.items():
        write_flows(bench.directory / name, count)
    results = bench.alternate("Metering", list(counts), partial(measure, bench, counts))
    for path in bench.directory.iterdir():
        path.unlink()
    _, cpu_ns, disk_bytes, _ = zip(*results["rcap"])
    faults = [fault for runs in results.values() for *_, some in runs for fault in some]
    return [
        Row("Peak memory at a million flows a minute, MiB",
            {name: [peak for peak, *_ in runs] for name, runs in results.items()},
            under(LIMIT_MIB), faults),
        Row("CPU time for a flow of two packets and its compressed record, ns", {"rcap": cpu_ns},
            faults=faults),
        Row("Disk for that record, bytes", {"rcap": disk_bytes}, faults=faults),
    ]
