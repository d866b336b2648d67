"""The open protocol. It loses nothing."""

import base64
import json
import re
import struct
from collections.abc import Iterator
from typing import Any

from columns import BINARIES, COUNTED, INTEGERS, TEXTS, Column, Value
from database import Row, Table
from decoding import Protocol
from events import Change, Ddl, Event, Record, Watermark, require

ROW, DDL, RESOLVED = 1, 2, 3
BINARY_FLAG, GENERATED_FLAG, NULLABLE_FLAG = 1, 4, 64
NUMBERS = INTEGERS | COUNTED | {"float", "double"}
TYPES = {
    1: "tinyint",
    2: "smallint",
    3: "int",
    4: "float",
    5: "double",
    7: "timestamp",
    8: "bigint",
    9: "mediumint",
    10: "date",
    11: "time",
    12: "datetime",
    13: "year",
    15: "varchar varbinary",
    16: "bit",
    225: "vector",
    245: "json",
    246: "decimal",
    247: "enum",
    248: "set",
    249: "tinytext tinyblob",
    250: "mediumtext mediumblob",
    251: "longtext longblob",
    252: "text blob",
    254: "char binary",
}
GO_ESCAPE = re.compile(rb"\\(x..|u.{4}|U.{8}|.)")
GO_LETTERS = dict(zip(b'abfnrtv\\"', b'\a\b\f\n\r\t\v\\"', strict=True))


class Number(str):
    """A JSON number as it was written, so that minus zero and every digit survive."""


class Decoder(Protocol):
    def decode(self, record: Record) -> Iterator[Event]:
        keys = record.key or b""
        require(keys[:8] == struct.pack(">Q", 1), "the version is not 1")
        for key, value in zip(framed(keys[8:]), framed(record.value or b""), strict=True):
            yield event_of(json.loads(key), value)

    def image(self, table: Table, sent: Any) -> Row:
        for name in sent.keys() & table.columns.keys():
            column, code, flags = table.columns[name], int(sent[name]["t"]), int(sent[name]["f"])
            require(column.type in TYPES[code].split(), f"{name} is a {column.type}, and has the type {code}")
            found = [bool(flags & flag) for flag in (BINARY_FLAG, GENERATED_FLAG, NULLABLE_FLAG)]
            is_binary = column.type not in TEXTS | {"enum", "set"}
            require(found == [is_binary, column.generated, column.nullable], f"{name} has the flags {flags}")
        return super().image(table, {name: field["v"] for name, field in sent.items()})

    def value(self, column: Column, sent: Any) -> Value:
        require(isinstance(sent, Number) == (column.type in NUMBERS), f"{column.name} has the wrong JSON type")
        if column.type.endswith(("text", "blob")):
            data = base64.b64decode(sent, validate=True)
            return data if column.type in BINARIES else data.decode()
        if column.type in BINARIES:
            return GO_ESCAPE.sub(lambda escape: unescaped(escape[1]), sent.encode())
        return column.parse(sent, self.zone)


def framed(data: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(data):
        (length,) = struct.unpack_from(">Q", data, at)
        at += 8 + length
        require(at <= len(data), "a part is cut short")
        yield data[at - length : at]


def event_of(key: dict[str, Any], value: bytes) -> Event:
    if key["t"] == RESOLVED:
        require(not value, "a resolved event has a value")
        return Watermark(key["ts"])
    body = json.loads(value, parse_int=Number, parse_float=Number)
    if key["t"] == DDL:
        return Ddl(key["ts"], key["scm"], key["tbl"], body["q"])
    require(key["t"] == ROW and set(body) in ({"u"}, {"u", "p"}, {"d"}), "the event is of no known kind")
    return Change(key["ts"], key["scm"], key["tbl"], body.get("p", body.get("d")), body.get("u"))


def unescaped(escape: bytes) -> bytes:
    if len(escape) == 1:
        return bytes([GO_LETTERS[escape[0]]])
    number = int(escape[1:], 16)
    return bytes([number]) if escape.startswith(b"x") else chr(number).encode()
