"""Reads the flow files that an output leaves, and adds records up."""

import json
import subprocess
from collections import Counter

import archives
import env


def read(path):
    """Every line must be whole."""
    if ".zst" in path.suffixes:
        env.need_tools("zstd")
        text = subprocess.run(["zstd", "-dcq", path], stdout=subprocess.PIPE, check=True).stdout
    else:
        text = path.read_bytes()
    assert text.endswith(b"\n") or not text
    return [json.loads(line) for line in text.splitlines()]


def packets(record):
    return record["packets"] + record["reverse_packets"]


def wire_bytes(record):
    return record["bytes"] + record["reverse_bytes"]


def finished(archive):
    return sorted([*archive.path.glob("*.jsonl"), *archive.path.glob("*.jsonl.zst")])


def read_finished(path):
    """It must be what its sidecar says."""
    found, said = read(path), archives.sidecar(path)
    assert (said["packets"], said["bytes"]) == (sum(map(packets, found)), path.stat().st_size)
    assert (said["first_ns"], said["last_ns"]) == (
        min(record["first_ns"] for record in found), max(record["last_ns"] for record in found))
    return found


def records(archive):
    return [record for path in finished(archive) for record in read_finished(path)]


def by_sender(found):
    """Maps (address, port, "packets" or "bytes") to what that end sent."""
    sums = Counter()
    for record in found:
        for end, prefix in ("src", ""), ("dst", "reverse_"):
            for unit in "packets", "bytes":
                sums[record[end], record[f"{end}_port"], unit] += record[prefix + unit]
    return +sums
