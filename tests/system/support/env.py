"""Where the programs under test are, what a test needs to run, and how it waits."""

import os
import shutil
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
BUILD = ROOT / os.environ.get("RCAP_BUILD", "build")
CAPTURES = ROOT.parent / "shared" / "captures"
# What a test that clears the environment has to pass on, for `make coverage`.
COUNTING = {name: value for name, value in os.environ.items() if name.startswith("GCOV_")}

# Only a failing test waits this long.
PATIENCE_S = 30


def built(name):
    """The path of a program in the build directory, such as "rcap" or "tests/tools/pktblast"."""
    path = BUILD / name
    if not path.is_file():
        pytest.fail(f"{path} is missing: build it, or set RCAP_BUILD", pytrace=False)
    return path


def need_root():
    if os.geteuid() != 0:
        pytest.skip("needs root")


def need_tools(*names):
    for name in names:
        if not shutil.which(name):
            pytest.skip(f"{name} is not installed")


def public_captures():
    """All the sample captures, read in place."""
    paths = sorted(CAPTURES.glob("*/*.pcap*"))
    if not paths:
        pytest.skip("the public captures are not on this machine")
    return paths


def public_capture(name):
    """Another project's test file, read in place."""
    path = CAPTURES / name
    if not path.is_file():
        pytest.skip(f"the public capture {name} is not on this machine")
    return path


def wait_until(condition, what, timeout_s=PATIENCE_S):
    """Polls condition() until its result is true, and returns that."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return result
