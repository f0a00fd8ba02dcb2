"""The slips of a first hour with rcap: each is refused with what was meant, and leaves no file."""

import shlex

import pytest

SLIPS = [
    ("-r small.pcap tcp prot 80", "at 'prot'; did you mean 'port'?"),
    ("stauts", "did you mean 'status'?"),
    ("help", "did you mean --help?"),
    ("stop", "systemctl stop rcap"),
    ("-r small.pcap rdma", "is a command, not part of a filter\n      a command comes first"),
    ("--json status", "a command comes first"),
    ("near0 -w new.pcap", "'near0' is an interface, not part of a filter\n      put -i before it"),
    ("doctor near0", "put -i before it"),
    ("run a.rules near0", "an interface follows -i"),
    ("small.pcap", "'small.pcap' is a file"),
    ("rdma ./small.pcap", "'./small.pcap' is a file"),
    ("-i near0 tcp port 80 new.pcap", "'new.pcap' is a file, not part of a filter\n      put -r"),
    ("/etc/rcap/rcap.rules", "is a rules file, not part of a filter\n      give it to rcap run"),
    ("explain a.rules", "rcap explain --rules"),
    ("-r small.pcap --from 2026-01-02 14:05", "'14:05' is a time"),
    ("-i -w new.pcap", "-i needs a name, and -w is a flag"),
    ("-i near0 -w -n", "-w needs a name, and -n is a flag"),
    ("-i near0 -w 'new.pcap\r'", "carriage return\n      save the script with Unix line ends"),
    ("-i near0 --duraton 5", "did you mean --duration?"),
    ("-i near0 -duration 5", "did you mean --duration?"),
    ("-i near0 -w missing/new.pcap", "No such file or directory\n      make its directory first"),
]


@pytest.mark.parametrize("line, advice", SLIPS, ids=[line.strip() for line, _ in SLIPS])
def test_slip_is_named(rcap, veth, workdir, small_capture, line, advice):
    assert advice in rcap.spawn(*shlex.split(line), host=veth.host).wait(1)
    assert list(workdir.iterdir()) == [small_capture]


def test_files_named_like_filter_words_do_not_spoil_a_filter(rcap, workdir, small_capture):
    """`fisu` is a word of libpcap's that rcap's own list lacks."""
    for name in "udp", "5201", "llc", "rnr", "fisu":
        (workdir / name).touch()
    assert len(rcap.read(small_capture, "udp port 5201 or llc rnr").frames) == 10
    assert "is a file" not in rcap.spawn("-r", small_capture, "fisu").wait(1)
