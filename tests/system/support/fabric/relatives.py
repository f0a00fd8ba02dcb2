"""Seeded relatives of the cases in rdma_fabrics: other sizes, orders, addresses and mirrors.

A story adds traffic to a Fabric, and says what is then true. Real loss is mixed into each.
"""

import random
import struct
from collections import Counter

import frames
import rdma_fabrics as fabrics
from rdma_fabrics import NAK, SECOND, TIMEOUT, TRIP, US, Qp, in_step

STORIES = {}


class Fabric:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        pattern = rng.choice(["198.51.100.{}", "198.51.100.{}", "2001:db8::{}"])
        self.hosts = [pattern.format(n) for n in rng.sample(range(1, 200), 12)]
        self.first_psn = 4 * rng.choice([0, rng.randrange(1 << 21), (1 << 22) - rng.randint(1, 9)])
        self.numbers = iter(rng.sample(range(0x10, 0x4000), 400))
        self.tape, self.pairs = [], []
        self.totals = Counter(fabrics.CLEAN, capture_gaps=0, rnr_naks=0, cnps=0, malformed=0)
        self.findings = set()  # (kind, host) of those that must be there
        self.lost = []  # the frames that follow each packet that the recorder says it lost

    def qp(self, ends=(0, 1), port=None, like=None, **fields):
        qp = Qp(hosts=[self.hosts[end] for end in ends], **{"psn": self.first_psn, **fields})
        qp.pair = like.pair if like else [next(self.numbers), next(self.numbers)]
        qp.port = port or fabrics.linux_port(*qp.pair)
        self.pairs.append(sorted(qp.pair))
        return qp

    def qps(self, low, high, **fields):
        return [self.qp(**fields) for _ in range(self.rng.randint(low, high))]

    def lose(self, qps):
        """The fabric loses a packet, up to three times, and the QP goes on."""
        for qp in self.rng.choices(qps, k=self.rng.randint(1, 3)):
            self.tape += qp.lossy() + qp.clean()
            self.totals.update(fabrics.LOSS)

    def bystander(self):
        """A QP between two other hosts, with real loss."""
        qp = self.qp((10, 11))
        self.tape += qp.clean(2)
        self.lose([qp])
        return qp

    def shuffled(self, items):
        return self.rng.sample(items, len(items))

    def rounds(self, qps, count):
        """In step, but the QPs take turns in any order."""
        fifo = self.rng.random() < 0.5
        return [item for _ in range(count) for item in in_step(self.shuffled(qps), 1, fifo)]


def story(tell):
    STORIES[tell.__name__] = tell
    return tell


@story
def joined_late(fabric):
    qps = fabric.qps(2, 32)
    first = in_step(qps, 1)
    fabric.tape += first[fabric.rng.randrange(len(first)):] + in_step(fabric.shuffled(qps), 4)
    fabric.lose(qps)
    fabric.totals["connections"] = len(qps)


@story
def one_port(fabric):
    qps = fabric.qps(2, 12, port=0xC000)
    first = in_step(qps, 1, fifo=False)
    fabric.tape += first[fabric.rng.randrange(len(first)):] + in_step(qps, 3, fifo=False)
    for _ in range(fabric.rng.randint(0, 4)):
        for qp in fabric.shuffled(qps):
            fabric.tape += qp.clean(count=fabric.rng.randint(2, 12))
    fabric.lose(qps)
    fabric.tape += [2 * SECOND] + qps[0].clean()


@story
def ports_differ_by_direction(fabric):
    """Soft-RoCE hashes its own QP number alone."""
    qps = fabric.qps(2, 8)
    for _ in range(5):
        for qp in fabric.shuffled(qps):
            fabric.tape += qp.write()
        for qp in fabric.shuffled(qps):
            qp.port ^= 0x155
            fabric.tape.append(qp.ack())
            qp.port ^= 0x155
    fabric.bystander()


