"""`inner (...)` and `tunnel id`: on files, in rules, with decap, and live on both back ends."""

import itertools
import struct
import subprocess

import pytest

import env
import frames
import pcapfile
import peers
import tunnels
import wireshark
from daemons import split
from frames import TCP, UDP
from tunnels import erspan, geneve, gre, ipip, vxlan

DNS = 53
TRAFFIC = [frames.numbered(i, 100 + i, version=version, protocol=protocol, dport=port)
           for i, (version, protocol, port) in enumerate(
               itertools.product([4, 6], [UDP, TCP], [DNS, 80]))]


def select(rcap, workdir, packets, *args, **options):
    return rcap.read(pcapfile.write(workdir / "in.pcap", packets, **options), *args).frames


def run(*args, status=0, **options):
    done = subprocess.run([env.built("rcap"), *map(str, args)], capture_output=True, text=True,
                          timeout=env.PATIENCE_S, **options)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("expression", [
    "udp port 53", f"tcp and not host {frames.FAR_IP[4]}", "len > 103",
    f"ether src {frames.FAR_MAC}", "ip[28 + 70] < 256 - 1 or ip6"])
def test_inner_selects_what_tcpdump_does_in_the_frames(rcap, workdir, expression):
    carried = {wrap(frame, version=version): tunnels.rewrapped(frame) if ip_only else frame
               for wrap, _, ip_only in tunnels.KINDS.values() for version in (4, 6)
               for frame in TRAFFIC}
    wanted = peers.tcpdump_select(expression, list(carried.values()), workdir)
    assert wanted
    assert select(rcap, workdir, [*carried, *TRAFFIC], f"inner ({expression})") == [
        packet for packet, frame in carried.items() if frame in wanted]


def test_public_captures_give_what_tshark_sees_inside(rcap, workdir):
    names = ("vxlan", "geneve", "erspan-type-i-", "erspan-type-ii-", "erspan-type-iii-ft-0", "gso-")
    paths = [path for path in env.public_captures() if path.name.startswith(names)]
    records = [record for path in paths for record in pcapfile.read(path).records]
    source = pcapfile.write(workdir / "in.pcap", [record._replace(time_ns=pcapfile.EPOCH_NS + i)
                                                  for i, record in enumerate(records)])
    rows = wireshark.fields(source, "frame.protocols", "ip.src", "vxlan.vni", "geneve.vni",
                            "erspan.spanid", options=["-E", "occurrence=a", "-d",
                                                      "udp.port==8472,vxlan"])
    wanted = {}
    for record, (protocols, sources, *ids) in zip(records, rows):
        layers = protocols.split(":")
        inside = layers[max((i for i, name in enumerate(layers)
                             if name in ("vxlan", "geneve", "erspan")), default=len(layers)):]
        tests = [f"tunnel id {int(number, 0)}" for number in ids if number]
        tests += [f"inner ({name})" for name in ("arp", "tcp", "icmp") if name in inside]
        if "ip" in inside:
            tests.append(f"inner (ip src {sources.split(',')[-1]})")
        for test in tests:
            wanted.setdefault(test, []).append(record.data)
    assert len(wanted) > 20
    for test, packets in wanted.items():
        assert rcap.read(source, test).frames == packets, test


@pytest.mark.parametrize("args, rows", [
    (["inner (port 53)"], "0123"),
    (["inner (vlan 7 and port 53)"], "13"),
    (["inner (vlan 7) and udp"], "13"),
    (["vlan 9 and inner (port 53)"], "23"),
    (["--literal-vlan", "inner (port 53)"], "02"),
])
def test_each_layer_has_its_own_tags(rcap, workdir, args, rows):
    packets = [frames.tagged(vxlan(frames.tagged(TRAFFIC[0], *inside)), *outside)
               for outside in [(), (9,)] for inside in [(), (7,)]]
    result = rcap.read(pcapfile.write(workdir / "in.pcap", packets), *args)
    assert result.frames == [packets[int(row)] for row in rows]
    assert "warning" not in result.stderr


@pytest.mark.parametrize("linktype, header", [
    (101, b""), (228, b""), (113, bytes(14) + b"\x08\0"), (276, b"\x08\0" + bytes(18)),
    (0, struct.pack("<I", 2)), (108, struct.pack("!I", 2)), (242, bytes(40) + b"\x08\0\0\0")])
