"""rcap follows no link of another user, and its files are no more readable than their source."""

import os
import stat
import subprocess

import pytest

import env
import frames
import pcapfile
import users

ALICE, OTHER, GROUP = users.OPERATOR.uid, 64010, 64011
SECRET = "for root alone\n"


@pytest.fixture(autouse=True)
def usual_umask():
    env.need_root()
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def secret(workdir):
    (workdir / "private").mkdir(0o700)
    path = workdir / "private/secret"
    path.write_text(SECRET)
    path.chmod(0o600)
    return path


def link(path, target, owner):
    path.symlink_to(target)
    os.lchown(path, owner, owner)


def assert_untouched(secret):
    assert list(secret.parent.iterdir()) == [secret]
    assert (secret.read_text(), secret.stat().st_uid) == (SECRET, 0)


def access_to(path):
    status = path.stat()
    return stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid


def make_source(workdir, mode, group=GROUP, name="source.pcap"):
    path = pcapfile.write(workdir / name, frames.stream(10))
    os.chown(path, 0, group)
    path.chmod(mode)
    return path


@pytest.mark.parametrize("source", ["file", "live", "live as the planter"])
@pytest.mark.parametrize("command, name, target", [
    ("-w out", "out", "private/secret"),
    ("-w out", "out", "private/new"),
    ("-w mine", "out", "private/secret"),
    ("-w out --per-queue", "out-q0", "private/secret"),
    ("-w out -C 1 -W 2", "out0", "private/secret"),
    ("-w dir/secret", "dir", "private"),
    ("-w dir/%Y/out -G 60", "dir", "private"),
    ("-w %%/%Y/out -G 60", "%", "private"),
    ("-w /dev/null --stats out", "out", "private/secret"),
    ("rdma --html out", "out", "private/secret"),
    ("run rules --control sock --directory dir/new", "dir", "private"),
])
def test_link_of_another_user_is_refused(rcap, request, workdir, small_capture, secret, source,
                                         command, name, target):
    (workdir / "rules").write_text("capture all: any\n")
    (workdir / "mine").symlink_to("out")
    link(workdir / name, target, 65534)
    if source == "file":
        run = rcap.spawn(*command.split(), "-r", small_capture)
    else:
        veth = request.getfixturevalue("veth")
        run = rcap.spawn(*command.split(), "-i", veth.interface, "--duration", "1s",
                         *(["-Z", "nobody"] if "planter" in source else []),
                         host=veth.host)
    said = run.wait(1)
    # As its owner, the link is followed, and gets that user no further than they could go.
    assert "another user" in said or source != "file" and (
        "Permission denied" in said or "may not" in said)
    assert_untouched(secret)


@pytest.mark.parametrize("flags", [["-w"], ["--count", "--stats"]], ids=str)
def test_hard_link_that_another_user_could_have_made_is_refused(rcap, workdir, small_capture,
                                                                secret, flags):
    os.link(secret, workdir / "out")
    assert "hard link" in rcap.spawn("-r", small_capture, *flags, "out").wait(1)
    assert_untouched(secret)


def test_link_planted_in_a_running_ring_is_refused(rcap, veth, workdir, secret):
    ring = rcap.spawn("-i", veth.interface, "-w", "ring", "-C", "1kB", "-W", 2, "-Z", "root", "udp",
                      host=veth.host)
    ring.wait_for_text("listening on")
    link(workdir / "ring1", secret, OTHER)
    veth.send(frames.stream(100))
    assert "another user" in ring.wait(1)
    assert_untouched(secret)


@pytest.mark.parametrize("user, link_owner, target_owner", [
    (0, 0, OTHER), (0, OTHER, OTHER), (ALICE, ALICE, 0), (ALICE, 0, OTHER)])
def test_harmless_links_are_followed(rcap, workdir, program, small_capture, user, link_owner,
                                     target_owner):
    (workdir / "real").mkdir()
    (workdir / "real").chmod(0o777)
    os.chown(workdir / "real", target_owner, target_owner)
    link(workdir / "dir", "real", link_owner)
    link(workdir / "last", "real/b", link_owner)
    for name in "dir/a", "last":
        rcap.spawn("-r", small_capture, "-w", name, program=program,
                   prefix=users.become(user)).wait()
    assert [len(pcapfile.read(workdir / "real" / name).records) for name in "ab"] == [10, 10]


def test_own_link_works_under_sudo(rcap, veth, workdir):
    link(workdir / "out.pcap", "real.pcap", ALICE)
    capture = rcap.listen(veth, path=workdir / "out.pcap",
                          prefix=["env", f"SUDO_UID={ALICE}", f"SUDO_GID={ALICE}"])
    capture.stop()
    assert (workdir / "real.pcap").stat().st_uid == ALICE


