"""rcap fleet fetch from MinIO, through a proxy that counts, and that delays each request by 20 ms.

The recordings are those of `recall`, with payloads that do not compress. The output must equal that
of rcap -r on the files that were shipped. Times are of the whole process, and the servers and the
proxy share the machine.
"""
import contextlib
import os
import random
import shutil
import sys
import time
from pathlib import Path

from ..report import Row, under
from ..rig import FILE_HEADER_BYTES, execute
from . import recall

FILTER, DELAY_S, PAYLOAD_AT = "host 192.0.2.7 and port 443", 0.02, 50
# The title, packets, the output's options, and the target for what moves.
CASES = [("1 GB", 1_000_000, "rotate 100MB", under(2)),
         ("1 GB in zstd", 1_000_000, "rotate 100MB compress zstd", None),
         ("2,000 files", 200_000, "rotate 100kB", None)]


def record(bench, count, options):
    rng = random.Random(1)
    flows = [(bytes([192, 0, 2, 7]), bytes([198, 51, 100, 1]), 40000, 443)]
    flows += [recall.random_flow(rng) for _ in range(recall.FLOWS - 1)]
    records = [recall.unstamped_record(flow, recall.FRAME_BYTES) for flow in flows]
    records = [head[:PAYLOAD_AT] + rng.randbytes(len(head) - PAYLOAD_AT) for head in records]
    source = recall.write_capture(bench.directory / "source.pcap", range(count),
                                  lambda number: records[number % recall.FLOWS])
    directory, rules = bench.directory / "recording", bench.directory / "rules"
    rules.write_text(f"directory {directory}\noutput all index {options}\ncapture all: any\n")
    execute(bench.build / "rcap", "run", rules, "-r", source)
    source.unlink()
    return directory


def measure(bench, program, database, bucket, proxy, case):
    title, count, options, target = case

    def fleet(store, *args):
        program.spawn(*args, "--clickhouse", database.url, using=[database, store]).wait(
            timeout_s=1800)

    directory = record(bench, bench.stream(count, recall.FRAME_BYTES).count, options)
    wanted, found = bench.directory / "wanted.pcap", bench.directory / "found.pcap"
    execute(bench.build / "rcap", "-r", directory, "-w", wanted, FILTER)
    fleet(bucket, "ship", directory, "--store", bucket.url, "--name", "bench", "--once")
    stored = sum(path.stat().st_size for path in directory.glob("all/*")
                 if path.suffix in (".pcap", ".zst"))
    shutil.rmtree(directory)

    def fetch(_):
        proxy.bytes_answered, proxy.requests = 0, []
        start = time.perf_counter()
        fleet(proxy, "fetch", "-w", found, FILTER)
        return 100 * proxy.bytes_answered / stored, time.perf_counter() - start, len(proxy.requests)

    moved, seconds, requests = zip(*bench.alternate(f"One flow fetched out of {title}", ["rcap"],
                                                    fetch)["rcap"])
    packets = [path.read_bytes()[FILE_HEADER_BYTES:] for path in (wanted, found)]
    faults = [] if packets[0] and packets[0] == packets[1] else ["the output is empty or wrong"]
    return [Row(f"Moved to fetch one flow out of {title}, %", {"rcap": moved}, target, faults),
            Row(f"Fetching it from a store 20 ms away, {title}, s",
                {"rcap": seconds, "its requests in turn": [n * DELAY_S for n in requests]},
                faults=faults)]


def run(bench):
    os.environ["RCAP_BUILD"] = str(bench.build)
    sys.path[:0] = [str(Path(__file__).resolve().parents[2] / suite / "support")
                    for suite in ("fleet", "system")]
    import fleets
    import proxies
    import servers

    rows = []
    with contextlib.ExitStack() as stack:
        def closing(thing):
            return stack.enter_context(contextlib.closing(thing))

        network = closing(servers.Network())
        clickhouse, minio = closing(servers.ClickHouse(network)), closing(servers.Minio(network))
        program = closing(fleets.Fleet(network, bench.directory))
        for case in CASES:
            bucket = minio.bucket()
            proxy = closing(proxies.before(bucket))
            proxy.choose = lambda request: time.sleep(DELAY_S)
            rows += measure(bench, program, clickhouse.database(), bucket, proxy, case)
    return rows
