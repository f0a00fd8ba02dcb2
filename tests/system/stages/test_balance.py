"""A feed that is balanced over several FIFOs or interfaces."""

import contextlib
import ipaddress
import json
import os
import random
import re
import struct

import pytest

import capture
import env
import frames
import net
import pcapfile
import peers
import status
from archives import Recorder

MPLS, PPPOE = 0x8847, 0x8864


def nth(first, number):
    return str(ipaddress.ip_address(first) + number)


def clients(count, size=0):
    """A frame from each of so many addresses."""
    return [frames.numbered(n, size, src=nth("10.0.0.0", n)) for n in range(count)]


def feed(targets, options=""):
    return f"output ids fifo {' '.join(targets)} {options}\ncapture ids: any"


def split(rcap, packets, targets):
    """The frames that a replay gives each target."""
    source = pcapfile.write(rcap.directory / "in.pcap", packets)
    run = Recorder(rcap, source, feed(targets), directory=rcap.directory / f"out{len(rcap.runs)}")
    counted = run.finish()["ids"]
    shares = [run[f"ids@{n + 1}"].frames() for n in range(len(targets))]
    assert [target["written"] for target in counted["targets"]] == list(map(len, shares))
    assert counted["written"] == len(packets) == run.stats["matched"]
    return dict(zip(targets, shares))


def where(shares):
    return {frame: target for target, share in shares.items() for frame in share}


def names(count):
    return [f"ids{n}" for n in range(count)]


def behind(ethertype, shim, frame):
    return frame[:12] + struct.pack("!H", ethertype) + shim + frame[14:]


def conversation(number, version):
    """All that passes between two addresses, in every form."""
    a, b = (nth(first, number) for first in {4: ("10.0.0.0", "10.9.0.0"),
                                             6: ("2001:db8::", "2001:db8:1::")}[version])
    ends = {"version": version, "src": a, "dst": b}
    reply = frames.numbered(number, outgoing=True, **ends)
    packets = [frames.numbered(number, **ends), reply,
               frames.numbered(number, protocol=frames.TCP, sport=7, dport=number, **ends),
               frames.tagged(reply, number), frames.tagged(reply, *frames.QINQ),
               behind(MPLS, struct.pack("!II", 16 << 12, number << 12 | 0x100), reply),
               behind(PPPOE, struct.pack("!HHHH", 0x1100, 1, len(reply) - 12,
                                         0x21 if version == 4 else 0x57), reply),
               *reversed(frames.fragments(number, **ends)),
               *frames.fragments(number, outgoing=True, **ends)]
    if version == 4:
        packets += [frames.arp_request(number, a, b), frames.arp_request(number, b, a)]
    return packets


def in_vxlan(number):
    ends = {"src": nth("10.0.0.0", number), "dport": 4789}
    head = b"\x08" + bytes(7)
    return [*frames.fragments(number, **ends), *(
        frames.ip_frame(4, frames.UDP, frames.transport(frames.UDP, 9, 4789, head + inner),
                        src=ends["src"]) for inner in clients(4))]


def not_ip(number):
    macs = [f"02:00:00:00:{side:02x}:{number:02x}" for side in (1, 2)]
    return [frames.ethernet(ethertype, frames.payload(number), *pair)
            for ethertype in (0x88CC, 0x40, frames.IPV4, MPLS) for pair in (macs, macs[::-1])]


@pytest.mark.parametrize("make", [lambda n: conversation(n, 4), lambda n: conversation(n, 6),
                                  in_vxlan, not_ip], ids=["IPv4", "IPv6", "tunnel", "not IP"])
def test_a_pair_of_addresses_has_one_target(rcap, make):
    groups = [make(number) for number in range(100)]
    target_of = where(split(rcap, sum(groups, []), names(5)))
    chosen = [{target_of[frame] for frame in group} for group in groups]
    assert all(len(targets) == 1 for targets in chosen) and len(set.union(*chosen)) == 5


def test_a_frame_that_ends_anywhere_gets_a_target(rcap):
    packets = [pcapfile.Record(0, frame[:size], len(frame))
               for frame in conversation(1, 4) + conversation(1, 6) for size in range(1, 70)]
    split(rcap, packets, names(2))


@pytest.mark.parametrize("src, dst, src_step, dst_step", [
    ("10.0.0.0", "192.0.2.1", 1, 0), ("10.0.0.1", "192.0.2.1", 256, 0),
    ("10.0.0.0", "10.1.0.0", 1, 1), ("10.0.0.0", "10.1.0.0", 1, -1),
    ("2001:db8::", "2001:db8:1::", 1, 1), ("2001:db8::1", "2001:db8:1::", 2**64, 0)])
