"""RoCE traffic as NCCL and UCX shape it, and as switches and recorders copy it.

The packets follow the source of NCCL, UCX, ibdump and Linux; none was recorded from them. Payloads
and ICRCs are zeros. tshark 4.0 calls a RoCE payload that was cut short "malformed", though it reads
the headers.

A tape is a list of frames, a microsecond apart, and of integers, which add that many nanoseconds.
"""

import functools
import ipaddress
import itertools
import json
import struct
from typing import NamedTuple

A, B, C, D, SWITCH, COLLECTOR = (f"198.51.100.{n}" for n in (1, 2, 3, 4, 250, 251))
US, SECOND = 1000, 10**9
START, TIMEOUT, TRIP = 1_790_000_000 * SECOND, 4096 << 20, 20 * US
MTU, SNAP, NAK = 1024, 128, 0x60
LOSS = dict(psn_gaps=1, retransmits=2, naks=1, unanswered=0)  # what Qp.lossy() adds
CLEAN = dict(psn_gaps=0, retransmits=0, naks=0, unanswered=0)
# GRE's first word, and the header that follows its sequence number.
GRE_MIRRORS = {"gre": ("0000 6558", ""), "erspan1": ("0000 88be", ""),
               "erspan2": ("1000 88be", "1000 0001 0000 0007"),
               "erspan3": ("1000 22eb", "2000 0001 0000 0000 0000 8000")}
MIRRORS = [*GRE_MIRRORS, "vxlan"]


@functools.lru_cache(maxsize=None)
def packed(address):
    return ipaddress.ip_address(address).packed


def ip(source, to, protocol, body, tos=0, ttl=64):
    """An Ethernet frame, of IPv4 or IPv6 as the addresses are."""
    ends = packed(source), packed(to)
    macs = b"\2\0" + ends[1][-4:] + b"\2\0" + ends[0][-4:]
    if len(ends[0]) == 16:
        head = struct.pack("!IHBB16s16s", 6 << 28 | tos << 20, len(body), protocol, ttl, *ends)
        return macs + b"\x86\xdd" + head + body
    head = struct.pack("!BBHHHBBH4s4s", 0x45, tos, 20 + len(body), 0, 0x4000, ttl, protocol, 0,
                       *ends)
    checksum = struct.pack("!H", -sum(struct.unpack("!10H", head)) % 0xFFFF)
    return macs + b"\x08\0" + head[:10] + checksum + head[12:] + body


def udp(source, to, ports, body, tos=0):
    return ip(source, to, 17, struct.pack("!4H", *ports, 8 + len(body), 0) + body, tos)


def linux_port(one, other):
    """The source port of a QP that has no flow label."""
    product = one * other
    label = (product ^ product >> 20 ^ product >> 40 ^ product >> 60) & 0xFFFFF
    return 0xC000 | (label & 0x3FFF) ^ (label >> 14)


