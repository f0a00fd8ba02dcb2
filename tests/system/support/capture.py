"""Runs rcap as a script would, and checks that each run's statistics agree with its files."""

import json
import re
import signal
import tempfile
from pathlib import Path

import env
import pcapfile

SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:")
SUMMARY = re.compile(r"^(\d+) packets? captured\n(\d+) packets? received by filter\n"
                     r"(\d+) packets? dropped by kernel$", re.MULTILINE)


class Run:
    """One rcap process, started with exactly these arguments, behind `prefix` if there is one."""

    def __init__(self, host, args, prefix=(), program=None, **options):
        self.log = tempfile.NamedTemporaryFile("r", prefix="rcap-stderr-", errors="replace")
        with open(self.log.name, "a") as log:
            self.process = host.spawn(*prefix, program or env.built("rcap"), *args, stderr=log,
                                      **options)
        self.pid = self.process.pid

    @property
    def stderr(self):
        self.log.seek(0)
        return self.log.read()

    def wait_for_text(self, text):
        def said():
            ended = self.process.poll() is not None
            found = text in self.stderr
            assert found or not ended, f"rcap exited {self.process.poll()}:\n{self.stderr}"
            return found

        env.wait_until(said, f"rcap to say {text!r}")

    def signal(self, number):
        self.process.send_signal(number)

    def threads(self):
        """The fields of /proc/PID/task/TID/status, for each thread."""
        return [{name: value.strip() for name, _, value in
                 (line.partition(":") for line in (task / "status").read_text().splitlines())}
                for task in Path(f"/proc/{self.pid}/task").iterdir()]

    def pause(self):
        self.signal(signal.SIGSTOP)
        env.wait_until(lambda: all(thread["State"].startswith("T") for thread in self.threads()),
                       "every thread to stop")

    def resume(self):
        self.signal(signal.SIGCONT)

    def wait(self, status=0):
        """Waits for the exit, which must have this status, and returns standard error."""
        env.wait_until(lambda: self.process.poll() is not None, "rcap to exit")
        assert not SANITIZER_REPORT.search(self.stderr), self.stderr
        assert self.process.poll() == status, f"rcap exited {self.process.poll()}:\n{self.stderr}"
        return self.stderr


class Result:
    """What a finished capture left. Making one checks that all of it agrees."""

    def __init__(self, stderr, stats, paths, live):
        self.stderr, self.stats, self.paths = stderr, stats, paths
        self.output = stats["outputs"]["main"]
        self.files = [pcapfile.read(path) for path in paths]
        self.records = [record for file in self.files for record in file.records]
        self.frames = [record.data for record in self.records]
        self.lost = total(stats["lost"]) + total(self.output["lost"])
        self.check_stats()
        if live:
            self.check_summary()
            self.check_order()

    def check_stats(self):
        stats, output = self.stats, self.output
        assert stats["seen"] == stats["matched"] + stats["unmatched"] + total(stats["lost"]), stats
        assert output["matched"] == output["written"] + total(output["lost"]), stats
        assert output["matched"] + output["cut_off"] == stats["matched"], stats
        assert output["written"] == len(self.records), stats

    def check_summary(self):
        lines = SUMMARY.search(self.stderr)
        assert lines, f"no summary in:\n{self.stderr}"
        self.captured, self.received, self.dropped = map(int, lines.groups())
        assert self.captured == len(self.records), self.stderr
        assert self.captured + self.dropped <= self.received <= self.stats["seen"], self.stderr

    def check_order(self):
        late = sum(file.out_of_order for file in self.files)
        # Microsecond stamps can hide that a packet was late.
        exact = all(file.nano for file in self.files)
        assert late == self.output["late"] if exact else late <= self.output["late"], self.stats


def total(losses):
    return sum(count or 0 for count in losses.values())


class Capture(Run):
    """A run that writes `path`, with its statistics beside it."""

    def __init__(self, host, args, path, stats_path=None, **options):
        self.path = Path(path)
        self.stats_path = stats_path or self.path.with_suffix(".json")
        args = [str(arg) for arg in args]
        self.live, self.per_queue = "-r" not in args, "--per-queue" in args
        super().__init__(host, ["-w", self.path, "--stats", self.stats_path, *args], **options)

    def paths(self):
        if not self.per_queue:
            return [self.path]
        return sorted(self.path.parent.glob(f"{self.path.stem}-q*{self.path.suffix}"))

    def count_on_disk(self):
        return sum(len(pcapfile.read(path, growing=True).records) for path in self.paths())

    def wait_for_packets(self, count):
        env.wait_until(lambda: self.count_on_disk() >= count, f"{count} packets in {self.path}")

    def finish(self, status=0, lossless=True):
        """The Result, once rcap has ended by itself."""
        stderr = self.wait(status)
        result = Result(stderr, json.loads(self.stats_path.read_text()), self.paths(), self.live)
        assert not (lossless and result.lost), result.stats
        return result

    def stop(self, number=signal.SIGINT, **expected):
        self.signal(number)
        return self.finish(**expected)


class Rcap:
    """Starts rcap for one test. Options are those of Run and Capture."""

    def __init__(self, host, directory):
        self.host, self.directory, self.runs = host, directory, []

    def spawn(self, *args, host=None, **options):
        """A Run, with nothing added to its arguments."""
        self.runs.append(Run(host or self.host, args, cwd=self.directory, **options))
        return self.runs[-1]

    def capture(self, host, *args, path=None, **options):
        path = path or self.directory / f"out{len(self.runs)}.pcap"
        self.runs.append(Capture(host, args, path, cwd=self.directory, **options))
        return self.runs[-1]

    def listen(self, link, *args, **options):
        """A Capture on the link's own back end, once it is listening."""
        forced = [] if "--backend" in args else ["--backend", link.backend]
        capture = self.capture(link.host, "-i", link.interface, *forced, *args, **options)
        capture.wait_for_text(f"listening on {link.interface}, link-type ")
        return capture

    def read(self, source, *args, **options):
        """The Result of `rcap -r source`."""
        return self.capture(self.host, "-r", source, *args, **options).finish()

    def close(self):
        for run in self.runs:
            run.process.kill()
            run.process.wait()
        logs = [run.stderr for run in self.runs]
        for run in self.runs:
            run.log.close()
        print(*logs, sep="\n")
        assert not any(SANITIZER_REPORT.search(log) for log in logs), "a sanitizer made a report"
