"""Each figure under LIMITS in the manual is the real one.

Input of that size works and the next size is refused, both under a cap on memory.
"""

import base64
import json
import re
import resource
import socket
import struct
import subprocess
from array import array
from typing import Callable, NamedTuple

import pytest

import env
import frames
import pcapfile
import rdmaframes
import tunnels
from daemons import Daemon
from pcapngfile import Blocks

MIB = 1 << 20
CAP_MIB = 256
UNITS = {"": 1, "KiB": 1 << 10, "MiB": MIB, "GiB": 1 << 30, "GB": 10**9}
BLOCKS, FRAME = Blocks(), frames.numbered(0)
READ = ["-r", "small.pcap", "--count"]
BRIEFLY = ["--duration", "1ms", "-B", "2048"]


def read_table(page):
    text = (env.ROOT / "docs" / page).read_text().split(".SH LIMITS\n")[1].split(".TE")[0]
    rows = [line.replace("\\", "").split("\t") for line in text.splitlines() if "\t" in line]
    return [(row[0], row[1].replace(",", "").partition(" ")) for row in rows if row[1] != "Limit"]


ROWS = read_table("rcap.8") + read_table("rcap.rules.5")
# As the messages give it, and as a number.
SAID = {what: "".join(figure) for what, figure in ROWS}
FIGURES = {what: int(number) * UNITS[unit] for what, (number, _, unit) in ROWS}


class Limit(NamedTuple):
    """`make(n)` writes an input of size n in the current directory, and returns the arguments."""

    what: str
    make: Callable
    refusal: str  # with {} for the figure
    step: int = 1
    cap_mib: int = CAP_MIB  # for the input that works
    live: bool = False
    # Where the work would take too long: the later error that shows that the size was accepted.
    stops_at: str = ""


def write(name, content):
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return name


def lines(pattern, count):
    return "".join(pattern.format(n) + "\n" for n in range(count))


