"""rcap rdma, on real captures with tshark as the judge, and on made-up troubles."""

import json
import os
import re
import signal
import struct
import subprocess
from collections import Counter

import pytest

import env
import frames
import pcapfile
import rdmaframes as rf
import wireshark
from rdmaframes import ack, at, send

# Frames; messages sent, written, read and atomic; retransmits.
REAL = {
    "roce-send": (100, [20, 0, 0, 0], 0),
    "roce-send-ipv6": (40, [20, 0, 0, 0], 0),
    "roce-ud": (20, [20, 0, 0, 0], 0),
    "roce-write": (90, [0, 10, 0, 0], 0),
    "roce-read": (90, [0, 0, 10, 0], 0),
    "roce-atomic": (20, [0, 0, 0, 10], 0),
    "roce-cm-rping": (41, [12, 3, 3, 0], 0),
    "roce-vlan": (41, [12, 3, 3, 0], 0),
    "roce-write-loss": (114, [0, 20, 0, 0], 7),
    "iwarp-rping": (34, [12, 3, 3, 0], 0),
    "iwarp-rping-large": (98, [12, 3, 3, 0], 0),
}
TROUBLES = ("psn_gaps", "capture_gaps", "retransmits", "naks", "rnr_naks", "cnps", "ecn_ce",
            "unanswered", "truncated", "malformed")
KINDS = "roce", "iwarp", "pfc_frames", "pause_frames", "truncated", "malformed", "other"


@pytest.fixture
def rdma(host):
    return lambda *args: host.run(env.built("rcap"), "rdma", *args)


@pytest.fixture
def analyse(rdma, workdir):
    """The connections and the totals of a file, or of some frames."""
    def run(source, *args):
        path = pcapfile.write(workdir / "in.pcap", source) if isinstance(source, list) else source
        report = json.loads(rdma("-r", path, "--json", *args))
        assert report["totals"]["packets"] == sum(report["totals"][kind] for kind in KINDS)
        return report["connections"], report["totals"]

    return run


def troubles(totals):
    return {key: totals[key] for key in TROUBLES if totals[key]}


def qps(connection):
    return tuple(end["qp"] for end in connection["ends"])


def cut(records, snaplen):
    return [record._replace(data=record.data[:snaplen]) for record in records]


@pytest.mark.parametrize("name", REAL)
def test_real_traffic_agrees_with_tshark_even_cut_to_headers(analyse, name):
    path = rf.CAPTURES / f"{name}.pcap"
    opcodes, syndromes, rdmap = (Counter(filter(None, column)) for column in zip(*wireshark.fields(
        path, "infiniband.bth.opcode", "infiniband.aeth.syndrome", "iwarp_rdma.opcode")))
    for source in path, cut(pcapfile.read(path).records, 128):
        [connection], totals = analyse(source)
        assert totals["opcodes"] == opcodes
        assert totals["rdmap_opcodes"] == {str(int(code, 16)): n for code, n in rdmap.items()}
        assert totals["naks"] == totals["naks_by_syndrome"]["psn_sequence"] == syndromes["96"]
        assert (totals["packets"], list(connection["operations"].values()),
                totals["retransmits"]) == REAL[name]
        assert connection["paired"] and not totals["capture_gaps"]
        assert bool(troubles(totals)) == ("loss" in name)


@pytest.mark.parametrize("over", rf.CARRIERS)
def test_signals_agree_with_tshark(analyse, workdir, over):
    [connection], totals = analyse([
        send(1, over=over, ecn=3), send(2, over=over, ecn=2), rf.cnp(over=over),
        ack(1, rf.RNR_1280_US, over=over), send(1, over=over), ack(1, over=over),
        ack(2, rf.ACCESS_ERROR, over=over), rf.pfc({3: 100, 4: 0}), rf.pfc({3: 50}),
        rf.link_pause()])
    opcodes, syndromes, pauses = zip(*wireshark.fields(
        workdir / "in.pcap", "infiniband.bth.opcode", "infiniband.aeth.syndrome.opcode",
        "macc.cbfc.pause_time.c3"))
    assert totals["opcodes"] == Counter(filter(None, opcodes))
    assert (totals["rnr_naks"], totals["naks"]) == (syndromes.count("1"), syndromes.count("3"))
    assert troubles(totals) == dict(ecn_ce=1, cnps=1, rnr_naks=1, retransmits=1, naks=1)
    assert (connection["rnr_wait_us"], connection["naks_by_syndrome"]["remote_access"]) == (1280, 1)
    assert connection["protocol"] == ("RoCEv1" if over == "v1" else "RoCEv2")
    assert (totals["pfc_frames"], totals["pause_frames"], totals["pfc"][4]["resumes"]) == (2, 1, 1)
    assert totals["pfc"][3] == dict(priority=3, pauses=2, resumes=0, paused_us=None,
                                    paused_us_at_100_gbit=150 * 512 / 100_000,
                                    quanta=sum(map(int, filter(None, pauses))))


