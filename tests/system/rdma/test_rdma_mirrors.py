"""rcap rdma on what mirrors and recorders make of traffic. The original's report is the judge."""

import json
import random
import struct

import pytest

import env
import frames
import pcapfile
import rdma_fabrics as fabrics
import rdmaframes as rf
import tunnels
import wireshark
from pcapfile import Record
from pcapngfile import Blocks
from rdma_fabrics import A, B, C, TRIP, US, Qp, infiniband

SLL, SLL2, ERF, INFINIBAND = 113, 276, 197, 247
COUNTS = ("packets", "bytes", "roce", "iwarp", "connections", "psn_gaps", "capture_gaps",
          "retransmits", "naks", "rnr_naks", "cnps", "ecn_ce", "pfc_frames", "unanswered",
          "operations", "opcodes", "truncated", "malformed")


@pytest.fixture
def rdma(host):
    return lambda *args: host.run(env.built("rcap"), "rdma", "-r", *args)


@pytest.fixture
def totals_of(rdma, workdir):
    """Of a file, a directory or some records."""
    def run(source, *args, linktype=pcapfile.ETHERNET):
        if isinstance(source, list):
            source = pcapfile.write(workdir / "in.pcap", source, linktype=linktype)
        return json.loads(rdma(source, "--json", *args))["totals"]

    return run


def counts(totals, but=()):
    return {key: totals[key] for key in COUNTS if key not in but}


def records(tape):
    return [Record(now, frame, len(frame)) for now, frame in fabrics.stamped(tape)]


def changed(originals, change):
    return [Record(each.time_ns, data := change(each.data), len(data)) for each in originals]


def one_loss(hosts=(A, B)):
    qp = Qp(hosts=hosts)
    return records(qp.clean(5) + qp.lossy() + qp.clean(5))


def troubled(seed):
    """Everything that a fabric really repeats, at random."""
    rng, version = random.Random(seed), (4, 6)[seed % 2]
    hosts = (A, B, C) if version == 4 else ("2001:db8::1", "2001:db8::2", "2001:db8::3")
    qps = [Qp(n, (hosts[0], hosts[1 + n % 2]), psn=rng.randrange(1 << 24)) for n in range(4)]

    def timed_out(qp):
        sent = qp.write()
        return [*sent, rng.choice([1000, 70_000]) * US, *sent, TRIP, qp.ack()]

    def not_ready(qp):
        sent = qp.write(2)
        refusal = qp.packet(17, qp.psn - 2, qp.aeth(0x21), back=True)
        return [*[*sent, TRIP, refusal, TRIP] * 3, *sent, TRIP, qp.ack()]

    def read_again(qp):
        qp.psn += 8
        return qp.read(qp.psn - 8, 8, lose=3) + [TRIP] + qp.read(qp.psn - 5, 5)

    def congested(qp):
        return [*qp.write(tos=107), *[qp.packet(0x81, 0, bytes(16), True), 3 * US] * 5, qp.ack()]

    def paused(_):
        return [fabrics.pause(0xFFFF), 150 * US] * 3 + [fabrics.pause(0)]

    stories = [Qp.clean, Qp.lossy, timed_out, not_ready, read_again, congested, paused]
    tape = [item for qp in qps for item in qp.clean(3)]
    for story in rng.sample(stories * 3, len(stories) * 3):
        tape += story(rng.choice(qps))
    return records(tape)


def with_copies(originals, *copies):
    """Each copy is a delay, and what becomes of the frame."""
    later = [each._replace(time_ns=each.time_ns + delay_ns)
             for delay_ns, change in copies for each in changed(originals, change)]
    return sorted(originals + later, key=lambda each: each.time_ns)


def same(frame):
    return frame


def routed(frame):
    return frame if frame[12:14] == b"\x88\x08" else fabrics.routed(frame)


def retagged(frame):
    return frames.tagged(frame, (0x8100, 7))


COPIES = {
    "none": [],
    "equal": [(300, same)],
    "equal, with packets between": [(6500, same)],
    "equal, after the NAK": [(45_500, same)],
    "routed": [(300, routed)],
    "routed, after the NAK": [(45_500, routed)],
    "tagged": [(2500, retagged)],
    "three equal": [(300, same), (1600, same)],
    "four, of two kinds": [(300, same), (2500, routed), (2800, routed)],
}


