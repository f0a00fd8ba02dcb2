"""A beginner's wrong command lines: each is refused with a hint, and leaves no file."""

import shlex
import shutil
import socket

import pytest

import env
import frames
import mounts
from daemons import Daemon

WRONG_COMMANDS = [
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


@pytest.mark.parametrize("line, advice", WRONG_COMMANDS,
                         ids=[line.strip() for line, _ in WRONG_COMMANDS])
def test_slip_is_named(rcap, veth, workdir, small_capture, line, advice):
    assert advice in rcap.spawn(*shlex.split(line), host=veth.host).wait(1)
    assert list(workdir.iterdir()) == [small_capture]


def test_files_named_like_filter_words_do_not_spoil_a_filter(rcap, workdir, small_capture):
    """`fisu` is a word of libpcap's that rcap's own list lacks."""
    for name in "udp", "5201", "llc", "rnr", "fisu":
        (workdir / name).touch()
    assert len(rcap.read(small_capture, "udp port 5201 or llc rnr").frames) == 10
    assert "is a file" not in rcap.spawn("-r", small_capture, "fisu").wait(1)


def test_filter_in_the_place_of_the_output_gets_a_warning(rcap, small_capture):
    warning = "follows -w, so it names the file"
    assert warning in rcap.spawn("-r", small_capture, "-w", "udp port 53").wait()
    assert warning not in rcap.spawn("-r", small_capture, "-w", "udp.pcap").wait()


def test_recording_that_only_its_group_may_read(rcap, workdir, small_capture):
    env.need_root()
    env.need_tools("setpriv")
    (workdir / "volume").mkdir(mode=0o750)
    small_capture.chmod(0o640)
    for path in "volume", small_capture:
        run = rcap.spawn("-r", path, program=shutil.copy(env.built("rcap"), workdir),
                         prefix=["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"])
        assert "Permission denied\n      use sudo, or join the group" in run.wait(1)


def test_ssh_stays_with_the_host_under_the_take_tap(rcap, model, workdir):
    """The first way that one writes it is refused, with the way that works."""
    rules = "ignore: tcp {}port 22\ncapture all: ip or ip6\n"
    (workdir / "both.rules").write_text("interface ens1 tap take\n" + rules.format(""))
    assert "`tcp dst port 22`" in rcap.spawn("check", "both.rules").wait(1)

    model.add_addresses()
    running = Daemon(rcap, model, rules.format("dst "), settings="tap take")
    with model.near.call(socket.create_server, (frames.NEAR_IP[4], 22)) as server, \
            model.near.call(socket.socket, socket.AF_INET, socket.SOCK_DGRAM) as other:
        other.bind((frames.NEAR_IP[4], frames.PORT))
        with model.far.call(socket.socket, socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.sendto(b"taken", other.getsockname())
        with model.far.call(socket.create_connection, server.getsockname(),
                            env.PATIENCE_S) as client, server.accept()[0] as session:
            session.settimeout(env.PATIENCE_S)
            client.sendall(b"login")
            assert session.recv(5) == b"login"
        model.settle()
        with pytest.raises(BlockingIOError):
            other.recv(5, socket.MSG_DONTWAIT)
    running.stop()
    recorded = b"".join(path.read_bytes() for path in running.directory.glob("all/*.pcap"))
    assert b"taken" in recorded and b"login" not in recorded


def test_directory_that_the_service_may_not_write(rcap, veth, host, workdir):
    (workdir / "a.rules").write_text("directory sealed/captures\ncapture all: any\n")
    with mounts.mounted(host, workdir / "sealed", "-t", "tmpfs", "none") as sealed:
        host.run("mount", "-o", "remount,ro", sealed)
        run = rcap.spawn("run", "a.rules", "-i", veth.interface, "--control", "c", host=veth.host)
        assert "for the service, add it to ReadWritePaths" in run.wait(1)


def test_search_that_finds_nothing_says_so(rcap, workdir, small_capture):
    def search(*args):
        return rcap.spawn("-r", *args, "-w", "/dev/null").wait()

    assert "no packet matched" in search(workdir, "tcp")
    assert "no packet matched" in search(small_capture, "--to", "2000-01-01")
    assert "no packet matched" not in search(workdir, "udp")
