"""debezium-avro with DDL and watermarks, read by Apache's Avro library."""

from typing import Any

import confluent
from database import Table
from protocols import debezium


class Decoder(debezium.Decoder):
    def payload(self, message: bytes) -> tuple[Any, dict[str, str]]:
        schema, datum = confluent.read(self.options["schema-registry"], message)
        if schema["name"].endswith("Key"):
            return renamed(schema, datum), {}
        if "after" not in datum:
            return datum, {}
        row = schema["fields"][0]["type"][1]
        kinds = {field["connect.field"]: field["type"][1] for field in row["fields"]}
        names = {
            column: kind.get("connect.name", "") if isinstance(kind, dict) else "" for column, kind in kinds.items()
        }
        return datum | {image: datum[image] and renamed(row, datum[image]) for image in ("before", "after")}, names

    def has_doubles(self) -> bool:
        return False

    def covers(self, table: Table) -> bool:
        return bool(table.key)


def renamed(record: dict[str, Any], datum: dict[str, Any]) -> dict[str, Any]:
    """By the names of the columns, which Avro may not allow."""
    return {field["connect.field"]: datum[field["name"]] for field in record["fields"]}
