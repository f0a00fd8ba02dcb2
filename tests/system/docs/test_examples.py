"""Every command and rules file that the manual shows really runs, on the model adapter.

Each gets a private /etc, /run, /var/lib, /srv and /mnt, with the files that the manual names.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import pytest

import capture
import env
import examples
import frames
import modellink
import net
import pcapfile
import tunnels

NOT_RUN = {
    r"(sudo )?make\b|packaging/install-deps.sh":
        "builds or installs; tests/packaging and CI do that, and the target is checked here",
    r"sudo (systemctl|systemd-sysusers|install -d)|journalctl|sudoedit":
        "needs systemd, its user or an editor; tests/vm/test_service.py has the service",
    r".*-m pytest": "would run the tests from within themselves",
    r"jq .*eve\.json": "needs an alert; tests/system/flows/test_flow_judges.py runs it",
    r"(sudo )?rcap fleet ": "needs servers; tests/fleet/test_fleet_manual.py runs it",
    r"build/": "the model, a fuzzer or a test tool, with placeholders; their own suites run them",
}
# The machine may not have the cores that an example names. `rcap check` still sees them.
CPUS = re.compile(r" cpus [\d,-]+")

RDMA_RUNS = [env.ROOT / f"tests/system/rdma/captures/roce-{name}.pcap"
             for name in ("write", "read", "write-loss")]
TRAFFIC = [frames.numbered(number, protocol=protocol, dport=port, src="192.0.2.7")
           for number, (protocol, port) in enumerate(
               [(frames.TCP, 5201), (frames.TCP, 443), (frames.UDP, 53)])]

TUTORIAL = "tutorial.md"
SYN, ACK = 0x02, 0x10
# What differs between two runs of the tutorial: dates, times, sizes on disk and a worker's core.
VARIES = re.compile(r"\d{4}-?\d\d-?\d\dT[\d:]+Z|\d+:\d\d:\d\d(\.\d+)?|[\d.]+ k?B\b|^0 +\d+",
                    re.MULTILINE)

# A tmpfs takes no memory for its size, so the examples' floors of free space are met.
SET_UP = """
    mount -t overlay -o lowerdir=$PWD/over-etc:/etc none /etc
    for path in /run /var/lib /srv /mnt; do mount -t tmpfs -o size=1T,mode=755 none $path; done
    mkdir -p /mnt/a /mnt/b /var/lib/node_exporter/textfile_collector /var/lib/rcap/all \
        /var/lib/rcap/cases /run/rcap
    for path in /mnt/a /mnt/b /var/lib/rcap/all /var/lib/rcap/cases; do cp ring.pcap0 $path; done
    ip netns add blue
    ip -n blue link add eth0 up type veth peer name peer0
    ip -n blue link set peer0 up
    mount -t tmpfs -o mode=755 none /usr/local/bin
    mount -t tmpfs -o mode=755 none /usr/libexec
    mkdir /usr/libexec/rcap
    cp /bin/true /usr/local/bin/ship-capture
    cp /bin/true /usr/libexec/rcap/ship-rclone
    echo
    read -r _"""


@pytest.fixture(scope="module")
def adapter():
    with contextlib.ExitStack() as stack:
        near, far = (stack.enter_context(contextlib.closing(net.Namespace())) for _ in range(2))
        model = stack.enter_context(contextlib.closing(modellink.ModelLink(near, far)))
        for name in "eno1", "ids0":
            near.ip("link", "add", name, "up", "type", "veth", "peer", name, "netns", far.name)
            far.ip("link", "set", name, "up")
        model.add_addresses()
        yield model


class Desk(net.Host):
    """Where a reader would type the commands."""

    def __init__(self, model, directory):
        super().__init__()
        self.model, self.directory, self.runs = model, directory, []
        self.lay_out_files()
        self.holder = model.host.spawn(
            "unshare", "--mount", "sh", "-ec", SET_UP, cwd=directory, text=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if (said := self.holder.stdout.readline()).startswith("mount: "):
            pytest.skip(f"cannot make the private file systems: {said}")
        assert said == "\n"

    def wrap(self, argv):
        return self.model.host.wrap(["nsenter", f"--target={self.holder.pid}", "--mount", "--wd",
                                     *argv])

    def lay_out_files(self):
        here = self.directory
        shutil.copytree(env.ROOT / "etc", here / "etc")
        shutil.copy(here / "etc/suspects.txt", here)
        (here / "over-etc/rcap").mkdir(parents=True)
        (here / "over-etc/rcap/rcap.rules").write_text(
            (here / "etc/rcap.rules").read_text().replace("#interface", "interface"))
        (here / "over-etc/group").write_text(Path("/etc/group").read_text() + "suricata:x:64999:\n")
        pcapfile.write(here / "ring.pcap0", TRAFFIC)
        pcapfile.write(here / "mirror.pcap", map(tunnels.vxlan, TRAFFIC))
        pcapfile.write(here / "dns.pcap", frames.fragments(0, dport=53))
        job = [record for path in RDMA_RUNS for record in pcapfile.read(path).records]
        pcapfile.write(here / "job.pcap", job, nano=False)
        for name in "a.pcap", "b.pcap":
            shutil.copy(here / "job.pcap", here / name)
        shutil.copy(env.built("rcap"), here / "rcap-itself")

    def start(self, command):
        """The shell's `rcap` leaves its process id in a file, so that it alone can be stopped."""
        script = f"""
            sudo() {{ "$@"; }}
            rcap() ( echo $BASHPID >pid{len(self.runs)}; exec -a rcap ./rcap-itself "$@" )
            {command}"""
        with open(self.directory / f"stdout{len(self.runs)}", "w") as stdout:
            self.runs.append(capture.Run(
                self, ["-o", "pipefail", "-c", script], program="bash", stdout=stdout,
                env={"PATH": os.environ["PATH"], "TZ": "UTC", **env.COUNTING},
                start_new_session=True))
        return len(self.runs) - 1

    def is_listening(self, number):
        """Waits until it is, or has ended."""
        run = self.runs[number]
        env.wait_until(lambda: run.process.poll() is not None or
                       re.search("listening on|watching", run.stderr), "the command to start")
        return run.process.poll() is None

    def enter(self, command, status=0):
        """Its standard output and error. A capture gets some traffic, and then Ctrl-C."""
        number = self.start(command)
        if self.is_listening(number):
            self.model.send(TRAFFIC)
            self.interrupt(number)
        stderr = self.runs[number].wait(status)
        return (self.directory / f"stdout{number}").read_text(), stderr

    def interrupt(self, number):
        with contextlib.suppress(ProcessLookupError):  # its --duration may be over
            os.kill(int((self.directory / f"pid{number}").read_text()), signal.SIGINT)

    def close(self):
        for run in self.runs:
            if run.process.poll() is None:
                os.killpg(run.pid, signal.SIGKILL)
        super().close()
        self.holder.communicate()


