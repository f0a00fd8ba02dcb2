"""The packages that `make rpm` and `make deb` left in the build directory."""

import os
import subprocess

import pytest

import env


def find(pattern):
    paths = list(env.BUILD.glob(pattern))
    if len(paths) != 1:
        pytest.fail(f"{env.BUILD} has {len(paths)} of {pattern}: run make rpm deb", pytrace=False)
    return paths[0]


def rpm():
    return find(f"rcap-[0-9]*.{os.uname().machine}.rpm")


def source_rpm():
    return find("rcap-*.src.rpm")


def deb():
    return find("rcap_*.deb")


def run(*argv, cwd="/", **variables):
    """The output of a command that has to succeed. It inherits nothing from an outer make."""
    result = subprocess.run(
        list(map(str, argv)), cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True,
        env={"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8", **variables}, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_next_rpm(directory):
    """Release 2 of the source RPM, with other default rules."""
    options = ["--define", f"_topdir {directory}", "--dbpath", directory / "db", "--nodeps"]
    run("rpm", "--install", *options, source_rpm())
    spec = directory / "SPECS/rcap.spec"
    spec.write_text(spec.read_text().replace("1%{?dist}", "2%{?dist}").replace(
        "%autosetup", "%autosetup\necho '# release 2' >>etc/rcap.rules"))
    run("rpmbuild", "-bb", *options, "--define", "optflags -O0", spec)
    return next(directory.glob("RPMS/*/rcap-[0-9]*.rpm"))
