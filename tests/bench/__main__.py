"""Measures rcap beside its peers, and prints one table of medians, targets and verdicts."""
import argparse
import importlib
import os
import pkgutil
import platform
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from . import benchmarks
from .chart import format_chart
from .report import format_table
from .rig import Bench, BenchError

NAMES = sorted(module.name for module in pkgutil.iter_modules(benchmarks.__path__))
FULL_RUNS = 5


def parse_arguments():
    parser = argparse.ArgumentParser(prog="tests.bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="BENCHMARK",
                        help=f"any of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--runs", type=int, default=FULL_RUNS,
                        help="runs of each program (default: %(default)s)")
    parser.add_argument("--scale", type=float, default=1,
                        help="multiplies packet counts and times; try 0.01 to test a benchmark")
    parser.add_argument("--directory", type=Path, default=Path("/var/tmp"),
                        help="a directory on the disk to write to (default: %(default)s)")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="also draw the ratios there")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--baseline", type=lambda text: Path(text).resolve(), metavar="BUILD",
                        help="another build of rcap and its tools, for the baseline benchmark")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in NAMES:
            parser.error(f"no benchmark is called {name}: choose from {', '.join(NAMES)}")
    if "baseline" in arguments.names and not arguments.baseline:
        parser.error("name the build to compare with: make bench BASELINE=COMMIT")
    if arguments.runs < 1 or not arguments.scale > 0:
        parser.error("--runs and --scale must be above 0")
    if os.geteuid() != 0:
        parser.error("making private networks needs root: use sudo, or 'make bench'")
    return arguments


def disk_file_system(directory):
    if not directory.is_dir():
        raise BenchError(f"{directory} is not a directory")
    kind = subprocess.check_output(
        ["findmnt", "--noheadings", "--output=FSTYPE", "--target", directory],
        encoding="utf-8").split()[-1]
    if kind in ("tmpfs", "ramfs"):
        raise BenchError(f"{directory} is in memory: name a disk with --directory")
    return kind


def describe_machine():
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
            f"Linux {platform.release()}")


def measure(arguments):
    file_system = disk_file_system(arguments.directory)
    rows = []
    with tempfile.TemporaryDirectory(prefix="rcap-bench-", dir=arguments.directory) as directory:
        bench = Bench(arguments.build.resolve(), Path(directory).resolve(), arguments.runs,
                      arguments.scale, arguments.baseline)
        for name in arguments.names or NAMES:
            rows += importlib.import_module(f"{benchmarks.__name__}.{name}").run(bench)

    print(f"\n{describe_machine()}, {file_system}. "
          f"Median [range] of {arguments.runs} alternated runs.")
    if arguments.scale < 1 or arguments.runs < FULL_RUNS:
        print("This run was cut short: do not quote its figures.")
    print(f"\n{format_table(rows)}")
    if arguments.chart:
        arguments.chart.write_text(format_chart(rows))
    return rows


def main():
    arguments = parse_arguments()
    # Unwinding removes the namespaces and the large files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        rows = measure(arguments)
    except BenchError as error:
        return f"bench: {error}"
    except KeyboardInterrupt:
        return "bench: interrupted"
    return 1 if any(row.failed for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