def test_addresses_in_a_row_spread_evenly(rcap, src, dst, src_step, dst_step):
    packets = [frames.ip_frame(6 if ":" in src else 4, 253, b"", nth(src, n * src_step),
                               nth(dst, n * dst_step)) for n in range(4000)]
    for count in 2, 3, 5, 16:
        mean = len(packets) / count
        for share in split(rcap, packets, names(count)).values():
            assert abs(len(share) - mean) < 4 * mean**0.5


def test_a_new_target_takes_its_share_and_nothing_else_moves(rcap):
    packets = clients(2000)
    before, after = (where(split(rcap, packets, targets)) for targets in ("abc", "cdab"))
    moved = [after[frame] for frame in packets if before[frame] != after[frame]]
    assert set(moved) == {"d"} and 400 < len(moved) < 600


def test_the_mapping_never_changes(rcap):
    """Or an upgrade would move flows between sensors."""
    packets = clients(12) + [conversation(n, 6)[0] for n in range(12)]
    target_of = where(split(rcap, packets, "abc"))
    assert "".join(map(target_of.get, packets)) == "caacbccaacbcbabbbaaacacc"


def test_fifos_of_one_name_each_get_a_share(rcap):
    assert all(split(rcap, clients(100), ["a/feed", "b/feed", "c/feed"]).values())


@pytest.mark.parametrize("statement, said", [
    ("fifo a b ./a", "2:21: error: .*/a is already a target of this output"),
    ("interface x y x", "2:26: error: x is already a target of this output"),
    ("interface x near0", "2:8: error: packets sent to 'near0' would loop"),
    ("interface x any", "2:8: error: cannot send to 'any'"),
    ("fifo a b\noutput more fifo c b", "3:8: error: output 'ids' on line 2 already writes"),
    ("fifo a b snaplne 96", "2:21: error: unknown option 'snaplne'"),
    ("fifo " + " ".join(names(65)), r"2:\d+: error: an output has at most 64 targets")],
    ids=lambda text: text[:20])
def test_bad_targets_are_refused(rcap, workdir, statement, said):
    (workdir / "rules").write_text(f"interface near0\noutput ids {statement}\ncapture ids: any\n")
    assert re.search("rules:" + said, rcap.spawn("check", "rules").wait(1))


def test_a_target_that_leads_back_is_refused_with_its_line(rcap, veth):
    for pair in ("ids0", "sensor0"), ("ids1", "back"):
        veth.near.ip("link", "add", pair[0], "type", "veth", "peer", pair[1])
        veth.near.ip("link", "set", pair[1], "up")
    run = Recorder(rcap, veth, "interface back\noutput ids interface ids0 ids1\ncapture ids: any",
                   wait=False)
    assert ".rules:4: sending to ids1 would make a loop" in run.run.wait(1)


def test_check_counts_a_feed_once(host, workdir):
    (workdir / "rules").write_text("interface near0\n" + feed("abc", "snaplen 96") + "\n")
    assert "1 rule, 1 output, 0 sets\n" in host.run(env.built("rcap"), "check", workdir / "rules")


class Copy:
    """Reads a FIFO into a file, until rcap closes it."""

    def __init__(self, rcap, name):
        self.path = rcap.directory / f"{name}.pcap"
        self.process = rcap.host.spawn("cp", rcap.directory / name, self.path)
        env.wait_until(lambda: self.path.exists() and self.path.stat().st_size, "a header")

    def finish(self):
        assert self.process.wait(env.PATIENCE_S) == 0
        return pcapfile.read(self.path)


def by_target(output):
    targets = {os.path.basename(target["name"]): target for target in output["targets"]}
    for key in "matched", "written", "bytes":
        assert sum(target[key] for target in targets.values()) == output[key]
    assert sum(map(lost, targets.values())) == lost(output)
    return targets


def lost(counts):
    return capture.total(counts["lost"])


@pytest.mark.parametrize("queues", [1, 4])
def test_a_live_feed_is_split_as_a_replay_is(rcap, veth, queues):
    sent = [frame for n in range(40) for frame in conversation(n, 4) + conversation(n, 6)]
    random.Random(1).shuffle(sent)
    run = Recorder(rcap, veth, feed("abc"), queues=queues)
    copies = {name: Copy(rcap, name) for name in "abc"}
    veth.send(sent)
    run.wait_until_settled("ids", len(sent))
    targets = by_target(run.stop()["ids"])
    for name, share in split(rcap, sent, "abc").items():
        got = copies[name].finish()
        assert sorted(got.frames) == sorted(share)
        assert got.out_of_order == targets[name]["late"]


