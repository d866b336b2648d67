"""The simple protocol in Avro, read by Apache's library. It loses nothing."""

import io
import json
from typing import Any

import avro.io
import avro.schema

from columns import BINARIES, COUNTED, INTEGERS, Column, Value
from events import require
from protocols import simple


def record(record_name: str, /, **fields: Any) -> dict[str, Any]:
    members = [{"name": name, "type": kind} for name, kind in fields.items()]
    return {"type": "record", "name": record_name, "namespace": "com.pingcap.simple.avro", "fields": members}


def enum(name: str, symbols: str) -> dict[str, Any]:
    return {"type": "enum", "name": name, "symbols": symbols.split()}


def array(items: str) -> dict[str, Any]:
    return {"type": "array", "items": items}


def optional(kind: Any) -> list[Any]:
    return ["null", kind]


IMAGE = optional(
    {"type": "map", "values": ["null", "long", "float", "double", "string", "bytes", "Timestamp", "UnsignedBigint"]}
)
# A union, so the order of the records is part of the format.
SCHEMA = [
    record(
        "DataType",
        mysqlType="string",
        charset="string",
        collate="string",
        length="long",
        decimal=optional("int"),
        elements=optional(array("string")),
        unsigned=optional("boolean"),
        zerofill=optional("boolean"),
    ),
    record("ColumnSchema", name="string", dataType="DataType", nullable="boolean", default=optional("string")),
    record(
        "IndexSchema", name="string", unique="boolean", primary="boolean", nullable="boolean", columns=array("string")
    ),
    record(
        "TableSchema",
        database="string",
        table="string",
        tableID="long",
        version="long",
        columns=array("ColumnSchema"),
        indexes=array("IndexSchema"),
    ),
    record("Checksum", version="int", corrupted="boolean", current="long", previous="long"),
    record("Watermark", version="int", commitTs="long", buildTs="long"),
    record("Bootstrap", version="int", buildTs="long", tableSchema="TableSchema"),
    record(
        "DDL",
        version="int",
        type=enum("DDLType", "CREATE ALTER ERASE RENAME TRUNCATE CINDEX DINDEX QUERY"),
        sql="string",
        commitTs="long",
        buildTs="long",
        tableSchema=optional("TableSchema"),
        preTableSchema=optional("TableSchema"),
    ),
    record("Timestamp", location="string", value="string"),
    record("UnsignedBigint", value="long"),
    record(
        "DML",
        version="int",
        database="string",
        table="string",
        tableID="long",
        type=enum("DMLType", "INSERT UPDATE DELETE"),
        commitTs="long",
        buildTs="long",
        schemaVersion="long",
        claimCheckLocation=optional("string"),
        handleKeyOnly=optional("boolean"),
        checksum=optional("Checksum"),
        data=IMAGE,
        old=IMAGE,
    ),
    record(
        "Message",
        type=enum("MessageType", "WATERMARK BOOTSTRAP DDL DML"),
        payload=["Watermark", "Bootstrap", "DDL", "DML"],
    ),
]
READER = avro.io.DatumReader(avro.schema.parse(json.dumps(SCHEMA)))


class Decoder(simple.Decoder):
    def parse(self, value: bytes) -> simple.Message:
        stream = io.BytesIO(value)
        envelope: Any = READER.read(avro.io.BinaryDecoder(stream))
        require(not stream.read(), "bytes follow the message")
        message = {"type": envelope["type"]} | {k: v for k, v in envelope["payload"].items() if v is not None}
        for member in message.keys() & {"tableSchema", "preTableSchema"}:
            message[member]["schema"] = message[member]["database"]
        return message

    def value(self, column: Column, sent: Any) -> Value:
        if column.type == "bigint" and column.unsigned:
            return int(sent["value"]) % 2**64
        if column.type in (INTEGERS | COUNTED) - {"bit"}:
            require(isinstance(sent, int), f"{column.name} is {sent!r}, not a long")
            return int(sent) % 2**64 if column.type == "set" else int(sent)
        if column.type in ("float", "double"):
            require(isinstance(sent, float), f"{column.name} is {sent!r}, not a float")
            return float(sent)
        if column.type in BINARIES:
            require(isinstance(sent, bytes), f"{column.name} is {sent!r}, not bytes")
            return bytes(sent)
        return super().value(column, sent)
