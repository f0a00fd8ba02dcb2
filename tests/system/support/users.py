"""Runs commands as other users, and checks which privileges a process still holds."""

import collections
import shutil

import env

User = collections.namedtuple("User", "name uid")
SERVICE, OPERATOR = User("rcap", 64001), User("alice", 64002)
NOBODY = 65534
NET_RAW = 1 << 13
AS_NOBODY = ["setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"]
WITH_NET_RAW = ["--inh-caps", "+net_raw", "--ambient-caps", "+net_raw"]


def only(workdir, *known_users):
    """A prefix for commands, whose /etc has root, nobody and these, each with a group of its name.

    That /etc is in the work directory, so what one command adds, the next one sees.
    """
    env.need_root()
    env.need_tools("unshare", "mount")
    etc, known_users = workdir / "etc", [User("root", 0), User("nobody", NOBODY), *known_users]
    etc.mkdir(0o755)
    (etc / "passwd").write_text("".join(f"{name}:x:{uid}:{uid}::/:/bin/sh\n"
                                        for name, uid in known_users))
    (etc / "group").write_text("".join(f"{name}:x:{uid}:\n" for name, uid in known_users))
    (etc / "login.defs").touch()
    shutil.copy("/etc/ld.so.cache", etc)
    for path in etc.iterdir():
        path.chmod(0o644)
    return ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', etc]


def become(uid, *groups):
    env.need_tools("setpriv")
    return ["setpriv", "--reuid", uid, "--regid", uid,
            f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"]


def assert_runs_as(run, uid):
    for thread in run.threads():
        assert thread["Uid"].split() == thread["Gid"].split() == [str(uid)] * 4, thread["Name"]
        assert set(thread["Groups"].split()) <= {str(uid)}, thread["Name"]


def assert_holds_little(run):
    threads = run.threads()
    assert any(thread["Name"].startswith("rcap-worker-") for thread in threads)
    for thread in threads:
        # A sanitizer's thread starts before rcap's own, and inherits from the control thread.
        allowed = 0 if thread["Name"].startswith("rcap-") else NET_RAW
        for field in "CapPrm", "CapEff", "CapInh", "CapAmb":
            assert int(thread[field], 16) & ~allowed == 0, (thread["Name"], field, thread[field])
        assert thread["NoNewPrivs"] == "1", thread["Name"]
    assert sum(int(thread["CapPrm"], 16) != 0 for thread in threads) <= 1
