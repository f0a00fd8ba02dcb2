"""Many rules beside few: the time to load 10,000 five-tuples, and what each packet then costs.

A third of the capture belongs to 10 flows, a third to 10,000 others, and the rest to 10,000 that
no rule names. So a rule for each of the 10 matches the same share as one for each of the 10,000.
A packet's cost is the time of `rcap run -r`, less that of the same run on an empty capture.
"""
import json
import random
import shutil
import struct
import time

from ..report import Row, under
from ..rig import execute

FEW, MANY = 10, 10_000
FLOWS = {FEW: range(FEW), MANY: range(FEW, FEW + MANY), None: range(FEW + MANY, FEW + 2 * MANY)}
PACKETS = 12_000_000
BLOCK_PACKETS = 6 * MANY
FRAME_BYTES = 64
LOAD_LIMIT_S, GROWTH_LIMIT = 1, 3
# Counting shows the classifier with the least else; capturing is what users do.
ACTIONS = {"count": "counting", "capture": "writing"}


def five_tuple(flow):
    """The protocol, the last byte of each address, and the ports."""
    draw = random.Random(flow).randrange
    return 6 if flow % 2 else 17, draw(256), draw(256), 1024 + flow, draw(1, 1024)


def build_rule(action, flow):
    protocol, src, dst, src_port, dst_port = five_tuple(flow)
    return (f"{action} flows: {'tcp' if protocol == 6 else 'udp'} and src host 192.0.2.{src} and "
            f"dst host 198.51.100.{dst} and src port {src_port} and dst port {dst_port}\n")


def build_record(flow):
    protocol, src, dst, *ports = five_tuple(flow)
    ip = struct.pack("!BBHIBBH8B", 0x45, 0, FRAME_BYTES - 14, 0, 64, protocol, 0,
                     192, 0, 2, src, 198, 51, 100, dst)
    frame = (bytes(12) + b"\x08\x00" + ip + struct.pack("!2H", *ports)).ljust(FRAME_BYTES, b"\0")
    return struct.pack("=4I", 1_700_000_000, 0, FRAME_BYTES, FRAME_BYTES) + frame


def write_capture(path, blocks):
    flows = [group[i % len(group)] for group in FLOWS.values() for i in range(BLOCK_PACKETS // 3)]
    random.Random(0).shuffle(flows)
    records = {flow: build_record(flow) for flow in set(flows)}
    block = b"".join(records[flow] for flow in flows)
    with path.open("wb") as file:
        file.write(struct.pack("=IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 1))
        for _ in range(blocks):
            file.write(block)
    execute("sync", "--data", path)


def time_run(bench, rules, capture):
    """Returns the seconds that it took, and each rule's hits."""
    outputs, stats = bench.directory / "outputs", bench.directory / "stats.json"
    outputs.mkdir()
    start = time.perf_counter()
    execute(bench.build / "rcap", "run", rules, "-r", capture, "--directory", outputs,
            "--stats", stats)
    elapsed_s = time.perf_counter() - start
    shutil.rmtree(outputs)
    return elapsed_s, [rule["hits"] for rule in json.loads(stats.read_text())["rules"]]


def compare(bench, action, empty, capture, packets):
    rules, faults = bench.directory / "bench.rules", set()

    def measure(count):
        rules.write_text("".join(build_rule(action, flow) for flow in FLOWS[count]))
        load_s, _ = time_run(bench, rules, empty)
        whole_s, hits = time_run(bench, rules, capture)
        if hits != [packets // 3 // count] * count:
            faults.add(f"the {count:,} rules did not each match their own flow")
        if whole_s <= load_s:
            faults.add("the capture is too short to be timed beside the loading")
        return load_s, (whole_s - load_s) * 1e9 / packets

    title = ACTIONS[action]
    results = bench.alternate(f"Rules, {title}", [FEW, MANY], measure)
    costs = {count: [cost for _, cost in runs] for count, runs in results.items()}
    growth = [many / few for few, many in zip(costs[FEW], costs[MANY])]
    return [Row(f"Loading {MANY:,} rules, {title}, s",
                {"rcap": [load_s for load_s, _ in results[MANY]]}, under(LOAD_LIMIT_S)),
            *(Row(f"{count:,} rules, {title}, ns/packet", {"rcap": runs})
              for count, runs in costs.items()),
            Row(f"Cost of {MANY:,} rules over {FEW}, {title}", {"rcap": growth},
                under(GROWTH_LIMIT), faults=sorted(faults))]


def run(bench):
    empty, capture = bench.directory / "empty.pcap", bench.directory / "flows.pcap"
    blocks = max(1, round(PACKETS * bench.scale / BLOCK_PACKETS))
    write_capture(empty, 0)
    write_capture(capture, blocks)
    rows = [row for action in ACTIONS
            for row in compare(bench, action, empty, capture, blocks * BLOCK_PACKETS)]
    for path in bench.directory.iterdir():
        path.unlink()
    return rows
