"""canal-json with the TiDB extension. It loses nothing."""

import json
from collections.abc import Iterator
from typing import Any

from columns import BINARIES, Column, Value
from decoding import Protocol
from events import Change, Ddl, Event, Record, Watermark, require


class Decoder(Protocol):
    def decode(self, record: Record) -> Iterator[Event]:
        require(record.key is None, "a message has a key")
        yield event_of(json.loads(record.value or b""))

    def value(self, column: Column, sent: Any) -> Value:
        require(isinstance(sent, str), f"{column.name} is {sent!r}, not a string")
        return bytes(sent, "latin-1") if column.type in BINARIES else column.parse(sent, self.zone)


def event_of(message: dict[str, Any]) -> Event:
    kind = message["type"]
    if kind == "TIDB_WATERMARK":
        return Watermark(message["_tidb"]["watermarkTs"])
    ts, schema, table = message["_tidb"]["commitTs"], message["database"], message["table"]
    require(message["es"] == ts >> 18, "es is not the time of the commit")
    if message["isDdl"]:
        return Ddl(ts, schema, table, message["sql"])
    (row,) = message["data"]
    require(row.keys() == message["mysqlType"].keys() == message["sqlType"].keys(), "the types are of other columns")
    (old,) = message["old"] if kind == "UPDATE" else [None]
    before, after = {"INSERT": (None, row), "UPDATE": (old, row), "DELETE": (row, None)}[kind]
    return Change(ts, schema, table, before, after)
