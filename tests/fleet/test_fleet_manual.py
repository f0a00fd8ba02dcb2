"""The manual's `rcap fleet` commands run on real servers, and rcap-fleet(8) keeps up with them."""

import json
import os
import re
import subprocess
import time

import pytest

import env
import examples
import fleet_recordings
import frames
import pcapfile

SHOWN = [example for example in examples.commands()
         if re.match("(sudo )?rcap fleet ", example.text)]
CLICKHOUSE, STORE = "https://clickhouse.example.net:8443/rcap", "s3://captures/site1"
RULES = """output conns flows rotate 1m
           output all rotate 1m index
           capture conns: any
           capture all: any"""


@pytest.fixture(scope="module")
def page():
    rendered = examples.render_man_page(env.ROOT / "docs/rcap-fleet.8", "RCAP-FLEET(8)")
    assert rendered.stderr == ""
    return set(re.findall(r"[\w-]+", rendered.stdout))


@pytest.fixture
def shipped(rcap, fleet, database, bucket):
    """The directory of a recording of the last five minutes."""
    packets = [frames.numbered(number, protocol=protocol, dport=port, src="192.0.2.7")
               for number, (protocol, port) in enumerate([(frames.TCP, 443), (frames.UDP, 53)] * 5)]
    start_ns = time.time_ns() - 300 * 10**9
    directory = fleet_recordings.record(rcap, "", RULES, [
        pcapfile.Record(start_ns + i * 25 * 10**9, packet, len(packet))
        for i, packet in enumerate(packets)]).directory
    fleet.run("ship", directory, "--once", "--clickhouse", database.url, "--store", bucket.url,
              "--metrics", fleet.directory / "ship.prom", using=[database, bucket])
    return directory


def test_each_command_that_is_shown_runs(shipped, fleet, database, bucket):
    assert {re.search(r"fleet (\w+)", example.text)[1] for example in SHOWN} == {
        "ship", "flows", "fetch", "status"}
    flow = fleet.run("flows", "--json", "--clickhouse", database.url, using=[database]).rows[0]
    (fleet.directory / "eve.json").write_text(json.dumps({"event_type": "alert", **flow}))
    for example in SHOWN:
        command = re.sub(r"1:[\w+/]{27}=", flow["community_id"], example.text)
        for shown, real in [("sudo ", ""), (CLICKHOUSE, database.url), (STORE, bucket.url),
                            ("/var/lib/rcap", str(shipped)),
                            ("/var/lib/node_exporter/textfile_collector/", ""),
                            ("fleet ship ", "fleet ship " if "--once" in command else
                             "fleet ship --once ")]:
            command = command.replace(shown, real)
        assert "example.net" not in command
        run = fleet.network.spawn(
            "bash", "-o", "pipefail", "-c", command, cwd=fleet.directory, text=True,
            stdout=subprocess.DEVNULL, stderr=subprocess.PIPE,
            env={"PATH": f"{env.BUILD}:{os.environ['PATH']}", **env.COUNTING,
                 **database.environment, **bucket.environment})
        said = run.communicate(timeout=env.PATIENCE_S)[1]
        assert run.returncode == 0, f"{example}: {said}"


def test_page_and_alerts_have_the_real_metrics_and_keys(page, shipped, fleet, database):
    metrics = set(re.findall(r"^\w+", (fleet.directory / "ship.prom").read_text(), re.MULTILINE))
    used = set(re.findall(r"rcap_ship_\w+", (env.ROOT / "etc/alerts.yml").read_text()))
    assert used and used <= metrics
    assert metrics == {word for word in page if word.startswith("rcap_ship_")}
    status, = fleet.run("status", "--json", "--clickhouse", database.url, using=[database]).rows
    assert not set(status) - page


def test_page_names_every_flag_and_variable(page):
    source = "".join(path.read_text() for path in (env.ROOT / "fleet").rglob("*.c"))
    flags = {f"--{name}" for name in re.findall(r'{ "([\w-]+)", \w+_argument', source)}
    variables = set(re.findall(r'"((?:AWS|CLICKHOUSE|SSL)_[A-Z_0-9]+)"', source))
    assert flags and variables
    assert (flags | variables) - page == set()
