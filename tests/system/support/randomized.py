"""Random frames and filters, drawn from the same few values so that they often match."""

import struct

import frames
from frames import DESTINATION_OPTIONS, DOT1AD, FRAGMENT, ICMP, TCP, UDP

SCTP, ICMPV6, LOCAL_ETHERTYPE = 132, 58, 0x88B5
HOSTS = {4: ["192.0.2.1", "192.0.2.2", "192.0.2.130", "198.51.100.7"],
         6: ["2001:db8::1", "2001:db8::2", "2001:db8:1::1"]}
NETS = ["192.0.2.0/24", "192.0.2.0/25", "192.0.2.2/31", "198.51.100.0/24", "2001:db8::/48"]
PORTS = [22, 53, 1023, 1024, 5200, 5201, 5202, 65535]
TAGS = [[], [], [], [100], [200], [0x6000], [(DOT1AD, 100), 200], [200, 100]]


def frame(rng, number, outgoing=False):
    """Fragments with different numbers are of different datagrams."""
    return frames.tagged(untagged_frame(rng, number, outgoing), *rng.choice(TAGS))


def untagged_frame(rng, number, outgoing):
    body = frames.payload(number, rng.choice([8, 40, 200, 1200]))
    kind = rng.randrange(20)
    if kind == 0:
        return frames.arp_request(number, *rng.sample(HOSTS[4], 2))
    if kind == 1:
        return frames.ethernet(LOCAL_ETHERTYPE, body)

    version = rng.choice([4, 6])
    protocol = rng.choice([TCP, TCP, UDP, UDP, SCTP, ICMP if version == 4 else ICMPV6])
    body = frames.transport(protocol, rng.choice(PORTS), rng.choice(PORTS), body,
                            flags=rng.choice([0x02, 0x10, 0x12]))
    fields = {}
    if kind == 2 and version == 4:
        fields["options"] = b"\1" * rng.choice([4, 40])
    elif kind == 2:
        protocol, body = DESTINATION_OPTIONS, bytes([protocol, 0, 1, 4, 0, 0, 0, 0]) + body
    elif kind in (3, 4) and version == 4:
        fields.update(fragment=rng.choice([0x2000, 0x2008, 0x0008]), ident=number)
    elif kind in (3, 4):
        offset = rng.choice([1, 65, 64])
        protocol, body = FRAGMENT, struct.pack("!BBHI", protocol, 0, offset, number) + body
    return frames.ip_frame(version, protocol, body, *rng.sample(HOSTS[version], 2), outgoing,
                           **fields)


def primitive(rng):
    side = rng.choice(["", "", "src ", "dst "])
    protocol = rng.choice(["", "tcp ", "udp "])
    low, high = sorted(rng.sample(PORTS, 2))
    return rng.choice([
        f"{side}host {rng.choice(HOSTS[4] + HOSTS[6])}",
        f"{side}net {rng.choice(NETS)}",
        f"{protocol}{side}port {low}",
        f"{protocol}{side}port {high}",
        f"{protocol}{side}portrange {low}-{high}",
        rng.choice(["ip", "ip6", "arp", "tcp", "udp", "sctp", "icmp", "icmp6"]),
        rng.choice(["tcp[tcpflags] & tcp-syn != 0", "ip[6:2] & 0x3fff != 0", "greater 100",
                    "less 64", "ether broadcast", f"ether src {frames.FAR_MAC}"]),
    ])


def combination(rng, depth):
    if depth == 0 or rng.random() < 0.25:
        return rng.choice(["", "", "", "", "not "]) + primitive(rng)
    operator = rng.choice(["and", "or"])
    return f"({combination(rng, depth - 1)} {operator} {combination(rng, depth - 1)})"


def expression(rng):
    """It speaks of tags only by the word vlan."""
    tags = rng.choice([""] * 9 + ["vlan and ", "vlan 100 and ", "tcp port 5201 or vlan and "])
    return tags + combination(rng, 2)
