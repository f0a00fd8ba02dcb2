"""What each recorder costs Debian's ClickHouse, for sizing a fleet.

The records have random ends and sizes, so they compress worse than most. Each day's file fills one
granule of the server's index, which is the least that a search reads of a partition.
"""
import os
import random
import shutil
import struct
from pathlib import Path

from ..report import Row
from ..rig import BenchError, execute
from . import fleet_search, flow_search

RECORDERS, DAYS, RECORDS_A_DAY = 20, 10, 4096
ADDRESS = "10.0.0.77"


def random_flow(rng, time_s, client):
    """A request and its reply, of which only the headers are captured."""
    ends = [(client, rng.randrange(32768, 61000)),
            (0x0A010000 + rng.getrandbits(16), rng.choice([53, 80, 443, 5432]))]
    for (src, sport), (dst, dport) in ends, ends[::-1]:
        size = rng.randrange(60, 60000)
        yield (time_s, rng.randrange(10**6), size, bytes(12) + struct.pack(
            "!HBBHIBBHII4H", 0x800, 0x45, 0, size - 14, 0, 64, 17, 0, src, dst, sport, dport,
            size - 34, 0))


def record(bench):
    """ADDRESS has one flow each day."""
    rng, directory = random.Random(1), bench.directory / "recording"
    source, rules = bench.directory / "in.pcap", bench.directory / "size.rules"
    packets = sorted(packet for day in range(DAYS) for flow in range(RECORDS_A_DAY)
                     for packet in random_flow(
                         rng, flow_search.START_S + day * 86400 + rng.randrange(60),
                         0x0A00004D if flow == 0 else 0x0A000100 + rng.randrange(60000)))
    source.write_bytes(flow_search.HEADER + b"".join(
        struct.pack("=4I", second, micro, len(frame), size) + frame
        for second, micro, size, frame in packets))
    directory.mkdir()
    rules.write_text(f'directory "{directory}"\noutput conns flows rotate 1h\ncapture conns: any\n')
    execute(bench.build / "rcap", "run", rules, "-r", source)
    return directory


def cpu_ms(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) * 1000 / os.sysconf("SC_CLK_TCK")


def measure(bench, network, database):
    def fleet(*args):
        return execute(*network.wrap([bench.build / "rcap-fleet", *args, "--clickhouse",
                                      database.url]))

    def server_ms(work):
        before = cpu_ms(database.server.process.pid)
        work()
        return cpu_ms(database.server.process.pid) - before

    def ship():
        for number in range(recorders):
            fleet("ship", directory, "--name", f"recorder{number}", "--once")
        fleet_search.wait_for_merges(database)

    def search():
        if (found := fleet("flows", "--json", "host", ADDRESS).count("\n")) != files:
            raise BenchError(f"the search found {found} flows of {files}")

    os.environ.update(database.environment)
    directory, recorders = record(bench), max(1, round(RECORDERS * bench.scale))
    files = recorders * DAYS
    file_ms = server_ms(ship) / files
    shutil.rmtree(directory)
    size = database.query("SELECT 2 * sum(bytes_on_disk) / sum(rows) FROM system.parts "
                          f"WHERE active AND database = '{database.name}' AND table = 'flow_ends'")
    return [Row(title, {"rcap": samples}) for title, samples in [
        ("Disk for a random record in ClickHouse, bytes", [float(size)]),
        (f"ClickHouse's CPU to load a file of {RECORDS_A_DAY} records, ms", [file_ms]),
        ("ClickHouse's CPU to find an address, for each partition, ms",
         [server_ms(search) / files for _ in range(bench.runs)])]]


def run(bench):
    return fleet_search.on_clickhouse(bench, measure)
