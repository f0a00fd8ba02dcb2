"""The mirror soak's oracle notices a fault of each stage."""
import contextlib
import ipaddress
from collections import Counter
from unittest import mock

import pytest

from tests.soak.mirror import oracle, rules, traffic
from tests.soak.mirror.rules import ALL, CONNS, FEED, STARTS, STORM

PACKETS, STEP_NS = 4 * traffic.BLOCK, 2 * 10**6
SPARK = 2 * traffic.BLOCK
WINDOW = range(SPARK - rules.BEFORE_NS // STEP_NS, SPARK + rules.AFTER_NS // STEP_NS + 1)
# The first connection's client passes the cut-off with its third packet. Its FIN is kept.
CROSSING, CUT, FIN = 48, 80, 112
IN_PIECES = 2


@pytest.fixture(scope="module")
def sent():
    with contextlib.closing(traffic.Traffic(mock.Mock())) as made:
        made.send(PACKETS)
        yield made


def flow_record(packet):
    return {"src": str(ipaddress.ip_address(packet.sender)), "src_port": 0, "dst": None,
            "dst_port": 0, "packets": 1, "bytes": len(packet.frame), "reverse_packets": 0,
            "reverse_bytes": 0}


def sound(sent):
    stretch, numbers = oracle.Stretch(0, PACKETS, counts=Counter()), range(PACKETS)
    found, counts = stretch.found, stretch.counts
    for name in rules.OF_PACKETS:
        found[name] = [(n, 1 + n * STEP_NS) for n in numbers]
    cut, _ = oracle.Oracle(stretch, sent).past_cutoff()
    assert cut & {CROSSING, CUT, FIN} == {CUT}
    found[STARTS] = [pair for pair in found[STARTS] if pair[0] not in cut]
    found[STORM] = [pair for pair in found[STORM] if pair[0] in WINDOW]
    found[FEED] = [(n, rules.TARGETS[n % 2]) for n in numbers]
    for name in rules.OF_FLOWS:
        found[name] = [flow_record(sent.packets[n]) for n in numbers]
    for name in found:
        counts.update({(name, key): len(found[name]) for key in ("matched", "written")})
    counts.update({(name, "written"): PACKETS // 2 for name in rules.TARGETS})
    turns = PACKETS // len(traffic.LANES)
    counts.update(matched=PACKETS, offered=PACKETS, fired=1, cut_off=len(cut), seen=31 * turns,
                  unmatched=15 * turns, duplicates=9 * turns, reassembled=6 * turns,
                  decapsulated=21 * turns)
    return stretch


def drop(stretch, name, number):
    """As if the stage had never offered it to the output."""
    stretch.found[name] = [pair for pair in stretch.found[name] if pair[0] != number]
    stretch.counts.subtract([(name, "matched"), (name, "written")])


def add(stretch, name, key, where=None):
    stretch.found[name].append((key, where or 1 + traffic.number_of(key) * STEP_NS))
    stretch.counts.update([(name, "matched"), (name, "written")])


def cut_power(stretch, on_disk):
    drop(stretch, STARTS, FIN)
    stretch.due, stretch.on_disk = PACKETS, on_disk


@pytest.mark.parametrize("change, said", [
    (lambda s: None, None),
    (lambda s: drop(s, ALL, 5), "source counts 0 lost; packets are missing: 1 [5]"),
    (lambda s: s.counts.subtract(["seen"]), "frames with 0 in gaps"),
    (lambda s: add(s, ALL, 1), "all has packets twice: 1 [1]"),
    (lambda s: s.counts.update(duplicates=1, reassembled=-1), "duplicates is 289, and not 288"),
    (lambda s: [add(s, ALL, traffic.Piece(IN_PIECES, 0, i)) for i in (0, 1)], "was not joined"),
    (lambda s: s.counts.update(["unassembled"]), "unassembled is 1"),
    (lambda s: add(s, STARTS, CUT), f"starts has packets that it should not: 1 [{CUT}]"),
    (lambda s: drop(s, STARTS, FIN), f"starts counts 0 lost, and packets are missing: 1 [{FIN}]"),
    (lambda s: drop(s, STORM, WINDOW[0]), "storm counts 0 lost, and packets are missing"),
    (lambda s: add(s, STORM, WINDOW.stop), "storm has packets that it should not"),
    (lambda s: s.counts.update(["fired"]), "2 firings, of 1"),
    (lambda s: (drop(s, FEED, 0), add(s, FEED, 0, rules.TARGETS[1])), "to several targets"),
    (lambda s: s.found[CONNS].pop(), f"conns has records of {PACKETS - 1} packets"),
    (lambda s: s.found[CONNS][0].update(bytes=60), "conns has wrong sums"),
    (lambda s: cut_power(s, {0}), None),
    (lambda s: cut_power(s, {FIN}), "recovery dropped packets that had reached the disk"),
])
def test_oracle(sent, change, said):
    stretch = sound(sent)
    change(stretch)
    wrongs = list(oracle.Oracle(stretch, sent).judge())
    assert said in "\n".join(wrongs) if said else not wrongs
