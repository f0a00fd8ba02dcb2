"""A trigger output writes the packets around a firing, once and in order, and no others."""

import os
import random
import time

import archives
import capture
import daemons
import env
import frames
import mounts
import pcapfile
import pytest
import rdmaframes
import status
from pcapfile import EPOCH_NS

MS = 10**6
FIRE = "udp dst port 9"
PAUSE = rdmaframes.pfc({3: 100})


def rules(options, captured="any", fired=FIRE):
    return f"output o {options}\ncapture o: {captured}\ntrigger o: {fired}"


def spark(number):
    return frames.numbered(number, dport=9)


def recording(workdir, times_ns, fires, size=0, **options):
    packets = [spark(n) if n in fires else frames.numbered(n, size) for n in range(len(times_ns))]
    return pcapfile.write(workdir / "in.pcap", [
        pcapfile.Record(EPOCH_NS + ns, packet, len(packet))
        for ns, packet in zip(times_ns, packets)], **options)


def windows(archive):
    """Each file's packet numbers, and what its sidecar says of the trigger."""
    return [([frames.number_of(frame) for frame in archive.read(path).frames],
             archives.sidecar(path)["trigger"]) for path in archive.finished()]


def wait_for_files(archive, count):
    env.wait_until(lambda: len(archive.finished()) >= count, f"{count} finished files")


def wait_for_held(daemon, count):
    daemon.wait_for_stats(lambda now: now["outputs"]["o"]["held"] == count, "the packets")


def stop(daemon):
    """For rules whose only output is o."""
    output = daemon.stop()["o"]
    assert output["matched"] + output["expired"] + output["cut_off"] == daemon.stats["matched"]
    assert not output["held"]
    return output


@pytest.mark.pipeline
@pytest.mark.parametrize("seed", range(6))
def test_a_replay_writes_what_the_definition_says(rcap, workdir, seed):
    rng = random.Random(seed)
    before, after = rng.choice([0, 3, 200]), rng.choice([0, 5, 150])
    times = sorted(rng.randrange(20000) * MS for _ in range(8000))
    fires = set(rng.sample(range(len(times)), [1, 10, 60][seed % 3]))
    expected = []
    for fired in sorted(times[n] for n in fires):
        if not expected or fired - before * MS > expected[-1]["to"]:
            expected.append({"from": fired - before * MS, "first": fired, "times": 0})
        expected[-1].update(to=fired + after * MS, times=expected[-1]["times"] + 1)
    split = daemons.split(rcap, recording(workdir, times, fires, 600, nano=seed % 2),
                          rules(f"before {before}ms after {after}ms memory 2MiB"))
    found = windows(split["o"])
    assert [numbers for numbers, _ in found] == [
        [n for n, ns in enumerate(times) if window["from"] <= ns <= window["to"]]
        for window in expected]
    assert [(said["from_ns"], said["reached_ns"], said["fired_ns"], said["to_ns"], said["times"])
            for _, said in found] == [
        (*(EPOCH_NS + window[key] for key in ("from", "from", "first", "to")), window["times"])
        for window in expected]
    output = split.stats["outputs"]["o"]
    assert (output["matched"] + output["expired"], output["fired"]) == (len(times), len(fires))
    assert "warning" not in split.stderr


def test_a_replay_that_never_fires_writes_nothing(rcap, workdir):
    split = daemons.split(rcap, recording(workdir, range(50), ()), rules("before 1s"))
    assert not split["o"].finished() and not split["o"].parts()
    assert split.stats["outputs"]["o"]["expired"] == 50


def test_the_sidecar_says_how_far_back_a_small_memory_reached(rcap, workdir):
    times = [n * MS for n in range(9000)]
    split = daemons.split(rcap, recording(workdir, times, {5000}, 1000),
                          rules("before 4s after 3s memory 1MiB"))
    (numbers, said), = windows(split["o"])
    assert numbers == list(range(numbers[0], 8001)) and 450 < 5000 - numbers[0] < 1000
    assert times[numbers[0] - 1] < said["reached_ns"] - EPOCH_NS <= times[numbers[0]]
    assert (said["memory_too_small"], said["from_ns"]) == (True, EPOCH_NS + 1000 * MS)


def test_windows_that_the_memory_cannot_bridge_stay_apart(rcap, workdir):
    split = daemons.split(rcap, recording(workdir, range(0, 5000 * MS, MS), {10, 4000}, 1000),
                          rules("before 1h memory 1MiB"))
    (first, _), (second, _) = windows(split["o"])
    assert first == list(range(11)) and second == list(range(second[0], 4001))