def test_every_link_type(rcap, workdir, linktype, header):
    packets = [header + packet[14:] for packet in [
        vxlan(frames.arp_request(1)), ipip(TRAFFIC[4]), gre(TRAFFIC[1], key=7), vxlan(TRAFFIC[1])]]
    assert select(rcap, workdir, packets, "inner (arp or port 53) or tunnel id 7",
                  linktype=linktype) == packets[:3]


@pytest.mark.parametrize("decap, expression, numbers", [
    (None, "tunnel id 5", [0, 1]),
    (None, "tunnel id 5 and tunnel id 100", [0]),
    (None, "tunnel id 0", [3]),
    (None, "tunnel id 6-99 or 4294967295", [2]),
    (None, "not tunnel id (5 or 0)", [2, 4, 5, 6]),
    (None, "inner (port 4789)", []),
    (None, "inner (udp)", [0, 1, 2, 3, 4]),
    ("all", "tunnel id 5 and port 5201", [0, 1]),
    ("all", "tunnel id 100", [0]),
    ("erspan", "tunnel id 5 and tunnel id 100 and inner (port 5201)", [0]),
    ("erspan", "inner (udp)", [0, 2, 3, 4]),
])
def test_the_id_of_any_level_counts_and_survives_decap(rcap, workdir, decap, expression, numbers):
    it = frames.stream(7)
    packets = [erspan(vxlan(it[0])), erspan(it[1]), gre(it[2], key=2**32 - 1), geneve(it[3], 0),
               gre(it[4]), vxlan(it[5], 5, flags=0), it[6]]
    kept = select(rcap, workdir, packets, *(["--decap", decap] if decap else []), expression)
    assert list(map(frames.number_of, kept)) == numbers


def test_inner_after_decap_of_everything_gets_a_warning(rcap, workdir):
    source = pcapfile.write(workdir / "in.pcap", [vxlan(TRAFFIC[0])])
    assert "leave out `inner`" in rcap.read(source, "--decap", "all", "inner (udp)").stderr


def fragmented(version, inner_version):
    """Datagrams to two ports, cut inside, outside and both ways; and the pieces of those to 53."""
    by_port, ident = {}, itertools.count(1)
    for port, vni in [(DNS, 1), (80, 2)]:
        whole = frames.numbered(port, 400, version=inner_version, dport=port)
        # Both tenants use the same addresses and IDs.
        inside, both = ([vxlan(piece, vni, version=version)
                         for piece in tunnels.fragments(whole, number, 160)] for number in (7, 8))
        by_port[port] = inside + [piece for packet in [vxlan(whole, vni, version=version), *both]
                                  for piece in tunnels.fragments(packet, next(ident), 88)]
    return [piece for pair in zip(*by_port.values()) for piece in pair], by_port[DNS]


@pytest.mark.parametrize("version, inner_version", [(4, 4), (4, 6), (6, 4)])
def test_fragments_of_both_layers_follow(rcap, workdir, version, inner_version):
    packets, wanted = fragmented(version, inner_version)
    assert select(rcap, workdir, packets, "tunnel id 1") == wanted
    assert len(select(rcap, workdir, packets, "--decap", "vxlan", "port 53")) == 7
    assert len(select(rcap, workdir, packets, "--literal", "inner (port 53)")) == (
        3 if inner_version == 4 else 1)
    assert select(rcap, workdir, packets, "inner (port 53)") == wanted
    found = wireshark.fields(pcapfile.write(workdir / "out.pcap", wanted), "udp.length",
                             options=["-E", "occurrence=l", "-Y", "udp.dstport == 53"])
    assert found == [("366" if inner_version == 4 else "346",)] * 3


@pytest.mark.parametrize("others", [0, 50])
def test_rules_with_sets_stop_whole_datagrams(rcap, workdir, others):
    packets, wanted = fragmented(4, 4)
    running = split(rcap, pcapfile.write(workdir / "in.pcap", packets + TRAFFIC), """
        set ports { 52 53 }
        set tenants { 2 1000-1999 0x10000 }
        count second: TUNNEL ID $tenants
        capture dns stop: inner (udp port $ports)
        capture rest: inner (ip)
    """ + "".join(f"count rest: tunnel id {i} and inner (port {i})\n".replace("rest", "other")
                  for i in range(100, 100 + others)))
    assert running["dns"].frames() == wanted
    assert running["rest"].frames() == [packet for packet in packets if packet not in wanted]
    assert running.stats["rules"][0]["hits"] == len(wanted)


