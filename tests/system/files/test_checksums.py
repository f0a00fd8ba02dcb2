"""A flipped bit in a compressed recording is an error that names the file, however it is read."""

import os
import subprocess

import pytest

import env
import frames
import pcapfile
import series
from archives import Recorder

SENT = frames.stream(1000, 1000)
SENT[500] = frames.numbered(500, 1000, dport=53)


def flip(path, number):
    """In a packet's payload, which does not compress: nothing but a checksum can tell."""
    blob, before = path.read_bytes(), path.stat()
    at = blob.index(SENT[number][500:532])
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(bytes([blob[at] ^ 0x10]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def assert_refused(rcap, path, *args, source=None):
    stderr = rcap.spawn("-r", source or path, "-w", "extract.pcap", *args).wait(1)
    assert any(path.name in line and "checksum" in line for line in stderr.splitlines()), stderr


@pytest.fixture
def source(workdir):
    env.need_tools("zstd")
    return pcapfile.write(workdir / "in.pcap", SENT)


@pytest.mark.parametrize("name", ["a.pcap.zst", "a.pcapng.zst"])
@pytest.mark.parametrize("options", [[], ["--index"]], ids=["plain", "indexed"])
@pytest.mark.parametrize("search",
                         [[], ["udp port 53"], ["-c", 501], ["--to", "1700000000.000501000"]],
                         ids=["all", "one", "count", "until"])
def test_in_a_finished_file(rcap, workdir, source, name, options, search):
    rcap.spawn("-r", source, "-w", name, *options).wait()
    assert series.read(workdir / name).frames == SENT
    flip(workdir / name, 500)
    assert subprocess.run(["zstd", "-qt", workdir / name], capture_output=True).returncode
    assert_refused(rcap, workdir / name, *search)


def test_in_a_stream(rcap, workdir, source):
    with open(workdir / "piped", "w") as stdout:
        rcap.spawn("-r", source, "--format", "pcap.zst", "-w", "-", stdout=stdout).wait()
    flip(workdir / "piped", 999)
    assert_refused(rcap, workdir / "piped")


@pytest.mark.parametrize("options", ["", "index"])
def test_in_a_file_that_is_still_open(rcap, veth, options):
    run = Recorder(rcap, veth, f"output o compress zstd {options}\ncapture o: udp")
    veth.send(SENT)
    run.wait_until_settled("o", len(SENT))
    part, = run["o"].parts()
    assert rcap.read(run.directory).frames == series.read(part).frames == SENT
    flip(part, 999)
    assert_refused(rcap, part, source=run.directory)
    run.stop()
    assert_refused(rcap, *run["o"].finished(), source=run.directory)
