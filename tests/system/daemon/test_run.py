"""`rcap run` steers each packet as libpcap would, rule by rule, from every kind of source."""

import collections
import json
import os
import random

import pytest

import daemons
import env
import frames
import net
import pcapfile
import pcapngfile
import peers
import randomized
from daemons import Daemon
from frames import VLAN_MIX
from users import AS_NOBODY, NOBODY, WITH_NET_RAW, assert_holds_little, assert_runs_as


@pytest.fixture(params=["file", "veth", "model"])
def steer(request, rcap, workdir):
    """steer(rules, incoming, outgoing) gives the finished Daemon, from each source."""
    def from_file(rules, incoming, outgoing=()):
        source = pcapfile.write(workdir / "in.pcap", [*incoming, *outgoing])
        return daemons.split(rcap, source, rules)

    def from_link(rules, incoming, outgoing=()):
        running = Daemon(rcap, link, rules, settings="queues 2 buffer 96MiB")
        link.send(incoming)
        link.send_out(outgoing)
        running.stop()
        return running

    if request.param == "file":
        return from_file
    link = request.getfixturevalue(request.param)
    return from_link


def random_filter(rng, set_name):
    """A filter, the set statement that it needs, and what it means in libpcap's own words."""
    if rng.random() < 0.6:
        text = randomized.expression(rng)
        return text, "", text
    word, values = rng.choice([("host", randomized.HOSTS[4] + randomized.HOSTS[6]),
                               ("net", randomized.NETS), ("port", randomized.PORTS)])
    members = list(map(str, rng.sample(values, rng.randint(1, 3))))
    test, negation = rng.choice(["", "src ", "dst "]) + word, rng.choice(["", "", "not "])
    rest = f" {rng.choice(['and', 'or'])} {randomized.combination(rng, 1)}"
    spelled = " or ".join(f"{test} {member}" for member in members)
    return (f"{negation}{test} ${set_name}{rest}", f"set {set_name} {{ {' '.join(members)} }}",
            f"{negation}({spelled}){rest}")


def random_rules(rng, packets, workdir):
    """The text, the packets of each output and counter, and the hits of all but ignore rules."""
    lines, targets, hits, left = [], collections.defaultdict(set), [], set(packets)
    while len(lines) < 12:
        text, statement, meaning = random_filter(rng, f"s{len(lines)}")
        selected = peers.select_following(meaning, packets, workdir, "vlan" not in meaning)
        action = rng.choice(["capture"] * 4 + ["count", "ignore"])
        stops = action == "ignore" or rng.random() < 0.3
        if not selected or (stops and len(selected) > len(packets) / 3):
            continue
        if action == "ignore":
            lines.append(f"ignore: {text}\n{statement}")
        else:
            name = f"{action}{rng.randrange(6 if action == 'capture' else 2)}"
            lines.append(f"{action} {name}{' stop' * stops}: {text}\n{statement}")
            targets[name] |= left.intersection(selected)
            hits.append(len(left.intersection(selected)))
        if stops:
            left.difference_update(selected)
    return "\n".join(lines), targets, hits


@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.pipeline), 1, 2, 3])
def test_random_rules_give_each_output_what_libpcap_does(steer, workdir, seed):
    rng = random.Random(seed)
    incoming = [randomized.frame(rng, number) for number in range(500)]
    outgoing = [randomized.frame(rng, number, outgoing=True) for number in range(500, 700)]
    rules, targets, hits = random_rules(rng, incoming + outgoing, workdir)
    print(rules)
    done = steer(rules, incoming, outgoing)
    for name, packets in targets.items():
        if name.startswith("count"):
            assert done.stats["counters"][name] == len(packets), name
        else:
            assert sorted(done[name].frames()) == sorted(packets), name
    assert [rule["hits"] for rule in done.stats["rules"] if rule["action"] != "ignore"] == hits
    captured = [packets for name, packets in targets.items() if name.startswith("capture")]
    assert done.stats["matched"] == len(set().union(*captured)) > 0