@pytest.fixture
def desk(adapter, workdir):
    env.need_tools("unshare", "nsenter")
    with contextlib.closing(Desk(adapter, workdir)) as made:
        yield made


def reason_not_to_run(example):
    return next((why for start, why in NOT_RUN.items() if re.match(start, example.text)), None)


def assert_no_complaint(stderr):
    assert not re.search(r"warning|error|rcap: cannot|using the kernel path", stderr), stderr


@pytest.mark.parametrize("example", [example for example in examples.commands()
                                     if example.page != TUTORIAL
                                     and not reason_not_to_run(example)], ids=str)
def test_command_runs(desk, example):
    if "tshark" in example.text:
        env.need_tools("tshark")
    if "out.pcapng" in example.text:
        desk.enter("rcap -i ens1 -w out.pcapng")
    if re.search("rcap (status|reload|rotate)", example.text):
        assert desk.is_listening(desk.start("rcap run /etc/rcap/rcap.rules"))
    if "rcap trigger" in example.text:
        shown = next(rules for rules in examples.rules() if "trigger storm:" in rules.text)
        (desk.directory / "storm.rules").write_text(shown.text)
        assert desk.is_listening(desk.start("rcap run storm.rules"))
    if (example.output or "").startswith("rcap: "):  # the page shows a refusal
        assert desk.enter(example.text, status=1) == ("", example.output)
        return
    stdout, stderr = desk.enter(example.text)
    assert_no_complaint(stderr)
    assert example.output in (None, stdout)


