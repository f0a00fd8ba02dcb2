"""Real traffic through a kernel VXLAN device, mirrored twice, comes out as it was sent, once."""

import collections
import concurrent.futures
import contextlib
import random
import socket
import subprocess

import pytest

import env
import frames
import net

CLIENT, SERVER, PORT = "198.51.100.1", "198.51.100.2", 5201
STREAM = random.Random(18).randbytes(60000)
DATAGRAMS = [random.Random(size).randbytes(size) for size in (10, 700, 1472, 4000)]
ETH_P_ALL, SO_RCVBUFFORCE = 3, 33


def listen_to(namespace, interface):
    """A packet socket that keeps what crosses the interface, to be read afterwards."""
    tap = namespace.call(socket.socket, socket.AF_PACKET, socket.SOCK_RAW, 0)
    tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 24)
    tap.bind((interface, ETH_P_ALL))
    tap.setblocking(False)
    return tap


def read_all(tap):
    packets = []
    with tap, contextlib.suppress(BlockingIOError):
        while True:
            packets.append(tap.recv(65536))
    return packets


def converse(client, server):
    """TCP connections and UDP datagrams, each of which is echoed."""
    def echo_stream(listener):
        with listener.accept()[0] as peer:
            while data := peer.recv(65536):
                peer.sendall(data)

    def open_socket(namespace, kind):
        made = namespace.call(socket.socket, socket.AF_INET, kind)
        made.settimeout(env.PATIENCE_S)
        return made

    with open_socket(server, socket.SOCK_STREAM) as listener, \
            open_socket(server, socket.SOCK_DGRAM) as echo, \
            concurrent.futures.ThreadPoolExecutor(1) as thread:
        listener.bind((SERVER, PORT))
        listener.listen()
        echo.bind((SERVER, PORT))
        for _ in range(4):
            served = thread.submit(echo_stream, listener)
            with open_socket(client, socket.SOCK_STREAM) as stream, stream.makefile("rb") as back:
                stream.connect((SERVER, PORT))
                stream.sendall(STREAM)
                stream.shutdown(socket.SHUT_WR)
                assert back.read() == STREAM
            served.result()
            with open_socket(client, socket.SOCK_DGRAM) as sender:
                for datagram in DATAGRAMS:
                    sender.sendto(datagram, (SERVER, PORT))
                    echo.sendto(*echo.recvfrom(65536))
                    assert sender.recv(65536) == datagram


@pytest.fixture(scope="module", name="sent")
def real_traffic():
    """The wire's frames of a conversation between two hosts."""
    env.need_tools("ethtool")
    with contextlib.closing(net.Namespace()) as client, \
            contextlib.closing(net.Namespace()) as server:
        link = net.Link(client, server, mtu=1500)
        for (end, name), address in zip(link.ends(), (CLIENT, SERVER)):
            end.run("ethtool", "-K", name, "tx", "off", "tso", "off", "gso", "off")
            end.ip("address", "add", f"{address}/24", "dev", name)
        tap = listen_to(client, link.interface)
        converse(client, server)
        return read_all(tap)


def add_mirrors(link):
    """Two VXLAN devices at the far end. The link's MTU makes them fragment full-size frames."""
    far, name = link.far, link.far_interface
    far.ip("address", "add", f"{frames.FAR_IP[4]}/24", "dev", name)
    far.ip("neighbour", "add", frames.NEAR_IP[4], "lladdr", frames.NEAR_MAC, "dev", name)
    far.ip("route", "add", frames.NEAR_IP[4], "dev", name, "mtu", 1500)
    far.run("ethtool", "-K", name, "tx", "off")
    # The second keeps to one source port, as some switches do.
    for vni, ports in (1, []), (2, ["srcport", 50000, 50001]):
        made = subprocess.run(far.wrap(["ip", "link", "add", f"mirror{vni}", "mtu", "1500", "up",
                                        "type", "vxlan", "id", str(vni), "dstport", "4789",
                                        "remote", frames.NEAR_IP[4], *map(str, ports)]),
                              capture_output=True, text=True)
        if made.returncode:
            pytest.skip(f"cannot make a VXLAN device: {made.stderr}")
    return [far.packet_socket(f"mirror{vni}") for vni in (1, 2)]


@pytest.mark.parametrize("queues", [1, 4])
@pytest.mark.parametrize("expression, protocols", [
    ("", None), (f"tcp port {PORT}", {frames.TCP}), (f"host {SERVER} and udp", {frames.UDP})])
def test_what_was_sent_comes_out_once(rcap, link, sent, queues, expression, protocols):
    mirrors = add_mirrors(link)
    wire = listen_to(link.far, link.far_interface)
    capture = rcap.listen(link, "--decap", "vxlan", "--dedup", "1s", "--queues", queues,
                          "-B", 65536, expression)
    for frame in sent:
        for mirror in mirrors:
            mirror.send(frame)
    link.settle()
    result, outer = capture.stop(), read_all(wire)
    for mirror in mirrors:
        mirror.close()

    wanted = [frame for frame in sent
              if not protocols or (frame[12:14] == b"\x08\0" and frame[23] in protocols)]
    assert collections.Counter(result.frames) == collections.Counter(wanted)
    fragmented = sum(len(frame) > 1500 - 36 for frame in sent)
    assert fragmented > 300 and len(outer) == 2 * (len(sent) + fragmented)
    stats = result.stats
    assert (stats["seen"], result.lost) == (len(outer), 0)
    assert (stats["reassembled"], stats["unassembled"]) == (2 * fragmented, 0)
    assert (stats["decapsulated"], stats["duplicates"]) == (2 * len(sent), len(sent))
