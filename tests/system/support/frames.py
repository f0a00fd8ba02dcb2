"""Builds Ethernet frames. A numbered frame carries its number, so a gap or a repeat shows."""

import hashlib
import ipaddress
import struct

# The near end of a link is the one that rcap watches.
NEAR_MAC, FAR_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02"
NEAR_IP = {4: "192.0.2.1", 6: "2001:db8::1"}
FAR_IP = {4: "192.0.2.2", 6: "2001:db8::2"}

IPV4, ARP, IPV6, DOT1Q, DOT1AD = 0x0800, 0x0806, 0x86DD, 0x8100, 0x88A8
ICMP, TCP, UDP, FRAGMENT, DESTINATION_OPTIONS = 1, 6, 17, 44, 60
PORT = 5201
MARK = b"#no:"


def mac(text):
    return bytes.fromhex(text.replace(":", ""))


def address(text):
    return ipaddress.ip_address(text).packed


def checksum(header):
    total = sum(struct.unpack(f"!{len(header) // 2}H", header))
    return struct.pack("!H", -total % 0xFFFF)


def ethernet(ethertype, body, src=FAR_MAC, dst=NEAR_MAC):
    """Padded to the wire's minimum of 60 bytes."""
    return (mac(dst) + mac(src) + struct.pack("!H", ethertype) + body).ljust(60, b"\0")


def ipv4(protocol, body, src=FAR_IP[4], dst=NEAR_IP[4], ident=0, fragment=0, options=b""):
    """fragment is the header's whole field: flags and offset."""
    size = 20 + len(options)
    head = struct.pack("!BBHHHBB", 0x40 | size // 4, 0, size + len(body), ident, fragment, 64,
                       protocol)
    tail = address(src) + address(dst) + options
    return head + checksum(head + tail) + tail + body


def ipv6(protocol, body, src=FAR_IP[6], dst=NEAR_IP[6]):
    head = struct.pack("!IHBB", 6 << 28, len(body), protocol, 64)
    return head + address(src) + address(dst) + body


def transport(protocol, sport, dport, payload, flags=0x10):
    """A TCP or UDP header, with no checksum, and the payload."""
    if protocol == TCP:
        return struct.pack("!HHIIBBHI", sport, dport, 0, 0, 0x50, flags, 512, 0) + payload
    return struct.pack("!HHHH", sport, dport, 8 + len(payload), 0) + payload


def ip_frame(version, protocol, body, src=None, dst=None, outgoing=False, **ipv4_fields):
    """From the far end to the near one; outgoing swaps the addresses."""
    ips = [src or FAR_IP[version], dst or NEAR_IP[version]]
    macs = [FAR_MAC, NEAR_MAC]
    if outgoing:
        ips.reverse()
        macs.reverse()
    if version == 4:
        return ethernet(IPV4, ipv4(protocol, body, *ips, **ipv4_fields), *macs)
    return ethernet(IPV6, ipv6(protocol, body, *ips), *macs)


def payload(number, size=8):
    """The number, then bytes that depend on it; at least 8 bytes."""
    head = MARK + struct.pack("!I", number)
    return head + hashlib.shake_128(head).digest(max(size - len(head), 0))


def numbered(number, size=0, *, protocol=UDP, version=4, sport=40000, dport=PORT, src=None,
             dst=None, outgoing=False, tags=()):
    """A frame of `size` bytes before tags, or the smallest that can hold the number.

    With outgoing it is the reply: addresses and ports are swapped.
    """
    headers = 14 + (20 if version == 4 else 40) + (20 if protocol == TCP else 8)
    ports = (dport, sport) if outgoing else (sport, dport)
    body = transport(protocol, *ports, payload(number, max(size, 60) - headers))
    return tagged(ip_frame(version, protocol, body, src, dst, outgoing), *tags)


def stream(count, size=0, *, first=0, flows=1, **fields):
    """Numbered frames that take turns among `flows` source ports."""
    return [numbered(n, size, sport=40000 + n % flows, **fields)
            for n in range(first, first + count)]


def number_of(frame):
    return struct.unpack_from("!I", frame, frame.index(MARK) + len(MARK))[0]


def tagged(frame, *tags):
    """Inserts tags, outermost first. Each is a TCI for 802.1Q, or a pair (TPID, TCI)."""
    pairs = (tag if isinstance(tag, tuple) else (DOT1Q, tag) for tag in tags)
    return frame[:12] + b"".join(struct.pack("!HH", *pair) for pair in pairs) + frame[12:]


def untagged(frame):
    while struct.unpack_from("!H", frame, 12)[0] in (DOT1Q, DOT1AD):
        frame = frame[:12] + frame[16:]
    return frame


def fragments(number, pieces=3, *, protocol=UDP, version=4, sport=40000, dport=PORT, **ends):
    """One datagram in pieces of 64 bytes, numbered from `number` on. Only the first has ports."""
    header_size = 20 if protocol == TCP else 8
    bodies = [transport(protocol, sport, dport, payload(number, 64 * pieces - header_size))[:64]]
    bodies += [payload(number + i, 64) for i in range(1, pieces)]
    result = []
    for i, body in enumerate(bodies):
        more = i < pieces - 1
        if version == 4:
            result.append(ip_frame(4, protocol, body, ident=number & 0xFFFF,
                                   fragment=more << 13 | i * 8, **ends))
        else:
            header = struct.pack("!BBHI", protocol, 0, i * 64 | more, number)
            result.append(ip_frame(6, FRAGMENT, header + body, **ends))
    return result


def arp_request(number, src=FAR_IP[4], dst=NEAR_IP[4]):
    body = struct.pack("!HHBBH", 1, IPV4, 6, 4, 1) + mac(FAR_MAC) + address(src)
    return ethernet(ARP, body + bytes(6) + address(dst) + payload(number), dst="ff:" * 5 + "ff")


QINQ = [(DOT1AD, 300), 400]
# A different count of each tagging, so that a total tells which of them a filter selected.
VLAN_MIX = [numbered(number, tags=tags) for number, tags in
            enumerate([[]] + [[100]] * 2 + [[200]] * 4 + [QINQ] * 8)]
