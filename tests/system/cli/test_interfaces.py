"""Interfaces that are not plain Ethernet, several at once, and ones that bounce or vanish."""

import fcntl
import os
import socket
import struct
import subprocess
import types

import pytest

import env
import frames
import pcapfile
import series
from archives import Recorder

RAW, SLL, SLL2 = 101, 113, 276
TUNSETIFF, TUNSETLINK, IFF_TUN_NO_PI = 0x400454CA, 0x400454CD, 0x1001
ARPHRD_INFINIBAND = 32
# The link type, the header's size, and the offset of the EtherType in it.
COOKED = {"LINUX_SLL": (SLL, 16, 14), "LINUX_SLL2": (SLL2, 20, 0)}


def listen(rcap, namespace, interface, *args):
    run = rcap.capture(namespace, "-i", interface, *args)
    run.wait_for_text(f"listening on {interface}, ")
    return run


def add_device(namespace, name, *words):
    command = namespace.spawn("ip", "link", "add", "name", name, "up", *words,
                              stderr=subprocess.PIPE, text=True)
    if command.wait():
        assert "Unknown device type" in command.stderr.read()
        pytest.skip(f"this kernel has no {words[words.index('type') + 1]} devices")


def from_ethertype(packet, link_type="LINUX_SLL2"):
    """What an Ethernet frame holds after its addresses."""
    _, size, offset = COOKED[link_type]
    return packet[offset:offset + 2] + packet[size:]


@pytest.mark.parametrize("interface", ["lo", "any"])
def test_loopback_packets_are_recorded_once(rcap, near, interface):
    near.ip("link", "set", "lo", "up")
    run = listen(rcap, near, interface, "--queues", 2, "udp")
    with near.call(socket.socket, socket.AF_INET, socket.SOCK_DGRAM) as end:
        end.bind(("127.0.0.1", frames.PORT))
        for number in range(20):
            end.sendto(frames.payload(number), end.getsockname())
            end.recv(100)
    result = run.stop()
    assert [frames.number_of(frame) for frame in result.frames] == list(range(20))
    assert result.received == result.stats["seen"] == 20


TAGS = [[], [100], [0xA000], [(frames.DOT1AD, 300)], [(frames.DOT1AD, 300), 400], [1, 2, 3]]


@pytest.mark.parametrize("link_type", COOKED)
def test_any_keeps_the_tags_and_filters_alike_live_and_from_the_file(rcap, veth, link_type):
    received = [frames.numbered(0, 100, tags=tags, version=version, dport=port)
                for tags in TAGS for version in (4, 6) for port in (5201, 9)]
    sent = [frames.numbered(1, 100, tags=tags, dport=port) for tags in TAGS[:4]
            for port in (5201, 9)]
    filters = [["udp port 5201"], ["not udp port 5201"], ["ip6"], ["len > 107"],
               ["--literal-vlan", "udp"], ["ether proto 0x8100"], ["outbound and udp"]]
    runs = [listen(rcap, veth.near, "any", "-y", link_type, "-B", 2048, *words)
            for words in [[], *filters]]
    veth.send(received)
    veth.send_out(sent)
    whole, *filtered = (run.stop() for run in runs)

    assert whole.files[0].linktype == COOKED[link_type][0]
    assert [from_ethertype(packet, link_type) for packet in whole.frames] == [
        frame[12:] for frame in received + sent]
    assert filtered[0].frames == whole.frames[::2]
    for words, live in zip(filters, filtered):
        assert 0 < len(live.frames) < len(whole.frames), words
        assert rcap.read(whole.paths[0], *words).frames == live.frames, words


def test_any_does_not_take_an_ip_header_for_a_tag(rcap, veth):
    """Their third and fourth bytes, a length and a flow label, equal their EtherTypes."""
    labelled = bytearray(frames.numbered(1, 100, version=6))
    labelled[16:18] = struct.pack("!H", frames.IPV6)
    sent = [frames.tagged(frame, 100) for frame in (frames.numbered(0, 14 + frames.IPV4), labelled)]
    run = listen(rcap, veth.near, "any")
    veth.send(sent)
    assert [from_ethertype(packet) for packet in run.stop().frames] == [f[12:] for f in sent]


def test_tcpdump_reads_the_tags_of_any(rcap, host, veth):
    env.need_tools("tcpdump")
    run = listen(rcap, veth.near, "any")
    veth.send([frames.numbered(0, tags=[100])])
    run.stop()
    run.path.chmod(0o644)
    assert "192.0.2.2.40000 > 192.0.2.1.5201: UDP" in host.run("tcpdump", "-nr", run.path)


