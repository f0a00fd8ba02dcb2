"""Three recorders' recordings of seeded traffic, and random questions about them.

The recorders differ in all that a fleet has to bridge: formats, indexes, outputs that overlap, and
names. Some packets pass all three at the same instant.
"""

import contextlib
import random
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import capture
import daemons
import frames
import net
import pcapfile
import randomized
import tunnels
from flowsearch import START_NS

SECONDS = 240
RULES = {
    "alpha": """output conns flows rotate 1m compress zstd
                output all rotate 40s index
                output dns rotate 2m index
                capture conns: any
                capture all: any
                capture dns: port 53""",
    "b'e\"t\\a %2F+../é": """output conns flows rotate 2m
                             output tcp flows rotate 1m
                             output all rotate 1m index compress zstd
                             capture conns: any
                             capture tcp: tcp
                             capture all: any""",
    "gamma": """output conns flows rotate 1m
                output all rotate 1m format pcapng
                capture conns: any
                capture all: any""",
}
# Each talks for a few seconds to one recorder, so that most files can be ruled out.
RARE_HOSTS = [*(f"203.0.113.{n}" for n in range(1, 13)), *(f"2001:db8:2::{n}" for n in range(1, 7))]
# These are easily taken for one another, or for no address.
ODD_ENDS = [("192.0.2.1", "192.0.2.1"), ("::ffff:192.0.2.1", "::ffff:192.0.2.2"),
            ("0.0.0.0", "255.255.255.255"), ("::", "ff02::1")]


class Recording(NamedTuple):
    name: str
    directory: Path
    source: Path  # all that the recorder saw, as one pcap file

    def copy_to(self, parent):
        return self._replace(directory=shutil.copytree(
            self.directory, Path(tempfile.mkdtemp(dir=parent)) / "recording"))


def conversation(rng, numbers, src, dst):
    version = 6 if ":" in src else 4
    fields = {"protocol": rng.choice([frames.TCP, frames.UDP]), "version": version, "src": src,
              "dst": dst, "sport": rng.randrange(30000, 30020), "dport": rng.choice([53, 443, 22]),
              "tags": rng.choice(randomized.TAGS)}
    return [frames.numbered(next(numbers), rng.choice([0, 300]), outgoing=i % 2, **fields)
            for i in range(rng.randrange(1, 9))]


def rare_traffic(rng, numbers, host):
    """Plainly, inside a tunnel, in fragments, or by ARP alone."""
    version = 6 if ":" in host else 4
    peer = rng.choice(randomized.HOSTS[version])
    packets = conversation(rng, numbers, *rng.sample([host, peer], 2))
    kind = rng.randrange(6)
    if kind == 0:
        wrap = rng.choice([tunnels.vxlan, tunnels.geneve, tunnels.gre])
        return [wrap(packet) for packet in packets]
    if kind == 1:
        return frames.fragments(next(numbers), version=version, dport=53, src=host, dst=peer)
    if kind == 2 and version == 4:
        return [frames.arp_request(next(numbers), host, peer)]
    return packets


def traffic(rng, numbers, count, rare_hosts):
    bursts = [[randomized.frame(rng, next(numbers))] for _ in range(count)]
    bursts += [rare_traffic(rng, numbers, host) for host in rare_hosts for _ in range(2)]
    bursts += [conversation(rng, numbers, *ends) for ends in ODD_ENDS]
    records = []
    for burst in bursts:
        time_ns = START_NS + rng.randrange((SECONDS - 16) * 10**9)
        for frame in burst:
            records.append(pcapfile.Record(time_ns, frame, len(frame)))
            time_ns += rng.randrange(1, 2 * 10**9 if len(burst) > 3 else 10**6)
    return records


def record(rcap, name, rules, records):
    source = pcapfile.write(rcap.directory / f"source{len(rcap.runs)}.pcap", sorted(records))
    source.chmod(0o644)
    return Recording(name, daemons.split(rcap, source, rules).directory, source)


@contextlib.contextmanager
def three(seed=1, rules=RULES):
    rng, numbers = random.Random(seed), iter(range(0, 1 << 32, 4))
    everywhere = traffic(rng, numbers, 50, [])
    with tempfile.TemporaryDirectory(prefix="rcap-test-") as directory:
        Path(directory).chmod(0o777)
        with contextlib.closing(net.Host()) as host, contextlib.closing(
                capture.Rcap(host, Path(directory))) as rcap:
            made = [record(rcap, name, rules[name],
                           everywhere + traffic(rng, numbers, 1000, RARE_HOSTS[i::len(rules)]))
                    for i, name in enumerate(rules)]
        yield made


def live(rcap, link, seed=1):
    """Three recorders on one link. Their sidecars tell of losses, unlike those of a replay."""
    rng, stripes = random.Random(seed), rcap.directory / f"run{len(rcap.runs)}"
    rules = {
        "striped": f"""output conns flows
                       output all stripe {stripes}/a {stripes}/b index
                       capture conns: any
                       capture all: any""",
        "per queue": """output conns flows compress zstd
                        output all per-queue format pcapng compress zstd index
                        capture conns: any
                        capture all: any""",
        "plain": RULES["alpha"],
    }
    running = {name: daemons.Daemon(rcap, link, rules[name]) for name in rules}
    records = sorted(traffic(rng, iter(range(0, 1 << 32, 4)), 1000, RARE_HOSTS))
    for sent in range(0, len(records), 300):
        batch = [record.data for record in records[sent:sent + 300]]
        link.send(batch)
        for daemon in running.values():
            daemon.wait_until_settled("all", sent + len(batch))
            daemon.ask("rotate")
    for daemon in running.values():
        daemon.stop()
    source = pcapfile.write(rcap.directory / "sent.pcap", records)
    return [Recording(name, daemon.directory, source) for name, daemon in running.items()]


def primitive_of_flows(rng):
    side = rng.choice(["", "", "src ", "dst "])
    low, high = sorted(rng.sample(randomized.PORTS, 2))
    return rng.choice([
        f"{side}host {rng.choice(randomized.HOSTS[4] + randomized.HOSTS[6])}",
        f"{side}host {rng.choice(RARE_HOSTS)}",
        f"{side}host {rng.choice(rng.choice(ODD_ENDS))}",
        f"{side}net {rng.choice([*randomized.NETS, '203.0.113.0/29', '::/64', '0.0.0.0/1'])}",
        f"{rng.choice(['', 'tcp ', 'udp '])}{side}port {rng.choice([low, high, 443, 4789])}",
        f"{side}portrange {low}-{high}",
        rng.choice(["ip", "ip6", "arp", "tcp", "udp", "sctp", "icmp", "icmp6", "ip proto 47"]),
    ])


def filter_of_flows(rng, depth=2):
    """One that a flow record can answer."""
    if depth == 0 or rng.random() < 0.4:
        return rng.choice(["", "", "", "not "]) + primitive_of_flows(rng)
    return (f"({filter_of_flows(rng, depth - 1)} {rng.choice(['and', 'or'])} "
            f"{filter_of_flows(rng, depth - 1)})")


def window(rng, step_ns=1, first_ns=START_NS, last_ns=START_NS + SECONDS * 10**9):
    """--from and --to, one of them, or neither."""
    times = sorted(rng.sample(range(first_ns - first_ns % step_ns, last_ns + step_ns, step_ns), 2))
    return [word for flag, time_ns in zip(("--from", "--to"), times) if rng.random() < 0.6
            for word in (flag, "%d.%09d" % divmod(time_ns, 10**9))]
