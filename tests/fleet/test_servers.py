"""The servers themselves: what the other tests take for granted of them."""

import pytest


@pytest.mark.parametrize("database", ["clickhouse", "shards", "current"], indirect=True)
def test_rows_outlive_a_killed_database(database):
    database.server.query(f"CREATE DATABASE {database.name}")
    database.query("CREATE TABLE t (n UInt16) ENGINE = MergeTree ORDER BY n")
    database.query("INSERT INTO t FORMAT RowBinary\n\n\0\0\1")
    database.server.kill()
    database.server.start()
    assert database.query("SELECT n FROM t ORDER BY n FORMAT CSV") == "10\n256\n"
    with pytest.raises(AssertionError, match="Code: 164"):
        database.server.query(f"DROP DATABASE {database.name}", readonly=1)
    assert database.server.request("POST", "/", b"SELECT 1")[0] != 200


def test_objects_outlive_a_killed_store(bucket):
    bucket.put("a b/c+é", b"data" * 5000)
    bucket.server.kill()
    bucket.server.start()
    assert {key: bucket.get(key) for key in bucket.keys()} == {"a b/c+é": b"data" * 5000}
    assert bucket.unfinished_uploads() == []