# The bytes between the base header and the payload, from Linux's rxe_opcode.c.
REQUEST_HEADERS = {rf.SEND_ONLY: 0, rf.WRITE_ONLY: 16, rf.READ: 16, rf.FETCH_ADD: 28, rf.FLUSH: 20,
                   rf.ATOMIC_WRITE: 16}


@pytest.mark.parametrize("transport, extra", [(0, 0), (rf.XRC, 4)], ids=["RC", "XRC"])
def test_each_request_needs_just_its_own_headers(analyse, transport, extra):
    def requests(shortfall):
        return [rf.roce(transport + opcode, rf.RESPONDER_QP, psn, bytes(size + extra),
                        shortfall=shortfall)
                for psn, (opcode, size) in enumerate(REQUEST_HEADERS.items())]

    _, totals = analyse(requests(4))  # only the CRC is missing
    assert (totals["roce"], totals["operations"]) == (6, dict(send=1, write=2, read=1, atomic=1))
    assert analyse(requests(5))[1]["malformed"] == 6


def test_flush_and_atomic_write_are_answered_by_read_responses(analyse):
    asked = [rf.roce(rf.FLUSH, rf.RESPONDER_QP, 1, struct.pack("!IQII", 2, 0, 0, 1 << 20)),
             rf.roce(rf.ATOMIC_WRITE, rf.RESPONDER_QP, 2, struct.pack("!QIIQ", 0, 0, 8, 7),
                     wants_ack=True)]
    answers = [*rf.responses(1, 1, mtu=0), *rf.responses(2, 1, mtu=0)]
    later = at(60, frames.numbered(1))
    for count, expected in (2, {}), (1, dict(unanswered=1)):
        exchange = [at(0, frame) for frame in asked + answers[:count]]
        [connection], totals = analyse([*exchange, later])
        assert connection["paired"] and troubles(totals) == expected


def test_xrc_read_is_as_long_as_its_header_says(analyse):
    read = rf.roce(rf.XRC + rf.READ, rf.RESPONDER_QP, 1, struct.pack("!IQII", 9, 0, 1, 3000))
    sizes = {rf.RESPONSE_FIRST: 1028, rf.RESPONSE_MIDDLE: 1024, rf.RESPONSE_LAST: 956}
    responses = [rf.roce(rf.XRC + opcode, rf.REQUESTER_QP, psn, bytes(size), back=True)
                 for psn, (opcode, size) in enumerate(sizes.items(), 1)]
    following = rf.roce(rf.XRC + rf.SEND_ONLY, rf.RESPONDER_QP, 4, bytes(8), wants_ack=True)
    refusal = rf.roce(rf.XRC + rf.ACK, rf.REQUESTER_QP, 4, bytes([rf.RNR_1280_US, 0, 0, 0]),
                      back=True)
    [connection], totals = analyse([read, *responses, following, refusal])
    assert (troubles(totals), connection["rnr_wait_us"]) == (dict(rnr_naks=1), 1280)


