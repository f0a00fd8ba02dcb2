"""What a member of group rcap may do with the control socket."""

import contextlib
import json
import os
import socket
import stat

import pytest

import env
import users
from daemons import Daemon

GROUP = users.SERVICE.uid
MEMBER, OTHER_MEMBER = 64010, 64011


@pytest.fixture
def start(rcap, veth, workdir, program):
    """With the service's umask, which would take from the group its right to connect."""
    return lambda *args, user=(), **options: Daemon(
        rcap, veth, "count all: any", *args, program=program, umask=0o027,
        prefix=[*users.only(workdir, users.SERVICE), *user], **options)


@pytest.mark.parametrize("user", [None, GROUP], ids=["root", "service"])
def test_member_may_look_but_not_command(start, program, user):
    running = start(user=users.become(user) + users.WITH_NET_RAW if user else ())

    def attempt(*command, groups=(GROUP,)):
        return running.attempt(*command, prefix=users.become(MEMBER, *groups), program=program)

    assert json.loads(attempt("status", "--json").stdout)["counters"] == {"all": 0}
    assert "\nrcap_" in attempt("status", "--prometheus").stdout
    for command in "reload", "rotate":
        refused = attempt(command)
        assert refused.returncode == 1 and "only root and the user" in refused.stderr
    refused = attempt("status", groups=())
    assert refused.returncode == 1 and "join group rcap" in refused.stderr
    assert running.attempt("reload", prefix=users.become(GROUP), program=program).returncode == 0
    running.stop()
    assert running.stats["reloads"]["succeeded"] == 1


def test_a_members_own_run_is_not_open_to_the_others(start):
    running = start(user=users.become(MEMBER, GROUP) + users.WITH_NET_RAW)
    assert stat.S_IMODE(running.control.stat().st_mode) == 0o600
    running.stop()


def test_directory_that_root_makes_serves_the_members_and_the_service(start, workdir):
    path = workdir / "made/control"
    start("--control", path, wait=False).run.wait_for_text("listening on")
    found = path.parent.stat()
    assert (found.st_uid, stat.S_IMODE(found.st_mode)) == (users.SERVICE.uid, 0o755)


def test_member_who_holds_many_connections_displaces_no_one_else(start):
    running = start()
    with contextlib.ExitStack() as stack:
        def connect(uid):
            client = stack.enter_context(socket.socket(socket.AF_UNIX))
            client.settimeout(env.PATIENCE_S)
            os.setegid(GROUP)
            os.seteuid(uid)
            try:
                client.connect(str(running.control))
            finally:
                os.seteuid(0)
                os.setegid(0)
            return client

        def is_answered(client):
            client.sendall(b"status\n")
            return client.recv(3) == b"ok\n"

        earlier = [connect(0), connect(OTHER_MEMBER)]
        many = [connect(MEMBER) for _ in range(100)]
        assert is_answered(many[-1]) and many[0].recv(1) == b""
        assert all(map(is_answered, [*earlier, connect(0), connect(OTHER_MEMBER)]))
    running.stop()