@pytest.mark.parametrize("name", ["/dev/stdout", "/proc/self/fd/1", "/dev/fd/1"])
def test_descriptor_is_written_as_it_is(rcap, workdir, name):
    with open(workdir / "out", "w") as out:
        rcap.spawn("-r", make_source(workdir, 0o600), "-w", name, stdout=out).wait()
    assert len(pcapfile.read(workdir / "out").records) == 10
    assert access_to(workdir / "out") == (0o644, 0, 0)


@pytest.mark.parametrize("mode, group", [(0o600, 0), (0o640, GROUP), (0o644, 0)])
@pytest.mark.parametrize("command", [
    "-w out/a --index --stats out/stats", "-w out/ring -C 200B -W 2", "-w out/a -C 200B",
    "rdma --html out/page", "run rules --directory out",
])
def test_output_has_the_readers_of_its_source(rcap, workdir, command, mode, group):
    (workdir / "rules").write_text("output all index\ncapture all: any\n")
    (workdir / "out").mkdir()
    rcap.spawn(*command.split(), "-r", make_source(workdir, mode)).wait()
    assert {access_to(path) for path in (workdir / "out").rglob("*") if path.is_file()} == {
        (mode & 0o640 if "run" in command else mode, 0, group)}


@pytest.mark.parametrize("sources, expected", [
    ([(0o644, 0), (0o640, GROUP)], 0o640), ([(0o640, GROUP), (0o600, GROUP)], 0o600),
    ([(0o640, GROUP), (0o640, OTHER)], 0o600), ([(0o444, 0)], 0o644), ([(0o400, 0)], 0o600),
])
def test_strictest_capture_of_a_directory_decides(rcap, workdir, sources, expected):
    (workdir / "in").mkdir()
    (workdir / "in/notes").write_text("no capture\n")
    (workdir / "in/notes").chmod(0o600)
    for number, (mode, group) in enumerate(sources):
        make_source(workdir, mode, group, f"in/{number}.pcap")
    assert access_to(rcap.read("in").paths[0])[0] == expected


def test_standard_input_counts_if_it_is_a_file(rcap, workdir):
    source = make_source(workdir, 0o600)
    with open(source) as file:
        assert access_to(rcap.read("-", stdin=file).paths[0])[0] == 0o600
    with subprocess.Popen(["cat", source], stdout=subprocess.PIPE) as cat:
        assert access_to(rcap.read("-", stdin=cat.stdout).paths[0])[0] == 0o644


def test_umask_still_applies(rcap, workdir):
    os.umask(0o077)
    assert access_to(rcap.read(make_source(workdir, 0o640)).paths[0])[0] == 0o600


@pytest.mark.parametrize("groups, expected", [([GROUP], (0o640, ALICE, GROUP)),
                                              ([], (0o600, ALICE, ALICE))])
def test_group_is_the_sources_or_gets_nothing(rcap, workdir, program, groups, expected):
    source = make_source(workdir, 0o640)
    os.chown(source, OTHER if groups else ALICE, GROUP)
    options = {"program": program, "prefix": users.become(ALICE, *groups)}
    assert access_to(rcap.read(source, **options).paths[0]) == expected
    rcap.spawn("index", source, **options).wait()
    assert access_to(workdir / "source.pcap.rcapidx") == expected


@pytest.mark.parametrize("acl", [["-m", f"u:{OTHER}:r,g::-", "source.pcap"],
                                 ["-d", "-m", f"u:{OTHER}:r", "."]], ids=["source", "directory"])
def test_acl_opens_nothing(rcap, workdir, acl):
    env.need_tools("setfacl")
    source = make_source(workdir, 0o640)
    if subprocess.run(["setfacl", *acl], cwd=workdir).returncode:
        pytest.skip("this file system has no ACLs")
    assert access_to(rcap.read(source).paths[0])[0] == 0o600


@pytest.mark.parametrize("owner, expected", [(0, 0), (ALICE, ALICE), (OTHER, 0)])
def test_earlier_file_is_closed_to_other_readers(rcap, workdir, owner, expected):
    (workdir / "out").write_text("earlier\n")
    os.chown(workdir / "out", owner, owner)
    rcap.spawn("-r", make_source(workdir, 0o640), "-w", "out",
               prefix=["env", f"SUDO_UID={ALICE}"]).wait()
    assert access_to(workdir / "out") == (0o640, expected, GROUP)


def test_earlier_file_that_cannot_be_closed_is_refused(rcap, workdir, program):
    (workdir / "out").write_text("earlier\n")
    (workdir / "out").chmod(0o666)
    assert "cannot be closed" in rcap.spawn(
        "-r", make_source(workdir, 0o640), "-w", "out", program=program,
        prefix=users.become(ALICE, GROUP)).wait(1)
    assert (workdir / "out").read_text() == "earlier\n"
