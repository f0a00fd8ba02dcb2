"""Builds pcapng blocks, sharing nothing with rcap. A file is their concatenation."""

import struct

from pcapfile import ETHERNET

IN, OUT = 1, 2


class Blocks:
    """The blocks of one byte order."""

    def __init__(self, order="<"):
        self.order = order

    def pack(self, layout, *values):
        return struct.pack(self.order + layout, *values)

    def block(self, kind, body, options=()):
        def padded(data):
            return data + bytes(-len(data) % 4)

        body = padded(body) + b"".join(self.pack("HH", code, len(value)) + padded(value)
                                       for code, value in options if value)
        return self.pack("II", kind, len(body) + 12) + body + self.pack("I", len(body) + 12)

    def section(self):
        return self.block(0x0A0D0D0A, self.pack("IHHq", 0x1A2B3C4D, 1, 0, -1))

    def interface(self, name="", linktype=ETHERNET, digits=9):
        return self.block(1, self.pack("HHI", linktype, 0, 0),
                          [(2, name.encode()), (9, bytes([digits]))])

    def packet(self, interface, ticks, data, direction=0, wirelen=0):
        head = self.pack("5I", interface, *divmod(ticks, 1 << 32), len(data), wirelen or len(data))
        return self.block(6, head + data, [(2, direction and self.pack("I", direction))])
