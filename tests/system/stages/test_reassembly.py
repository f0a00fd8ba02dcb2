"""decap puts fragmented outer packets together, and passes on unchanged what it cannot."""

import itertools
import random

import pytest

import frames
import pcapfile
import tunnels
from daemons import Daemon
from pcapfile import EPOCH_NS, Record
from tunnels import fragment, fragments, vxlan

BIG = frames.numbered(1, 1514)
PLAIN = frames.stream(3, first=100)
SECOND = 10**9


def decap(rcap, workdir, packets, *args, **options):
    path = pcapfile.write(workdir / "in.pcap", packets, **options)
    return rcap.read(path, "--decap", "all", *args)


def counts(stats):
    return [stats[key] for key in ("reassembled", "unassembled", "reassembly_full")]


@pytest.mark.pipeline
@pytest.mark.parametrize("version", [4, 6])
def test_fragments_of_each_kind_are_joined_in_any_order(rcap, workdir, version):
    sent, expected = [], []
    for wrap, _, bare in tunnels.KINDS.values():
        for order in itertools.permutations(range(3)):
            pieces = fragments(wrap(BIG, version=version), len(sent), 600)
            sent += [pieces[i] for i in order]
            expected.append(Record(EPOCH_NS + 1000 * (len(sent) - 1),
                                   tunnels.rewrapped(BIG) if bare else BIG, 1514))
    result = decap(rcap, workdir, sent, snaplen=700)
    assert result.records == expected
    assert counts(result.stats) == [2 * len(expected), 0, 0]
    assert result.stats["unmatched"] == 2 * len(expected)


def test_fragments_that_come_twice_give_the_packet_twice(rcap, workdir):
    orders = sorted(set(itertools.permutations([0, 0, 1, 1, 2, 2])))
    sent = [fragments(vxlan(BIG), ident, 600)[i]
            for ident, order in enumerate(orders) for i in order]
    assert decap(rcap, workdir, sent).frames == [BIG] * 2 * len(orders)


A, B = fragments(vxlan(BIG), 1)
OTHER = fragments(vxlan(frames.numbered(2, 1514)), 1)
OVERLAP = fragment(vxlan(BIG), 1, 1440)
LONGER = fragments(vxlan(frames.numbered(2, 1600)), 1)


@pytest.mark.parametrize("sent, expected, unassembled", [
    ([A, *PLAIN], None, 1), ([PLAIN[0], B, PLAIN[1]], None, 1), ([A, PLAIN[0], OVERLAP], None, 2),
    ([LONGER[1], A], None, 2), ([A, A, B, *PLAIN], [A, BIG, *PLAIN], 1),
    ([A, *OTHER], [A, frames.numbered(2, 1514)], 1),
], ids=["no last", "no first", "overlap", "two datagrams", "one copy", "id used again"])
def test_what_cannot_be_joined_keeps_its_place(rcap, workdir, sent, expected, unassembled):
    result = decap(rcap, workdir, sent)
    assert result.frames == (expected or sent)
    assert result.stats["unassembled"] == unassembled and "passed on unchanged" in result.stderr


def test_a_fragment_is_awaited_for_five_seconds_of_a_file(rcap, workdir):
    sent = [Record(EPOCH_NS + at * SECOND, frame, len(frame))
            for at, frame in [(0, A), (4, B), (10, A), (16, B)]]
    assert decap(rcap, workdir, sent).frames == [BIG, A, B]


@pytest.mark.parametrize("version", [4, 6])
def test_other_datagrams_pass_unchanged_in_any_order(rcap, workdir, version):
    sent = [frame for i, order in enumerate(itertools.permutations(range(3))) for piece in order
            for frame in (frames.fragments(3 * i, version=version)[piece], PLAIN[0])]
    result = decap(rcap, workdir, sent)
    assert (result.frames, counts(result.stats)) == (sent, [0, 0, 0])


def test_a_malformed_tunnel_comes_out_as_its_fragments(rcap, workdir):
    sent = fragments(vxlan(BIG, flags=0), 1)
    result = decap(rcap, workdir, sent)
    assert (result.frames, result.stats["tunnel_malformed"]) == (sent, 2)


