"""One output striped over several directories."""

import concurrent.futures
import json
import os
import signal

import pytest

import archives
import capture
import env
import frames
import mounts
import pcapfile
from archives import Archive, Recorder, send_paced
from mounts import free_bytes

MIB = 2**20


@pytest.fixture
def disks(workdir):
    paths = [workdir / name for name in "abc"]
    for path in paths:
        path.mkdir()
        path.chmod(0o777)
    return paths


def flags(disks):
    return [word for disk in disks for word in ("--stripe", disk)]


def rules(disks, options=""):
    return f"output o stripe {' '.join(map(str, disks))} {options}\ncapture o: any"


def read_back(rcap, paths):
    return rcap.read(paths[0], *(word for path in paths[1:] for word in ("-r", path))).frames


def finished(disks):
    return [path for disk in disks for path in Archive(disk / "o").finished()]


@pytest.mark.pipeline
def test_one_flow_on_one_queue_is_shared_and_reads_back_whole(rcap, veth, disks, workdir):
    hook = workdir / "hook"
    hook.write_text(f'#!/bin/sh\necho "$1" >>{workdir}/closed\n')
    hook.chmod(0o755)
    packets = frames.stream(3000, 8000)
    run = Recorder(rcap, veth, rules(disks, f"rotate 2MB on-close {hook}"))
    send_paced(veth, run, packets)
    output = run.stop()["o"]
    files = finished(disks)
    for disk in disks:
        numbers = Archive(disk / "o").numbers()
        assert numbers and numbers == sorted(numbers)
    assert read_back(rcap, files) == read_back(rcap, disks) == packets
    assert output["written"] == len(packets)
    assert output["files"]["closed"] == output["files"]["held"] == len(files)
    assert sorted((workdir / "closed").read_text().split()) == sorted(map(str, files))


@pytest.mark.parametrize("option", ["", "per-queue"])
def test_every_queue_is_striped(rcap, veth, disks, option):
    packets = frames.stream(3000, 8000, flows=64)
    run = Recorder(rcap, veth, rules(disks[:2], option), queues=2)
    send_paced(veth, run, packets)
    run.stop()
    assert all(len(finished([disk])) == (2 if option else 1) for disk in disks[:2])
    assert sorted(read_back(rcap, finished(disks)), key=frames.number_of) == packets


