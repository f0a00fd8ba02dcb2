"""Runs the test suites of a finished build, and prints their total as the last line."""
import argparse
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
CORES = len(os.sched_getaffinity(0))
# A system test spends over half of its time waiting.
WORKERS = 2 * CORES
PROGRAM_LIMIT_S = 300
PYTEST_LIMIT_S = 1200
# Not 1 or 2, which tests expect of rcap.
SANITIZER_STATUS = 66


def limited(limit_s, *command):
    """Interrupts a command that runs too long, which lets it clean up."""
    return ["timeout", "--foreground", "--verbose", "--signal=INT", "--kill-after=30",
            str(limit_s), *map(str, command)]


def failure(reason):
    print(f"FAILED: {reason}")
    return Counter(failed=1)


def count_tap(output, status):
    """Counts a cmocka program's results. A crash, a leak or an early exit is a failure too."""
    counts = Counter()
    for line in re.findall(r"^(?:not )?ok \d+.*", output, re.MULTILINE):
        if "# SKIP" in line:
            counts["skipped"] += 1
        else:
            counts["passed" if line.startswith("ok") else "failed"] += 1
    planned = sum(map(int, re.findall(r"^1\.\.(\d+)$", output, re.MULTILINE)))
    if not counts["failed"] and (status != 0 or not planned or planned != sum(counts.values())):
        counts["failed"] = 1
    return counts


def count_junit(path, status):
    """Counts pytest's results. A run that broke off or found no test is a failure too."""
    counts = Counter()
    try:
        cases = ElementTree.parse(path).iter("testcase")
    except (OSError, ElementTree.ParseError):
        return failure(f"pytest ended with status {status} and left no results")
    for case in cases:
        marks = {child.tag for child in case}
        if marks & {"failure", "error"}:
            counts["failed"] += 1
        else:
            counts["skipped" if "skipped" in marks else "passed"] += 1
    if status != 0 and not counts["failed"]:
        counts += failure(f"pytest ended with status {status}")
    return counts


def summary(counts):
    return ", ".join(f"{counts[kind]} {kind}" for kind in ("passed", "failed", "skipped"))


