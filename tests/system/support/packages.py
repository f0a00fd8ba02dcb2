"""The packages that `make rpm` and `make deb` left in the build directory."""

import os
import subprocess

import pytest

import env
import frames
import pcapfile

NAMES = "rcap", "rcap-fleet"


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


def build_next_rpm(directory):
    """Release 2 of the source RPM, with other default rules: the paths of rcap and rcap-fleet."""
    options = ["--define", f"_topdir {directory}", "--dbpath", directory / "db", "--nodeps"]
    run("rpm", "--install", *options, source_rpm())
    spec = directory / "SPECS/rcap.spec"
    spec.write_text(spec.read_text().replace("1%{?dist}", "2%{?dist}").replace(
        "%autosetup", "%autosetup\necho '# release 2' >>etc/rcap.rules"))
    run("rpmbuild", "-bb", *options, "--define", "optflags -O0", spec)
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
