"""`make fleet-demo`, which checks what it finds."""

import sys
from pathlib import Path

import env


def test_demo_finds_its_flow(host, workdir, clickhouse, minio):
    """The demo starts servers of its own. Asking for these skips it where there are none."""
    env.need_tools("tcpdump")
    said = host.run(sys.executable, "-B", Path(__file__).with_name("demo.py"), workdir)
    assert "Found one connection on three recorders" in said
    assert (workdir / "case.pcapng").stat().st_size
