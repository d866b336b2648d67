"""The simple protocol in Avro, with each image's checksum recomputed in the order of its definition's columns."""

import zlib
from collections.abc import Iterator, Mapping
from datetime import tzinfo
from typing import Any

from database import Row, Table
from events import Change, Event, Record, require
from protocols import simple, simple_avro
from protocols.flat_avro import ChecksumWatch, checksummed


class Decoder(simple_avro.Decoder):
    def __init__(self, zone: tzinfo, options: Mapping[str, str]) -> None:
        super().__init__(zone, options)
        self._checksums = ChecksumWatch()

    def decode(self, record: Record) -> Iterator[Event]:
        for event in super().decode(record):
            if isinstance(event, Change) and event.after:
                *_, checksum = event.after
                self._checksums.note(event.ts, bool(checksum))
            yield event

    def describes(self, shape: simple.Shape, actual: simple.Shape) -> bool:
        return sorted(shape) == sorted(actual)

    def image(self, table: Table, sent: Any) -> Row:
        row = super().image(table, sent)
        shape, values, checksum = sent
        if checksum:
            parts = (checksummed(table.columns[name], row[name], values[name]) for name, *_ in shape if name in row)
            require(zlib.crc32(b"".join(parts)) == checksum, "the image's checksum is another")
        return row

    def covers(self, table: Table) -> bool:
        return bool(table.key)
