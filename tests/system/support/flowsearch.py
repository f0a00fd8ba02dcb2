"""Runs `rcap flows`, and makes recordings for it to search."""

import json
import subprocess
import tempfile
from collections import Counter
from typing import NamedTuple

import daemons
import pcapfile

MINUTE_NS = 60 * 10**9
START_NS = pcapfile.EPOCH_NS // MINUTE_NS * MINUTE_NS
RULES = """output conns flows rotate 1m compress zstd
output all rotate 20s
capture conns: any
capture all: any"""


class Answer(NamedTuple):
    text: str
    said: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.text.splitlines()]

    @property
    def sent(self):
        """What each end of each flow sent."""
        sums = Counter()
        for row in self.rows:
            for end, prefix in ("src", ""), ("dst", "reverse_"):
                for unit in "packets", "bytes":
                    sums[row["community_id"], *row["vlans"], row[end], row[f"{end}_port"],
                         unit] += row[prefix + unit]
        return +sums

    @property
    def packets(self):
        return sum(row["packets"] + row["reverse_packets"] for row in self.rows)


def flows(rcap, *args, form=("--json",), status=0):
    with tempfile.TemporaryFile("w+") as out:
        said = rcap.spawn("flows", *form, *args, stdout=out, stdin=subprocess.DEVNULL).wait(status)
        out.seek(0)
        return Answer(out.read(), said)


def record(rcap, capture, rules=RULES, *args):
    """The directory of the recording."""
    return daemons.split(rcap, capture, rules, *args)["conns"].path.parent


def spread(packets, seconds):
    """Evenly over so long, from a whole minute on."""
    return [pcapfile.Record(START_NS + i * seconds * 10**9 // len(packets), packet, len(packet))
            for i, packet in enumerate(packets)]


def at(seconds):
    """As --from and --to take it."""
    return str(START_NS // 10**9 + seconds)
