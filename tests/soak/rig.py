"""`rcap run` under traffic, over any number of restarts, and the audit of what it recorded."""

import dataclasses
import json
import os
import signal
import subprocess
import time
from collections import Counter

import capture
import env
from tests.soak import disks, ledger, process, rules, stream

# Freed memory goes back at once, so that what the process holds is what it uses.
THRIFTY = ":".join(f"glibc.{setting}" for setting in [
    "malloc.arena_max=1", "malloc.mmap_threshold=16384", "malloc.trim_threshold=0",
    "malloc.top_pad=0", "malloc.tcache_count=0", "malloc.mxfast=0", "pthread.stack_cache_size=0"])


class Rig:
    """Events disturb it, and note in `stretch` what that excuses. audit() then judges."""

    patience_s = env.PATIENCE_S
    Disks, Traffic, Rules, Stretch = disks.Disks, stream.Traffic, rules.Rules, ledger.Stretch
    # How far memory may stand above its first weighing. The second rises as pages are first used.
    slack_kib = {"mapped": 512, "written": 2048}

    def __init__(self, host, link, storage, environment=()):
        self.host, self.link, self.disks, self.directory = host, link, storage, storage.directory
        self.model = link.host if link.backend == "mlx5" else None
        self.control = ["--control", self.directory / "control"]
        self.environment = {**os.environ, "GLIBC_TUNABLES": THRIFTY, **dict(environment)}
        self.traffic, self.rules, self.run = self.Traffic(link), self.Rules(), None
        self.stretch, self.ended, self.totals = None, None, Counter()
        self.journal, self.started_s = [], time.monotonic()

    def close(self):
        self.traffic.close()

    def note(self, text):
        self.journal.append(f"{time.monotonic() - self.started_s:7.2f} s, "
                            f"frame {self.traffic.sent}: {text}")

    def story(self):
        """The end of the journal and of rcap's log, for a failure."""
        return "\n".join([*self.journal[-30:], *self.run.stderr.splitlines()[-30:]])

    def summary(self):
        outputs = sum(self.totals[name, "lost"] for name in rules.FLOWS_OF)
        return f"{self.totals['lost']} lost at the source and {outputs} at outputs, all counted"

    # Asking

    def ask(self, *command):
        return subprocess.run([env.built("rcap"), *command, *self.control],
                              capture_output=True, text=True, timeout=env.PATIENCE_S)

    def live_stats(self):
        client = self.ask("status", "--json")
        assert not client.returncode, client.stderr
        return json.loads(client.stdout)

    def counts(self):
        """Since this process started."""
        return self.counts_of(self.live_stats())

    def counts_of(self, stats):
        return ledger.counts_of(stats)

    def wait_for(self, condition, what):
        """As env.wait_until(), at a rate that suits a condition which starts programs."""
        return env.wait_until(lambda: condition() or time.sleep(0.05), what)

    def wait_for_rise(self, key, since=None):
        before = (since or self.counts())[key]
        self.wait_for(lambda: self.counts()[key] > before, f"{key} to rise")

    def attachments(self):
        return self.run.stderr.count("listening on")

    def model_counts(self):
        state = self.model.state()
        queues = [queue for queue in state["queues"] if queue["pid"] == self.run.pid]
        return Counter(
            steered=sum(queue[key] for queue in queues
                        for key in ("packets", "drops", "discards", "spoiled")),
            delivered=sum(queue["packets"] for queue in queues), dropped=state["port"]["dropped"])

    def write_rules(self, wanted):
        draft = self.directory / "draft"
        draft.write_text(wanted.text(self.link))
        draft.chmod(0o644)
        draft.rename(self.directory / "soak.rules")

    def rotate(self):
        client = self.ask("rotate")
        assert not client.returncode or "yet to rotate" in client.stderr, client.stderr

    # Starting and ending

    def spawn(self):
        self.rules = dataclasses.replace(self.rules, has_guest=True)  # its files may need recovery
        self.write_rules(self.rules)
        if self.run:
            self.run.log.close()
        self.run = capture.Run(
            self.link.host, ["run", self.directory / "soak.rules", "--stats",
                             self.directory / "stats.json", *self.control], env=self.environment)

    def open_reader(self):
        return stream.PipeReader(self.host, self.directory / "feed", self.directory / "fed")

    def start(self):
        """Under traffic. The stretch of the process before is judged once its files are whole."""
        if self.model:
            env.wait_until(lambda: not self.model.state()["contexts"], "the adapter to be free")
        unfinished = self.disks.parts()
        with self.traffic.held() as first:
            self.before, self.lost_in_sidecars = Counter(), 0
            self.model_before = self.model and Counter(dropped=self.model.port()["dropped"])
        if self.stretch:
            self.stretch.end = first
        self.ended, self.stretch = self.stretch, self.Stretch(first, troubled={rules.FEED})
        self.spawn()
        self.run.wait_for_text("listening on")
        self.stretch.gaps.append(range(first, self.traffic.mark()))
        self.reader = self.open_reader()
        env.wait_until(lambda: not unfinished & self.disks.parts(), f"recovery of {unfinished}")

    def stop(self):
        with self.traffic.held() as last_owed:
            pass
        self.run.signal(signal.SIGTERM)
        self.run.wait()
        self.stretch.gaps.append(range(last_owed, self.traffic.hold()))
        self.take_counts(self.counts_of(json.loads((self.directory / "stats.json").read_text())))
        given_up = self.stretch.given_up = self.stretch.held_up & {rules.FEED}
        self.stretch.troubled |= given_up
        self.stretch.found[rules.FEED] += self.reader.finish(may_be_torn=given_up)
        assert not self.disks.parts()

    def kill(self, last_act=lambda: None):
        self.stretch.due = self.traffic.mark()
        self.stretch.held_up.add(rules.ALL)  # nothing bounds the wait for a real disk
        process.let_run(self.run.pid, 1)
        self.take_counts(self.counts())
        last_act()
        self.run.signal(signal.SIGKILL)
        self.run.wait(-signal.SIGKILL)
        self.stretch.found[rules.FEED] += self.reader.finish(may_be_torn=True)

    # Auditing

    def take_counts(self, counts):
        self.stretch.counts, self.before = ledger.change(self.before, counts), counts
        if self.model:
            now = self.model_counts()
            self.stretch.model, self.model_before = ledger.change(self.model_before, now), now

    def numbers_in(self, path):
        return stream.numbers_in(path)

    def collect(self):
        """Reads the finished files and removes them, as a program that ships them would."""
        for path in self.disks.finished():
            name, numbers = path.parent.name, self.numbers_in(path)
            sidecar = disks.read_sidecar(path)
            is_old = self.ended and numbers[0] < self.ended.end
            stretch = self.ended if is_old else self.stretch
            stretch.found[name] += numbers
            if sidecar and sidecar["packets"] != len(numbers):
                stretch.flaws.append(f"{path.name} holds {len(numbers)}, and its sidecar {sidecar}")
            if name == rules.ALL and not is_old:
                self.lost_in_sidecars += sidecar["lost"] or 0  # unknown across an outage
            path.unlink()

    def flush_source(self):
        """Sends a frame of each flow until all are recorded, so no earlier one is on its way."""
        def arrived():
            last = self.traffic.send(stream.FLOWS)
            self.link.settle()
            self.rotate()
            self.collect()
            self.stretch.end = last.stop
            return self.stretch.wanted_by(rules.ALL, last) <= {*self.stretch.found[rules.ALL]}

        self.traffic.hold()
        self.wait_for(arrived, "every flow to be recorded")

    def flush_outputs(self):
        """Returns the counts once all that they promise is found, or there is no more patience."""
        deadline, found = time.monotonic() + self.patience_s, self.stretch.found
        self.counts()  # the losses are read afresh after each answer
        while True:
            counts = self.counts()
            rise = ledger.change(self.before, counts)
            found[rules.FEED] += self.reader.take()
            if time.monotonic() > deadline or all(
                    len(found[name]) + rise[name, "lost"] >= rise[name, "matched"]
                    == rise[name, "written"] + rise[name, "lost"] for name in rules.FLOWS_OF):
                return counts
            self.rotate()
            self.collect()

    def end_hand(self):
        """For checks that take too long to follow every round."""

    def audit(self):
        """Leaves the traffic held, and a new stretch begun."""
        self.note("audit")
        self.flush_source()
        lost_before = self.before["lost"]
        self.take_counts(self.flush_outputs())
        if not lost_before <= self.lost_in_sidecars <= self.before["lost"]:
            self.stretch.flaws.append(f"the files' sidecars have {self.lost_in_sidecars} lost, of "
                                      f"{lost_before} to {self.before['lost']}")
        for stretch in filter(None, [self.ended, self.stretch]):
            wrongs = ledger.judge(stretch)
            assert not wrongs, "\n".join([f"frames {stretch.first} to {stretch.end}:", *wrongs])
            self.totals.update(stretch.counts)
        self.ended, self.stretch = None, ledger.Stretch(self.stretch.end)
        if not self.rules.has_guest:
            self.stretch.transient.add(rules.GUEST)
