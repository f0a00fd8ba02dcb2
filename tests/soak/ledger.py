"""Judges one stretch of traffic: each frame is in each of its outputs once, or counted as lost."""

import dataclasses
from collections import Counter, defaultdict

from tests.soak import rules
from tests.soak.stream import FLOWS, PIPE_BYTES

RECORD_BYTES_MIN = 16 + 60


def counts_of(stats):
    """The counters of `rcap status --json`, flat. An output's are under (name, counter)."""
    source, = stats["sources"]
    assert None not in (*stats["lost"].values(), stats["discarded"]), stats
    counts = Counter({key: stats[key] for key in ("seen", "matched", "unmatched", "discarded")},
                     lost=sum(stats["lost"].values()), outages=source["outages"],
                     reloads=stats["reloads"]["succeeded"])
    for name, output in stats["outputs"].items():
        counts.update({(name, "matched"): output["matched"], (name, "written"): output["written"],
                       (name, "lost"): sum(output["lost"].values())})
    return counts


def change(before, after):
    return Counter({key: after[key] - before[key] for key in {*before, *after}})


@dataclasses.dataclass
class Stretch:
    """The frames from `first` up to `end`, all sent to one process, and what became of them."""

    first: int
    end: int = None
    found: dict = dataclasses.field(default_factory=lambda: defaultdict(list))  # by output
    flaws: list = dataclasses.field(default_factory=list)  # in the files' sidecars
    counts: Counter = None  # how far rcap's counters rose
    model: Counter = None  # and the model's: frames `steered` to rcap, `delivered` and `dropped`

    # Frames that came while rcap had no source, or may have. Only the model knows their number.
    gaps: list = dataclasses.field(default_factory=list)
    outages: int = 0
    is_blind: bool = False  # the device died, and took its last counts along
    is_garbled: bool = False  # frames behind a senseless completion were delivered in vain
    troubled: set = dataclasses.field(default_factory=set)  # outputs with cause to lose frames
    given_up: set = dataclasses.field(default_factory=set)  # FIFOs left with a stalled reader
    transient: set = dataclasses.field(default_factory=set)  # outputs not there throughout

    # After a kill, `counts` is from just before it, and the frames before `due` were a second old.
    due: int = None
    held_up: set = dataclasses.field(default_factory=set)  # outputs whose target may have lagged

    def wanted_by(self, name, numbers=None):
        flows = rules.FLOWS_OF[name]
        numbers = range(self.first, self.end) if numbers is None else numbers
        return {n for n in numbers if n % FLOWS in flows}

    def outside_gaps(self, numbers):
        return numbers.difference(*self.gaps)


def some(numbers):
    ordered = sorted(numbers)
    return f"{len(ordered)} {ordered if len(ordered) < 9 else [*ordered[:4], '...', *ordered[-4:]]}"


def check_contents(stretch, name):
    found = Counter(stretch.found[name])
    if repeated := [n for n, times in found.items() if times > 1]:
        yield f"{name} has frames twice: {some(repeated)}"
    if strays := found.keys() - stretch.wanted_by(name):
        yield f"{name} has frames that are not its own, or not of this stretch: {some(strays)}"
    if stretch.counts[name, "lost"] and name not in stretch.troubled:
        yield f"{name} lost {stretch.counts[name, 'lost']} frames for no reason"


def check_source(stretch):
    counts, delivered = stretch.counts, set(stretch.found[rules.ALL])
    absent = stretch.wanted_by(rules.ALL) - delivered
    owed = stretch.outside_gaps(absent)
    if len(owed) > counts["lost"] and not stretch.is_blind:
        yield f"the source counts {counts['lost']} lost, and frames are missing: {some(owed)}"
    if counts["lost"] > len(absent):
        yield f"the source counts {counts['lost']} lost, and only {len(absent)} are missing"
    if (counts["matched"], counts["seen"]) != (len(delivered), len(delivered) + counts["lost"]):
        yield f"seen {counts['seen']} and matched {counts['matched']}, of {len(delivered)} on disk"
    if counts["outages"] != stretch.outages:
        yield f"{counts['outages']} outages are counted, of {stretch.outages}"


def check_against_model(stretch):
    counts, model = stretch.counts, stretch.model
    in_software = sum(n % FLOWS == rules.DISCARDED for n in stretch.found[rules.ALL])
    if stretch.is_blind:
        agrees = model["delivered"] <= counts["seen"] <= model["steered"] and (
            stretch.is_garbled or counts["matched"] == model["delivered"])
    else:
        # A change between take and capture has a stretch to itself, with surplus copies and no gap.
        agrees = not stretch.gaps or counts["seen"] == model["steered"]
    if not agrees:
        yield f"seen {counts['seen']} and matched {counts['matched']}, and the model has {model}"
    least = 0 if stretch.is_blind else model["dropped"]
    if not least <= counts["discarded"] - in_software <= model["dropped"]:
        yield (f"discarded is {counts['discarded']}, of {model['dropped']} in the adapter and "
               f"{in_software} in software")


def check_output(stretch, name):
    matched, written, lost = (stretch.counts[name, key] for key in ("matched", "written", "lost"))
    found, owed = stretch.found[name], stretch.wanted_by(name) & set(stretch.found[rules.ALL])
    if name in stretch.given_up:  # what the pipe held is counted as lost, and was read after all
        read_late = min(max(len(found) - written, 0), PIPE_BYTES // RECORD_BYTES_MIN)
        written, lost = written + read_late, lost - read_late
    if (written, matched) != (len(found), written + lost):
        yield f"{name} holds {len(found)}: matched {matched}, written {written}, lost {lost}"
    if extra := set(found) - owed:
        yield f"{name} has frames that {rules.ALL} lacks: {some(extra)}"
    if len(missing := owed - set(found)) != lost and name not in stretch.transient:
        yield f"{name} counts {lost} lost, and frames are missing: {some(missing)}"


def check_killed_output(stretch, name):
    counts, found = stretch.counts, stretch.found[name]
    if len(found) < counts[name, "written"]:
        yield f"{name} holds {len(found)} after a kill, and had written {counts[name, 'written']}"
    due = stretch.wanted_by(name, range(stretch.first, stretch.due))
    missing = stretch.outside_gaps(due - set(found))
    if len(missing) > counts["lost"] + counts[name, "lost"] and not (
            stretch.is_blind or name in stretch.transient | stretch.held_up):
        yield f"a kill cost {name} more than its last second; frames are missing: {some(missing)}"


def judge(stretch):
    """What is wrong, as sentences."""
    wrongs = [f"{key} went back by {-rise}" for key, rise in stretch.counts.items() if rise < 0]
    wrongs += stretch.flaws
    killed = stretch.due is not None
    for name in rules.FLOWS_OF:
        wrongs += check_contents(stretch, name)
        wrongs += (check_killed_output if killed else check_output)(stretch, name)
    if not killed:
        wrongs += check_source(stretch)
    if not killed and stretch.model is not None:
        wrongs += check_against_model(stretch)
    return wrongs
