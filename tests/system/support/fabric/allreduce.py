"""Runs the simulated all-reduce of tests/tools/allreduce.c, and judges a report on it."""

import json
import subprocess

import env

# The kind of finding that names each fault.
KINDS = {"lossy_link": "lossy_path", "slow_receiver": "slow_host",
         "wrong_priority": "wrong_priority", "dead_peer": "dead_peer"}
FAULTS = ["none", *KINDS]


def simulate(path, seed, fault, *options):
    """Writes the capture, and returns the truth about it."""
    return json.loads(subprocess.check_output(
        [env.built("tests/tools/allreduce"), f"-s{seed}", f"-f{fault}", *options, path],
        timeout=env.PATIENCE_S))


def blamed(finding):
    """A path has two ends, either of which may be at fault. Any other finding blames its host."""
    is_path = finding["kind"].endswith("_path")
    return {finding["host"], finding.get("peer") if is_path else None} - {None}


def misjudgement(truth, findings):
    """What is wrong with the findings, or None. The fault comes first; no other host is blamed."""
    if truth["fault"] == "none":
        wrong = findings
    elif not findings:
        return "nothing was found"
    elif findings[0]["kind"] != KINDS[truth["fault"]] or truth["host"] not in blamed(findings[0]):
        wrong = findings[:1]
    else:
        wrong = [each for each in findings if blamed(each) and truth["host"] not in blamed(each)]
    return "; ".join(f"{each['kind']}: {each['text']}" for each in wrong) or None


def false_pairs(truth, connections):
    true = {frozenset(map(tuple, pair)) for pair in truth["pairs"]}
    rows = [frozenset((end["address"], end["qp"]) for end in connection["ends"])
            for connection in connections if connection["paired"]]
    return [row for row in rows if row not in true]
