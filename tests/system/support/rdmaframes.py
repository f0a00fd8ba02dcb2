"""Builds RoCE, PFC and iWARP frames. Requests go from the far end to the near one."""

import struct

import env
import frames
import pcapfile

CAPTURES = env.ROOT / "tests/system/rdma/captures"

SEND_ONLY, WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST, WRITE_ONLY, READ = 4, 6, 7, 8, 10, 12
RESPONSE_FIRST, RESPONSE_MIDDLE, RESPONSE_LAST, RESPONSE_ONLY = 13, 14, 15, 16
ACK, FETCH_ADD, FLUSH, ATOMIC_WRITE, UD_SEND, CNP = 17, 20, 28, 29, 100, 129
XRC = 0xA0  # added to an opcode
ACKED, RNR_1280_US, SEQUENCE_ERROR, ACCESS_ERROR = 0x1F, 0x2E, 0x60, 0x62
REQ, REJ, REP = 0x10, 0x12, 0x13
PSNS = 1 << 24
# What carries RoCE: IPv4, IPv6, or in version 1 no IP at all.
CARRIERS = 4, 6, "v1"
REQUESTER_QP, RESPONDER_QP = 0x11, 0x22


def roce(opcode, qp, psn, body=b"", *, back=False, over=4, wants_ack=False, ecn=0, sport=49152,
         tags=(), shortfall=0, **ipv4_fields):
    packet = struct.pack("!BBHII", opcode, 0, 0xFFFF, qp, wants_ack << 31 | psn % PSNS)
    packet = (packet + body + bytes(4))[:-shortfall or None]
    if over == "v1":
        frame = bytearray(frames.ip_frame(6, 0x1B, packet, outgoing=back))
        frame[12:14] = b"\x89\x15"
    else:
        datagram = frames.transport(frames.UDP, sport, 4791, packet)
        frame = bytearray(frames.ip_frame(over, frames.UDP, datagram, outgoing=back, **ipv4_fields))
    frame[15] |= ecn if over == 4 else ecn << 4
    return frames.tagged(bytes(frame), *tags)


def send(psn, qp=RESPONDER_QP, size=64, **fields):
    return roce(SEND_ONLY, qp, psn, bytes(size), wants_ack=True, **fields)


def read(psn, size, **fields):
    return roce(READ, RESPONDER_QP, psn, struct.pack("!QII", 0, 0, size), **fields)


def responses(psn, count, mtu=1024):
    opcodes = [RESPONSE_FIRST, *[RESPONSE_MIDDLE] * (count - 2), RESPONSE_LAST]
    return [roce(opcode, REQUESTER_QP, psn + i, bytes(mtu + 4 * (opcode != RESPONSE_MIDDLE)),
                 back=True) for i, opcode in enumerate(opcodes if count > 1 else [RESPONSE_ONLY])]


def ack(psn, syndrome=ACKED, qp=REQUESTER_QP, **fields):
    return roce(ACK, qp, psn, bytes([syndrome, 0, 0, 0]), back=True, **fields)


def cnp(qp=REQUESTER_QP, **fields):
    return roce(CNP, qp, 0, bytes(16), back=True, **fields)


def cm(message, body, **fields):
    mad = struct.pack("!BBBB12xH6x", 1, 7, 2, 3, message) + body.ljust(232, b"\0")
    return roce(UD_SEND, 1, 0, struct.pack("!II", 0x80010000, 1) + mad, **fields)


def mac_control(body):
    return frames.ethernet(0x8808, body, dst="01:80:c2:00:00:01")


def pfc(quanta):
    """quanta maps each priority to its pause."""
    return mac_control(struct.pack("!10H", 0x0101, sum(1 << priority for priority in quanta),
                                   *(quanta.get(priority, 0) for priority in range(8))))


def link_pause():
    return mac_control(struct.pack("!HH", 1, 100))


def segment(seq, data, *, acked=0, back=False, flags=0x18):
    ports = (9999, 40000) if back else (40000, 9999)
    header = struct.pack("!HHIIBBHI", *ports, seq % 2**32, acked % 2**32, 0x50, flags, 512, 0)
    return frames.ip_frame(4, frames.TCP, header + data, outgoing=back)


def mpa_handshake(reply_flags=0):
    """Each end's data then starts at sequence number 20."""
    return [segment(0, b"MPA ID Req Frame\0\1\0\0"),
            segment(0, b"MPA ID Rep Frame" + bytes([reply_flags, 1, 0, 0]), acked=20, back=True)]


def fpdu(opcode, data):
    """One whole untagged message."""
    ulpdu = struct.pack("!BBIIII", 0x41, 0x40 | opcode, 0, 2 * (opcode == 7), 1, 0) + data
    return struct.pack("!H", len(ulpdu)) + ulpdu + bytes(-(len(ulpdu) + 2) % 4 + 4)


def at(time_s, frame):
    return pcapfile.Record(pcapfile.EPOCH_NS + round(time_s * 1e9), frame, len(frame))
