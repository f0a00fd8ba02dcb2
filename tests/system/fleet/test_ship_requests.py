"""What `rcap fleet ship` refuses before it asks any server."""

import subprocess

import pytest

import env

DATABASE = ["--clickhouse", "http://127.0.0.1:1"]


@pytest.mark.parametrize("args, cause", [
    (DATABASE, "needs the directory"),
    (["."], "needs --clickhouse"),
    (["missing", "--once", *DATABASE], "missing: No such file"),
    (["notes", *DATABASE], "name the directory of a recording"),
    ([".", *DATABASE, "--keep", "30"], "--keep 30d"),
    ([".", *DATABASE, "--keep", "500GB"], "--keep 30d"),
    ([".", *DATABASE, "--keep", "1d", "--keep", "2d"], "only once"),
    ([".", *DATABASE, "--name", ""], "name is empty"),
    ([".", *DATABASE, "--name", "é" * 43], "longer than 255"),
    ([".", *DATABASE, "--metrics", "notes"], "would be replaced"),
    ([".", *DATABASE, "--store", "/mnt/store"], "s3://"),
    ([".", *DATABASE, "--store", "s3://bucket"], "AWS_ACCESS_KEY_ID")])
def test_bad_requests_are_refused(near, workdir, args, cause):
    (workdir / "notes").write_text("mine\n")
    process = near.spawn(env.built("rcap-fleet"), "ship", *args, text=True, cwd=workdir,
                         env={**env.COUNTING, "HOME": str(workdir), "PATH": "/usr/bin:/usr/sbin"},
                         stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    text, said = process.communicate(timeout=env.PATIENCE_S)
    assert (process.returncode, text) == (1, "") and cause in said, said
    assert (workdir / "notes").read_text() == "mine\n"
