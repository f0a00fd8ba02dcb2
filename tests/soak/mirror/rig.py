"""`rcap run` with every stage on, a shipper beside it, and the audit of both."""

import os
import re
import signal
import time
from collections import defaultdict

import flowfiles
import frames
import mounts
import series
from tests.soak import disks, rig
from tests.soak.mirror import feed, oracle, rules, shipping, traffic
from tests.soak.mirror.rules import ALL, FEED, STARTS, STORM

FINISHED = re.compile(r".+\.(pcap|pcapng|jsonl)(\.zst)?")
# No window reaches further back than this from the end of a stretch.
MEMORY_NS = 10 * (rules.BEFORE_NS + rules.AFTER_NS)


class Disks(disks.Disks):
    """The recording is on a disk whose power can be cut, but for outputs on the two tmpfs."""

    def furnish(self, host, stack):
        # Shared, so that the disk comes and goes for the model and the servers too.
        host.run("mount", "--bind", "--make-shared", self.directory, self.directory)
        stack.callback(host.run, "umount", "--lazy", self.directory)
        super().furnish(host, stack)
        self.loop = mounts.LoopDisk(host, self.directory, self.directory / "roomy" / "image")
        tally = self.directory / "small" / rules.TALLY
        tally.mkdir()
        tally.chmod(0o777)
        (self.loop.path / rules.TALLY).symlink_to(tally)
        self.sync()

    def sync(self):
        self.loop.host.run("sync", "--file-system", self.loop.path)

    def files(self):
        return [path for path in self.directory.glob("*/*/*") if not path.parent.is_symlink()]

    def parts(self):
        return {path for path in self.files() if path.suffix == ".part"}

    def finished(self):
        return sorted(path for path in self.files() if FINISHED.fullmatch(path.name))


