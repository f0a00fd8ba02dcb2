"""Loss in rcap's rings and before them is counted by cause, and unknown loss never shows as 0."""

import contextlib
import json
import os
import re
import signal
import socket
import struct
import subprocess

import pytest

import archives
import env
import frames
import wireshark
from daemons import Daemon
from status import judged, rows

FILTER = "udp port 5201"
SMALL = ["--queues", 1, "-B", 384]
REFUSED = {"discards": 30, "oversize": 500, "crc": 7, "missed": 0}


class Reports:
    """One capture to pcapng, and all that it says of its losses."""

    def __init__(self, rcap, host, interface, *args):
        self.path = rcap.directory / "out.pcapng"
        self.run = rcap.spawn("-i", interface, "-w", self.path, "--stats", "out.json", "--announce",
                              "--fail-on-loss", *args, host=host, stdout=subprocess.PIPE, text=True)
        self.run.wait_for_text("listening on")

    def stop(self, status):
        self.run.signal(signal.SIGINT)
        self.stderr = self.run.wait(status)
        self.stats = json.loads(self.path.with_suffix(".json").read_text())
        self.source, = self.stats["sources"]
        with self.run.process.stdout as output:
            self.announced = dict(word.split("=", 1) for word in output.read().split())
        self.summary = {what: count for count, what in
                        re.findall(r"^(\w+) packets? dropped by (\w+)$", self.stderr, re.MULTILINE)}

    def ifdrop(self):
        """As tshark reads it; None if it is left out."""
        tree = wireshark.run("tshark", "-X", "read_format:MIME Files Format", "-V", "-r", self.path)
        assert "Dropped Packets by OS" in tree
        found = re.search(r"Number of Dropped Packets: (\d+)", tree)
        return found and int(found[1])


def refuse(model):
    """Of 1,037 frames, 500 get through."""
    model.near.ip("link", "set", model.interface, "mtu", 1500)
    model.host.lose("crc", REFUSED["crc"])
    model.host.lose("discards", REFUSED["discards"])
    model.send(frames.stream(537) + frames.stream(500, 2000))


def overfill(run, model, excess):
    """Returns how many frames the ring held."""
    queue, = model.host.queues()
    room = queue["wqes"] * queue["strides"]
    run.pause()
    model.send(frames.stream(room + excess, 60))
    run.resume()
    model.host.drain()
    return room


@pytest.mark.slow
@pytest.mark.parametrize("args", [[FILTER], [], ["--backend", "kernel"]],
                         ids=["mirror", "sniff", "kernel"])
def test_frames_that_the_port_refuses_are_counted_by_cause(rcap, model, args):
    refuse(model)  # before the capture, so none of its business
    reports = Reports(rcap, model.host, "ens1", *SMALL[:2], *args)
    model.host.set("channels=9")
    refuse(model)
    reports.stop(status=2)
    assert reports.stats["outputs"]["main"]["written"] == 500
    assert reports.source["interface_dropped_by_cause"] == REFUSED
    assert reports.source["interface_dropped"] == reports.ifdrop() == 537
    assert reports.stats["lost"]["adapter"] == (None if "kernel" in args else 0)
    assert reports.summary == {"kernel": "0", "interface": "537"}
    for count, cause in (500, "oversize"), (30, "discards"), (7, "CRC errors"):
        assert f"ens1 dropped {count} frames, of any traffic, as {cause}" in reports.stderr
    assert reports.announced.items() >= {
        "dropped": "unknown", "interface_dropped": "537", "oversize": "500", "crc": "7"}.items()


def test_ports_drops_reach_the_status_the_metrics_and_the_sidecar_of_their_file(rcap, model):
    running = Daemon(rcap, model, "capture all: any", settings="queues 1")
    refuse(model)
    running.wait_for_stats(lambda now: now["interface_dropped"] == 537, "the port's counters")
    table = running.ask("status")
    assert "lost 0  interface dropped 537" in table
    assert "ens1 mlx5 attached 0 0 537".split() in rows(table)
    samples = judged(running.ask("status", "--prometheus"))
    assert samples['rcap_interface_dropped_packets_total{interface="ens1"}'] == 537
    for cause, count in REFUSED.items():
        assert samples['rcap_interface_dropped_by_cause_packets_total'
                       f'{{interface="ens1",cause="{cause}"}}'] == count
    running.ask("rotate")
    model.send(frames.stream(1))
    running.stop()
    first, second = map(archives.sidecar, running["all"].finished())
    assert (first["lost"], first["interface_dropped_by_cause"]) == (None, REFUSED)
    assert (first["interface_dropped"], second["interface_dropped"], second["lost"]) == (537, 0, 0)


