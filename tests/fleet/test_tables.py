"""The tables in ClickHouse: their queries, their version, their shards and their users."""

import contextlib
import json
from urllib.parse import unquote_plus

import pytest

import env
import fleet_recordings
import fleets
import flowfiles
import frames
import pcapfile
import proxies
import servers
from flowsearch import START_NS

ENGINES = ["clickhouse", "shards", "current"]


@pytest.mark.parametrize("database", ENGINES, indirect=True)
def test_each_query_finds_what_a_loop_does(database, network):
    engine = "current" if isinstance(database.server, servers.CurrentClickHouse) else "old"
    fleets.Run(network, [env.built("tests/fleet/table_trial"), engine, *database.urls],
               database.environment).wait()
    # Four files are still listed, and each was loaded two and a half times.
    view = "flows_all" if len(database.shards) > 1 else "flows"
    assert database.query(f"SELECT count() FROM {view}") == "1200\n"
    assert ("fsync_after_insert" in database.query("SHOW CREATE TABLE flow_ends")) == (
        engine == "current")


def ship(fleet, database, recording, url=None, **options):
    return fleet.run("ship", recording.directory, "--clickhouse", url or database.url, "--once",
                     "--name", recording.name, using=[database], **options)


def search(fleet, database, *args, url=None, **options):
    return fleet.run("flows", "--clickhouse", url or database.url, "--json", *args,
                     using=[database], **options)


def is_batch(request):
    return ".flow_ends (" in unquote_plus(request.target)


@contextlib.contextmanager
def profile(server, **settings):
    """The server runs with these as the user's defaults."""
    server.kill()
    server.settings = settings
    try:
        yield server.start()
    finally:
        server.kill()
        server.settings = {}


@pytest.mark.parametrize("database", ["clickhouse", "current"], indirect=True)
def test_the_view_has_the_records_of_the_files(fleet, database, recordings):
    ship(fleet, database, recordings[0])
    rows = map(json.loads, database.query("SELECT * FROM flows FORMAT JSONEachRow").splitlines())
    wanted = [{**record, "recorder": recordings[0].name}
              for path in recordings[0].directory.glob("conns/*.zst")
              for record in flowfiles.read(path)]
    keys = sorted(wanted[0].keys() - {"version", "community_id"})

    def texts(records):
        return sorted([str(record[key] or "").lstrip("0") for key in keys] for record in records)

    assert texts(rows) == texts(wanted)


def test_newer_tables_are_refused_and_left_alone(fleet, database, recordings):
    ship(fleet, database, recordings[0])
    database.query("INSERT INTO schema VALUES (2, 0)")
    for answer in (ship(fleet, database, recordings[2], status=1),
                   search(fleet, database, status=1),
                   fleet.run("status", "--clickhouse", database.url, using=[database], status=1)):
        assert "are of version 2, and this program knows only version 1" in answer.said
        assert "upgrade rcap-fleet" in answer.said
    assert database.query("SELECT DISTINCT recorder FROM files") == recordings[0].name + "\n"


def test_mistakes_are_named_at_once(fleet, database, proxy_for):
    proxy = proxy_for(database)
    assert f"nothing has been shipped to database {database.name}" in search(
        fleet, database, status=1).said
    assert database.name not in database.server.query("SHOW DATABASES").split()
    assert "is no name for a database" in search(fleet, database, url=proxy.url + "%60;x",
                                                 status=None).said
    said = search(fleet, proxy, status=1, CLICKHOUSE_PASSWORD="not-this-one").said
    assert "check CLICKHOUSE_USER and CLICKHOUSE_PASSWORD" in said and "not-this-one" not in said
    assert len(proxy.requests) == 1


def test_an_error_page_shows_no_password_and_moves_no_cursor(fleet, database, proxy_for):
    proxy = proxy_for(database)
    proxy.echo = lambda request: proxies.Answer(
        400, [], b"\x1b[2J bad key " + request.headers["X-ClickHouse-Key"].encode())
    proxy.choose = lambda request: "echo"
    said = search(fleet, proxy, status=1).said
    assert "HTTP status 400: \\x1b[2J bad key ***" in said and servers.PASSWORD not in said


def test_a_users_profile_cannot_cut_an_answer_short(fleet, database, recordings):
    ship(fleet, database, recordings[0])
    whole = search(fleet, database).rows
    with profile(database.server, readonly=1):
        assert search(fleet, database).rows == whole
        assert "rights" in ship(fleet, database, recordings[2], status=1).said
    with profile(database.server, max_result_rows=20, result_overflow_mode="break"):
        assert "Limit for result" in search(fleet, database, status=1).said


