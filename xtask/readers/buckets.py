"""Fetches a storage sink's files in the order in which a consumer finds them."""

import base64
import json
import re
from collections import defaultdict
from collections.abc import Iterator

from calls import serve
from events import Mismatch, require
from stores import Place, Store, connect

SCHEMA_FILE = re.compile(r"/meta/schema_(\d+)_\d{10}\.json$")
INDEX = "/meta/CDC.index"


class Follower:
    """Reads what is under one prefix, each file once."""

    def __init__(self, store: Store, prefix: str) -> None:
        self._store, self._prefix = store, f"{prefix}/"
        self._published: dict[str, bytes] = {}
        # By data directory.
        self._indexed: dict[str, int] = defaultdict(int)

    def get(self, key: str) -> bytes | None:
        return self._store.get(self._prefix + key)

    def listing(self) -> list[str]:
        return sorted(key.removeprefix(self._prefix) for key in self._store.keys(self._prefix))

    def news(self) -> Iterator[tuple[str, bytes]]:
        """Schema files, then the data files that the indexes name, then the checkpoint from before all that."""
        metadata, keys = self.get("metadata"), self.listing()
        versions = ((int(found[1]), key) for key in keys if (found := SCHEMA_FILE.search(key)))
        for _, key in sorted(versions):
            if key not in self._published:
                yield key, self._read_once(key)
        for directory in (key.removesuffix(INDEX) for key in keys if key.endswith(INDEX)):
            index = re.fullmatch(r"CDC(\d{20})(\.\w+)\n", (self.get(directory + INDEX) or b"").decode())
            if not index:
                raise Mismatch(f"the index of {directory} names no data file")
            first, last = self._indexed[directory] + 1, int(index[1])
            require(last + 1 >= first, f"the index of {directory} has gone back to {last}")
            self._indexed[directory] = last
            for key in (f"{directory}/CDC{number:020}{index[2]}" for number in range(first, last + 1)):
                yield key, self._read_once(key)
        if metadata is not None:
            yield "metadata", metadata

    def check_unchanged(self) -> None:
        for key, content in self._published.items():
            require(self.get(key) == content, f"{key} has changed since it was published")

    def _read_once(self, key: str) -> bytes:
        content = self.get(key)
        if content is None:
            raise Mismatch(f"{key} is named before it exists")
        self._published[key] = content
        return content


class Session:
    def __init__(self) -> None:
        self._stores: dict[str, Store] = {}
        self._followers: dict[tuple[str, str], Follower] = {}

    def connect(self, place: dict[str, str]) -> None:
        """Fails until the server takes writes."""
        store = self._stores[place["kind"]] = connect(Place(**place))
        store.create()
        store.put("ready", b"yes")

    def put(self, kind: str, prefix: str, key: str, content: str) -> None:
        self._stores[kind].put(f"{prefix}/{key}", content.encode())

    def objects(self, kind: str, prefix: str) -> dict[str, str]:
        """Without any that is deleted meanwhile."""
        follower = Follower(self._stores[kind], prefix)
        return {key: content.decode() for key in follower.listing() if (content := follower.get(key)) is not None}

    def news(self, kind: str, prefix: str) -> list[tuple[str, str]]:
        follower = self._followers.setdefault((kind, prefix), Follower(self._stores[kind], prefix))
        return [(key, base64.b64encode(content).decode()) for key, content in follower.news()]

    def checkpoint(self, kind: str, prefix: str) -> int:
        metadata = self._stores[kind].get(f"{prefix}/metadata")
        return int(json.loads(metadata)["checkpoint-ts"]) if metadata else 0

    def finish(self, kind: str, prefix: str) -> None:
        self._followers.pop((kind, prefix)).check_unchanged()


if __name__ == "__main__":
    serve(Session())