def test_set_of_vlans_finds_each_where_libpcap_s_or_does_not(steer):
    done = steer("set ids { 100 200 }\ncapture listed: vlan $ids\n"
                 "capture typed: vlan 100 or vlan 200", VLAN_MIX)
    assert done.numbers("listed") == [1, 2, 3, 4, 5, 6]
    assert done.numbers("typed") == [1, 2]
    assert ".rules:5:" in done.stderr and "warning" in done.stderr


def test_overlapping_prefixes_each_get_all_their_groups_once(steer):
    sent = [frames.mac(f"01:00:5e:01:00:{n % 4:02}") +
            frames.numbered(n, dst=f"239.1.0.{n % 4}")[6:] for n in range(40)]
    done = steer("capture wide: dst net 239.1.0.0/30\ncapture narrow: dst net 239.1.0.2/31", sent)
    assert done.numbers("wide") == list(range(40))
    assert done.numbers("narrow") == [n for n in range(40) if n % 4 >= 2]


def test_one_pass_equals_a_separate_run_of_each_filter(rcap):
    source = env.public_capture("tcpdump/ldp-common-session.pcap")
    done = daemons.split(rcap, source, "capture tcp: tcp\ncapture udp: udp")
    for name in "tcp", "udp":
        alone = rcap.read(source, name)
        path, = done[name].finished()
        assert alone.records and path.read_bytes() == alone.paths[0].read_bytes()


def with_later_raw_interface(path, early, late):
    blocks, raw_ip = pcapngfile.Blocks(), 101
    path.write_bytes(b"".join([
        blocks.section(), blocks.interface("first"),
        *(blocks.packet(0, pcapfile.EPOCH_NS, frame) for frame in early),
        blocks.interface("later", raw_ip),
        *(blocks.packet(1, pcapfile.EPOCH_NS, frame[14:]) for frame in late)]))
    return path


def found_in(archive, packets):
    """By their bytes, since libpcap reads no file of two link types."""
    recorded = b"".join(path.read_bytes() for path in archive.finished())
    return [frame for frame in packets if frame[14:] in recorded]


def test_rules_are_compiled_for_an_interface_that_comes_later_in_a_file(rcap, workdir):
    packets = frames.stream(200, flows=2)
    source = with_later_raw_interface(workdir / "in.pcapng", packets[:100], packets[100:])
    run = daemons.split(rcap, source, "output odd format pcapng\ncapture odd: src port 40001")
    assert found_in(run["odd"], packets) == packets[1::2]


@pytest.mark.parametrize("output, rule, words", [
    ("format pcapng", "ether src " + frames.FAR_MAC, "ethernet addresses supported only"),
    ("format pcap", "udp", "pcapng"),
], ids=["rule", "output"])
def test_later_interface_that_does_not_suit_fails_the_split(rcap, workdir, output, rule, words):
    packets = frames.stream(200)
    source = with_later_raw_interface(workdir / "in", packets[:100], packets[100:])
    run = Daemon(rcap, None, f"output o {output}\ncapture o: {rule}", "-r", source)
    assert words in run.run.wait(1)
    assert found_in(run["o"], packets) == packets[:100]


def test_splitting_needs_no_privilege_and_leaves_the_metrics_alone(
        rcap, workdir, small_capture, program):
    done = daemons.split(rcap, small_capture, "interface absent0\nmetrics m.prom\n"
                         "join 233.252.0.1\ntake all: udp", program=program, prefix=AS_NOBODY)
    assert done.numbers("all") == list(range(10))
    assert not (workdir / "m.prom").exists()


@pytest.mark.parametrize("as_root", [True, False], ids=["root", "net_raw"])
def test_no_thread_keeps_more_than_net_raw_even_after_a_reload(
        rcap, link, workdir, program, as_root):
    running = Daemon(rcap, link, "capture old: udp", *(["-Z", "nobody"] if as_root else []),
                     settings="queues 2", program=program,
                     prefix=[] if as_root else AS_NOBODY + WITH_NET_RAW)
    running.reload("metrics m.prom\ncapture old: udp\ncapture new: udp or tcp")
    env.wait_until((workdir / "m.prom").exists, "the metrics")
    assert_runs_as(running.run, NOBODY)
    assert_holds_little(running.run)
    link.send(frames.stream(10, protocol=frames.TCP))
    running.stop()
    assert running.numbers("new") == list(range(10))


