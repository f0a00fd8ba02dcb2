"""The commands of docs/flows.md, with the real Suricata and DuckDB."""

import itertools
import os
import subprocess

import pytest

import env
import examples
import frames
import pcapfile
import tunnels
from flowsearch import record, spread
from suricata import Suricata, tcp_session

SIGNATURE = 'alert tcp any any -> any 80 (flow:established,to_server; content:"MARK"; sid:1;)\n'


def follow_manual(word, recording, directory):
    """Runs the page's one command that has this word, and returns its output."""
    command, = (line for page, block in examples.blocks() for line in block.splitlines()
                if page == "flows.md" and word in line)
    path = os.pathsep.join([str(env.BUILD), str(env.BUILD / "fetched/duckdb/bin"),
                            os.environ["PATH"]])
    return subprocess.run(["sh", "-c", command.replace("/var/lib/rcap", str(recording))],
                          cwd=directory, env={**os.environ, "PATH": path}, check=True, text=True,
                          stdout=subprocess.PIPE, timeout=env.PATIENCE_S).stdout


@pytest.mark.slow
@pytest.mark.parametrize("client, wrap", [("10.1.0.9", bytes), ("2001:db8:1::9", bytes),
                                          ("10.1.0.9", tunnels.vxlan)],
                         ids=["ipv4", "ipv6", "vxlan"])
def test_an_alert_leads_to_exactly_its_connection(rcap, host, workdir, monkeypatch, client, wrap):
    env.need_tools("jq")
    monkeypatch.setenv("TZ", "IST-5:30")
    sessions = [list(map(wrap, tcp_session(address, word))) for address, word in
                [("10.1.0.8", b"fine"), (client, b"MARK"), ("2001:db8:1::8", b"fine")]]
    capture = pcapfile.write(workdir / "in.pcap",
                             spread(list(itertools.chain(*zip(*sessions))), 70))
    sensor = Suricata(host, capture, SIGNATURE)
    assert len(sensor.alerts()) == 1
    follow_manual("eve.json", record(rcap, capture), sensor.directory)
    assert pcapfile.read(sensor.directory / "case.pcap").frames == sessions[1]


@pytest.mark.slow
def test_duckdb_has_the_same_totals(rcap, workdir):
    if not (env.BUILD / "fetched/duckdb/bin/duckdb").exists():
        why_not = env.BUILD / "fetched/duckdb.why-not"
        pytest.skip(why_not.read_text() if why_not.exists() else "`make duckdb` has not been run")
    packets = [frames.arp_request(0), *(frames.numbered(n, 80 + n, sport=n % 7, outgoing=n % 3 == 0,
                                                        version=4 + n % 2 * 2) for n in range(500))]
    recording = record(rcap, pcapfile.write(workdir / "in.pcap", spread(packets, 200)))
    assert follow_manual("duckdb", recording, workdir).split() == [
        "packets,bytes", f"{len(packets)},{sum(map(len, packets))}"]
