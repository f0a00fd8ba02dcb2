"""`inbound` and `outbound`: live on both back ends, and in files that record the direction."""

import ctypes
import socket
import struct

import pytest

import env
import frames
import pcapfile
import pcapngfile
from daemons import Daemon
from pcapngfile import IN, OUT

SO_ATTACH_FILTER, ETH_P_ALL = 26, 3
RECEIVED = [frames.numbered(0), frames.numbered(1, dport=53), frames.arp_request(2),
            *frames.fragments(3, dport=53)]
SENT = [frames.numbered(10, outgoing=True), frames.numbered(11, dport=53, outgoing=True)]
CASES = [
    ("inbound", [0, 1, 2, 3, 4, 5]),
    ("outbound", [10, 11]),
    ("udp port 53 and not outbound", [1, 3, 4, 5]),
    ("(inbound and port 5201) or (port 53 and outbound) or arp", [0, 2, 11]),
]


def numbers(packets):
    return sorted(map(frames.number_of, packets))


def write_pcapng(path, received=IN, sent=OUT):
    blocks = pcapngfile.Blocks()
    packets = [(frame, received) for frame in RECEIVED] + [(frame, sent) for frame in SENT]
    path.write_bytes(blocks.section() + blocks.interface() + b"".join(
        blocks.packet(0, pcapfile.EPOCH_NS + i, *packet) for i, packet in enumerate(packets)))
    return path


@pytest.mark.parametrize("expression, expected", CASES)
def test_live(rcap, link, expression, expected):
    capture = rcap.listen(link, "--queues", 2, "-B", 8192, expression)
    link.send(RECEIVED)
    link.send_out(SENT)
    assert numbers(capture.stop().frames) == expected


@pytest.mark.parametrize("expression, expected", CASES)
def test_libpcap_agrees_where_the_link_header_has_the_direction(rcap, workdir, expression,
                                                                expected):
    cooked = [struct.pack("!HHH8x", 4 * (frame in SENT), 1, 6) + frame[12:]
              for frame in RECEIVED + SENT]
    source = pcapfile.write(workdir / "in.pcap", cooked, linktype=113)
    assert numbers(rcap.read(source, expression).frames) == expected


def test_in_rules(rcap, link):
    running = Daemon(rcap, link, """
set ports { 53 54 }
capture queries stop: inbound and port $ports
ignore: outbound and port 53
capture rest: any
""", settings="queues 1")
    link.send(RECEIVED)
    link.send_out(SENT)
    running.stop()
    assert (running.numbers("queries"), running.numbers("rest")) == ([1, 3, 4, 5], [0, 2, 10])
    assert "warning" not in running.run.stderr


def test_take_needs_only_the_received_side_to_be_exact(rcap, model):
    running = Daemon(rcap, model, "take t: (inbound and udp dst port 5201) or "
                     "(outbound and port 53)", settings="queues 1")
    model.send(RECEIVED)
    model.send_out(SENT)
    assert model.host.port()["trapped"] == 1
    running.stop()
    assert running.numbers("t") == [0, 11]


def test_sniff_tap_is_not_chosen_and_is_refused(rcap, model):
    capture = rcap.listen(model, "--queues", 1, "-B", 4096, "inbound and (roce or port 5201)")
    model.send(RECEIVED)
    model.send_out(SENT)
    assert capture.stop().frames == RECEIVED[:1]
    assert "the sniff tap cannot tell" in rcap.spawn(
        "-i", model.interface, "--backend", "mlx5", "--tap", "sniff", "-w", "out.pcap", "inbound",
        host=model.host).wait(1)


@pytest.mark.parametrize("expression, expected", CASES)
def test_pcapng_records_the_direction(rcap, workdir, expression, expected):
    assert numbers(rcap.read(write_pcapng(workdir / "in.pcapng"), expression).frames) == expected


def test_pcap_is_refused_before_anything_is_written(rcap, workdir, small_capture):
    stderr = rcap.spawn("-r", small_capture, "-w", "out.pcap", "udp and inbound").wait(1)
    assert "need each packet's direction" in stderr and "pcapng" in stderr
    assert not (workdir / "out.pcap").exists()


def test_packets_with_no_direction_are_named_and_not_guessed(rcap, workdir):
    write_pcapng(workdir / "half.pcapng", received=0)
    run = rcap.spawn("-r", "half.pcapng", "-w", "out.pcap", "not inbound")
    line, = (line for line in run.wait(1).splitlines() if "direction" in line)
    assert "half.pcapng" in line
    assert numbers(pcapfile.read(workdir / "out.pcap").frames) == [10, 11]


def test_check_warns_only_of_rules_that_match_in_neither_direction(rcap, workdir):
    (workdir / "test.rules").write_text(
        "interface ens1\nignore: outbound\ncount a: udp\n"
        "count b: outbound and tcp\ncount c: inbound and outbound\n")
    warnings = [line for line in rcap.spawn("check", "test.rules").wait().splitlines()
                if "can never match" in line]
    assert [line.split(":")[1] for line in warnings] == ["4", "5"]


def test_dumped_program_does_the_same_in_the_kernel(veth):
    """A packet socket runs what -ddd prints."""
    lines = veth.host.run(env.built("rcap"), "-i", veth.interface, "-ddd", CASES[-1][0])
    code = [struct.pack("HBBI", *map(int, line.split())) for line in lines.splitlines()[1:]]
    program = ctypes.create_string_buffer(b"".join(code))
    with veth.near.call(socket.socket, socket.AF_PACKET, socket.SOCK_RAW, 0) as listener:
        listener.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER,
                            struct.pack("HP", len(code), ctypes.addressof(program)))
        listener.bind((veth.interface, ETH_P_ALL))
        listener.settimeout(env.PATIENCE_S)
        veth.send(RECEIVED)
        veth.send_out(SENT)
        assert numbers(listener.recv(2000) for _ in CASES[-1][1]) == CASES[-1][1]