def test_fragments_inside_fragments(rcap, workdir):
    """The tenant's own stay fragments, and those of a tunnel inside a tunnel are joined."""
    tenant = fragments(frames.numbered(5, 3000), 9)
    sent = [piece for i, frame in enumerate([B, A, *tenant])
            for piece in fragments(tunnels.erspan(frame), i)]
    assert decap(rcap, workdir, sent).frames == [BIG, *tenant]


def test_two_tenants_with_one_address_and_id_are_joined_apart(rcap, workdir):
    sent = [vxlan(A, 1), vxlan(OTHER[1], 2), vxlan(B, 1), vxlan(OTHER[0], 2)]
    assert decap(rcap, workdir, sent).frames == [BIG, frames.numbered(2, 1514)]


def test_fragments_that_a_snap_length_has_cut_give_the_start_of_the_packet(rcap, workdir):
    sent = [Record(EPOCH_NS, frame[:100], len(frame)) for frame in (A, B)]
    assert decap(rcap, workdir, sent).records == [Record(EPOCH_NS, BIG[:50], 1514)]


def test_fragments_are_joined_across_files(rcap, workdir):
    later = pcapfile.write(workdir / "later.pcap", [Record(EPOCH_NS + SECOND, B, len(B))])
    assert decap(rcap, workdir, [A], "-r", later).frames == [BIG]


@pytest.mark.parametrize("size, count", [(64, 9000), (8000, 2500)], ids=["table", "memory"])
def test_with_no_room_fragments_are_kept_and_counted(rcap, workdir, size, count):
    whole = vxlan(frames.numbered(1, size + 100))
    sent = [fragment(whole, ident, 0, size) for ident in range(count)]
    result = decap(rcap, workdir, [*sent, *fragments(vxlan(BIG), count)])
    assert result.frames == [*sent, BIG]
    _, unassembled, full = counts(result.stats)
    assert full > 0 and unassembled + full == count


@pytest.mark.pipeline
@pytest.mark.parametrize("queues", [1, 4])
def test_live_fragments_are_joined_and_a_lone_one_comes_out_in_time_order(rcap, link, queues):
    inner = frames.stream(100, 1514, flows=16)
    pieces = [fragments(vxlan(frame, version=4 + n % 2 * 2), n + 2)
              for n, frame in enumerate(inner)]
    shuffle = random.Random(1).sample
    capture = rcap.listen(link, "--decap", "vxlan", "--queues", queues)
    link.send([A, *(frame for pair in pieces for frame in shuffle(pair, 2))])
    capture.wait_for_packets(101)
    result = capture.stop()
    assert sorted(result.frames) == sorted([A, *inner])
    assert counts(result.stats) == [100, 1, 0] and not result.output["late"]


def test_the_end_of_a_live_capture_lets_go_of_what_is_held(rcap, link):
    capture = rcap.listen(link, "--decap", "vxlan")
    link.send([A])
    assert capture.stop().frames == [A]


@pytest.mark.pipeline
def test_a_reload_can_change_decap_and_keeps_the_counts(rcap, link):
    daemon = Daemon(rcap, link, "capture all: any", settings="decap vxlan")
    link.send([A, B, tunnels.gre(PLAIN[0]), OTHER[0]])
    daemon.wait_for_stats(lambda now: now["decapsulated"] == 1, "the first packet")
    daemon.head = daemon.head.replace("vxlan", "gre")
    daemon.write("capture all: any")
    daemon.ask("reload")
    link.send([vxlan(PLAIN[1]), tunnels.gre(PLAIN[2])])
    daemon.wait_for_stats(lambda now: now["seen"] == 6, "every packet")
    assert "decapsulated 2  reassembled 1  unassembled 1" in daemon.ask("status")
    metrics = daemon.ask("status", "--prometheus")
    assert 'rcap_decapsulated_packets_total{rules="run0"} 2\n' in metrics
    daemon.stop()
    assert sorted(daemon["all"].frames()) == sorted(
        [BIG, tunnels.gre(PLAIN[0]), OTHER[0], vxlan(PLAIN[1]), PLAIN[2]])
