"""What `inner` and `tunnel id` cost for each packet, with few and with many rules or members.

The capture is that of the rules benchmark, with each flow in GENEVE and a VNI of its own. libpcap
can look into GENEVE too, so the peer is rcap with libpcap's `geneve and ...`.
"""
import random
import struct

from ..report import Row, under
from ..rig import execute
from .rules import (BLOCK_PACKETS, FEW, FLOWS, GROWTH_LIMIT, MANY, build_record, build_rule,
                    five_tuple, time_run)

PACKETS = 6_000_000
RECORD_HEADER_BYTES = 16


def build_tunnel(flow):
    inner = build_record(flow)[RECORD_HEADER_BYTES:]
    frame = struct.pack("!12xHBxH4xBBxxII4HxxHI", 0x0800, 0x45, 36 + len(inner), 64, 17, 1, 2,
                        49152, 6081, 16 + len(inner), 0, 0x6558, flow << 8) + inner
    return struct.pack("=4I", 1_700_000_000, 0, len(frame), len(frame)) + frame


def write_capture(path, blocks):
    flows = [group[i % len(group)] for group in FLOWS.values() for i in range(BLOCK_PACKETS // 3)]
    random.Random(0).shuffle(flows)
    block = b"".join(map(build_tunnel, flows))
    path.write_bytes(struct.pack("=IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 1) + block * blocks)
    execute("sync", "--data", path)


def with_set(test, members):
    return f"set them {{ {' '.join(map(str, members))} }}\ncount flows: {test}\n"


# Each selects a third of the packets.
PORTS = f"src portrange {five_tuple(0)[3]}-{five_tuple(FEW - 1)[3]}"
ONE_FILTER = {"rcap": f"count flows: inner ({PORTS})\n",
              "libpcap's geneve": f"count flows: geneve and {PORTS}\n"}
GROWING = {
    "rules with inner": lambda flows: "".join(
        build_rule("count", flow).replace(": ", ": inner (").replace("\n", ")\n")
        for flow in flows),
    "rules with tunnel id": lambda flows: "".join(
        f"count flows: tunnel id {flow}\n" for flow in flows),
    "members within inner": lambda flows: with_set(
        "inner (src port $them)", (five_tuple(flow)[3] for flow in flows)),
    "members of tunnel id": lambda flows: with_set("tunnel id $them", flows),
}


def run(bench):
    empty, capture = bench.directory / "empty.pcap", bench.directory / "tunnels.pcap"
    rules, faults = bench.directory / "bench.rules", set()
    packets = max(1, round(PACKETS * bench.scale / BLOCK_PACKETS)) * BLOCK_PACKETS
    write_capture(empty, 0)
    write_capture(capture, packets // BLOCK_PACKETS)

    def measure(text):
        rules.write_text(text)
        load_s, _ = time_run(bench, rules, empty)
        whole_s, hits = time_run(bench, rules, capture)
        if sum(hits) != packets // 3:
            faults.add(f"{sum(hits):,} packets matched, and not {packets // 3:,}")
        return (whole_s - load_s) * 1e9 / packets

    costs = bench.alternate("One inner filter", list(ONE_FILTER),
                            lambda name: measure(ONE_FILTER[name]))
    rows = [Row("Reading with one filter on the inner packet, ns/packet", costs,
                faults=sorted(faults))]
    for title, build in GROWING.items():
        faults.clear()
        costs = bench.alternate(title, [FEW, MANY], lambda count: measure(build(FLOWS[count])))
        growth = [many / few for few, many in zip(costs[FEW], costs[MANY])]
        rows.append(Row(f"Cost of {MANY:,} {title} over {FEW}", {"rcap": growth},
                        under(GROWTH_LIMIT), faults=sorted(faults)))
    for path in bench.directory.iterdir():
        path.unlink()
    return rows