class Rig(rig.Rig):
    Disks, Traffic, Rules, Stretch = Disks, traffic.Traffic, rules.Rules, oracle.Stretch
    # The stages' hash tables are written all over, a page at a time. Buffers grow to the largest
    # file so far.
    slack_kib = {"mapped": 4096}

    def __init__(self, host, link, storage, environment=()):
        self.shipping = shipping.Shipping(storage.directory, storage.loop.path)
        super().__init__(host, link, storage, environment)
        self.of_last_process, self.has_holes = set(), False
        self.unshipped = {}  # files that have been read, and their bytes

    def close(self):
        super().close()
        self.shipping.close()

    def story(self):
        shipper = self.shipping.run.said.splitlines()[-10:] if self.shipping.run else []
        return "\n".join([super().story(), *shipper])

    def summary(self):
        totals = self.totals + self.shipping.totals
        totals["lost at outputs"] = sum(totals[name, "lost"]
                                        for name in rules.OF_PACKETS + rules.OF_FLOWS)
        return ", ".join(f"{key} {totals[key]}" for key in [
            "seen", "lost", "lost at outputs", *oracle.STAGE_COUNTS, "cut_off", "fired",
            *self.shipping.totals])

    def counts_of(self, stats):
        return oracle.counts_of(stats)

    # Starting and ending

    def open_reader(self):
        return feed.Readers([self.directory / name for name in rules.TARGETS],
                            self.traffic.identify)

    def start(self):
        self.of_last_process = {path.name.replace(".part", "") for path in self.disks.files()}
        super().start()
        self.shipping.start()

    def kill(self, last_act=lambda: None):
        super().kill(last_act)
        self.stretch.held_up.discard(ALL)  # here it is on a tmpfs

    def cut_power(self, last_act):
        """The recorder and the shipper die with the disk."""
        def die():
            self.run.signal(signal.SIGKILL)
            self.run.process.wait()
            self.shipping.kill()

        def cut():
            last_act()
            self.disks.loop.cut_power(die)

        self.kill(cut)
        self.stretch.on_disk = {key for path in self.disks.parts() if path.parent.name == STARTS
                                for key in self.whole_packets_in(path.read_bytes())}

    def whole_packets_in(self, blob):
        """Searches a pcap file that may have holes for whole records, by their payloads' marks."""
        for mark in re.finditer(re.escape(frames.MARK) + b"(....)", blob, re.DOTALL):
            if packet := self.traffic.packets.get(number := int.from_bytes(mark[1], "big")):
                at = mark.start() - packet.frame.index(frames.MARK)
                record = len(packet.frame).to_bytes(4, "little") * 2 + packet.frame
                if at >= 40 and blob.startswith(record, at - 8) and blob[at - 13]:
                    yield number

    # Auditing

    def read_file(self, path, stretch):
        name, sidecar = path.parent.name, disks.read_sidecar(path)
        if name in rules.OF_FLOWS:
            found = flowfiles.read(path)
            count = sum(map(flowfiles.packets, found))
        else:
            records = series.read(path).records
            found = [(self.traffic.identify(record, name == rules.HEADERS), record.time_ns)
                     for record in records]
            count = len(found)
        stretch.found[name] += found
        if sidecar and sidecar["packets"] != count:
            stretch.flaws.append(f"{path.name} holds {count}, and its sidecar {sidecar}")
        if name == STORM and (trigger := sidecar.get("trigger")) and trigger["commands"]:
            stretch.windows.append((trigger["from_ns"], trigger["to_ns"]))
        if name == rules.CONNS:
            self.shipping.owe_flows(found)
        elif name in rules.SHIPPED:
            self.shipping.owe_packets(records)
        self.has_holes |= bool(sidecar and sidecar.get("holes"))

    def collect(self):
        """Reads the finished files, and removes those that are not for the shipper."""
        for path in self.disks.finished():
            if path not in self.unshipped:
                is_old = self.ended and path.name in self.of_last_process
                self.read_file(path, self.ended if is_old else self.stretch)
                if path.parent.name in rules.SHIPPED:
                    self.unshipped[path] = path.read_bytes()
                else:
                    path.unlink()

    def flush_source(self):
        """Sends a block until one is recorded whole, so no earlier packet is on its way."""
        def arrived():
            last = self.traffic.send(traffic.BLOCK)
            self.link.settle()
            self.stretch.end = last.stop
            time.sleep(rules.AFTER_NS / 1e9)
            self.rotate()
            self.collect()
            return {*last} <= {key for key, _ in self.stretch.found[ALL]}

        self.traffic.hold()
        self.wait_for(arrived, "a block to be recorded")

    def wrongs(self):
        return [f"packets {stretch.first} to {stretch.end}: {wrong}"
                for stretch in filter(None, [self.ended, self.stretch])
                for wrong in oracle.Oracle(stretch, self.traffic).judge()]

    def audit(self):
        """Waits until the oracle is content. Whatever comes after that is a stray in the next."""
        self.note("audit")
        self.flush_source()
        deadline, before, model_before = (
            time.monotonic() + self.patience_s, self.before, self.model_before)
        while True:
            self.before, self.model_before = before, model_before
            self.take_counts(self.counts())
            self.stretch.found[FEED] += self.reader.take()
            if not (wrongs := self.wrongs()):
                break
            assert time.monotonic() < deadline, "\n".join(wrongs[:20])
            time.sleep(0.05)
            self.rotate()
            self.collect()
        for stretch in filter(None, [self.ended, self.stretch]):
            self.totals.update(stretch.counts)
        self.ended, self.stretch = None, self.following(self.stretch)

    def following(self, last):
        since_ns = max(time_ns for _, time_ns in last.found[ALL]) - MEMORY_NS
        earlier = {name: [pair for pair in last.earlier[name] + last.found[name]
                          if pair[1] >= since_ns] for name in (ALL, STORM)}
        self.traffic.forget(min(traffic.number_of(key) for key, _ in earlier[ALL]))
        return oracle.Stretch(last.end, earlier=defaultdict(list, earlier),
                              windows=[span for span in last.windows if span[1] >= since_ns])

    def end_hand(self):
        """After audit(). No file is closed while the traffic is held."""
        self.note("audit of the shipping")
        self.shipping.settle(self.has_holes)
        for path, blob in self.unshipped.items():
            assert path.read_bytes() == blob, f"{path.name} has changed since it was closed"
            for companion in path.parent.glob(path.name + "*"):
                os.unlink(companion)
        self.unshipped = {}
        self.disks.sync()
        self.shipping.start()