def test_times_that_go_back_lose_no_packet_from_the_sums(rcap, workdir):
    rng = random.Random(1)
    times = [rng.randrange(10**11) for _ in range(6000)]
    split = daemons.split(rcap, recording(workdir, times, range(0, 6000, 60), 1000),
                          rules("before 50ms after 50ms memory 1MiB"))
    numbers, output = split["o"].numbers(), split.stats["outputs"]["o"]
    assert len(numbers) == len(set(numbers)) == 6000 - output["expired"]


@pytest.mark.parametrize("filter_text", ["any", " or ".join([FIRE] * 40)])
def test_the_sidecar_names_the_rule(rcap, workdir, filter_text):
    split = daemons.split(rcap, recording(workdir, [0], {0}), rules("after 1s", fired=filter_text))
    (_, said), = windows(split["o"])
    assert (said["by"], said["line"], said["filter"]) == ("rule", 5, filter_text[:127])


@pytest.mark.slow
@pytest.mark.pipeline
@pytest.mark.parametrize("queues", [1, 4])
def test_under_load_the_file_holds_its_window_once_and_in_order(rcap, link, queues):
    daemon = daemons.Daemon(
        rcap, link, rules("before 400ms after 300ms", fired="pfc or roce opcode nak") +
        "\ncapture all: any", settings=f"queues {queues}")
    flood = link.far.spawn(env.built("tests/tools/pktblast"), "-m", "packet", "-i",
                           link.far_interface, "-n", 100_000, "-r", 50_000, "-f", 64, "-s", "imix")
    daemon.wait_for_stats(lambda now: now["outputs"]["o"]["expired"], "packets to expire")
    assert not list(daemon["o"].path.glob("o-*"))
    link.far.send(link.far_interface, [PAUSE])
    while not daemon["o"].finished() and flood.poll() is None:
        now = daemon.status("o")
        assert now["written"] + capture.total(now["lost"]) <= now["matched"]
    wait_for_files(daemon["o"], 1)
    assert flood.wait(env.PATIENCE_S) == 0
    outputs = daemon.stop()
    (path,), (whole,) = daemon["o"].finished(), daemon["all"].finished()
    written, everything = daemon["o"].read(path), pcapfile.read(whole).records
    fired_ns, = (record.time_ns for record in everything if record.data == PAUSE)
    assert sorted(written.records) == sorted(
        record for record in everything if -400 * MS <= record.time_ns - fired_ns <= 300 * MS)
    assert written.times_ns == sorted(written.times_ns) and len(written.records) > 1000
    assert outputs["o"]["written"] + outputs["o"]["expired"] == outputs["all"]["written"]


@pytest.mark.pipeline
@pytest.mark.parametrize("queues", [1, 4])
def test_a_live_memory_that_is_too_small_keeps_the_newest_and_loses_none(rcap, link, queues):
    daemon = daemons.Daemon(rcap, link, rules("before 1h memory 2MiB"), settings=f"queues {queues}")
    for first in range(0, 5000, 500):
        link.send(frames.stream(500, 1000, first=first, flows=16))
        daemon.wait_for_stats(lambda now: now["matched"] == first + 500, "the packets")
    link.send([spark(5000)])
    output = stop(daemon)
    (numbers, said), = windows(daemon["o"])
    assert sorted(numbers) == list(range(min(numbers), 5001)) and 700 < len(numbers) < 2000
    assert said["memory_too_small"] and said["reached_ns"] > said["from_ns"]
    assert not capture.total(output["lost"])


@pytest.mark.pipeline
def test_a_flood_through_a_small_memory_loses_only_what_it_counts(rcap, link):
    daemon = daemons.Daemon(rcap, link, rules("before 1ms after 1h memory 1MiB",
                                              fired="any"), settings="queues 4")
    link.far.run(env.built("tests/tools/pktblast"), "-m", "packet", "-i", link.far_interface,
                 "-n", 30_000, "-f", 64, "-s", 1514)
    output = stop(daemon)
    path, = daemon["o"].finished()
    file, said = daemon["o"].read(path), archives.sidecar(path)
    assert len(set(file.frames)) == output["written"] > 0 and not output["expired"]
    assert file.out_of_order == output["late"] and said["trigger"]["times"] == output["matched"]
    assert said["lost"] >= output["lost"]["buffer"]


