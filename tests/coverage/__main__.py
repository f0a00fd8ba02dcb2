"""Runs tests on a build that counts lines, and reports the share of the product's that ran."""
import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests import run
from tests.coverage import shares

SUITES = "unit", "system", "slow", "demo"


@contextlib.contextmanager
def counting(objects):
    """Gives an environment in which any user's counts are kept, and then collects them.

    rcap is no longer root when it writes them, and may not be able to reach the build.
    """
    with tempfile.TemporaryDirectory(prefix="rcap-counts-") as directory:
        counts, errors = Path(directory), Path(directory, "errors")
        names = [notes.relative_to(objects).with_suffix(".gcda")
                 for notes in objects.rglob("*.gcno")]
        errors.touch()
        for name in names:
            (counts / name).parent.mkdir(parents=True, exist_ok=True)
            (counts / name).write_bytes(
                (objects / name).read_bytes() if (objects / name).exists() else b"")
        for path in counts, *counts.rglob("*"):
            path.chmod(0o755 if path.is_dir() else 0o666)
        yield {**os.environ, "GCOV_PREFIX": directory, "GCOV_ERROR_FILE": str(errors),
               "GCOV_PREFIX_STRIP": str(len(objects.parts) - 1)}
        for name in names:
            if (counts / name).stat().st_size:
                shutil.copyfile(counts / name, objects / name)
        for line in sorted(set(errors.read_text().splitlines())):
            print(f"warning: some counts are missing: {line}")


def report(build, folders):
    """Returns gcovr's count of the lines of each file."""
    directory = build / "report"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    subprocess.run(["gcovr", "--root", run.ROOT, "--object-directory", run.ROOT,
                    *(f"--filter={folder}/" for folder in folders),
                    "--txt", directory / "missed.txt", "--html-details", directory / "index.html",
                    "--json-summary", directory / "summary.json", build / "obj"],
                   cwd=run.ROOT, check=True)
    print(f"\nEach line is in {directory}/index.html, and those that never ran in missed.txt.\n")
    return json.loads((directory / "summary.json").read_text())["files"]


def give_back(build):
    """Under sudo, what root wrote must not stand in the way of `make clean`."""
    owner = build.stat()
    for path in build.rglob("*"):
        os.lchown(path, owner.st_uid, owner.st_gid)


def main():
    parser = argparse.ArgumentParser(prog="tests.coverage", description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--add", metavar="COMMAND",
                        help="keep the last run's counts, and add only this shell command's")
    parser.add_argument("folders", nargs="+", metavar="FOLDER")
    arguments = parser.parse_args()
    build = arguments.build.resolve()

    for notes in (build / "obj").rglob("*.gcno"):
        if not (run.ROOT / notes.relative_to(build / "obj")).with_suffix(".c").exists():
            notes.unlink()
    if not arguments.add:
        for stale in build.rglob("*.gcda"):
            stale.unlink()
    command = (["sh", "-c", arguments.add] if arguments.add else
               [sys.executable, "-B", "-m", "tests.run", "--build", build, *SUITES])
    try:
        with counting(build / "obj") as environment:
            status = subprocess.call(command, env={**environment, "RCAP_BUILD": str(build)})
        is_enough = shares.judge(report(build, arguments.folders))
    finally:
        give_back(build)
    if status:
        print("FAILED: not every test passed")
    return 0 if is_enough and not status else 1


if __name__ == "__main__":
    sys.exit(main())
