"""Reads and writes classic pcap, sharing nothing with rcap. The reader rejects any flaw."""

import itertools
import struct
from pathlib import Path
from typing import NamedTuple

MAGIC_MICRO, MAGIC_NANO = 0xA1B2C3D4, 0xA1B23C4D
ETHERNET = 1
SNAPLEN_MAX = 262144
EPOCH_NS = 1_700_000_000 * 10**9


class Malformed(AssertionError):
    pass


class Record(NamedTuple):
    time_ns: int
    data: bytes
    wirelen: int


class Pcap(NamedTuple):
    nano: bool
    snaplen: int
    linktype: int
    records: list

    @property
    def frames(self):
        return [record.data for record in self.records]

    @property
    def times_ns(self):
        return [record.time_ns for record in self.records]

    @property
    def out_of_order(self):
        """How many records are older than one before them: what rcap counts as `late`."""
        return sum(time_ns < newest_ns for time_ns, newest_ns in
                   zip(self.times_ns, itertools.accumulate(self.times_ns, max)))


def read(path, growing=False):
    """With growing, the file may end anywhere, and its whole records are returned."""
    return parse(Path(path).read_bytes(), path, growing)


def parse(blob, path, growing=False):
    if len(blob) < 24:
        if growing:
            return Pcap(False, 0, 0, [])
        raise Malformed(f"{path}: {len(blob)} bytes are no file header")
    order = "<" if blob[3] == 0xA1 else ">"
    magic, *version, zone, accuracy, snaplen, linktype = struct.unpack_from(order + "IHHiIII", blob)
    if magic not in (MAGIC_MICRO, MAGIC_NANO) or version != [2, 4] or zone or accuracy:
        raise Malformed(f"{path}: bad file header {blob[:24].hex()}")

    tick_ns = 1 if magic == MAGIC_NANO else 1000
    header = struct.Struct(order + "IIII")
    records, offset = [], 24
    while offset + header.size <= len(blob):
        seconds, ticks, caplen, wirelen = header.unpack_from(blob, offset)
        if ticks * tick_ns >= 10**9 or not 0 < caplen <= min(wirelen, snaplen):
            raise Malformed(f"{path}: bad record at byte {offset}: time {seconds}.{ticks}, "
                            f"{caplen} of {wirelen} bytes, snap length {snaplen}")
        end = offset + header.size + caplen
        if end > len(blob):
            break
        records.append(Record(seconds * 10**9 + ticks * tick_ns, blob[end - caplen:end], wirelen))
        offset = end
    if offset != len(blob) and not growing:
        raise Malformed(f"{path}: torn record at byte {offset} of {len(blob)}")
    return Pcap(magic == MAGIC_NANO, snaplen, linktype, records)


def write(path, packets, nano=True, snaplen=SNAPLEN_MAX, linktype=ETHERNET, order="<"):
    """Each packet is a Record, or bare bytes, which are stamped a microsecond apart."""
    with open(path, "wb") as file:
        magic = MAGIC_NANO if nano else MAGIC_MICRO
        file.write(struct.pack(order + "IHHiIII", magic, 2, 4, 0, 0, snaplen, linktype))
        for i, packet in enumerate(packets):
            if not isinstance(packet, Record):
                packet = Record(EPOCH_NS + i * 1000, packet, len(packet))
            seconds, ns = divmod(packet.time_ns, 10**9)
            file.write(struct.pack(order + "IIII", seconds, ns if nano else ns // 1000,
                                   len(packet.data), packet.wirelen) + packet.data)
    return path
