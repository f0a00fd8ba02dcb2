"""Without --decap, the listing and a line at exit show that packets are inside tunnels."""

import pytest

import env
import frames
import pcapfile
import tunnels
from tunnels import vxlan

INNER = frames.numbered(1)
SUMMARY = "IP 192.0.2.2.40000 > 192.0.2.1.5201: UDP, length 18"
MIRROR = [*frames.stream(3, dport=53), *[vxlan(INNER, port=8472), tunnels.erspan(INNER)] * 5]
HINT = "are in tunnels: add --decap vxlan:8472,erspan, or put the filter in `inner (...)`"


def listing(host, path, *flags, program=None):
    return host.run(program or env.built("rcap"), "-tnr", path, *flags).splitlines()


def test_each_kind_is_listed_with_its_inner_packet_on_one_line(host, workdir):
    sent = [wrap(INNER) for wrap, _, _ in tunnels.KINDS.values()]
    lines = listing(host, pcapfile.write(workdir / "in.pcap", [*sent, vxlan(sent[6])]))
    assert len(lines) == len(sent) + 1 and all(line.endswith(": " + SUMMARY) for line in lines)
    assert lines[-1] == ("IP 10.0.0.1.50000 > 10.0.0.2.4789: VXLAN, flags [I] (0x08), vni 100: "
                         "IP 10.0.0.1 > 10.0.0.2: GREv0, seq 7, length 76: ERSPAN II, session 5: "
                         + SUMMARY)


@pytest.mark.parametrize("flags", ["-n", "-e", "-v", "-q", "-ev"])
def test_tunnels_are_listed_as_tcpdump_lists_them(host, workdir, flags):
    env.need_tools("tcpdump")
    wraps = [tunnels.geneve, *(tunnels.KINDS[name][0]
                               for name in ("geneve-ip", "gre", "gre-ip", "ipip"))]
    wraps += [vxlan] if "v" in flags else [tunnels.KINDS["geneve"][0]]
    path = pcapfile.write(workdir / "in.pcap", [
        wrap(frames.numbered(1, protocol=frames.TCP, version=version))
        for wrap in wraps for version in (4, 6)])
    path.chmod(0o644)
    assert listing(host, path, flags) == listing(host, path, flags, program="tcpdump")


@pytest.mark.parametrize("sent, words, hints", [
    (MIRROR, ["port 5201"], True), (MIRROR, ["port 53"], False),
    (MIRROR, ["--decap", "all", "port 1"], False), (MIRROR[:5], ["port 1"], False),
    (MIRROR[3:] * 100 + frames.stream(9000), ["port 1"], False),
    (frames.stream(1000, dport=53) + MIRROR * 700, ["port 1"], True)],
    ids=["mirror", "matched", "stripped", "few", "few in a long file", "late in a long file"])
def test_a_filter_that_misses_a_file_of_tunnels_gets_a_hint(rcap, workdir, sent, words, hints):
    with open(pcapfile.write(workdir / "in.pcap", sent)) as source:
        assert rcap.read("-", *words, stdin=source).stderr.count(HINT) == hints


@pytest.mark.parametrize("indexed", [False, True])
def test_a_decap_of_the_wrong_kind_or_port_gets_the_hint_too(rcap, workdir, indexed):
    path = pcapfile.write(workdir / "in.pcap", [*MIRROR, vxlan(INNER)])
    if indexed:
        rcap.spawn("index", path).wait()
    assert HINT in rcap.read(path, "--decap", "vxlan", "port 1").stderr


@pytest.mark.parametrize("kinds, hints", [("vxlan", True), ("all", False)])
def test_on_a_link_the_hint_is_for_what_decap_leaves(rcap, link, kinds, hints):
    capture = rcap.listen(link, "--decap", kinds, "port 1")
    link.send(MIRROR)
    assert capture.stop().stderr.count(HINT) == hints


@pytest.mark.parametrize("port, hints", [(5201, True), (53, False)])
def test_a_filter_that_misses_a_link_of_tunnels_gets_a_hint(rcap, link, port, hints):
    capture = rcap.listen(link, f"port {port}")
    link.send(MIRROR)
    assert capture.stop().stderr.count(f"on {link.interface} {HINT}") == hints
