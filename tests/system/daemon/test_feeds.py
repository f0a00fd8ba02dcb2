"""Outputs that feed another program: a FIFO, and an interface."""

import contextlib
import fcntl
import grp
import json
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import termios
import types

import pytest

import capture
import env
import frames
import net
import pcapfile
import peers
from archives import Recorder


class FifoReader(contextlib.AbstractContextManager):
    def __init__(self, path):
        self.fd, self.blob = os.open(path, os.O_RDONLY | os.O_NONBLOCK), b""

    def __exit__(self, *_):
        os.close(self.fd)

    def wait_for(self, count):
        def frames_read():
            with contextlib.suppress(BlockingIOError):
                self.blob += os.read(self.fd, 2**20)
            return pcapfile.parse(self.blob, "the FIFO", growing=True).frames

        env.wait_until(lambda: len(frames_read()) >= count, f"{count} packets from the FIFO")
        return frames_read()


@pytest.mark.pipeline
def test_each_reader_of_a_fifo_gets_a_capture_of_its_own(rcap, veth, workdir):
    fifo = workdir / "feed"
    run = Recorder(rcap, veth, f'output o fifo "{fifo}"\ncapture o: any')
    for turn in range(2):
        veth.send(frames.stream(3))
        run.wait_until_settled("o", 13 * turn + 3)
        sent = frames.stream(10, first=100 * turn)
        with FifoReader(fifo) as reader:
            veth.send(sent)
            assert reader.wait_for(10) == sent
        env.wait_until(lambda: run.run.stderr.count("the reader has gone") > turn, "the notice")
    output = run.stop()["o"]
    assert (output["written"], capture.total(output["lost"])) == (20, 6)


def count_unread_bytes(fd):
    return struct.unpack("i", fcntl.ioctl(fd, termios.FIONREAD, bytes(4)))[0]


@pytest.mark.parametrize("count", [50, 2000], ids=["room in the pipe", "a full pipe"])
def test_what_a_fifos_reader_leaves_unread_is_lost(rcap, veth, workdir, count):
    fifo = workdir / "feed"
    run = Recorder(rcap, veth, f'output o fifo "{fifo}"\ncapture o: any')
    with FifoReader(fifo) as reader:
        veth.send(frames.stream(count, 1000))
        env.wait_until(lambda: count_unread_bytes(reader.fd) > 50 * 1016, "the packets")
        os.read(reader.fd, 24 + 7 * 1016 + 1015)
    output = run.wait_until_settled("o", count)
    assert (output["written"], capture.total(output["lost"])) == (7, count - 7)
    assert run.stop()["o"]["written"] == 7


@pytest.mark.parametrize("count", [50, 2000], ids=["room in the pipe", "a full pipe"])
def test_what_the_reader_of_w_leaves_unread_is_lost(rcap, veth, workdir, count):
    run = rcap.spawn("-i", veth.interface, "-w", "-", "--stats", "stats.json", host=veth.host,
                     stdout=subprocess.PIPE, bufsize=0)
    run.wait_for_text("listening on")
    veth.send(frames.stream(count, 1000))
    with run.process.stdout as pipe:
        env.wait_until(lambda: count_unread_bytes(pipe) > 50 * 1016, "the packets")
        pipe.read(24 + 7 * 1016 + 1015)
    run.wait()
    output = json.loads((workdir / "stats.json").read_text())["outputs"]["main"]
    assert (output["written"], capture.total(output["lost"])) == (7, count - 7)


@pytest.mark.parametrize("reads", [20, 5])
@pytest.mark.parametrize("end", ["stop", "reload"])
def test_a_fifo_that_ends_waits_to_see_what_is_read(rcap, veth, workdir, end, reads):
    fifo = workdir / "feed"
    run = Recorder(rcap, veth, f'output o fifo "{fifo}"\ncapture o: any')
    with FifoReader(fifo) as reader:
        veth.send(frames.stream(20, 100))
        env.wait_until(lambda: count_unread_bytes(reader.fd) == 24 + 20 * 116, "the packets")
        assert run.status("o")["written"] == 0
        if end == "reload":
            run.rules_path.write_text(run.head + "capture other: any\n")
        tasks = f"/proc/{run.run.pid}/task"
        threads = len(os.listdir(tasks))
        run.run.signal(signal.SIGTERM if end == "stop" else signal.SIGHUP)
        env.wait_until(lambda: len(os.listdir(tasks)) < threads or "reloaded" in run.run.stderr,
                       "the end to begin")
        os.read(reader.fd, 24 + reads * 116)
    output = (run.finish() if end == "stop" else run.stop())["o"]
    assert (output["written"], capture.total(output["lost"])) == (reads, 20 - reads)


READERS, OTHERS, SENSOR_UID = 61001, 61002, 61003


def may_read(host, fifo, gid):
    opening = f"import os; os.open({str(fifo)!r}, os.O_RDONLY | os.O_NONBLOCK)"
    return not host.spawn("/usr/bin/python3", "-c", opening, user=SENSOR_UID, group=gid,
                          extra_groups=[], stderr=subprocess.DEVNULL).wait()