def padded(text, size):
    """With comments, in lines of 1 MiB."""
    return (text + "\n" + ("#" * (MIB - 1) + "\n") * (size // MIB + 1))[:size]


def check(text):
    return ["check", write("rules", text)]


def check_lines(pattern):
    return lambda count: check(lines(pattern, count) + "ignore: ip")


def check_in_all(size):
    text = lines("set s{0} file s{0}", 4) + "ignore: ip"
    write("s0", padded("1", size // 4))
    write("s3", padded("1", size - 3 * (size // 4) - len(text)))
    return check(re.sub("file s[12]", "file s0", text))


def check_tested_members(count):
    tests, rest = divmod(count, 1000)
    return check(f"set many {{ {'192.0.2.1 ' * 1000} }}\nset rest {{ {'1 ' * rest} }}\n" +
                 lines("ignore: ether[{}] = $many", tests) + "ignore: port $rest\n" +
                 "count again: ether[0] = $many")


def long_filter(size):
    return "len > " + "1".rjust(size - len("len > "), "0")


def many_terms(count):
    return " or ".join(f"len = {n}" for n in range(count))


def stripes(count):
    names = [f"d{n}" for n in range(count)]
    subprocess.run(["mkdir", "-p", "-m777", *names], check=True)
    return names


def run(text, queues=1):
    return ["run", write("rules", text), "-i", "e0", "--queues", queues, "--directory", ".",
            "--control", "control", *BRIEFLY]


def run_writers(count):
    wide, rest = divmod(count, 8 * 16)
    return run(lines(f"output o{{}} per-queue stripe {' '.join(stripes(16))}", wide) +
               lines("capture o{}: udp", wide + rest), queues=8)


def read_blocks(*blocks):
    return ["-r", write("in", BLOCKS.section() + b"".join(blocks)), "--count"]


def read_window(size):
    """One zstd frame of one raw block. Windows grow in eighths of a power of two."""
    exponent = size.bit_length() - 1
    descriptor = (exponent - 10) << 3 | (size >> exponent - 3) - 8
    content = BLOCKS.section() + BLOCKS.interface() + BLOCKS.packet(0, 0, FRAME)
    block_head = (len(content) << 3 | 1).to_bytes(3, "little")
    frame = struct.pack("<IBB", 0xFD2FB528, 0, descriptor) + block_head + content
    return ["-r", write("in", frame), "--count"]


def each(flag, values):
    return [word for value in values for word in (flag, value)]


def flow_id(number):
    return "1:" + base64.b64encode(number.to_bytes(20, "big")).decode()


REFUSED = [
    Limit("Interfaces", lambda n: [*each("-i", (f"e{i}" for i in range(n))), "--queues", 1,
                                   *BRIEFLY], "more than {} interfaces", live=True),
    Limit("Interfaces", check_lines("interface e{}"), "limit of {} interfaces"),
    Limit("Queues, in all", lambda n: ["-i", "e0", "--queues", n, *BRIEFLY], "must be 1 to {}",
          cap_mib=2560, live=True),
    Limit("Queues, in all", lambda n: check(f"interface e cpus 1-{n}\nignore: ip"),
          "limit of {} cores"),
    Limit("The number of a core", lambda n: [*READ, "--cpus", n], "from 0 to {}"),
    Limit("Stripes of an output", lambda n: [*READ, "-w", "out", *each("--stripe", stripes(n))],
          "at most {} stripes"),
    Limit("Stripes of an output",
          lambda n: check(f"output o stripe {' '.join(stripes(n))}\ncapture o: ip"),
          "at most {} stripes"),
    Limit("Files being written", run_writers, "the limit is {}", cap_mib=3072, live=True),
    Limit("Files in a ring", lambda n: ["-r", pcapfile.write("out" + "0" * len(str(n - 1)), []),
                                        "-w", "out", "-C", 1, "-W", n], "at most {} files",
          stops_at="are the same file"),
    Limit("Input files", lambda n: ["-V", write("list", "-\n" * n), "--count"],
          "more than {} files", stops_at="cannot be read twice", cap_mib=512),
    Limit("UDP ports of --decap",
          lambda n: [*READ, "--decap", ",".join(f"vxlan:{1 + i}" for i in range(n))],
          "at most {} ports"),
    Limit("The cut-off", lambda n: [*READ, "--cutoff", n], "at most 4GB"),
    Limit("IDs of --flow", lambda n: [*READ, *each("--flow", map(flow_id, range(n)))],
          "more than {} flow IDs"),
    Limit("Bytes in a line of -V",
          lambda n: ["-V", write("list", "." + "small.pcap".rjust(n - 1, "/")), "--count"],
          "list:1: the line is longer than {} bytes"),
    Limit("Bytes in a filter", lambda n: [*READ, long_filter(n)], "longer than {} bytes"),
    Limit("Bytes in a filter", lambda n: check("ignore: " + long_filter(n)), "limit of {} bytes"),
    Limit("Terms in a filter", lambda n: [*READ, many_terms(n)], "the limit is {}"),
    Limit("Terms in a filter", lambda n: check("ignore: " + many_terms(n)), "the limit is {}"),
    Limit("The file of -F", lambda n: [*READ, "-F", write("filter", padded("udp", n))],
          "larger than {}"),
    Limit("Captured bytes of a packet",
          lambda n: ["-r", pcapfile.write("in", [bytes(n)]), "--count"], "maximum of {}"),
    Limit("Captured bytes of a packet",
          lambda n: read_blocks(BLOCKS.interface(), BLOCKS.packet(0, 0, bytes(n))),
          "maximum of {}"),
    Limit("A pcapng block",
          lambda n: read_blocks(BLOCKS.block(1, BLOCKS.pack("H", 1).ljust(n - 12, b"\0"))),
          "limit of {}", step=4),
    Limit("Interfaces in all input files",
          lambda n: read_blocks(*(BLOCKS.interface(f"e{i}") for i in range(n))),
          "more than {} interfaces"),
    Limit("Interfaces in all input files",
          lambda n: read_blocks(*(BLOCKS.section() + BLOCKS.interface(f"e{i}") for i in range(n))),
          "more than {} different interfaces"),
    Limit("The window of a zstd input", read_window, "limit of {}", step=16 * MIB),
    Limit("Bytes in the path of --control",
          lambda n: ["run", write("rules", "count c: ip"), "-r", "small.pcap", "--directory", ".",
                     "--control", "c" * n], "1 to {} bytes"),

    Limit("Rules", lambda n: check("count c: ip\n" * n), "limit of {} rules"),
    Limit("Rules with queues of their own", check_lines("capture o queues 1: udp port {}"),
          "limit of {} rules"),
    Limit("Rules that take or drop", lambda n: check(lines("drop: ip src host 10.0.0.0", n)),
          "limit of {} rules"),
    Limit("Outputs, with each target as one", lambda n: run(lines("capture o{}: tcp", n)),
          "limit of {} outputs", cap_mib=2048, live=True),
    Limit("Outputs, with each target as one", check_lines("output o{}"), "limit of {} outputs"),
    Limit("Targets of a feed",
          lambda n: check(f"output o fifo {' '.join(f'f{i}' for i in range(n))}\ncapture o: ip"),
          "at most {} targets"),
    Limit("Joins", check_lines("join ff3e::{:x}"), "limit of {} joins"),
    Limit("Sets", check_lines("set s{} {{ 1 }}"), "limit of {} sets"),
    Limit("Members of all sets",
          lambda n: check("set a { 1 }\nset b {\n" + "1\n" * (n - 1) + "}\nignore: port $a"),
          "limit of {} members"),
    Limit("Members of all tests", check_tested_members, "limit of {} members",
          stops_at="does not fit"),
    Limit("Bytes in a member", lambda n: check(f"set s {{ {'1'.rjust(n, '0')} }}\nignore: port $s"),
          "limit of {} bytes"),
    Limit("Characters in a name", lambda n: check(f"count {'c' * n}: ip"), "limit of {}"),
    Limit("Nesting in a filter",
          lambda n: check("set s { 1 }\nignore: " + "not (" * n + "not port $s" + ")" * n),
          "limit of {} levels"),
    Limit("One line", lambda n: check("#" * n + "\nignore: ip"), "limit of {}"),
    Limit("One file", lambda n: check(padded("ignore: ip", n)), "limit of {}"),
    Limit("The rules file and its set files", check_in_all, "limit of {}"),
]

# rcap goes on past these, in ways that the tests of each feature show.
# The folder in which each is defined, and its name.
CONSTANTS = {
    "Tunnels inside each other": ("base/net", "TUNNEL_DEPTH_MAX"),
    "Flows that a cut-off follows": ("tests/unit/engine", "MILLION"),  # test_cutoff.c offers them
    "Terms that are optimized": ("steer/filter", "OPTIMIZED_TERMS_MAX"),
    "Headers that protochain follows": ("steer/filter", "LOOP_TURNS_MAX"),
    "Hooks running": ("engine/process", "RUNNING_MAX"),
    "Hooks waiting or running": ("engine/process", "PENDING_MAX"),
    "Rule series in the metrics": ("engine/stats", "RULE_SERIES_MAX"),
    "Seconds after a first fragment": ("steer/classify", "DATAGRAM_SECONDS"),
    "Memory for inputs that overlap": ("capture/file", "OPEN_FILES_MEMORY_MAX"),
    "Disorder among outputs' copies": ("capture/file", "COPIES_QUEUE_BYTES"),
    "Other pcapng blocks kept": ("format/pcap", "ANNOTATIONS_BYTES_MAX"),
    "A packet's pcapng options kept": ("format/pcap", "PACKET_OPTIONS_MAX"),
    "Devices whose drops are summed": ("capture/netdev", "UNWANTED_DEVICES_MAX"),
    "Unbudgeted directories shown": ("writer/archive", "UNBUDGETED_MAX"),
    "RDMA hosts": ("decode/rdma", "RDMA_HOSTS_MAX"),
    "RDMA paths, each one way": ("decode/rdma", "RDMA_PATHS_MAX"),
    "RDMA paths by DSCP and PCP": ("decode/rdma", "MARKINGS_MAX"),
    "Senders of pause frames": ("decode/rdma", "PAUSERS_MAX"),
    "RDMA recordings compared": ("capture/file", "RECORDINGS_MAX"),
    "Open gaps in an RDMA direction": ("decode/rdma", "HOLES_PER_SEQUENCE"),
}
CLIENTS, CONNECTIONS = "Clients of the control socket", "RDMA connections"
DATAGRAMS, FINDINGS = "Datagrams being put together", "RDMA findings of a kind"
DIRECTIONS, HOST_PAIRS = "RDMA directions at all points", "RDMA host pairs at all points"
RESPONDERS = "QPs that answer READs"


def capped(mib):
    env.need_tools("prlimit")
    return ["prlimit", f"--data={mib * MIB}"]


def test_every_row_stands_once_and_is_tested():
    tested = {limit.what for limit in REFUSED} | {
        *CONSTANTS, CLIENTS, CONNECTIONS, DATAGRAMS, FINDINGS, DIRECTIONS, HOST_PAIRS, RESPONDERS}
    assert sorted(what for what, _ in ROWS) == sorted(tested)


@pytest.mark.parametrize("limit", REFUSED, ids=lambda limit: limit.what)
def test_input_works_up_to_its_limit_and_no_further(rcap, host, workdir, small_capture, request,
                                                    monkeypatch, limit):
    figure, refusal = FIGURES[limit.what], limit.refusal.format(SAID[limit.what])
    if limit.make is run_writers and resource.getrlimit(resource.RLIMIT_NOFILE)[1] < figure + 100:
        pytest.skip("the limit on open files is too low")
    if limit.live:
        host = request.getfixturevalue("near")
        pairs = FIGURES["Interfaces"] // 2 + 1 if limit.what == "Interfaces" else 1
        host.ip("-batch", write(workdir / "links", "".join(
            f"link add e{2 * n} up type veth peer name e{2 * n + 1}\nlink set e{2 * n + 1} up\n"
            for n in range(pairs))))
    monkeypatch.chdir(workdir)

    def attempt(size, cap_mib, status):
        return rcap.spawn(*limit.make(size), host=host, prefix=capped(cap_mib),
                          stdout=subprocess.DEVNULL).wait(status)

    # A live capture has reserved its buffers by the time that it knows its queues.
    assert refusal in attempt(figure + limit.step, 2 * CAP_MIB if limit.live else CAP_MIB, 1)
    stderr = attempt(figure, limit.cap_mib, 1 if limit.stops_at else 0)
    assert limit.stops_at in stderr and refusal not in stderr


@pytest.mark.parametrize("what", CONSTANTS)
def test_figure_is_the_constant(what):
    folder, name = CONSTANTS[what]
    code = "".join(path.read_text() for path in (env.ROOT / folder).glob("*.[ch]"))
    [(number, unit)] = re.findall(rf"\b{name} (?:= |\()(\d+)(?: \* ([KMG])IB)?[,) \n]", code)
    assert int(number) * UNITS[unit and f"{unit}iB"] == FIGURES[what]


@pytest.mark.parametrize("args, refusal", [
    (["-V", "-"], "larger than 128 MiB"), (["-F", "-"], "larger than"),
    (["check", "/dev/stdin"], "limit of|did not end"),
])
def test_endless_text_is_refused(rcap, host, args, refusal):
    with host.spawn("yes", stdout=subprocess.PIPE).stdout as pipe:
        assert re.search(refusal, rcap.spawn(*args, stdin=pipe, prefix=capped(CAP_MIB)).wait(1))


def test_indexes_and_sidecars_are_no_input_files(rcap, workdir):
    (workdir / "volume").mkdir()
    rcap.spawn("index", pcapfile.write(workdir / "volume/a.pcap", [FRAME])).wait()
    (workdir / "volume/a.pcap.json").write_text('{"version": 1}\n')
    assert len(list((workdir / "volume").iterdir())) == 3
    result = rcap.read("volume")
    assert result.frames == [FRAME] and "a.pcap." not in result.stderr


def test_one_client_too_many_closes_one(rcap, veth):
    daemon = Daemon(rcap, veth, "count c: udp")

    def answers(count):
        clients = [socket.socket(socket.AF_UNIX) for _ in range(count)]
        for client in clients:
            client.settimeout(env.PATIENCE_S)
            client.connect(str(daemon.control))
        # Once the last has its answer, all have been accepted.
        return sum(is_answered(client) for client in reversed(clients))

    def is_answered(client):
        with client, client.makefile("rb") as reply:
            try:
                client.sendall(b"status\n")
                return reply.read().startswith(b"ok\n")
            except ConnectionError:
                return False

    assert answers(FIGURES[CLIENTS]) == answers(FIGURES[CLIENTS] + 1) == FIGURES[CLIENTS]
    daemon.stop()


@pytest.mark.slow
def test_connections_past_the_limit_are_counted(rcap, workdir):
    blob = pcapfile.write(workdir / "in", [rdmaframes.send(0, qp=0xABCDEF, size=0)]).read_bytes()
    before, after = blob[24:].split(b"\xab\xcd\xef")
    qps = range(2, 2 + FIGURES[CONNECTIONS] + 7)
    records = b"".join(before + qp.to_bytes(3, "big") + after for qp in qps)
    write(workdir / "in", blob[:24] + records)
    with open(workdir / "report", "w") as report:
        rcap.spawn("rdma", "-r", "in", prefix=capped(1024), stdout=report).wait()
    assert re.search(rf"\b7 packets.*\b{SAID[CONNECTIONS]}\b", (workdir / "report").read_text())


SOURCE_AT, QP_AT = 26, 46  # of four bytes in an untagged IPv4 frame


def counting(frame, at, numbers):
    """pcap records of one time, each with its number in the frame. Fast enough for millions."""
    record = struct.pack("<4I", 1_700_000_000, 0, len(frame), len(frame)) + frame
    records, words = bytearray(record * len(numbers)), array("I", numbers).tobytes()
    for byte, place in enumerate(struct.pack("=I", 0x00010203)):
        records[16 + at + place::len(record)] = words[byte::4]
    return records


def write_records(path, *records):
    with pcapfile.write(path, []).open("ab") as file:
        file.writelines(records)
    return path


def json_of(rcap, workdir, cap_mib, *args):
    with open(workdir / "out.json", "w") as out:
        rcap.spawn(*args, prefix=capped(cap_mib), stdout=out).wait()
    return (workdir / "out.json").read_text()


def figure_in(text, key):
    """The report of a full table is too long to parse quickly."""
    [figure] = re.findall(rf'"{key}": (\d+)', text)
    return int(figure)


@pytest.mark.parametrize("excess", [0, 1])
def test_one_datagram_too_many_costs_only_the_oldest(rcap, workdir, excess):
    inner = [frames.numbered(n, 100) for n in range(FIGURES[DATAGRAMS] + excess)]
    firsts, lasts = zip(*(tunnels.fragments(tunnels.vxlan(frame), n, 96)
                          for n, frame in enumerate(inner)))
    source = pcapfile.write(workdir / "in", [*firsts, *reversed(lasts)])
    result = rcap.read(source, "--decap", "vxlan", prefix=capped(CAP_MIB))
    assert result.frames == [*firsts[:excess], *reversed(inner[excess:]), *lasts[:excess]]
    assert result.stats["reassembly_full"] == result.stats["unassembled"] == excess


@pytest.mark.slow
def test_full_tables_of_dedup_and_the_cutoff_lose_no_packet(rcap, workdir):
    """There are more flows in one instant than either table has places. The first come again."""
    count, again = 4_300_000, 1000
    frame = frames.ip_frame(4, frames.UDP, frames.transport(frames.UDP, 9, 9, b""))[:42]
    source = write_records(workdir / "in", counting(frame, SOURCE_AT, range(count)),
                           counting(frame, SOURCE_AT, range(again)))

    def read(*flags):
        stats = json.loads(json_of(rcap, workdir, 2 * CAP_MIB, "-r", source, "-w", "/dev/null",
                                   "--stats", "-", *flags))
        [output] = stats["outputs"].values()
        assert output["written"] == count
        return stats, output

    stats, _ = read("--dedup", "10s")
    assert stats["duplicates"] == again and 0 < stats["dedup_full"] < count / 10
    _, output = read("--cutoff", 1)
    assert output["cut_off"] == again
    assert 0 < output["cutoff_untracked"] < count - 2 * FIGURES["Flows that a cut-off follows"]
    source.unlink()


def test_flows_that_outgrow_the_memory_are_refused_with_a_remedy(rcap, workdir):
    source = write_records(workdir / "in", counting(FRAME, SOURCE_AT, range(1_100_000)))
    stderr = rcap.spawn("flows", "-r", source, prefix=capped(CAP_MIB),
                        stdout=subprocess.DEVNULL).wait(1)
    assert "cannot hold the flows" in stderr and "--by" in stderr
    source.unlink()


def test_responders_past_the_limit_are_counted(rcap, workdir):
    [response] = rdmaframes.responses(0, 1, mtu=0)
    source = write_records(workdir / "in",
                           counting(response, QP_AT, range(2, 2 + FIGURES[RESPONDERS] + 3)))
    report = json_of(rcap, workdir, 1024, "rdma", "-r", source, "--json")
    assert figure_in(report, "responses_unchecked") == 3


def test_findings_past_the_limit_are_counted(rcap, workdir):
    hosts = range(1, 1 + FIGURES[FINDINGS] + 3)
    source = write_records(workdir / "in", counting(
        rdmaframes.ack(0, rdmaframes.ACCESS_ERROR), SOURCE_AT, hosts))
    report = json.loads(json_of(rcap, workdir, 1024, "rdma", "-r", source, "--json"))
    assert (len(report["findings"]), report["past_limits"]["findings"]) == (FIGURES[FINDINGS], 3)


@pytest.mark.slow
@pytest.mark.parametrize("what, at", [(DIRECTIONS, QP_AT), (HOST_PAIRS, SOURCE_AT)])
def test_what_points_have_past_the_limit_is_counted(rcap, workdir, what, at):
    records = counting(rdmaframes.send(0, size=0), at, range(2, 2 + FIGURES[what] // 2 + 3))
    points = each("-r", (write_records(workdir / name, records) for name in "ab"))
    report = json_of(rcap, workdir, 1536, "rdma", *points, "--json")
    assert figure_in(report, "not_compared") == 2 * 3
