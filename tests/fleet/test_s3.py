"""The S3 client and the s3:// input, against real stores and through a proxy that fails."""

import operator
import os
import random
import re
import threading
from errno import EACCES, EIO, ENOENT, ESTALE
from typing import NamedTuple

import pytest

import daemons
import env
import fleets
import frames
import pcapfile
import proxies

MIB = 1 << 20
MODIFIED_NS = 1767323045123456789
ODD_KEYS = ["a b", "a+b", "a%20b", "a&<b>'\"", "a?b#c=d;", "é/✓", "~/.../$x"]


class Outcome(NamedTuple):
    text: str
    said: str
    requests: int = None
    received_bytes: int = None

    @property
    def data(self):
        return self.text.encode(errors="surrogateescape")


@pytest.fixture
def start(network):
    return lambda store, *args, **variables: fleets.Run(
        network, [env.built("tests/fleet/s3_trial"), *args],
        {**env.COUNTING, **store.environment, **variables})


@pytest.fixture
def call(start):
    """Only a proxy counts the requests and the bytes."""

    def counts(store):
        if isinstance(store, proxies.Proxy):
            return len(store.requests), store.bytes_answered
        return ()

    def call(store, *args, code=0, **variables):
        before = counts(store)
        answer = start(store, *args, **variables).wait(1 if code else 0)
        met, _, said = answer.said.partition("\n")
        assert int(met) == code, said
        return Outcome(answer.text, said, *map(operator.sub, counts(store), before))

    return call


def make_file(directory, size):
    path = directory / f"file{size}"
    path.write_bytes(random.Random(size).randbytes(size))
    os.utime(path, ns=(0, MODIFIED_NS))
    return path


def meet(proxy, *faults, when=lambda request: True):
    """The next requests of that kind meet these faults, in turn."""
    left = list(faults)
    proxy.choose = lambda request: left.pop(0) if left and when(request) else None
    return left


def is_completion(request):
    return request.method == "POST" and "uploadId" in request.target


def kill_between_parts(start, proxy, url, path):
    arrived, killed = threading.Event(), threading.Event()

    def store_only_the_second(request):
        if "partNumber=2" in request.target:
            proxy.pass_on(request)
            arrived.set()
        return "partNumber" in request.target and killed.wait(env.PATIENCE_S) and "busy"

    proxy.choose = store_only_the_second
    run = start(proxy, "put", url, path)
    assert arrived.wait(env.PATIENCE_S)
    run.kill()
    killed.set()


@pytest.mark.slow
@pytest.mark.parametrize("bucket", ["minio", "seaweedfs"], indirect=True)
def test_each_call_on_each_store(bucket, call, start, proxy_for, workdir):
    """It is one test, because SeaweedFS is slow to make a second bucket."""
    for size in 0, 1000, 5 * MIB + 1:
        path, url = make_file(workdir, size), f"{bucket.url}/sized/a +{size}"
        call(bucket, "put", url, path)
        data = path.read_bytes()
        assert bucket.get(f"sized/a +{size}") == data
        assert call(bucket, "head", url).text == f"{size} {MODIFIED_NS}\n"
        assert call(bucket, "get", url, 10, 20, max(size - 5, 0), 20, size, 1).data == (
            data[10:30] + data[-5:])
        assert call(bucket, "get", url, size, 1).data == b""

    urls = sorted(f"{bucket.url}/o dd/{key}" for key in ODD_KEYS)
    call(bucket, "put-names", *urls)
    assert [f"{bucket.url}/{key}" for key in bucket.keys("o dd/")] == urls
    assert call(bucket, "list", f"{bucket.url}/o dd/").text.splitlines() == urls
    assert call(bucket, "list", f"{bucket.url}/o dd/", urls[3]).text.splitlines() == urls[4:]
    assert call(bucket, "list", f"{bucket.url}/o dd/a+").text == f"{bucket.url}/o dd/a+b\n"
    assert sorted(call(bucket, "walk", f"{bucket.url}/o dd/").text.splitlines()) == urls
    for again in range(2):
        call(bucket, "delete", urls[0])
    call(bucket, "head", urls[0], code=ENOENT)

    url, proxy = f"{bucket.url}/killed/a +b", proxy_for(bucket)
    for cure in ["abort", url], ["put", url, path]:
        kill_between_parts(start, proxy, url, path)
        assert bucket.unfinished_uploads() and not bucket.keys("killed/")
        call(bucket, *cure)
        assert not bucket.unfinished_uploads()

    proxy.damage = lambda request: proxy.pass_on(request._replace(body=request.body[::-1]))
    meet(proxy, "damage")
    assert call(proxy, "put-names", url).requests == 2
    assert bucket.get("killed/a +b") == url.encode()


@pytest.mark.slow
def test_list_goes_on_over_pages(bucket, call, proxy_for):
    urls = [f"{bucket.url}/{number:04}" for number in range(1003)]
    call(bucket, "put-names", *urls)
    meet(proxy := proxy_for(bucket), "late_error", None, "cut_answer")
    assert call(proxy, "list", bucket.url).text.splitlines() == urls
    assert proxy.faults == {"late_error": 1, "cut_answer": 1}