@pytest.mark.parametrize("database", ["current"], indirect=True)
def test_a_shippers_inserts_are_not_joined_with_others(fleet, database, recordings, proxy_for):
    assert database.server.query("SELECT getSetting('async_insert')") == "true\n"
    proxy = proxy_for(database)
    ship(fleet, proxy, recordings[0])
    inserts = [request.target for request in proxy.requests if "INSERT" in request.target]
    assert inserts and all("&async_insert=0" in target for target in inserts)
    proxy.requests.clear()
    # A search may have a user who can change no setting.
    assert search(fleet, proxy).rows
    assert not any("async_insert" in request.target for request in proxy.requests)


@pytest.mark.parametrize("error, remedy", [
    (b"Code: 359. DB::Exception: Table or Partition in rcap.flow_ends was not dropped.\nReason:",
     "max_partition_size_to_drop"),
    (b"Code: 452. DB::Exception: Setting async_insert should not be changed.", "rights")])
def test_a_servers_own_limit_is_named_at_once(fleet, database, proxy_for, error, remedy):
    proxy = proxy_for(database)
    proxy.refuse = lambda request: proxies.Answer(500, [], error)
    proxy.choose = lambda request: "refuse"
    assert remedy in search(fleet, proxy, status=1).said and len(proxy.requests) == 1


def test_a_large_file_goes_on_after_a_failed_batch_and_counts_once(
        fleet, rcap, database, proxy_for):
    count, frame = 160_000, frames.numbered(1, protocol=frames.UDP)
    recording = fleet_recordings.record(
        rcap, "large", "output conns flows\ncapture conns: any",
        [pcapfile.Record(START_NS + i, frame[:34] + i.to_bytes(4, "big") + frame[38:], len(frame))
         for i in range(count)])
    proxy = proxy_for(database)
    # After a cut request, nobody can tell whether its rows are still to come.
    faults = iter(["cut_request", "lost_answer", "busy", "late_error"])
    proxy.choose = lambda request: next(faults, None) if is_batch(request) else None
    ship(fleet, proxy, recording)
    assert database.query("SELECT count(), uniqExact(src_port, dst_port) FROM flows").split() == [
        str(count)] * 2
    batches = [request for request in proxy.requests if is_batch(request)]
    assert len(proxy.faults) == 4 and len(batches) == len({batch.target for batch in batches}) + 2

    # So much has been added up before the end of this answer that it cannot be asked for again.
    proxy.choose = lambda request: "spoil_end" if b"flow_ends" in request.body else None
    proxy.spoil_end = lambda request: (
        lambda answer: answer._replace(body=answer.body[:-2000]))(proxy.pass_on(request))
    answer = search(fleet, proxy, "--top", 1, status=1)
    assert "cut short" in answer.said and not answer.text


def test_a_batch_that_arrives_twice_counts_once(fleet, database, recordings, proxy_for):
    proxy, faults = proxy_for(database), iter(["twice"])
    proxy.twice = lambda request: proxy.pass_on(request) and proxy.pass_on(request)
    proxy.choose = lambda request: next(faults, None) if is_batch(request) else None
    ship(fleet, proxy, recordings[0])
    assert not list(faults)
    assert int(database.query("SELECT count() FROM flows")) == sum(
        len(flowfiles.read(path)) for path in recordings[0].directory.glob("conns/*.zst"))


@pytest.mark.parametrize("database", ["shards"], indirect=True)
def test_each_shard_can_name_what_the_other_has(fleet, database, recordings):
    first, second = recordings[0], recordings[2]
    ship(fleet, database, first)
    answer = search(fleet, database, status=1)
    assert "shard 2" in answer.said and "no shipper has made its tables" in answer.said
    ship(fleet, database, second, database.urls[1])
    whole = search(fleet, database).rows
    assert answer.rows == [row for row in whole if row["recorder"] == first.name] != whole
    for dead, recording in enumerate([first, second]):
        with profile(database.shards[not dead].start(), skip_unavailable_shards=1):
            database.shards[dead].kill()
            answer = search(fleet, database, url=database.urls[not dead], status=1)
        assert f"does not answer, so this lacks {recording.name}\n" in answer.said
        assert answer.rows == [row for row in whole if row["recorder"] != recording.name]


@pytest.mark.parametrize("database", ["shards"], indirect=True)
def test_a_recorder_that_moves_to_another_shard_counts_once(fleet, database, recordings):
    for url in database.urls:
        ship(fleet, database, recordings[0], url)
    assert sum(map(flowfiles.packets, search(fleet, database).rows)) == len(
        pcapfile.read(recordings[0].source).frames)
