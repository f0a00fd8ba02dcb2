"""Runs `rcap run` with any rules and flags, and checks that its statistics add up."""

import json
import os
import subprocess

import archives
import capture
import env


class Daemon(archives.Recorder):
    """The rules get a directory and, from a link, an interface line with these settings."""

    def __init__(self, rcap, link, rules, *args, settings="", wait=True, **options):
        base = rcap.directory / f"run{len(rcap.runs)}"
        self.rcap, self.directory = rcap, base
        self.rules_path, self.stats_path, self.control = (
            base.with_suffix(suffix) for suffix in (".rules", ".json", ".sock"))
        base.mkdir()
        base.chmod(0o777)
        self.head = f'directory "{base}"\n'
        self.head += f"interface {link.interface} {settings}\n" if link else "\n"
        self.write(rules)
        self.run = rcap.spawn("run", self.rules_path, "--stats", self.stats_path,
                              "--control", self.control, *args, host=link and link.host, **options)
        if link and wait:
            self.run.wait_for_text(f"listening on {link.interface}")
            backend = "kernel" if "kernel" in settings else link.backend
            assert self.live_stats()["sources"][0]["backend"] == backend

    def write(self, rules):
        """The first rule is on line 3."""
        self.rules_path.write_bytes(os.fsencode(self.head + rules + "\n"))

    def attempt(self, *command, prefix=(), program=None):
        """The finished client, whether it succeeded or not."""
        argv = [*prefix, program or env.built("rcap"), *command, "--control", self.control]
        return subprocess.run(list(map(str, argv)), capture_output=True, text=True,
                              timeout=env.PATIENCE_S)

    def live_stats(self):
        return json.loads(self.ask("status", "--json"))

    def wait_for_stats(self, condition, what):
        return env.wait_until(lambda: condition(now := self.live_stats()) and now, what)

    def descriptors(self):
        return sorted(os.listdir(f"/proc/{self.run.pid}/fd"))

    def thread_names(self):
        return sorted(thread["Name"] for thread in self.run.threads())

    def finish(self):
        outputs = super().finish()
        self.stats = stats = json.loads(self.stats_path.read_text())
        assert stats["seen"] == stats["matched"] + stats["unmatched"] + capture.total(stats["lost"])
        for key in "matched", "unmatched":
            assert sum(queue[key] for queue in stats["queues"]) == stats[key]
        assert sum(queue["lost"]["kernel"] for queue in stats["queues"]) == stats["lost"]["kernel"]
        assert sum(queue["lost"]["buffer"] for queue in stats["queues"]) == sum(
            output["lost"]["buffer"] for output in outputs.values())
        return outputs

    def numbers(self, output):
        return sorted(self[output].numbers())


def split(rcap, source, rules, *args, **options):
    """A finished `rcap run -r source`."""
    daemon = Daemon(rcap, None, rules, "-r", source, *args, **options)
    daemon.finish()
    return daemon