@pytest.mark.parametrize("cause", [PAUSE, rdmaframes.ack(5, 0x60)], ids=["pause", "nak"])
def test_a_packet_that_nothing_captures_fires_and_the_clock_ends_the_window(rcap, link, cause):
    daemon = daemons.Daemon(rcap, link, rules("before 300ms after 100ms", f"port {frames.PORT}",
                                              "pfc or roce opcode nak"))
    link.send([*frames.stream(3), rdmaframes.ack(4), cause])
    wait_for_files(daemon["o"], 1)
    (numbers, said), = windows(daemon["o"])
    assert (sorted(numbers), said["times"], said["memory_too_small"]) == ([0, 1, 2], 1, False)
    stop(daemon)


@pytest.mark.pipeline
def test_held_packets_and_an_open_window_outlast_a_reload_and_a_stop_ends_it(rcap, link):
    text = rules("before 1h after 1h")
    daemon = daemons.Daemon(rcap, link, text)
    link.send(frames.stream(5))
    wait_for_held(daemon, 5)
    daemon.reload("count c: tcp\n" + text)
    daemon.ask("trigger", "o")
    daemon["o"].wait_for(frames.numbered(4))
    daemon.reload(text)
    link.send([spark(5), frames.numbered(6)])
    assert stop(daemon)["fired"] == 2
    (numbers, said), = windows(daemon["o"])
    assert sorted(numbers) == list(range(7))
    assert (said["by"], said["line"], said["times"], said["commands"]) == ("command", None, 2, 1)
    assert said["from_ns"] < said["reached_ns"] < said["fired_ns"] < said["to_ns"] < time.time_ns()


def test_a_reload_that_changes_the_output_counts_what_it_held(rcap, veth):
    daemon = daemons.Daemon(rcap, veth, rules("before 1h"))
    veth.send(frames.stream(5))
    wait_for_held(daemon, 5)
    daemon.reload(rules("before 2h"))
    veth.send(frames.stream(2, first=5))
    daemon.wait_for_stats(lambda now: now["outputs"]["o"]["expired"] == 5, "the old one's end")
    wait_for_held(daemon, 2)
    metrics = status.judged(daemon.ask("status", "--prometheus"))
    assert [metrics[f'rcap_output_{name}{{output="o"}}'] for name in (
        "expired_packets_total", "held_packets", "matched_packets_total")] == [5, 2, 0]
    assert "EXPIRED" in daemon.ask("status")
    assert stop(daemon)["expired"] == 7
    assert "output o was fired 0 times, and 7 packets expired in its memory" in daemon.stderr


def test_a_window_with_no_packets_still_says_what_fired(rcap, veth):
    name = "n" * 64
    daemon = daemons.Daemon(rcap, veth, f"output {name} after 10ms\ncapture {name}: any")
    daemon.ask("trigger", name)
    wait_for_files(daemon[name], 1)
    (numbers, said), = windows(daemon[name])
    assert (numbers, said["by"]) == ([], "command")


def test_rotate_finishes_the_file_and_no_packet_is_in_two(rcap, veth):
    daemon = daemons.Daemon(rcap, veth, rules("before 1h"))
    for number in 0, 2:
        veth.send([frames.numbered(number), spark(number + 1)])
        daemon["o"].wait_for(spark(number + 1))
        daemon.ask("rotate")
    stop(daemon)
    assert [numbers for numbers, _ in windows(daemon["o"])] == [[0, 1], [2, 3]]


@pytest.mark.parametrize("words, message", [
    (["storm"], "there is no output storm"),
    (["plain"], "output plain is not a trigger output"),
    (["o\nplain"], "no output can be named"),
    ([], "trigger needs the name of one output"),
])
def test_the_command_refuses_what_it_cannot_fire(rcap, veth, words, message):
    daemon = daemons.Daemon(rcap, veth, rules("before 1s") + "\ncapture plain: tcp")
    answer = daemon.attempt("trigger", *words)
    assert answer.returncode == 1 and message in answer.stderr
    assert not daemon.stop()["o"]["fired"]


def test_another_user_may_not_fire(rcap, veth, program):
    daemon = daemons.Daemon(rcap, veth, rules("before 1s"))
    daemon.control.chmod(0o666)
    answer = daemon.attempt("trigger", "o", program=program, prefix=[
        "setpriv", "--reuid=4321", "--regid=4321", "--clear-groups"])
    assert answer.returncode == 1 and "only root and the user that rcap runs as" in answer.stderr
    assert not stop(daemon)["fired"]


@pytest.mark.pipeline
def test_one_that_fires_all_the_time_is_bounded_by_keep(rcap, veth):
    daemon = daemons.Daemon(rcap, veth, rules("before 1h after 1h keep 300kB", fired="any"))
    archives.send_paced(veth, daemon, frames.stream(2000, 1000))
    assert stop(daemon)["written"] == 2000
    archives.assert_holds_the_newest(daemon["o"], 2000)
    assert daemon["o"].bytes() <= 300_000


