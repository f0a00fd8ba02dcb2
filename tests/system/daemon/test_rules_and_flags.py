"""What a rules file and the flags share, and what keeps a replay out of a live recording."""

import pytest

import archives
import env
import frames
import pcapfile
import series

RULES = "output o keep 3 files\ncapture o: udp"


def snapshot(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("state", ["stopped", "running", "killed"])
@pytest.mark.parametrize("tried", [RULES, "capture other: udp"], ids=["same", "new-output"])
def test_replay_is_kept_out_of_a_live_recording(rcap, veth, small_capture, state, tried):
    live = archives.Recorder(rcap, veth, RULES)
    veth.send(frames.stream(5))
    live["o"].wait_for(frames.stream(5)[-1])
    if state != "running":
        live.stop() if state == "stopped" else live.kill()
    before = snapshot(live.directory)
    stderr = archives.Recorder(rcap, small_capture, tried).run.wait(1)
    assert "holds a live recording" in stderr and "--directory" in stderr
    assert snapshot(live.directory) == before and not live["other"].path.exists()


def test_replay_may_follow_a_replay_and_go_beside_other_files(rcap, workdir, small_capture):
    (workdir / "volume/notes").mkdir(parents=True)
    pcapfile.write(workdir / "volume/notes/own.pcap", frames.stream(1))
    for _ in range(2):
        replay = archives.Recorder(rcap, small_capture, RULES)
        replay.finish()
    assert replay["o"].frames() == frames.stream(10) * 2


def test_replay_may_follow_one_whose_hook_compressed_its_files(rcap, workdir, small_capture):
    env.need_tools("zstd")
    for _ in range(8):  # the order of a directory's entries differs with their names
        archives.Recorder(rcap, small_capture, "output o on-close zstd\ncapture o: any").finish()
    assert len(list(workdir.glob("*/o/*.zst"))) == 8


@pytest.mark.parametrize("head, runs", [("", True), ("interface ens1\n", False)])
def test_replay_runs_no_hook_of_a_recorders_rules(rcap, small_capture, head, runs):
    replay = archives.Recorder(rcap, small_capture, head + "output o on-close rm\ncapture o: any")
    replay.finish()
    assert bool(replay["o"].finished()) == ("on-close is left out" in replay.stderr) != runs


@pytest.mark.parametrize("name", ["cut.pcap", "cut.pcapng", "cut.pcap.zst"])
def test_snap_length_cuts_what_is_read_but_not_what_the_filter_sees(rcap, workdir, name):
    env.need_tools("tcpdump")
    wanted = [frames.numbered(n)[:-1] + b"\xaa" for n in range(5)]
    source = pcapfile.write(workdir / "in.pcap", wanted + frames.stream(5))
    rcap.spawn("-r", source, "-s", 34, "-w", name, f"ether[{len(wanted[0]) - 1}] = 0xaa").wait()
    assert [(record.data, record.wirelen) for record in series.read(workdir / name).records] == [
        (frame[:34], len(frame)) for frame in wanted]


@pytest.mark.parametrize("args, cause", [
    (["--keep", "20", "-w", "a.pcap"], "ambiguous without a unit"),
    (["--keep", "1GB 2GB", "-w", "a.pcap"], "already has a size"),
    (["--keep", "1GB soon", "-w", "a.pcap"], "soon"),
    (["--keep", "", "-w", "a.pcap"], "needs an amount"),
    (["--keep", "1GB"], "--keep is about files"),
    (["--keep", "1GB", "-w", "-"], "several files"),
    (["--keep", "1GB", "-C", "1", "-W", "3", "-w", "a.pcap"], "would each decide"),
])
def test_keep_refuses_what_a_rules_file_would_and_what_it_cannot_hold(rcap, workdir, small_capture,
                                                                      args, cause):
    assert cause in rcap.spawn("-r", small_capture, *args).wait(1)
    assert not list(workdir.glob("a.pcap*"))
