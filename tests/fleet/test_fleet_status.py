"""rcap fleet status, against what the recordings hold and what happens to their shippers."""

import json
import shutil
import time

import pytest

import env

MINUTE_NS = 60 * 10**9


def ship(fleet, recording, url, bucket, database, name=None):
    fleet.run("ship", recording.directory, "--once", "--name", name or recording.name,
              "--clickhouse", url, "--store", bucket.url, using=[database, bucket])


def status(fleet, database, *flags, **options):
    return fleet.run("status", "--clickhouse", database.url, *flags, using=[database], TZ="UTC",
                     **options)


def report(database, name, **fields):
    """As a shipper would have."""
    database.query(f"INSERT INTO recorders (recorder, {', '.join(fields)}) "
                   f"VALUES ('{name}', {', '.join(map(repr, fields.values()))})")


@pytest.mark.parametrize("database", ["clickhouse", "current"], indirect=True)
def test_the_figures_are_those_of_the_sidecars(fleet, database, bucket, recordings):
    for recording in recordings:
        ship(fleet, recording, database.url, bucket, database)
    rows = status(fleet, database, "--json").rows
    assert [row["recorder"] for row in rows] == sorted(each.name for each in recordings)
    for row, recording in zip(rows, sorted(recordings)):
        sidecars = {"flows": [], "captures": []}
        for path in recording.directory.rglob("*.json"):
            sidecars["captures" if ".pcap" in path.name else "flows"].append(
                json.loads(path.read_text()))
        for kind, files in sidecars.items():
            assert row[kind]["files"] == len(files) > 0
            assert row[kind]["bytes"] == sum(file["bytes"] for file in files)
            assert row[kind]["lost_files"] == row[kind]["damaged_files"] == 0
        assert row["captures"]["packets"] == sum(file["packets"] for file in sidecars["captures"])
        assert row["newest_ns"] == max(file["last_ns"] for file in sum(sidecars.values(), []))
        assert (row["state"], row["backlog_files"], row["last_error"]) == ("stopped", 0, None)


def test_each_state_and_its_lag(fleet, database, bucket, recordings):
    ship(fleet, recordings[0], database.url, bucket, database)
    now_ns = time.time_ns()
    report(database, "b", heard_ns=now_ns, interval_ns=10 * MINUTE_NS)
    report(database, "c", heard_ns=now_ns, interval_ns=10 * MINUTE_NS, backlog_bytes=5 * 10**9,
           backlog_first_ns=now_ns - 180 * MINUTE_NS, last_error="no\x1b[2J\nway",
           unreadable_files=2)
    report(database, "d\x1b", heard_ns=now_ns - 300 * MINUTE_NS, interval_ns=MINUTE_NS)
    report(database, "é", heard_ns=now_ns - 3 * 1440 * MINUTE_NS, interval_ns=0)
    report(database, "ü", heard_ns=now_ns + 60 * MINUTE_NS, interval_ns=MINUTE_NS)
    heading, first, *lines = status(fleet, database).text.splitlines()
    assert [line.split()[:6] for line in lines if line[0] != " "] == [
        ["b", "shipping", "-", "0s", "0", "B"], ["c", "failing", "-", "3h", "5.00", "GB"],
        [r"d\x1b", "silent", "-", "5h", "0", "B"], ["é", "stopped", "-", "3d", "0", "B"],
        ["ü", "shipping", "-", "0s", "0", "B"]]
    assert lines[2:4] == [r"  last error: no\x1b[2J\nway", "  2 files that the shipper cannot read"]
    assert {len(line) for line in [first, *lines] if line[0] != " "} == {len(heading)}
    rows = status(fleet, database, "--json").rows
    assert [row["lag_ns"] // (60 * MINUTE_NS) for row in rows] == [0, 0, 3, 5, 72, 0]
    assert (rows[2]["last_error"], rows[3]["recorder"]) == ("no\x1b[2J\nway", "d\x1b")


def test_a_shipper_shows_while_it_runs_and_when_it_ends(fleet, database, bucket, recordings):
    def is_(state):
        rows = status(fleet, database, "--json", status=None).rows
        return rows and rows[0]["state"] == state and rows[0]["newest_ns"] and rows[0]

    shipper = fleet.spawn("ship", recordings[0].directory, "--clickhouse", database.url, "--store",
                          bucket.url, using=[database, bucket])
    env.wait_until(lambda: (is_("shipping") or {}).get("lag_ns") == 0, "an empty backlog")
    shipper.process.terminate()
    shipper.wait()
    assert is_("stopped")


def test_losses_are_counted_once_for_all_outputs(fleet, database, bucket, recordings, workdir):
    """Every output's and every queue's sidecars tell of the packets that their source lost."""
    recording = recordings[0].copy_to(workdir)
    for output in "conns", "all", "dns":
        for path in sorted((recording.directory / output).rglob("*.json"))[:2]:
            path.write_text(json.dumps({**json.loads(path.read_text()), "lost": 7}))
    for path in (recording.directory / "dns").glob("*-00000001.*"):
        for queue in "01":
            shutil.copy2(path, path.with_name(path.name.replace("1.", f"1-q{queue}.", 1)))
    for path in sorted((recording.directory / "all").rglob("*.pcap"))[2:4]:
        for part in path.parent.glob(f"{path.name}*"):
            part.unlink()
    fleet.run("ship", recording.directory, "--once", "--clickhouse", database.url, "--store",
              bucket.url, using=[database, bucket], status=None)
    row, = status(fleet, database, "--json").rows
    assert (row["captures"]["lost_packets"], row["flows"]["lost_packets"]) == (14, 14)
    assert status(fleet, database).text.split()[-2:] == ["14", "2"]


@pytest.mark.parametrize("database", ["shards"], indirect=True)
def test_a_dead_shard_shows_its_recorders(fleet, database, bucket, recordings):
    for name, url in zip(["here", "there"], database.urls):
        ship(fleet, recordings[2], url, bucket, database, name)
    assert [row["shard"] for row in status(fleet, database, "--json").rows] == [1, 2]
    database.shards[1].kill()
    answer = status(fleet, database, "--json", status=1)
    here, there = answer.rows
    assert here["flows"]["records"] and here.keys() == there.keys()
    assert {key: value for key, value in there.items() if value is not None} == {
        "recorder": "there", "state": "unreachable", "shard": 2}
    assert "shard 2" in answer.said and "there" in answer.said
