"""`--flow ID` selects exactly one connection's packets, with or without flow files and indexes."""

import random
import shutil
import struct

import pytest

import frames
import pcapfile
import tunnels
import wireshark
from flowsearch import START_NS, at, flows, record, spread
from frames import TCP, UDP

# The specification's own example: TCP from 1.2.3.4:1122 to 5.6.7.8:3344.
ID = "1:wCb3OG7yAFWelaUydu0D+125CLM="
ENDS = {"protocol": TCP, "src": "1.2.3.4", "dst": "5.6.7.8", "dport": 3344}


def forms_of(number, sport, ends):
    """Lists of frames. Each shows a flow in another way."""
    frame = frames.numbered(number, 200, sport=sport, **ends)
    pieces = frames.fragments(number, sport=sport, **ends)
    outer = tunnels.fragments(tunnels.vxlan(frame), number, 128)
    return [
        [frame], [frames.numbered(number, sport=sport, outgoing=True, tags=[5], **ends)],
        pieces, pieces[::-1], outer, outer[::-1],
        [tunnels.geneve(frame)], [tunnels.vxlan(tunnels.gre(frame))],
        [tunnels.vxlan(piece) for piece in reversed(pieces)],
        [part for i, piece in enumerate(reversed(pieces))
         for part in tunnels.fragments(tunnels.vxlan(piece), 30000 + 3 * number + i, 96)],
        [frames.ethernet(0x8847, struct.pack("!I", 0x10140) + frame[14:])]]


@pytest.mark.parametrize("ends", [ENDS, {"version": 6, "protocol": UDP}], ids=["ipv4", "ipv6"])
def test_every_form_of_the_flow_is_found_and_nothing_else(rcap, workdir, ends):
    packets, wanted, rng = [], [], random.Random(1)
    for number in range(22):
        ours = forms_of(2 * number, 1122, ends)[number % 11]
        others = forms_of(2 * number + 1, 1123, ends)[number % 11]
        wanted += ours
        for pair in zip(others, ours):
            packets += [*pair, *frames.stream(rng.choice([0, 100]), 1400)]
    capture = pcapfile.write(workdir / "in.pcap", spread(packets, 2))
    (name,), = wireshark.fields(pcapfile.write(workdir / "one.pcap", wanted[:1]), "communityid",
                                options=["--enable-protocol", "communityid"])
    recording = record(rcap, capture, "output conns flows\noutput all rotate 1s\n"
                       "capture conns: any\ncapture all: any")
    assert rcap.read(recording, "--flow", name).frames == wanted
    rcap.spawn("index", recording / "all").wait()
    for source in capture, recording / "all", recording:
        assert rcap.read(source, "--flow", name).frames == wanted


def test_flow_files_and_indexes_spare_reading(rcap, workdir):
    packets = frames.stream(6000, 1000, flows=50)
    wanted = [frames.numbered(n, sport=1122, **ENDS) for n in range(2)]
    packets[100:100], packets[5000:5000] = wanted[:1], wanted[1:]
    recording = record(rcap, pcapfile.write(workdir / "in.pcap", spread(packets, 240)))
    unindexed = rcap.read(recording, "--flow", ID)
    assert (unindexed.frames, unindexed.stats["seen"] < 1500) == (wanted, True)
    rcap.spawn("index", recording / "all").wait()
    with_flows = rcap.read(recording, "--flow", ID)
    shutil.rmtree(recording / "conns")
    without = rcap.read(recording, "--flow", ID)
    assert with_flows.frames == without.frames == wanted
    assert with_flows.stats["seen"] <= without.stats["seen"] < 1500