@pytest.fixture
def tun(near):
    """The descriptor of tun0, which is down."""
    try:
        fd = near.call(os.open, "/dev/net/tun", os.O_RDWR)
    except OSError as error:
        pytest.skip(f"no tun devices: {error}")
    fcntl.ioctl(fd, TUNSETIFF, struct.pack("16sH22x", b"tun0", IFF_TUN_NO_PI))
    yield fd
    os.close(fd)


@pytest.mark.parametrize("hardware, linktype, header",
                         [(None, RAW, 0), (ARPHRD_INFINIBAND, SLL, 16)], ids=["tun", "ipoib"])
def test_ip_only_interface_is_recorded_as_by_tcpdump(rcap, near, workdir, tun, hardware, linktype,
                                                     header):
    env.need_tools("tcpdump")
    if hardware:
        fcntl.ioctl(tun, TUNSETLINK, hardware)
    near.ip("link", "set", "tun0", "up")
    packets = [frames.numbered(0, 100, version=version, dport=port)[14:]
               for version in (4, 6) for port in (5201, 9)]
    theirs = rcap.spawn("-i", "tun0", "--immediate-mode", "-c", 2, "-w", "theirs", "udp port 5201",
                        host=near, program="tcpdump")
    theirs.wait_for_text("listening on")
    run = listen(rcap, near, "tun0", "udp port 5201")
    for packet in packets:
        os.write(tun, packet)
    theirs.wait()
    ours, expected = run.stop().files[0], pcapfile.read(workdir / "theirs")
    assert ours.linktype == expected.linktype == linktype
    assert ours.frames == expected.frames
    assert [packet[header:] for packet in ours.frames] == packets[::2]


def test_vlan_device_gives_its_own_frames_untagged(rcap, veth):
    add_device(veth.near, "vlan100", "link", veth.interface, "type", "vlan", "id", 100)
    run = listen(rcap, veth.near, "vlan100", "udp")
    veth.send([frames.numbered(0, tags=[100]), frames.numbered(1, tags=[200]), frames.numbered(2)])
    assert run.stop().frames == [frames.numbered(0)]


def test_bridge_gives_the_frames_that_it_forwards(rcap, veth):
    add_device(veth.near, "bridge0", "type", "bridge", "mcast_snooping", 0)
    veth.near.ip("link", "set", veth.interface, "master", "bridge0")
    env.wait_until(lambda: veth.near.describe("bridge0")["operstate"] == "UP", "the bridge")
    sent = [frames.mac("02:00:00:00:00:99") + frames.numbered(n, tags=tags)[6:]
            for n, tags in enumerate([[], [100]])]
    run = listen(rcap, veth.near, "bridge0", "udp port 5201")
    veth.send(sent)
    assert run.stop().frames == sent


def test_several_interfaces_make_one_file_in_time_order(rcap, veth):
    veth.near.ip("link", "set", "lo", "up")
    sent = frames.stream(40, flows=8)
    run = listen(rcap, veth.near, "lo", "-i", veth.interface, "--queues", 2, "udp")
    run.wait_for_text(f"listening on {veth.interface}, ")
    with veth.near.packet_socket("lo") as lo, veth.far.packet_socket(veth.far_interface) as far:
        for number, frame in enumerate(sent):
            (lo if number % 2 else far).send(frame)
    result = run.stop()
    assert result.frames == sent
    assert [source["name"] for source in result.stats["sources"]] == ["lo", veth.interface]


def test_interfaces_of_two_link_types_need_pcapng(rcap, host, veth, workdir, tun):
    env.need_tools("tshark")
    veth.near.ip("link", "set", "tun0", "up")
    both = ["-i", veth.interface, "-i", "tun0", "udp port 5201"]
    assert ".pcapng" in rcap.spawn(*both, "-w", "o.pcap", host=veth.host).wait(1)
    run = series.Series(rcap, veth.host, *both, "-w", "o.pcapng")
    veth.send(frames.stream(1))
    os.write(tun, frames.numbered(1)[14:])
    run.stop()
    assert host.run("tshark", "-r", workdir / "o.pcapng", "-Tfields", "-eframe.interface_name",
                    "-eudp.dstport").split() == [veth.interface, "5201", "tun0", "5201"]


