"""`output NAME flows` adds up to the accounts, and its files live as captures do."""

import os
import random
from collections import Counter

import archives
import daemons
import env
import flowfiles
import frames
import mounts
import pcapfile
import pytest
import status
from archives import Recorder, sidecar, stamped
from frames import FAR_IP, NEAR_IP, TCP, UDP

FLOW_IDLE_S = 15


def conversations(count, seed):
    """Both directions come in on the link, as from a mirror, and so reach different queues."""
    rng, packets, sums = random.Random(seed), [], Counter()
    for number in range(count):
        version = rng.choice([4, 6])
        (src, sport), (dst, dport) = rng.sample(
            [(FAR_IP[version], 40000 + rng.randrange(30)), (NEAR_IP[version], 53)], 2)
        fields = dict(protocol=rng.choice([TCP, UDP]), version=version, sport=sport, dport=dport,
                      src=src, dst=dst)
        if rng.random() < 0.1:
            new = frames.fragments(seed * count + number, **fields)[::rng.choice([1, -1])]
        else:
            new = [frames.numbered(number, rng.randrange(90, 900), **fields)]
        packets += new
        sums += {(src, sport, "packets"): len(new), (src, sport, "bytes"): sum(map(len, new))}
    return packets, sums


def send(run, link, packets):
    before = run.status("o")["matched"]
    link.send(packets)
    env.wait_until(lambda: run.status("o")["matched"] == before + len(packets), "the packets")


@pytest.mark.pipeline
@pytest.mark.parametrize("queues", [1, 4])
def test_records_add_up_across_rotations_and_reloads(rcap, link, queues):
    rules = "output o flows{}\ncapture o: any\ncapture all: any"
    run, expected = Recorder(rcap, link, rules.format(""), queues=queues), Counter()
    for seed, step in enumerate([
            lambda: run.ask("rotate"),
            lambda: run.reload(rules.format("") + "\ncount web: tcp port 80"),
            lambda: run.reload(rules.format(" compress zstd")),
            lambda: None]):
        packets, sums = conversations(300, seed)
        send(run, link, packets)
        expected += sums
        step()
    output = run.stop()["o"]
    found = flowfiles.records(run["o"])
    assert flowfiles.by_sender(found) == expected
    assert sum(map(flowfiles.packets, found)) == output["written"] == len(run["all"].frames())
    assert any(record["packets"] and record["reverse_packets"] for record in found)
    spans = [sidecar(path) for path in flowfiles.finished(run["o"])]
    assert len(spans) >= 3 and all(a["last_ns"] < b["first_ns"] for a, b in zip(spans, spans[1:]))


def test_a_live_rotation_by_time_ends_every_record(rcap, veth):
    run = Recorder(rcap, veth, "output o flows rotate 1s\ncapture o: any")
    send(run, veth, frames.stream(5))
    env.wait_until(lambda: sum(map(flowfiles.packets, flowfiles.records(run["o"]))) == 5,
                   "the records to be in a finished file", timeout_s=FLOW_IDLE_S - 1)
    run.stop()


def test_each_queue_may_have_files_of_its_own(rcap, veth):
    packets = frames.stream(400, flows=40)
    run = archives.record_once(rcap, veth, "output o flows per-queue\ncapture o: any", packets,
                               queues=2)
    assert {path.stem[-3:] for path in flowfiles.finished(run["o"])} == {"-q0", "-q1"}
    assert sum(map(flowfiles.packets, flowfiles.records(run["o"]))) == 400


def test_the_sidecar_follows_the_rules_that_a_file_was_written_by(rcap, veth):
    run = Recorder(rcap, veth, "output o flows\ncapture o: any")
    send(run, veth, frames.stream(2))
    run.reload("output o flows\nignore: tcp\ncapture o: any")
    send(run, veth, frames.stream(3))
    assert status.judged(run.ask("status", "--prometheus"))[
        'rcap_output_flows_ended_early_total{output="o"}'] == 0
    run.stop()
    assert [(said["packets"], said["flows"]["every_packet"], said["flows"]["decap"], said["lost"])
            for said in map(sidecar, flowfiles.finished(run["o"]))] == [
                (2, True, False, 0), (3, False, False, 0)]


def test_the_sidecar_says_where_a_size_cut_a_minute_in_two(rcap, workdir):
    source = pcapfile.write(workdir / "in.pcap", frames.stream(10, flows=10))
    run = daemons.split(rcap, source, "output o flows rotate 1kB\ncapture o: any", "--decap", "all")
    scopes = [sidecar(path)["flows"] for path in flowfiles.finished(run["o"])]
    assert [(scope["continues"], scope["continued"], scope["decap"]) for scope in scopes] == [
        (False, True, True), (True, True, True), (True, False, True)]
    assert len(flowfiles.records(run["o"])) == 10


