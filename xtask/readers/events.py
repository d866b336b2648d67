"""What a sink wrote, and what it means in any protocol."""

from dataclasses import dataclass
from typing import Any


class Mismatch(Exception):
    """The output breaks a promise, or does not lead to the source's tables."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Mismatch(complaint)


@dataclass(frozen=True)
class Record:
    """A Kafka record, or a file with its path as the key. Only those of one partition are in order."""

    partition: str
    key: bytes | None
    value: bytes | None


@dataclass(frozen=True)
class Change:
    """One row. The images are whatever `Protocol.image` takes, and a repeat has images with the same `repr`."""

    ts: int
    schema: str
    table: str
    before: Any = None
    after: Any = None
    # `before` has the key, but need not have the other columns.
    partial: bool = False
    # `after` takes the place of the row with its key, if there is one.
    upsert: bool = False


@dataclass(frozen=True)
class Ddl:
    ts: int
    schema: str
    table: str
    sql: str


@dataclass(frozen=True)
class Watermark:
    """Nothing new at or below `ts` follows in its partition or, with `everywhere`, in any."""

    ts: int
    everywhere: bool = False


Event = Change | Ddl | Watermark
