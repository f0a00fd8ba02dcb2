"""The planted faults still fit the source, and `make faults` and `make coverage` can fail."""
import re

import pytest

from tests import run
from tests.coverage import shares
from tests.faults import planting
from tests.faults.__main__ import try_faults
from tests.faults.table import FAULTS, Fault


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_fault_fits_the_source_and_names_a_test(fault):
    planting.locate(run.ROOT, fault)
    file, function = re.match(r"(.*)::(\w+)", fault.test).groups()
    assert f" {function}(" in (run.ROOT / file).read_text()


SOURCE = r"""#include <stdio.h>
int main(void) { printf("%s 1 - test_sum\n", 1 + 1 == 2 ? "ok" : "not ok"); return 0; }
"""


@pytest.mark.parametrize("why, source, old, new, outcome", [
    ("a real fault", SOURCE, "1 + 1", "1 - 1", "caught"),
    ("a harmless one", SOURCE, "1 + 1", "2", "survived"),
    ("its text is gone", SOURCE, "2 + 2", "0", "in error"),
    ("its text stands twice", SOURCE, "ok", "no", "in error"),
    ("it does not compile", SOURCE, "1 + 1", "1 +", "in error"),
    ("the test is not reached", SOURCE, "printf(", "if (0) printf(", "in error"),
    ("the test fails anyway", SOURCE.replace("== 2", "== 3"), "1 + 1", "0", "in error"),
], ids=lambda value: value[:24])
def test_only_a_test_that_turns_is_a_catch(tmp_path, why, source, old, new, outcome):
    (tmp_path / "unit").mkdir()
    (tmp_path / "unit/sum.c").write_text(source)
    (tmp_path / "Makefile").write_text(
        ".PHONY: build/sum\nbuild/sum:\n\tmkdir -p build && cc -o $@ unit/sum.c\n")
    fault = Fault("sample", "unit", old, new, "sum.c::test_sum")
    assert try_faults(tmp_path, [fault]) == {outcome: 1}, why
    assert (tmp_path / "unit/sum.c").read_text() == source


@pytest.mark.parametrize("function", ["test_skipped", "test_broken", "test_missing"])
def test_system_test_that_does_not_run_gives_no_verdict(tmp_path, function):
    (tmp_path / "test_sample.py").write_text(
        "import pytest\ndef test_skipped(): pytest.skip()\ndef test_broken(no_fixture): pass\n")
    with pytest.raises(planting.Trouble):
        planting.system_test_passes(tmp_path, f"{tmp_path}/test_sample.py::{function}")


@pytest.mark.parametrize("files, is_enough", [
    ([(8000, 9000), (1000, 1000)], True), ([(7999, 9000), (1000, 1000)], False), ([], False)])
def test_coverage_is_judged_by_lines_and_never_rounded_up(files, is_enough):
    assert shares.judge([{"filename": f"folder{ran}/a.c", "line_covered": ran, "line_total": lines}
                         for ran, lines in files]) == is_enough