class Qp:
    """A connection on which the first host writes to the second."""

    def __init__(self, n=0, hosts=(A, B), port=None, psn=0, tos=106):
        self.hosts, self.pair, self.tos = hosts, [0x120 + n, 0x2D0 + n], tos
        self.port, self.psn, self.messages = port or linux_port(*self.pair), psn, psn // 4

    def packet(self, opcode, psn, body, back=False, ask=False, tos=None):
        bth = struct.pack("!BBHII", opcode, 0x40, 0xFFFF, self.pair[not back],
                          ask << 31 | psn & 0xFFFFFF)
        return udp(self.hosts[back], self.hosts[not back], (self.port, 4791), bth + body + bytes(4),
                   tos or self.tos)

    def aeth(self, syndrome=0x1F):
        return struct.pack("!I", syndrome << 24 | self.messages - (syndrome == NAK) & 0xFFFFFF)

    def write(self, count=4, tos=None):
        """WRITE First, Middles, and Last with Immediate."""
        reth = struct.pack("!QII", 1 << 40, 0x1234, count * MTU)
        shapes = [(6, reth)] + [(7, b"")] * (count - 2) + [(9, struct.pack("!I", count * MTU))]
        self.psn, self.messages = self.psn + count, self.messages + 1
        return [self.packet(opcode, self.psn - count + i, head + bytes(MTU), ask=opcode == 9,
                            tos=tos) for i, (opcode, head) in enumerate(shapes)]

    def ack(self):
        return self.packet(17, self.psn - 1, self.aeth(), back=True)

    def clean(self, times=1, count=4, delay=TRIP):
        return [item for _ in range(times) for item in (*self.write(count), delay, self.ack())]

    def lossy(self):
        """The fabric drops the second of four packets before the capture point."""
        sent = self.write()
        nak = self.packet(17, self.psn - 3, self.aeth(NAK), back=True)
        return [sent[0], *sent[2:], TRIP, nak, TRIP, *sent[1:], TRIP, self.ack()]

    def clear_to_send(self):
        """NCCL's receiver writes to the sender's FIFO, on the same QP."""
        reth = struct.pack("!QII", 1 << 41, 0x4321, 64)
        return [self.packet(10, self.messages, reth + bytes(64), back=True, ask=True),
                self.packet(17, self.messages, struct.pack("!I", 0x1F << 24 | self.messages + 1))]

    def read(self, first, count, lose=None):
        opcodes = [13] + [14] * (count - 2) + [15]
        reth = struct.pack("!QII", (1 << 40) + first * MTU, 0x1234, count * MTU)
        return [self.packet(12, first, reth), TRIP] + [
            self.packet(opcode, first + i, self.aeth() * (opcode != 14) + bytes(MTU), back=True)
            for i, opcode in enumerate(opcodes) if i != lose]


def in_step(qps, rounds, fifo=True):
    tape = []
    for _ in range(rounds):
        tape += [frame for qp in qps if fifo for frame in qp.clear_to_send()]
        tape += [frame for turn in zip(*(qp.write() for qp in qps)) for frame in turn]
        tape += [TRIP] + [qp.ack() for qp in qps]
    return tape


def pause(quanta):
    """A switch pauses priority 3."""
    head = bytes.fromhex("0180c2000001 0200000000fa 8808 0101 0008")
    return (head + struct.pack("!6xH", quanta)).ljust(60, b"\0")


def copied(tape, copies):
    """The tape with the list copies(frame) in each frame's place."""
    return [out for item in tape for out in ([item] if isinstance(item, int) else copies(item))]


def routed(frame):
    """An untagged frame as it leaves a router."""
    if frame[12:14] == b"\x86\xdd":
        rest = frame[12:21] + bytes([frame[21] - 1]) + frame[22:]
    else:
        ends = (str(ipaddress.ip_address(frame[at:at + 4])) for at in (26, 30))
        rest = ip(*ends, 17, frame[34:], frame[15], frame[22] - 1)[12:]
    return frame[:6] + b"\2\0\0\0\0\xfa" + rest


def infiniband(frame, subnets=None):
    """An IPv4 frame's packet, with the addresses' last bytes as LIDs. `subnets` adds a GRH."""
    body, lids = frame[42:], (frame[29], frame[33])
    if subnets:
        gids = (struct.pack("!QQ", subnets[lid - 1], lid) for lid in lids)
        body = struct.pack("!IHBB16s16s", 6 << 28, len(body), 0x1B, 1, *gids) + body
    return struct.pack("!BBHHH", 0, 3 if subnets else 2, lids[1], len(body) // 4 + 2,
                       lids[0]) + body + bytes(2)


def tunneled(tape, kind):
    """The tape as a switch sends it to a collector, in one of MIRRORS."""
    numbers = itertools.count()

    def wrap(frame):
        if kind == "vxlan":
            return [udp(SWITCH, COLLECTOR, (50000, 4789), b"\x08\0\0\0\0\0\x64\0" + frame)]
        gre, erspan = map(bytes.fromhex, GRE_MIRRORS[kind])
        sequence = struct.pack("!I", next(numbers)) if erspan else b""
        return [ip(SWITCH, COLLECTOR, 47, gre + sequence + erspan + frame)]

    return copied(tape, wrap)


def stamped(tape):
    now = START
    for item in tape:
        now += item if isinstance(item, int) else US
        if isinstance(item, bytes):
            yield now, item


def pcap(tape, link=1, snap=SNAP):
    return struct.pack("<IHH4I", 0xA1B23C4D, 2, 4, 0, 0, snap, link) + b"".join(
        struct.pack("<4I", *divmod(now, SECOND), len(frame[:snap]), len(frame)) + frame[:snap]
        for now, frame in stamped(tape))


