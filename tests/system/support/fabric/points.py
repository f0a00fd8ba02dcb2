"""Reliable connections that pass several capture points and lose packets on the way.

The requester goes back N, after a NAK or a timeout. What each point saw is kept with true times;
capture() then gives it a clock of its own.
"""

import collections
import random
import struct

import rdma_fabrics as fabrics
from rdma_fabrics import NAK, SECOND, SNAP, START, US

HOP, TURN, TIMEOUT = 4 * US, 2 * US, 16_000 * US


class Path:
    """One QP. Its first point is on the requester, and its last on the responder."""

    def __init__(self, points, qp=None, routed=True, seed=0, start=0):
        self.points, self.qp, self.routed = points, qp or fabrics.Qp(), routed
        self.random, self.now = random.Random(seed), START + start
        self.seen = collections.defaultdict(list)
        self.lost = collections.Counter()  # by (source, destination, from, to)
        self.naks = self.resent = self.sent = 0

    def travel(self, frame, now, drop=None, back=False):
        """`drop` is the number of the last point to see it. Returns when it arrives, or None."""
        points = self.points[::-1] if back else self.points
        self.sent += 1
        for number, point in enumerate(points):
            self.seen[point].append((now, frame))
            if number == drop:
                hosts = self.qp.hosts[::-1] if back else self.qp.hosts
                self.lost[(*hosts, point, points[number + 1])] += 1
                return None
            frame = fabrics.routed(frame) if self.routed else frame
            now += HOP + self.random.randrange(300)
        return now - HOP

    def write(self, count=6, drops=(), drop_ack=None):
        """Each of `drops` is for one try, and maps packets to where they are dropped."""
        frames, tries = self.qp.write(count), list(drops)
        first_psn, start, expected = self.qp.psn - count, 0, 0
        while True:
            dropped, answer = tries.pop(0) if tries else {}, None
            for number in range(start, count):
                self.now += US
                arrival = self.travel(frames[number], self.now, dropped.get(number))
                if arrival and number > expected and not answer:
                    nak = self.qp.packet(17, first_psn + expected, self.qp.aeth(NAK), back=True)
                    answer = self.travel(nak, arrival + TURN, back=True)
                    self.naks += 1
                expected += bool(arrival) and number == expected
            if answer:
                start = expected
            elif expected == count:
                answer, drop_ack = self.travel(self.qp.ack(), arrival + TURN, drop_ack, True), None
                if answer:
                    self.now = answer + TURN
                    return self
            self.now = max(self.now, answer or self.now + TIMEOUT) + TURN
            self.resent += count - start

    def run(self, messages, loss=0.0, pause=0):
        """`loss` is the share of the messages that lose one to three packets.

        The first loses none: a capture is not known to be running before its first packet.
        """
        for _ in range(messages):
            drops = {}
            if self.sent and self.random.random() < loss:
                drops = {number: self.random.randrange(len(self.points) - 1)
                         for number in self.random.sample(range(6), self.random.randint(1, 3))}
            self.write(drops=[drops])
            self.now += pause
        return self


def capture(paths, point, lead=0, drift=0.0):
    """What a point saw, as (stamp, frame), by a clock that is `lead` ns ahead."""
    seen = sorted((item for path in paths for item in path.seen[point]), key=lambda item: item[0])
    return [(now + lead + int((now - START) * drift), frame) for now, frame in seen]


def pcap(records, snap=SNAP, nano=True, linktype=1):
    magic, tick = (0xA1B23C4D, 1) if nano else (0xA1B2C3D4, US)
    return struct.pack("<IHH4I", magic, 2, 4, 0, 0, snap, linktype) + b"".join(
        struct.pack("<4I", now // SECOND, now % SECOND // tick, len(frame[:snap]), len(frame))
        + frame[:snap] for now, frame in records)