def test_drop_just_before_a_file_closes_is_that_files_in_every_output(rcap, model):
    names = [f"out{number}" for number in range(8)]
    running = Daemon(rcap, model, "\n".join(f"capture {name}: udp" for name in names),
                     settings="queues 1")
    drops = [10, 0, 3, 0]
    for count in drops:
        model.host.lose("crc", count)
        model.send(frames.stream(20))
        running.ask("rotate")
    running.stop()
    for name in names:
        sidecars = map(archives.sidecar, running[name].finished()[:len(drops)])
        assert [(said["lost"], said["interface_dropped"]) for said in sidecars] == [
            (None if count else 0, count) for count in drops]


def send_oversize(veth, count):
    veth.near.ip("link", "set", veth.interface, "mtu", 1500)
    for frame in frames.stream(count, 2000):
        with contextlib.suppress(OSError):  # newer kernels tell the sender
            veth.far.send(veth.far_interface, [frame])


UNWANTED = frames.ethernet(0x88B5, frames.payload(9))
TAGGED = UNWANTED[:12] + struct.pack("!HH", 0x8100, 5) + UNWANTED[12:]


@pytest.mark.slow
@pytest.mark.parametrize("interface, unwanted", [(None, 0), (None, 70), ("any", 0)])
def test_veths_oversize_frames_are_counted(rcap, veth, interface, unwanted):
    reports = Reports(rcap, veth.host, interface or veth.interface, "udp")
    veth.send(frames.stream(50))
    send_oversize(veth, 50)
    veth.send([TAGGED] * unwanted)
    reports.stop(status=2)
    assert reports.source["rx_dropped"] == 50 + unwanted
    assert reports.source["interface_dropped_by_cause"]["oversize"] == 50
    assert reports.source["interface_dropped"] == reports.ifdrop() == 50
    assert reports.announced["dropped"] == "unknown"


def test_busy_veth_pays_for_no_counting_until_it_drops(rcap, veth):
    def taps():
        sockets = veth.near.run("cat", "/proc/net/packet").splitlines()
        return sum(line.split()[3] == "0003" for line in sockets)

    running = Daemon(rcap, veth, "capture o: tcp")
    at_first = taps()
    flood = veth.far.spawn(env.built("tests/tools/pktblast"), "-i", veth.far_interface,
                           "-n", 1_500_000, "-r", 50_000)
    env.wait_until(lambda: taps() == at_first - 2, "the counting sockets to step aside")
    flood.kill()
    send_oversize(veth, 5)
    running.wait_for_stats(lambda now: now["interface_dropped"] != 0, "a sign of the drops")
    env.wait_until(lambda: taps() == at_first, "the counting sockets to return")
    before = running.live_stats()["interface_dropped"] or 0
    send_oversize(veth, 7)
    running.stop()
    assert running.stats["interface_dropped"] == before + 7


@pytest.mark.parametrize("others", [5, 20])
def test_veths_drops_that_other_frames_could_explain_are_not_0(rcap, veth, others):
    capture = rcap.listen(veth)
    capture.pause()
    veth.send([UNWANTED] * others)
    send_oversize(veth, 5)
    capture.resume()
    stats = capture.stop(lossless=False).stats
    assert stats["interface_dropped"] is None and stats["interface_dropped_at_least"]


@pytest.mark.parametrize("frame", [TAGGED, UNWANTED], ids=["tagged", "past a qdisc"])
def test_unwanted_frames_that_raise_rx_dropped_leave_a_capture_clean(rcap, veth, frame):
    if frame is UNWANTED:
        env.need_tools("tc")
        veth.near.run("tc", "qdisc", "add", "dev", veth.interface, "clsact")
    reports = Reports(rcap, veth.host, veth.interface)
    veth.send([frame] * 10)
    reports.stop(status=0)
    assert (reports.source["rx_dropped"], reports.source["interface_dropped"]) == (10, 0)
    assert reports.stats["lost"]["adapter"] == 0 and reports.announced["dropped"] == "0"