def pcapng(tape, stated, dropcounts=()):
    """`stated` goes into isb_osdrop; each frame in `dropcounts` follows one lost packet."""
    def block(kind, body, code=None, value=0):
        body += bytes(-len(body) % 4) + (struct.pack("<HHQI", code, 8, value, 0) if value else b"")
        return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)

    out = [block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)),
           block(1, struct.pack("<HHI", 1, 0, SNAP))]
    for now, frame in stamped(tape):
        where = struct.pack("<3I", 0, *divmod(now // US, 1 << 32))
        lengths = struct.pack("<II", len(frame[:SNAP]), len(frame))
        out.append(block(6, where + lengths + frame[:SNAP], 4, int(frame in dropcounts)))
    return b"".join(out) + (block(5, where, 7, stated) if stated else b"")


def sidecar(tape, lost):
    """What rcap writes beside pcap(tape)."""
    times = [now for now, _ in stamped(tape)]
    return json.dumps(dict(version=1, packets=len(times), bytes=len(pcap(tape)), first_ns=times[0],
                           last_ns=times[-1], lost=lost, recovered=False)).encode()


class Case(NamedTuple):
    """A capture and the truth about it."""
    content: bytes
    totals: dict  # has keys of the report's totals
    pairs: list = None  # the only QPs that may share a row
    worst: list = None  # the pair that comes first
    sidecar: bytes = None

    def write(self, path):
        path.write_bytes(self.content)
        if self.sidecar:
            path.with_name(path.name + ".json").write_bytes(self.sidecar)
        return path


def pairing_cases():
    qps = [Qp(n, psn=4000) for n in range(8)]
    tape = in_step(qps, 1)[-10:] + in_step(qps, 10) + qps[0].lossy()
    pairs = [qp.pair for qp in qps]
    yield "nccl-mid-stream.pcap", Case(pcap(tape), dict(LOSS, connections=8, capture_gaps=0), pairs,
                                       pairs[0])
    qps = [Qp(n, port=0xC000, psn=4000) for n in range(8)]
    tape = in_step(qps, 1, fifo=False)[-10:] + in_step(qps, 4, fifo=False)
    tape += [item for _ in range(5) for n, qp in enumerate(qps) for item in qp.clean(count=4 + n)]
    tape += qps[3].lossy() + [2 * SECOND] + qps[3].clean()
    yield "ucx-one-port.pcap", Case(pcap(tape), dict(LOSS, capture_gaps=0), pairs)
    first, second = (in_step([Qp(n) for n in range(4)], rounds) for rounds in (20, 10))
    yield "job-restart.pcap", Case(pcap(first + [20 * SECOND] + second), dict(CLEAN, connections=8))


def recorder_cases():
    one, other = Qp(0), Qp(1, (A, C))
    tape = one.clean(3) + one.write()[::3] + [TRIP, one.ack()] + one.lossy()
    yield "recorder-acked.pcap", Case(pcap(tape), dict(LOSS, capture_gaps=1))
    tape = in_step([Qp(n, port=0xC000) for n in range(4)], 10, fifo=False)
    del tape[25::42]  # the second packet of a message, five times
    yield "recorder-one-port.pcap", Case(pcap(tape), dict(CLEAN, capture_gaps=5))
    one = Qp(0)
    tape, last, later = one.clean(3), one.write(), other.clean()
    # The recorder loses last[1], and the ACK.
    tape += [last[0], *last[2:], TRIP, *later, *other.lossy(), 2 * SECOND, *other.clean()]
    totals = dict(LOSS, capture_gaps=1, capture_lost=2)
    yield "recorder-isb.pcapng", Case(pcapng(tape, 2), totals)
    yield "recorder-dropcount.pcapng", Case(pcapng(tape, 0, (last[2], later[0])), totals)
    yield "recorder-sidecar.pcap", Case(pcap(tape), totals, sidecar=sidecar(tape, 2))


def mirror_cases():
    def infiniband(frame):
        lrh = struct.pack("!BBHHH", 0, 2, frame[33], (len(frame) - 34) // 4, frame[29])
        packet = lrh + frame[42:] + bytes(2)
        stamp = struct.pack("<Q", (START // SECOND << 32) + next(numbers) * 4295)
        return [stamp + struct.pack("!BB3H", 21, 4, 16 + len(packet), 0, len(packet)) + packet]

    qp, numbers, totals = Qp(), itertools.count(), dict(LOSS, connections=1, malformed=0)
    tape = qp.clean(5) + qp.lossy() + qp.clean(5)
    yield "mirror-truncated.pcap", Case(pcap(copied(tape, lambda frame: [frame[:SNAP]])), totals)
    twice = copied(tape, lambda frame: [frame, -US // 2, routed(frame)])
    yield "mirror-twice.pcap", Case(pcap(twice), totals)
    for kind in MIRRORS:
        yield f"mirror-{kind}.pcap", Case(pcap(tunneled(tape, kind), snap=192), totals)
    yield "ibdump-erf.pcap", Case(pcap(copied(tape, infiniband), link=197, snap=65535), totals)


def fault_cases():
    sprayed, lossy, tape = Qp(0), Qp(1, (A, C)), []
    for count in [16] * 40 + [640]:  # two paths, and the odd packets' is the longer one
        sent = sprayed.write(count)
        tape += sent[::2] + sent[1::2] + [TRIP, sprayed.ack()]
    tape += lossy.clean() + lossy.lossy()
    yield "adaptive-routing.pcap", Case(pcap(tape), LOSS, worst=lossy.pair)
    dead, alive = Qp(0, psn=4000), Qp(1, (A, C))
    stuck = dead.write()
    tape = [*alive.clean(), 2 * SECOND, *stuck, *alive.clean(), TIMEOUT, *stuck,
            8 * SECOND - TIMEOUT, *alive.clean()]
    yield "dead-peer.pcap", Case(pcap(tape), dict(CLEAN, unanswered=1, retransmits=4))
    qp = Qp()
    tape = qp.read(0, 8) + qp.read(8, 8, lose=3) + [TRIP] + qp.read(11, 5) + qp.read(16, 8)
    yield "read-response-lost.pcap", Case(pcap(tape), dict(CLEAN, psn_gaps=1, retransmits=1))
    qp, tape = Qp(port=0xC000), []
    # As Wireshark reads DC: eight more bytes of base header, then RD's headers.
    for psn in range(0, 100, 2):
        sent = [qp.packet(0x44, psn + i, struct.pack("!16xI256x", qp.pair[0]), ask=True)
                for i in (0, 1)]
        nak, ack = (qp.packet(0x51, psn + i, struct.pack("!8xI", code << 24 | psn + 2 * i), True)
                    for i, code in enumerate((NAK, 0x1F)))
        tape += [sent[1], TRIP, nak, TRIP, *sent, TRIP, ack]
    yield "ucx-dc.pcap", Case(pcap(tape), dict(naks=50))


def operator_cases():
    qp, tape = Qp(), []
    for _ in range(5):
        tape += qp.write(tos=107) + [qp.packet(0x81, 0, bytes(16), True, tos=194), TRIP, qp.ack()]
        tape += [pause(0xFFFF), TRIP, pause(0)] + qp.lossy()
    totals = dict(psn_gaps=5, retransmits=10, naks=5, cnps=5, ecn_ce=20, pfc_frames=10)
    yield "rules-input.pcap", Case(pcap(tape), totals)
    # D is slow to acknowledge, and the traffic with C has DSCP 0.
    qps = [Qp(n, (A, host), tos=2 if host == C else 106)
           for n, host in enumerate((B, B, C, C, D, D))]
    tape = [item for _ in range(10) for qp in qps
            for item in qp.clean(delay=(400 if D in qp.hosts else 20) * US - US)]
    tape += [pause(0xFFFF), 99 * US] * 10 + [pause(0), 1000 * US, pause(1000), 1000 * US]
    yield "slow-host.pcap", Case(pcap(tape + qps[0].clean()), dict(CLEAN, connections=6))


@functools.lru_cache(maxsize=None)
def cases():
    """Each Case, by the name for its file."""
    return dict(itertools.chain(pairing_cases(), recorder_cases(), mirror_cases(), fault_cases(),
                                operator_cases()))
