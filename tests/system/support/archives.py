"""Runs `rcap run`, and reads what its outputs leave in their directories."""

import calendar
import json
import re
import signal
import time

import capture
import env
import frames
import pcapfile
import series

NAME = re.compile(r"(?P<output>.+)-(?P<start>\d{8}T\d{6}Z)-(?P<sequence>\d{8})(-q(?P<queue>\d+))?"
                  r"\.pcap(ng)?(\.zst)?")


def start_s(path):
    return calendar.timegm(time.strptime(NAME.fullmatch(path.name)["start"], "%Y%m%dT%H%M%SZ"))


def sidecar_path(path):
    return path.with_name(path.name + ".json")


def sidecar(path):
    return json.loads(sidecar_path(path).read_text())


class Archive:
    """One output's directory."""

    def __init__(self, path):
        self.path = path

    def finished(self):
        return sorted(path for path in self.path.glob("*") if NAME.fullmatch(path.name))

    def parts(self):
        return sorted(self.path.glob("*.part"))

    def bytes(self):
        return sum(path.stat().st_size for path in self.path.iterdir())

    def read(self, path):
        """A finished file, which must be whole, and be what its sidecar says."""
        file, said = series.read(path), sidecar(path)
        assert (said["version"], said["packets"], said["bytes"]) == (
            1, len(file.records), path.stat().st_size)
        assert (said["first_ns"], said["last_ns"]) == (
            (file.times_ns[0], max(file.times_ns)) if file.records else (None, None))
        return file

    def frames(self):
        return [frame for path in self.finished() for frame in self.read(path).frames]

    def numbers(self):
        return [frames.number_of(frame) for frame in self.frames()]

    def holds(self, frame):
        """Whether a frame has reached an uncompressed file, finished or not."""
        try:
            return any(frame in path.read_bytes() for path in self.path.glob("*"))
        except FileNotFoundError:
            return False

    def wait_for(self, frame):
        env.wait_until(lambda: self.holds(frame), f"a frame to reach {self.path}")


class Recorder:
    """`rcap run` on the rules given, with a link or a capture file as its source."""

    def __init__(self, rcap, source, rules, directory=None, free="", queues=1, wait=True,
                 decap=""):
        base = rcap.directory / f"run{len(rcap.runs)}"
        self.directory = directory or rcap.directory / "volume"
        self.rules_path, self.stats_path, self.control = (
            base.with_suffix(suffix) for suffix in (".rules", ".json", ".sock"))
        self.rcap, self.head = rcap, f'directory "{self.directory}" {free and "free " + free}\n'
        if live := hasattr(source, "interface"):
            self.head += f"interface {source.interface} queues {queues}"
            self.head += f" decap {decap}\n" if decap else "\n"
        self.rules_path.write_text(self.head + rules + "\n")
        self.run = rcap.spawn("run", self.rules_path, "--stats", self.stats_path,
                              *(["--control", self.control] if live else ["-r", source]),
                              host=source.host if live else None)
        if live and wait:
            self.run.wait_for_text("listening on ")

    def __getitem__(self, output):
        return Archive(self.directory / output)

    def ask(self, *command):
        return self.rcap.host.run(env.built("rcap"), *command, "--control", self.control)

    def reload(self, rules):
        self.rules_path.write_text(self.head + rules + "\n")
        self.ask("reload")

    def status(self, output):
        return json.loads(self.ask("status", "--json"))["outputs"][output]

    def wait_until_settled(self, output, matched):
        """Returns its statistics, once that many packets are written or lost."""
        def settled():
            now = self.status(output)
            return now["written"] + capture.total(now["lost"]) >= matched and now

        return env.wait_until(settled, f"{matched} packets to reach output {output}")

    def wait_for_unbudgeted(self):
        return env.wait_until(lambda: json.loads(self.ask("status", "--json"))["unbudgeted"],
                              "files that no limit covers")

    def finish(self):
        """The outputs' statistics, which must add up."""
        self.stderr = self.run.wait()
        self.stats = json.loads(self.stats_path.read_text())
        outputs = self.stats["outputs"]
        for output in outputs.values():
            assert output["matched"] == output["written"] + capture.total(output["lost"]), output
        return outputs

    def stop(self):
        self.run.signal(signal.SIGTERM)
        return self.finish()

    def kill(self):
        self.run.signal(signal.SIGKILL)
        self.run.wait(-signal.SIGKILL)


def record_once(rcap, link, rules, packets, **options):
    """A whole run that records these packets."""
    recorder = Recorder(rcap, link, rules, **options)
    link.send(packets)
    recorder.stop()
    return recorder


def send_paced(link, run, packets, output="o", burst=1000):
    """Never more at once than the buffers hold."""
    before = run.status(output)["matched"]
    for at in range(0, len(packets), burst):
        link.send(packets[at:at + burst])
        run.wait_until_settled(output, before + at)
    run.wait_until_settled(output, before + len(packets))


def assert_holds_the_newest(archive, total):
    numbers = archive.numbers()
    assert numbers == list(range(total - len(numbers), total)) and 0 < len(numbers) < total


def script(directory, text):
    path = directory / "hook"
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def stamped(packets, seconds):
    """Records at these many seconds after pcapfile.EPOCH_NS."""
    return [pcapfile.Record(pcapfile.EPOCH_NS + int(second * 10**9), packet, len(packet))
            for packet, second in zip(packets, seconds)]
