"""One line for each packet, when there is no -w."""

import json
import os
import re
import select
import subprocess

import pytest

import env
import frames
import pcapfile
import wireshark
from pcapfile import EPOCH_NS, Record
from pcapngfile import IN, OUT, Blocks

SUMMARY = "IP 192.0.2.2.40000 > 192.0.2.1.5201: UDP, length 18"
REPLY = "IP 192.0.2.1.5201 > 192.0.2.2.40000: UDP, length 18"
IP_LINE = re.compile(r"IP6? (\S+) > (\S+): (?:.*?\b(\d+) > (\d+): )?(.*)")
FIELDS = ["frame.protocols", "ip.src", "ip.dst", "ipv6.src", "ipv6.dst", "tcp.len", "udp.length",
          *(f"{name}.{end}port" for name in ("tcp", "udp", "sctp") for end in ("src", "dst"))]


def listing(host, *args, zone="UTC"):
    return host.run("env", f"TZ={zone}", env.built("rcap"), *args).splitlines()


def read_line(run):
    assert select.select([run.process.stdout], [], [], env.PATIENCE_S)[0], run.stderr
    return run.process.stdout.readline().decode().rstrip("\n")


@pytest.fixture
def long_capture(workdir):
    """Its listing is larger than any pipe."""
    return pcapfile.write(workdir / "long.pcap", [frames.numbered(1)] * 50000)


def compare_with_tshark(host, path):
    """Returns how many packets had ports to compare."""
    lines = listing(host, "-r", path, "-q")
    rows = wireshark.fields(path, *FIELDS, options=["-oip.defragment:0", "-oipv6.defragment:0"])
    assert len(lines) == len(rows)
    with_ports = 0
    for line, row in zip(lines, rows):
        field = dict(zip(FIELDS, row))
        layers = [name for name in field["frame.protocols"].split(":")
                  if name not in ("eth", "ethertype", "vlan", "ieee8021ad", "sll", "raw", "ipoib")
                  and not name.startswith("ipv6.")] + [""]
        match = IP_LINE.search(line)
        assert bool(match) == (layers[0] in ("ip", "ipv6")), (line, row)
        if not match:
            continue
        network, transport = layers[:2]
        ends = [field[f"{network}.{end}"] for end in ("src", "dst")]
        listed = [match[1], match[2]]
        if transport in ("tcp", "udp", "sctp"):
            ends = [f"{ends[0]}.{field[transport + '.srcport']}",
                    f"{ends[1]}.{field[transport + '.dstport']}"]
            if match[3]:  # the ports follow any extension headers
                listed = [f"{match[1]}.{match[3]}", f"{match[2]}.{match[4]}"]
            assert match[5].lower().startswith(transport), line
            with_ports += 1
        assert listed == ends, line
        if transport == "tcp" and field["tcp.len"]:
            assert match[5] == f"tcp {field['tcp.len']}", line
        if transport == "udp":
            assert match[5] == f"UDP, length {int(field['udp.length']) - 8}", line
    return with_ports


@pytest.mark.pipeline
def test_addresses_ports_and_lengths_are_tsharks(host, workdir):
    packets = [frames.numbered(size, size, protocol=protocol, version=version, tags=tags)
               for size in (0, 100, 1514) for protocol in (frames.TCP, frames.UDP)
               for version in (4, 6) for tags in ((), (5,), ((frames.DOT1AD, 7), 5))]
    packets += frames.fragments(1) + frames.fragments(4, version=6) + [frames.arp_request(7)]
    records = [Record(EPOCH_NS, packet[:96], len(packet)) for packet in packets]
    assert compare_with_tshark(host, pcapfile.write(workdir / "in.pcap", records)) == 38


def test_public_captures_are_listed_as_tshark_reads_them(host, workdir):
    paths = [path for path in env.public_captures() if path.name != "mpls-traceroute.pcap"]  # PPP
    wireshark.run("mergecap", "-a", "-w", workdir / "all.pcapng", *paths)
    assert compare_with_tshark(host, workdir / "all.pcapng") > 500


