"""Clients of a directory, S3, Azure and GCS, over plain HTTP as their makers document it."""

import base64
import hashlib
import hmac
import os
import urllib.error
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import formatdate
from pathlib import Path
from urllib.parse import quote, urlencode, urlsplit
from xml.etree import ElementTree

from loopback import DIRECT


@dataclass(frozen=True)
class Place:
    kind: str
    # The URL of the bucket, or the path of the directory.
    bucket: str
    account: str
    secret: str


class Store(ABC):
    def __init__(self, place: Place) -> None:
        self.place = place

    @abstractmethod
    def create(self) -> None:
        """Makes the bucket, unless it exists."""

    @abstractmethod
    def keys(self, prefix: str) -> Iterator[str]: ...

    @abstractmethod
    def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    def put(self, key: str, content: bytes) -> None: ...


class Directory(Store):
    def create(self) -> None:
        Path(self.place.bucket).mkdir(exist_ok=True)

    def keys(self, prefix: str) -> Iterator[str]:
        # Unlike `rglob`, this passes over a folder that expires meanwhile.
        files = (Path(folder, name) for folder, _, names in os.walk(Path(self.place.bucket, prefix)) for name in names)
        return (str(path.relative_to(self.place.bucket)) for path in files)

    def get(self, key: str) -> bytes | None:
        try:
            return Path(self.place.bucket, key).read_bytes()
        except FileNotFoundError:
            return None

    def put(self, key: str, content: bytes) -> None:
        path = Path(self.place.bucket, key)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


class Gcs(Store):
    """Its XML API, which is also the shape of the other two."""

    def create(self) -> None:
        self.request("PUT", "", {}, b"")

    def keys(self, prefix: str) -> Iterator[str]:
        query = {"list-type": "2", "prefix": prefix}
        while True:
            page = ElementTree.fromstring(self.request("GET", "", query) or b"")
            yield from (key.text or "" for key in page.iterfind("{*}Contents/{*}Key"))
            if not (token := page.findtext("{*}NextContinuationToken")):
                return
            query["continuation-token"] = token

    def get(self, key: str) -> bytes | None:
        return self.request("GET", key, {})

    def put(self, key: str, content: bytes) -> None:
        self.request("PUT", key, {}, content)

    def headers(self, method: str, path: str, query: dict[str, str], body: bytes | None) -> dict[str, str]:
        return {}

    def request(self, method: str, key: str, query: dict[str, str], body: bytes | None = None) -> bytes | None:
        """None for a key that is missing, or a bucket that exists already."""
        url = self.place.bucket + (f"/{quote(key)}" if key else "")
        headers = self.headers(method, urlsplit(url).path, query, body) | {"Content-Type": "text/plain"}
        request = urllib.request.Request(f"{url}?{canonical(query)}".removesuffix("?"), body, headers, method=method)
        try:
            with DIRECT.open(request, timeout=60) as response:
                return bytes(response.read())
        except urllib.error.HTTPError as error:
            if (method, bool(key), error.code) in (("GET", True, 404), ("PUT", False, 409)):
                return None
            error.add_note(f"{method} {url}: {error.read()!r}")
            raise


class S3(Gcs):
    def headers(self, method: str, path: str, query: dict[str, str], body: bytes | None) -> dict[str, str]:
        now, digest = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}", hashlib.sha256(body or b"").hexdigest()
        headers = {"host": urlsplit(self.place.bucket).netloc, "x-amz-content-sha256": digest, "x-amz-date": now}
        names, scope = ";".join(headers), f"{now[:8]}/us-east-1/s3/aws4_request"
        request = "\n".join([method, path, canonical(query), *map(":".join, headers.items()), "", names, digest])
        text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
        signature = f"AWS4{self.place.secret}".encode()
        for part in (*scope.split("/"), text):
            signature = hmac.digest(signature, part.encode(), "sha256")
        fields = f"Credential={self.place.account}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
        return headers | {"Authorization": f"AWS4-HMAC-SHA256 {fields}"}


class Azure(Gcs):
    def create(self) -> None:
        self.request("PUT", "", {"restype": "container"}, b"")

    def keys(self, prefix: str) -> Iterator[str]:
        query = {"restype": "container", "comp": "list", "prefix": prefix}
        while True:
            page = ElementTree.fromstring(self.request("GET", "", query) or b"")
            yield from (name.text or "" for name in page.iterfind("Blobs/Blob/Name"))
            if not (marker := page.findtext("NextMarker")):
                return
            query["marker"] = marker

    def headers(self, method: str, path: str, query: dict[str, str], body: bytes | None) -> dict[str, str]:
        headers = {"x-ms-blob-type": "BlockBlob", "x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
        # From Content-Encoding to Range.
        standard = ["", "", str(len(body)) if body else "", "", "text/plain", *[""] * 6]
        resource = [f"/{self.place.account}{path}", *map(":".join, sorted(query.items()))]
        text = "\n".join([method, *standard, *map(":".join, headers.items()), *resource])
        signature = base64.b64encode(hmac.digest(base64.b64decode(self.place.secret), text.encode(), "sha256"))
        return headers | {"Authorization": f"SharedKey {self.place.account}:{signature.decode()}"}


def canonical(query: dict[str, str]) -> str:
    return urlencode(sorted(query.items()), quote_via=quote)


def connect(place: Place) -> Store:
    kinds: dict[str, type[Store]] = {"file": Directory, "gcs": Gcs, "s3": S3, "azure": Azure}
    return kinds[place.kind](place)
