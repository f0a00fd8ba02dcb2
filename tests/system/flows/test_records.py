"""What a flow record says of the packets that it stands for."""

import re
import struct
from collections import Counter

import daemons
import env
import flowfiles
import flowsearch
import frames
import pcapfile
import pytest
import tunnels
import wireshark
from archives import stamped
from frames import FAR_IP, NEAR_IP, TCP, UDP

RULES = "output o flows\ncapture o: any"
SYN, PSH, ACK = 2, 8, 16


@pytest.fixture
def meter(rcap, workdir):
    def records(packets, *args):
        run = daemons.split(rcap, pcapfile.write(workdir / "in.pcap", packets), RULES, *args)
        found = flowfiles.records(run["o"])
        assert sum(map(flowfiles.packets, found)) == run.stats["outputs"]["o"]["written"]
        return found

    return records


def pick(found, *keys):
    return sorted((tuple(record[key] for key in keys) for record in found), key=str)


def test_a_record_has_both_directions_from_the_end_that_began(meter):
    ask = frames.ip_frame(4, TCP, frames.transport(TCP, 3344, 1122, b"", SYN), "5.6.7.8", "1.2.3.4")
    pushed, answer = (frames.ip_frame(4, TCP, frames.transport(TCP, 1122, 3344, b"", flags),
                                      "1.2.3.4", "5.6.7.8") for flags in (PSH | ACK, ACK))
    start = pcapfile.EPOCH_NS
    assert meter([pcapfile.Record(start, ask, 60), pcapfile.Record(start + 1, pushed, 1500),
                  pcapfile.Record(start + 2, answer, 9000)]) == [{
                      "version": 1, "first_ns": start, "last_ns": start + 2, "protocol": 6,
                      "src": "5.6.7.8", "src_port": 3344, "dst": "1.2.3.4", "dst_port": 1122,
                      "packets": 1, "bytes": 60, "reverse_packets": 2, "reverse_bytes": 10500,
                      "tcp_flags": SYN | PSH | ACK,
                      "community_id": "1:wCb3OG7yAFWelaUydu0D+125CLM=",
                      "ethertype": 0x800, "vlans": [], "tunnel_ids": []}]


def test_icmp_pairs_a_request_with_its_reply_but_not_an_error_with_another(meter):
    found = meter([frames.ip_frame(4, 1, bytes([kind, code]) + bytes(6), outgoing=outgoing)
                   for kind, code, outgoing in [(8, 0, 1), (0, 0, 0), (3, 3, 0), (3, 3, 1)]])
    assert pick(found, "src", "src_port", "dst_port", "packets", "reverse_packets") == sorted([
        (NEAR_IP[4], 8, 0, 1, 1), (FAR_IP[4], 3, 3, 1, 0), (NEAR_IP[4], 3, 3, 1, 0)], key=str)


@pytest.mark.parametrize("version", [4, 6])
def test_fragments_count_to_their_flow_in_any_order(meter, version):
    datagrams = [frames.fragments(n * 10, version=version, sport=n) for n in range(1, 300)]
    found = meter([datagram[i] for i in (2, 0, 1) for datagram in datagrams] +
                  frames.fragments(5, version=version)[1:])
    assert pick(found, "src_port", "packets") == sorted(
        [(0, 2), *((n, 3) for n in range(1, 300))], key=str)
    assert [record["src_port"] for record in found if not record["community_id"]] == [0]


def test_tenants_are_apart_and_a_tunnel_is_one_flow_unless_it_is_stripped(meter):
    frame = frames.numbered(1)
    packets = [frame, frames.tagged(frame, 0), frames.tagged(frame, 5), frames.tagged(frame, 5, 6),
               tunnels.vxlan(frame, 0), tunnels.vxlan(frame, 7)]
    plain = [([], [], 2), ([5], [], 1), ([5, 6], [], 1)]
    keys = "vlans", "tunnel_ids", "packets"
    assert pick(meter(packets), *keys) == sorted(plain + [([], [], 2)], key=str)
    stripped = meter(packets, "--decap", "vxlan")
    assert pick(stripped, *keys) == sorted(plain + [([], [0], 1), ([], [7], 1)], key=str)
    assert len({record["community_id"] for record in stripped}) == 1


def test_ip_behind_mpls_and_pppoe_has_its_own_flow(meter):
    ip = frames.numbered(1)[14:]
    mpls, pppoe = struct.pack("!II", 0x1040, 0x2140), struct.pack("!4H", 0x1100, 1, len(ip) + 2, 33)
    found = meter([frames.ethernet(0x8847, mpls + ip), frames.ethernet(0x8864, pppoe + ip)])
    assert pick(found, "ethertype", "src_port") == [(0x8847, 40000), (0x8864, 40000)]


def test_packets_with_no_addresses_or_no_ports_are_in_the_sums(meter):
    found = meter([frames.arp_request(1), frames.arp_request(2), bytes(5),
                   frames.ethernet(frames.IPV4, b"\x41" * 50), frames.numbered(1)[:36]])
    assert pick(found, "ethertype", "protocol", "src", "packets", "community_id") == sorted([
        (0x806, None, None, 2, None), (0, None, None, 1, None), (0x800, None, None, 1, None),
        (0x800, UDP, FAR_IP[4], 1, None)], key=str)


