"""A host's name in a filter is only a name, though it has a keyword in it."""

import json
import subprocess

import pytest

import env
import frames
import pcapfile
import rdmaframes
import tunnels

pytestmark = pytest.mark.parametrize("name", ["spinner", "inner", "tunnel-1"])


@pytest.fixture
def on_mirror(host, workdir, name):
    """Runs rcap on ten RoCE packets in ERSPAN, with a filter that names their sender."""
    env.need_tools("unshare", "mount")
    sent = [rdmaframes.send(psn) for psn in range(10)]
    sender = ".".join(map(str, frames.untagged(sent[0])[26:30]))
    (workdir / "hosts").write_text(f"{sender} {name}\n")
    mirror = pcapfile.write(workdir / "mirror.pcap", map(tunnels.erspan, sent))

    def run(*words):
        process = host.spawn("unshare", "--mount", "sh", "-c",
                             'mount --bind "$0" /etc/hosts && exec "$@"', workdir / "hosts",
                             env.built("rcap"), *words, "-r", mirror, f"host {name} and udp",
                             stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        out, said = process.communicate(timeout=env.PATIENCE_S)
        assert process.returncode == 0, said
        return out, said

    return run


def test_rdma_opens_the_tunnels(on_mirror):
    out, _ = on_mirror("rdma", "--json")
    assert json.loads(out)["totals"]["roce"] == 10


def test_filter_that_misses_the_tunnels_gets_the_hint(on_mirror):
    out, said = on_mirror()
    assert not out and "are in tunnels: add --decap erspan" in said
