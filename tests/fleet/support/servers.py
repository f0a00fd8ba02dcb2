"""Real ClickHouse and S3 servers, run as nobody on the loopback of a private network.

Each is down until start(), keeps its data across kill() and start(), and ends with close().
"""

import hashlib
import hmac
import http.client
import itertools
import json
import os
import shutil
import socket
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

import pytest

import env
import net
import users

USER, PASSWORD = "tester", "only-for-this-test"
# A database is sharded over the cluster of its name, as the first one is, or else over "rcap".
CLUSTERS = ["test0", "rcap"]
# With its directory in place of /tmp, a server leaves nothing behind, and nobody can reach its
# program wherever the build is.
ENCLOSE = ('mount --bind "$0" "$1/program" && mount --rbind "$1" /tmp && shift && cd /tmp && '
           'exec "$@"')


class Network(net.Namespace):
    """Has only a loopback."""

    def __init__(self):
        super().__init__()
        self.ip("link", "set", "lo", "up")


ports = itertools.count(7000)
buckets = itertools.count()


def connect(network, port):
    return network.call(socket.create_connection, ("127.0.0.1", port), env.PATIENCE_S)


def request(network, port, method, target, body=b"", headers={}):
    """The status and the body."""
    connection = http.client.HTTPConnection("127.0.0.1", port)
    with connect(network, port) as connection.sock:
        connection.request(method, target, body, headers)
        answer = connection.getresponse()
        return answer.status, answer.read()


class Server:
    def __init__(self, network):
        why_not = env.BUILD / f"fetched/{self.package}.why-not"
        if why_not.exists():
            pytest.skip(f"no {self.package}: {why_not.read_text().strip()}")
        env.built(f"fetched/{self.package}.fetched")
        env.need_tools("setpriv", "mount")
        self.network, self.process, self.port = network, None, next(ports)
        self.url, self.is_up = f"http://127.0.0.1:{self.port}", False
        self.directory = Path(tempfile.mkdtemp(prefix=f"rcap-test-{self.package}-"))
        self.log, self.is_in_memory = self.directory / "log", False
        self.furnish()

    def furnish(self):
        (self.directory / "program").mkdir()
        os.chown(self.directory, users.NOBODY, users.NOBODY)

    def in_memory(self):
        """Before start(). ClickHouse makes so many files that a disk takes long to remove them."""
        net.Host().run("mount", "-t", "tmpfs", "-o", "mode=700", "server", self.directory)
        self.is_in_memory = True
        self.furnish()
        return self

    def put_file(self, name, text):
        (self.directory / name).write_text(text)
        (self.directory / name).chmod(0o644)

    def start(self, wait=True):
        """Does nothing to a server that runs."""
        if not self.process:
            argv, variables = self.prepare()
            with open(self.log, "a") as log:
                self.process = self.network.spawn(
                    "sh", "-c", ENCLOSE, env.BUILD / "fetched" / self.package, self.directory,
                    *users.AS_NOBODY, "env", *(f"{name}={variables[name]}" for name in variables),
                    *argv, stdout=log, stderr=log, env={"PATH": os.environ["PATH"], "HOME": "/tmp"})
        if wait and not self.is_up:
            self.is_up = env.wait_until(self.answers, f"{self.package} to start",
                                        2 * env.PATIENCE_S)
        return self

    def answers(self):
        assert self.process.poll() is None, self.log.read_text(errors="replace")[-4000:]
        try:
            if self.is_ready():
                return True
        except (OSError, http.client.HTTPException):
            pass
        time.sleep(0.03)
        return False

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process, self.is_up = None, False

    def close(self):
        self.kill()
        if self.is_in_memory:
            net.Host().run("umount", "--lazy", self.directory)
        shutil.rmtree(self.directory)

    def request(self, method, target, body=b"", headers={}):
        return request(self.network, self.port, method, target, body, headers)