@pytest.mark.parametrize("nano, flags, zone, times", [
    (True, [], "UTC", ["22:13:20.000000007", "22:13:21.999999999"]),
    (True, ["--micro"], "UTC", ["22:13:20.000000", "22:13:21.999999"]),
    (False, [], "EAST-5:30", ["03:43:20.000000", "03:43:21.999999"]),
    (False, ["--nano"], "UTC", ["22:13:20.000000000", "22:13:21.999999000"]),
])
def test_times_are_local_and_keep_their_precision(host, workdir, nano, flags, zone, times):
    records = [Record(EPOCH_NS + ns, frames.numbered(1), 60) for ns in (7, 1999999999)]
    source = pcapfile.write(workdir / "in.pcap", records, nano=nano)
    assert listing(host, "-r", source, *flags, zone=zone) == [f"{time} {SUMMARY}" for time in times]


def test_count_lists_nothing(host, small_capture):
    assert listing(host, "-r", small_capture, "--count") == ["10 packets"]


def test_interfaces_of_a_file_are_named_harmlessly(host, workdir):
    blocks, frame = Blocks(), frames.numbered(1)
    (workdir / "in").write_bytes(b"".join([
        blocks.section(), blocks.interface("ens1"), blocks.interface("\033[2J\nevil"),
        blocks.interface(),
        *(blocks.packet(i, 0, frame, way) for i, way in enumerate((IN, OUT, 0)))]))
    assert [line.partition(" ")[2] for line in listing(host, "-r", workdir / "in")] == [
        f"ens1   In  {SUMMARY}", rf"\x1b[2J\nevil Out {SUMMARY}", f"#2         {SUMMARY}"]


@pytest.mark.parametrize("interfaces, labels", [
    (["-inear0"], ["", ""]), (["-iany"], ["near0 In  ", "near0 Out "]),
    (["-ilo", "-inear0"], ["near0  In  ", "near0  Out "])], ids=["one", "any", "several"])
def test_live_lines_come_at_once_and_say_where(rcap, veth, interfaces, labels):
    veth.near.ip("link", "set", "lo", "up")
    run = rcap.spawn(*interfaces, "-l", host=veth.host, stdout=subprocess.PIPE, bufsize=0)
    run.wait_for_text("listening on")
    veth.send([frames.numbered(1)])
    assert re.fullmatch(r"\d\d:\d\d:\d\d\.\d{9} (.*)", read_line(run))[1] == labels[0] + SUMMARY
    veth.send_out([frames.numbered(2, outgoing=True)])
    assert read_line(run).partition(" ")[2] == labels[1] + REPLY
    run.process.stdout.close()  # noticed although the link is silent
    assert "2 packets captured" in run.wait()


@pytest.mark.pipeline
def test_closed_pipe_ends_it_quietly(rcap, long_capture):
    run = rcap.spawn("-r", long_capture, stdout=subprocess.PIPE, bufsize=0)
    assert read_line(run).endswith(SUMMARY)
    run.process.stdout.close()
    assert len(run.wait().splitlines()) == 1


@pytest.mark.parametrize("flags, lines_each", [([], 1), (["-x"], 4)], ids=["plain", "dump"])
def test_stalled_pipe_does_not_block_a_stop_and_the_counts_match(rcap, workdir, long_capture, flags,
                                                                 lines_each):
    reader, writer = os.pipe()
    with open(reader, "rb") as pipe:
        run = rcap.spawn("-r", long_capture, "--stats", "stats.json", *flags, stdout=writer)
        env.wait_until(lambda: not select.select([], [writer], [], 0)[1], "the pipe to fill")
        os.close(writer)
        run.process.terminate()
        run.wait()
        output = json.loads((workdir / "stats.json").read_text())["outputs"]["main"]
        assert output["written"] == pipe.read().count(b"\n") // lines_each
        assert output["matched"] - output["written"] == output["lost"]["disk"] > 0


@pytest.mark.parametrize("args", [[], ["--count"], ["-w", "out.pcap", "--announce"]], ids=str)
def test_full_disk_is_an_error(rcap, workdir, small_capture, args):
    args = [workdir / arg if arg == "out.pcap" else arg for arg in args]
    with open("/dev/full", "w") as full:
        stderr = rcap.spawn("-r", small_capture, *args, stdout=full).wait(status=1)
    assert "cannot write standard output: No space left on device" in stderr