WRAP = rf.PSNS - 2
FOUR = rf.responses(1, 4)
STORIES = {
    "PSNs wrap": ([*map(send, range(WRAP, WRAP + 4)), ack(1)], {}),
    "go-back across the wrap": (
        [*map(send, [WRAP, WRAP + 1, 0, 1]), ack(WRAP + 1, rf.SEQUENCE_ERROR),
         *map(send, [WRAP + 1, 0, 1]), ack(1)], dict(naks=1, retransmits=3)),
    "filling a gap is no retransmit": (
        [send(1), send(3), ack(2, rf.SEQUENCE_ERROR), send(2), send(3), ack(3)],
        dict(psn_gaps=1, naks=1, retransmits=1)),
    "nor is a PSN from before the capture": ([send(5), send(3), send(4), send(5), ack(5)],
                                             dict(retransmits=1)),
    "an acknowledged gap is the capture's": ([send(1), send(4), ack(4)], dict(capture_gaps=1)),
    "even if the ACK comes first": ([send(1), ack(1), ack(2), send(3), ack(3)],
                                    dict(capture_gaps=1)),
    "a READ spends a PSN for each response": ([rf.read(1, 4096), *FOUR, send(5), ack(5)], {}),
    "so does one whose MTU is unknown": ([rf.read(1, 4096), rf.read(5, 4096), send(9)], {}),
    "but no more": ([rf.read(1, 4096), *FOUR, send(6)], dict(psn_gaps=1)),
    "a READ across the wrap": ([rf.read(WRAP, 4096), *rf.responses(WRAP, 4), send(2), ack(2)], {}),
    "a response that the capture missed": ([rf.read(1, 4096), FOUR[0], *FOUR[2:]],
                                           dict(capture_gaps=1)),
    "a response that the requester missed": (
        [rf.read(1, 4096), FOUR[0], *FOUR[2:], rf.read(2, 3072), *rf.responses(2, 3)],
        dict(psn_gaps=1, retransmits=1)),
    "retries with no answer": ([send(1), ack(1), *[send(2), send(3)] * 3],
                               dict(retransmits=4, unanswered=1)),
    "retries that were never answered": ([send(1)] * 3, dict(retransmits=2, unanswered=1)),
    "retries with an answer": ([*[send(1)] * 3, ack(1)], dict(retransmits=2)),
    "a long silence": ([send(1), ack(1), send(2), at(2, frames.numbered(1))], dict(unanswered=1)),
    "requests in flight to a QP that failed": (
        [send(1), ack(1, rf.ACCESS_ERROR), send(2), at(2, frames.numbered(1))], dict(naks=1)),
    "and from it": (
        [send(1), send(7, rf.REQUESTER_QP, back=True), ack(1, rf.ACCESS_ERROR),
         at(2, frames.numbered(1))], dict(naks=1)),
    "a silence after a sequence error": (
        [send(1), ack(1, rf.SEQUENCE_ERROR), send(1), at(2, frames.numbered(1))],
        dict(naks=1, retransmits=1, unanswered=1)),
    "a request in flight at the end": ([send(1), ack(1), at(5, send(2))], {}),
    "one direction alone": ([send(1), at(5, send(2))], {}),
    "a set-up with no answer": ([rf.cm(rf.REQ, b"abcd")] * 3, dict(unanswered=1)),
}


@pytest.mark.pipeline
@pytest.mark.parametrize("story", STORIES)
def test_sequences_are_judged(analyse, story):
    packets, expected = STORIES[story]
    connections, totals = analyse(packets)
    assert (len(connections), troubles(totals)) == (1, expected)


def test_qp_number_alone_is_no_key(analyse):
    connections, totals = analyse([send(1), send(1, src="192.0.2.9"), send(1, back=True)])
    assert (len(connections), troubles(totals)) == (3, {})


def test_qp_that_is_used_again_is_a_new_connection(analyse):
    connections, totals = analyse([send(900_000), ack(900_000), at(3, send(5)), at(3, ack(5))])
    assert ([each["packets"] for each in connections], troubles(totals)) == ([2, 2], {})


def test_equal_psns_are_paired_by_port_or_not_at_all(analyse):
    def pairs(ports):
        connections, _ = analyse([*(send(0, 10 + i, sport=port) for i, port in enumerate(ports)),
                                  *(ack(0, qp=20 + i, sport=port) for i, port in enumerate(ports))])
        return {qps(each) for each in connections if each["paired"]}

    assert pairs([50001, 50002, 50003]) == {(20, 10), (21, 11), (22, 12)}
    assert pairs([50001] * 3) == set()


