"""Plants each fault of the table in a copy of the tree, where its test must then fail."""
import argparse
import functools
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


def try_faults(tree, faults):
    passes_unplanted = functools.lru_cache(None)(lambda test: planting.passes(tree, test))
    counts = Counter()
    for fault in faults:
        try:
            if not passes_unplanted(fault.test):
                raise planting.Trouble(f"{fault.test} fails without it")
            with planting.planted(tree, fault):
                outcome = "survived" if planting.passes(tree, fault.test) else "caught"
            detail = fault.test
        except planting.Trouble as trouble:
            outcome, detail = "in error", trouble
        counts[outcome] += 1
        print(f"{fault.name:<32}{outcome:<10}{detail}", flush=True)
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
        copy_sources(tree)
        print(f"Building in {tree}", flush=True)
        counts = try_faults(tree, [by_name[name] for name in names])
    print(", ".join(f"{counts[kind]} {kind}" for kind in ("caught", "survived", "in error")))
    return 0 if counts["caught"] == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
