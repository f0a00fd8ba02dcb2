"""Whom rcap-fleet trusts, where its credentials go, and how `rcap fleet` reaches it."""

import contextlib
import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import env
import fleets
import packages
import servers

SECRET = "hunter2"
LOGIN = {"CLICKHOUSE_USER": "me", "CLICKHOUSE_PASSWORD": SECRET, "AWS_ACCESS_KEY_ID": "me",
         "AWS_SECRET_ACCESS_KEY": SECRET}


class Handler(BaseHTTPRequestHandler):
    """Refuses, or redirects to server.location, so that no command gets far."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.heard.append(self.headers)
        self.server.may_answer.wait(env.PATIENCE_S)
        self.send_response(307 if self.server.location else 403)
        self.send_header("Location", self.server.location)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def network():
    with contextlib.closing(servers.Network()) as made:
        yield made


@pytest.fixture
def fleet(network, workdir):
    with contextlib.closing(fleets.Fleet(network, workdir)) as made:
        yield made


@pytest.fixture
def serve(network):
    def start(certificate=None, location=""):
        server = stack.enter_context(network.call(HTTPServer, ("127.0.0.1", 0), Handler))
        server.heard, server.location, server.may_answer = [], location, threading.Event()
        server.url = f"http{'s' if certificate else ''}://127.0.0.1:{server.server_port}"
        server.may_answer.set()
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        stack.callback(server.shutdown)
        return server

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """ca.pem signed right.pem and wrong_name.pem, and other_ca.pem signed nothing."""
    def make(name, *more):
        packages.run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                     "ec_paramgen_curve:P-256", "-nodes", "-subj", f"/CN={name}", "-keyout",
                     directory / f"{name}.key", "-out", directory / f"{name}.pem", *more)

    env.need_tools("openssl")
    directory = tmp_path_factory.mktemp("certificates")
    make("ca")
    make("other_ca")
    for name, subject in ("right", "IP:127.0.0.1"), ("wrong_name", "DNS:db.example.net"):
        make(name, "-CA", directory / "ca.pem", "-CAkey", directory / "ca.key", "-addext",
             f"subjectAltName={subject}")
    packages.run("openssl", "rehash", directory)
    return directory


def ask(fleet, service, url, **variables):
    command = {"clickhouse": ["status", "--clickhouse", url],
               "store": ["fetch", "--store", "s3://bucket/site", "--count"]}[service]
    answer = fleet.run(*command, status=1, AWS_ENDPOINT_URL=url, **LOGIN, **variables)
    assert SECRET not in answer.text + answer.said
    return answer.said


@pytest.mark.parametrize("service, variable, name", [
    ("clickhouse", "SSL_CERT_FILE", "ca.pem"), ("clickhouse", "CURL_CA_BUNDLE", "ca.pem"),
    ("clickhouse", "SSL_CERT_DIR", ""), ("store", "SSL_CERT_FILE", "ca.pem"),
    ("store", "AWS_CA_BUNDLE", "ca.pem")])
def test_a_private_ca_is_trusted_when_named(fleet, serve, certificates, service, variable, name):
    server = serve(certificates / "right.pem")
    assert "trust" not in ask(fleet, service, server.url, **{variable: certificates / name})
    assert server.heard


@pytest.mark.parametrize("service", ["clickhouse", "store"])
@pytest.mark.parametrize("certificate, ca, cause", [
    ("right", None, "certificate"), ("right", "other_ca", "certificate"),
    ("right", "missing", "missing.pem"), ("wrong_name", "ca", "name")])
def test_nothing_is_sent_to_a_server_that_is_not_verified(fleet, serve, certificates, service,
                                                          certificate, ca, cause):
    server = serve(certificates / f"{certificate}.pem")
    said = ask(fleet, service, server.url,
               **{"SSL_CERT_FILE": certificates / f"{ca}.pem"} if ca else {})
    assert cause in said.partition(f"cannot trust {server.url}")[2].splitlines()[0]
    assert not server.heard


@pytest.mark.parametrize("service", ["clickhouse", "store"])
def test_a_redirect_is_not_followed(fleet, serve, service):
    other = serve()
    server = serve(location=other.url)
    assert "307" in ask(fleet, service, server.url)
    assert server.heard and not other.heard


@pytest.mark.parametrize("proxy, complaint", [
    (f"nonsense://me:{SECRET}@127.0.0.1:1", "the proxy's URL is invalid"),
    (f"http://me:{SECRET}@[127.0.0.1", "cannot reach")])  # libcurl 7.61 tries this one
def test_a_proxy_that_cannot_be_used_keeps_its_password(fleet, serve, proxy, complaint):
    assert complaint in ask(fleet, "clickhouse", serve().url, http_proxy=proxy)


@pytest.mark.parametrize("words", [
    "status --clickhouse http://me:SECRET@127.0.0.1", "status --clikhouse=http://me:SECRET@[::1]",
    "status --clickhouse http://127.0.0.1/?password=SECRET", "flows http://me:SECRET@127.0.0.1",
    "flows --clikhouse=http://127.0.0.1/?password=SECRET", "status --password=SECRET",
    "flows --password=SECRET", "status --clickhouse me:SECRET@127.0.0.1",
    "fetch --store s3://me:SECRET@bucket/site", "fetch --store s3://me:a/SECRET@bucket/site"])
def test_a_password_in_an_argument_is_refused_and_not_repeated(fleet, words):
    answer = fleet.run(*words.replace("SECRET", SECRET).split(), status=1)
    assert "CLICKHOUSE_PASSWORD" in answer.said and SECRET not in answer.said + answer.text


def test_it_cannot_dump_core(fleet, serve, workdir):
    """The kernel shows that by giving a process's entries in /proc to root."""
    env.need_tools("setpriv")
    server = serve()
    server.may_answer.clear()
    process = fleet.network.spawn(
        "setpriv", "--reuid=65534", shutil.copy(env.built("rcap-fleet"), workdir), "status",
        "--clickhouse", server.url, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", **LOGIN})
    env.wait_until(lambda: server.heard, "the request")
    owner = Path(f"/proc/{process.pid}/environ").stat().st_uid
    server.may_answer.set()
    assert owner == 0 and server.heard[0]["X-ClickHouse-Key"] == SECRET


def test_rcap_runs_the_program_beside_it_or_on_the_path(workdir):
    def run(rcap, path):
        return subprocess.run([rcap, "fleet", "--version"], env={"PATH": str(path)}, text=True,
                              capture_output=True)

    alone, elsewhere = shutil.copy(env.built("rcap"), workdir), workdir / "bin"
    elsewhere.mkdir()
    missing = run(alone, elsewhere)
    assert missing.returncode == 1 and "install the package rcap-fleet" in missing.stderr
    (elsewhere / "rcap-fleet").symlink_to(shutil.which("echo"))
    assert run(alone, elsewhere).stdout.startswith("echo")
    assert run(env.built("rcap"), elsewhere).stdout.startswith("rcap-fleet ")


@pytest.mark.parametrize("words, complaint", [
    ("fleet stats", "did you mean 'status'?"),
    ("fleet --json status", "a command comes first"),
    ("fleet status", "status needs --clickhouse"),
    ("fleet status --csv", "--csv does not apply to rcap fleet status"),
    ("fleet flows -r .", "-r does not apply to rcap fleet flows"),
    ("fleet flows --store s3://bucket", "--store does not apply to rcap fleet flows"),
    ("fleet fetch -i lo", "-i does not apply to rcap fleet fetch"),
    ("fleet fetch --top 1", "--top does not apply to rcap fleet fetch"),
    ("fleet fetch --from 2026-01-02 --to 2026-01-01", "the window is empty"),
    ("flows --clickhouse http://127.0.0.1", "--clickhouse is for rcap fleet")])
def test_a_wrong_command_line_is_explained(network, words, complaint):
    answer = fleets.Run(network, [env.built("rcap"), *words.split()], None).wait(status=1)
    assert complaint in answer.said
