"""What benchmarks share: a private link, a known stream, and a recorder under watch."""
import json
import mmap
import os
import signal
import subprocess
import sys
import time
from collections import namedtuple
from contextlib import ExitStack, contextmanager, suppress

FILTER = "udp port 5201"
FLOWS = 16
PATIENCE_S = 60
STREAM_LIMIT_S = 1800
# Longer than any recorder holds a partly filled block.
SETTLE_S = 1.5
FILE_HEADER_BYTES, RECORD_HEADER_BYTES = 24, 16


class BenchError(Exception):
    """The measurement could not be made."""


class Stream(namedtuple("Stream", "count frame_bytes")):
    @property
    def options(self):
        return ["-n", self.count, "-s", self.frame_bytes, "-f", FLOWS]

    @property
    def file_bytes(self):
        return FILE_HEADER_BYTES + self.count * (RECORD_HEADER_BYTES + self.frame_bytes)


def execute(*command, statuses=(0,)):
    words = [str(word) for word in command]
    try:
        result = subprocess.run(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                stderr=subprocess.PIPE, encoding="utf-8", timeout=STREAM_LIMIT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BenchError(str(error)) from error
    if result.returncode not in statuses:
        raise BenchError(f"{' '.join(words)} failed:\n{result.stderr}")
    return result.stdout


def parse_figures(line):
    return {key: float(value) for key, value in (pair.split("=") for pair in line.split())}


def pinned(cpu):
    return [] if cpu is None else ["taskset", "--cpu-list", cpu]


def warm_memory(size):
    """A guest pays its host for the first touch of a page. Spare the page-cache writers that."""
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS) as memory:
        for offset in range(0, size, mmap.PAGESIZE):
            memory[offset] = 1


def recorder_command(program, interface, ring_mib):
    """Returns the command, and what it prints once live. No ring size means its defaults."""
    if program == "netsniff-ng":
        # -A and -Q keep it from changing the machine's socket limits and interrupt affinity.
        ring = ["-S", f"{ring_mib}MiB"] if ring_mib else []
        return ["-i", interface, "-o", "out.pcap", "-s", "-A", "-Q", *ring, FILTER], "Running!"
    ring = ["-B", ring_mib * 1024] if ring_mib else []
    extra = ["--stats", "stats.json"] if program == "rcap" else ["-Z", "root"]
    return ["-i", interface, "-w", "out.pcap", *extra, *ring, FILTER], "listening on"


