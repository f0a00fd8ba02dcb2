"""rcap's peak memory with 500 outputs on 4 queues, while every output is being written.

Each output has 8 flows, so that it gets packets from most queues. The stream is three times the
size that rcap may hold, and comes flat out: full buffers are the worst case.
"""
import json
import shutil

from . import PATHS
from .memory import RATE_PPS
from ..report import Row, under
from ..rig import SETTLE_S
from ..usage import peak_memory_mib

LIMIT_MIB = 1024
OUTPUTS, QUEUES, FLOWS_EACH = 500, 4, 8
FIRST_PORT, FRAME_BYTES = 10000, 1514
COUNT = 3 * (LIMIT_MIB << 20) // FRAME_BYTES
# The back end, and the options of every output.
CASES = {PATHS["kernel"]: ("kernel", ""), PATHS["mlx5"]: ("mlx5", ""),
         "kernel path, all compressed": ("kernel", "compress zstd")}


def build_rules(directory, options):
    lines = [f'directory "{directory}"']
    for number in range(OUTPUTS):
        port = FIRST_PORT + number * FLOWS_EACH
        lines += [f"output o{number} {options}",
                  f"capture o{number}: udp src portrange {port}-{port + FLOWS_EACH - 1}"]
    return "\n".join(lines) + "\n"


def measure(bench, backend, options):
    store, rules = bench.directory / "store", bench.directory / "outputs.rules"
    rules.write_text(build_rules(store, options))
    count = max(bench.stream(COUNT, FRAME_BYTES).count, OUTPUTS * FLOWS_EACH)
    run = ["run", rules, "--queues", QUEUES, "--control", "control"]
    with bench.recording("rcap", backend, subcommand=run) as recording:
        try:
            recording.blast(["-n", count, "-s", FRAME_BYTES, "-f", OUTPUTS * FLOWS_EACH],
                            RATE_PPS[backend])
            recording.wait(SETTLE_S)
            peak_mib = peak_memory_mib(recording.pid)
            recording.stop()
            stats = json.loads((bench.directory / "stats.json").read_text())
        finally:
            shutil.rmtree(store, ignore_errors=True)
    written = [output["written"] for output in stats["outputs"].values()]
    active = sum(map(bool, written)), sum(bool(queue["matched"]) for queue in stats["queues"])
    return peak_mib, active, sum(written) / count


def run(bench):
    results = bench.alternate("Many outputs", list(CASES),
                              lambda case: measure(bench, *CASES[case]))
    rows = []
    for case, runs in results.items():
        peaks, actives, shares = zip(*runs)
        faults = [f"only {outputs} outputs and {queues} queues were active"
                  for outputs, queues in actives if (outputs, queues) != (OUTPUTS, QUEUES)]
        notes = [f"as little as {min(shares):.1%} of the stream was written"] * (min(shares) < 1)
        rows.append(Row(f"Peak memory, {OUTPUTS} outputs, {case}, MiB", {"rcap": peaks},
                        under(LIMIT_MIB), faults, notes))
    return rows
