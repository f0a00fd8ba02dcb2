"""A search inside recorded tunnels finds through an index what it finds without, and reads less."""

import random

import frames
import pcapfile
import tunnels
from earlier_release import index_as_version_1
from pcapfile import EPOCH_NS, Record
from tunnels import erspan, geneve, ipip, vxlan

NEEDLE = "198.51.100.7"


def needle(size=200, **fields):
    return frames.numbered(0, size, src=NEEDLE, dport=53, **fields)


def recording(directory):
    """A mirror of full-size frames, so in fragments, with a few odd packets far apart."""
    first, last = tunnels.fragments(vxlan(needle(1514)), 60001)
    cut_short = tunnels.fragments(vxlan(needle()), 60002, 24)
    inside = [vxlan(piece) for piece in tunnels.fragments(needle(400), 9, 200)]
    mirrored = [erspan(piece) for piece in tunnels.fragments(vxlan(needle(400)), 60003, 240)]
    odd = [[vxlan(needle(), 77)], [ipip(needle())], [erspan(geneve(needle(), 77, ip_only=True))],
           [vxlan(frames.tagged(needle(), 1, 2, 3))], [vxlan(needle(), port=9999)], [needle()],
           [vxlan(frames.arp_request(0, src=NEEDLE))], [vxlan(needle(), version=6)],
           tunnels.fragments(vxlan(needle(1514), 77), 60000), [first], [last], cut_short,
           inside[:1], inside[1:], mirrored[:1], mirrored[1:]]
    rng, packets = random.Random(1), []
    for group in odd:
        for _ in range(100):
            frame = frames.numbered(1, rng.choice([1514, 1514, 600]), protocol=frames.TCP)
            packet = vxlan(frame, rng.randrange(10))
            packets += tunnels.fragments(packet, len(packets)) if len(frame) > 600 else [packet]
        packets += group
    return pcapfile.write(directory / "a.pcap", [
        Record(EPOCH_NS + 1000 * i, frame, len(frame)) for i, frame in enumerate(packets)])


SEARCHES = [
    ([f"inner (ip host {NEEDLE})"], 12),
    (["inner (udp port 53)"], 12),
    (["inner (arp)"], 1),
    (["tunnel id 77"], 4),
    (["tunnel id 70-90 and not inner (tcp)"], 4),
    (["host 10.0.0.1 and inner (port 53) or tunnel id 77"], 11),
    (["--decap", "all", f"ip host {NEEDLE}"], 12),
    (["--decap", "all", "tunnel id 77 and udp"], 3),
    (["--decap", "vxlan:9999", "port 53"], 2),
    (["--decap", "erspan", "port 6081"], 1),
]


def test_index_changes_no_answer_and_spares_most_of_the_file(rcap, workdir):
    source = recording(workdir)
    scans = [rcap.read(source, *args) for args, _ in SEARCHES]
    rcap.spawn("index", source).wait()
    for (args, least), scan in zip(SEARCHES, scans):
        search = rcap.read(source, *args)
        assert search.records == scan.records and len(scan.records) >= least, args
        assert search.stats["seen"] < scan.stats["seen"] / 4, args


def test_index_without_inner_keys_rules_nothing_out(rcap, workdir):
    source = recording(workdir)
    rcap.spawn("index", source).wait()
    index = workdir / "a.pcap.rcapidx"
    searches = [["tunnel id 77"], ["--decap", "all", f"host {NEEDLE}"]]
    expected = [rcap.read(source, *args).records for args in searches]
    index.write_bytes(index_as_version_1(index.read_bytes()))
    for args, records in zip(searches, expected):
        result = rcap.read(source, *args)
        assert result.records == records and "before rcap looked into tunnels" in result.stderr
        assert result.stats["seen"] == len(pcapfile.read(source).records)
    rcap.spawn("index", source).wait()
    assert "before rcap" not in rcap.read(source, *searches[0]).stderr
