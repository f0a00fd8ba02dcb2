"""The commands and rules that the README, docs/ and `rcap --help` show."""

import os
import re
import subprocess
import textwrap
from typing import NamedTuple, Optional

import pytest

import env

COMMAND = re.compile(r"(sudo|sudoedit|rcap|make|ls|jq|tshark|journalctl|systemctl) |make$|"
                     r"(build|packaging|/usr/bin)/\S+ ")
STATEMENT = re.compile(r"(capture|take|count|ignore|drop|interface|directory|metrics|join|set|"
                       r"output|trigger|version)[ :]")


class Example(NamedTuple):
    page: str
    text: str
    output: Optional[str] = None  # what the page shows under a "$ " line

    def __str__(self):
        return f"{self.page}: {self.text.splitlines()[0]}"


def render_man_page(path, title):
    """The finished `man`, with any warnings on its standard error."""
    env.need_tools("man")
    run = subprocess.run(["man", "--warnings=w", "--local-file", path], capture_output=True,
                         text=True, env={**os.environ, "MANWIDTH": "80", "LC_ALL": "C"}, check=True)
    if title not in run.stdout:
        pytest.skip(f"man shows no pages here: {run.stdout}")
    return run


def blocks_of_man_page(text):
    escapes = {r"\-": "-", r"\&": "", r"\(aq": "'", r"\(ha": "^", r"\e": "\\"}
    return [re.sub(r"\\(\(..|.)", lambda escape: escapes[escape[0]], block)
            for block in re.findall(r"^\.EX\n(.*?)^\.EE$", text, re.MULTILINE | re.DOTALL)]


def blocks_of_markdown(text):
    found = re.findall(r"^```\w*\n((?s:.*?))^```$|(?<=\n\n)((?:    .*\n)+)", text, re.MULTILINE)
    return [fenced or textwrap.dedent(indented) for fenced, indented in found]


def blocks():
    """Pairs of a page's name and one of its code blocks."""
    for path in env.ROOT / "README.md", *sorted((env.ROOT / "docs").glob("*.md")):
        yield from ((path.name, block) for block in blocks_of_markdown(path.read_text()))
    for path in sorted((env.ROOT / "docs").glob("*.[58]")):
        yield from ((path.name, block) for block in blocks_of_man_page(path.read_text()))
    for line in re.findall(r'^\t"(rcap .*?)  ', (env.ROOT / "cli/help.c").read_text(),
                           re.MULTILINE):
        yield "--help", line


def commands():
    found = []
    for page, block in blocks():
        if block.startswith("$ "):
            found.append(Example(page, *block[2:].split("\n", 1)))
            continue
        found += [Example(page, re.sub(r"  +# .*", "", line))
                  for line in block.replace("\\\n", "").splitlines() if COMMAND.match(line)]
    return found


def rules():
    return [Example(page, block) for page, block in blocks() if STATEMENT.match(block)]