LONG_NAME = "enp3s0f0np0-to-the-mirror"


@pytest.fixture
def named(model):
    """The model, whose interface has two alternative names."""
    model.near.ip("link", "property", "add", "dev", "ens1", "altname", "enp3s0", "altname",
                  LONG_NAME)
    return model


@pytest.mark.parametrize("name", ["mlx5_0", "mlx5_0:1", "ens1:1", "enp3s0", LONG_NAME])
def test_an_interface_is_found_by_any_of_its_names(rcap, named, name):
    sent = frames.stream(5)
    run = listen(rcap, named.host, name, "-B", 4096, "udp")
    recorder = Recorder(rcap, types.SimpleNamespace(interface=name, host=named.host),
                        "capture o: udp")
    named.send(sent)
    result = run.stop()
    recorder.stop()
    assert result.frames == recorder["o"].frames() == sent
    assert result.stats["sources"][0]["rdma_device"] == "mlx5_0"
    explained = named.host.run(env.built("rcap"), "explain", "-i", name, "udp")
    assert "Interface ens1," in explained and "mlx5" in explained
    assert "mlx5_0" in named.host.run(env.built("rcap"), "doctor", "-i", name, "udp")


@pytest.mark.parametrize("switches, name, said", [
    (["infiniband"], "mlx5_0", "port 1 of mlx5_0 is native InfiniBand"),
    ([], "mlx5_0:2", "mlx5_0 has no port 2"),
    (["second-port"], "mlx5_0", "no interface here stands for port 1 of mlx5_0"),
    ([], "ens2:1", "ens2:1: No such device exists")])
def test_a_name_that_leads_to_no_interface_is_refused(rcap, model_with, switches, name, said):
    assert said in rcap.spawn("-i", name, host=model_with(*switches).host).wait(1)


@pytest.mark.parametrize("switches", [["vf", "no-physfn"], ["sf"]], ids=str)
def test_every_kind_of_virtual_function_is_known_for_one(rcap, model_with, switches):
    model = model_with(*switches, "trusted")
    foreign = frames.mac("02:00:00:00:00:09") + frames.numbered(1)[6:]
    run = rcap.listen(model, "-B", 4096)
    model.send([foreign])
    result = run.stop()
    assert result.frames == [foreign] and "virtual function" in result.stderr


@pytest.mark.parametrize("other", ["near0", "near0:1", "any"])
def test_overlapping_interfaces_are_refused(rcap, veth, other):
    assert "twice" in rcap.spawn("-i", "near0", "-i", other, host=veth.host).wait(1)


@pytest.mark.parametrize("queues", [1, 2])
@pytest.mark.parametrize("end", [0, 1], ids=["interface", "carrier"])
def test_bounce_is_survived_and_logged(rcap, veth, workdir, end, queues):
    sent = frames.stream(20, flows=8)
    namespace, name = veth.ends()[end]
    run = rcap.listen(veth, "--queues", queues)
    veth.send(sent[:10])
    run.pause()  # so that it is all over before rcap can look
    namespace.ip("link", "set", name, "down")
    env.wait_until(lambda: veth.near.describe(veth.interface)["operstate"] != "UP", "the fall")
    namespace.ip("link", "set", name, "up")
    env.wait_until(lambda: all(side.describe(device)["operstate"] == "UP"
                               for side, device in veth.ends()), "the link to come back")
    run.resume()
    run.wait_for_text("near0: the link is down; waiting for it\nrcap: near0: the link is up\n")
    veth.send(sent[10:])
    assert run.stop().frames == sent
    assert run.stderr.count("the link is") == 2


def test_deleted_interface_ends_the_capture_with_its_file_intact(rcap, veth):
    sent = frames.stream(10)
    run = rcap.listen(veth, "--queues", 2)
    run.pause()
    veth.send(sent)
    veth.near.ip("link", "del", veth.interface)
    add_device(veth.near, veth.interface, "type", "veth")
    run.resume()
    result = run.finish(status=1)
    assert result.frames == sent and "near0: The interface disappeared" in result.stderr


def test_any_outlives_its_interfaces(rcap, veth):
    run = listen(rcap, veth.near, "any")
    veth.send(frames.stream(1))
    veth.near.ip("link", "del", veth.interface)
    veth.near.ip("link", "set", "lo", "up")
    veth.near.send("lo", frames.stream(1, first=1))
    assert [frames.number_of(frame) for frame in run.stop().frames] == [0, 1]
