"""The samples in etc/ do what their comments say."""

import env
import flowsearch
import frames
import pcapfile
import tunnels
from archives import Archive


def replay(rcap, sample, packets):
    """A function that gives the frames of an output."""
    source = pcapfile.write(rcap.directory / "in.pcap", [
        pcapfile.Record(pcapfile.EPOCH_NS + 1000 * n, packet, len(packet))
        for n, packet in enumerate(packets)])
    rcap.spawn("run", env.ROOT / "etc" / sample, "-r", source, "--directory", "out").wait()
    return lambda output: Archive(rcap.directory / "out" / output).frames()


LOOKUPS = [frames.numbered(n, dport=53, src=f"10.1.0.{n}") for n in range(20)]


def assert_shared(frames_of, packets):
    first, second = frames_of("ids@1"), frames_of("ids@2")
    assert first and second and sorted(first + second) == sorted(packets)


def test_cloud_sample_keeps_the_inner_packets_once(rcap):
    bulk = frames.stream(100, 1000)
    frames_of = replay(rcap, "cloud.rules", [
        wrap(packet) for packet in LOOKUPS + bulk for wrap in (tunnels.vxlan, tunnels.geneve)])
    assert frames_of("dns") == LOOKUPS
    assert frames_of("ring") == LOOKUPS + bulk[:20]
    assert flowsearch.flows(rcap, "-r", "out").packets == len(LOOKUPS + bulk)
    assert_shared(frames_of, LOOKUPS + bulk)


def test_security_sample_cuts_long_flows_but_not_a_suspects(rcap):
    bulk = frames.stream(200, 8000, src="192.0.2.66")
    secret = frames.numbered(0, 200, protocol=frames.TCP, dport=443)
    frames_of = replay(rcap, "security.rules", [*LOOKUPS, *bulk, secret])
    assert frames_of("cases") == bulk
    assert frames_of("ring") == LOOKUPS + bulk[:125]
    assert frames_of("headers") == [secret[:54]]
    assert flowsearch.flows(rcap, "-r", "out").packets == len(LOOKUPS + bulk) + 1
    assert_shared(frames_of, LOOKUPS + bulk)
