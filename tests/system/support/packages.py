"""The packages that `make rpm` and `make deb` left in the build directory."""

import os
import shlex
import subprocess

import pytest

import env
import frames
import pcapfile

NAMES = "rcap", "rcap-fleet"
FIRST_RELEASE = "6c92f95"


def find(pattern):
    paths = list(env.BUILD.glob(pattern))
    if len(paths) != 1:
        pytest.fail(f"{env.BUILD} has {len(paths)} of {pattern}: run make rpm deb", pytrace=False)
    return paths[0]


def rpm(name="rcap"):
    return find(f"{name}-[0-9]*.{os.uname().machine}.rpm")


def source_rpm():
    return find("rcap-*.src.rpm")


def deb(name="rcap"):
    return find(f"{name}_*.deb")


def run(*argv, cwd="/", **variables):
    """The output of a command that has to succeed. It inherits nothing from an outer make."""
    result = subprocess.run(
        list(map(str, argv)), cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True,
        env={"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8", **variables}, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def rpm_options(directory):
    return ["--define", f"_topdir {directory}", "--dbpath", directory / "db", "--nodeps"]


def build_first_rpm(directory):
    """The RPM of 0.1.0, by its own spec, and unoptimised to save time."""
    sources, settings = directory / "SOURCES", directory / "gitconfig"
    sources.mkdir()
    settings.write_text("[safe]\ndirectory = *\n")  # under sudo the checkout is another's
    git = ["env", f"GIT_CONFIG_GLOBAL={settings}", "git", "-C", env.ROOT]
    if subprocess.run([*git, "cat-file", "-e", FIRST_RELEASE], capture_output=True).returncode:
        pytest.skip("this tree has no git history back to 0.1.0")
    run(*git, "archive", "--prefix=rcap-0.1.0/", "-o", sources / "rcap-0.1.0.tar.gz", FIRST_RELEASE)
    for name in "rcap.spec", "macros.fallback":
        (sources / name).write_text(run(*git, "show", f"{FIRST_RELEASE}:packaging/{name}"))
    run("rpmbuild", "-bb", *rpm_options(directory), "--define", "optflags -O0",
        sources / "rcap.spec")
    return next(directory.glob("RPMS/*/rcap-0.1.0-*.rpm"))


def build_next_rpm(directory):
    """Release 2 of the source RPM, with other default rules: the paths of rcap and rcap-fleet.

    To save time, it takes the programs that are built already.
    """
    options = rpm_options(directory)
    programs = shlex.join(str(env.built(name)) for name in NAMES)
    run("rpm", "--install", *options, source_rpm())
    spec = directory / "SPECS/rcap.spec"
    text = spec.read_text()
    for old, new in (("1%{?dist}", "2%{?dist}"),
                     ("%autosetup", "%autosetup\necho '# release 2' >>etc/rcap.rules"),
                     ("%make_build build/rcap build/rcap-fleet", f"install -Dt build {programs}"),
                     ("%make_install", "%make_install -o build/rcap -o build/rcap-fleet")):
        assert old in text
        text = text.replace(old, new)
    spec.write_text(text)
    run("rpmbuild", "-bb", *options, spec)
    return [next(directory.glob(f"RPMS/*/{name}-[0-9]*.rpm")) for name in NAMES]


def assert_records(program, veth, workdir):
    """The main command, from outside the checkout."""
    sent, path = frames.stream(5), workdir / "out.pcap"
    with open(workdir / "log", "w") as log:
        process = veth.near.spawn(program, "-i", veth.interface, "-c", 5, "-w", path,
                                  "udp or tcp", cwd="/", stderr=log)
    env.wait_until(lambda: "listening on" in (workdir / "log").read_text(), "rcap to listen")
    veth.send(sent)
    assert process.wait(env.PATIENCE_S) == 0
    assert pcapfile.read(path).frames == list(sent)