def test_bond_has_the_drops_of_its_members(rcap, model):
    model.add_bond("bond0")
    reports = Reports(rcap, model.host, "bond0", "--backend", "kernel")
    refuse(model)
    reports.stop(status=2)
    assert reports.source["interface_dropped_by_cause"] == REFUSED


@pytest.mark.parametrize("switches", [["vf"], ["vf", "no-physfn"], ["sf"]], ids=str)
def test_function_that_cannot_see_the_ports_counters_says_unknown(rcap, model_with, switches):
    model = model_with(*switches)
    reports = Reports(rcap, model.host, "ens1", *SMALL[:2], FILTER)
    refuse(model)
    reports.stop(status=0)
    assert reports.source["interface_dropped"] is None and reports.ifdrop() is None
    assert reports.source["interface_dropped_by_cause"] == {
        "discards": None, "oversize": None, "crc": None, "missed": 0}
    assert reports.summary["interface"] == reports.announced["interface_dropped"] == "unknown"


@pytest.mark.parametrize("args, missed", [
    (["--backend", "kernel"], 5), ([], 0), (["-Q", "out"], 0)], ids=["kernel", "sniff", "sent"])
def test_hosts_full_ring_is_loss_only_for_a_capture_behind_it(rcap, model, args, missed):
    capture = rcap.listen(model, *SMALL[:2], "--fail-on-loss", *args)
    model.host.lose("host-full", 5)
    model.send(frames.stream(20))
    source, = capture.stop(status=2 if missed else 0).stats["sources"]
    assert source["interface_dropped_by_cause"]["missed"] == missed


@pytest.mark.parametrize("interface", ["vxlan0", "any"])
def test_any_drivers_own_errors_are_counted(rcap, near, interface):
    try:
        near.ip("link", "add", "vxlan0", "up", "type", "vxlan", "id", 1, "dstport", 4789)
    except AssertionError as refusal:
        pytest.skip(f"this kernel has no VXLAN: {refusal}")
    near.ip("link", "set", "lo", "up")
    reports = Reports(rcap, near, interface)
    # Congestion is marked outside, on a packet that cannot carry the mark (RFC 6040).
    with near.call(socket.socket, socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, 3)
        for _ in range(3):
            sender.sendto(struct.pack("!II", 0x08 << 24, 1 << 8) + frames.numbered(0),
                          ("127.0.0.1", 4789))
    env.wait_until(lambda: near.describe("vxlan0")["stats64"]["rx"]["errors"] == 3, "the errors")
    reports.stop(status=2)
    assert reports.source["interface_dropped"] == reports.ifdrop() == 3
    assert reports.stats["lost"]["adapter"] is None


def test_frames_that_no_protocol_wanted_are_no_loss(rcap, veth):
    reports = Reports(rcap, veth.host, veth.interface, "-Q", "in")
    veth.send([frames.ethernet(0x88B5, frames.payload(9))] * 10)
    reports.stop(status=0)
    dropped = veth.near.describe(veth.interface)["stats64"]["rx"]["dropped"]
    assert reports.source["rx_dropped"] == dropped and reports.announced["packets"] == "10"
    assert reports.source["interface_dropped"] == reports.ifdrop() == 0
    assert list(reports.announced) == ["packets", "dropped", "bytes", "file"]
    assert reports.summary == {"kernel": "0"}


