"""rcap flows: from a capture beside tshark and nfpcapd, and from flow files beside DuckDB.

Times are of the whole process, with the input in the page cache. All must find the same packets.
"""
import json
import re
import shutil
import struct
import subprocess
import time

from ..report import Row, times_better
from ..rig import BenchError, execute

HEADER = struct.pack("=IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 1)
START_S = 1_700_000_040
CAPTURE_BYTES, CAPTURE_FLOWS, FRAME_BYTES = 10**9, 10_000, 600
RECORDS, RECORDS_A_MINUTE = 10**7, 100_000
ADDRESS = "10.0.0.77"


def build_record(number, flow, frame_bytes, is_reply):
    """Each client has ten flows."""
    ends = [(struct.pack("!I", 0x0A000000 + flow // 10), 40000 + flow % 20000),
            (bytes([192, 0, 2, flow % 200]), 5201)]
    (src, sport), (dst, dport) = ends[::-1] if is_reply else ends
    ip = struct.pack("!BBHIBBH", 0x45, 0, frame_bytes - 14, 0, 64, 17, 0) + src + dst
    udp = struct.pack("!4H", sport, dport, frame_bytes - 34, 0)
    frame = (bytes(12) + b"\x08\x00" + ip + udp).ljust(frame_bytes, b"x")
    return struct.pack("=4I", 0, number, frame_bytes, frame_bytes) + frame


def write_capture(file, records, rounds, period_s):
    block, size = bytearray(b"".join(records)), len(records[0])
    file.write(HEADER)
    for number in range(rounds):
        for at, byte in enumerate(struct.pack("=I", START_S + number * period_s)):
            block[at::size] = bytes([byte]) * len(records)
        file.write(block)


def compare(bench, title, programs, expected, target):
    """Each program is a function that runs it, and one that finds its packets in the output."""
    faults = set()

    def measure(name):
        run, count = programs[name]
        start = time.perf_counter()
        output = run()
        elapsed_s = time.perf_counter() - start
        if (found := count(output)) != expected:
            faults.add(f"{name} found {found} packets of {expected}")
        return elapsed_s * 1000

    return Row(f"{title}, ms", bench.alternate(title, list(programs), measure), target,
               faults=sorted(faults))


def rcap_flows(bench, *args):
    return (lambda: execute(bench.build / "rcap", "flows", "--json", *args),
            lambda output: sum(row["packets"] + row["reverse_packets"]
                               for row in map(json.loads, output.splitlines())))


def from_capture(bench):
    source, flows = bench.directory / "in.pcap", bench.directory / "nfpcapd"
    records = [build_record(number, number % CAPTURE_FLOWS, FRAME_BYTES, number >= CAPTURE_FLOWS)
               for number in range(2 * CAPTURE_FLOWS)]
    rounds = max(1, round(CAPTURE_BYTES * bench.scale / sum(map(len, records))))
    with source.open("wb") as file:
        write_capture(file, records, rounds, 1)
    execute("sync", "--data", source)

    def run_nfpcapd():
        flows.mkdir()
        execute("nfpcapd", "-r", source, "-w", flows)

    def count_nfpcapd(_):
        totals = execute("nfdump", "-R", flows, "-I")
        shutil.rmtree(flows)
        return int(re.search(r"^Packets: (\d+)", totals, re.MULTILINE)[1])

    tshark = (lambda: execute("tshark", "-n", "-q", "-r", source, "-z", "conv,udp"),
              lambda output: sum(int(line.split()[9]) for line in output.splitlines()
                                 if "<->" in line))
    rows = [compare(bench, f"Flows from a capture of 1 GB, beside {name}",
                    {"rcap": rcap_flows(bench, "-r", source), name: peer}, rounds * len(records),
                    times_better(factor))
            for name, peer, factor in [("tshark", tshark, 20),
                                       ("nfpcapd", (run_nfpcapd, count_nfpcapd), 1)]]
    source.unlink()
    return rows


def record_flows(bench, compressed):
    """The recording, and how many packets ADDRESS has in it."""
    rules, directory = bench.directory / "flows.rules", bench.directory / "recording"
    minutes = max(1, round(RECORDS * bench.scale / RECORDS_A_MINUTE))
    directory.mkdir()
    rules.write_text(f'directory "{directory}"\ncapture conns: any\n'
                     f"output conns flows rotate 5m{' compress zstd' * compressed}\n")
    with subprocess.Popen([bench.build / "rcap", "run", rules, "-r", "-"], stdin=subprocess.PIPE,
                          stderr=subprocess.PIPE) as rcap:
        with rcap.stdin:
            write_capture(rcap.stdin, [build_record(flow, flow, 60, False)
                                       for flow in range(RECORDS_A_MINUTE)], minutes, 60)
        if rcap.wait():
            raise BenchError(f"rcap made no flow files:\n{rcap.stderr.read().decode()}")
    execute("sync", "--file-system", directory)
    return directory, 10 * minutes


def from_flow_files(bench, compressed):
    directory, packets = record_flows(bench, compressed)
    query = (f"SELECT sum(packets + reverse_packets) FROM read_ndjson('{directory}/conns/*.jsonl"
             f"{'.zst' * compressed}') WHERE src = '{ADDRESS}' OR dst = '{ADDRESS}'")
    duckdb = bench.build / "fetched/duckdb/bin/duckdb"
    row = compare(
        bench, f"One address among ten million {'compressed' if compressed else 'plain'} records",
        {"rcap": rcap_flows(bench, "-r", directory, "host", ADDRESS),
         "DuckDB": (lambda: execute(duckdb, "-csv", "-noheader", "-c", query), int)},
        packets, times_better(1))
    shutil.rmtree(directory)
    return row


def run(bench):
    return [*from_capture(bench), from_flow_files(bench, False), from_flow_files(bench, True)]
