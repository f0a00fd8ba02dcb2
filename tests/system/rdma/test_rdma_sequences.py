"""How rcap rdma pairs QPs, and tells loss from reordering, restarts and the capture's faults."""

import json
import struct

import pytest

import env
import rdma_fabrics as fabrics
import wireshark
from rdma_fabrics import A, B, C, NAK, SECOND, TIMEOUT, TRIP, US, Qp, in_step

COUNTS = "psn_gaps", "capture_gaps", "reordered", "retransmits", "naks", "timeouts", "unanswered"
ONE_LOSS = dict(psn_gaps=1, retransmits=2, naks=1)
ONE_PORT = 0xC000
PORTS = pytest.mark.parametrize("port", [None, ONE_PORT], ids=["NCCL", "UCX"])


@pytest.fixture
def rdma(host, workdir):
    def run(tape, *args, stated=0):
        (workdir / "in").write_bytes(fabrics.pcapng(tape, stated) if stated else fabrics.pcap(tape))
        return host.run(env.built("rcap"), "rdma", "-r", workdir / "in", *args)

    return run


@pytest.fixture
def report(rdma):
    return lambda tape, **options: json.loads(rdma(tape, "--json", **options))


def counts(report):
    return {key: report["totals"][key] for key in COUNTS if report["totals"][key]}


def pairs(report):
    return sorted(sorted(end["qp"] for end in row["ends"])
                  for row in report["connections"] if row["paired"])


def requests_only(tape):
    """As a mirror of one direction has it."""
    return [item for item in tape if isinstance(item, int) or item[42] != 17]


def group(count, **fields):
    return [Qp(n, **fields) for n in range(count)]


@PORTS
@pytest.mark.parametrize("missed", range(0, 17, 2))
def test_a_late_start_makes_no_false_pair(report, port, missed):
    qps = group(4, port=port, psn=4000)
    found = report(in_step(qps, 4, fifo=False)[missed:])
    assert counts(found) == {}
    assert pairs(found) == ([] if port else [qp.pair for qp in qps])


def test_the_port_pairs_qps_of_any_number_beside_a_rival(report):
    """Only large numbers reach the bits that Linux folds into the port."""
    qps = [Qp(n, psn=4000) for n in (0x1000, 0x23456, 0xABCDEF)]
    rivals = [Qp(n, port=qp.port, psn=4000) for n, qp in enumerate(qps)]
    tape = [frame for qp in qps + rivals for frame in qp.write()] + [TRIP]
    assert pairs(report(tape + [qp.ack() for qp in qps])) == [qp.pair for qp in qps]


def test_qps_on_one_port_are_paired_once_their_psns_part(report):
    qps = group(8, port=ONE_PORT)
    tape = in_step(qps, 3, fifo=False)
    tape += [item for _ in range(5) for n, qp in enumerate(qps) for item in qp.clean(count=4 + n)]
    assert pairs(report(tape)) == [qp.pair for qp in qps]


def test_unpaired_qps_have_their_delays_and_their_loss(report):
    qps = group(3, port=ONE_PORT)
    tape = in_step(qps, 5, fifo=False)
    delays = [row["ack_delay"] for row in report(tape)["connections"] if row["operations"]["write"]]
    assert [(delay["samples"], delay["mean_ns"]) for delay in delays] == [(5, TRIP + 3 * US)] * 3
    sent = [qp.write() for qp in qps]
    nak = qps[1].packet(17, qps[1].psn - 3, qps[1].aeth(NAK), back=True)
    tape += [*sent[0], sent[1][0], *sent[1][2:], *sent[2], TRIP, qps[0].ack(), nak, qps[2].ack()]
    assert counts(report(tape)) == dict(psn_gaps=1, naks=1)
    tape += [TRIP, *sent[1][1:], TRIP, qps[1].ack(), 2 * SECOND, *Qp(9, (A, C)).clean()]
    assert counts(report(tape)) == ONE_LOSS


def test_reordering_of_any_depth_is_no_trouble_and_keeps_the_delay(report, rdma):
    qp = Qp(psn=(1 << 24) - 100)
    tape, sent = qp.clean(), qp.write(4000)
    tape += [*sent[::2], *sent[1::2], TRIP, qp.ack()]
    found = report(tape)
    assert counts(found) == dict(reordered=1999)
    assert found["connections"][0]["ack_delay"] == dict(samples=2, mean_ns=TRIP + US,
                                                        max_ns=TRIP + US)
    assert "1999 packets came out of order" in rdma(tape) and "^" not in rdma(tape)