@pytest.mark.parametrize("switches, excess, more, lost, mark", [
    ([], 1000, 0, 1000, "shared"),
    ([], 1000, 1, 1000, "shared"),
    ([], 200, 1, 200, None),
    (["no-drop-count"], 200, 1, 200, "shared"),
    (["no-out-of-buffer"], 1000, 1, 255, "at_least"),
    (["no-out-of-buffer", "drop-count-wraps"], 300, 1, 44, "at_least"),
    (["no-out-of-buffer", "drop-count-wraps"], 256, 1, None, "at_least"),
    (["no-out-of-buffer"], 1000, 0, None, "at_least"),
    (["out-of-buffer-stuck"], 1000, 0, None, "at_least"),
    (["out-of-buffer-stuck"], 1000, 1, 255, "at_least"),
], ids=str)
def test_sniffers_loss_is_the_best_count_there_is(rcap, model_with, switches, excess, more, lost,
                                                  mark):
    model = model_with(*switches)
    reports = Reports(rcap, model.host, "ens1", *SMALL)
    overfill(reports.run, model, excess)
    model.send(frames.stream(more))
    reports.stop(status=2)
    assert reports.source["tap"] == "sniff" and reports.stats["lost"]["adapter"] == lost
    assert reports.summary["kernel"] == reports.announced["dropped"] == str(lost or "unknown")
    for name, words in ("shared", "is shared with"), ("at_least", "did not count all"):
        assert (mark == name) == reports.stats[f"lost_{name}"] == (name in reports.announced)
        assert (mark == name) == (words in reports.stderr)
    if excess == 1000 and not more:
        assert reports.ifdrop() == lost


def test_ring_that_was_never_full_has_lost_nothing_whatever_can_be_counted(rcap, model_with):
    model = model_with("no-out-of-buffer")
    capture = rcap.listen(model, *SMALL, "--fail-on-loss")
    model.send(frames.stream(10))
    assert capture.stop().stats["lost"]["adapter"] == 0


def test_flow_counter_that_stands_still_hides_no_loss(rcap, model):
    model.host.set("counters-stuck")
    capture = rcap.listen(model, *SMALL, FILTER)
    overfill(capture, model, 400)
    assert capture.stop(lossless=False).dropped == 400


def test_sniffer_counts_a_spoiled_frame_and_cannot_count_a_stopped_queue(rcap, model):
    running = Daemon(rcap, model, "capture all: any", settings="queues 1 tap sniff")
    for syndrome in 0x01, 0x04, None:
        model.send(frames.stream(1))
        if syndrome:
            model.host.error_cqe(syndrome)
            model.send(frames.stream(3))
            running.wait_for_stats(lambda now: now["lost"]["adapter"] and
                                   now["lost_at_least"] == (syndrome == 0x04), "the loss")
        running.ask("rotate")
    assert "lost 1 or more" in running.ask("status")
    running.stop()
    assert [archives.sidecar(path)["lost"] for path in running["all"].finished()] == [1, None, 0]


def test_drop_counts_give_each_queue_its_own_loss(rcap, model):
    running = Daemon(rcap, model, f"capture all: {FILTER}", settings="queues 2 buffer 768KiB")
    queue = model.host.queues()[0]
    running.run.pause()
    model.send(frames.stream(1, 60) * (queue["wqes"] * queue["strides"] + 90))
    running.run.resume()
    now = running.wait_for_stats(lambda now: now["lost"]["adapter"] == 90, "the loss")
    assert [queue["lost"]["adapter"] for queue in now["queues"]] == [None, None]
    assert [row[-1] for row in rows(running.ask("status")) if row[:1] in (["0"], ["1"])] == [
        "unknown"] * 2
    model.host.drain()
    model.send(frames.stream(1, 60))
    running.stop()
    assert sorted(queue["lost"]["adapter"] for queue in running.stats["queues"]) == [0, 90]


def test_feeds_loss_is_not_the_recordings(rcap, veth, workdir):
    rules = f'output ids fifo "{workdir}/ids"\ncapture ids: any\ncapture all: any'
    status = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    with status:
        status.bind(str(workdir / "notify"))
        (workdir / "notify").chmod(0o777)
        status.settimeout(env.PATIENCE_S)
        running = Daemon(rcap, veth, rules, "--fail-on-loss",
                         env={**os.environ, "NOTIFY_SOCKET": str(workdir / "notify")})
        veth.send(frames.stream(25))
        running.wait_until_settled("ids", 25)
        assert "lost 0  feeds lost 25" in running.ask("status")
        samples = judged(running.ask("status", "--prometheus"))
        assert [samples[f'rcap_output_is_feed{{output="{name}"}}'] for name in ("ids", "all")] == [
            1, 0]
        running.run.signal(signal.SIGTERM)
        while b"0 lost, 25 lost by feeds" not in status.recv(1000):
            pass
        stderr = running.run.wait(2)
    assert "\n0 packets dropped by kernel\n" in stderr and "the feed ids lost 25 packets" in stderr
