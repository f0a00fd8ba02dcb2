"""rcap fleet ship to Debian's ClickHouse: its speed, its memory under a backlog, and its idle cost.

The shipper has one core, and the server shares the machine. The peer is curl, which posts the same
rows from a file that is ready for the server, and so shows what the server alone takes.
"""
import contextlib
import copy
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from .. import usage
from ..report import Row, under
from ..rig import BenchError, execute, pinned
from . import flow_search

RECORDS, BACKLOG_FILES, IDLE_FILES, IDLE_S = 2_000_000, 1_000_000, 50_000, 5
LINKS_MAX = 50_000  # to one inode


def command(bench, network, database, directory, *args):
    os.environ.update(database.environment)
    return network.wrap([*pinned(0), bench.build / "rcap-fleet", "ship", directory, "--clickhouse",
                         database.url, "--name", "bench", *args])


def speed(bench, network, server, directory, records):
    rows, faults, cpu_us = bench.directory / "rows", set(), []

    def curl(database, sql, *args):
        login = database.environment
        execute(*network.wrap([
            "curl", "--silent", "--fail", "--noproxy", "*", "--user",
            f"{login['CLICKHOUSE_USER']}:{login['CLICKHOUSE_PASSWORD']}", *args,
            f"http://127.0.0.1:{server.port}/?database={database.name}&query="
            f"{sql.replace(' ', '+')}+FORMAT+RowBinary"]))

    def measure(name):
        database = server.database()
        execute(*command(bench, network, database, bench.directory / "empty", "--once"))
        start, before = time.perf_counter(), sum(os.times()[2:4])
        if name == "rcap":
            execute(*command(bench, network, database, directory, "--once"))
            cpu_us.append((sum(os.times()[2:4]) - before) * 1e6 / records)
        else:
            curl(database, "INSERT INTO flow_ends", "--request", "POST", "--upload-file", rows)
        elapsed_s = time.perf_counter() - start
        if (found := int(database.query("SELECT count() FROM flow_ends"))) != 2 * records:
            faults.add(f"{name} loaded {found} rows of {2 * records}")
        if not rows.exists():
            curl(database, "SELECT * FROM flow_ends", "--output", rows)
        database.query(f"DROP DATABASE {database.name}")
        return elapsed_s * 1e6 / records

    title = "Shipping a flow record to ClickHouse"
    samples = bench.alternate(title, ["rcap", "curl"], measure)
    rows.unlink()
    return [Row(f"{title}, us", samples, under(5), sorted(faults)),
            Row("The shipper's own CPU time for that, us", {"rcap": cpu_us})]


def fill(directory, output, suffix, content, count):
    (directory / output).mkdir(parents=True)
    path_of = f"{directory}/{output}/{output}-20231114T221400Z-%08d{suffix}".__mod__
    for first in range(1, count + 1, LINKS_MAX):
        Path(path_of(first)).write_bytes(content)
        for number in range(first + 1, min(first + LINKS_MAX, count + 1)):
            os.link(path_of(first), path_of(number))


@contextlib.contextmanager
def shipping(bench, network, database, directory, *args):
    """Yields its pid, and a function that waits until its metrics meet a condition."""
    metrics = bench.directory / "ship.prom"
    argv = command(bench, network, database, directory, "--metrics", metrics, *args)

    def metric(name):
        return sum(map(float, re.findall(rf"^rcap_ship_{name}{{.*}} (.*)", metrics.read_text(),
                                         re.MULTILINE)))

    def wait_until(condition):
        deadline = time.monotonic() + 600
        while not (metrics.exists() and condition(metric)):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError("the shipper has ended, or makes no progress")
            time.sleep(0.2)

    with subprocess.Popen(list(map(str, argv)), stderr=subprocess.DEVNULL) as process:
        try:
            yield process.pid, wait_until
        finally:
            process.kill()
    metrics.unlink()


def backlog_memory(bench, network, server, bucket, directory, records, capture):
    """The large flow files come first, so that loading and both queues are at their largest."""
    count = max(2, round(BACKLOG_FILES * bench.scale)) // 2
    line = execute("sh", "-c", 'zstd -dc "$0" | head -n 1', min(directory.glob("conns/*.zst")))
    fill(directory, "all", ".pcap", capture, count)
    fill(directory, "more", ".jsonl", line.encode(), count)
    os.environ.update(bucket.environment)
    with shipping(bench, network, server.database(), directory, "--store", bucket.url) as (
            pid, wait_until):
        wait_until(lambda metric: metric("records_total") > records)
        peak_mib = usage.peak_memory_mib(pid)
    return Row("The shipper's memory with a backlog of a million files, MiB", {"rcap": [peak_mib]},
               under(128))


def idle(bench, network, server, capture):
    count = max(1, round(IDLE_FILES * bench.scale))
    fill(bench.directory / "full", "all", ".pcap", capture, count)
    samples = {}
    for name, directory in ("rcap", "full"), ("an empty recording", "empty"):
        with shipping(bench, network, server.database(), bench.directory / directory) as (
                pid, wait_until):
            wait_until(lambda metric: not metric("backlog_files"))
            time.sleep(3)  # it reads a directory again until its time is safely past
            before_ns = usage.process_cpu_ns(pid)
            time.sleep(IDLE_S)
            samples[name] = [(usage.process_cpu_ns(pid) - before_ns) / 1e6 / IDLE_S]
    shutil.rmtree(bench.directory / "full")
    return Row("The shipper's idle CPU time beside 50,000 shipped files, ms/s", samples, under(2))


def run(bench):
    os.environ["RCAP_BUILD"] = str(bench.build.resolve())
    sys.path[:0] = [str(Path(__file__).resolve().parents[2] / suite / "support")
                    for suite in ("system", "fleet")]
    import servers

    smaller = copy.copy(bench)
    smaller.scale *= RECORDS / flow_search.RECORDS
    directory, _ = flow_search.record_flows(smaller, compressed=True)
    records = sum(json.loads(path.read_text())["packets"] for path in directory.glob("*/*.json"))
    packet = flow_search.build_record(0, 0, 60, False)
    capture = flow_search.HEADER + flow_search.START_S.to_bytes(4, sys.byteorder) + packet[4:]
    (bench.directory / "empty").mkdir()
    with contextlib.ExitStack() as stack:
        network = stack.enter_context(contextlib.closing(servers.Network()))
        server, minio = (stack.enter_context(contextlib.closing(kind(network)))
                         for kind in (servers.ClickHouse, servers.Minio))
        rows = [*speed(bench, network, server, directory, records),
                idle(bench, network, server, capture),
                backlog_memory(bench, network, server, minio.bucket(), directory, records, capture)]
    shutil.rmtree(directory)
    (bench.directory / "empty").rmdir()
    return rows