@pytest.mark.parametrize("args, message", [
    (["-w", "x"], "-w does not apply to rcap run"), (["-c", 1], "-c does not apply"),
    (["-s", 96], "-s does not apply"), (["--per-queue"], "--per-queue does not apply"),
    (["--format", "pcapng"], "--format does not apply"), (["--print"], "--print does not apply"),
    (["udp"], "one rules file"), (["--wait"], "--wait does not apply"),
    (["-i", "lo"], "-i does not apply"),
], ids=lambda value: value[0] if isinstance(value, list) else "")
def test_flag_that_does_not_apply_is_refused(rcap, small_capture, args, message):
    refused = Daemon(rcap, None, "capture all: any", "-r", small_capture, *args)
    assert message in refused.run.wait(1)
    assert not list(refused.directory.iterdir())


@pytest.mark.parametrize("args", [["--wait"], ["--control", "c"], ["--directory", "d"]], ids=str)
def test_flag_of_run_is_refused_elsewhere(rcap, small_capture, args):
    assert f"{args[0]} is for rcap run" in rcap.spawn("-r", small_capture, *args).wait(1)


class SecondLink(net.Link):
    far_interface = "far1"


@pytest.mark.pipeline
def test_several_interfaces_are_merged_in_time_order(rcap, link, near, far):
    other = SecondLink(near, far, "near1")
    running = Daemon(rcap, link, "interface near1 queues 2\ncapture all: udp",
                     settings="queues 1")
    running.run.wait_for_text("listening on near1")
    for first in range(0, 200, 20):
        link.send(frames.stream(10, first=first))
        other.send(frames.stream(10, first=first + 10, flows=10))
    late = running.stop()["all"]["late"]
    assert running.numbers("all") == list(range(200))
    assert running["all"].read(*running["all"].finished()).out_of_order <= late
    received = [queue["matched"] for queue in running.stats["queues"]]
    assert len(received) == 3 and received[0] == sum(received[1:]) == 100


def test_rule_with_its_own_queue_is_served_there_and_on_its_core(rcap, model):
    core = min(os.sched_getaffinity(0))
    running = Daemon(rcap, model, f"capture heavy queues 1 cpus {core}: udp dst port 7000\n"
                     "capture all: udp", settings="queues 2")
    pinned = {thread["Name"]: thread["Cpus_allowed_list"] for thread in running.run.threads()}
    model.send(frames.stream(300, flows=30, dport=7000) + frames.stream(100, first=300, flows=30))
    running.stop()
    assert running.numbers("heavy") == list(range(300))
    assert running.numbers("all") == list(range(400))
    own, *common = running.stats["queues"]
    assert (own["cpu"], own["matched"], pinned["rcap-worker-0"]) == (core, 300, str(core))
    assert len(common) == 2 and all(queue["matched"] for queue in common)


def test_rule_with_its_own_queue_still_gets_its_packets_on_the_kernel_path(rcap, veth):
    running = Daemon(rcap, veth, "capture heavy queues 1: udp dst port 7000\ncapture all: udp")
    veth.send(frames.stream(60, flows=30, dport=7000) + frames.stream(40, first=60, flows=30))
    running.stop()
    assert (running.numbers("heavy"), running.numbers("all")) == (list(range(60)), list(range(100)))


