"""The alert rules, judged by promtool, and the shipping program, against an S3 server."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import daemons
import env
import frames
import packages

ALERTS = env.ROOT / "etc/alerts.yml"
# On the loopback of the test's own namespace.
ADDRESS, USER, PASSWORD = "127.0.0.1:9000", "tester", "only-for-this-test"


def test_alerts_are_valid_and_fire_when_they_should():
    env.need_tools("promtool")
    packages.run("promtool", "check", "rules", "--lint-fatal", ALERTS)
    packages.run("promtool", "test", "rules", Path(__file__).with_name("alerts.test.yml"))


def test_alerts_use_metrics_that_exist(rcap, veth):
    running = daemons.Daemon(rcap, veth, "output all keep 1d\ncapture all: any")
    veth.send(frames.stream(1))
    used = set(re.findall(r"rcap_\w+", ALERTS.read_text()))
    env.wait_until(lambda: used <= set(re.findall(
        r"^\w+", running.ask("status", "--prometheus"), re.MULTILINE)), f"all of {used}")


class S3Server:
    """MinIO, which is down until start()."""

    def __init__(self, namespace, directory):
        why_not = env.BUILD / "fetched/minio.why-not"
        if why_not.exists():
            pytest.skip(f"no S3 server: {why_not.read_text().strip()}")
        env.need_tools("rclone")
        self.namespace, self.directory = namespace, directory
        self.config = directory / "rclone.conf"
        self.config.write_text(
            f"[archive]\ntype = s3\nprovider = Minio\nendpoint = http://{ADDRESS}\n"
            f"access_key_id = {USER}\nsecret_access_key = {PASSWORD}\n")
        self.config.chmod(0o644)
        namespace.ip("link", "set", "lo", "up")

    def start(self):
        self.namespace.spawn(
            env.built("fetched/minio/bin/minio"), "server", "--quiet", "--address", ADDRESS,
            self.directory / "objects", stdout=subprocess.DEVNULL,
            env={"PATH": os.environ["PATH"], "HOME": self.directory, "MINIO_ROOT_USER": USER,
                 "MINIO_ROOT_PASSWORD": PASSWORD, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"})
        env.wait_until(lambda: ADDRESS in self.namespace.run("ss", "-ltn"), "the S3 server")
        self.rclone("mkdir", "archive:rcap")

    def rclone(self, *words):
        return packages.run(*self.namespace.wrap(["rclone"]), "--config", self.config, *words)


def test_files_are_shipped_even_after_an_outage(rcap, veth, workdir):
    server = S3Server(veth.near, workdir)
    hook = shutil.copy(env.ROOT / "etc/ship-rclone.sh", workdir)
    running = daemons.Daemon(
        rcap, veth, f"output all on-close {hook}\ncapture all: any",
        prefix=["env", "-i", f"PATH={os.environ['PATH']}", f"RCLONE_CONFIG={server.config}",
                "RCLONE_LOW_LEVEL_RETRIES=1", "RCAP_SHIP_TO=archive:rcap/a host"])
    first, second = frames.stream(2)

    veth.send([first])
    running["all"].wait_for(first)
    running.ask("rotate")
    running.wait_for_stats(lambda now: now["hook_failures"] == 1, "the hook to fail")
    server.start()
    veth.send([second])
    running.stop()

    assert running.stats["hook_failures"] == 1
    assert running["all"].frames() == [first, second]
    server.rclone("copy", "archive:rcap/a host/all", workdir / "back")
    shipped, kept = ({path.name: path.read_bytes() for path in directory.glob("all-*")}
                     for directory in (workdir / "back", running["all"].path))
    assert shipped == kept and len(kept) == 4
    assert list(running["all"].path.glob(".unshipped/*")) == []