def test_a_long_flow_gives_a_record_for_each_minute_of_the_clock(meter):
    packets = [frames.numbered(0)] + [frames.ip_frame(
        4, UDP, frames.transport(UDP, frames.PORT, 40000, b""), outgoing=True)] * 40
    found = meter(stamped(packets, range(0, 410, 10)))
    minutes = [[record[key] // 60_000_000_000 for record in found]
               for key in ("first_ns", "last_ns")]
    assert minutes[0] == minutes[1] == list(range(minutes[0][0], minutes[0][-1] + 1))
    assert set(pick(found, "src", "src_port")) == {(FAR_IP[4], 40000)}


@pytest.mark.slow
def test_a_full_table_ends_records_early_and_loses_nothing(rcap, workdir):
    count, frame = 500_000, frames.numbered(0)
    head = struct.pack("<IIII", 60, 0, len(frame), len(frame)) + frame[:26]
    source = pcapfile.write(workdir / "in.pcap", [])
    with source.open("ab") as file:
        file.writelines(head + n.to_bytes(4, "big") + frame[30:] for n in range(count))
    run = daemons.split(rcap, source, RULES)
    assert 0 < run.stats["outputs"]["o"]["flows_ended_early"] < count
    path, = flowfiles.finished(run["o"])
    assert path.read_bytes().count(b'"packets":1,') == run.stats["outputs"]["o"]["written"] == count


# tshark takes the ports for its ID from what these dissectors make of a packet.
PLAIN = [word for name in ("infiniband", "iwarp_mpa") for word in ("--disable-protocol", name)]
# It looks into tunnels that `decap` does not know, which are one flow to rcap.
UNSTRIPPED = ("udp:mpls", "gre:ppp")


def flows_by_tshark(path):
    """Maps the ID of each TCP, UDP and ICMP flow to its packets, and outside tunnels its bytes."""
    rows = [line.split("\t") for line in wireshark.run(
        "tshark", "-n", "-r", path, "--enable-protocol", "communityid", *PLAIN,
        "-d", "udp.port==8472,vxlan", "-o", "ip.defragment:FALSE", "-o", "ipv6.defragment:FALSE",
        "-T", "fields", *(f"-e{name}" for name in (
            "communityid", "frame.len", "frame.protocols", "ip.frag_offset", "ipv6.fraghdr.offset",
            "ip.src", "ip.id", "ipv6.src", "ipv6.fraghdr.ident"))).splitlines()]
    firsts, packets, lengths, tunnelled = {}, Counter(), Counter(), set()
    for is_later in False, True:
        for name, length, protocols, offset4, offset6, *datagram in rows:
            if is_later != bool(set(offset4 + offset6) - set("0,")):
                continue
            if is_later:
                name = firsts.get(tuple(datagram))
            else:
                unquoted = re.sub(r"(:icmp(v6)?|:sflow):.*", r"\1", protocols)
                outer, _, innermost = re.split(r":(ip|ipv6)(?=:)(?!.*:(?:ip|ipv6):)",
                                               unquoted + ":ip:" * (":ip" not in protocols))
                if not {"tcp", "udp", "icmp", "icmpv6"} & set(innermost.split(":")) or \
                        re.search(r"vxlan|geneve", innermost) or \
                        any(tunnel in protocols for tunnel in UNSTRIPPED):
                    continue
                firsts[tuple(datagram)] = name
                if ":ip" in outer:
                    tunnelled.add(name)
            if name:
                packets[name] += 1
                lengths[name] += int(length)
    return packets, {name: total for name, total in lengths.items() if name not in tunnelled}


@pytest.mark.slow
def test_public_captures_have_the_flows_that_tshark_finds(rcap, workdir):
    merged = workdir / "all.pcapng"
    wireshark.run("mergecap", "-a", "-I", "any", "-w", merged, *env.public_captures())
    packets, lengths = flows_by_tshark(merged)
    # tshark gives no length for an inner frame. test_decap.py holds these frames to its decoding.
    rcap.spawn("-r", merged, "--decap", "all", "-w", workdir / "inner.pcapng").wait()
    lengths = {**flows_by_tshark(workdir / "inner.pcapng")[1], **lengths}
    assert not packets.keys() - lengths.keys()
    stored = daemons.split(rcap, merged, RULES, "--decap", "all")["o"]
    for found in flowfiles.records(stored), *(
            flowsearch.flows(rcap, "-r", source, "--decap", "all").rows
            for source in (merged, stored.path)):
        our_packets, our_lengths = Counter(), Counter()
        for record in found:
            our_packets[record["community_id"]] += flowfiles.packets(record)
            our_lengths[record["community_id"]] += flowfiles.wire_bytes(record)
        assert {name: our_packets[name] for name in packets} == dict(packets)
        assert {name: our_lengths[name] for name in lengths} == lengths
    assert len(lengths) > 80
