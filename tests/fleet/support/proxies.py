"""A proxy that fails as networks, load balancers and servers do, and notes what passes it.

Set `choose` to a function from a Request to the name of a fault, or None. It runs before the
request is passed on, so it may also wait or kill something. The faults are:

    busy            a 503, and the server sees nothing
    cut_request     the server gets half of the body, and the client no answer
    lost_answer     the server does it, and the client gets no answer
    cut_answer      the connection ends halfway through the body
    ignored_range   a 200 with the whole object (S3)
    short_answer    half of the lines, in an answer that is whole by the rules of HTTP (ClickHouse)
    late_error      a 200 whose body ends in an error; what was to be written is not
    stall           half of the answer, and then nothing until the client gives up

A fault that does not apply to a request leaves it alone. `faults` counts those that did.
"""

import contextlib
import http.client
import random
import socket
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus, urlsplit

import servers

FAULTS = ["busy", "cut_request", "lost_answer", "cut_answer", "ignored_range", "short_answer",
          "late_error"]
FRAMING = {"content-length", "transfer-encoding", "connection", "keep-alive", "expect"}


class Request(NamedTuple):
    method: str
    target: str
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def identity(self):
        """What a retry has in common with it."""
        return self.method, self.target, self.headers["Range"], self.body[:500]


class Answer(NamedTuple):
    status: int
    headers: list
    body: bytes


def message(first_line, headers, length):
    lines = [first_line, *(f"{name}: {value}" for name, value in headers
                           if name.lower() not in FRAMING), f"Content-Length: {length}", "", ""]
    return "\r\n".join(lines).encode("latin-1")


def first_half_of_lines(body):
    return body[:body.rfind(b"\n", 0, len(body) // 2) + 1]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def read_exactly(self, size):
        if len(data := self.rfile.read(size)) < size:
            raise ConnectionResetError
        return data

    def read_body(self):
        parts = [self.read_exactly(int(self.headers.get("Content-Length", 0)))]
        while self.headers["Transfer-Encoding"] == "chunked":
            size = int(self.rfile.readline().strip() or "1", 16)
            parts.append(self.read_exactly(size + 2)[:size])
            if not size:
                break
        return b"".join(parts)

    def relay(self):
        proxy = self.server
        request = Request(self.command, self.path, self.headers, self.read_body())
        with proxy.lock:
            proxy.requests.append(request)
        fault = proxy.choose(request)
        answer = (getattr(proxy, fault, None) if fault else None) or proxy.pass_on
        answer = answer(request)
        self.close_connection = not answer or fault in ("cut_answer", "stall")
        if not answer:
            return
        length = {name.lower(): value for name, value in answer.headers}.get(
            "content-length", 0) if request.method == "HEAD" else len(answer.body)
        body = b"" if request.method == "HEAD" else answer.body
        if self.close_connection and body:
            body = body[:len(body) // 2]
            proxy.count(fault)
        with proxy.lock:
            proxy.bytes_answered += len(body)
        self.wfile.write(message(f"HTTP/1.1 {answer.status} -", answer.headers, length) + body)
        if fault == "stall":
            self.rfile.read(1)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Proxy:
    def __init__(self, server):
        self.server, self.choose, self.lock = server, lambda request: None, threading.Lock()
        self.requests, self.faults, self.bytes_answered = [], Counter(), 0
        port = next(servers.ports)
        self.address = f"http://127.0.0.1:{port}"
        self.listener = server.network.call(socket.create_server, ("127.0.0.1", port))
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self.listener.accept()
                threading.Thread(target=self.serve, args=client, daemon=True).start()

    def serve(self, connection, address):
        """If the client or the server goes, so does the connection."""
        with connection, contextlib.suppress(OSError, http.client.HTTPException):
            Handler(connection, address, self)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def count(self, fault):
        with self.lock:
            self.faults[fault] += 1

    def fail_at_random(self, seed, rate, faults=FAULTS):
        """No request fails more than twice running, so that a client which retries gets through."""
        rng, failures = random.Random(seed), Counter()

        def choose(request):
            same = request.identity
            with self.lock:
                fails = failures[same] < 2 and rng.random() < rate
                failures[same] = failures[same] + 1 if fails else 0
                return rng.choice(faults) if fails else None

        self.choose = choose

    def fail_each_once(self, fault):
        failed = set()

        def choose(request):
            with self.lock:
                is_new = request.identity not in failed
                failed.add(request.identity)
            return fault if is_new else None

        self.choose = choose

    def send(self, request, body):
        connection = servers.connect(self.server.network, self.server.port)
        connection.sendall(message(f"{request.method} {request.target} HTTP/1.1",
                                   request.headers.items(), len(request.body)) + body)
        return connection

    def pass_on(self, request):
        with self.send(request, request.body) as connection, http.client.HTTPResponse(
                connection, method=request.method) as response:
            response.begin()
            return Answer(response.status, response.getheaders(), response.read())

    def busy(self, request):
        self.count("busy")
        return Answer(503, [], self.BUSY)

    def cut_request(self, request):
        if not request.body:
            return self.pass_on(request)
        self.count("cut_request")
        self.send(request, request.body[:len(request.body) // 2]).close()

    def lost_answer(self, request):
        self.pass_on(request)
        self.count("lost_answer")


class DatabaseProxy(Proxy):
    BUSY = b"<html><body><h1>503 Service Unavailable</h1></body></html>\n"
    ERROR = (b"Code: 241, e.displayText() = DB::Exception: Memory limit (total) exceeded, "
             b"e.what() = DB::Exception\n")

    def __init__(self, database, shard=0):
        super().__init__(database.shards[shard])
        self.url, self.environment = f"{self.address}/{database.name}", database.environment

    def short_answer(self, request):
        answer = self.pass_on(request)
        if answer.status != 200 or not answer.body:
            return answer
        self.count("short_answer")
        return answer._replace(body=first_half_of_lines(answer.body))

    def late_error(self, request):
        self.count("late_error")
        if "INSERT" in unquote_plus(request.target) or request.body.startswith(b"INSERT"):
            return Answer(200, [], self.ERROR)
        answer = self.pass_on(request)
        return answer._replace(body=first_half_of_lines(answer.body) + self.ERROR)


class BucketProxy(Proxy):
    BUSY = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"
    ERROR = b"\n  <Error><Code>InternalError</Code><Message>Try again.</Message></Error>"

    def __init__(self, bucket):
        super().__init__(bucket.server)
        self.url = bucket.url
        self.environment = {**bucket.environment, "AWS_ENDPOINT_URL": self.address}

    def ignored_range(self, request):
        """The range may be signed, so the whole object comes by a request of our own."""
        answer = self.pass_on(request)
        if answer.status != 206:
            return answer
        status, whole = self.server.request("GET", unquote(urlsplit(request.target).path))
        self.count("ignored_range")
        return Answer(status, [(name, value) for name, value in answer.headers
                               if name.lower() != "content-range"], whole)

    def late_error(self, request):
        """Only the answers that are XML can tell of one."""
        if request.method != "POST" and "list-type=" not in request.target:
            return self.pass_on(request)
        self.count("late_error")
        return Answer(200, [("Content-Type", "application/xml")], self.ERROR)


def before(service, shard=0):
    if isinstance(service, servers.Bucket):
        return BucketProxy(service)
    return DatabaseProxy(service, shard)
