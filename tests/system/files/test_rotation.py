"""Rotation that can be left alone, the hooks that follow it, and the limits that end a capture."""

import glob
import os
import pwd
import signal
import time
from pathlib import Path

import pytest

import env
import frames
import pcapfile
import series
from archives import script

FORMATS = ["pcap", "pcapng", "pcap.zst", "pcapng.zst"]
DAY_S = 86400


def directory_of(workdir, user, mode=0o755):
    path = workdir / "files"
    path.mkdir()
    path.chmod(mode)
    os.chown(path, pwd.getpwnam(user).pw_uid, -1)
    return path


def owners(paths):
    return {Path(path).owner() for path in paths}


def test_timed_capture_of_a_silent_link_ends_with_a_valid_file(rcap, veth):
    run = series.listen(rcap, veth, "-G", 1, "-W", 1, "-w", "o.pcap").finish()
    assert [file.records for file in run.files()] == [[]]
    assert "Maximum file limit reached: 1\n" in run.stderr


@pytest.mark.slow
@pytest.mark.pipeline
def test_aligned_files_begin_on_the_clock_and_hold_their_own_packets(rcap, veth):
    run = series.listen(rcap, veth, "-G", 2, "--align", "--queues", 2, "-w", "%s.pcap")
    sent = []
    while len(run.closed) < 2:
        sent += frames.stream(1, first=len(sent), flows=8)
        veth.send(sent[-1:])
        time.sleep(0.03)
    assert run.stop().frames() == sent
    starts = [int(file.path.stem) for file in run.closed]
    assert starts[0] % 2 == 0 and starts == [starts[0] + 2 * i for i in range(len(starts))]
    for start, file in zip(starts, run.files()):
        assert all(start <= time_ns // 10**9 < start + 2 for time_ns in file.times_ns)


def test_aligned_days_follow_local_midnight_when_the_clocks_change(rcap, host, workdir):
    saturday = 1711753200  # 2024-03-30 00:00 in central Europe
    source = pcapfile.write(workdir / "in.pcap", [
        pcapfile.Record((saturday + hour * 3600) * 10**9, frames.numbered(hour), 60)
        for hour in range(1, 71)])
    run = series.Series(rcap, host, "-r", source, "-G", "1d", "--align", "-w", "%m/%d-%H.pcap",
                        env={**os.environ, "TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}).finish()
    assert [(str(file.path.relative_to(workdir)), file.packets) for file in run.closed] == [
        ("03/30-00.pcap", 23), ("03/31-00.pcap", 23), ("04/01-00.pcap", 24)]


@pytest.mark.parametrize("name", ["o.pcap", "o-%s.pcap"])
def test_size_time_and_count_together_are_refused(rcap, veth, workdir, name):
    run = rcap.spawn("-i", veth.interface, "-G", 1, "-C", 1, "-W", 3, "-w", name, host=veth.host)
    assert "-C, -G and -W together" in run.wait(1)
    assert not list(workdir.iterdir())


@pytest.mark.parametrize("suffix", FORMATS)
def test_each_closed_file_is_announced_and_stands_alone(rcap, veth, suffix):
    sent = frames.stream(350, 1000)
    run = series.listen(rcap, veth, "-C", "100kB", "-w", f"o.{suffix}")
    veth.send(sent)
    env.wait_until(lambda: len(run.closed) == 3, "three announcements")
    assert run.stop().frames() == sent
    assert [file.path.name for file in run.closed] == [f"o.{suffix}{n}" for n in ("", 1, 2, 3)]
    assert all(100000 < file.bytes < 101400 and not file.dropped for file in run.closed[:3])


def test_announcements_share_out_the_loss(rcap, veth):
    run = series.listen(rcap, veth, "-B", 2048, "--queues", 1, "-G", 1, "-w", "o.pcapng",
                        "--fail-on-loss")
    run.run.pause()
    veth.send([frames.numbered(0, 9000)] * 500)
    run.run.resume()
    env.wait_until(lambda: any(file.dropped for file in run.closed), "a file with drops")
    kept = len(run.stop(status=2).frames())
    assert sum(file.dropped for file in run.closed) == run.stats["lost"]["kernel"] == 500 - kept


def test_fail_on_loss_passes_a_whole_capture(rcap, veth):
    run = series.listen(rcap, veth, "--fail-on-loss", "-w", "o.pcap")
    veth.send(frames.stream(5))
    assert len(run.stop().frames()) == 5


def test_restarted_ring_overwrites_its_oldest_file(rcap, host, workdir, small_capture):
    for number, age_s in enumerate([20, 10, 30]):
        (workdir / f"o.pcap{number}").write_text("earlier")
        os.utime(workdir / f"o.pcap{number}", (0, time.time() - age_s))
    run = series.Series(rcap, host, "-r", small_capture, "-C", "500B", "-W", 3, "-w", "o.pcap")
    assert len(run.finish().frames()) == 10
    assert [file.path.name for file in run.closed] == ["o.pcap2", "o.pcap0"]
    assert (workdir / "o.pcap1").read_text() == "earlier"


def test_names_that_come_round_again_are_numbered_in_turn(rcap, workdir):
    sent = frames.stream(40)
    pcapfile.write(workdir / "in", [
        pcapfile.Record(pcapfile.EPOCH_NS + n * 30 * 10**9, frame, len(frame))
        for n, frame in enumerate(sent)])
    for number in "", *range(1, 13):
        (workdir / f"20-{number}").write_text("earlier")
    rcap.spawn("-r", "in", "-G", 30, "-w", "%S-").wait()
    for stem, first, expected in ("20-", 13, sent[::2]), ("50-", 0, sent[1::2]):
        assert [pcapfile.read(workdir / f"{stem}{number or ''}").frames[0]
                for number in range(first, first + 20)] == expected


def test_clock_steps_use_the_dated_directory_and_overwrite_nothing(rcap, veth, workdir):
    library = [path for directory in ("lib/*", "lib64")
               for path in glob.glob(f"/usr/{directory}/faketime/libfaketimeMT.so.1")]
    if not library:
        pytest.skip("libfaketime is not installed")

    def step_to(offset_s):
        (workdir / "next").write_text(f"+{offset_s}")
        (workdir / "next").chmod(0o644)
        (workdir / "next").rename(workdir / "clock")

    # A zone in which it is about noon, so that only the steps change the date.
    zone_h = time.gmtime().tm_hour - 12
    today, tomorrow = (time.strftime("%F", time.gmtime(time.time() - zone_h * 3600 + days * DAY_S))
                       for days in (0, 1))
    step_to(0)
    run = series.listen(rcap, veth, "-G", "1h", "-w", "%F/o.pcap", prefix=[
        "env", f"TZ=NOON{zone_h:+}", f"LD_PRELOAD={library[0]}", "FAKETIME_NO_CACHE=1",
        f"FAKETIME_TIMESTAMP_FILE={workdir}/clock", "FAKETIME_DONT_FAKE_MONOTONIC=1",
        "FAKETIME_DISABLE_SHM=1"])
    sent = frames.stream(3)
    for number, offset_s in enumerate([DAY_S, 0]):
        veth.send([sent[number]])
        env.wait_until(lambda: any(sent[number] in path.read_bytes()
                                   for path in workdir.glob("*/o.pcap*")), "the frame")
        step_to(offset_s)
        env.wait_until(lambda: len(run.closed) > number, "the file to be closed")
    veth.send(sent[2:])
    assert [file.frames for file in run.stop().files()] == [[frame] for frame in sent]
    assert [str(file.path.relative_to(workdir)) for file in run.closed] == [
        f"{today}/o.pcap", f"{tomorrow}/o.pcap", f"{today}/o.pcap1"]


def test_user_who_cannot_rotate_is_refused_before_capturing(rcap, veth, workdir):
    directory = directory_of(workdir, "root")
    stderr = rcap.spawn("-i", veth.interface, "-Z", "nobody", "-G", 1, "-w", directory / "%s.pcap",
                        host=veth.host).wait(1)
    assert f"user nobody may not create files in {directory}\n" in stderr
    assert "listening" not in stderr and not list(directory.iterdir())


@pytest.mark.slow
def test_sparse_traffic_reaches_files_of_one_owner(rcap, veth):
    sent = frames.stream(3)
    run = series.listen(rcap, veth, "-Z", "nobody", "-G", 1, "-w", "%s.pcap")
    for number, frame in enumerate(sent):
        veth.send([frame])
        run.wait_for_packets(number + 1)
    assert [file.frames for file in run.stop().files() if file.records] == [[f] for f in sent]
    assert owners(file.path for file in run.closed) == {"nobody"}


@pytest.mark.parametrize("owner, flags, notice", [
    ("root", [], "staying uid 0"),
    ("root", ["-Z", "root"], ""),
    ("daemon", [], ""),
    ("daemon", ["-Z", "root"], "running as daemon"),
])
def test_root_can_rotate_in_anyones_directory(rcap, veth, workdir, owner, flags, notice):
    sent = frames.stream(30, 1000)
    run = series.listen(rcap, veth, *flags, "-C", "10kB", "-w",
                        directory_of(workdir, owner) / "o.pcap")
    veth.send(sent)
    assert run.stop().frames() == sent
    assert owners(file.path for file in run.closed) == {owner}
    assert run.stderr.startswith(f"rcap: {notice or 'listening'}")


@pytest.fixture
def daemons_ring(workdir):
    """Two files of a ring of three, in a directory where anyone may create the third."""
    for number in 0, 1:
        (workdir / f"o.pcap{number}").write_text("earlier")
        (workdir / f"o.pcap{number}").chmod(0o644)
        os.chown(workdir / f"o.pcap{number}", pwd.getpwnam("daemon").pw_uid, -1)
    return ["-C", "10kB", "-W", 3, "-w", "o.pcap"]


def test_another_users_ring_is_continued_as_that_user(rcap, veth, workdir, daemons_ring):
    sent = frames.stream(30, 1000)
    run = series.listen(rcap, veth, *daemons_ring)
    veth.send(sent)
    assert run.stop().frames() == sent
    assert owners(workdir.glob("o.pcap*")) == {"daemon"}


def test_user_who_cannot_overwrite_the_ring_is_refused(rcap, veth, daemons_ring):
    stderr = rcap.spawn("-i", veth.interface, "-Z", "nobody", *daemons_ring, host=veth.host).wait(1)
    assert "user nobody may not overwrite" in stderr and "listening" not in stderr


@pytest.mark.pipeline
def test_hook_sees_every_file_closed_and_ends_before_the_capture(rcap, veth, workdir):
    sent = frames.stream(280, 9000)
    hook = script(workdir, 'cp "$1" "$1.part" && sleep 0.3 && mv "$1.part" "$1.seen"')
    run = series.listen(rcap, veth, "-C", 1, "-z", hook, "-w", "o.pcap")
    veth.send(sent)
    run.stop()
    seen = [workdir / f"o.pcap{number}.seen" for number in ("", 1, 2)]
    assert sorted(workdir.glob("*.seen")) == seen
    assert [frame for path in seen for frame in pcapfile.read(path).frames] == sent


def test_hook_outlasts_a_signal_to_the_whole_group(rcap, veth, workdir):
    hook = script(workdir, 'touch started; sleep 0.3; touch "$1.seen"')
    run = series.listen(rcap, veth, "-C", "1kB", "-z", hook, "-w", "o.pcap", start_new_session=True)
    veth.send(frames.stream(2, 1000))
    env.wait_until((workdir / "started").exists, "the hook to start")
    os.killpg(run.run.pid, signal.SIGINT)
    assert run.finish().stats["hook_failures"] == 0
    assert len(list(workdir.glob("*.seen"))) == 2


@pytest.mark.parametrize("files, warnings", [(3, 1), (6, 0)])
def test_ring_that_catches_up_with_its_hook_gets_a_warning(rcap, veth, workdir, files, warnings):
    hook = script(workdir, "for i in $(seq 600); do test -e go && break; sleep 0.05; done")
    run = series.listen(rcap, veth, "-C", "1kB", "-W", files, "-c", 5, "-z", hook, "-w", "o.pcap")
    veth.send(frames.stream(5, 1000))
    run.wait_for_packets(5)
    (workdir / "go").touch()
    assert run.finish().stderr.count("a whole ring behind") == warnings


def test_second_signal_does_not_wait_for_the_hook(rcap, veth, workdir):
    hook = script(workdir, "for i in $(seq 600); do test -e go && break; sleep 0.05; done; rm go")
    run = series.listen(rcap, veth, "-z", hook, "-w", "o.pcap")
    env.wait_until(lambda: run.run.signal(signal.SIGINT) or run.run.process.poll() is not None,
                   "rcap to exit", timeout_s=20)
    assert run.finish().frames() == []
    (workdir / "go").touch()
    env.wait_until(lambda: not (workdir / "go").exists(), "the hook to finish all the same")


@pytest.mark.slow
def test_hook_keeps_up_with_a_flood_of_files(rcap, host, workdir):
    source = pcapfile.write(workdir / "in", frames.stream(1500))
    run = series.Series(rcap, host, "-r", source, "-C", "1B", "-z", "rm", "-w", "o.pcap").finish()
    assert (len(run.closed), run.stats["hook_failures"]) == (1500, 0)
    assert not list(workdir.glob("o.pcap*"))


@pytest.mark.parametrize("name", ["a b; touch $(echo x) '*'.pcap", "-f.pcap"])
def test_hook_gets_the_name_as_one_argument(rcap, workdir, small_capture, name):
    hook = script(workdir, 'test $# = 1 && cp "$1" copy')
    rcap.spawn("-r", small_capture, "-z", hook, "-w", name).wait()
    assert {path.name for path in workdir.iterdir()} == {"hook", "small.pcap", "copy", name}


@pytest.mark.parametrize("flags", [[], ["-Z", "root"]], ids=["default", "root"])
def test_hook_has_no_capability_and_no_capture_core(rcap, veth, workdir, flags):
    cores = sorted(os.sched_getaffinity(0))
    hook = script(workdir, "cat /proc/self/status >status; ls -l /proc/self/fd >descriptors")
    series.listen(rcap, veth, *flags, "--cpus", cores[0], "-z", hook, "-w", "o.pcap").stop()
    status = dict(line.split(":\t") for line in (workdir / "status").read_text().splitlines())
    assert [int(status[name], 16) for name in ("CapPrm", "CapEff", "CapInh", "CapAmb", "SigBlk")
            ] == [0] * 5
    assert status["NoNewPrivs"] == "1"
    assert "socket:" not in (workdir / "descriptors").read_text()
    if len(cores) == 1:
        pytest.skip("one core leaves the hook no other")
    assert int(status["Cpus_allowed"].replace(",", ""), 16) == sum(1 << core for core in cores[1:])


def test_hook_can_replace_the_only_file_in_a_root_only_directory(rcap, veth, workdir):
    env.need_tools("gzip")
    directory = directory_of(workdir, "root", 0o700)
    series.listen(rcap, veth, "-z", "gzip", "-w", directory / "o.pcap").stop()
    assert [path.name for path in directory.iterdir()] == ["o.pcap.gz"]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("flags", [[], ["-C", "30kB"]], ids=["single", "rotating"])
def test_size_limit_ends_the_capture_within_it(rcap, veth, suffix, flags):
    sent = frames.stream(1000, 1000)
    run = series.listen(rcap, veth, "--max-size", 100000, "--fail-on-loss", *flags, "-w",
                        f"o.{suffix}")
    veth.send(sent)
    kept = run.finish().frames()
    assert kept == sent[:len(kept)]
    assert len(run.closed) == (4 if flags else 1)
    assert 97000 < sum(file.bytes for file in run.closed) <= 100000
    assert f"\n{len(kept)} packets captured\n" in run.stderr and run.output["after_limit"]


@pytest.mark.parametrize("flags", [[], ["--per-queue"], ["-C", "10kB"]], ids=" ".join)
def test_count_is_exact_over_several_queues(rcap, veth, flags):
    run = series.listen(rcap, veth, "--queues", 4, "-c", 333, *flags, "-w", "o.pcap")
    sent = frames.stream(1000, flows=64)
    veth.send(sent)
    kept = run.finish().frames()
    assert len(set(kept)) == len(kept) == 333
    # With a file for each queue nothing is merged, so any 333 may be kept.
    assert set(kept) <= set(sent) if "--per-queue" in flags else kept == sent[:333]


def test_hangup_is_ignored_under_nohup(rcap, veth):
    run = series.listen(rcap, veth, "-c", 1, "-w", "o.pcap", prefix=["nohup"])
    run.run.signal(signal.SIGHUP)
    run.run.signal(signal.SIGUSR1)
    run.run.wait_for_text("0 packets captured, ")
    veth.send(frames.stream(1))
    assert len(run.finish().frames()) == 1


def test_duration_ends_the_capture(rcap, veth):
    started = time.monotonic()
    run = series.listen(rcap, veth, "--duration", "500ms", "-w", "o.pcap").finish()
    assert time.monotonic() - started >= 0.5
    assert run.frames() == [] and "\n0 packets captured\n" in run.stderr


def test_list_of_vlans_gets_a_warning_and_libpcaps_meaning(rcap, veth):
    sent = [frames.numbered(n, tags=[tag]) for n, tag in enumerate([100] * 2 + [200] * 4)]
    run = series.listen(rcap, veth, "-w", "o.pcap", "vlan 100 or vlan 200")
    veth.send(sent)
    assert run.stop().frames() == sent[:2]
    assert run.stderr.count("warning: each `vlan` moves") == 1
