"""avro with the TiDB extension, DDL and watermarks, read by Apache's Avro library. Row checksums are recomputed."""

import json
import struct
import zlib
from collections.abc import Iterator, Mapping
from datetime import tzinfo
from decimal import Decimal
from typing import Any

import confluent
from columns import BINARIES, Column, Value
from confluent import sanitized
from database import Row, Table
from decoding import Protocol
from events import Change, Ddl, Event, Record, Watermark, require

DDL, WATERMARK, DELETE = b"\x01", b"\x02", b"\x03"
CHECKSUM = "_tidb_row_level_checksum"
# The testbed stores checksums in every third transaction.
MOST_UNSUMMED = 12


class ChecksumWatch:
    """Any one row may lack a checksum, so a sink that drops them all would otherwise pass."""

    def __init__(self) -> None:
        self._has_seen_one = False
        self._commits: set[int] = set()

    def note(self, ts: int, has_checksum: bool) -> None:
        self._has_seen_one |= has_checksum
        self._commits.add(ts)
        require(self._has_seen_one or len(self._commits) < MOST_UNSUMMED, "no row has a checksum")


class Decoder(Protocol):
    def __init__(self, zone: tzinfo, options: Mapping[str, str]) -> None:
        super().__init__(zone, options)
        # A record has only sanitised names. By partition, namespace and name, the table that a DDL last called so.
        self._tables: dict[tuple[str, str, str], tuple[str, str]] = {}
        self._checksums = ChecksumWatch()

    def decode(self, record: Record) -> Iterator[Event]:
        mark, rest = (record.value or b"")[:1], (record.value or b"")[1:]
        if mark == WATERMARK:
            yield Watermark(int.from_bytes(rest))
        elif mark == DDL:
            ddl = json.loads(rest)
            name = (ddl["schema"], ddl["table"])
            self._tables[record.partition, f"default.{sanitized(name[0])}", sanitized(name[1])] = name
            yield Ddl(ddl["commitTs"], *name, ddl["query"])
        elif record.key is not None:
            schema, key = confluent.read(self.options["schema-registry"], record.key)
            name = self._tables[record.partition, schema["namespace"], schema["name"]]
            if mark == DELETE:
                yield Change(int.from_bytes(rest), *name, before=key, partial=True)
            else:
                yield self._change(name, key, confluent.read(self.options["schema-registry"], mark + rest)[1])

    def _change(self, name: tuple[str, str], key: dict[str, Any], row: dict[str, Any]) -> Change:
        require(key.items() <= row.items(), f"the key {key} is not the row's")
        ts, operation = row.pop("_tidb_commit_ts"), row.pop("_tidb_op")
        require(row.pop("_tidb_commit_physical_time") == ts >> 18, "the physical time is not that of the commit")
        if CHECKSUM in row:
            require(not row.pop("_tidb_corrupted"), "the row is marked as corrupted")
            del row["_tidb_checksum_version"]
            self._checksums.note(ts, row[CHECKSUM] not in ("", "0"))
        if "_ticdc_before" not in row:
            return Change(ts, *name, after=row, upsert=operation == "u")
        before = row.pop("_ticdc_before")
        require((before is None) == (operation == "c"), "_tidb_op is another")
        if operation == "d":
            require(before.items() <= row.items(), "a delete has two old rows")
            return Change(ts, *name, before=row)
        return Change(ts, *name, before, row)

    def image(self, table: Table, sent: Any) -> Row:
        names = {sanitized(name): name for name in table.columns}
        fields = {names.get(field, field): value for field, value in sent.items() if field != CHECKSUM}
        row = super().image(table, fields)
        # It is 0 where only the old row was stored with one.
        if expected := int(sent.get(CHECKSUM) or 0):
            parts = (checksummed(table.columns[name], value, fields[name]) for name, value in row.items())
            require(zlib.crc32(b"".join(parts)) == expected, "the row's checksum is another")
        return row

    def value(self, column: Column, sent: Any) -> Value:
        if column.type in BINARIES:
            require(isinstance(sent, bytes), f"{column.name} is {sent!r}, not bytes")
            return bytes(sent)
        match column.type:
            case "bit":
                return int.from_bytes(sent)
            case "enum" | "set":
                return column.number_of(sent)
            case "bigint" if column.unsigned:
                return int(sent) % 2**64
        return column.parse(f"{sent:f}" if isinstance(sent, Decimal) else str(sent), self.zone)

    def lossy(self, column: Column, value: Value) -> Value:
        return column.through_names(value)

    def covers(self, table: Table) -> bool:
        return table.has_primary_key


def checksummed(column: Column, value: Value, sent: Any) -> bytes:
    """What a column adds to the row's checksum."""
    match value:
        case None:
            return b""
        case int():
            return (value % 2**64).to_bytes(8, "little")
        case float():
            return struct.pack("<d", value)
        case str() if column.type == "vector":
            numbers = json.loads(value)
            return struct.pack(f"<I{len(numbers)}f", len(numbers), *numbers)
    # A TIMESTAMP is sent in the changefeed's zone, and summed in UTC.
    text = value if column.type == "timestamp" else sent
    data = text if isinstance(text, bytes) else str(text).encode()
    return len(data).to_bytes(4, "little") + data
