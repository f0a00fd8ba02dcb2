"""Says where each packet of a stretch must be, from what was sent and what the manual promises.

The output `all` is judged against the wire, and the others against `all`. What an output holds is
a list of pairs: a packet's key and its time, or for the feed its target.
"""

import dataclasses
from collections import Counter, defaultdict

import flowfiles
import frames
import tunnels
from tests.soak import ledger
from tests.soak.mirror import rules, traffic
from tests.soak.mirror.rules import ALL, FEED, STARTS, STORM
from tests.soak.mirror.traffic import FIN, SYN, Piece, number_of

IN_TIME_NS = 90 * 10**6  # decap waits 100 ms for a fragment
STAGE_COUNTS = ["decapsulated", "reassembled", "unassembled", "duplicates"]
NEVER = ["reassembly_full", "tunnel_malformed", "tunnel_too_deep", "tunnel_unfit", "dedup_full"]


def counts_of(stats):
    counts = ledger.counts_of(stats)
    counts.update({key: stats[key] for key in STAGE_COUNTS + NEVER})
    counts["cut_off"] = stats["outputs"][STARTS]["cut_off"]
    counts.update({key: stats["outputs"][STORM][key] for key in ("fired", "expired")})
    counts["offered"] = sum(stats["outputs"][STORM][key] for key in ("held", "expired", "matched"))
    for target in stats["outputs"][FEED]["targets"]:
        name = target["name"].rpartition("/")[2]
        counts.update({(name, "written"): target["written"],
                       (name, "lost"): sum(target["lost"].values())})
    return counts


@dataclasses.dataclass
class Stretch(ledger.Stretch):
    commands: int = 0  # of `rcap trigger`
    windows: list = dataclasses.field(default_factory=list)  # of the files that those led to
    # A window may span stretches. These are what `all` and the trigger had in the last seconds.
    earlier: dict = dataclasses.field(default_factory=lambda: defaultdict(list))
    on_disk: set = None  # after a power cut, what the open file of STARTS still held


def some(keys):
    ordered = sorted(keys, key=number_of)
    return f"{len(ordered)} {ordered if len(ordered) < 9 else [*ordered[:4], '...', *ordered[-4:]]}"


