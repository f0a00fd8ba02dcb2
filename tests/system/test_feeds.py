"""Outputs that feed another program: a FIFO, and an interface."""

import contextlib
import os
import re
import socket
import struct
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
    for name in "fo":
        assert outputs[name]["matched"] == len(sent) > outputs[name]["written"] > 0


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
    ("lo", ["link set lo up"]),
    ("br0", BRIDGE),
    ("out0", [*BRIDGE, PAIR, "link set out0 master br0"]),
    ("out0", [*BRIDGE, PAIR, "link set out1 master br0"]),
    ("upper0", ["link add upper0 link near0 type macvlan"]),
], ids=["itself", "loopback", "its bridge", "a fellow port", "a port's peer", "a stacked device"])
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