@pytest.mark.parametrize("fault, step", [
    ("lost_answer", "uploads="), ("cut_request", "partNumber=1"), ("busy", "partNumber=2"),
    ("lost_answer", None), ("late_error", None), ("cut_answer", None)])
def test_upload_in_parts_survives(bucket, call, proxy_for, workdir, fault, step):
    path, proxy = make_file(workdir, 5 * MIB + 1), proxy_for(bucket)
    meet(proxy, fault, when=lambda r: step in r.target if step else is_completion(r))
    call(proxy, "put", f"{bucket.url}/k", path)
    assert proxy.faults == {fault: 1}
    assert bucket.get("k") == path.read_bytes() and not bucket.unfinished_uploads()


def test_parts_go_side_by_side_and_are_joined_in_order(bucket, call, proxy_for, workdir):
    path, proxy, last = make_file(workdir, 20 * MIB + 1), proxy_for(bucket), threading.Event()

    def hold_first_part(request):
        if "partNumber=5" in request.target:
            last.set()
        if "partNumber=1" in request.target and not last.wait(env.PATIENCE_S):
            return "busy"

    proxy.choose = hold_first_part
    call(proxy, "put", f"{bucket.url}/k", path)
    assert not proxy.faults and bucket.get("k") == path.read_bytes()


def test_rights_that_the_manual_names_are_enough(bucket, call, start, proxy_for, workdir):
    def key(who):
        return bucket.key_for(re.findall(r"s3:\w+", re.search(who, manual, re.DOTALL)[0]), "p")

    manual = (env.ROOT / "docs/rcap-fleet.8").read_text()
    search, shipper = key(r"A search needs s3:.*?\."), key(r"A search needs s3:.*?to prune")
    path, url = make_file(workdir, 5 * MIB + 1), f"{bucket.url}/p/k"
    kill_between_parts(start, proxy_for(bucket), url, path)
    call(bucket, "put", url, path, **shipper)
    assert not bucket.unfinished_uploads()
    assert call(bucket, "list", f"{bucket.url}/p/", **search).text == f"{url}\n"
    assert call(bucket, "get", url, 0, 9, **search).data == path.read_bytes()[:9]
    call(bucket, "delete", url, code=EACCES, **search)
    call(bucket, "delete", url, **shipper)
    call(bucket, "head", url, code=ENOENT, **search)


def test_refused_part_leaves_nothing(bucket, call, proxy_for, workdir):
    proxy = proxy_for(bucket)
    proxy.deny = lambda request: proxies.Answer(403, [], b"")
    proxy.choose = lambda request: "partNumber=2" in request.target and "deny"
    call(proxy, "put", f"{bucket.url}/k", make_file(workdir, 5 * MIB + 1), code=EACCES)
    assert not bucket.keys() and not bucket.unfinished_uploads()


@pytest.mark.parametrize("size", [1000, 5 * MIB + 1])
def test_file_that_changes_is_not_stored(bucket, call, proxy_for, workdir, size):
    path, proxy = make_file(workdir, size), proxy_for(bucket)
    proxy.choose = lambda request: request.method == "PUT" and (os.utime(path) or "busy")
    assert "changed" in call(proxy, "put", f"{bucket.url}/k", path, code=ESTALE).said
    assert not bucket.keys() and not bucket.unfinished_uploads()


def test_fips_mode_does_without_md5(bucket, call, proxy_for, workdir):
    path, proxy = make_file(workdir, 5 * MIB + 1), proxy_for(bucket)
    call(proxy, "put", f"{bucket.url}/k", path, LIBGCRYPT_FORCE_FIPS_MODE="1")
    assert bucket.get("k") == path.read_bytes()
    assert not any(request.headers["Content-MD5"] or "UNSIGNED" in str(request.headers)
                   for request in proxy.requests)


def test_range_is_right_whatever_comes(bucket, call, proxy_for):
    bucket.put("k", data := random.Random(1).randbytes(300000))
    proxy = proxy_for(bucket)

    def shifted(request):
        answer = proxy.pass_on(request)
        return proxies.Answer(206, [("ETag", dict(answer.headers)["ETag"]),
                                    ("Content-Range", "bytes 1001-1100/300000")], data[1001:1101])

    proxy.shifted = shifted
    proxy.shortened = lambda request: proxy.pass_on(request)._replace(body=b"x" * 50)
    proxy.page = lambda request: proxies.Answer(200, [], b"<html>Please log in</html>")
    for faults in (["ignored_range"] * 4, ["cut_answer", "busy", None, "lost_answer"],
                   ["shifted", None, "shortened"], ["page", None, "page"]):
        left = meet(proxy, *faults)
        assert call(proxy, "get", f"{bucket.url}/k", 1000, 100, 200000, 500).data == (
            data[1000:1100] + data[200000:200500])
        assert not left