# Each is the order of a message's packets, its NAKs and its ACK, and what that shows.
ORDERS = {
    "loss among reordering": ("0 2 4 1 5 N3 3 4 5 A",
                              dict(reordered=1, psn_gaps=1, naks=1, retransmits=2)),
    "a late packet after the NAK": ("0 2 4 N1 3 5 1 2 3 4 5 A",
                                    dict(reordered=1, psn_gaps=1, naks=1, retransmits=4)),
    "two losses and one NAK": ("0 2 4 5 N1 1 2 3 4 5 A", dict(psn_gaps=2, naks=1, retransmits=3)),
    "only the lost packet is resent": ("0 2 3 4 5 N1 1 A", dict(psn_gaps=1, naks=1)),
    "the NAK is not seen": ("0 2 3 4 5 1 2 3 4 5 A", dict(psn_gaps=1, retransmits=4, timeouts=1)),
    "too late to be on another path": ("0 2 3 4 5 T 1 A", dict(psn_gaps=1, timeouts=1)),
    "the capture misses one of them": ("0 3 1 5 4 A", dict(reordered=2, capture_gaps=1)),
    "the mirror shows the ACK first": ("0 2 3 4 5 A 1", dict(reordered=1)),
    "the capture ends with some in flight": ("0 2 1 5", dict(reordered=1)),
    "the ACK is lost after the mirror": ("0 1 2 3 4 5 A T 0 1 2 3 4 5 A",
                                         dict(retransmits=6, timeouts=1)),
}


@pytest.mark.parametrize("name", ORDERS)
def test_a_hole_is_judged_by_what_becomes_of_it(report, name):
    qp, (order, expected) = Qp(), ORDERS[name]
    tape, sent = qp.clean(3), qp.write(6)
    for step in order.split():
        if step[0] == "N":
            tape += [qp.packet(17, qp.psn - 6 + int(step[1]), qp.aeth(NAK), back=True), TRIP]
        else:
            tape += [{"A": qp.ack(), "T": TIMEOUT}.get(step) or sent[int(step)], TRIP]
    found = report(tape)
    assert (found["totals"]["connections"], counts(found)) == (1, expected)


@pytest.mark.parametrize("start_ns, expected", [(0, {}), (2 * TRIP, dict(capture_gaps=1))])
def test_a_packet_may_have_overtaken_the_start_of_the_capture(report, start_ns, expected):
    qp, other = Qp(), Qp(1, (A, C))
    tape = [other.write()[-1], other.ack(), start_ns, *qp.write()[2:], qp.ack()]
    tape += [*qp.write()[1:], TRIP, qp.ack()]
    sent = other.write()
    tape += [sent[0], *sent[2:], TRIP, sent[1], TRIP, other.ack()]
    assert counts(report(tape)) == dict(reordered=1, **expected)


def test_one_direction_tells_the_capture_from_the_fabric(report):
    qp = Qp()
    tape = qp.clean() + qp.write()[::3] + qp.clean(2) + qp.lossy() + [9 * SECOND] + qp.clean()
    assert counts(report(requests_only(tape))) == dict(capture_gaps=1, psn_gaps=1, retransmits=2)


@pytest.mark.parametrize("earlier", [0, 1], ids=["never answered", "answered before"])
def test_a_qp_may_go_on_while_its_nak_is_due(report, earlier):
    qp = Qp()
    tape = Qp(1, (A, C)).clean() + qp.clean(earlier) + qp.write()[::3] + qp.write()
    assert counts(report(tape)) == dict(psn_gaps=1)


@pytest.mark.parametrize("stated, expected", [
    (2, dict(psn_gaps=1)), (3, dict(capture_gaps=1))])
def test_a_stated_loss_excuses_no_more_than_it_counts(report, stated, expected):
    qp = Qp()
    found = report(qp.clean(2) + qp.write(5)[::4], stated=stated)
    assert counts(found) == expected


def test_a_stated_loss_that_is_explained_hides_no_silence(report):
    qp, other = Qp(), Qp(1, (A, C))
    tape = other.clean() + other.write()[::3] + [TRIP, other.ack()] + qp.clean() + qp.write()
    tape += [2 * SECOND] + other.clean()
    assert counts(report(tape, stated=2)) == dict(capture_gaps=1, unanswered=1)
    assert counts(report(tape, stated=3)) == dict(capture_gaps=1)


@PORTS
@pytest.mark.parametrize("pause_ns", [5000 * US, 3 * SECOND, 60 * SECOND])
@pytest.mark.parametrize("fifo", [False, True])
def test_a_job_that_starts_again_is_new_connections(report, port, pause_ns, fifo):
    first, second = (in_step(group(3, port=port), rounds, fifo) for rounds in (3, 5))
    found = report([*first, pause_ns, *second])
    assert counts(found) == {}
    rows = [row for tape in (first, second) for row in report(tape)["connections"]]
    assert (sorted((row["packets"], row["operations"]["write"]) for row in found["connections"]) ==
            sorted((row["packets"], row["operations"]["write"]) for row in rows))


