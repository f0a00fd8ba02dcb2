"""rcap(8) is well formed, and keeps up with the program."""

import json
import re
import string
import subprocess

import pytest

import env
import examples
from daemons import Daemon

PAGE = env.ROOT / "docs/rcap.8"


@pytest.fixture(scope="module")
def rendered():
    return examples.render_man_page(PAGE, "RCAP(8)")


def section(rendered, name):
    return re.search(rf"^{name}\n(.*?)^\S", rendered.stdout, re.MULTILINE | re.DOTALL)[1]


def long_flags(source):
    text = (env.ROOT / "cli" / source).read_text()
    return [f"--{name}" for name in re.findall(r'{ "([\w-]+)", \w+_argument', text)]


def test_page_gets_no_warning(rendered):
    assert rendered.stderr == ""


def test_page_describes_exactly_the_flags_that_are_taken(rendered, host):
    def is_taken(flag):
        # The unknown flag after it ends every run before it can start a capture.
        run = host.spawn(env.built("rcap"), flag, "1", "--no-such-flag", stderr=subprocess.PIPE,
                         text=True)
        return not re.search(f"unknown.* flag {flag}\n", run.communicate()[1])

    candidates = long_flags("args/flags.c")
    candidates += [f"-{letter}" for letter in string.ascii_letters + string.digits + "#"]
    heads = "\n".join(re.findall(r"^ {7}-.*", section(rendered, "OPTIONS"), re.MULTILINE))
    assert set(re.findall(r"(?<= )--?[\w#][\w-]*", heads)) == set(filter(is_taken, candidates))


def test_page_describes_each_command_and_its_flags(rendered, host):
    text, summary = section(rendered, "COMMANDS"), host.run(env.built("rcap"), "--help")
    commands = re.findall(r"^\tROW\((\w+)\)", (env.ROOT / "cli/main.c").read_text(), re.MULTILINE)
    assert commands
    for command in commands:
        assert f"\n   rcap {command}\n" in f"\n{text}"
        assert re.search(rf"[ |]{command}[ |\n]", summary)
        assert f"usage: rcap {command}" in host.run(env.built("rcap"), command, "--help").lower()
    others = {flag for path in (env.ROOT / "cli").rglob("*.c") for flag in long_flags(path)}
    assert others - set(long_flags("args/flags.c")) <= set(re.findall(r"--[\w-]+", text))


def test_page_names_every_key_of_the_statistics(rendered, rcap, link):
    keys = set()
    run = Daemon(rcap, link, "capture main: udp")
    run.stop()
    json.loads(run.stats_path.read_text(), object_hook=keys.update)
    assert keys and not keys - set(re.findall(r"\w+", section(rendered, "STATISTICS")))