def test_a_period_holds_the_packets_of_its_own_time(rcap, workdir):
    source = pcapfile.write(workdir / "in.pcap", stamped(frames.stream(200), range(200)))
    run = daemons.split(rcap, source, "output o flows rotate 50s\ncapture o: any")
    periods = [{said[key] // 50_000_000_000 for key in ("first_ns", "last_ns")}
               for said in map(sidecar, flowfiles.finished(run["o"]))]
    assert all(len(period) == 1 for period in periods) and len(periods) in (4, 5)


def test_old_files_go_and_each_gets_its_hook(rcap, veth, workdir):
    hook = archives.script(workdir, f'echo "$1" >>{workdir}/volume/closed')
    run = Recorder(rcap, veth, f"output o flows keep 2 files on-close {hook}\ncapture o: any")
    for count in range(1, 6):
        send(run, veth, frames.stream(count))
        run.ask("rotate")
    run.stop()
    assert [record["packets"] for record in flowfiles.records(run["o"])][-1] == 5
    assert len(flowfiles.finished(run["o"])) <= 2
    assert len((workdir / "volume/closed").read_text().splitlines()) == 5


def test_readers_of_captures_pass_over_flow_files(rcap, host, workdir):
    source = pcapfile.write(workdir / "in.pcap", frames.stream(7))
    run = daemons.split(rcap, source, "output a flows\noutput b flows compress\n"
                        "capture a: any\ncapture b: any\ncapture all: any")
    reader = rcap.spawn("-r", run.directory, "-w", workdir / "out.pcap")
    assert "jsonl" not in reader.wait()
    assert len(pcapfile.read(workdir / "out.pcap").frames) == 7
    assert "jsonl" not in rcap.spawn("index", run.directory).wait()
    for name in "ab":
        assert "holds flow records" in rcap.spawn("-r", *flowfiles.finished(run[name])).wait(1)


def tear(data):
    return data[:-20]


def punch(data):
    return data[:4096] + bytes(4096) + data[8192:]


@pytest.mark.parametrize("option, damage", [
    ("", bytes), ("compress", bytes), ("", tear), ("compress", tear), ("", punch)])
def test_an_unfinished_file_is_recovered(rcap, veth, workdir, option, damage):
    rules = f"output o flows {option}\ncapture o: any"
    source = pcapfile.write(workdir / "in.pcap", [
        *frames.stream(3000, flows=1500), *stamped(frames.stream(1), [100])])
    path, = flowfiles.finished(daemons.split(rcap, source, rules)["o"])
    original = flowfiles.read(path)
    directory = workdir / "volume/o"
    directory.mkdir(parents=True)
    (directory / f"{path.name}.part").write_bytes(damage(path.read_bytes()))
    for each in directory.parent, directory, *directory.iterdir():
        each.chmod(0o777)
    run = Recorder(rcap, veth, rules)
    run.run.wait_for_text("recovered ")
    run.stop()
    found, said = flowfiles.records(run["o"]), sidecar(directory / path.name)
    assert (said["recovered"], said["lost"], said["flows"]) == (True, None, {})
    assert said["holes"] == (damage is punch)
    assert [record for record in original if record in found] == found
    missing = {bytes: [0], tear: range(1, 800) if option else [1], punch: range(12, 17)}
    assert len(original) - len(found) in missing[damage]


@pytest.mark.slow
def test_a_quiet_flow_is_readable_in_the_open_file_and_outlasts_a_kill(rcap, veth):
    rules = "output o flows compress\ncapture o: any"
    run = Recorder(rcap, veth, rules)
    send(run, veth, frames.stream(5))
    run.wait_until_settled("o", 5)
    assert sum(map(flowfiles.packets, flowfiles.read(*run["o"].parts()))) == 5
    run.kill()
    Recorder(rcap, veth, rules).stop()
    assert sum(map(flowfiles.packets, flowfiles.records(run["o"]))) == 5


@pytest.mark.parametrize("option", ["", "compress"])
def test_a_full_disk_loses_whole_records_and_counts_packets(rcap, veth, host, workdir, option):
    with mounts.tmpfs(host, workdir / "disk", "1m") as disk:
        run = Recorder(rcap, veth, f"output o flows {option}\ncapture o: any", disk)
        (disk / "filler").write_bytes(bytes(mounts.free_bytes(disk) - 80_000))
        send(run, veth, frames.stream(8000, flows=4000))
        run.ask("rotate")
        os.unlink(disk / "filler")
        lost = run.wait_until_settled("o", 8000)["lost"]["disk"]
        output = run.stop()["o"]
        assert 0 < lost == output["lost"]["disk"] < 8000
        assert sum(map(flowfiles.packets, flowfiles.records(run["o"]))) == output["written"]
        assert sum(sidecar(path)["lost"] for path in flowfiles.finished(run["o"])) == lost


@pytest.mark.parametrize("option", ["index", "snaplen 9", "cutoff 1kB", "format pcap", "stripe a"])
def test_options_for_packets_are_refused(rcap, workdir, option):
    (workdir / "bad.rules").write_text(f"output o flows {option}\ncapture o: any\n")
    assert "does not apply to an output to flow files" in rcap.spawn(
        "check", workdir / "bad.rules").wait(1)