def test_ack_delay_and_rate(analyse):
    packets = [at(0, send(1)), at(0.001, ack(1)), at(0.497, send(2)), at(0.5, ack(2))]
    [connection], _ = analyse(packets)
    assert connection["ack_delay"] == dict(samples=2, mean_ns=2_000_000, max_ns=3_000_000)
    assert connection["bits_per_s"] == 16 * sum(packet.wirelen for packet in packets)


def test_set_up_and_tear_down_are_followed(analyse):
    records = pcapfile.read(rf.CAPTURES / "roce-cm-rping.pcap").records
    for count, state in (1, "connecting"), (3, "established"), (41, "closed"):
        [connection], totals = analyse(records[:count])
        assert (connection["state"], qps(connection)[0]) == (state, 0x17)
    assert totals["cm"] == dict(REQ=1, MRA=0, REJ=0, REP=1, RTU=1, DREQ=1, DREP=1)
    [connection], _ = analyse([rf.cm(rf.REQ, b"abcd"), rf.cm(rf.REJ, b"efghabcd\0\0\0\10",
                                                             back=True)])
    assert (connection["state"], connection["reject_reason"]) == ("rejected", 8)


def test_set_up_that_is_given_up_is_not_taken_for_one_that_was_refused(analyse):
    connections, _ = analyse([
        rf.cm(rf.REQ, b"abcd"), rf.cm(rf.REJ, b"\0\0\0\0abcd\0\0\0\10", back=True),
        rf.cm(rf.REQ, b"ijkl"), rf.cm(rf.REJ, b"ijkl\0\0\0\0\0\0\0\4")])
    assert [(each["state"], each.get("reject_reason"), each["packets"])
            for each in connections] == [("rejected", 8, 2), ("rejected", 4, 2)]


def test_xrc_set_up_names_the_target_in_another_field(analyse):
    connections, _ = analyse([
        rf.cm(rf.REQ, b"abcd" + bytes(28) + b"\0\0\x11"),
        rf.cm(rf.REP, b"efghabcd" + bytes(8) + b"\0\0\x22", back=True),
        rf.roce(rf.XRC + rf.SEND_ONLY, rf.RESPONDER_QP, 1, bytes(8), wants_ack=True),
        rf.roce(rf.XRC + rf.ACK, rf.REQUESTER_QP, 1, bytes([rf.ACKED, 0, 0, 0]), back=True)])
    assert [(qps(each), each["packets"]) for each in connections] == [((0x11, 0x22), 4)]


def test_set_up_whose_qp_is_cut_off_still_makes_one_connection(analyse):
    packets = [rf.cm(rf.REQ, b"abcd" + bytes(28) + b"\0\0\x11", over=6),
               rf.cm(rf.REP, b"efghabcd\0\0\0\0\0\0\x22", over=6, back=True),
               send(1, over=6), ack(1, over=6)]
    [connection], _ = analyse(cut([at(0, packet) for packet in packets], 128))
    assert (qps(connection), connection["packets"]) == ((0x11, 0x22), 4)


@pytest.mark.parametrize("size", [3, 700, 5000])
@pytest.mark.parametrize("markers", [False, True])
def test_iwarp_is_read_however_it_is_segmented(analyse, size, markers):
    stream = b"".join(rf.fpdu(3, bytes(n)) for n in range(90, 100)) + rf.fpdu(7, b"\x12\x05\0\0")
    if markers:
        stream = b"".join(bytes(4) + stream[i:i + 508] for i in range(0, len(stream), 508))
    segments = [rf.segment(20 + i, stream[i:i + size]) for i in range(0, len(stream), size)]
    [connection], totals = analyse([*rf.mpa_handshake(0x80 * markers), *segments, segments[0]])
    assert (connection["operations"]["send"], troubles(totals)) == (10, dict(retransmits=1))
    assert connection["termination"] == dict(layer=1, type=2, code=5)


def test_iwarp_atomics_agree_with_tshark(analyse, workdir):
    request, response = rf.fpdu(10, bytes(52)), rf.fpdu(11, bytes(12))
    _, totals = analyse([*rf.mpa_handshake(), rf.segment(20, request, acked=20),
                         rf.segment(20, response, acked=20 + len(request), back=True)])
    listing = wireshark.run("tshark", "-n", "-r", workdir / "in.pcap", "-O", "iwarp_ddp_rdmap")
    assert re.findall(r"OpCode: (Atomic \w+) \(0x(\w)\)", listing) == [
        ("Atomic Request", "a"), ("Atomic Response", "b")]
    assert (totals["rdmap_opcodes"], troubles(totals)) == ({"10": 1, "11": 1}, {})
    assert totals["operations"] == dict(send=0, write=0, read=0, atomic=1)