@pytest.mark.parametrize("kind", COPIES)
def test_copies_count_once_and_true_repeats_still_count(totals_of, kind):
    for seed in range(4):
        originals = troubled(seed)
        plain, mirrored = totals_of(originals), totals_of(with_copies(originals, *COPIES[kind]))
        assert (plain["packets"], plain["duplicates"]) == (len(originals), 0), seed
        assert counts(mirrored) == counts(plain), seed
        assert mirrored["duplicates"] == len(originals) * len(COPIES[kind]), seed


@pytest.mark.parametrize("name", ["roce-write-loss", "roce-cm-rping", "roce-read", "roce-ud",
                                  "iwarp-rping"])
def test_real_traffic_counts_once(totals_of, name):
    originals = pcapfile.read(rf.CAPTURES / f"{name}.pcap").records
    twice = [each._replace(time_ns=each.time_ns + late) for each in originals for late in (0, 200)]
    assert counts(totals_of(twice)) == counts(totals_of(originals))


def test_a_mark_on_the_second_copy_counts(totals_of):
    def marked(frame):
        return routed(frame[:15] + bytes([frame[15] | 3]) + frame[16:])

    originals = one_loss()
    totals = totals_of(with_copies(originals, (300, marked), (600, marked)))
    assert totals["ecn_ce"] == totals["packets"] == len(originals)


def test_a_packet_that_the_mirrored_switch_drops_has_one_copy(totals_of):
    qp = Qp()
    start, sent = qp.clean(3), qp.write()
    nak = qp.packet(17, qp.psn - 3, qp.aeth(fabrics.NAK), back=True)
    originals = records([*start, *sent, TRIP, nak, TRIP, *sent[1:], TRIP, qp.ack()])
    dropped = next(each for each in originals if each.data == sent[1])
    for change in same, routed:
        mirror = with_copies(originals, (300, change))
        mirror.remove(Record(dropped.time_ns + 300, change(dropped.data), dropped.wirelen))
        assert counts(totals_of(mirror)) == counts(totals_of(originals))


def test_a_resend_by_another_route_is_no_copy(totals_of):
    seen, resent = set(), []
    for each in one_loss():
        resent.append(each._replace(data=routed(each.data)) if each.data in seen else each)
        seen.add(each.data)
    assert counts(totals_of(resent)) == counts(totals_of(one_loss()))


def test_a_resend_after_a_nak_is_no_copy_though_other_hosts_copies_come_as_late(totals_of):
    """The fabric drops the packet after the capture point, so the capture has it twice."""
    qp = Qp(hosts=(A, C))
    sent = qp.write()
    nak = qp.packet(17, qp.psn - 3, qp.aeth(fabrics.NAK), back=True)
    first = Qp().clean(20)
    originals = records([*first, 200 * US, *sent, TRIP, nak, TRIP, *sent[1:], TRIP, qp.ack()])
    copied = len(records(first))
    totals = totals_of(with_copies(originals[:copied], (45_500, same)) + originals[copied:])
    assert (totals["duplicates"], totals["retransmits"]) == (copied, 3)


def test_a_resend_whose_nak_is_not_in_the_capture_is_no_copy(totals_of):
    qp = Qp()
    tape = [item for _ in range(5) for item in qp.lossy()]
    one_way = [each for each in records(tape) if each.data[26:30] == fabrics.packed(A)]
    for capture in one_way, with_copies(one_way, (300, same)):
        assert totals_of(capture)["retransmits"] == 10


def test_a_go_back_among_other_qps_packets_is_no_copy(totals_of):
    """The NAK passes the mirror before the packets that were already on their way."""
    lossy, busy = Qp(0), Qp(1, psn=5000)
    tape = lossy.clean() + busy.clean()
    for _ in range(5):
        sent = lossy.write(12)
        nak = lossy.packet(17, lossy.psn - 11, lossy.aeth(fabrics.NAK), back=True)
        tape += [sent[0], sent[2], nak, *sent[3:]]
        tape += [frame for pair in zip(sent[1:], busy.write(11)) for frame in pair]
        tape += [lossy.ack(), busy.ack()]
    with_naks = records(tape)
    one_way = [each for each in with_naks if each.data[26:30] == fabrics.packed(A)]
    for capture in with_naks, one_way:
        totals = totals_of(capture)
        assert (totals["duplicates"], totals["retransmits"]) == (0, 50)


