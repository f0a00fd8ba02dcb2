"""Accounts that exist only for the commands that are given them."""

import collections
import shutil

import env

Account = collections.namedtuple("Account", "name uid")
SERVICE, OPERATOR = Account("rcap", 64001), Account("alice", 64002)


def only(workdir, *accounts):
    """A prefix for commands, whose /etc has root, nobody and these, each with a group of its name.

    That /etc is in the work directory, so what one command adds, the next one sees.
    """
    env.need_root()
    env.need_tools("unshare", "mount")
    etc, accounts = workdir / "etc", [Account("root", 0), Account("nobody", 65534), *accounts]
    etc.mkdir(0o755)
    (etc / "passwd").write_text("".join(f"{name}:x:{uid}:{uid}::/:/bin/sh\n"
                                        for name, uid in accounts))
    (etc / "group").write_text("".join(f"{name}:x:{uid}:\n" for name, uid in accounts))
    (etc / "login.defs").touch()
    shutil.copy("/etc/ld.so.cache", etc)
    for path in etc.iterdir():
        path.chmod(0o644)
    return ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', etc]


def become(uid, *groups):
    env.need_tools("setpriv")
    return ["setpriv", "--reuid", uid, "--regid", uid,
            f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"]
