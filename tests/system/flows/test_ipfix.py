"""`output NAME ipfix` gives a real collector the flow files' packets, and IP's bytes."""

import json
import re
import signal
import socket
import struct
import subprocess
from collections import Counter

import daemons
import env
import flowfiles
import frames
import pcapfile
import pytest
from archives import Recorder
import wireshark
from frames import TCP

RULES = "output siem ipfix {}\noutput o flows\ncapture siem: any\ncapture o: any"


class Collector:
    """nfcapd, in the namespace of the capture."""

    def __init__(self, host, directory, address):
        env.need_tools("nfcapd", "nfdump", "ss")
        self.host, self.directory = host, directory
        directory.mkdir()
        self.process = host.spawn("nfcapd", "-6" if ":" in address else "-4", "-b", address,
                                  "-p", 4739, "-w", directory)
        env.wait_until(lambda: self.sockets(), "nfcapd to listen")

    def sockets(self):
        return self.host.run("ss", "-Hunl", "sport = 4739").split()

    def stop(self):
        env.wait_until(lambda: self.sockets()[1] == "0", "nfcapd to read its socket")
        self.process.send_signal(signal.SIGTERM)
        self.process.wait(env.PATIENCE_S)
        return json.loads(self.host.run("nfdump", "-R", self.directory, "-o", "json"))


@pytest.fixture
def loopback(near):
    near.sysctl("net/ipv6/conf/lo/disable_ipv6", 0)
    near.ip("link", "set", "lo", "up")
    return near


def send(run, link, packets):
    before = run.status("siem")["matched"]
    link.send(packets)
    env.wait_until(lambda: run.status("siem")["matched"] == before + len(packets), "the packets")


def ip_totals(path):
    """What each end sent, by the lengths that tcpdump finds in the IP headers."""
    sums = Counter()
    listing = subprocess.run(["tcpdump", "-ntqvr", "-", "not icmp"], input=path.read_bytes(),
                             capture_output=True, check=True).stdout.decode()
    for payload, length, address, port in re.findall(
            r"(payload )?length:? (\d+)\)\s+(\S+)\.(\d+) >", listing):
        sums[address, int(port), "packets"] += 1
        sums[address, int(port), "bytes"] += int(length) + 40 * bool(payload)
    return sums


@pytest.mark.parametrize("address, target", [
    ("127.0.0.1", "127.0.0.1:4739"), ("::1", "[::1]:4739"), ("127.0.0.1", "localhost:4739")])
def test_nfdump_has_what_each_end_sent(rcap, veth, loopback, workdir, address, target):
    collector = Collector(loopback, workdir / "nf", address)
    run = Recorder(rcap, veth, RULES.format(target))
    sent = [
        *frames.stream(300, 200, flows=100), *frames.stream(90, 300, flows=30, version=6),
        *(frames.ip_frame(4, TCP, frames.transport(TCP, *ports, bytes(9)), outgoing=outgoing)
          for ports, outgoing in [((1, 2), False), ((2, 1), True), ((2, 1), True)]),
        frames.ip_frame(4, 1, bytes([3, 4]) + bytes(6)), frames.arp_request(1),
        frames.numbered(1, 100, sport=3, tags=frames.QINQ),
        frames.ip_frame(4, frames.UDP, frames.transport(frames.UDP, 4, 5, b""))]  # padded
    send(run, veth, sent)
    outputs = run.stop()
    rows, found, sums = collector.stop(), flowfiles.records(run["o"]), Counter()
    assert sum(row["in_packets"] for row in rows) == outputs["siem"]["written"] == 397
    assert sum(map(flowfiles.wire_bytes, found)) == sum(map(len, sent))
    assert [(row["icmp_type"], row["icmp_code"], row["in_bytes"])
            for row in rows if row["proto"] == 1] == [(3, 4, 28)]
    for row in rows:
        if row["proto"] > 1:
            end = row.get("src4_addr") or row["src6_addr"], row["src_port"]
            sums += {(*end, "packets"): row["in_packets"], (*end, "bytes"): row["in_bytes"]}
    assert sums == ip_totals(pcapfile.write(workdir / "sent.pcap", sent))