def test_a_fifos_group_may_read_it_and_no_other(rcap, host, veth, workdir):
    fifo = workdir / "feed"
    rules = f'output o fifo "{fifo}" group %s\ncapture o: any\ncapture all: any'
    run = Recorder(rcap, veth, rules % READERS)
    own = run["all"].path.stat().st_gid
    groups = READERS, OTHERS, own
    assert [may_read(host, fifo, gid) for gid in groups] == [True, False, False]
    fifo.unlink()
    env.wait_until(lambda: may_read(host, fifo, READERS), "the FIFO to be made again")
    run.reload(rules % OTHERS)
    assert [may_read(host, fifo, gid) for gid in groups] == [False, True, False]
    run.reload(rules % grp.getgrgid(own).gr_name)
    assert [may_read(host, fifo, gid) for gid in groups] == [False, False, True]
    run.stop()


@pytest.mark.parametrize("fault, said", [
    ("no group", "cannot find the group no-such-group"), ("closed directory", "setfacl"),
    ("another's FIFO", "chown USER:GROUP")])
def test_a_group_that_could_not_read_its_fifo_is_refused(rcap, veth, workdir, fault, said):
    fifo = workdir / "feeds" / "feed"
    fifo.parent.mkdir()
    fifo.parent.chmod(0o777)
    if fault == "closed directory":
        fifo.parent.chmod(0o770)
        shutil.chown(fifo.parent, "nobody")
    elif fault == "another's FIFO":
        os.mkfifo(fifo)
        fifo.chmod(0o622)
    group = "no-such-group" if fault == "no group" else READERS
    (workdir / "rules").write_text(f'interface near0\noutput o fifo "{fifo}" group {group}\n'
                                   'capture o: any\n')
    assert said in rcap.spawn("run", "rules", "-Z", "nobody", "--control", workdir / "control",
                              host=veth.host).wait(1)


def test_a_fifo_path_that_is_a_file_is_refused_and_kept(rcap, veth, small_capture):
    before = small_capture.read_bytes()
    run = Recorder(rcap, veth, f'output o fifo "{small_capture}"\ncapture o: any', wait=False)
    assert "is not a FIFO" in run.run.wait(1)
    assert small_capture.read_bytes() == before


@pytest.fixture
def ids(near):
    """A second link out of rcap's namespace, with a sensor at its far end."""
    with contextlib.closing(net.Namespace()) as sensor:
        yield net.Link(near, sensor, "ids0", mtu=1500)


def sensor_on(link, workdir):
    return peers.Tcpdump(link.far, link.far_interface, "", workdir)


def count_arrived(link):
    return link.far.describe(link.far_interface)["stats64"]["rx"]["packets"]


FORWARD = "output o interface ids0\ncapture o: any"


def test_stalled_outputs_lose_only_their_own_packets(rcap, veth, ids, workdir):
    env.need_tools("tc")
    ids.near.run("tc", "qdisc", "add", "dev", "ids0", "root", "tbf", "rate", "8bit",
                 "burst", 2000, "limit", 10**8)
    fifo, sent = workdir / "feed", frames.stream(3000, 1000)
    run = Recorder(rcap, veth, f'output f fifo "{fifo}"\ncapture f: any\ncapture all: any\n'
                   + FORWARD)
    with FifoReader(fifo):
        veth.send(sent)
        run["all"].wait_for(sent[-1])
        outputs = run.stop()
    assert run["all"].frames() == sent
    assert [outputs[name]["matched"] for name in "fo"] == [len(sent)] * 2
    assert outputs["f"]["written"] == 0
    assert outputs["o"]["written"] == count_arrived(ids) > 0


def add_queue(link, rate, *discipline):
    env.need_tools("tc")
    add = "tc", "qdisc", "add", "dev", link.interface
    link.near.run(*add, "root", "handle", "1:", "tbf", "rate", rate, "burst", 2000, "limit", 10**8)
    link.near.run(*add, "parent", "1:1", *discipline)


@pytest.mark.parametrize("discipline, limit, drops", [
    ("pfifo_head_drop", 10, True), ("pfifo", 10, True), ("pfifo", 1000, False)])
def test_only_what_leaves_an_interfaces_queue_is_written(rcap, veth, ids, discipline, limit, drops):
    add_queue(ids, "20mbit", discipline, "limit", limit)
    run = Recorder(rcap, veth, FORWARD)
    veth.send(frames.stream(500, 1000))
    output = run.stop()["o"]
    assert (output["matched"], output["written"]) == (500, count_arrived(ids))
    assert (output["written"] < 500) == drops


@pytest.mark.parametrize("command", ["ip link set ids0 down", "tc qdisc del dev ids0 root",
                                     "ip link del ids0"])
def test_a_queue_that_is_emptied_loses_its_frames(rcap, veth, ids, command):
    add_queue(ids, "8bit", "pfifo", "limit", 100)
    run = Recorder(rcap, veth, FORWARD)
    veth.send(frames.stream(20, 1000))
    env.wait_until(lambda: run.status("o")["bytes"] == 20 * 1000, "the frames to be queued")
    run.wait_until_settled("o", 1)
    arrived = count_arrived(ids)
    ids.near.run(*command.split())
    assert run.wait_until_settled("o", 20)["written"] == arrived < 20
    run.stop()


