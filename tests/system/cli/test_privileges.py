"""Who rcap becomes, and what it keeps."""

import os

import pytest

import env
import frames
from users import AS_NOBODY, NET_RAW, NOBODY, WITH_NET_RAW, assert_holds_little, assert_runs_as

ROOT, SUDOER, RCAP, OWNER = 0, 61001, 61002, 61003
USERS = {"root": ROOT, "nobody": NOBODY, "sudoer": SUDOER, "rcap": RCAP, "owner": OWNER}
SUDO = ["SUDO_USER=sudoer", f"SUDO_UID={SUDOER}", f"SUDO_GID={SUDOER}"]


def with_users(workdir, without=None):
    """A prefix that shows its command a user database of our own, and no trace of sudo."""
    env.need_tools("unshare", "mount")
    passwd = workdir / "passwd"
    passwd.write_text("".join(f"{name}:x:{uid}:{uid}::/:/bin/false\n"
                              for name, uid in USERS.items() if name != without))
    passwd.chmod(0o644)
    return ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/passwd && exec "$@"', passwd,
            "env", "-u", "SUDO_USER", "-u", "SUDO_UID", "-u", "SUDO_GID"]


def make_directory(workdir, owner, mode):
    path = workdir / "captures"
    path.mkdir()
    os.chown(path, owner, owner)
    path.chmod(mode)
    return path


def assert_records(capture, link):
    sent = frames.stream(10)
    link.send(sent)
    assert capture.stop().frames == sent


@pytest.mark.parametrize("user", [None, "root"])
def test_started_by_root_no_thread_keeps_more_than_net_raw(rcap, link, user):
    env.need_tools("setpriv")
    capture = rcap.listen(link, "--queues", 2, *(["-Z", user] if user else []), "udp",
                          prefix=["setpriv", "--groups", "4,6"])
    assert_holds_little(capture)
    for thread in capture.threads():
        assert int(thread["CapBnd"], 16) & ~NET_RAW == 0, thread["Name"]
        assert not {"4", "6"} & set(thread["Groups"].split())
        assert ("0" in thread["Uid"].split()) == (user == "root")
    assert_records(capture, link)


def test_ordinary_user_with_net_raw_alone_can_capture(rcap, link, program):
    capture = rcap.listen(link, "--queues", 2, "udp", program=program,
                          prefix=AS_NOBODY + WITH_NET_RAW)
    assert_runs_as(capture, NOBODY)
    assert_holds_little(capture)
    assert_records(capture, link)


@pytest.mark.parametrize("prefix", [AS_NOBODY, ["setpriv", "--bounding-set", "-net_raw"]],
                         ids=["nobody", "root"])
def test_missing_net_raw_is_named(rcap, link, program, workdir, prefix):
    run = rcap.spawn("-i", link.interface, "-w", "out.pcap", "udp", host=link.host,
                     program=program, prefix=prefix)
    assert "CAP_NET_RAW" in run.wait(1)
    assert not (workdir / "out.pcap").exists()


@pytest.mark.parametrize("options, variables, without, owner, mode, expected", [
    pytest.param(["-Z", "owner"], SUDO, None, ROOT, 0o777, OWNER, id="the one asked for"),
    pytest.param([], SUDO, None, OWNER, 0o777, SUDOER, id="who ran sudo"),
    pytest.param([], [], None, OWNER, 0o777, RCAP, id="rcap"),
    pytest.param([], SUDO, None, RCAP, 0o755, RCAP, id="rcap, where the sudoer may not write"),
    pytest.param([], [], "rcap", OWNER, 0o777, OWNER, id="the owner"),
    pytest.param([], SUDO, None, OWNER, 0o700, OWNER, id="the owner, where no other may write"),
    pytest.param([], [], "owner", OWNER, 0o700, OWNER, id="an owner with no name"),
    pytest.param([], [], "rcap", ROOT, 0o777, NOBODY, id="nobody"),
])
def test_root_becomes_the_first_user_who_may_write(rcap, veth, workdir, options, variables,
                                                   without, owner, mode, expected):
    path = make_directory(workdir, owner, mode) / "out.pcap"
    capture = rcap.listen(veth, *options, path=path,
                          prefix=with_users(workdir, without) + variables)
    assert_runs_as(capture, expected)
    assert_records(capture, veth)
    assert path.stat().st_uid == expected


