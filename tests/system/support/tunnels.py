"""Wraps frames in tunnels, and cuts the result into fragments. It shares nothing with rcap."""

import struct

import frames
from frames import IPV4, IPV6, UDP

GRE, TEB = 47, 0x6558
ENDS = {4: ("10.0.0.1", "10.0.0.2"), 6: ("fd00::1", "fd00::2")}
MACS = ("02:00:00:00:0a:01", "02:00:00:00:0a:02")


def outer(protocol, body, version=4, **fields):
    build = frames.ipv4 if version == 4 else frames.ipv6
    packet = build(protocol, body, *ENDS[version], **fields)
    return frames.ethernet(IPV4 if version == 4 else IPV6, packet, *MACS)


def over_udp(port, body, **fields):
    return outer(UDP, frames.transport(UDP, 50000, port, body), **fields)


def bare(frame):
    """The EtherType and the IP packet of an untagged frame, without its padding."""
    kind = struct.unpack_from("!H", frame, 12)[0]
    size = struct.unpack_from("!H", frame, 16 if kind == IPV4 else 18)[0] + 40 * (kind == IPV6)
    return kind, frame[14:14 + size]


def rewrapped(frame):
    """What a frame becomes if a tunnel carries only its IP packet."""
    return frames.mac(MACS[1]) + frames.mac(MACS[0]) + frame[12:14] + bare(frame)[1]


def vxlan(frame, vni=100, port=4789, flags=0x08, **fields):
    return over_udp(port, struct.pack("!II", flags << 24, vni << 8) + frame, **fields)


def geneve(frame, vni=100, tlvs=b"", ip_only=False, **fields):
    kind, body = bare(frame) if ip_only else (TEB, frame)
    return over_udp(6081, struct.pack("!BBHI", len(tlvs) // 4, 0, kind, vni << 8) + tlvs + body,
                    **fields)


def tzsp(frame, tags=b"", **fields):
    return over_udp(37008, b"\1\0\0\1" + tags + b"\1" + frame, **fields)


def gre_header(kind, checksum=None, key=None, sequence=None):
    words = [(flag, word) for flag, word in ((0x8000, checksum), (0x2000, key), (0x1000, sequence))
             if word is not None]
    return struct.pack(f"!HH{len(words)}I", sum(flag for flag, _ in words), kind,
                       *(word for _, word in words))


def gre(frame, ip_only=False, checksum=None, key=None, sequence=None, **fields):
    kind, body = bare(frame) if ip_only else (TEB, frame)
    return outer(GRE, gre_header(kind, checksum, key, sequence) + body, **fields)


def erspan(frame, number=2, session=5, subheader=b"", **fields):
    head = {1: gre_header(0x88BE),
            2: gre_header(0x88BE, sequence=7) + struct.pack("!HHI", 0x1000, session, 0),
            3: gre_header(0x22EB, sequence=7) +
            struct.pack("!HHIHH", 0x2000, session, 0, 0, bool(subheader)) + subheader}[number]
    return outer(GRE, head + frame, **fields)


def ipip(frame, **fields):
    kind, body = bare(frame)
    return outer(4 if kind == IPV4 else 41, body, **fields)


def fragment(frame, ident, start, end=None):
    """Bytes start to end of an untagged frame's IP payload, as a fragment."""
    kind, packet = bare(frame)
    body = packet[20 if kind == IPV4 else 40:]
    more, piece = end is not None and end < len(body), body[start:end]
    if kind == IPV4:
        packet = frames.ipv4(packet[9], piece, packet[12:16], packet[16:20], ident=ident,
                             fragment=more << 13 | start // 8)
    else:
        piece = struct.pack("!BBHI", packet[6], 0, start | more, ident) + piece
        packet = frames.ipv6(frames.FRAGMENT, piece, packet[8:24], packet[24:40])
    return (frame[:14] + packet).ljust(60, b"\0")


def fragments(frame, ident, size=1448):
    kind, packet = bare(frame)
    return [fragment(frame, ident, start, start + size)
            for start in range(0, len(packet) - (20 if kind == IPV4 else 40), size)]


GENEVE_OPTION = struct.pack("!HBBI", 0x0108, 1, 1, 0)
# By name: what wraps a frame, the word that strips it, and whether only its IP packet is carried.
KINDS = {
    "vxlan": (vxlan, "vxlan", False),
    "geneve": (lambda f, **k: geneve(f, tlvs=GENEVE_OPTION, **k), "geneve", False),
    "geneve-ip": (lambda f, **k: geneve(f, ip_only=True, **k), "geneve", True),
    "gre": (lambda f, **k: gre(f, checksum=0, key=9, sequence=3, **k), "gre", False),
    "gre-ip": (lambda f, **k: gre(f, ip_only=True, **k), "gre", True),
    "erspan-1": (lambda f, **k: erspan(f, 1, **k), "erspan", False),
    "erspan-2": (erspan, "erspan", False),
    "erspan-3": (lambda f, **k: erspan(f, 3, **k), "erspan", False),
    "erspan-3-more": (lambda f, **k: erspan(f, 3, subheader=bytes(8), **k), "erspan", False),
    "tzsp": (lambda f, **k: tzsp(f, b"\0\x0a\1\x7f", **k), "tzsp", False),
    "ipip": (ipip, "ipip", True),
}
