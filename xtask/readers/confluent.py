"""Confluent's wire format, read by Apache's Avro library under the registry's schemas."""

import functools
import io
import json
import re
from typing import Any

import avro.io
import avro.schema

from events import require
from loopback import DIRECT


@functools.cache
def _schema(registry: str, number: int) -> tuple[Any, avro.io.DatumReader]:
    with DIRECT.open(f"{registry}/schemas/ids/{number}", timeout=60) as answer:
        text = json.load(answer)["schema"]
    return json.loads(text), avro.io.DatumReader(avro.schema.parse(text))


def read(registry: str, message: bytes) -> tuple[Any, Any]:
    """The schema, as JSON, and the datum."""
    require(message[0] == 0, "the magic byte is not 0")
    schema, reader = _schema(registry, int.from_bytes(message[1:5]))
    stream = io.BytesIO(message[5:])
    datum = reader.read(avro.io.BinaryDecoder(stream))
    require(not stream.read(), "bytes follow the datum")
    return schema, datum


def sanitized(name: str) -> str:
    return re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII)
