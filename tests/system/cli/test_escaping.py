"""No name can drive the terminal or forge a line, in any command's output."""

import contextlib
import json
import os
import re
import subprocess

import pytest

import env
import frames
import pcapfile
from pcapngfile import Blocks

# ESC, a newline, C1's CSI and a right-to-left override. An interface's name can have no newline.
NAME, SHOWN = "a\033[2J\nb\x9b\u202ec", r"a\x1b[2J\nb\xc2\x9b\xe2\x80\xaec"
LINK, LINK_SHOWN = "e\033[H\x9b\u202e'", r"e\x1b[H\xc2\x9b\xe2\x80\xae"
RULES = "capture all: udp\n"


def assert_harmless(text):
    assert all(line.isprintable() for line in text.split("\n")), ascii(text)
    assert "\nb" + SHOWN[-22:] not in text, text


def on_a_terminal(host, *args):
    ours, theirs = os.openpty()
    host.spawn(env.built("rcap"), *args, stdout=theirs)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", 0) as terminal, contextlib.suppress(OSError):  # EIO is its end
        while more := terminal.read(4096):
            shown += more
    return shown.decode().replace("\r\n", "\n")


@pytest.fixture
def say(near, workdir):
    """Both streams of a command, in a directory of such names and beside such an interface."""
    near.ip("link", "add", LINK, "type", "veth", "peer", "name", "peer0")
    for name in LINK, "peer0":
        near.ip("link", "set", name, "up")
    (workdir / NAME / NAME).mkdir(parents=True)
    pcapfile.write(workdir / NAME / NAME / "a.pcap", frames.stream(3))
    pcapfile.write(workdir / f"{NAME}.pcap", frames.stream(3))
    (workdir / f"{NAME}.rules").write_text(RULES)
    (workdir / f"{NAME}.bad").write_text(f"capture {LINK}: udp and {LINK}\n")
    blocks = Blocks()
    (workdir / "named.pcapng").write_bytes(b"".join([
        blocks.section(), blocks.interface(NAME), blocks.interface("x"),
        blocks.packet(0, 0, frames.numbered(1), 0)]))

    def run(*args):
        process = near.spawn(env.built("rcap"), *args, cwd=workdir, stdout=subprocess.PIPE,
                             stderr=subprocess.STDOUT)
        text = process.communicate(timeout=env.PATIENCE_S)[0].decode()
        assert process.returncode in (0, 1), text
        assert_harmless(text)
        return text

    return run


def test_names_of_files_users_and_filters(say):
    for args in [
            ["-r", f"{NAME}.pcap"], ["-r", f"{NAME}.absent"], ["-r", f"{NAME}.rules"], ["-r", NAME],
            ["-r", "named.pcapng"], ["-r", "named.pcapng", "-w", f"{NAME}.gz"],
            ["-r", "named.pcapng", "-w", f"{NAME}/absent/o"], ["-F", f"{NAME}.absent"],
            ["-i", "peer0", "-Z", NAME], ["-i", NAME], [f"--{NAME}"], ["-c", NAME],
            ["index", "--list", NAME], ["index", f"{NAME}.absent"], ["check", f"{NAME}.rules"],
            ["check", f"{NAME}.bad"], ["run", f"{NAME}.bad"], ["rdma", "-r", f"{NAME}.pcap"],
            ["explain", "--rules", f"{NAME}.rules"], ["explain", "--rules", f"{NAME}.bad"],
            ["status", "--control", NAME], ["reload", NAME], ["selftest", "-i", NAME],
            ["doctor", "-i", "peer0", "-w", f"{NAME}.absent/o"],
            ["doctor", "-i", "peer0", "--directory", NAME]]:
        assert SHOWN in say(*args), args
    assert r"udp\nor tcp" in say("explain", "udp\nor tcp")
    for command in ["-d"], ["explain"], ["-r", "named.pcapng"], ["doctor", "-i", "peer0"]:
        assert re.search(r"\\x1b|filter", say(*command, f"host {NAME}"))


def test_names_of_interfaces(say):
    for args in [["-D"], ["doctor"], ["-L", "-i", LINK], ["-J", "-i", LINK],
                 ["explain", "-i", LINK, "udp"], ["selftest", "-i", LINK],
                 ["-i", LINK, "--duration", "1ms"], ["rdma", "-i", LINK, "--duration", "1ms"]]:
        assert LINK_SHOWN in say(*args), args


def test_json_keeps_the_name_itself(say):
    assert json.loads(say("doctor", "--json", "-i", LINK))["interfaces"][0]["name"] == LINK
    assert json.dumps(LINK).lower() in say("-i", LINK, "--duration", "1ms", "--stats", "-").lower()


def test_doctors_command_works_on_such_a_name(say, near):
    near.ip("link", "set", LINK, "down")
    near.run("bash", "-c", re.search(r"\$ sudo (ip link .*)", say("doctor", "-i", LINK))[1])
    assert "ip link" not in say("doctor", "-i", LINK)


def test_each_file_is_announced_on_one_line(say, workdir):
    lines = say("-r", "named.pcapng", "-w", f"{NAME}.out", "--announce").splitlines()
    assert [line.partition(" file=")[2] for line in lines[1:]] == [f"{SHOWN}.out"]
    assert (workdir / f"{NAME}.out").exists()


@pytest.mark.parametrize("to_journal", [False, True], ids=["terminal", "journal"])
def test_a_running_service_and_its_clients(say, near, workdir, to_journal):
    with open(workdir / "log", "w") as log:
        stream = "{0.st_dev}:{0.st_ino}".format(os.fstat(log.fileno())) if to_journal else ""
        process = near.spawn(env.built("rcap"), "run", f"{NAME}.rules", "-i", LINK, "--control",
                             "control", "--directory", f"{NAME}.out", cwd=workdir, stderr=log,
                             env={**os.environ, "JOURNAL_STREAM": stream})
    env.wait_until(lambda: "listening on" in (workdir / "log").read_text(), "rcap to listen")
    assert LINK_SHOWN in say("status", "--control", "control")
    assert json.loads(say("status", "--json", "--control", "control"))["sources"][0]["name"] == LINK
    metrics = on_a_terminal(near, "status", "--prometheus", "--control", workdir / "control")
    assert_harmless(metrics)
    assert LINK_SHOWN in metrics
    for rules in RULES, "capture all: udp port\n", None:
        path = workdir / f"{NAME}.rules"
        path.write_text(rules) if rules else path.unlink()
        assert SHOWN in say("reload", "--control", "control")
    process.terminate()
    assert process.wait(env.PATIENCE_S) == 0
    text = (workdir / "log").read_text()
    assert_harmless(text)
    assert SHOWN in text and LINK_SHOWN in text and text.startswith("<") == to_journal
