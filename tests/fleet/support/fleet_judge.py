"""Ships recordings, and holds the fleet's answers to those that rcap gives on each recorder.

FLEET_SEED chooses other traffic, questions and faults; FLEET_ROUNDS multiplies the questions.
"""

import csv
import io
import json
import os
import random
import re
import shlex
import shutil
import struct
import subprocess
import time
from collections import Counter

import env
import fleet_recordings
import pcapfile
import randomized

SEED, ROUNDS = (int(os.environ.get(name, 1)) for name in ("FLEET_SEED", "FLEET_ROUNDS"))
MINUTE_NS = 60 * 10**9


def local(*args):
    """Only a filter that can match nothing may fail, or a mistyped question would pass."""
    run = subprocess.run([env.built("rcap"), *args], capture_output=True, timeout=env.PATIENCE_S,
                         stdin=subprocess.DEVNULL)
    assert run.returncode == 0 or b"rejects all packets" in run.stderr, (args, run.stderr)
    return run


def read_pcapng(blob):
    """The interface's name and a Record, for each packet of a file in nanoseconds."""
    names, packets, at = [], [], 0
    while at < len(blob):
        kind, size = struct.unpack_from("=II", blob, at)
        body, at = blob[at + 8:at + size - 4], at + size
        if kind == 1:
            names.append(options_of(body[8:]).get(2, b"").decode())
        elif kind == 6:
            interface, high, low, caplen, wirelen = struct.unpack_from("=5I", body)
            packets.append((names[interface],
                            pcapfile.Record(high << 32 | low, body[20:20 + caplen], wirelen)))
    return packets


def options_of(blob):
    options, at = {}, 0
    while at < len(blob):
        code, size = struct.unpack_from("=HH", blob, at)
        options[code], at = blob[at + 4:at + 4 + size], at + 4 + size + -size % 4
    return options


def read_rows(text, form):
    if form == "--csv":
        return list(csv.DictReader(io.StringIO(text)))
    return [json.loads(line) for line in text.splitlines()]


def size_of(row):
    return int(row["bytes"]) + int(row["reverse_bytes"])


def assert_same(found, expected, what):
    """Shows a few of the differences, where pytest would show two long lists."""
    if found != expected:
        has, wants = (Counter(repr(item)[:600] for item in items) for items in (found, expected))
        raise AssertionError(
            f"{what}\n{len(found)} where there should be {len(expected)}, or in another order\n"
            f"lacking: {list(wants - has)[:2]}\nextra: {list(has - wants)[:2]}")