@pytest.mark.pipeline
def test_an_interface_gets_the_frames_as_they_were(rcap, veth, ids, workdir):
    sensor, run = sensor_on(ids, workdir), Recorder(rcap, veth, FORWARD)
    sent = [*frames.stream(200, 1514), frames.numbered(200, 1514, tags=[100]),
            frames.numbered(201, tags=[(frames.DOT1AD, 5), 6]), frames.arp_request(202)]
    veth.send([frames.numbered(300, 4000), frames.numbered(301, 5000), *sent])
    assert sensor.stop_after(sent[-1]) == sent
    output = run.stop()["o"]
    assert (output["written"], capture.total(output["lost"])) == (len(sent), 2)
    assert run.stderr.count("ids0 refused a frame") == 1


@pytest.mark.parametrize("version, tags", [(4, []), (6, []), (4, [100])])
def test_large_tcp_frames_go_out_as_valid_segments(rcap, veth, ids, workdir, version, tags):
    peers.disable_offloads(ids)
    sensor, run = sensor_on(ids, workdir), Recorder(rcap, veth, FORWARD)
    large = frames.numbered(0, 8000, protocol=frames.TCP, version=version, tags=tags)
    last = frames.numbered(1)
    veth.send([large, last])
    *segments, _ = sensor.stop_after(last)
    assert run.stop()["o"]["written"] == 2
    tcp, data = (34 if version == 4 else 54) + 4 * len(tags), b""
    for segment in segments:
        assert len(frames.untagged(segment)) <= 1514 and segment[:14] == large[:14]
        assert struct.unpack_from("!I", segment, tcp + 4)[0] == len(data)
        addresses = segment[tcp - (8 if version == 4 else 32):tcp]
        pseudo = addresses + struct.pack("!HH", socket.IPPROTO_TCP, len(segment) - tcp)
        assert frames.checksum(pseudo + segment[tcp:]) == b"\0\0"
        data += segment[tcp + 20:]
    assert data == large[tcp + 20:]


def test_a_reload_can_add_an_interface(rcap, veth, ids, workdir):
    sensor, run = sensor_on(ids, workdir), Recorder(rcap, veth, "capture other: any")
    run.reload(FORWARD)
    sent = frames.stream(5)
    veth.send(sent)
    assert sensor.stop_after(sent[-1]) == sent
    assert run.stop()["o"]["written"] == len(sent)


def test_sending_survives_a_bounce_and_a_new_interface(rcap, veth, ids, workdir):
    run = Recorder(rcap, veth, FORWARD)

    def send_one(number):
        veth.send([frames.numbered(number)])
        return run.wait_until_settled("o", number + 1)["written"]

    ids.near.ip("link", "set", "ids0", "down")
    assert send_one(0) == 0
    ids.near.ip("link", "set", "ids0", "up")
    env.wait_until(ids.is_up, "the link to come back")
    assert send_one(1) == 1
    ids.near.ip("link", "del", "ids0")
    assert send_one(2) == 1
    sensor = sensor_on(net.Link(ids.near, ids.far, "ids0"), workdir)
    assert send_one(3) == 2
    assert sensor.stop_after(frames.numbered(3)) == [frames.numbered(3)]
    run.stop()
    assert run.stderr.count("sending to ids0 again") == 2


BRIDGE = ["link add br0 up type bridge", "link set near0 master br0"]
PAIR = "link add out0 up type veth peer name out1"


@pytest.mark.parametrize("target, commands", [
    ("near0", []),
    ("near0:1", []),
    ("lo", ["link set lo up"]),
    ("br0", BRIDGE),
    ("out0", [*BRIDGE, PAIR, "link set out0 master br0"]),
    ("out0", [*BRIDGE, PAIR, "link set out1 master br0"]),
    ("upper0", ["link add upper0 link near0 type macvlan"]),
], ids=["itself", "its alias", "loopback", "its bridge", "a fellow port", "a port's peer",
        "a stacked device"])
def test_an_interface_that_leads_back_is_refused(rcap, veth, target, commands):
    for command in commands:
        veth.near.ip(*command.split())
    run = Recorder(rcap, veth, f"output o interface {target}\ncapture o: any", wait=False)
    assert re.search(f"{target}.? would (make a )?loop", run.run.wait(1))


def test_no_interface_can_be_fed_while_any_is_captured(rcap, ids):
    everything = types.SimpleNamespace(interface="any", host=ids.host)
    run = Recorder(rcap, everything, FORWARD, wait=False)
    assert re.search("ids0.? would (make a )?loop", run.run.wait(1))


def test_sending_stops_when_a_loop_appears(rcap, veth, ids):
    run = Recorder(rcap, veth, FORWARD)
    for command in (*BRIDGE, "link set ids0 master br0"):
        veth.near.ip(*command.split())
    veth.send(frames.stream(5))
    run.run.wait_for_text("sending to ids0 would make a loop")
    assert run.stop()["o"]["written"] == 0
