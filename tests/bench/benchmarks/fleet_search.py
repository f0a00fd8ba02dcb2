"""rcap fleet flows on Debian's ClickHouse, beside rcap flows on the files that were shipped.

Times are of the whole process. The server shares the machine, and has merged what it was sent.
"""
import contextlib
import json
import os
import shutil
import sys
import time
from pathlib import Path

from ..report import Row, under
from ..rig import execute
from . import flow_search


def wait_for_merges(database):
    while int(database.query("SELECT count() FROM system.merges")):
        time.sleep(1)


def measure(bench, network, database):
    def fleet(*args):
        return execute(*network.wrap([bench.build / "rcap-fleet", *args, "--clickhouse",
                                      database.url]))

    os.environ.update(database.environment)
    directory, packets = flow_search.record_flows(bench, compressed=True)
    fleet("ship", directory, "--name", "bench", "--once")
    wait_for_merges(database)
    local = flow_search.rcap_flows(bench, "-r", directory, "host", flow_search.ADDRESS)
    search = flow_search.compare(
        bench, "One address among ten million records in ClickHouse",
        {"rcap": (lambda: fleet("flows", "--json", "host", flow_search.ADDRESS), local[1]),
         "the flow files": local}, packets, under(200))
    shutil.rmtree(directory)
    flow = json.loads(fleet("flows", "--json", "--top", 1, "host", flow_search.ADDRESS))
    by_id = flow_search.compare(
        bench, "One Community ID among them",
        {"rcap": (lambda: fleet("flows", "--json", "--flow", flow["community_id"]), local[1])},
        flow["packets"], None)
    size = database.query("SELECT 2 * sum(bytes_on_disk) / sum(rows) FROM system.parts "
                          f"WHERE active AND database = '{database.name}' AND table = 'flow_ends'")
    return [search, by_id,
            Row("Disk for such a record in ClickHouse, bytes", {"rcap": [float(size)]})]


def on_clickhouse(bench, measure):
    os.environ["RCAP_BUILD"] = str(bench.build.resolve())
    sys.path[:0] = [str(Path(__file__).resolve().parents[2] / suite / "support")
                    for suite in ("system", "fleet")]
    import servers

    with contextlib.closing(servers.Network()) as network, contextlib.closing(
            servers.ClickHouse(network)) as server:
        return measure(bench, network, server.database())


def run(bench):
    return on_clickhouse(bench, measure)
