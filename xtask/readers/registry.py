"""A mock of Confluent's schema registry on loopback. Apache's Avro library judges each schema.

It prints its URL and serves until it is killed. Every subject has the compatibility level NONE.
"""

import json
import re
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

import avro.errors
import avro.schema

LOCK = threading.Lock()
# By schema, from 1.
IDS: dict[str, int] = {}
SCHEMAS: dict[int, str] = {}
SUBJECTS: dict[str, list[int]] = {}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        by_id = re.fullmatch(r"/schemas/ids/(\d+)", self.path)
        if self.path == "/":
            self.answer({})
        elif self.path == "/subjects":
            self.answer(sorted(SUBJECTS))
        elif by_id and int(by_id[1]) in SCHEMAS:
            self.answer({"schema": SCHEMAS[int(by_id[1])]})
        else:
            self.refuse(40403, "Not found")

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        subject = re.fullmatch(r"/subjects/([^/]+)/versions", self.path)
        if not subject:
            self.refuse(40401, "Not found")
            return
        try:
            schema = json.loads(body)["schema"]
            avro.schema.parse(schema)
        except (avro.errors.AvroException, KeyError, ValueError) as error:
            self.refuse(42201, f"Invalid schema: {error}")
            return
        with LOCK:
            number = IDS.setdefault(schema, len(IDS) + 1)
            SCHEMAS[number] = schema
            SUBJECTS.setdefault(unquote(subject[1]), []).append(number)
        self.answer({"id": number})

    def refuse(self, code: int, message: str) -> None:
        self.answer({"error_code": code, "message": message}, HTTPStatus(code // 100))

    def answer(self, document: Any, status: HTTPStatus = HTTPStatus.OK) -> None:
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
