"""What the units and the installer ask of an EL8 host, which has systemd 239 and Python 3.6."""

import re
import shutil

import pytest

import env
import packages

# Before you add a name, find it in systemd v239: in src/core/load-fragment-gperf.gperf.m4,
# src/shared/seccomp-util.c, src/core/unit-printf.c or units/.
DIRECTIVES = set("""
    After AmbientCapabilities CapabilityBoundingSet ConditionCapability Description DeviceAllow
    DevicePolicy Documentation Environment EnvironmentFile ExecReload ExecStart Group
    IOSchedulingPriority KillMode LimitCORE LimitMEMLOCK LockPersonality MemoryDenyWriteExecute
    Nice NoNewPrivileges PrivateDevices PrivateTmp ProtectControlGroups ProtectHome
    ProtectKernelModules ProtectKernelTunables ProtectSystem ReadWritePaths RemoveIPC
    RequiresMountsFor Restart RestartSec RestrictAddressFamilies RestrictNamespaces
    RestrictRealtime RuntimeDirectory RuntimeDirectoryMode RuntimeDirectoryPreserve
    StartLimitIntervalSec StateDirectory StateDirectoryMode SupplementaryGroups SyslogIdentifier
    SystemCallArchitectures SystemCallErrorNumber SystemCallFilter Type UMask User WantedBy Wants
    WatchdogSec""".split())
TYPES = {"notify", "oneshot"}
CALL_GROUPS = {"@system-service", "@privileged", "@resources"}
SPECIFIERS = {"%H", "%N", "%i"}
TARGETS = {"network.target", "multi-user.target"}

# It logs these and goes on, and the service must work without them.
IGNORED = {
    # They only forbid.
    "ProtectClock", "ProtectHostname", "ProtectKernelLogs", "ProtectProc", "RestrictSUIDSGID",
    # It never stops a service because a child ran out of memory.
    "OOMPolicy",
    # ship.env can hold the same.
    "LoadCredential",
}


def unknown_to_239(text, own_units):
    unknown = set()
    for name, value in re.findall(r"^(\w+)=(.*)", text, re.MULTILINE):
        unknown |= {name} - DIRECTIVES - IGNORED
        unknown |= set(re.findall("%.", value)) - SPECIFIERS
        if name == "Type":
            unknown |= {value} - TYPES
        elif name == "SystemCallFilter":
            unknown |= set(re.findall(r"@\S+", value)) - CALL_GROUPS
        elif name in ("After", "Wants", "WantedBy"):
            unknown |= set(value.replace("@%i", "@").split()) - TARGETS - own_units
    return unknown


def test_units_need_nothing_that_systemd_239_lacks(workdir):
    for name in packages.NAMES:
        packages.run("dpkg-deb", "--extract", packages.deb(name), workdir)
    units = {path.name: path.read_text() for path in workdir.glob("usr/lib/systemd/system/*")}
    assert {"rcap.service", "rcap@.service", "rcap-ship@.service"} <= set(units)
    for name, text in units.items():
        assert unknown_to_239(text, set(units)) == set(), name


@pytest.mark.parametrize("line, word", [
    ("ExecPaths=/usr", "ExecPaths"), ("Type=notify-reload", "notify-reload"),
    ("SystemCallFilter=~@pkey", "@pkey"), ("Environment=KEY=%d/key", "%d"),
    ("Wants=modprobe@ptp.service", "modprobe@ptp.service")])
def test_what_came_later_is_found_out(line, word):
    assert unknown_to_239(line, set()) == {word}


@pytest.mark.parametrize("rhel, python, wanted", [
    ("8", "python3.12", {"python3.12-pytest"}), ("9", "python3.12", {"python3.12-pytest"}),
    ("", "python3", {"python3-pytest", "python3-pytest-xdist"})], ids=["el8", "el9", "fedora"])
def test_make_uses_the_python_that_dnf_installs(workdir, rhel, python, wanted):
    """On a host whose rpm has no packages, and whose dnf only says what it was asked."""
    for name, script in (("rpm", f'[ "$1" = --eval ] && echo {rhel}'), ("dnf", 'echo dnf "$@"'),
                         ("sudo", '"$@"')):
        (workdir / name).write_text(f"#!/bin/sh\n{script}\n")
        (workdir / name).chmod(0o755)
    (workdir / "tr").symlink_to(shutil.which("tr"))
    said = packages.run(env.ROOT / "packaging/install-deps.sh", "test", "fleet-demo", "fuzz",
                        "bench", PATH=workdir)
    asked = re.search(r"^dnf .* install (.*)", said, re.MULTILINE)[1].split()
    assert {name for name in asked if "python" in name} == wanted
    assert packages.run("make", "--silent", "--eval", "python: ; @echo $(PYTHON)", "python",
                        cwd=env.ROOT, PATH=f"{workdir}:/usr/bin:/bin") == f"/usr/bin/{python}\n"
