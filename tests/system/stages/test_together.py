"""The stages in random combinations give what each one's definition says, one after the other."""

import gzip
import os
import random

import daemons
import frames
import mixed_mirror as model
import pcapfile
import pcapngfile
import pytest
from mixed_mirror import MS

# The first, and the one past the last.
SEEDS = range(*map(int, os.environ.get("RCAP_TEST_SEEDS", "0 8").split()))


class Trial:
    """A mirror in files, the flags that read it, and the packets that then reach the rules."""

    def __init__(self, rcap, seed):
        self.rng = rng = random.Random(seed)
        self.decap, self.dedup = rng.random() < 0.7, rng.random() < 0.6
        self.disorder = self.decap and rng.random() < 0.4
        packets = model.mirror(rng, 400, self.disorder)
        if rng.random() < 0.3 and not (self.dedup and (self.disorder or not self.decap)):
            packets = model.cut_short(packets, 400)
        self.source = rcap.directory / "in"
        self.write(packets)
        if rng.random() < 0.5:
            rcap.spawn("index", self.source).wait()
        self.flags = ["--decap", "all"] * self.decap + ["--dedup", "1ms"] * self.dedup
        if self.disorder and rng.random() < 0.6:
            start, end = sorted(packet.time_ns for packet in rng.sample(packets, 2))
            self.flags += ["--from", model.seconds(start), "--to", model.seconds(end)]
            packets = [packet for packet in packets if start <= packet.time_ns < end]
        packets = model.decap(packets) if self.decap else packets
        self.packets = model.dedup(packets, MS) if self.dedup else packets

    def write(self, packets):
        """Either each file takes packets at random, or one follows another."""
        self.source.mkdir()
        count, mixed = self.rng.choice([1, 3]), self.rng.random() < 0.5
        shares = [[] for _ in range(count)]
        for n, packet in enumerate(packets):
            shares[self.rng.randrange(count) if mixed else n * count // len(packets)].append(
                packet.record())
        for n, records in enumerate(shares):
            path, blocks = self.source / f"{n}.cap", pcapngfile.Blocks()
            pcapfile.write(path, records)
            if self.rng.random() < 0.4:
                path.write_bytes(blocks.section() + blocks.interface() + b"".join(
                    blocks.packet(0, record.time_ns, record.data, wirelen=record.wirelen)
                    for record in records))
            if self.rng.random() < 0.3:
                path.write_bytes(gzip.compress(path.read_bytes(), 1))

    def filter(self):
        """Its text, and the packets that it selects."""
        host = self.rng.choice(model.HOSTS[4] + model.HOSTS[6])
        text, test = self.rng.choice([(f"host {host}", lambda flow: host in flow),
                                      ("port 53", lambda flow: 53 in flow),
                                      ("tcp port 80", lambda flow: flow[::3] == (frames.TCP, 80))])
        kind = self.rng.randrange(4)
        if kind == 0:
            return "", self.packets
        if kind == 1 and not self.disorder:
            return "tunnel id 100", [packet for packet in self.packets if 100 in packet.ids]
        if kind == 2 and not self.decap:
            return f"inner ({text})", [p for p in self.packets if p.inner and test(p.flow)]
        packets = model.with_ports(self.packets) if "port" in text else self.packets
        return text, [p for p in packets if not p.inner and test(p.flow)]

    def output(self):
        """A filter, a cut-off, a snap length, and the records that they leave."""
        text, packets = self.filter()
        limit = not (self.disorder and not text) and self.rng.choice([0, 3, 20])
        snaplen = self.rng.choice([None, 70, "headers"])
        packets = model.cutoff(packets, limit * 1000) if limit else packets
        return text, limit, snaplen, [packet.record(snaplen) for packet in packets]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_command_line(rcap, seed):
    trial = Trial(rcap, seed)
    text, limit, snaplen, expected = trial.output()
    count = trial.rng.choice([None, None, 1, 50])
    options = {"--cutoff": limit and f"{limit}kB", "-s": snaplen, "-c": count}
    flags = [word for option in options.items() if option[1] for word in option]
    print(trial.flags, flags, text)
    result = rcap.read(trial.source, "--nano", *trial.flags, *flags, text)
    assert result.records == expected[:count]
    assert result.stats["decapsulated"] <= result.stats["seen"]
    assert trial.disorder or "passed on unchanged" not in result.stderr


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rules_file(rcap, seed):
    trial, rules, expected = Trial(rcap, -1 - seed), [], {}
    for name, kind in (("a", "rotate 30kB index"), ("b", "compress zstd"), ("feed", "fifo x y z"),
                       ("storm", "before 10ms after 5ms memory 4MiB")):
        text, limit, snaplen, expected[name] = trial.output()
        rules += [f"output {name} {kind}" + f" cutoff {limit}kB" * bool(limit) +
                  f" snaplen {snaplen}" * bool(snaplen), f"capture {name}: {text or 'any'}"]
    rules.append("trigger storm: ip and tcp[tcpflags] & tcp-rst != 0")
    fired = [p for p in trial.packets if p.flags & model.RST and not p.inner and "." in p.flow[1]]
    print(trial.flags, *rules, sep="\n")
    run = daemons.split(rcap, trial.source, "\n".join(rules), *trial.flags)

    def records(name):
        return [record for path in run[name].finished() for record in run[name].read(path).records]

    assert records("a") == expected["a"]
    assert records("b") == expected["b"]
    assert records("storm") == model.in_windows(expected["storm"], fired, 10 * MS, 5 * MS)
    assert sorted(record for n in "123" for record in records(f"feed@{n}")) == expected["feed"]


@pytest.mark.parametrize("text, advice", [
    ("decap vxlan", "interface ens1 decap vxlan"), ("output o decap vxlan", "of an interface"),
    ("interface lo dedup 1ms", "on a line of its own"), ("cutoff 20kB", "of an output")])
def test_a_word_on_the_wrong_line_is_told_where_it_belongs(rcap, workdir, text, advice):
    (workdir / "rules").write_text(f"{text}\ncapture o: any\n")
    said = rcap.spawn("check", "rules").wait(1)
    assert "rules:1:" in said and advice in said


@pytest.mark.parametrize("time_text", ["1 ms", "1msec", "1 millisecond", "1000 microseconds"])
def test_short_times_may_be_spelled_out(rcap, workdir, time_text):
    frame = frames.numbered(1)
    copies = pcapfile.write(workdir / "in.pcap", [
        pcapfile.Record(pcapfile.EPOCH_NS + us * 1000, frame, len(frame)) for us in (0, 900, 1100)])
    run = daemons.split(rcap, copies, f"dedup {time_text}\ncapture o: any")
    assert run.stats["duplicates"] == 1
