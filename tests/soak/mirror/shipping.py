"""The shipper beside the recorder, its real servers, and the check of what they then answer."""

import contextlib
import datetime
from collections import Counter

import fleets
import series
import servers
from tests.soak.mirror import rules


def record_id(record):
    return tuple(record[key] for key in ("first_ns", "last_ns", "src_port", "dst_port", "packets",
                                         "bytes", "reverse_packets", "reverse_bytes"))


class Shipping:
    """Tell it with owe_*() what each closed file holds. settle() then asks the servers for that."""

    def __init__(self, directory, recording):
        self.directory, self.recording, self.run = directory, recording, None
        self.packets, self.flows, self.since_ns, self.totals = set(), Counter(), None, Counter()
        with contextlib.ExitStack() as stack:
            def own(thing):
                return stack.enter_context(contextlib.closing(thing))

            network = own(servers.Network())
            self.servers = [own(kind(network)).in_memory().start(wait=False)
                            for kind in (servers.ClickHouse, servers.Minio)]
            self.database, self.bucket = self.servers[0].database(), self.servers[1].bucket()
            self.fleet = own(fleets.Fleet(network, directory))
            self.stack = stack.pop_all()

    def close(self):
        self.stack.close()

    def spawn(self, *args):
        return self.fleet.spawn(*args, "--clickhouse", self.database.url, "--store",
                                self.bucket.url, using=[self.database, self.bucket])

    def spawn_shipper(self, *args):
        return self.spawn("ship", *(self.recording / name for name in rules.SHIPPED),
                          "--name", "soak", *args)

    def start(self):
        self.run = self.run or self.spawn_shipper()

    def kill(self):
        if self.run:
            assert self.run.process.poll() is None, f"the shipper has ended: {self.run.said}"
            self.run.kill()
            self.run = None

    def reach_back(self, time_ns):
        self.since_ns = min(self.since_ns or time_ns, time_ns)

    def owe_packets(self, records):
        self.packets.update(records)
        for record in records:
            self.reach_back(record.time_ns)

    def owe_flows(self, records):
        self.flows.update(map(record_id, records))

    def check_flows(self):
        text = self.database.query(
            "SELECT first_ns, last_ns, src_port, dst_port, packets, bytes, reverse_packets, "
            "reverse_bytes FROM flows")
        found = Counter(tuple(map(int, line.split("\t"))) for line in text.splitlines())
        assert found == self.flows, (f"ClickHouse lacks {list(self.flows - found)[:4]}, and has "
                                     f"too often {list(found - self.flows)[:4]}")
        self.totals["flow records"] = sum(found.values())

    def check_packets(self, may_be_damaged):
        """Asks for what is new since the last time. Two outputs' packet must come once."""
        since_s, path = self.since_ns // 10**9, self.directory / "fetched.pcap"
        since = datetime.datetime.fromtimestamp(since_s, datetime.timezone.utc)
        answer = self.spawn("fetch", "--from", f"{since:%Y-%m-%dT%H:%M:%SZ}", "--nano",
                            "-w", path).wait(None)
        assert answer.status == 0 or may_be_damaged and answer.status == 1, answer.said
        found = Counter(series.read(path).records)
        path.unlink()
        self.packets = {record for record in self.packets if record.time_ns >= since_s * 10**9}
        owed = Counter(self.packets)
        assert found == owed, (f"the fetch lacks {len(owed - found)} packets and has "
                               f"{len(found - owed)} too many, of {len(owed)}: {answer.said}")
        self.totals["packets fetched"] += len(found)
        self.since_ns = None

    def settle(self, may_be_damaged):
        """Afterwards every closed file is shipped, and may go."""
        self.kill()
        self.spawn_shipper("--once").wait()
        self.check_flows()
        if self.since_ns:
            self.check_packets(may_be_damaged)