@pytest.mark.parametrize("harm", ["tunnel", "missing", "damaged"])
def test_packets_are_read_where_flow_files_cannot_rule_them_out(rcap, workdir, harm):
    packets, frame = frames.stream(240), frames.numbered(0, sport=1122, **ENDS)
    wanted = packets[5], packets[90] = frame, tunnels.vxlan(frame) if harm == "tunnel" else frame
    recording = record(rcap, pcapfile.write(workdir / "in.pcap", spread(packets, 240)))
    second, = recording.glob("conns/*2.jsonl.zst")
    if harm == "missing":
        second.unlink()
    elif harm == "damaged":
        second.write_bytes(bytes(second.stat().st_size))
    assert rcap.read(recording, "--flow", ID).frames == list(wanted)
    assert rcap.read(recording, "--flow", f"1:{0:026}A=").frames == []


@pytest.mark.parametrize("tunnelled", [False, True])
def test_a_fragment_is_found_that_came_in_the_minute_before_its_first(rcap, workdir, tunnelled):
    """Its record has no ports."""
    pieces = frames.fragments(1, sport=1122, **ENDS)[::-1]
    if tunnelled:
        frame = frames.numbered(1, 400, sport=1122, **ENDS)
        pieces = tunnels.fragments(tunnels.vxlan(frame), 1, 128)[::-1]
    early = [pcapfile.Record(START_NS + 60 * 10**9 - 1 + i, piece, len(piece))
             for i, piece in enumerate(pieces)]
    capture = pcapfile.write(workdir / "in.pcap", sorted(early + spread(frames.stream(7), 180)))
    for source in capture, record(rcap, capture):
        assert rcap.read(source, "--flow", ID).frames == pieces


def test_it_combines_with_other_ids_filters_windows_and_decap(rcap, workdir):
    ask, answer = (frames.numbered(1, sport=1122, outgoing=back, **ENDS) for back in (0, 1))
    ping = frames.ip_frame(4, 1, bytes([8]) + bytes(7), "5.6.7.8", "1.2.3.4")
    capture = pcapfile.write(workdir / "in.pcap",
                             spread([ask, answer, ping, tunnels.vxlan(ask), frames.numbered(2)], 5))
    for args, wanted in [(["src port 3344"], [answer]), (["-c", "1"], [ask]),
                         (["--from", at(1), "--decap", "all"], [answer, ask]),
                         (["--flow", f"1:1vNr+cVw7bzZ+tGsh2H7voBwaaY=,{ID}", "--to", at(3)],
                          [ask, answer, ping])]:
        assert rcap.read(capture, "--flow", ID, *args).frames == wanted
    for source in capture, record(rcap, capture):
        assert flows(rcap, "-r", source, "--flow", ID).packets == 2
        assert flows(rcap, "-r", source, "--flow", ID, "--decap", "all").packets == 3


def test_an_ip_id_that_comes_round_again_does_not_mix_flows(rcap, workdir):
    ours, others = (frames.fragments(1, sport=sport, **ENDS)[::-1] for sport in (1122, 1123))
    capture = pcapfile.write(workdir / "in.pcap", others + ours + others + ours[::-1] + others)
    assert rcap.read(capture, "--flow", ID).frames == ours + ours[::-1]


@pytest.mark.parametrize("text, cause", [
    (ID[2:], 'does not begin with "1:"'), ("2" + ID[1:], "only version 1"), (ID[:-1], "too short"),
    (ID + "=", "too long"), (ID.replace("+", " "), "base64"), (ID[:-1] + "A", "does not end"),
    ("1234567", "flow_id"), (ID + ",", "does not begin"),
    (",".join(f"1:{n:026}A=" for n in range(65)), "more than 64")], ids=lambda text: text[:32])
def test_a_malformed_id_is_refused_with_the_cause(rcap, small_capture, text, cause):
    assert cause in rcap.spawn("-r", small_capture, "--flow", text).wait(1)


def test_finding_nothing_is_said_and_a_live_capture_is_refused(rcap, small_capture):
    assert "no packet matched the flow ID" in rcap.read(small_capture, "--flow", ID).stderr
    assert "only to -r" in rcap.spawn("-i", "lo", "--flow", ID).wait(1)
