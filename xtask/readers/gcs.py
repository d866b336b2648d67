"""A mock of the XML API of Google Cloud Storage on loopback, without authentication.

Its arguments are a port and the file that holds its objects. It has one bucket.
"""

import sqlite3
import sys
import threading
from email.utils import formatdate
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

# Small, so that every client has to turn pages.
PAGE = 20
LOCK = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    objects: sqlite3.Connection

    def do_GET(self) -> None:
        if not self.key():
            self.answer(HTTPStatus.OK, self.listing(dict(parse_qsl(urlsplit(self.path).query))).encode())
        elif found := self.query("SELECT content FROM objects WHERE key = ?", self.key()):
            self.answer(HTTPStatus.OK, found[0])
        else:
            self.answer(HTTPStatus.NOT_FOUND, b"<Error><Code>NoSuchKey</Code></Error>")

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_PUT(self) -> None:
        length = int(self.headers["Content-Length"])
        if len(content := self.rfile.read(length)) < length:
            return
        conflict = "IGNORE" if self.headers["x-goog-if-generation-match"] == "0" else "REPLACE"
        written = self.query(f"INSERT OR {conflict} INTO objects VALUES (?, ?) RETURNING x''", self.key(), content)
        self.answer(HTTPStatus.OK if written else HTTPStatus.PRECONDITION_FAILED)

    def do_DELETE(self) -> None:
        deleted = self.query("DELETE FROM objects WHERE key = ? RETURNING x''", self.key())
        self.answer(HTTPStatus.NO_CONTENT if deleted else HTTPStatus.NOT_FOUND)

    def key(self) -> bytes:
        return unquote(urlsplit(self.path).path)[1:].partition("/")[2].encode()

    def query(self, sql: str, *values: bytes) -> list[bytes]:
        with LOCK:
            return [value for (value,) in self.objects.execute(sql, values).fetchall()]

    def listing(self, query: dict[str, str]) -> str:
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        keys = self.query(
            "SELECT key FROM objects WHERE key BETWEEN ? AND ?", prefix.encode(), prefix.encode() + b"\xff"
        )
        entries = {}
        for key in map(bytes.decode, keys):
            if delimiter and (end := key.find(delimiter, len(prefix))) >= 0:
                entries[key[: end + 1]] = f"<CommonPrefixes><Prefix>{escape(key[: end + 1])}</Prefix></CommonPrefixes>"
            else:
                facts = "<Size>0</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
                entries[key] = f"<Contents><Key>{escape(key)}</Key>{facts}</Contents>"
        after = bytes.fromhex(query.get("continuation-token", "")).decode()
        names = sorted(name for name in entries if name > after)
        page = sorted(entries[name] for name in names[:PAGE])
        if len(names) > PAGE:
            page.append(f"<NextContinuationToken>{names[PAGE - 1].encode().hex()}</NextContinuationToken>")
        return f"<ListBucketResult>{''.join(page)}</ListBucketResult>"

    def answer(self, status: HTTPStatus, body: bytes = b"") -> None:
        self.send_response(status)
        for header in (("ETag", '"1"'), ("Last-Modified", formatdate(usegmt=True)), ("Content-Length", str(len(body)))):
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    Handler.objects = sqlite3.connect(sys.argv[2], isolation_level=None, check_same_thread=False)
    Handler.objects.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;"
        "CREATE TABLE IF NOT EXISTS objects (key BLOB PRIMARY KEY, content BLOB)"
    )
    Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
