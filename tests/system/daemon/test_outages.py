"""While a link is down there are no packets to count, so rcap reports how long it was down."""

import signal
import time

import pytest

import archives
import env
import frames
from daemons import Daemon
from status import judged


def set_carrier(link, up):
    if link.backend == "mlx5":
        link.host.set_link(up)
    else:
        link.far.ip("link", "set", link.far_interface, "up" if up else "down")


def set_interface(link, up):
    link.near.ip("link", "set", link.interface, "up" if up else "down")


@pytest.mark.parametrize("switch", [set_carrier, set_interface])
def test_link_that_goes_down_is_an_outage_with_its_length(rcap, link, switch):
    running = Daemon(rcap, link, "capture all: any", "--fail-on-loss", settings="queues 1")
    link.send(frames.stream(1))
    began = time.monotonic()
    switch(link, False)
    down = running.wait_for_stats(lambda now: now["outage_ms"] >= 300, "the outage to last")
    assert not down["sources"][0]["attached"] and "outages 1" in running.ask("status")
    switch(link, True)
    source, = running.wait_for_stats(lambda now: now["sources"][0]["attached"],
                                     "the link")["sources"]
    assert source["outages"] == 1
    assert 300 <= source["outage_ms"] <= (time.monotonic() - began) * 1000
    samples = judged(running.ask("status", "--prometheus"))
    assert samples[f'rcap_interface_outage_seconds_total{{interface="{link.interface}"}}'] == (
        pytest.approx(source["outage_ms"] / 1000, abs=0.002))
    running.run.signal(signal.SIGTERM)
    assert f"{link.interface} had 1 outage, whose packets are in no count (" in running.run.wait(2)
    sidecar = archives.sidecar(*running["all"].finished())
    assert (sidecar["lost"], sidecar["outages"], sidecar["outage_ms"]) == (
        None, 1, source["outage_ms"])


def test_bounces_that_rcap_slept_through_are_counted(rcap, veth):
    capture = rcap.listen(veth, "--fail-on-loss")
    capture.pause()
    for _ in range(3):
        set_interface(veth, False)
        set_interface(veth, True)
        env.wait_until(veth.is_up, "the link")
    capture.signal(signal.SIGINT)
    capture.resume()
    assert capture.finish(status=2).stats["outages"] == 3


@pytest.mark.parametrize("seen_down", [False, True])
def test_outage_that_ends_while_rcap_is_stopped_has_no_false_length(rcap, veth, seen_down):
    running = Daemon(rcap, veth, "capture all: any", settings="queues 1")
    veth.send(frames.stream(1))
    running.wait_until_settled("all", 1)
    began = time.monotonic()
    if seen_down:
        set_interface(veth, False)
        running.wait_for_stats(lambda now: (now["outage_ms"] or 0) >= 200, "the outage to last")
    running.run.pause()
    set_interface(veth, False)
    set_interface(veth, True)
    env.wait_until(veth.is_up, "the link")
    most_ms = (time.monotonic() - began) * 1000
    time.sleep(0.6)  # the stall itself
    running.run.resume()
    now = running.wait_for_stats(lambda now: now["outage_at_least"], "the mark")
    assert 200 <= now["outage_ms"] <= most_ms if seen_down else now["outage_ms"] is None
    running.run.signal(signal.SIGTERM)
    assert (" s or more)" if seen_down else "of unknown length") in running.run.wait(0)
    sidecar = archives.sidecar(*running["all"].finished())
    assert (sidecar["outage_ms"], sidecar["outage_at_least"]) == (now["outage_ms"], True)


def test_capture_on_a_link_with_no_carrier_is_one_outage(rcap, veth):
    set_carrier(veth, False)
    capture = rcap.listen(veth, "--fail-on-loss")
    assert capture.stop(status=2).stats["outages"] == 1


def test_another_links_bounce_is_none(rcap, veth):
    capture = rcap.listen(veth, "--fail-on-loss")
    for state in "up", "down":
        veth.near.ip("link", "set", "lo", state)
    assert capture.stop().stats["outages"] == 0