def run_unit(build, launcher=()):
    def run_program(name):
        return subprocess.run(
            limited(PROGRAM_LIMIT_S, *launcher, build / "tests/unit" / name),
            env={**os.environ, "CMOCKA_MESSAGE_OUTPUT": "TAP"}, stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace")

    # Sources say what must run, so a program that was not built is missed.
    names = sorted(f"{source.parent.name}/{source.stem}"
                   for source in ROOT.glob("tests/unit/*/test_*.c"))
    total = Counter()
    with ThreadPoolExecutor(CORES) as pool:
        for name, result in zip(names, pool.map(run_program, names)):
            counts = count_tap(result.stdout, result.returncode)
            if counts["failed"] or counts["skipped"]:
                print(f"{result.stdout}{name} ended with status {result.returncode}")
            print(f"  {name:<36}{summary(counts)}")
            total += counts
    return total


def run_fuzz(build, launcher):
    """Replays each fuzz target's seeds and past findings, as one test."""
    counts = Counter()
    with tempfile.TemporaryDirectory() as directory:
        if subprocess.call([sys.executable, ROOT / "tests/fuzz/seeds.py", directory]):
            return failure("the seeds could not be written")
        for inputs in sorted(Path(directory).iterdir()):
            result = subprocess.run(
                limited(PROGRAM_LIMIT_S, *launcher, build / f"tests/fuzz/fuzz_{inputs.name}",
                        *sorted(inputs.iterdir())),
                env={**os.environ, "TMPDIR": directory}, stdin=subprocess.DEVNULL,
                stderr=subprocess.PIPE, encoding="utf-8", errors="replace")
            counts += Counter(passed=1) if result.returncode == 0 else failure(
                f"fuzz_{inputs.name} ended with status {result.returncode}:\n{result.stderr}")
    return counts


def run_pytest(build, *arguments, workers=WORKERS, launcher=()):
    """With 0 workers, the tests run in pytest's own process. So they do without xdist."""
    limit_s, sharing = PYTEST_LIMIT_S, [f"--numprocesses={workers}"]
    if not importlib.util.find_spec("xdist"):
        limit_s, sharing = PYTEST_LIMIT_S * max(workers, 1), []
    with tempfile.TemporaryDirectory() as directory:
        results = Path(directory, "results.xml")
        status = subprocess.call(
            limited(limit_s, *launcher, sys.executable, "-m", "pytest", "--quiet", *sharing,
                    f"--junitxml={results}", *arguments),
            env={**os.environ, "RCAP_BUILD": str(build)}, stdin=subprocess.DEVNULL)
        return count_junit(results, status)


def run_sanitized(run, build, *arguments):
    """Any report fails the suite, even from a process whose exit status no test looks at."""
    with tempfile.TemporaryDirectory() as reports:
        os.chmod(reports, 0o1777)  # rcap is no longer root when it reports
        options = f"exitcode={SANITIZER_STATUS}:log_path={reports}/report"
        launcher = [
            # These sanitizer runtimes cannot start under the widest address randomisation.
            "setarch", os.uname().machine, "--addr-no-randomize",
            "env", f"ASAN_OPTIONS={options}", f"UBSAN_OPTIONS={options}:print_stacktrace=1",
            f"TSAN_OPTIONS={options}:halt_on_error=1"]
        counts = run(build, *arguments, launcher=launcher)
        texts = [report.read_text(errors="replace") for report in Path(reports).iterdir()]
    print(*texts, sep="\n", end="")
    if texts and not counts["failed"]:
        counts += failure("a sanitizer reported the above")
    return counts


def run_demo(build):
    with tempfile.TemporaryDirectory() as directory:
        status = subprocess.call([ROOT / "tests/demo.sh", build, directory],
                                 stdin=subprocess.DEVNULL)
    return Counter(passed=1) if status == 0 else failure(f"the demo ended with status {status}")


def run_aarch64(build):
    why_not = build / "fetched/aarch64.why-not"
    if why_not.exists():
        print(f"skipped: {why_not.read_text()}", end="")
        return Counter(skipped=1)
    # Not by qemu's -L, under which a program that opens "/" gets the sysroot.
    libraries = [build / f"fetched/aarch64/{top}/aarch64-linux-gnu" for top in ("lib", "usr/lib")]
    return run_unit(build / "aarch64", ["qemu-aarch64", "-E", f"GCONV_PATH={libraries[1]}/gconv",
                                        libraries[0] / "ld-linux-aarch64.so.1",
                                        "--library-path", ":".join(map(str, libraries))])


def run_pipeline(build, folder, launcher):
    """Under a sanitizer rcap computes more than it waits, so more workers would only starve it."""
    return run_pytest(build, folder, "-m", "pipeline", workers=CORES, launcher=launcher)


# Files of tests/packaging that are suites of their own. The suite "packaging" runs the rest.
EL8, CLONE, SERVERS = (f"tests/packaging/test_{name}.py" for name in ("el8", "clone", "samples"))

# tests/suites.mk gives each suite to a make target, and says what must be built for it.
SUITES = {
    "unit": run_unit,
    "harness": lambda build: run_pytest(build, "tests/harness"),
    "system": lambda build: run_pytest(build, "tests/system", "-m", "not slow"),
    "demo": run_demo,

    "slow": lambda build: run_pytest(build, "tests/system", "-m", "slow"),
    "unit-asan": lambda build: run_sanitized(run_unit, build / "asan"),
    "fuzz": lambda build: run_sanitized(run_fuzz, build / "asan"),
    "pipeline-asan": lambda build: run_sanitized(run_pipeline, build / "asan", "tests/system"),
    "pipeline-tsan": lambda build: run_sanitized(run_pipeline, build / "tsan", "tests/system"),
    "fleet-asan": lambda build: run_sanitized(run_pipeline, build / "asan", "tests/fleet"),
    "fleet-tsan": lambda build: run_sanitized(run_pipeline, build / "tsan", "tests/fleet"),
    "el8": lambda build: run_pytest(build, EL8, workers=0),
    "packaging": lambda build: run_pytest(
        build, "tests/packaging", *(f"--ignore={path}" for path in (EL8, CLONE, SERVERS)),
        workers=CORES),

    # One process, so that one guest serves all the tests.
    "vm": lambda build: run_pytest(build, "tests/vm", workers=0),
    # One worker for each back end.
    "soak": lambda build: run_pytest(build, "tests/soak", workers=3),
    "aarch64": run_aarch64,
    "clone": lambda build: run_pytest(build, CLONE, workers=0),
    "servers": lambda build: run_pytest(build, SERVERS, workers=0),
    # Each worker has servers of its own, and often waits for them.
    "fleet": lambda build: run_pytest(build, "tests/fleet", workers=CORES + 1),
}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="tests.run", description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--vm-cache", type=Path, help="what tests/vm/set-up.sh was given")
    parser.add_argument("--build-failed", action="store_true",
                        help="count the build as a failure: its programs may be stale")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    arguments = parser.parse_args()
    for name in arguments.suites:
        if name not in SUITES:
            parser.error(f"no suite is called {name}: choose from {', '.join(SUITES)}")
    return arguments


def main():
    arguments = parse_arguments()
    build = arguments.build.resolve()
    if arguments.vm_cache:
        os.environ["RCAP_VM_CACHE"] = str(arguments.vm_cache.resolve())
    os.chdir(ROOT)
    # Under sudo, root must leave nothing in the tree, and rcap must behave as it does for root.
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    for name in ("SUDO_UID", "SUDO_GID", "SUDO_USER"):
        os.environ.pop(name, None)
    sys.stdout = open(sys.stdout.fileno(), "w", buffering=1, encoding="utf-8", closefd=False)

    results = {"build": (Counter(failed=1), 0)} if arguments.build_failed else {}
    for name in arguments.suites or SUITES:
        print(f"\n== {name}")
        start = time.monotonic()
        counts = SUITES[name](build) or failure(f"{name} ran no test")
        results[name] = counts, time.monotonic() - start

    print("\n== total")
    for name, (counts, seconds) in results.items():
        print(f"  {name:<16}{summary(counts)} in {seconds:.0f} s")
    total = sum((counts for counts, _ in results.values()), Counter())
    print(summary(total))
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
