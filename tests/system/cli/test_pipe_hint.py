"""A flag that is left to tcpdump is refused with a command, which must work when pasted."""

import subprocess

import pytest

import env
import frames
import pcapfile

NAME = "it's $(a) b*\033[2J\n.pcap"
PLAIN = ["env", "-u", "SUDO_UID"]


@pytest.fixture
def paste(rcap, workdir):
    env.need_tools("tcpdump", "bash")
    pcapfile.write(workdir / NAME, [frames.numbered(n, protocol=protocol) for n in range(3)
                                    for protocol in (frames.UDP, frames.TCP)])

    def run(*args):
        said = rcap.spawn("-r", NAME, *args, prefix=PLAIN).wait(1)
        _, command = said.splitlines()
        assert command.isprintable()
        return subprocess.run(["bash", "-o", "pipefail", "-c", command], cwd=workdir, check=True,
                              capture_output=True, text=True, timeout=env.PATIENCE_S).stdout

    return run


@pytest.mark.parametrize("args", [
    ["-T", "rtp", "udp and (port 5201 or len > 9999)"], ["-nteuc2", "udp"], ["-bTrtp", "-c", "1"],
    ["-M", "a secret", "-vv", "tcp\nor udp"], ["--number", "-H", "--", "not", "udp"]], ids=str)
def test_hint_prints_what_tcpdump_would(paste, workdir, args):
    with open(workdir / NAME) as source:
        expected = subprocess.run(["tcpdump", "-n", "-r", "-", *args], stdin=source, check=True,
                                  capture_output=True, text=True).stdout
    assert paste(*args) == expected != ""


@pytest.mark.parametrize("args", [["-f", "--count"], ["--stats", "-"], ["--literal-vlan"],
                                  ["-w", "o.pcap", "--print", "-C", "1", "--keep", "9MB"],
                                  ["-w", "o.pcap.zst", "--print", "--index"]], ids=str)
def test_flags_that_do_not_suit_a_pipe_are_left_out(paste, workdir, args):
    assert paste("-u", *args).count("\n") == 6 and not list(workdir.glob("o.pcap*"))


@pytest.mark.parametrize("name, magic", [("o 1.pcap", b"\x4d\x3c"), ("o.pcapng", b"\n\r")])
def test_hint_for_print_writes_the_file_too(paste, rcap, workdir, name, magic):
    assert paste("-w", name, "--print", "udp").count("UDP") == 3
    assert rcap.host.run(env.built("rcap"), "--count", "-r", workdir / name) == "3 packets\n"
    assert (workdir / name).read_bytes().startswith(magic)
