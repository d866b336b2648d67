"""debezium in JSON with the TiDB extension, read by Kafka Connect. A value is read by the type that it declares."""

import base64
import json
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import connect
from columns import BINARIES, Column, Value
from decoding import Protocol
from events import Change, Ddl, Event, Record, Watermark, require

EPOCH = datetime(1970, 1, 1)
DECIMAL = "org.apache.kafka.connect.data.Decimal"
UNITS = {"Date": timedelta(days=1), "Timestamp": timedelta(milliseconds=1), "MicroTimestamp": timedelta(microseconds=1)}
# No message tells of a constraint that is added or dropped on its own.
CONSTRAINT = re.compile(r",\n  CONSTRAINT .*?(?=,?\n)")


class Field(NamedTuple):
    value: Any
    # Of its logical type, or empty.
    name: str


class Decoder(Protocol):
    def decode(self, record: Record) -> Iterator[Event]:
        key, _ = self.payload(record.key or b"")
        value, names = self.payload(record.value or b"")
        source = value["source"]
        ts, schema, table = source["commit_ts"], source["db"], source["table"]
        require(source["ts_ms"] == ts >> 18, "source.ts_ms is not the time of the commit")
        if "ddl" in value:
            require(key == {"databaseName": schema}, f"the key of a DDL is {key}")
            yield Ddl(ts, schema, table, value["ddl"])
        elif value["op"] == "m":
            yield Watermark(ts)
        else:
            before, after = value["before"], value["after"]
            insert = "r" if self.is_snapshot else "c"
            require(value["op"] == (insert if before is None else "d" if after is None else "u"), "op is another")
            require((source["snapshot"] == "true") == self.is_snapshot, "source.snapshot is another")
            require(key.items() <= (after or before).items(), f"the key {key} is not the row's")
            yield Change(ts, schema, table, labelled(before, names), labelled(after, names))

    def payload(self, message: bytes) -> tuple[Any, dict[str, str]]:
        """Also the name of each column's logical type, if it has rows."""
        payload = connect.read(self.options["connect-class-path"], message)
        members = json.loads(message)["schema"]["fields"]
        # The members of a key are columns, and those of an envelope hold columns.
        fields = next((member["fields"] for member in members if member["type"] == "struct"), members)
        images = [payload] if fields is members else [payload.get("before"), payload.get("after")]
        for image in filter(None, images):
            image.update({field["field"]: unpacked(field, image[field["field"]]) for field in fields})
        return payload, {field["field"]: field.get("name", "") for field in fields}

    def value(self, column: Column, sent: Any) -> Value:
        value, kind = sent.value, sent.name.rpartition(".")[2]
        if kind in UNITS:
            return printed(column, EPOCH + value * UNITS[kind])
        match kind:
            case "ZonedTimestamp":
                require(value.endswith("Z"), f"{value} is not in UTC")
                return printed(column, datetime.fromisoformat(value[:-1]))
            case "MicroTime":
                seconds, micros = divmod(abs(value), 10**6)
                sign = "-" if value < 0 else ""
                return f"{sign}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{fraction(column, micros)}"
            case "Bits":
                return int.from_bytes(value, "little")
            case "Enum" | "EnumSet":
                return column.number_of(value)
        if column.type in BINARIES:
            return value if isinstance(value, bytes) else base64.b64decode(value, validate=True)
        if column.type == "bit" or (column.type == "bigint" and column.unsigned):
            return int(value) % 2**64
        return column.parse(f"{value:f}" if isinstance(value, Decimal) else str(value))

    def lossy(self, column: Column, value: Value) -> Value:
        match value:
            case Decimal() if self.has_doubles():
                return Decimal(repr(float(value)))
            case str() if column.type in ("date", "datetime", "timestamp"):
                return value if self.options.get("debezium-time-precision-mode") == "string" else dated(column, value)
        return column.through_names(value)

    def has_doubles(self) -> bool:
        return self.options.get("debezium-decimal-handling-mode", "double") == "double"

    def definition(self, text: str) -> str:
        return CONSTRAINT.sub("", text)


def unpacked(field: dict[str, Any], value: Any) -> Any:
    """Connect prints bytes, and so decimals, in base64."""
    if value is None or field["type"] != "bytes":
        return value
    raw = base64.b64decode(value)
    if field.get("name") == DECIMAL:
        return Decimal(f"{int.from_bytes(raw, signed=True)}e-{field['parameters']['scale']}")
    return raw


def labelled(image: dict[str, Any] | None, names: dict[str, str]) -> dict[str, Field | None] | None:
    return image and {name: None if value is None else Field(value, names[name]) for name, value in image.items()}


def fraction(column: Column, micros: int) -> str:
    digits = column.sizes[0] if column.sizes else 0
    require(micros % 10 ** (6 - digits) == 0, f"{column.name} has too many digits")
    return f".{micros:06}"[: digits + 1] if digits else ""


def printed(column: Column, time: datetime) -> str:
    if column.type == "date":
        return time.date().isoformat()
    return time.isoformat(" ", "seconds") + fraction(column, time.microsecond)


def dated(column: Column, text: str) -> str | None:
    """Years below 100 move, and a day that no calendar has is NULL or the start of 1970."""
    year = int(text[:4])
    moved = f"{year + (2000 if year < 70 else 1900 if year < 100 else 0):04}{text[4:]}"
    try:
        datetime.fromisoformat(moved)
    except ValueError:
        return None if column.nullable and column.type != "timestamp" else printed(column, EPOCH)
    return moved
