"""A random mirror, and what the manual says that each stage makes of it.

Nothing here parses a packet: each one carries the facts that it was built from.
"""

from dataclasses import dataclass, replace

import frames
import tunnels
from frames import TCP, UDP
from pcapfile import EPOCH_NS, Record

US, MS = 10**3, 10**6
HOSTS = {4: [f"192.0.2.{n}" for n in (1, 2, 3)], 6: [f"2001:db8::{n}" for n in (1, 2, 3)]}
FIN, SYN, RST, ACK = 1, 2, 4, 16
TUNNEL_IDS = {"vxlan": 100, "geneve": 100, "geneve-ip": 100, "gre": 9, "erspan-2": 5,
              "erspan-3": 5, "erspan-3-more": 5}


@dataclass(frozen=True)
class Packet:
    data: bytes
    wirelen: int
    headers: int  # where `-s headers` cuts
    identity: int  # the same in copies
    flow: tuple  # protocol, source, destination and port, of the innermost packet
    flags: int = 0
    datagram: tuple = ()  # of a fragment, with whether it is the first
    first: bool = True
    ids: tuple = ()
    inner: "Packet" = None  # what decap makes of it
    pieces: int = 1  # the outer fragments that make up `inner`
    time_ns: int = 0

    def record(self, snaplen=None):
        size = self.headers if snaplen == "headers" else snaplen
        return Record(self.time_ns, self.data[:size], self.wirelen)


def plain(rng, number):
    """One packet, or the fragments of one datagram."""
    version, protocol, port = rng.choice([4, 6]), rng.choice([TCP, UDP]), rng.choice([53, 80])
    ends = rng.sample(HOSTS[version], 2)
    flags = rng.choice([ACK] * 20 + [SYN, FIN, RST]) if protocol == TCP else 0
    body = frames.transport(protocol, 40000, port,
                            frames.payload(number, rng.choice([8, 200, 1400])), flags)
    checksum_at = 16 if protocol == TCP else 6  # dedup needs one in a packet that is cut short
    body = body[:checksum_at] + number.to_bytes(2, "big") + body[checksum_at + 2:]
    frame = frames.ip_frame(version, protocol, body, *ends,
                            **{"ident": number} if version == 4 else {})
    ip_end, transport = 34 if version == 4 else 54, 20 if protocol == TCP else 8
    whole = Packet(frame, len(frame), ip_end + transport, number, (protocol, *ends, port), flags)
    if protocol == TCP or len(frame) < 1000 or rng.random() < 0.7:
        return [whole]
    ip_end += 8 * (version == 6)
    return [replace(whole, data=piece, wirelen=len(piece), headers=ip_end + transport * (not n),
                    identity=(number, n), datagram=("inner", number), first=not n)
            for n, piece in enumerate(tunnels.fragments(frame, number, 512))]


def tagged(packet, tag):
    return replace(packet, data=frames.tagged(packet.data, tag), wirelen=packet.wirelen + 4,
                   headers=packet.headers + 4)


def wrapped(packet, kind, version):
    wrap, _, only_ip = tunnels.KINDS[kind]
    inner = packet.inner or packet
    frame = wrap(packet.data, version=version)
    carried = tunnels.bare(packet.data)[1] if only_ip else packet.data
    if only_ip and not packet.inner:
        data = tunnels.rewrapped(packet.data)
        inner = replace(inner, data=data, wirelen=len(data))
    ids = (TUNNEL_IDS[kind], *packet.ids) if kind in TUNNEL_IDS else packet.ids
    return replace(packet, data=frame, wirelen=len(frame), ids=ids,
                   headers=frame.index(carried) - 14 * only_ip + packet.headers,
                   identity=(packet.identity, kind), inner=replace(inner, ids=ids))


def split(rng, packet, number, version):
    pieces = tunnels.fragments(packet.data, number, rng.choice([512, 1000]))
    ip_end, more = (34, 0) if version == 4 else (62, 8)
    return [replace(packet, data=piece, wirelen=len(piece), identity=(number, n, "outer"),
                    headers=ip_end if n else packet.headers + more, first=not n,
                    datagram=("outer", number), pieces=len(pieces))
            for n, piece in enumerate(pieces)]


