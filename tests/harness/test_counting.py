"""The totals of the test targets and of CI let no failure through, and leave no suite out."""
import os
import re
import shutil
import subprocess
from collections import Counter

import pytest

from tests import run


@pytest.mark.parametrize("why, output, status, counts", [
    ("all well", "1..2\nok 1 - a\nok 2 - b\n# ok - group\n", 0, {"passed": 2}),
    ("two groups", "1..1\nok 1 - a\n1..1\nok 1 - b\n", 0, {"passed": 2}),
    ("a failure", "1..2\nnot ok 1 - a\nok 2 - b\n", 1, {"passed": 1, "failed": 1}),
    ("cmocka's skip", "1..1\nnot ok 1 # SKIP a\n", 0, {"skipped": 1}),
    ("a crash", "1..2\nok 1 - a\n", -11, {"passed": 1, "failed": 1}),
    ("an early exit", "1..2\nok 1 - a\n", 0, {"passed": 1, "failed": 1}),
    ("a leak at exit", "1..1\nok 1 - a\n", 66, {"passed": 1, "failed": 1}),
    ("no program", "", 127, {"failed": 1}),
    ("no test", "", 0, {"failed": 1}),
])
def test_unit_program(why, output, status, counts):
    assert +run.count_tap(output, status) == counts, why


@pytest.mark.parametrize("why, source, counts", [
    ("one of each", "import pytest\ndef test_a(): pass\ndef test_b(): assert 0\n"
     "def test_c(): pytest.skip()\ndef test_d(no_such_fixture): pass\n",
     {"passed": 1, "failed": 2, "skipped": 1}),
    ("no test", "", {"failed": 1}),
])
def test_pytest_suite(tmp_path, why, source, counts):
    (tmp_path / "test_sample.py").write_text(source)
    assert run.run_pytest(tmp_path, tmp_path, workers=0) == counts, why


def test_pytest_that_left_no_results(tmp_path):
    assert run.count_junit(tmp_path / "absent.xml", 0) == {"failed": 1}


def test_sanitizer_report_fails_a_suite_that_passed(tmp_path):
    program = tmp_path / "overflow"
    subprocess.run(["cc", "-fsanitize=address", "-x", "c", "-o", program, "-"], check=True,
                   input=b"int main(int n, char **v) { char a[1] = { 0 }; return a[n]; }")

    def ignore_status(build, launcher):
        subprocess.call([*launcher, build / "overflow"])
        return Counter(passed=1)

    assert run.run_sanitized(ignore_status, tmp_path) == {"passed": 1, "failed": 1}


def test_each_suite_belongs_to_exactly_one_of_the_targets_that_ci_runs():
    lists = re.findall(r"^test(?:-matrix|-hosts)?: SUITES = (.*)",
                       (run.ROOT / "tests/suites.mk").read_text(), re.MULTILINE)
    assert sorted(" ".join(lists).split()) == sorted(run.SUITES)


@pytest.mark.parametrize("why, cases, total", [
    ("all well", "", "30 passed, 0 failed, 3 skipped"),
    ("the first target fails", "test) echo '7 passed, 2 failed, 0 skipped'; exit 2 ;;",
     "27 passed, 2 failed, 2 skipped"),
    ("a target gives no total", "test-hosts) echo oops ;;", "20 passed, 1 failed, 2 skipped"),
    ("a target fails after its total", "test) echo '7 passed, 0 failed, 0 skipped'; exit 2 ;;",
     "27 passed, 1 failed, 2 skipped"),
    ("lint fails", "lint) exit 2 ;;", "30 passed, 1 failed, 3 skipped"),
], ids=lambda value: value[:24])
def test_ci_goes_on_after_a_failure_and_ends_in_the_sum(tmp_path, why, cases, total):
    shutil.copytree(run.ROOT / ".ci", tmp_path / ".ci")
    (tmp_path / "packaging").mkdir()
    make = f"case $2 in {cases} test*) echo '10 passed, 0 failed, 1 skipped' ;; esac"
    for name, script in ("packaging/install-deps.sh", ""), ("make", make):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    result = subprocess.run(["bash", tmp_path / ".ci/run"], stdout=subprocess.PIPE, text=True,
                            env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert result.stdout.splitlines()[-1] == total, why
    assert (result.returncode == 0) == (" 0 failed" in total), why