def test_iwarp_goes_on_after_a_lost_segment(analyse):
    message = rf.fpdu(3, bytes(100))
    first, second, third = (rf.segment(20 + i * len(message), message) for i in range(3))
    done = rf.segment(20, b"", acked=20 + 3 * len(message), back=True)
    for packets, sends, expected in (([first, third], 2, dict(capture_gaps=1)),
                                     ([first, third, second], 3, dict(psn_gaps=1))):
        _, totals = analyse([*rf.mpa_handshake(), *packets, done])
        assert (totals["operations"]["send"], troubles(totals)) == (sends, expected)


def test_iwarp_keep_alive_is_no_retransmit(analyse, workdir):
    message = rf.fpdu(3, bytes(100))
    end = 20 + len(message)
    start = [*rf.mpa_handshake(), rf.segment(20, message, acked=20)]
    last_byte = rf.segment(end - 1, b"\0", acked=20)
    answer = rf.segment(20, b"", acked=end, back=True)
    assert troubles(analyse([*start, answer, *3 * [last_byte, answer]])[1]) == {}
    assert len(wireshark.run("tshark", "-r", workdir / "in.pcap", "-Y",
                             "tcp.analysis.keep_alive").splitlines()) == 3
    assert troubles(analyse([*start, last_byte, answer])[1]) == dict(retransmits=1)


def test_flawed_frames_are_counted(analyse):
    connections, totals = analyse([
        *cut([at(0, ack(1))], 50), *cut([at(0, ack(1))], 54), *cut([at(0, rf.pfc({1: 1}))], 20),
        rf.roce(rf.READ, 1, 1), send(1)[:38] + b"\1\0" + send(1)[40:],  # a UDP length
        frames.ip_frame(4, frames.UDP, frames.transport(frames.UDP, 1, 4791, b"short"))])
    assert (connections, troubles(totals)) == ([], dict(truncated=3, malformed=3))


def troubled_fabric(path):
    return pcapfile.write(path, [
        *(send(psn, 1, 1024) for psn in range(100, 110)), ack(109, qp=11),
        send(200, 2, ecn=3), ack(200, qp=12), rf.cnp(12),
        send(300, 3), ack(300, rf.SEQUENCE_ERROR, 13), send(300, 3), ack(300, qp=13),
        send(400, 4), ack(400, qp=14), *[send(401, 4)] * 3, rf.pfc({3: 9})])


def test_table_puts_the_worst_first(rdma, workdir):
    text = rdma("-r", troubled_fabric(workdir / "in.pcap"))
    assert [line.split()[5] for line in text.splitlines() if line.startswith("192.")] == [
        "0x4", "0x3", "0x2", "0x1"]
    assert "UNANSWERED: nothing from 192.0.2.1" in text and "PFC priority 3: 1 pause," in text


@pytest.mark.parametrize("packets, words", [
    ([send(1), ack(1, rf.ACCESS_ERROR)], "192.0.2.1 reported: remote access error"),
    ([send(1), send(1), ack(1)], "192.0.2.2 had to send again"),
    ([send(1), ack(1, rf.RNR_1280_US), send(1), ack(1)], "192.0.2.1 had no receive posted"),
    ([send(1, ecn=3), send(1), ack(1)], "had to send again; congestion on the way to 192.0.2.1"),
    ([rf.cm(rf.REQ, b"abcd"), rf.cm(rf.REJ, b"efghabcd\0\0\0\10", back=True)],
     "rejected, reason 8"),
    ([*rf.mpa_handshake(), rf.segment(20, rf.fpdu(7, b"\x12\x05\0\0"))],
     "terminated by DDP, error type 2, code 5"),
    ([send(1), ack(1), rf.link_pause()], "1 pause frame for the whole link."),
    ([send(1), send(4), ack(4)], "The capture, not the fabric, caused 1 more gap."),
    ([send(1), ack(1), pcapfile.Record(pcapfile.EPOCH_NS, send(2)[:46], len(send(2)))],
     "Not analysed: 1 truncated and 0 malformed frames."),
], ids=lambda value: value if isinstance(value, str) else "")
def test_table_names_the_trouble_and_the_end_that_has_it(rdma, workdir, packets, words):
    assert words in " ".join(rdma("-r", pcapfile.write(workdir / "in.pcap", packets)).split())


