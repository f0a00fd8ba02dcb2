"""The soak's rules files. However they vary, each output always wants the same flows.

No frame meets two kinds of flow rule, since the adapter's loss would then count surplus copies.
"""

import dataclasses

from tests.soak.stream import FIRST_SOURCE_PORT, FLOWS

# On an adapter: dropped there, taken, taken and then dropped, and now taken and now copied.
UNWANTED, TAKEN, DISCARDED, SWITCHED = range(4)
COPIED = range(4, FLOWS)

# What the source delivers is what ALL wants, so the other outputs are judged against it.
ALL, FEED, GUEST = "all", "feed", "guest"
FLOWS_OF = {ALL: range(1, FLOWS), FEED: range(4, 12), GUEST: range(6, 8), "changing": range(8, 12),
            "cramped": range(4, 8), "packed": range(8, 12), "striped": range(12, 16)}

OPTIONS = ["", "format pcapng", "compress zstd", "per-queue rotate 1s", "index rotate 200kB",
           "format pcapng compress zstd index per-queue"]
# Each changes the flow rules and the socket filter, and not which frames match.
NARROWINGS = ["", "and dst port 5201", "and src net 192.0.2.0/24", "and dst host 198.51.100.1"]
IDLE_RULES = ["", "count web: tcp port 80", "ignore: tcp port 873"]
BAD_RULES = ["capture fresh: udp prot 1", "capture fresh queues 1: udp port 1",
             "capture fresh: tcp\noutput bad fifo absent/fifo\ncapture bad: tcp"]


def filter_for(flows):
    first, last = FIRST_SOURCE_PORT + flows[0], FIRST_SOURCE_PORT + flows[-1]
    return f"ip and udp src portrange {first}-{last}"


@dataclasses.dataclass(frozen=True)
class Rules:
    options: str = ""
    narrowing: str = ""
    more: str = ""
    has_guest: bool = True
    takes_switched: bool = False

    on_the_small_disk = resuming_at_once = ["cramped", "packed", "striped"]

    def varied(self, rng):
        return dataclasses.replace(self, options=rng.choice(OPTIONS), more=rng.choice(IDLE_RULES),
                                   narrowing=rng.choice(NARROWINGS), has_guest=rng.random() < 0.6)

    def text(self, link):
        """Its paths are those of Disks."""
        on_adapter = link.backend == "mlx5"
        take = "take" if on_adapter else "capture"
        lines = [
            f"interface {link.interface} backend {link.backend} queues 2 "
            f"buffer {3 if on_adapter else 4}MiB",
            "directory roomy",
            "metrics roomy/rcap.prom",
            "output all stripe real rotate 1MB",
            "output feed fifo feed",
            f"output changing {self.options}",
            "output cramped stripe small rotate 300kB",
            "output packed stripe small format pcapng compress zstd index",
            "output striped stripe small roomy",
            f"{take} all: {filter_for([TAKEN, DISCARDED])}",
            f"{take if self.takes_switched else 'capture'} all: {filter_for([SWITCHED])}",
            f"capture all: {filter_for(COPIED)} {self.narrowing}",
        ]
        if on_adapter:
            lines += [f"drop: {filter_for([flow])}" for flow in (UNWANTED, DISCARDED)]
        lines += [f"capture {name}: {filter_for(flows)} {self.narrowing}"
                  for name, flows in FLOWS_OF.items()
                  if name != ALL and (name != GUEST or self.has_guest)]
        return "\n".join([*lines, self.more, ""])
