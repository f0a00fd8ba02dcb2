"""The RDMA report, beside tshark extracting the fields that it is made from; and its memory."""
import json
import struct
import time
from collections import Counter

from ..report import Row, times_better, under
from ..rig import execute

FRAMES, CONNECTIONS, MTU = 500_000, 64, 1024
CONNECTIONS_MAX, LIMIT_MB = 1_000_000, 700
WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST, ACK = 6, 7, 8, 17
ACKED, SEQUENCE_ERROR = 0x1F, 0x60
FIELDS = ("infiniband.bth.opcode", "infiniband.aeth.syndrome", "infiniband.bth.destqp",
          "infiniband.bth.psn", "infiniband.bth.a", "infiniband.reth.dmalen", "frame.time_epoch",
          "frame.len", "ip.src", "ip.dst", "ip.dsfield.ecn")
HOSTS = bytes([192, 0, 2, 1]), bytes([192, 0, 2, 2])


def build_frame(connection, opcode, psn, body):
    source, destination = reversed(HOSTS) if opcode == ACK else HOSTS
    bth = struct.pack("!BBHII", opcode, 0, 0xFFFF, 16 + connection,
                      (opcode == WRITE_LAST) << 31 | psn % 2**24)
    udp = struct.pack("!4H", 49152 + connection, 4791, 24 + len(body), 0) + bth + body + bytes(4)
    ip = struct.pack("!BBHIBBH", 0x45, 2, 20 + len(udp), 0, 64, 17, 0) + source + destination
    return bytes(12) + b"\x08\x00" + ip + udp


def build_write(number):
    """A WRITE of four packets, and its ACK. One in a hundred draws a NAK and is sent again."""
    connection = number % CONNECTIONS
    psn = connection * 100_000 + number // CONNECTIONS * 4
    frames = [build_frame(connection, opcode, psn + i, bytes(MTU + 16 * (i == 0)))
              for i, opcode in enumerate((WRITE_FIRST, WRITE_MIDDLE, WRITE_MIDDLE, WRITE_LAST))]
    if number % 100 == 99:
        frames += [build_frame(connection, ACK, psn, bytes([SEQUENCE_ERROR, 0, 0, 0])), *frames]
    return [*frames, build_frame(connection, ACK, psn + 3, bytes([ACKED, 0, 0, 0]))]


def write_capture(path, least, snaplen):
    count = number = 0
    with path.open("wb") as file:
        file.write(struct.pack("=IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, snaplen, 1))
        while count < least:
            for frame in build_write(number):
                file.write(struct.pack("=4I", *divmod(1_700_000_000 * 10**6 + count, 10**6),
                                       min(len(frame), snaplen), len(frame)) + frame[:snaplen])
                count += 1
            number += 1
    execute("sync", "--data", path)
    return count


def write_allreduce(bench, path, count, hosts):
    """Simulated, with adaptive routing and a slow host. Returns the truth about it."""
    truth = json.loads(execute(bench.tool("allreduce"), "-e", "-s3", "-fslow_receiver",
                               f"-H{hosts}", f"-n{count}", path))
    execute("sync", "--data", path)
    return truth


def write_crowd(path, count):
    """The most that the tables can hold: each connection has both directions and its own hosts."""
    frames = [build_frame(0, opcode, 0, bytes(4)) for opcode in (WRITE_LAST, ACK)]
    with path.open("wb") as file:
        file.write(struct.pack("=IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 128, 1))
        for number in range(count):
            ends = [struct.pack("!I", 0x0A000000 + 2 * number + side) for side in (0, 1)]
            for frame, (source, destination) in zip(frames, (ends, ends[::-1])):
                file.write(struct.pack("=4I", 1_700_000_000, number, len(frame), len(frame)) +
                           frame[:26] + source + destination + frame[34:])


def agree(report, extracted):
    totals = json.loads(report)["totals"]
    opcodes, syndromes = zip(*(line.split("\t")[:2] for line in extracted.splitlines()))
    return (totals["opcodes"] == Counter(filter(None, opcodes)) and
            totals["naks"] == syndromes.count(str(SEQUENCE_ERROR)))


def compare(bench, title, source, count):
    outputs = {}
    commands = {
        "rcap": [bench.build / "rcap", "rdma", "--json"],
        "tshark": ["tshark", "-n", "-T", "fields", *(f"-e{field}" for field in FIELDS)],
    }

    def measure(program):
        start = time.perf_counter()
        outputs[program] = execute(*commands[program], "-r", source)
        return (time.perf_counter() - start) * 1e9 / count

    samples = bench.alternate(f"RDMA report, {title}", list(commands), measure)
    source.unlink()
    right = agree(outputs["rcap"], outputs["tshark"])
    return Row(f"RDMA report, {title}, ns/packet", samples, times_better(100),
               faults=[] if right else ["rcap's counts are not tshark's"])


def weigh(bench, title, source, connections):
    """GNU time forks rcap from a small process; Python's own size would count as rcap's peak."""
    peak, faults = bench.directory / "peak", set()

    def measure(_):
        report = execute("time", "--format=%M", f"--output={peak}", bench.build / "rcap", "rdma",
                         "-r", source)
        if f" {connections} connection" not in report:
            faults.add(f"rcap did not find {connections} connections")
        return int(peak.read_text()) * 1024 / 1e6

    samples = bench.alternate(f"RDMA report's memory, {title}", ["rcap"], measure)
    source.unlink()
    return Row(f"RDMA report, {title}, peak MB", samples, under(LIMIT_MB), faults=faults)


def run(bench):
    source = bench.directory / "in.pcap"
    frames, crowd = (max(1, round(count * bench.scale)) for count in (FRAMES, CONNECTIONS_MAX))
    rows = [compare(bench, title, source, write_capture(source, frames, snaplen))
            for title, snaplen in (("whole packets", 262144), ("headers only", 128))]
    truth = write_allreduce(bench, source, frames, hosts=64)
    rows.append(compare(bench, "simulated all-reduce", source, truth["packets"]))
    truth = write_allreduce(bench, source, max(frames, FRAMES // 2), hosts=256)
    rows.append(weigh(bench, "simulated all-reduce of 256 hosts", source, len(truth["pairs"])))
    write_crowd(source, crowd)
    return [*rows, weigh(bench, f"{crowd:,} connections", source, crowd)]
