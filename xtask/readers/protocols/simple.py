"""The simple protocol in JSON. It loses nothing.

A row is read as TiCDC's consumer reads it, under the definition that has its database, table and version. That
definition must have come earlier in the row's partition, and must describe the table that the DDL has made.
"""

import base64
import json
from collections.abc import Iterator, Mapping
from datetime import tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from columns import BINARIES, Column, Value
from database import Row, Table
from decoding import Protocol
from events import Change, Ddl, Event, Record, Watermark, require

Message = dict[str, Any]
# The name, type and nullability of each column.
Shape = list[tuple[str, str, bool]]

IMAGES = {"INSERT": {"data"}, "UPDATE": {"data", "old"}, "DELETE": {"old"}}


class Decoder(Protocol):
    def __init__(self, zone: tzinfo, options: Mapping[str, str]) -> None:
        super().__init__(zone, options)
        self._shapes: dict[tuple[str, str, str, int], Shape] = {}

    def parse(self, value: bytes) -> Message:
        message: Message = json.loads(value)
        return message

    def describes(self, shape: Shape, actual: Shape) -> bool:
        return shape == actual

    def decode(self, record: Record) -> Iterator[Event]:
        require(record.key is None, "a message has a key")
        message = self.parse(record.value or b"")
        require(message["version"] == 1, "the version is not 1")
        for member in message.keys() & {"tableSchema", "preTableSchema"}:
            self._learn(record.partition, message[member])
        kind = message["type"]
        if kind == "WATERMARK":
            yield Watermark(message["commitTs"])
        elif kind in IMAGES:
            yield self._change(record.partition, message)
        elif kind != "BOOTSTRAP":
            table = message.get("tableSchema", {"schema": "", "table": ""})
            yield Ddl(message["commitTs"], table["schema"], table["table"], message["sql"])

    def image(self, table: Table, sent: Any) -> Row:
        shape, values, _checksum = sent
        actual = [(column.name, column.type, column.nullable) for column in table.columns.values()]
        require(self.describes(shape, actual), f"the row's definition has {shape}, and the table {actual}")
        return super().image(table, values)

    def value(self, column: Column, sent: Any) -> Value:
        if column.type == "timestamp":
            return column.parse(sent["value"], ZoneInfo(sent["location"]))
        require(isinstance(sent, str), f"{column.name} is {sent!r}, not a string")
        return base64.b64decode(sent, validate=True) if column.type in BINARIES else column.parse(sent)

    def _learn(self, partition: str, table: Message) -> None:
        shape = [(c["name"], c["dataType"]["mysqlType"], c["nullable"]) for c in table["columns"]]
        known = self._shapes.setdefault((partition, table["schema"], table["table"], table["version"]), shape)
        require(known == shape, f"one version has two definitions, {known} and {shape}")

    def _change(self, partition: str, message: Message) -> Change:
        require(message.keys() & {"data", "old"} == IMAGES[message["type"]], "the images do not fit the type")
        name = message["database"], message["table"]
        shape = self._shapes.get((partition, *name, message["schemaVersion"]))
        require(shape, "no definition of the row's version has come")
        checksums = message.get("checksum", {})
        require(not checksums.get("corrupted"), "the row is marked as corrupted")
        before, after = (
            (shape, message[image], checksums.get(checksum)) if image in message else None
            for image, checksum in (("old", "previous"), ("data", "current"))
        )
        return Change(message["commitTs"], *name, before, after)
