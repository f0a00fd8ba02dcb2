"""Plants each fault of the table in a copy of the tree, where its test must then fail."""
import argparse
import os
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests import layers, run
from tests.faults import planting
from tests.faults.table import FAULTS


def copy_sources(tree):
    shutil.copy(run.ROOT / "Makefile", tree)
    for folder in {folder.partition("/")[0] for folder in layers.MAY_INCLUDE} | {"packaging"}:
        shutil.copytree(run.ROOT / folder, tree / folder)


def prepare(tree):
    """The tools are built once, since no fault is meant for them."""
    copy_sources(tree)
    planting.make(tree, "all", "tools")
    build = Path(os.environ.get("RCAP_BUILD", run.ROOT / "build"))
    (tree / "build/fetched").symlink_to(build.resolve() / "fetched")


def why_unfit(tree, test):
    try:
        return None if planting.passes(tree, test) else f"{test} fails without it"
    except planting.Trouble as trouble:
        return str(trouble)


def try_faults(tree, faults):
    # All before the first fault, so that the sound tree is built only once.
    unfit = {test: why_unfit(tree, test) for test in {fault.test for fault in faults}}
    counts = Counter()
    for fault in faults:
        try:
            if unfit[fault.test]:
                raise planting.Trouble(unfit[fault.test])
            with planting.planted(tree, fault):
                outcome = "survived" if planting.passes(tree, fault.test) else "caught"
            detail = fault.test
        except planting.Trouble as trouble:
            outcome, detail = "in error", trouble
        counts[outcome] += 1
        print(f"{fault.name:<39} {outcome:<10}{detail}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(prog="tests.faults", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FAULT", help="only these")
    by_name = {fault.name: fault for fault in FAULTS}
    names = parser.parse_args().names or list(by_name)
    for name in names:
        if name not in by_name:
            parser.error(f"no fault is called {name}: choose from {', '.join(by_name)}")

    with tempfile.TemporaryDirectory(prefix="rcap-faults-") as directory:
        tree = Path(directory)
        tree.chmod(0o755)  # some tests run rcap as another user
        print(f"Building in {tree}", flush=True)
        prepare(tree)
        counts = try_faults(tree, [by_name[name] for name in names])
    print(", ".join(f"{counts[kind]} {kind}" for kind in ("caught", "survived", "in error")))
    return 0 if counts["caught"] == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