def test_a_full_disk_loses_only_what_it_counts(rcap, host, veth, workdir):
    with mounts.tmpfs(host, workdir / "disk", "1m") as disk:
        run = archives.Recorder(rcap, veth, rules("before 1h"), directory=disk)
        veth.send([*frames.stream(3000, 1000), spark(3000)])
        run.wait_until_settled("o", 3001)
        output = run.stop()["o"]
        assert len(set(run["o"].numbers())) == output["written"] == 3001 - output["lost"]["disk"]
        assert output["lost"]["disk"] > 1500


def test_its_files_are_like_any_others(rcap, veth, workdir):
    env.need_tools("zstd")
    hook = archives.script(workdir, 'touch "$1.seen"')
    daemon = daemons.Daemon(rcap, veth, rules(
        f'before 1h format pcapng compress index snaplen 80 cutoff 2kB on-close "{hook}"'))
    veth.send([*frames.stream(10, 1000), spark(10)])
    assert stop(daemon)["cut_off"] == 8
    path, = daemon["o"].finished()
    assert path.name.endswith(".pcapng.zst") and len(list(path.parent.glob(path.name + ".*"))) == 3
    assert rcap.read(daemon["o"].path, f"port {frames.PORT}").frames == [
        frame[:80] for frame in frames.stream(2, 1000)]


def test_a_window_that_a_kill_cut_short_is_recovered(rcap, veth):
    first = archives.Recorder(rcap, veth, rules("before 1h after 1h"))
    veth.send([*frames.stream(3), spark(3)])
    first["o"].wait_for(spark(3))
    first.kill()
    second = archives.Recorder(rcap, veth, rules("before 1h after 1h"))
    wait_for_files(second["o"], 1)
    second.stop()
    assert second["o"].numbers() == [0, 1, 2, 3]
    path, = second["o"].finished()
    assert not [name for name in os.listxattr(path) if name.startswith("user.")]
    try:
        os.setxattr(path, "user.probe", b"")
    except OSError as why:
        pytest.skip(f"what fired is not kept without extended attributes: {why}")
    said, fired_ns = archives.sidecar(path)["trigger"], second["o"].read(path).times_ns[3]
    assert (said["by"], said["filter"], said["times"]) == ("rule", FIRE, 1)
    assert (said["from_ns"], said["fired_ns"], said["to_ns"]) == (
        fired_ns - 3600_000 * MS, fired_ns, fired_ns)


@pytest.mark.parametrize("text, message", [
    ("capture o: any\ntrigger o: tcp", "there is no trigger output 'o'"),
    (rules("keep 1GB"), "there is no trigger output 'o'"),
    (rules("memory 1GiB"), "'memory' applies only to a trigger output"),
    (rules("before 1s memory 100kB"), "'memory' is out of range"),
    (rules("before 1s memory 60TiB"), "need 62914560 MiB of memory, and this host has"),
    (rules("before 8d"), "'before' is too long"),
    (rules("before 1GB"), "'before' takes no size"),
    (rules("before 1s per-queue"), "'per-queue' does not apply to a trigger output"),
    (rules("before 1s stripe a b"), "'stripe' does not apply to a trigger output"),
    (rules("fifo f before 1s"), "'before' does not apply to an output to a FIFO"),
])
def test_what_cannot_work_is_refused_by_check_and_at_the_start(rcap, veth, text, message):
    daemon = daemons.Daemon(rcap, veth, text, wait=False)
    assert message in daemon.run.wait(1)
    assert message in rcap.spawn("check", daemon.rules_path).wait(1)


def test_memory_that_the_host_cannot_spare_refuses_a_reload(rcap, veth):
    with open("/proc/meminfo") as meminfo:
        total_kib = int(meminfo.readline().split()[1])
    daemon = daemons.Daemon(rcap, veth, rules("before 1h"))
    veth.send(frames.stream(5))
    daemon.write(rules(f"before 1h memory {total_kib - 256 * 1024}KiB"))
    answer = daemon.attempt("reload")
    assert answer.returncode == 1 and "can spare" in answer.stderr
    wait_for_held(daemon, 5)


def test_check_warns_of_an_output_that_is_only_fired(rcap, workdir):
    (workdir / "rules").write_text("output o before 1s\ntrigger o: pfc\n")
    assert "no rule gives output 'o' any packets" in rcap.spawn("check", workdir / "rules").wait()