def mirror(rng, count, disorder):
    """With disorder, outer fragments are shuffled, and some are missing."""
    routes = [[], *([(rng.choice(list(tunnels.KINDS)), rng.choice([4, 6]))
                     for _ in range(depth)] for depth in (1, 1, 2, 3))]
    tags = {version: rng.choice([0, 0, 7]) for version in (4, 6)}
    packets, now_ns = [], EPOCH_NS
    for number in range(1, count + 1):
        now_ns += rng.choice([1, 20, 300, 5000]) * US
        originals = plain(rng, number)
        _, src, dst, port = originals[0].flow
        version = 6 if ":" in src else 4
        route = routes[(HOSTS[version].index(src) * 2 + port) % len(routes)]
        for delay_us in rng.choice([[0], [0], [0, 10], [0, 900, 1800]]):
            at_ns = now_ns + delay_us * US
            for packet in originals:
                if tags[version] and not (route and tunnels.KINDS[route[0][0]][2]):
                    packet = tagged(packet, tags[version])
                for kind, outer_version in route:
                    packet = wrapped(packet, kind, outer_version)
                pieces = [packet]
                if route and packet.wirelen > 1200 and rng.random() < 0.5:
                    pieces = split(rng, packet, len(packets) + 1, route[-1][1])
                    if disorder:
                        pieces = rng.sample(pieces, len(pieces) - (rng.random() < 0.1))
                for piece in pieces:
                    at_ns += US
                    packets.append(replace(piece, time_ns=at_ns))
    packets.sort(key=lambda packet: packet.time_ns)
    # No two have one stamp, so that there is only one way to merge files.
    return [replace(packet, time_ns=packet.time_ns + n * US) for n, packet in enumerate(packets)]


def cut_short(packets, snaplen):
    """As a capture with this snap length has them. Every header must fit in it."""
    firsts = {packet.datagram: packet for packet in packets if packet.pieces > 1 and packet.first}

    def cut(packet):
        inner = packet.inner
        if inner:
            outer_bytes = firsts.get(packet.datagram, packet).headers - inner.headers
            data = inner.data[:snaplen - outer_bytes]
            inner = replace(inner, data=data, identity=(inner.identity, len(data)))
        return replace(packet, data=packet.data[:snaplen], inner=inner)

    return [cut(packet) for packet in packets]


def decap(packets):
    """What comes out, and how many fragments went into other packets."""
    arrived = {}
    for packet in packets:
        if packet.pieces > 1:
            arrived.setdefault(packet.datagram, []).append(packet)
    out = []
    for packet in packets:
        pieces = arrived[packet.datagram] if packet.pieces > 1 else [packet]
        if not packet.inner or len(pieces) < packet.pieces:
            out.append(packet)
        elif packet is pieces[-1]:
            out.append(replace(packet.inner, time_ns=packet.time_ns))
    return out


def dedup(packets, window_ns):
    kept_ns, out = {}, []
    for packet in packets:
        if packet.time_ns - kept_ns.get(packet.identity, 0) > window_ns:
            kept_ns[packet.identity] = packet.time_ns
            out.append(packet)
    return out


def with_ports(packets):
    """Leaves out the fragments that no first one came before."""
    begun = set()
    for packet in packets:
        if packet.first:
            begun.add(packet.datagram)
        if packet.datagram in begun:
            yield packet


def cutoff(packets, limit):
    """Outer fragments must be in order."""
    used, fate, out = {}, {}, []
    for packet in packets:
        before = 0 if packet.flags & SYN and packet.first else used.get(packet.flow, 0)
        if packet.first:
            fate[packet.datagram] = before < limit or packet.flags & (FIN | RST)
        if packet.datagram not in fate:
            out.append(packet)
        elif fate[packet.datagram]:
            used[packet.flow] = before + packet.wirelen
            out.append(packet)
    return out


def in_windows(packets, fired, before_ns, after_ns):
    return [packet for packet in packets
            if any(-before_ns <= packet.time_ns - spark.time_ns <= after_ns for spark in fired)]


def seconds(time_ns):
    return "%d.%09d" % divmod(time_ns, 10**9)