@pytest.mark.parametrize("precision, step_ns", [("--nano", 0), ("--micro", 1)])
def test_equal_stamps_keep_their_order(rcap, disks, workdir, precision, step_ns):
    packets = frames.stream(3000, 8000)
    source = pcapfile.write(workdir / "in.pcap", [
        pcapfile.Record(pcapfile.EPOCH_NS + n // 101 * 1000 + n % 101 * step_ns, frame, len(frame))
        for n, frame in enumerate(packets)])
    rcap.spawn("-r", source, precision, "-w", "out.pcap", *flags(disks)).wait()
    files = [disk / "out.pcap" for disk in disks]
    assert all(pcapfile.read(path).records for path in files)
    assert read_back(rcap, files) == read_back(rcap, files[::-1]) == packets


def test_a_stalled_stripe_is_passed_over(rcap, veth, disks, workdir):
    stalled, healthy = (disk / "out.pcap" for disk in disks[:2])
    os.mkfifo(stalled)
    stalled.chmod(0o666)
    packets = frames.stream(10000, 8000)
    run = rcap.spawn("-i", veth.interface, "--queues", 1, "-B", 128 * 1024, "-w", "out.pcap",
                     "--stats", "stats.json", *flags(disks[:2]), host=veth.host)
    run.wait_for_text("listening on")
    for sent in range(500, len(packets) + 1, 500):
        veth.send(packets[sent - 500:sent])
        # Dealt evenly, the healthy stripe would get only 40 MB of the 80.
        env.wait_until(lambda: healthy.stat().st_size >= sent * 8000 - 28 * MIB,
                       "the healthy stripe to take the traffic")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        late = pool.submit(stalled.read_bytes)
        run.signal(signal.SIGINT)
        run.wait()
    (workdir / "late.pcap").write_bytes(late.result())
    assert pcapfile.read(workdir / "late.pcap").records
    assert read_back(rcap, [workdir / "late.pcap", healthy]) == packets
    output = json.loads((workdir / "stats.json").read_text())["outputs"]["main"]
    assert (output["written"], capture.total(output["lost"])) == (len(packets), 0)


def test_a_full_stripe_rests_until_it_has_room(rcap, host, veth, disks, workdir):
    with mounts.tmpfs(host, workdir / "small", "32m") as small:
        run = Recorder(rcap, veth, rules([small, disks[0]]))
        (small / "filler").write_bytes(bytes(free_bytes(small) - 100_000))
        packets = frames.stream(3000, 8000)
        send_paced(veth, run, packets[:1000])
        lost = run.status("o")["lost"]["disk"]
        send_paced(veth, run, packets[1000:])
        assert run.status("o")["lost"]["disk"] == lost > 0
        (small / "filler").unlink()

        def resumed():
            packets.append(frames.numbered(len(packets)))
            veth.send(packets[-1:])
            return "resumed in" in run.run.stderr

        env.wait_until(resumed, "the stripe to resume")
        output = run.stop()["o"]
        kept = read_back(rcap, finished([small, disks[0]]))
        assert len(kept) == output["written"] == len(packets) - lost
        assert kept == [packets[n] for n in sorted(set(map(frames.number_of, kept)))]
        assert sum(archives.sidecar(path)["lost"] for path in finished([small])) == lost


def test_the_stripes_divide_a_budget(rcap, veth, disks):
    run = Recorder(rcap, veth, rules(disks, "keep 3MB"))
    send_paced(veth, run, frames.stream(3000, 8000))
    output = run.stop()["o"]
    held = [Archive(disk / "o").bytes() for disk in disks]
    assert all(800_000 < size <= 1_000_000 for size in held)
    assert output["files"]["bytes"] == sum(held)


def test_each_stripe_is_locked_and_a_reload_may_change_them(rcap, veth, disks, workdir):
    packets = frames.stream(2000, 8000)
    run = Recorder(rcap, veth, rules(disks[:2]))
    rival = Recorder(rcap, veth, rules(disks[:0:-1]), workdir / "other", wait=False)
    assert f"{disks[1]} is in use by another rcap" in rival.run.wait(1)
    send_paced(veth, run, packets[:1000])
    run.reload(rules(disks[1:]))
    send_paced(veth, run, packets[1000:])
    run.stop()
    assert finished(disks[2:]) and read_back(rcap, finished(disks)) == packets


@pytest.mark.parametrize("options, said", [
    ("a ./a", "already a stripe"),
    ("a a/../a", "are the same directory"),
    ("a b c keep 2 files", "one file in each of 3 stripes"),
    ("a b fifo f", "'stripe' does not apply"),
    (" ".join(f"d{n}" for n in range(17)), "at most 16 stripes"),
])
def test_errors_in_a_rules_file(rcap, veth, disks, options, said):
    assert said in Recorder(rcap, veth, rules([], options), wait=False).run.wait(1)


@pytest.mark.parametrize("args, said", [
    ("--stripe a", "needs -w with a name"),
    ("--stripe a -w -", "needs -w with a name"),
    ("--stripe a -w ../out.pcap", "needs -w with a name"),
    ("--stripe missing -w out.pcap", "is not a directory"),
    ("--stripe a --stripe ./a -w out.pcap", "are the same directory"),
    ("--stripe a --stripe . -w small.pcap", "are the same file"),
    ("--stripe a " * 17, "at most 16 stripes"),
])
def test_errors_on_the_command_line(rcap, disks, small_capture, args, said):
    assert said in rcap.spawn("-r", small_capture, *args.split()).wait(1)
