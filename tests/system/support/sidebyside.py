"""Runs one command line under tcpdump and under rcap, each in a directory of its own."""

import re
import subprocess
from typing import NamedTuple

import capture
import env
import pcapfile


class Outcome(NamedTuple):
    status: int
    files: dict  # by name: a Pcap without its stamps if live, or the bytes of anything else
    stdout: object  # text, or a Pcap
    stderr: str  # without the program's name, and without rcap's remedies


class Program(capture.Run):
    def __init__(self, name, host, workdir, args, stdin=None, earlier=None):
        self.name, self.live = name, not {"-r", "-V"} & set(args)
        self.directory, self.stdout_path = workdir / name, workdir / f"{name}.stdout"
        self.directory.mkdir()
        self.directory.chmod(0o777)
        for file, content in (earlier or {}).items():
            (self.directory / file).write_bytes(content)
            (self.directory / file).chmod(0o666)
        with open(self.stdout_path, "w") as stdout:
            super().__init__(host, args, program=None if name == "rcap" else name, stdout=stdout,
                             cwd=self.directory, stdin=subprocess.PIPE)
        self.process.stdin.write(stdin or b"")
        self.process.stdin.close()

    def load(self, path):
        try:
            file = pcapfile.read(path)
        except pcapfile.Malformed:
            return path.read_bytes()
        if not self.live:
            return file
        return file._replace(records=[record._replace(time_ns=0) for record in file.records])

    def outcome(self):
        status = self.process.wait(env.PATIENCE_S)
        stdout = self.load(self.stdout_path)
        stderr = re.sub(r"^ {6}.*\n", "", self.stderr, flags=re.MULTILINE)
        self.log.close()
        return Outcome(status,
                       {path.name: self.load(path) for path in sorted(self.directory.iterdir())},
                       stdout.decode() if isinstance(stdout, bytes) else stdout,
                       re.sub(f"^{self.name}: ", "", stderr, flags=re.MULTILINE).strip())

    def wait_for_frame(self, frame):
        def holds(path):
            try:
                return frame in path.read_bytes()
            except FileNotFoundError:
                return False

        env.wait_until(lambda: any(map(holds, self.directory.iterdir())),
                       f"{self.name} to write a frame")


def start(host, workdir, args, **options):
    """tcpdump and rcap, in that order."""
    env.need_tools("tcpdump")
    return [Program(name, host, workdir, args, **options) for name in ("tcpdump", "rcap")]


def listen(host, workdir, args, **options):
    programs = start(host, workdir, args, **options)
    for program in programs:
        program.wait_for_text("listening on")
    return programs