class ClickHouse(Server):
    """Debian's. Only USER gets in over HTTP."""

    package = "clickhouse"
    credentials = {"CLICKHOUSE_USER": USER, "CLICKHOUSE_PASSWORD": PASSWORD}

    def __init__(self, network):
        super().__init__(network)
        self.native_port = next(ports)
        self.shards, self.names = [self], (f"test{number}" for number in itertools.count())
        # Settings of the user's profile, read at start().
        self.settings = {}

    def prepare(self):
        shards = "".join(
            f"<shard><replica><host>127.0.0.1</host><port>{shard.native_port}</port>"
            f"<user>{USER}</user><password>{PASSWORD}</password></replica></shard>"
            for shard in self.shards)
        clusters = "".join(f"<{name}>{shards}</{name}>" for name in CLUSTERS
                           if len(self.shards) > 1)
        settings = "".join(f"<{name}>{value}</{name}>" for name, value in self.settings.items())
        self.put_file("config.xml", f"""<yandex>
            <logger><console>1</console><level>warning</level></logger>
            <listen_host>127.0.0.1</listen_host>
            <http_port>{self.port}</http_port><tcp_port>{self.native_port}</tcp_port>
            <path>/tmp/data/</path><mark_cache_size>268435456</mark_cache_size>
            <remote_servers>{clusters}</remote_servers>
            <profiles><default>{settings}</default></profiles><quotas><default/></quotas>
            <users><{USER}><password>{PASSWORD}</password><profile>default</profile>
            <quota>default</quota><networks><ip>127.0.0.1</ip></networks></{USER}></users>
            </yandex>""")
        return (["program/usr/sbin/clickhouse-server", "--config-file=/tmp/config.xml"],
                {"LD_LIBRARY_PATH": f"/tmp/program/usr/lib/{os.uname().machine}-linux-gnu"})

    def is_ready(self):
        return self.request("GET", "/ping")[0] == 200

    def query(self, sql, **settings):
        """The text of the answer to a statement that has to succeed."""
        status, body = self.request("POST", "/?" + urlencode({"wait_end_of_query": 1, **settings}),
                                    sql.encode(),
                                    {"X-ClickHouse-User": USER, "X-ClickHouse-Key": PASSWORD})
        assert status == 200, body
        return body.decode(errors="surrogateescape")

    def database(self, name=None):
        return Database(self.start(), name)


class CurrentClickHouse(ClickHouse):
    """The current engine, which comes as a library, behind chdb_server.py.

    It takes no connections from other shards, so the database "sharded" has a cluster of one.
    """

    package = "chdb"

    def prepare(self):
        self.put_file("engine.xml", f"""<clickhouse><tcp_port>{self.native_port}</tcp_port>
            <remote_servers><sharded><shard><replica>
            <host>127.0.0.1</host><port>{self.native_port}</port>
            </replica></shard></sharded></remote_servers></clickhouse>""")
        self.put_file("server.py", Path(__file__).with_name("chdb_server.py").read_text())
        return [sys.executable, "server.py", self.port, USER, PASSWORD], {}


class Shards:
    """Two servers that are each configured with the cluster of both."""

    def __init__(self, network):
        self.shards = [ClickHouse(network), ClickHouse(network)]
        for shard in self.shards:
            shard.shards = self.shards

    def in_memory(self):
        for shard in self.shards:
            shard.in_memory()
        return self

    def start(self):
        for wait in False, True:
            for shard in self.shards:
                shard.start(wait)
        return self

    def database(self):
        return Database(self.start().shards[0])

    def close(self):
        for shard in self.shards:
            shard.close()


class Database:
    """A name that no other test has. The shipper makes the database."""

    def __init__(self, server, name=None):
        self.server, self.shards, self.name = server, server.shards, name or next(server.names)
        self.urls = [f"{shard.url}/{self.name}" for shard in self.shards]
        self.url, self.environment = self.urls[0], dict(server.credentials)

    def query(self, sql, shard=0):
        return self.shards[shard].query(sql, database=self.name)


class S3Server(Server):
    def request(self, method, path, body=b"", query={}, service="s3"):
        """Signed by Signature Version 4."""
        now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), sha256(body)
        headers = {"host": f"127.0.0.1:{self.port}", "x-amz-content-sha256": digest,
                   "x-amz-date": now}
        if service == "sts":
            headers = {"content-type": "application/x-www-form-urlencoded", **headers}
        path, query = quote(path), urlencode(sorted(query.items()), quote_via=quote)
        canonical = "\n".join([method, path, query, *map(":".join, headers.items()), "",
                               ";".join(headers), digest])
        scope, key = f"{now[:8]}/us-east-1/{service}/aws4_request", f"AWS4{PASSWORD}".encode()
        for part in *scope.split("/"), "\n".join(["AWS4-HMAC-SHA256", now, scope,
                                                  sha256(canonical.encode())]):
            key = hmac.digest(key, part.encode(), "sha256")
        return super().request(method, f"{path}?{query}", body, {**headers, "Authorization": (
            f"AWS4-HMAC-SHA256 Credential={USER}/{scope}, SignedHeaders={';'.join(headers)}, "
            f"Signature={key.hex()}")})

    def is_ready(self):
        return self.request("GET", "/")[0] == 200

    def bucket(self, name=None):
        return Bucket(self.start(), name or f"test{next(buckets)}")


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Minio(S3Server):
    package = "minio"

    def prepare(self):
        return (["program/bin/minio", "server", "--quiet", "--address", f"127.0.0.1:{self.port}",
                 "/tmp/data"],
                {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD, "MINIO_UPDATE": "off",
                 "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"})