def test_a_reload_keeps_the_targets_that_stay(rcap, veth):
    sent, turns = clients(90), ["a", "abc", "ca"]
    run = Recorder(rcap, veth, feed(turns[0]))
    copies = {"a": Copy(rcap, "a")}
    expected = {"a": list(sent), "b": [], "c": []}
    for turn, targets in enumerate(turns):
        if turn:
            run.reload(feed(targets))
            copies |= {name: Copy(rcap, name) for name in targets if name not in copies}
            for name, share in split(rcap, sent, targets).items():
                expected[name] += share
        veth.send(sent)
        run.wait_until_settled("ids", (turn + 1) * len(sent))
    assert copies["b"].finish().frames == expected["b"]
    metrics = run.ask("status", "--prometheus")
    assert re.search(r'rcap_output_matched_packets_total{.*output="ids"} 270', metrics)
    assert '/c"}' in metrics and '/b"}' not in metrics
    targets = by_target(run.stop()["ids"])
    for name in "abc":
        assert copies[name].finish().frames == expected[name]
        assert (targets[name]["written"], targets[name]["in_use"]) == (
            len(expected[name]), name != "b")


def test_a_fifo_with_no_reader_loses_only_its_share(rcap, veth, workdir):
    sent = clients(200)
    shares = split(rcap, sent, "ab")
    run = Recorder(rcap, veth, feed("ab"))
    copy, missing = Copy(rcap, "a"), len(shares["b"])
    veth.send(sent)
    targets = by_target(run.wait_until_settled("ids", len(sent)))
    assert (lost(targets["a"]), lost(targets["b"])) == (0, missing)
    series = f'rcap_target_lost_packets_total{{output="ids",target="{workdir}/b",reason="disk"}}'
    assert status.judged(run.ask("status", "--prometheus"))[series] == missing
    assert re.search(rf"^ids \S+/b .* {missing}$", run.ask("status"), re.MULTILINE)
    run.stop()
    assert f"{missing} of those were for {workdir}/b" in run.stderr
    assert copy.finish().frames == shares["a"]


@pytest.mark.slow
def test_targets_that_stall_in_turn_leave_buffers_to_the_rest(rcap, veth, workdir):
    shares = split(rcap, clients(200, 9000), names(16))
    run = Recorder(rcap, veth, feed(names(16)))
    copy, sent = Copy(rcap, "ids0"), 0
    with contextlib.ExitStack() as stalled:
        for name in names(5)[1:]:
            stalled.callback(os.close, os.open(workdir / name, os.O_RDONLY | os.O_NONBLOCK))
            while not by_target(run.status("ids"))[name]["lost"]["buffer"]:
                veth.send(shares[name][:1] * 500)
                sent += 500
                assert sent < 20000, "it holds more than its part of the pool"
        pool = json.loads(run.ask("status", "--json"))["pool"]
        assert pool["used_bytes"] < pool["bytes"] / 3
        veth.send(shares["ids0"] * 10)
        env.wait_until(lambda: by_target(run.status("ids"))["ids0"]["written"]
                       == 10 * len(shares["ids0"]), "the healthy target's packets")
    run.stop()
    assert copy.finish().frames == shares["ids0"] * 10


@pytest.mark.parametrize("fault", [["set", "ids1", "down"], ["delete", "ids1"]],
                         ids=["down", "gone"])
def test_an_interface_that_fails_loses_only_its_share(rcap, veth, workdir, fault):
    sent = clients(200)
    shares = split(rcap, sent, names(2))
    with contextlib.ExitStack() as stack:
        links = [net.Link(veth.near, stack.enter_context(contextlib.closing(net.Namespace())), name)
                 for name in names(2)]
        sensor = peers.Tcpdump(links[0].far, links[0].far_interface, "", workdir)
        run = Recorder(rcap, veth, "output ids interface ids0 ids1\ncapture ids: any")
        veth.send(sent)
        run.wait_until_settled("ids", len(sent))
        veth.near.ip("link", *fault)
        last = shares["ids0"][0] + b"last"
        veth.send(sent + [last])
        assert sensor.stop_after(last) == shares["ids0"] * 2 + [last]
        targets = by_target(run.stop()["ids"])
    assert lost(targets["ids0"]) == 0
    assert targets["ids1"]["written"] == lost(targets["ids1"]) == len(shares["ids1"])


def test_the_cut_off_and_the_snap_length_hold_for_each_target(rcap, veth):
    sent = clients(20, 1000)
    run = Recorder(rcap, veth, feed("ab", "cutoff 2kB snaplen headers"))
    copies = [Copy(rcap, name) for name in "ab"]
    veth.send(sent * 5)
    env.wait_until(lambda: run.status("ids")["cut_off"] == 60, "the cut-off")
    assert run.stop()["ids"]["written"] == 40
    assert [set(map(len, copy.finish().frames)) for copy in copies] == [{42}] * 2
