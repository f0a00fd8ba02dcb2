"""CPU for each packet in an armed trigger output, beside a file output of the same rcap.

The stream is larger than the trigger's memory, so chunks expire throughout. After the measurement
the trigger is fired, and its file must be the end of the stream, byte for byte.
"""
import json
import os
import shutil

from ..report import Row, times_better
from ..rig import SETTLE_S, execute, warm_memory
from ..usage import process_cpu_ns

# The options of the output, by column.
OUTPUTS = {"rcap": "before 1h memory 32MiB", "file output": ""}
CASES = [(64, 3_000_000), (1514, 1_000_000)]


def find_faults(bench, stream, file, output):
    listed = execute(bench.tool("pcapcheck"), *stream.options, "-l", file, statuses=(0, 1))
    numbers = [int(line) for line in listed.splitlines() if line.isdigit()]
    if numbers and numbers == list(range(output["expired"], stream.count)):
        return []
    return [f"{len(numbers)} intact frames and {output['expired']} expired of {stream.count}"]


def measure(bench, options, stream):
    store, rules = bench.directory / "store", bench.directory / "triggers.rules"
    rules.write_text(f'directory "{store}"\noutput o {options}\ncapture o: any\n' +
                     "trigger o: pfc or roce opcode nak\n" * bool(options))
    cpus = sorted(os.sched_getaffinity(0))
    run = ["run", rules, "--queues", 1, "-B", 256 << 10, "--control", "control"]
    with bench.recording("rcap", cpu=cpus[-1], subcommand=run) as recording:
        try:
            recording.wait(SETTLE_S)
            warm_memory(stream.file_bytes)
            start_ns = process_cpu_ns(recording.pid)
            recording.blast(stream.options, cpu=cpus[0])
            recording.wait(SETTLE_S)
            process_ns = process_cpu_ns(recording.pid) - start_ns
            if options:
                execute(bench.build / "rcap", "trigger", "o", "--control",
                        bench.directory / "control")
            recording.stop()
            output = json.loads((bench.directory / "stats.json").read_text())["outputs"]["o"]
            file, = store.glob("o/*.pcap")
            kept = output["written"] + output["expired"]
            return process_ns / kept, find_faults(bench, stream, file, output)
        finally:
            shutil.rmtree(store, ignore_errors=True)


def compare(bench, stream):
    size = f"{stream.frame_bytes:,} B"
    results = bench.alternate(f"Trigger at {size}", list(OUTPUTS),
                              lambda name: measure(bench, OUTPUTS[name], stream))
    faults = {name: [f"{name}: {fault}" for _, found in runs for fault in found]
              for name, runs in results.items()}
    return Row(f"Process CPU of an armed trigger output, {size}, ns/packet",
               {name: [ns for ns, _ in runs] for name, runs in results.items()}, times_better(1),
               faults=faults["rcap"], notes=faults["file output"])


def run(bench):
    return [compare(bench, bench.stream(count, frame_bytes)) for frame_bytes, count in CASES]