def test_pauses_that_come_once_beside_data_that_comes_twice_all_count(totals_of):
    data = with_copies(one_loss(), (300, routed))
    data[-1] = data[-1]._replace(time_ns=data[-1].time_ns + 400 * US)  # it waits in a queue
    storm = [fabrics.pause(0xFFFF), fabrics.pause(0)] * 5 + [fabrics.pause(0xFFFF), 40 * US] * 5
    assert totals_of(data + records([1000 * US, *storm]))["pfc_frames"] == 15


@pytest.mark.parametrize("between, lag_us, copies", [
    (65_535, 1, 1), (65_536, 1, 0), (0, 50_000, 1), (0, 50_001, 0)])
def test_a_copy_is_known_up_to_the_limits(totals_of, between, lag_us, copies):
    start = with_copies(records([rf.send(psn) for psn in range(3)]), (300, routed))
    now_ns, last, other = start[-1].time_ns, rf.send(3), rf.send(0, size=0, src="192.0.2.9")
    filling = [other[:50] + psn.to_bytes(4, "big") + other[54:] for psn in range(between)]
    rest = [Record(now_ns, frame, len(frame)) for frame in [last, *filling]]
    late = Record(now_ns + lag_us * US, routed(last), len(last))
    assert totals_of([*start, *rest, late])["duplicates"] == 3 + copies


def test_copies_that_begin_after_much_other_traffic_count_once(totals_of):
    noise = [Record(fabrics.START - 1, frame, len(frame)) for frame in frames.stream(5000)]
    totals = totals_of(noise + with_copies(one_loss(), (300, same)))
    assert (totals["roce"], totals["retransmits"]) == (len(one_loss()), 2)


@pytest.mark.parametrize("linktype", [SLL, SLL2])
def test_a_bond_and_its_member_count_once(totals_of, linktype):
    def cooked(index):
        if linktype == SLL:
            return lambda f: struct.pack("!HHH8s", 0, 1, 6, f[6:12]) + f[12:]
        return lambda f: f[12:14] + struct.pack("!HIHBB8s", 0, index, 1, 0, 6, f[6:12]) + f[14:]

    originals = troubled(0)
    on_member, on_bond = changed(originals, cooked(2)), changed(originals, cooked(3))
    both = [each for pair in zip(on_member, on_bond) for each in pair]
    assert counts(totals_of(both, linktype=linktype), but=["bytes"]) == counts(
        totals_of(originals), but=["bytes"])


@pytest.mark.pipeline
def test_live_mirror_in_a_tunnel_with_copies(rcap, link, workdir):
    originals = one_loss()
    with open(workdir / "report.json", "w") as out:
        run = rcap.spawn("rdma", "-i", link.interface, "--backend", link.backend, "--json",
                         "-c", 2 * len(originals), "roce", host=link.host, stdout=out)
        run.wait_for_text("listening on")
        link.send([tunnels.erspan(change(each.data))
                   for each in originals for change in (same, routed)])
        run.wait()
    totals = json.loads((workdir / "report.json").read_text())["totals"]
    assert totals["bytes"] > 50_000
    # A busy machine may stamp two copies any time apart.
    assert (totals["roce"] + totals["duplicates"], totals["psn_gaps"]) == (2 * len(originals), 1)


@pytest.mark.parametrize("kind", tunnels.KINDS)
def test_tunnels_are_opened_and_the_filter_sees_inside(totals_of, kind):
    wrap, originals = tunnels.KINDS[kind][0], one_loss()
    others = one_loss((C, "198.51.100.9"))
    both = sorted(originals + others, key=lambda each: each.time_ns)
    assert counts(totals_of(changed(both, wrap), f"roce and host {A}")) == counts(
        totals_of(originals))


@pytest.mark.parametrize("args", [[], ["inner (roce)"], ["--decap", "erspan"]], ids=str)
def test_nested_tunnels_are_opened(totals_of, args):
    nested = changed(one_loss(), lambda frame: tunnels.erspan(tunnels.vxlan(frame), version=6))
    assert counts(totals_of(nested, *args)) == counts(totals_of(one_loss()))


