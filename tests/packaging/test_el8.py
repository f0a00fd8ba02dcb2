"""What `make el8` built with gcc 8, glibc 2.28 and Linux 4.18's headers."""

import re

import pytest

import env
import packages


@pytest.fixture
def program():
    why_not = env.BUILD / "fetched/el8.why-not"
    if why_not.exists():
        pytest.skip(f"no EL8-like toolchain: {why_not.read_text().strip()}")
    return env.built("el8/rcap")


@pytest.mark.parametrize("name", ["rcap", "rcap-fleet"])
def test_it_is_built_by_gcc_8_for_glibc_2_28(program, name):
    program = program.with_name(name)
    assert re.search(r"GCC: .* 8\.5\.", packages.run("readelf", "-p", ".comment", program))
    needed = re.findall(r"GLIBC_2\.(\d+)", packages.run("readelf", "--version-info", program))
    assert max(map(int, needed)) <= 28


def test_its_libpcap_compiles_the_samples(program):
    assert "libpcap version 1.9.1" in packages.run(program, "--version")
    for rules in env.ROOT.glob("etc/*.rules"):
        packages.run(program, "check", rules)
