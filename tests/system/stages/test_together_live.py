"""The stages at work together on a live link, and across what happens to a running capture."""

import concurrent.futures
import itertools
import time

import env
import frames
import pytest
import tunnels
from daemons import Daemon
from tunnels import fragments, vxlan

SPARK = frames.numbered(10**6, dport=9)


def mirrored(inner):
    """Each frame twice, in a tunnel that has to be fragmented."""
    return [piece for n, frame in enumerate(inner) for copy in (0, 1)
            for piece in fragments(vxlan(frame, version=4 + n % 2 * 2), 2 * n + copy + 1)]


@pytest.mark.pipeline
def test_reloads_between_fragments_cost_no_packet(rcap, link):
    def slowly():
        for piece in mirrored(inner):
            yield piece
            time.sleep(0.001)

    inner = frames.stream(100, 1514, flows=16)
    daemon = Daemon(rcap, link, "dedup 1h\ncapture o: any", settings="queues 2 decap vxlan")
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        sending = thread.submit(link.send, slowly())
        for n in itertools.takewhile(lambda _: not sending.done(), itertools.count(1)):
            daemon.reload(f"dedup {n}h\ncount c{n}: tcp\ncapture o: any")
        sending.result()
    daemon.stop()
    # On a busy machine the sender may stall for longer than a fragment is awaited.
    assert set(inner) <= set(daemon["o"].frames())
    assert len(daemon["o"].frames()) == len(inner) + daemon.stats["unassembled"]
    assert daemon.stats["unassembled"] <= 4


@pytest.mark.parametrize("interfaces", [["any"], ["near0", "lo"]], ids=" ".join)
def test_a_packet_is_kept_once_whichever_ways_it_comes(rcap, veth, interfaces):
    veth.near.ip("link", "set", "lo", "up")
    run = rcap.capture(veth.host, "--decap", "all", "--dedup", "20s", "--format", "pcap",
                       *(word for name in interfaces for word in ("-i", name)), "port 5201")
    run.wait_for_text("listening on")
    inner = frames.stream(50, 1514, flows=8) + frames.stream(50, first=50, version=6, tags=[5])
    veth.send(mirrored(inner[:50]) + [tunnels.erspan(frame) for frame in inner[50:]])
    veth.near.send("lo", [frames.tagged(frame, 9) for frame in inner])
    veth.send_out(inner)
    assert sorted(map(frames.number_of, run.stop().frames)) == list(range(100))


@pytest.mark.parametrize("rules", ["take o: any", "capture o: udp port 5201\ndrop: any"])
def test_a_mirror_that_is_kept_from_the_host_is_recorded_once(rcap, model, rules):
    daemon = Daemon(rcap, model, "dedup 20s\n" + rules, settings="queues 2 decap vxlan")
    before = model.count_received()
    model.send(mirrored(frames.stream(60, 1514, flows=8)))
    daemon.wait_for_stats(lambda now: now["seen"] == 240, "every fragment")
    daemon.stop()
    assert (daemon.numbers("o"), model.count_received()) == (list(range(60)), before)


@pytest.mark.pipeline
def test_a_trigger_holds_what_decap_dedup_and_the_cutoff_leave(rcap, link):
    daemon = Daemon(rcap, link, "dedup 20s\noutput o before 1h cutoff 3kB\ncapture o: any\n"
                    "trigger o: udp dst port 9", settings="queues 1 decap vxlan")
    inner = frames.stream(80, 1514, flows=8)
    link.send(mirrored(inner))
    daemon.wait_for_stats(lambda now: now["seen"] == 320, "every fragment")
    link.send([vxlan(SPARK)] * 2)
    output = daemon.stop()["o"]
    assert sorted(daemon["o"].frames()) == sorted([*inner[:16], SPARK])
    assert (output["fired"], output["expired"], output["cut_off"]) == (1, 0, 64)


def test_a_window_waits_for_a_fragment_that_decap_holds(rcap, veth):
    daemon = Daemon(rcap, veth, "output o after 1ms\ncapture o: any\ntrigger o: ip[6] & 0x20 != 0",
                    settings="decap vxlan")
    lone = mirrored([frames.numbered(1, 1514)])[0]
    veth.send([lone])
    env.wait_until(daemon["o"].finished, "the window's file")
    daemon.stop()
    assert daemon["o"].frames() == [lone]
