"""What 0.1.0 stored opens whole and is carried on: see release-0.1.0/README.md."""

import shutil
import signal
import sys

import pytest

import archives
import env
from archives import Archive
from earlier_release import (CLOSED, INDEXED, KILLED, LATER, NEEDLE, OUTPUTS, PER_FILE, RELEASE,
                             start)


def sequence(path):
    return int(archives.NAME.fullmatch(path.name)["sequence"])


@pytest.fixture
def recording(host, workdir):
    if sys.byteorder != "little":
        pytest.skip("the recording is little-endian")
    host.run("tar", "-xf", RELEASE / "recording.tar.gz", "-C", workdir)
    return workdir / "recording"


def test_its_rules_file_is_accepted(rcap):
    shutil.copy(RELEASE / "rcap.rules", rcap.directory)
    assert "warning" not in rcap.spawn("check", "rcap.rules").wait()


@pytest.mark.parametrize("output", OUTPUTS)
def test_it_is_read_whole_with_the_file_that_a_kill_left(rcap, recording, output):
    assert rcap.read(recording / output).frames == CLOSED + KILLED


@pytest.mark.parametrize("output", INDEXED)
def test_its_indexes_are_used(rcap, recording, output):
    """They know nothing of fragments, so a search that follows those needs new ones."""
    path, = Archive(recording / output).finished()
    result = rcap.read(path, "--literal", NEEDLE)
    assert result.frames == [CLOSED[100]] and result.stats["seen"] < PER_FILE / 2
    assert rcap.read(path, NEEDLE).frames == [CLOSED[100]]
    rcap.spawn("index", path).wait()
    result = rcap.read(path, NEEDLE)
    assert result.frames == [CLOSED[100]] and result.stats["seen"] < PER_FILE / 2


def test_it_is_carried_on(rcap, veth, recording):
    finished = {path: path.read_bytes() for path in recording.glob("*/*-00000001.*")}
    run = start(rcap, veth)
    veth.send(LATER)
    run.signal(signal.SIGTERM)
    assert "leaving alone" not in run.wait()
    assert len(finished) == 11 and all(path.read_bytes() == was for path, was in finished.items())
    for output in OUTPUTS:
        archive = Archive(recording / output)
        files = sorted(archive.finished(), key=sequence)
        assert [archive.read(path).frames for path in files] == [CLOSED, KILLED, LATER]
        assert list(map(sequence, files)) == [1, 2, 3]
        assert [archives.sidecar(path)["recovered"] for path in files] == [False, True, False]
        assert archives.sidecar(files[1])["holes"] == 0 and not archive.parts()
        result = rcap.read(archive.path, "--literal", NEEDLE)
        assert sorted(result.frames) == sorted([CLOSED[100], KILLED[100], LATER[100]])
        assert (result.stats["seen"] < PER_FILE) == (output in INDEXED)


def test_its_files_count_in_the_limits(rcap, veth, recording):
    run = archives.Recorder(rcap, veth, "output plain keep 2 files\ncapture plain: udp", recording)
    veth.send(LATER)
    run.stop()
    assert run["plain"].frames() == KILLED + LATER
    assert not list(run["plain"].path.glob("*-00000001.*"))


def test_a_compressed_file_that_lost_its_end_gets_one_without_a_checksum(rcap, veth, recording):
    part, = Archive(recording / "both").parts()
    whole = part.read_bytes()
    part.write_bytes(whole[:-3])
    run = start(rcap, veth)
    env.wait_until(part.with_suffix("").exists, "the recovery")
    run.signal(signal.SIGTERM)
    run.wait()
    assert part.with_suffix("").read_bytes() == whole
