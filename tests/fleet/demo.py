"""Records on three nodes, ships to real servers, and finds one flow. Needs root.

    node1 ------ node2 ------ node3         ClickHouse, MinIO and the shippers
    client       router       server

Each of these four is a private network. Usage: demo.py OUTPUT_DIRECTORY, with $RCAP_BUILD set.
"""

import contextlib
import json
import shlex
import shutil
import signal
import socket
import sys
import tempfile
from pathlib import Path

import pytest

sys.path[:0] = [str(Path(__file__).resolve().parents[1] / suite / "support")
                for suite in ("system", "fleet")]

import capture  # noqa: E402
import env  # noqa: E402
import fleets  # noqa: E402
import net  # noqa: E402
import servers  # noqa: E402

CLIENT, ROUTER, SERVER = "192.0.2.7", "192.0.2.1", "198.51.100.9"
RULES = """directory {directory}
interface eth0
output conns flows compress zstd
output all index
capture conns: any
capture all: any
"""


def show(*words):
    print("\n$", shlex.join(map(str, words)), flush=True)


def join(nodes):
    client, router, server = nodes
    net.Link(client, router, "eth0", mtu=1500)
    router.ip("link", "set", "far0", "down", "name", "eth0", "up")
    net.Link(server, router, "eth0", mtu=1500)
    for node, address, device in ((client, CLIENT, "eth0"), (router, ROUTER, "eth0"),
                                  (router, "198.51.100.1", "far0"), (server, SERVER, "eth0")):
        node.ip("address", "add", f"{address}/24", "dev", device)
    router.sysctl("net/ipv4/ip_forward", 1)
    client.ip("route", "add", "198.51.100.0/24", "via", ROUTER)
    server.ip("route", "add", "192.0.2.0/24", "via", "198.51.100.1")


def converse(client, server, address, port):
    with server.call(socket.create_server, (address, port)) as listener, client.call(
            socket.create_connection, (address, port), env.PATIENCE_S) as caller:
        with listener.accept()[0] as called:
            caller.sendall(b"ping")
            called.sendall(called.recv(4) * 200)
        while caller.recv(4096):
            pass


def start_recorder(rcap, node, directory):
    directory.mkdir()
    directory.chmod(0o777)
    rules = directory.with_suffix(".rules")
    rules.write_text(RULES.format(directory=directory))
    recorder = rcap.spawn("run", rules, "--control", directory.with_suffix(".sock"), host=node)
    recorder.wait_for_text("listening on eth0")
    return recorder


def record(nodes, directories):
    show("rcap", "run", "node.rules")
    print(RULES.format(directory="NODE"), end="")
    rcap = capture.Rcap(net.Host(), directories[0].parent)
    recorders = [start_recorder(rcap, *pair) for pair in zip(nodes, directories)]
    client, router, server = nodes
    for number in range(60):
        converse(*[(client, router, ROUTER, 22), (router, server, SERVER, 5432),
                   (client, server, SERVER, 80)][number % 3])
        if number == 30:
            converse(client, server, SERVER, 443)
    for recorder in recorders:
        recorder.signal(signal.SIGTERM)
        recorder.wait()
    print("Each node has recorded its share of 61 TCP connections.")


def find_one_flow(ask, database, result):
    ask("status", "--clickhouse", database.url)
    question = "--clickhouse", database.url, f"host {CLIENT} and port 443"
    ask("flows", *question)
    rows = ask("flows", "--json", *question, quietly=True).rows
    assert sorted(row["recorder"] for row in rows) == ["node1", "node2", "node3"], json.dumps(rows)

    result.unlink(missing_ok=True)
    ask("fetch", "--clickhouse", database.url, "--flow", rows[0]["community_id"], "-w", result)
    result.chmod(0o644)  # for the user behind sudo
    show("tcpdump", "-nqr", result)
    packets = net.Host().run("sh", "-c", 'tcpdump -nqr - <"$0"', result).splitlines()
    print(*packets[:6], "...", sep="\n")
    assert len(packets) == sum(row["packets"] + row["reverse_packets"] for row in rows) and all(
        f"{SERVER}.443" in packet for packet in packets), "those are not the flow's packets"
    print(f"\nFound one connection on three recorders whose disks are gone. Its {len(packets)} "
          f"packets are in {result}")


def demonstrate(stack, result):
    def own(thing):
        return stack.enter_context(contextlib.closing(thing))

    work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rcap-demo-")))
    work.chmod(0o777)
    network = own(servers.Network())
    database = own(servers.ClickHouse(network)).database("rcap")
    bucket = own(servers.Minio(network)).bucket("captures")
    fleet = own(fleets.Fleet(network, work))
    print(f"ClickHouse is at {database.server.url}, and MinIO at {bucket.server.url}.")

    def ask(*args, quietly=False):
        answer = fleet.run(*args, using=[database, bucket])
        if not quietly:
            show("rcap", "fleet", *args)
            print(answer.said + answer.text, end="")
        return answer

    nodes = [own(net.Namespace()) for _ in range(3)]
    directories = [work / f"node{number}" for number in (1, 2, 3)]
    join(nodes)
    record(nodes, directories)
    for directory in directories:
        ask("ship", directory, "--clickhouse", database.url, "--store", bucket.url,
            "--name", directory.name, "--once")
    show("rm", "-r", *directories)
    for directory in directories:
        shutil.rmtree(directory)
    find_one_flow(ask, database, result)


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    # So that the servers and the networks go, as they do after Ctrl-C.
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: sys.exit(1))
    try:
        with contextlib.ExitStack() as stack:
            demonstrate(stack, Path(sys.argv[1]).resolve() / "case.pcapng")
    except (AssertionError, pytest.skip.Exception, pytest.fail.Exception) as failure:
        sys.exit(f"fleet-demo: {failure}")


if __name__ == "__main__":
    main()
