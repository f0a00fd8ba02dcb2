"""The benchmark's verdicts follow from its figures."""
import pytest

from tests.bench.report import Row, times_better, under


@pytest.mark.parametrize("why, row, verdict", [
    ("medians are compared", Row("", {"rcap": [9, 10, 99], "a": [40]}, times_better(4)), "met"),
    ("the better peer counts", Row("", {"rcap": [10], "a": [90], "b": [39]}, times_better(4)),
     "MISSED"),
    ("a limit holds in every run", Row("", {"rcap": [1, 1, 512]}, under(512)), "MISSED"),
    ("below the limit", Row("", {"rcap": [511]}, under(512)), "met"),
    ("loss voids a figure", Row("", {"rcap": [1], "a": [90]}, times_better(4), ["x"]), "INVALID"),
])
def test_verdict(why, row, verdict):
    assert (row.verdict, row.failed) == (verdict, verdict != "met"), why