def test_live_with_a_short_snap_length(rcap, link):
    pieces, wanted = fragmented(4, 4)
    for wrap, _, _ in tunnels.KINDS.values():
        for version in (4, 6):
            pieces += [wrap(frame, version=version) for frame in TRAFFIC[:2]]
            wanted.append(pieces[-2])
    capture = rcap.listen(link, "--queues", 1, "-B", 8192, "-s", 60, "inbound and inner (port 53)")
    link.send(pieces + TRAFFIC)
    link.send_out([vxlan(TRAFFIC[0])])
    assert sorted(capture.stop().frames) == sorted(packet[:60] for packet in wanted)


def test_rdma_report_takes_such_a_filter(workdir):
    source = pcapfile.write(workdir / "in.pcap", [
        vxlan(frames.numbered(1, dport=4791), vni) for vni in (1, 2, 2)])
    assert '"packets":2,' in run("rdma", "-r", source, "--json",
                                 "tunnel id 2 and inner (roce)").replace(" ", "")


@pytest.mark.parametrize("expression, column, cause", [
    ("udp and inner tcp", 9, "`inner` needs a filter in parentheses"),
    ("inner (udp and inner (tcp))", 16, "`inner` cannot stand within `inner`"),
    ("inner (tunnel id 5)", 8, "`tunnel` cannot stand within `inner`"),
    ("inner (inbound)", 8, "`inbound` cannot stand within `inner`"),
    ("inner ()", 8, "a test is missing"),
    ("inner (tcp", 7, "never closed"),
    ("inner (tcp) udp", 13, "`and` or `or` is missing"),
    ("udp and inner (tcp prot 80)", 20, "did you mean 'port'?"),
    ("tunnel 5", 1, "`tunnel` needs `id`"),
    ("tunnel id or udp", 11, "needs a number"),
    ("tunnel id 4294967296", 11, "out of range"),
    ("tunnel id 9-5", 11, "an empty range"),
    ("tunnel id 5 or five", 16, "'five' is not a tunnel id"),
])
def test_errors_name_their_cause_and_column(workdir, expression, column, cause):
    said = run("-r", pcapfile.write(workdir / "in.pcap", TRAFFIC), expression, status=1)
    assert f"column {column} of the filter, at " in said and cause in said
    (workdir / "a.rules").write_text(f"interface lo\ncount all: {expression}\n")
    said = run("check", "a.rules", status=1, cwd=workdir)
    assert f"a.rules:2:{column + 11}: error: " in said and cause in said


def test_filter_file_has_lines_and_comments(rcap, workdir):
    (workdir / "f").write_text("tunnel id 100 # a tenant\nand inner (\n  port 53\n)\n")
    packets = [vxlan(frame) for frame in TRAFFIC[:2]]
    assert select(rcap, workdir, packets, "-F", workdir / "f") == packets[:1]
    (workdir / "f").write_text("udp # any\nand inner port 53\n")
    assert "at 'inner': " in run("-r", workdir / "in.pcap", "-F", workdir / "f", status=1)


@pytest.mark.parametrize("rule, place, cause", [
    ("take a: udp and inner (tcp)", "3:17", "flow rules cannot test `inner`"),
    ("drop: tunnel id 5", "3:7", "flow rules cannot test `tunnel id`"),
    ("count a: tunnel id $ids", "2:13", "out of range"),
    ("count a: inner (port $ids)", "2:13", "does not fit `port $ids`"),
])
def test_rules_are_refused_at_the_word(workdir, rule, place, cause):
    (workdir / "a.rules").write_text(f"interface lo\nset ids {{ 1 5000000000 }}\n{rule}\n")
    said = run("check", "a.rules", status=1, cwd=workdir)
    assert f"a.rules:{place}: error: " in said and cause in said and said.count("error:") == 1


def test_take_tap_and_dump_are_refused(rcap, model):
    assert "no single BPF program" in run("-d", "inner (tcp)", status=1)
    capture = rcap.spawn("-i", model.interface, "--tap", "take", "tunnel id 5", host=model.host)
    assert "cannot test `inner` or `tunnel id`" in capture.wait(1)


def test_explain_says_what_is_opened():
    said = run("explain", "inner (port 53) and src host 10.0.0.1")
    assert "copy  ip src 10.0.0.1 udp dst port 4789" in said and "proto 47" in said
    assert "`inner` tests the innermost packet, and follows its fragments" in said
    assert "--tap take: refused" in said
