"""What ten times the input costs: rcap's CPU time and peak memory at N, and at 10 N.

A case writes its input, and returns rcap's arguments and what shows that all the work was done.
Start-up is included, as it is for a user. Files lie in memory, so that no disk takes part.
"""
import json
import os
import random
import shutil
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from . import rdma
from ..report import Row, under
from ..rig import BenchError, execute
from ..usage import peak_memory_mib, process_cpu_ns

FACTOR = 10
EPOCH_S = 1_700_000_000
HEADER = struct.pack("=IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 1)


def address(number):
    """Distinct, and scattered."""
    return (number * 2654435761 % 2**32).to_bytes(4, "big")


def host(number):
    return ".".join(map(str, address(number)))


def record(frame, time_us=0):
    seconds, microseconds = divmod(time_us, 10**6)
    return struct.pack("=4I", EPOCH_S + seconds, microseconds, len(frame), len(frame)) + frame


def datagram(source):
    ip = struct.pack("!BBHIBBH", 0x45, 0, 46, 0, 64, 17, 0) + address(source) + bytes(4)
    return (bytes(12) + b"\x08\x00" + ip + struct.pack("!4H", 9, 9, 26, 0)).ljust(60, b"\0")


def write_capture(path, records):
    path.write_bytes(HEADER + b"".join(records))
    return path


def rule_lines(action, count):
    return "".join(f"{action.format(n)}: udp and src host {host(n)}\n" for n in range(count))


def split(directory, rules, count):
    """One packet from each of `count` hosts meets the rules."""
    (directory / "rules").write_text(rules)
    write_capture(directory / "in", (record(datagram(n)) for n in range(count)))
    return ["run", "rules", "-r", "in", "--directory", "out", "--stats", "-"]


def rules(directory, count):
    return split(directory, rule_lines("capture all stop", count), count), f'"written": {count},'


def outputs(directory, count):
    return split(directory, rule_lines("capture o{}", count), count), f'"matched": {count},'


def members(directory, count):
    text = f"set all {{ {' '.join(map(host, range(count)))} }}\ncapture all: host $all\n"
    return split(directory, text, count), f'"written": {count},'


def sets(directory, count):
    text = "".join(f"set s{n} {{ {host(n)} {host(count + n)} }}\ncapture all: src host $s{n}\n"
                   for n in range(count))
    return split(directory, text, count), f'"written": {count},'


def write_files(directory, count, times_us):
    (directory / "in").mkdir()
    for n in range(count):
        write_capture(directory / f"in/{n}.pcap", (record(datagram(n), at) for at in times_us(n)))


def files(directory, count):
    write_files(directory, count, lambda n: [n])
    return ["-r", "in", "--count"], f"{count} packet"


def overlapping_files(directory, count):
    write_files(directory, count, lambda n: range(n, 10 * count, count))
    return ["-r", "in", "--count"], f"{10 * count} packets"


def ring(directory, count):
    """Before it starts, rcap makes sure that no file of the ring is an input."""
    write_files(directory, count, lambda n: [n])
    (directory / "list").write_text("".join(f"in/{n}.pcap\n" for n in range(count)))
    for n in range(count):
        write_capture(directory / f"ring{n:0{len(str(count - 1))}}", [])
    return ["-V", "list", "-C", 1, "-W", count, "-w", "ring", "--count"], f"{count} packet"


def rotation(directory, count):
    """Each name is wanted again every minute."""
    write_capture(directory / "in", (record(datagram(n), n * 10**6) for n in range(count)))
    return ["-r", "in", "-G", 1, "-w", "out/%S-", "--count"], f"{count} packet"


def packets(directory, count):
    write_capture(directory / "in", [record(datagram(0)) * count])
    return ["-r", "in", "-w", "/dev/null", "--count", "udp"], f"{count} packet"


def write_flows(directory, count):
    """A packet each, a microsecond apart."""
    write_capture(directory / "in", (record(datagram(n), n) for n in range(count)))


def indexed_flows(directory, count):
    write_flows(directory, count)
    return ["index", "--force", "in"], "indexed 1 file"


def connections(directory, count):
    write_capture(directory / "in", (
        record(rdma.build_frame(0, opcode, n, bytes(4)).replace(rdma.HOSTS[0], address(n + 1)), n)
        for n in range(count) for opcode in (rdma.WRITE_LAST, rdma.ACK)))
    return ["rdma", "-r", "in", "--json"], f'"connections": {count},'


def read_flows(*flags):
    def case(directory, count):
        write_flows(directory, count)
        return ["-r", "in", *flags, "-w", "/dev/null", "--count"], f"{count} packet"

    return case


def metered_flows(directory, count):
    return split(directory, "output o flows\ncapture o: udp\n", count), f'"written": {count},'


def listed_flows(directory, count):
    write_flows(directory, count)
    return ["flows", "-r", "in", "--top", 1], f"{count} packets"


def firings(directory, count):
    """Each has a window and a file of its own."""
    write_capture(directory / "in", (record(datagram(n), n * 10**6) for n in range(count)))
    (directory / "rules").write_text(
        "output o before 1ms memory 4MiB\ncapture o: udp\ntrigger o: udp\n")
    return ["run", "rules", "-r", "in", "--directory", "out", "--stats", "-"], f'"written":{count},'


def first_fragments(*arguments):
    """Of VXLAN packets, whose other fragments never come."""
    def case(directory, count):
        rest = struct.pack("!4H2I", 9, 4789, 2000, 0, 1 << 27, 0) + datagram(0)[:48]
        head = bytes(12) + struct.pack("!HBBHIBBH", 0x0800, 0x45, 0, 84, 0x2000, 64, 17, 0)
        write_capture(directory / "in",
                      (record(head + address(n) + bytes(4) + rest, n) for n in range(count)))
        return ["-r", "in", "-w", "/dev/null", "--count", *arguments], f"{count} packet"

    return case


def gaps(directory, count):
    """Every other PSN of one QP is missing."""
    write_capture(directory / "in", (record(rdma.build_frame(0, rdma.WRITE_LAST, 2 * n, b""), n)
                                     for n in range(count)))
    return ["rdma", "-r", "in", "--json"], f'"packets": {count},'


def compared_connections(directory, count):
    """A second point has every packet too."""
    arguments, proof = connections(directory, count)
    shutil.copy(directory / "in", directory / "far")
    return [*arguments, "-r", "far"], proof


def run_once(bench, directory, arguments, proof):
    """GNU time forks rcap from a small process; Python's own size would count as rcap's peak."""
    shutil.rmtree(directory / "out", ignore_errors=True)
    command = ["time", "--format=%M", "--output=peak", bench.build / "rcap", *arguments]
    with (directory / "log").open("w+") as log:
        process = subprocess.Popen(map(str, command), cwd=directory, stdin=subprocess.DEVNULL,
                                   stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        log.seek(0)
        said = log.read()
    if process.returncode or proof.replace(" ", "") not in said.replace(" ", ""):
        raise BenchError(f"rcap {' '.join(map(str, arguments))} lacks {proof}:\n{said[:2000]}")
    return usage.ru_utime + usage.ru_stime, int((directory / "peak").read_text()) / 1024


def reloading(directory, count):
    """A hundredth of the rules have outputs of their own."""
    (directory / "rules").write_text(rule_lines("capture o{}", count // 100) +
                                     rule_lines("count c{}", count - count // 100))
    return lambda stats: len(stats["rules"]) == count


def retention(directory, count):
    """A reload finds files whose times are out of order, and removes half."""
    (directory / "rules").write_text(f"output old keep {count // 2 + 1} files\ncapture old: udp\n")
    (directory / "out/old").mkdir(parents=True)
    for sequence, offset_s in enumerate(random.Random(0).sample(range(count), count), 1):
        start = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(EPOCH_S + offset_s))
        name = directory / f"out/old/old-{start}-{sequence:08}.pcap"
        write_capture(name, [])
        name.with_suffix(".pcap.json").write_text("{}")
    return lambda stats: stats["outputs"]["old"]["files"]["removed"] >= count - count // 2 - 1


def reload_once(bench, directory, case, count):
    """The cost of a reload from one rule to the case's, and of the status that follows."""
    shutil.rmtree(directory)
    directory.mkdir()
    (directory / "rules").write_text("count none: udp\n")
    control = ["--control", directory / "control"]
    run = ["run", directory / "rules", "--directory", directory / "out", "--queues", 1, *control]
    with bench.recording("rcap", subcommand=run) as recording:
        is_done = case(directory, count)
        execute("chmod", "-R", "a+rwX", directory)
        before_ns = process_cpu_ns(recording.pid)
        execute(bench.build / "rcap", "reload", *control)
        stats = json.loads(execute(bench.build / "rcap", "status", "--json", *control))
        cost = (process_cpu_ns(recording.pid) - before_ns) / 1e9, peak_memory_mib(recording.pid)
        if not is_done(stats):
            recording.fail(f"left part of {case.__name__} undone")
        recording.stop()
    return cost


# What grows, and the smaller count.
CASES = {
    "rules": (rules, 2000), "outputs": (outputs, 100), "set members": (members, 5000),
    "sets": (sets, 300), "files in a directory": (files, 1000),
    "files that overlap": (overlapping_files, 300), "inputs and ring files": (ring, 300),
    "files written": (rotation, 1000), "packets": (packets, 400_000),
    "flows to index": (indexed_flows, 50_000), "RDMA connections": (connections, 3000),
    "RDMA connections at two points": (compared_connections, 3000),
    "gaps in a QP's PSNs": (gaps, 16_000),
    "packets in dedup's window": (read_flows("--dedup", "10s"), 50_000),
    "flows to cut off": (read_flows("--cutoff", "1KiB"), 50_000),
    "flows to meter": (metered_flows, 50_000), "flows to list": (listed_flows, 50_000),
    "datagrams to put together": (first_fragments("--decap", "vxlan"), 8000),
    "datagrams to follow": (first_fragments("port 9"), 16_000), "firings": (firings, 100),
}
RELOADS = {"rules to reload": (reloading, 1000), "retained files": (retention, 500)}


def compare(bench, scratch, what, case, count):
    few = max(10, round(count * bench.scale))
    many, prepared = FACTOR * few, {}
    for size in few, many:
        (directory := scratch / str(size)).mkdir()
        prepared[size] = case(directory, size) if what in CASES else None

    def measure(size):
        if what in CASES:
            return run_once(bench, scratch / str(size), *prepared[size])
        return reload_once(bench, scratch / str(size), case, size)

    results = bench.alternate(f"Scaling, {what}", [few, many], measure)
    rows = []
    for column, (cost, unit) in enumerate([("CPU", "s"), ("Peak memory", "MiB")]):
        small, large = (median(run[column] for run in results[size]) for size in (few, many))
        rows.append(Row(f"{cost}, {many:,} {what} over {few:,}", {"rcap": [large / small]},
                        under(FACTOR), notes=[f"{large:.3g} over {small:.3g} {unit}"]))
    return rows


def run(bench):
    rows = []
    for what, (case, count) in {**CASES, **RELOADS}.items():
        with tempfile.TemporaryDirectory(prefix="rcap-bench-", dir="/dev/shm") as scratch:
            os.chmod(scratch, 0o755)
            rows += compare(bench, Path(scratch), what, case, count)
    return rows
