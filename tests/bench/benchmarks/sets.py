"""Whether a sender can slow a worker down: the worst frame for a large set, beside an ordinary one.

For each filter, tests/bench/sets times the classifier on many odd frames, cut at every length, and
checks its answers against libpcap's. A frame's cost is then the time that `rcap run -r` reports for
a capture of nothing else, less that for an empty one. Frames that are headers from end to end are
compared with a plain one of their own size.
"""
import json
import random
import struct
from collections import namedtuple
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from statistics import median

from ..report import Row, under
from ..rig import execute

MEMBERS = 20_000
PACKETS = 2_000_000
BLOCK_PACKETS = 10_000
LONG_BYTES = 1514
RATIO_LIMIT = 10

Sample = namedtuple("Sample", "data length matches name")


def host(i):
    """Each even address near those of the frames, in both IP versions."""
    low = 0x0A000000 + i // 2 * 2
    return IPv4Address(low) if i % 2 else IPv6Address(0x20010DB8 << 96 | low)


def net(i):
    """Half are such hosts, and the others prefixes of every length."""
    draw = random.Random(i).randrange
    if i < MEMBERS // 2:
        return host(i)
    if i % 2:
        return IPv4Network((draw(1 << 31, 1 << 32), draw(8, 33)), strict=False)
    return IPv6Network((0x2A << 120 | draw(1 << 120), draw(16, 129)), strict=False)


def even(i):
    return 2 * i


FILTERS = {
    "host $s": host,
    "not host $s": host,
    "vlan and vlan and host $s": host,
    "net $s": net,
    "port $s": even,
    "portrange $s": lambda i: f"{10_000 + i}-{10_000 + i + i * 7 % 5000}",
    "ether host $s": lambda i: "2:0:a:0:{:x}:{:x}".format(*divmod(2 * i, 256)),
    "vlan $s": lambda i: 2 * i % 4096,
    "mpls $s": even,
    "greater $s": lambda i: 200 + i,
    "ip[2:2] = $s": even,
    "proto $s": lambda i: 100 + i % 150,
    "protochain $s": lambda i: 100 + i % 150,
}


def build_long_frames():
    """Of one size, and all to a member of `host $s`."""
    ipv4 = b"\x08\x00" + struct.pack("!B8xB2x4x", 0x45, 17) + host(1).packed + bytes(8)
    ipv6 = b"\x86\xdd" + struct.pack("!B5xBx16x", 0x60, 60) + host(0).packed
    headers = {"plain": ipv4, "367 tags": b"\x81\x00\x00\x01" * 367 + ipv4,
               "182 IPv6 extension headers": ipv6 + struct.pack("B7x", 60) * 182}
    return [Sample((bytes(12) + rest).ljust(LONG_BYTES, b"\0"), LONG_BYTES, True, name)
            for name, rest in headers.items()]


def find_frames(bench, rules):
    """The ordinary frame, and the worst."""
    lines = execute(bench.build / "tests/bench/sets", rules).splitlines()
    return [Sample(bytes.fromhex(data), int(length), int(matches),
                   f"{name}, {len(data) // 2} of {length} bytes")
            for data, length, matches, name in (line.split(",") for line in lines)]


def write_capture(path, sample, blocks):
    record = struct.pack("=4I", 1_700_000_000, 0, len(sample.data), sample.length) + sample.data
    with path.open("wb") as file:
        file.write(struct.pack("=IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 1))
        for _ in range(blocks):
            file.write(record * BLOCK_PACKETS)
    execute("sync", "--data", path)


def replay(bench, rules, name):
    """Returns the milliseconds that it took once the rules were loaded, and the rule's hits."""
    stats = bench.directory / "stats.json"
    execute(bench.build / "rcap", "run", rules, "-r", bench.directory / name,
            "--directory", bench.directory, "--stats", stats)
    report = json.loads(stats.read_text())
    return report["elapsed_ms"], report["rules"][0]["hits"]


def compare(bench, text, rules, samples, packets, faults):
    """For each sample but the first: its cost over the first's in each run, and a note."""
    blocks = max(1, round(packets * bench.scale / BLOCK_PACKETS))
    packets = blocks * BLOCK_PACKETS
    write_capture(bench.directory / "empty.pcap", samples[0], 0)
    for number, sample in enumerate(samples):
        write_capture(bench.directory / f"{number}.pcap", sample, blocks)
    idle_ms, _ = replay(bench, rules, "empty.pcap")

    def measure(number):
        elapsed_ms, hits = replay(bench, rules, f"{number}.pcap")
        if hits != packets * samples[number].matches:
            faults.add(f"`{text}` gave the wrong count for {samples[number].name}")
        if elapsed_ms <= idle_ms:
            faults.add("the capture is too short to be timed")
        return max(elapsed_ms - idle_ms, 1) * 1e6 / packets

    usual, *others = bench.alternate(f"Sets, {text}", list(range(len(samples))), measure).values()
    return [([slow / quick for quick, slow in zip(usual, costs)],
             f"`{text}`: {median(usual):.0f} ns, and {median(costs):.0f} for {sample.name}")
            for sample, costs in zip(samples[1:], others)]


def run(bench):
    rules, results, faults = bench.directory / "bench.rules", [], set()
    for text, member in FILTERS.items():
        members = " ".join(str(member(i)) for i in range(MEMBERS))
        rules.write_text(f"set s {{ {members} }}\ncount c: {text}\n")
        results += compare(bench, text, rules, find_frames(bench, rules), PACKETS, faults)
        if text == "host $s":
            results += compare(bench, text, rules, build_long_frames(), PACKETS // 5, faults)
    for path in bench.directory.iterdir():
        path.unlink()
    ratios, notes = zip(*results)
    return [Row(f"The worst frame for a set of {MEMBERS:,} members",
                {"rcap": [max(of_run) for of_run in zip(*ratios)]}, under(RATIO_LIMIT),
                faults=sorted(faults), notes=notes)]
