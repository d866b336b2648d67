"""CSV files with commit ts, read by Python's `csv`. Its options are keys of `[sink.csv]`.

That module does not tell a quoted field from a bare one, so `null` has to be a word that no value equals.
"""

import base64
import csv
import io
import sys
from collections.abc import Iterator
from typing import Any

from columns import BINARIES, Column, Value
from database import Row, Table
from events import Change, require
from protocols.files import Files, SchemaFile

csv.field_size_limit(sys.maxsize)


class Decoder(Files):
    def changes(self, schema: SchemaFile, content: str) -> Iterator[Change]:
        columns = [(c["ColumnName"], c["ColumnType"].split()[0].lower()) for c in schema["TableColumns"]]
        has_old_values = self.options["output-old-value"] == "true"
        for operation, table, database, ts, *fields in csv.reader(io.StringIO(content, newline=""), strict=True):
            if has_old_values:
                require(fields.pop(0) in ("true", "false") and operation != "U", "an update is not in two halves")
            image = (columns, [None if field == self.options["null"] else field for field in fields])
            before, after = {"I": (None, image), "U": (None, image), "D": (image, None)}[operation]
            yield Change(int(ts), database, table, before, after, upsert=operation == "U")

    def image(self, table: Table, sent: Any) -> Row:
        """Only the schema file says what the fields are."""
        columns, fields = sent
        expected = [(column.name, column.type) for column in table.columns.values()]
        require(columns == expected, f"the schema file has {columns}, and the table {expected}")
        return super().image(table, dict(zip((column.name for column in table.stored()), fields, strict=True)))

    def value(self, column: Column, sent: Any) -> Value:
        if column.type in BINARIES:
            is_hex = self.options["binary-encoding-method"] == "hex"
            return bytes.fromhex(sent) if is_hex else base64.b64decode(sent, validate=True)
        return column.number_of(sent) if column.type in ("enum", "set") else column.parse(sent, self.zone)

    def lossy(self, column: Column, value: Value) -> Value:
        return column.through_names(value)
