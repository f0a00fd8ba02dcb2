"""Ethernet frames of every kind whose listing is tcpdump's, on ports that it does not dissect."""

import struct

import frames
from frames import FAR_IP, NEAR_IP, TCP, UDP, address

FIN, SYN, RST, PSH, ACK, URG = (1 << bit for bit in range(6))
ICMP6, HOP_BY_HOP, ROUTING, AUTHENTICATION = 58, 0, 43, 51
MAC = frames.mac(frames.FAR_MAC)


def summed(body, offset, covered=b""):
    data = covered + body + bytes(len(body) % 2)
    return body[:offset] + frames.checksum(data) + body[offset + 2:]


def pseudo_header(version, protocol, body):
    return address(FAR_IP[version]) + address(NEAR_IP[version]) + struct.pack(
        "!HH", protocol, len(body))


def ip(version, protocol, body, **fields):
    """With the transport's checksum right."""
    offset = {TCP: 16, UDP: 6, ICMP6: 2}.get(protocol)
    if offset:
        body = summed(body, offset, pseudo_header(version, protocol, body))
    return frames.ip_frame(version, protocol, body, **fields)


def segment(ports, sequence, acknowledged, flags, options=b"", payload=b""):
    return struct.pack("!HHIIBBHHH", *ports, sequence % 2**32, acknowledged % 2**32,
                       20 + len(options) << 2, flags, 512, 0, 3) + options + payload


def conversation(version, port, ours=2**32 - 5, theirs=77000):
    """The first sequence numbers wrap."""
    def out(*args, **more):
        return ip(version, TCP, segment((port, frames.PORT), *args, **more))

    def back(*args, **more):
        return ip(version, TCP, segment((frames.PORT, port), *args, **more), outgoing=True)

    offers = bytes.fromhex("020405b4 0402 080a 00000001 00000000 01 030307")
    blocks = b"\1\1\5\x12" + struct.pack("!4I", *((ours + n) % 2**32 for n in (9, 12, 20, 30)))
    return [out(ours, 0, SYN | 0xc0, offers), back(theirs, ours + 1, SYN | ACK, offers),
            out(ours + 1, theirs + 1, ACK),
            out(ours + 1, theirs + 1, PSH | ACK | URG, payload=b"a\tb\r\nc\rd\033[2J\xff\r\n"),
            back(theirs + 1, ours + 4, ACK, blocks),
            back(theirs + 1, ours + 16, ACK, payload=bytes(range(256))),
            out(ours + 16, theirs + 257, FIN | ACK, bytes.fromhex("2202 6304abcd 0000")),
            out(1, 0, SYN, bytes.fromhex("2206 01020304 0101")), out(1, 0, 0),
            back(theirs + 257, 0, RST, payload=b"no \x01\x7f\xe9 listener" * 3)]


def icmp():
    quoted = frames.ipv4(UDP, frames.transport(UDP, 40000, 40001, bytes(40)))
    messages = [bytes([kind, 0, 0, 0, 0, 5, 0, 6]) + b"odd" for kind in (0, 8, 10, 15, 99)]
    for kind, codes in (3, 17), (4, 1), (5, 4), (11, 3), (12, 2):
        messages += [bytes([kind, code, 0, 0, 192, 0, 2, 9]) + quoted for code in range(codes)]
    bodies = [summed(body, 2) for body in messages] + [messages[1], messages[8][:36]]
    return [frames.ip_frame(4, frames.ICMP, body) for body in bodies]


def icmp6():
    quoted, target = frames.ipv6(UDP, frames.transport(UDP, 40000, 40001, b"")), address("fe80::9")
    router = b"\x40\xc8" + struct.pack("!HII", 1800, 5, 6) + b"\1\1" + MAC
    router += b"\3\4\x40\xc0" + struct.pack("!III", 2**32 - 1, 600, 0) + address("2001:db8::")
    router += b"\5\1\0\0" + struct.pack("!I", 1500) + b"\x19\3\0\0\0\0\0\x3c" + target
    groups = b"\0\0\0\2" + b"\4\0\0\0" + address("ff02::9") + b"\1\0\0\1" + 2 * target
    messages = [(kind, code, b"\0\0\5\0" + quoted) for kind, codes in
                ((1, 5), (2, 1), (3, 2), (4, 3)) for code in range(codes)]
    messages += [(128, 0, b"\0\5\0\6ping"), (129, 0, b"\0\5\0\6ping"), (143, 0, groups),
                 (131, 0, b"\0\7\0\0" + target), (133, 0, bytes(4) + b"\1\1" + MAC),
                 (134, 0, router), (135, 0, bytes(4) + target + b"\1\1" + MAC),
                 (136, 0, b"\x60\0\0\0" + target + b"\2\1" + MAC),
                 (137, 0, bytes(4) + target + address("2001:db8::7"))]
    return [*(ip(6, ICMP6, bytes([kind, code, 0, 0]) + body) for kind, code, body in messages),
            frames.ip_frame(6, ICMP6, b"\x80" + bytes(7))]


def extended():
    udp = frames.transport(UDP, 40000, frames.PORT, b"data")
    hops = address("2001:db8::a") + address("2001:db8::b")
    return [frames.ip_frame(6, first, bytes([UDP]) + header + udp) for first, header in [
        (HOP_BY_HOP, b"\0\5\2\0\0\1\0"), (frames.DESTINATION_OPTIONS, b"\0\0\x1e\3abc"),
        (ROUTING, b"\4\4\1\1\0\0\7" + hops), (ROUTING, b"\4\0\2\0\0\0\0" + hops),
        (AUTHENTICATION, b"\2\0\0" + bytes(range(12)))]] + [
        frames.ip_frame(4, UDP, udp, options=options) for options in [
            b"\x94\4\0\0", b"\1\7\x0b\x08" + bytes(range(8)), b"\x83\7\4\xc0\0\2\x09\0"]]


def every_kind():
    udp = frames.transport(UDP, 40000, frames.PORT, b"seven b")
    arp = bytes.fromhex("0001 0800 0604")
    ends = MAC + address(FAR_IP[4]) + frames.mac(frames.NEAR_MAC) + address(NEAR_IP[4])
    marked4, marked6 = bytearray(ip(4, UDP, udp, fragment=0x4000)), bytearray(ip(6, UDP, udp))
    marked4[15], marked6[15:18] = 0xbb, b"\xb1\x23\x45"  # which spoils the IPv4 checksum
    return [
        *conversation(4, 40000), *conversation(6, 4000), *conversation(4, 40000, 9, 2**31)[3:],
        *conversation(4, frames.PORT)[2:], *icmp(), *icmp6(), *extended(),
        ip(4, UDP, udp), ip(6, UDP, udp), bytes(marked4), bytes(marked6),
        frames.ip_frame(4, UDP, udp[:6] + b"\1\2" + udp[8:]), frames.ip_frame(4, UDP, udp[:-2]),
        frames.ip_frame(4, 253, b"x"), frames.ip_frame(6, 253, b"x"),
        *frames.fragments(1), *frames.fragments(4, version=6), frames.arp_request(7),
        *(frames.ethernet(frames.ARP, arp + bytes([0, kind]) + ends) for kind in (1, 2)),
        *(frames.numbered(1, protocol=protocol, version=version, tags=tags)
          for protocol in (TCP, UDP) for version in (4, 6)
          for tags in ((), (0xb005,), ((frames.DOT1AD, 7), 5)))]