class Seaweedfs(S3Server):
    package = "seaweedfs"

    def __init__(self, network):
        super().__init__(network)
        self.ports = {part: next(ports) for part in ("master", "volume", "filer")}

    def is_ready(self):
        """It lists buckets before its volume server has joined.

        Once it has a volume, it makes no other until 15 s after its start. So this writes nothing.
        """
        return super().is_ready() and b'"Url"' in request(
            self.network, self.ports["master"], "GET", "/dir/status")[1]

    def prepare(self):
        self.put_file("s3.json", json.dumps({"identities": [{
            "name": USER, "actions": ["Admin"],
            "credentials": [{"accessKey": USER, "secretKey": PASSWORD}]}]}))
        # Each bucket takes a volume of its own. By default, an election would take ten seconds.
        return (["program/bin/weed", "server", "-dir=/tmp", "-ip=127.0.0.1",
                 *(f"-{part}.port={port}" for part, port in self.ports.items()),
                 "-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=1000",
                 "-master.electionTimeout=200ms", "-master.heartbeatInterval=50ms", "-s3",
                 f"-s3.port={self.port}", "-s3.port.iceberg=0", "-s3.config=/tmp/s3.json"],
                {"WEED_MASTER_VOLUME_GROWTH_COPY_1": 1})


class Bucket:
    """A new, empty bucket."""

    def __init__(self, server, name):
        self.server, self.name, self.url = server, name, f"s3://{name}"
        self.environment = {"AWS_ENDPOINT_URL": server.url, "AWS_REGION": "us-east-1",
                            "AWS_ACCESS_KEY_ID": USER, "AWS_SECRET_ACCESS_KEY": PASSWORD}
        self.ask("PUT")

    def ask(self, method, key=None, body=b"", query={}):
        status, answer = self.server.request(
            method, f"/{self.name}" + (f"/{key}" if key else ""), body, query)
        assert status in (200, 204), answer
        return answer

    def get(self, key):
        return self.ask("GET", key)

    def put(self, key, data):
        self.ask("PUT", key, data)

    def delete(self, key):
        self.ask("DELETE", key)

    def keys(self, prefix=""):
        found, query = [], {"list-type": "2", "prefix": prefix}
        while True:
            page = ElementTree.fromstring(self.ask("GET", query=query))
            found += [key.text for key in page.iterfind("{*}Contents/{*}Key")]
            if page.findtext("{*}IsTruncated") != "true":
                return sorted(found)
            query["continuation-token"] = page.findtext("{*}NextContinuationToken")

    def key_for(self, actions, prefix):
        """The variables of a key that may do only these, and only under the prefix. For MinIO."""
        arn = f"arn:aws:s3:::{self.name}"
        policy = {"Version": "2012-10-17", "Statement": [
            {"Effect": "Allow", "Action": [action],
             "Resource": [arn if action.startswith("s3:ListBucket") else f"{arn}/{prefix}/*"]}
            for action in actions]}
        status, answer = self.server.request("POST", "/", urlencode({
            "Action": "AssumeRole", "Version": "2011-06-15", "Policy": json.dumps(policy),
        }).encode(), service="sts")
        assert status == 200, answer
        return {variable: ElementTree.fromstring(answer).findtext(f".//{{*}}{element}")
                for variable, element in [("AWS_ACCESS_KEY_ID", "AccessKeyId"),
                                          ("AWS_SECRET_ACCESS_KEY", "SecretAccessKey"),
                                          ("AWS_SESSION_TOKEN", "SessionToken")]}

    def unfinished_uploads(self):
        page = ElementTree.fromstring(self.ask("GET", query={"uploads": ""}))
        return [key.text for key in page.iterfind("{*}Upload/{*}Key")]
