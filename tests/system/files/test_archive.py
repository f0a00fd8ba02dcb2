"""The files of a rules-file output: their names, their rotation and their sidecars."""

import time

import pytest

import archives
import env
import frames
import pcapfile
from archives import Recorder

EPOCH_S = pcapfile.EPOCH_NS // 10**9
FORMATS = {"": ".pcap", "format pcapng": ".pcapng", "compress zstd": ".pcap.zst",
           "format pcapng compress zstd": ".pcapng.zst"}


@pytest.mark.pipeline
def test_every_format_rotates_by_size_and_is_part_while_open(rcap, veth):
    run = Recorder(rcap, veth, "".join(f"output o{i} rotate 50kB {options}\ncapture o{i}: any\n"
                                       for i, options in enumerate(FORMATS)))
    sent = frames.stream(200, 1000)
    veth.send(sent)
    for i, suffix in enumerate(FORMATS.values()):
        run.wait_until_settled(f"o{i}", len(sent))
        assert [path.name.partition(".")[2] for path in run[f"o{i}"].parts()] == [
            suffix[1:] + ".part"]
    outputs = run.stop()
    for i, suffix in enumerate(FORMATS.values()):
        archive, held = run[f"o{i}"], outputs[f"o{i}"]["files"]
        paths = archive.finished()
        assert archive.frames() == sent and not archive.parts()
        assert all(path.name.endswith(suffix) and not path.stat().st_mode & 0o007 for path in paths)
        assert all(50_000 < path.stat().st_size < 51_500 for path in paths[:-1]) and len(paths) > 3
        assert (held["closed"], held["held"], held["bytes"], held["oldest_ns"]) == (
            len(paths), len(paths), archive.bytes(), archive.read(paths[0]).times_ns[0])


def test_a_period_ends_on_an_idle_link_and_empty_ones_leave_no_file(rcap, veth):
    run = Recorder(rcap, veth, "output o rotate 1s\ncapture o: any")
    veth.send(frames.stream(1))
    first, = env.wait_until(run["o"].finished, "the period to end")
    env.wait_until(lambda: any(archives.start_s(part.with_suffix("")) > archives.start_s(first) + 1
                               for part in run["o"].parts()), "an empty period to end")
    run.stop()
    assert sorted(run["o"].path.iterdir()) == [first, archives.sidecar_path(first)]
    assert run["o"].read(first).times_ns[0] // 10**9 == archives.start_s(first)


def test_rotating_on_request_keeps_earlier_packets_in_the_old_file(rcap, veth):
    run = Recorder(rcap, veth, "capture o: any")
    veth.send(frames.stream(5))
    run.ask("rotate")
    env.wait_until(run["o"].finished, "the rotation")
    veth.send(frames.stream(3, first=5))
    run.stop()
    assert [archives.sidecar(path)["packets"] for path in run["o"].finished()] == [5, 3]


def test_each_queue_has_files_of_its_own(rcap, veth):
    sent = frames.stream(400, flows=100)
    archive = archives.record_once(rcap, veth, "output o per-queue rotate 5kB\ncapture o: any",
                                   sent, queues=2)["o"]
    names = [archives.NAME.fullmatch(path.name) for path in archive.finished()]
    assert {name["queue"] for name in names} == {"0", "1"}
    assert sorted(archive.frames()) == sorted(sent)


def test_names_keep_their_order_across_restarts_reloads_and_a_clock_set_back(rcap, veth):
    rules = "capture o: any"
    archive = archives.record_once(rcap, veth, rules, frames.stream(2))["o"]
    first, = archive.finished()
    ahead = time.strftime("o-%Y%m%dT%H%M%SZ-00000007.pcap", time.gmtime(time.time() + 3600))
    archives.sidecar_path(first).rename(archive.path / f"{ahead}.json")
    first.rename(archive.path / ahead)

    run = Recorder(rcap, veth, rules)
    veth.send(frames.stream(2, first=2))
    run.wait_until_settled("o", 2)
    run.reload("output o format pcapng\n" + rules)
    veth.send(frames.stream(2, first=4))
    run.stop()
    archives.record_once(rcap, veth, rules, frames.stream(2, first=6))
    assert archive.numbers() == list(range(8)) and len(archive.finished()) == 4


def test_a_replay_names_files_by_the_packets_time_and_removes_nothing(rcap, workdir):
    hour = -EPOCH_S % 3600
    sent = frames.stream(5)
    source = pcapfile.write(workdir / "in.pcap", archives.stamped(
        sent, [0.5, 1, hour + 10, 2, hour + 7205]))
    rules = "output o rotate 1h keep 1 files\ncapture o: any\ncapture none: tcp"
    run = Recorder(rcap, source, rules)
    run.finish()
    paths = run["o"].finished()
    assert [archives.start_s(path) - EPOCH_S for path in paths] == [0, hour, hour + 7200]
    assert run["o"].frames() == sent
    assert len(run["none"].finished()) == 1 and not run["none"].frames()

    Recorder(rcap, source, rules).finish()
    assert len(run["o"].finished()) == 6 and set(paths) < set(run["o"].finished())


def test_a_deleted_directory_is_made_again(rcap, veth):
    run = Recorder(rcap, veth, "capture o: any")
    veth.send(frames.stream(4))
    run.wait_until_settled("o", 4)
    run["o"].parts()[0].unlink()
    run["o"].path.rmdir()
    run.run.wait_for_text("was deleted while it was being written")
    veth.send(frames.stream(3, first=4))
    output = run.stop()["o"]
    assert (output["written"], output["lost"]["disk"]) == (3, 4)
    assert run["o"].numbers() == [4, 5, 6]
    assert archives.sidecar(run["o"].finished()[0])["lost"] == 4


def test_two_instances_cannot_share_a_directory(rcap, veth, small_capture):
    first = Recorder(rcap, veth, "capture o: any")
    veth.send(frames.stream(3))
    refusal = Recorder(rcap, veth, "capture other: any", wait=False).run.wait(1)
    assert f"{first.directory} is in use by another rcap" in refusal
    assert "holds a live recording" in Recorder(rcap, small_capture, "capture o: any").run.wait(1)
    assert len(first["o"].parts()) == 1
    first.stop()
    assert first["o"].numbers() == [*range(3)]