def test_filter_and_window_apply_to_a_directory(analyse, workdir):
    (workdir / "files").mkdir()
    for second in range(3):
        pcapfile.write(workdir / f"files/{second}.pcap",
                       [at(second, send(second)), at(second, send(second, 9))])
    [connection], _ = analyse(workdir / "files", "--from", pcapfile.EPOCH_NS // 10**9 + 1,
                              "roce qp 9")
    assert connection["packets"] == 2


@pytest.mark.parametrize("args, words", [
    (["rdma"], "give -r FILE or -i IF"),
    (["rdma", "-r", "small.pcap", "-w", "out"], "-w does not apply to rcap rdma"),
    (["rdma", "-r", "small.pcap", "--html", "small.pcap"], "the same file"),
    (["rdma", "-r", "small.pcap", "--html", "missing/page"], "missing/page: No such file"),
    (["rdma", "-r", "small.pcap", "--html", "/dev/full"], "cannot write /dev/full"),
    (["-r", "small.pcap", "--json"], "--json is for rcap rdma"),
])
def test_misuse_is_refused(rcap, small_capture, args, words):
    assert words in rcap.spawn(*args).wait(1)
    assert len(pcapfile.read(small_capture).records) == 10


def start_live(rcap, link, *args):
    run = rcap.spawn("rdma", "-i", link.interface, "--backend", link.backend, "--json", *args,
                     host=link.host, stdout=subprocess.PIPE)
    run.wait_for_text("listening on")
    return run


def stop_live(run):
    run.signal(signal.SIGINT)
    run.wait()
    return json.load(run.process.stdout)["totals"]


@pytest.mark.pipeline
def test_live_report_sees_both_directions(rcap, link, workdir):
    run = start_live(rcap, link, "--html", "page.html", "ip host 192.0.2.1")
    answer = link.host.transmit if link.backend == "mlx5" else link.send_out
    link.send([send(1, size=1024), send(3, size=1024)])
    answer([ack(2, rf.SEQUENCE_ERROR)])
    link.send([send(2), send(3)])
    answer([ack(3)])
    totals = stop_live(run)
    assert troubles(totals) == dict(psn_gaps=1, naks=1, retransmits=1)
    assert totals["bytes"] > 2048
    assert totals["capture_lost"] == 0
    assert "</html>" in (workdir / "page.html").read_text()


def test_live_loss_is_not_attributed_to_the_fabric(rcap, veth):
    run = start_live(rcap, veth, "-B", 1024, "--queues", 1, "roce")
    run.pause()
    veth.send([send(psn, size=4096) for psn in range(3000)])
    run.resume()
    # It answers a signal with its counts, once it has made room in the ring.
    env.wait_until(lambda: run.signal(signal.SIGUSR1) or
                   re.search(r"[1-9]\d* packets captured", run.stderr), "the ring to drain")
    veth.send([send(3000)])
    totals = stop_live(run)
    assert totals["capture_lost"] == 3001 - totals["packets"] > 0
    assert troubles(totals) == dict(capture_gaps=1)


def test_memory_is_bounded_at_a_million_connections(workdir):
    frame = send(1, size=0)
    head = struct.pack("<4I", 1, 0, len(frame), len(frame)) + frame[:46]
    path = pcapfile.write(workdir / "in.pcap", [])
    with path.open("ab") as file:
        file.writelines(head + qp.to_bytes(4, "big") + frame[50:] for qp in range(1_200_000))
    with subprocess.Popen([env.built("rcap"), "rdma", "-r", path], stdout=subprocess.PIPE) as run:
        text = run.stdout.read().decode()
        _, status, usage = os.wait4(run.pid, 0)
    assert status == 0 and "1000000 connections" in text and "hold 200000 packets" in text
    assert usage.ru_maxrss < 512 * 1024
