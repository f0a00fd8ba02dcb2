"""What the mirror sends: short connections in tunnels, some of them doubled and in fragments.

Packets are numbered. A block of them holds one whole connection for each lane, and each connection
has addresses of its own. A lane always travels the same way, so it stays on one queue.
"""

import struct
from typing import NamedTuple

import frames
import tunnels
from frames import TCP, UDP
from tests.soak import stream

SYN, FIN, ACK = 0x02, 0x01, 0x10
SPARK_PORT, SPARK_EVERY_BLOCKS = 9, 5


class Lane(NamedTuple):
    tunnel: str  # of tunnels.KINDS, or None
    outer_version: int
    version: int
    protocol: int
    size: int
    copies: int = 1
    is_fragmented: bool = False  # the inner datagrams; a size over 1,400 fragments the tunnel


LANES = [Lane("vxlan", 4, 4, TCP, 600), Lane("vxlan", 4, 4, TCP, 1500, copies=2),
         Lane("vxlan", 6, 6, TCP, 1500), Lane("vxlan", 4, 4, UDP, 600, 2, is_fragmented=True),
         Lane("geneve", 4, 6, UDP, 100, copies=2), Lane("geneve-ip", 6, 4, TCP, 600, copies=2),
         Lane("geneve", 6, 4, UDP, 1500, copies=2), Lane("gre", 4, 4, TCP, 100, copies=3),
         Lane("gre-ip", 4, 6, UDP, 600), Lane("erspan-2", 4, 4, TCP, 600, copies=2),
         Lane("erspan-3", 4, 4, UDP, 1500), Lane("tzsp", 4, 4, TCP, 100),
         Lane("ipip", 4, 6, UDP, 600, is_fragmented=True), Lane(None, 0, 4, TCP, 600, copies=2),
         Lane(None, 0, 6, TCP, 100), Lane(None, 0, 4, UDP, 600, is_fragmented=True)]
TURNS = 8
BLOCK = len(LANES) * TURNS


class Packet(NamedTuple):
    """As it must come out of decap."""

    frame: bytes
    header_bytes: int
    sender: bytes
    is_fragment_later: bool
    flags: int
    is_spark: bool
    pieces: list  # the frames of each copy, if the tunnel was fragmented
    wire: list


def lane_of(number):
    return LANES[number % len(LANES)]


def connection_of(number):
    return number // BLOCK, number % len(LANES)


def numbers_of(connection):
    block, lane = connection
    return range(block * BLOCK + lane, (block + 1) * BLOCK, len(LANES))


def address(number, is_server):
    block, lane = connection_of(number)
    last = struct.pack("!BHB", 11 + is_server, block % 65536, lane)
    return last if lane_of(number).version == 4 else b"\xfd\x01" + bytes(10) + last


def make_packet(number):
    """The client sends six packets and the server two. Each has its own size, and so headers."""
    lane, turn = lane_of(number), number % BLOCK // len(LANES)
    is_reply = turn in ((2, 3) if lane.is_fragmented else (1, 4))
    is_later = lane.is_fragmented and turn % 2 == 1
    flags = {0: SYN, 1: SYN | ACK, TURNS - 1: FIN | ACK}.get(turn, ACK) * (lane.protocol == TCP)
    sparks = number % (SPARK_EVERY_BLOCKS * BLOCK) in numbers_of((2, 0))
    ports = [40000, SPARK_PORT if sparks else frames.PORT][::-1 if is_reply else 1]
    ends = address(number, is_reply), address(number, not is_reply)

    datagram = number - is_later * len(LANES)
    size = lane.size * (1 + lane.is_fragmented) - 80 + datagram % BLOCK // len(LANES)
    body = frames.transport(lane.protocol, *ports, frames.payload(datagram, size), flags)
    frame = frames.ip_frame(lane.version, lane.protocol, body, *ends)
    header_bytes = 14 + (20 if lane.version == 4 else 40)
    if lane.is_fragmented:
        middle = len(body) // 16 * 8
        frame = tunnels.fragment(frame, 1 + turn // 2, *((middle,) if is_later else (0, middle)))
        header_bytes += 8 * (lane.version == 6)
    header_bytes += 0 if is_later else 20 if lane.protocol == TCP else 8

    wrapped, pieces = frame, []
    if lane.tunnel:
        wrap, _, is_ip_only = tunnels.KINDS[lane.tunnel]
        wrapped = wrap(frame, version=lane.outer_version)
        frame = tunnels.rewrapped(frame) if is_ip_only else frame
    if lane.size > 1400:
        pieces = [tunnels.fragments(wrapped, 1 + (2 * number + copy) % 0xFFFF, 1200)
                  [::-1 if turn % 3 == 2 else 1] for copy in range(lane.copies)]
    wire = sum(pieces, []) or [wrapped] * lane.copies
    return Packet(frame, header_bytes, ends[0], is_later, flags, sparks and not turn, pieces, wire)


class Piece(NamedTuple):
    """A fragment of a tunnel, which decap has passed on as it came."""

    number: int
    copy: int
    index: int


def number_of(key):
    return key.number if isinstance(key, Piece) else key


def piece_start(frame):
    """The headers that tell one Piece from all others."""
    return frame[:34 if frame[12] == 0x08 else 62]


class Traffic(stream.Traffic):
    """Remembers what it sent, and knows each frame again by its key: a number, or a Piece."""

    frames_per_tick, flood_frames = len(LANES) // 2, 12 * BLOCK

    def __init__(self, link):
        self.packets, self.keys, self.drops_due = {}, {}, 0
        super().__init__(link)

    def open_sender(self):
        return self.link.far.packet_socket(self.link.far_interface)

    def names(self, number):
        packet = self.packets[number]
        yield packet.frame[:packet.header_bytes], number
        for copy, pieces in enumerate(packet.pieces):
            for index, piece in enumerate(pieces):
                yield piece_start(piece), Piece(number, copy, index)

    def send(self, count):
        with self.lock:
            numbers = range(self.sent, self.sent + count)
            for number in numbers:
                packet = make_packet(number)
                if self.drops_due and len(packet.pieces) == 1:
                    self.drops_due -= 1
                    packet.wire.pop(number // BLOCK % 2)
                self.packets[number] = packet
                self.keys.update(self.names(number))
            for number in numbers:
                for frame in self.packets[number].wire:
                    self.sender.send(frame)
            self.sent += count
            return numbers

    def drop_a_fragment(self):
        with self.lock:
            self.drops_due += 1

    def hold(self):
        """Ends the connections first, so that none spans two stretches."""
        with self.lock:
            self.send(-self.sent % BLOCK)
            return super().hold()

    def forget(self, before):
        with self.lock:
            for number in [number for number in self.packets if number < before]:
                for name, key in self.names(number):
                    if self.keys.get(name) == key:
                        del self.keys[name]
                del self.packets[number]

    def frame(self, key):
        packet = self.packets[number_of(key)]
        return packet.pieces[key.copy][key.index] if isinstance(key, Piece) else packet.frame

    def identify(self, record, headers_only=False):
        """The key of a record, which must be right to the byte."""
        key = next((self.keys[record.data[:size]] for size in (34, 42, 54, 62, 70, 74)
                    if record.data[:size] in self.keys), None)
        assert key is not None, f"this was never sent, or long ago: {record.data[:96].hex()}"
        frame, kept = self.frame(key), None
        if headers_only:
            kept = len(record.data) if isinstance(key, Piece) else self.packets[key].header_bytes
        assert (record.data, record.wirelen) == (frame[:kept], len(frame)), f"{key} is {record}"
        return key

    def close(self):
        super().close()
        self.sender.close()