class Oracle:
    def __init__(self, stretch, sent):
        self.stretch, self.counts, self.sent, self.packets = (
            stretch, stretch.counts, sent, sent.packets)
        self.numbers = range(stretch.first, stretch.end)
        self.times = dict(stretch.found[ALL])
        self.pieces = [key for key in self.times if isinstance(key, Piece)]

    def keys(self, name):
        return {key for key, _ in self.stretch.found[name]}

    def is_in_gap(self, number):
        return any(number in gap for gap in self.stretch.gaps)

    def frames_missing(self, numbers):
        """For each packet that did not come out, how many of its frames did not either."""
        passed = Counter(piece.number for piece in self.pieces)
        return +Counter({n: len(self.packets[n].wire) - passed[n] for n in numbers
                         if n not in self.times and not self.is_in_gap(n)})

    # The source, decap and dedup

    def check_source(self):
        stretch, counts = self.stretch, self.counts
        missing = self.frames_missing(self.numbers)
        if sum(missing.values()) > counts["lost"] and not stretch.is_blind:
            yield f"the source counts {counts['lost']} lost; packets are missing: {some(missing)}"
        wire = sum(len(self.packets[n].wire) for n in self.numbers)
        unsure = sum(len(self.packets[n].wire) for gap in stretch.gaps for n in gap)
        if not (0 if stretch.is_blind else wire - unsure) <= counts["seen"] <= wire:
            yield f"seen {counts['seen']}, of {wire} frames with {unsure} in gaps"
        if stretch.model and not stretch.is_blind and counts["seen"] != stretch.model["steered"]:
            yield f"seen {counts['seen']}, and the model has {stretch.model}"
        if counts["outages"] != stretch.outages:
            yield f"{counts['outages']} outages are counted, of {stretch.outages}"

    def check_stage_counts(self):
        counts = self.counts
        expected = {"matched": len(self.times),
                    "unmatched": counts["duplicates"] + counts["reassembled"],
                    "seen": counts["matched"] + counts["unmatched"] + counts["lost"],
                    **dict.fromkeys(NEVER, 0)}
        if not (counts["lost"] or self.stretch.gaps or self.pieces):
            lanes = [traffic.lane_of(n) for n in self.numbers]
            expected.update(
                duplicates=sum(lane.copies - 1 for lane in lanes),
                decapsulated=sum(lane.copies for lane in lanes if lane.tunnel),
                reassembled=sum(len(self.packets[n].pieces) for n in self.numbers))
        for key, value in expected.items():
            if counts[key] != value:
                yield f"{key} is {counts[key]}, and not {value}"

    def check_unassembled(self):
        """A later fragment with no recent first might be a tunnel's, so it may count too."""
        orphans = sum(len(self.packets[n].wire) for n in self.numbers if n in self.times
                      and self.packets[n].is_fragment_later
                      and self.times[n] - self.times.get(n - len(traffic.LANES), 0) > IN_TIME_NS)
        if not 0 <= self.counts["unassembled"] - len(self.pieces) <= orphans:
            yield f"unassembled is {self.counts['unassembled']}, of {some(self.pieces)}"

    def check_reassembly(self):
        for piece in self.pieces:
            other_ns = self.times.get(piece._replace(index=1 - piece.index))
            if other_ns and abs(other_ns - self.times[piece]) < IN_TIME_NS:
                yield f"{piece} was not joined to the other fragment, which came in time"

    # The outputs of packets

    def past_cutoff(self):
        """The packets that must be cut off, and those that may be."""
        cut, unsure = set(), set(self.pieces)
        with_pieces = {traffic.connection_of(piece.number) for piece in self.pieces}
        for connection in set(map(traffic.connection_of, self.numbers)):
            numbers, kept_bytes = traffic.numbers_of(connection), Counter()
            came = [n for n in numbers if n in self.times]
            # A new socket may spread the flows differently, and each queue counts by itself.
            if connection in with_pieces or any(
                    numbers[0] <= gap.stop and gap.start <= numbers[-1] for gap in self.stretch.gaps
            ) or traffic.lane_of(numbers[0]).is_fragmented and len(came) < len(numbers):
                unsure.update(came[1:])
                continue
            for number in came:
                packet = self.packets[number]
                if not packet.is_fragment_later:
                    is_cut = kept_bytes[packet.sender] >= rules.CUTOFF_BYTES
                if is_cut and not packet.flags & (SYN | FIN):
                    cut.add(number)
                else:
                    kept_bytes[packet.sender] += len(packet.frame)
        return cut, unsure

    def sparks(self, times):
        return [time_ns for key, time_ns in times.items()
                if not isinstance(key, Piece) and self.packets[key].is_spark]

    def in_windows(self):
        """The packets that the trigger has yet to write."""
        earlier = self.stretch.earlier
        times = {**dict(earlier[ALL]), **self.times}
        windows = self.stretch.windows + [(time_ns - rules.BEFORE_NS, time_ns + rules.AFTER_NS)
                                          for time_ns in self.sparks(times)]
        inside = {key for key, time_ns in times.items()
                  if any(first_ns <= time_ns <= last_ns for first_ns, last_ns in windows)}
        return inside - {key for key, _ in earlier[STORM]}

    def owed_to(self, name):
        """What must be there or counted as lost, and what else may be."""
        if name == STORM:
            return self.in_windows(), set()
        cut, unsure = self.past_cutoff() if name == STARTS else (set(), set())
        return self.times.keys() - cut - unsure, unsure

    def check_contents(self, name):
        found = Counter(key for key, _ in self.stretch.found[name])
        found.update(key for key, _ in self.stretch.earlier[name] if key in found)
        if repeated := [key for key, times in found.items() if times > 1]:
            yield f"{name} has packets twice: {some(repeated)}"
        if name != STORM and (strays := [k for k in found if number_of(k) not in self.numbers]):
            yield f"{name} has packets of another stretch: {some(strays)}"
        if name != FEED and (moved := [key for key, time_ns in self.stretch.found[name]
                                       if self.times.get(key, time_ns) != time_ns]):
            yield f"{name} has other times than {ALL}: {some(moved)}"

    def check_output(self, name):
        matched, written, lost = (self.counts[name, key] for key in ("matched", "written", "lost"))
        found, (owed, unsure) = self.keys(name), self.owed_to(name)
        if name in self.stretch.given_up:  # what the pipe held is counted as lost, and was read
            read_late = min(max(len(found) - written, 0),
                            ledger.PIPE_BYTES // ledger.RECORD_BYTES_MIN)
            written, lost = written + read_late, lost - read_late
        if (written, matched) != (len(found), written + lost):
            yield f"{name} holds {len(found)}: matched {matched}, written {written}, lost {lost}"
        if extra := found - owed - unsure:
            yield f"{name} has packets that it should not: {some(extra)}"
        if len(missing := owed - found) != lost:
            yield f"{name} counts {lost} lost, and packets are missing: {some(missing)}"

    def check_left_out(self):
        counts = self.counts
        if counts[STARTS, "matched"] + counts["cut_off"] != len(self.times):
            yield f"of {len(self.times)}, {counts['cut_off']} are cut off and the rest not matched"
        if counts["offered"] != len(self.times):
            yield f"of {len(self.times)}, the trigger held, dropped or took {counts['offered']}"
        if counts["fired"] != (firings := len(self.sparks(self.times)) + self.stretch.commands):
            yield f"the trigger counts {counts['fired']} firings, of {firings}"
        if self.stretch.commands and not self.stretch.windows:
            yield "no file says that a command fired the trigger"

    def check_balance(self):
        targets = defaultdict(set)
        for key, target in self.stretch.found[FEED]:
            if not isinstance(key, Piece):
                targets[traffic.connection_of(key)].add(target)
        if split := [connection for connection, names in targets.items() if len(names) > 1]:
            yield f"connections went to several targets: {split[:8]}"
        shares = Counter(target for _, target in self.stretch.found[FEED])
        if self.stretch.due is not None:
            return
        may_lose = FEED in self.stretch.troubled - self.stretch.given_up  # before it has readers
        for name in rules.TARGETS[1:] if self.stretch.given_up else rules.TARGETS:
            if shares[name] != self.counts[name, "written"]:
                yield f"{name} got {shares[name]}, and counts {self.counts[name, 'written']}"
            if self.counts[name, "lost"] and not may_lose:
                yield f"{name} lost {self.counts[name, 'lost']}, though it was read"

    # The flow records

    def sums(self, keys):
        """Packets and bytes by sender. The tunnels' ends count as one, None."""
        sums = Counter()
        for key in keys:
            sender = None if isinstance(key, Piece) else self.packets[key].sender
            sums.update({(sender, "packets"): 1, (sender, "bytes"): len(self.sent.frame(key))})
        return sums

    def recorded_sums(self, name):
        sums = Counter()
        for (text, _, unit), count in flowfiles.by_sender(self.stretch.found[name]).items():
            is_outer = any(text in ends for ends in tunnels.ENDS.values())
            sums[None if is_outer else frames.address(text), unit] += count
        return sums

    def check_flows(self, name):
        matched, written, lost = (self.counts[name, key] for key in ("matched", "written", "lost"))
        found = sum(map(flowfiles.packets, self.stretch.found[name]))
        if (matched, written, lost) != (len(self.times), found, matched - found):
            yield (f"{name} has records of {found} packets, of {len(self.times)}: "
                   f"matched {matched}, written {written}, lost {lost}")
        recorded, owed = self.recorded_sums(name), self.sums(self.times)
        if wrong := (recorded - owed) + (Counter() if lost else owed - recorded):
            yield f"{name} has wrong sums: {[(k, recorded[k], owed[k]) for k in wrong][:4]}"

    # After a kill or a power cut

    def check_killed(self):
        stretch, counts = self.stretch, self.counts
        is_cut = stretch.on_disk is not None
        for name in rules.OF_PACKETS + rules.OF_FLOWS:
            found = stretch.found[name]
            held = sum(map(flowfiles.packets, found)) if name in rules.OF_FLOWS else len(found)
            if held < counts[name, "written"] and not (is_cut and name in rules.SHIPPED):
                yield f"{name} holds {held} after a kill, and had written {counts[name, 'written']}"
        if is_cut and (gone := stretch.on_disk - self.keys(STARTS)):
            yield f"recovery dropped packets that had reached the disk: {some(gone)}"

        missing = self.frames_missing(range(stretch.first, stretch.due))
        if sum(missing.values()) > counts["lost"] and not stretch.is_blind:
            yield f"a kill cost {ALL} more than its last second: {some(missing)}"
        due = {key for key in self.times if number_of(key) < stretch.due}
        for name in {FEED, rules.HEADERS, rules.CHANGING} - stretch.held_up:
            if len(missing := due - self.keys(name)) > counts[name, "lost"]:
                yield f"a kill cost {name} more than its last second: {some(missing)}"
        if extra := self.keys(STARTS) & self.past_cutoff()[0] & due:
            yield f"{STARTS} has packets past the cut-off: {some(extra)}"
        most = self.sums(self.numbers)
        for name in rules.OF_FLOWS:
            if extra := [key for key in self.recorded_sums(name) - most if key[0]]:
                yield f"{name} has more than was sent: {extra[:4]}"

    def judge(self):
        """What is wrong, as sentences."""
        stretch = self.stretch
        yield from (f"{key} went back by {-rise}" for key, rise in self.counts.items() if rise < 0)
        yield from stretch.flaws
        for name in rules.OF_PACKETS + rules.OF_FLOWS:
            if self.counts[name, "lost"] and name not in stretch.troubled:
                yield f"{name} lost {self.counts[name, 'lost']} packets for no reason"
        for name in rules.OF_PACKETS:
            yield from self.check_contents(name)
        yield from self.check_reassembly()
        yield from self.check_balance()
        if stretch.due is not None:
            yield from self.check_killed()
            return
        yield from self.check_source()
        yield from self.check_stage_counts()
        yield from self.check_unassembled()
        yield from self.check_left_out()
        for name in rules.OF_PACKETS:
            yield from self.check_output(name)
        for name in rules.OF_FLOWS:
            yield from self.check_flows(name)