@pytest.mark.parametrize("example", examples.rules(), ids=str)
def test_rules_run(desk, example):
    text = example.text + "".join(
        line for line in ("interface ens1\n", "directory /var/lib/rcap\n")
        if not re.search(f"^{line.split()[0]} ", example.text, re.MULTILINE))
    (desk.directory / "shown.rules").write_text(text)
    assert desk.enter("rcap check shown.rules")[1] == ""
    (desk.directory / "run.rules").write_text(CPUS.sub("", text))
    stderr = desk.enter("rcap run run.rules")[1]
    assert_no_complaint(stderr)
    assert capture.SUMMARY.search(stderr)


def send_tutorial_traffic(model):
    """On eno1, a client looks up a name, and then opens an HTTPS and an SSH connection."""
    def exchange(protocol, server, request, reply):
        for end, body in (model.far, request), (model.near, reply):
            end.send("eno1", [frames.ip_frame(4, protocol, body, "192.0.2.7", server,
                                              outgoing=end is model.near)])

    def tcp(sport, dport, seq, ack, flags):
        return struct.pack("!HHIIBBHI", sport, dport, seq, ack, 0x50, flags, 64240, 0)

    exchange(frames.UDP, "192.0.2.53", frames.transport(frames.UDP, 41953, 53, bytes(29)),
             frames.transport(frames.UDP, 53, 41953, bytes(45)))
    for server, port in ("198.51.100.10", 443), ("198.51.100.22", 22):
        exchange(frames.TCP, server, tcp(50412, port, 1000, 0, SYN),
                 tcp(port, 50412, 7000, 1001, SYN | ACK))


def assert_shows(example, output):
    def lines(text):
        return [line.split() for line in VARIES.sub("*", text).splitlines()]

    assert lines(output) == lines(example.output.replace("^C", "")), f"{example} gave:\n{output}"


@pytest.mark.slow
def test_tutorial_shows_what_a_reader_gets(desk):
    """Follows the page from top to bottom, on a host where rcap has just been installed."""
    here = desk.directory
    (here / "passwd").write_text(
        "root:x:0:0::/root:/bin/sh\nrcap:x:64998:64998::/var/lib/rcap:/bin/false\n")
    (here / "group").write_text("root:x:0:\nrcap:x:64998:\n")
    rules, = (example.text for example in examples.rules() if example.page == TUTORIAL)
    (here / "edited.rules").write_text(rules)
    desk.run("sh", "-ec", "mount --bind passwd /etc/passwd; mount --bind group /etc/group;"
             "mount --bind edited.rules /etc/rcap/rcap.rules;"
             "mount -t tmpfs -o size=1T,mode=755 none /var/lib")

    def written():
        status = json.loads(desk.enter("rcap status --json")[0])
        return sum(output["written"] for output in status["outputs"].values())

    for example in examples.commands():
        if example.page != TUTORIAL:
            continue
        if "systemctl enable --now" in example.text:  # stands in for the unit's ExecStart
            assert desk.is_listening(desk.start("rcap run /etc/rcap/rcap.rules --wait"))
            send_tutorial_traffic(desk.model)
            env.wait_until(lambda: written() == 4, "the packets to be written")
        elif not reason_not_to_run(example):
            # As on a terminal, standard output and error come in one stream.
            number = desk.start(f"exec >&2; {example.text}")
            if desk.is_listening(number):
                send_tutorial_traffic(desk.model)
                if "^C" in example.output:
                    desk.interrupt(number)
            assert_shows(example, desk.runs[number].wait())


def test_every_make_target_that_is_shown_exists():
    makefiles = (env.ROOT / "Makefile").read_text()
    for name in " ".join(re.findall(r"^include (.*)", makefiles, re.MULTILINE)).split():
        makefiles += (env.ROOT / name).read_text()
    targets = set(" ".join(re.findall(r"^([\w -]+):", makefiles, re.MULTILINE)).split())
    shown = {target for example in examples.commands()
             for words in re.findall(r"\bmake((?: [a-z][\w-]*)+)", example.text)
             for target in words.split()}
    assert {"demo", "test", "install"} <= shown <= targets


def test_examples_are_found_and_every_excuse_is_needed():
    commands = examples.commands()
    assert {example.page for example in commands} >= {"README.md", "rcap.8", "--help"}
    assert {example.page for example in examples.rules()} >= {"outputs.md", "rcap.rules.5"}
    assert any(example.output for example in commands)
    assert set(map(reason_not_to_run, commands)) == {None, *NOT_RUN.values()}