def test_tshark_reads_the_bytes_of_a_frame_that_is_not_ip(rcap, veth, loopback, workdir):
    with loopback.call(socket.socket, socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 4739))
        listener.settimeout(env.PATIENCE_S)
        run = Recorder(rcap, veth, RULES.format("127.0.0.1:4739"))
        send(run, veth, [frames.arp_request(1)])
        run.stop()
        path = pcapfile.write(workdir / "export.pcap", [
            frames.ip_frame(4, frames.UDP, frames.transport(frames.UDP, 1, 4739, message))
            for message in (listener.recv(2000), listener.recv(2000))])
    assert wireshark.run("tshark", "-r", path, "-Tfields", "-ecflow.layer2_octet_delta_count",
                         "-ecflow.octets", "-e_ws.expert").split() == ["60"]


def test_each_direction_has_its_own_tcp_flags(rcap, veth, loopback, workdir):
    """Collectors know a scan by a SYN with no other flag. Either end may be the lesser one."""
    collector = Collector(loopback, workdir / "nf", "127.0.0.1")
    run = Recorder(rcap, veth, RULES.format("127.0.0.1:4739"))
    send(run, veth, [
        frames.ip_frame(4, TCP, frames.transport(TCP, *ports, bytes(9), flags), outgoing=outgoing)
        for ports, flags, outgoing in [((1, 2), 0x02, False), ((2, 1), 0x14, True),
                                       ((3, 4), 0x02, True), ((4, 3), 0x12, False)]])
    run.stop()
    assert {row["src_port"]: row["tcp_flags"].replace(".", "") for row in collector.stop()} == {
        1: "S", 2: "AR", 3: "S", 4: "AS"}
    assert {record["tcp_flags"] for record in flowfiles.records(run["o"])} == {0x16, 0x12}


@pytest.mark.parametrize("target", ["127.0.0.1:4739", "192.0.2.9:4739"], ids=["refused", "astray"])
def test_what_cannot_be_sent_is_counted_and_the_capture_goes_on(rcap, veth, loopback, target):
    run = Recorder(rcap, veth, RULES.format(target))
    send(run, veth, frames.stream(200, flows=100))
    outputs = run.stop()
    assert (outputs["siem"]["lost"]["disk"], outputs["o"]["written"]) == (200, 200)
    assert run.stderr.count(f"cannot send flow records to {target}") == 1


def test_templates_are_repeated_and_the_sequence_counts_records(rcap, veth, loopback):
    with loopback.call(socket.socket, socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.setsockopt(socket.SOL_SOCKET, 33, 1 << 23)  # SO_RCVBUFFORCE
        listener.bind(("127.0.0.1", 4739))
        run = Recorder(rcap, veth, RULES.format("127.0.0.1:4739"))
        send(run, veth, frames.stream(4000, flows=4000))
        run.stop()
        listener.settimeout(env.PATIENCE_S)
        records, sets = 0, ""
        while records < 4000:
            message = listener.recv(2000)
            version, length, _, sequence, _, set_id, size = struct.unpack_from("!HHIIIHH", message)
            assert (version, length, sequence) == (10, len(message), records) and length <= 1232
            records += (size - 4) // 48 if set_id != 2 else 0
            sets += "T" if set_id == 2 else "d"
    assert sets[0] == "T" and "d" * 65 not in sets and sets.count("d") > 130


def test_a_replay_sends_nothing_and_writes_the_records(rcap, workdir, near):
    source = pcapfile.write(workdir / "in.pcap", frames.stream(5))
    run = daemons.split(rcap, source, RULES.format("127.0.0.1:4739"), prefix=near.wrap([]))
    assert flowfiles.records(run["siem"]) == flowfiles.records(run["o"]) != []


@pytest.mark.parametrize("target", [
    "127.0.0.1", "::1:4739", "[::1]", "[::1", ":4739", "a:0", "a:65536", "a:ipfix", "a:-1", ""])
def test_a_bad_collector_is_refused(rcap, workdir, target):
    (workdir / "bad.rules").write_text(RULES.format(target))
    assert "bad.rules:1:" in rcap.spawn("check", workdir / "bad.rules").wait(1)


def test_an_unknown_name_refuses_the_reload(rcap, veth):
    run = daemons.Daemon(rcap, veth, "capture all: any")
    run.write(RULES.format("collector.invalid:4739"))
    assert "cannot find the collector collector.invalid" in run.attempt("reload").stderr
    run.stop()
