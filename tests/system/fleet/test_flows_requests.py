"""What `rcap fleet flows` refuses before it asks any server."""

import subprocess

import pytest

import env

DATABASE = "--clickhouse http://127.0.0.1:1 "


@pytest.mark.parametrize("args, causes", [
    ("host 192.0.2.7", ["give --clickhouse URL"]),
    (DATABASE + "tcp[13] & 4 != 0", ["more than a flow record holds", "rcap fleet fetch"]),
    (DATABASE + "arp host 192.0.2.7", ["rcap fleet fetch"]),
    (DATABASE + "inner host 192.0.2.7", ["rcap fleet fetch"]),
    (DATABASE + "--literal port 53", ["rcap fleet fetch"]),
    (DATABASE + "-c 5", ["-c, ", "rcap fleet fetch"]),
    (DATABASE + "hots 192.0.2.7", ["hots"]),
    (DATABASE + "port 99999", ["99999"]),
    (DATABASE + "--json --csv", ["--json and --csv"]),
    (DATABASE + "-r x", ["-r does not apply"])])
def test_bad_requests_are_refused(near, args, causes):
    process = near.spawn(env.built("rcap-fleet"), "flows", *args.split(), text=True,
                         stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    text, said = process.communicate(timeout=env.PATIENCE_S)
    assert (process.returncode, text) == (1, "")
    assert all(cause in said for cause in causes), said
    assert ("fetch" in said) == any("fetch" in cause for cause in causes), said
