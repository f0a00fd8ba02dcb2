"""ClickHouse's HTTP interface, as far as the tests need it, in front of its current engine.

The engine parses and runs every statement and setting. What is of HTTP itself is this file's, so an
error never follows a 200 here. Run by servers.py, as: chdb_server.py PORT USER PASSWORD
"""

import base64
import contextlib
import ctypes
import glob
import gzip
import re
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

PORT, USER, PASSWORD = sys.argv[1:]
NOT_SETTINGS = {"query", "database", "default_format", "wait_end_of_query", "buffer_size",
                "query_id"}
INSERT = re.compile(rb"\s*(INSERT\s+INTO\s.*?)\sFORMAT\s+(\w+)[ \t]*\n?", re.S | re.I)

chdb = ctypes.CDLL(glob.glob("program/node_modules/@chdb/*/libchdb.so")[0])
POINTER, TEXT, SIZE = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t
for function, returns, *takes in (
        (chdb.chdb_connect, ctypes.POINTER(POINTER), ctypes.c_int, ctypes.POINTER(TEXT)),
        (chdb.chdb_close_conn, None, ctypes.POINTER(POINTER)),
        (chdb.chdb_query_n, POINTER, POINTER, TEXT, SIZE, TEXT, SIZE),
        (chdb.chdb_result_error, TEXT, POINTER),
        (chdb.chdb_result_buffer, POINTER, POINTER),
        (chdb.chdb_result_length, SIZE, POINTER),
        (chdb.chdb_destroy_query_result, None, POINTER)):
    function.restype, function.argtypes = returns, takes
one_at_a_time = threading.Lock()


class Refused(Exception):
    pass


class Session:
    def __init__(self):
        argv = b"clickhouse", b"--path=/tmp/data", b"--config-file=/tmp/engine.xml"
        self.connection = chdb.chdb_connect(len(argv), (TEXT * len(argv))(*argv))

    def run(self, sql, form=b"TabSeparated"):
        result = chdb.chdb_query_n(self.connection[0], sql, len(sql), form, len(form))
        try:
            if error := chdb.chdb_result_error(result):
                raise Refused(error)
            return ctypes.string_at(chdb.chdb_result_buffer(result),
                                    chdb.chdb_result_length(result))
        finally:
            chdb.chdb_destroy_query_result(result)

    def close(self):
        chdb.chdb_close_conn(self.connection)


def execute(parameters, body):
    sql = (parameters["query"].encode() + b"\n" if "query" in parameters else b"") + body
    settings = ", ".join(f"{name} = '{value}'" for name, value in parameters.items()
                         if name not in NOT_SETTINGS)
    with one_at_a_time, contextlib.closing(Session()) as session:
        if "database" in parameters:
            session.run(f"USE `{parameters['database']}`".encode())
        if settings:
            session.run(f"SET {settings}".encode())
        if not (insert := INSERT.match(sql)):
            return session.run(sql, parameters.get("default_format", "TabSeparated").encode())
        with tempfile.NamedTemporaryFile() as rows:
            rows.write(sql[insert.end():])
            rows.flush()
            return session.run(b"%s FROM INFILE '%s' FORMAT %s" % (
                insert[1], rows.name.encode(), insert[2]))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def read_body(self):
        body = bytearray(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        while self.headers["Transfer-Encoding"] == "chunked":
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:size]
            if not size:
                break
        return gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else bytes(body)

    def is_known(self):
        basic = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        return self.headers["Authorization"] == basic or (
            self.headers["X-ClickHouse-User"], self.headers["X-ClickHouse-Key"]) == (USER, PASSWORD)

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        target, body = urlsplit(self.path), self.read_body()
        if target.path == "/ping":
            return self.answer(200, b"Ok.\n")
        if not self.is_known():
            return self.answer(403, b"Code: 516. DB::Exception: Authentication failed\n")
        parameters = dict(parse_qsl(target.query))
        if "X-ClickHouse-Database" in self.headers:
            parameters["database"] = self.headers["X-ClickHouse-Database"]
        try:
            self.answer(200, execute(parameters, body))
        except Refused as error:
            self.answer(500, error.args[0] + b"\n")

    do_GET = do_POST


# The engine stops when its last session closes.
with contextlib.closing(Session()):
    ThreadingHTTPServer(("127.0.0.1", int(PORT)), Handler).serve_forever()