@pytest.mark.parametrize("honours_if_match", [True, False])
def test_replaced_object_is_not_mixed(bucket, call, proxy_for, honours_if_match):
    bucket.put("k", b"old old")
    proxy = proxy_for(bucket)
    proxy.careless = lambda request: proxies.Answer(
        206, [("ETag", '"new"'), ("Content-Range", "bytes 4-6/7")], b"new")
    proxy.choose = lambda request: request.headers["If-Match"] and (
        bucket.put("k", b"new new") if honours_if_match else "careless")
    outcome = call(proxy, "get", f"{bucket.url}/k", 0, 4, 4, 3, code=ESTALE)
    assert outcome.text == "old " and f"{bucket.url}/k: it was replaced" in outcome.said


def test_bucket_may_go_in_the_host_name(bucket, call, proxy_for):
    """MinIO takes the path's first part for the bucket, and checks the signature of the host."""
    bucket.put("k", b"data")
    proxy = proxy_for(bucket)
    endpoint = proxy.address.replace("127.0.0.1", "localhost")
    assert call(proxy, "get", f"s3://other/{bucket.name}/k", 0, 9, AWS_ENDPOINT_URL=endpoint,
                AWS_S3_ADDRESSING_STYLE="virtual").text == "data"
    assert proxy.requests[0].headers["Host"] == endpoint.replace("http://", "other.")


def test_failure_names_the_object_and_the_cause(bucket, call, proxy_for):
    for url, variables, code, cause in [
            (f"{bucket.url}/k", {}, ENOENT, "404 NoSuchKey"),
            ("s3://absent/k", {}, EIO, "404 NoSuchBucket"),
            (f"{bucket.url}/k", {"AWS_SECRET_ACCESS_KEY": "hidden"}, EACCES, "SignatureDoesNot"),
            (f"{bucket.url}/k", {"AWS_ACCESS_KEY_ID": "hidden"}, EACCES, "InvalidAccessKeyId"),
            (f"{bucket.url}/k", {"AWS_SESSION_TOKEN": "hidden"}, EACCES, "InvalidToken")]:
        outcome = call(proxy_for(bucket), "open", url, url, **variables)
        assert outcome.text.startswith(f"{code} cannot read {url}: ") and cause in outcome.text
        assert outcome.requests == 1 and "hidden" not in outcome.text


@pytest.mark.slow
def test_dead_store_is_not_waited_for_once_for_each_file(bucket, call, proxy_for):
    proxy, urls = proxy_for(bucket), [f"{bucket.url}/{number}" for number in range(100)]
    proxy.hang_up = lambda request: None
    proxy.choose = lambda request: "hang_up"
    outcome = call(proxy, "open", *urls)
    assert [line.partition(": cannot reach http://127.0.0.1")[0]
            for line in outcome.text.splitlines()] == [f"{EIO} cannot read {url}" for url in urls]
    assert outcome.requests < len(urls)


@pytest.mark.slow
@pytest.mark.parametrize("options, count", [("", 46000), ("format pcapng compress zstd", 16000)])
def test_search_finds_the_same_and_moves_little(bucket, call, proxy_for, rcap, options, count):
    """The plain capture is large enough for two segments of index."""
    rng = random.Random(1)
    source = pcapfile.write(rcap.directory / "source.pcap", (
        pcapfile.Record(MODIFIED_NS + 1000 * i, head + rng.randbytes(700) + bytes(700), 1442)
        for heads in [{port: frames.numbered(0, 1442, dport=port)[:42] for port in (53, 5201)}]
        for i in range(count) for head in [heads[5201 if (i + 500) % (count // 2) else 53]]))
    source.chmod(0o644)
    rules = f"output all index {options}\ncapture all: any"
    index, = daemons.split(rcap, source, rules).directory.rglob("*.rcapidx")
    path, url, proxy = index.with_suffix(""), f"{bucket.url}/c", proxy_for(bucket)
    call(bucket, "put", url, path)
    call(bucket, "put", f"{url}.rcapidx", index)
    size, local = path.stat().st_size, call(bucket, "search", path, 53, "fast").text
    assert local.startswith("is sound\n") and 3 < local.count("\n") < 100
    for manner in "fast", "frugal":
        outcome = call(proxy, "search", url, 53, manner)
        assert outcome.text == local
        assert outcome.requests < 24 and outcome.received_bytes < size / (4 if options else 200)
    proxy.fail_at_random(1, 0.3, ["busy", "cut_answer", "lost_answer"])
    assert call(proxy, "search", url, 53, "fast").text == local

    source.unlink()
    path.unlink()
    bucket.delete("c.rcapidx")
    outcome = call(proxy_for(bucket), "search", url, 53, "frugal")
    assert outcome.text.startswith("is missing\n") and outcome.text.count("\n") == count + 1
    assert outcome.requests < 30 and size <= outcome.received_bytes < size + 1000