@pytest.mark.pipeline
def test_stalled_fifo_costs_only_its_own_packets(rcap, veth, workdir):
    os.mkfifo(workdir / "fifo")
    (workdir / "fifo").chmod(0o666)
    with open(os.open(workdir / "fifo", os.O_RDONLY | os.O_NONBLOCK)):
        running = Daemon(rcap, veth, "output stalled fifo fifo\noutput kept snaplen 64\n"
                         "capture stalled: udp\ncapture kept: udp", settings="queues 1")
        burst, sent = frames.stream(2000, 9000), 0
        while not running.status("stalled")["lost"]["buffer"]:
            assert sent < 100_000, "the stalled output took more than all the buffers"
            veth.send(burst)
            sent += len(burst)
            running.wait_for_stats(lambda now: now["seen"] == sent, "the burst to be read")
        veth.send(burst)
        outputs = running.stop()
    assert outputs["stalled"]["matched"] == outputs["kept"]["written"] == sent + len(burst)
    assert running["kept"].numbers() == list(range(len(burst))) * (sent // len(burst) + 1)


def test_rotate_returns_once_the_files_are_finished(rcap, veth):
    running = Daemon(rcap, veth, "output each per-queue\ncapture all: udp\ncapture each: udp",
                     settings="queues 2")
    for first in 0, 50:
        veth.send(frames.stream(50, first=first, flows=50))
        assert running.ask("rotate") == ""
        assert running.numbers("all") == running.numbers("each") == list(range(first + 50))
    assert len(running["all"].finished()) == 2
    running.stop()


def groups(link):
    return {entry.get("address") for device in
            json.loads(link.near.ip("-json", "maddress", "show", link.interface))
            for entry in device["maddr"]}


def test_groups_are_joined_while_the_rules_in_force_ask(rcap, veth):
    veth.add_addresses()
    many = {f"233.252.0.{n}" for n in range(1, 51)}
    before = groups(veth)
    running = Daemon(rcap, veth, "".join(f"join {group}\n" for group in many) +
                     "join ff3e::8000:1 from 2001:db8::10 on near0\ncapture all: udp")
    assert groups(veth) - before >= many | {"ff3e::8000:1"}
    running.reload("join 233.252.0.1\njoin 233.252.0.99\ncapture all: udp")
    running.write("join 233.252.0.77\njoin 233.252.0.78 on absent0\ncapture all: udp")
    assert "absent0" in running.attempt("reload").stderr
    assert groups(veth) - before == {"233.252.0.1", "233.252.0.99"}
    running.kill()
    env.wait_until(lambda: groups(veth) <= before, "the groups to be left")


def wait_for_attached(running, attached):
    running.wait_for_stats(lambda now: now["sources"][0]["attached"] == attached,
                           f"attached to be {attached}")


@pytest.mark.pipeline
def test_interface_that_returns_is_captured_and_joined_again(rcap, link, near, far):
    running = Daemon(rcap, link, "join 233.252.0.1\ncapture all: udp port 5201",
                     settings="queues 2")
    link.send(frames.stream(10))
    running.wait_until_settled("all", 10)
    descriptors = running.descriptors()
    if link.backend == "mlx5":
        link.host.unplug()
    else:
        near.ip("link", "delete", link.interface)
    wait_for_attached(running, False)
    running.reload("join 233.252.0.2\ncapture all: udp port 5201 or udp port 7000")
    if link.backend == "mlx5":
        link.plug()
    else:
        net.Link(near, far)
    wait_for_attached(running, True)
    assert running.live_stats()["sources"][0]["backend"] == link.backend
    assert "233.252.0.2" in groups(link) and "233.252.0.1" not in groups(link)
    assert len(running.descriptors()) == len(descriptors)
    link.send(frames.stream(10, first=10, dport=7000))
    running.stop()
    assert running["all"].numbers() == list(range(20)) and len(running["all"].finished()) == 1
    assert "waiting for it" in running.stderr and running.stderr.count("listening on") == 2


def test_link_that_bounces_is_survived(rcap, veth):
    running = Daemon(rcap, veth, "capture all: udp")
    veth.near.ip("link", "set", veth.interface, "down")
    running.run.wait_for_text("the link is down")
    veth.near.ip("link", "set", veth.interface, "up")
    running.run.wait_for_text("the link is up")
    env.wait_until(veth.is_up, "the link to come up")
    veth.send(frames.stream(10))
    running.stop()
    assert running.numbers("all") == list(range(10))


@pytest.mark.parametrize("rules, args", [("interface near0\n", []), ("", ["-i", "near0"])],
                         ids=["file", "flag"])
def test_late_interface_is_an_error_unless_awaited(rcap, near, far, rules, args):
    rcap.host, rules = near, rules + "capture all: udp"
    assert "near0" in Daemon(rcap, None, rules, *args).run.wait(1)
    running = Daemon(rcap, None, rules, "--wait", *args)
    running.run.wait_for_text("waiting for it")
    link = net.Link(near, far)
    running.run.wait_for_text("listening on near0")
    link.send(frames.stream(10))
    running.stop()
    assert running.numbers("all") == list(range(10))
