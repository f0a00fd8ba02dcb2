"""The mirror's rules. Every output is offered every packet, and `all` shows which those were."""

import dataclasses

from tests.soak import rules
from tests.soak.mirror.traffic import SPARK_PORT
from tests.soak.rules import ALL, FEED

STARTS, STORM, CONNS, HEADERS, TALLY, CHANGING = (
    "starts", "storm", "conns", "cramped", "tally", "changing")
OF_PACKETS, OF_FLOWS = [ALL, FEED, STARTS, STORM, HEADERS, CHANGING], [CONNS, TALLY]
SHIPPED = [STARTS, STORM, CONNS]  # on the disk whose power is cut
TARGETS = ["feed0", "feed1"]
CUTOFF_BYTES = 1600
BEFORE_NS, AFTER_NS = 200 * 10**6, 100 * 10**6


@dataclasses.dataclass(frozen=True)
class Rules:
    options: str = ""
    more: str = ""
    dedup: str = "1m"
    targets: tuple = tuple(TARGETS)
    has_guest: bool = True  # for the shared events: here no output comes and goes

    on_the_small_disk = [HEADERS, TALLY]
    resuming_at_once = [HEADERS]  # flow records are written only when they end

    def varied(self, rng):
        return Rules(rng.choice(rules.OPTIONS), rng.choice(rules.IDLE_RULES),
                     rng.choice(["1m", "2m"]), tuple(rng.sample(TARGETS, len(TARGETS))))

    def text(self, link):
        """Its paths are those of Disks."""
        return "\n".join([
            f"interface {link.interface} backend {link.backend} queues 2 buffer 2MiB decap all",
            f"dedup {self.dedup}",
            "directory disk",
            "metrics roomy/rcap.prom",
            f"output {ALL} stripe roomy rotate 1MB",
            f"output {FEED} fifo {' '.join(self.targets)}",
            f"output {STARTS} cutoff {CUTOFF_BYTES}B index",
            f"output {STORM} before {BEFORE_NS // 10**6}ms after {AFTER_NS // 10**6}ms "
            "memory 32MiB format pcapng compress zstd",
            f"output {HEADERS} stripe small snaplen headers",
            f"output {CHANGING} stripe roomy {self.options}",
            f"output {CONNS} flows compress zstd",
            f"output {TALLY} flows per-queue",
            f"trigger {STORM}: ip and tcp dst port {SPARK_PORT} and tcp[tcpflags] == tcp-syn",
            *(f"capture {name}: any" for name in OF_PACKETS + OF_FLOWS),
            self.more, ""])
