"""The tables in ClickHouse: their queries, their version, their shards and their users."""

import pytest

import env
import fleets
import servers

ENGINES = ["clickhouse", "shards", "current"]


@pytest.mark.parametrize("database", ENGINES, indirect=True)
def test_each_query_finds_what_a_loop_does(database, network):
    engine = "current" if isinstance(database.server, servers.CurrentClickHouse) else "old"
    fleets.Run(network, [env.built("tests/fleet/table_trial"), engine, *database.urls],
               database.environment).wait()
    # Four files are still listed, and each was loaded two and a half times.
    view = "flows_all" if len(database.shards) > 1 else "flows"
    assert database.query(f"SELECT count() FROM {view}") == "1200\n"
