"""The highest rate at which 9,000-byte frames reach the disk with none lost, beside tcpdump.

A search tries flat out first, then the rate at which frames were kept, and then halves the gap
between the best rate that passed and the lowest that failed. The figure is a rate that the sender
reached in a trial whose file was faultless, never one between two trials.
"""
import math
import os
from collections import namedtuple

from ..report import Row, times_better
from ..rig import BenchError, describe_faults, warm_memory

PROGRAMS = ["rcap", "tcpdump"]
FRAME_BYTES = 9000
RING_MIB = 64
RINGS = 12
TRIALS, TRIALS_MAX = 4, 12
STEP_DOWN = 0.75
# tcpdump holds a partly filled block for a second.
LAST_BLOCK_S = 1.1

Trial = namedtuple("Trial", "pps kept faults")
Result = namedtuple("Result", "pps sender_bound faults")


def attempt(bench, program, stream, rate_pps):
    cpus = sorted(os.sched_getaffinity(0))
    with bench.recording(program, ring_mib=RING_MIB, cpu=cpus[-1], mtu=FRAME_BYTES) as recording:
        warm_memory(stream.file_bytes)
        pps = recording.blast(stream.options, round(rate_pps), cpus[0])["pps"]
        recording.wait(LAST_BLOCK_S if program == "tcpdump" else 0)
        recording.stop()
        received, faults = recording.check(stream)
    return Trial(pps, received / stream.count, faults)


def search(bench, program, stream):
    trial = attempt(bench, program, stream, 0)
    if not trial.faults:
        return Result(trial.pps, True, {})
    passed_pps, failed_pps, rate_pps = 0, trial.pps, trial.pps * min(trial.kept, 0.95)
    for trials in range(2, TRIALS_MAX + 1):
        # Loss only steers the search. Any other fault ends it, and spoils the row.
        if set(trial.faults) - {"missing"}:
            return Result(trial.pps, False, trial.faults)
        if trials > TRIALS and passed_pps:
            break
        trial = attempt(bench, program, stream, rate_pps)
        if trial.faults:
            failed_pps = min(rate_pps, trial.pps)
        else:
            passed_pps = max(passed_pps, trial.pps)
        rate_pps = math.sqrt(passed_pps * failed_pps) or failed_pps * STEP_DOWN
    if not passed_pps:
        raise BenchError(f"{program} lost frames even at {failed_pps:.0f} a second")
    return Result(passed_pps, False, {})


def run(bench):
    stream = bench.stream(RINGS * RING_MIB * 2**20 / FRAME_BYTES, FRAME_BYTES)
    results = bench.alternate("Lossless rate", PROGRAMS, lambda name: search(bench, name, stream))
    faults, notes = [], []
    for name, runs in results.items():
        faults += describe_faults(name, [run.faults for run in runs])
        bound = sum(run.sender_bound for run in runs)
        if bound:
            notes.append(f"the sender, not {name}, was the limit in {bound} of {len(runs)} runs")
    samples = {name: [1e9 / run.pps for run in runs] for name, runs in results.items()}
    return [Row(f"Highest lossless rate, {FRAME_BYTES:,} B, ns/packet", samples, times_better(1.5),
                faults=faults, notes=notes)]