@story
def restarted(fabric):
    qps = fabric.qps(1, 6)
    jobs = fabric.rng.randint(2, 3)
    for _ in range(jobs):
        fabric.tape += fabric.rounds(qps, fabric.rng.randint(3, 30))
        fabric.lose(qps)
        fabric.tape.append(fabric.rng.choice([SECOND // 3, 3 * SECOND, 20 * SECOND, 600 * SECOND]))
        qps = [fabric.qp(like=qp, psn=0) for qp in qps]
    fabric.totals["connections"] = jobs * len(qps)


@story
def idle_for_long(fabric):
    qps = fabric.qps(1, 6)
    fabric.tape += in_step(qps, 3) + [fabric.rng.randint(2, 600) * SECOND] + in_step(qps, 3)
    fabric.lose(qps)
    fabric.totals["connections"] = len(qps)


@story
def recorder_loses_silently(fabric):
    qps = fabric.qps(1, 6, port=fabric.rng.choice([None, 0xC000]))
    fabric.tape += in_step(qps, 2, fifo=False)
    for _ in range(fabric.rng.randint(1, 8)):
        sent, victim = {qp: qp.write(8) for qp in qps}, fabric.rng.choice(qps)
        del sent[victim][fabric.rng.randint(0, 3):fabric.rng.randint(4, 7)]
        fabric.tape += [frame for qp in qps for frame in sent[qp]] + [TRIP]
        fabric.tape += [qp.ack() for qp in qps]
        fabric.totals["capture_gaps"] += 1
    fabric.tape += in_step(qps, 2, fifo=False)
    fabric.lose(qps)


@story
def recorder_states_its_loss(fabric):
    """Each victim loses a request and its last ACK."""
    other = fabric.bystander()
    for qp in fabric.qps(1, 4, ends=(0, 2)):
        fabric.tape += qp.clean(3)
        last, later = qp.write(), other.clean()
        fabric.tape += [last[0], *last[2:], TRIP, *later]
        fabric.lost += [last[2], later[0]]
        fabric.totals.update(capture_gaps=1, capture_lost=2)
    fabric.lose([other])
    fabric.tape += [2 * SECOND] + other.clean()


@story
def stated_loss_hides_no_dead_peer(fabric):
    recorder_states_its_loss(fabric)
    dead_peer(fabric)


@story
def reordered(fabric):
    qps = fabric.qps(1, 4)
    fabric.tape += in_step(qps, 1, fifo=False)
    for qp in fabric.rng.choices(qps, k=12):
        sent = qp.write(fabric.rng.choice([3, 8, 16, 64, 300]))
        paths, depth = fabric.rng.randint(2, 8), fabric.rng.choice([2, 10, 50, 300])
        delays = [fabric.rng.uniform(0, depth) for _ in range(paths)]
        order = sorted(range(len(sent)), key=lambda n: n + fabric.rng.choice(delays))
        fabric.tape += [sent[n] for n in order] + [TRIP, qp.ack()]
    fabric.lose(qps)


@story
def dead_peer(fabric):
    alive, rng = fabric.bystander(), fabric.rng
    qps = fabric.qps(1, 4, ends=(0, 3), port=rng.choice([None, 0xC000]))
    fabric.tape += in_step(qps, rng.choice([0, 3]), fifo=False)
    stuck = [frame for qp in qps for frame in qp.write()]
    retries, timeout = rng.randint(1, 7), rng.choice([TIMEOUT, TIMEOUT >> 2, TIMEOUT >> 6])
    fabric.tape += stuck + [item for _ in range(retries) for item in (timeout, *stuck)]
    fabric.tape += [2 * SECOND] + alive.clean()
    fabric.totals.update(unanswered=len(qps), retransmits=retries * len(stuck))
    fabric.findings.add(("dead_peer", fabric.hosts[3]))


@story
def ends_in_flight(fabric):
    fabric.bystander()
    fabric.tape += in_step(fabric.qps(1, 8), 5)[:-fabric.rng.randint(1, 9)]


@story
def one_direction(fabric):
    """The mirror has only what one host sends."""
    qp, other = fabric.qp(), fabric.bystander()
    for _ in range(5):
        fabric.tape += qp.write() + [fabric.rng.choice([TRIP, 2 * SECOND])]
    fabric.tape += other.clean()


@story
def timed_out(fabric):
    """The ACK is lost, and the same packets come again."""
    qp = fabric.qp()
    fabric.tape += qp.clean(3)
    for _ in range(fabric.rng.randint(1, 3)):
        sent = qp.write()
        fabric.tape += [*sent, TIMEOUT >> fabric.rng.choice([0, 6, 12]), *sent, TRIP, qp.ack()]
        fabric.totals["retransmits"] += 4
    fabric.lose([qp])


@story
def peer_comes_back(fabric):
    qp = fabric.qp()
    fabric.tape += qp.clean(3)
    sent, retries = qp.write(), fabric.rng.randint(2, 6)
    fabric.tape += sent + [TIMEOUT, *sent] * retries + [TRIP, qp.ack()]
    fabric.totals["retransmits"] += 4 * retries
    fabric.lose([qp])


@story
def nak_is_lost(fabric):
    """Before the capture point, so the sender times out. Or else only the recorder misses it."""
    qps = fabric.qps(1, 4, port=fabric.rng.choice([None, 0xC000]))
    fabric.tape += in_step(qps, 3, fifo=False)
    for qp in fabric.rng.choices(qps, k=3):
        sent = qp.write()
        fabric.tape += [sent[0], *sent[2:], fabric.rng.choice([2 * TRIP, TIMEOUT]), *sent[1:], TRIP,
                        qp.ack(), *qp.clean()]
        fabric.totals.update(psn_gaps=1, retransmits=2)
    fabric.lose(qps)


@story
def lost_amid_reordering(fabric):
    """The responder takes packets in any order, and in the end refuses the one true gap."""
    qp, rng = fabric.qp(), fabric.rng
    fabric.tape += qp.clean(2)
    for _ in range(rng.randint(1, 4)):
        sent = qp.write(rng.choice([8, 32, 100]))
        lost = rng.randrange(1, len(sent) - 1)
        order = sorted(range(len(sent)), key=lambda n: n + rng.uniform(0, 6))
        nak = qp.packet(17, qp.psn - len(sent) + lost, qp.aeth(NAK), back=True)
        fabric.tape += [sent[n] for n in order if n != lost]
        fabric.tape += [5 * TRIP, nak, TRIP, *sent[lost:], TRIP, qp.ack()]
        fabric.totals.update(psn_gaps=1, naks=1, retransmits=len(sent) - lost - 1)


@story
def lost_after_the_mirror(fabric):
    """The same packets come again at once, after a NAK or an RNR NAK."""
    qp = fabric.qp()
    fabric.tape += qp.clean(3)
    for _ in range(fabric.rng.randint(1, 4)):
        sent = qp.write()
        fabric.tape += sent
        if fabric.rng.random() < 0.5:
            nak = qp.packet(17, qp.psn - 3, qp.aeth(NAK), back=True)
            fabric.tape += [5 * US, nak, 5 * US, *sent[1:]]
            fabric.totals.update(naks=1, retransmits=3)
        else:
            not_ready = qp.packet(17, qp.psn - 1, b"\x21" + qp.aeth(NAK)[1:], back=True)
            times = fabric.rng.randint(1, 3)
            fabric.tape += [5 * US, not_ready, 10 * US, sent[3]] * times
            fabric.totals.update(rnr_naks=times, retransmits=times)
        fabric.tape += [TRIP, qp.ack()]


@story
def congested(fabric):
    """One QP's CNPs are all alike, and so are a switch's pauses."""
    qp, times = fabric.bystander(), fabric.rng.randint(2, 20)
    notice = qp.packet(0x81, 0, bytes(16), back=True, tos=194)
    for _ in range(times):
        fabric.tape += [*qp.write(tos=107), notice, fabrics.pause(0xFFFF), 50 * US, qp.ack()]
    fabric.totals.update(cnps=times, ecn_ce=4 * times, pfc_frames=times)


@story
def read_response_lost(fabric):
    qp, rng = fabric.qp(), fabric.rng
    psn = qp.psn + 8
    fabric.tape += qp.read(qp.psn, 8)
    for _ in range(rng.randint(1, 4)):
        count = rng.randint(4, 40)
        lost = rng.randrange(count - 1)
        fabric.tape += qp.read(psn, count, lose=lost) + [TRIP] + qp.read(psn + lost, count - lost)
        fabric.tape += qp.read(psn + count, 4)
        psn += count + 4
        fabric.totals.update(psn_gaps=1, retransmits=1)
    fabric.bystander()


@story
def recorder_misses_read_responses(fabric):
    """The requester does not ask again, so it had them."""
    qp, psn = fabric.qp(), fabric.first_psn
    for lost in [None, *fabric.rng.choices(range(1, 7), k=3), None, None]:
        fabric.tape += qp.read(psn, 8, lose=lost)
        fabric.totals["capture_gaps"] += lost is not None
        psn += 8
    fabric.bystander()


@story
def dynamically_connected(fabric):
    """Several senders share one target QP."""
    target = fabric.qp(port=0xC000)
    senders = [fabric.qp(port=0xC000, psn=fabric.rng.randrange(1000)) for _ in range(3)]
    for qp in fabric.rng.choices(senders, k=30):
        qp.pair[1] = target.pair[1]
        fabric.pairs.append(sorted(qp.pair))
        sent = qp.packet(0x44, qp.psn, struct.pack("!16xI256x", qp.pair[0]), ask=True)
        nak, ack = (qp.packet(0x51, qp.psn, struct.pack("!8xI", code << 24 | qp.psn), back=True)
                    for code in (NAK, 0x1F))
        is_refused = fabric.rng.random() < 0.3
        fabric.tape += [nak, TRIP] * is_refused + [sent, TRIP, ack]
        fabric.totals["naks"] += is_refused
        qp.psn += 1
    fabric.bystander()


def star(fabric, delays_us, tos):
    """One host's capture. The dicts give what differs for some of its peers."""
    rng, base_us = fabric.rng, fabric.rng.randint(5, 30)
    qps = {peer: fabric.qps(1, 3, ends=(0, peer), tos=tos.get(peer, 106))
           for peer in range(1, rng.randint(4, 9))}
    for _ in range(rng.randint(10, 20)):
        for peer in fabric.shuffled(list(qps)):
            delay = (base_us + delays_us.get(peer, 0)) * US
            for qp in qps[peer]:
                fabric.tape += qp.clean(delay=round(delay * rng.uniform(0.7, 1.3)))
    return qps


@story
def slow_host(fabric):
    qps = star(fabric, {2: fabric.rng.randint(200, 5000)}, {})
    fabric.lose(qps[1])
    fabric.findings.add(("slow_host", fabric.hosts[2]))


@story
def wrong_priority(fabric):
    qps = star(fabric, {}, {2: fabric.rng.choice([2, 42])})
    fabric.tape += [fabrics.pause(100), TRIP] * fabric.rng.randint(0, 1)
    fabric.lose(qps[1])
    fabric.findings.add(("wrong_priority", fabric.hosts[2]))


@story
def all_to_all(fabric):
    """A mirror of many hosts: two are slow, and one has the wrong priority."""
    rng = fabric.rng
    qps = [fabric.qp((one, other), tos=2 if 5 in (one, other) else 106)
           for one in range(10) for other in range(10) if one != other]
    delays_us = {host: rng.randint(5, 15) for host in fabric.hosts}
    for slow in fabric.hosts[2:4]:
        delays_us[slow] = rng.randint(150, 2000)
        fabric.findings.add(("slow_host", slow))
    for qp in fabric.shuffled(qps * 4):
        fabric.tape += qp.clean(count=2, delay=delays_us[qp.hosts[1]] * rng.randint(700, 1300))
    fabric.findings.add(("wrong_priority", fabric.hosts[5]))
    fabric.lose(qps)


def doubled(tape, lag_ns, *copies):
    """Each frame and, within lag_ns, each copy(frame). A switch does not forward a pause."""
    times = list(fabrics.stamped(tape))
    times += [(now + lag_ns // share, copy(frame)) for now, frame in times
              for share, copy in enumerate(copies, 1) if frame[12:14] != b"\x88\x08"]
    tape, before = [], fabrics.START
    for now, frame in sorted(times, key=lambda pair: pair[0]):
        tape += [now - before - US, frame]
        before = now
    return tape


def cooked(frame):
    """As `-i any` gives it."""
    return struct.pack("!HHH6s2x", 0, 1, 6, frame[6:12]) + frame[12:]


def write_stated(fabric, path):
    form = fabric.rng.choice(["isb", "dropcount", "both", "sidecar"])
    if form == "sidecar":
        sidecar = fabrics.sidecar(fabric.tape, len(fabric.lost))
        fabrics.Case(fabrics.pcap(fabric.tape), {}, sidecar=sidecar).write(path)
    else:
        path.write_bytes(fabrics.pcapng(fabric.tape, len(fabric.lost) * (form != "dropcount"),
                                        fabric.lost * (form != "isb")))
    return form


def write_mirrored(fabric, path):
    rng, tape, ways = fabric.rng, fabric.tape, []

    def chosen(name, share):
        ways.extend([name] * (rng.random() < share))
        return name in ways

    lag_ns = rng.choice([200, 1500, 4500])
    if chosen(f"routed copies after {lag_ns} ns", 0.15):
        tape = doubled(tape, lag_ns, fabrics.routed)
    elif chosen(f"equal copies after {lag_ns} ns", 0.15):
        tape = doubled(tape, lag_ns, bytes)
    elif chosen(f"both copies within {lag_ns} ns", 0.1):
        tape = doubled(tape, lag_ns, fabrics.routed, bytes)
    if chosen("tagged", 0.3):
        tape = fabrics.copied(tape, lambda frame: [
            frame if frame[12:14] == b"\x88\x08" else frames.tagged(frame, 100)])
    if chosen("cut", 0.2):
        tape = fabrics.copied(tape, lambda frame: [frame[:fabrics.SNAP]])
    if chosen(kind := rng.choice(fabrics.MIRRORS), 0.3):
        path.write_bytes(fabrics.pcap(fabrics.tunneled(tape, kind), snap=256))
    elif chosen("cooked", 0.15):
        path.write_bytes(fabrics.pcap(fabrics.copied(tape, lambda frame: [cooked(frame)]), 113))
    elif chosen("in microseconds", 0.3):
        path.write_bytes(fabrics.pcapng(tape, 0))
    else:
        path.write_bytes(fabrics.pcap(tape))
    return ", ".join(ways)


def write(name, seed, path):
    """Writes a story's capture. Returns its Fabric, and in words how it was recorded."""
    fabric = Fabric(f"{name} {seed}")
    STORIES[name](fabric)
    return fabric, (write_stated if fabric.lost else write_mirrored)(fabric, path)


def mistakes(fabric, report):
    """Where the report differs from the truth."""
    totals = report["totals"]
    wrong = [f"{key} is {totals[key]}, not {value}" for key, value in fabric.totals.items()
             if totals[key] != value]
    rows = ([end["qp"] for end in connection["ends"]] for connection in report["connections"])
    wrong += [f"false pair {row}" for row in rows
              if None not in row and sorted(row) not in fabric.pairs]
    found = {(each["kind"], each["host"]) for each in report.get("findings", [])}
    wrong += [f"no finding {each}" for each in fabric.findings - found]
    kinds = "dead_peer", "slow_host", "wrong_priority"
    return wrong + [f"false finding {each}" for each in found - fabric.findings
                    if each[0] in kinds and not (each[0] == "slow_host" and totals["rnr_naks"])]