class Recording:
    """One program recording one link. `pid` is the recorder itself, never the model."""

    def __init__(self, bench, program, backend, sender_namespace):
        self.bench, self.program, self.backend = bench, program, backend
        self.sender_namespace = sender_namespace
        self.file, self.log = bench.directory / "out.pcap", bench.directory / "log"
        self.process = self.pid = None

    def fail(self, what):
        raise BenchError(f"{self.program} {what}:\n{self.log.read_text(errors='replace')}")

    def start(self, namespace, ring_mib, cpu, subcommand):
        build, modelled = self.bench.build, self.backend == "mlx5"
        interface = "ens1" if modelled else "rx0"
        arguments, ready = recorder_command(self.program, interface, ring_mib)
        if subcommand:
            arguments = [*subcommand, "-i", interface, "--stats", "stats.json"]
        command = [
            "ip", "netns", "exec", namespace,
            *([build / "nicsim", "--netdev", "ens1", "--wire", "rx0", "--"] if modelled else []),
            "sh", "-c", 'ip link set "$0" up && echo $$ >pid && exec "$@"', interface,
            *pinned(cpu), build / "rcap" if self.program == "rcap" else self.program, *arguments]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                map(str, command), cwd=self.bench.directory, stdin=subprocess.DEVNULL,
                stdout=log, stderr=log, start_new_session=True)
        deadline = time.monotonic() + PATIENCE_S
        while ready not in self.log.read_text(errors="replace"):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.fail("did not start")
            time.sleep(0.05)
        self.pid = int((self.bench.directory / "pid").read_text())

    def blast(self, options, rate_pps=0, cpu=None):
        return parse_figures(execute(
            "ip", "netns", "exec", self.sender_namespace, *pinned(cpu),
            self.bench.tool("pktblast"), "-i", "tx0", "-r", rate_pps, *options))

    def send(self, stream, rate_pps=0, cpu=None):
        """Returns pktblast's figures, once the recorder has put the stream on the disk."""
        figures = self.blast(stream.options, rate_pps, cpu)
        self.wait(SETTLE_S)
        execute("sync", "--data", self.file)
        return figures

    def wait(self, seconds):
        time.sleep(seconds)
        if self.process.poll() is not None:
            self.fail("ended early")

    def stop(self):
        os.kill(self.pid, signal.SIGINT)
        try:
            if self.process.wait(PATIENCE_S) != 0:
                self.fail(f"ended with status {self.process.returncode}")
        except subprocess.TimeoutExpired:
            self.fail("did not stop")
        if self.program == "rcap":
            stats = json.loads((self.bench.directory / "stats.json").read_text())
            if stats["sources"][0]["backend"] != self.backend:
                self.fail(f"did not use the {self.backend} back end")

    def check(self, stream):
        """Returns how many frames the file holds, and pcapcheck's faults by name."""
        counts = parse_figures(execute(self.bench.tool("pcapcheck"), *stream.options, self.file,
                                       statuses=(0, 1)))
        received = counts.pop("received")
        if not received:
            self.fail("recorded nothing")
        return received, {name: int(count) for name, count in counts.items() if count}

    def close(self):
        if self.process and self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        for path in self.bench.directory.iterdir():
            path.unlink()


class Bench:
    def __init__(self, build, directory, runs, scale, baseline=None):
        self.build, self.directory, self.runs, self.scale = build, directory, runs, scale
        self.baseline = baseline

    def tool(self, name):
        return self.build / "tests/tools" / name

    def stream(self, count, frame_bytes):
        return Stream(max(1, round(count * self.scale)), frame_bytes)

    def alternate(self, title, names, measure):
        """Maps each name to the results of measure(name). The order turns, to cancel drift."""
        results = {name: [] for name in names}
        for run in range(self.runs):
            print(f"{title}: run {run + 1} of {self.runs}", file=sys.stderr)
            first = run % len(names)
            for name in names[first:] + names[:first]:
                results[name].append(measure(name))
        return results

    @contextmanager
    def recording(self, program, backend="kernel", ring_mib=None, cpu=None, subcommand=(),
                  mtu=1500):
        """A live recorder on a fresh, silent veth; behind the model for the mlx5 back end."""
        sender, receiver = (f"rcap-bench-{os.getpid()}-{side}" for side in ("tx", "rx"))
        with ExitStack() as cleanup:
            for namespace in (sender, receiver):
                execute("ip", "netns", "add", namespace)
                cleanup.callback(execute, "ip", "netns", "delete", namespace)
                execute("ip", "netns", "exec", namespace,
                        "sysctl", "-qew", "net.ipv6.conf.default.disable_ipv6=1")
            execute("ip", "-n", sender, "link", "add", "tx0", "type", "veth",
                    "peer", "name", "rx0", "netns", receiver)
            execute("ip", "-n", sender, "link", "set", "tx0", "mtu", mtu, "up")
            execute("ip", "-n", receiver, "link", "set", "rx0", "mtu", mtu, "up")
            recording = Recording(self, program, backend, sender)
            cleanup.callback(recording.close)
            recording.start(receiver, ring_mib, cpu, subcommand)
            yield recording


def describe_faults(program, faults_by_run):
    return [f"{program}, run {run}: " + ", ".join(f"{name}={n}" for name, n in faults.items())
            for run, faults in enumerate(faults_by_run, 1) if faults]