@pytest.mark.parametrize("options", [[], ["-Z", "nobody"], ["--queues", 2, "--per-queue"]], ids=str)
def test_file_in_a_root_only_directory_is_opened_before_the_drop(rcap, veth, workdir, options):
    path = make_directory(workdir, ROOT, 0o700) / "out.pcap"
    capture = rcap.listen(veth, *options, path=path, prefix=with_users(workdir, "rcap"))
    assert_runs_as(capture, NOBODY)
    assert_holds_little(capture)
    assert_records(capture, veth)


def test_file_that_root_left_earlier_is_replaced(rcap, veth, workdir):
    path = workdir / "out.pcap"
    for earlier in path, path.with_suffix(".json"):
        earlier.write_bytes(b"x" * 100000)
        earlier.chmod(0o644)
    capture = rcap.listen(veth, path=path)
    assert_holds_little(capture)
    assert_records(capture, veth)


def test_reading_needs_no_privilege(rcap, program, small_capture):
    assert len(rcap.read(small_capture, program=program, prefix=AS_NOBODY).frames) == 10


@pytest.mark.parametrize("options, expected", [([], ROOT), (["-Z", "owner"], OWNER)], ids=str)
def test_reading_changes_user_only_on_request(rcap, workdir, small_capture, options, expected):
    env.need_root()
    result = rcap.read(small_capture, *options, prefix=with_users(workdir) + SUDO)
    assert result.paths[0].stat().st_uid == expected


def record_once(rcap, veth, workdir, directory, prefix, program):
    (workdir / "rules").write_text(f'directory "{directory}"\ncapture all: udp\n')
    (workdir / "rules").chmod(0o644)
    run = rcap.spawn("run", "rules", "-i", veth.interface, "--control", "sock", host=veth.host,
                     prefix=prefix, program=program)
    run.wait_for_text("listening on")
    uid = int(run.threads()[0]["Uid"].split()[0])
    veth.send(frames.stream(10))
    run.process.terminate()
    assert "10 packets captured" in run.wait()
    return uid


@pytest.mark.parametrize("owner, mode, below", [
    (ROOT, 0o755, "lib/rcap"), (ROOT, 0o777, "rcap"), (ROOT, 0o777, ""), (RCAP, 0o777, "")])
def test_service_carries_on_what_sudo_began(rcap, veth, workdir, program, owner, mode, below):
    directory = make_directory(workdir, owner, mode) / below
    service = ["setpriv", "--reuid", RCAP, "--regid", RCAP, "--clear-groups", *WITH_NET_RAW]
    strict_umask = ["sh", "-c", 'umask 077 && exec "$@"', "sh"]
    for prefix in with_users(workdir) + SUDO + strict_umask, service:
        assert record_once(rcap, veth, workdir, directory, prefix, program) == RCAP
    assert len(rcap.read(directory).frames) == 20


@pytest.mark.parametrize("owner, mode, earlier", [(SUDOER, 0o777, False), (ROOT, 0o777, True)])
def test_recording_of_the_sudoer_stays_theirs(rcap, veth, workdir, program, owner, mode, earlier):
    directory = make_directory(workdir, owner, mode)
    if earlier:
        (directory / "all").mkdir(0o750)
        os.chown(directory / "all", SUDOER, SUDOER)
    prefix = with_users(workdir) + SUDO
    assert record_once(rcap, veth, workdir, directory, prefix, program) == SUDOER


@pytest.fixture
def fuse(host, workdir):
    """A mount that only root may enter."""
    env.need_root()
    env.need_tools("bindfs")
    for name in "backing", "fuse":
        (workdir / name).mkdir()
    if host.spawn("bindfs", "--no-allow-other", workdir / "backing", workdir / "fuse").wait():
        pytest.skip("cannot mount a FUSE file system")
    yield workdir / "fuse"
    host.run("umount", "--lazy", workdir / "fuse")


@pytest.mark.parametrize("path, stats", [("fuse/out.pcap", "stats"), ("out.pcap", "fuse/stats")])
def test_mount_that_only_root_may_enter_is_written(rcap, veth, workdir, fuse, path, stats):
    capture = rcap.listen(veth, path=workdir / path, stats_path=workdir / stats,
                          prefix=with_users(workdir) + SUDO)
    assert_holds_little(capture)
    assert_records(capture, veth)
    assert "only root may use" in capture.stderr


def test_named_user_who_is_shut_out_of_a_mount_is_refused(rcap, veth, fuse):
    run = rcap.spawn("-i", veth.interface, "-w", fuse / "out", "-Z", "nobody", host=veth.host)
    assert "allow_other" in run.wait(1)
    assert not list(fuse.iterdir())
