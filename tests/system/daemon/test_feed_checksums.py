"""An IDS gets the checksums that the wire would carry, and a file the bytes as they were."""

import contextlib
import functools
import socket
import struct
import threading

import pytest

import env
import frames
import net
import pcapfile
import peers
import tunnels
from archives import Recorder
from suricata import Suricata

SIGNATURES = '''
alert tcp any any -> any 5201 (flow:established; content:"tcp-needle"; sid:1;)
alert udp any any -> any 5201 (content:"udp-needle"; sid:2;)
'''
BAD, GOOD = "0", "1"


class Feeds(contextlib.ExitStack):
    """Everything on a link goes to a file, to a FIFO and to a sensor's interface."""

    def __init__(self, rcap, link, decap=""):
        super().__init__()
        self.link, self.host, self.directory = link, rcap.host, rcap.directory
        ids = net.Link(link.near, self.enter_context(contextlib.closing(net.Namespace())), "ids0",
                       mtu=1500)
        peers.disable_offloads(ids)
        self.sensor = peers.Tcpdump(ids.far, ids.far_interface, "", rcap.directory)
        fifo, self.from_fifo = rcap.directory / "feed", rcap.directory / "from-fifo.pcap"
        self.run = Recorder(rcap, link, f'output f fifo "{fifo}"\noutput i interface ids0\n'
                            "capture before: any\ncapture f: any\ncapture i: any\n"
                            "capture after: any", decap=decap)
        self.reader = rcap.host.spawn("cp", fifo, self.from_fifo)
        env.wait_until(lambda: self.from_fifo.exists() and self.from_fifo.stat().st_size,
                       "the FIFO's header")

    def stop(self):
        """The paths of what was recorded, what the FIFO gave, and what the sensor got."""
        last = frames.arp_request(0, dst="192.0.2.99")
        self.link.send([last])
        self.sensor.stop_after(last)
        self.run.stop()
        assert self.reader.wait(env.PATIENCE_S) == 0
        assert self.run["before"].frames() == self.run["after"].frames()
        return self.run["after"].finished()[0], self.from_fifo, self.sensor.path


def verdicts(host, path):
    """What tshark makes of the TCP and UDP checksums."""
    env.need_tools("tshark")
    words = host.run("tshark", "-r", path, "-otcp.check_checksum:true", "-oudp.check_checksum:true",
                     "-Tfields", "-etcp.checksum.status", "-eudp.checksum.status")
    return words.replace(",", " ").split()


def converse(link, address):
    """TCP both ways, in frames of every size, and a datagram with an odd length."""
    family, bulk = socket.AF_INET6 if ":" in address else socket.AF_INET, bytes(range(256)) * 400
    listen = functools.partial(socket.create_server, (address, frames.PORT), family=family)
    with link.near.call(listen) as server, \
            link.far.call(socket.create_connection, (address, frames.PORT)) as client, \
            server.accept()[0] as served:
        for sender, receiver, data in (client, served, b"tcp-needle"), (served, client, bulk):
            thread = threading.Thread(target=sender.sendall, args=[data])
            thread.start()
            assert receiver.recv(len(data), socket.MSG_WAITALL) == data
            thread.join()
    with link.far.call(socket.socket, family, socket.SOCK_DGRAM) as client, \
            link.near.call(socket.socket, family, socket.SOCK_DGRAM) as server:
        server.bind((address, frames.PORT))
        client.sendto(b"udp-needle!", server.getsockname())
        server.recv(100)


@pytest.fixture
def hosts(veth):
    veth.set_mtu(1500)
    veth.add_addresses()
    return veth


def test_suricata_sees_what_a_veth_carries(rcap, host, hosts):
    env.need_tools("suricata")
    with Feeds(rcap, hosts) as feeds:
        converse(hosts, frames.NEAR_IP[4])
        paths = feeds.stop()
    alerts = [sorted({sid for sid, _ in Suricata(host, path, SIGNATURES).alerts()})
              for path in paths]
    assert 1 not in alerts[0] and alerts[1:] == [[1, 2], [1, 2]]


def test_feeds_get_finished_checksums_and_files_do_not(rcap, host, hosts):
    with Feeds(rcap, hosts) as feeds:
        for address in frames.NEAR_IP.values():
            converse(hosts, address)
        recorded, from_fifo, from_interface = feeds.stop()
    assert max(map(len, pcapfile.read(from_fifo).frames)) > 9000
    assert verdicts(host, recorded).count(BAD) > 20
    assert set(verdicts(host, from_fifo)) == set(verdicts(host, from_interface)) == {GOOD}


@pytest.mark.parametrize("decap", ["", "vxlan"], ids=["whole", "stripped"])
def test_checksums_are_finished_inside_a_tunnel(rcap, host, hosts, decap):
    for number, ((end, name), remote) in enumerate(zip(hosts.ends(),
                                                       (frames.FAR_IP, frames.NEAR_IP))):
        if end.spawn("ip", "link", "add", "vx0", "up", "type", "vxlan", "id", 1, "dstport", 4789,
                     "remote", remote[4], "dev", name, "udpcsum").wait():
            pytest.skip("this kernel has no VXLAN devices")
        end.ip("address", "add", f"198.51.100.{number + 1}/24", "dev", "vx0")
    with Feeds(rcap, hosts, decap) as feeds:
        converse(hosts, "198.51.100.1")
        recorded, from_fifo, _ = feeds.stop()
    assert BAD in verdicts(host, recorded) and set(verdicts(host, from_fifo)) == {GOOD}


def with_checksum(frame, error):
    """An IPv4 TCP frame whose checksum is wrong by so much; with None, it looks unfinished."""
    pseudo = frame[26:34] + struct.pack("!HH", frames.TCP, len(frame) - 34)
    value, = struct.unpack("!H", frames.checksum(pseudo if error is None else pseudo + frame[34:]))
    return frame[:50] + struct.pack("!H", value ^ (0xFFFF if error is None else error)) + frame[52:]


def test_a_stripped_frame_keeps_its_checksum_if_the_tunnels_was_unfinished(rcap, hosts):
    inner = with_checksum(frames.numbered(0, 100, protocol=frames.TCP), 0)
    with Feeds(rcap, hosts, "vxlan") as feeds, \
            hosts.far.call(socket.socket, socket.AF_INET, socket.SOCK_DGRAM) as mirror:
        mirror.sendto(tunnels.vxlan(inner)[42:], (frames.NEAR_IP[4], 4789))
        _, from_fifo, _ = feeds.stop()
    assert inner in pcapfile.read(from_fifo).frames


def test_a_frame_that_was_corrupt_on_the_wire_stays_so(rcap, host, veth):
    sent = [with_checksum(frames.numbered(0, size, protocol=frames.TCP), error)
            for size, error in [(100, 0), (100, 4), (100, None), (4000, 0), (4000, 4)]]
    with Feeds(rcap, veth) as feeds:
        veth.send(sent)
        _, from_fifo, from_interface = feeds.stop()
    assert pcapfile.read(from_fifo).frames[:-1] == sent
    assert verdicts(host, from_interface) == [GOOD, BAD, BAD] + [GOOD] * 3 + [BAD] * 3