@pytest.mark.parametrize("psn", [3900, 4100, 5_000_000])
def test_a_quick_restart_at_any_psn_is_shown_by_the_msn(report, psn):
    old, new = Qp(psn=4000), Qp(psn=psn)
    new.messages = 0
    found = report(old.clean(5) + [50_000 * US] + new.lossy() + new.clean())
    assert (pairs(found), counts(found)) == ([old.pair] * 2, ONE_LOSS)


def test_a_restart_may_give_a_qp_another_partner(report):
    old, new = Qp(port=ONE_PORT), Qp(port=ONE_PORT)
    new.pair = [0x77, old.pair[1]]
    found = report(old.clean(5) + [SECOND // 2] + new.clean(3))
    assert (pairs(found), counts(found)) == ([new.pair, old.pair], {})


def test_a_restart_is_seen_in_one_direction(report):
    found = report(requests_only(Qp().clean(20) + [20 * SECOND] + Qp().clean(5)))
    assert (found["totals"]["connections"], counts(found)) == (2, {})


@PORTS
@pytest.mark.parametrize("rounds", [0, 3], ids=["before the capture", "during it"])
def test_only_the_dead_qp_of_several_is_unanswered(report, port, rounds):
    dead, *alive = qps = group(3, port=port, psn=400)
    tape, stuck = in_step(qps, rounds, fifo=False), dead.write()
    tape += [*stuck, *in_step(alive, 1, fifo=False), TIMEOUT, *stuck[::-1]]
    found = report(tape)
    assert counts(found) == dict(retransmits=4, timeouts=1, unanswered=1)
    assert dead.pair[1] in [end["qp"] for end in found["connections"][0]["ends"]]


def test_a_timeout_in_one_direction_is_no_dead_peer(report):
    qp = Qp()
    tape, sent = qp.clean(3), qp.write()
    tape += [*sent, TIMEOUT, *sent, 2 * SECOND, *Qp(1, (A, C)).clean()]
    assert counts(report(requests_only(tape))) == dict(retransmits=4, timeouts=1)


def gaps_by_sender(report):
    return {end["address"]: end["sent"]["psn_gaps"] for end in report["connections"][0]["ends"]}


@pytest.mark.parametrize("lost", [0, 3, 7])
def test_a_lost_read_response_is_the_responders(report, rdma, lost):
    qp = Qp()
    tape = qp.read(0, 8) + qp.read(8, 8, lose=lost) + qp.read(16, 8) + [TRIP]
    tape += qp.read(8 + lost, 8 - lost)[:10 - lost] + qp.read(16, 8) + qp.read(24, 8)
    found = report(tape)
    assert counts(found) == dict(psn_gaps=1, retransmits=2)
    assert (gaps_by_sender(found), found["totals"]["response_gaps"]) == ({A: 0, B: 1}, 1)
    assert f"^ loss of READ responses from {B}\n" in rdma(tape)


def test_read_responses_may_be_reordered_and_mixed_with_writes(report):
    qp = Qp()
    request, trip, *responses = qp.read(0, 8)
    tape = [request, trip, *responses[::2], *responses[1::2]]
    qp.psn = 8
    assert counts(report(tape + qp.clean() + qp.read(12, 4))) == dict(reordered=3)


def test_dc_answers_are_read_as_tshark_reads_them(report, host, workdir):
    qp = Qp(port=ONE_PORT)
    tape = [item for psn, code in [(7, 0x1F), (900, NAK), (7, 0x2E), (3, 0x62)] for item in (
        qp.packet(0x44, psn, struct.pack("!16xI256x", qp.pair[0]), ask=True), 1000 * US,
        qp.packet(0x51, psn, struct.pack("!8xI", code << 24), back=True))]
    found = report(tape)
    kinds = [kind for kind, in wireshark.fields(workdir / "in", "infiniband.aeth.syndrome.opcode")]
    assert counts(found) == dict(naks=kinds.count("3"))
    assert (found["totals"]["rnr_naks"], kinds.count("1")) == (1, 1)
    assert {row["transport"] for row in found["connections"]} == {"DC"}
    naks, acks = (host.run(env.built("rcap"), "-r", workdir / "in", f"roce opcode {word}")
                  for word in ("nak", "ack"))
    assert (naks.count("\n"), acks.count("\n")) == (3, kinds.count("0"))
    assert "RoCE DC NAK (sequence error), qp 0x120, psn 900" in naks


def test_a_slow_hosts_connections_come_before_background_marks(report, rdma):
    slow = "198.51.100.9"
    qps = [Qp(n, (A, f"198.51.100.{n}")) for n in range(2, 10)]
    tape = [item for _ in range(20) for qp in qps
            for item in qp.clean(delay=TRIP * (30 if slow in qp.hosts else 1))]
    tape.append(qps[0].packet(0x81, 0, bytes(16), back=True))
    rows = report(tape)["connections"]
    assert [(row["ends"][1]["address"], row["cnps"]) for row in rows[:2]] == [(slow, 0), (B, 1)]
    assert "congestion" not in rdma(tape).split("FROM")[1]
