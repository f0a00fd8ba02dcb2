"""The alert rules, judged by promtool, and the shipping program, against an S3 server."""

import contextlib
import os
import re
import shutil
from pathlib import Path

import pytest

import daemons
import env
import frames
import packages
import servers

ALERTS = env.ROOT / "etc/alerts.yml"


def test_alerts_are_valid_and_fire_when_they_should():
    env.need_tools("promtool")
    packages.run("promtool", "check", "rules", "--lint-fatal", ALERTS)
    packages.run("promtool", "test", "rules", Path(__file__).with_name("alerts.test.yml"))


def test_alerts_use_metrics_that_exist(rcap, veth):
    running = daemons.Daemon(rcap, veth, "output all keep 1d\ncapture all: any")
    veth.send(frames.stream(1))
    used = set(re.findall(r"rcap_(?!ship_)\w+", ALERTS.read_text()))
    env.wait_until(lambda: used <= set(re.findall(
        r"^\w+", running.ask("status", "--prometheus"), re.MULTILINE)), f"all of {used}")


@pytest.fixture
def server(veth):
    """MinIO, which is down until start()."""
    veth.near.ip("link", "set", "lo", "up")
    with contextlib.closing(servers.Minio(veth.near)) as made:
        yield made


def test_files_are_shipped_even_after_an_outage(rcap, veth, workdir, server):
    env.need_tools("rclone")
    config = workdir / "rclone.conf"
    config.write_text(f"[archive]\ntype = s3\nprovider = Minio\nendpoint = {server.url}\n"
                      f"access_key_id = {servers.USER}\nsecret_access_key = {servers.PASSWORD}\n")
    config.chmod(0o644)
    hook = shutil.copy(env.ROOT / "etc/ship-rclone.sh", workdir)
    running = daemons.Daemon(
        rcap, veth, f"output all on-close {hook}\ncapture all: any",
        prefix=["env", "-i", f"PATH={os.environ['PATH']}", f"RCLONE_CONFIG={config}",
                "RCLONE_LOW_LEVEL_RETRIES=1", "RCAP_SHIP_TO=archive:rcap/a host"])
    first, second = frames.stream(2)

    veth.send([first])
    running["all"].wait_for(first)
    running.ask("rotate")
    running.wait_for_stats(lambda now: now["hook_failures"] == 1, "the hook to fail")
    bucket = server.bucket("rcap")
    veth.send([second])
    running.stop()

    assert running.stats["hook_failures"] == 1
    assert running["all"].frames() == [first, second]
    shipped = {key: bucket.get(key) for key in bucket.keys()}
    kept = {f"a host/all/{path.name}": path.read_bytes()
            for path in running["all"].path.glob("all-*")}
    assert shipped == kept and len(kept) == 4
    assert list(running["all"].path.glob(".unshipped/*")) == []
