"""Behind decap, dedup and a balanced feed, sensors find what one would in the original traffic."""

import itertools

import pytest

import env
import frames
import pcapfile
import tunnels
from archives import Recorder
from frames import UDP
from suricata import Suricata, tcp_session, with_checksum

# 1 needs a stream put together, 2 both of its directions, and 3 a datagram put together.
# 4 fires for each copy of a packet.
SIGNATURES = """
alert tcp any any -> any 80 (flow:established,to_server; content:"split-needle"; \
flowbits:set,asked; sid:1;)
alert tcp any 80 -> any any (flow:established,to_client; content:"answer"; \
flowbits:isset,asked; sid:2;)
alert udp any any -> any 5000 (content:"first"; content:"last"; sid:3;)
alert udp any any -> any 5001 (content:"single"; sid:4;)
"""
CLIENTS = [f"{network}{host}" for host in range(10, 22) for network in ("10.1.0.", "2001:db8:1::")]


def session(client):
    large = frames.transport(UDP, 40000, 5000, b"first" + bytes(3000) + b"last")
    return [*tcp_session(client, b"needle"),
            *tunnels.fragments(with_checksum(client, UDP, large), 7),
            with_checksum(client, UDP, frames.transport(UDP, 40000, 5001, b"single"))]


def mirrored(packets):
    """Each packet twice, in two tunnels, of which Suricata itself can read only the first."""
    idents = itertools.count(1)
    for packet in packets:
        for wrapped in tunnels.vxlan(packet), tunnels.erspan(packet, 3):
            fits = len(wrapped) <= 1514
            yield from [wrapped] if fits else tunnels.fragments(wrapped, next(idents))


@pytest.mark.slow
def test_two_suricatas_on_a_mirror_alert_as_one_on_the_original(rcap, host, veth, workdir):
    original = [packet for turn in zip(*map(session, CLIENTS)) for packet in turn]
    expected = Suricata(host, pcapfile.write(workdir / "original", original), SIGNATURES).alerts()
    assert {alert[0] for alert in expected} == {1, 2, 3, 4}
    assert len(set(expected)) == 4 * len(CLIENTS)

    run = Recorder(rcap, veth, "dedup 100ms\noutput ids fifo a b\ncapture ids: any",
                   decap="vxlan,erspan")
    sensors = [Suricata(host, workdir / name, SIGNATURES) for name in "ab"]
    env.wait_until(lambda: all(target["bytes"] for target in run.status("ids")["targets"]),
                   "both sensors to open their FIFOs")
    veth.send(list(mirrored(original)))
    run.wait_until_settled("ids", len(original))
    assert run.stop()["ids"]["written"] == run.stats["duplicates"] == len(original)
    assert run.stats["reassembled"]
    first, second = (sensor.alerts() for sensor in sensors)
    assert first and second and sorted(first + second) == expected
