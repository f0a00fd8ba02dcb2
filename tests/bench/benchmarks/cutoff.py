"""What `cutoff` costs with a million live flows, and how much of a disk it saves.

tests/bench/cutoff runs the shipped worker over the rings of the drain benchmark, and checks every
byte and each flow's count. The disk's traffic is simulated, and its result is checked against the
sum that the simulation itself expects.
"""
import math
import operator
import random
import struct
import sys

from ..report import Row, Target, under
from ..rig import FILE_HEADER_BYTES, RECORD_HEADER_BYTES, execute
from .drain import sample

LOOPS_MAX, STATE_BYTES_MAX = 2, 64
CONNECTIONS, LIMIT_BYTES, SEGMENT_BYTES, HEADER_BYTES = 10000, 20000, 1460, 54
FIN, SYN, ACK = 1, 2, 16


def response_bytes(rng):
    """Nine in ten are log-normal around 2 kB. The rest are Pareto from 20 kB, up to 100 MB."""
    if rng.random() < 0.9:
        return round(rng.lognormvariate(math.log(2000), 1))
    return round(min(20000 * rng.paretovariate(1.1), 100e6))


def connection(size):
    """The packets, each as (from the server, flags, payload bytes). Every second gets an ACK."""
    yield from [(False, SYN, 0), (True, SYN | ACK, 0), (False, ACK, 400)]
    for index, sent in enumerate(range(0, size, SEGMENT_BYTES)):
        yield True, ACK, min(SEGMENT_BYTES, size - sent)
        if index % 2:
            yield False, ACK, 0
    yield from [(True, FIN | ACK, 0), (False, FIN | ACK, 0)]


def write_mix(path):
    """Returns the size of a whole recording and of a cut one, and the connections left whole."""
    rng = random.Random(1)
    whole = cut = FILE_HEADER_BYTES
    untouched = 0
    with path.open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 1))
        for number in range(CONNECTIONS):
            kept, saved = [0, 0], whole - cut
            for back, flags, payload in connection(response_bytes(rng)):
                length, step = HEADER_BYTES + payload, -1 if back else 1
                file.write(struct.pack("<IIII", 1, number, length, length) + struct.pack(
                    "!12xHBxH4xBBxxIIHH8xBB6x", 0x0800, 0x45, length - 14, 64, 6,
                    *(0x0A000000 + number, 0xC0000201)[::step], *(40000, 443)[::step], 0x50,
                    flags) + bytes(payload))
                whole += RECORD_HEADER_BYTES + length
                if kept[back] < LIMIT_BYTES or flags & FIN:
                    kept[back] += length
                    cut += RECORD_HEADER_BYTES + length
            untouched += whole - cut == saved
    return whole, cut, untouched


def disk_row(bench):
    source, target = bench.directory / "mix.pcap", bench.directory / "cut.pcap"
    whole, expected, untouched = write_mix(source)
    execute(bench.build / "rcap", "-r", source, "--cutoff", LIMIT_BYTES, "-w", target)
    written = target.stat().st_size
    source.unlink()
    target.unlink()
    return Row("Disk for a simulated heavy-tailed mix with cutoff 20kB, MB",
               {"rcap": [written / 1e6], "no cut-off": [whole / 1e6]},
               faults=[f"{written} bytes written, not {expected}"] * (written != expected),
               notes=[f"{untouched / CONNECTIONS:.1%} of the connections are whole"])


def run(bench):
    print("Cut-off", file=sys.stderr)
    samples = sample(bench, "cutoff")
    added = [ns - plain for ns, plain in zip(samples["cutoff"], samples["plain"])]
    return [
        Row("Time that a cut-off with a million flows adds to a packet, ns",
            {"rcap": added, "drain loop": samples["plain"]},
            Target(f"<= {LOOPS_MAX} loops", operator.ge, 1 / LOOPS_MAX, on_ratio=True)),
        Row("Memory for both directions of a flow, bytes", {"rcap": samples["state"]},
            under(STATE_BYTES_MAX)),
        disk_row(bench),
    ]