def test_fragments_of_a_tunnel_are_put_together(totals_of):
    pieces = [Record(each.time_ns, piece, len(piece)) for ident, each in enumerate(one_loss())
              for piece in tunnels.fragments(tunnels.erspan(each.data), ident, 600)]
    assert counts(totals_of(pieces)) == counts(totals_of(one_loss()))


@pytest.mark.parametrize("over", rf.CARRIERS)
@pytest.mark.parametrize("cut", [lambda f: f[:96], lambda f: tunnels.erspan(f[:96]),
                                 lambda f: tunnels.erspan(f)[:160]],
                         ids=["bare", "then wrapped", "after wrapping"])
def test_frames_that_a_switch_cut_keep_their_length(totals_of, over, cut):
    originals = records([*(rf.send(psn, size=1024, over=over) for psn in (1, 3)),
                         rf.ack(2, rf.SEQUENCE_ERROR, over=over)])
    assert counts(totals_of(changed(originals, cut))) == counts(totals_of(originals))


def erf(kind, packet, extensions=0):
    head = b"".join(bytes([0x81 if left else 1]) + bytes(7) for left in reversed(range(extensions)))
    body = head + bytes(2 * (kind == 2)) + packet
    body += bytes(-len(body) % 8)
    return struct.pack("!QBBHHH", 0, kind | 0x80 * bool(extensions), 4, 16 + len(body), 0,
                       len(packet)) + body


LOCAL, FAR = 0xFE80 << 48, 0x20010DB8 << 32


@pytest.mark.parametrize("linktype, convert, ends", [
    (ERF, lambda f: erf(21, infiniband(f)), ["lid:1", "lid:2"]),
    (ERF, lambda f: erf(21, infiniband(f, (LOCAL, LOCAL)), 2), ["lid:1", "lid:2"]),
    (ERF, lambda f: erf(21, infiniband(f, (FAR, FAR + 1))), ["2001:db8::1", "2001:db8:0:1::2"]),
    (ERF, lambda f: erf(2, f, 1), [A, B]),
    (INFINIBAND, infiniband, ["lid:1", "lid:2"]),
], ids=["ibdump", "GRH", "two subnets", "Ethernet", "bare"])
def test_infiniband_and_erf_agree_with_tshark(rdma, totals_of, workdir, linktype, convert, ends):
    path = pcapfile.write(workdir / "erf.pcap", changed(one_loss(), convert), linktype=linktype)
    report = json.loads(rdma(path, "--json"))
    assert [end["address"] for end in report["connections"][0]["ends"]] == ends
    assert counts(report["totals"], but=["bytes"]) == counts(totals_of(one_loss()), but=["bytes"])
    if linktype == ERF:
        opcodes, lengths = zip(*wireshark.fields(path, "infiniband.bth.opcode", "erf.wlen"))
        assert report["totals"]["opcodes"] == {code: opcodes.count(code) for code in opcodes}
        assert report["totals"]["bytes"] == sum(map(int, lengths))


