"""Reads what `rcap status` prints: its table, and its metrics."""

import re
import subprocess

import env


def rows(table):
    return [line.split() for line in table.splitlines()]


def judged(text):
    """The samples, without the label that all have, of a text that promtool accepts."""
    env.need_tools("promtool")
    judge = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True,
                           text=True)
    assert (judge.returncode, judge.stdout + judge.stderr) == (0, "")
    pairs = [re.sub(r'rules="(\\.|[^"])*",?', "", line).replace("{}", "").rsplit(" ", 1)
             for line in text.splitlines() if not line.startswith("#")]
    assert len(dict(pairs)) == len(pairs), "a series is there twice"
    return {series: float(value) for series, value in pairs}
