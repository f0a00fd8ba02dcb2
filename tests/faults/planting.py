"""Plants one fault in a tree, and asks one test about it."""
import contextlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests import run


class Trouble(Exception):
    """Nothing was learnt about the fault, so it is neither caught nor missed."""


def locate(tree, fault):
    matches = [path for path in sorted((tree / fault.folder).rglob("*.[ch]"))
               for _ in range(path.read_text().count(fault.old))]
    if len(matches) != 1:
        raise Trouble(f"{fault.old!r} stands {len(matches)} times in {fault.folder}/, not once")
    return matches[0]


@contextlib.contextmanager
def planted(tree, fault):
    path = locate(tree, fault)
    sound = path.read_text()
    path.write_text(sound.replace(fault.old, fault.new))
    try:
        yield
    finally:
        path.write_text(sound)


def capture_output(command, **variables):
    return subprocess.run(command, cwd=run.ROOT, env={**os.environ, **variables},
                          stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, encoding="utf-8", errors="replace")


def make(tree, *targets):
    """The flags of a make that started this must not lead it out of the tree."""
    result = capture_output(["make", "-C", tree, "--silent", f"-j{run.CORES}", "B=build", *targets],
                            MAKEFLAGS="")
    if result.returncode:
        raise Trouble(f"it does not compile:\n{result.stdout}")


def unit_test_passes(program, function):
    output = capture_output(run.limited(run.PROGRAM_LIMIT_S, program),
                            CMOCKA_MESSAGE_OUTPUT="TAP").stdout
    verdict = re.search(rf"^(ok|not ok) \d+ - {function}$", output, re.MULTILINE)
    if not verdict:
        raise Trouble(f"{function} gave no verdict:\n{output}")
    return verdict[1] == "ok"


def system_test_passes(build, test):
    with tempfile.TemporaryDirectory() as directory:
        results = Path(directory, "results.xml")
        pytest = capture_output(
            run.limited(run.PROGRAM_LIMIT_S, sys.executable, "-B", "-m", "pytest", "--quiet",
                        "--exitfirst", f"--junitxml={results}", test), RCAP_BUILD=str(build))
        text = results.read_text() if results.exists() else ""
    # A fixture that breaks, a test that is skipped and one that is missing catch nothing.
    if pytest.returncode == 1 and "<failure" in text:
        return False
    if pytest.returncode or "<skipped" in text:
        raise Trouble(f"{test} gave no verdict:\n{pytest.stdout}")
    return True


def passes(tree, test):
    """Builds the unit test or the programs from the tree as it is now, and runs the test."""
    file, _, function = test.partition("::")
    if file.endswith(".c"):
        program = Path("build", file).with_suffix("")
        make(tree, program)
        return unit_test_passes(tree / program, function)
    make(tree, "all")
    return system_test_passes(tree / "build", test)