@pytest.mark.parametrize("linktype, frame, cause, words", [
    (105, bytes(80), "link_type", "of link type IEEE802_11"),
    (ERF, erf(1, bytes(80)), "link_type", "of link type ERF"),
    (1, tunnels.fragments(rf.send(1, size=1024), 1, 600)[0], "fragmented", "in IP fragments"),
    (1, frames.ip_frame(6, 50, bytes(80)), "encrypted", "encrypted"),
    (1, frames.ethernet(0x88E5, bytes(80)), "encrypted", "encrypted"),
    (1, tunnels.outer(47, tunnels.gre_header(0x8949) + rf.send(1)), "tunnel", "in a tunnel"),
    (1, tunnels.erspan(rf.send(1))[:56], "tunnel", "in a tunnel"),
    (1, rf.roce(0xC5, 1, 1), "unknown_opcode", "with an unknown opcode"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_what_is_not_read_is_named(rdma, totals_of, workdir, linktype, frame, cause, words):
    unread = totals_of([frame], linktype=linktype)["unread"]
    assert unread.pop("link_types") == [linktype] * (cause == "link_type")
    assert {key: count for key, count in unread.items() if count} == {cause: 1}
    for form in [], ["--html", "-"]:
        assert f"Not read: 1 packet {words}" in rdma(workdir / "in.pcap", *form)


def numbered_mirror(numbers, session=5):
    return [tunnels.outer(47, tunnels.gre_header(0x88BE, sequence=number % 2**32) +
                          struct.pack("!HHI", 0x1000, session, 0) + rf.send(psn))
            for psn, number in enumerate(numbers)]


@pytest.mark.parametrize("numbers, lost", [
    ([5, 6, 9, 10, 12], 3), ([-2, -1, 1], 1), ([5, 7, 6, 8], None), ([5, 8, 6, 6, 9], 1),
    ([0, 0, 0], None), ([9000, 9001, 0, 1], None), ([1, 900, 2, 901] * 4, None),
], ids=["gaps", "wrap", "overtaken", "late", "no numbers", "restart", "two counters"])
def test_gaps_in_a_mirrors_numbers_are_the_captures_loss(totals_of, numbers, lost):
    assert totals_of(numbered_mirror(numbers))["capture_lost"] == lost


def test_mirror_sessions_are_numbered_apart(totals_of):
    both = zip(numbered_mirror([1, 2, 3]), numbered_mirror([50, 51, 53], session=6))
    assert totals_of([frame for pair in both for frame in pair])["capture_lost"] == 1


DROPCOUNT, STARTTIME, IFDROP, OSDROP = 4, 2, 5, 7


def pcapng(path, events, order="<"):
    """A second apart, each event is a packet and its dropcount, or the options of statistics."""
    blocks, out = Blocks(order), []
    for second, event in enumerate(events):
        stamp = blocks.pack("3I", 0, *divmod(fabrics.START + second * 10**9, 1 << 32))
        if isinstance(event, dict):
            out.append(blocks.block(5, stamp, [(code, blocks.pack("Q", value))
                                               for code, value in event.items()]))
            continue
        frame, lost = event if isinstance(event, tuple) else (frames.numbered(second), event)
        out.append(blocks.block(6, stamp + blocks.pack("II", len(frame), len(frame)) + frame,
                                [(DROPCOUNT, lost and blocks.pack("Q", lost))]))
    path.write_bytes(blocks.section() + blocks.interface() + b"".join(out))
    return path


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("events, lost", [
    ([0, 0], None),
    ([0, {OSDROP: 0}], 0),
    ([0, {IFDROP: 2, OSDROP: 3}], 5),
    ([0, {IFDROP: 2**64 - 1}], None),
    ([0, 2, 1], 3),
    ([0, 2, 1, {OSDROP: 4}], 4),
    ([0, {OSDROP: 2}, 2], 2),
    ([0, {OSDROP: 2}, 0, {OSDROP: 5}], 5),
    ([0, {STARTTIME: 1, OSDROP: 2}, 0, {STARTTIME: 2, OSDROP: 5}], 7),
    ([*zip(numbered_mirror([1, 4]), [0, 0]), {OSDROP: 3}], 3),
], ids=["silent", "none", "both counts", "unknown", "packets", "stated twice", "block first",
        "running total", "joined rotation", "mirror"])
def test_pcapng_states_its_loss(totals_of, workdir, events, lost, order):
    assert totals_of(pcapng(workdir / "in.pcapng", events, order))["capture_lost"] == lost


def test_only_loss_in_the_window_counts(totals_of, workdir):
    path = pcapng(workdir / "in.pcapng", [0, 1, 0, 0, 10, 0, 0, 100])
    start_s = fabrics.START // 10**9
    assert totals_of(path, "--from", start_s + 2, "--to", start_s + 6)["capture_lost"] == 10


def record_with_sidecar(directory, output, sequence, lost, queue="", **more):
    time_ns = fabrics.START + sequence * 10**9
    path = directory / output / f"{output}-20260921T1413{20 + sequence}Z-{sequence:08}{queue}.pcap"
    path.parent.mkdir(parents=True, exist_ok=True)
    pcapfile.write(path, [Record(time_ns, frame := frames.numbered(sequence), len(frame))])
    path.with_name(path.name + ".json").write_text(json.dumps(dict(
        version=1, packets=1, first_ns=time_ns, last_ns=time_ns, lost=lost, **more)))


def test_sidecars_add_up_in_time_but_not_across_outputs_and_queues(totals_of, workdir):
    for output, queue in ("data", "-q0"), ("data", "-q1"), ("naks", ""):
        for sequence, lost in enumerate([0, 3, 0, 0, 40], 1):
            record_with_sidecar(workdir / "rec", output, sequence, lost, queue)
    start_s = fabrics.START // 10**9
    assert totals_of(workdir / "rec")["capture_lost"] == 43
    assert totals_of(workdir / "rec", "--from", start_s + 4)["capture_lost"] == 40


@pytest.mark.parametrize("lost, more, expected", [
    (0, {}, 0), (None, dict(recovered=True), None), (0, dict(replay=True), None),
    (0, dict(lost_at_least=True), None), (0, dict(interface_dropped=4), None),
], ids=["none", "recovered", "replayed", "at least", "interface"])
def test_no_loss_is_claimed_only_where_it_is_known(totals_of, workdir, lost, more, expected):
    record_with_sidecar(workdir / "rec", "data", 1, 0)
    record_with_sidecar(workdir / "rec", "data", 2, lost, **more)
    assert totals_of(workdir / "rec")["capture_lost"] == expected


def test_the_sample_rules_record_what_the_report_needs(rcap, totals_of, workdir):
    source = pcapfile.write(workdir / "source.pcap", troubled(1))
    rcap.spawn("run", env.ROOT / "etc/rdma.rules", "-r", source, "--directory", "rec").wait()
    expected = counts(totals_of(source))
    assert expected["cnps"] and expected["pfc_frames"] and expected["naks"]
    for part in "rec", "rec/data":
        assert counts(totals_of(workdir / part)) == expected, part
    incidents = totals_of(workdir / "rec/incidents")
    assert (incidents["naks"], incidents["pfc_frames"]) == (expected["naks"],
                                                            expected["pfc_frames"])


def test_the_end_of_an_incident_is_no_dead_peer(rcap, totals_of, workdir):
    tape = []
    for job in range(2):
        qp = Qp(job)
        tape += qp.clean(3) + qp.lossy() + qp.clean(3, delay=15_000 * US) + [5 * fabrics.SECOND]
    source = pcapfile.write(workdir / "source.pcap", records(tape))
    rcap.spawn("run", env.ROOT / "etc/rdma.rules", "-r", source, "--directory", "rec").wait()
    totals = totals_of(workdir / "rec/incidents")
    assert totals["packets"] < totals_of(source)["packets"]
    assert (totals["naks"], totals["unanswered"], totals["capture_lost"]) == (2, 0, None)


def test_a_dead_peer_shows_in_a_recording_with_incidents(rcap, totals_of, workdir):
    dying, alive = Qp(0), Qp(1, (A, C))
    tape = dying.clean(3) + dying.lossy() + dying.write() + [2 * fabrics.SECOND] + alive.lossy()
    source = pcapfile.write(workdir / "source.pcap", records(tape))
    rcap.spawn("run", env.ROOT / "etc/rdma.rules", "-r", source, "--directory", "rec").wait()
    assert totals_of(workdir / "rec")["unanswered"] == 1


@pytest.mark.parametrize("share, lost", [
    (lambda packets, i: packets[i::2], 3), (lambda packets, i: packets, 6),
    (lambda packets, i: packets[30 * i:30 * i + 30], 6)], ids=["stripes", "two hosts", "two days"])
def test_loss_in_two_directories_adds_up_unless_they_are_stripes(totals_of, workdir, share, lost):
    for i, directory in enumerate("ab"):
        packets = share(one_loss(), i)
        path = workdir / directory / "data/data-20260921T141320Z-00000001.pcap"
        path.parent.mkdir(parents=True)
        pcapfile.write(path, packets).with_suffix(".pcap.json").write_text(json.dumps(dict(
            version=1, first_ns=packets[0].time_ns, last_ns=packets[-1].time_ns, lost=3)))
    assert totals_of(workdir / "a", "-r", workdir / "b")["capture_lost"] == lost