class Site:
    """Three recorders that ship copies of their recordings. Those are gone before any question."""

    def __init__(self, fleet, recordings, database, bucket):
        self.fleet, self.recordings = fleet, recordings
        self.database, self.bucket = database, bucket
        self.copies = [recording.copy_to(fleet.directory) for recording in recordings]
        self.rng = random.Random(SEED)
        self.sidecars = [json.loads(path.read_text()) for recording in recordings
                         for path in recording.directory.rglob("*.json")]
        # What questions go through; a test may put proxies here.
        self.asked_database, self.asked_bucket = database, bucket
        self.ids = sorted({row["community_id"] for recording in recordings for row in read_rows(
            local("flows", "--json", "-r", recording.directory, "net 203.0.113.0/24 or net "
                  "2001:db8:2::/48 or port 4789 or icmp").stdout, "--json")} - {None})

    def shard_of(self, recorder):
        return recorder % len(self.database.shards)

    def spawn_shipper(self, recorder, *args, database=None, bucket=None):
        copy = self.copies[recorder]
        return self.fleet.spawn(
            "ship", copy.directory, "--name", copy.name, "--store", self.store, "--clickhouse",
            database.url if database else self.database.urls[self.shard_of(recorder)], *args,
            using=[self.database, bucket or self.bucket])

    @property
    def store(self):
        return f"{self.bucket.url}/site 1"

    def ship(self):
        for shipper in [self.spawn_shipper(i, "--once") for i in range(len(self.copies))]:
            shipper.wait()

    def wait_until_shipped(self):
        def count_listed():
            time.sleep(0.1)
            try:
                return sum(int(self.database.query(
                    "SELECT count() FROM files FINAL WHERE has_flows OR url != ''", shard) or 0)
                    for shard in range(len(self.database.shards)))
            except AssertionError:
                return None  # no tables yet

        files = len(self.sidecars)
        env.wait_until(lambda: count_listed() == files, f"{files} files to be listed",
                       4 * env.PATIENCE_S)
        # Until a shipper has said so too, answers warn of its backlog.
        env.wait_until(lambda: time.sleep(0.1) or not any(self.database.query(
            "SELECT recorder FROM recorders FINAL WHERE backlog_files > 0", shard)
            for shard in range(len(self.database.shards))), "no backlog", 4 * env.PATIENCE_S)

    def ask(self, command, *args, by_store=False):
        source = ["--store", self.store] if by_store else ["--clickhouse", self.asked_database.url]
        answer = self.fleet.run(command, *source, *args, status=None,
                                using=[self.asked_database, self.asked_bucket])
        return answer, f"{shlex.join([command, *source, *map(str, args)])}\n{answer.said}"

    def check_flows(self, *args, form="--json", top=0):
        """Returns how many rows there were."""
        answer, what = self.ask("flows", form, *(["--top", top] if top else []), *args)
        wanted = {recording.name: local("flows", form, "-r", recording.directory, *args)
                  for recording in self.recordings}
        assert answer.status == max(run.returncode for run in wanted.values()), what
        wanted = {name: read_rows(run.stdout.decode(), form) for name, run in wanted.items()}
        rows = read_rows(answer.text, form)
        names = [row.pop("recorder") for row in rows]
        assert set(names) <= set(wanted), what
        for name, expected in wanted.items():
            found = [row for row, its_name in zip(rows, names) if its_name == name]
            if top:
                assert_same([row for row in found if row in expected], found, f"{name}: {what}")
            else:
                assert_same(found, expected, f"{name}: {what}")
        if top or "--by" in args:
            sizes = sorted((size_of(row) for its in wanted.values() for row in its), reverse=True)
            assert_same(list(map(size_of, rows)), sizes[:top or None], what)
        else:
            times = [int(row["first_ns"]) for row in rows]
            assert_same(times, sorted(times), what)
        return len(rows)

    def check_fetch(self, *args, form="pcapng", by_store=False):
        """Returns how many packets there were."""
        path = self.fleet.directory / f"fetched{len(self.fleet.runs)}.{form}"
        answer, what = self.ask("fetch", "--nano", "-w", path, *args, by_store=by_store)
        wanted = {recording.name: local("-r", recording.directory, "--nano", "-w", "-", *args)
                  for recording in self.recordings}
        assert answer.status == max(run.returncode for run in wanted.values()), what
        if answer.status:
            return 0
        wanted = {name: pcapfile.parse(run.stdout, name).records for name, run in wanted.items()}
        if form == "pcapng":
            packets = read_pcapng(path.read_bytes())
            for name, expected in wanted.items():
                assert_same([record for interface, record in packets if interface.startswith(name)],
                            expected, f"{name}: {what}")
            records = [record for _, record in packets]
        else:
            records = pcapfile.read(path).records
        assert_same(sorted(records), sorted(sum(wanted.values(), [])), what)
        times = [record.time_ns for record in records]
        assert_same(times, sorted(times), what)
        path.unlink()
        return len(records)

    def random_window(self, step_ns):
        times = [said[key] for said in self.sidecars for key in ("first_ns", "last_ns")
                 if said[key]]
        return fleet_recordings.window(self.rng, step_ns, min(times), max(times))

    def random_flows(self):
        rng = self.rng
        args = [*self.random_window(rng.choice([1, MINUTE_NS])),
                *rng.choice([[], [], [], ["--by", "host"], ["--by", "pair"], ["--by", "port"]])]
        if rng.random() < 0.15:
            args += ["--flow", ",".join(rng.sample(self.ids, 3))]
        elif rng.random() < 0.9:
            args.append(rng.choice(["", "", "", "", "", "vlan and ", "vlan 100 and "]) +
                        fleet_recordings.filter_of_flows(rng))
        if args and "arp" in args[-1] and re.search("host|net|src|dst", args[-1]):
            # A record of ARP has no addresses. rcap would read the packets.
            answer, what = self.ask("flows", *args)
            assert answer.status and not answer.text, what
            assert "fleet fetch" in answer.said or "rejects all packets" in answer.said, what
            return 0
        return self.check_flows(*args, form=rng.choice(["--json", "--json", "--csv"]),
                                top=rng.choice([0, 0, 0, 7]))

    def random_fetch(self):
        rng = self.rng
        host = f"host {rng.choice(fleet_recordings.RARE_HOSTS)}"
        args = rng.choice([
            [randomized.expression(rng)], [randomized.expression(rng)],
            [fleet_recordings.filter_of_flows(rng)], [fleet_recordings.filter_of_flows(rng)],
            [host], [f"{host} and port 53"], [f"inner ({host})"], ["--decap", "all", host],
            ["--flow", ",".join(rng.sample(self.ids, rng.choice([1, 5])))],
            [*rng.choice([["--literal"], ["--cutoff", "1kB"], ["--dedup", "1ms"]]),
             fleet_recordings.filter_of_flows(rng)]])
        return self.check_fetch(*self.random_window(1), *args, by_store=rng.random() < 0.3,
                                form=rng.choice(["pcapng", "pcapng", "pcap"]))

    def remove_local_files(self):
        for copy in self.copies:
            shutil.rmtree(copy.directory, ignore_errors=True)

    def check_everything(self):
        """Any file that is missed or counts twice shows here."""
        self.remove_local_files()
        seen = sum(len(pcapfile.read(recording.source).records) for recording in self.recordings)
        assert self.check_flows() > 1000
        assert self.check_fetch() == self.check_fetch(by_store=True) == seen

    def check_at_random(self, questions, of_flows=True):
        """So many of each command. Shows all that fail."""
        self.remove_local_files()
        failures, answered = [], Counter()
        for _ in range(questions * ROUNDS):
            for check in [self.random_flows] * of_flows + [self.random_fetch]:
                try:
                    answered[check.__name__] += check() > 0
                except AssertionError as failure:
                    failures.append(str(failure))
        assert not failures, f"{len(failures)} wrong answers:\n\n" + "\n\n".join(failures[:8])
        assert min(answered.values()) >= questions * ROUNDS // 5, "the answers were mostly empty"
